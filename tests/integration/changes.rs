//! Debezium's change events.

use serde_json::{Value, json};

use crate::captures::{captured, example};
use crate::support::wait_until;
use crate::world::{Process, World, column, counts, run};

const SAMPLE: &str = "CREATE SCHEMA mirror; SET timezone = UTC; CREATE TABLE mirror.sample (
    id int PRIMARY KEY, n int NOT NULL, price numeric(12,2), exact numeric, day date, at timestamp, at3 timestamp(3), tz timestamptz, clock time,
    span interval, u uuid, doc jsonb, raw bytea, tags text[], nums int[], ok boolean, f float8, big text NOT NULL, blob bytea)";
const SHOWN: &str = "SELECT id, n, price, exact, day, at, at3, tz, clock, span, u, doc, raw, tags, nums, ok, f, length(big), length(blob)
    FROM mirror.sample ORDER BY 1";
const ROWS: [&str; 2] = [
    "1|2|-12.34|0.000001234|2026-04-13|2026-04-13 01:02:03.000004|1960-01-01 01:02:03.456|2026-04-12 23:02:03+00|13:45:00.25|02:00:00|\
     a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|{\"a\": 1}|\\x00ff|{a,\"b c\"}|{1,2}|t|0.5|2100|2100",
    "4|0|NULL|NULL|infinity|infinity|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|NULL|5|NULL",
];
const ROW: &str =
    "CREATE SCHEMA mirror; CREATE TABLE mirror.row (id int PRIMARY KEY, n int, big text NOT NULL)";
const LISTED: &str = "sources: [{ name: cdc, kafka: { topics: [TOPIC] }, format: debezium }]
handlers: [{ name: row, upsert: mirror.row, key: [id], values: { id: $.id, n: $.n, big: $.big } }]";
const TOAST: &str = "__debezium_unavailable_value";

fn drain(file: &str) -> [i64; 5] {
    counts(&run(&["run", file, "--until-idle", "--json"]).json()[0])
}

fn is_truncate(record: &Value) -> bool {
    record["value"]
        .as_str()
        .is_some_and(|text| text.contains(r#""op":"t""#))
}

/// With no position, it is a row of an incremental snapshot.
fn change(op: &str, lsn: Option<i64>, id: i64, n: i64, big: &str) -> Value {
    let (row, source) = (
        json!({ "id": id, "n": n, "big": big }),
        json!({ "table": "row", "lsn": lsn, "ts_ms": n }),
    );
    let value = if op == "d" {
        json!({ "op": op, "before": { "id": id }, "source": source })
    } else {
        json!({ "op": op, "after": row, "source": source })
    };
    json!({ "key": json!({ "id": id }).to_string(), "value": value.to_string() })
}

#[test]
fn a_mirror_ends_equal_to_the_source_and_a_replay_raises_no_conflict() {
    for name in ["debezium", "debezium-flattened"] {
        let world = World::new(1);
        let records = captured(name);
        world.db.run(SAMPLE);
        let file = world.write_rest(&example("A mirror"));
        // The incremental snapshot would mend what the changes had broken.
        let early = records
            .iter()
            .take_while(|record| {
                !record["value"]
                    .to_string()
                    .contains(r#"\"snapshot\":\"incremental\""#)
            })
            .count();
        for part in [&records[..early], &records] {
            world.replay(part.iter().filter(|record| !is_truncate(record)));
            let [.., conflicts, _, failed] = drain(&file);
            assert_eq!(
                (world.db.rows(SHOWN), conflicts, failed),
                (ROWS.map(String::from).to_vec(), 0, 0),
                "{name}"
            );
        }
        run(&["audit", &file, "--json"]).json();
    }
}

#[test]
fn without_a_schema_no_decimal_or_time_is_guessed() {
    let world = World::new(1);
    world.db.run(SAMPLE);
    world.replay(&captured("debezium-schemaless")[..3]);
    let file = world.write_rest(&example("A mirror"));
    drain(&file);
    let messages = column(
        &run(&["failures", "list", &file, "--json"]).json(),
        "message",
    )
    .join("\n");
    assert!(
        messages.contains("price cannot be numeric(12,2): it is a string, and only a schema")
            && messages.contains("bare number"),
        "{messages}"
    );
    assert_eq!(world.db.rows(SHOWN), [""; 0]);
}

#[test]
fn a_new_column_a_missing_table_and_a_truncate_each_pause_until_they_are_dealt_with() {
    let world = World::new(1);
    let records = captured("debezium");
    world.db.run(&format!(
        "{SAMPLE}; ALTER TABLE mirror.sample DROP exact; ALTER TABLE mirror.sample RENAME TO other"
    ));
    world.replay(records.iter().filter(|record| !is_truncate(record)));
    let file = world.write_rest(&example("A mirror"));
    let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0"]);
    process.wait_for_log(r#"there is no table mirror.\"sample\""#);
    world.db.run("ALTER TABLE mirror.other RENAME TO sample");
    process.wait_for_log(r#"run ALTER TABLE mirror.sample ADD COLUMN \"exact\" numeric"#);
    world
        .db
        .run("ALTER TABLE mirror.sample ADD COLUMN exact numeric");
    wait_until("it has healed", || world.db.rows(SHOWN) == ROWS);

    world.replay(records.iter().find(|record| is_truncate(record)));
    process.wait_for_pause("source_truncated");
    assert_eq!(world.parked(), 0);
    run(&["accept", &file, "failures", "--yes", "--json"]).json();
    process.wait_for_no_pause();
    assert_eq!(world.parked(), 1);
}

#[test]
#[ignore = "slow"]
fn positions_and_unavailable_values_end_right_in_one_batch_or_in_many() {
    let changes = [
        // A transaction that was open during the snapshot, and a change that comes late.
        change("r", Some(100), 1, 0, "large"),
        change("u", Some(90), 1, 1, TOAST),
        change("u", Some(120), 1, 3, TOAST),
        change("u", Some(110), 1, 2, "stale"),
        // Snapshot rows at one position, and then an incremental snapshot that mends one.
        change("r", Some(100), 2, 0, "b"),
        change("u", Some(130), 2, 1, "b"),
        change("r", None, 2, 7, "mended"),
        change("u", Some(125), 2, 9, "stale"),
        // A delete outlasts an older change, and its tombstone is no event.
        change("r", Some(100), 3, 0, "c"),
        change("d", Some(150), 3, 0, ""),
        json!({ "key": r#"{"id":3}"#, "value": null }),
        change("u", Some(140), 3, 1, "stale"),
        // A second snapshot, and a new key whose large value was not sent.
        change("c", Some(160), 4, 0, "d"),
        change("r", Some(200), 4, 5, "again"),
        change("c", Some(210), 5, 0, TOAST),
    ];
    for (pipeline, batch) in [
        (LISTED, 100),
        (LISTED, 1),
        (&example("A mirror"), 100),
        (&example("A mirror"), 1),
    ] {
        let world = World::new(1);
        world.db.run(ROW);
        world.replay(&changes);
        let file = world.write_rest(&format!("{pipeline}\nbatch: {{ max_events: {batch} }}"));
        assert_eq!(drain(&file), [13, 0, 0, 1, 1], "{pipeline}");
        assert_eq!(
            world.db.rows("TABLE mirror.row ORDER BY 1"),
            ["1|3|large", "2|7|mended", "4|5|again"],
            "{batch} {pipeline}"
        );
        assert!(
            column(
                &run(&["failures", "list", &file, "--json"]).json(),
                "message"
            )[0]
            .contains("REPLICA IDENTITY FULL")
        );
    }
}

#[test]
fn a_handler_of_its_own_takes_some_of_a_tables_columns() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE price (item int PRIMARY KEY, price numeric, since date)");
    world.replay(
        captured("debezium")
            .iter()
            .filter(|record| !is_truncate(record)),
    );
    drain(&world.write_rest(&example("Debezium")));
    assert_eq!(
        world.db.rows("TABLE price ORDER BY 1"),
        ["1|-12.34|2026-04-13", "4|NULL|infinity"]
    );
}

#[test]
#[ignore = "slow"]
fn a_flattened_delete_is_never_lost_and_never_outlasts_a_later_create() {
    for (settings, has_headers, expected) in [
        ("{ flattened: true }", false, &["1|3|a"][..]),
        ("{}", true, &["1|3|a"]),
        ("{}", false, &[]),
    ] {
        let record = |op: &str, lsn: i64, id: i64| {
            let row = json!({ "id": id, "n": lsn, "big": "a", "__op": op, "__lsn": lsn });
            let headers = if has_headers {
                json!({ "__op": op, "__lsn": lsn.to_string() })
            } else {
                json!({})
            };
            json!({ "key": json!({ "id": id }).to_string(), "value": (op != "d").then(|| row.to_string()), "headers": headers })
        };
        let world = World::new(1);
        world.db.run(ROW);
        let changes = [
            record("c", 1, 1),
            record("d", 2, 1),
            record("c", 3, 1),
            record("c", 4, 2),
            record("d", 5, 2),
        ];
        // The connector restarts, and sends the last four again.
        world.replay(changes.iter().chain(&changes[1..]));
        let source = format!("format: debezium, debezium: {settings}");
        let [.., failed] = drain(&world.write_rest(&LISTED.replace("format: debezium", &source)));
        assert_eq!(
            world.db.rows("TABLE mirror.row"),
            expected,
            "{settings} {has_headers}"
        );
        assert_eq!(failed > 0, expected.is_empty());
    }
}

#[test]
fn a_mirror_keeps_apart_what_the_source_does() {
    let world = World::new(1);
    world.db.run(
        "CREATE SCHEMA mirror; CREATE TABLE mirror.a (id int, tenant int, docs jsonb[], PRIMARY KEY (id, tenant));
         CREATE TABLE mirror.b (id int PRIMARY KEY, tenant int, docs jsonb[])",
    );
    world.replay(&["a", "b"].map(|table| {
        let row = json!({ "id": 1, "tenant": 2, "docs": [r#"{"a":"\\"}"#, null] });
        let value = json!({ "op": "r", "after": row, "source": { "table": table, "lsn": 9 } });
        json!({ "key": r#"{"id":1,"tenant":2}"#, "value": value.to_string() })
    }));
    let process = Process::start(&[
        "run",
        &world.write_rest(&example("A mirror")),
        "--listen",
        "127.0.0.1:0",
    ]);
    process.wait_for_log("and the primary key of mirror.b has not");
    world
        .db
        .run("ALTER TABLE mirror.b DROP CONSTRAINT b_pkey, ADD PRIMARY KEY (tenant, id)");
    let shown =
        "SELECT docs[1]->>'a', docs[2] FROM (TABLE mirror.a UNION ALL TABLE mirror.b) AS rows";
    wait_until("both tables have their row", || {
        world.db.rows(shown) == [r"\|NULL"; 2]
    });
}

#[test]
fn a_mirror_and_an_upsert_treat_values_and_columns_alike() {
    let listed = LISTED.replace("big: $.big", "big: $.big, words: $.words");
    for pipeline in [listed, example("A mirror")] {
        let world = World::new(1);
        world.db.run(
            "CREATE SCHEMA mirror; CREATE TABLE mirror.row (
                 id int PRIMARY KEY, n int, big text CHECK (big IS NOT NULL OR n = 0), words tsquery,
                 twice int GENERATED ALWAYS AS (2 * n) STORED, own int GENERATED ALWAYS AS IDENTITY)",
        );
        let record = |op: &str, lsn: i64, id: i64, big: &str, words: &str| {
            let row = json!({ "id": id, "n": lsn, "big": big, "words": words });
            let value = json!({ "op": op, "after": row, "source": { "table": "row", "lsn": lsn } });
            json!({ "key": json!({ "id": id }).to_string(), "value": value.to_string() })
        };
        // Postgres calls a bad tsquery a syntax error.
        world.replay(&[
            record("c", 1, 1, "large", "a"),
            record("c", 2, 2, "b", "a & &"),
            record("u", 3, 1, TOAST, "b"),
        ]);
        let file = world.write_rest(&pipeline);
        assert_eq!(drain(&file), [2, 0, 0, 0, 1], "{pipeline}");
        assert_eq!(
            world
                .db
                .rows("SELECT id, big, words, twice FROM mirror.row"),
            ["1|large|'b'|6"]
        );
        assert_eq!(
            column(
                &run(&["failures", "list", &file, "--json"]).json(),
                "reason"
            ),
            ["bad_value"]
        );
    }
}

#[test]
fn an_identity_takes_the_sources_number_and_a_write_that_a_trigger_drops_is_parked() {
    for pipeline in [LISTED, &example("A mirror")] {
        let world = World::new(1);
        world.db.run(
            "CREATE SCHEMA mirror;
             CREATE TABLE mirror.row (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, big text);
             CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
             CREATE FUNCTION slip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
             CREATE TRIGGER no_insert BEFORE INSERT ON mirror.row FOR EACH ROW WHEN (new.id = 42) EXECUTE FUNCTION slip();
             CREATE TRIGGER no_delete BEFORE DELETE ON mirror.row FOR EACH ROW EXECUTE FUNCTION refuse()",
        );
        world.replay(&[
            change("c", Some(1), 41, 7, "a"),
            change("u", Some(2), 41, 7, "b"),
            change("u", Some(3), 41, 8, "c"),
            change("c", Some(4), 42, 9, "d"),
            change("d", Some(5), 41, 0, ""),
        ]);
        let file = world.write_rest(pipeline);
        assert_eq!(drain(&file), [2, 0, 0, 0, 3], "{pipeline}");
        assert_eq!(world.db.rows("TABLE mirror.row"), ["41|7|b"]);
        let messages = column(
            &run(&["failures", "list", &file, "--json"]).json(),
            "message",
        )
        .join("\n");
        let parts = [
            "GENERATED BY DEFAULT",
            "skipped the INSERT",
            "skipped the DELETE",
        ];
        assert!(
            parts.iter().all(|part| messages.contains(part)),
            "{messages}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn an_update_that_lacks_a_large_value_waits_for_the_parked_change_that_has_it() {
    let changes = [
        change("c", Some(10), 1, 1, "old"),
        change("u", Some(20), 1, -1, "new"),
        change("u", Some(30), 1, 3, TOAST),
        change("u", Some(40), 1, 4, TOAST),
        change("c", Some(50), 2, 1, "other"),
        change("u", Some(60), 2, 2, TOAST),
    ];
    for (pipeline, batch) in [(LISTED, 100), (LISTED, 1), (&example("A mirror"), 100)] {
        let world = World::new(1);
        world.db.run(&format!(
            "{ROW}; ALTER TABLE mirror.row ADD CONSTRAINT positive CHECK (n > 0)"
        ));
        world.replay(&changes);
        let file = world.write_rest(&format!("{pipeline}\nbatch: {{ max_events: {batch} }}"));
        assert_eq!(drain(&file), [3, 0, 0, 0, 3], "{batch} {pipeline}");
        assert_eq!(
            world.db.rows("TABLE mirror.row ORDER BY 1"),
            ["1|1|old", "2|2|other"]
        );
        assert_eq!(run(&["failures", "retry", &file, "--all"]).code, Some(1));

        world
            .db
            .run("ALTER TABLE mirror.row DROP CONSTRAINT positive");
        run(&["failures", "retry", &file, "--all", "--json"]).json();
        assert_eq!(
            world.db.rows("TABLE mirror.row ORDER BY 1"),
            ["1|4|new", "2|2|other"],
            "{batch} {pipeline}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn a_rebuild_repairs_a_mirror_and_keeps_a_column_of_its_own() {
    let world = World::new(1);
    world.db.run(SAMPLE);
    world.db.run("ALTER TABLE mirror.sample ADD local text");
    let file = world.write_rest(&example("A mirror"));
    world.replay(
        captured("debezium")
            .iter()
            .filter(|record| !is_truncate(record)),
    );
    drain(&file);
    let handler = world
        .db
        .rows("SELECT name FROM counterfoil.handler")
        .remove(0);
    let rebuild =
        |more: &[&str]| run(&[&["rebuild", &file, "--json", "--handler", &handler], more].concat());
    rebuild(&["--dry-run"]).json();
    for manner in ["--partial", "--any-order"] {
        world
            .db
            .run("UPDATE mirror.sample SET n = 99, local = 'mine'");
        rebuild(&["--dry-run"]).assert_fails(1, &["2 rows differ"]);
        rebuild(&[manner, "--yes"]).json();
        assert_eq!(world.db.rows(SHOWN), ROWS);
        assert_eq!(
            world.db.rows("SELECT DISTINCT local FROM mirror.sample"),
            ["mine"]
        );
    }
}
