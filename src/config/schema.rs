//! The JSON Schema of a pipeline file, for editors. It is derived from `keys.rs`.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

use super::keys;

pub fn json_schema() -> Value {
    let schema = SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(tighten_section))
        .into_generator()
        .into_root_schema_for::<keys::Pipeline>();
    schema.to_value()
}

/// Makes a section as strict as the reader: it has no unknown key, and no key without a value.
fn tighten_section(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        forbid_null(property);
    }
    schema.insert("additionalProperties".into(), false.into());
}

/// Takes back the null that `schemars` appends to the choices of every `Option`.
fn forbid_null(property: &mut Map<String, Value>) {
    if let Some(Value::Array(types)) = property.get_mut("type") {
        types.pop_if(|last| last == "null");
        if let [only] = types.as_slice() {
            property["type"] = only.clone();
        }
    }
    if let Some(Value::Array(words)) = property.get_mut("enum") {
        words.pop_if(|last| last.is_null());
    }
    if let Some(Value::Array(choices)) = property.get("anyOf")
        && let [Value::Object(inner), last] = choices.as_slice()
        && *last == json!({ "type": "null" })
    {
        let inner = inner.clone();
        property.shift_remove("anyOf");
        property.extend(inner);
    }
}
