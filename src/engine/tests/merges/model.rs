//! The rows that a set of events must end in. It knows nothing of their order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::events::{Event, Fields, Kind, decimal};
use super::shape::{Deletes, Shape, Tiebreak};

const THINGS: &str =
    "SELECT id, part, version, name, size, owner, first, total, low, high, tags, is_deleted,
    extract(epoch FROM deleted_at - '2020-01-01Z')::int FROM thing ORDER BY 1, 2";
const FAILED: &str = "SELECT event_id::int FROM counterfoil.inbox WHERE pipeline = 'PIPELINE' EXCEPT SELECT event FROM log ORDER BY 1";
const PARTIAL: &str = "SELECT count(*) FROM counterfoil.partial_row WHERE pipeline = 'PIPELINE'";

/// What one event says of one row.
type Word<'a> = (&'a Event, &'a Fields);

/// Queries, each with the rows that it must give.
pub fn tables(shape: &Shape, events: &[Event]) -> Vec<(&'static str, Vec<String>)> {
    let (failed, applied): (Vec<&Event>, Vec<&Event>) = events
        .iter()
        .filter(|event| event.kind != Kind::Owner)
        .partition(|event| fails(shape, event));

    let mut words: BTreeMap<(i64, i64), Vec<Word>> = BTreeMap::new();
    let mut timelines: BTreeMap<i64, Vec<&Event>> = BTreeMap::new();
    for &event in &applied {
        timelines.entry(event.id).or_default().push(event);
        for row in &event.rows {
            words
                .entry((event.id, row.part))
                .or_default()
                .push((event, row));
        }
    }
    let things: Vec<Thing> = words
        .into_iter()
        .map(|(key, words)| Thing::new(shape, key, words))
        .collect();
    let partial = things.iter().filter(|thing| thing.is_partial()).count();
    let tally = |(id, events): (&i64, &Vec<&Event>)| {
        let writes = events
            .iter()
            .filter(|event| event.kind != Kind::Delete)
            .count();
        (writes > 0).then(|| format!("{id}|{writes}"))
    };
    vec![
        (
            FAILED,
            failed
                .iter()
                .map(|event| event.number.to_string())
                .collect(),
        ),
        (
            THINGS,
            things
                .iter()
                .filter(|thing| thing.exists())
                .map(Thing::row)
                .collect(),
        ),
        (PARTIAL, vec![partial.to_string()]),
        (
            "SELECT id, since, until, text FROM past ORDER BY 1, 2",
            timelines
                .values()
                .flat_map(|events| history(shape, events))
                .collect(),
        ),
        (
            "SELECT * FROM log ORDER BY 1",
            applied
                .iter()
                .map(|event| format!("{}|{}", event.number, event.text))
                .collect(),
        ),
        (
            "SELECT * FROM tally ORDER BY 1",
            timelines.iter().filter_map(tally).collect(),
        ),
    ]
}

fn fails(shape: &Shape, event: &Event) -> bool {
    let is_refused =
        |row: &Fields| row.size == Some(Some(-1)) || shape.needs_name && row.name == Some(None);
    event.kind != Kind::Delete && event.rows.iter().any(is_refused)
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

struct Thing<'a> {
    shape: &'a Shape,
    key: (i64, i64),
    /// Those that no hard delete has removed.
    writes: Vec<Word<'a>>,
    /// The version and the time of the newest soft delete.
    soft_delete: Option<(i64, i64)>,
}

impl<'a> Thing<'a> {
    fn new(shape: &'a Shape, key: (i64, i64), words: Vec<Word<'a>>) -> Self {
        let (deletes, mut writes): (Vec<Word>, Vec<Word>) = words
            .into_iter()
            .partition(|(event, _)| event.kind == Kind::Delete);
        let newest_delete = deletes
            .iter()
            .map(|(event, _)| (event.version, event.seconds()))
            .max();
        if let Some((version, _)) = newest_delete.filter(|_| shape.deletes == Deletes::Hard) {
            writes.retain(|(event, _)| event.version > version);
        }
        Self {
            shape,
            key,
            writes,
            soft_delete: newest_delete
                .filter(|_| matches!(shape.deletes, Deletes::ToFlag | Deletes::ToTime)),
        }
    }

    /// `None` if no event has carried the field. A tie goes to the greater value.
    fn newest<T: Ord>(&self, field: impl Fn(&Fields) -> Option<Option<T>>) -> Option<Option<T>> {
        let carried = self
            .writes
            .iter()
            .filter_map(|(event, row)| Some((event.version, field(row)?)));
        carried.max().map(|(_, value)| value)
    }

    fn exists(&self) -> bool {
        let creates =
            |(event, _): &Word| event.kind == Kind::Put || !self.shape.patches_only_update;
        let has_name = self.newest(|row| row.name).flatten().is_some();
        self.writes.iter().any(creates) && (has_name || !self.shape.needs_name)
    }

    fn is_partial(&self) -> bool {
        let carries = |(_, row): &Word| {
            let has_owner = self.shape.has_lookup && row.owner.is_some();
            let has_total = self.shape.has_totals() && (row.cents.is_some() || row.tags.is_some());
            row.name.is_some() || row.size.is_some() || has_owner || has_total
        };
        let creates =
            |(event, _): &Word| event.kind == Kind::Put || !self.shape.patches_only_update;
        let marks = matches!(self.shape.deletes, Deletes::ToFlag | Deletes::ToTime);
        let leaves_value =
            |word: &Word| carries(word) || creates(word) || self.shape.stores_rank || marks;
        !self.exists() && (self.soft_delete.is_some() || self.writes.iter().any(leaves_value))
    }

    fn row(&self) -> String {
        let newest_write = self.writes.iter().map(|(event, _)| event.version).max();
        let version = newest_write.max(self.soft_delete.map(|(version, _)| version));
        let deleted_at = self
            .soft_delete
            .filter(|(version, _)| Some(*version) >= newest_write);
        let deleted = |how| {
            deleted_at
                .filter(|_| self.shape.deletes == how)
                .map(|(_, seconds)| seconds)
        };
        let mut cells = vec![
            self.key.0.to_string(),
            self.key.1.to_string(),
            shown(version.filter(|_| self.shape.stores_rank)),
            shown(self.newest(|row| row.name).flatten()),
            shown(self.newest(|row| row.size).unwrap_or(Some(7))),
            shown(
                self.newest(|row| row.owner)
                    .flatten()
                    .filter(|_| self.shape.has_lookup),
            ),
        ];
        let totals = self
            .totals()
            .map(|total| total.filter(|_| self.shape.has_totals()));
        cells.extend(totals.map(shown));
        cells.push(
            if deleted(Deletes::ToFlag).is_some() {
                "t"
            } else {
                "f"
            }
            .to_owned(),
        );
        cells.push(shown(deleted(Deletes::ToTime)));
        cells.join("|")
    }

    fn totals(&self) -> [Option<String>; 5] {
        let rows = || self.writes.iter().map(|(_, row)| row);
        let cents = || rows().filter_map(|row| row.cents);
        let named = self
            .writes
            .iter()
            .filter_map(|(event, row)| Some((Reverse(event.version), row.name?)));
        let lists = || rows().filter_map(|row| row.tags.as_ref());
        let tags: BTreeSet<i64> = lists().flatten().copied().collect();
        let tags: Vec<String> = tags.iter().map(i64::to_string).collect();
        [
            named.max().and_then(|(_, name)| name).map(str::to_owned),
            cents().reduce(|one, other| one + other).map(decimal),
            cents().min().map(decimal),
            rows()
                .filter_map(|row| row.name.flatten())
                .max()
                .map(str::to_owned),
            lists().next().map(|_| format!("{{{}}}", tags.join(","))),
        ]
    }
}

fn history(shape: &Shape, events: &[&Event]) -> Vec<String> {
    let standing = |event: &Event| {
        let turn = if shape.tiebreak == Tiebreak::None {
            0
        } else {
            event.turn
        };
        (turn, event.kind == Kind::Delete, event.text)
    };
    let mut points: BTreeMap<i64, &Event> = BTreeMap::new();
    for &event in events {
        let point = points.entry(event.version).or_insert(event);
        if standing(event) > standing(point) {
            *point = event;
        }
    }
    let row = |(start, event): (&i64, &&Event)| {
        let end = points.range(start + 1..).next().map(|(end, _)| end);
        (event.kind != Kind::Delete)
            .then(|| format!("{}|{start}|{}|{}", event.id, shown(end), event.text))
    };
    points.iter().filter_map(row).collect()
}
