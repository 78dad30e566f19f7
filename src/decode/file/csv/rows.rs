//! Reads rows. The parser forgives any quote, and so could join or shift rows in silence; here its
//! input is also checked against the rules, and its lines are counted under any line ending.

use std::io::{self, BufRead};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

pub struct Rows<R> {
    input: R,
    parser: Reader,
    checker: Checker,
    limit: usize,
    text: Vec<u8>,
    ends: Vec<usize>,
}

pub struct Row<'a> {
    text: &'a str,
    ends: &'a [usize],
    /// On which it starts.
    pub line: u64,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Text follows a closing quote, within one line.
    StrayQuote,
    /// It has swallowed the rows that follow it.
    UnclosedQuote,
    TooLarge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum At {
    FieldStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

struct Checker {
    delimiter: u8,
    at: At,
    line: u64,
    last: u8,
    first_line: Option<u64>,
    flaw: Option<Flaw>,
}

impl Checker {
    fn see(&mut self, bytes: &[u8]) {
        // Most rows have no quote, and one line break, at their end.
        let plain = memchr::memchr3(b'"', b'\r', b'\n', bytes).unwrap_or(bytes.len());
        let skipped = if matches!(self.at, At::FieldStart | At::Unquoted) {
            plain.saturating_sub(1)
        } else {
            0
        };
        for &byte in &bytes[skipped..] {
            let is_break = matches!(byte, b'\r' | b'\n');
            self.line += u64::from(is_break && (self.last, byte) != (b'\r', b'\n'));
            self.first_line = self.first_line.or((!is_break).then_some(self.line));
            self.last = byte;
            self.at = match (self.at, byte) {
                (At::Quoted, b'"') => At::AfterQuote,
                (At::Quoted, _) | (At::FieldStart | At::AfterQuote, b'"') => At::Quoted,
                _ if is_break || byte == self.delimiter => At::FieldStart,
                (At::AfterQuote, _) => {
                    let flaw = if self.first_line == Some(self.line) {
                        Flaw::StrayQuote
                    } else {
                        Flaw::UnclosedQuote
                    };
                    self.flaw = self
                        .flaw
                        .filter(|&known| known == Flaw::UnclosedQuote)
                        .or(Some(flaw));
                    At::Unquoted
                }
                _ => At::Unquoted,
            };
        }
    }
}

impl<R: BufRead> Rows<R> {
    /// The input is UTF-8. After a row that is larger than `limit`, nothing more can be read.
    pub fn new(input: R, delimiter: u8, limit: usize) -> Self {
        let checker = Checker {
            delimiter,
            at: At::FieldStart,
            line: 1,
            last: 0,
            first_line: None,
            flaw: None,
        };
        Self {
            input,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            checker,
            limit,
            text: vec![0; 1024],
            ends: vec![0; 64],
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Row<'_>>> {
        let mut length = 0;
        let mut fields = 0;
        let flaw = loop {
            let input = self.input.fill_buf()?;
            let (result, read, written, ended) =
                self.parser
                    .read_record(input, &mut self.text[length..], &mut self.ends[fields..]);
            self.checker.see(&input[..read]);
            self.input.consume(read);
            (length, fields) = (length + written, fields + ended);
            match result {
                ReadRecordResult::End => return Ok(None),
                _ if length + fields > self.limit => {
                    break Some(if self.checker.at == At::Quoted {
                        Flaw::UnclosedQuote
                    } else {
                        Flaw::TooLarge
                    });
                }
                ReadRecordResult::Record if self.checker.at == At::Quoted => {
                    break Some(Flaw::UnclosedQuote);
                }
                ReadRecordResult::Record => break self.checker.flaw.take(),
                ReadRecordResult::OutputFull => self.text.resize(length * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(fields * 2, 0),
                ReadRecordResult::InputEmpty => {}
            }
        };
        let line = self.checker.first_line.take().unwrap_or(self.checker.line);
        Ok(Some(Row {
            text: str::from_utf8(&self.text[..length]).unwrap_or_default(),
            ends: &self.ends[..fields],
            line,
            flaw,
        }))
    }
}

impl<'a> Row<'a> {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = &'a str> + Clone {
        let text = self.text;
        let ends = self.ends;
        std::iter::once(&0)
            .chain(ends)
            .zip(ends)
            .map(move |(&start, &end)| text.get(start..end).unwrap_or_default())
    }

    /// With the end-of-file mark of old Windows programs.
    pub fn is_blank(&self) -> bool {
        self.flaw.is_none()
            && self
                .text
                .chars()
                .all(|character| character.is_whitespace() || character == '\x1a')
    }
}
