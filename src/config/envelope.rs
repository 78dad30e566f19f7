//! A source's `event` section.

use super::given::Given;
use super::reader::{Section, Setting, all};
use super::{EventPart, Field, Selector, WhenAbsent, keys};

/// Where a source's events keep their identity and their other common parts.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// The parts of the id. With none, the record's position is its id.
    pub id: Vec<Field>,
    /// Sources with one scope share their ids.
    pub scope: String,
    /// What tells a duplicate from a conflict. With none, the whole body does.
    pub compare: Vec<Selector>,
    /// The parts of the name of what an event is about. Empty if the source does not say.
    pub entity: Vec<Field>,
    parts: Vec<(EventPart, Field)>,
}

impl Envelope {
    /// The field for any part but the id. For the entity, its first.
    pub fn part(&self, part: EventPart) -> Option<&Field> {
        if part == EventPart::Entity {
            return self.entity.first();
        }
        self.parts
            .iter()
            .find(|(known, _)| *known == part)
            .map(|(_, field)| field)
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.id
            .iter()
            .chain(&self.entity)
            .chain(self.parts.iter().map(|(_, field)| field))
    }

    /// `given` has the selectors for keys that the file need not set.
    pub(super) fn read(source: Section, source_name: &str, given: &[Given]) -> Option<Self> {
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
                .section::<keys::Event>()?,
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
        let mut parts = Vec::new();
        let is_single = |part: &&EventPart| !matches!(part, EventPart::Id | EventPart::Entity);
        for &part in EventPart::ALL.iter().filter(is_single) {
            let key = part.name().trim_start_matches("event.");
            let field = match section.get(key) {
                Some(setting) if part == EventPart::Tenant => read_identity_field(setting),
                Some(setting) => read_field(setting),
                None => match given(key).pop() {
                    Some(field) => Some(field),
                    None => continue,
                },
            };
            parts.push(field.map(|field| (part, field)));
        }
        let parts = all(parts);
        let entity = section.or("entity", Vec::new(), |entity| entity.list(read_field));
        let scope = section.or("scope", source_name.to_owned(), Setting::name);
        let compare = section.or("compare", Vec::new(), |compare| compare.list(read_compared));
        Some(Self {
            id: id?,
            scope: scope?,
            compare: compare?,
            entity: entity?,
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
