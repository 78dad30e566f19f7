//! `keep`: strips a record of all but its approved parts, before anything else sees it.

use crate::config::{FilePart, Format, Limits, Pipeline, Segment, Selector};
use crate::model::json::{Json, Shape, Tape, write_string};
use crate::model::outcome::Failure;
use crate::model::record::Record;

/// What may be stored of one source's records.
pub struct Keeper {
    paths: Option<Vec<Vec<Segment>>>,
    /// The headers that something selects, as it spells them.
    pub headers: Vec<String>,
    keeps_key: bool,
    limits: Limits,
}

/// What a file stores of its webhooks, in words that another file's can be compared with.
pub struct KeptOfWebhooks {
    /// Each is a source's name, a space, and a selector.
    pub parts: Vec<String>,
}

impl KeptOfWebhooks {
    pub fn new(pipeline: &Pipeline) -> Self {
        let mut parts = Vec::new();
        for (index, source) in pipeline
            .sources
            .iter()
            .enumerate()
            .filter(|(_, source)| source.webhook.is_some())
        {
            let Keeper { paths, headers, .. } = Keeper::new(pipeline, index);
            let paths = paths
                .unwrap_or_else(|| vec![Vec::new()])
                .into_iter()
                .map(Selector::Body);
            let headers = headers
                .into_iter()
                .map(|name| Selector::Header(name.to_lowercase()));
            parts.extend(
                paths
                    .chain(headers)
                    .map(|selector| format!("{} {selector}", source.name)),
            );
        }
        Self { parts }
    }

    /// Whether it stores webhooks of that part's source without the part.
    pub fn loses(&self, part: &str) -> bool {
        let source = part.split_inclusive(' ').next().unwrap_or_default();
        let covers = |own: &String| match part.strip_prefix(own) {
            Some(rest) => rest.is_empty() || own.contains(" $") && rest.starts_with(['.', '[']),
            None => false,
        };
        self.parts.iter().any(|own| own.starts_with(source)) && !self.parts.iter().any(covers)
    }
}

impl Keeper {
    pub fn new(pipeline: &Pipeline, source: usize) -> Self {
        let reads = pipeline.reads(source);
        let selected = reads.iter().filter_map(|read| match read.selector {
            Selector::Header(name) => Some(name.as_str()),
            Selector::File(FilePart::Hash) => Some(FilePart::Hash.name()),
            _ => None,
        });
        let mut headers: Vec<String> = selected
            .chain(["traceparent", "tracestate"])
            .chain(
                (pipeline.sources[source].format == Format::CloudEvents).then_some("content-type"),
            )
            .map(str::to_owned)
            .collect();
        headers.sort();
        headers.dedup();
        let keeps_key = pipeline.reads_whole_key(source)
            || reads
                .iter()
                .any(|read| matches!(read.selector, Selector::Key(_)));
        Self {
            paths: pipeline.sources[source].keep.clone(),
            headers,
            keeps_key,
            limits: pipeline.limits,
        }
    }

    /// A body that cannot be read is emptied, so that only the record's position is left.
    pub fn strip(&self, record: &mut Record) -> Result<(), Failure> {
        let Some(paths) = &self.paths else {
            return Ok(());
        };
        let too_large = super::check_size(record, self.limits);
        record.headers.retain(|header| {
            self.headers
                .iter()
                .any(|name| name.as_bytes() == header.name)
        });
        record.key.take_if(|_| !self.keeps_key);
        let Some(body) = record.body.as_mut().map(std::mem::take) else {
            return Ok(());
        };
        let mut tape = Tape::default();
        let mut kept = String::new();
        match too_large.and_then(|()| tape.read(&body, self.limits.depth, "body")) {
            Ok(document) => write_kept(
                document,
                &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                self.limits.depth,
                &mut kept,
            ),
            Err(failure) => {
                (record.key, record.headers) = (None, Vec::new());
                return Err(failure);
            }
        }
        record.body = Some(kept.into_bytes());
        Ok(())
    }

    /// For a record that its source could not make sense of.
    pub fn erase(&self, record: &mut Record) {
        if self.paths.is_some() {
            (record.key, record.headers, record.body) = (None, Vec::new(), Some(Vec::new()));
        }
    }
}

/// The rest of each of the paths whose first step `leads` to some part.
fn beneath<'a>(paths: &[&'a [Segment]], leads: impl Fn(&Segment) -> bool) -> Vec<&'a [Segment]> {
    paths
        .iter()
        .filter_map(|path| path.split_first())
        .filter(|(first, _)| leads(first))
        .map(|(_, rest)| rest)
        .collect()
}

fn write_kept(json: Json, paths: &[&[Segment]], max_depth: usize, out: &mut String) {
    if paths.iter().any(|path| path.is_empty()) {
        return json.write(out);
    }
    let mut separator = "";
    match json.shape() {
        Shape::Object(_) => {
            out.push('{');
            for (name, value) in json.members() {
                let rest = beneath(
                    paths,
                    |step| matches!(step, Segment::Member(wanted) if name.shape() == Shape::Text(wanted)),
                );
                if !rest.is_empty() {
                    out.push_str(std::mem::replace(&mut separator, ","));
                    name.write(out);
                    out.push(':');
                    write_kept(value, &rest, max_depth, out);
                }
            }
            out.push('}');
        }
        // Elements keep their places, with null for those before them.
        Shape::Array(_) => {
            let length = paths
                .iter()
                .filter_map(|path| {
                    if let Segment::Index(index) = path[0] {
                        Some(index + 1)
                    } else {
                        None
                    }
                })
                .max();
            out.push('[');
            for (index, element) in json.elements().take(length.unwrap_or(0)).enumerate() {
                out.push_str(std::mem::replace(&mut separator, ","));
                match beneath(paths, |step| *step == Segment::Index(index)) {
                    rest if rest.is_empty() => out.push_str("null"),
                    rest => write_kept(element, &rest, max_depth, out),
                }
            }
            out.push(']');
        }
        // Selectors reach into a string that holds JSON. It stays a string, so that the body nests no deeper.
        Shape::Text(text) if text.trim_ascii_start().starts_with(['{', '[']) => {
            match Tape::default().read(text.as_bytes(), max_depth, "") {
                Ok(inner) => {
                    let mut kept = String::new();
                    write_kept(inner, paths, max_depth, &mut kept);
                    write_string(&kept, out);
                }
                Err(_) => out.push_str("null"),
            }
        }
        _ => out.push_str("null"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(body: &str, selectors: &[&str]) -> String {
        let path = |text| {
            if let Ok(Selector::Body(path)) = Selector::parse(text) {
                path
            } else {
                unreachable!()
            }
        };
        let paths: Vec<_> = selectors.iter().copied().map(path).collect();
        let mut tape = Tape::default();
        let mut kept = String::new();
        write_kept(
            tape.read(body.as_bytes(), 9, "").unwrap(),
            &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            9,
            &mut kept,
        );
        kept
    }

    #[test]
    fn only_the_named_paths_are_left() {
        let body = r#"{"id": "a\"", "card": "4242", "data": {"amount": 1.10, "name": "x"}, "list": [1, {"a": 2, "b": 3}, 4], "flat": "secret"}"#;
        assert_eq!(
            kept(
                body,
                &[
                    "$.id",
                    "$.data.amount",
                    "$.list[1].b",
                    "$.flat.inner",
                    "$.absent"
                ]
            ),
            r#"{"id":"a\"","data":{"amount":1.10},"list":[null,{"b":3}],"flat":null}"#
        );
    }

    #[test]
    fn a_path_reaches_into_a_string_of_json() {
        let body =
            r#"{"payload": " {\"amount\": 1.10, \"card\": \"4242\"}", "cut": "{\"card\": 42"}"#;
        let paths = ["$.payload.amount", "$.cut.amount"];
        let expected = r#"{"payload":"{\"amount\":1.10}","cut":null}"#;
        assert_eq!([kept(body, &paths), kept(expected, &paths)], [expected; 2]);
    }
}
