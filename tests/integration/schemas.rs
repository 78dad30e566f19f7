//! Values that only their schema explains.

use openssl::base64::encode_block;
use serde_json::{Value, json};

use crate::connectors::drain;
use crate::support::endpoint::Endpoint;
use crate::world::{World, column, run};

type Encode = fn(&[u8]) -> Vec<u8>;

/// Connect's JSON. Each field has its name, its schema or the name of its type, and its value.
pub fn with_schema(fields: &[(&str, Value, Value)]) -> String {
    let schema = |(name, of_type, _): &(&str, Value, Value)| {
        let mut schema = if of_type.is_string() {
            json!({ "type": of_type })
        } else {
            of_type.clone()
        };
        schema["field"] = json!(name);
        schema
    };
    let schemas: Vec<Value> = fields.iter().map(schema).collect();
    let payload: Vec<String> = fields
        .iter()
        .map(|(name, _, value)| format!("{}:{value}", json!(name)))
        .collect();
    let schema = json!({ "type": "struct", "fields": schemas });
    format!(
        r#"{{"schema":{schema},"payload":{{{}}}}}"#,
        payload.join(",")
    )
}

pub fn messages(file: &str) -> Vec<String> {
    let failures = run(&["failures", "list", file, "--json"]).json();
    column(&failures, "message")
        .into_iter()
        .map(String::from)
        .collect()
}

/// It has one schema, whatever is asked for.
fn registry(kind: &str, schema: String) -> Endpoint {
    let answer = json!({ "schemaType": kind, "schema": schema });
    Endpoint::new(move |_| Some(format!("200 OK\r\n\r\n{answer}")))
}

fn framed(data: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, 1], data].concat()
}

fn file(world: &World, source: &str, handler: &str, registry: Option<&Endpoint>) -> String {
    let registry = registry.map(|own| format!("registry: {{ url: '{}' }}", own.url));
    world.write_rest(&format!(
        "sources: [{{ name: main, kafka: {{ topics: [TOPIC] }}, {source} }}]\nhandlers: [{handler}]\n{}",
        registry.unwrap_or_default()
    ))
}

#[test]
fn connects_logical_types_are_read_by_their_schema_under_payload_too() {
    let named = |of_type, name: &str| {
        let parameters = if name.ends_with("Bits") {
            json!({ "length": "12" })
        } else {
            json!({ "scale": "2" })
        };
        json!({ "type": of_type, "name": name, "parameters": parameters })
    };
    let connects =
        |of_type, name: &str| named(of_type, &format!("org.apache.kafka.connect.data.{name}"));
    let debeziums = |of_type, name: &str| named(of_type, &format!("io.debezium.{name}"));
    let decimals = json!({ "type": "array", "items": connects("bytes", "Decimal") });
    let noon = "2026-05-21 12:00:00";
    let cases = [
        (
            connects("bytes", "Decimal"),
            json!("4021"),
            "numeric",
            "-18806.51",
        ),
        (
            connects("bytes", "Decimal"),
            json!("4021"),
            "text",
            "-18806.51",
        ),
        (decimals, json!(["AQ==", null]), "numeric[]", "{0.01,NULL}"),
        (
            connects("int32", "Date"),
            json!(20594),
            "date",
            "2026-05-21",
        ),
        (connects("int32", "Time"), json!(1500), "time", "00:00:01.5"),
        (
            connects("int64", "Timestamp"),
            json!(1_779_364_800_000i64),
            "timestamp",
            noon,
        ),
        (
            debeziums("int64", "time.MicroTimestamp"),
            json!(1_779_364_800_000_000i64),
            "timestamp",
            noon,
        ),
        (
            debeziums("int64", "time.NanoTime"),
            json!(1_500_000_000),
            "time",
            "00:00:01.5",
        ),
        (
            debeziums("string", "time.IsoDate"),
            json!("2031-03-09Z"),
            "date",
            "2031-03-09",
        ),
        (
            debeziums("bytes", "data.Bits"),
            json!("gwI="),
            "bit(12)",
            "001010000011",
        ),
        (
            debeziums("struct", "data.VariableScaleDecimal"),
            json!({ "scale": 1, "value": "/w==" }),
            "numeric",
            "-0.1",
        ),
        (
            json!("bytes"),
            json!(encode_block(b"blue:1")),
            "tsvector",
            "'blue':1",
        ),
        (json!("bytes"), json!("AP8="), "bytea", r"\x00ff"),
    ];
    let names: Vec<String> = (0..cases.len()).map(|place| format!("c{place}")).collect();
    let each = || names.iter().zip(&cases);
    let mut fields: Vec<_> = each()
        .map(|(name, case)| (&**name, case.0.clone(), case.1.clone()))
        .collect();
    fields.push(("id", json!("int32"), json!(1)));
    let columns: String = each()
        .map(|(name, case)| format!("{name} {}, ", case.2))
        .collect();
    let selected: String = fields
        .iter()
        .map(|(name, ..)| format!("{name}: $.payload.{name}, "))
        .collect();
    for (format, values) in [
        ("connect_json", "columns: all".into()),
        ("json", format!("values: {{ {selected} }}")),
    ] {
        let world = World::new(1);
        world
            .db
            .run(&format!("CREATE TABLE t ({columns} id int PRIMARY KEY)"));
        world
            .topic
            .send([with_schema(&fields), with_schema(&fields)]);
        let source = format!("format: {format}, event: {{ id: position }}");
        let file = file(
            &world,
            &source,
            &format!("{{ name: t, {values}, key: [id], upsert: t }}"),
            None,
        );
        assert_eq!(drain(&file)[0], 2, "{format}: {:?}", messages(&file));
        assert_eq!(
            world.db.rows("TABLE t"),
            [cases.each_ref().map(|case| case.3).join("|") + "|1"]
        );
    }
}

#[test]
#[ignore = "slow"]
fn bytes_never_pass_for_text_in_any_format() {
    let avro =
        json!({ "type": "record", "name": "Row", "fields": [{ "name": "note", "type": "bytes" }] });
    let json_schema =
        json!({ "properties": { "note": { "type": "string", "connect.type": "bytes" } } });
    let protobuf = r#"syntax = "proto3"; message Row { bytes note = 1; }"#;
    let encodings: [(_, _, Encode); 4] = [
        ("avro", registry("AVRO", avro.to_string()), |two| {
            framed(&[&[4], two].concat())
        }),
        ("protobuf", registry("PROTOBUF", protobuf.into()), |two| {
            framed(&[&[0, 10, 2], two].concat())
        }),
        (
            "json_schema",
            registry("JSON", json_schema.to_string()),
            |two| framed(json!({ "note": encode_block(two) }).to_string().as_bytes()),
        ),
        ("connect_json", Endpoint::closed(), |two| {
            with_schema(&[("note", json!("bytes"), json!(encode_block(two)))]).into()
        }),
    ];
    for (format, registry, encode) in encodings {
        let world = World::new(1);
        world.db.run("CREATE TABLE t (note text)");
        world
            .topic
            .send([encode("é".as_bytes()), encode(b"\xff\0")]);
        let source = format!("format: {format}, event: {{ id: position }}");
        let handler = "{ name: t, values: { note: { from: $.note } }, insert: t }";
        let plain = file(&world, &source, handler, Some(&registry));
        assert_eq!(drain(&plain), [1, 0, 0, 0, 1], "{format}");
        let fix = messages(&plain)[0]
            .split('`')
            .rfind(|part| part.starts_with("as: "))
            .unwrap()
            .to_owned();
        let fixed = handler.replace("$.note", &format!("$.note, {fix}"));
        run(&[
            "failures",
            "retry",
            &file(&world, &source, &fixed, Some(&registry)),
            "--all",
            "--json",
        ])
        .json();
        assert_eq!(
            world
                .db
                .rows(r#"SELECT note FROM t ORDER BY note COLLATE "C""#),
            ["/wA=", "é"]
        );
    }
}

#[test]
fn an_avro_unions_branch_is_the_events_type_and_part_of_its_content() {
    let fields = ["id", "key", "amount"].map(|name| json!({ "name": name, "type": "int" }));
    let record =
        |name| json!({ "type": "record", "name": name, "namespace": "shop", "fields": fields });
    let registry = registry(
        "AVRO",
        json!([record("Stocked"), record("Sold")]).to_string(),
    );
    let world = World::new(1);
    let events = [[0, 1, 9, 40], [1, 2, 9, 15], [0, 2, 9, 15], [1, 2, 9, 15]];
    world
        .topic
        .send(events.map(|numbers| framed(&numbers.map(|number| 2 * number))));
    let handler = |name: &str, sign| {
        format!(
            "{{ name: {name}, types: [shop.{name}], values: {{ key: $.key, amount: $.amount }},
                sql: 'INSERT INTO total AS t VALUES (:key, {sign}:amount::int) ON CONFLICT (key) DO UPDATE SET amount = t.amount + excluded.amount' }}"
        )
    };
    let handlers = [handler("Stocked", '+'), handler("Sold", '-')].join(", ");
    let file = file(
        &world,
        "format: avro, event: { id: $.id }",
        &handlers,
        Some(&registry),
    );
    assert_eq!((drain(&file), world.total()), ([2, 1, 1, 0, 0], 25));
}

#[test]
fn a_binary_key_is_never_read_as_another_number_and_its_advice_holds() {
    let world = World::new(1);
    let keys = [55i64, 70001, -2]
        .map(|key| json!({ "key": { "hex": hex::encode(key.to_be_bytes()) }, "value": "{}" }));
    world.replay(&keys);
    let handler =
        "{ name: t, values: { key: key, amount: { const: 1 } }, key: [key], upsert: total }";
    let plain = file(&world, "event: { id: position }", handler, None);
    assert_eq!(drain(&plain), [0, 0, 0, 0, 3]);
    let fix = messages(&plain)[0]
        .split('`')
        .rfind(|part| part.starts_with("key_format"))
        .unwrap()
        .to_owned();
    let fixed = file(
        &world,
        &format!("event: {{ id: position }}, {fix}"),
        handler,
        None,
    );
    run(&["failures", "retry", &fixed, "--all", "--json"]).json();
    assert_eq!(
        world.db.rows("SELECT key FROM total ORDER BY 1"),
        ["-2", "55", "70001"]
    );
}

#[test]
fn mongodbs_document_is_the_row_and_its_latest_change_stays() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE item (_id text PRIMARY KEY, n bigint, note text)");
    let change = |op: &str, id: &str, (millis, ord): (i64, i64), mut fields: Value| {
        let key = json!({ "id": json!({ "$oid": id }).to_string() });
        fields["_id"] = json!({ "$oid": id });
        let source = json!({ "connector": "mongodb", "db": "shop", "collection": "item", "ts_ms": millis, "ord": ord });
        let value =
            json!({ "op": op, "after": (op != "d").then(|| fields.to_string()), "source": source });
        json!({ "key": key.to_string(), "value": value.to_string() })
    };
    let latest = change(
        "u",
        "a",
        (2000, 1),
        json!({ "n": { "$numberLong": "9007199254740993" } }),
    );
    world.replay(&[
        change("c", "a", (1000, 1), json!({ "n": 1, "note": "gone later" })),
        latest.clone(),
        change("u", "a", (1000, 2), json!({ "n": 2, "note": "late" })),
        latest,
        change("c", "b", (2000, 1), json!({ "n": 1 })),
        change("d", "b", (2000, 2), json!({})),
    ]);
    let file = file(
        &world,
        "format: debezium",
        "{ name: all, columns: all, upsert: public.* }",
        None,
    );
    assert_eq!(drain(&file), [5, 1, 0, 0, 0], "{:?}", messages(&file));
    assert_eq!(world.db.rows("TABLE item"), ["a|9007199254740993|NULL"]);
}
