//! `emit` and `rust`. What they need of an event is added to their handler's values, under names
//! that no file can refer to, and so is selected and converted as any value is.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::http::read_header_name;
use super::keys;
use super::reader::{Setting, all};
use super::yaml::Content;
use super::{EventPart, Input, Literal, Selector, Value, WhenAbsent};
use crate::model::named::named;

/// Numbers are indexes into the handler's values.
#[derive(Clone, Debug)]
pub struct Emit {
    pub destination: String,
    pub kind: usize,
    pub key: Vec<usize>,
    pub headers: Vec<(String, usize)>,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Whole(usize),
    Members(Vec<(String, usize)>),
}

/// What an event passes on to the messages that it causes. These are a handler's last values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "message.")]
pub enum Carried {
    #[strum(serialize = "id")]
    MessageId,
    Receipt,
    Time,
    #[strum(serialize = "causation")]
    EventId,
    Tenant,
    Correlation,
    Traceparent,
    Tracestate,
}
named!(Carried);

/// Returns its index.
fn add(values: &mut Vec<Value>, name: &str, value: Value) -> usize {
    values.push(Value {
        name: name.to_owned(),
        store: false,
        ..value
    });
    values.len() - 1
}

/// As it is in the event, unless it has a type or is computed.
fn as_json(value: Value) -> Value {
    let type_name = value
        .type_name
        .clone()
        .or_else(|| value.field.sql().is_none().then(|| "json".to_owned()));
    Value { type_name, ..value }
}

fn add_carried(values: &mut Vec<Value>, line: usize) {
    for &carried in Carried::ALL {
        let selector = match carried {
            // These are filled in once the event has its receipt.
            Carried::MessageId | Carried::Receipt | Carried::Time => None,
            Carried::EventId => Some(Selector::Event(EventPart::Id)),
            Carried::Tenant => Some(Selector::Event(EventPart::Tenant)),
            Carried::Correlation => Some(Selector::Event(EventPart::Correlation)),
            Carried::Traceparent => Some(Selector::Header("traceparent".into())),
            Carried::Tracestate => Some(Selector::Header("tracestate".into())),
        };
        let mut value = Value::selected(Selector::Body(Vec::new()), WhenAbsent::Null, line);
        value.field.input = selector.map_or(Input::Constant(Literal::null()), Input::Selected);
        add(values, carried.name(), value);
    }
}

impl Emit {
    pub(super) fn read(setting: Setting, values: &mut Vec<Value>) -> Option<Self> {
        let section = setting.section::<keys::Emit>()?;
        let own = values.clone();
        let names: Vec<&str> = own.iter().map(|value| value.name.as_str()).collect();
        // The name of one of the handler's values, or a value of its own.
        let part = |part: Setting| match own.iter().find(|value| value.name == part.written()) {
            Some(value) => Some(value.clone()),
            None => Value::read(part, &names),
        };
        let destination = section.require("to", "mailer").and_then(Setting::name);
        let event_type = Selector::Event(EventPart::Type);
        let default_type = Value::selected(event_type, WhenAbsent::Fail, setting.line);
        let kind = section.or("type", default_type, |kind| read_type(kind, &names));
        let key = section.or("key", Vec::new(), |key| key.list(part));
        let headers = section.or("headers", Vec::new(), |headers| {
            all(headers
                .entries()?
                .into_iter()
                .map(|header| Some((read_header_name(header).map(|_| header.key)?, part(header)?))))
        });
        let body = match section.optional("body", part)? {
            Some(whole) => Body::Whole(add(values, "message.body", as_json(whole))),
            None if own.is_empty() => {
                let whole =
                    Value::selected(Selector::Body(Vec::new()), WhenAbsent::Fail, setting.line);
                Body::Whole(add(values, "message.body", as_json(whole)))
            }
            None => {
                let mut members = Vec::new();
                for value in own.iter().filter(|value| value.store) {
                    let name = format!("message.body.{}", value.name);
                    let index = add(values, &name, as_json(value.clone()));
                    members.push((value.name.clone(), index));
                }
                Body::Members(members)
            }
        };
        let emit = Self {
            destination: destination?,
            kind: add(values, "message.type", kind?),
            key: key?
                .into_iter()
                .map(|part| add(values, "message.key", part))
                .collect(),
            headers: headers?
                .into_iter()
                .map(|(name, value)| {
                    let index = add(values, &format!("message.header.{name}"), value);
                    (name.to_owned(), index)
                })
                .collect(),
            body,
        };
        add_carried(values, setting.line);
        Some(emit)
    }
}

/// A handler written in Rust. Numbers are indexes into its values.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub body: usize,
    pub kind: usize,
    pub causation: usize,
}

impl Call {
    pub(super) fn read(setting: Setting, values: &mut Vec<Value>, per_item: bool) -> Option<Self> {
        let optional = |selector| Value::selected(selector, WhenAbsent::Null, setting.line);
        let body = if per_item {
            Selector::Item(Vec::new())
        } else {
            Selector::Body(Vec::new())
        };
        let call = Self {
            name: setting.name()?,
            body: add(values, "event.body", as_json(optional(body))),
            kind: add(
                values,
                "event.type",
                optional(Selector::Event(EventPart::Type)),
            ),
            causation: add(
                values,
                "event.causation",
                optional(Selector::Event(EventPart::Causation)),
            ),
        };
        add_carried(values, setting.line);
        Some(call)
    }
}

/// A message's type may be a bare word, which is a constant.
fn read_type(setting: Setting, names: &[&str]) -> Option<Value> {
    if !matches!(setting.content(), Content::Scalar { text, .. } if is_constant(text)) {
        return Value::read(setting, names);
    }
    // Refuses an empty word.
    setting.text()?;
    let mut value = Value::selected(Selector::Body(Vec::new()), WhenAbsent::Fail, setting.line);
    value.field.input = Input::Constant(Literal::read(setting)?);
    Some(value)
}

/// Text that starts as a path is a selector even if it is mistyped, so that the mistake is reported.
fn is_constant(text: &str) -> bool {
    !text.starts_with("$.") && !text.starts_with("$[") && Selector::parse(text).is_err()
}
