//! What a pipeline reads from each source's records, and the rules that follow from it.

use super::{
    Action, Clause, Condition, DeleteWhen, EventPart, Field, Literal, Pipeline, Problem, Segment,
    Selector, Test, WhenAbsent,
};

/// One use of a selector.
pub struct Read<'a> {
    pub selector: &'a Selector,
    pub line: usize,
    /// Whether a record can do without it.
    pub is_optional: bool,
    pub user: User<'a>,
}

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
            Clause::Any(conditions) => conditions
                .iter()
                .for_each(|condition| of_condition(condition, reads)),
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
            let deleting = if let Some(DeleteWhen::Condition(condition)) = &handler.delete_when {
                Some(condition)
            } else {
                None
            };
            handler
                .when
                .iter()
                .chain(deleting)
                .for_each(|condition| of_condition(condition, &mut reads));
            reads.extend(
                handler
                    .for_each
                    .iter()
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

    pub(super) fn source_problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, source) in self.sources.iter().enumerate() {
            let name = &source.name;
            let is_kafka = !source.topics.is_empty();
            let is_kept = |path: &[Segment]| {
                source
                    .keep
                    .as_ref()
                    .is_none_or(|keep| keep.iter().any(|kept| path.starts_with(kept)))
            };
            for Read {
                selector,
                line,
                is_optional,
                ..
            } in self.reads(index)
            {
                let is_foreign = match selector {
                    Selector::Origin(_) | Selector::Key(_) => !is_kafka,
                    Selector::Header(_) => source.files.is_some() && source.format.is_plain(),
                    Selector::File(_) => source.files.is_none(),
                    _ => false,
                };
                if is_foreign && !is_optional {
                    let cause = format!("the source `{name}` has no {selector}");
                    problems.push(Problem::new(
                        line,
                        cause,
                        "select something else, or limit the handler with `sources`",
                    ));
                } else if matches!(selector, Selector::Body(path) if !is_kept(path)) {
                    let cause =
                        format!("this reads {selector}, which the source `{name}` does not keep");
                    problems.push(Problem::new(line, cause, "add it to that source's `keep`"));
                }
            }
            if source.event.part(EventPart::Time).is_none() && !is_kafka {
                let forgets = self
                    .retention
                    .0
                    .iter()
                    .any(|(kept, _)| kept.follows_progress());
                let expires = source.files.is_some()
                    && self.handlers.iter().any(|handler| {
                        handler.max_age.is_some() && handler.sources.contains(&index)
                    });
                problems.extend(
                    [(forgets, "retention"), (expires, "max_age")].iter().filter(|(is_set, _)| *is_set).map(
                        |(_, key)| {
                            let cause = format!(
                                "`{key}` needs to know how old an event is, and the source `{name}` does not say"
                            );
                            Problem::new(source.line, cause, "add `time: $.field` under its `event`")
                        },
                    ),
                );
            }
        }
        problems
    }
}
