//! Typed access to the YAML tree. A method that returns `None` has noted a problem, so one pass
//! finds everything that is wrong with a file.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use schemars::{JsonSchema, SchemaGenerator};
use strum::{VariantArray, VariantNames};

use super::env::{self, Lookup};
use super::yaml::{Content, Member, Node};
use super::{Problem, nearest, suggest};
use crate::model::sync::lock;

pub struct Reader<'a> {
    lookup: Lookup<'a>,
    problems: RefCell<Vec<Problem>>,
}

/// One value of the file, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    reader: &'a Reader<'a>,
    node: &'a Node,
    pub key: &'a str,
    pub line: usize,
}

/// A map whose keys are known.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub setting: Setting<'a>,
    members: &'a [Member],
    known: &'a [&'a str],
}

/// Evaluates every item, so that each notes its problems, and fails if any did.
pub fn all<T>(items: impl IntoIterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.into_iter().collect::<Vec<_>>().into_iter().collect()
}

/// The fields of one of the structs in `keys.rs`, in their order.
fn keys_of<Keys: JsonSchema + 'static>() -> &'static [&'static str] {
    // Each list is made once and lives as long as the process, so that `Section` can be `Copy`.
    static LISTS: Mutex<BTreeMap<TypeId, &[&str]>> = Mutex::new(BTreeMap::new());
    lock(&LISTS).entry(TypeId::of::<Keys>()).or_insert_with(|| {
        let schema = Keys::json_schema(&mut SchemaGenerator::default());
        let properties = schema.get("properties").and_then(|map| map.as_object());
        let keys = properties.into_iter().flat_map(|map| map.keys());
        keys.map(|key| &*key.clone().leak())
            .collect::<Vec<_>>()
            .leak()
    })
}

impl<'a> Reader<'a> {
    pub fn new(lookup: Lookup<'a>) -> Self {
        Self {
            lookup,
            problems: RefCell::default(),
        }
    }

    pub fn root(&'a self, node: &'a Node) -> Setting<'a> {
        Setting {
            reader: self,
            node,
            key: "pipeline",
            line: node.line,
        }
    }

    pub fn take_problems(&self) -> Vec<Problem> {
        self.problems.take()
    }
}

impl<'a> Setting<'a> {
    pub fn refuse<T>(self, cause: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.reader
            .problems
            .borrow_mut()
            .push(Problem::new(self.line, cause, fix));
        None
    }

    /// The same setting, for a problem that belongs on another line.
    pub fn at(self, line: usize) -> Self {
        Self { line, ..self }
    }

    /// The line on which the value's text starts.
    pub fn text_line(self) -> usize {
        self.node.line
    }

    pub fn content(self) -> &'a Content {
        &self.node.content
    }

    /// The value before variables are expanded: the form that is safe to quote in a message.
    pub fn written(self) -> &'a str {
        match self.content() {
            Content::Scalar { text, .. } => text,
            _ => "",
        }
    }

    /// A single value, with variables left alone.
    pub fn verbatim(self) -> Option<&'a str> {
        match self.content() {
            Content::Scalar { text, .. } => Some(text),
            Content::Null => self.refuse(
                format!("`{}` has no value", self.key),
                "give it one, or remove the key",
            ),
            _ => self.refuse(
                format!("`{}` must be a single value", self.key),
                "remove the list or map around it",
            ),
        }
    }

    /// A single value, with variables expanded.
    pub fn expanded(self) -> Option<String> {
        match env::expand(self.verbatim()?, self.reader.lookup) {
            Ok(text) => Some(text),
            Err((cause, fix)) => self.refuse(cause, fix),
        }
    }

    /// Text that is not empty, and that Postgres and librdkafka can hold.
    pub fn text(self) -> Option<String> {
        match self.expanded()? {
            text if text.is_empty() => {
                self.refuse(format!("`{}` is empty", self.key), "give it a value")
            }
            text if text.contains('\0') => {
                self.refuse(format!("`{}` holds a NUL character", self.key), "remove it")
            }
            text => Some(text),
        }
    }

    /// Reads the text with `parse`; `expected` says what it takes.
    pub fn parsed<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        parse(&self.text()?).or_else(|| {
            self.refuse(
                format!("`{}` cannot be `{}`", self.key, self.written()),
                format!("write {expected}"),
            )
        })
    }

    /// A name that is safe in metrics, group ids and terminals.
    pub fn name(self) -> Option<String> {
        let allowed = |character: char| character.is_alphanumeric() || "-_.".contains(character);
        let expected = "a name of up to 100 letters, digits, dots, dashes and underscores";
        self.parsed(expected, |text| {
            (text.len() <= 100 && text.chars().all(allowed)).then(|| text.to_owned())
        })
    }

    pub fn flag(self) -> Option<bool> {
        self.parsed("true or false", |text| text.to_lowercase().parse().ok())
    }

    pub fn count(self, range: RangeInclusive<usize>) -> Option<usize> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(&expected, |text| {
            text.parse().ok().filter(|count| range.contains(count))
        })
    }

    pub fn bytes(self) -> Option<usize> {
        self.parsed("a size from 1 to 256MiB, such as 16MiB", |text| {
            let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
            (1..=256 << 20).contains(&bytes).then_some(bytes as usize)
        })
    }

    pub fn duration(self) -> Option<Duration> {
        self.duration_or("")
    }

    /// `alternative` goes in front of the fix.
    pub fn duration_or(self, alternative: &str) -> Option<Duration> {
        let longest = Duration::from_secs(1000 * 365 * 86_400);
        self.parsed(
            &format!("{alternative}a duration with its unit, such as 90s, 24h or 7d"),
            |text| {
                humantime::parse_duration(text)
                    .ok()
                    .filter(|duration| !duration.is_zero() && *duration < longest)
            },
        )
    }

    /// The word, if it is one of `names`.
    pub fn choice<T>(self, names: &[&str], named: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let cause = format!("`{}` cannot be `{}`", self.key, self.written());
        named(&self.text()?)
            .or_else(|| self.refuse(cause, suggest(self.written(), names.iter().copied())))
    }

    /// The variant of an enum that the word names.
    pub fn word<T: VariantArray + VariantNames + Copy>(self) -> Option<T> {
        let names = <T as VariantNames>::VARIANTS;
        self.choice(names, |word| {
            let index = names.iter().position(|name| *name == word)?;
            <T as VariantArray>::VARIANTS.get(index).copied()
        })
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.content() {
            Content::List(items) => items
                .iter()
                .map(|node| Self {
                    node,
                    line: node.line,
                    ..self
                })
                .collect(),
            _ => vec![self],
        }
    }

    /// A list of at least one item.
    pub fn list<T>(self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        match self.items() {
            items if items.is_empty() => self.refuse(
                format!("`{}` is an empty list", self.key),
                "add an item, or remove the key",
            ),
            items => all(items.into_iter().map(read)),
        }
    }

    /// The members of a map whose keys are the user's own.
    pub fn entries(self) -> Option<Vec<Self>> {
        Some(
            self.members()?
                .iter()
                .map(|member| self.child(member))
                .collect(),
        )
    }

    /// A map that may hold only the keys of `Keys`, a struct in `keys.rs`.
    pub fn section<Keys: JsonSchema + 'static>(self) -> Option<Section<'a>> {
        self.section_with(keys_of::<Keys>())
    }

    /// A map that may hold only the `known` keys.
    pub fn section_with(self, known: &'a [&'a str]) -> Option<Section<'a>> {
        let members = self.members()?;
        for member in members
            .iter()
            .filter(|member| !known.contains(&member.key.as_str()))
        {
            let cause = format!("unknown key `{}` in `{}`", member.key, self.key);
            self.child(member)
                .refuse::<()>(cause, suggest(&member.key, known.iter().copied()));
        }
        Some(Section {
            setting: self,
            members,
            known,
        })
    }

    fn members(self) -> Option<&'a [Member]> {
        match self.content() {
            Content::Map(members) => Some(members),
            Content::Null => Some(&[]),
            _ => self.refuse(
                format!("`{}` must be a map", self.key),
                "write it as `key: value` pairs, indented beneath it",
            ),
        }
    }

    fn child(self, member: &'a Member) -> Self {
        Self {
            node: &member.value,
            key: &member.key,
            line: member.line,
            ..self
        }
    }
}

impl<'a> Section<'a> {
    pub fn get(self, key: &str) -> Option<Setting<'a>> {
        self.members
            .iter()
            .find(|member| member.key == key)
            .map(|member| self.setting.child(member))
    }

    /// One that stands in for a section that is left out.
    pub fn emptied(self) -> Self {
        Self {
            members: &[],
            ..self
        }
    }

    /// `example` is a value to show in the fix.
    pub fn require(self, key: &str, example: &str) -> Option<Setting<'a>> {
        self.get(key).or_else(|| {
            // A misspelling of this key has been reported already.
            let misspelt = |member: &Member| {
                !self.known.contains(&member.key.as_str()) && nearest(&member.key, [key]).is_some()
            };
            if self.members.iter().any(misspelt) {
                return None;
            }
            self.setting.refuse(
                format!("`{}` lacks the key `{key}`", self.setting.key),
                format!("add `{key}: {example}`"),
            )
        })
    }

    /// `Some(None)` when the key is not there.
    pub fn optional<T>(
        self,
        key: &str,
        read: impl FnOnce(Setting<'a>) -> Option<T>,
    ) -> Option<Option<T>> {
        self.get(key)
            .map_or(Some(None), |setting| read(setting).map(Some))
    }

    pub fn or<T>(
        self,
        key: &str,
        default: T,
        read: impl FnOnce(Setting<'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key).map_or(Some(default), read)
    }
}
