//! Writes the first case of a drafted pipeline: some of its samples, and the rows that they leave.

use serde_json::Value;

use super::report::{Found, Report};
use super::rig::{Candidate, Rig};
use super::{first_query, verdict};
use crate::admin::Error;
use crate::config::Pipeline;
use crate::config::cases::{CaseFile, parse_events};
use crate::engine::RehearsedStep;

const FILE: &str = "the first case";
const EVENTS: usize = 3;
const CANDIDATES: usize = 100;
const MAX_SAMPLE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Sketch {
    bodies: Vec<String>,
    /// Each query, with its rows.
    expect: Vec<(String, Vec<String>)>,
    /// Further lines of the case.
    rest: Vec<String>,
}

/// The text of a case file. `None` if every sample is too large to be read in one.
pub async fn first_case(pipeline: &Pipeline, samples: &[String]) -> Option<String> {
    let mut sketch = Sketch::default();
    let small = samples
        .iter()
        .filter(|sample| sample.len() <= MAX_SAMPLE_BYTES);
    for body in small.take(CANDIDATES).map(|sample| body(pipeline, sample)) {
        if !sketch.bodies.contains(&body) {
            sketch.bodies.push(body);
        }
    }
    let first = sketch.bodies.first()?.clone();
    if let Err(error) = sketch.complete(pipeline).await {
        sketch = Sketch {
            bodies: vec![first],
            expect: Vec::new(),
            rest: vec![
                comment(&format!("These could not be tried: {error}")),
                comment("expect: [{ query: SELECT …, rows: [[…]] }]"),
            ],
        };
    }
    Some(sketch.text())
}

impl Sketch {
    /// Runs the events, and expects what they have left.
    async fn complete(&mut self, pipeline: &Pipeline) -> Result<(), Error> {
        let rig = Rig::open(pipeline, [].into_iter()).await?;
        let steps = self.keep_wanted(&rig)?;
        for handler in &pipeline.handlers {
            let query = rig
                .engine
                .store()
                .transact(async |db| first_query::of(db, handler, &steps).await)
                .await?;
            self.expect.extend(query.map(|query| (query, Vec::new())));
        }

        let report = self.run(&rig).await?;
        for mismatch in report.mismatches {
            let is_its =
                |(query, _): &&mut (String, _)| Some(query) == mismatch.topic.query.as_ref();
            match (self.expect.iter_mut().find(is_its), mismatch.got) {
                (Some((_, rows)), Found::Rows(got)) => *rows = got,
                (_, Found::Count(count)) => self.rest.push(format!("failures: {count}")),
                (None, Found::Rows(_)) => {}
            }
        }
        for failed in report.unapplied {
            let note = format!("Event {} fails: {}", failed.event, failed.message);
            self.rest.push(comment(&note));
        }
        if let Some(difference) = self.run(&rig).await?.difference {
            for cure in difference.because {
                let note = format!("Another order ends differently, because {}.", cure.cause);
                self.rest.push(comment(&note));
            }
            self.rest.push("order: as_written".to_owned());
        }
        Ok(())
    }

    /// Keeps the first few events, preferring those that a handler wants. Returns their steps.
    fn keep_wanted(&mut self, rig: &Rig) -> Result<Vec<RehearsedStep>, Error> {
        let mut events = Vec::new();
        for body in std::mem::take(&mut self.bodies) {
            let alone = Self {
                bodies: vec![body.clone()],
                ..Self::default()
            };
            let mut steps = Vec::new();
            for case in &CaseFile::parse(FILE, &alone.text(), rig.engine.pipeline())?.cases {
                for prepared in Candidate::new(rig, FILE, case)?.records {
                    steps.extend(rig.engine.steps_of(prepared.record));
                }
            }
            events.push((body, steps));
        }
        events.sort_by_key(|(_, steps)| steps.is_empty());
        let (bodies, steps): (_, Vec<_>) = events.into_iter().take(EVENTS).unzip();
        self.bodies = bodies;
        Ok(steps.into_iter().flatten().collect())
    }

    async fn run(&self, rig: &Rig) -> Result<Report, Error> {
        let file = CaseFile::parse(FILE, &self.text(), rig.engine.pipeline())?;
        let Some(case) = file.cases.first() else {
            return Err(Error::Internal("the sketch holds no case".into()));
        };
        let mut report = verdict::of(rig, Candidate::new(rig, FILE, case)?).await?;
        match report.error.take() {
            Some(problem) => Err(Error::failed(problem.cause, problem.fix)),
            None => Ok(report),
        }
    }

    fn text(&self) -> String {
        let mut text = "# It expects what its events did when this was written. Check that this is what you want.\n\
                        - name: the samples are applied\n  events:\n"
            .to_owned();
        for body in &self.bodies {
            text += &format!("    - body: {body}\n");
        }
        if !self.expect.is_empty() {
            text += "  expect:\n";
        }
        for (query, rows) in &self.expect {
            text += &format!("    - query: {}\n", query_as_yaml(query));
            text += if rows.is_empty() {
                "      rows: []\n"
            } else {
                "      rows:\n"
            };
            for row in rows {
                text += &format!("        - {}\n", as_yaml(row));
            }
        }
        for line in &self.rest {
            text += &format!("  {line}\n");
        }
        text
    }
}

/// The sample as a YAML map if that reads back the same, and else as text.
fn body(pipeline: &Pipeline, sample: &str) -> String {
    // No string of JSON holds a line break, so this changes none.
    let lines: Vec<&str> = sample.lines().map(str::trim_ascii).collect();
    let map = as_yaml(&lines.join(" "));
    // As deep as in a case.
    let read = parse_events(FILE, &format!("- body: [[{map}]]"), pipeline, 0).unwrap_or_default();
    let value = |json: &str| serde_json::from_str::<Value>(json).ok();
    match read.first() {
        Some(event) if value(&event.body.json) == value(&format!("[[{sample}]]")) => map,
        _ => as_yaml(&Value::from(sample).to_string()),
    }
}

/// As a block if it is plain text, since there its quotes need no escapes.
fn query_as_yaml(query: &str) -> String {
    if query.contains(char::is_control) || as_yaml(query) != query {
        as_yaml(&Value::from(query).to_string())
    } else {
        format!("|\n        {query}")
    }
}

/// JSON is YAML, but for some characters that YAML takes only as escapes.
fn as_yaml(json: &str) -> String {
    let spelt = |character| match character {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.to_string(),
    };
    json.chars().map(spelt).collect()
}

fn comment(text: &str) -> String {
    format!("# {}", as_yaml(&text.replace(char::is_control, " ")))
}
