//! What a key's value may look like, in the JSON Schema. A variable such as `${LANES}` can stand
//! for any single value, so a string is allowed wherever a number or a boolean is.

#![expect(dead_code, reason = "these types only describe the file")]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use strum::VariantNames;

pub type Any = serde_json::Value;
pub type OneOrMany<T> = Either<T, Vec<T>>;
pub type Texts = OneOrMany<TextOrNumber>;
pub type MapOf<T> = BTreeMap<String, T>;

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Either<A, B> {
    First(A),
    Second(B),
}

#[derive(JsonSchema)]
#[schemars(extend("type" = ["integer", "string"]))]
pub struct TextOrNumber(Any);

#[derive(JsonSchema)]
#[schemars(extend("type" = ["boolean", "string"]))]
pub struct Flag(Any);

#[derive(JsonSchema)]
#[schemars(extend("type" = "object"))]
pub struct AnyMap(Any);

/// The name of one of an enum's variants.
pub struct Word<T>(PhantomData<T>);

impl<T: VariantNames> JsonSchema for Word<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": T::VARIANTS })
    }
}
