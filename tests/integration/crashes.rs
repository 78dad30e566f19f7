//! Consumers that race, die or lose an answer.

use postgres::Client;

use crate::support::database::connect;
use crate::support::proxy::Proxy;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, counts, events, run};

/// Makes every COMMIT of a batch wait, on the server, until the returned session ends.
fn hold_commits(world: &World) -> Client {
    run(&["migrate", &world.write(&world.pipeline(ADD)), "--json"]).json();
    world.db.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON counterfoil.batch INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()",
    );
    let mut holder = connect(&world.db.url);
    holder.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
    holder
}

fn wait_for_held_commit(world: &World) {
    let held = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query = 'COMMIT'";
    wait_until("a COMMIT is under way", || world.db.number(held) == 1);
}

#[test]
fn kill_between_the_database_commit_and_the_offset_commit() {
    let world = World::new(1);
    let holder = hold_commits(&world);
    world.topic.send(events(0..100));
    let process = world.start(&world.pipeline(ADD));
    wait_for_held_commit(&world);
    drop(process);
    drop(holder);
    wait_until("the dead consumer's commit lands", || world.total() > 0);
    let before = world.total();
    assert_eq!(world.topic.committed(&world.topic.name), 0);

    world.topic.send(events(100..150));
    assert_eq!(
        counts(&world.drain(&world.pipeline(ADD))),
        [150 - before, 0, 0, 0, 0]
    );
    assert_eq!(
        (world.total(), world.topic.committed(&world.topic.name)),
        (150, 150)
    );
}

#[test]
fn kill_inside_a_transaction_loses_nothing() {
    let world = World::new(1);
    let mut blocker = connect(&world.db.url);
    blocker
        .batch_execute("BEGIN; INSERT INTO total VALUES (9, 0)")
        .unwrap();
    world.topic.send(events(0..100));
    let process = world.start(&world.pipeline(ADD));
    world.wait_for_lock_waiters(1);
    drop((process, blocker));
    assert!(world.total() < 10 && world.topic.committed(&world.topic.name) <= world.total());
    world.drain(&world.pipeline(ADD));
    assert_eq!(world.total(), 100);
}

#[test]
fn a_commit_whose_answer_is_lost_applies_and_counts_once() {
    let world = World::new(1);
    let holder = hold_commits(&world);
    let proxy = Proxy::new(&world.db.url);
    world.topic.send(events(0..100));
    let process = world.start(&Pipeline {
        url: proxy.url.clone(),
        ..world.pipeline(ADD)
    });
    wait_for_held_commit(&world);
    proxy.cut();
    process.wait_for_pause("database_unavailable");
    drop(holder);
    wait_until("the commit lands", || world.total() > 0);
    proxy.mend();
    world.topic.send(events(100..150));
    world.wait_for_total(150);
    assert_eq!(counts(&process.stop()), [150, 0, 0, 0, 0]);
}

/// Runs both at once, and returns how many events they applied between them.
fn race(world: &World, pipelines: [Pipeline; 2], send: impl FnOnce()) -> i64 {
    let processes = pipelines.map(|pipeline| world.start(&pipeline));
    wait_until("both are consuming", || {
        processes
            .iter()
            .all(|process| !process.series("lag_records", "").is_empty())
    });
    // Holds both inside their first transaction, so that they are sure to overlap.
    let mut gate = connect(&world.db.url);
    gate.batch_execute("BEGIN; LOCK counterfoil.receipt IN SHARE MODE")
        .unwrap();
    send();
    world.wait_for_lock_waiters(2);
    drop(gate);
    world.drain(&Pipeline {
        group: format!("{}-last", world.topic.name),
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    })["applied"]
        .as_i64()
        .unwrap()
        + processes
            .map(Process::stop)
            .iter()
            .map(|report| counts(report)[0])
            .sum::<i64>()
}

#[test]
fn two_consumers_race_on_the_same_offsets() {
    let world = World::new(2);
    // In different groups, each believes that it owns every partition.
    let in_group = |name| Pipeline {
        group: format!("{}-{name}", world.topic.name),
        settings: "batch: { max_events: 200 }",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    assert_eq!(
        race(&world, ["a", "b"].map(in_group), || world
            .topic
            .spread(events(0..3000))),
        3000
    );
    assert_eq!(
        (
            world.total(),
            world.db.number("SELECT min(version) FROM state"),
            world.parked()
        ),
        (3000, 2990, 0)
    );
}

#[test]
fn two_consumers_race_on_the_same_events_in_different_partitions() {
    let world = World::new(2);
    let pipeline = Pipeline {
        settings: "batch: { max_events: 200 }",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    let send = || {
        world
            .topic
            .spread(events(0..3000).flat_map(|event| [event.clone(), event]))
    };
    assert_eq!(race(&world, [pipeline.clone(), pipeline], send), 3000);
    assert_eq!(
        (
            world.total(),
            world.db.number("SELECT min(version) FROM state"),
            world.parked()
        ),
        (3000, 2990, 0)
    );
}
