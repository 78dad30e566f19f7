//! Turns written events into the records that their sources would deliver.

use std::collections::HashMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use crate::config::cases::Event;
use crate::config::{FilePart, Format, Pipeline, Problem, Source};
use crate::decode::event::keep::Keeper;
use crate::decode::file::Fed;
use crate::decode::file::{self, Piece, Splitter, Unreadable};
use crate::decode::split;
use crate::decode::wire::header_from_http;
use crate::model::key::Key;
use crate::model::record::{Header, Origin, Record, Stream};
use crate::model::value::Kind;

/// A record keeps its offset and its time in every order, as one that Kafka delivers again does.
pub struct Prepared {
    pub record: Record,
    /// Of the event that it is from.
    pub line: usize,
    /// Why it is no event, if its file's format says so already.
    pub fault: Option<String>,
}

/// Whether the event is the text of a CSV file, which is read by the types of the columns.
pub fn has_csv_text(pipeline: &Pipeline, event: &Event) -> bool {
    pipeline.sources[event.source].format == Format::Csv && event.body.text.is_some()
}

/// One for each event, or for each row of its CSV text. `kind_of` is as for `Splitter::survey`.
pub fn records(
    pipeline: &Pipeline,
    events: &[Event],
    kind_of: &impl Fn(usize, Fed) -> Option<Kind>,
) -> Result<Vec<Prepared>, Problem> {
    // A millisecond apart, and up to now.
    let now = jiff::Timestamp::now().as_millisecond();
    let times = (now + 1 - events.len() as i64..).map(|millis| millis * 1000);
    let mut offsets: HashMap<i64, i64> = HashMap::new();
    let mut prepared = Vec::new();
    for (event, usual_time) in events.iter().zip(times) {
        let source = &pipeline.sources[event.source];
        let stream = Arc::new(stream(source, event));
        let is_file = source.files.is_some();
        let time = event
            .timestamp
            .map_or(usual_time, |time| time.as_microsecond());
        let headers = headers(pipeline, event)?;
        for (body, fault) in bodies(pipeline, event, kind_of)? {
            // A file's records count from 1.
            let offset = offsets.entry(stream.id).or_insert(is_file.into());
            let record = Record {
                source: event.source,
                origin: Origin {
                    stream: stream.clone(),
                    offset: *offset,
                    element: None,
                    epoch: None,
                },
                time_micros: (!is_file).then_some(time),
                key: event.key.clone(),
                headers: headers.clone(),
                body,
            };
            *offset += 1;
            prepared.extend(split::records(pipeline, record).map(|record| Prepared {
                record,
                line: event.line,
                fault: fault.clone(),
            }));
        }
    }
    Ok(prepared)
}

fn stream(source: &Source, event: &Event) -> Stream {
    let topic = source.topics.first();
    let name = event.stream.as_ref().or(topic).unwrap_or(&source.name);
    Stream {
        id: Key::digest("case", &[source.name.as_bytes(), name.as_bytes()]).short(),
        topic: name.clone(),
        partition: topic.map_or(Stream::UNPARTITIONED, |_| 0),
    }
}

fn headers(pipeline: &Pipeline, event: &Event) -> Result<Vec<Header>, Problem> {
    let source = &pipeline.sources[event.source];
    let header = |name: &str, value| Header {
        name: name.into(),
        value,
    };
    if source.files.is_some() {
        let hash = openssl::sha::sha256(&event.body.bytes().unwrap_or_default());
        let hash = hex::encode(hash).into_bytes();
        return Ok(vec![header(FilePart::Hash.name(), Some(hash))]);
    }
    if source.webhook.is_none() {
        let written = event.headers.iter();
        return Ok(written
            .map(|(name, value)| header(name, value.clone()))
            .collect());
    }
    // A webhook keeps the headers that something selects, whatever their case, under the selector's name.
    let request = http_headers(event)?;
    let selected = |name: &String| {
        let plain = || Some(request.get(name)?.as_bytes().to_vec());
        let value = header_from_http(name, &request).or_else(plain)?;
        Some(header(name, Some(value)))
    };
    let kept = Keeper::new(pipeline, event.source).headers;
    Ok(kept.iter().filter_map(selected).collect())
}

fn http_headers(event: &Event) -> Result<HeaderMap, Problem> {
    let mut headers = HeaderMap::new();
    for (name, value) in &event.headers {
        let parsed = HeaderName::try_from(name).ok();
        let value = HeaderValue::from_bytes(value.as_deref().unwrap_or_default()).ok();
        parsed
            .zip(value)
            .and_then(|(name, value)| headers.try_insert(name, value).ok())
            .ok_or_else(|| {
                Problem::new(
                    event.line,
                    format!("no HTTP request can have the header `{name}` with that value"),
                    "write a name without spaces, and a value on one line",
                )
            })?;
    }
    Ok(headers)
}

/// A record's body, and its fault.
type Body = (Option<Vec<u8>>, Option<String>);

fn bodies(
    pipeline: &Pipeline,
    event: &Event,
    kind_of: &impl Fn(usize, Fed) -> Option<Kind>,
) -> Result<Vec<Body>, Problem> {
    let Some(text) = &event.body.text else {
        return Ok(vec![(event.body.bytes(), None)]);
    };
    let refuse = |cause: &str, fix: &str| Problem::new(event.line, cause, fix);
    match pipeline.sources[event.source].format {
        Format::Csv => match csv_rows(pipeline, event.source, text, kind_of) {
            Ok(rows) if rows.is_empty() => Err(refuse(
                "this CSV text has no row",
                "write a header and a row beneath it, or the row as a map",
            )),
            Ok(rows) => Ok(rows),
            Err(Unreadable { cause, fix }) => Err(refuse(
                &format!("this CSV text would be refused: {cause}"),
                &fix,
            )),
        },
        Format::Bytes if let Some(digits) = text.strip_prefix("\\x") => match hex::decode(digits) {
            Ok(bytes) => Ok(vec![(Some(bytes), None)]),
            Err(_) => Err(refuse(
                "the body starts with \\x, and is not hex",
                "write two hex digits for each byte",
            )),
        },
        _ => Ok(vec![(event.body.bytes(), None)]),
    }
}

/// Reads the text as `ingest` reads a file.
fn csv_rows(
    pipeline: &Pipeline,
    source: usize,
    text: &str,
    kind_of: &impl Fn(usize, Fed) -> Option<Kind>,
) -> Result<Vec<Body>, Unreadable> {
    let mut saved = tempfile::tempfile()?;
    // The mark makes it UTF-8, whatever `csv.encoding` says.
    write!(saved, "\u{feff}{text}")?;
    let text = file::open(saved, &pipeline.sources[source])?;
    let mut rows = Vec::new();
    Splitter::survey(&text, pipeline, source, kind_of)?.read(
        &text,
        &mut |Piece { body, fault }| {
            rows.push((Some(body), fault));
            ControlFlow::Continue(())
        },
    )?;
    Ok(rows)
}
