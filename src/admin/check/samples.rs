//! Turns the samples of `check` into records.

use serde_json::value::RawValue;

use crate::admin::cases::{self, has_csv_text};
use crate::admin::{Error, Ledger};
use crate::config::cases::{EVENT_KEYS, Event, parse_events};
use crate::config::{Action, Format, Pipeline, Problem, Problems, Segment, Selector};
use crate::decode::file::Fed;
use crate::engine::plan;
use crate::model::record::Record;

pub struct Samples {
    /// The path, as messages show it.
    pub file: String,
    pub content: Content,
}

pub enum Content {
    /// Each one's text.
    Json(Vec<String>),
    /// A list of events, as a case has them.
    Yaml(String),
}

/// As if they had just been read from their sources. `source` is for those that name none.
pub async fn records(
    ledger: &Ledger,
    samples: Samples,
    source: usize,
) -> Result<Vec<Record>, Error> {
    let Ledger { pipeline, store } = ledger;
    let file = &samples.file;
    let events = match samples.content {
        Content::Yaml(text) => parse_events(file, &text, pipeline, source)?,
        Content::Json(texts) => {
            let event = |(number, text)| {
                of_json(pipeline, &format!("{file}, sample {number}"), text, source)
            };
            (1..).zip(texts).map(event).collect::<Result<_, _>>()?
        }
    };
    // What keeps the file from fitting is reported with the other problems.
    let plan = match events.iter().any(|event| has_csv_text(pipeline, event)) {
        true => plan(store, pipeline).await.ok(),
        false => None,
    };
    let kind_of = |handler, fed: Fed| plan.as_ref()?.kind_of(pipeline, handler, fed);
    let refuse = |problem| Problems::new(file, vec![problem]);
    let now = jiff::Timestamp::now().as_microsecond();
    let mut records = Vec::new();
    for prepared in cases::records(pipeline, &events, &kind_of).map_err(refuse)? {
        if let Some(fault) = prepared.fault {
            return Err(refuse(Problem::new(prepared.line, fault, "correct the CSV text")).into());
        }
        records.push(Record {
            time_micros: prepared.record.time_micros.or(Some(now)),
            ..prepared.record
        });
    }
    Ok(records)
}

fn of_json(
    pipeline: &Pipeline,
    place: &str,
    text: String,
    source: usize,
) -> Result<Event, Problems> {
    if is_event(pipeline, source, &text)
        && let Some(event) = parse_events(place, &text, pipeline, source)?.pop()
    {
        return Ok(event);
    }
    Ok(Event::of_json(text, source))
}

/// Whether the JSON is an event with its `body`, and cannot be a body itself: it has only an event's
/// keys, and the pipeline would read none of them from a body.
fn is_event(pipeline: &Pipeline, source: usize, json: &str) -> bool {
    let Ok(members) = serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json)
    else {
        return false;
    };
    if !members.contains_key("body") || members.keys().any(|key| !EVENT_KEYS.contains(&&**key)) {
        return false;
    }
    let own = &pipeline.sources[source];
    // These have members of their own around what selectors read.
    if own.format == Format::CloudEvents
        || own.format == Format::Debezium && !own.debezium.is_flattened
    {
        return true;
    }
    let reads_member = pipeline
        .reads(source)
        .iter()
        .any(|read| match read.selector {
            Selector::Body(path) => match path.first() {
                Some(Segment::Member(name)) => members.contains_key(name),
                Some(Segment::Index(_)) => false,
                None => true,
            },
            _ => false,
        });
    let reads_all = pipeline.handlers.iter().any(|handler| {
        handler.sources.contains(&source) && matches!(handler.action, Action::Rust(_))
    });
    !reads_member && !reads_all
}
