//! The rows that a heat's events must end in.

use std::collections::HashMap;

use super::event::{Event, Kind};
use crate::support::database::Database;

/// A query for every column of a table, and the rows that it must give.
pub struct Check {
    query: &'static str,
    rows: Rows,
}

enum Rows {
    /// From the events of one order, oldest first.
    OfOrder(fn(&[Event]) -> Vec<String>),
    OfAll(fn(&[Event]) -> Vec<String>),
}

pub const NEWEST: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| vec![order_row(newest(events))]),
};

pub const LIVING: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| match newest(events) {
        event if event.is_gone => Vec::new(),
        event => vec![order_row(event)],
    }),
};

pub const TOUCHED: Check = Check {
    query: "SELECT id, version, status, email, total, updated_at IS NOT NULL FROM orders",
    rows: Rows::OfOrder(|events| vec![touched_row(events, events.len() > 1)]),
};

/// A new order's versions may fold into its insert, so only the warm-up's orders are sure to be
/// updated.
pub const TOUCHED_IF_OLD: Check = Check {
    query: "SELECT id, version, status, email, total, updated_at IS NOT NULL AND id < 0 FROM orders",
    rows: Rows::OfOrder(|events| {
        vec![touched_row(events, events.len() > 1 && events[0].order < 0)]
    }),
};

pub const LOWER_CASE: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| vec![order_row(newest(events)).to_lowercase()]),
};

pub const PATCHED: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| {
        let note = events.iter().rev().find_map(Event::note);
        let note = note.as_deref().unwrap_or("NULL");
        vec![format!("{}|{note}", order_row(newest(events)))]
    }),
};

pub const HALVES: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| {
        let half = |kind| match events.iter().rfind(|event| event.kind == kind) {
            Some(event) => format!("{}|{}", event.status(), event.version),
            None => "NULL|NULL".to_owned(),
        };
        vec![format!(
            "{}|{}|{}",
            events[0].order,
            half(Kind::Placed),
            half(Kind::Paid)
        )]
    }),
};

pub const WITH_CUSTOMER: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfOrder(|events| {
        let event = newest(events);
        vec![format!("{}|{}", order_row(event), event.customer())]
    }),
};

pub const LINES: Check = Check {
    query: "SELECT * FROM line",
    rows: Rows::OfOrder(|events| {
        let event = newest(events);
        event
            .lines()
            .map(|line| {
                format!(
                    "{}|{}|{}|{}",
                    event.order, line.number, line.sku, line.quantity
                )
            })
            .collect()
    }),
};

pub const SPEND: Check = Check {
    query: "SELECT * FROM spend",
    rows: Rows::OfAll(|events| {
        let mut counts = HashMap::<i64, usize>::new();
        for event in events {
            *counts.entry(event.customer()).or_default() += 1;
        }
        counts
            .iter()
            .map(|(customer, count)| format!("{customer}|{count}"))
            .collect()
    }),
};

pub const EVERY_VERSION: Check = Check {
    query: "SELECT * FROM versions",
    rows: Rows::OfAll(|events| events.iter().map(order_row).collect()),
};

pub const HISTORY: Check = Check {
    query: "SELECT * FROM versions",
    rows: Rows::OfOrder(|events| {
        let ends = events.iter().skip(1).map(|next| next.version.to_string());
        let versions = events.iter().zip(ends.chain(["NULL".to_owned()]));
        versions
            .map(|(event, end)| format!("{}|{end}", order_row(event)))
            .collect()
    }),
};

pub const PLACED: Check = Check {
    query: "SELECT * FROM orders",
    rows: Rows::OfAll(|events| of_kind(events, Kind::Placed).map(order_row).collect()),
};

pub const PAYMENTS: Check = Check {
    query: "SELECT * FROM payment",
    rows: Rows::OfAll(|events| {
        of_kind(events, Kind::Paid)
            .map(|event| {
                format!(
                    "{}|{}|{}|{}",
                    event.id,
                    event.order,
                    event.version,
                    event.total()
                )
            })
            .collect()
    }),
};

fn newest(events: &[Event]) -> &Event {
    events.last().unwrap()
}

fn of_kind(events: &[Event], kind: Kind) -> impl Iterator<Item = &Event> {
    events.iter().filter(move |event| event.kind == kind)
}

fn order_row(event: &Event) -> String {
    format!(
        "{}|{}|{}|{}|{}",
        event.order,
        event.version,
        event.status(),
        event.email(),
        event.total()
    )
}

fn touched_row(events: &[Event], is_touched: bool) -> String {
    let flag = if is_touched { 't' } else { 'f' };
    format!("{}|{flag}", order_row(newest(events)))
}

/// Rows that are missing, should not be there, or differ in any column, once `applied` have been
/// applied and `failed` are stored as failures in this state.
pub fn wrong_rows(
    database: &Database,
    checks: &[Check],
    applied: &[Event],
    failed: &[Event],
    state: &str,
) -> usize {
    let mut applied = applied.to_vec();
    applied.sort_unstable_by_key(|event| (event.order, event.version));
    let wrong_in_table = |check: &Check| {
        let expected = match check.rows {
            Rows::OfOrder(rows) => applied
                .chunk_by(|a, b| a.order == b.order)
                .flat_map(rows)
                .collect(),
            Rows::OfAll(rows) => rows(&applied),
        };
        differences(expected, database.rows(check.query))
    };
    let wrong_failures = differences(
        failed
            .iter()
            .map(|event| format!("{}|{state}", event.id))
            .collect(),
        database.rows("SELECT event_id, state FROM counterfoil.failures"),
    );
    checks.iter().map(wrong_in_table).sum::<usize>() + wrong_failures
}

/// A row that differs is both missing and unexpected, and counts once.
fn differences(expected: Vec<String>, found: Vec<String>) -> usize {
    let mut surplus = HashMap::<String, isize>::new();
    for (rows, sign) in [(found, 1), (expected, -1)] {
        for row in rows {
            *surplus.entry(row).or_default() += sign;
        }
    }
    let unexpected: isize = surplus.values().filter(|count| **count > 0).sum();
    let missing: isize = surplus.values().filter(|count| **count < 0).sum();
    unexpected.unsigned_abs().max(missing.unsigned_abs())
}
