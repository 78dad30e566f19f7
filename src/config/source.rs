//! The `sources` of a pipeline file.

use super::reader::Setting;
use super::{EventPart, Field, Selector, WhenAbsent};
use crate::outcome::named;

const SOURCE_KEYS: &[&str] = &["name", "kafka", "format", "event", "conflicts"];
const EVENT_KEYS: &[&str] = &["id", "type", "time", "tenant", "correlation", "causation", "scope", "compare"];

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub topics: Vec<String>,
    pub event: Envelope,
    pub conflicts: Conflicts,
    pub line: usize,
}

/// Where a source's events keep their identity and their other common parts.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The parts of the id. With none, the record's position is its id.
    pub id: Vec<Field>,
    /// Sources with one scope share their ids.
    pub scope: String,
    /// What tells a duplicate from a conflict. With none, the whole body does.
    pub compare: Vec<Selector>,
    parts: Vec<(EventPart, Field)>,
}

named! {
    /// What to do when a known id comes with other content.
    Conflicts {
        Park = "park",
        Count = "count",
        Apply = "apply",
    }
}

impl Conflicts {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        setting.choice(Self::NAMES, Self::named)
    }
}

impl Source {
    pub(super) fn read(setting: Setting, conflicts: Conflicts) -> Option<Self> {
        let section = setting.section(SOURCE_KEYS)?;
        let name = section.require("name", "orders").and_then(Setting::name);
        let topics = section.require("kafka", "{ topics: [orders] }").and_then(read_topics);
        let format = section.or("format", (), |format| format.choice(&["json"], |name| (name == "json").then_some(())));
        let conflicts = section.or("conflicts", conflicts, Conflicts::read);
        let event = Envelope::read(section.require("event", "{ id: $.id }")?, name.as_deref().unwrap_or_default());
        format?;
        Some(Self { name: name?, topics: topics?, event: event?, conflicts: conflicts?, line: setting.line })
    }
}

fn read_topics(kafka: Setting) -> Option<Vec<String>> {
    kafka.section(&["topics"])?.require("topics", "[orders]")?.list(read_topic)
}

pub(super) fn read_topic(topic: Setting) -> Option<String> {
    let is_legal = |name: &str| {
        name.len() <= 249 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };

    topic.parsed("a topic's name: letters, digits, dots, dashes and underscores", |name| {
        is_legal(name).then(|| name.to_owned())
    })
}

impl Envelope {
    /// The field for any part but the id.
    pub fn part(&self, part: EventPart) -> Option<&Field> {
        self.parts.iter().find(|(known, _)| *known == part).map(|(_, field)| field)
    }

    fn read(setting: Setting, source_name: &str) -> Option<Self> {
        let section = setting.section(EVENT_KEYS)?;
        let id = section.require("id", "$.id").and_then(|id| match id.written() {
            "position" => Some(Vec::new()),
            _ => id.list(read_identity_field),
        });
        let parts = EventPart::ALL.iter().filter(|&&part| part != EventPart::Id).filter_map(|&part| {
            let setting = section.get(part.name().trim_start_matches("event."))?;
            let field = if part == EventPart::Tenant { read_identity_field(setting) } else { read_field(setting) };
            Some(field.map(|field| (part, field)))
        });
        let parts = super::reader::all(parts);
        let scope = section.or("scope", source_name.to_owned(), Setting::name);
        let compare = section.or("compare", Vec::new(), |compare| compare.list(Selector::read));
        Some(Self { id: id?, scope: scope?, compare: compare?, parts: parts? })
    }
}

fn read_field(setting: Setting) -> Option<Field> {
    let field = Field::read(setting)?;
    match field.selector() {
        Some(selector @ (Selector::Event(_) | Selector::Item(_))) => setting.refuse(
            format!("`{}` cannot be read from {selector}", setting.key),
            "select it from the body, the key or a header",
        ),
        _ => Some(field),
    }
}

fn read_identity_field(setting: Setting) -> Option<Field> {
    match read_field(setting)? {
        Field { when_absent: WhenAbsent::Null, .. } => setting.refuse(
            format!("`{}` is part of the event's identity and cannot be optional", setting.key),
            "remove `optional`",
        ),
        field => Some(field),
    }
}
