//! Confluent's framing, by which a key or a value names its schema: in front of its data, or in a header.

use std::fmt;

use uuid::Uuid;

use crate::model::record::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Id {
    Number(u32),
    Guid(Uuid),
}

/// A key or a value, apart from what names its schema.
pub struct Frame<'a> {
    pub id: Id,
    /// Protobuf's message indexes, where they are in a header and not in front of the data.
    pub(super) indexes: Option<&'a [u8]>,
    pub data: &'a [u8],
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    /// The source's setting that gives its format.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Key => "key_format",
            Self::Value => "format",
        }
    }
}

impl<'a> Frame<'a> {
    /// `None` if that part names no schema.
    pub fn of(record: &'a Record, part: Part) -> Option<Self> {
        let (data, header) = match part {
            Part::Key => (&record.key, "__key_schema_id"),
            Part::Value => (&record.body, "__value_schema_id"),
        };
        let data = data.as_deref()?;
        let header = record
            .header(header)
            .and_then(|header| header.value.as_deref());
        let (id, rest) = match header.unwrap_or(data).split_first()? {
            (0, rest) => {
                let (number, rest) = rest.split_first_chunk()?;
                (Id::Number(u32::from_be_bytes(*number)), rest)
            }
            (1, rest) if header.is_some() => {
                let (guid, rest) = rest.split_first_chunk()?;
                (Id::Guid(Uuid::from_bytes(*guid)), rest)
            }
            _ => return None,
        };
        Some(match header {
            Some(_) => Self {
                id,
                indexes: Some(rest),
                data,
            },
            None => Self {
                id,
                indexes: None,
                data: rest,
            },
        })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}
