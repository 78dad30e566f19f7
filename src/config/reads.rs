//! What a pipeline reads from each source's records.

use super::{
    Action, Clause, Condition, DeleteWhen, EventPart, Field, Handler, Literal, Pipeline, Selector,
    Test, WhenAbsent,
};

/// One use of a selector.
pub struct Read<'a> {
    pub selector: &'a Selector,
    pub line: usize,
    /// Whether a record can do without it.
    pub is_optional: bool,
    pub user: User<'a>,
}

/// The setting that uses a selector.
pub enum User<'a> {
    Envelope(&'a Field),
    /// By the indexes of the handler and of its value.
    Value(&'a Field, usize, usize),
    /// With something that it is compared with.
    Condition(Option<&'a Literal>),
    Other,
}

fn of_field<'a>(field: &'a Field, user: User<'a>) -> Option<Read<'a>> {
    Some(Read {
        selector: field.selector()?,
        line: field.line,
        is_optional: !matches!(field.when_absent, WhenAbsent::Fail),
        user,
    })
}

fn of_condition<'a>(condition: &'a Condition, reads: &mut Vec<Read<'a>>) {
    for clause in &condition.0 {
        match clause {
            Clause::Any(conditions) => {
                for condition in conditions {
                    of_condition(condition, reads);
                }
            }
            Clause::Tests {
                selector,
                tests,
                line,
            } => {
                let operand = tests.iter().find_map(|test| match test {
                    Test::OneOf(values) | Test::NoneOf(values) => values.first(),
                    Test::Bound(_, limit) => Some(limit),
                    Test::Exists(_) => None,
                });
                reads.push(Read {
                    selector,
                    line: *line,
                    is_optional: operand.is_none(),
                    user: User::Condition(operand),
                });
            }
        }
    }
}

impl Pipeline {
    pub fn reads_whole_key(&self, source: usize) -> bool {
        let reads =
            |handler: &Handler| handler.reads_whole_key() && handler.sources.contains(&source);
        self.handlers.iter().any(reads)
    }

    pub fn reads(&self, source: usize) -> Vec<Read<'_>> {
        let event = &self.sources[source].event;
        let line = self.sources[source].line;
        let may_lack = |field: &Field| {
            [EventPart::Correlation, EventPart::Causation]
                .iter()
                .any(|&part| event.part(part).is_some_and(|own| std::ptr::eq(own, field)))
        };
        let of_envelope = |field| {
            of_field(field, User::Envelope(field)).map(|read| Read {
                is_optional: read.is_optional || may_lack(field),
                ..read
            })
        };
        let mut reads: Vec<Read> = event.fields().filter_map(of_envelope).collect();
        reads.extend(event.compare.iter().map(|selector| Read {
            selector,
            line,
            is_optional: true,
            user: User::Other,
        }));
        for (index, handler) in self
            .handlers
            .iter()
            .enumerate()
            .filter(|(_, handler)| handler.sources.contains(&source))
        {
            if let Some(condition) = &handler.when {
                of_condition(condition, &mut reads);
            }
            if let Some(DeleteWhen::Condition(condition)) = &handler.delete_when {
                of_condition(condition, &mut reads);
            }
            reads.extend(
                handler
                    .for_each
                    .iter()
                    .chain(handler.all_columns.fields())
                    .filter_map(|field| of_field(field, User::Other)),
            );
            // A Rust handler takes whatever the body has.
            let is_own =
                |value: usize| !matches!(&handler.action, Action::Rust(call) if call.body == value);
            let values = handler
                .values
                .iter()
                .enumerate()
                .filter(|&(value, _)| is_own(value));
            reads.extend(values.filter_map(|(value, own)| {
                of_field(&own.field, User::Value(&own.field, index, value))
            }));
        }
        reads
    }
}
