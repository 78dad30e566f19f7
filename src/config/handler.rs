//! The `handlers` of a pipeline file.

use std::time::Duration;

use super::keys;
use super::reader::{Setting, all};
use super::yaml::Content;
use super::{
    Action, AllColumns, Carried, Condition, Field, Format, Problem, Ranks, Selector, Source, Sql,
    Value, WhenAbsent, WriteMode, handler_rules, merge_rules, suggest,
};

#[derive(Clone, Debug)]
pub struct Handler {
    pub name: String,
    /// Empty for every type.
    pub types: Vec<String>,
    /// Indexes into the pipeline's sources.
    pub sources: Vec<usize>,
    pub when: Option<Condition>,
    pub for_each: Option<Field>,
    pub values: Vec<Value>,
    /// Empty unless its action is a mirror.
    pub all_columns: AllColumns,
    pub key: Names,
    pub newest_by: Names,
    pub ranks: Ranks,
    /// The name under which it shares its rank with other handlers.
    pub guard: Option<String>,
    /// Vouches that the table's triggers need only the newest version of a row.
    pub fold: bool,
    pub once_per: Names,
    pub max_age: Option<Duration>,
    /// `starts: after_backfill`.
    pub awaits_backfill: bool,
    pub delete_when: Option<DeleteWhen>,
    /// The column that a delete sets.
    pub soft_delete: Option<String>,
    /// Whether its rows are merged column by column: for its own settings, or for those of another
    /// handler of the same rows.
    pub merges: bool,
    /// Whether any of its sources is a change feed.
    pub reads_changes: bool,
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

impl Handler {
    /// Whether `delete_when` holds for every one of its `types`.
    pub fn only_deletes(&self) -> bool {
        let Some(DeleteWhen::Condition(condition)) = &self.delete_when else {
            return false;
        };
        !self.types.is_empty() && self.types.iter().all(|kind| condition.holds_for_type(kind))
    }

    /// For a part of an item, the path that leads there through `for_each`. Any other selector stays.
    pub fn in_body(&self, selector: &Selector) -> Selector {
        match (selector, self.for_each.as_ref().and_then(Field::selector)) {
            (Selector::Item(rest), Some(Selector::Body(list))) => {
                Selector::Body([&list[..], rest].concat())
            }
            (Selector::Item(_), Some(other)) => other.clone(),
            _ => selector.clone(),
        }
    }

    pub fn is_key_or_rank(&self, value: usize) -> bool {
        self.key.values.contains(&value) || self.newest_by.values.contains(&value)
    }

    /// The index of a value that `emit` and `rust` add.
    pub fn carried(&self, carried: Carried) -> Option<usize> {
        let carries = matches!(self.action, Action::Emit(_) | Action::Rust(_));
        carries.then(|| self.values.len() - Carried::ALL.len() + carried as usize)
    }

    pub fn reads_item(&self, value: usize) -> bool {
        let selects_item =
            |value: usize| matches!(self.values[value].field.selector(), Some(Selector::Item(_)));
        match self.values[value].field.sql() {
            None => selects_item(value),
            Some(sql) => {
                self.for_each.is_some()
                    && self.is_precomputed(value)
                    && sql.names_used().into_iter().any(selects_item)
            }
        }
    }

    /// Whether Postgres computes the value before the handler's statement, and not within it.
    pub fn is_precomputed(&self, value: usize) -> bool {
        let own = &self.values[value];
        own.field.sql().is_some()
            && (own.lookup.is_some() || self.merges || self.is_guarding(value))
    }

    /// Whether an event can leave the value out, so that its column stays as it is.
    pub fn may_be_kept(&self, value: usize) -> bool {
        let is_kept =
            |value: usize| matches!(self.values[value].field.when_absent, WhenAbsent::Keep);
        let sql = self.values[value]
            .field
            .sql()
            .filter(|_| self.is_precomputed(value));
        is_kept(value) || sql.is_some_and(|sql| sql.names_used().into_iter().any(is_kept))
    }

    pub fn has_key_column(&self, name: &str) -> bool {
        self.key
            .values
            .iter()
            .any(|&value| self.values[value].name == name)
    }

    /// Whether it takes rows away.
    pub fn deletes_rows(&self) -> bool {
        self.delete_when.is_some() && self.soft_delete.is_none()
    }

    /// Whether each element of its list is ranked by its own key, and not with the list as a whole.
    pub fn ranks_items(&self) -> bool {
        let is_ranked_list = self.for_each.is_some()
            && !self.newest_by.values.is_empty()
            && self.key.values.iter().any(|&value| self.reads_item(value));
        let is_plain_upsert = self.action.mode() == Some(WriteMode::Upsert)
            && self.delete_when.is_none()
            && !self.reads_changes;
        is_ranked_list && (self.merges || is_plain_upsert)
    }

    /// Whether `once_per` judges each item, and not the event.
    pub fn acts_once_per_item(&self) -> bool {
        self.once_per
            .values
            .iter()
            .any(|&value| self.reads_item(value))
    }

    /// Whether it uses what the first release cannot do.
    pub fn needs_later_release(&self) -> bool {
        self.merges
            || self.awaits_backfill
            || self.acts_once_per_item()
            || matches!(self.action, Action::Mirror(_)) && !self.reads_changes
            || matches!(self.action, Action::Insert(_) | Action::History { .. })
            || self.values.iter().any(|value| value.lookup.is_some())
    }

    /// The values that a statement takes to make this one: itself, unless the statement computes it.
    pub fn inputs(&self, value: usize) -> Vec<usize> {
        self.inline_sql(value)
            .map_or_else(|| vec![value], Sql::names_used)
    }

    /// The expression of a value that is computed where it is used.
    pub fn inline_sql(&self, value: usize) -> Option<&Sql> {
        self.values[value]
            .field
            .sql()
            .filter(|_| !self.is_precomputed(value))
    }

    /// Whether a delete reads the value.
    pub fn feeds_key_or_rank(&self, value: usize) -> bool {
        let feeds = |&part: &usize| {
            part == value
                || self.values[part]
                    .field
                    .sql()
                    .is_some_and(|sql| sql.names_used().contains(&value))
        };
        self.key
            .values
            .iter()
            .chain(&self.newest_by.values)
            .any(feeds)
    }

    /// Whether the value may never be null or absent.
    pub fn is_guarding(&self, value: usize) -> bool {
        self.is_key_or_rank(value) || self.once_per.values.contains(&value)
    }

    /// `sources` is `None` when they could not be read, and nothing can be checked against them.
    pub(super) fn read(setting: Setting, sources: Option<&[Source]>) -> Option<Self> {
        let section = setting.section::<keys::Handler>()?;
        let entries = section.or("values", Vec::new(), Setting::entries)?;
        let value_names: Vec<&str> = entries.iter().map(|entry| entry.key).collect();
        let has_all_columns = section.get("columns").is_some();
        let names = |key| match has_all_columns {
            // They then name fields, and are read with `columns`.
            true => Some(Names::default()),
            false => section.or(key, Names::default(), |list| {
                Names::read(list, &value_names)
            }),
        };

        let name = section.require("name", "balance").and_then(Setting::name);
        let types = section.or("types", Vec::new(), |types| types.list(Setting::text));
        let when = section.optional("when", Condition::read);
        let mut values = all(entries
            .iter()
            .map(|&entry| Value::read(entry, &value_names)));
        let for_each = section.optional("for_each", Field::read);
        let guard = section.optional("guard", Setting::name);
        let key = names("key");
        let newest_by = names("newest_by");
        let once_per = names("once_per");
        let ranks = section.or("ranks", Ranks::PerRow, Setting::word);
        let soft_delete = section.optional("soft_delete", Setting::text);
        let fold = section.or("fold", false, Setting::flag);
        let max_age = section.optional("max_age", Setting::duration);
        let awaits_backfill = section.or("starts", false, |starts| {
            starts.parsed("the word after_backfill", |word| {
                (word == "after_backfill").then_some(true)
            })
        });
        let delete_when = section.optional("delete_when", DeleteWhen::read);
        let action = Action::read(section, &value_names, values.as_mut());
        let sources = sources?;
        let chosen = section.or("sources", (0..sources.len()).collect(), |list| {
            list.list(|item| {
                find(
                    item,
                    "source",
                    &sources
                        .iter()
                        .map(|source| source.name.as_str())
                        .collect::<Vec<_>>(),
                )
            })
        });

        let (action, action_line) = action?;
        let chosen = chosen?;
        let is_feed = |&source: &usize| sources[source].format == Format::Debezium;
        let reads_changes = chosen.iter().any(is_feed);
        let follows_changes = chosen.iter().all(is_feed);
        let mut handler = Self {
            reads_changes,
            name: name?,
            types: types?,
            sources: chosen,
            when: when?,
            for_each: for_each?,
            guard: guard?,
            ranks: ranks?,
            soft_delete: soft_delete?,
            merges: false,
            fold: fold?,
            values: values?,
            all_columns: AllColumns::default(),
            key: key?,
            newest_by: newest_by?,
            once_per: once_per?,
            max_age: max_age?,
            awaits_backfill: awaits_backfill?,
            delete_when: delete_when?,
            action,
            action_line,
            line: setting.line,
        };
        handler.merges = handler.has_merge_settings();
        if has_all_columns {
            handler.take_all_columns(section, sources)?;
        } else if let Some(tables) = section.get("tables") {
            return tables.refuse(
                "`tables` goes with `columns: all`",
                "add that, or remove this",
            );
        } else if follows_changes && handler.action.mode().is_some() {
            handler.follow_changes();
        }
        let line_of = |key: &str| {
            section
                .get(key)
                .map_or(setting.line, |setting| setting.line)
        };
        let mut problems = handler_rules::problems(&handler, sources, line_of);
        problems.extend(merge_rules::problems(&handler, |key| {
            Some(section.get(key)?.line)
        }));
        for Problem { line, cause, fix } in problems {
            setting.at(line).refuse::<()>(cause, fix);
        }
        Some(handler)
    }
}

fn find(item: Setting, what: &str, known: &[&str]) -> Option<usize> {
    let name = item.text()?;
    let cause = format!("there is no {what} named `{}`", item.written());
    known
        .iter()
        .position(|known| *known == name)
        .or_else(|| item.refuse(cause, suggest(&name, known.iter().copied())))
}

impl Names {
    fn read(setting: Setting, known: &[&str]) -> Option<Self> {
        let values = setting.list(|item| find(item, "value", known))?;
        match values
            .iter()
            .enumerate()
            .find(|(place, value)| values[..*place].contains(value))
        {
            Some((_, &twice)) => setting.refuse(
                format!("`{}` names `{}` twice", setting.key, known[twice]),
                "remove one",
            ),
            None => Some(Self {
                values,
                line: setting.line,
            }),
        }
    }
}

impl DeleteWhen {
    fn read(setting: Setting) -> Option<Self> {
        match setting.content() {
            Content::Scalar { .. } => setting.parsed(
                "the word tombstone, or a condition such as { event.type: Removed }",
                |word| (word == "tombstone").then_some(Self::Tombstone),
            ),
            _ => Condition::read(setting).map(Self::Condition),
        }
    }
}
