//! What a handler of a change feed need not say: how it ranks, and when it deletes.

use super::{
    Clause, Condition, DeleteWhen, Envelope, EventPart, Handler, Literal, Names, Segment, Selector,
    Test, Value, WhenAbsent, WriteMode,
};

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

    pub(super) fn add_value(&mut self, name: &str, selector: Selector) -> usize {
        self.values.push(Value {
            name: name.to_owned(),
            ..Value::selected(selector, WhenAbsent::Fail, self.line)
        });
        self.values.len() - 1
    }

    /// For a handler that writes rows by their key, and whose sources are all Debezium's.
    pub(super) fn follow_changes(&mut self) {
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
}
