//! Conditions, as `when` and `delete_when` write them.

use std::cmp::Ordering;
use std::fmt;

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::reader::{Setting, all};
use super::yaml::Content;
use super::{Literal, Selector};
use crate::model::named::named;
use crate::model::value::Datum;

const TEST_KEYS: &[&str] = &["not", "exists", "gt", "gte", "lt", "lte"];

/// Holds when every clause does.
#[derive(Clone, Debug)]
pub struct Condition(pub Vec<Clause>);

#[derive(Clone, Debug)]
pub enum Clause {
    Tests {
        selector: Selector,
        tests: Vec<Test>,
        line: usize,
    },
    Any(Vec<Condition>),
}

#[derive(Clone, Debug)]
pub enum Test {
    OneOf(Vec<Literal>),
    NoneOf(Vec<Literal>),
    Exists(bool),
    Bound(Bound, Literal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Bound {
    #[strum(serialize = "gt")]
    Above,
    #[strum(serialize = "gte")]
    AtLeast,
    #[strum(serialize = "lt")]
    Below,
    #[strum(serialize = "lte")]
    AtMost,
}
named!(Bound);

impl Bound {
    pub fn admits(self, ordering: Ordering) -> bool {
        match self {
            Self::Above => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
            Self::Below => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
        }
    }
}

impl Condition {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let entries = setting.entries()?;
        if entries.is_empty() {
            return setting.refuse(
                format!("`{}` tests nothing", setting.key),
                "write a condition such as { $.Paid: false }",
            );
        }
        all(entries.into_iter().map(read_clause)).map(Self)
    }

    /// Whether it plainly holds for every event of that type.
    pub(super) fn holds_for_type(&self, kind: &str) -> bool {
        let is_kind = |literal: &Literal| literal.datum().text().is_ok_and(|text| text == kind);
        let names_kind =
            |test: &Test| matches!(test, Test::OneOf(kinds) if kinds.iter().any(is_kind));
        self.0.iter().all(|clause| match clause {
            Clause::Tests {
                selector, tests, ..
            } => {
                matches!(selector, Selector::Event(super::EventPart::Type))
                    && tests.iter().all(names_kind)
            }
            Clause::Any(conditions) => conditions.iter().any(|own| own.holds_for_type(kind)),
        })
    }

    /// Every selector that it reads, with its line.
    pub fn selectors(&self) -> Vec<(&Selector, usize)> {
        let of_clause = |clause| match clause {
            &Clause::Tests {
                ref selector, line, ..
            } => vec![(selector, line)],
            Clause::Any(conditions) => conditions.iter().flat_map(Self::selectors).collect(),
        };
        self.0.iter().flat_map(of_clause).collect()
    }
}

fn read_clause(entry: Setting) -> Option<Clause> {
    if entry.key == "any" {
        return entry.list(Condition::read).map(Clause::Any);
    }
    let selector = Selector::read_text(entry, entry.key, entry.key);
    let tests = match entry.content() {
        Content::Map(members) if members.is_empty() => {
            entry.refuse(format!("`{}` has no test", entry.key), "give it a value")
        }
        Content::Map(_) => {
            let section = entry.section_with(TEST_KEYS)?;
            all(TEST_KEYS
                .iter()
                .filter_map(|key| section.get(key))
                .map(read_test))
        }
        _ => entry
            .list(read_operand)
            .map(|values| vec![Test::OneOf(values)]),
    };
    Some(Clause::Tests {
        selector: selector?,
        tests: tests?,
        line: entry.line,
    })
}

fn read_test(setting: Setting) -> Option<Test> {
    match Bound::named(setting.key) {
        Some(bound) => match read_operand(setting)? {
            limit if matches!(limit.datum(), Datum::Number(_) | Datum::Text(_)) => {
                Some(Test::Bound(bound, limit))
            }
            _ => setting.refuse(
                format!("`{}` needs something with an order", setting.key),
                "give it a number, a time or text",
            ),
        },
        None if setting.key == "exists" => setting.flag().map(Test::Exists),
        None => setting.list(read_operand).map(Test::NoneOf),
    }
}

fn read_operand(setting: Setting) -> Option<Literal> {
    match setting.content() {
        Content::Null | Content::Scalar { .. } => Literal::read(setting),
        _ => setting.refuse(
            format!("`{}` can only be compared with single values", setting.key),
            "write a value or a list of values",
        ),
    }
}

fn joined<T: ToString>(items: &[T], separator: &str) -> String {
    items
        .iter()
        .map(T::to_string)
        .collect::<Vec<_>>()
        .join(separator)
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(&self.0, " and "))
    }
}

impl fmt::Display for Clause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tests {
                selector, tests, ..
            } => write!(f, "{selector} {}", joined(tests, ", ")),
            Self::Any(conditions) => write!(f, "({})", joined(conditions, " or ")),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(values) => write!(f, "in [{}]", joined(values, ", ")),
            Self::NoneOf(values) => write!(f, "not in [{}]", joined(values, ", ")),
            Self::Exists(exists) => write!(f, "exists {exists}"),
            Self::Bound(bound, limit) => write!(f, "{} {limit}", bound.name()),
        }
    }
}
