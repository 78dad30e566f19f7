//! A file of cases for `counterfoil test`: read, and checked against the pipeline.

mod event;
mod expectation;
mod statement;
#[cfg(test)]
mod tests;
mod written;

use std::path::Path;

pub use self::event::{EVENT_KEYS, Event};
pub use self::expectation::{Expectation, Subject};
pub use self::statement::Statement;
pub use self::written::Written;
use super::reader::{Reader, Setting, all};
use super::yaml::{self, Content};
use super::{Pipeline, Problem, Problems, disk};

const CASE_KEYS: [&str; 8] = [
    "name", "given", "events", "expect", "failures", "held", "messages", "order",
];
const LIST_OF_CASES: &str = "write one list of cases, each starting with `- name:`";
const LIST_OF_EVENTS: &str = "write one list of events, each starting with `- body:`";

pub struct CaseFile {
    /// The path, as messages show it.
    pub file: String,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub line: usize,
    pub given: Vec<Statement>,
    pub events: Vec<Event>,
    pub expectations: Vec<Expectation>,
    /// False under `order: as_written`.
    pub holds_in_any_order: bool,
}

impl CaseFile {
    pub fn load(path: &Path, pipeline: &Pipeline) -> Result<Self, Problems> {
        let file = path.display().to_string();
        let text = disk::read_text(path)
            .map_err(|problem| refuse_file(&file, problem, "split it into several files"))?;
        Self::parse(&file, &text, pipeline)
    }

    pub fn parse(file: &str, text: &str, pipeline: &Pipeline) -> Result<Self, Problems> {
        let cases = read_file(file, text, LIST_OF_CASES, |root| match root.content() {
            Content::List(items) if !items.is_empty() => all(root
                .items()
                .into_iter()
                .map(|case| Case::read(case, pipeline))),
            _ => root.refuse("the file holds no list of cases", LIST_OF_CASES),
        })?;
        Ok(Self {
            file: file.to_owned(),
            cases,
        })
    }
}

/// Events on their own, written as those of a case are. `source` is for those that name none.
pub fn parse_events(
    file: &str,
    text: &str,
    pipeline: &Pipeline,
    source: usize,
) -> Result<Vec<Event>, Problems> {
    read_file(file, text, LIST_OF_EVENTS, |root| {
        named(root, "events").list(|event| Event::read(event, pipeline, source))
    })
}

impl Case {
    fn read(setting: Setting, pipeline: &Pipeline) -> Option<Self> {
        let section = named(setting, "case").section_with(&CASE_KEYS)?;
        let name = section
            .require("name", "a late update loses")
            .and_then(Setting::verbatim);
        let given = section.or("given", Vec::new(), |given| given.list(Statement::read_all));
        let events = section
            .require("events", "[{ body: { … } }]")
            .and_then(|events| events.list(|event| Event::read(event, pipeline, 0)));
        let expectations = Expectation::read_all(section);
        let holds_in_any_order = section.or("order", true, |order| {
            order.choice(&["any", "as_written"], |word| match word {
                "any" => Some(true),
                "as_written" => Some(false),
                _ => None,
            })
        });
        Some(Self {
            name: name?.to_owned(),
            line: setting.line,
            given: given?.concat(),
            events: events?,
            expectations: expectations?,
            holds_in_any_order: holds_in_any_order?,
        })
    }
}

/// The setting, under the name by which messages call it.
fn named<'a>(mut setting: Setting<'a>, name: &'a str) -> Setting<'a> {
    setting.key = name;
    setting
}

/// `shape` says what the file should hold.
fn read_file<T>(
    file: &str,
    text: &str,
    shape: &str,
    read: impl FnOnce(Setting) -> Option<T>,
) -> Result<T, Problems> {
    let tree = yaml::parse(text).map_err(|problem| refuse_file(file, problem, shape))?;
    let reader = Reader::new(&|_| None);
    let value = read(reader.root(&tree));
    let problems = reader.take_problems();
    value
        .filter(|_| problems.is_empty())
        .ok_or_else(|| Problems::new(file, problems))
}

/// `disk` and `yaml` take any file for a pipeline's. Where their advice says so, `fix` replaces it.
fn refuse_file(file: &str, mut problem: Problem, fix: &str) -> Problems {
    if problem.fix.contains("pipeline") {
        problem.fix = fix.to_owned();
    }
    Problems::new(file, vec![problem])
}
