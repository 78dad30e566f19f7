//! The pipeline beside an application that uses the same tables.

use serde_json::json;

use crate::support::client::Client;
use crate::support::database::connect;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, counts, events};

/// Notes each event's transaction, and what that would wait for a lock.
const NOTE: &str = "
  - name: note
    values: { pause: { from: $.pause, default: 0 } }
    sql: INSERT INTO noted SELECT pg_current_xact_id()::text::bigint, current_setting('lock_timeout') FROM pg_sleep(:pause)";
const NOTED: &str = "CREATE TABLE noted (transaction bigint, lock_timeout text)";

fn largest_transaction(world: &World) -> i64 {
    world
        .db
        .number("SELECT count(*) FROM noted GROUP BY transaction ORDER BY 1 DESC LIMIT 1")
}

#[test]
fn a_locked_row_holds_up_only_its_own_event_and_those_behind_it() {
    let world = World::new(1);
    world
        .db
        .run("INSERT INTO total SELECT key, 0 FROM generate_series(0, 99) key");
    let mut application = connect(&world.db.url);
    application
        .batch_execute("BEGIN; SELECT FROM total WHERE key = 60 FOR UPDATE")
        .unwrap();
    world.send(
        &(0..100)
            .map(|id| json!({ "id": id, "key": id, "amount": 1 }))
            .collect::<Vec<_>>(),
    );
    let running = world.start(&Pipeline {
        settings: "batch: { max_time: 200ms }",
        ..world.pipeline(ADD)
    });
    world.wait_for_total(60);
    running.wait_for_pause("database_busy");
    world.wait_for_lock_waiters(1);
    assert_eq!(
        world
            .db
            .rows("SELECT FROM total WHERE key <> 60 FOR UPDATE SKIP LOCKED")
            .len(),
        99
    );

    application.batch_execute("COMMIT").unwrap();
    world.wait_for_total(100);
    running.wait_for_no_pause();
}

#[test]
fn a_shorter_lock_timeout_is_respected() {
    let world = World::new(1);
    world.db.run(NOTED);
    for (own, used) in [("0", "800ms"), ("1min", "800ms"), ("70ms", "70ms")] {
        world.db.run(&format!(
            "TRUNCATE noted; ALTER DATABASE {} SET lock_timeout = '{own}'",
            world.db.name
        ));
        world.send(&[json!({ "id": own })]);
        world.drain(&world.pipeline(NOTE));
        assert_eq!(world.db.rows("SELECT lock_timeout FROM noted"), [used]);
    }
}

#[test]
fn a_killed_process_frees_its_locks_in_the_middle_of_a_statement() {
    let world = World::new(1);
    world.db.run(NOTED);
    world.send(&[json!({ "id": 1, "key": 1, "amount": 1, "pause": 600 })]);
    let running = world.start(&world.pipeline(&format!("{ADD}{NOTE}")));
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_until("it is in its statement", || world.db.number(sleepers) == 1);
    drop(running);
    // Its own statement timeout would take twice as long.
    world
        .db
        .run("SET lock_timeout = '30s'; INSERT INTO total VALUES (1, 0)");
}

#[test]
fn slow_events_go_in_small_transactions_from_the_start_and_after_fast_ones() {
    for fast in [0, 3000] {
        let world = World::new(1);
        world.db.run(NOTED);
        let pipeline = Pipeline {
            settings: "batch: { max_time: 200ms }",
            ..world.pipeline(NOTE)
        };
        let running = world.start(&pipeline);
        world.topic.send(events(0..fast));
        wait_until("the fast ones are applied", || {
            world.db.number("SELECT count(*) FROM noted") == fast
        });
        world.db.run("DELETE FROM noted");
        world.send(
            &(0..150)
                .map(|id| json!({ "id": format!("slow {id}"), "pause": 0.01 }))
                .collect::<Vec<_>>(),
        );
        wait_until("the slow ones are applied", || {
            world.db.number("SELECT count(*) FROM noted") == 150
        });
        // Thirty of them sleep for the whole of a transaction's deadline.
        assert!(
            largest_transaction(&world) <= 30,
            "{}",
            largest_transaction(&world)
        );
        assert!(!running.log().contains("paused"), "{}", running.log());
    }
}

#[test]
fn an_event_that_takes_longer_than_the_limit_still_applies() {
    let world = World::new(1);
    world.db.run(NOTED);
    world.send(
        &(0..3)
            .map(|id| json!({ "id": id, "pause": 0.3 }))
            .collect::<Vec<_>>(),
    );
    let pipeline = Pipeline {
        settings: "batch: { max_time: 50ms }",
        ..world.pipeline(NOTE)
    };
    assert_eq!(counts(&world.drain(&pipeline)), [3, 0, 0, 0, 0]);
}

#[test]
fn a_command_comes_back_to_a_lock() {
    let world = World::new(1);
    world.db.run("INSERT INTO total VALUES (1, 0)");
    let mut application = connect(&world.db.url);
    application
        .batch_execute("BEGIN; SELECT FROM total FOR UPDATE")
        .unwrap();
    let file = world.write(&Pipeline {
        settings: "batch: { max_time: 100ms }",
        ..world.pipeline(ADD)
    });
    let ingest = Process::start(&[
        "ingest",
        &file,
        &world.save(&[json!({ "id": 1, "key": 1, "amount": 1 })]),
        "--json",
    ]);
    wait_until("it has given way several times", || {
        world.db.number("SELECT last_value FROM pg_sequences WHERE sequencename = 'batch_id' UNION ALL SELECT 0") > 3
    });
    application.batch_execute("COMMIT").unwrap();
    assert_eq!(counts(&ingest.finish().json()[0]), [1, 0, 0, 0, 0]);
}

#[test]
fn a_locked_table_holds_up_only_its_own_webhooks() {
    let world = World::new(1);
    let source = |name: &str| {
        format!(
            "{{ name: {name}, webhook: {{ path: /{name}, verify: none }}, event: {{ id: $.id }} }}"
        )
    };
    let file = world.write_text(&format!(
        "name: test\ndatabase: {{ url: '{}' }}\nsources: [{}, {}]\nhandlers:{KEEP}\n    sources: [a]{ADD}\n    sources: [b]",
        world.db.url,
        source("a"),
        source("b")
    ));
    // It is locked even before the start.
    let mut application = connect(&world.db.url);
    application
        .batch_execute("BEGIN; LOCK state IN SHARE MODE")
        .unwrap();
    let running = Process::start(&[
        "run",
        &file,
        "--listen",
        "127.0.0.1:0",
        "--webhook-listen",
        "127.0.0.1:0",
        "--json",
    ]);
    running.wait_for_log("consuming");
    let mut client = Client::connect(&running.listening("webhooks")).unwrap();
    for (path, body) in ["/a", "/b", "/a", "/b"].into_iter().zip(events(0..4)) {
        assert_eq!(client.post(path, &[], &body), Some(200));
    }
    world.wait_for_total(2);
    running.wait_for_pause("database_busy");
    application.batch_execute("COMMIT").unwrap();
    wait_until("the rest is applied", || {
        world.db.number("SELECT count(*) FROM state") == 2
    });
}
