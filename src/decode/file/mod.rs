//! Turns a file into records. It is read through once to learn how it is laid out, and again for them.

mod csv;
mod json_file;
mod piece;
mod text;
mod workbook;

use std::fs::File;
use std::ops::ControlFlow;

pub use self::piece::{Piece, Sink, Unreadable};
pub use self::text::Text;

use self::csv::Dialect;
use self::json_file::Layout;
use crate::config::{Format, Pipeline, Source};
use crate::model::value::Kind;

/// What a handler takes from a record.
#[derive(Clone, Copy)]
pub enum Fed<'a> {
    /// By its place among the handler's values.
    Value(usize),
    /// With `columns: all`.
    Field(&'a str),
}

/// Cuts one file into records.
pub struct Splitter {
    syntax: Syntax,
    /// Of one record.
    max_bytes: usize,
    pub records: u64,
}

enum Syntax {
    Csv(Box<Dialect>),
    Json(Layout),
}

/// Reads the file through for its hash, its compression and its encoding.
pub fn open(file: File, source: &Source) -> Result<Text, Unreadable> {
    Text::survey(file, source)
}

impl Splitter {
    /// `kind_of` gives the type that something is converted to, for the handler in that place.
    pub fn survey(
        text: &Text,
        pipeline: &Pipeline,
        index: usize,
        kind_of: impl Fn(usize, Fed) -> Option<Kind>,
    ) -> Result<Self, Unreadable> {
        let source = &pipeline.sources[index];
        let max_bytes = pipeline.limits.event_bytes;
        let mut records = 0;
        let syntax = if source.format == Format::Csv {
            let wanted = csv::wanted(pipeline, index, &kind_of);
            let by_name = |name: &str| csv::content_by_name(pipeline, index, &kind_of, name);
            let dialect = Dialect::survey(text, &source.csv, &wanted, by_name, max_bytes)?;
            records = dialect.records;
            Syntax::Csv(Box::new(dialect))
        } else {
            let layout = Layout::of(text, source.format == Format::JsonLines, max_bytes)?;
            layout.read(text, max_bytes, &mut |_| {
                records += 1;
                ControlFlow::Continue(())
            })?;
            Syntax::Json(layout)
        };
        Ok(Self {
            syntax,
            max_bytes,
            records,
        })
    }

    /// What was found out about the file, in words for a person.
    pub fn detected(&self, text: &Text) -> Vec<String> {
        let mut found = Vec::new();
        if text.is_gzip {
            found.push("gzip".to_owned());
        }
        found.push(match &text.sheet {
            Some(sheet) => format!("the sheet `{sheet}` of a workbook"),
            None => text.encoding.name().to_owned(),
        });
        match &self.syntax {
            Syntax::Csv(dialect) => found.extend(dialect.detected(text)),
            Syntax::Json(layout) => found.push(layout.name().to_owned()),
        }
        found
    }

    pub fn read(&self, text: &Text, sink: Sink) -> Result<(), Unreadable> {
        match &self.syntax {
            Syntax::Csv(dialect) => dialect.read(text, sink),
            Syntax::Json(layout) => layout.read(text, self.max_bytes, sink),
        }
    }
}
