//! A record's bytes as people see them: masked, laid out, and with the offending value marked.

mod document;
mod masking;

use std::collections::BTreeSet;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::IgnoredAny;
use utoipa::ToSchema;

use self::document::Node;
use super::problem::Problem;
use crate::config::Mask;

/// A larger one can be downloaded.
const LARGEST_SHOWN: usize = 256 << 10;
const CANNOT_BE_MASKED: &str =
    "It is hidden, since the masked values cannot be told from the rest.";

/// Exactly one of `text`, `base64` and `withheld` is set.
#[derive(Default, Serialize, ToSchema)]
pub struct Content {
    /// A masked value is a placeholder, which a correction can keep.
    pub text: Option<String>,
    /// For bytes that are not text.
    pub base64: Option<String>,
    /// Why it is not shown.
    pub withheld: Option<&'static str>,
    /// Where `text` has the offending values: the first byte, and the one after the last.
    pub marked: Vec<[usize; 2]>,
}

/// How to show a body.
pub struct Lens<'a> {
    pub mask: &'a Mask,
    /// False if its whitespace may matter.
    pub is_json: bool,
    /// False for an outgoing message, whose fields have other names than the masks.
    pub can_be_masked: bool,
    /// A correction can change what a placeholder's number means, so placeholders name the last one.
    pub corrected_at: Option<Timestamp>,
}

pub struct Corrected {
    pub body: Vec<u8>,
    /// The paths of the masked values that it does not keep.
    pub replaced: BTreeSet<String>,
}

impl Content {
    pub fn withheld(why: &'static str) -> Self {
        Self {
            withheld: Some(why),
            ..Self::default()
        }
    }

    fn of_text((text, marked): (String, Vec<Range<usize>>)) -> Self {
        Self {
            text: Some(text),
            marked: marked
                .into_iter()
                .map(|range| [range.start, range.end])
                .collect(),
            ..Self::default()
        }
    }

    /// A key, or a header's value. Plain text has no parts that could be masked.
    pub fn of_label(bytes: &[u8], mask: &Mask) -> Self {
        let is_plain =
            as_text(bytes).is_some_and(|text| !text.trim_start().starts_with(['{', '[']));
        let no_mask = Mask::default();
        let lens = Lens {
            mask: if is_plain { &no_mask } else { mask },
            is_json: false,
            can_be_masked: true,
            corrected_at: None,
        };
        lens.show(bytes, &[])
    }

    /// The text in pieces, each with whether it is marked.
    pub fn pieces(&self) -> Vec<(&str, bool)> {
        let text = self.text.as_deref().unwrap_or_default();
        let mut pieces = Vec::new();
        let mut at = 0;
        for &[start, end] in &self.marked {
            pieces.extend(text.get(at..start).map(|piece| (piece, false)));
            pieces.extend(text.get(start..end).map(|piece| (piece, true)));
            at = end;
        }
        pieces.extend(text.get(at..).map(|piece| (piece, false)));
        pieces
    }
}

impl Lens<'_> {
    /// `offenders` are the members that lead to each offending value.
    pub fn show(&self, bytes: &[u8], offenders: &[Vec<String>]) -> Content {
        if bytes.len() > LARGEST_SHOWN {
            return Content::withheld("It is too large to show here.");
        }
        let is_as_is = self.mask.is_empty();
        match (
            self.masked(bytes).filter(|_| self.is_json || !is_as_is),
            as_text(bytes),
        ) {
            (Some(document), _) => Content::of_text(self.print(&document, offenders)),
            _ if !is_as_is => Content::withheld(CANNOT_BE_MASKED),
            (None, Some(text)) => {
                let marked = syntax_error(text).filter(|_| self.is_json);
                Content::of_text((text.to_owned(), Vec::from_iter(marked)))
            }
            (None, None) => Content {
                base64: Some(STANDARD.encode(bytes)),
                ..Content::default()
            },
        }
    }

    pub fn download(&self, bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
        if self.mask.is_empty() {
            return Ok(bytes);
        }
        let document = self.masked(&bytes).ok_or_else(cannot_be_masked)?;
        Ok(document.compact().into_bytes())
    }

    /// The body to store for a correction of `stored`, with its masked values back in place.
    pub fn correct(&self, stored: &[u8], correction: String) -> Result<Corrected, Problem> {
        let parsed = Node::parse(correction.as_bytes());
        if self.mask.is_empty() {
            let compact = parsed
                .filter(|_| self.is_json)
                .map(|document| document.compact());
            return Ok(Corrected {
                body: compact.unwrap_or(correction).into_bytes(),
                replaced: BTreeSet::new(),
            });
        }
        let mut original = Node::parse(stored).ok_or_else(cannot_be_masked)?;
        let mut corrected = parsed.ok_or_else(|| {
            let why = serde_json::from_str::<IgnoredAny>(&correction).err();
            let why = why.map(|error| format!(": {error}")).unwrap_or_default();
            Problem::bad_request(
                format!("the correction is not valid JSON{why}"),
                "correct it",
            )
        })?;
        let hidden = masking::hide(&mut original, self.mask, self.corrected_at);
        let replaced = masking::restore(&mut corrected, hidden)?;
        Ok(Corrected {
            body: corrected.compact().into_bytes(),
            replaced,
        })
    }

    fn masked(&self, bytes: &[u8]) -> Option<Node> {
        let mut document =
            Node::parse(bytes).filter(|_| self.can_be_masked || self.mask.is_empty())?;
        masking::hide(&mut document, self.mask, self.corrected_at);
        Some(document)
    }

    /// A format may have an envelope around what selectors read, so a path's end will do if the whole is not found.
    fn print(&self, document: &Node, offenders: &[Vec<String>]) -> (String, Vec<Range<usize>>) {
        let exact = document.print(self.is_json, &|path| {
            offenders.iter().any(|own| own == path)
        });
        if !exact.1.is_empty() {
            return exact;
        }
        let ends = || offenders.iter().filter(|own| !own.is_empty());
        document.print(self.is_json, &|path| ends().any(|own| path.ends_with(own)))
    }
}

fn cannot_be_masked() -> Problem {
    Problem::forbidden(
        "the masked values of this payload cannot be told from the rest",
        "use `counterfoil failures show` and `failures retry --payload`",
    )
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
}

/// The character at which the text stops being JSON.
fn syntax_error(text: &str) -> Option<Range<usize>> {
    let error = serde_json::from_str::<IgnoredAny>(text).err()?;
    let lines_before = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1));
    let at = lines_before.map(str::len).sum::<usize>() + error.column();
    let start = text.floor_char_boundary(at.saturating_sub(1));
    Some(start..text.ceil_char_boundary(start + 1))
}

#[cfg(test)]
mod tests;
