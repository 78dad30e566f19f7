//! Thousands of payments wait for orders that never come. What does that cost, and how soon does a
//! payment apply once its order is there?

use std::time::{Duration, Instant};

use super::event::{Event, Generator, Kind};
use super::heat::Consumer;
use super::lopsided::FAMILIES;
use super::model;
use crate::course::Course;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::{Heat, unfinished};

/// Waiting events at the first scale, for each million of `--events`.
pub const SIZE: usize = 2_000;
pub const NEW_CURE: &str = "new_cure_seconds";
pub const OLD_CURE: &str = "old_cure_seconds";
pub const CORES: &str = "waiting_cores";
const WATCH: Duration = Duration::from_secs(5);

pub fn workload(scale: usize) -> String {
    format!("waiting-{scale}x")
}

pub fn run(scale: usize, options: &Options) -> Heat {
    let course = FAMILIES.course(12, "");
    measure(&course, options.scaled(SIZE * scale), options).unwrap_or_else(unfinished)
}

fn measure(course: &Course, count: usize, options: &Options) -> Option<Heat> {
    let database = &course.database;
    let mut generator = Generator::new();
    let crowd: Vec<Event> = (0..count as i64)
        .map(|order| generator.of_kind(Kind::Paid, order))
        .collect();
    // It is parked with the crowd, so its retries have backed off when its order comes.
    let old_payment = generator.of_kind(Kind::Paid, -1);
    let old_order = generator.of_kind(Kind::Placed, -1);
    let new_payment = generator.of_kind(Kind::Paid, -2);
    let new_order = generator.of_kind(Kind::Placed, -2);

    let mut consumer = Consumer::start(course, options);
    consumer.send(&crowd);
    consumer.send(&[old_payment]);
    consumer.catch_up()?;

    // Now the crowd's retries are at their most frequent. The order comes from outside the
    // pipeline, so nothing tells Counterfoil of it.
    consumer.send(&[new_payment]);
    consumer.catch_up()?;
    database.run(&insert(&new_order));
    let new_cure = seconds_until_applied(&mut consumer, &new_payment)?;

    let meters = Meters::start(database, consumer.running.child.id());
    std::thread::sleep(WATCH);
    let cores = meters.cores();

    consumer.send(&[old_order]);
    let old_cure = seconds_until_applied(&mut consumer, &old_payment)?;

    let applied = [old_payment, old_order, new_payment, new_order];
    let wrong_rows = model::wrong_rows(database, FAMILIES.checks, &applied, &crowd, "waiting");
    Some(Heat::from([
        (NEW_CURE, new_cure),
        (OLD_CURE, old_cure),
        (CORES, cores),
        ("wrong_rows", wrong_rows as f64),
    ]))
}

fn insert(order: &Event) -> String {
    format!(
        "INSERT INTO orders VALUES ({}, {}, '{}', '{}', {})",
        order.order,
        order.version,
        order.status(),
        order.email(),
        order.total()
    )
}

fn seconds_until_applied(consumer: &mut Consumer, payment: &Event) -> Option<f64> {
    let started = Instant::now();
    consumer.wait_for(
        &format!("SELECT count(*) FROM payment WHERE id = '{}'", payment.id),
        1,
    )?;
    Some(started.elapsed().as_secs_f64())
}
