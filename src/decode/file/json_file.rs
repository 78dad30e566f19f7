//! Splits a file of JSON into records: one a line, the elements of an array, or whole documents.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;

use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::piece::{Piece, Sink, Unreadable};
use super::text::Text;

const BUFFER: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Lines,
    Array,
    Documents,
}

impl Layout {
    /// By its content, unless its first line is broken and it is `said_to_be_lines`.
    pub fn of(text: &Text, said_to_be_lines: bool, limit: usize) -> io::Result<Self> {
        let mut reader = text.reader()?;
        let mut lines = Vec::new();
        while lines.len() < 2
            && let Some(line) = next_line(&mut reader, limit)?
        {
            lines.extend(Some(line).filter(|line| !line.trim_ascii().is_empty()));
        }
        let is_whole = |line: &Vec<u8>| serde_json::from_slice::<IgnoredAny>(line).is_ok();
        let opens = |byte: u8| {
            lines
                .first()
                .is_some_and(|line| line.trim_ascii().starts_with(&[byte]))
        };
        Ok(match &lines[..] {
            [first, _] if is_whole(first) => Self::Lines,
            _ if opens(b'[') => Self::Array,
            [_, second] if is_whole(second) && second.starts_with(b"{") => Self::Lines,
            [first, _] if first.trim_ascii() == b"{" => Self::Documents,
            _ if said_to_be_lines => Self::Lines,
            _ => Self::Documents,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lines => "JSON Lines",
            Self::Array => "a JSON array",
            Self::Documents => "JSON",
        }
    }

    /// Only a line can be broken, or larger than `limit`, and leave the rest of the file readable.
    pub fn read(self, text: &Text, limit: usize, sink: Sink) -> Result<(), Unreadable> {
        let mut reader = text.reader()?;
        if self == Self::Lines {
            while let Some(body) = next_line(&mut reader, limit)? {
                // Past the limit it is cut, so what is left must not be taken for the event.
                let fault = (body.len() > limit).then(|| {
                    format!("the line has more than {limit} bytes; raise limits.event_bytes and load the file again")
                });
                let body = if fault.is_some() { Vec::new() } else { body };
                if (fault.is_some() || !body.trim_ascii().is_empty())
                    && sink(Piece { body, fault }).is_break()
                {
                    break;
                }
            }
            return Ok(());
        }
        let left = Cell::new(limit + 2 * BUFFER);
        let records = Cell::new(0u64);
        let has_stopped = Cell::new(false);
        let mut take = |record: Box<RawValue>| {
            left.set(limit + 2 * BUFFER);
            records.set(records.get() + 1);
            has_stopped.set(
                sink(Piece {
                    body: record.get().into(),
                    fault: None,
                })
                .is_break(),
            );
            if has_stopped.get() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let mut parser = serde_json::Deserializer::from_reader(BufReader::with_capacity(
            BUFFER,
            Rationed(reader, &left),
        ));
        let result = match self {
            Self::Array => parser
                .deserialize_seq(Elements(&mut take))
                .and_then(|()| parser.end()),
            _ => parser.into_iter().try_for_each(|record| {
                record
                    .map(|record| _ = take(record))
                    .and_then(|()| stopped(&has_stopped))
            }),
        };
        let record = records.get() + 1;
        match result {
            Ok(()) => Ok(()),
            Err(_) if has_stopped.get() => Ok(()),
            Err(_) if left.get() == 0 => Err(Unreadable::new(
                format!("record {record} has more than {limit} bytes"),
                "raise limits.event_bytes",
            )),
            Err(error) => Err(Unreadable::new(
                format!("record {record} is not valid JSON: {error}"),
                "correct it there",
            )),
        }
    }
}

fn stopped(has_stopped: &Cell<bool>) -> serde_json::Result<()> {
    if has_stopped.get() {
        Err(serde::de::Error::custom("stopped"))
    } else {
        Ok(())
    }
}

/// Ends at CR or LF, neither of which a JSON string can hold. Keeps one byte more than `limit` at most.
fn next_line(reader: &mut impl BufRead, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(Some(line).filter(|line| !line.is_empty()));
        }
        let end = memchr::memchr2(b'\n', b'\r', chunk);
        let length = end.unwrap_or(chunk.len());
        line.extend_from_slice(&chunk[..length.min(limit + 1 - line.len())]);
        reader.consume(length + usize::from(end.is_some()));
        if end.is_some() {
            return Ok(Some(line));
        }
    }
}

/// Fails once its ration of bytes is used up.
struct Rationed<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.get() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0
            .read(buffer)
            .inspect(|&read| self.1.set(self.1.get().saturating_sub(read)))
    }
}

struct Elements<'a>(&'a mut dyn FnMut(Box<RawValue>) -> ControlFlow<()>);

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element()?
            && self.0(element).is_continue()
        {}
        Ok(())
    }
}
