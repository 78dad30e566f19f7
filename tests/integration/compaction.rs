//! Deletes that compaction removes before they are read.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;
use serde_json::json;

use crate::support::facade::Looks;
use crate::support::topic::TIMEOUT;
use crate::support::wait_until;
use crate::world::{Finished, Pipeline, Process, World, run};

const BY_TOMBSTONE: &str = "
  - name: keep
    values: { key: key, version: kafka.offset }
    key: [key]
    newest_by: [version]
    upsert: state
    delete_when: tombstone";

const MISSED: &str = "compaction may have removed deletes";
const A_WEEK: &str = "604800000";

fn compacted(delete_retention: &str) -> World {
    let mut world = World::new(1);
    world.topic.delete();
    world.topic.create(&[
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", delete_retention),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    world
}

fn pipeline(world: &World) -> Pipeline {
    Pipeline {
        event: "id: position",
        ..world.pipeline(BY_TOMBSTONE)
    }
}

fn send(world: &World, key: &str, body: Option<&str>) {
    let mut record = world.topic.record(0).key(key.as_bytes());
    record.payload = body.map(str::as_bytes);
    world.topic.send_records([record]);
}

/// The cleaner only works on a log that goes on growing.
fn compact_away(world: &World, offset: i64, filler: (&str, &str)) {
    wait_until("the record is compacted away", || {
        send(world, filler.0, Some(filler.1));
        let reader = world.topic.consumer("cleaned");
        reader.assign(&world.topic.at(0, offset)).unwrap();
        reader
            .poll(Duration::from_secs(5))
            .is_some_and(|first| first.is_ok_and(|first| first.offset() > offset))
    });
}

fn said(finished: Finished) -> String {
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished.stdout + &finished.stderr
}

#[test]
#[ignore = "slow"]
fn a_tombstone_that_may_have_been_missed_is_reported_until_it_is_accepted() {
    let world = compacted("50");
    let pipeline = pipeline(&world);
    let says = |command: &str| said(world.command(&[command], &pipeline, &[]));
    assert!(says("check").contains("longer than delete.retention.ms (50ms)"));
    send(&world, "1", Some("{}"));
    send(&world, "2", Some("{}"));
    world.drain(&pipeline);
    send(&world, "2", None);
    compact_away(&world, 2, ("3", "{}"));
    assert!(says("status").contains("has not moved for longer than delete.retention.ms"));

    let missed = format!(
        "{MISSED} from {}/0 before they were read, at offset 2 or later",
        world.topic.name
    );
    assert!(said(world.command(&["run"], &pipeline, &["--until-idle"])).contains(&missed));
    assert_eq!(
        world.db.rows("SELECT key FROM state ORDER BY key"),
        ["1", "2", "3"]
    );
    for command in ["check", "status", "audit"] {
        assert!(says(command).contains(&missed), "{command}");
    }

    let process = world.start(&pipeline);
    wait_until("the gauge shows it", || {
        process.series("compaction_gaps", "") == [1.0]
    });
    world
        .command(&["accept"], &pipeline, &["gap", "--yes"])
        .json();
    wait_until("the gauge is clear", || {
        process.series("compaction_gaps", "") == [0.0]
    });
    assert!(!says("status").contains(MISSED));
    assert_eq!(
        world.db.number(&format!(
            "SELECT count(*) FROM counterfoil.decisions WHERE what ~ '{MISSED}'"
        )),
        1
    );
}

#[test]
fn holes_within_the_retention_are_not_reported() {
    let world = compacted(A_WEEK);
    let pipeline = pipeline(&world);
    send(&world, "1", Some("{}"));
    world.drain(&pipeline);
    send(&world, "1", Some("{}"));
    send(&world, "1", None);
    compact_away(&world, 1, ("3", "{}"));
    let all = [
        ("run", &["--until-idle"][..]),
        ("check", &[]),
        ("status", &[]),
    ]
    .map(|(command, arguments)| said(world.command(&[command], &pipeline, arguments)));
    assert!(!all.concat().contains("compact"), "{all:?}");
    assert_eq!(world.db.rows("SELECT key FROM state"), ["3"]);
}

#[test]
fn the_first_reading_of_an_old_compacted_topic_is_not_reported() {
    let world = compacted("3600000");
    let pipeline = pipeline(&world);
    let last_week = jiff::Timestamp::now().as_millisecond() - 604_800_000;
    let send_old = |key: &str, later: i64| {
        world.topic.send_records([world
            .topic
            .record(0)
            .key(key.as_bytes())
            .payload(b"{}")
            .timestamp(last_week + later)]);
    };
    send_old("1", 0);
    // As a restart in the middle of that reading would leave it.
    world.drain(&pipeline);
    send_old("2", 100);
    send_old("2", 200);
    compact_away(&world, 1, ("3", "{}"));
    assert!(!said(world.command(&["run"], &pipeline, &["--until-idle"])).contains(MISSED));

    // The same hole, for a pipeline that has had rows of the topic for days.
    world.db.run(&format!(
        "UPDATE counterfoil.batch SET applied_at = applied_at - interval '8 days';
         UPDATE counterfoil.stream SET next_offset = 1, last_offset = 0, record_time = {last_week}000"
    ));
    assert!(said(world.command(&["run"], &pipeline, &["--until-idle"])).contains(MISSED));
}

#[test]
fn the_holes_of_transactions_are_not_reported_where_nothing_is_compacted() {
    let mut world = World::new(1);
    world.topic.delete();
    world.topic.create(&[("delete.retention.ms", "1")]);
    let pipeline = pipeline(&world);
    let producer = world
        .topic
        .producer(&[("transactional.id", &world.topic.name)]);
    producer.init_transactions(TIMEOUT).unwrap();
    for size in [2, 4] {
        producer.begin_transaction().unwrap();
        producer
            .send(world.topic.record(0).key(b"1").payload(b"{}"))
            .map_err(|(error, _)| error)
            .unwrap();
        producer.commit_transaction(TIMEOUT).unwrap();
        wait_until("the marker is written", || world.topic.size() == size);
        assert!(!said(world.command(&["run"], &pipeline, &["--until-idle"])).contains("compact"));
    }
}

#[test]
fn a_topic_whose_settings_are_closed_is_taken_to_be_compacted() {
    let world = compacted(A_WEEK);
    let (_facade, behind) = world.behind(
        Looks {
            denies_settings: true,
            ..Looks::PLAIN
        },
        BY_TOMBSTONE,
    );
    let pipeline = Pipeline {
        event: "id: position",
        ..behind
    };
    assert!(
        said(world.command(&["check"], &pipeline, &[]))
            .contains("grant this client DescribeConfigs")
    );
    send(&world, "1", Some("{}"));
    world.drain(&pipeline);
    assert!(
        said(world.command(&["status"], &pipeline, &[]))
            .contains("grant this client DescribeConfigs")
    );
    send(&world, "3", Some("{}"));
    compact_away(&world, 1, ("3", "{}"));
    // Longer than Kafka's default, though not than the topic's own setting.
    world.db.run(
        "UPDATE counterfoil.batch SET applied_at = applied_at - interval '2 days';
         UPDATE counterfoil.stream SET updated_at = updated_at - interval '2 days'",
    );
    assert!(said(world.command(&["run"], &pipeline, &["--until-idle"])).contains(MISSED));
}

#[test]
fn a_change_feeds_delete_that_its_own_tombstone_displaced_is_reported() {
    let world = compacted(A_WEEK);
    let file = world.write_rest(
        "sources: [{ name: feed, kafka: { topics: [TOPIC] }, format: debezium }]
handlers: [{ name: keep, values: { key: $.key }, key: [key], upsert: state }]",
    );
    assert!(said(run(&["check", &file])).contains("longer than min.compaction.lag.ms (0s)"));
    send(&world, r#"{"key":1}"#, Some(&change("state", "c", 1, 10)));
    said(run(&["run", &file, "--until-idle"]));
    send(&world, r#"{"key":1}"#, Some(&change("state", "d", 1, 20)));
    send(&world, r#"{"key":1}"#, None);
    compact_away(&world, 1, (r#"{"key":3}"#, &change("state", "c", 3, 30)));
    assert!(said(Process::start(&["run", &file, "--until-idle"]).finish()).contains(MISSED));
}

/// Debezium's envelope for a row that is only a key.
pub fn change(table: &str, op: &str, key: i32, lsn: i64) -> String {
    let source = json!({ "connector": "postgresql", "name": "shop", "db": "shop", "schema": "public", "table": table, "ts_ms": 1, "lsn": lsn });
    let side = if op == "d" { "before" } else { "after" };
    json!({ "op": op, "source": source, side: { "key": key } }).to_string()
}
