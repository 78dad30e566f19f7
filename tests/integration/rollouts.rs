//! Replicas and commands with different files.

use serde_json::json;

use crate::support::client::Client;
use crate::support::endpoint::Endpoint;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, column, events, run};

const CHILDREN: &str = "CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (key int PRIMARY KEY, amount int REFERENCES parent)";
const CHILD: &str =
    "\n  - { name: child, values: { key: $.key, amount: $.amount }, key: [key], upsert: child }";
const QUICK_RETRIES: &str = "retry: { attempts: 1000, backoff: { first: 50ms, max: 200ms } }";

fn once(name: &str) -> String {
    ADD.replace("name: add", &format!("name: {name}"))
        .replace("    sql:", "    once_per: [key]\n    sql:")
}

#[test]
#[ignore = "slow"]
fn an_old_replica_hands_over_its_partitions_and_takes_them_back_if_the_new_one_dies() {
    let world = World::new(4);
    let old = world.start(&world.pipeline(ADD));
    old.wait_for_partitions(4);
    let changed = world.pipeline(&format!("{ADD}{}", KEEP.replace("key: $.key", "key: $.id")));
    let new = world.start(&changed);
    new.wait_for_log("consuming");
    world.topic.spread(events(0..100));
    world.wait_for_total(100);
    assert_eq!(
        world.db.number("SELECT count(*) FROM state"),
        100,
        "every event has met the new handler"
    );
    old.wait_for_pause("superseded");
    old.wait_for_partitions(0);
    wait_until("status shows it, and finds nothing wrong", || {
        world.command(&["status"], &changed, &[]).json()[0]["pauses"][0]["reason"] == "superseded"
    });

    drop(new);
    world.topic.spread(events(100..200));
    world.wait_for_total(200);
    old.wait_for_no_pause();
}

#[test]
fn replicas_may_differ_in_how_they_connect_and_batch() {
    let world = World::new(2);
    let first = world.start(&world.pipeline(ADD));
    first.wait_for_partitions(2);
    let second = world.start(&Pipeline {
        settings: "batch: { max_events: 7 } # tuned",
        ..world.pipeline(ADD)
    });
    second.wait_for_partitions(1);
    world.topic.spread(events(0..100));
    world.wait_for_total(100);
    assert_eq!(
        [&first.stop()["applied"], &second.stop()["applied"]],
        [50, 50]
    );
}

#[test]
fn a_retry_never_leaves_out_a_handler_unless_a_person_says_so() {
    let world = World::new(1);
    world.db.run(CHILDREN);
    // The handler that waits is the old one, and the one that would be left out is not.
    let old = Pipeline {
        settings: QUICK_RETRIES,
        ..world.pipeline(CHILD)
    };
    let new = Pipeline {
        settings: QUICK_RETRIES,
        ..world.pipeline(&format!("{KEEP}{CHILD}"))
    };
    world.topic.send(events(0..2));
    world.drain(&new);
    world.db.run("INSERT INTO parent VALUES (1)");
    world
        .command(&["failures", "retry"], &old, &["--all"])
        .assert_fails(1, &["2 still fail"]);

    let rolled_back = world.start(&old);
    wait_until("it has tried both", || {
        world
            .db
            .number("SELECT min(attempts) FROM counterfoil.failures")
            > 5
    });
    rolled_back.stop();
    let failures = world.failures(&old);
    assert_eq!(column(&failures, "reason"), ["unwanted"; 2]);
    assert!(
        failures[0]["message"]
            .as_str()
            .unwrap()
            .contains("the handler `keep` wanted this event")
    );

    world
        .command(
            &["failures", "retry"],
            &old,
            &[&failures[0]["id"].to_string()],
        )
        .json();
    world
        .command(&["failures", "retry"], &new, &["--all"])
        .json();
    assert_eq!(
        world.db.rows("SELECT key FROM child ORDER BY 1"),
        ["0", "1"]
    );
    assert_eq!(world.db.rows("SELECT key FROM state"), ["1"]);
}

#[test]
fn the_very_next_transaction_heeds_an_accepted_rename() {
    let world = World::new(1);
    let original = world.pipeline(&once("add"));
    let renamed = world.pipeline(&once("sum"));
    let old = world.start(&original);
    old.wait_for_partitions(1);
    world
        .command(&["accept"], &renamed, &["change", "--yes"])
        .json();
    world.topic.send(events(0..1));
    old.wait_for_pause("definition_changed");
    assert_eq!(world.total(), 0);
    // It must not come back in by a restart either.
    world
        .command(&["run"], &original, &["--until-idle"])
        .assert_fails(2, &["of add is new and the business key of sum is gone"]);

    let new = world.start(&renamed);
    world.topic.send(events(10..12));
    wait_until("it has all three", || {
        new.metric("events_total", "applied") == 3.0
    });
    assert_eq!(world.total(), 2);
    drop((old, new));
    world
        .command(&["accept"], &original, &["change", "--yes"])
        .json();
    world.drain(&original);
}

#[test]
fn an_old_replica_revives_nothing_and_a_rollback_brings_all_back() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|_| Some("200 OK".into()));
    let old = world.pipeline(&format!(
        "{KEEP}{}\ndestinations: [{{ name: out, http: {{ url: '{}' }} }}]",
        once("add"),
        endpoint.url
    ));
    let is_open = || {
        let part =
            "SELECT count(*) FROM counterfoil.definition WHERE part = 'the business key of add'";
        [
            world
                .db
                .number("SELECT count(*) FROM counterfoil.destination WHERE NOT is_retired"),
            world.db.number(part),
        ]
    };
    let first = world.start(&old);
    first.wait_for_partitions(1);
    let second = world.start(&world.pipeline(KEEP));
    first.wait_for_pause("superseded");
    second.wait_for_partitions(1);
    assert_eq!(is_open(), [0, 0]);
    drop((first, second));
    world.drain(&old);
    assert_eq!(is_open(), [1, 1]);
}

#[test]
fn a_command_with_another_file_does_not_displace_the_replicas() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|_| Some("200 OK".into()));
    let live = world.pipeline(&format!(
        "{ADD}\ndestinations: [{{ name: out, http: {{ url: '{}' }} }}]",
        endpoint.url
    ));
    let replica = world.start(&live);
    replica.wait_for_partitions(1);
    let saved = world.save(&[json!({ "id": "a", "key": 1, "version": 1, "amount": 1 })]);
    world
        .command(&["ingest"], &world.pipeline(KEEP), &[&saved])
        .json();
    world.topic.send(events(0..3));
    world.wait_for_total(3);
    world.db.run("SELECT counterfoil.emit('out', 'Told', '{}')");
    assert!(!replica.log().contains("superseded"));
}

#[test]
fn another_pipelines_first_delete_is_heeded_by_a_transaction_that_is_already_open() {
    let world = World::new(1);
    // The writer waits at a gate, after it has found no markers and before it writes its row.
    let gate = "\n  - { name: gate, sql: 'SELECT pg_sleep(0.01) FROM generate_series(1, 6000) WHERE is_closed()' }";
    world.db.run(
        "CREATE TABLE closed (); INSERT INTO closed DEFAULT VALUES;
         CREATE FUNCTION is_closed() RETURNS boolean LANGUAGE sql VOLATILE AS 'SELECT EXISTS (SELECT FROM closed)'",
    );
    let writer = world.start(&world.pipeline(&format!("{gate}{KEEP}")));
    world.send(&[json!({ "id": 1, "key": 1, "version": 2, "amount": 1 })]);
    wait_until("it is at the gate", || {
        world.db.number(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        ) > 0
    });
    let deleter = Pipeline {
        name: "deleter".into(),
        ..world.pipeline(&format!("{KEEP}\n    delete_when: {{ $.gone: true }}"))
    };
    let arguments = [
        world.write(&deleter),
        world.save(&[json!({ "id": 1, "key": 1, "version": 9, "gone": true })]),
    ];
    let deleting =
        std::thread::spawn(move || run(&["ingest", &arguments[0], &arguments[1], "--json"]).json());
    world.wait_for_lock_waiters(1);
    world.db.run("DELETE FROM closed");
    deleting.join().unwrap();

    world.send(&[json!({ "id": 2, "key": 1, "version": 3, "amount": 1 })]);
    wait_until("it has applied both", || {
        writer.metric("events_total", "applied") == 2.0
    });
    assert_eq!(world.db.number("SELECT count(*) FROM state"), 0);
}

#[test]
fn a_file_for_other_events_runs_beside_the_current_one_and_revives_no_old_one() {
    let world = World::new(1);
    let elsewhere = World::new(1);
    let old = world.start(&world.pipeline(ADD));
    old.wait_for_partitions(1);
    // Neither its source's name nor its topic's is the old one's.
    let changed =
        std::fs::read_to_string(world.write(&world.pipeline(&format!("{ADD}{KEEP}")))).unwrap();
    let changed = changed
        .replace("name: main", "name: renamed")
        .replace("event: {", "event: { scope: main,");
    let changed = changed.replace(
        &format!("[{}]", world.topic.name),
        &format!("['{}*']", world.topic.name),
    );
    let other = Pipeline {
        url: world.db.url.clone(),
        ..elsewhere.pipeline(ADD)
    };
    let other = std::fs::read_to_string(elsewhere.write(&other))
        .unwrap()
        .replace("name: main", "name: other");
    let _running = [changed, other].map(|text| {
        let process = Process::start(&[
            "run",
            &world.write_text(&text),
            "--listen",
            "127.0.0.1:0",
            "--json",
        ]);
        process.wait_for_partitions(1);
        process
    });
    world.topic.send(events(0..10));
    elsewhere.topic.send(events(0..10));
    world.wait_for_total(20);
    assert_eq!(
        (
            world.db.number("SELECT count(*) FROM state"),
            old.metric("paused", "superseded")
        ),
        (10, 1.0)
    );
}

#[test]
#[ignore = "slow"]
fn an_old_replica_refuses_webhooks_of_which_it_would_store_too_little() {
    let old = ("keep: [$.id, $.key, $.amount],", "");
    for (new, status) in [
        (("keep: [$.id, $.key, $.amount, $.note],", ""), 503),
        (("", ""), 503),
        ((old.0, "\n    when: { header.X-Env: live }"), 503),
        ((old.0, "\n    when: { $.amount: 1 }"), 200),
    ] {
        let world = World::new(1);
        let [old, _new] = [old, new].map(|(keep, when)| {
            let file = world.write_text(&format!(
                "name: test\ndatabase: {{ url: '{}' }}
sources: [{{ name: in, webhook: {{ path: /in, verify: none }}, {keep} event: {{ id: $.id }} }}]\nhandlers:{ADD}{when}",
                world.db.url
            ));
            let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0", "--json"]);
            process.wait_for_log("consuming");
            process
        });
        let body = json!({ "id": 1, "key": 1, "amount": 1, "note": "" }).to_string();
        assert_eq!(
            Client::connect(&old.listening("address")).unwrap().post(
                "/in",
                &["X-Env: live"],
                &body
            ),
            Some(status)
        );
        assert_eq!(old.get("/readyz").0, status);
        world.wait_for_total(i64::from(status == 200));
    }
}
