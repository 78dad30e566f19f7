//! Judges from its text whether something that cannot be decoded is an entity's.

use memchr::memmem;

use crate::admin::entity::{Scoped, is_distinctive};
use crate::config::{EventPart, Field, Segment, Selector, Source};
use crate::model::record::Record;
use crate::model::value::parse_uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    Unmentioned,
    /// The name is there, but may mean something else, as `7` can.
    Mentioned,
    Sure,
}

/// The least that can be said of any part of the name, and of the tenant.
pub fn by_text(entity: &Scoped, record: Option<(&Source, &Record)>, text: &[u8]) -> Likelihood {
    let envelope = &record.map_or(entity.source, |(source, _)| source).event;
    let of_part = |(field, word): (&Field, &String)| {
        let stated = record.and_then(|(_, record)| stated(field, record));
        let found = likelihood(word, stated, text);
        // In a ragged row, no one can tell which cell names its own entity.
        match record.is_some_and(|(source, _)| source.format.has_rows()) && stated.is_none() {
            true => found.min(Likelihood::Mentioned),
            false => found,
        }
    };
    let of_name = envelope.entity.iter().zip(&entity.parts).map(of_part).min();
    let of_tenant = envelope
        .part(EventPart::Tenant)
        .zip(entity.tenant.as_ref())
        .map(of_part);
    // What names the entity without its tenant is still worth reporting.
    let at_most = of_tenant.map_or(Likelihood::Sure, |own| own.max(Likelihood::Mentioned));
    of_name.unwrap_or(Likelihood::Unmentioned).min(at_most)
}

/// `stated` is what stands where the selector points, if that can be made out.
fn likelihood(word: &str, stated: Option<&[u8]>, text: &[u8]) -> Likelihood {
    let is_uuid = parse_uuid(word).is_some();
    let is_there = has_word(text, word) || is_uuid && has_word(text, &word.to_ascii_uppercase());
    match stated {
        Some(stated)
            if stated == word.as_bytes()
                || is_uuid && stated.eq_ignore_ascii_case(word.as_bytes()) =>
        {
            Likelihood::Sure
        }
        _ if !is_there => Likelihood::Unmentioned,
        None if is_distinctive(word) => Likelihood::Sure,
        _ => Likelihood::Mentioned,
    }
}

fn stated<'a>(field: &Field, record: &'a Record) -> Option<&'a [u8]> {
    let member = |path: &[Segment], json: &'a Option<Vec<u8>>| match path.last()? {
        Segment::Member(name) => member_value(json.as_deref()?, name),
        Segment::Index(_) => None,
    };
    match field.selector()? {
        Selector::Key(path) if path.is_empty() => record.key.as_deref(),
        Selector::Key(path) => member(path, &record.key),
        Selector::Body(path) => member(path, &record.body),
        Selector::Header(name) => record.header(name)?.value.as_deref(),
        _ => None,
    }
}

/// The string or number after the first `"name":` in broken JSON. One that is cut off does not count.
fn member_value<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let quoted = format!("\"{name}\"");
    let rest = &json[memmem::find(json, quoted.as_bytes())? + quoted.len()..];
    let value = rest
        .trim_ascii_start()
        .strip_prefix(b":")?
        .trim_ascii_start();
    match value.strip_prefix(b"\"") {
        Some(string) => Some(&string[..memchr::memchr(b'"', string)?]),
        None => {
            let number = &value[..value
                .iter()
                .position(|byte| !b"-0123456789.".contains(byte))?];
            Some(number).filter(|number| !number.is_empty())
        }
    }
}

/// Whether the word is there by itself, and not as a part of a longer name or number.
fn has_word(text: &[u8], word: &str) -> bool {
    let is_letter = |place: Option<usize>| {
        let byte = place.and_then(|place| text.get(place));
        byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii())
    };
    let joins = |place: Option<usize>, beyond: Option<usize>| {
        let is_joint = place
            .and_then(|place| text.get(place))
            .is_some_and(|byte| b"-.@+".contains(byte));
        is_letter(place) || is_joint && is_letter(beyond)
    };
    memmem::find_iter(text, word).any(|start| {
        let end = start + word.len();
        !joins(start.checked_sub(1), start.checked_sub(2)) && !joins(Some(end), Some(end + 1))
    })
}

#[cfg(test)]
mod tests {
    use super::Likelihood::{Mentioned, Sure, Unmentioned};
    use super::*;

    #[test]
    fn only_what_surely_is_the_entitys_is_taken_for_it() {
        for (word, text, expected) in [
            ("7", r#"{"Account": 7, "Amount": "#, Sure),
            ("7", r#"{"Account":"7""#, Sure),
            ("7", r#"{"Account": 7"#, Mentioned),
            ("7", r#"{"Account": 17, "Amount": 7,"#, Mentioned),
            ("7", r#"{"Account": 17, "Amount": 7.5,"#, Unmentioned),
            ("7", "paid 7 times", Mentioned),
            ("ann-1", "not JSON, but about ann-1.", Sure),
            ("ann-1", "about ann-12 and ann-1-b and joann-1", Unmentioned),
            (
                "ann-1",
                r#"{"Account": "bob-2", "To": "ann-1", "#,
                Mentioned,
            ),
        ] {
            let stated = member_value(text.as_bytes(), "Account");
            assert_eq!(
                likelihood(word, stated, text.as_bytes()),
                expected,
                "{text}"
            );
        }
    }
}
