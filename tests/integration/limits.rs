//! Input far past each limit, met by a process that has little memory.

use std::process::{Command, Output};

use rdkafka::producer::Producer;
use serde_json::Value;

use crate::support::topic::TIMEOUT;
use crate::support::{raw_batch, wait_until};
use crate::world::{ADD, Pipeline, World, column, counts, events};

const MIB: usize = 1 << 20;

/// The cap counts every thread's stack too, which is most of it.
fn run_capped(mebibytes: usize, arguments: &[&str]) -> Output {
    let capped = format!(r#"ulimit -d {} && exec "$0" "$@""#, mebibytes * 1024);
    Command::new("sh")
        .args(["-c", &capped, env!("CARGO_BIN_EXE_counterfoil")])
        .args(arguments)
        .output()
        .unwrap()
}

#[track_caller]
fn drain_capped(world: &World, pipeline: &Pipeline) -> [i64; 5] {
    let output = run_capped(
        400,
        &["run", &world.write(pipeline), "--until-idle", "--json"],
    );
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    counts(&serde_json::from_slice::<Value>(&output.stdout).unwrap())
}

fn padded(id: usize, bytes: usize) -> String {
    format!(
        r#"{{"id":"padded {id}","key":1,"amount":1,"padding":"{}"}}"#,
        " ".repeat(bytes)
    )
}

/// Each body is a batch of its own, which the broker takes because it is small once compressed.
fn send_compressed(world: &World, codec: &str, bodies: impl IntoIterator<Item = String>) {
    let producer = world.topic.producer(&[
        ("compression.type", codec),
        ("message.max.bytes", "1000000000"),
    ]);
    bodies
        .into_iter()
        .for_each(|body| world.topic.send_to(&producer, [(0, body)]));
}

#[test]
fn a_file_past_its_limits_is_refused() {
    let world = World::new(1);
    let aliases: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1))
        .collect();
    let good = world.write(&world.pipeline(ADD));
    let huge = world.write_text("");
    std::fs::File::create(&huge)
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    let secret = world.write_text(&format!(
        "name: x\ndatabase: {{ url: {{ file: '{huge}' }} }}"
    ));
    for (arguments, refusal) in [
        (&["check", &huge][..], "larger than 1 MiB"),
        (&["check", &secret], "larger than 1 MiB"),
        (
            &[
                "check",
                &world.write_text(&format!("a: {}", "[".repeat(MIB / 2))),
            ],
            "fix: ",
        ),
        (
            &["check", &world.write_text(&format!("a0: &a0 x\n{aliases}"))],
            "aliases expand",
        ),
        (&["check", &good, "--sample", &huge], "16 MiB"),
    ] {
        let output = run_capped(200, arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(refusal),
            "{arguments:?}: {}: {said}",
            output.status
        );
    }
}

#[test]
fn an_event_past_its_limits_is_parked() {
    let world = World::new(1);
    let amount = |digits: String| format!(r#"{{"id":"big","key":1,"amount":{digits}}}"#);
    let bodies = [
        padded(0, 40 * MIB),
        "[".repeat(8 * MIB),
        amount("1e2000000000".into()),
        amount("9".repeat(4000)),
    ];
    send_compressed(&world, "zstd", bodies);
    world.topic.send(events(0..5));
    assert_eq!(drain_capped(&world, &world.pipeline(ADD)), [5, 0, 0, 0, 4]);
    assert_eq!(
        column(&world.failures(&world.pipeline(ADD)), "reason"),
        ["too_large", "too_deep", "bad_value", "bad_value"]
    );
}

#[test]
#[ignore = "slow"]
fn many_batches_that_inflate_are_read_a_few_at_a_time() {
    let world = World::new(1);
    for (codec, ids) in [
        ("zstd", 0..60),
        ("gzip", 60..80),
        ("lz4", 80..90),
        ("snappy", 90..91),
    ] {
        send_compressed(&world, codec, ids.map(|id| padded(id, 8 * MIB)));
    }
    let handlers = format!("{ADD}\n    when: {{ $.id: 'padded 59' }}");
    assert_eq!(
        drain_capped(&world, &world.pipeline(&handlers)),
        [1, 0, 0, 90, 0]
    );
}

#[test]
#[ignore = "slow"]
fn a_batch_that_inflates_enormously_is_named_and_can_be_skipped() {
    for (codec, mebibytes) in [("zstd", 450), ("gzip", 450), ("lz4", 200)] {
        let world = World::new(1);
        let pipeline = world.pipeline(ADD);
        world.topic.send(events(0..5));
        send_compressed(&world, codec, [padded(0, mebibytes * MIB)]);
        world.topic.send(events(5..10));
        let output = run_capped(400, &["run", &world.write(&pipeline), "--until-idle"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && said.contains("unreadable_batch"),
            "{codec}: {said}"
        );
        assert_eq!(world.total(), 5);
        world
            .command(&["rewind"], &pipeline, &["--to", "6", "--force", "--yes"])
            .json();
        assert_eq!(drain_capped(&world, &pipeline), [5, 0, 0, 0, 0]);
    }
}

fn with_large_batches(partitions: i32) -> World {
    let mut world = World::new(partitions);
    world.topic.delete();
    world.topic.create(&[("max.message.bytes", "100000000")]);
    world
}

/// Each partition gets one batch. A few records, some of them where it is cut into slices, are events that count.
fn tiny_records_are_read_in_slices(partitions: i32, records: i64, is_compressed: bool) {
    let world = with_large_batches(partitions);
    let counts_up = |offset: i64| matches!(offset % 50_000, 0 | 49_999);
    for partition in 0..partitions {
        let body = |offset| {
            if counts_up(offset) {
                r#"{"key":1,"amount":1}"#
            } else {
                "{}"
            }
        };
        raw_batch::send(
            &world.topic,
            partition,
            is_compressed,
            (0..records).map(|offset| (body(offset), 0)),
        );
    }
    let pipeline = Pipeline {
        event: "id: position",
        ..world.pipeline(&format!("{ADD}\n    when: {{ $.key: 1 }}"))
    };
    let applied =
        (0..records).filter(|&offset| counts_up(offset)).count() as i64 * i64::from(partitions);
    assert_eq!(
        drain_capped(&world, &pipeline),
        [applied, 0, 0, records * i64::from(partitions) - applied, 0]
    );
    assert_eq!(world.total(), applied);
}

#[test]
#[ignore = "slow"]
fn a_batch_of_over_a_million_tiny_records_is_read_in_slices() {
    tiny_records_are_read_in_slices(1, (1 << 20) + 50_000, true);
}

#[test]
#[ignore = "slow"]
fn tiny_records_are_read_in_slices_uncompressed_and_from_many_partitions() {
    tiny_records_are_read_in_slices(1, 2_000_000, false);
    tiny_records_are_read_in_slices(16, 120_000, true);
}

#[test]
fn slices_of_a_transactions_batches_keep_aborted_records_out() {
    let world = with_large_batches(1);
    let producer = world.topic.producer(&[
        ("transactional.id", &world.topic.name),
        ("compression.type", "snappy"),
        ("linger.ms", "30000"),
        ("batch.num.messages", "1000000"),
        ("batch.size", "100000000"),
        ("message.max.bytes", "100000000"),
        ("queue.buffering.max.messages", "1000000"),
    ]);
    producer.init_transactions(TIMEOUT).unwrap();
    for commits in [true, false, true] {
        producer.begin_transaction().unwrap();
        let body = |place| {
            if place % 10_000 == 0 {
                r#"{"key":1,"amount":1}"#
            } else {
                "{}"
            }
        };
        world
            .topic
            .send_to(&producer, (0..110_000).map(|place| (0, body(place))));
        if commits {
            producer.commit_transaction(TIMEOUT)
        } else {
            producer.abort_transaction(TIMEOUT)
        }
        .unwrap();
    }
    wait_until("the last marker is written", || {
        world.topic.size() == 330_003
    });
    let pipeline = Pipeline {
        event: "id: position",
        ..world.pipeline(&format!("{ADD}\n    when: {{ $.key: 1 }}"))
    };
    assert_eq!(drain_capped(&world, &pipeline), [22, 0, 0, 219_978, 0]);
}

#[test]
fn records_with_very_many_headers_fill_a_batch_and_past_the_limit_are_parked() {
    let world = with_large_batches(1);
    let headers = |place| if place == 7 { 100_001 } else { 100_000 };
    raw_batch::send(
        &world.topic,
        0,
        true,
        events(0..100)
            .enumerate()
            .map(|(place, body)| (body, headers(place))),
    );
    assert_eq!(drain_capped(&world, &world.pipeline(ADD)), [99, 0, 0, 0, 1]);
    assert_eq!(
        column(&world.failures(&world.pipeline(ADD)), "reason"),
        ["too_large"]
    );
}
