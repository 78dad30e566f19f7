//! The `handlers` of a pipeline file.

use std::time::Duration;

use super::reader::{Section, Setting, all};
use super::sql::SqlError;
use super::yaml::Content;
use super::{Condition, EventPart, Selector, Source, Sql, Value, WhenAbsent, suggest};

const HANDLER_KEYS: &[&str] = &[
    "name",
    "types",
    "sources",
    "when",
    "values",
    "key",
    "newest_by",
    "once_per",
    "max_age",
    "upsert",
    "delete_when",
    "sql",
];

#[derive(Clone, Debug)]
pub struct Handler {
    pub name: String,
    /// Empty for every type.
    pub types: Vec<String>,
    /// Indexes into the pipeline's sources.
    pub sources: Vec<usize>,
    pub when: Option<Condition>,
    pub values: Vec<Value>,
    pub key: Names,
    pub newest_by: Names,
    pub once_per: Names,
    pub max_age: Option<Duration>,
    pub delete_when: Option<DeleteWhen>,
    pub action: Action,
    pub action_line: usize,
    pub line: usize,
}

/// A list of a handler's values, by index.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub values: Vec<usize>,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub enum DeleteWhen {
    Tombstone,
    Condition(Condition),
}

#[derive(Clone, Debug)]
pub enum Action {
    Upsert { table: String },
    Sql(Sql),
}

impl Handler {
    /// Whether a delete reads the value.
    pub fn is_key_or_rank(&self, value: usize) -> bool {
        self.key.values.contains(&value) || self.newest_by.values.contains(&value)
    }

    /// Whether the value may never be null or absent.
    pub fn is_guarding(&self, value: usize) -> bool {
        self.is_key_or_rank(value) || self.once_per.values.contains(&value)
    }

    /// `sources` is `None` when they could not be read, and nothing can be checked against them.
    pub(super) fn read(setting: Setting, sources: Option<&[Source]>) -> Option<Self> {
        let section = setting.section(HANDLER_KEYS)?;
        let entries = section.or("values", Vec::new(), Setting::entries)?;
        let value_names: Vec<&str> = entries.iter().map(|entry| entry.key).collect();
        let names = |key| section.or(key, Names::default(), |list| Names::read(list, &value_names));

        let name = section.require("name", "balance").and_then(Setting::name);
        let types = section.or("types", Vec::new(), |types| types.list(Setting::text));
        let when = section.optional("when", Condition::read);
        let values = all(entries.iter().copied().map(Value::read));
        let (key, newest_by, once_per) = (names("key"), names("newest_by"), names("once_per"));
        let max_age = section.optional("max_age", Setting::duration);
        let delete_when = section.optional("delete_when", DeleteWhen::read);
        let action = read_action(section, &value_names);
        let sources = sources?;
        let chosen = section.or("sources", (0..sources.len()).collect(), |list| {
            list.list(|item| {
                find(item, "source", &sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>())
            })
        });

        let (action, action_line) = action?;
        let handler = Self {
            name: name?,
            types: types?,
            sources: chosen?,
            when: when?,
            values: values?,
            key: key?,
            newest_by: newest_by?,
            once_per: once_per?,
            max_age: max_age?,
            delete_when: delete_when?,
            action,
            action_line,
            line: setting.line,
        };
        handler.check_guards(section);
        handler.check_event_parts(section, sources);
        Some(handler)
    }

    fn check_guards(&self, section: Section) {
        let refuse = |line, cause: String, fix: &str| {
            section.setting.at(line).refuse::<()>(cause, fix);
        };
        let line_of = |key| section.get(key).map_or(self.line, |setting| setting.line);
        let is_upsert = matches!(self.action, Action::Upsert { .. });
        if self.key.values.is_empty() && (is_upsert || !self.newest_by.values.is_empty()) {
            let needs = if is_upsert { "upsert" } else { "newest_by" };
            refuse(
                line_of(needs),
                format!("`{needs}` needs a key"),
                "add `key: [id]`, naming the values that identify a row",
            );
        }
        if !is_upsert && self.delete_when.is_some() {
            refuse(
                line_of("delete_when"),
                "`delete_when` needs an `upsert`".into(),
                "write the DELETE in a handler of its own, with `when`",
            );
        }
        for (index, value) in self.values.iter().enumerate() {
            let (name, line) = (&value.name, value.field.line);
            if self.is_guarding(index) && matches!(value.field.when_absent, WhenAbsent::Null) {
                refuse(
                    line,
                    format!("`{name}` is a key or a rank and cannot be optional"),
                    "remove `optional`, or give it a `default`",
                );
            }
            if is_upsert && self.key.values.contains(&index) && !value.store {
                refuse(line, format!("`{name}` is part of the key, so it must be a column"), "remove `store: false`");
            }
            let reads_body = matches!(
                (value.field.selector(), &value.field.when_absent),
                (Some(Selector::Body(_)), WhenAbsent::Fail)
            );
            if reads_body && self.is_key_or_rank(index) && matches!(self.delete_when, Some(DeleteWhen::Tombstone)) {
                let cause = format!("`{name}` is read from the body, which a tombstone does not have");
                refuse(line, cause, "select it from key, a header, kafka.offset or kafka.timestamp");
            }
        }
    }

    /// Refuses a handler that reads `event.tenant`, say, from a source that does not define it.
    fn check_event_parts(&self, section: Section, sources: &[Source]) {
        let required =
            self.values.iter().map(|value| &value.field).filter(|field| matches!(field.when_absent, WhenAbsent::Fail));
        let mut used: Vec<_> = required.filter_map(|field| Some((field.selector()?, field.line))).collect();
        used.extend(self.when.iter().flat_map(Condition::selectors));
        if let Some(DeleteWhen::Condition(condition)) = &self.delete_when {
            used.extend(condition.selectors());
        }
        used.extend(section.get("types").map(|types| (&Selector::Event(EventPart::Type), types.line)));
        for (selector, line) in used {
            let &Selector::Event(part) = selector else { continue };
            for source in self.sources.iter().map(|&index| &sources[index]) {
                if part != EventPart::Id && source.event.part(part).is_none() {
                    let key = part.name().trim_start_matches("event.");
                    section.setting.at(line).refuse::<()>(
                        format!("this needs {selector}, which the source `{}` does not define", source.name),
                        format!(
                            "add `{key}: $.field` under that source's `event`, or limit the handler with `sources`"
                        ),
                    );
                }
            }
        }
    }
}

fn find(item: Setting, what: &str, known: &[&str]) -> Option<usize> {
    let name = item.text()?;
    let cause = format!("there is no {what} named `{}`", item.written());
    known.iter().position(|known| *known == name).or_else(|| item.refuse(cause, suggest(&name, known.iter().copied())))
}

impl Names {
    fn read(setting: Setting, known: &[&str]) -> Option<Self> {
        let values = setting.list(|item| find(item, "value", known))?;
        match values.iter().enumerate().find(|(place, value)| values[..*place].contains(value)) {
            Some((_, &twice)) => {
                setting.refuse(format!("`{}` names `{}` twice", setting.key, known[twice]), "remove one")
            }
            None => Some(Self { values, line: setting.line }),
        }
    }
}

impl DeleteWhen {
    fn read(setting: Setting) -> Option<Self> {
        match setting.content() {
            Content::Scalar { .. } => setting
                .parsed("the word tombstone, or a condition such as { event.type: Removed }", |word| {
                    (word == "tombstone").then_some(Self::Tombstone)
                }),
            _ => Condition::read(setting).map(Self::Condition),
        }
    }
}

fn read_action(section: Section, value_names: &[&str]) -> Option<(Action, usize)> {
    match (section.get("upsert"), section.get("sql")) {
        (Some(_), Some(sql)) => {
            sql.refuse("a handler has one action, and this one has two", "move `sql` to a second handler")
        }
        (None, Some(sql)) => Some((Action::Sql(read_sql(sql, value_names)?), sql.text_line())),
        _ => {
            let upsert = section.require("upsert", "schema.table` or `sql: …")?;
            Some((Action::Upsert { table: upsert.text()? }, upsert.line))
        }
    }
}

fn read_sql(setting: Setting, names: &[&str]) -> Option<Sql> {
    match Sql::parse(setting.verbatim()?, names) {
        Ok(sql) => Some(sql),
        Err(SqlError::Empty) => setting.refuse("the SQL is empty", "write one statement"),
        Err(SqlError::Unclosed) => setting.refuse("the SQL has a quote or a comment that never closes", "close it"),
        Err(SqlError::SeveralStatements) => {
            setting.refuse("the SQL holds more than one statement", "give each a handler of its own")
        }
        Err(SqlError::Positional) => {
            setting.refuse("the SQL has a parameter such as $1", "write :name, for one of the handler's values")
        }
        Err(SqlError::Refused(word)) => setting.refuse(
            format!("a handler cannot run {word}: it shares its transaction with the receipt and the offset"),
            "remove it; handlers commit or fail together",
        ),
        Err(SqlError::UnknownName(name, lines_before)) => setting.at(setting.text_line() + lines_before).refuse(
            format!("the SQL uses :{name}, which is not one of the handler's values"),
            suggest(&name, names.iter().copied()),
        ),
    }
}
