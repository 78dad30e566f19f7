//! The rules of `merge`, `ranks`, `soft_delete` and `history`, and which handlers merge together.

use super::{Action, Handler, Merge, Problem, Ranks, Value, WriteMode};

impl Handler {
    pub(super) fn has_merge_settings(&self) -> bool {
        self.ranks == Ranks::PerColumn
            || self.soft_delete.is_some()
            || self.values.iter().any(|value| value.merge != Merge::Newest)
    }

    /// The stored values that are not part of the key, with their indexes.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &Value)> {
        let values = self.values.iter().enumerate();
        values.filter(|(index, value)| value.store && !self.key.values.contains(index))
    }

    /// Whether the ledger must remember which event decided each column.
    pub fn needs_column_ranks(&self) -> bool {
        let has_ranked_column = self.columns().any(|(_, value)| !value.merge.accumulates());
        self.merges && (has_ranked_column || self.delete_when.is_some())
    }

    /// Whether both upsert or update one table by one key, as far as the file shows.
    pub fn writes_same_rows(&self, other: &Self) -> bool {
        self.rows().is_some() && self.rows() == other.rows()
    }

    fn rows(&self) -> Option<(String, Vec<&str>)> {
        let table = self.action.table().filter(|_| self.writes_by_key())?;
        let mut key: Vec<&str> = self
            .key
            .values
            .iter()
            .map(|&value| &*self.values[value].name)
            .collect();
        key.sort_unstable();
        // Postgres folds what is not in quotes.
        let fold = |(place, part): (usize, &str)| match place % 2 {
            0 => part.to_ascii_lowercase(),
            _ => part.to_owned(),
        };
        Some((table.split('"').enumerate().map(fold).collect(), key))
    }

    fn writes_by_key(&self) -> bool {
        matches!(
            self.action.mode(),
            Some(WriteMode::Upsert | WriteMode::Update)
        )
    }
}

/// A row whose columns are ranked in the ledger must be written by no handler that passes it by.
pub fn spread(handlers: &mut [Handler]) -> Vec<Problem> {
    let joins = |handler: &Handler| {
        let mut others = handlers.iter();
        others.any(|other| other.needs_column_ranks() && other.writes_same_rows(handler))
    };
    let joining: Vec<bool> = handlers.iter().map(joins).collect();
    let mut problems = Vec::new();
    for (handler, joins) in handlers.iter_mut().zip(joining) {
        if joins && !handler.merges {
            handler.merges = true;
            problems.extend(of_merging(handler));
        }
    }
    problems
}

/// `line_of` finds one of the handler's keys, if it is there.
pub fn problems(handler: &Handler, line_of: impl Fn(&str) -> Option<usize>) -> Vec<Problem> {
    let mut problems: Vec<Problem> = (0..handler.values.len())
        .filter_map(|index| of_value(handler, index))
        .collect();
    let mut refuse = |key: &str, cause: &str, fix: &str| {
        problems.push(Problem::new(
            line_of(key).unwrap_or(handler.line),
            cause,
            fix,
        ));
    };
    let has_rank = !handler.newest_by.values.is_empty();
    if handler.ranks == Ranks::PerColumn && !handler.writes_by_key() {
        refuse(
            "ranks",
            "`ranks: per_column` needs `upsert` or `update`",
            "remove it",
        );
    } else if handler.ranks == Ranks::PerColumn && !has_rank {
        refuse(
            "ranks",
            "`ranks: per_column` needs a rank",
            "add `newest_by: [version]`",
        );
    }
    if let Some(column) = &handler.soft_delete {
        if !handler.writes_by_key() {
            refuse(
                "soft_delete",
                "`soft_delete` needs `upsert` or `update`",
                "remove it",
            );
        }
        if handler.columns().any(|(_, value)| value.name == *column) {
            let cause = format!("`soft_delete` sets `{column}`, and so does a value");
            refuse("soft_delete", &cause, "remove the value");
        }
    }
    match &handler.action {
        Action::History { until, .. } => {
            let start = handler
                .newest_by
                .values
                .first()
                .map(|&value| &handler.values[value]);
            if !start.is_some_and(|start| start.store) {
                refuse(
                    "newest_by",
                    "`history` needs a column for the start of each version",
                    "make that value the first of `newest_by`, without `store: false`",
                );
            }
            if handler
                .newest_by
                .values
                .iter()
                .any(|value| handler.key.values.contains(value))
            {
                refuse(
                    "key",
                    "the key of `history` is that of all its versions",
                    "take the start out of `key`",
                );
            }
            if handler.columns().any(|(_, value)| value.name == *until) {
                let cause = format!("`history` sets `{until}`, and so does a value");
                refuse("until", &cause, "remove the value");
            }
            if handler.guard.is_some() {
                refuse(
                    "guard",
                    "the handlers of one `history` share their ranks already",
                    "remove `guard`",
                );
            }
            problems.extend(of_merging(handler));
        }
        _ if line_of("until").is_some() => refuse("until", "`until` needs `history`", "remove it"),
        _ => {}
    }
    if handler.merges && handler.writes_by_key() {
        problems.extend(of_merging(handler));
    }
    problems
}

/// What a handler that merges or keeps a history cannot do.
fn of_merging(handler: &Handler) -> Option<Problem> {
    let name = &handler.name;
    if handler.reads_changes {
        return Some(Problem::new(
            handler.line,
            format!(
                "`{name}` merges its rows or keeps their history, and a change feed may leave out the values and ranks that this needs"
            ),
            "mirror the feed into a table of its own, or limit the handler with `sources`",
        ));
    }
    let is_keyed_by_item = handler
        .key
        .values
        .iter()
        .any(|&value| handler.reads_item(value));
    (is_keyed_by_item && handler.delete_when.is_some()).then(|| {
        Problem::new(
            handler.line,
            format!("`{name}` ranks each element by itself, and its `delete_when` names no element"),
            "delete each row by its whole key in another handler, or give the parent a `soft_delete`",
        )
    })
}

fn of_value(handler: &Handler, index: usize) -> Option<Problem> {
    let value = &handler.values[index];
    if value.merge == Merge::Newest {
        return None;
    }
    let (cause, fix) = if !handler.writes_by_key() {
        ("needs `upsert` or `update`", "remove `merge`")
    } else if !value.store {
        ("feeds no column", "remove `merge`, or `store: false`")
    } else if handler.is_key_or_rank(index) {
        (
            "is a key or a rank",
            "remove `merge`, or select the field again for another column",
        )
    } else {
        return None;
    };
    let cause = format!(
        "`{}` has `merge: {}`, and {cause}",
        value.name,
        value.merge.name()
    );
    Some(Problem::new(value.field.line, cause, fix))
}
