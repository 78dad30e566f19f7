//! How a key or a value names its schema: in front of its data, or in a header. Each registry has its own way.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use flate2::read::ZlibDecoder;
use uuid::Uuid;

use crate::config::RegistryApi;
use crate::model::record::Record;

const GLUE_VERSION: u8 = 3;
const GLUE_ZLIB: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Id {
    Number(u32),
    Guid(Uuid),
    /// Apicurio's, of a version and of a text.
    Global(u64),
    Content(u64),
}

/// A key or a value, apart from what names its schema.
pub struct Frame<'a> {
    pub id: Id,
    /// For Protobuf.
    pub(super) message: Choice<'a>,
    is_compressed: bool,
    pub data: &'a [u8],
}

/// How one message of a Protobuf file is chosen. What is `None` stands in front of the data.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// One for each level of nesting.
    Indexes(Option<&'a [u8]>),
    Name(Option<&'a [u8]>),
    /// By its place among all messages in the order of their names, in front of the data.
    Sorted,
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
    #[inline]
    pub fn of(record: &'a Record, part: Part, api: &RegistryApi) -> Option<Self> {
        let data = match part {
            Part::Key => record.key.as_deref()?,
            Part::Value => record.body.as_deref()?,
        };
        let header = |[of_key, of_value]: [&str; 2]| {
            let name = if part == Part::Key { of_key } else { of_value };
            record.header(name)?.value.as_deref()
        };
        match *api {
            RegistryApi::Confluent => {
                Self::confluent(data, header(["__key_schema_id", "__value_schema_id"]))
            }
            RegistryApi::Apicurio {
                has_global_ids,
                id_bytes,
                ..
            } => {
                let number = |names| Some(u64::from_be_bytes(header(names)?.try_into().ok()?));
                let global = number(["apicurio.key.globalId", "apicurio.value.globalId"]);
                let content = || number(["apicurio.key.contentId", "apicurio.value.contentId"]);
                let (id, data) = match global
                    .map(Id::Global)
                    .or_else(|| content().map(Id::Content))
                {
                    Some(id) => (id, data),
                    None => {
                        let (bytes, data) = data.strip_prefix(&[0])?.split_at_checked(id_bytes)?;
                        let number = bytes
                            .iter()
                            .fold(0, |high, &low| high << 8 | u64::from(low));
                        (
                            if has_global_ids {
                                Id::Global(number)
                            } else {
                                Id::Content(number)
                            },
                            data,
                        )
                    }
                };
                let name = header(["apicurio.protobuf.type.key", "apicurio.protobuf.type"]);
                Some(Self::new(id, Choice::Name(name), data))
            }
            RegistryApi::Glue { .. } => {
                let [GLUE_VERSION, compression @ (0 | GLUE_ZLIB), rest @ ..] = data else {
                    return None;
                };
                let (guid, data) = rest.split_first_chunk()?;
                Some(Self {
                    is_compressed: *compression == GLUE_ZLIB,
                    ..Self::new(Id::Guid(Uuid::from_bytes(*guid)), Choice::Sorted, data)
                })
            }
        }
    }

    fn new(id: Id, message: Choice<'a>, data: &'a [u8]) -> Self {
        Self {
            id,
            message,
            is_compressed: false,
            data,
        }
    }

    fn confluent(data: &'a [u8], header: Option<&'a [u8]>) -> Option<Self> {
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
            Some(_) => Self::new(id, Choice::Indexes(Some(rest)), data),
            None => Self::new(id, Choice::Indexes(None), rest),
        })
    }

    pub(super) fn inflated(&self, most: usize) -> Result<Cow<'a, [u8]>, &'static str> {
        if !self.is_compressed {
            return Ok(self.data.into());
        }
        let mut data = Vec::new();
        let read = ZlibDecoder::new(self.data)
            .take(most as u64 + 1)
            .read_to_end(&mut data);
        match read {
            Ok(length) if length <= most => Ok(data.into()),
            Ok(_) => Err("it inflates to more than limits.event_bytes"),
            Err(_) => Err("its compression is damaged"),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
            Self::Global(number) | Self::Content(number) => number.fmt(f),
        }
    }
}
