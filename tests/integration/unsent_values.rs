//! Values that Debezium does not have, and sends something else for.

use serde_json::{Value, json};

use crate::connectors::{drain, pipeline, warnings};
use crate::world::{World, column, run};

const SEATS: &str =
    "CREATE TABLE seats (id int UNIQUE, seat int UNIQUE, region text, revision int)";
const ALL: &str = "values: { id: $.id, seat: $.seat, region: $.region, revision: $.revision }";

fn change(op: &str, lsn: i64, row: Value) -> Value {
    let source = json!({ "connector": "postgresql", "table": "seats", "lsn": lsn });
    let value =
        json!({ "op": op, if op == "d" { "before" } else { "after" }: row, "source": source });
    json!({ "key": json!({ "id": row["id"] }).to_string(), "value": value.to_string() })
}

fn seat(id: i64, seat: i64, region: &str, revision: i64) -> Value {
    json!({ "id": id, "seat": seat, "region": region, "revision": revision })
}

/// As it comes from a table whose `revision` has the default 1.
fn made_up_delete(lsn: i64, id: i64) -> Value {
    change("d", lsn, seat(id, 0, "", 1))
}

fn world(changes: &[Value]) -> World {
    let world = World::new(1);
    world.db.run(SEATS);
    world.replay(changes);
    world
}

fn in_batches_of(events: i64, file: String) -> String {
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, format!("{text}\nbatch: {{ max_events: {events} }}")).unwrap();
    file
}

#[test]
#[ignore = "slow"]
fn a_delete_takes_its_own_row_whatever_the_handler_reads_from_outside_the_key() {
    let changes = [
        change("c", 10, seat(1, 0, "north", 5)),
        change("c", 20, seat(2, 14, "north", 5)),
        made_up_delete(40, 2),
        // An update that comes late does not bring it back.
        change("u", 30, seat(2, 14, "north", 6)),
        // A row that is created again counts from the start.
        change("c", 50, seat(3, 15, "north", 5)),
        made_up_delete(60, 3),
        change("c", 70, seat(3, 15, "north", 1)),
        // A delete that comes late.
        change("c", 90, seat(4, 16, "north", 1)),
        made_up_delete(80, 4),
        made_up_delete(100, 5),
    ];
    let unstored = "values: { id: $.id, seat: $.seat, revision: { from: $.revision, store: false, type: int } }";
    let handlers = [
        format!("{ALL}, key: [id], newest_by: [revision]"),
        format!("{unstored}, key: [id], newest_by: [revision]"),
        format!("{ALL}, key: [seat]"),
        format!("{ALL}, key: [seat], newest_by: [revision], when: {{ $.region: north }}"),
        format!("{ALL}, key: [id], when: {{ $.region: north }}"),
        format!("{ALL}, key: [id], delete_when: {{ $.region: closed }}"),
    ];
    for (handler, events) in handlers
        .iter()
        .flat_map(|handler| [(handler, 1), (handler, 100)])
    {
        let world = world(&changes);
        let file = pipeline(
            &world,
            "",
            &[&format!("{{ name: row, upsert: seats, {handler} }}")],
        );
        assert_eq!(
            drain(&in_batches_of(events, file)),
            [10, 0, 0, 0, 0],
            "{events} {handler}"
        );
        assert_eq!(
            world.db.rows("SELECT id, seat FROM seats ORDER BY 1"),
            ["1|0", "3|15", "4|16"],
            "{events} {handler}"
        );
    }
}

#[test]
fn a_delete_is_ordered_against_another_handlers_writes_and_does_not_expire_by_a_made_up_time() {
    let row = |revision: i64, at: &str| json!({ "id": 1, "revision": revision, "at": at });
    let now = jiff::Timestamp::now().to_string();
    let world = world(&[
        change("c", 10, row(5, &now)),
        change("d", 30, row(1, "1970-01-01T00:00:00Z")),
        change("u", 20, row(6, &now)),
    ]);
    let rest = "upsert: seats, key: [id], newest_by: [revision], max_age: 1d, values: { id: $.id, revision: $.revision }";
    let file = world.write_rest(&format!(
        "sources: [{{ name: cdc, kafka: {{ topics: [TOPIC] }}, format: debezium, event: {{ time: $.at }} }}]
handlers: [{{ name: write, types: [create, update], {rest} }}, {{ name: remove, types: [delete], {rest} }}]"
    ));
    assert_eq!(drain(&file), [3, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE seats"), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn a_delete_that_cannot_find_its_row_is_parked_and_the_file_is_warned_of() {
    let handlers = [
        "values: { seat: $.seat }, key: [seat], upsert: seats",
        "values: { seat: $.seat }, types: [delete], sql: 'DELETE FROM seats WHERE seat = :seat'",
        "when: { $.revision: 1 }, sql: 'DELETE FROM seats'",
        "values: { seat: $.seat }, once_per: [seat], sql: 'DELETE FROM seats'",
    ];
    for handler in handlers {
        let world = world(&[made_up_delete(40, 2)]);
        world.db.run("INSERT INTO seats VALUES (1, 0), (2, 14)");
        let file = pipeline(&world, "", &[&format!("{{ name: row, {handler} }}")]);
        assert_eq!(drain(&file), [0, 0, 0, 0, 1], "{handler}");
        assert_eq!(world.db.number("SELECT count(*) FROM seats"), 2);
        assert!(
            column(
                &run(&["failures", "list", &file, "--json"]).json(),
                "message"
            )[0]
            .contains("made-up")
        );
        assert!(
            ["check", "status"]
                .iter()
                .all(|command| warnings(command, &file).contains("REPLICA IDENTITY FULL"))
        );

        // The same record is true if the source logs whole rows.
        let file = pipeline(
            &world,
            "replica_identity: full",
            &[&format!("{{ name: row, {handler} }}")],
        );
        run(&["failures", "retry", &file, "--all", "--json"]).json();
        assert_eq!(
            (
                world.db.number("SELECT count(*) FROM seats WHERE seat = 0"),
                warnings("check", &file)
            ),
            (0, "".into())
        );
    }
}

#[test]
fn a_key_that_is_wider_than_the_sources_deletes_only_a_row_that_it_proves() {
    let listed = format!("{{ name: row, upsert: seats, key: [id, region], {ALL} }}");
    for handler in [&listed, "{ name: row, columns: all, upsert: seats }"] {
        let deletes = [(1, "north"), (2, "default"), (2, "")];
        let world = world(
            &deletes
                .map(|(id, region)| change("d", region.len() as i64 + 1, seat(id, 0, region, 1))),
        );
        world.db.run(
            "ALTER TABLE seats DROP CONSTRAINT seats_id_key, ADD PRIMARY KEY (id, region);
             INSERT INTO seats VALUES (1, 1, 'north'), (1, 2, 'south'), (2, 3, 'north'), (2, 4, '')",
        );
        assert_eq!(
            drain(&pipeline(&world, "", &[handler])),
            [1, 0, 0, 0, 2],
            "{handler}"
        );
        assert_eq!(
            world.db.rows("SELECT seat FROM seats ORDER BY 1"),
            ["2", "3", "4"]
        );
    }
}

#[test]
fn a_schema_shows_which_values_of_a_deleted_row_cannot_be_made_up() {
    let delete = |id: i64, seat: i64| {
        let fields = json!([{ "field": "id", "type": "int32" }, { "field": "seat", "type": "int32", "default": 7 }]);
        let schema = json!({ "type": "struct", "fields": [{ "field": "before", "type": "struct", "fields": fields }] });
        let payload =
            json!({ "op": "d", "before": { "id": id, "seat": seat }, "source": { "lsn": id } });
        json!({ "key": json!({ "id": id }).to_string(), "value": json!({ "schema": schema, "payload": payload }).to_string() })
    };
    let world = world(&[delete(1, 14), delete(2, 7), delete(3, 0)]);
    world
        .db
        .run("INSERT INTO seats (seat) VALUES (0), (7), (14)");
    let file = pipeline(
        &world,
        "",
        &["{ name: row, values: { seat: $.seat }, key: [seat], upsert: seats }"],
    );
    assert_eq!(drain(&file), [1, 0, 0, 0, 2]);
    assert_eq!(
        world.db.rows("SELECT seat FROM seats ORDER BY 1"),
        ["0", "7"]
    );
}

#[test]
fn a_handler_that_keeps_deleted_rows_keeps_their_values_too() {
    let world = world(&[
        change("c", 10, seat(1, 14, "north", 5)),
        made_up_delete(20, 1),
    ]);
    let handler = "{ name: row, upsert: seats, key: [id], values: { id: $.id, seat: $.seat, region: event.type },
        delete_when: { event.type: never } }";
    assert_eq!(drain(&pipeline(&world, "", &[handler])), [2, 0, 0, 0, 0]);
    assert_eq!(
        world.db.rows("SELECT id, seat, region FROM seats"),
        ["1|14|delete"]
    );
}

#[test]
#[ignore = "slow"]
fn a_large_array_that_comes_as_null_is_kept_unless_the_source_logs_whole_rows() {
    let large: Vec<f64> = (0..3000).map(|n| f64::from(n) / 7.0).collect();
    let row = |id: i64, n: i64, readings: Option<&[f64]>| json!({ "id": id, "n": n, "readings": readings });
    let with_before = json!({ "op": "u", "before": row(3, 1, Some(&large)), "after": row(3, 2, None), "source": { "lsn": 6 } });
    let changes = [
        change("c", 1, row(1, 1, Some(&large))),
        change("u", 2, row(1, 2, None)),
        change("c", 3, row(2, 1, Some(&[0.5]))),
        change("u", 4, row(2, 2, None)),
        change("c", 5, row(3, 1, Some(&large))),
        json!({ "key": r#"{"id":3}"#, "value": with_before.to_string() }),
        change("u", 7, row(4, 2, None)),
    ];
    let listed = "{ name: row, upsert: meter, key: [id], values: { id: $.id, n: $.n, readings: $.readings } }";
    for handler in [listed, "{ name: row, columns: all, upsert: meter }"] {
        for (settings, first) in [("", "1|2|3000"), ("replica_identity: full", "1|2|NULL")] {
            let world = world(&changes);
            world.db.run(
                "CREATE TABLE meter (id int PRIMARY KEY, n int, readings float8[] DEFAULT '{1}')",
            );
            let file = pipeline(&world, settings, &[handler]);
            assert_eq!(drain(&file), [7, 0, 0, 0, 0]);
            let rows = world
                .db
                .rows("SELECT id, n, cardinality(readings) FROM meter ORDER BY 1");
            assert_eq!(
                rows,
                [first, "2|2|NULL", "3|2|NULL", "4|2|NULL"],
                "{settings} {handler}"
            );
            let said = warnings("check", &file);
            assert_eq!(
                said.contains("readings") && said.contains("REPLICA IDENTITY FULL"),
                settings.is_empty(),
                "{said}"
            );
        }
    }
}

#[test]
fn an_untouched_array_of_dates_is_kept_in_avro_too() {
    let record = |name: &str, fields: &[(&str, Value)]| {
        let fields: Vec<_> = fields
            .iter()
            .map(|(name, of_type)| json!({ "name": name, "type": of_type }))
            .collect();
        json!({ "type": "record", "name": name, "fields": fields })
    };
    let dates = json!({ "type": "array", "items": { "type": "int", "connect.name": "io.debezium.time.Date" } });
    let row = record("Row", &[("id", "int".into()), ("days", dates)]);
    let source = record("Source", &[("lsn", "long".into())]);
    let schema = record(
        "Envelope",
        &[("op", "string".into()), ("source", source), ("after", row)],
    );
    let answer = format!("200 OK\r\n\r\n{}", json!({ "schema": schema.to_string() }));
    let registry = crate::support::endpoint::Endpoint::new(move |_| Some(answer.clone()));
    let avro = |op: u8, lsn: u8, days: &[u8]| {
        let mut bytes = vec![0, 0, 0, 0, 1, 2, op, 2 * lsn, 2, 2 * days.len() as u8];
        // Each day takes two bytes, since it is from 64 to 127.
        bytes.extend(days.iter().flat_map(|day| [day << 1 | 0x80, 1]).chain([0]));
        json!({ "key": r#"{"id":1}"#, "value": { "hex": hex::encode(bytes) } })
    };
    let world = world(&[
        avro(b'c', 1, &[100, 101]),
        avro(b'u', 2, b"__debezium_unavailable_value"),
    ]);
    world
        .db
        .run("CREATE TABLE calendar (id int PRIMARY KEY, days date[])");
    let file = world.write_rest(&format!(
        "registry: {{ url: '{}' }}
sources: [{{ name: cdc, kafka: {{ topics: [TOPIC] }}, format: debezium }}]
handlers: [{{ name: mirror, columns: all, upsert: calendar }}]",
        registry.url
    ));
    assert_eq!(drain(&file), [2, 0, 0, 0, 0]);
    assert_eq!(
        world.db.rows("SELECT days FROM calendar"),
        ["{1970-04-11,1970-04-12}"]
    );
}
