//! Selectors: the small language that names a part of a record.

use std::fmt;

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::reader::Setting;
use super::suggest;
use crate::model::named::named;

const HOW_TO_SELECT: &str = "write $.field for the body, key, header.NAME, kafka.offset or \
                             event.id; a constant is { const: … }";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Body(Vec<Segment>),
    /// With no path, the key's bytes; with one, a part of a JSON key.
    Key(Vec<Segment>),
    /// A part of the element that `for_each` is at.
    Item(Vec<Segment>),
    Header(String),
    File(FilePart),
    Origin(OriginPart),
    Event(EventPart),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Member(String),
    Index(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "kafka.")]
pub enum OriginPart {
    Topic,
    Partition,
    Offset,
    Timestamp,
}
named!(OriginPart);

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "file.")]
pub enum FilePart {
    Name,
    Stem,
    Record,
    Hash,
}
named!(FilePart);

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "event.")]
pub enum EventPart {
    Id,
    Type,
    Time,
    Tenant,
    Correlation,
    Causation,
    Position,
    Entity,
    Sequence,
}
named!(EventPart);

impl Selector {
    /// The error is the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        let path_after = |root: &str| {
            text.strip_prefix(root)
                .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if let Some(path) = path_after("$") {
            return parse_path(path).map(Self::Body);
        }
        if let Some(path) = path_after("key") {
            return parse_path(path).map(Self::Key);
        }
        if let Some(path) = path_after("item") {
            return parse_path(path).map(Self::Item);
        }
        if let Some(name) = text.strip_prefix("header.").filter(|name| !name.is_empty()) {
            return Ok(Self::Header(name.to_owned()));
        }
        // Formats put what they know of an event beside its headers.
        if text.strip_prefix("debezium.").is_some_and(is_plain_name) {
            return Ok(Self::Header(text.to_owned()));
        }
        if let Some(part) = OriginPart::named(text) {
            return Ok(Self::Origin(part));
        }
        if let Some(part) = EventPart::named(text) {
            return Ok(Self::Event(part));
        }
        if let Some(part) = FilePart::named(text) {
            return Ok(Self::File(part));
        }
        let known = match text.split_once('.') {
            Some(("kafka", _)) => OriginPart::NAMES,
            Some(("file", _)) => FilePart::NAMES,
            Some(("event", _)) => EventPart::NAMES,
            _ => return Err(HOW_TO_SELECT.into()),
        };
        Err(suggest(text, known.iter().copied()))
    }

    /// Whether it is `$.NAME` or `key.NAME`.
    pub fn is_member(&self, name: &str) -> bool {
        let (Self::Body(path) | Self::Key(path)) = self else {
            return false;
        };
        matches!(&path[..], [Segment::Member(own)] if own == name)
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        Self::read_text(setting, &setting.text()?, setting.written())
    }

    pub(super) fn read_text(setting: Setting, text: &str, written: &str) -> Option<Self> {
        match Self::parse(text) {
            Ok(selector) => Some(selector),
            Err(fix) => setting.refuse(format!("`{written}` is not a selector"), fix),
        }
    }
}

fn parse_path(mut rest: &str) -> Result<Vec<Segment>, String> {
    let mut path = Vec::new();
    while !rest.is_empty() {
        let (segment, after) = parse_segment(rest)
            .ok_or("write each step as .name, [0] or ['odd name']; wildcards and filters are not supported")?;
        path.push(segment);
        rest = after;
    }
    Ok(path)
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|character| character.is_alphanumeric() || "_-$@#".contains(character))
}

fn parse_segment(text: &str) -> Option<(Segment, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        return is_plain_name(name).then(|| (Segment::Member(name.to_owned()), rest));
    }
    let inside = text.strip_prefix('[')?;
    let mut characters = inside.chars();
    let Some(quote @ ('\'' | '"')) = characters.next() else {
        let (digits, rest) = inside.split_once(']')?;
        return Some((Segment::Index(digits.parse().ok()?), rest));
    };
    let mut name = String::new();
    loop {
        match characters.next()? {
            '\\' => name.push(characters.next()?),
            character if character == quote => {
                return Some((
                    Segment::Member(name),
                    characters.as_str().strip_prefix(']')?,
                ));
            }
            character => name.push(character),
        }
    }
}

/// One spelling for each selector, so that stored definitions can be compared.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (root, path) = match self {
            Self::Body(path) => ("$", path),
            Self::Key(path) => ("key", path),
            Self::Item(path) => ("item", path),
            Self::Header(name) => return write!(f, "header.{name}"),
            Self::Origin(part) => return f.write_str(part.name()),
            Self::File(part) => return f.write_str(part.name()),
            Self::Event(part) => return f.write_str(part.name()),
        };
        f.write_str(root)?;
        path.iter().try_for_each(|segment| match segment {
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Member(name) if is_plain_name(name) => write!(f, ".{name}"),
            Segment::Member(name) => {
                write!(f, "['{}']", name.replace('\\', "\\\\").replace('\'', "\\'"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_it_parsed() {
        for text in [
            "$",
            "$.a.b[0]",
            "$['odd name']['it\\'s']",
            "key",
            "key.a",
            "header.ce_id.x",
            "kafka.offset",
            "event.time",
        ] {
            assert_eq!(Selector::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(Selector::parse("$[\"a\"]"), Selector::parse("$.a"));
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "", "a", "$a", "$.", "$..a", "$.a[", "$[-1]", "$[*]", "$.*", "$['a'", "$.a b", "keys",
            "header.",
        ] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
        assert_eq!(
            Selector::parse("event.tennant").unwrap_err(),
            "did you mean `event.tenant`?"
        );
    }
}
