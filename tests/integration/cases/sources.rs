//! Every kind of source, and every format.

use super::Project;

const NOTE: &str = "CREATE TABLE note (name text PRIMARY KEY, body text)";

#[test]
fn kafka_records_have_keys_headers_topics_and_tombstones() {
    let sources =
        "[{ name: main, kafka: { topics: ['shop.*'] }, format: text, event: { id: position } }]";
    let handlers = "
  - name: note
    upsert: note
    key: [name]
    newest_by: [at]
    delete_when: tombstone
    values: { name: key, body: $, topic: kafka.topic, who: header.who, at: kafka.timestamp }";
    let table = "CREATE TABLE note (name text PRIMARY KEY, body text, topic text, who text, at timestamptz)";
    Project::with_sources(table, sources, handlers).passes(
        "- name: n
  events:
    - { key: a, body: 'one, \"two\"', topic: shop.north, headers: { who: 7 }, timestamp: 2030-01-01T00:00:00Z }
    - { key: b, body: gone, headers: { who: x } }
    - { key: b, body: null }
  expect: [{ query: TABLE note, rows: [[a, 'one, \"two\"', shop.north, 7, 2030-01-01T00:00:00Z]] }]",
    );
}

#[test]
fn each_format_is_written_as_its_json_or_its_text() {
    let sources = "
  - { name: avro, kafka: { topics: [a] }, format: avro, event: { id: key.id } }
  - { name: protobuf, kafka: { topics: [b] }, format: protobuf, event: { id: $.name } }
  - { name: schema, kafka: { topics: [c] }, format: json_schema, event: { id: $.name } }
  - { name: cloud, kafka: { topics: [d] }, format: cloudevents }
  - { name: hook, webhook: { path: /in, verify: github, secrets: ['${DATABASE_URL}'] }, event: { id: header.x-github-delivery } }
  - { name: cloud-hook, webhook: { path: /cloud, verify: none }, format: cloudevents }
  - { name: drop, files: {}, event: { id: [file.name, file.record] } }";
    let handlers =
        "\n  - { name: note, upsert: note, key: [name], values: { name: $.name, body: $.body } }";
    Project::with_sources(NOTE, sources, handlers).passes(
        "- name: n
  events:
    - { key: { id: 1 }, body: { name: a, body: x } }
    - { topic: b, body: { name: b, body: x } }
    - { source: schema, body: { name: c, body: x } }
    - { source: cloud, body: { specversion: '1.0', id: 1, source: s, type: t, data: { name: d, body: x } } }
    - { source: cloud, headers: { ce_id: 2, ce_source: s, ce_type: t }, body: { name: e, body: x } }
    - { source: hook, headers: { X-GitHub-Delivery: 1, x-github-event: push }, body: { name: f, body: x } }
    - { source: cloud-hook, headers: { Ce-Id: 3, ce-source: s, ce-type: t }, body: { name: g, body: x } }
    - { source: drop, file: april.json, body: { name: h, body: x } }
  expect: [{ query: \"SELECT string_agg(name, '' ORDER BY name) FROM note\", rows: [[abcdefgh]] }]",
    );
}

#[test]
fn bytes_may_be_written_in_hex() {
    let sources = "[{ name: main, kafka: { topics: [main] }, format: bytes, event: { id: key } }]";
    let handlers = "\n  - { name: blob, insert: blob, values: { data: $ } }";
    Project::with_sources("CREATE TABLE blob (data bytea)", sources, handlers).passes(
        r"- name: n
  events: [{ key: a, body: '\x00ff' }, { key: b, body: hi }]
  expect: [{ query: TABLE blob, rows: [['\x00ff'], ['\x6869']] }]",
    );
}

#[test]
fn csv_is_read_as_a_file_would_be() {
    let sources = "[{ name: sheet, files: {}, format: csv, event: { id: $.Item } }]";
    let handlers = "\n  - { name: price, upsert: price, key: [item], values: { item: $.Item, price: $.Price, since: $.Since } }";
    let table = "CREATE TABLE price (item text PRIMARY KEY, price numeric, since date)";
    let project = Project::with_sources(table, sources, handlers);
    project.passes(
        "- name: n
  events:
    - body: |
        item;price;since
        pen;1,50;31.01.2030
        ink;2,25;01.02.2030
        pad;3
    - body: { Item: cap, Price: 4, Since: 2030-03-01 }
  expect: [{ query: TABLE price, rows: [[pen, 1.5, 2030-01-31], [ink, 2.25, 2030-02-01], [cap, 4, 2030-03-01]] }]
  failures: [undecodable]",
    );
    project
        .test("- name: n\n  events:\n    - body: \"a,b\\n1,2\"", &[])
        .assert_fails(2, &["cases.yaml:3: this CSV text would be refused"]);
}

#[test]
fn a_mirror_follows_debeziums_changes() {
    let sources = "[{ name: db, kafka: { topics: [db.public.note] }, format: debezium }]";
    let handlers = "\n  - { name: mirror, upsert: note, columns: all }";
    let change = |name: &str, op: &str, lsn: i32, after: &str| {
        let source = format!(
            "{{ connector: postgresql, name: db, db: d, schema: public, table: note, lsn: {lsn}, txId: {lsn}, ts_ms: {lsn}, sequence: '[\"{lsn}\",\"{lsn}\"]' }}"
        );
        format!(
            "    - {{ key: {{ name: {name} }}, body: {{ op: {op}, before: null, after: {after}, source: {source} }} }}\n"
        )
    };
    let events = [
        change("a", "c", 1, "{ name: a, body: old }"),
        change("a", "u", 2, "{ name: a, body: new }"),
        change("b", "c", 3, "{ name: b, body: old }"),
        change("b", "d", 4, "null"),
    ];
    Project::with_sources(NOTE, sources, handlers).passes(&format!(
        "- name: n
  events:
{}    - {{ key: {{ name: b }}, body: null }}
  expect: [{{ query: TABLE note, rows: [[a, new]] }}]",
        events.concat()
    ));
}
