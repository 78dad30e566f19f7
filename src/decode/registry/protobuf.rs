//! Protobuf, as JSON under the names of the `.proto` file. Numbers stay numbers, and a field that is
//! not set is null if it can tell, and otherwise its default.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use prost_reflect::prost::{Message, decode_length_delimiter};
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, Value,
};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::avro::take_long;
use super::built_in;
use crate::config::Limits;
use crate::decode::logical::{Logical, write_bytes, write_decimal, write_float};
use crate::decode::schema::Type;
use crate::model::json::write_string;

/// The name of the schema itself among its files.
pub const ROOT: &str = "registry-root.proto";

/// How far the types of nested messages are followed, since a message can hold itself.
const DEEPEST_DESCRIBED: usize = 32;

const UNKNOWN: &str = "it names a message that the schema does not have";

pub struct Schema {
    file: FileDescriptor,
    /// By the full names of messages.
    described: HashMap<String, Arc<Type>>,
    /// The file's messages, nested ones too, in the order of their full names.
    in_order: Vec<MessageDescriptor>,
}

/// Texts by the names under which they are imported.
struct Files(HashMap<String, String>);

struct Writer {
    out: String,
    max_bytes: usize,
}

type Outcome<T = ()> = Result<T, &'static str>;

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name).cloned().or_else(|| built_in::file(name)) else {
            return GoogleFileResolver::new().open_file(name);
        };
        // Some clients register a descriptor in base64.
        let bytes = base64::engine::general_purpose::STANDARD.decode(text.trim());
        match bytes
            .ok()
            .and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok())
        {
            Some(descriptor) => Ok(File::from_file_descriptor_proto(FileDescriptorProto {
                name: Some(name.to_owned()),
                ..descriptor
            })),
            None => File::from_source(name, &text),
        }
    }
}

impl Schema {
    pub fn parse(files: HashMap<String, String>) -> Result<Self, String> {
        let mut compiler = protox::Compiler::with_file_resolver(Files(files));
        compiler
            .open_file(ROOT)
            .map_err(|error| error.to_string())?;
        let pool = compiler.descriptor_pool();
        let file = pool.get_file_by_name(ROOT).ok_or("it is empty")?;
        let mut in_order: Vec<_> = pool
            .all_messages()
            .filter(|own| own.parent_file() == file)
            .collect();
        in_order.sort_by(|a, b| a.full_name().cmp(b.full_name()));
        let mut schema = Self {
            file,
            in_order,
            described: HashMap::new(),
        };
        for message in pool.all_messages() {
            schema.describe(&message, DEEPEST_DESCRIBED);
        }
        Ok(schema)
    }

    fn describe(&mut self, message: &MessageDescriptor, depth: usize) -> Arc<Type> {
        let name = message.full_name();
        if depth == 0 || self.described.contains_key(name) {
            return self.type_of(message);
        }
        self.described.insert(name.to_owned(), Type::Unknown.into());
        let mut of_field = |field: FieldDescriptor| {
            let single = match field.kind() {
                Kind::Bytes => Type::BYTES.into(),
                Kind::Message(inner) => self.describe(&inner, depth - 1),
                Kind::String | Kind::Enum(_) => Type::Plain("text").into(),
                Kind::Bool => Type::Plain("boolean").into(),
                Kind::Float => Type::Plain("real").into(),
                Kind::Double => Type::Plain("double precision").into(),
                Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Plain("integer").into(),
                Kind::Uint64 | Kind::Fixed64 => Type::Plain("numeric").into(),
                _ => Type::Plain("bigint").into(),
            };
            let whole = match single.field("value").filter(|_| field.is_map()) {
                Some(values) => Type::Map(values.clone()).into(),
                None if field.is_list() => Type::Array(single).into(),
                None => single,
            };
            (field.name().to_owned(), whole)
        };
        let described = match (name, message.get_field_by_name("value")) {
            ("google.protobuf.Timestamp", _) => Type::Plain("timestamptz").into(),
            ("google.protobuf.Duration", _) => Type::Plain("interval").into(),
            (
                "google.protobuf.Struct" | "google.protobuf.Value" | "google.protobuf.ListValue",
                _,
            ) => Type::Unknown.into(),
            ("google.type.Date", _) => Type::Plain("date").into(),
            ("google.type.TimeOfDay", _) => Type::Plain("time").into(),
            ("confluent.type.Decimal", _) => Type::Plain("numeric").into(),
            (_, Some(wrapped))
                if name.starts_with("google.protobuf.") && name.ends_with("Value") =>
            {
                of_field(wrapped).1
            }
            _ => Arc::new(Type::of_fields(message.fields().map(&mut of_field))),
        };
        self.described.insert(name.to_owned(), described.clone());
        described
    }

    pub fn type_of(&self, message: &MessageDescriptor) -> Arc<Type> {
        let known = self.described.get(message.full_name()).cloned();
        known.unwrap_or_else(|| Type::Unknown.into())
    }

    /// With no `name`, takes one from the front, where it is the first field of a message of its own.
    pub fn message_named(
        &self,
        name: Option<&[u8]>,
        input: &mut &[u8],
    ) -> Outcome<MessageDescriptor> {
        let name = match name {
            Some(name) => String::from_utf8_lossy(name).into_owned(),
            None => String::decode_length_delimited(input).map_err(|_| UNKNOWN)?,
        };
        self.file
            .messages()
            .find(|own| own.name() == name)
            .ok_or(UNKNOWN)
    }

    /// Takes its place from the front.
    pub fn message_in_order(&self, input: &mut &[u8]) -> Outcome<MessageDescriptor> {
        let place = decode_length_delimiter(input).map_err(|_| UNKNOWN)?;
        self.in_order.get(place).cloned().ok_or(UNKNOWN)
    }

    /// Takes from the front the list of indexes that leads to one of the file's messages.
    pub fn message(&self, input: &mut &[u8]) -> Outcome<MessageDescriptor> {
        let count = take_long(input)?;
        let mut index =
            || usize::try_from(if count == 0 { 0 } else { take_long(input)? }).map_err(|_| UNKNOWN);
        let mut message = self
            .file
            .messages()
            .nth(index()?)
            .filter(|_| count >= 0)
            .ok_or(UNKNOWN)?;
        for _ in 1..count {
            let child = message.child_messages().nth(index()?);
            message = child.ok_or(UNKNOWN)?;
        }
        Ok(message)
    }
}

pub fn decode(descriptor: MessageDescriptor, input: &[u8], limits: Limits) -> Outcome<String> {
    // It is decoded whole before anything can be counted, and one byte can become dozens.
    if input.len() > (limits.event_bytes / 16).max(1 << 20) {
        return Err("it is larger than 1 MiB and a sixteenth of limits.event_bytes; raise that");
    }
    let message = DynamicMessage::decode(descriptor, input)
        .map_err(|_| "it is cut short, or is no such message")?;
    let mut writer = Writer {
        out: String::with_capacity(3 * input.len()),
        max_bytes: limits.event_bytes,
    };
    writer.message(&message).map(|()| writer.out)
}

impl Writer {
    fn message(&mut self, message: &DynamicMessage) -> Outcome {
        let descriptor = message.descriptor();
        let number = |field| {
            message
                .get_field_by_number(field)
                .and_then(|value| value.as_i64().or(value.as_i32().map(i64::from)))
                .unwrap_or(0)
        };
        // One that overflows stays a number, and so fails where it is used as a time.
        let time = |logical: Logical, out: &mut String| match number(1)
            .checked_mul(1_000_000)
            .and_then(|whole| whole.checked_add(number(2) / 1000))
        {
            Some(micros) => logical.write_number(micros, out),
            None => out.push_str(itoa::Buffer::new().format(number(1))),
        };
        match descriptor.full_name() {
            "google.protobuf.Timestamp" => time(Logical::Instant(1000), &mut self.out),
            "google.protobuf.Duration" => time(Logical::Duration, &mut self.out),
            "google.type.Date" => write_string(
                &format!("{:04}-{:02}-{:02}", number(1), number(2), number(3)),
                &mut self.out,
            ),
            "google.type.TimeOfDay" => write_string(
                &format!(
                    "{:02}:{:02}:{:02}.{:09}",
                    number(1),
                    number(2),
                    number(3),
                    number(4)
                ),
                &mut self.out,
            ),
            "confluent.type.Decimal" => {
                let unscaled = message.get_field_by_number(1);
                write_decimal(
                    unscaled
                        .as_ref()
                        .and_then(|value| value.as_bytes())
                        .map_or(&[], |bytes| bytes),
                    number(3),
                    &mut self.out,
                )?;
            }
            "google.protobuf.Value" => match message
                .fields()
                .next()
                .filter(|(field, _)| field.number() > 1)
            {
                Some((field, value)) => self.value(value, &field.kind())?,
                None => self.out.push_str("null"),
            },
            // The wrappers, Struct and ListValue are each their one field.
            name if name.starts_with("google.protobuf.")
                && (name.ends_with("Value") || name.ends_with(".Struct"))
                && let Some(only) = descriptor.get_field(1) =>
            {
                self.value(&message.get_field(&only), &only.kind())?;
            }
            _ => self.each(['{', '}'], descriptor.fields(), |this, field| {
                this.out.extend(["\"", field.name(), "\":"]);
                if field.supports_presence() && !message.has_field(&field) {
                    this.out.push_str("null");
                    return Ok(());
                }
                this.value(&message.get_field(&field), &field.kind())
            })?,
        }
        Ok(())
    }

    fn value(&mut self, value: &Value, kind: &Kind) -> Outcome {
        let mut digits = itoa::Buffer::new();
        match value {
            Value::Bool(value) => self.out.push_str(if *value { "true" } else { "false" }),
            Value::I32(number) => self.out.push_str(digits.format(*number)),
            Value::I64(number) => self.out.push_str(digits.format(*number)),
            Value::U32(number) => self.out.push_str(digits.format(*number)),
            Value::U64(number) => self.out.push_str(digits.format(*number)),
            Value::F32(number) => write_float(*number, &mut self.out),
            Value::F64(number) => write_float(*number, &mut self.out),
            Value::String(text) => write_string(text, &mut self.out),
            Value::Bytes(bytes) => write_bytes(bytes, &mut self.out),
            Value::EnumNumber(number) => {
                match kind.as_enum().and_then(|known| known.get_value(*number)) {
                    Some(symbol) => write_string(symbol.name(), &mut self.out),
                    None => self.out.push_str(digits.format(*number)),
                }
            }
            Value::Message(message) => self.message(message)?,
            Value::List(items) => self.each(['[', ']'], items.iter(), |this, item| {
                this.value(item, kind)
            })?,
            Value::Map(entries) => {
                let of_values = kind
                    .as_message()
                    .map_or(Kind::Bool, |entry| entry.map_entry_value_field().kind());
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                self.each(['{', '}'], entries.into_iter(), |this, (key, value)| {
                    let quote = if matches!(key, MapKey::String(_)) {
                        ""
                    } else {
                        "\""
                    };
                    this.out.push_str(quote);
                    this.value(&key.clone().into(), kind)?;
                    this.out.extend([quote, ":"]);
                    this.value(value, &of_values)
                })?;
            }
        }
        Ok(())
    }

    fn each<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Outcome,
    ) -> Outcome {
        self.out.push(open);
        for (index, item) in items.enumerate() {
            if self.out.len() > self.max_bytes {
                return Err("as JSON it is larger than limits.event_bytes");
            }
            self.out.push_str(if index > 0 { "," } else { "" });
            write(self, item)?;
        }
        self.out.push(close);
        Ok(())
    }
}
