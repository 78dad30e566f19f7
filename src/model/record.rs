//! What a source hands to the engine: bytes, and where they came from.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// One record, as its source delivered it.
#[derive(Clone, Debug)]
pub struct Record {
    /// Index into the pipeline's sources.
    pub source: usize,
    pub origin: Origin,
    /// The source's own timestamp, in microseconds since the Unix epoch.
    pub time_micros: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    /// `None` is a tombstone.
    pub body: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// An ordered run of records whose offset is stored with their effects.
#[derive(Debug, PartialEq, Eq)]
pub struct Stream {
    /// Differs for a topic that was deleted and created again.
    pub id: i64,
    pub topic: String,
    pub partition: i32,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub stream: Arc<Stream>,
    pub offset: i64,
    /// Its index in the record, if that was split.
    pub element: Option<u16>,
    /// Tells apart two records that held the same offset before and after a truncation.
    pub epoch: Option<i32>,
}

/// An offset, with an element's index if there is one, as the one number that the ledger stores.
/// That of a whole record is its offset, and that of an element is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredOffset(pub i64);

/// Some records of a stream.
#[derive(Clone)]
pub struct Span {
    /// Index into the pipeline's sources.
    pub source: usize,
    pub stream: Arc<Stream>,
    pub offsets: Range<i64>,
}

/// Where a pipeline's partitions ended, a moment ago.
pub struct Ends {
    pub offsets: HashMap<(String, i32), i64>,
    pub seen_at: Instant,
}

impl Stream {
    /// The partition of a stream that is not Kafka's.
    pub const UNPARTITIONED: i32 = -1;
}

impl StoredOffset {
    pub const ELEMENT_BITS: u32 = 14;

    pub fn new(offset: i64, element: Option<u16>) -> Self {
        match element {
            Some(index) => Self(!(offset << Self::ELEMENT_BITS | i64::from(index))),
            None => Self(offset),
        }
    }

    /// From the form in which it is shown.
    pub fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once('#') {
            Some((offset, index)) => Self::new(offset.parse().ok()?, Some(index.parse().ok()?)),
            None => Self(text.parse().ok()?),
        })
    }

    pub fn offset(self) -> i64 {
        match self.0 {
            0.. => self.0,
            _ => !self.0 >> Self::ELEMENT_BITS,
        }
    }

    pub fn element(self) -> Option<u16> {
        (self.0 < 0).then_some(!self.0 as u16 & ((1 << Self::ELEMENT_BITS) - 1))
    }
}

impl Origin {
    pub fn stored_offset(&self) -> i64 {
        StoredOffset::new(self.offset, self.element).0
    }

    /// Whether it is a later element of the other's record.
    pub fn continues(&self, other: &Self) -> bool {
        other.element.is_some()
            && self.element > other.element
            && (self.stream.id, self.offset) == (other.stream.id, other.offset)
    }
}

impl Record {
    /// The bytes of the key, the headers and the body.
    pub fn size(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = self
            .headers
            .iter()
            .map(|header| header.name.len() + length(&header.value));
        length(&self.key) + length(&self.body) + headers.sum::<usize>()
    }

    /// What it takes in memory, which for many empty headers is far more than its size.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.headers.capacity() * size_of::<Header>() + self.size()
    }

    /// The last header of that name, as Kafka's own clients read it.
    pub fn header(&self, name: &str) -> Option<&Header> {
        self.headers
            .iter()
            .rfind(|header| header.name == name.as_bytes())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = &self.stream.topic;
        let offset = StoredOffset::new(self.offset, self.element);
        match self.stream.partition {
            Stream::UNPARTITIONED => write!(f, "{topic}@{offset}"),
            partition => write!(f, "{topic}/{partition}@{offset}"),
        }
    }
}

impl fmt::Display for StoredOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element() {
            Some(index) => write!(f, "{}#{index}", self.offset()),
            None => self.0.fmt(f),
        }
    }
}
