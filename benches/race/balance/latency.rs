//! How long an event takes from its producer to a row that can be seen, at 1,000 events a second.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::events::{Event, Events};
use super::pipeline;
use super::producer::produce;
use super::traffic::Traffic;
use crate::contenders::Contender;
use crate::course::Course;
use crate::meters::resident_megabytes;
use crate::options::Options;
use crate::results::Heat;
use crate::support::database::connect;

const BETWEEN_EVENTS: Duration = Duration::from_millis(1);
const BETWEEN_LOOKS: Duration = Duration::from_micros(300);

pub fn run(traffic: &Traffic, contender: &Contender, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let mut events = Events::new(traffic, options.events.min(6000), options.keys);
    events.timed.retain(|event| event.key >= 0);
    let mut running = contender.start(&course);
    let (rest, markers) = events
        .warm_up
        .split_at(events.warm_up.len() - traffic.partitions as usize);
    produce(&course, &events, markers, options);
    running.wait_until(|| events.have_landed(markers, &course.database));
    let idle = resident_megabytes(running.child.id(), "VmRSS").unwrap();

    pace(&course, &events, rest);
    let mut waits = pace(&course, &events, &events.timed);
    waits.sort();
    let millis = |percent: usize| waits[waits.len() * percent / 100].as_secs_f64() * 1000.0;
    let wrong_rows = events.wrong_rows(&course.database) as f64;
    Heat::from([
        ("p50_ms", millis(50)),
        ("p99_ms", millis(99)),
        ("idle_mb", idle),
        ("wrong_rows", wrong_rows),
    ])
}

/// Each wait counts from when the event was due to be sent, so a stall of ours hides none of theirs.
fn pace(course: &Course, events: &Events, stretch: &[Event]) -> Vec<Duration> {
    let producer = course
        .topic
        .producer(&[("linger.ms", "0"), ("socket.nagle.disable", "true")]);
    // Its first record would otherwise wait for the connection.
    course.topic.send_to(
        &producer,
        [(
            events.partition(&events.warm_up[0]),
            events.json(&events.warm_up[0]),
        )],
    );
    let mut client = connect(&course.database.url);
    client
        .batch_execute("SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan")
        .unwrap();
    let look = client
        .prepare("SELECT employee_id FROM balance WHERE employee_id = ANY ($1)")
        .unwrap();
    let started = Instant::now();
    let mut unseen = HashMap::new();
    let mut waits = Vec::new();
    let mut schedule = stretch
        .iter()
        .zip((0..).map(|turn| started + BETWEEN_EVENTS * turn))
        .peekable();
    while waits.len() < stretch.len() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "the contender has fallen behind"
        );
        while let Some((event, due)) = schedule.next_if(|(_, due)| *due <= Instant::now()) {
            let body = events.json(event);
            assert!(
                producer
                    .send(
                        course
                            .topic
                            .record(events.partition(event))
                            .payload(body.as_bytes())
                    )
                    .is_ok()
            );
            unseen.insert(event.key, due);
        }
        if !unseen.is_empty() {
            let seen = client
                .query(&look, &[&unseen.keys().copied().collect::<Vec<i64>>()])
                .unwrap();
            waits.extend(
                seen.iter()
                    .filter_map(|row| unseen.remove(&row.get(0)))
                    .map(|due| due.elapsed()),
            );
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
    waits
}
