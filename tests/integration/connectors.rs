//! The identity and the order of changes from each of Debezium's connectors.

use serde_json::{Value, json};

use crate::captures::captured;
use crate::first_release::old;
use crate::world::{Process, World, column, counts, run};

const TABLES: &str =
    "CREATE TABLE copy (id int PRIMARY KEY, n int CONSTRAINT positive CHECK (n > 0));
    CREATE TABLE history (serial serial, event text UNIQUE, id int)";
const MIRROR: &str = "{ name: mirror, columns: all, upsert: copy }";
const HISTORY: &str = "{ name: history, values: { event: event.id, id: $.id },
    sql: 'INSERT INTO history (event, id) VALUES (:event, :id)' }";

pub fn pipeline(world: &World, settings: &str, handlers: &[&str]) -> String {
    let source =
        format!("{{ name: cdc, kafka: {{ topics: [TOPIC] }}, debezium: {{ {settings} }} }}");
    world.write_rest(&format!(
        "sources: [{source}]\nhandlers: [{}]",
        handlers.join(", ")
    ))
}

pub fn drain(file: &str) -> [i64; 5] {
    counts(&run(&["run", file, "--until-idle", "--json"]).json()[0])
}

/// The causes and fixes of what `check` or `status` warns of.
pub fn warnings(command: &str, file: &str) -> String {
    run(&[command, file, "--json"]).json()[0]
        .get("warnings")
        .map(Value::to_string)
        .unwrap_or_default()
}

fn world() -> World {
    let world = World::new(1);
    world.db.run(TABLES);
    world
}

/// A change of the row `id` from one `n` to another. No `n` is no row.
fn change(source: Value, id: i64, before: Option<i64>, after: Option<i64>) -> Value {
    let op = match (before, after) {
        _ if source["snapshot"] == "true" => "r",
        (None, _) => "c",
        (_, None) => "d",
        _ => "u",
    };
    let [before, after] = [before, after].map(|n| n.map(|n| json!({ "id": id, "n": n })));
    let value = json!({ "op": op, "before": before, "after": after, "source": source });
    json!({ "key": json!({ "id": id }).to_string(), "value": value.to_string() })
}

fn with(mut object: Value, name: &str, value: impl Into<Value>) -> Value {
    object[name] = value.into();
    object
}

fn mysql(file: i64, pos: i64, row: i64) -> Value {
    let file = format!("binlog.{file:06}");
    json!({ "connector": "mysql", "table": "t", "ts_ms": 1000, "server_id": 7, "file": file, "pos": pos, "row": row })
}

fn sql_server(commit: i64, change: i64, serial: i64) -> Value {
    let [commit, change] =
        [commit, change].map(|number| format!("0000002b:{:08x}:{:04x}", number / 10, number % 10));
    json!({ "connector": "sqlserver", "ts_ms": 1000, "commit_lsn": commit, "change_lsn": change, "event_serial_no": serial })
}

fn oracle(commit: i64, scn: i64, sequence: i64) -> Value {
    let commit = commit.to_string();
    let scn = scn.to_string();
    json!({ "connector": "oracle", "ts_ms": 1000, "txId": commit, "commit_scn": commit, "scn": scn, "txSeq": sequence })
}

#[test]
#[ignore = "slow"]
fn each_connectors_changes_apply_once_and_the_latest_in_its_log_stays() {
    let in_gtid = |gtid: &str, source| with(source, "gtid", gtid);
    let in_redo = |id: &str, source| with(with(source, "txSeq", Value::Null), "rs_id", id);
    // Each is in the order of its log.
    let logs = [
        [
            mysql(999_999, 900, 0),
            mysql(999_999, 900, 1),
            mysql(999_999, 1000, 0),
            mysql(1_000_000, 4, 0),
        ],
        [
            ("u:9", 90, 0),
            ("u:9", 90, 1),
            ("u:9", 100, 0),
            ("u:10", 4, 0),
        ]
        .map(|(gtid, pos, row)| in_gtid(gtid, mysql(1, pos, row))),
        [("0-7-8", 90), ("0-7-9", 100), ("0-8-10", 5), ("0-7-11", 4)]
            .map(|(gtid, pos)| in_gtid(gtid, with(mysql(1, pos, 0), "connector", "mariadb"))),
        [
            sql_server(99, 9, 2),
            sql_server(99, 9, 4),
            sql_server(99, 10, 2),
            sql_server(160, 8, 2),
        ],
        [
            oracle(99, 9, 9),
            oracle(99, 9, 10),
            oracle(99, 10, 11),
            oracle(100, 8, 1),
        ],
        [
            "0x000009.000000ff.0010",
            "0x000009.000000ff.01a0",
            "0x000009.00000100.0010",
            "0x00000a.00000001.0010",
        ]
        .map(|id| in_redo(id, oracle(99, 9, 0))),
    ];
    let world = world();
    let mut id = 0;
    for log in &logs {
        for (first, second) in [(0, 1), (1, 2), (2, 3), (1, 0), (2, 1), (3, 2)] {
            id += 1;
            let changes = [first, second].map(|place: usize| match place == first.max(second) {
                true => change(log[place].clone(), id, Some(1), Some(2)),
                false => change(log[place].clone(), id, Some(9), Some(1)),
            });
            world.replay(changes.iter().chain(&changes));
        }
    }
    let file = pipeline(&world, "", &[MIRROR, HISTORY]);
    assert_eq!(drain(&file), [2 * id, 2 * id, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT id FROM copy WHERE n <> 2"), [""; 0]);
    assert_eq!(
        world
            .db
            .rows("SELECT count(*), count(DISTINCT id) FROM history"),
        [format!("{}|{id}", 2 * id)]
    );
    run(&["audit", &file, "--json"]).json();
    assert_eq!(warnings("check", &file), "");
}

#[test]
#[ignore = "slow"]
fn what_mysqls_real_connector_sent_around_a_restart_applies_once() {
    for name in ["debezium-mysql", "debezium-mysql-gtid"] {
        let world = world();
        let records = captured(name);
        let file = pipeline(&world, "", &[MIRROR, HISTORY]);
        // Up to the end of the compressed transaction.
        world.replay(&records[..15]);
        assert_eq!(drain(&file), [14, 0, 0, 1, 0]);
        assert_eq!(
            world.db.rows("TABLE copy ORDER BY 1"),
            ["1|5", "2|3", "3|8"],
            "{name}"
        );
        world.replay(&records[15..]);
        assert_eq!(drain(&file), [6, 16, 0, 7, 0]);
        assert_eq!(
            world.db.rows("TABLE copy ORDER BY 1"),
            ["2|5", "3|3", "4|8"],
            "{name}"
        );
    }
}

#[test]
fn snapshots_give_way_to_changes_and_a_second_reading_of_one_is_a_repeat() {
    let snapshot = |source, time: i64| with(with(source, "snapshot", "true"), "ts_ms", time);
    let world = world();
    let sources = [
        (with(mysql(3, 150, 0), "server_id", 0), mysql(3, 150, 0)),
        (
            with(sql_server(50, 0, 0), "change_lsn", Value::Null),
            sql_server(51, 40, 2),
        ),
        (
            with(oracle(0, 50, 0), "commit_scn", Value::Null),
            oracle(51, 40, 1),
        ),
    ];
    for ((read, streamed), id) in sources.into_iter().zip(1..) {
        let incremental = change(snapshot(streamed.clone(), 3000), id + 10, None, Some(3));
        let text = incremental["value"]
            .as_str()
            .unwrap()
            .replace(r#""true""#, r#""incremental""#);
        world.replay(&[
            change(snapshot(read.clone(), 1), id, None, Some(1)),
            change(snapshot(read, 2), id, None, Some(1)),
            change(streamed.clone(), id, Some(1), Some(2)),
            change(streamed, id + 10, Some(1), Some(2)),
            with(incremental, "value", text),
        ]);
    }
    assert_eq!(drain(&pipeline(&world, "", &[MIRROR])), [12, 3, 0, 0, 0]);
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|2", "2|2", "3|2", "11|3", "12|3", "13|3"]
    );
}

#[test]
fn a_failover_repeats_nothing_and_a_log_that_starts_over_is_followed() {
    let at = |gtid: &str, file, pos| with(mysql(file, pos, 0), "gtid", gtid);
    let world = world();
    // One transaction makes the same change twice.
    let toggles = |file, start: i64| {
        [(1, 2), (2, 1), (1, 2)]
            .into_iter()
            .zip(start..)
            .map(move |((before, after), pos)| {
                change(at("old:70", file, pos), 1, Some(before), Some(after))
            })
    };
    world.replay(&toggles(9, 500).chain(toggles(2, 100)).collect::<Vec<_>>());
    world.replay(&[
        change(at("old:71", 9, 900), 2, None, Some(1)),
        change(at("new:1", 2, 200), 2, Some(1), Some(2)),
        // Without GTIDs: another server, and the same one after its log was reset.
        change(mysql(9, 900, 0), 3, None, Some(1)),
        change(with(mysql(1, 4, 0), "server_id", 8), 3, Some(1), Some(2)),
        change(mysql(9, 950, 0), 4, None, Some(1)),
        change(with(mysql(1, 4, 0), "ts_ms", 60_000), 4, Some(1), Some(2)),
    ]);
    let file = pipeline(&world, "", &[MIRROR, HISTORY]);
    assert_eq!(drain(&file), [9, 3, 0, 0, 0]);
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|2", "2|2", "3|2", "4|2"]
    );
    let last = world
        .db
        .rows("SELECT event FROM history ORDER BY serial")
        .remove(0);
    assert_eq!(
        run(&["explain", &file, &last, "--json"]).json()[0]["outcome"],
        "applied"
    );
}

#[test]
fn changes_whose_places_mislead_within_a_transaction_end_in_the_order_they_were_made() {
    let world = world();
    world.replay(&[
        // The statements of a compressed transaction share a position.
        change(mysql(1, 500, 3), 1, None, Some(1)),
        change(mysql(1, 500, 0), 1, Some(1), Some(5)),
        change(mysql(1, 500, 0), 1, Some(5), Some(2)),
        change(mysql(1, 500, 0), 2, None, Some(1)),
        change(mysql(1, 500, 0), 2, Some(1), None),
        change(mysql(1, 500, 4), 5, Some(2), None),
        change(mysql(1, 500, 0), 5, None, Some(1)),
        change(mysql(1, 500, 0), 5, Some(1), Some(2)),
        // The change between these two is for another handler.
        change(mysql(1, 500, 5), 6, Some(7), Some(8)),
        change(mysql(1, 500, 0), 6, Some(9), Some(2)),
        // SQL Server shifts keys by deleting all the rows, and then creating them.
        change(sql_server(90, 12, 1), 3, Some(1), None),
        change(sql_server(90, 11, 1), 3, None, Some(2)),
        // OpenLogReplicator gives an SCN alone.
        change(
            json!({ "connector": "oracle", "scn": "7" }),
            4,
            None,
            Some(1),
        ),
        change(
            json!({ "connector": "oracle", "scn": "7" }),
            4,
            Some(1),
            None,
        ),
    ]);
    assert_eq!(drain(&pipeline(&world, "", &[MIRROR])), [14, 0, 0, 0, 0]);
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|2", "3|2", "5|2", "6|2"]
    );
}

#[test]
fn the_create_of_a_changed_key_outlasts_its_delete_in_either_order() {
    let world = world();
    world.db.run("CREATE UNIQUE INDEX ON copy (n)");
    let postgres = json!({ "connector": "postgresql", "lsn": 70 });
    let mut n = 0;
    for (deleted, created) in [
        (mysql(1, 9, 0), mysql(1, 9, 0)),
        (sql_server(9, 8, 1), sql_server(9, 8, 2)),
        (postgres.clone(), postgres),
    ] {
        for is_reversed in [false, true] {
            n += 1;
            let create = change(created.clone(), n + 100, None, Some(n));
            let mut pair = [
                change(deleted.clone(), n, Some(n), None),
                with(create, "headers", json!({ "__debezium.oldkey": "{}" })),
            ];
            pair.rotate_left(is_reversed.into());
            world.replay(&pair);
        }
    }
    let by_n = "{ name: row, upsert: copy, key: [n], values: { id: $.id, n: $.n } }";
    assert_eq!(
        drain(&pipeline(&world, "replica_identity: full", &[by_n])),
        [12, 0, 0, 0, 0]
    );
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM copy WHERE id = n + 100"),
        6
    );
}

#[test]
fn an_unknown_connector_pauses_by_name_until_the_file_says_how_to_order_it() {
    let world = world();
    world.replay(&[1, 2].map(|n| {
        change(
            json!({ "connector": "db2", "commit_lsn": "00:09" }),
            1,
            Some(9),
            Some(n),
        )
    }));
    let file = pipeline(&world, "", &[MIRROR]);
    assert!(warnings("check", &file).contains("`db2`"));
    let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0"]);
    process.wait_for_pause("unknown_connector");
    process.wait_for_log("connector `db2`");
    process.signal("TERM");
    process.finish();
    assert_eq!(
        (world.parked(), world.db.number("SELECT count(*) FROM copy")),
        (0, 0)
    );

    let file = pipeline(&world, "order: arrival", &[MIRROR]);
    assert_eq!(drain(&file), [2, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE copy"), ["1|2"]);
    assert!(
        ["check", "status"]
            .iter()
            .all(|command| warnings(command, &file).contains("apply again"))
    );
}

#[test]
fn an_unknown_connector_needs_no_setting_where_the_file_has_its_own_id_and_rank() {
    let world = world();
    world.replay(&[2, 1, 2].map(|n| change(json!({ "connector": "db2" }), 1, Some(9), Some(n))));
    let file = world.write_rest(
        "sources: [{ name: cdc, kafka: { topics: [TOPIC] }, format: debezium, event: { id: [$.id, $.n] } }]
handlers: [{ name: row, upsert: copy, key: [id], newest_by: [n], values: { id: $.id, n: $.n } }]",
    );
    assert_eq!(drain(&file), [2, 1, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE copy"), ["1|2"]);
}

fn flattened(id: i64, n: i64) -> Value {
    json!({ "key": json!({ "id": id }).to_string(), "value": json!({ "id": id, "n": n }).to_string() })
}

#[test]
fn a_retried_change_without_a_position_keeps_its_place_in_the_order_of_arrival() {
    let world = world();
    world.replay(
        &[(1, 1), (1, -2), (2, 1), (2, -2), (2, 3), (3, 1), (3, -2)]
            .map(|(id, n)| flattened(id, n)),
    );
    world.replay(&[json!({ "key": r#"{"id":3}"#, "value": null })]);
    let file = pipeline(&world, "flattened: true", &[MIRROR]);
    assert_eq!(drain(&file), [5, 0, 0, 0, 3]);
    world.db.run("ALTER TABLE copy DROP CONSTRAINT positive");
    run(&["failures", "retry", &file, "--all", "--json"]).json();
    assert_eq!(world.db.rows("TABLE copy ORDER BY 1"), ["1|-2", "2|3"]);
    assert!(warnings("check", &file).contains("add.fields"));
}

#[test]
fn a_flattened_change_from_mysql_is_known_by_its_fields() {
    let world = world();
    let record = |pos: i64, n: i64| {
        let row = json!({ "id": 1, "n": n, "__deleted": "false", "__op": "u", "__file": "b.01", "__pos": pos, "__row": 0 });
        json!({ "key": r#"{"id":1}"#, "value": row.to_string() })
    };
    world.replay(&[record(20, 2), record(10, 1), record(20, 2)]);
    assert_eq!(drain(&pipeline(&world, "", &[MIRROR])), [2, 1, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE copy"), ["1|2"]);
}

#[test]
fn equal_rows_of_a_table_with_no_key_are_each_an_event() {
    let keyless = |op: &str, source: Value, order: Option<i64>| {
        let transaction = order.map(|order| json!({ "total_order": order }));
        let value =
            json!({ "op": op, "after": { "id": 1 }, "source": source, "transaction": transaction });
        json!({ "value": value.to_string() })
    };
    let postgres =
        |lsn: i64, time: i64| json!({ "connector": "postgresql", "lsn": lsn, "ts_ms": time });
    let world = world();
    let file = pipeline(&world, "", &[HISTORY]);
    // A snapshot of three equal rows, which starts again.
    world.replay(&[1, 1, 1, 2, 2, 2].map(|time| keyless("r", postgres(5, time), None)));
    assert_eq!(drain(&file), [3, 3, 0, 0, 0]);
    world.replay(&[1, 2, 1, 2].map(|order| keyless("c", postgres(9, 3), Some(order))));
    world.replay(&[0, 1, 0, 1].map(|row| keyless("c", mysql(1, 9, row), None)));
    assert_eq!(drain(&file), [4, 4, 0, 0, 0]);
    assert_eq!(warnings("check", &file), "");

    world.replay(&[
        keyless("c", postgres(12, 4), None),
        keyless("c", postgres(12, 4), None),
    ]);
    assert_eq!(drain(&file), [1, 1, 0, 0, 0]);
    assert!(
        ["check", "status"]
            .iter()
            .all(|command| warnings(command, &file).contains("provide.transaction.metadata"))
    );
    run(&["audit", &file, "--json"]).json();
}

#[test]
fn what_was_applied_before_positions_were_known_is_neither_repeated_nor_overwritten() {
    // `flattened` hides the positions, which names the changes as the first release did.
    assert_upgrades(&world(), |world| {
        let counts = drain(&pipeline(world, "flattened: true", &[MIRROR, HISTORY]));
        world
            .db
            .run("UPDATE counterfoil.guard SET rank = '{0}' WHERE rank IS NOT NULL");
        counts
    });
}

#[test]
#[ignore = "needs the first release"]
fn the_first_releases_changes_are_neither_repeated_nor_overwritten_and_it_can_take_over_again() {
    let drain_old = |world: &World| {
        counts(
            &old(&[
                "run",
                &pipeline(world, "", &[MIRROR, HISTORY]),
                "--until-idle",
            ])
            .json()[0],
        )
    };
    let world = world();
    assert_upgrades(&world, drain_old);

    let postgres = |lsn: i64| json!({ "connector": "postgresql", "lsn": lsn, "ts_ms": 1 });
    let keyless = json!({ "value": json!({ "op": "r", "after": { "id": 8, "n": 1 }, "source": postgres(1) }).to_string() });
    let changes = [
        keyless,
        change(postgres(5), 9, None, Some(1)),
        change(postgres(7), 9, Some(1), Some(3)),
    ];
    world.replay(
        changes
            .iter()
            .chain(&[change(mysql(1, 8, 0), 2, Some(-7), Some(8))]),
    );
    assert_eq!(drain_old(&world), [4, 0, 0, 0, 0]);
    world.replay(
        changes
            .iter()
            .chain(&[change(postgres(6), 9, Some(1), Some(2))]),
    );
    assert_eq!(
        drain(&pipeline(&world, "", &[MIRROR, HISTORY])),
        [1, 3, 0, 0, 0]
    );
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|3", "2|8", "3|-2", "8|1", "9|3"]
    );
}

/// `drain_unranked` applies changes from MySQL with no heed to their positions.
fn assert_upgrades(world: &World, drain_unranked: impl Fn(&World) -> [i64; 5]) {
    let at = |pos: i64, id: i64, n: i64| change(mysql(1, pos, 0), id, Some(pos), Some(n));
    world.replay(&[
        at(1, 1, 1),
        at(2, 1, -2),
        at(3, 1, 3),
        at(4, 2, 1),
        at(5, 3, 1),
        at(6, 3, -2),
    ]);
    assert_eq!(drain_unranked(world), [4, 0, 0, 0, 2]);

    let file = pipeline(world, "", &[MIRROR, HISTORY]);
    run(&["migrate", &file, "--json"]).json();
    run(&["audit", &file, "--json"]).json();
    run(&["rewind", &file, "--to", "earliest", "--yes", "--json"]).json();
    world.replay(&[at(7, 2, -7)]);
    assert_eq!(drain(&file), [0, 4, 0, 0, 3]);
    assert_eq!(world.db.number("SELECT count(*) FROM history"), 4);

    // The change that was parked since is known to be the newest. The others need a person.
    assert_eq!(run(&["failures", "retry", &file, "--all"]).code, Some(1));
    world.db.run("ALTER TABLE copy DROP CONSTRAINT positive");
    run(&["failures", "retry", &file, "--all"]);
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|3", "2|-7", "3|1"]
    );
    let failures = run(&["failures", "list", &file, "--json"]).json();
    assert_eq!(column(&failures, "reason"), ["too_old"; 2]);
    run(&[
        "failures",
        "retry",
        &file,
        &failures[1]["id"].to_string(),
        "--json",
    ])
    .json();
    assert_eq!(
        world.db.rows("TABLE copy ORDER BY 1"),
        ["1|3", "2|-7", "3|-2"]
    );
    run(&["audit", &file, "--json"]).json();
}
