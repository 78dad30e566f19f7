//! The rules that tie a handler's settings to each other and to its sources.

use super::{
    Action, Clause, Condition, DeleteWhen, EventPart, Handler, Problem, Selector, Source, Sql,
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
    let deletes = handler.delete_when.is_some();
    let mut problems = Vec::new();
    let mut refuse = |key: &str, cause: &str, fix: &str| {
        problems.push(Problem::new(line_of(key), cause, fix));
    };

    let needs_key = mode
        .map(WriteMode::name)
        .or(has_rank.then_some("newest_by"));
    if !has_key && let Some(setting) = needs_key {
        refuse(
            setting,
            &format!("`{setting}` needs a key"),
            "add `key: [id]`, naming the values that identify a row",
        );
    }
    let can_delete =
        mode.is_some() || matches!(handler.action, Action::Mirror(_) | Action::History { .. });
    if deletes && !can_delete {
        refuse(
            "delete_when",
            "`delete_when` needs `upsert`, `update`, `replace` or `history`",
            "write the DELETE in a handler of its own, with `when`",
        );
    }
    let deleting = handler.deleting_types().unwrap_or_default();
    if !handler.types.is_empty()
        && let Some(kind) = deleting.iter().find(|kind| !handler.types.contains(kind))
    {
        refuse(
            "delete_when",
            &format!("`delete_when` names `{kind}`, which is not among this handler's `types`"),
            "correct it, or add it to `types`",
        );
    }
    if mode == Some(WriteMode::Replace) && handler.for_each.is_none() {
        refuse(
            "replace",
            "`replace` needs the list of child rows",
            "add `for_each: $.lines`",
        );
    }
    if handler.fold && mode.is_none() {
        refuse(
            "fold",
            "`fold` needs `upsert`, `update` or `replace`, with `values`",
            "remove it",
        );
    }
    if handler.guard.is_some() && !has_rank {
        refuse(
            "guard",
            "`guard` shares a rank, and this handler has none",
            "add `key` and `newest_by`",
        );
    }
    let key = &handler.key.values;
    let is_keyed_by_item = has_key && key.iter().all(|&value| handler.reads_item(value));
    let judges_items = handler.merges || matches!(handler.action, Action::History { .. });
    if is_keyed_by_item && (has_rank || deletes) && !judges_items {
        refuse(
            "key",
            "an event is judged once, and every part of this key differs by item",
            "add the parent's id to the key",
        );
    }
    problems
}

/// The first rule that one of the handler's values breaks.
fn value_problem(handler: &Handler, index: usize) -> Option<Problem> {
    let value = &handler.values[index];
    let field = &value.field;
    let mode = handler.action.mode();
    let is_guarding = handler.is_guarding(index);
    let is_key = handler.key.values.contains(&index);
    let is_rank = handler.newest_by.values.contains(&index);
    let reads_item = handler.reads_item(index);
    let inputs = field.sql().map(Sql::names_used).unwrap_or_default();
    let refuse = |cause: &str, fix: &str| {
        let cause = format!("`{}` {cause}", value.name);
        Some(Problem::new(field.line, cause, fix))
    };

    if matches!(field.when_absent, WhenAbsent::Null) && is_guarding {
        return refuse(
            "is a key or a rank and cannot be optional",
            "remove `optional`, or give it a `default`",
        );
    }
    let updates_row = matches!(mode, Some(WriteMode::Upsert | WriteMode::Update));
    let users = || {
        let uses_it = |&other: &usize| {
            let sql = handler.values[other].field.sql();
            sql.is_some_and(|sql| sql.names_used().contains(&index))
        };
        (0..handler.values.len()).filter(uses_it)
    };
    let feeds_kept_column = users().next().is_some()
        && users().all(|user| handler.is_precomputed(user) && !handler.is_guarding(user));
    let can_keep = updates_row && (value.store || feeds_kept_column) && !is_guarding;
    if matches!(field.when_absent, WhenAbsent::Keep) && !can_keep {
        return refuse(
            "has no stored value to keep",
            "use `absent: keep` only on a column of an upsert or an update that is no key or rank",
        );
    }
    if is_guarding
        && value.lookup.is_none()
        && inputs.iter().any(|&input| handler.reads_item(input))
    {
        return refuse(
            "is a key or a rank that is computed from an item",
            "select it, or use a citext or generated column",
        );
    }
    let is_computed = |&input: &usize| handler.values[input].field.sql().is_some();
    if inputs.iter().any(is_computed) {
        return refuse(
            "is computed from a value that is computed too",
            "write that expression out",
        );
    }
    if is_key
        && !value.store
        && (mode.is_some() || matches!(handler.action, Action::History { .. }))
    {
        return refuse(
            "is part of the key, so it must be a column",
            "remove `store: false`",
        );
    }
    if reads_item && handler.for_each.is_none() {
        return refuse(
            "reads an item, and there is no list",
            "add `for_each: $.lines`",
        );
    }
    let is_business_key = handler.once_per.values.contains(&index);
    let judges_list = mode == Some(WriteMode::Replace) && (is_key || is_business_key);
    if reads_item && (judges_list || is_rank) {
        return refuse(
            "differs by item, and this judges the event as a whole",
            "select it from the event; the key of `replace` is the parent's",
        );
    }
    let needs_body = matches!(field.selector(), Some(Selector::Body(_)))
        && matches!(field.when_absent, WhenAbsent::Fail);
    let takes_tombstones = matches!(handler.delete_when, Some(DeleteWhen::Tombstone));
    if needs_body && takes_tombstones && handler.feeds_key_or_rank(index) {
        return refuse(
            "is read from the body, which a tombstone does not have",
            "select it from key, a header, kafka.offset or kafka.timestamp",
        );
    }
    let has_type = value.type_name.is_some() || field.sql().is_some() || field.own_type().is_some();
    if is_rank && !has_type && matches!(handler.action, Action::BatchSql(_)) {
        return refuse(
            "is a rank, and `batch_sql` gives it no type",
            "add `type: bigint`, `type: timestamptz`, or whichever it is",
        );
    }
    None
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
        .chain(handler.all_columns.fields())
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
