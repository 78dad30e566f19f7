//! Drops the space that follows each delimiter in a typed file. The parser would take a quote
//! behind one for text.

use std::io::{self, Read};

pub struct Unspaced<R> {
    input: R,
    delimiter: u8,
    at: At,
}

#[derive(Clone, Copy, PartialEq)]
enum At {
    Delimiter,
    FieldStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

impl<R> Unspaced<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self {
            input,
            delimiter,
            at: At::FieldStart,
        }
    }

    fn keeps(&mut self, byte: u8) -> bool {
        let is_dropped = self.at == At::Delimiter && byte == b' ';
        self.at = match (self.at, byte) {
            (At::Quoted, b'"') => At::AfterQuote,
            (At::Quoted, _) | (At::Delimiter | At::FieldStart | At::AfterQuote, b'"') => At::Quoted,
            (At::Delimiter, b' ') | (_, b'\r' | b'\n') => At::FieldStart,
            _ if byte == self.delimiter => At::Delimiter,
            _ => At::Unquoted,
        };
        !is_dropped
    }
}

impl<R: Read> Read for Unspaced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.input.read(buffer)?;
            let mut kept = 0;
            for place in 0..length {
                buffer[kept] = buffer[place];
                kept += usize::from(self.keeps(buffer[place]));
            }
            // To return nothing would mean the end.
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}
