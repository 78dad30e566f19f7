//! Avro, written straight out as JSON. A general decoder would build a tree first, and would not
//! know the logical types of Kafka Connect.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Decoded;
use crate::config::Limits;
use crate::decode::logical::{Logical, write_bytes, write_decimal, write_float};
use crate::decode::schema::{self, connect_size};
use crate::decode::view::as_string;
use crate::model::json::write_string;

/// Types refer to each other by their place, since a record can hold itself.
#[derive(Default)]
pub struct Schema {
    types: Vec<Type>,
    named: HashMap<String, usize>,
    root: usize,
    /// For each of `types`.
    described: Vec<Arc<schema::Type>>,
}

enum Type {
    Null,
    Boolean,
    Integer(Option<Logical>),
    Float,
    Double,
    Text,
    /// With its size, if that is fixed.
    Bytes(Option<usize>, Option<Logical>),
    /// Symbols and members' names are in JSON.
    Enum(Vec<String>),
    /// With its full name.
    Record(String, Vec<(String, usize)>),
    VariableDecimal,
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
}

struct Reader<'a> {
    schema: &'a Schema,
    input: &'a [u8],
    out: String,
    /// Nulls and empty records take no input, so only this bounds the work.
    max_bytes: usize,
    branches: u64,
}

type Outcome<T = ()> = Result<T, &'static str>;

/// Types can refer to each other in a long chain, which is dropped by recursion.
const MOST_DESCRIBED: usize = 10_000;
const CUT_SHORT: &str = "it is cut short";

impl Schema {
    /// The schema comes last, after those that it refers to.
    pub fn parse(texts: &[&str]) -> Result<Self, String> {
        let mut schema = Self::default();
        for text in texts {
            schema.root = schema.add(
                &serde_json::from_str(text).map_err(|error| error.to_string())?,
                "",
            )?;
        }
        Ok(schema)
    }

    fn add(&mut self, json: &Value, namespace: &str) -> Result<usize, String> {
        let qualified = |name: &str, namespace: &str| {
            if name.contains('.') || namespace.is_empty() {
                name.to_owned()
            } else {
                format!("{namespace}.{name}")
            }
        };
        let size = json["scale"].as_i64().unwrap_or(connect_size(json));
        let logical = ["logicalType", "connect.name"]
            .iter()
            .find_map(|key| Logical::named(json[key].as_str()?, size));
        let Some(kind) = json.as_str().or(json["type"].as_str()) else {
            let Some(branches) = json.as_array() else {
                return self.add(json.get("type").ok_or("a type has no `type`")?, namespace);
            };
            let branches = branches
                .iter()
                .map(|branch| self.add(branch, namespace))
                .collect::<Result<_, _>>()?;
            let place = self.reserve();
            return Ok(self.define(place, Type::Union(branches), json));
        };
        let place = self.reserve();
        let name = json["name"]
            .as_str()
            .map(|name| qualified(name, json["namespace"].as_str().unwrap_or(namespace)));
        self.named.extend(name.clone().map(|name| (name, place)));
        let list = |key: &str| json[key].as_array().into_iter().flatten();
        let defined = match kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(logical),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::Text,
            "bytes" => Type::Bytes(None, logical),
            "fixed" => Type::Bytes(
                Some(json["size"].as_u64().ok_or("a fixed has no size")? as usize),
                logical,
            ),
            "enum" => Type::Enum(list("symbols").map(Value::to_string).collect()),
            "array" => Type::Array(self.add(&json["items"], namespace)?),
            "map" => Type::Map(self.add(&json["values"], namespace)?),
            "record" if logical == Some(Logical::VariableDecimal) => Type::VariableDecimal,
            "record" | "error" => {
                let inner = name
                    .as_deref()
                    .and_then(|name| name.rsplit_once('.'))
                    .map_or("", |(namespace, _)| namespace);
                let field = |field: &Value| {
                    Ok((
                        as_string(field["name"].as_str().unwrap_or_default()) + ":",
                        self.add(&field["type"], inner)?,
                    ))
                };
                let fields = list("fields").map(field).collect::<Result<_, String>>()?;
                Type::Record(name.unwrap_or_default(), fields)
            }
            other => {
                let found = self
                    .named
                    .get(&qualified(other, namespace))
                    .or(self.named.get(other));
                return found
                    .copied()
                    .ok_or_else(|| format!("it names the unknown type {other}"));
            }
        };
        Ok(self.define(place, defined, json))
    }

    /// A record needs its place before its fields are read.
    fn reserve(&mut self) -> usize {
        self.types.push(Type::Null);
        self.described.push(schema::Type::Unknown.into());
        self.types.len() - 1
    }

    fn define(&mut self, place: usize, defined: Type, json: &Value) -> usize {
        if place < MOST_DESCRIBED {
            self.described[place] = self.describe(&defined, json);
        }
        self.types[place] = defined;
        place
    }

    /// `json` is the part of the schema that defines it.
    fn describe(&self, defined: &Type, json: &Value) -> Arc<schema::Type> {
        let at = |place: &usize| self.described[*place].clone();
        let named = json["connect.name"].as_str().and_then(schema::plain_named);
        Arc::new(match defined {
            _ if let Some(name) = named => schema::Type::Plain(name),
            Type::Integer(Some(logical)) | Type::Bytes(_, Some(logical)) => {
                schema::Type::Logical(*logical)
            }
            Type::VariableDecimal => schema::Type::Logical(Logical::VariableDecimal),
            Type::Boolean => schema::Type::Plain("boolean"),
            Type::Integer(_) if json == "int" || json["type"] == "int" => {
                schema::Type::Plain("integer")
            }
            Type::Integer(_) => schema::Type::Plain("bigint"),
            Type::Float => schema::Type::Plain("real"),
            Type::Double => schema::Type::Plain("double precision"),
            Type::Text if json["logicalType"] == "uuid" => schema::Type::Plain("uuid"),
            Type::Text | Type::Enum(_) => schema::Type::Plain("text"),
            Type::Bytes(_, None) => schema::Type::BYTES,
            Type::Array(items) => schema::Type::Array(at(items)),
            Type::Map(values) => schema::Type::Map(at(values)),
            Type::Record(_, fields) => {
                let field = |(member, place): &(String, usize)| {
                    (member.trim_matches(['"', ':']).to_owned(), at(place))
                };
                schema::Type::of_fields(fields.iter().map(field))
            }
            Type::Union(branches) => match branches[..] {
                [null, only] | [only, null] if matches!(self.types[null], Type::Null) => {
                    return at(&only);
                }
                _ => schema::Type::Unknown,
            },
            Type::Null => schema::Type::Unknown,
        })
    }

    fn record_name(&self, place: usize) -> Option<&str> {
        match &self.types[place] {
            Type::Record(name, _) => Some(name),
            _ => None,
        }
    }

    pub fn decode(&self, input: &[u8], limits: Limits) -> Outcome<Decoded> {
        let mut reader = Reader {
            schema: self,
            input,
            out: String::with_capacity(3 * input.len()),
            max_bytes: limits.event_bytes,
            branches: 0,
        };
        let root = match &self.types[self.root] {
            Type::Union(branches) => reader.branch(branches)?,
            _ => self.root,
        };
        reader.value(root, limits.depth)?;
        if !reader.input.is_empty() {
            return Err("it has bytes left over");
        }
        Ok(Decoded {
            json: reader.out,
            schema: self.described[root].clone(),
            name: self.record_name(root).map(str::to_owned),
            branches: reader.branches,
        })
    }
}

/// A zigzag number of variable length, taken from the front.
pub fn take_long(input: &mut &[u8]) -> Outcome<i64> {
    let mut bits = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or(CUT_SHORT)?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err("a number is too long")
}

impl<'a> Reader<'a> {
    fn bytes(&mut self, size: Option<usize>) -> Outcome<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None => {
                usize::try_from(take_long(&mut self.input)?).map_err(|_| "a length is negative")?
            }
        };
        self.input.split_off(..size).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        self.bytes(Some(N))?.try_into().map_err(|_| CUT_SHORT)
    }

    fn text(&mut self) -> Outcome {
        write_string(
            str::from_utf8(self.bytes(None)?).map_err(|_| "a string is not UTF-8")?,
            &mut self.out,
        );
        Ok(())
    }

    fn choose<T>(&mut self, choices: &'a [T]) -> Outcome<&'a T> {
        usize::try_from(take_long(&mut self.input)?)
            .ok()
            .and_then(|index| choices.get(index))
            .ok_or("it chooses what the schema does not offer")
    }

    /// Two records can give the same JSON, so which was chosen is noted.
    fn branch(&mut self, branches: &'a [usize]) -> Outcome<usize> {
        let chosen = *self.choose(branches)?;
        let is_record = |place: &&usize| self.schema.record_name(**place).is_some();
        if let Some(name) = self.schema.record_name(chosen)
            && branches.iter().filter(is_record).nth(1).is_some()
        {
            self.branches = xxh3_64_with_seed(name.as_bytes(), self.branches);
        }
        Ok(chosen)
    }

    fn value(&mut self, place: usize, depth: usize) -> Outcome {
        if self.out.len() > self.max_bytes {
            return Err("as JSON it is larger than limits.event_bytes");
        }
        let inner = depth
            .checked_sub(1)
            .ok_or("it nests deeper than limits.depth");
        match &self.schema.types[place] {
            Type::Null => self.out.push_str("null"),
            Type::Boolean => {
                let word = *["false", "true"]
                    .get(usize::from(self.array::<1>()?[0]))
                    .ok_or("a boolean is neither 0 nor 1")?;
                self.out.push_str(word);
            }
            Type::Integer(None) => self
                .out
                .push_str(itoa::Buffer::new().format(take_long(&mut self.input)?)),
            Type::Integer(Some(logical)) => {
                logical.write_number(take_long(&mut self.input)?, &mut self.out)
            }
            Type::Float => write_float(f32::from_le_bytes(self.array()?), &mut self.out),
            Type::Double => write_float(f64::from_le_bytes(self.array()?), &mut self.out),
            Type::Text => self.text()?,
            &Type::Bytes(size, Some(Logical::Decimal(scale))) => {
                write_decimal(self.bytes(size)?, scale, &mut self.out)?
            }
            Type::Bytes(Some(16), Some(Logical::Uuid)) => write_string(
                &uuid::Uuid::from_bytes(self.array()?).to_string(),
                &mut self.out,
            ),
            &Type::Bytes(size, _) => write_bytes(self.bytes(size)?, &mut self.out),
            Type::VariableDecimal => {
                let scale = take_long(&mut self.input)?;
                write_decimal(self.bytes(None)?, scale, &mut self.out)?;
            }
            Type::Enum(symbols) => {
                let symbol = self.choose(symbols)?;
                self.out.push_str(symbol);
            }
            Type::Union(branches) => {
                let branch = self.branch(branches)?;
                self.value(branch, depth)?;
            }
            Type::Record(_, fields) => {
                self.out.push('{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    self.out.extend([if index > 0 { "," } else { "" }, name]);
                    self.value(*field, inner?)?;
                }
                self.out.push('}');
            }
            Type::Array(items) => self.blocks(*items, false, inner?)?,
            Type::Map(values) => self.blocks(*values, true, inner?)?,
        }
        Ok(())
    }

    fn blocks(&mut self, place: usize, is_map: bool, depth: usize) -> Outcome {
        self.out.push(if is_map { '{' } else { '[' });
        let mut separator = "";
        loop {
            let count = take_long(&mut self.input)?;
            match count {
                0 => break,
                // The block's size in bytes follows.
                ..0 => _ = take_long(&mut self.input)?,
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                self.out.push_str(std::mem::replace(&mut separator, ","));
                if is_map {
                    self.text()?;
                    self.out.push(':');
                }
                self.value(place, depth)?;
            }
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }
}
