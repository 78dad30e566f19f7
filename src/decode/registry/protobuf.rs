//! Protobuf, as JSON under the names of the `.proto` file. Numbers stay numbers, and a field that is
//! not set is null if it can tell, and otherwise its default.

use std::collections::HashMap;

use base64::Engine;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::avro::take_long;
use crate::config::Limits;
use crate::decode::logical::{Logical, write_bytes, write_decimal, write_float};
use crate::model::json::write_string;

/// The name of the schema itself among its files.
pub const ROOT: &str = "registry-root.proto";

/// Serializers take these as known, and register no reference to them.
const BUILT_IN: &[(&str, &str)] = &[
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
           message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
           extend google.protobuf.FileOptions { Meta file_meta = 1088; } extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
           extend google.protobuf.FieldOptions { Meta field_meta = 1088; } extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
           extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
];

pub struct Schema(FileDescriptor);

/// Texts by the names under which they are imported.
struct Files(HashMap<String, String>);

struct Writer {
    out: String,
    max_bytes: usize,
}

type Outcome<T = ()> = Result<T, &'static str>;

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let built_in = || {
            Some(format!(
                "syntax = \"proto3\"; {}",
                BUILT_IN.iter().find(|(known, _)| *known == name)?.1
            ))
        };
        let Some(text) = self.0.get(name).cloned().or_else(built_in) else {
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
        Ok(Self(
            compiler
                .descriptor_pool()
                .get_file_by_name(ROOT)
                .ok_or("it is empty")?,
        ))
    }

    /// Takes from the front the list of indexes that leads to one of the file's messages.
    pub fn message(&self, input: &mut &[u8]) -> Outcome<MessageDescriptor> {
        const UNKNOWN: &str = "it names a message that the schema does not have";
        let count = take_long(input)?;
        let mut index =
            || usize::try_from(if count == 0 { 0 } else { take_long(input)? }).map_err(|_| UNKNOWN);
        let mut message = self
            .0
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
