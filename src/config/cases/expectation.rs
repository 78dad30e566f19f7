//! What a case expects: `expect`, `failures`, `held` and `messages`. Each is read as rows.

use super::{Statement, Written, named};
use crate::config::reader::{Section, Setting, all};
use crate::config::yaml::Content;
use crate::model::outcome::FailureReason;

const MESSAGE_PARTS: [&str; 6] = ["destination", "type", "key", "tenant", "headers", "body"];
const MOST: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Expectation {
    pub line: usize,
    pub subject: Subject,
    /// The columns of a subject that is not a query. With none, `rows` holds just their number.
    pub parts: Vec<&'static str>,
    pub rows: Vec<Vec<Written>>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Query(Statement),
    Failures,
    Held,
    Messages,
}

impl Subject {
    /// Its key in the file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Query(_) => "query",
            Self::Failures => "failures",
            Self::Held => "held",
            Self::Messages => "messages",
        }
    }
}

impl Expectation {
    pub fn is_count(&self) -> bool {
        self.parts.is_empty() && !matches!(self.subject, Subject::Query(_))
    }

    pub(super) fn read_all(case: Section) -> Option<Vec<Self>> {
        let queries = case.or("expect", Vec::new(), |expect| {
            all(expect.items().into_iter().map(Self::read_query))
        });
        let no_failures = Self::count(case.setting.line, Subject::Failures, 0);
        let failures = case.or("failures", no_failures, Self::read_failures);
        let held = case.optional("held", |held| Self::read_count(held, Subject::Held));
        let messages = case.optional("messages", Self::read_messages);
        let mut expectations = queries?;
        expectations.push(failures?);
        expectations.extend(held?);
        expectations.extend(messages?);
        Some(expectations)
    }

    fn count(line: usize, subject: Subject, count: usize) -> Self {
        Self {
            line,
            subject,
            parts: Vec::new(),
            rows: vec![vec![Written::number(count)]],
        }
    }

    fn read_count(setting: Setting, subject: Subject) -> Option<Self> {
        Some(Self::count(setting.line, subject, setting.count(0..=MOST)?))
    }

    fn read_query(setting: Setting) -> Option<Self> {
        let section = setting.section_with(&["query", "rows"])?;
        let query = section
            .require("query", "SELECT id, status FROM orders")
            .and_then(Statement::read_one);
        let rows = section.require("rows", "[[1, paid]]").and_then(read_rows);
        Some(Self {
            line: setting.line,
            subject: Subject::Query(query?),
            parts: Vec::new(),
            rows: rows?,
        })
    }

    /// A number, or each one's reason.
    fn read_failures(setting: Setting) -> Option<Self> {
        let Content::List(_) = setting.content() else {
            return Self::read_count(setting, Subject::Failures);
        };
        let reason = |reason: Setting| {
            reason.word::<FailureReason>()?;
            Some(vec![Written::of(reason.content())])
        };
        Some(Self {
            line: setting.line,
            subject: Subject::Failures,
            parts: vec!["reason"],
            rows: all(setting.items().into_iter().map(reason))?,
        })
    }

    /// A number, or some parts of each one.
    fn read_messages(setting: Setting) -> Option<Self> {
        let Content::List(_) = setting.content() else {
            return Self::read_count(setting, Subject::Messages);
        };
        let sections = setting
            .items()
            .into_iter()
            .map(|message| named(message, "message").section_with(&MESSAGE_PARTS));
        let messages = all(sections)?;
        let is_named = |part: &&str| messages.iter().any(|own| own.get(part).is_some());
        let parts: Vec<&str> = MESSAGE_PARTS.into_iter().filter(is_named).collect();
        if parts.is_empty() {
            return Some(Self::count(setting.line, Subject::Messages, messages.len()));
        }
        let cell = |message: &Section, part: &str| match message.get(part) {
            Some(value) => Some(Written::of(value.content())),
            None => message.setting.refuse(
                format!("another message names its `{part}`, and this one does not"),
                format!("add it, as `{part}: null` if it has none"),
            ),
        };
        let row = |message| all(parts.iter().map(|part| cell(message, part)));
        Some(Self {
            line: setting.line,
            subject: Subject::Messages,
            rows: all(messages.iter().map(row))?,
            parts,
        })
    }
}

fn read_rows(setting: Setting) -> Option<Vec<Vec<Written>>> {
    let fix = "write a list of lists, such as [[1, paid]], or [] for none";
    let Content::List(_) = setting.content() else {
        return setting.refuse("`rows` is not a list", fix);
    };
    let row = |row: Setting| match row.content() {
        Content::List(cells) => Some(
            cells
                .iter()
                .map(|cell| Written::of(&cell.content))
                .collect(),
        ),
        _ => row.refuse("this row is not a list", fix),
    };
    all(setting.items().into_iter().map(row))
}
