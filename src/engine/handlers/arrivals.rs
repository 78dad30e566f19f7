//! Keeps a retry from overwriting what later events wrote, for handlers that have no rank.
//!
//! While a pipeline has a failure that could be retried, those handlers note in the guard table
//! which event last wrote each column of each row. With none, they note nothing.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Context, Fault, Task, as_of, due, row_keys};
use crate::config::WriteMode;
use crate::ledger::guards;
use crate::model::key::Key;
use crate::model::outcome::{Effect, Failure, FailureReason};
use crate::model::value::Row;
use crate::plan::{Step, Work};

/// When a task's event first came.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Rises with each event that the ledger sees.
    pub number: i64,
    pub is_retry: bool,
    /// Whether it failed because the row to update was not there.
    pub waits_for_row: bool,
    /// Whether a person means it to apply, even over some later values.
    pub is_forced: bool,
}

/// The arrivals of what was last done to a row. It is stored as JSON.
#[derive(Default, Deserialize, Serialize)]
struct Writes {
    /// By a delete or a `replace`.
    cleared: Option<i64>,
    /// The last two, the later one second.
    upserts: [Option<i64>; 2],
    columns: Vec<(i64, Vec<String>)>,
}

/// What a task does to one row, or to all the rows of a parent.
struct Touch<'a> {
    task: usize,
    key: Key,
    deed: Deed<'a>,
    /// For an item: the key under which its parent's rows are cleared.
    parent: Option<Key>,
}

enum Deed<'a> {
    Clear,
    Upsert(Vec<&'a str>),
    Update(Vec<&'a str>),
}

/// How much of a retry later events have written over.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Overtaken {
    Nothing,
    Part,
    All,
}

impl Overtaken {
    fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Part }
    }

    fn all_if(condition: bool) -> Self {
        if condition { Self::All } else { Self::Nothing }
    }
}

impl Writes {
    fn is_cleared_after(&self, arrival: Arrival) -> bool {
        self.cleared > Some(arrival.number)
    }

    fn overtaking(&self, deed: &Deed, arrival: Arrival) -> Overtaken {
        let [upsert_before, last_upsert] = self.upserts;
        let columns = match deed {
            _ if self.is_cleared_after(arrival) => return Overtaken::All,
            Deed::Clear => return Overtaken::all_if(last_upsert > Some(arrival.number)),
            Deed::Upsert(columns) | Deed::Update(columns) => columns,
        };
        // The upsert that made the row is what an update has waited for, and no rival.
        let is_awaited = arrival.waits_for_row
            && matches!(deed, Deed::Update(_))
            && upsert_before <= Some(arrival.number);
        let awaited = last_upsert.filter(|_| is_awaited);
        let later = || {
            self.columns
                .iter()
                .filter(|(number, _)| *number > arrival.number && Some(*number) != awaited)
        };
        let is_overwritten =
            |column: &&str| later().any(|(_, written)| written.iter().any(|name| name == column));
        columns
            .iter()
            .map(is_overwritten)
            .map(Overtaken::all_if)
            .reduce(Overtaken::and)
            .unwrap_or(Overtaken::Nothing)
    }

    fn note(&mut self, deed: &Deed, number: i64) {
        let (Deed::Upsert(columns) | Deed::Update(columns)) = deed else {
            *self = Self {
                cleared: self.cleared.max(Some(number)),
                ..Self::default()
            };
            return;
        };
        if matches!(deed, Deed::Upsert(_)) && !self.upserts.contains(&Some(number)) {
            self.upserts[0] = self.upserts[0].max(Some(number));
            self.upserts.sort_unstable();
        }
        for (_, earlier) in &mut self.columns {
            earlier.retain(|name| !columns.contains(&name.as_str()));
        }
        self.columns.push((
            number,
            columns.iter().map(|&name| name.to_owned()).collect(),
        ));
        self.columns.retain(|(_, names)| !names.is_empty());
    }
}

pub async fn judge(context: Context<'_>, tasks: &mut [Task<'_>]) -> Result<(), Fault> {
    if tasks.first().is_none_or(|task| task.arrival.is_none()) {
        return Ok(());
    }
    let touches = touches(context, tasks).await?;
    if touches.is_empty() {
        return Ok(());
    }
    let keys = touches
        .iter()
        .flat_map(|touch| std::iter::once(touch.key).chain(touch.parent));
    let stored = guards::lock(context.db, keys.collect::<Vec<_>>().into_iter()).await?;
    let read =
        |(key, texts): (Key, Vec<String>)| Some((key, serde_json::from_str(texts.first()?).ok()?));
    let mut rows: HashMap<Key, Writes> = stored.into_iter().filter_map(read).collect();

    for of_task in touches.chunk_by(|a, b| a.task == b.task) {
        let task = &mut tasks[of_task[0].task];
        let Some(arrival) = task.arrival else {
            continue;
        };
        match arrival.is_retry.then(|| overtaken(&rows, of_task, arrival)) {
            Some(Overtaken::All) => task.effect = Effect::Stale,
            Some(Overtaken::Part) if !arrival.is_forced => return Err(partly_overtaken(task)),
            _ => of_task
                .iter()
                .for_each(|touch| note(&mut rows, touch, arrival.number)),
        }
    }

    let texts: Vec<(Key, String)> = rows
        .iter()
        .map(|(key, writes)| (*key, guards::encode(writes)))
        .collect();
    let chosen: Vec<usize> = touches.iter().map(|touch| touch.task).collect();
    Ok(guards::store(context.db, as_of(context, tasks, &chosen), &texts).await?)
}

fn overtaken(rows: &HashMap<Key, Writes>, touches: &[Touch], arrival: Arrival) -> Overtaken {
    let of_touch = |touch: &Touch| {
        let parent = touch.parent.and_then(|parent| rows.get(&parent));
        match rows.get(&touch.key) {
            _ if parent.is_some_and(|parent| parent.is_cleared_after(arrival)) => Overtaken::All,
            Some(writes) => writes.overtaking(&touch.deed, arrival),
            None => Overtaken::Nothing,
        }
    };
    touches
        .iter()
        .map(of_touch)
        .reduce(Overtaken::and)
        .unwrap_or(Overtaken::Nothing)
}

fn note(rows: &mut HashMap<Key, Writes>, touch: &Touch, number: i64) {
    rows.entry(touch.key).or_default().note(&touch.deed, number);
    if let Some(parent) = touch.parent {
        rows.entry(parent)
            .or_default()
            .note(&Deed::Upsert(Vec::new()), number);
    }
}

fn partly_overtaken(task: &Task) -> Fault {
    let message = "later events have written some of this event's values, and not the others; look at its rows, then \
                   retry it by its id to write them all, or discard it. `newest_by` would settle this by itself";
    let failure = Failure::new(FailureReason::Conflict, message)
        .about("later events")
        .in_handler(task.step.handler);
    Fault::Event {
        culprit: Some(task.event),
        failure: Box::new(failure),
    }
}

/// In the order of their tasks.
async fn touches<'a>(context: Context<'a>, tasks: &[Task<'_>]) -> Result<Vec<Touch<'a>>, Fault> {
    let mut touches = Vec::new();
    for (handler, planned) in context.plan.handlers.iter().enumerate() {
        if !context.plan.writes_unranked(handler) {
            continue;
        }
        let config = &context.pipeline.handlers[handler];
        let chosen = due(tasks, |step| step.handler == handler);
        let is_by_item =
            config.for_each.is_some() && config.action.mode() != Some(WriteMode::Replace);

        let space = row_keys::space(context, handler, &planned.key);
        let event_keys = row_keys::of_events(context, handler, tasks, &chosen).await?;
        let event_keys: HashMap<usize, Key> = chosen
            .iter()
            .copied()
            .zip(event_keys.into_iter().map(|key| key.within(space)))
            .collect();
        for (&task, &key) in event_keys
            .iter()
            .filter(|(task, _)| !is_by_item || tasks[**task].step.deletes)
        {
            touches.push(Touch {
                task,
                key,
                deed: deed(context, tasks[task].step, None),
                parent: None,
            });
        }
        let Some(write) = planned.work.write().filter(|_| is_by_item) else {
            continue;
        };
        let space = row_keys::space(context, handler, &write.keys.of_row);
        for item in row_keys::of_items(context, handler, &write.keys.of_row, tasks, &chosen).await?
        {
            let step = tasks[item.task].step;
            let key = item.key.within(space);
            let parent = event_keys
                .get(&item.task)
                .copied()
                .filter(|parent| *parent != key);
            touches.push(Touch {
                task: item.task,
                key,
                deed: deed(context, step, step.items.get(item.place)),
                parent,
            });
        }
    }
    touches.sort_by_key(|touch| touch.task);
    Ok(touches)
}

fn deed<'a>(context: Context<'a>, step: &Step, item: Option<&Row>) -> Deed<'a> {
    let handler = &context.pipeline.handlers[step.handler];
    let is_written = |&value: &usize| {
        let is_kept = step.cell(item, Row::kept_flag(value)).is_some();
        handler.values[value].store && !handler.key.values.contains(&value) && !is_kept
    };
    let columns = || {
        (0..handler.values.len())
            .filter(is_written)
            .map(|value| handler.values[value].name.as_str())
    };
    match handler.action.mode() {
        _ if let Work::Mirror(mirror) = &context.plan.handlers[step.handler].work
            && !step.deletes =>
        {
            Deed::Upsert(mirror.written_columns(step))
        }
        Some(WriteMode::Upsert) if !step.deletes => Deed::Upsert(columns().collect()),
        Some(WriteMode::Update) if !step.deletes => Deed::Update(columns().collect()),
        _ => Deed::Clear,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upsert(columns: &str) -> Deed<'_> {
        Deed::Upsert(columns.split(' ').collect())
    }

    fn update(columns: &str) -> Deed<'_> {
        Deed::Update(columns.split(' ').collect())
    }

    #[test]
    fn a_retry_yields_to_exactly_what_came_after_it() {
        use Overtaken::{All, Nothing, Part};
        // The retried event is number 5. An update has waited for its row.
        let cases = [
            (vec![(4, upsert("a b"))], upsert("a b"), Nothing),
            (vec![(6, upsert("a b"))], upsert("a b"), All),
            (vec![(6, upsert("a")), (7, update("b"))], upsert("a b"), All),
            (vec![(6, upsert("c"))], upsert("a b"), Nothing),
            (vec![(6, update("a"))], upsert("a b"), Part),
            (vec![(6, Deed::Clear)], upsert("a"), All),
            (vec![(4, Deed::Clear)], upsert("a"), Nothing),
            (vec![(6, upsert("a"))], Deed::Clear, All),
            (vec![(6, update("a"))], Deed::Clear, Nothing),
            (vec![(6, upsert("a b"))], update("a"), Nothing),
            (
                vec![(6, upsert("a b")), (7, upsert("a b"))],
                update("a"),
                All,
            ),
            (vec![(7, upsert("a b")), (6, update("a"))], update("a"), All),
            (
                vec![(7, upsert("a b")), (4, update("a"))],
                update("a"),
                Nothing,
            ),
        ];
        for (place, (done, retried, expected)) in cases.into_iter().enumerate() {
            let mut writes = Writes::default();
            done.iter()
                .for_each(|(number, deed)| writes.note(deed, *number));
            let arrival = Arrival {
                number: 5,
                is_retry: true,
                waits_for_row: true,
                is_forced: false,
            };
            assert_eq!(
                writes.overtaking(&retried, arrival),
                expected,
                "case {place}"
            );
        }
    }
}
