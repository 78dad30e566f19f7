//! Ledgers that earlier releases wrote, and one that a later release has upgraded.
//!
//! `COUNTERFOIL_WRITE_FIXTURE=1 scripts/test upgrades` writes the current format's fixture. That of
//! a released format is never written again.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::world::{ADD, Pipeline, World, column, counts, events, run};

/// Stands in a fixture for the topic's name, which is new in each test.
const TOPIC: &str = "the-fixtures-topic";
const TABLES: &str =
    "CREATE TABLE parent (id int PRIMARY KEY); ALTER TABLE state ADD parent int REFERENCES parent";
const HANDLERS: &str = "
  - name: add
    types: [Added]
    values: { tenant: event.tenant, request: $.request, amount: $.amount }
    once_per: [tenant, request]
    sql: INSERT INTO total AS t VALUES (1, :amount) ON CONFLICT (key) DO UPDATE SET amount = t.amount + excluded.amount
  - name: keep
    types: [Changed, Removed]
    values: { key: $.key, version: $.version, parent: { from: $.parent, optional: true } }
    key: [key]
    newest_by: [version]
    upsert: state
    delete_when: { event.type: Removed }
  - name: rank-alone
    types: [Ranked]
    values: { key: $.key, at: { from: $.at, type: timestamptz } }
    key: [key]
    newest_by: [at]
    sql: UPDATE total SET amount = amount + 1000";

fn pipeline(world: &World) -> Pipeline {
    let settings = "retry: { backoff: { first: 1h } }";
    Pipeline {
        event: "id: $.id, type: $.type, tenant: $.tenant",
        settings,
        ..world.pipeline(HANDLERS)
    }
}

fn event(id: impl Into<Value>, kind: &str, mut fields: Value) -> String {
    (fields["id"], fields["type"], fields["tenant"]) = (id.into(), kind.into(), "north".into());
    fields.to_string()
}

/// One event for each encoding of an id, then one for each other thing that a ledger remembers.
fn applied() -> Vec<String> {
    let ids = [
        json!(7),
        json!("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
        json!("01ARZ3NDEKTSV4RRFFQ69G5FAV"),
        json!("é/7"),
    ];
    let added = (1..)
        .zip(ids)
        .map(|(request, id)| event(id, "Added", json!({ "request": request, "amount": 1 })));
    let others = [
        event("kept", "Changed", json!({ "key": 1, "version": 5 })),
        event("removed", "Removed", json!({ "key": 2, "version": 5 })),
        event(
            "ranked",
            "Ranked",
            json!({ "key": 1, "at": "2030-01-02T03:04:05Z" }),
        ),
    ];
    added.chain(others).collect()
}

fn history() -> Vec<String> {
    let failing = [
        event("dead", "Added", json!({ "request": 8, "amount": "many" })),
        event(
            "discarded",
            "Added",
            json!({ "request": 9, "amount": "many" }),
        ),
        event(
            "waiting",
            "Changed",
            json!({ "key": 3, "version": 1, "parent": 1 }),
        ),
    ];
    [applied(), failing.into()].concat()
}

fn fixture(format: u64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/ledger-{format}.sql"))
}

fn write_fixture(format: u64) {
    let world = World::new(1);
    world.db.run(TABLES);
    world.topic.send(history());
    assert_eq!(counts(&world.drain(&pipeline(&world))), [7, 0, 0, 0, 3]);
    let discarded = world
        .db
        .rows("SELECT id FROM counterfoil.failures WHERE event_id = 'discarded'")
        .remove(0);
    world
        .command(
            &["failures", "discard"],
            &pipeline(&world),
            &[&discarded, "--yes"],
        )
        .json();
    // The test's topic has another id, and whoever ran this has no place in the file.
    world.db.run(
        "UPDATE counterfoil.stream SET topic_id = NULL; UPDATE counterfoil.decision SET who = 'someone';
         UPDATE counterfoil.inbox SET changed_by = 'someone' WHERE changed_by IS NOT NULL",
    );
    let pg_dump =
        Path::new(&std::env::var("COUNTERFOIL_POSTGRES_BIN").unwrap_or_default()).join("pg_dump");
    let dump = Command::new(pg_dump)
        .args(["--inserts", "--no-owner", "--no-privileges", &world.db.url])
        .output()
        .unwrap();
    assert!(
        dump.status.success(),
        "{}",
        String::from_utf8_lossy(&dump.stderr)
    );
    let dump = String::from_utf8(dump.stdout)
        .unwrap()
        .replace(&world.topic.name, TOPIC);
    let is_noise = |line: &&str| {
        line.is_empty()
            || ["--", "\\", "SET ", "SELECT pg_catalog.set_config"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let statements: Vec<&str> = dump.lines().filter(|line| !is_noise(line)).collect();
    let heading = "-- Written by tests/integration/upgrades.rs. Do not edit.\nSET check_function_bodies = false;";
    std::fs::write(
        fixture(format),
        format!("{heading}\n{}\n", statements.join("\n")),
    )
    .unwrap();
}

#[test]
fn a_ledger_of_each_format_still_knows_every_duplicate() {
    let world = World::new(1);
    let current = world
        .command(&["migrate"], &world.pipeline(ADD), &[])
        .json()[0]["version"]
        .as_u64()
        .unwrap();
    if std::env::var_os("COUNTERFOIL_WRITE_FIXTURE").is_some() {
        write_fixture(current);
    }
    (1..=current).for_each(goes_on_from);
}

fn goes_on_from(format: u64) {
    let world = World::new(1);
    let pipeline = pipeline(&world);
    world.db.run("DROP TABLE total, state");
    world.db.run(
        &std::fs::read_to_string(fixture(format))
            .unwrap()
            .replace(TOPIC, &world.topic.name),
    );
    let drain = |bodies: Vec<String>| {
        world.topic.send(bodies);
        counts(&world.drain(&pipeline))
    };
    assert_eq!(drain(history()), [0; 5], "the offset is known");
    assert_eq!(drain(applied()), [0, 7, 0, 0, 0], "each receipt is known");
    let late = vec![
        event("repeat", "Added", json!({ "request": 1, "amount": 1 })),
        event("older", "Changed", json!({ "key": 1, "version": 4 })),
        event("revives", "Changed", json!({ "key": 2, "version": 4 })),
        event(
            "outranked",
            "Ranked",
            json!({ "key": 1, "at": "2030-01-02T03:04:04Z" }),
        ),
        event("discarded", "Added", json!({ "request": 9, "amount": 1 })),
        event(7, "Added", json!({ "request": 10, "amount": 1 })),
    ];
    assert_eq!(drain(late), [4, 1, 1, 0, 0]);
    assert_eq!(
        (
            world.total(),
            world.db.rows("SELECT key, version FROM state")
        ),
        (1004, vec!["1|5".into()])
    );

    let failures = world.failures(&pipeline);
    assert_eq!(
        column(&failures, "reason"),
        ["bad_value", "missing_parent", "conflict"]
    );
    world.db.run("INSERT INTO parent VALUES (1)");
    world
        .command(
            &["failures", "retry"],
            &pipeline,
            &[&failures[1]["id"].to_string()],
        )
        .json();
    assert_eq!(
        world.db.rows("SELECT key FROM state ORDER BY key"),
        ["1", "3"]
    );
    let explained = world
        .command(&["explain"], &pipeline, &["removed", "--tenant", "north"])
        .json()
        .remove(0);
    assert!(
        explained.to_string().contains(r#""offset":5"#),
        "{explained}"
    );
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn definitions_become_data_and_the_first_releases_text_still_counts() {
    let world = World::new(1);
    let pipeline = pipeline(&world);
    world.db.run("DROP TABLE total, state");
    let ledger = std::fs::read_to_string(fixture(1)).unwrap();
    world.db.run(&ledger.replace(TOPIC, &world.topic.name));
    world.topic.send(history());
    world.drain(&pipeline);
    let described = "SELECT kind, name, terms #>> '{business_key,0,from}' FROM counterfoil.definition
                     WHERE NOT is_retired AND kind <> 'topic_identity' AND terms IS NOT NULL ORDER BY 1, 2";
    let rows = world.db.rows(described);
    assert_eq!(rows.len(), 3, "{rows:?}");
    assert_eq!(rows[0], "business_key|add|$.request");

    // As the first release does when it retires a part for the second time: the data stays behind.
    world.db.run(
        "UPDATE counterfoil.definition SET part = 'retired: ' || part, is_retired = true, meaning = 'text $.other'
         WHERE name = 'add'",
    );
    world.command(&["check"], &pipeline, &[]).assert_fails(
        2,
        &["the business key of add has changed from (text $.other)"],
    );
    world
        .command(&["accept"], &pipeline, &["change", "--yes"])
        .json();
    assert_eq!(
        world
            .db
            .rows("SELECT kind, details ->> 'part', details ->> 'name' FROM counterfoil.decision"),
        ["accept_change|business_key|add"]
    );
    world.command(&["check"], &pipeline, &[]).json();
}

#[test]
#[ignore = "slow"]
fn a_later_format_is_used_unless_it_shuts_this_release_out() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    world.command(&["migrate"], &pipeline, &[]).json();
    world.db.run("INSERT INTO counterfoil.migration VALUES (98, 1); ALTER TABLE counterfoil.stream ADD later int");
    world.topic.send(events(0..5));
    let running = world.start(&pipeline);
    world.wait_for_total(5);

    world
        .db
        .run("INSERT INTO counterfoil.migration VALUES (99, 99)");
    let refusal = [
        "has format 99",
        "fix: run the release that upgraded the ledger",
    ];
    for (command, code) in [("run", 2), ("migrate", 1), ("status", 1), ("audit", 1)] {
        run(&[command, &world.write(&pipeline)]).assert_fails(code, &refusal);
    }
    running.wait_for_pause("ledger_too_new");
    world.topic.send(events(5..10));
    crate::support::wait_until("it has seen the new events", || {
        running.metric("lag_records", "") == 5.0
    });
    assert_eq!(world.total(), 5);
}
