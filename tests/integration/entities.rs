//! `event.entity` and `order`, as an operator meets them.

use counterfoil::{App, Error, Event, Outcome, Transaction};
use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::wait_until;
use crate::world::{Pipeline, Process, World, column, counts, run};

const TRAIL: &str =
    "CREATE TABLE trail (place serial, key text, n int, amount int CHECK (amount >= 0))";
const NOTE: &str = "
  - { name: note, types: [Moved], values: { key: $.key, n: $.n, amount: $.amount }, insert: trail }";
const NUMBERED: &str = "id: $.id, type: $.type, entity: $.key, sequence: $.n";

fn world(partitions: i32) -> World {
    let world = World::new(partitions);
    world.db.run(TRAIL);
    world
}

fn numbered(world: &World) -> Pipeline {
    Pipeline {
        event: NUMBERED,
        source: ", order: sequence",
        ..world.pipeline(NOTE)
    }
}

fn moved(key: &str, n: i64) -> Value {
    json!({ "id": format!("{key}{n}"), "type": "Moved", "key": key, "n": n, "amount": 1 })
}

fn with(mut event: Value, name: &str, value: impl Into<Value>) -> Value {
    event[name] = value.into();
    event
}

/// What has been applied for the key, in that order.
fn trail(world: &World, key: &str) -> String {
    let sql = format!(
        "SELECT coalesce(string_agg(n::text, ' ' ORDER BY place), '') FROM trail WHERE key = '{key}'"
    );
    world.db.rows(&sql).remove(0)
}

#[track_caller]
fn operate(world: &World, pipeline: &Pipeline, command: &[&str], arguments: &[&str]) -> Value {
    world.command(command, pipeline, arguments).json().remove(0)
}

#[test]
fn a_missing_number_is_shown_and_only_a_person_skips_it() {
    let world = world(1);
    let pipeline = Pipeline {
        source: ", order: sequence, sequence: { overdue_after: 1ms }",
        ..numbered(&world)
    };
    world.send(&[1, 4, 5, 7, 5].map(|n| moved("a", n)));
    world.send(&[moved("b", 1)]);
    let report = world.drain(&pipeline);
    assert_eq!(
        (counts(&report), &report["held"]),
        ([2, 1, 0, 0, 0], &json!(3))
    );
    assert_eq!(world.failures(&pipeline), [] as [Value; 0]);
    assert_eq!(
        world.db.number("SELECT count(*) FROM counterfoil.failures"),
        0
    );
    let audit = operate(&world, &pipeline, &["audit"], &[]);
    assert_eq!((&audit["held"], &audit["missing"]), (&json!(4), &json!(0)));
    let status = run(&["status", &world.write(&pipeline)]).stdout;
    assert!(
        status.contains("a: 3 held, waiting for numbers 2 to 3") && status.contains("1 overdue"),
        "{status}"
    );
    let replica = world.start(&pipeline);
    wait_until("the metric shows it", || {
        replica.metric("overdue_entities", "") == 1.0
    });
    assert_eq!(replica.metric("held_events", ""), 3.0);
    replica.stop();

    world
        .command(&["accept"], &pipeline, &["sequence", "--entity", "a"])
        .assert_fails(2, &["without numbers 2 to 3", "--yes"]);
    world
        .command(
            &["accept"],
            &pipeline,
            &["sequence", "--entity", "b", "--yes"],
        )
        .assert_fails(1, &["nothing of that kind"]);
    let accepted = operate(
        &world,
        &pipeline,
        &["accept"],
        &["sequence", "--entity", "a", "--yes"],
    );
    assert_eq!(
        (&accepted["released"], trail(&world, "a")),
        (&json!(2), "1 4 5".into())
    );
    assert_eq!(
        world.db.rows("SELECT what FROM counterfoil.decisions"),
        ["skipped the numbers from 2 to 3 of a"]
    );

    // Neither a late event, a reused number nor a conflict holds the rest.
    world.send(&[
        moved("a", 2),
        with(moved("a", 4), "id", "new"),
        with(moved("a", 5), "amount", 2),
        moved("a", 6),
        moved("a", 1),
    ]);
    world.drain(&pipeline);
    let failures = world.failures(&pipeline);
    assert_eq!(
        column(&failures, "reason"),
        ["sequence_skipped", "sequence_reused", "conflict"]
    );
    assert_eq!(
        operate(&world, &pipeline, &["failures", "retry"], &["--all"])["applied"],
        0
    );
    operate(
        &world,
        &pipeline,
        &["failures", "retry"],
        &[&failures[0]["id"].to_string()],
    );
    assert_eq!(trail(&world, "a"), "1 4 5 6 7 2");
}

#[test]
fn unwanted_and_discarded_events_use_up_their_numbers() {
    let world = world(1);
    let pipeline = numbered(&world);
    let noted = |n| with(moved("a", n), "type", "Noted");
    world.send(&[
        moved("a", 5),
        noted(4),
        with(moved("a", 3), "amount", -1),
        noted(1),
        moved("a", 2),
        moved("a", 6),
        moved("a", 7),
    ]);
    world.drain(&pipeline);
    assert_eq!(trail(&world, "a"), "2");
    world
        .command(
            &["accept"],
            &pipeline,
            &["sequence", "--entity", "a", "--yes"],
        )
        .assert_fails(1, &["lacks no number", "failures retry"]);

    let held = world
        .command(
            &["failures", "list"],
            &pipeline,
            &["--entity", "a", "--state", "held"],
        )
        .json();
    let sixth = held.iter().find(|row| row["sequence"] == 6).unwrap()["id"].to_string();
    operate(
        &world,
        &pipeline,
        &["failures", "discard"],
        &[&sixth, "--yes"],
    );
    let discarded = operate(
        &world,
        &pipeline,
        &["failures", "discard"],
        &["--entity", "a", "--yes"],
    );
    assert_eq!(
        (&discarded["discarded"], trail(&world, "a")),
        (&json!(1), "2 5 7".into())
    );

    // Under its own id, an event that was ignored applies once a handler wants it.
    let wider = Pipeline {
        handlers: NOTE.replace("[Moved]", "[Moved, Noted]"),
        ..pipeline
    };
    world.send(&[
        noted(4),
        with(noted(1), "id", "new"),
        moved("a", 6),
        noted(4),
    ]);
    assert_eq!(counts(&world.drain(&wider)), [1, 2, 0, 0, 1]);
    assert_eq!(trail(&world, "a"), "2 5 7 4");
    assert_eq!(
        column(&world.failures(&wider), "reason"),
        ["sequence_reused"]
    );
}

#[test]
fn under_arrival_only_a_failure_of_its_own_holds_an_entity() {
    let world = world(1);
    world.db.run("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (-1); ALTER TABLE trail ADD FOREIGN KEY (amount) REFERENCES parent");
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type, entity: $.key",
        source: ", order: arrival",
        ..world.pipeline(NOTE)
    };
    world.send(&[
        with(moved("a", 1), "amount", -1),
        moved("a", 2),
        with(moved("b", 1), "amount", 9),
        moved("b", 2),
        moved("a", 3),
    ]);
    world.topic.send([
        r#"{"id": "cut", "key": "c", "#.to_owned(),
        moved("c", 1).to_string(),
    ]);
    assert_eq!(world.drain(&pipeline)["held"], 2);
    assert_eq!(
        ["a", "b", "c"].map(|key| trail(&world, key)),
        ["", "2", "1"]
    );
    let failures = world.failures(&pipeline);
    let unreadable = failures
        .iter()
        .find(|row| row["reason"] == "undecodable")
        .unwrap();
    assert!(
        unreadable["message"]
            .as_str()
            .unwrap()
            .ends_with("holds no other event")
    );

    // A correction that cannot be read keeps its place.
    let first = failures.iter().find(|row| row["entity"] == "a").unwrap()["id"].to_string();
    let correct = |body: &str| {
        world.command(
            &["failures", "retry"],
            &pipeline,
            &[&first, "--payload", &world.write_text(body)],
        )
    };
    correct("{").assert_fails(1, &["still fail"]);
    assert_eq!(trail(&world, "a"), "");
    assert_eq!(correct(&moved("a", 1).to_string()).json()[0]["released"], 2);
    assert_eq!(trail(&world, "a"), "1 2 3");
}

#[test]
fn a_number_must_be_whole_and_tenants_do_not_share_entities() {
    let world = world(1);
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type, tenant: $.tenant, entity: [$.key, $.currency], sequence: $.n",
        ..numbered(&world)
    };
    let of = |tenant: &str, n| with(with(moved("a", n), "tenant", tenant), "currency", "e:ur");
    world.send(&[
        of("x", 1),
        of("y", 2),
        of("x", 2),
        with(of("x", 3), "n", 2.5),
        of("x", 0),
    ]);
    assert_eq!(world.drain(&pipeline)["held"], 1);
    let failures = world.failures(&pipeline);
    assert_eq!(column(&failures, "reason"), ["bad_value"; 2]);
    assert!(column(&failures, "message")[0].contains("is not a whole number"));
    assert!(column(&failures, "message")[1].contains("sequence.first"));

    let explain = |arguments: &[&str]| world.command(&["explain"], &pipeline, arguments);
    explain(&["--entity", "a", "--entity", "e:ur"]).assert_fails(2, &["--tenant"]);
    assert_eq!(
        column(
            &explain(&["--entity", "a", "--entity", "e:ur", "--tenant", "y"]).json(),
            "outcome"
        ),
        ["held"]
    );
    assert_eq!(
        explain(&["--entity", r"a:e\:ur", "--tenant", "x"])
            .json()
            .len(),
        4
    );
    assert!(
        world
            .command(&["failures", "list"], &pipeline, &["--tenant", "y"])
            .json()
            .is_empty()
    );
}

#[test]
fn imported_positions_make_duplicates_and_release_what_waits() {
    let world = world(1);
    let pipeline = numbered(&world);
    world.send(&[7, 5, 6].map(|n| moved("a", n)));
    world.drain(&pipeline);
    let import = |sql: &str| world.command(&["import"], &pipeline, &["--sequences", "--sql", sql]);
    import("SELECT 'a'").assert_fails(2, &["[$.key]", "one named sequence"]);
    import("SELECT 'a', 'five'").assert_fails(2, &["not a whole number"]);
    let imported = import("SELECT 5 AS sequence, 'a' UNION SELECT 2, 'b'")
        .json()
        .remove(0);
    assert_eq!(
        (&imported["imported"], &imported["released"]),
        (&json!(2), &json!(3))
    );
    world.send(&[moved("a", 3), moved("b", 2), moved("b", 3)]);
    assert_eq!(counts(&world.drain(&pipeline)), [1, 2, 0, 0, 0]);
    assert_eq!(["a", "b"].map(|key| trail(&world, key)), ["6 7", "3"]);
}

#[test]
fn at_the_limit_one_partition_reads_on_and_pauses_and_another_can_end_that() {
    let world = world(2);
    let pipeline = Pipeline {
        settings: "limits: { held_events: 10, held_search: 20 }\nlanes: 1",
        ..numbered(&world)
    };
    let held = || {
        world
            .db
            .number("SELECT count(*) FROM counterfoil.inbox WHERE state = 'held'")
    };
    let send = |key: &str| world.send(&(2..=100).map(|n| moved(key, n)).collect::<Vec<_>>());
    send("first-account");
    let replica = world.start(&pipeline);
    replica.wait_for_pause("held_limit");
    assert_eq!(held(), 30);
    wait_until("status names the entity", || {
        world
            .command(&["status"], &pipeline, &[])
            .stdout
            .contains("the entity with the most is first-account")
    });
    world.topic.send_to(
        &world.topic.producer,
        [(1, moved("first-account", 1).to_string())],
    );
    wait_until("all are applied", || {
        world.db.number("SELECT count(*) FROM trail") == 100
    });
    replica.wait_for_no_pause();

    send("second-account");
    replica.wait_for_pause("held_limit");
    operate(
        &world,
        &pipeline,
        &["accept"],
        &["sequence", "--entity", "second-account", "--yes"],
    );
    wait_until("the rest are applied", || {
        world.db.number("SELECT count(*) FROM trail") == 199
    });
    assert!(!replica.log().contains("-account"));

    // The number that is within the distance is found.
    world.send(
        &(2..=25)
            .chain([1])
            .map(|n| moved("c", n))
            .collect::<Vec<_>>(),
    );
    wait_until("it is found", || {
        world.db.number("SELECT count(*) FROM trail") == 224
    });
    drop(replica);
    let file: Vec<Value> = (2..100).map(|n| moved("d", n)).collect();
    world
        .command(&["ingest"], &pipeline, &[&world.save(&file)])
        .assert_fails(1, &["limit of 10 held events"]);
    assert_eq!(held(), 30);
}

#[test]
fn a_topic_webhooks_and_files_share_an_entity() {
    let world = world(1);
    let source = |name: &str, feed: &str| {
        format!(
            "\n  - {{ name: {name}, {feed}, event: {{ {NUMBERED}, scope: all }}, order: sequence }}"
        )
    };
    let text = |last: String| {
        let topic = source(
            "topic",
            &format!("kafka: {{ topics: [{}] }}", world.topic.name),
        );
        let hooks = source("hooks", "webhook: { path: /in, verify: none }");
        format!(
            "name: test\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: '{}', group: {} }}\nsources:{topic}{hooks}{last}\nhandlers:{NOTE}",
            world.db.url, world.topic.brokers, world.topic.name
        )
    };
    let unordered = world.write_text(&text(
        source("files", "files: {}").replace(", order: sequence", ""),
    ));
    run(&["check", &unordered]).assert_fails(2, &["share a scope", "the same `order`"]);

    let file = world.write_text(&text(source("files", "files: {}")));
    let replica = Process::start(&[
        "run",
        &file,
        "--listen",
        "127.0.0.1:0",
        "--webhook-listen",
        "127.0.0.1:0",
        "--json",
    ]);
    wait_until("it is ready", || replica.get("/readyz").0 == 200);
    let post = |n| {
        let mut client = Client::connect(&replica.listening("webhooks")).unwrap();
        assert_eq!(
            client.post("/in", &[], &moved("a", n).to_string()),
            Some(200)
        );
    };
    [5, 2, 5].into_iter().for_each(post);
    world.send(&[moved("a", 3), moved("a", 6)]);
    let loaded = run(&["ingest", &file, &world.save(&[moved("a", 4)]), "--json"])
        .json()
        .remove(0);
    assert_eq!(
        (&loaded["applied"], &loaded["held"]),
        (&json!(0), &json!(1))
    );
    post(1);
    wait_until("all are applied", || {
        world.parked() == 0 && trail(&world, "a").len() == 11
    });
    assert_eq!(trail(&world, "a"), "1 2 3 4 5 6");
    let timeline = run(&["explain", &file, "--entity", "a", "--json"]).json();
    assert_eq!(
        column(&timeline, "topic")[..3],
        ["hooks", "hooks", &world.topic.name]
    );
}

#[test]
fn the_timeline_starts_when_the_entity_is_set_and_has_every_outcome() {
    let world = world(1);
    let handlers = "
  - { name: keep, values: { key: $.key, version: $.n, amount: $.amount }, key: [key], newest_by: [version], upsert: state }
  - { name: tell, when: { $.n: 5 }, emit: { to: out, type: { const: Told } } }";
    let bare = Pipeline {
        event: "id: $.id, type: $.type, time: { from: $.at, as: epoch_seconds }",
        settings: "destinations: [{ name: out, http: { url: 'http://127.0.0.1:9' } }]",
        ..world.pipeline(handlers)
    };
    let event = |n: i64| with(moved("7", n), "at", 1_800_000_000 + n);
    let ingest = |pipeline: &Pipeline, events: &[Value]| {
        world.command(&["ingest"], pipeline, &[&world.save(events)])
    };
    ingest(&bare, &[event(1)]).json();
    world
        .command(&["explain"], &bare, &["--entity", "7"])
        .assert_fails(2, &["add `entity"]);

    let named = Pipeline {
        event: "id: $.id, type: $.type, time: { from: $.at, as: epoch_seconds }, entity: $.key",
        source: ", order: arrival",
        ..bare
    };
    ingest(
        &named,
        &[
            event(1),
            event(5),
            event(3),
            with(event(6), "amount", -1),
            event(7),
            with(event(2), "key", 8),
        ],
    )
    .assert_fails(1, &["1 of 6"]);
    let timeline = world
        .command(&["explain"], &named, &["--entity", "7"])
        .json();
    assert_eq!(column(&timeline, "event_id"), ["73", "75", "76", "77"]);
    assert_eq!(
        column(&timeline, "outcome"),
        ["stale", "applied", "failed", "held"]
    );
    assert_eq!(timeline[1]["messages"][0]["type"], "Told");
    assert_eq!(
        timeline[3]["message"],
        format!(
            "it waits for the repair of failure {}",
            timeline[2]["failure"]
        )
    );
    assert!(
        run(&["explain", &world.write(&named), "--entity", "7"])
            .stdout
            .starts_with("The timeline starts at")
    );
    assert_eq!(
        operate(&world, &named, &["explain"], &["77"])["outcome"],
        "held"
    );
    world
        .command(&["explain"], &named, &["--entity", "9"])
        .assert_fails(1, &["knows no event of 9", "starts at"]);
}

#[test]
fn retention_keeps_held_events_and_the_failure_that_holds_them() {
    let world = world(1);
    let pipeline = Pipeline {
        settings: "retention: { receipts: 7d, failures: 1d }",
        event: "id: $.id, type: $.type, entity: $.key, sequence: $.n, time: { from: $.at, as: epoch_seconds }",
        ..numbered(&world)
    };
    let now = jiff::Timestamp::now().as_second();
    let old = |key, n| with(moved(key, n), "at", now - 10 * 86_400);
    world.send(&[
        old("a", 1),
        old("a", 3),
        with(old("b", 1), "amount", -1),
        old("b", 2),
    ]);
    world.drain(&pipeline);
    world.db.run(
        "UPDATE counterfoil.batch SET applied_at = applied_at - interval '10 days';
         UPDATE counterfoil.inbox SET received_at = received_at - interval '10 days'",
    );
    world.send(&[with(moved("c", 1), "at", now)]);
    world.drain(&pipeline);
    let pruned = operate(&world, &pipeline, &["prune"], &["--yes"]);
    assert_eq!(
        (&pruned["receipts"]["deleted"], world.parked()),
        (&json!(1), 3)
    );
    assert_eq!(
        world.db.number("SELECT count(*) FROM counterfoil.timeline"),
        1
    );

    // The held event is older than the horizon now, and was known to be new when it came.
    world.send(&[with(moved("a", 2), "at", now), old("a", 1)]);
    world.drain(&pipeline);
    assert_eq!(trail(&world, "a"), "1 2 3");
    assert_eq!(
        column(&world.failures(&pipeline), "reason"),
        ["constraint", "too_old"]
    );
}

#[test]
fn an_order_is_only_dropped_on_the_record_and_loses_no_held_event() {
    let world = world(1);
    let ordered = numbered(&world);
    world.send(&[moved("a", 3), moved("a", 2)]);
    world.drain(&ordered);
    let unordered = Pipeline {
        source: "",
        ..ordered
    };
    for (command, arguments) in [
        ("run", vec!["--until-idle"]),
        ("ingest", vec![&world.save(&[moved("a", 4)])]),
    ] {
        world
            .command(&[command], &unordered, &arguments)
            .assert_fails(
                2,
                &[
                    "the order of events from main has changed",
                    "accept FILE change",
                ],
            );
    }
    operate(&world, &unordered, &["accept"], &["change", "--yes"]);
    world.drain(&unordered);
    assert_eq!(trail(&world, "a"), "3 2");
    assert_eq!(
        operate(&world, &unordered, &["status"], &[])["held_events"],
        0
    );
}

#[test]
fn check_refuses_an_order_that_could_not_be_kept() {
    let world = world(1);
    let deletes = "\n  - { name: gone, values: { key: key }, key: [key], upsert: state, delete_when: tombstone }";
    for (event, source, handlers, said) in [
        (
            "id: $.id",
            ", order: arrival",
            deletes,
            "add `entity: $.field`",
        ),
        (
            "id: $.id, entity: key",
            ", order: sequence",
            deletes,
            "add `sequence: $.field`",
        ),
        (
            "id: $.id, entity: key",
            ", sequence: { first: 0 }",
            deletes,
            "does nothing without",
        ),
        (
            "id: $.id, entity: key, sequence: { from: $.n, default: 1 }",
            ", order: sequence",
            deletes,
            "remove `optional`",
        ),
        (
            "id: $.id, entity: $.key",
            ", order: arrival",
            deletes,
            "deletes on a tombstone",
        ),
        (
            "entity: $.key",
            ", order: arrival, format: debezium",
            NOTE,
            "cannot be held",
        ),
    ] {
        let pipeline = Pipeline {
            event,
            source,
            ..world.pipeline(handlers)
        };
        world
            .command(&["check"], &pipeline, &[])
            .assert_fails(2, &[said]);
    }
}

#[test]
fn a_rust_handler_gets_its_events_by_number() {
    async fn note(event: Event<Value>, transaction: Transaction<'_>) -> Result<(), Error> {
        let n = event.body["n"].as_i64().unwrap_or_default() as i32;
        transaction
            .execute("INSERT INTO trail (key, n) VALUES ('a', $1)", &[&n])
            .await
            .map(drop)
    }
    let world = world(1);
    let file = world.write(&Pipeline {
        handlers: "\n  - { name: note, rust: note }".into(),
        ..numbered(&world)
    });
    let outcomes = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut trial = App::new()
            .handler("note", note)
            .trial(&file, &[])
            .await
            .unwrap();
        let mut outcomes = Vec::new();
        for n in [3, 2, 3, 1] {
            outcomes.push(
                trial
                    .apply("main", &[], moved("a", n).to_string())
                    .await
                    .unwrap(),
            );
        }
        outcomes
    });
    assert_eq!(
        outcomes,
        [
            Outcome::Held,
            Outcome::Held,
            Outcome::Duplicate,
            Outcome::Applied
        ]
    );
    assert_eq!(trail(&world, "a"), "1 2 3");
}

#[test]
fn a_failure_from_before_an_import_is_not_taken_for_a_duplicate() {
    let world = world(1);
    let unordered = Pipeline {
        source: "",
        ..numbered(&world)
    };
    world.send(&[
        moved("a", 1),
        with(moved("a", 2), "amount", -1),
        moved("a", 3),
    ]);
    world.drain(&unordered);
    let pipeline = numbered(&world);
    let positions = ["--sequences", "--sql", "SELECT 'a' AS key, 3 AS sequence"];
    operate(&world, &pipeline, &["import"], &positions);
    world
        .db
        .run("ALTER TABLE trail DROP CONSTRAINT trail_amount_check");
    let id = world.failures(&pipeline)[0]["id"].to_string();
    world.command(&["failures", "retry"], &pipeline, &[&id]);
    assert_eq!(
        column(&world.failures(&pipeline), "reason"),
        ["sequence_reused"]
    );
    operate(&world, &pipeline, &["failures", "retry"], &[&id]);
    assert_eq!(trail(&world, "a"), "1 3 2");
}

#[test]
fn discarding_a_failure_spares_the_correction_that_is_held_behind_it() {
    let world = world(1);
    let pipeline = Pipeline {
        source: ", order: arrival",
        ..numbered(&world)
    };
    world.send(&[with(moved("a", 1), "amount", -1)]);
    world.drain(&pipeline);
    world.send(&[moved("a", 1), moved("a", 2)]);
    world.drain(&pipeline);
    operate(
        &world,
        &pipeline,
        &["failures", "discard"],
        &["--entity", "a", "--yes"],
    );
    assert_eq!(trail(&world, "a"), "1 2");
}
