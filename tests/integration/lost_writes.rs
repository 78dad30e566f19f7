//! Tables on which a write can come to nothing with no error.

use serde_json::{Value, json};

use crate::world::{KEEP, Pipeline, World, column, counts};

const DELETES: &str = "\n    delete_when: { $.gone: true }";

fn version(id: i64, key: i64, version: i64) -> Value {
    json!({ "id": id, "key": key, "version": version, "amount": 1 })
}

fn gone(id: i64, key: i64, version: i64) -> Value {
    json!({ "id": id, "key": key, "version": version, "gone": true })
}

fn trigger(world: &World, on: &str, body: &str) {
    world.db.run(&format!(
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$;
         CREATE TRIGGER meddle BEFORE {on} ON state FOR EACH ROW EXECUTE FUNCTION meddle()"
    ));
}

fn effect(world: &World, pipeline: &Pipeline, id: &str) -> Value {
    world.command(&["explain"], pipeline, &[id]).json()[0]["receipts"][0]["handlers"]["keep"]
        .clone()
}

#[test]
#[ignore = "slow"]
fn a_missing_policy_pauses_and_the_write_happens_once_it_is_there() {
    let update = KEEP.replace("upsert", "update");
    let replace = KEEP.replace("upsert", "replace");
    let unranked = |handler: &str| handler.replace("    newest_by: [version]\n", "");
    let replace = unranked(&replace)
        .replace("    key:", "    for_each: $.one\n    key:")
        .replace("amount: $.amount", "amount: item");
    let mut replacing = version(1, 1, 2);
    replacing["one"] = json!([1]);
    for (handler, event, operation, rows) in [
        (format!("{KEEP}{DELETES}"), gone(1, 1, 2), "DELETE", &[][..]),
        (
            unranked(&format!("{KEEP}{DELETES}")),
            gone(1, 1, 2),
            "DELETE",
            &[],
        ),
        (update.clone(), version(1, 1, 2), "UPDATE", &["2"]),
        (unranked(&update), version(1, 1, 2), "UPDATE", &["2"]),
        (replace, replacing, "DELETE", &["2"]),
    ] {
        let world = World::new(1);
        world.db.run(
            "INSERT INTO state VALUES (1, 1, 1); ALTER TABLE state ENABLE ROW LEVEL SECURITY;
             CREATE POLICY reads ON state FOR SELECT USING (true); CREATE POLICY adds ON state FOR INSERT WITH CHECK (true)",
        );
        let pipeline = world.as_plain_role(world.pipeline(&handler));
        world.send(&[event]);
        let running = world.start(&pipeline);
        running.wait_for_pause("database_access");
        running.wait_for_log(&format!("a policy FOR {operation} on public.state"));
        world.db.run(&format!(
            "CREATE POLICY writes ON state FOR {operation} USING (true)"
        ));
        running.wait_for_no_pause();
        assert_eq!(counts(&running.stop()), [1, 0, 0, 0, 0], "{handler}");
        assert_eq!(world.db.rows("SELECT version FROM state"), rows);
    }
}

#[test]
fn a_stale_event_under_row_security_is_just_stale() {
    let world = World::new(1);
    world.db.run(
        "ALTER TABLE state ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON state USING (true)",
    );
    let pipeline = world.as_plain_role(world.pipeline(&format!("{KEEP}{DELETES}")));
    world.send(&[
        version(1, 1, 5),
        gone(2, 1, 4),
        gone(3, 2, 1),
        version(4, 3, 1),
        gone(5, 3, 1),
    ]);
    assert_eq!(counts(&world.drain(&pipeline)), [5, 0, 0, 0, 0]);
    assert_eq!(
        (
            world.db.rows("SELECT key FROM state"),
            world.warnings(&pipeline)
        ),
        (vec!["1".into()], String::new())
    );

    world.db.run("ALTER POLICY every ON state USING (key < 10)");
    assert!(
        world
            .warnings(&pipeline)
            .contains("row security may hide rows of public.state")
    );
}

#[test]
fn rows_that_a_trigger_routes_keep_their_newest_version() {
    for inherits in ["INHERITS (state)", ""] {
        let world = World::new(1);
        world.db.run(&format!(
            "CREATE TABLE part (key int PRIMARY KEY, version bigint, amount int) {inherits}"
        ));
        trigger(
            &world,
            "INSERT",
            "INSERT INTO part VALUES (NEW.*) ON CONFLICT (key) DO UPDATE SET version = excluded.version; RETURN NULL;",
        );
        let pipeline = world.pipeline(KEEP);
        world.send(&[
            version(1, 1, 8),
            version(2, 1, 3),
            version(3, 2, 1),
            version(4, 2, 2),
        ]);
        world.drain(&pipeline);
        assert_eq!(
            world.db.rows("SELECT key, version FROM part ORDER BY key"),
            ["1|8", "2|2"]
        );
        assert_eq!(
            ["1", "2", "4"].map(|id| effect(&world, &pipeline, id)),
            ["applied", "stale", "applied"]
        );
        assert!(
            world
                .warnings(&pipeline)
                .contains("the trigger meddle of public.state")
        );
    }
}

#[test]
fn a_routed_row_from_before_the_pipeline_is_protected() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE part (PRIMARY KEY (key)) INHERITS (state); INSERT INTO part VALUES (1, 8, 1)",
    );
    trigger(
        &world,
        "INSERT",
        "INSERT INTO part VALUES (NEW.*) ON CONFLICT (key) DO UPDATE SET version = excluded.version; RETURN NULL;",
    );
    world.send(&[version(1, 1, 3)]);
    world.drain(&world.pipeline(KEEP));
    assert_eq!(world.db.rows("SELECT version FROM state"), ["8"]);
}

#[test]
#[ignore = "slow"]
fn a_write_that_a_trigger_drops_fails_its_own_event() {
    for (on, body, handler, dropped) in [
        (
            "INSERT",
            "IF NEW.key = 2 THEN RETURN OLD; END IF; RETURN NEW;",
            KEEP.to_owned(),
            version(9, 2, 1),
        ),
        (
            "UPDATE",
            "RETURN CASE WHEN NEW.version <> 7 THEN NEW END;",
            KEEP.to_owned(),
            version(9, 1, 7),
        ),
        (
            "UPDATE",
            "RETURN CASE WHEN NEW.version <> 7 THEN NEW END;",
            KEEP.replace("upsert", "update"),
            version(9, 1, 7),
        ),
        (
            "DELETE",
            "RETURN NULL;",
            format!("{KEEP}{DELETES}"),
            gone(9, 1, 7),
        ),
        // NEW is null in a delete.
        (
            "DELETE",
            "RETURN NEW;",
            format!("{KEEP}{DELETES}"),
            gone(9, 1, 7),
        ),
    ] {
        let world = World::new(1);
        world.db.run("INSERT INTO state VALUES (1, 1, 1)");
        trigger(&world, on, body);
        let pipeline = world.pipeline(&handler);
        world.send(&[
            version(1, 1, 5),
            dropped,
            version(2, 1, 4),
            version(3, 1, 6),
        ]);
        assert_eq!(
            counts(&world.drain(&pipeline)),
            [3, 0, 0, 0, 1],
            "{handler}"
        );
        let failures = world.failures(&pipeline);
        assert!(
            failures[0]["event_id"] == "9"
                && column(&failures, "message")[0]
                    .contains("a trigger on public.state has skipped")
        );
        assert_eq!(world.db.rows("SELECT key, version FROM state"), ["1|6"]);
    }
}

#[test]
fn a_trigger_that_deletes_softly_or_changes_a_row_is_honoured() {
    let world = World::new(1);
    let body = "IF TG_OP = 'DELETE' THEN UPDATE state SET amount = 0 WHERE key = OLD.key; RETURN NULL; END IF; RETURN NEW;";
    trigger(&world, "DELETE", body);
    world.db.run(
        "CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.key < 0 THEN RETURN NULL; ELSIF NEW.key = 2 THEN NEW.key := 20; END IF; RETURN NEW; END $$;
         CREATE TRIGGER shift BEFORE INSERT ON state FOR EACH ROW EXECUTE FUNCTION shift()",
    );
    world.send(&[version(1, 1, 1), gone(2, 1, 2), version(3, 2, 1)]);
    assert_eq!(
        counts(&world.drain(&world.pipeline(&format!("{KEEP}{DELETES}")))),
        [3, 0, 0, 0, 0]
    );
    assert_eq!(
        world.db.rows("SELECT key, amount FROM state ORDER BY key"),
        ["1|0", "20|1"]
    );
}

#[test]
fn an_unlogged_table_is_warned_of_whatever_writes_it() {
    let world = World::new(1);
    world.db.run(
        "ALTER TABLE total SET UNLOGGED; CREATE TABLE parted (key int PRIMARY KEY) PARTITION BY RANGE (key);
         CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT",
    );
    for (handler, table) in [
        (
            "upsert: total, key: [key], values: { key: $.key, amount: $.amount }",
            "total",
        ),
        (
            "upsert: parted, key: [key], values: { key: $.key }",
            "parted",
        ),
        (
            "sql: 'WITH a AS (UPDATE total SET amount = 1 WHERE key = :key) SELECT 1', values: { key: $.key }",
            "total",
        ),
        (
            "batch_sql: 'INSERT INTO total SELECT key::int, 1 FROM events', values: { key: $.key }",
            "total",
        ),
    ] {
        let warnings = world.warnings(&world.pipeline(&format!("\n  - {{ name: a, {handler} }}")));
        assert!(
            warnings.starts_with(&format!("public.{table} is UNLOGGED")),
            "{handler}: {warnings}"
        );
    }
    assert_eq!(world.warnings(&world.pipeline(KEEP)), "");
}

#[test]
fn a_missing_partition_pauses_until_it_is_made_or_its_events_are_let_pass() {
    let world = World::new(1);
    world.db.run(
        "DROP TABLE state; CREATE TABLE state (key int PRIMARY KEY, version bigint, amount int CHECK (amount >= 0)) PARTITION BY RANGE (key);
         CREATE TABLE low PARTITION OF state FOR VALUES FROM (0) TO (10)",
    );
    let pipeline = world.pipeline(KEEP);
    let refused = json!({ "id": 2, "key": 2, "version": 1, "amount": -1 });
    world.send(&[
        version(1, 1, 1),
        refused,
        version(3, 15, 1),
        version(4, 987_654, 1),
        version(5, 3, 1),
    ]);
    let running = world.start(&pipeline);
    running.wait_for_pause("table_partition_missing");
    assert_eq!(column(&world.failures(&pipeline), "reason"), ["constraint"]);
    world
        .db
        .run("CREATE TABLE high PARTITION OF state FOR VALUES FROM (10) TO (20)");
    running.wait_for_log("/0@3, no partition");
    assert!(!running.log().contains("987654"));

    world
        .command(&["accept"], &pipeline, &["failures", "--yes"])
        .json();
    running.wait_for_no_pause();
    assert_eq!(
        world.db.rows("SELECT key FROM state ORDER BY key"),
        ["1", "3", "15"]
    );
    assert_eq!(
        world
            .db
            .rows("SELECT state FROM counterfoil.failures WHERE reason = 'missing_partition'"),
        ["waiting"]
    );
}

#[test]
fn a_key_that_is_always_generated_takes_the_events_value() {
    let world = World::new(1);
    world
        .db
        .run("ALTER TABLE state ALTER key ADD GENERATED ALWAYS AS IDENTITY");
    world.send(&[version(1, 7, 1), version(2, 7, 2)]);
    world.drain(&world.pipeline(KEEP));
    assert_eq!(world.db.rows("SELECT key, version FROM state"), ["7|2"]);
}

#[test]
fn a_trigger_or_a_rule_that_skips_what_is_unchanged_is_honoured_and_ranks_still_hold() {
    let rule =
        "CREATE RULE same AS ON UPDATE TO state WHERE NEW.amount = OLD.amount DO INSTEAD NOTHING";
    for (handler, rule) in [
        (KEEP.to_owned(), None),
        (KEEP.replace("upsert", "update"), Some(rule)),
    ] {
        let world = World::new(1);
        world.db.run("INSERT INTO state VALUES (1, 1, 1)");
        match rule {
            Some(rule) => world.db.run(rule),
            None => trigger(
                &world,
                "UPDATE",
                "IF NEW.amount = OLD.amount THEN RETURN NULL; END IF; RETURN NEW;",
            ),
        }
        world.send(&[
            version(1, 1, 5),
            json!({ "id": 2, "key": 1, "version": 4, "amount": 2 }),
        ]);
        assert_eq!(
            counts(&world.drain(&world.pipeline(&handler))),
            [2, 0, 0, 0, 0]
        );
        assert_eq!(world.db.rows("SELECT amount FROM state"), ["1"]);
    }
}
