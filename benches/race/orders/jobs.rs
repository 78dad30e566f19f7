//! A backfill and a rebuild against the live rate of the same handler, and the speed of `test`.

use super::heat::{Consumer, Events};
use super::model;
use super::pipeline::{EVENT, ORDERS, Pipeline, UPSERT};
use super::shapes::{self, PARTITIONS};
use crate::course::Course;
use crate::meters::to_its_end;
use crate::options::Options;
use crate::results::{Heat, RATE, unfinished};

/// At the first scale, for each million of `--events`.
pub const EVENTS: usize = 100_000;
pub const CASES: usize = 100;
pub const SECONDS: &str = "seconds";
pub const STILL_SECONDS: &str = "still_seconds";

const PLAIN: Pipeline = Pipeline {
    tables: &[ORDERS],
    handlers: &[UPSERT],
    checks: &[model::NEWEST],
};

/// Gives each event a receipt, and writes no row.
const EARLIER: &str = "
- name: earlier
  batch_sql: SELECT count(*) FROM events
  values: { id: $.order }";

fn events(scale: usize, options: &Options) -> Events {
    let Events { warm_up, timed } = shapes::events(options.scaled(EVENTS * scale));
    Events {
        timed: [warm_up, timed].concat(),
        warm_up: Vec::new(),
    }
}

/// The whole process, from its start to its end.
fn time(course: &Course, words: &[&str], events: &Events) -> (Heat, String) {
    course.database.run("CHECKPOINT");
    let log = course.folder.path().join("job.log");
    let running = crate::running::Running::start(&mut course.counterfoil(words), log.clone());
    let (seconds, peak) = to_its_end(running, 0);
    let heat = Heat::from([
        (RATE, events.timed.len() as f64 / seconds),
        ("peak_mb", peak),
        ("wrong_rows", events.wrong_rows(course, &PLAIN)),
    ]);
    (heat, std::fs::read_to_string(log).unwrap())
}

/// As the jobs do, it begins with an empty table.
pub fn live(scale: usize, options: &Options) -> Heat {
    let course = PLAIN.course(PARTITIONS, "");
    let mut events = events(scale, options);
    events.warm_up = events.timed.drain(..PARTITIONS as usize * 10).collect();
    super::heat::run(&course, &PLAIN, &events, options)
}

fn apply(course: &Course, events: &Events, options: &Options) -> Option<()> {
    let mut consumer = Consumer::start(course, options);
    consumer.send(&events.timed);
    consumer.catch_up()
}

pub fn backfill(scale: usize, options: &Options) -> Heat {
    let with = |handlers| Pipeline { handlers, ..PLAIN };
    let course = with(&[EARLIER]).course(PARTITIONS, "");
    let events = events(scale, options);
    if apply(&course, &events, options).is_none() {
        return unfinished();
    }
    with(&[EARLIER, UPSERT]).write_file(&course, EVENT, "");
    time(
        &course,
        &["backfill", "--handler", "order", "--yes"],
        &events,
    )
    .0
}

pub fn rebuild(scale: usize, options: &Options) -> Heat {
    let course = PLAIN.course(PARTITIONS, "");
    let events = events(scale, options);
    if apply(&course, &events, options).is_none() {
        return unfinished();
    }
    course
        .database
        .run("UPDATE orders SET status = 'wrong' WHERE id % 1000 = 0");
    let (mut heat, log) = time(
        &course,
        &["rebuild", "--handler", "order", "--yes"],
        &events,
    );
    let milliseconds =
        |line: &str| line.parse::<serde_json::Value>().ok()?["milliseconds"].as_f64();
    heat.insert(
        STILL_SECONDS,
        log.lines().find_map(milliseconds).unwrap() / 1e3,
    );
    heat
}

/// Each has three events, and so runs in six orders.
pub fn cases() -> Heat {
    let course = PLAIN.course(PARTITIONS, "");
    let case = |order: usize| {
        let event = |version| {
            format!(
                "{{ body: {{ id: e{version}, type: Set, order: {order}, version: {version}, status: s{version}, email: a, total: 1 }} }}"
            )
        };
        format!(
            "- {{ name: case {order}, events: [{}], expect: [{{ query: SELECT status FROM orders, rows: [[s3]] }}] }}\n",
            [2, 3, 1].map(event).join(", ")
        )
    };
    let path = course.folder.path().join("cases.yaml");
    std::fs::write(&path, (0..CASES).map(case).collect::<String>()).unwrap();
    let (seconds, _) = to_its_end(course.launch(course.counterfoil(&["test"]).arg(path)), 0);
    Heat::from([(SECONDS, seconds), ("wrong_rows", 0.0)])
}
