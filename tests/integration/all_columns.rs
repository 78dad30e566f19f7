//! `columns: all` for events that are no changes, and the tables that it chooses and makes.

use serde_json::{Value, json};

use crate::captures::example;
use crate::connectors::{drain, warnings};
use crate::schemas::{messages, with_schema};
use crate::support::wait_until;
use crate::world::{Pipeline, Process, World, run};

const COLUMNS: &str = "SELECT table_name, column_name, data_type FROM information_schema.columns
    WHERE table_schema = 'raw' ORDER BY table_name, ordinal_position";

fn world() -> World {
    let world = World::new(2);
    world.db.run("CREATE SCHEMA raw");
    world
}

fn file(world: &World, format: &str, handler: &str, rest: &str) -> String {
    world.write_rest(&format!(
        "sources: [{{ name: main, kafka: {{ topics: [TOPIC] }}, format: {format}, event: {{ id: position }} }}]
handlers: [{{ name: all, columns: all, {handler} }}]\n{rest}"
    ))
}

fn id(number: i64) -> (&'static str, Value, Value) {
    ("id", json!("int32"), json!(number))
}

fn text(name: &'static str, text: &str) -> (&'static str, Value, Value) {
    (name, json!("string"), json!(text))
}

fn retry_all(file: &str) {
    run(&["failures", "retry", file, "--all", "--json"]).json();
}

#[test]
fn each_field_feeds_the_column_of_its_name_and_the_newest_event_stays() {
    let world = world();
    world.db.run("CREATE TABLE person (person_id int PRIMARY KEY, full_name text, day date, version int, own text DEFAULT 'kept')");
    let person = |id, version, name: &str| json!({ "EventId": format!("{id}.{version}"), "PersonId": id, "fullName": name, "Born": "21/05/1990", "ssn": 1, "version": version });
    let gone = json!({ "EventId": "x", "PersonId": 2, "version": 5, "gone": true });
    world.send(&[
        person(1, 10, "new"),
        person(1, 9, "old"),
        person(2, 1, "a"),
        gone,
        person(2, 4, "b"),
    ]);
    let handler = r#"
  - name: all
    columns: all
    values: { day: { from: $.Born, as: "%d/%m/%Y", optional: true }, ssn: { from: $.ssn, store: false } }
    newest_by: [version]
    delete_when: { $.gone: true }
    upsert: person"#;
    let pipeline = Pipeline {
        event: "id: $.EventId",
        ..world.pipeline(handler)
    };
    assert_eq!(
        world.drain(&pipeline)["applied"],
        5,
        "{:?}",
        world.failures(&pipeline)
    );
    assert_eq!(world.db.rows("TABLE person"), ["1|new|1990-05-21|10|kept"]);
}

#[test]
fn a_field_with_no_column_parks_its_event_and_each_fix_that_is_named_holds() {
    let world = world();
    world
        .db
        .run("CREATE TABLE raw.t (id int PRIMARY KEY, day date)");
    world.send(&[
        json!({ "id": 1, "extra": "x" }),
        json!({ "id": 2, "day": 22000 }),
        json!({ "id": 3 }),
    ]);
    let plain = file(&world, "json", "upsert: raw.t", "");
    assert_eq!(drain(&plain), [1, 0, 0, 0, 2]);
    let said = messages(&plain);
    let (_, statement) = said[0].split_once(" run ").unwrap();
    world
        .db
        .run(&statement.replace("/* its type in the source */", "text"));
    let setting = said[1]
        .split('`')
        .find(|part| part.starts_with("as: "))
        .unwrap();
    let (_, value) = said[1].rsplit_once(", as ").unwrap();
    let values = format!(
        "upsert: raw.t, values: {{ {} }}",
        value.replace('…', setting)
    );
    retry_all(&file(&world, "json", &values, ""));
    assert_eq!(
        world.db.rows("TABLE raw.t ORDER BY 1"),
        ["1|NULL|x", "2|2030-03-27|NULL", "3|NULL|NULL"]
    );
}

#[test]
fn tables_are_made_and_widened_by_the_schema_and_each_statement_is_recorded() {
    let world = world();
    let table = format!("raw.\"{}\"", world.topic.name);
    let record = |number, fields: Option<&[_]>| json!({ "key": with_schema(&[id(number)]), "value": fields.map(with_schema) });
    let count = |of_type: &str, value: i64| ("n", json!(of_type), json!(value));
    let file = world.write_rest(&example("Any format"));
    world.replay(&[
        record(9, None),
        record(1, Some(&[count("int32", 1)])),
        record(2, Some(&[count("int64", 1 << 40), text("Note", "x")])),
        record(3, Some(&[count("int16", 3)])),
        record(1, None),
    ]);
    assert_eq!(drain(&file)[4], 0, "{:?}", messages(&file));
    assert_eq!(
        world.db.rows(&format!("TABLE {table} ORDER BY 1")),
        ["2|1099511627776|x", "3|3|NULL"]
    );
    let types = world.db.rows(&COLUMNS.replacen("table_name, ", "", 1));
    assert_eq!(types, ["id|integer", "n|bigint", "Note|text"]);
    let decisions = world.db.rows("TABLE counterfoil.decisions").concat();
    assert!(
        decisions.contains("CREATE TABLE") && decisions.contains("TYPE bigint"),
        "{decisions}"
    );
}

#[test]
fn a_name_from_an_event_is_only_ever_a_name_in_its_schema() {
    let world = world();
    let long = "x".repeat(64);
    let names = [
        "counterfoil.inbox",
        "a\"; DROP TABLE total; --",
        "public\".\"total",
        "",
        &long,
        "a\nb",
    ];
    let odd = text("n\" int); DROP TABLE total; --", "v");
    world
        .topic
        .send(names.map(|name| with_schema(&[id(1), text("to", name), odd.clone()])));
    let handler = "upsert: 'raw.{$.to}', key: [id], tables: create";
    assert_eq!(
        drain(&file(&world, "connect_json", handler, "")),
        [3, 0, 0, 0, 3]
    );
    let made = world
        .db
        .rows("SELECT tablename FROM pg_tables WHERE schemaname = 'raw' ORDER BY 1");
    assert_eq!(
        (made, world.total()),
        ([1, 0, 2].map(|place| names[place].to_owned()).to_vec(), 0)
    );

    for (target, cause) in [
        ("counterfoil.{$.to}", "no schema `counterfoil` to write to"),
        ("pg_catalog.{$.to}", "no schema `pg_catalog` to write to"),
        ("{$.to}.t", "not the schema"),
    ] {
        let file = file(&world, "connect_json", &format!("upsert: '{target}'"), "");
        run(&["check", &file]).assert_fails(2, &[cause]);
    }
}

#[test]
fn tables_and_columns_are_bounded_and_a_dry_run_makes_none() {
    let world = world();
    let to = |name| with_schema(&[id(1), text("to", name)]);
    let wide = with_schema(&[id(1), text("to", "wide"), text("a", ""), text("b", "")]);
    let handler = "upsert: 'raw.{$.to}', key: [id], tables: create";
    let bounded = file(
        &world,
        "connect_json",
        handler,
        "limits: { tables: 2, columns: 3 }",
    );
    world.topic.send([wide, to("a"), to("b"), to("c"), to("a")]);
    assert_eq!(drain(&bounded), [3, 0, 0, 0, 2]);
    let said = messages(&bounded);
    assert!(
        said[0].ends_with("raise limits.columns") && said[1].ends_with("raise limits.tables"),
        "{said:?}"
    );

    let roomy = file(&world, "connect_json", handler, "");
    let before = world.db.rows(COLUMNS);
    run(&["failures", "retry", &roomy, "--all", "--dry-run"]);
    assert_eq!(world.db.rows(COLUMNS), before);
    retry_all(&roomy);
    assert_eq!(world.db.number("SELECT count(*) FROM raw.wide, raw.c"), 1);
}

#[test]
fn two_replicas_change_one_table_and_lose_no_row() {
    let world = world();
    let rest = "batch: { max_events: 5 }";
    let file = file(
        &world,
        "connect_json",
        "insert: raw.log, tables: create",
        rest,
    );
    let replicas =
        [(); 2].map(|()| Process::start(&["run", &file, "--listen", "127.0.0.1:0", "--json"]));
    replicas
        .iter()
        .for_each(|replica| replica.wait_for_partitions(1));
    let names = ["a", "b", "c", "d", "e"];
    world.topic.spread(
        (0..50).map(|number| with_schema(&[id(number), text(names[number as usize / 10], "x")])),
    );
    let is_made = || world.db.rows(COLUMNS).len() == 6;
    wait_until("all are in", || {
        is_made() && world.db.number("SELECT count(*) FROM raw.log") >= 50
    });
    let counted = "SELECT count(*), count(DISTINCT id), count(a), count(e) FROM raw.log";
    assert_eq!(
        (world.db.rows(counted), world.parked()),
        (vec!["50|50|10|10".to_owned()], 0)
    );
}

#[test]
fn check_gives_the_statements_for_all_missing_tables_at_once() {
    let world = world();
    world.db.run("CREATE TABLE raw.narrow (id int PRIMARY KEY)");
    world.topic.send(
        ["a", "b", "narrow"]
            .map(|name| with_schema(&[id(1), text("to", name), text("note", name)])),
    );
    let file = file(
        &world,
        "connect_json",
        "upsert: 'raw.{$.to}', key: [id]",
        "",
    );
    let found: Vec<Value> = serde_json::from_str(&warnings("check", &file)).unwrap();
    for fix in found.iter().filter_map(|warning| warning["fix"].as_str()) {
        if let Some(start) = fix.find("CREATE TABLE").or(fix.find("ALTER TABLE")) {
            world.db.run(&fix[start..]);
        }
    }
    assert_eq!(drain(&file), [3, 0, 0, 0, 0], "{found:?}");
}

#[test]
fn a_retry_never_overwrites_what_arrived_after_it() {
    let world = world();
    world
        .db
        .run("CREATE TABLE raw.t (id int PRIMARY KEY, n int CONSTRAINT small CHECK (n < 5))");
    let file = file(&world, "json", "upsert: raw.t", "");
    world.send(&[
        json!({ "id": 1, "n": 7 }),
        json!({ "id": 1, "n": 2 }),
        json!({ "id": 2, "n": 8 }),
    ]);
    assert_eq!(drain(&file), [1, 0, 0, 0, 2]);
    world.db.run("ALTER TABLE raw.t DROP CONSTRAINT small");
    retry_all(&file);
    assert_eq!(world.db.rows("TABLE raw.t ORDER BY 1"), ["1|2", "2|8"]);
}

#[test]
fn a_files_cells_are_read_as_their_columns_need() {
    let world = world();
    world
        .db
        .run("CREATE TABLE raw.t (id int PRIMARY KEY, net_pay numeric, day date, note text)");
    let file = world.write_rest(
        "sources: [{ name: main, files: {}, format: csv, event: { id: $.Id } }]
handlers: [{ name: all, columns: all, upsert: raw.t }]",
    );
    let saved = world.write_text("Id;Net pay;Day;Note\n1;1.234,5;13.04.2026;1,5\n2;;01.05.2026;\n");
    run(&["ingest", &file, &saved, "--json"]).json();
    assert_eq!(
        world.db.rows("TABLE raw.t ORDER BY 1"),
        ["1|1234.5|2026-04-13|1,5", "2|NULL|2026-05-01|NULL"]
    );
}

#[test]
fn what_cannot_go_with_all_columns_is_refused_with_the_reason() {
    let world = world();
    for (format, handler, cause) in [
        ("json", "upsert: raw.t, tables: create", "no schema to take"),
        (
            "json",
            "upsert: total, for_each: $.lines",
            "`for_each` does not go",
        ),
        ("json", "upsert: raw.*", "only a change feed"),
        (
            "json",
            "upsert: 'raw.{$.to}', delete_when: tombstone",
            "which table",
        ),
        ("json", "upsert: total, key: [amount]", "the primary key of"),
        (
            "json",
            "upsert: total, values: { amuont: $.n }",
            "did you mean `amount`",
        ),
        ("text", "upsert: total", "has no fields"),
    ] {
        run(&["check", &file(&world, format, handler, "")]).assert_fails(2, &[cause]);
    }
}
