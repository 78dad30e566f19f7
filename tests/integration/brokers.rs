//! Clusters that are far away, partly out of reach, old, or that hold topics of their own.

use std::process::Command;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseRecord, Producer};

use crate::support::database::Database;
use crate::support::facade::{Facade, Looks, SECOND_ID};
use crate::support::proxy::Proxy;
use crate::support::server::Server;
use crate::support::topic::{TIMEOUT, Topic};
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, counts, events, run};

const TWO_BROKERS: Looks = Looks {
    has_second_broker: true,
    ..Looks::PLAIN
};

impl World {
    /// A pipeline that sees the broker through a facade.
    pub fn behind(&self, looks: Looks, handlers: &str) -> (Facade, Pipeline) {
        let facade = Facade::new(&self.topic.brokers, looks);
        let pipeline = Pipeline {
            brokers: facade.first.url.clone(),
            ..self.pipeline(handlers)
        };
        (facade, pipeline)
    }

    /// The file of a pipeline whose source has these topics instead.
    fn write_with_topics(&self, pipeline: &Pipeline, topics: &str) -> String {
        let text = std::fs::read_to_string(self.write(pipeline)).unwrap();
        self.write_text(&text.replace(
            &format!("topics: [{}]", self.topic.name),
            &format!("topics: [{topics}]"),
        ))
    }

    fn send_to_partition(&self, partition: i32, ids: std::ops::Range<i64>) {
        self.topic.send_to(
            &self.topic.producer,
            events(ids).map(|body| (partition, body)),
        );
    }
}

#[test]
fn two_hundred_topics_far_away_take_as_few_requests_as_one() {
    let world = World::new(1);
    let names: Vec<String> = (0..200)
        .map(|number| format!("{}.{number}", world.topic.name))
        .collect();
    let new: Vec<_> = names
        .iter()
        .map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(1)))
        .collect();
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    assert!(
        block_on(world.topic.admin.create_topics(&new, &options))
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );
    let bodies: Vec<String> = events(0..200).collect();
    world.topic.send_records(
        names
            .iter()
            .zip(&bodies)
            .map(|(name, body)| BaseRecord::to(name).payload(body.as_bytes())),
    );

    let (facade, pipeline) = world.behind(Looks::PLAIN, ADD);
    facade.first.delay(Duration::from_millis(40));
    // With these ids, each batch has its topics confirmed first.
    let pipeline = Pipeline {
        event: "id: position",
        ..pipeline
    };
    let by_name = world.write_with_topics(&pipeline, &names.join(", "));
    assert_eq!(
        counts(&run(&["run", &by_name, "--until-idle", "--json"]).json()[0]),
        [200, 0, 0, 0, 0]
    );

    for file in [
        by_name,
        world.write_with_topics(&pipeline, &format!("'{}.*'", world.topic.name)),
    ] {
        let before = facade.metadata_requests();
        let status = run(&["status", &file, "--json"]).json().remove(0);
        assert_eq!(status["partitions"].as_array().unwrap().len(), 200);
        let requests = facade.metadata_requests() - before;
        assert!(requests < 40, "{requests} requests");
    }
    block_on(world.topic.admin.delete_topics(
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        &options,
    ))
    .unwrap();
}

fn a_lost_broker_is_named_and_stops_only_its_partitions(lose: fn(&Proxy)) {
    let world = World::new(2);
    let (facade, pipeline) = world.behind(TWO_BROKERS, ADD);
    let pipeline = Pipeline {
        event: "id: position",
        settings: "lanes: 1",
        ..pipeline
    };
    let process = world.start(&pipeline);
    world.topic.spread(events(0..10));
    world.wait_for_total(10);

    lose(&facade.second);
    world.topic.spread(events(10..20));
    process.wait_for_pause("kafka_unavailable");
    process.wait_for_log(&format!(
        "broker {SECOND_ID} at {} does not answer, and leads {}/1",
        facade.second.url, world.topic.name
    ));
    world.wait_for_total(15);

    // This has every partition of the lane placed again.
    world
        .command(
            &["rewind"],
            &pipeline,
            &["--to", "0", "--partition", "0", "--yes"],
        )
        .json();
    world.send_to_partition(0, 20..25);
    world.wait_for_total(20);

    facade.second.mend();
    world.wait_for_total(25);
    process.wait_for_no_pause();
}

#[test]
#[ignore = "slow"]
fn a_broker_that_refuses_connections_stops_only_its_partitions() {
    a_lost_broker_is_named_and_stops_only_its_partitions(Proxy::cut);
}

#[test]
#[ignore = "slow"]
fn a_broker_that_goes_silent_stops_only_its_partitions() {
    a_lost_broker_is_named_and_stops_only_its_partitions(Proxy::silence);
}

#[test]
#[ignore = "slow"]
fn a_replica_starts_and_commands_work_while_a_broker_is_away() {
    let world = World::new(2);
    let (facade, pipeline) = world.behind(TWO_BROKERS, ADD);
    facade.second.cut();
    world.topic.spread(events(0..10));
    let process = world.start(&pipeline);
    world.wait_for_total(5);
    process.wait_for_pause("kafka_unavailable");

    let named = format!("broker {SECOND_ID} at {}", facade.second.url);
    let check = world.command(&["check"], &pipeline, &[]).json().remove(0);
    assert!(check["warnings"].to_string().contains(&named), "{check}");
    let status = world.command(&["status"], &pipeline, &[]);
    let report: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    assert!(
        status.code == Some(1) && report["pauses"].to_string().contains(&named),
        "{report}"
    );
    assert_eq!(
        [0, 1].map(|partition| report["partitions"][partition]["end_offset"].as_i64()),
        [Some(5), None]
    );
    world
        .command(&["rewind"], &pipeline, &["--to", "0", "--yes"])
        .assert_fails(1, &[&named]);

    facade.second.mend();
    world.wait_for_total(10);
    process.wait_for_no_pause();
}

#[test]
#[ignore = "slow"]
fn a_coordinator_that_cannot_be_reached_is_named() {
    let world = World::new(1);
    let (facade, pipeline) = world.behind(
        Looks {
            second_coordinates: true,
            ..TWO_BROKERS
        },
        ADD,
    );
    facade.second.cut();
    world.topic.send(events(0..5));
    let process = world.start(&pipeline);
    process.wait_for_pause("kafka_unavailable");
    process.wait_for_log(&format!(
        "the coordinator of the group {} does not answer",
        pipeline.group
    ));
    facade.second.mend();
    world.wait_for_total(5);
    process.wait_for_no_pause();
}

#[test]
fn a_pattern_takes_no_internal_topic() {
    let world = World::new(1);
    let name = &world.topic.name;
    let others = ["_", "__", "_confluent-"]
        .map(|start| Topic::named(&world.topic.brokers, &format!("{start}{name}"), 1));
    for (topic, id) in others.iter().chain([&world.topic]).zip(0..) {
        topic.send(events(id..id + 1));
    }
    let patterns = format!("'*{name}', '*_offsets', '_*_offsets'");
    let process = Process::start(&[
        "run",
        &world.write_with_topics(&world.pipeline(ADD), &patterns),
        "--listen",
        "127.0.0.1:0",
    ]);
    world.wait_for_total(2);
    let groups = world
        .topic
        .consumer("observer")
        .fetch_group_list(Some(name), TIMEOUT)
        .unwrap();
    let assigned =
        String::from_utf8_lossy(groups.groups()[0].members()[0].assignment().unwrap()).into_owned();
    assert!(
        assigned.contains(name) && !assigned.contains("__"),
        "{assigned:?}"
    );
    drop(process);
    let read = world
        .db
        .rows("SELECT topic FROM counterfoil.offsets ORDER BY topic");
    assert_eq!(read, [format!("_{name}"), name.clone()]);

    // The newer protocol has the broker match the patterns.
    let newer = Pipeline {
        group: format!("{name}.newer"),
        properties: "group.protocol: consumer",
        ..world.pipeline(ADD)
    };
    others[0].send(events(10..11));
    world.topic.send(events(11..12));
    run(&[
        "run",
        &world.write_with_topics(&newer, &patterns),
        "--until-idle",
        "--json",
    ])
    .json();
    assert_eq!(world.total(), 4);
}

#[test]
fn check_warns_of_a_pattern_that_takes_a_tools_topic() {
    let world = World::new(1);
    let changelog = Topic::named(
        &world.topic.brokers,
        &format!("{}-changelog", world.topic.name),
        1,
    );
    let warnings = |topics: String| {
        let file = world.write_with_topics(&world.pipeline(ADD), &topics);
        run(&["check", &file, "--json"]).json()[0]["warnings"].to_string()
    };
    assert!(warnings(format!("'{}*'", world.topic.name)).contains(&changelog.name));
    assert_eq!(
        warnings(format!("'{}*', {}", world.topic.name, changelog.name)),
        "null"
    );
}

#[test]
#[ignore = "fetches and starts an old Kafka"]
fn the_oldest_supported_kafka_works() {
    let zookeeper = Server::new("kafka");
    let broker = Server::new("kafka");
    let mut script = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/scripts/lib/old-kafka"
    ));
    let started = script
        .args([&zookeeper.folder, &broker.folder])
        .output()
        .unwrap();
    assert!(
        started.status.success(),
        "{}",
        String::from_utf8_lossy(&started.stderr)
    );
    let mut world = World::on(
        Database::new(),
        Topic::on(String::from_utf8(started.stdout).unwrap().trim(), 2),
    );
    let pipeline = world.pipeline(&format!("{ADD}{KEEP}\n    delete_when: {{ $.gone: true }}"));
    let check = world.command(&["check"], &pipeline, &[]).json().remove(0);
    assert!(
        check["warnings"].to_string().contains("gives no id")
            && !check.to_string().contains("settings"),
        "{check}"
    );

    let producer = world.topic.producer(&[
        ("transactional.id", &world.topic.name),
        ("compression.type", "zstd"),
    ]);
    producer.init_transactions(TIMEOUT).unwrap();
    for (ids, commits) in [(0..10, true), (10..20, false)] {
        producer.begin_transaction().unwrap();
        world
            .topic
            .send_to(&producer, (0..2).cycle().zip(events(ids)));
        if commits {
            producer.commit_transaction(TIMEOUT)
        } else {
            producer.abort_transaction(TIMEOUT)
        }
        .unwrap();
    }
    wait_until("the markers are written", || world.topic.size() == 24);
    assert_eq!(counts(&world.drain(&pipeline)), [10, 0, 0, 0, 0]);
    assert_eq!(world.topic.committed(&pipeline.group), 24);
    world
        .command(&["rewind"], &pipeline, &["--to", "1h", "--yes"])
        .json();
    assert_eq!(counts(&world.drain(&pipeline)), [0, 10, 0, 0, 0]);

    let process = world.start(&Pipeline {
        properties: "session.timeout.ms: 60000",
        ..pipeline.clone()
    });
    process.wait_for_partitions(2);
    process.signal("STOP");
    world.topic.delete();
    world.topic.create(&[]);
    world.topic.spread(events(100..140));
    process.signal("CONT");
    process.wait_for_pause("log_truncated");
    assert_eq!(world.total(), 10);
    world
        .command(&["accept"], &pipeline, &["gap", "--recreated", "--yes"])
        .json();
    world.wait_for_total(50);
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
#[ignore = "slow"]
fn records_that_a_broker_is_slow_to_read_are_fetched_with_a_longer_wait() {
    let world = World::new(1);
    let tiered = Looks {
        reads_slowly: true,
        ..Looks::PLAIN
    };
    let (_facade, pipeline) = world.behind(tiered, ADD);
    world.topic.send(events(0..10));
    let process = world.start(&pipeline);
    world.wait_for_total(10);
    process.wait_for_no_pause();
    assert!(process.log().contains("no fetch of it gets anywhere"));
    assert_eq!(
        world.command(&["audit"], &pipeline, &[]).json()[0]["receipts"],
        10
    );
}
