//! What a handler of a change feed need not say: how it ranks, when it deletes, and its columns.

use super::reader::Setting;
use super::{
    Action, Clause, Condition, DeleteWhen, Envelope, EventPart, Handler, Input, Literal, Names,
    Segment, Selector, Test, Value, WhenAbsent, WriteMode,
};

/// The places of a mirror's values. The row's key is filled in once its table is known.
pub const MIRROR_ROW: usize = 1;
/// Stands for the name of the table, where a mirror has only one.
pub const MIRROR_ONLY_TABLE: &str = "one";

impl Envelope {
    /// The member of the body that the selector reads, itself or through a part of the event.
    pub fn column<'a>(&'a self, selector: &'a Selector) -> Option<&'a str> {
        let direct = if let Selector::Event(part) = selector {
            self.part(*part)?.selector()?
        } else {
            selector
        };
        let Selector::Body(path) = direct else {
            return None;
        };
        if let Segment::Member(name) = path.first()? {
            Some(name)
        } else {
            None
        }
    }
}

impl Handler {
    /// Whether its rank is a change feed's own.
    pub fn is_positioned(&self) -> bool {
        let [only] = self.newest_by.values[..] else {
            return false;
        };
        self.values[only].field.selector() == Some(&Selector::Event(EventPart::Position))
    }

    /// Whether the value's column can simply be left alone when the feed does not send it.
    pub fn can_keep(&self, value: usize) -> bool {
        let is_input = self
            .values
            .iter()
            .filter_map(|other| other.field.sql())
            .any(|sql| sql.names_used().contains(&value));
        let is_column = self.values[value].store
            && matches!(
                self.action.mode(),
                Some(WriteMode::Upsert | WriteMode::Update)
            );
        is_column && !is_input && !self.is_guarding(value)
    }

    fn add_value(&mut self, name: &str, selector: Selector) -> usize {
        self.values.push(Value {
            name: name.to_owned(),
            ..Value::selected(selector, WhenAbsent::Fail, self.line)
        });
        self.values.len() - 1
    }

    /// For a handler whose sources are all Debezium's.
    pub(super) fn follow_changes(&mut self) {
        if self.action.mode().is_none() {
            return;
        }
        if self.newest_by.values.is_empty() {
            let position = self.add_value("event.position", Selector::Event(EventPart::Position));
            self.newest_by = Names {
                values: vec![position],
                line: self.line,
            };
        }
        let tests = vec![Test::OneOf(vec![Literal::text("delete")])];
        let is_delete = Clause::Tests {
            selector: Selector::Header("debezium.op".into()),
            tests,
            line: self.line,
        };
        self.delete_when
            .get_or_insert(DeleteWhen::Condition(Condition(vec![is_delete])));
    }

    /// `columns: all`.
    pub(super) fn mirror(&mut self, columns: Setting, follows_changes: bool) -> Option<()> {
        columns.choice(&["all"], |word| (word == "all").then_some(()))?;
        if !follows_changes {
            return columns.refuse(
                "`columns: all` mirrors a change feed",
                "give its sources `format: debezium`, or list `values`",
            );
        }
        let is_bare =
            self.values.is_empty() && self.for_each.is_none() && self.delete_when.is_none();
        let table = match &self.action {
            Action::Write {
                mode: WriteMode::Upsert,
                table,
            } if is_bare => table.clone(),
            _ => {
                return columns.refuse(
                    "`columns: all` goes with `upsert` alone",
                    "remove `values`, `key`, `for_each` and `delete_when`",
                );
            }
        };
        // Only where it chooses the table does the source's name tell two rows apart.
        let name = self.add_value("table", Selector::Header("debezium.table".into()));
        if !table.ends_with(".*") {
            self.values[name].field.input = Input::Constant(Literal::text(MIRROR_ONLY_TABLE));
        }
        let row = self.add_value("row", Selector::Body(Vec::new()));
        self.values[row].field.input = Input::Constant(Literal::text(""));
        self.key = Names {
            values: vec![name, row],
            line: self.line,
        };
        self.follow_changes();
        self.action = Action::Mirror(table);
        Some(())
    }
}
