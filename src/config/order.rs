//! A source's `order` and `sequence`, and the rules that tie them to the rest of the file.

use std::time::Duration;

use super::reader::Setting;
use super::{
    DeleteWhen, EntityOrder, EventPart, Field, Format, Pipeline, Problem, Selector, Source,
    WhenAbsent, keys,
};

/// How an entity's events are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub first: i64,
    /// How long a number may be missing before that is reported.
    pub overdue_after: Duration,
}

impl Sequence {
    pub const DEFAULT: Self = Self {
        first: 1,
        overdue_after: Duration::from_secs(600),
    };

    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Sequence>()?;
        let first = section.or("first", Self::DEFAULT.first, |first| {
            first.parsed("a whole number, such as 0 or 1", |text| text.parse().ok())
        });
        let usual = Self::DEFAULT.overdue_after;
        let overdue_after = section.or("overdue_after", usual, Setting::duration);
        Some(Self {
            first: first?,
            overdue_after: overdue_after?,
        })
    }
}

impl Source {
    pub fn has_entities(&self) -> bool {
        !self.event.entity.is_empty()
    }

    pub fn is_ordered(&self) -> bool {
        self.order != EntityOrder::Any
    }

    pub fn is_numbered(&self) -> bool {
        self.order == EntityOrder::Sequence
    }
}

impl Pipeline {
    pub fn has_entities(&self) -> bool {
        self.sources.iter().any(Source::has_entities)
    }

    /// Whether it can hold an event.
    pub fn is_ordered(&self) -> bool {
        self.sources.iter().any(Source::is_ordered)
    }
}

pub fn problems(pipeline: &Pipeline, index: usize) -> Vec<Problem> {
    let source = &pipeline.sources[index];
    let earlier = &pipeline.sources[..index];
    let refusal = lacking_part(source)
        .or_else(|| unordered_tombstones(pipeline, index))
        .or_else(|| earlier.iter().find_map(|other| disagreement(source, other)));
    let problem = |(cause, fix): (String, &str)| Problem::new(source.line, cause, fix);
    refusal.map(problem).into_iter().collect()
}

/// A cause and its fix.
type Refusal = Option<(String, &'static str)>;

fn lacking_part(source: &Source) -> Refusal {
    let name = &source.name;
    let order = source.order.name();
    let number = source.event.part(EventPart::Sequence);
    if source.is_ordered() && source.format == Format::Debezium {
        let cause = format!(
            "the changes of `{name}` are ranked by their place in the database's log, and cannot be held"
        );
        Some((
            cause,
            "remove `order`; `event.entity` alone gives a timeline",
        ))
    } else if source.is_ordered() && !source.has_entities() {
        let cause = format!("`order: {order}` needs to know what each event of `{name}` is about");
        Some((cause, "add `entity: $.field` under its `event`"))
    } else if source.is_numbered() && number.is_none() {
        let cause = format!("`order: sequence` needs the number of each event of `{name}`");
        Some((cause, "add `sequence: $.field` under its `event`"))
    } else if source.is_numbered() && number.is_some_and(may_be_absent) {
        let cause = format!(
            "an event of `{name}` that has no number of its own would have no place in the order"
        );
        Some((
            cause,
            "remove `optional` and `default` from `event.sequence`",
        ))
    } else {
        None
    }
}

fn may_be_absent(field: &Field) -> bool {
    !matches!(field.when_absent, WhenAbsent::Fail)
}

/// A tombstone has no body, so it would pass the events that it is meant to follow.
fn unordered_tombstones(pipeline: &Pipeline, index: usize) -> Refusal {
    let source = &pipeline.sources[index];
    let deleter = pipeline.handlers.iter().find(|handler| {
        handler.sources.contains(&index)
            && matches!(handler.delete_when, Some(DeleteWhen::Tombstone))
    })?;
    let number = source.event.part(EventPart::Sequence);
    let mut placing = source
        .event
        .entity
        .iter()
        .chain(source.event.part(EventPart::Tenant))
        .chain(number.filter(|_| source.is_numbered()));
    let in_body = placing.find(|field| matches!(field.selector(), Some(Selector::Body(_))))?;
    let cause = format!(
        "`{}` deletes on a tombstone, which has no {in_body}, and so no place in the order of `{}`",
        deleter.name, source.name
    );
    let fix = "select that from the key or a header, or delete on an event that has a body";
    source.is_ordered().then_some((cause, fix))
}

/// Sources of one scope share their entities, so one of them must not let an event pass.
fn disagreement(source: &Source, other: &Source) -> Refusal {
    let shape = |own: &Source| {
        let has_tenant = own.event.part(EventPart::Tenant).is_some();
        (own.order, own.sequence, own.event.entity.len(), has_tenant)
    };
    let share_order =
        source.event.scope == other.event.scope && (source.is_ordered() || other.is_ordered());
    let cause = format!(
        "the sources `{}` and `{}` share a scope, and so their entities, but do not order them alike",
        other.name, source.name
    );
    let fix =
        "give both the same `order` and `sequence`, and an entity and a tenant of the same form";
    (share_order && shape(source) != shape(other)).then_some((cause, fix))
}
