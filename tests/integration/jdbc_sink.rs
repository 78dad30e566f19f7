//! `init --from-connector`, and the pipeline that it writes beside the real sink.

use serde_json::json;

use crate::schemas::with_schema;
use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{Process, World, counts, run};

/// Saves the configuration under that name, and returns the pipeline's path.
fn convert(world: &World, name: &str, configuration: &str) -> String {
    let saved = world.folder.path().join(name);
    std::fs::write(&saved, configuration).unwrap();
    let file = world
        .folder
        .path()
        .join(format!("{}/sink.yaml", name.replace('.', "-")));
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let [saved, file] = [saved, file].map(|path| path.display().to_string());
    let brokers = &world.topic.brokers;
    let report = run(&[
        "init",
        &file,
        "--from-connector",
        &saved,
        "--brokers",
        brokers,
        "--json",
    ])
    .json();
    assert_eq!(report[0]["not_carried_over"], json!([]));
    file
}

fn drain(world: &World, file: &str) -> [i64; 5] {
    let process = Process::start_with(
        &["run", file, "--until-idle", "--json"],
        &[("DATABASE_URL", &world.db.url)],
    );
    counts(&process.finish().json()[0])
}

/// Every row of the tables that a sink has made, with its table's and its columns' names.
fn contents(db: &Database) -> Vec<String> {
    let tables = db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'copy' ORDER BY 1");
    let rows = |table: String| {
        db.rows(&format!(
            "SELECT '{table}', to_jsonb(t) FROM copy.\"{table}\" t ORDER BY 2"
        ))
    };
    tables.into_iter().flat_map(rows).collect()
}

/// Runs Debezium's sink on the topics, and then the pipeline that is converted from its settings.
fn assert_same_tables(world: &World, topics: &[&Topic], settings: &str, rows: usize) {
    let theirs = Database::new();
    for db in [&theirs, &world.db] {
        db.run("CREATE SCHEMA copy");
    }
    let name = &world.topic.name;
    let [port, user] = ["SHOW port", "SELECT user"].map(|query| theirs.rows(query).remove(0));
    let settings = format!(
        "name={name}
connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
connection.url=jdbc:postgresql://127.0.0.1:{port}/{}?currentSchema=copy
connection.username={user}
connection.password=unused
value.converter=org.apache.kafka.connect.json.JsonConverter
schema.evolution=basic
{settings}",
        theirs.name
    );
    let sink = Server::new("connect");
    sink.control_with("start", &[("COUNTERFOIL_CONNECTOR", &settings)]);
    let group = format!("connect-{name}");
    let is_done = || {
        topics
            .iter()
            .all(|topic| topic.committed(&group) == topic.size())
    };
    wait_until("the sink has written everything", is_done);
    sink.control("shutdown");

    let file = convert(world, "sink.properties", &settings);
    let text = std::fs::read_to_string(&file).unwrap();
    let from_start = world.write_text(
        &text
            .replace(&group, name)
            .replace("name: sink", "name: from-start"),
    );
    assert_eq!(drain(world, &from_start)[4], 0);
    assert_eq!(contents(&world.db), contents(&theirs));
    assert_eq!(contents(&theirs).len(), rows);
    // As it was written, it goes on where the sink has stopped.
    assert_eq!(drain(world, &file), [0; 5]);
}

#[test]
#[ignore = "starts Postgres and Kafka Connect"]
fn the_real_sink_and_its_pipeline_make_equal_tables_of_a_change_feed() {
    let world = World::new(1);
    let prefix = &world.topic.name;
    let topics = ["orders", "lines"]
        .map(|table| Topic::named(&world.topic.brokers, &format!("{prefix}.public.{table}"), 1));
    let server = Server::new("postgres");
    let source = Database::on(&server.control_with(
        "start",
        &[("COUNTERFOIL_POSTGRES_SETTINGS", "wal_level = logical")],
    ));
    source.run(
        r#"CREATE TABLE orders (id int PRIMARY KEY, total numeric(9,2), note text, placed timestamp, day date, paid bool,
                                code uuid, extra jsonb, at timestamptz, secret text);
        CREATE TABLE lines (order_id bigint, line smallint, weight float8, photo bytea, PRIMARY KEY (order_id, line));
        INSERT INTO orders SELECT n, -18806.51 * n, 'é "' || n, '2026-05-21 10:00:00.123456', '1969-12-31', n > 1,
                                  gen_random_uuid(), '{"a": [1]}', '2026-05-21 10:00:00.5+02', 'x' FROM generate_series(1, 4) n"#,
    );
    let settings = format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.hostname=127.0.0.1
database.port={}
database.user=postgres
database.dbname={}
topic.prefix={prefix}",
        source.number("SHOW port"),
        source.name
    );
    let connector = Server::new("connect");
    connector.control_with("start", &[("COUNTERFOIL_CONNECTOR", &settings)]);
    wait_until("the snapshot is sent", || topics[0].size() == 4);
    source.run(
        r"UPDATE orders SET note = NULL WHERE id = 1; DELETE FROM orders WHERE id = 2; UPDATE orders SET id = 9 WHERE id = 3;
        ALTER TABLE orders ADD added bigint; INSERT INTO orders (id, added) VALUES (2, 7);
        INSERT INTO lines VALUES (1, 1, 0.1, '\x00ff'), (1, 2, NULL, NULL); DELETE FROM lines WHERE line = 2",
    );
    wait_until("the changes are sent", || {
        topics.each_ref().map(Topic::size) == [11, 4]
    });
    drop(connector);
    let settings = format!(
        "topics.regex={prefix}[.]public[.].*
insert.mode=upsert
primary.key.mode=record_key
delete.enabled=true
field.exclude.list=secret"
    );
    assert_same_tables(&world, &topics.each_ref(), &settings, 5);
}

#[test]
#[ignore = "starts Kafka Connect"]
fn the_real_sink_and_its_pipeline_make_equal_tables_of_plain_records() {
    let world = World::new(1);
    let amount = json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2", "connect.decimal.precision": "9" } });
    let record = |id: i64| {
        with_schema(&[
            ("id", json!("int64"), json!(id)),
            ("amt", amount.clone(), json!("4021")),
        ])
    };
    world.topic.send([1, 2, 2].map(record));
    let settings = format!(
        "topics={}
collection.name.format=payments
transforms=rename,mark
transforms.rename.type=org.apache.kafka.connect.transforms.ReplaceField$Value
transforms.rename.renames=amt:amount
transforms.mark.type=org.apache.kafka.connect.transforms.InsertField$Value
transforms.mark.offset.field=at
transforms.mark.static.field=via
transforms.mark.static.value=kafka",
        world.topic.name
    );
    assert_same_tables(&world, &[&world.topic], &settings, 3);
}

#[test]
fn each_form_of_a_configuration_gives_the_same_pipeline_and_it_runs() {
    let world = World::new(1);
    let topic = &world.topic.name;
    let class = "io.confluent.connect.jdbc.JdbcSinkConnector";
    let settings = json!({
        "topics": topic, "table.name.format": "total", "insert.mode": "upsert", "pk.mode": "record_key", "pk.fields": "key",
        "delete.enabled": true, "key.converter": "org.apache.kafka.connect.converters.IntegerConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    });
    let mut flat = settings.clone();
    flat["connector.class"] = class.into();
    let line = |(name, value): (&String, &serde_json::Value)| {
        format!("{name} = {}\r\n", value.to_string().trim_matches('"'))
    };
    let properties: String = flat.as_object().unwrap().iter().map(line).collect();
    let files = [
        convert(
            &world,
            "rest.json",
            &format!("{:#}", json!({ "name": topic, "config": flat })).replace("  ", "\t"),
        ),
        convert(
            &world,
            "sink.properties",
            &format!("\u{feff}# The sink\r\nname: {topic}\r\n{properties}"),
        ),
        convert(
            &world,
            "strimzi.yaml",
            &format!("metadata:\n  name: {topic}\nspec:\n  class: {class}\n  config: {settings}"),
        ),
    ];
    let texts = files
        .each_ref()
        .map(|file| std::fs::read_to_string(file).unwrap());
    assert_eq!([&texts[1], &texts[2]], [&texts[0]; 2]);

    let record = |key: i32, amount: Option<i64>| {
        let value = amount.map(|amount| with_schema(&[("amount", json!("int64"), json!(amount))]));
        json!({ "key": { "hex": hex::encode(key.to_be_bytes()) }, "value": value })
    };
    world.replay(&[
        record(1, Some(5)),
        record(2, Some(6)),
        record(1, None),
        record(2, Some(7)),
    ]);
    assert_eq!(drain(&world, &files[0]), [4, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE total"), ["2|7"]);

    let of_source =
        world.write_text("connector.class: io.debezium.connector.postgresql.PostgresConnector");
    run(&["init", "unwritten.yaml", "--from-connector", &of_source])
        .assert_fails(2, &["no JDBC sink"]);
}
