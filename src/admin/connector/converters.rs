//! How a sink reads a record's key and value.

use reqwest::Url;

use super::settings::Settings;
use crate::admin::draft::yaml::quoted;
use crate::config::Format;

pub struct Converters {
    /// `None` where the worker's settings decide.
    pub value: Option<Format>,
    pub key: Option<KeyConverter>,
    /// The pipeline's line for it, or nothing.
    pub registry: String,
}

#[derive(Clone, Copy)]
pub enum KeyConverter {
    /// With the `key_format` that it needs, and its Postgres type.
    Single(Option<&'static str>, &'static str),
    Structured(Format),
}

impl Converters {
    pub fn take(settings: &mut Settings) -> Self {
        let value_class = settings.take_word(&["value.converter", "input.data.format"]);
        let key_class = settings.take_word(&["key.converter", "input.key.format"]);
        let mut value = value_class.as_deref().and_then(format_of);
        if value_class.is_some() && value.is_none() {
            settings.lose("value.converter", "set the source's `format`");
        }
        let has_schemas = settings.take_word(&["value.converter.schemas.enable"]);
        let is_bare = has_schemas.as_deref() == Some("false")
            || settings.has("value.converter.schema.content");
        if value == Some(Format::ConnectJson) && is_bare {
            value = Some(Format::Json);
        }
        settings.take("key.converter.schemas.enable");
        let key = key_class.as_deref().and_then(key_converter);
        if key_class.is_some() && key.is_none() {
            settings.lose("key.converter", "set the source's `key_format`");
        }
        let key_needs_registry =
            matches!(key, Some(KeyConverter::Structured(own)) if own.needs_registry());
        let registry = match key_needs_registry || value.is_some_and(Format::needs_registry) {
            true => registry(settings),
            false => String::new(),
        };
        Self {
            value,
            key,
            registry,
        }
    }

    /// For a source whose values have this format.
    pub fn key_format(&self, format: Format) -> Option<&'static str> {
        match self.key? {
            _ if format == Format::Debezium => None,
            KeyConverter::Single(name, _) => name.or(format.needs_registry().then_some("json")),
            KeyConverter::Structured(own) if own.needs_registry() => Some(own.name()),
            KeyConverter::Structured(_) => format.needs_registry().then_some("json"),
        }
    }
}

/// From a class's name, or from the word that Confluent Cloud has for it; in lower case.
fn format_of(class: &str) -> Option<Format> {
    Some(match class.rsplit('.').next()? {
        "json" => Format::Json,
        "jsonconverter" => Format::ConnectJson,
        "json_sr" | "jsonschemaconverter" => Format::JsonSchema,
        "protobuf" | "protobufconverter" => Format::Protobuf,
        "avro" | "avroconverter" | "awskafkaavroconverter" => Format::Avro,
        _ => return None,
    })
}

fn key_converter(class: &str) -> Option<KeyConverter> {
    Some(match class.rsplit('.').next()? {
        "string" | "stringconverter" => KeyConverter::Single(None, "text"),
        "bytearrayconverter" => KeyConverter::Single(None, "bytea"),
        "integerconverter" => KeyConverter::Single(Some("int32"), "integer"),
        "longconverter" => KeyConverter::Single(Some("int64"), "bigint"),
        _ => KeyConverter::Structured(format_of(class)?),
    })
}

fn registry(settings: &mut Settings) -> String {
    let mut take = |key: &str| {
        settings.take_any(&[
            &format!("value.converter.{key}"),
            &format!("key.converter.{key}"),
        ])
    };
    let confluents = take("schema.registry.url");
    let has_login = take("basic.auth.user.info")
        .or(take("schema.registry.basic.auth.user.info"))
        .is_some();
    take("basic.auth.credentials.source");
    let place = match (take("apicurio.registry.url"), take("region")) {
        (Some(url), _) => format!("kind: apicurio, url: {}", address(Some(&url))),
        (_, Some(region)) => format!("kind: glue, region: {}", quoted(&region)),
        _ => format!("url: {}", address(confluents.as_deref())),
    };
    let login = match has_login {
        true => r#", username: "${REGISTRY_USER}", password: "${REGISTRY_PASSWORD}""#,
        false => "",
    };
    format!("registry: {{ {place}{login} }}\n")
}

/// The first of a list, unless it holds a login or is filled in by Connect.
fn address(list: Option<&str>) -> String {
    let first = list
        .and_then(|list| list.split(',').next())
        .filter(|text| !text.contains("${"));
    match first.filter(|text| Url::parse(text).is_ok_and(|url| url.username().is_empty())) {
        Some(url) => quoted(url),
        None => r#""${REGISTRY_URL}""#.to_owned(),
    }
}
