//! Works out what a pipeline wants of a CSV file's columns.

use crate::config::{EventPart, Pipeline, Segment, Selector, User, WhenAbsent};
use crate::decode::file::Fed;
use crate::model::value::{Datum, Kind};

/// A column that the pipeline reads.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: String,
    pub is_required: bool,
    pub content: Content,
    /// Whether a null cell counts as absent, so that its `default` applies.
    pub omits_null: bool,
    /// Whether it is an id or is compared as text, so that respelling it would change what happens.
    pub is_literal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Text,
    /// Of a type that ignores spaces around it.
    Other,
    Boolean,
    Date,
    Number,
}

/// `kind_of` is as for `Splitter::survey`.
pub fn wanted(
    pipeline: &Pipeline,
    source: usize,
    kind_of: impl Fn(usize, Fed) -> Option<Kind>,
) -> Vec<Wanted> {
    let mut columns = Vec::<Wanted>::new();
    let time = pipeline.sources[source].event.part(EventPart::Time);
    for read in pipeline.reads(source) {
        let Selector::Body(path) = read.selector else {
            continue;
        };
        let Some(Segment::Member(name)) = path.first() else {
            continue;
        };
        let (field, content) = match read.user {
            User::Envelope(field) if time.is_some_and(|time| std::ptr::eq(time, field)) => {
                (Some(field), Content::Date)
            }
            User::Envelope(field) => (Some(field), Content::Text),
            User::Value(field, handler, value) => (
                Some(field),
                kind_of(handler, Fed::Value(value)).map_or(Content::Text, of_kind),
            ),
            User::Condition(operand) => match operand.map(|literal| literal.datum()) {
                Some(Datum::Bool(_)) => (None, Content::Boolean),
                Some(Datum::Number(_)) => (None, Content::Number),
                _ => (None, Content::Text),
            },
            User::Other => (None, Content::Text),
        };
        let is_literal = content == Content::Text
            && matches!(read.user, User::Envelope(_) | User::Condition(Some(_)));
        let has_own_reading = field.is_some_and(|field| {
            field.reading.pattern.is_some() || field.reading.notation.is_some()
        });
        let content = if has_own_reading {
            content.min(Content::Other)
        } else {
            content
        };
        let omits_null = field.is_some_and(|field| {
            matches!(field.when_absent, WhenAbsent::Default(_) | WhenAbsent::Keep)
        });
        match columns.iter_mut().find(|column| column.name == *name) {
            Some(known) => {
                known.is_required |= !read.is_optional;
                known.omits_null |= omits_null;
                known.is_literal |= is_literal;
                known.content = known.content.max(content);
            }
            None => columns.push(Wanted {
                name: name.clone(),
                is_required: !read.is_optional,
                content,
                omits_null,
                is_literal,
            }),
        }
    }
    columns
}

/// What the handlers with `columns: all` want of the column of this name.
pub fn content_by_name(
    pipeline: &Pipeline,
    source: usize,
    kind_of: impl Fn(usize, Fed) -> Option<Kind>,
    name: &str,
) -> Content {
    let handlers = (0..pipeline.handlers.len())
        .filter(|&own| pipeline.handlers[own].sources.contains(&source));
    let kinds = handlers.filter_map(|handler| kind_of(handler, Fed::Field(name)));
    kinds.map(of_kind).max().unwrap_or(Content::Text)
}

fn of_kind(kind: Kind) -> Content {
    match kind {
        Kind::Integer { .. } | Kind::Numeric | Kind::Float { .. } => Content::Number,
        Kind::Date | Kind::Timestamp { .. } => Content::Date,
        Kind::Bool => Content::Boolean,
        Kind::Uuid | Kind::Time | Kind::Interval => Content::Other,
        _ => Content::Text,
    }
}
