//! Events that time can cure, and the breaker for when nearly all die.

use serde_json::json;

use crate::support::database::connect;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, column, counts, events};

const QUICK: &str = "retry: { attempts: 1000, backoff: { first: 10ms, max: 10ms } }";
const NEVER: &str = "retry: { backoff: { first: 1h } }";
/// Makes a row of `state` the parent of its key's total.
const NEEDS_STATE: &str = "ALTER TABLE total ADD FOREIGN KEY (key) REFERENCES state";

#[test]
fn a_line_that_comes_before_its_order_applies_once_the_order_is_there() {
    let world = World::new(1);
    world.db.run(NEEDS_STATE);
    let pipeline = world.pipeline(&format!(
        "{ADD}\n    when: {{ $.id: {{ lt: 10 }} }}{KEEP}\n    when: {{ $.id: {{ gte: 10 }} }}"
    ));
    world.topic.send(events(0..15));
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([10, 0, 0, 0, 10], 5)
    );
    let _process = world.start(&pipeline);
    world.topic.send(events(15..20));
    world.wait_for_total(10);
    assert_eq!(world.parked(), 0);
}

#[test]
fn until_idle_ends_with_a_try_for_what_it_parked_and_spares_what_waited_before() {
    let world = World::new(1);
    world.db.run(NEEDS_STATE);
    let handlers = format!(
        "{ADD}\n    when: {{ $.id: {{ lt: 10 }} }}{KEEP}\n    when: {{ $.id: {{ gte: 10 }} }}"
    );
    let settings = "retry: { backoff: { first: 1h } }\nbatch: { max_events: 1 }";
    let pipeline = Pipeline {
        settings,
        ..world.pipeline(&handlers)
    };
    world.command(&["migrate"], &pipeline, &[]).json();
    let attempts = || {
        world
            .db
            .rows("SELECT event_id, attempts FROM counterfoil.inbox ORDER BY id")
    };

    // The parent of event 0 is held back until a retry has failed. That of event 1 never comes.
    let mut gate = connect(&world.db.url);
    gate.batch_execute("BEGIN; INSERT INTO state VALUES (0)")
        .unwrap();
    world.topic.send(events(0..2).chain(events(10..11)));
    let process = Process::start(&["run", &world.write(&pipeline), "--until-idle", "--json"]);
    wait_until("both wait", || attempts() == ["0|1", "1|1"]);
    world
        .db
        .run("UPDATE counterfoil.inbox SET next_attempt_at = now()");
    wait_until("both were retried", || attempts() == ["0|2", "1|2"]);
    gate.batch_execute("ROLLBACK").unwrap();
    assert_eq!(
        (counts(&process.finish().json()[0]), world.total()),
        ([2, 0, 0, 0, 2], 1)
    );
    assert_eq!(attempts(), ["1|3"]);

    // Otherwise a frequent job would use up an event's attempts.
    world.drain(&pipeline);
    assert_eq!(attempts(), ["1|3"]);
}

#[test]
fn attempts_run_out_and_further_errors_can_be_declared_curable() {
    let world = World::new(1);
    let pipeline = Pipeline {
        settings: "retry: { attempts: 3, backoff: { first: 10ms }, errors: [23514] }",
        ..world.pipeline(KEEP)
    };
    world
        .topic
        .send([r#"{"id":1,"key":1,"version":1,"amount":-1}"#]);
    let process = world.start(&pipeline);
    wait_until("it is dead", || {
        column(&world.failures(&pipeline), "state") == ["dead"]
    });
    assert_eq!(
        (
            &world.failures(&pipeline)[0]["attempts"],
            counts(&process.stop())
        ),
        (&json!(3), [0, 0, 0, 0, 1])
    );
}

#[test]
fn a_late_retry_loses_to_a_newer_row_and_to_a_tie() {
    for rank in ["$.version", "{ from: $.version, store: false, type: int }"] {
        let world = World::new(1);
        world.db.run("INSERT INTO total VALUES (2, 0); ALTER TABLE state ADD FOREIGN KEY (amount) REFERENCES total");
        let pipeline = Pipeline {
            settings: NEVER,
            ..world.pipeline(&KEEP.replace("$.version", rank))
        };
        let rows = [
            (1, 1, 1),
            (2, 5, 1),
            (3, 9, 1),
            (1, 2, 2),
            (2, 5, 2),
            (3, 8, 2),
        ]
        .into_iter()
        .zip(0..);
        world.topic.send(rows.map(|((key, version, amount), id)| {
            json!({ "id": id, "key": key, "version": version, "amount": amount }).to_string()
        }));
        world.drain(&pipeline);
        world.db.run("INSERT INTO total VALUES (1, 0)");
        world
            .command(&["failures", "retry"], &pipeline, &["--all"])
            .json();
        assert_eq!(world.parked(), 0);
        assert_eq!(
            world.db.rows("SELECT key, amount FROM state ORDER BY key"),
            ["1|2", "2|2", "3|1"],
            "{rank}"
        );
    }
}

#[test]
fn two_replicas_and_an_operator_retry_an_event_once() {
    let world = World::new(2);
    world.db.run(NEEDS_STATE);
    let pipeline = Pipeline {
        settings: QUICK,
        ..world.pipeline(ADD)
    };
    world.topic.spread(events(0..40));
    let replicas = [world.start(&pipeline), world.start(&pipeline)];
    wait_until("all are waiting", || world.failures(&pipeline).len() == 40);

    // Whoever claims a row first is held inside its transaction while the others try.
    let mut gate = connect(&world.db.url);
    gate.batch_execute("BEGIN; LOCK counterfoil.receipt IN SHARE MODE; INSERT INTO state SELECT generate_series(0, 9)")
        .unwrap();
    world.wait_for_lock_waiters(1);
    let waiters = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND backend_start > ";
    let waiters = format!("{waiters} '{}'", world.db.rows("SELECT now()")[0]);
    let mut operator = Process::start(&[
        "failures",
        "retry",
        &world.write(&pipeline),
        "--all",
        "--json",
    ]);
    wait_until("the operator has tried", || {
        operator.has_ended() || world.db.number(&waiters) > 0
    });
    gate.batch_execute("COMMIT").unwrap();
    let by_operator = counts(&operator.finish().json()[0])[0];
    world.wait_for_total(40);
    let by_replicas: i64 = replicas
        .map(Process::stop)
        .iter()
        .map(|report| counts(report)[0])
        .sum();
    assert_eq!((by_operator + by_replicas, world.parked()), (40, 0));
}

#[test]
fn the_breaker_pauses_instead_of_parking_a_whole_topic() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    world.topic.send(
        events(0..100)
            .chain(vec!["not json".to_owned(); 500])
            .chain(events(100..110)),
    );
    world
        .command(&["run"], &pipeline, &["--until-idle"])
        .assert_fails(
            1,
            &[
                "paused (breaker)",
                "the source main",
                "accept FILE failures",
            ],
        );
    assert!(
        world.total() >= 80 && world.parked() == 0,
        "{} {}",
        world.total(),
        world.parked()
    );

    let process = world.start(&pipeline);
    process.wait_for_pause("breaker");
    world
        .command(&["accept"], &pipeline, &["failures", "--yes"])
        .json();
    world.wait_for_total(110);
    process.wait_for_no_pause();
    assert_eq!(world.parked(), 500);

    world.topic.send(vec!["not json"; 500]);
    process.wait_for_pause("breaker");
    process.stop();
    world.drain(&Pipeline {
        settings: "breaker: false",
        ..pipeline
    });
    assert_eq!(world.parked(), 1000);
}

#[test]
fn one_handlers_breaker_trips_among_good_events_and_heals_by_itself() {
    let world = World::new(1);
    world
        .db
        .run("ALTER TABLE state ADD CONSTRAINT wrong CHECK (amount > 5)");
    let settings = "breaker: { failed_percent: 90, of_last: 10 }";
    world.topic.send(events(0..200));
    let process = world.start(&Pipeline {
        settings,
        ..world.pipeline(&format!("{ADD}{KEEP}\n    when: {{ $.key: 0 }}"))
    });
    process.wait_for_log("the handler keep fail");
    assert_eq!(world.parked(), 9);
    world.db.run("ALTER TABLE state DROP CONSTRAINT wrong");
    world.wait_for_total(191);
    process.wait_for_no_pause();
}

#[test]
fn events_that_wait_for_a_parent_do_not_trip_the_breaker() {
    let world = World::new(1);
    world.db.run(NEEDS_STATE);
    world.topic.send(events(0..30));
    assert_eq!(
        counts(&world.drain(&Pipeline {
            settings: "breaker: { of_last: 10 }",
            ..world.pipeline(ADD)
        })),
        [0, 0, 0, 0, 30]
    );
}

#[test]
fn an_update_waits_for_its_row_and_expect_rows_can_be_made_to() {
    let world = World::new(1);
    let update = format!(
        "{}\n    when: {{ $.id: 1 }}",
        KEEP.replace("upsert", "update")
    );
    let count = "
  - { name: count, when: { $.id: 2 }, values: { key: $.key }, sql: [{ run: 'UPDATE total SET amount = 5 WHERE key = :key', expect_rows: 1, error: no total yet }] }";
    let pipeline = Pipeline {
        settings: "retry: { errors: [P0002], backoff: { first: 10ms, max: 10ms }, attempts: 1000 }",
        ..world.pipeline(&format!("{update}{count}"))
    };
    world.topic.send(events(1..3));
    world.drain(&pipeline);
    let failures = world.failures(&pipeline);
    assert!(
        column(&failures, "state") == ["waiting"; 2]
            && column(&failures, "message")[1].starts_with("no total yet"),
        "{failures:?}"
    );
    world
        .db
        .run("INSERT INTO state (key) VALUES (1); INSERT INTO total VALUES (2, 0)");
    world.drain(&pipeline);
    assert_eq!(
        (
            world.db.rows("SELECT * FROM state"),
            world.total(),
            world.parked()
        ),
        (vec!["1|1|1".to_owned()], 5, 0)
    );
}

#[test]
fn a_retried_event_does_not_lose_a_tie_to_itself() {
    for (shared, rank) in [
        ("", "$.version"),
        (
            "\n    guard: both",
            "{ from: $.version, store: false, type: int }",
        ),
    ] {
        let world = World::new(1);
        world
            .db
            .run("ALTER TABLE state ADD FOREIGN KEY (amount) REFERENCES total, ADD copy int");
        let first = format!("{}{shared}", KEEP.replace("$.version", rank));
        let pipeline = world.pipeline(&format!(
            "{first}{}",
            first.replace("keep", "second").replace("amount:", "copy:")
        ));
        world.topic.send(events(1..2));
        world.drain(&pipeline);
        world.db.run("INSERT INTO total VALUES (1, 0)");
        world
            .command(&["failures", "retry"], &pipeline, &["--all"])
            .json();
        assert_eq!(
            world.db.rows("SELECT amount, copy FROM state"),
            ["1|1"],
            "{rank}"
        );
    }
}

#[test]
fn a_retry_by_a_file_that_does_not_want_the_event_keeps_it() {
    let world = World::new(1);
    world.db.run(NEEDS_STATE);
    world.topic.send(events(1..2));
    world.drain(&world.pipeline(ADD));
    let outdated = world.pipeline(&format!("{ADD}\n    when: {{ $.id: 2 }}"));
    world
        .command(&["failures", "retry"], &outdated, &["--all"])
        .assert_fails(1, &["1 still fail"]);
    assert_eq!(column(&world.failures(&outdated), "reason"), ["unwanted"]);
}

#[test]
fn a_conflict_that_a_person_has_applied_may_still_wait_for_its_parent() {
    let world = World::new(1);
    world.db.run(&format!(
        "{NEEDS_STATE}; INSERT INTO state (key) VALUES (1)"
    ));
    let pipeline = Pipeline {
        settings: QUICK,
        ..world.pipeline(ADD)
    };
    world.topic.send([
        r#"{"id":1,"key":1,"amount":1}"#,
        r#"{"id":1,"key":2,"amount":10}"#,
    ]);
    world.drain(&pipeline);
    world
        .command(
            &["failures", "retry"],
            &pipeline,
            &["--all", "--reason", "conflict"],
        )
        .assert_fails(1, &["1 still fail"]);
    world.db.run("INSERT INTO state (key) VALUES (2)");
    world.drain(&pipeline);
    assert_eq!(world.total(), 11);
}
