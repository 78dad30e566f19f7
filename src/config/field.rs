//! Where a value comes from: a selector, its long form, or a constant.

use std::fmt;

use jiff::tz::TimeZone;

use super::keys;
use super::reader::{Section, Setting, all};
use super::yaml::Content;
use super::{EventPart, FilePart, Merge, OriginPart, Selector, Sql};
use crate::model::json::Tape;
use crate::model::value::{Datum, Notation, Reading};

#[derive(Clone, Debug)]
pub struct Field {
    pub input: Input,
    pub when_absent: WhenAbsent,
    pub reading: Reading,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub enum Input {
    Selected(Selector),
    Constant(Literal),
    /// An SQL expression over the handler's other values.
    Computed(Sql),
}

#[derive(Clone, Debug)]
pub enum WhenAbsent {
    Fail,
    Null,
    Default(Literal),
    /// The column stays as it is.
    Keep,
}

/// One of a handler's `values`.
#[derive(Clone, Debug)]
pub struct Value {
    pub name: String,
    pub field: Field,
    /// The `type` setting.
    pub type_name: Option<String>,
    /// False for a value that feeds a guard or a parameter, and no column.
    pub store: bool,
    pub merge: Merge,
    /// Set if its SQL is a query.
    pub lookup: Option<Lookup>,
}

/// What a lookup that finds no row comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Waits,
    Optional,
}

/// A value written in the file. It is kept as JSON, so it converts as an event's value does.
#[derive(Clone, Debug)]
pub struct Literal {
    json: String,
    tape: Tape,
}

impl Field {
    /// Whether every event that does not fail gives it a value.
    pub fn is_never_null(&self) -> bool {
        let is_required = !matches!(self.when_absent, WhenAbsent::Null | WhenAbsent::Keep);
        match &self.input {
            Input::Constant(constant) => !constant.datum().is_missing(),
            Input::Selected(selector) => {
                is_required && matches!(selector, Selector::Event(EventPart::Time))
            }
            Input::Computed(_) => false,
        }
    }

    pub fn sql(&self) -> Option<&Sql> {
        if let Input::Computed(sql) = &self.input {
            Some(sql)
        } else {
            None
        }
    }

    pub fn selector(&self) -> Option<&Selector> {
        match &self.input {
            Input::Selected(selector) => Some(selector),
            Input::Constant(_) | Input::Computed(_) => None,
        }
    }

    /// The Postgres type of what it selects, where that is known without an event.
    pub fn own_type(&self) -> Option<&'static str> {
        match self.selector()? {
            Selector::Origin(OriginPart::Offset | OriginPart::Partition)
            | Selector::File(FilePart::Record) => Some("bigint"),
            Selector::Origin(OriginPart::Timestamp) | Selector::Event(EventPart::Time) => {
                Some("timestamptz")
            }
            Selector::Event(EventPart::Sequence) => Some("bigint"),
            Selector::Event(EventPart::Position) => Some("numeric"),
            _ => None,
        }
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        match setting.content() {
            Content::Map(_) => Self::read_long(setting.section::<keys::LongField>()?, None),
            _ => {
                let input = Input::Selected(Selector::read(setting)?);
                Some(Self {
                    input,
                    when_absent: WhenAbsent::Fail,
                    reading: Reading::default(),
                    line: setting.line,
                })
            }
        }
    }

    /// `names` are the handler's values, if this is one of them.
    fn read_long(section: Section, names: Option<&[&str]>) -> Option<Self> {
        let of_value = |key| section.get(key).filter(|_| names.is_some());
        let computed = of_value("sql").or(of_value("lookup"));
        let is_lookup = of_value("lookup").is_some();
        let for_selectors = ["optional", "default", "as", "zone"]
            .into_iter()
            .filter(|&key| key != "optional" || !is_lookup)
            .find_map(|key| section.get(key));
        if let Some(idle) = computed.and(for_selectors) {
            return idle.refuse(
                format!("`{}` does nothing to a value that is computed", idle.key),
                "set it on the values that the expression reads",
            );
        }
        let input = match (section.get("from"), section.get("const"), computed) {
            _ if is_lookup && of_value("sql").is_some() => section
                .setting
                .refuse("a value has both `sql` and `lookup`", "keep one of them"),
            (None, Some(constant), None) => Literal::read(constant).map(Input::Constant),
            (None, None, Some(sql)) => {
                Sql::read(sql, names.unwrap_or_default()).map(Input::Computed)
            }
            (_, None, None) => section
                .require("from", "$.field")
                .and_then(Selector::read)
                .map(Input::Selected),
            _ if is_lookup => section.setting.refuse(
                "a `lookup` has no `from` or `const` of its own",
                "select that as another value with `store: false`, and name it in the query as :name",
            ),
            _ => section.setting.refuse(
                "a value has more than one of `from`, `const` and `sql`",
                "keep one of them",
            ),
        };
        let when_absent = match (
            section.or("optional", false, Setting::flag),
            section.get("default"),
            of_value("absent"),
        ) {
            (Some(false), None, Some(absent)) => absent.choice(&["keep"], |word| {
                (word == "keep").then_some(WhenAbsent::Keep)
            }),
            (_, _, Some(absent)) => absent.refuse(
                "`absent` cannot go with `optional` or `default`",
                "keep one of them",
            ),
            (_, Some(default), None) => Literal::read(default).map(WhenAbsent::Default),
            (optional, None, None) => optional.map(|optional| {
                if optional {
                    WhenAbsent::Null
                } else {
                    WhenAbsent::Fail
                }
            }),
        };
        let reading = read_reading(section);
        Some(Self {
            input: input?,
            when_absent: when_absent?,
            reading: reading?,
            line: section.setting.line,
        })
    }
}

fn read_reading(section: Section) -> Option<Reading> {
    let zone = section.optional("zone", |zone| {
        zone.parsed("UTC, or a zone such as Europe/Berlin", |name| {
            TimeZone::get(name).ok()
        })
    });
    let (notation, pattern) = match section.get("as") {
        Some(pattern) if pattern.written().contains('%') => (None, Some(pattern.text()?)),
        Some(notation) => (Some(notation.word()?), None),
        None => (None, None),
    };
    Some(Reading {
        notation,
        pattern,
        zone: zone?,
    })
}

impl Value {
    /// One that the file does not name, and that feeds no column.
    pub(super) fn selected(selector: Selector, when_absent: WhenAbsent, line: usize) -> Self {
        let field = Field {
            input: Input::Selected(selector),
            when_absent,
            reading: Reading::default(),
            line,
        };
        Self {
            name: String::new(),
            field,
            type_name: None,
            store: false,
            merge: Merge::Newest,
            lookup: None,
        }
    }

    pub(super) fn read(setting: Setting, names: &[&str]) -> Option<Self> {
        let name = setting.key.to_owned();
        let Content::Map(_) = setting.content() else {
            return Some(Self {
                name,
                field: Field::read(setting)?,
                type_name: None,
                store: true,
                merge: Merge::Newest,
                lookup: None,
            });
        };
        let section = setting.section::<keys::LongValue>()?;
        let field = Field::read_long(section, Some(names));
        let type_name = section.optional("type", Setting::text);
        let merge = section.or("merge", Merge::Newest, Setting::word);
        let store = section.or("store", true, Setting::flag)?;
        let field = field?;
        let lookup = section.get("lookup").map(|_| match field.when_absent {
            WhenAbsent::Null => Lookup::Optional,
            _ => Lookup::Waits,
        });
        Some(Self {
            name,
            store,
            field,
            merge: merge?,
            lookup,
            type_name: type_name?,
        })
    }
}

impl Literal {
    pub(super) fn null() -> Self {
        Self::of(serde_json::Value::Null)
    }

    pub(super) fn text(text: &str) -> Self {
        Self::of(text.into())
    }

    fn of(single: serde_json::Value) -> Self {
        let json = single.to_string();
        let mut tape = Tape::default();
        let _ = tape.read(json.as_bytes(), 0, "");
        Self { json, tape }
    }

    pub fn datum(&self) -> Datum<'_> {
        self.tape.root(&self.json).into()
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        let json = to_json(setting)?;
        let mut tape = Tape::default();
        match tape.read(json.as_bytes(), 64, "value") {
            Ok(_) => Some(Self { json, tape }),
            Err(failure) => setting.refuse(failure.message, "write a simpler value"),
        }
    }
}

fn to_json(setting: Setting) -> Option<String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    Some(match setting.content() {
        Content::Null => "null".to_owned(),
        Content::List(_) => format!(
            "[{}]",
            all(setting.items().into_iter().map(to_json))?.join(",")
        ),
        Content::Map(_) => {
            let members = setting
                .entries()?
                .into_iter()
                .map(|entry| Some(format!("{}:{}", quoted(entry.key), to_json(entry)?)));
            format!("{{{}}}", all(members)?.join(","))
        }
        Content::Scalar { plain, .. } => {
            let text = setting.expanded()?;
            let is_number = || matches!(Tape::default().read(text.as_bytes(), 0, "").map(Datum::from), Ok(Datum::Number(digits)) if digits == text);
            match text.as_str() {
                "true" | "True" | "TRUE" | "false" | "False" | "FALSE" if *plain => {
                    text.to_lowercase()
                }
                _ if *plain && is_number() => text,
                _ => quoted(&text),
            }
        }
    })
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}

/// Everything that decides the value, in one spelling.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.input {
            Input::Selected(selector) => write!(f, "{selector}")?,
            Input::Constant(literal) => write!(f, "const {literal}")?,
            Input::Computed(_) => f.write_str("computed")?,
        }
        if let WhenAbsent::Default(literal) = &self.when_absent {
            write!(f, " or {literal}")?;
        }
        let Reading {
            notation,
            pattern,
            zone,
        } = &self.reading;
        if let Some(notation) = notation.map(Notation::name).or(pattern.as_deref()) {
            write!(f, " as {notation}")?;
        }
        zone.iter()
            .try_for_each(|zone| write!(f, " in {}", zone.iana_name().unwrap_or("UTC")))
    }
}
