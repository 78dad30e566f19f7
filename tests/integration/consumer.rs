//! The consumer group, offsets, and logs that are not a plain run of records.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::Message;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;

use crate::support::database::connect;
use crate::support::topic::TIMEOUT;
use crate::support::wait_until;
use crate::world::{ADD, Pipeline, World, counts, events, run};

#[test]
fn every_codec_is_read() {
    let world = World::new(1);
    for (codec, first) in ["gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip((0..).step_by(100))
    {
        let producer = world
            .topic
            .producer(&[("compression.type", codec), ("linger.ms", "100")]);
        world
            .topic
            .send_to(&producer, events(first..first + 100).map(|body| (0, body)));
    }
    assert_eq!(
        counts(&world.drain(&world.pipeline(ADD))),
        [400, 0, 0, 0, 0]
    );
}

#[test]
fn aborted_records_are_not_applied_and_markers_do_not_keep_it_from_idling() {
    let world = World::new(3);
    let producer = world
        .topic
        .producer(&[("transactional.id", &world.topic.name)]);
    producer.init_transactions(TIMEOUT).unwrap();
    // One partition ends in a commit, one holds nothing but an abort, and one is empty.
    for (partition, ids, commits) in [(0, 0..5, false), (0, 5..8, true), (1, 8..20, false)] {
        producer.begin_transaction().unwrap();
        world
            .topic
            .send_to(&producer, events(ids).map(|body| (partition, body)));
        if commits {
            producer.commit_transaction(TIMEOUT)
        } else {
            producer.abort_transaction(TIMEOUT)
        }
        .unwrap();
    }
    let reader = world.topic.consumer("ends");
    wait_until("the markers are written", || {
        [0, 1].map(|partition| {
            reader
                .fetch_watermarks(&world.topic.name, partition, TIMEOUT)
                .unwrap()
                .1
        }) == [10, 13]
    });
    assert_eq!(counts(&world.drain(&world.pipeline(ADD))), [3, 0, 0, 0, 0]);
    assert_eq!(world.topic.committed(&world.topic.name), 23);
}

#[test]
fn compaction_holes_are_no_gap() {
    let mut world = World::new(1);
    world.topic.delete();
    world.topic.create(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let bodies: Vec<String> = events(0..12).collect();
    for (index, (body, key)) in bodies.iter().zip(b"abbbbbbbbbbc".chunks(1)).enumerate() {
        let time = jiff::Timestamp::now().as_millisecond() - 10_000 + 100 * index as i64;
        world.topic.send_records([world
            .topic
            .record(0)
            .key(key)
            .payload(body.as_bytes())
            .timestamp(time)]);
    }
    wait_until("the log is compacted", || {
        let reader = world.topic.consumer("holes");
        reader.assign(&world.topic.at(0, 1)).unwrap();
        reader
            .poll(Duration::from_secs(5))
            .is_some_and(|message| message.is_ok_and(|message| message.offset() == 10))
    });
    assert_eq!(
        (
            counts(&world.drain(&world.pipeline(ADD))),
            world.topic.committed(&world.topic.name)
        ),
        ([3, 0, 0, 0, 0], 12)
    );
}

fn replicas_share_partitions(properties: &'static str) {
    let world = World::new(4);
    let pipeline = Pipeline {
        properties,
        ..world.pipeline(ADD)
    };
    let first = world.start(&pipeline);
    first.wait_for_partitions(4);
    world.topic.spread(events(0..2000));
    let second = world.start(&pipeline);
    second.wait_for_partitions(2);
    world.topic.spread(events(2000..4000));
    world.wait_for_total(4000);
    // Cooperative: the first gave up only the two that moved.
    let revoked: Vec<String> = first
        .log()
        .lines()
        .filter(|line| line.contains("revoked"))
        .map(String::from)
        .collect();
    assert_eq!(
        revoked.concat().matches(&world.topic.name).count(),
        2,
        "{revoked:?}"
    );

    let first = counts(&first.stop());
    world.topic.spread(events(4000..6000));
    world.wait_for_total(6000);
    let second = counts(&second.stop());
    assert!(
        first[0] >= 1000 && second[0] >= 3000 && first[0] + second[0] == 6000,
        "{first:?} {second:?}"
    );
    assert_eq!(world.topic.committed(&world.topic.name), 6000);
}

#[test]
fn replicas_rebalance_cooperatively() {
    replicas_share_partitions("");
}

#[test]
fn replicas_rebalance_with_the_newer_protocol() {
    replicas_share_partitions("group.protocol: consumer");
}

#[test]
#[ignore = "slow"]
fn a_replica_with_no_partition_still_becomes_idle() {
    for properties in ["", "group.protocol: consumer"] {
        let world = World::new(1);
        let pipeline = Pipeline {
            properties,
            ..world.pipeline(ADD)
        };
        world.topic.send(events(0..10));
        let _owner = world.start(&pipeline);
        world.wait_for_total(10);
        assert_eq!(counts(&world.drain(&pipeline)), [0; 5]);
    }
}

#[test]
fn the_groups_offset_is_adopted_once_and_then_postgres_is_the_truth() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    let group = &world.topic.name;
    world.topic.send(events(0..10));
    world.topic.commit(group, 0, 4);
    assert_eq!(counts(&world.drain(&pipeline))[0], 6);

    world.topic.send(events(10..20));
    world.topic.commit(group, 0, 20);
    let finished = run(&["run", &world.write(&pipeline), "--until-idle", "--json"]);
    assert!(
        counts(&finished.json()[0])[0] == 10 && finished.stderr.contains("moved in Kafka"),
        "{}",
        finished.stderr
    );

    // A restore from before the first row goes back to the adopted start, not to our own commit.
    world
        .db
        .run("DROP SCHEMA counterfoil CASCADE; TRUNCATE total");
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([16, 0, 0, 0, 0], 16)
    );
}

#[test]
fn an_idle_consumer_follows_a_database_that_went_back_in_time() {
    let world = World::new(2);
    world.topic.spread(events(0..20));
    let _process = world.start(&world.pipeline(ADD));
    world.wait_for_total(20);
    wait_until("Kafka's offsets follow", || {
        world.topic.committed(&world.topic.name) == 20
    });
    world
        .db
        .run("TRUNCATE total, counterfoil.receipt; UPDATE counterfoil.stream SET next_offset = 0, last_offset = NULL");
    world.wait_for_total(20);
    world
        .db
        .run("DROP SCHEMA counterfoil CASCADE; TRUNCATE total");
    world.wait_for_total(20);
}

#[test]
fn a_gap_is_named_and_never_skipped() {
    let world = World::new(1);
    world.topic.send(events(0..5));
    world.drain(&world.pipeline(ADD));
    world.topic.send(events(5..20));
    block_on(
        world
            .topic
            .admin
            .delete_records(&world.topic.at(0, 12), &AdminOptions::new()),
    )
    .unwrap();
    run(&["run", &world.write(&world.pipeline(ADD)), "--until-idle"]).assert_fails(
        1,
        &[
            "paused (gap)",
            &format!("offsets 5 to 11 of {}/0", world.topic.name),
        ],
    );
    assert_eq!(world.total(), 5);
}

#[test]
fn a_recreated_topic_is_named_even_when_the_old_offset_fits() {
    let mut world = World::new(1);
    world.topic.send(events(0..5));
    let process = world.start(&world.pipeline(ADD));
    world.wait_for_total(5);
    world.topic.delete();
    process.wait_for_pause("topic_missing");
    world.topic.create(&[]);
    world.topic.send(events(100..120));
    process.wait_for_pause("topic_recreated");
    process.stop();
    run(&["run", &world.write(&world.pipeline(ADD)), "--until-idle"])
        .assert_fails(1, &["paused (topic_recreated)", "created again"]);
    assert_eq!(world.total(), 5);
}

#[test]
fn a_log_that_was_truncated_or_rewritten_is_named() {
    let world = World::new(1);
    world.topic.send(events(0..5));
    world.drain(&world.pipeline(ADD));
    world.topic.send(events(5..10));
    for (as_if, cause) in [
        (
            "last_epoch = last_epoch + 1",
            "not the record that was applied",
        ),
        ("next_offset = 50", "ends at offset 10"),
    ] {
        world
            .db
            .run(&format!("UPDATE counterfoil.stream SET {as_if}"));
        run(&["run", &world.write(&world.pipeline(ADD)), "--until-idle"])
            .assert_fails(1, &["paused (log_truncated)", cause]);
    }
    assert_eq!(world.total(), 5);
}

#[test]
fn sigterm_finishes_the_open_transaction_commits_and_leaves() {
    let world = World::new(1);
    let process = world.start(&Pipeline {
        properties: "session.timeout.ms: 300000",
        ..world.pipeline(ADD)
    });
    process.wait_for_partitions(1);
    let mut blocker = connect(&world.db.url);
    blocker
        .batch_execute("BEGIN; INSERT INTO total VALUES (0, 0)")
        .unwrap();
    world.topic.send(events(0..1));
    world.wait_for_lock_waiters(1);
    process.signal("TERM");
    wait_until("it is no longer ready", || process.get("/readyz").0 == 503);
    blocker.batch_execute("COMMIT").unwrap();

    assert_eq!(
        (
            counts(&process.finish().json()[0])[0],
            world.total(),
            world.topic.committed(&world.topic.name)
        ),
        (1, 1, 1)
    );
    let groups = world
        .topic
        .consumer("observer")
        .fetch_group_list(Some(&world.topic.name), TIMEOUT)
        .unwrap();
    assert_eq!(groups.groups()[0].state(), "Empty");
}

#[test]
fn partitions_that_take_turns_lose_nothing() {
    let world = World::new(5);
    let pipeline = Pipeline {
        settings: "batch: { max_events: 100 }",
        ..world.pipeline(crate::world::KEEP)
    };
    world.topic.spread(events(0..5000));
    assert_eq!(counts(&world.drain(&pipeline)), [5000, 0, 0, 0, 0]);
    assert_eq!(world.db.number("SELECT min(version) FROM state"), 4990);
}

#[test]
fn one_topics_backlog_does_not_starve_another() {
    let world = World::new(3);
    let other = crate::support::topic::Topic::new(3);
    let padded =
        |event: String| event.replace('}', &format!(r#","pad":"{}"}}"#, "x".repeat(20_000)));
    [(&world.topic, 0..1500), (&other, 1500..3000)]
        .into_iter()
        .for_each(|(topic, ids)| topic.spread(events(ids).map(padded)));
    let file = world.write_rest(&format!(
        "sources: [{{ name: both, kafka: {{ topics: [TOPIC, {}] }}, event: {{ id: $.id }} }}]
handlers: [{{ name: slow, sql: SELECT pg_sleep(0.01) }}]\nbatch: {{ max_events: 20 }}",
        other.name
    ));
    let _process = crate::world::Process::start(&["run", &file]);
    let read = || {
        world
            .db
            .rows("SELECT sum(next_offset) FROM counterfoil.offsets GROUP BY topic")
    };
    crate::support::wait_until("the ledger is there", || {
        world
            .db
            .number("SELECT count(*) FROM pg_views WHERE viewname = 'offsets'")
            == 1
    });
    crate::support::wait_until("both have moved", || {
        read()
            .iter()
            .filter(|sum| sum.parse::<i64>().unwrap() > 100)
            .count()
            == 2
    });
    assert!(
        !read().contains(&"1500".to_owned()),
        "one had to end before the other could begin"
    );
}
