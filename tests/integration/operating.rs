//! `status`, `explain`, `audit`, `rewind`, `accept` and `import`.

use futures_executor::block_on;
use rdkafka::admin::AdminOptions;
use serde_json::{Value, json};

use crate::support::database::connect;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, World, counts, events};

fn status(world: &World, pipeline: &Pipeline) -> Value {
    serde_json::from_str(&world.command(&["status"], pipeline, &[]).stdout).unwrap()
}

#[test]
fn status_shows_lag_the_inbox_and_why_a_replica_is_paused() {
    let world = World::new(1);
    let pipeline = world.pipeline(KEEP);
    world
        .command(&["status"], &pipeline, &[])
        .assert_fails(1, &["no ledger"]);
    world.topic.send(events(0..3).chain(["{".to_owned()]));
    world.drain(&pipeline);
    world.topic.send(events(3..5));
    let idle = status(&world, &pipeline);
    assert_eq!(
        (
            &idle["partitions"][0]["lag"],
            &idle["inbox"][1]["events"],
            &idle["replicas"]
        ),
        (&json!(2), &json!(1), &json!([]))
    );

    let _process = world.start(&pipeline);
    wait_until("a replica has caught up", || {
        status(&world, &pipeline)["partitions"][0]["lag"] == 0
    });
    world.db.run("ALTER TABLE state RENAME amount TO days");
    world.topic.send(events(5..6));
    wait_until("status names the column", || {
        status(&world, &pipeline)["pauses"]
            .to_string()
            .contains("no column `amount`")
    });
    world
        .command(&["status"], &pipeline, &[])
        .assert_fails(1, &["paused"]);
}

#[test]
fn status_names_the_types_that_are_ignored_and_the_log_does_not() {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(&format!("{ADD}\n    types: [Recieved]"))
    };
    let process = world.start(&pipeline);
    world.topic.send(
        (0..100).map(|id| json!({ "id": id, "type": format!("Received{id:02}") }).to_string()),
    );
    wait_until("they are all ignored", || {
        process.metric("events_total", "ignored") == 100.0
    });
    let first_fifty: Value = (0..50).map(|id| format!("Received{id:02}")).collect();
    wait_until("status names the types", || {
        status(&world, &pipeline)["ignored_types"] == first_fifty
    });
    assert!(!process.log().contains("Received"), "{}", process.log());
    assert!(!process.stop().to_string().contains("Received"));
}

#[test]
fn explain_says_where_an_event_came_from_and_what_each_handler_did() {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, tenant: $.key",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    world.topic.send(
        events(11..12)
            .chain(events(1..2))
            .chain([r#"{"id":"bad","key":2}"#.to_owned()]),
    );
    world.drain(&pipeline);
    let explain = |arguments: &[&str]| world.command(&["explain"], &pipeline, arguments);
    let receipt = explain(&["1", "--tenant", "1"]).json()[0]["receipts"][0].clone();
    assert_eq!(
        (&receipt["topic"], &receipt["offset"], &receipt["handlers"]),
        (
            &json!(world.topic.name),
            &json!(1),
            &json!({ "add": "applied", "keep": "stale" })
        )
    );
    assert_eq!(
        explain(&["bad", "--tenant", "2"]).json()[0]["outcome"],
        "dead"
    );
    explain(&["1", "--tenant", "2"]).assert_fails(1, &["knows no event 1"]);
    explain(&["1"]).assert_fails(2, &["--tenant"]);
}

#[test]
#[ignore = "slow"]
fn explain_names_the_rank_that_beat_a_stale_event() {
    let unstored = KEEP.replace("$.version", "{ from: $.version, store: false, type: int }");
    for handlers in [KEEP.to_owned(), format!("{ADD}{KEEP}"), unstored] {
        let world = World::new(1);
        let pipeline = world.pipeline(&handlers);
        for ids in [&[21, 11][..], &[1, 2]] {
            world
                .topic
                .send(ids.iter().flat_map(|&id| events(id..id + 1)));
            world.drain(&pipeline);
        }
        let winners = ["11", "1", "2"].map(|id| {
            world.command(&["explain"], &pipeline, &[id]).json()[0]["receipts"][0]["beaten_by"]
                .clone()
        });
        assert_eq!(
            winners,
            [json!({ "keep": "21" }), json!({ "keep": "21" }), json!({})],
            "{handlers}"
        );
    }
}

#[test]
fn audit_finds_a_deleted_receipt_and_knows_where_the_filters_changed() {
    let world = World::new(1);
    let narrow = world.pipeline(&format!("{ADD}\n    when: {{ $.key: {{ lt: 5 }} }}"));
    let wide = world.pipeline(&format!("{ADD}\n    when: {{ $.key: {{ lt: 8 }} }}"));
    world.topic.send(events(0..10).chain(["{".to_owned()]));
    world.drain(&narrow);
    world.topic.send(events(10..20));
    world.drain(&wide);
    let account = world.command(&["audit"], &wide, &[]).json().remove(0);
    assert_eq!(
        ["receipts", "inbox", "ignored", "earlier_filters", "missing"]
            .map(|name| account[name].clone()),
        [13, 1, 4, 3, 0]
    );

    world.db.run("DELETE FROM counterfoil.receipt WHERE entry = (SELECT max(entry) FROM counterfoil.receipt)");
    let audit = world.command(&["audit"], &wide, &[]);
    audit.assert_fails(1, &["1 records are not accounted for"]);
    assert!(
        audit.stdout.contains("\"missing_offsets\":[18]"),
        "{}",
        audit.stdout
    );
}

#[test]
fn a_rewind_under_running_replicas_changes_no_row() {
    let world = World::new(2);
    let pipeline = world.pipeline(&format!("{ADD}{KEEP}"));
    let replicas = [world.start(&pipeline), world.start(&pipeline)];
    world.topic.spread(events(0..1000));
    world.wait_for_total(1000);
    let rows = || {
        world.db.rows("SELECT state.xmin, * FROM state JOIN (SELECT key, xmin::text AS x, amount FROM total) t USING (key) ORDER BY key")
    };
    let before = rows();
    let rewind = |arguments: &[&str]| world.command(&["rewind"], &pipeline, arguments);

    assert_eq!(
        rewind(&["--to", "1h", "--partition", "1", "--dry-run"]).json(),
        [json!({ "topic": world.topic.name, "partition": 1, "from": 500, "to": 0 })]
    );
    rewind(&["--to", "earliest"]).assert_fails(2, &["read 1000 offsets again", "--yes"]);
    rewind(&["--to", "501", "--yes"]).assert_fails(2, &["has the offsets 0 to 500"]);
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM counterfoil.decisions"),
        0
    );
    rewind(&["--to", "earliest", "--yes"]).json();
    wait_until("the topic has been replayed", || {
        replicas
            .iter()
            .map(|replica| replica.metric("events_total", "duplicate"))
            .sum::<f64>()
            == 1000.0
    });
    assert_eq!(rows(), before);
}

#[test]
fn a_rewind_behind_the_start_or_over_unread_records_must_be_forced() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    let rewind = |arguments: &[&str]| {
        world.command(&["rewind"], &pipeline, &[arguments, &["--yes"]].concat())
    };
    world.topic.send(events(0..10));
    world.topic.commit(&world.topic.name, 0, 4);
    world.drain(&pipeline);
    rewind(&["--to", "earliest"]).assert_fails(2, &["adopted at offset 4", "--force"]);

    world.topic.send(events(10..20));
    world.topic.commit(&world.topic.name, 0, 15);
    rewind(&["--to", "group"]).assert_fails(2, &["skip the offsets 10 to 14"]);
    rewind(&["--to", "group", "--force"]).json();
    assert_eq!(
        (
            counts(&world.drain(&pipeline))[0],
            &world.command(&["audit"], &pipeline, &[]).json()[0]["in_gaps"]
        ),
        (5, &json!(5))
    );
}

#[test]
fn a_changed_identity_key_or_rank_is_refused_until_accepted() {
    let world = World::new(1);
    let once = format!("{ADD}\n    once_per: [key]");
    let original = Pipeline {
        event: "id: $.id",
        ..world.pipeline(&format!("{once}{KEEP}"))
    };
    world.drain(&original);
    world
        .command(&["accept"], &original, &["change", "--yes"])
        .assert_fails(1, &["nothing of that kind"]);
    // Another spelling, order or further column is no change.
    world.drain(&Pipeline {
        event: "id: { from: \"$['id']\" }",
        ..world.pipeline(&format!("{}{once}", KEEP.replace(", amount: $.amount", "")))
    });

    let changed = Pipeline {
        event: "id: $.other",
        ..original.clone()
    };
    for (pipeline, said) in [
        (
            changed.clone(),
            "from (scope main, id $.id) to (scope main, id $.other)",
        ),
        (
            Pipeline {
                event: "id: $.id, tenant: $.key",
                ..original.clone()
            },
            "the identity of events in",
        ),
        (
            world.pipeline(&format!("{once}{}", KEEP.replace("$.version", "$.id"))),
            "the key and rank of keep has changed",
        ),
        (
            world.pipeline(&format!("{}{KEEP}", once.replace("name: add", "name: sum"))),
            "the business key of sum is new and the business key of add is gone",
        ),
    ] {
        world
            .command(&["run"], &pipeline, &["--until-idle"])
            .assert_fails(2, &[said, "accept FILE change"]);
    }

    let outdated = world.start(&original);
    outdated.wait_for_partitions(1);
    world
        .command(&["accept"], &changed, &["change"])
        .assert_fails(2, &["--yes"]);
    world
        .command(&["accept"], &changed, &["change", "--yes"])
        .json();
    outdated.wait_for_pause("definition_changed");
    outdated.stop();
    world.drain(&changed);
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM counterfoil.decisions WHERE what LIKE '%$.other%'"),
        1
    );
}

#[test]
#[ignore = "slow"]
fn accept_ends_a_pause_at_a_gap_a_recreated_topic_and_a_rewritten_log() {
    let mut world = World::new(1);
    let pipeline = world.pipeline(ADD);
    world.topic.send(events(0..5));
    world.drain(&pipeline);
    world.topic.send(events(5..20));
    block_on(
        world
            .topic
            .admin
            .delete_records(&world.topic.at(0, 12), &AdminOptions::new()),
    )
    .unwrap();
    assert_eq!(status(&world, &pipeline)["pauses"][0]["reason"], "gap");
    let accept = |world: &World, reason: &str, total: i64| {
        let process = world.start(&pipeline);
        process.wait_for_pause(reason);
        world
            .command(&["accept"], &pipeline, &["gap", "--yes"])
            .json();
        world.wait_for_total(total);
        process.wait_for_no_pause();
        process.stop();
    };
    accept(&world, "gap", 13);

    world.topic.delete();
    world.topic.create(&[]);
    world.topic.send(events(18..25));
    accept(&world, "topic_recreated", 18);

    world
        .db
        .run("UPDATE counterfoil.stream SET last_epoch = last_epoch + 1");
    world.topic.send(events(25..26));
    world
        .command(&["rewind"], &pipeline, &["--to", "earliest", "--yes"])
        .assert_fails(1, &["accept FILE gap"]);
    accept(&world, "log_truncated", 19);
    assert_eq!(
        world
            .db
            .rows("SELECT reason, from_offset, to_offset FROM counterfoil.gap ORDER BY id"),
        [
            "gap|5|12",
            "topic_recreated|20|NULL",
            "log_truncated|7|NULL"
        ]
    );
}

#[test]
fn a_cut_over_from_a_consumer_killed_mid_batch_neither_doubles_nor_loses() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    world.topic.send(events(0..100));
    // The old consumer had committed offset 40, applied up to 65, and died inside 65's transaction.
    world
        .db
        .run("CREATE TABLE processed (id bigint PRIMARY KEY)");
    let mut old = connect(&world.db.url);
    for id in 0..=65 {
        let add = format!(
            "INSERT INTO total AS t VALUES ({}, 1) ON CONFLICT (key) DO UPDATE SET amount = t.amount + 1",
            id % 10
        );
        old.batch_execute(&format!(
            "BEGIN; INSERT INTO processed VALUES ({id}); {add}; {}",
            if id < 65 { "COMMIT" } else { "" }
        ))
        .unwrap();
    }
    drop(old);
    world.topic.commit(&world.topic.name, 0, 40);

    let rehearsed = world.command(
        &["import"],
        &pipeline,
        &["--sql", "SELECT id FROM processed ORDER BY 1", "--dry-run"],
    );
    assert_eq!(
        rehearsed.json(),
        [json!({ "imported": 65, "known": 0, "dry_run": true, "first": "0" })]
    );
    assert_eq!(
        world.db.rows("SELECT to_regnamespace('counterfoil')"),
        ["NULL"]
    );

    let import = |query: &str| world.command(&["import"], &pipeline, &["--sql", query]);
    import("SELECT nullif(id, 64) FROM processed").assert_fails(2, &["NULL"]);
    world
        .command(
            &["import"],
            &pipeline,
            &["--handler", "add", "--sql", "SELECT 1"],
        )
        .assert_fails(2, &["`add` has no business key"]);
    import("SELECT id, id FROM processed").assert_fails(
        2,
        &["it has [id, id]", "select a column for each of [$.id]"],
    );
    import("SELECT id FROM procesed").assert_fails(2, &["does not exist"]);
    assert_eq!(
        import("SELECT id FROM processed;").json(),
        [json!({ "imported": 65, "known": 0 })]
    );
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([35, 25, 0, 0, 0], 100)
    );
    assert_eq!(
        world.command(&["explain"], &pipeline, &["50"]).json()[0]["outcome"],
        "imported"
    );
    assert_eq!(
        world
            .command(&["rewind"], &pipeline, &["--to", "start", "--yes"])
            .json()[0]["to"],
        40
    );
}

#[test]
fn imported_business_keys_are_repeats() {
    let world = World::new(1);
    let values = "amount: $.amount, version: { from: $.version, type: numeric } }\n    once_per: [version, key]";
    let pipeline = world.pipeline(&ADD.replace("amount: $.amount }", values));
    let query = "SELECT n % 10 AS key, n + 0.00 AS version FROM generate_series(0, 6) AS n";
    assert_eq!(
        world
            .command(
                &["import"],
                &pipeline,
                &["--handler", "add", "--sql", query]
            )
            .json()[0]["imported"],
        7
    );
    world.topic.send(events(0..10));
    assert_eq!(
        (
            &world.drain(&pipeline)["handlers"]["add"]["repeat"],
            world.total()
        ),
        (&json!(7), 3)
    );
}
