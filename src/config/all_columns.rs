//! `columns: all`: a handler that writes each field of an event to the column of its name.

use super::reader::{Section, Setting};
use super::words::Tables;
use super::{
    Action, DeleteWhen, Field, Format, Handler, Input, Literal, Merge, Names, OriginPart, Segment,
    Selector, Source, Value, WhenAbsent, WriteMode,
};

/// The places of a mirror's values. The row's key is filled in once its table is known.
pub const MIRROR_ROW: usize = 1;
/// Stands for the name of the table, where a mirror has only one.
pub const MIRROR_ONLY_TABLE: &str = "one";

#[derive(Clone, Debug, Default)]
pub struct AllColumns {
    /// The handler's `values`: columns that are not read as the rest are, and fields to leave out.
    pub overrides: Vec<Value>,
    /// Empty if the table's primary key decides.
    pub key: Vec<String>,
    /// The table's name within its schema. Empty unless it has a placeholder.
    pub template: Vec<NamePart>,
    /// `insert`, and not `upsert`.
    pub appends: bool,
    pub tables: Tables,
}

#[derive(Clone, Debug)]
pub enum NamePart {
    Text(String),
    /// `{SELECTOR}`, or `{SELECTOR|folded}`: in lower case, with `_` for each dot.
    Selected {
        field: Field,
        is_folded: bool,
    },
}

impl AllColumns {
    pub fn placeholders(&self) -> impl Iterator<Item = &Field> {
        self.template.iter().filter_map(|part| match part {
            NamePart::Selected { field, .. } => Some(field),
            NamePart::Text(_) => None,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        let overrides = self.overrides.iter().map(|value| &value.field);
        self.placeholders().chain(overrides)
    }

    /// Whether all the records of a topic go to one table.
    pub fn has_one_table_per_topic(&self) -> bool {
        let topic = Selector::Origin(OriginPart::Topic);
        self.placeholders()
            .all(|field| field.selector() == Some(&topic))
    }
}

impl Handler {
    /// Whether it deletes the row that a tombstone's key names, with no selector for that.
    pub fn reads_whole_key(&self) -> bool {
        matches!(self.action, Action::Mirror(_))
            && matches!(self.delete_when, Some(DeleteWhen::Tombstone))
    }

    pub(super) fn take_all_columns(&mut self, section: Section, sources: &[Source]) -> Option<()> {
        let columns = section.get("columns")?;
        columns.choice(&["all"], |word| (word == "all").then_some(()))?;
        let formats: Vec<Format> = self
            .sources
            .iter()
            .map(|&index| sources[index].format)
            .collect();
        self.refuse_unsuited(section, &formats)?;
        let (table, appends) = match &self.action {
            Action::Write {
                mode: WriteMode::Upsert,
                table,
            } => (table.clone(), false),
            Action::Insert(table) if !self.reads_changes => (table.clone(), true),
            _ => {
                return columns.refuse(
                    "`columns: all` goes with `upsert`, or with `insert` for events that are no changes",
                    "use one of those, or list `values`",
                );
            }
        };
        let target = columns.at(self.action_line);
        let (table, template) = self.read_target(target, table)?;
        self.all_columns = AllColumns {
            overrides: std::mem::take(&mut self.values),
            key: section.or("key", Vec::new(), |key| key.list(Setting::text))?,
            template,
            appends,
            tables: section.or("tables", Tables::Manual, |tables| {
                read_tables(tables, &formats)
            })?,
        };
        self.refuse_computed_overrides(columns)?;
        self.add_key(&table);
        self.action = Action::Mirror(table);
        if self.reads_changes {
            self.follow_changes();
        } else if let Some(list) = section.get("newest_by") {
            self.newest_by = Names {
                values: list.list(|name| Some(self.add_rank(name.text()?, name.line)))?,
                line: list.line,
            };
        }
        Some(())
    }

    fn refuse_unsuited(&self, section: Section, formats: &[Format]) -> Option<()> {
        let columns = section.get("columns")?;
        if self.reads_changes && formats.iter().any(|&format| format != Format::Debezium) {
            return columns.refuse(
                "`columns: all` cannot take a change feed and other events at once",
                "make two handlers, each with its `sources`",
            );
        }
        if let Some(format) = formats
            .iter()
            .find(|own| matches!(own, Format::Text | Format::Bytes))
        {
            let cause = format!("a body of `format: {}` has no fields", format.name());
            return columns.refuse(cause, "list `values`, or limit the handler with `sources`");
        }
        let (keys, what): (&[&str], _) = match self.action {
            _ if self.reads_changes => (&["newest_by", "delete_when"], " on a change feed"),
            Action::Insert(_) => (&["key", "newest_by", "delete_when"], " and `insert`"),
            _ => (&[], ""),
        };
        let unsuited = ["for_each", "once_per"].iter().chain(keys);
        match unsuited.filter_map(|key| section.get(key)).next() {
            Some(setting) => setting.refuse(
                format!("`{}` does not go with `columns: all`{what}", setting.key),
                "remove it, or list every value",
            ),
            None => Some(()),
        }
    }

    /// One with placeholders becomes `schema.*`.
    fn read_target(&self, target: Setting, table: String) -> Option<(String, Vec<NamePart>)> {
        if !table.contains('{') {
            if let Some(schema) = table.strip_suffix(".*").filter(|_| !self.reads_changes) {
                return target.refuse(
                    "only a change feed says which table an event is from",
                    format!("write \"{schema}.{{kafka.topic}}\""),
                );
            }
            return Some((table, Vec::new()));
        }
        let Some((schema, name)) = table
            .split_once('.')
            .filter(|(schema, _)| !schema.contains('{'))
        else {
            return target.refuse(
                "an event may choose its table, but not the schema",
                "name the schema first, as in \"raw.{kafka.topic}\"",
            );
        };
        let template = read_template(target, name)?;
        let is_in_every_record = |part: &NamePart| match part {
            NamePart::Selected { field, .. } => match field.selector() {
                Some(Selector::Body(_)) => false,
                Some(Selector::Event(_)) => !self.reads_changes,
                _ => true,
            },
            NamePart::Text(_) => true,
        };
        let has_bare_deletes =
            self.reads_changes || matches!(self.delete_when, Some(DeleteWhen::Tombstone));
        if has_bare_deletes && !template.iter().all(is_in_every_record) {
            return target.refuse(
                "a delete would not say which table it is for",
                "choose the table by kafka.topic, a header or the key",
            );
        }
        Some((format!("{schema}.*"), template))
    }

    fn refuse_computed_overrides(&self, columns: Setting) -> Option<()> {
        let is_computed = |value: &&Value| {
            value.field.sql().is_some()
                || value.merge != Merge::Newest
                || matches!(value.field.selector(), Some(Selector::Item(_)))
        };
        match self.all_columns.overrides.iter().find(is_computed) {
            Some(value) => columns.at(value.field.line).refuse(
                format!(
                    "beside `columns: all`, `{}` can only be selected, or a constant",
                    value.name
                ),
                "use a generated column, or list every value",
            ),
            None => Some(()),
        }
    }

    /// Only where an event chooses the table does that tell two rows apart.
    fn add_key(&mut self, table: &str) {
        let name = self.add_value("table", Selector::Header("debezium.table".into()));
        let row = self.add_value("row", Selector::Body(Vec::new()));
        let mut fix = |value: usize, text| {
            self.values[value].field.input = Input::Constant(Literal::text(text))
        };
        fix(row, "");
        if !table.ends_with(".*") {
            fix(name, MIRROR_ONLY_TABLE);
        } else if !self.all_columns.template.is_empty() {
            fix(name, "");
        }
        self.key = Names {
            values: vec![name, row],
            line: self.line,
        };
    }

    /// The value of that name, or else the field.
    fn add_rank(&mut self, name: String, line: usize) -> usize {
        let mut overrides = self.all_columns.overrides.iter();
        let value = overrides.find(|own| own.name == name).cloned();
        let field = Selector::Body(vec![Segment::Member(name.clone())]);
        self.values.push(value.unwrap_or(Value {
            name,
            ..Value::selected(field, WhenAbsent::Fail, line)
        }));
        self.values.len() - 1
    }
}

fn read_tables(setting: Setting, formats: &[Format]) -> Option<Tables> {
    let tables = setting.word()?;
    match formats.iter().find(|format| !format.may_have_schema()) {
        Some(format) if tables != Tables::Manual => setting.refuse(
            format!(
                "`format: {}` has no schema to take the columns' types from",
                format.name()
            ),
            "remove `tables`; a failure then shows the statement to run",
        ),
        _ => Some(tables),
    }
}

fn read_template(target: Setting, mut rest: &str) -> Option<Vec<NamePart>> {
    let mut parts = Vec::new();
    while let Some((text, tail)) = rest.split_once('{') {
        let placeholder = tail.split_once('}').and_then(|(inner, tail)| {
            let unfolded = inner.strip_suffix("|folded");
            let selector = Selector::parse(unfolded.unwrap_or(inner)).ok()?;
            let is_name = !matches!(selector, Selector::Item(_));
            is_name.then_some((selector, unfolded.is_some(), tail))
        });
        let Some((selector, is_folded, tail)) = placeholder else {
            return target.refuse(
                "the table's name has a brace, and no selector in it",
                "write {kafka.topic}, {event.type} or {$.field}",
            );
        };
        let field = Value::selected(selector, WhenAbsent::Fail, target.line).field;
        parts.push(NamePart::Text(text.to_owned()));
        parts.push(NamePart::Selected { field, is_folded });
        rest = tail;
    }
    parts.push(NamePart::Text(rest.to_owned()));
    Some(parts)
}
