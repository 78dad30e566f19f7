//! The `sources` of a pipeline file.

use super::reader::{Section, Setting};
use super::topic::read_topics;
use super::words::KeyFormat;
use super::{
    Conflicts, Csv, Debezium, EntityOrder, Envelope, Field, Files, Format, Segment, Selector,
    Sequence, Verify, Webhook, keys,
};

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
    /// Set if the key is a binary integer of so many bytes.
    pub key_width: Option<usize>,
    pub debezium: Debezium,
    pub csv: Csv,
    /// The path of an array, each of whose elements is an event.
    pub split: Option<Vec<Segment>>,
    /// The only paths of the body that may be stored.
    pub keep: Option<Vec<Vec<Segment>>>,
    pub event: Envelope,
    pub conflicts: Conflicts,
    pub order: EntityOrder,
    pub sequence: Sequence,
    pub line: usize,
}

impl Source {
    /// `conflicts` is the pipeline's setting.
    pub(super) fn read(setting: Setting, conflicts: Option<Conflicts>) -> Option<Self> {
        let section = setting.section::<keys::Source>()?;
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
        let key_format = section.optional("key_format", Setting::word::<KeyFormat>);
        let csv = section.or("csv", Csv::default(), Csv::read);
        // Providers change a counter or two when they send an event again.
        let usual = conflicts.unwrap_or(if section.get("webhook").is_some() {
            Conflicts::Count
        } else {
            Conflicts::Park
        });
        let conflicts = section.or("conflicts", usual, Setting::word);
        let keep = section.optional("keep", |keep| keep.list(read_kept));
        let order = section.or("order", EntityOrder::Any, Setting::word);
        let sequence = section.or("sequence", Sequence::DEFAULT, |setting| match order? {
            EntityOrder::Sequence => Sequence::read(setting),
            _ => setting.refuse(
                "`sequence` does nothing without `order: sequence`",
                "add that, or remove it",
            ),
        });
        let webhook = webhook?;
        let format = format?;
        let is_sendgrids = webhook
            .as_ref()
            .is_some_and(|own| own.verify == Verify::Sendgrid);
        let split = section.or("split", is_sendgrids.then(Vec::new), |split| {
            read_split(split, webhook.is_some(), format).map(Some)
        });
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
        let is_in_body = |field: &Field| matches!(field.selector(), Some(Selector::Body(_)));
        if matches!(split, Some(Some(_)))
            && format.is_plain_json()
            && !event.id.is_empty()
            && !event.id.iter().any(is_in_body)
        {
            return setting.refuse(
                "with `split`, all the events of one record would have the same id",
                "select `event.id` from the element, as in $.id",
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
            key_format: key_format?.map(Format::from),
            key_width: key_format?.and_then(KeyFormat::width),
            debezium: debezium?,
            csv: csv?,
            split: split?,
            keep: keep?,
            event,
            conflicts: conflicts?,
            order: order?,
            sequence: sequence?,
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
        Some(written) => (written, written.word()?),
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

fn read_split(setting: Setting, is_webhook: bool, format: Format) -> Option<Vec<Segment>> {
    let can_split = format.is_plain_json() || is_webhook && format == Format::CloudEvents;
    match Selector::read(setting)? {
        _ if !can_split => setting.refuse(
            format!("`split` cannot take `format: {}` apart", format.name()),
            "give each handler `for_each`, and `once_per` the element's id",
        ),
        Selector::Body(path) => Some(path),
        _ => setting.refuse("`split` names an array in the body", "write $ or $.events"),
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
