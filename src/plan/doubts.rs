//! Keeps what a change feed has made up for a deleted row out of keys, ranks and conditions.

use crate::config::{Action, Condition, Handler, OriginPart, Pipeline, Selector, Sql};
use crate::decode::change::{Change, Op, Trust, Turn};
use crate::decode::event::Event;
use crate::decode::feed::{self, advice};
use crate::model::key::Key;
use crate::model::outcome::{Failure, FailureReason};

/// What a step of a change feed may need beyond its values.
#[derive(Clone, Debug, Default)]
pub struct FeedNotes {
    /// For a retry.
    pub turn: Option<Turn>,
    /// Set if deletes of this row may lack the handler's key or rank.
    pub source_row: Option<SourceRow>,
    /// Set for a delete that does lack them.
    pub matching: Option<Matching>,
}

#[derive(Clone, Debug)]
pub struct SourceRow {
    /// In the guard table.
    pub key: Key,
    pub position: String,
    pub is_deleted: bool,
}

/// How a delete finds its row. The numbers are values whose columns must be equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matching {
    /// Each is tried if those before it found nothing.
    pub tries: Vec<Vec<usize>>,
    /// The column in doubt, if only finding the row can show that it is true.
    pub must_prove: Option<String>,
}

/// For a value or a condition that needs the `column` of a deleted row.
pub fn not_logged(column: &str) -> Failure {
    Failure::new(FailureReason::MissingValue, advice::made_up(column)).about(column)
}

/// The selectors that a value is made from.
fn selectors(handler: &Handler, value: usize) -> impl Iterator<Item = &Selector> {
    let inputs = handler.values[value]
        .field
        .sql()
        .map(Sql::names_used)
        .unwrap_or_default();
    std::iter::once(value)
        .chain(inputs)
        .filter_map(|input| handler.values[input].field.selector())
}

/// The least trusted column that feeds any of the values, unless all were logged.
pub fn weakest<'a>(
    handler: &'a Handler,
    event: &'a Event,
    values: &[usize],
) -> Option<(Trust, &'a str)> {
    let selectors = values.iter().flat_map(|&value| selectors(handler, value));
    selectors.filter_map(|selector| event.doubt(selector)).max()
}

/// Whether the source's key names one row among all that the handler takes. Shards share their keys.
pub fn reads_one_table(pipeline: &Pipeline, handler: &Handler) -> bool {
    let mut topics = handler
        .sources
        .iter()
        .flat_map(|&source| &pipeline.sources[source].topics);
    let has_one_topic =
        topics.next().is_some_and(|topic| !topic.contains('*')) && topics.next().is_none();
    let names_table = |(selector, _): (&Selector, usize)| {
        feed::is_table_name(selector) || *selector == Selector::Origin(OriginPart::Topic)
    };
    has_one_topic
        || matches!(&handler.action, Action::Mirror(table) if table.ends_with(".*"))
        || handler
            .when
            .iter()
            .flat_map(Condition::selectors)
            .any(names_table)
}

/// For a handler that writes rows. `None` where its key and rank serve for deletes too.
pub fn notes(
    pipeline: &Pipeline,
    handler: &Handler,
    event: &Event,
    change: &Change,
    deletes: bool,
) -> Result<Option<Box<FeedNotes>>, Failure> {
    let Action::Write { table, .. } = &handler.action else {
        return Ok(None);
    };
    if handler.delete_when.is_none() || !change.may_lack_before && !deletes {
        return Ok(None);
    }
    let guarding = handler.key.values.iter().chain(&handler.newest_by.values);
    let mut columns = guarding
        .flat_map(|&value| selectors(handler, value))
        .filter_map(|selector| event.column(selector));
    let is_at_risk = change.may_lack_before && columns.any(|column| !change.is_in_key(column));
    let matching = if deletes {
        matching(pipeline, handler, event, change)?
    } else {
        None
    };
    if !is_at_risk && matching.is_none() {
        return Ok(None);
    }
    let parts = [
        pipeline.name.as_bytes(),
        table.as_bytes(),
        event.record.origin.stream.topic.as_bytes(),
        event.key_bytes().unwrap_or_default(),
    ];
    let source_row = SourceRow {
        key: Key::digest("source row", &parts),
        position: change.position.to_string(),
        is_deleted: change.op == Op::Delete,
    };
    Ok(Some(Box::new(FeedNotes {
        turn: None,
        source_row: Some(source_row),
        matching,
    })))
}

fn matching(
    pipeline: &Pipeline,
    handler: &Handler,
    event: &Event,
    change: &Change,
) -> Result<Option<Matching>, Failure> {
    if change.op != Op::Delete {
        return Ok(None);
    }
    let key: Vec<usize> = handler
        .key
        .values
        .iter()
        .copied()
        .filter(|&value| !handler.reads_item(value))
        .collect();
    let Some((trust, column)) = weakest(handler, event, &key) else {
        let lacks_rank = weakest(handler, event, &handler.newest_by.values).is_some();
        return Ok(lacks_rank.then(|| Matching {
            tries: vec![key],
            must_prove: None,
        }));
    };
    let witnesses = witnesses(handler, change).ok_or_else(|| not_logged(column))?;
    let with_witnesses = |values: &[usize]| {
        let others = witnesses.iter().filter(|value| !values.contains(value));
        values.iter().chain(others).copied().collect::<Vec<_>>()
    };
    // This one has the key's index.
    let mut tries: Vec<_> = (trust == Trust::Unproven)
        .then(|| with_witnesses(&key))
        .into_iter()
        .collect();
    // A key that is wider than the source's says that the source's does not tell rows apart.
    let is_wider = witnesses.iter().all(|value| key.contains(value));
    if is_wider || !reads_one_table(pipeline, handler) {
        if tries.is_empty() {
            return Err(not_logged(column));
        }
        return Ok(Some(Matching {
            tries,
            must_prove: Some(column.to_owned()),
        }));
    }
    let logged: Vec<usize> = key
        .into_iter()
        .filter(|&value| weakest(handler, event, &[value]).is_none())
        .collect();
    tries.push(with_witnesses(&logged));
    Ok(Some(Matching {
        tries,
        must_prove: None,
    }))
}

/// The values that store the source's key, if the handler stores all of it.
pub fn witnesses(handler: &Handler, change: &Change) -> Option<Vec<usize>> {
    let stores = |column: &String| {
        handler.values.iter().position(|value| {
            value.store
                && value
                    .field
                    .selector()
                    .is_some_and(|own| own.is_member(column))
        })
    };
    change
        .key_columns
        .iter()
        .map(stores)
        .collect::<Option<Vec<_>>>()
        .filter(|values| !values.is_empty())
}
