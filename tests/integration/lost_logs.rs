//! Logs that are replaced or cut short, where that is hard to see.

use futures_executor::block_on;
use rdkafka::admin::AdminOptions;

use crate::support::database::Database;
use crate::support::facade::Looks;
use crate::support::server::Server;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{ADD, Pipeline, World, counts, events};

const WITHOUT_IDS: Looks = Looks {
    lacks_topic_ids: true,
    ..Looks::PLAIN
};

#[test]
fn records_of_a_recreated_topic_never_pass_for_the_old_one() {
    let mut world = World::new(1);
    // With these ids nothing but the topic's own id tells the two logs apart.
    let pipeline = Pipeline {
        event: "id: position",
        ..world.pipeline(ADD)
    };
    world.topic.send(events(0..5));
    let process = world.start(&pipeline);
    world.wait_for_total(5);
    // Frozen, so that the new log is already the longer one at its next fetch.
    process.signal("STOP");
    world.topic.delete();
    world.topic.create(&[]);
    world.topic.send(events(0..20));
    process.signal("CONT");
    process.wait_for_pause("topic_recreated");
    assert_eq!(world.total(), 5);

    world
        .command(&["accept"], &pipeline, &["gap", "--yes"])
        .json();
    wait_until("the new log is read", || {
        world
            .db
            .number("SELECT next_offset FROM counterfoil.offsets")
            == 20
    });
    assert_eq!(world.total(), 25);
}

fn recreate(world: &mut World) {
    world.topic.delete();
    world.topic.create(&[]);
}

#[track_caller]
fn assert_stays_paused(world: &World, pipeline: &Pipeline, total: i64) {
    world
        .command(&["run"], pipeline, &["--until-idle"])
        .assert_fails(1, &["paused (log_truncated)"]);
    assert_eq!(world.total(), total);
}

#[test]
#[ignore = "slow"]
fn without_topic_ids_a_short_log_stays_paused_however_far_it_grows() {
    let mut world = World::new(1);
    let (_facade, pipeline) = world.behind(WITHOUT_IDS, ADD);
    // With one timestamp for all, only the length ever shows the loss.
    let time = jiff::Timestamp::now().as_millisecond();
    let send = |world: &World, ids| {
        let bodies: Vec<String> = events(ids).collect();
        world.topic.send_records(bodies.iter().map(|body| {
            world
                .topic
                .record(0)
                .payload(body.as_bytes())
                .timestamp(time)
        }));
    };
    send(&world, 0..5);
    world.drain(&pipeline);
    recreate(&mut world);
    send(&world, 100..102);
    assert_stays_paused(&world, &pipeline, 5);
    send(&world, 102..108);
    assert_stays_paused(&world, &pipeline, 5);
    let status = world.command(&["status"], &pipeline, &[]);
    assert!(
        status.stdout.contains("log_truncated") && status.stdout.contains("--recreated"),
        "{}",
        status.stdout
    );

    world
        .command(&["accept"], &pipeline, &["gap", "--yes"])
        .json();
    assert_eq!(counts(&world.drain(&pipeline)), [8, 0, 0, 0, 0]);
}

#[test]
fn without_topic_ids_a_new_log_that_is_already_longer_is_noticed() {
    let mut world = World::new(2);
    let (_facade, pipeline) = world.behind(WITHOUT_IDS, ADD);
    let pipeline = Pipeline {
        event: "id: position",
        ..pipeline
    };
    let check = world.command(&["check"], &pipeline, &[]).json().remove(0);
    assert!(
        check["warnings"].to_string().contains("gives no id"),
        "{check}"
    );
    world.topic.spread(events(0..10));
    world.drain(&pipeline);
    recreate(&mut world);
    world.topic.spread(events(0..30));
    assert_stays_paused(&world, &pipeline, 10);

    // The new records have the old ones' positions and contents, and are other events all the same.
    world
        .command(&["accept"], &pipeline, &["gap", "--recreated", "--yes"])
        .json();
    assert_eq!(counts(&world.drain(&pipeline)), [30, 0, 0, 0, 0]);
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn without_topic_ids_a_log_that_is_replaced_under_a_running_consumer_is_noticed() {
    let mut world = World::new(1);
    let (_facade, pipeline) = world.behind(WITHOUT_IDS, ADD);
    // It keeps its partition while it is frozen, and so goes on fetching where it was.
    let process = world.start(&Pipeline {
        properties: "session.timeout.ms: 60000",
        ..pipeline
    });
    world.topic.send(events(0..5));
    world.wait_for_total(5);
    process.signal("STOP");
    recreate(&mut world);
    world.topic.send(events(100..120));
    process.signal("CONT");
    process.wait_for_pause("log_truncated");
    assert_eq!(world.total(), 5);
}

#[test]
fn without_topic_ids_retention_is_no_loss() {
    let world = World::new(1);
    let (_facade, pipeline) = world.behind(WITHOUT_IDS, ADD);
    let process = world.start(&pipeline);
    for (ids, earliest) in [(0..5, 3), (5..10, 10), (10..15, 14)] {
        world.topic.send(events(ids.clone()));
        world.wait_for_total(ids.end);
        block_on(
            world
                .topic
                .admin
                .delete_records(&world.topic.at(0, earliest), &AdminOptions::new()),
        )
        .unwrap();
    }
    assert!(
        !process.log().contains("log_truncated"),
        "{}",
        process.log()
    );
    assert_eq!(counts(&process.stop()), [15, 0, 0, 0, 0]);
    world.topic.send(events(15..20));
    assert_eq!(counts(&world.drain(&pipeline)), [5, 0, 0, 0, 0]);
}

#[test]
fn a_short_log_with_no_last_record_to_compare_stays_paused() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    world.topic.send(events(0..3));
    world.topic.commit(&pipeline.group, 0, 8);
    assert_stays_paused(&world, &pipeline, 0);
    world.topic.send(events(3..12));
    assert_stays_paused(&world, &pipeline, 0);
}

#[test]
#[ignore = "starts its own Kafka"]
fn a_recreated_topic_is_read_although_the_old_one_had_higher_leader_epochs() {
    let kafka = Server::new("kafka");
    let brokers = kafka.control("start");
    let worlds = [Looks::PLAIN, WITHOUT_IDS]
        .map(|looks| (looks, World::on(Database::new(), Topic::on(&brokers, 1))));
    // A restart raises the epochs.
    kafka.control("stop");
    kafka.control("start");
    for (looks, mut world) in worlds {
        let (_facade, pipeline) = world.behind(looks, ADD);
        world.topic.send(events(0..5));
        let process = world.start(&pipeline);
        world.wait_for_total(5);
        assert!(world.db.number("SELECT last_epoch FROM counterfoil.stream") > 0);
        recreate(&mut world);
        world.topic.send(events(100..103));
        process.wait_for_pause(if looks.lacks_topic_ids {
            "log_truncated"
        } else {
            "topic_recreated"
        });
        world
            .command(&["accept"], &pipeline, &["gap", "--yes"])
            .json();
        world.wait_for_total(8);
        process.wait_for_no_pause();
    }
}
