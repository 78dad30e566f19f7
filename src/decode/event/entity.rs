//! What an event is about, and its number among that entity's events.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Event, unfit};
use crate::config::{EventPart, Field, WhenAbsent};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::value::{Datum, identifier, whole_number};

/// Several parts are joined by colons. One that holds a colon is escaped, so no two entities share a name.
pub fn name_of(parts: &[impl AsRef<str>]) -> String {
    if let [only] = parts {
        return only.as_ref().to_owned();
    }
    let escaped = parts
        .iter()
        .map(|part| part.as_ref().replace('\\', r"\\").replace(':', r"\:"));
    escaped.collect::<Vec<_>>().join(":")
}

/// The other way round, for a name of several parts.
pub fn parts_of(name: &str) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut characters = name.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => part.extend(characters.next()),
            ':' => parts.push(std::mem::take(&mut part)),
            _ => part.push(character),
        }
    }
    parts.push(part);
    parts
}

impl Event<'_> {
    /// `None` if the source defines none, or this event may do without.
    pub fn entity(&self) -> Result<Option<Cow<'_, str>>, Failure> {
        let name = EventPart::Entity.name();
        let mut parts = SmallVec::<[Cow<str>; 2]>::new();
        for field in &self.envelope.entity {
            // A change feed's delete can carry a value that the database has made up.
            if field
                .selector()
                .is_some_and(|selector| self.doubt(selector).is_some())
            {
                return Ok(None);
            }
            let datum = self.read(field)?;
            if datum.is_missing() || matches!(datum, Datum::Text("") | Datum::Bytes([])) {
                let may_lack = self.is_tombstone() || matches!(field.when_absent, WhenAbsent::Null);
                return if may_lack {
                    Ok(None)
                } else {
                    Err(self.missing(name, field, datum))
                };
            }
            parts.push(identifier(datum).map_err(|why| unfit(name, field, &why))?);
        }
        Ok(match parts.len() {
            0 | 1 => parts.pop(),
            _ => Some(name_of(&parts).into()),
        })
    }

    /// A tombstone may lack any part. But with no entity or no number, it would pass the events that it must follow.
    pub fn require_place(&self, is_numbered: bool) -> Result<(), Failure> {
        let is_optional = |field: &Field| matches!(field.when_absent, WhenAbsent::Null);
        let lacking = match self.entity()? {
            None if !self.envelope.entity.iter().any(is_optional) => EventPart::Entity,
            Some(_) if is_numbered && self.sequence()?.is_none() => EventPart::Sequence,
            _ => return Ok(()),
        };
        let message = format!(
            "the tombstone has no {}, and so no place in its source's order; correct the producer",
            lacking.name()
        );
        Err(Failure::new(FailureReason::MissingValue, message).about(lacking.name()))
    }

    pub(super) fn entity_as_datum(&self) -> Result<Datum<'_>, Failure> {
        Ok(match self.entity()? {
            Some(Cow::Borrowed(name)) => Datum::Text(name),
            Some(Cow::Owned(name)) => Datum::Text(self.entity_name.get_or_init(|| name)),
            None => Datum::Absent,
        })
    }

    /// `None` if the source defines none, or this event may do without.
    pub fn sequence(&self) -> Result<Option<i64>, Failure> {
        let part = EventPart::Sequence;
        let datum = self.part(part)?;
        let Some(field) = self.envelope.part(part).filter(|_| !datum.is_missing()) else {
            return Ok(None);
        };
        // One bit is spared, so that every number has a next one.
        match whole_number(datum, 63) {
            Ok(number) => Ok(Some(number)),
            Err(why) => Err(unfit(part.name(), field, &why)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_parts_have_different_names() {
        assert_eq!(name_of(&["a:b"]), "a:b");
        assert_eq!(name_of(&["7", "eur"]), "7:eur");
        for parts in [["a:b", "c"], ["a", "b:c"], [r"a\", "b:c"], [r"a:b\", "c"]] {
            assert_eq!(parts_of(&name_of(&parts)), parts);
        }
    }
}
