//! The `sources` of a pipeline file.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::format::Given;
use super::reader::{Section, Setting};
use super::{
    Csv, Debezium, EventPart, Field, Files, Format, Segment, Selector, Webhook, WhenAbsent,
};
use crate::model::named::named;

const SOURCE_KEYS: &[&str] = &[
    "name",
    "kafka",
    "webhook",
    "files",
    "format",
    "key_format",
    "csv",
    "debezium",
    "keep",
    "event",
    "conflicts",
];
const EVENT_KEYS: &[&str] = &[
    "id",
    "type",
    "time",
    "tenant",
    "correlation",
    "causation",
    "scope",
    "compare",
];

#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// Empty if it has `webhook` or `files` instead.
    pub topics: Vec<String>,
    pub webhook: Option<Webhook>,
    pub files: Option<Files>,
    pub format: Format,
    /// `None` is the body's, for a key that something selects into.
    pub key_format: Option<Format>,
    pub debezium: Debezium,
    pub csv: Csv,
    /// The only paths of the body that may be stored.
    pub keep: Option<Vec<Vec<Segment>>>,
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

/// What to do when a known id comes with other content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Conflicts {
    Park,
    Count,
    Apply,
}
named!(Conflicts);

impl Conflicts {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        setting.choice(Self::NAMES, Self::named)
    }
}

impl Source {
    /// `conflicts` is the pipeline's setting.
    pub(super) fn read(setting: Setting, conflicts: Option<Conflicts>) -> Option<Self> {
        let section = setting.section(SOURCE_KEYS)?;
        let name = section.require("name", "orders").and_then(Setting::name);
        if let Some(second) = ["kafka", "webhook", "files"]
            .iter()
            .filter_map(|key| section.get(key))
            .nth(1)
        {
            return second.refuse(
                "a source is one of `kafka`, `webhook` and `files`",
                "make it two, with one `event.scope` if they share ids",
            );
        }
        let webhook = section.optional("webhook", Webhook::read);
        let files = section.optional("files", Files::read);
        let topics = match section.get("webhook").or(section.get("files")) {
            Some(_) => Some(Vec::new()),
            None => section
                .require("kafka", "{ topics: [orders] }`, `webhook: …` or `files: …")
                .and_then(read_topics),
        };
        let format = read_format(section);
        let debezium = section.or("debezium", Debezium::default(), Debezium::read);
        let key_format = section.optional("key_format", |setting| {
            let names = ["json", "avro", "protobuf", "json_schema"];
            setting.choice(&names, |name| {
                Format::named(name).filter(|_| names.contains(&name))
            })
        });
        let csv = section.or("csv", Csv::default(), Csv::read);
        // Providers change a counter or two when they send an event again.
        let usual = conflicts.unwrap_or(if section.get("webhook").is_some() {
            Conflicts::Count
        } else {
            Conflicts::Park
        });
        let conflicts = section.or("conflicts", usual, Conflicts::read);
        let keep = section.optional("keep", |keep| keep.list(read_kept));
        let webhook = webhook?;
        let format = format?;
        refuse_unread(section, format);
        let given = Some(format.envelope())
            .filter(|given| !given.is_empty())
            .or(webhook.as_ref().map(Webhook::envelope))
            .unwrap_or_default();
        let event = Envelope::read(section, name.as_deref().unwrap_or_default(), &given)?;
        if webhook.is_some() && event.id.is_empty() {
            return setting.refuse(
                "a webhook has no position that a repeat would share",
                "select its id from the body or a header",
            );
        }
        if section.get("files").is_some() && event.id.is_empty() {
            return setting.refuse(
                "a file has no position that a corrected copy would share",
                "write `id: [file.name, file.record]`",
            );
        }
        Some(Self {
            name: name?,
            topics: topics?,
            webhook,
            files: files?,
            format,
            key_format: key_format?,
            debezium: debezium?,
            csv: csv?,
            keep: keep?,
            event,
            conflicts: conflicts?,
            line: setting.line,
        })
    }
}

/// Without `format`, a `csv` or `debezium` section implies it.
fn read_format(source: Section) -> Option<Format> {
    let implied = [("csv", Format::Csv), ("debezium", Format::Debezium)]
        .into_iter()
        .find_map(|(key, format)| Some((source.get(key)?, format)));
    let (place, format) = match source.get("format") {
        Some(written) => (written, written.choice(Format::NAMES, Format::named)?),
        None => implied.unwrap_or((source.setting, Format::Json)),
    };
    let is_foreign = |key: &&str| source.get(key).is_some() && !format.feeds().contains(key);
    if ["kafka", "webhook", "files"].iter().any(is_foreign) {
        let fix = if place.key == "format" {
            "use `json`"
        } else {
            "remove it"
        };
        return place.refuse(
            format!(
                "the format `{}` is for {}",
                format.name(),
                format.feeds().join(" and ")
            ),
            fix,
        );
    }
    match source.get("keep") {
        Some(keep) if !format.is_plain() => {
            keep.refuse("`keep` needs a body that is plain JSON", "remove it")
        }
        _ => Some(format),
    }
}

/// Refuses the keys that this kind of source, or its format, never reads.
fn refuse_unread(source: Section, format: Format) {
    let refuse = |setting: Setting, fix: &str| {
        setting.refuse::<()>(
            format!(
                "`{}` does nothing with `format: {}`",
                setting.key,
                format.name()
            ),
            fix,
        );
    };
    if let Some(debezium) = source
        .get("debezium")
        .filter(|_| format != Format::Debezium)
    {
        refuse(debezium, "remove it, or set `format: debezium`");
    }
    // `encoding` serves JSON files too, which `ingest` can load as any source.
    let csv = source
        .get("csv")
        .filter(|_| format != Format::Csv)
        .and_then(Setting::entries);
    for setting in csv
        .into_iter()
        .flatten()
        .filter(|setting| setting.key != "encoding")
    {
        refuse(setting, "remove it, or set `format: csv`");
    }
    match source.get("key_format") {
        Some(setting) if source.get("webhook").or(source.get("files")).is_some() => {
            setting.refuse::<()>(
                "`key_format` does nothing here, as only Kafka has keys",
                "remove it",
            );
        }
        Some(setting) if format == Format::Debezium => {
            refuse(setting, "remove it: a key's format is detected")
        }
        _ => {}
    }
}

fn read_kept(setting: Setting) -> Option<Vec<Segment>> {
    match Selector::read(setting)? {
        Selector::Body(path)
            if path
                .iter()
                .all(|step| !matches!(step, Segment::Index(1000..))) =>
        {
            Some(path)
        }
        _ => setting.refuse(
            "`keep` names fields of the body",
            "write $.field; a key or a header is kept only if something selects it",
        ),
    }
}

fn read_topics(kafka: Setting) -> Option<Vec<String>> {
    kafka.section(&["topics"])?.require("topics", "[orders]")?.list(|topic| {
        topic.parsed("a topic's name: letters, digits, dots, dashes and underscores, with * for any of them", |name| {
            is_legal(&name.replace('*', "-")).then(|| name.to_owned())
        })
    })
}

fn is_legal(topic: &str) -> bool {
    topic.len() <= 249
        && topic
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// `*` in the pattern stands for anything, but never makes it one of Kafka's own topics. Nor does
/// a pattern that starts with it take those of Confluent's servers.
pub fn matches_topic(pattern: &str, topic: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == topic;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let is_confluents = topic == "_schemas" || topic.starts_with("_confluent");
    let is_internal = topic.starts_with("__") || is_confluents && start.is_empty();
    let between = topic
        .strip_prefix(start)
        .and_then(|topic| topic.strip_suffix(end))
        .filter(|_| !is_internal);
    between
        .and_then(|between| {
            middle
                .split('*')
                .try_fold(between, |left, part| Some(left.split_once(part)?.1))
        })
        .is_some()
}

pub(super) fn read_topic(topic: Setting) -> Option<String> {
    topic.parsed(
        "a topic's name: letters, digits, dots, dashes and underscores",
        |name| is_legal(name).then(|| name.to_owned()),
    )
}

impl Envelope {
    /// The field for any part but the id.
    pub fn part(&self, part: EventPart) -> Option<&Field> {
        self.parts
            .iter()
            .find(|(known, _)| *known == part)
            .map(|(_, field)| field)
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.id
            .iter()
            .chain(self.parts.iter().map(|(_, field)| field))
    }

    /// `given` has the selectors for keys that the file need not set.
    fn read(source: Section, source_name: &str, given: &[Given]) -> Option<Self> {
        let given = |key: &str| -> Vec<Field> {
            given
                .iter()
                .filter(|given| given.key == key)
                .filter_map(|given| given.field(source.setting.line))
                .collect()
        };
        let section = match source.get("event") {
            None if !given("id").is_empty() => source.emptied(),
            _ => source
                .require("event", "{ id: $.id }")?
                .section(EVENT_KEYS)?,
        };
        let id = match (section.get("id"), given("id")) {
            (None, given) if !given.is_empty() => Some(given),
            _ => section
                .require("id", "$.id")
                .and_then(|id| match id.written() {
                    "position" => Some(Vec::new()),
                    _ => id.list(read_identity_field),
                }),
        };
        let parts = EventPart::ALL
            .iter()
            .filter(|&&part| part != EventPart::Id)
            .filter_map(|&part| {
                let key = part.name().trim_start_matches("event.");
                let Some(setting) = section.get(key) else {
                    return given(key).pop().map(|field| Some((part, field)));
                };
                let field = if part == EventPart::Tenant {
                    read_identity_field(setting)
                } else {
                    read_field(setting)
                };
                Some(field.map(|field| (part, field)))
            });
        let parts = super::reader::all(parts);
        let scope = section.or("scope", source_name.to_owned(), Setting::name);
        let compare = section.or("compare", Vec::new(), |compare| compare.list(read_compared));
        Some(Self {
            id: id?,
            scope: scope?,
            compare: compare?,
            parts: parts?,
        })
    }
}

/// An item is absent outside `for_each`, so every conflict would pass for a duplicate.
fn read_compared(setting: Setting) -> Option<Selector> {
    match Selector::read(setting)? {
        selector @ Selector::Item(_) => setting.refuse(
            format!("`compare` cannot be read from {selector}"),
            "select it from the body, the key or a header",
        ),
        selector => Some(selector),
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
        Field {
            when_absent: WhenAbsent::Null,
            ..
        } => setting.refuse(
            format!(
                "`{}` is part of the event's identity and cannot be optional",
                setting.key
            ),
            "remove `optional`",
        ),
        field => Some(field),
    }
}
