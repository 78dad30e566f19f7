//! Debezium's real connectors, in Kafka Connect, on real source databases.

use std::process::Command;

use crate::connectors::{drain, pipeline, warnings};
use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::wait_until;
use crate::world::{World, run};

/// Writes all that it captures to the world's topic.
struct Connect<'a> {
    server: Server,
    world: &'a World,
}

struct MariaDb {
    server: Server,
    port: String,
}

impl Connect<'_> {
    fn start(&self, settings: &str) {
        let topic = &self.world.topic.name;
        let settings = format!(
            "{settings}
database.hostname=127.0.0.1
topic.prefix={topic}
tombstones.on.delete=false
transforms=route
transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
transforms.route.regex=.*[.].*[.].*
transforms.route.replacement={topic}"
        );
        self.server
            .control_with("start", &[("COUNTERFOIL_CONNECTOR", &settings)]);
    }

    #[track_caller]
    fn wait_for_records(&self, count: i64) {
        wait_until(&format!("the connector has sent {count} records"), || {
            self.world.topic.size() >= count
        });
        assert_eq!(self.world.topic.size(), count);
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.server.folder.join("log")).unwrap_or_default()
    }
}

impl Drop for Connect<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- log of Kafka Connect\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(8000))..]
            );
        }
    }
}

impl MariaDb {
    fn start() -> Self {
        let server = Server::new("mariadb");
        let port = server
            .control("start")
            .rsplit(':')
            .next()
            .unwrap()
            .to_owned();
        Self { server, port }
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        let arguments = [
            "--no-defaults",
            "-h127.0.0.1",
            "-uroot",
            "-P",
            &self.port,
            "-BNe",
            sql,
        ];
        let output = Command::new("mariadb").args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .map(|line| line.replace('\t', "|"))
            .collect()
    }

    fn connector(&self) -> String {
        format!(
            "connector.class=io.debezium.connector.mariadb.MariaDbConnector
database.port={}
database.user=root
database.server.id=1
database.include.list=shop
include.schema.changes=false",
            self.port
        )
    }
}

#[test]
#[ignore = "starts MariaDB and Kafka Connect"]
fn mariadbs_changes_apply_once_through_a_restart_a_new_binlog_and_a_failover() {
    let world = World::new(1);
    world.db.run("CREATE TABLE item (id int PRIMARY KEY, n int); CREATE TABLE history (event text UNIQUE, op text)");
    let history = "{ name: history, values: { event: event.id, op: event.type }, sql: 'INSERT INTO history VALUES (:event, :op)' }";
    let file = pipeline(
        &world,
        "",
        &["{ name: mirror, columns: all, upsert: item }", history],
    );
    let primary = MariaDb::start();
    let replica = MariaDb::start();
    replica.rows(&format!(
        "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {}, master_user = 'root', master_use_gtid = slave_pos; START SLAVE",
        primary.port
    ));
    primary.rows(
        "CREATE DATABASE shop; USE shop; CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 0), (2, 0), (3, 0)",
    );
    let assert_applies = |source: &MariaDb, applied: i64, repeats: i64| {
        assert_eq!(drain(&file), [applied, repeats, 0, 0, 0]);
        assert_eq!(
            world.db.rows("TABLE item ORDER BY 1"),
            source.rows("SELECT * FROM shop.item ORDER BY 1")
        );
    };

    let connect = Connect {
        server: Server::new("connect"),
        world: &world,
    };
    connect.start(&primary.connector());
    connect.wait_for_records(3);
    primary.rows("INSERT INTO shop.item VALUES (9, 9)");
    connect.wait_for_records(4);
    primary.rows("DELETE FROM shop.item WHERE id = 9");
    connect.wait_for_records(5);
    connect.server.control("shutdown");
    assert_applies(&primary, 5, 0);

    // Fifteen changes: several rows in an event, one change made twice, a new file, and keys that shift.
    primary.rows(
        "USE shop; UPDATE item SET n = n + 1;
         BEGIN; UPDATE item SET n = 2 WHERE id = 1; UPDATE item SET n = 1 WHERE id = 1; UPDATE item SET n = 2 WHERE id = 1; COMMIT;
         FLUSH BINARY LOGS; INSERT INTO item VALUES (7, 1), (7, 2) ON DUPLICATE KEY UPDATE n = VALUES(n);
         UPDATE item SET id = id + 1 WHERE id < 4 ORDER BY id DESC; DELETE FROM item WHERE id = 3",
    );
    connect.start(&primary.connector());
    connect.wait_for_records(5 + 15);
    assert_applies(&primary, 15, 0);

    connect.server.control("stop");
    connect.start(&primary.connector());
    connect.wait_for_records(5 + 2 * 15);
    assert_applies(&primary, 0, 15);

    let position = "SELECT @@gtid_binlog_pos";
    wait_until("the replica has caught up", || {
        replica.rows(position) == primary.rows(position)
    });
    connect.server.control("stop");
    primary.server.control("stop");
    replica.rows("STOP SLAVE; UPDATE shop.item SET n = n + 10");
    connect.start(&replica.connector());
    connect.wait_for_records(5 + 3 * 15 + 3);
    assert_applies(&replica, 3, 15);
    assert_eq!(world.db.number("SELECT count(*) FROM history"), 23);
    run(&["audit", &file, "--json"]).json();
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn postgres_loses_no_delete_array_or_equal_row_through_a_restart() {
    const SEATS: &str =
        "CREATE TABLE seats (id int PRIMARY KEY, seat int NOT NULL UNIQUE, region text NOT NULL,
        revision int NOT NULL DEFAULT 1, readings float8[]); CREATE TABLE taps (door int)";
    let world = World::new(1);
    world.db.run(SEATS);
    let seats = "{ name: seats, when: { debezium.table: seats, $.region: north }, upsert: seats, key: [seat], newest_by: [revision],
        values: { id: $.id, seat: $.seat, region: $.region, revision: $.revision, readings: $.readings } }";
    let taps = "{ name: taps, when: { debezium.table: taps }, values: { door: $.door }, sql: 'INSERT INTO taps VALUES (:door)' }";
    let file = pipeline(&world, "", &[seats, taps]);
    let server = Server::new("postgres");
    let url = server.control_with(
        "start",
        &[("COUNTERFOIL_POSTGRES_SETTINGS", "wal_level = logical")],
    );
    let source = Database::on(&url);
    source.run(SEATS);
    source.run(
        "INSERT INTO seats VALUES (1, 0, 'north', 5, ARRAY(SELECT random() FROM generate_series(1, 3000))), (2, 14, 'north', 5, NULL);
         INSERT INTO taps VALUES (1), (1), (1)",
    );
    let settings = format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.port={}
database.user=postgres
database.dbname={}
provide.transaction.metadata=true",
        source.number("SHOW port"),
        source.name
    );
    let assert_applies = |applied: i64, repeats: i64| {
        assert_eq!(drain(&file), [applied, repeats, 0, 0, 0]);
        for query in [
            "SELECT id, seat, revision, md5(readings::text) FROM seats ORDER BY 1",
            "TABLE taps ORDER BY 1",
        ] {
            assert_eq!(world.db.rows(query), source.rows(query));
        }
    };

    let connect = Connect {
        server: Server::new("connect"),
        world: &world,
    };
    connect.start(&settings);
    connect.wait_for_records(5);
    source.run("INSERT INTO taps VALUES (2)");
    connect.wait_for_records(6);
    connect.server.control("shutdown");
    assert_applies(6, 0);

    source.run("UPDATE seats SET revision = 6 WHERE id = 1; DELETE FROM seats WHERE id = 2");
    source.run("COPY taps FROM PROGRAM 'echo 3; echo 3; echo 3'");
    connect.start(&settings);
    connect.wait_for_records(6 + 5);
    assert_applies(5, 0);

    connect.server.control("stop");
    connect.start(&settings);
    connect.wait_for_records(6 + 2 * 5);
    assert_applies(0, 5);
    let said = warnings("check", &file);
    assert!(
        said.contains("readings") && !said.contains("made up") && !said.contains("COPY"),
        "{said}"
    );
}

/// Each with a value.
const POSTGRES_TYPES: [(&str, &str); 47] = [
    ("smallint", "-32768"),
    ("integer", "2147483647"),
    ("bigint", "-9223372036854775807"),
    ("numeric(9,2)", "-18806.51"),
    ("numeric", "12345678901234567890.0123456789"),
    ("real", "1.1"),
    ("double precision", "-2.2250738585072014e-300"),
    ("money", "12.34"),
    ("boolean", "true"),
    ("text", "é \"x\", {y}\\"),
    ("varchar(9)", "NULL"),
    ("char(4)", "ab"),
    ("citext", "MiXed"),
    ("bytea", "\\x00ff10"),
    ("bit(1)", "1"),
    ("bit(12)", "001010000011"),
    ("date", "1969-12-31"),
    ("time", "23:59:59.999999"),
    ("time(3)", "01:02:03.004"),
    ("timetz", "01:02:03.5+00"),
    ("timestamp", "2026-05-21 10:00:00.123456"),
    ("timestamp(0)", "1900-01-01 00:00:01"),
    ("timestamptz", "2026-05-21 10:00:00.123456+02"),
    ("interval", "1 year 2 months -3 days 04:05:06.7"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"a\": [1.10, null]}"),
    ("jsonb", "{\"a\": \"b\"}"),
    ("xml", "<a>b</a>"),
    ("mood", "calm"),
    ("inet", "10.0.0.1/8"),
    ("cidr", "10.0.0.0/8"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("macaddr8", "08:00:2b:01:02:03:04:05"),
    ("int4range", "[1,5)"),
    ("numrange", "[1.5,2.5]"),
    ("daterange", "[2026-01-01,2026-02-01)"),
    ("tstzrange", "[2026-01-01 00:00:00+00,)"),
    ("int4multirange", "{[1,3),[5,7)}"),
    ("oid", "4000000000"),
    ("point", "(2.5,-7)"),
    ("box", "(3,4),(1,2)"),
    ("circle", "<(1,2),3>"),
    ("tsvector", "blue:1 kettle:2"),
    ("tsquery", "blue & !red"),
    ("pg_lsn", "16/B374D848"),
    ("ltree", "a.b.c"),
    ("hstore", "colour=>teal, none=>NULL"),
];

/// The connector logs a warning, and leaves these out or sends null.
const NEVER_SENT: [&str; 8] = [
    "money[]",
    "bit(1)[]",
    "bit(12)[]",
    "interval[]",
    "xml[]",
    "point[]",
    "box[]",
    "circle[]",
];

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn a_mirror_of_each_postgres_type_and_its_array_equals_its_source() {
    assert_mirror_is_equal("", &[]);
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn so_it_does_where_values_are_sent_as_strings_and_maps() {
    assert_mirror_is_equal(
        "decimal.handling.mode=string\ntime.precision.mode=isostring\nhstore.handling.mode=map",
        &[],
    );
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn so_it_does_where_times_are_sent_in_nanoseconds() {
    assert_mirror_is_equal("time.precision.mode=nanoseconds", &[]);
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn so_it_does_where_times_are_sent_in_parts() {
    assert_mirror_is_equal("time.precision.mode=structured", &[]);
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn where_bytes_are_sent_as_strings_those_in_doubt_fail() {
    let unknown = ["int4multirange", "tsquery", "pg_lsn"];
    assert_mirror_is_equal("binary.handling.mode=base64", &unknown);
    assert_mirror_is_equal(
        "binary.handling.mode=hex",
        &[&unknown[..], &["bytea"]].concat(),
    );
}

/// `modes` are further settings of the connector. The types in `failing`, and their arrays, must have no rows.
fn assert_mirror_is_equal(modes: &str, failing: &[&str]) {
    let world = World::new(1);
    let server = Server::new("postgres");
    let url = server.control_with(
        "start",
        &[("COUNTERFOIL_POSTGRES_SETTINGS", "wal_level = logical")],
    );
    let source = Database::on(&url);
    let single =
        POSTGRES_TYPES.map(|(name, text)| (name.to_owned(), format!("$${text}$$::{name}")));
    let array = |(name, value): (String, String)| (format!("{name}[]"), format!("ARRAY[{value}]"));
    let columns = [single.clone(), single.map(array)].concat();
    // A table for each, so that a failure names its type and hides no other.
    let tables = || (0..).map(|number| format!("t{number}")).zip(&columns);
    for db in [&world.db, &source] {
        db.run("CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('calm')");
        let create = |(table, (name, _)): (String, &(String, String))| {
            format!("CREATE TABLE {table} (id int PRIMARY KEY, value {name});")
        };
        db.run(&tables().map(create).collect::<String>());
    }
    let insert = |id: i32| {
        let one = |(table, (_, value)): (String, &(String, String))| {
            format!("INSERT INTO {table} VALUES ({id}, {value});")
        };
        source.run(&tables().map(one).collect::<String>());
    };
    let connect = Connect {
        server: Server::new("connect"),
        world: &world,
    };
    insert(1);
    connect.start(&format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.port={}
database.user=postgres
database.dbname={}
include.unknown.datatypes=true
interval.handling.mode=string
{modes}",
        source.number("SHOW port"),
        source.name
    ));
    connect.wait_for_records(columns.len() as i64);
    insert(2);
    connect.wait_for_records(2 * columns.len() as i64);

    let file = pipeline(
        &world,
        "",
        &["{ name: mirror, columns: all, upsert: public.* }"],
    );
    drain(&file);
    let differences: Vec<String> = tables()
        .filter_map(|(table, (name, _))| {
            let rows = |db: &Database| db.rows(&format!("TABLE {table} ORDER BY 1"));
            let (copy, original) = (rows(&world.db), rows(&source));
            let is_warned_of = || connect.log().contains(&format!("public.{table}.value"));
            let is_excused =
                NEVER_SENT.contains(&&**name) && copy == ["1|NULL", "2|NULL"] && is_warned_of();
            let is_right = match failing.contains(&name.trim_end_matches("[]")) {
                true => copy.is_empty(),
                false => copy == original || is_excused,
            };
            (!is_right).then(|| format!("{name}: {copy:?} for {original:?}"))
        })
        .collect();
    let failures = run(&["failures", "list", &file]).stdout;
    assert!(
        differences.is_empty(),
        "{}\n{failures}",
        differences.join("\n")
    );
}
