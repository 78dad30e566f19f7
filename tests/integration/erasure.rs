//! `erase`.

use serde_json::{Value, json};

use crate::support::endpoint::Endpoint;
use crate::world::{World, column, counts, run};

const TABLES: &str = "CREATE TABLE visit (person text, note text, amount int CHECK (amount >= 0));
    CREATE TABLE profile (person text PRIMARY KEY, version int, name text NOT NULL, note text)";
const EVENT: &str = "id: $.id, entity: $.person, sequence: $.n, scope: people";

/// The places where the ledger has the text, as it is or as Postgres prints bytes.
fn traces(world: &World, text: &str) -> Vec<String> {
    let mut rows = world.ledger();
    rows.retain(|row| row.contains(text) || row.contains(&hex::encode(text)));
    rows
}

/// The person is `NAME`, and each of their values starts with it.
fn visit(name: &str, n: i64, amount: i64) -> Value {
    json!({ "id": format!("{name}-{n}"), "person": name, "n": n, "amount": amount, "note": format!("{name} was here") })
}

fn write(world: &World, url: &str) -> String {
    world.write_text(&format!(
        "name: test
database: {{ url: '{}' }}
kafka: {{ brokers: '{}', group: {topic} }}
sources:
  - {{ name: topic, kafka: {{ topics: [{topic}] }}, event: {{ {EVENT} }}, order: sequence }}
  - {{ name: hooks, webhook: {{ path: /in, verify: none }}, event: {{ {EVENT} }}, order: sequence }}
handlers:
  - {{ name: visit, values: {{ person: $.person, note: $.note, amount: $.amount }}, insert: visit }}
  - {{ name: tell, values: {{ person: $.person, note: $.note }}, emit: {{ to: out, type: {{ const: Seen }}, key: person }} }}
  - name: profile
    values: {{ person: $.person, version: $.n, name: {{ from: $.name, absent: keep }}, note: $.note }}
    key: [person]
    newest_by: [version]
    ranks: per_column
    upsert: profile
destinations: [{{ name: out, http: {{ url: '{url}' }} }}]",
        world.db.url,
        world.topic.brokers,
        topic = world.topic.name
    ))
}

#[test]
#[ignore = "slow"]
fn nothing_readable_is_left_and_repeats_bring_nothing_back() {
    let world = World::new(1);
    world.db.run(TABLES);
    let endpoint = Endpoint::new(|_| Some("200".into()));
    let file = write(&world, &endpoint.url);
    let operate = |command: &[&str], arguments: &[&str]| {
        run(&[command, &[&file, "--json"], arguments].concat())
    };
    let drain = || operate(&["run"], &["--until-idle"]).json().remove(0);
    let history = |name: &str| {
        let mut events: Vec<String> = [(1, 1), (2, -1), (4, 1), (5, -1), (6, 1), (1, 2)]
            .map(|(n, amount)| visit(name, n, amount).to_string())
            .into();
        events.push(format!(r#"{{"person": "{name}", "note": "{name} was cut"#));
        events
    };
    let all = [history("annika"), history("bertil")].concat();
    world.topic.send(&all);
    drain();
    // For each: a corrected failure, a skipped number, a sent and an unsent message, and a webhook that is yet to be tried.
    for name in ["annika", "bertil"] {
        let failure = operate(
            &["failures", "list"],
            &["--entity", name, "--reason", "constraint"],
        )
        .json()[0]["id"]
            .to_string();
        operate(
            &["failures", "retry"],
            &[
                &failure,
                "--payload",
                &world.write_text(&visit(name, 2, 1).to_string()),
            ],
        )
        .json();
        operate(&["accept"], &["sequence", "--entity", name, "--yes"]).json();
        world.db.run(&format!(
            r#"INSERT INTO counterfoil.inbox (pipeline, source, topic, partition, stream, "offset", state, reason, message, attempts, headers, payload)
               VALUES ('test', 'hooks', 'hooks', -1, 1, ascii('{name}'), 'accepted', 'accepted', '', 0, '', '{}')"#,
            visit(name, 7, 1)
        ));
    }
    let of_the_other = traces(&world, "bertil");

    operate(&["erase"], &["--entity", "annika"]).assert_fails(
        2,
        &[
            "erase for ever 3 events",
            "(5 not applied)",
            "3 messages (2 not sent)",
            "--yes",
        ],
    );
    let before = world.ledger();
    operate(&["erase"], &["--entity", "annika", "--dry-run"]).json();
    assert_eq!(world.ledger(), before);
    let report = operate(&["erase"], &["--entity", "annika", "--yes"])
        .json()
        .remove(0);
    assert_eq!(report["erased"]["partial_rows"], 1);
    assert_eq!(traces(&world, "annika"), [] as [String; 0]);
    assert_eq!(traces(&world, "bertil"), of_the_other);
    assert_eq!(
        world
            .db
            .rows("SELECT kind FROM counterfoil.decision ORDER BY id DESC LIMIT 1"),
        ["erase"]
    );
    assert!(
        run(&["explain", &file, "--entity", "annika"])
            .stdout
            .contains("was erased")
    );

    world.topic.send(history("annika"));
    world.send(&[visit("annika", 7, 1)]);
    assert_eq!(counts(&drain())[..2], [0, 5]);
    assert_eq!(traces(&world, "annika"), [] as [String; 0]);
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM visit WHERE person = 'annika'"),
        3
    );
    operate(&["audit"], &[]).json();

    // Its numbers are used up, so its next event applies.
    world.send(&[visit("annika", 8, 1)]);
    assert_eq!(counts(&drain())[0], 1);
}

#[test]
fn what_may_be_anothers_is_named_and_left() {
    let world = World::new(1);
    world.db.run(TABLES);
    let endpoint = Endpoint::new(|_| Some("200".into()));
    let file = write(&world, &endpoint.url);
    world.topic.send([
        r#"{"person": 7, "note": "#,
        r#"{"person": 17, "amount": 7, "#,
        "unreadable",
        r#"{"person": 70, "#,
    ]);
    run(&["run", &file, "--until-idle", "--json"]).json();
    let report = run(&["erase", &file, "--entity", "7", "--yes", "--json"])
        .json()
        .remove(0);
    let left = run(&["failures", "list", &file, "--json"]).json();
    assert_eq!(column(&left, "reason"), ["undecodable"; 3]);
    assert_eq!(report["erased"]["payloads"], 1);
    assert_eq!(report["unattributed"]["failures"], json!([left[0]["id"]]));
    assert_eq!(
        report["unattributed"]["unreadable"],
        json!([left[1]["id"], left[2]["id"]])
    );
}
