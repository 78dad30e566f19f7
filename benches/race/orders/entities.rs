//! What `event.entity` and `order: sequence` cost a plain upsert, whose handlers cost the least.

use std::collections::HashMap;
use std::time::Instant;

use super::event::{Event, Generator};
use super::heat::{self, Consumer, Events};
use super::model;
use super::pipeline::{EVENT, ORDERS, Pipeline, UPSERT};
use super::shapes::{self, PARTITIONS};
use crate::course::Course;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::{Heat, unfinished};

pub const NAMED: &str = "event: { id: $.id, type: $.type, entity: $.order }";
pub const NUMBERED: &str =
    "event: { id: $.id, type: $.type, entity: $.order, sequence: $.number }\n    order: sequence";
pub const UNNAMED: &str = EVENT;

pub const TIMELINE_SECONDS: &str = "timeline_seconds";
/// One entity's held events at the first scale, for each million of `--events`.
pub const RELEASED: usize = 10_000;
/// The same for the events that are held beside the timed ones, and for the receipts behind a timeline.
pub const CROWD: usize = 1_000_000;
pub const RECEIPTS: usize = 10_000_000;

const PLAIN: Pipeline = Pipeline {
    tables: &[ORDERS],
    handlers: &[UPSERT],
    checks: &[model::NEWEST],
};

fn course(source: &str) -> Course {
    let course = PLAIN.course(PARTITIONS, "");
    PLAIN.write_file(&course, source, "");
    course
}

fn numbered_events(options: &Options) -> Events {
    let mut events = shapes::events(options.events / 2);
    let mut counts = HashMap::new();
    for event in events.warm_up.iter_mut().chain(&mut events.timed) {
        let count = counts.entry(event.order).or_insert(0);
        *count += 1;
        event.number = Some(*count);
    }
    events
}

pub fn run(source: &str, is_shuffled: bool, options: &Options) -> Heat {
    let mut events = numbered_events(options);
    if is_shuffled {
        fastrand::Rng::with_seed(2).shuffle(&mut events.timed);
    }
    heat::run(&course(source), &PLAIN, &events, options)
}

/// The events of these orders from the second on, so that all are held.
fn without_their_first(orders: impl Iterator<Item = i64>, each: usize) -> Vec<Event> {
    let mut generator = Generator::new();
    generator.random = fastrand::Rng::with_seed(3);
    let mut events = Vec::new();
    for order in orders {
        for number in 2..2 + each as i64 {
            events.push(Event {
                number: Some(number),
                ..generator.event(order)
            });
        }
    }
    events
}

/// An ordered stream, while a million events of other entities are held.
pub fn beside_crowd(options: &Options) -> Heat {
    let course = course(NUMBERED);
    let events = numbered_events(options);
    let crowd = without_their_first((1 << 40..).take(options.scaled(CROWD).div_ceil(10)), 10);
    let time = || {
        let mut consumer = Consumer::start(&course, options);
        for some in crowd.chunks(200_000) {
            consumer.send(some);
            consumer.catch_up()?;
        }
        consumer.time(&events)
    };
    let Some(mut heat) = time() else {
        return unfinished();
    };
    let held = course
        .database
        .number("SELECT count(*) FROM counterfoil.inbox WHERE state = 'held'");
    heat.insert(
        "wrong_rows",
        events.wrong_rows(&course, &PLAIN) + held.abs_diff(crowd.len() as i64) as f64,
    );
    heat
}

/// From one entity's first event until all those that were held behind it are applied.
pub fn release(scale: usize, options: &Options) -> Heat {
    let course = course(NUMBERED);
    let held = without_their_first(std::iter::once(0), options.scaled(RELEASED * scale));
    let first = Event {
        id: uuid::Uuid::nil(),
        version: 0,
        number: Some(1),
        ..held[0]
    };
    let time = || {
        let mut consumer = Consumer::start(&course, options);
        consumer.send(&held);
        consumer.catch_up()?;
        consumer.running.signal("STOP");
        consumer.send(&[first]);
        let meters = Meters::start(&course.database, consumer.running.child.id());
        consumer.running.signal("CONT");
        consumer.settle()?;
        Some(meters.stop(held.len()))
    };
    let Some(mut heat) = time() else {
        return unfinished();
    };
    let events = Events {
        warm_up: vec![first],
        timed: held,
    };
    heat.insert("wrong_rows", events.wrong_rows(&course, &PLAIN));
    heat
}

/// Copies of the real receipts, batches and timeline, under other keys, stand for earlier traffic.
pub fn with_long_history(options: &Options) -> Option<(Course, Events)> {
    let course = course(NAMED);
    let events = numbered_events(options);
    Consumer::start(&course, options).time(&events)?;
    let copies = options.scaled(RECEIPTS).div_ceil(events.all().count()) - 1;
    course.database.run(&format!(
        "SET search_path = counterfoil; CREATE TEMPORARY VIEW copies AS SELECT n::bigint << 20 AS shift FROM generate_series(1, {copies}) AS n;
         INSERT INTO receipt (key, entry, fingerprint) SELECT md5(key::text || shift)::uuid, entry + (shift << 20), fingerprint FROM receipt, copies ORDER BY 1;
         INSERT INTO batch SELECT id + shift, layout, applied_at, newest_event, streams, ends, entries, beaten_by FROM batch, copies;
         INSERT INTO timeline SELECT md5(entity::text || shift)::uuid, batch + shift, events FROM timeline, copies;
         RESET search_path"
    ));
    Some((course, events))
}

pub fn timeline(options: &Options) -> Heat {
    let Some((course, events)) = with_long_history(options) else {
        return unfinished();
    };
    let order = events.timed[0].order;
    let mut explain = course.counterfoil(&["explain", "--json", "--entity", &order.to_string()]);
    let started = Instant::now();
    let output = explain.output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    let expected = events.all().filter(|event| event.order == order).count();
    let wrong = String::from_utf8_lossy(&output.stdout)
        .lines()
        .count()
        .abs_diff(expected);
    Heat::from([(TIMELINE_SECONDS, seconds), ("wrong_rows", wrong as f64)])
}
