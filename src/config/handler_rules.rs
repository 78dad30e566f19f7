//! The rules that tie a handler's settings to each other and to its sources.

use super::{
    Action, Clause, Condition, DeleteWhen, EventPart, Handler, Input, Problem, Selector, Source,
    Test, WhenAbsent, WriteMode,
};

impl Handler {
    /// The types that delete, if `delete_when` asks for nothing else.
    pub fn deleting_types(&self) -> Option<Vec<String>> {
        let Some(DeleteWhen::Condition(condition)) = &self.delete_when else {
            return None;
        };
        let [
            Clause::Tests {
                selector: Selector::Event(EventPart::Type),
                tests,
                ..
            },
        ] = &condition.0[..]
        else {
            return None;
        };
        let [Test::OneOf(deleting)] = &tests[..] else {
            return None;
        };
        Some(
            deleting
                .iter()
                .filter_map(|literal| Some(literal.datum().text().ok()?.into_owned()))
                .collect(),
        )
    }
}

/// `line_of` finds one of the handler's keys.
pub fn problems(
    handler: &Handler,
    sources: &[Source],
    line_of: impl Fn(&str) -> usize,
) -> Vec<Problem> {
    let mut problems = action_problems(handler, &line_of);
    problems.extend((0..handler.values.len()).filter_map(|index| value_problem(handler, index)));
    problems.extend(selector_problems(handler, sources, line_of("types")));
    problems
}

fn action_problems(handler: &Handler, line_of: &impl Fn(&str) -> usize) -> Vec<Problem> {
    let mode = handler.action.mode();
    let has_key = !handler.key.values.is_empty();
    let has_rank = !handler.newest_by.values.is_empty();
    let needs_key = mode
        .map(WriteMode::name)
        .or(has_rank.then_some("newest_by"))
        .filter(|_| !has_key);
    let judges_by_key = has_rank || handler.delete_when.is_some();
    let rules = [
        needs_key.map(|key| {
            (
                key,
                format!("`{key}` needs a key"),
                "add `key: [id]`, naming the values that identify a row",
            )
        }),
        (mode.is_none()
            && handler.delete_when.is_some()
            && !matches!(handler.action, Action::Mirror(_)))
        .then(|| {
            (
                "delete_when",
                "`delete_when` needs `upsert`, `update` or `replace`".into(),
                "write the DELETE in a handler of its own, with `when`",
            )
        }),
        handler
            .deleting_types()
            .filter(|_| !handler.types.is_empty())
            .and_then(|types| types.into_iter().find(|kind| !handler.types.contains(kind)))
            .map(|kind| {
                (
                    "delete_when",
                    format!(
                        "`delete_when` names `{kind}`, which is not among this handler's `types`"
                    ),
                    "correct it, or add it to `types`",
                )
            }),
        (mode == Some(WriteMode::Replace) && handler.for_each.is_none()).then(|| {
            (
                "replace",
                "`replace` needs the list of child rows".into(),
                "add `for_each: $.lines`",
            )
        }),
        (handler.guard.is_some() && !has_rank).then(|| {
            (
                "guard",
                "`guard` shares a rank, and this handler has none".into(),
                "add `key` and `newest_by`",
            )
        }),
        (has_key
            && judges_by_key
            && handler
                .key
                .values
                .iter()
                .all(|&value| handler.reads_item(value)))
        .then(|| {
            (
                "key",
                "an event is judged once, and every part of this key differs by item".into(),
                "add the parent's id to the key",
            )
        }),
    ];
    rules
        .into_iter()
        .flatten()
        .map(|(key, cause, fix)| Problem::new(line_of(key), cause, fix))
        .collect()
}

fn value_problem(handler: &Handler, index: usize) -> Option<Problem> {
    let value = &handler.values[index];
    let mode = handler.action.mode();
    let field = &value.field;
    let is_guarding = handler.is_guarding(index);
    let is_key = handler.key.values.contains(&index);
    let is_computed =
        |value: usize| matches!(handler.values[value].field.input, Input::Computed(_));
    let (cause, fix) = match (&field.input, &field.when_absent) {
        (_, WhenAbsent::Null) if is_guarding => (
            "is a key or a rank and cannot be optional",
            "remove `optional`, or give it a `default`",
        ),
        (_, WhenAbsent::Keep)
            if is_guarding
                || !value.store
                || !matches!(mode, Some(WriteMode::Upsert | WriteMode::Update)) =>
        {
            (
                "has no stored value to keep",
                "use `absent: keep` only on a column of an upsert or an update that is no key or rank",
            )
        }
        (Input::Computed(sql), _)
            if is_guarding
                && sql
                    .names_used()
                    .into_iter()
                    .any(|input| handler.reads_item(input)) =>
        {
            (
                "is a key or a rank that is computed from an item",
                "select it, or use a citext or generated column",
            )
        }
        (Input::Computed(sql), _) if sql.names_used().into_iter().any(is_computed) => (
            "is computed from a value that is computed too",
            "write that expression out",
        ),
        _ if is_key && !value.store && mode.is_some() => (
            "is part of the key, so it must be a column",
            "remove `store: false`",
        ),
        _ if handler.reads_item(index) && handler.for_each.is_none() => (
            "reads an item, and there is no list",
            "add `for_each: $.lines`",
        ),
        _ if handler.reads_item(index)
            && is_guarding
            && (!is_key
                || mode == Some(WriteMode::Replace)
                || handler.newest_by.values.contains(&index)
                || handler.once_per.values.contains(&index)) =>
        {
            (
                "differs by item, and this judges the event as a whole",
                "select it from the event; the key of `replace` is the parent's",
            )
        }
        (Input::Selected(Selector::Body(_)), WhenAbsent::Fail)
            if handler.feeds_key_or_rank(index)
                && matches!(handler.delete_when, Some(DeleteWhen::Tombstone)) =>
        {
            (
                "is read from the body, which a tombstone does not have",
                "select it from key, a header, kafka.offset or kafka.timestamp",
            )
        }
        _ if value.type_name.is_none()
            && !matches!(field.input, Input::Computed(_))
            && matches!(handler.action, Action::BatchSql(_))
            && handler.newest_by.values.contains(&index)
            && field.own_type().is_none() =>
        {
            (
                "is a rank, and `batch_sql` gives it no type",
                "add `type: bigint`, `type: timestamptz`, or whichever it is",
            )
        }
        _ => return None,
    };
    Some(Problem::new(
        field.line,
        format!("`{}` {cause}", value.name),
        fix,
    ))
}

/// Refuses a handler that reads `event.tenant`, say, from a source that does not define it.
fn selector_problems(handler: &Handler, sources: &[Source], types_line: usize) -> Vec<Problem> {
    let mut of_event: Vec<(&Selector, usize)> =
        handler.when.iter().flat_map(Condition::selectors).collect();
    if let Some(DeleteWhen::Condition(condition)) = &handler.delete_when {
        of_event.extend(condition.selectors());
    }
    of_event.extend(
        handler
            .for_each
            .iter()
            .filter_map(|field| Some((field.selector()?, field.line))),
    );
    let about_item = of_event
        .iter()
        .filter(|(selector, _)| matches!(selector, Selector::Item(_)));
    let mut problems: Vec<Problem> = about_item
        .map(|(selector, line)| {
            Problem::new(
                *line,
                format!("{selector} is only known to `values`"),
                "select from the event",
            )
        })
        .collect();

    let required = handler
        .values
        .iter()
        .map(|value| &value.field)
        .filter(|field| matches!(field.when_absent, WhenAbsent::Fail));
    of_event.extend(required.filter_map(|field| Some((field.selector()?, field.line))));
    of_event.extend(
        (!handler.types.is_empty()).then_some((&Selector::Event(EventPart::Type), types_line)),
    );
    for (selector, line) in of_event {
        let &Selector::Event(part) = selector else {
            continue;
        };
        for source in handler
            .sources
            .iter()
            .map(|&index| &sources[index])
            .filter(|source| part != EventPart::Id && source.event.part(part).is_none())
        {
            let supply = match part {
                EventPart::Position => "give that source `format: debezium`".to_owned(),
                _ => format!(
                    "add `{}: $.field` under that source's `event`",
                    part.name().trim_start_matches("event.")
                ),
            };
            problems.push(Problem::new(
                line,
                format!(
                    "this needs {selector}, which the source `{}` does not define",
                    source.name
                ),
                format!("{supply}, or limit the handler with `sources`"),
            ));
        }
    }
    problems
}
