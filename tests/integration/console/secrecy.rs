//! A viewer sees no payload, and no one sees a masked value.

use serde_json::{Value, json};

use super::{AUTH, Console, decisions};
use crate::world::{Pipeline, World, run};

const PERSON: &str = "CREATE TABLE person (id text PRIMARY KEY, version int, age int CHECK (age > 0), note text, pin int, whole jsonb)";
const HANDLER: &str = "
  - name: keep
    values: { id: $.person, version: $.version, age: $.age, note: $.note, pin: $.card.pin, whole: $ }
    key: [id]
    newest_by: [version]
    upsert: person";
const PIN: &str = "731954";
const NOTE: &str = "confidential";
const TOKEN: &str = "in-a-header";

fn event(id: &str, age: Value) -> Value {
    json!({ "id": id, "person": "p-1", "version": 1, "age": age, "note": NOTE, "card": { "pin": PIN } })
}

/// Failures 1 to 3: Postgres quotes the row of the first. Job 1 has compared a row that differs in every column.
fn scene(mask: &str) -> (World, Console) {
    let world = World::new(1);
    world.db.run(PERSON);
    let pipeline = Pipeline {
        event: "id: $.id, entity: $.person",
        settings: AUTH
            .replace("console: {", &format!("console: {{ {mask}"))
            .leak(),
        ..world.pipeline(HANDLER)
    };
    let cut_off = event("cut", 1.into()).to_string().replace("}}", "");
    let bodies = [
        event("a", (-1).into()).to_string(),
        event("b", "old".into()).to_string(),
        cut_off,
        event("good", 30.into()).to_string(),
    ];
    let header = rdkafka::message::Header {
        key: "token",
        value: Some(TOKEN),
    };
    world.topic.send_records(bodies.iter().map(|body| {
        let headers = rdkafka::message::OwnedHeaders::new().insert(header.clone());
        world
            .topic
            .record(0)
            .payload(body.as_bytes())
            .headers(headers)
    }));
    world.drain(&pipeline);
    world
        .db
        .run("UPDATE person SET age = 1, note = NULL, pin = NULL, whole = NULL");
    let console = Console::start(&world, &pipeline);
    let started = console
        .post("admin", "rebuild", json!({ "handlers": ["keep"] }))
        .json();
    console.wait_for_job(&started, "done");
    (world, console)
}

/// All that this role can get, on pages and from the API.
fn everything(console: &Console, role: &str) -> String {
    let mut seen = String::new();
    for root in ["/api/v1/pipelines/test", "/p/test"] {
        for path in [
            "failures",
            "failures/1",
            "failures/2",
            "failures/3",
            "search?q=p-1",
            "search?q=a",
            "search?q=good",
            "jobs",
            "jobs/1",
            "picture",
        ] {
            let answer = console.get(role, &format!("{root}/{path}"));
            assert_eq!(answer.status, 200, "{path}: {}", answer.body);
            seen += &answer.body;
        }
    }
    for path in [
        "health",
        "causes",
        "decisions",
        "failures/1/payload",
        "failures/3/payload",
    ] {
        seen += &console.get(role, path).body;
    }
    for ids in [json!([1]), json!([1, 2, 3])] {
        seen += &console
            .post(
                role,
                "failures/retry",
                json!({ "ids": ids, "dry_run": true }),
            )
            .body;
    }
    seen
}

fn finds(console: &Console, role: &str, text: &str) -> usize {
    console.get(role, &format!("failures?q={text}")).json()["items"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
fn a_viewer_sees_nothing_of_a_payload_and_an_operators_looks_are_recorded() {
    let (world, console) = scene("");
    let before = decisions(&world).len();
    let seen = everything(&console, "viewer");
    assert!(
        [PIN, NOTE, TOKEN].iter().all(|value| !seen.contains(value)),
        "{seen}"
    );
    assert!(seen.contains("A constraint refuses it: person_age_check"));
    assert_eq!(
        (
            finds(&console, "viewer", NOTE),
            finds(&console, "operator", NOTE)
        ),
        (0, 1)
    );
    assert_eq!(decisions(&world).len(), before);

    let shown = console.get("operator", "failures/1").json();
    let [start, end] =
        [0, 1].map(|side| shown["payload"]["marked"][0][side].as_u64().unwrap() as usize);
    assert_eq!(
        &shown["payload"]["text"].as_str().unwrap()[start..end],
        "-1"
    );
    assert_eq!(
        decisions(&world)[before..],
        ["support|looked at the payload of failure 1"]
    );
    let seen = everything(&console, "operator");
    assert!([PIN, NOTE, TOKEN].iter().all(|value| seen.contains(value)));
    assert!(!console.process.log().contains(NOTE));
}

#[test]
#[ignore = "slow"]
fn no_one_sees_or_finds_a_masked_value_and_it_survives_a_correction() {
    let (world, console) = scene("mask: [$.card.pin, header.token],");
    let seen = everything(&console, "admin");
    assert!(!seen.contains(PIN) && !seen.contains(TOKEN), "{seen}");
    assert!(seen.contains(NOTE) && seen.contains("age ($.age) cannot be integer"));
    assert_eq!(
        (
            finds(&console, "admin", PIN),
            finds(&console, "admin", "P-1")
        ),
        (0, 2)
    );

    let shown = console.get("operator", "failures/2").json();
    let text = shown["payload"]["text"]
        .as_str()
        .unwrap()
        .replace("\"version\": 1", "\"version\": 2");
    let correct = |text: String, dry_run: bool| {
        console.post(
            "operator",
            "failures/2/correct",
            json!({ "payload": text, "dry_run": dry_run }),
        )
    };
    correct(text.replace(NOTE, "«masked 1»"), true).assert_problem(400, "moved or copied");
    let refused = correct(text.replace("\"old\"", "-5"), true);
    assert!(refused.json()["counts"]["failed"] == 1 && !refused.body.contains(PIN));

    let preview = correct(text.replace("\"old\"", "41"), true).json();
    let row = json!({ "id": "p-1", "version": "2", "age": "41", "note": NOTE, "pin": "«masked»", "whole": "«masked»" });
    assert_eq!(preview["steps"][0]["rows"], json!([row]));
    assert_eq!(world.db.rows("SELECT age, pin FROM person"), ["1|NULL"]);
    assert_eq!(
        correct(text.replace("\"old\"", "41"), false).json()["counts"],
        json!({ "applied": 1 })
    );
    assert_eq!(
        world.db.rows("SELECT age, pin FROM person"),
        [format!("41|{PIN}")]
    );
    assert!(decisions(&world).contains(&"support|corrected failure 2".to_owned()));
    assert!(!console.get("admin", "failures/2").body.contains(PIN));
}

#[test]
fn erasing_an_entity_also_takes_what_jobs_quote() {
    let (world, console) = scene("");
    let preview = console
        .post(
            "admin",
            "erase",
            json!({ "entity": "p-1", "dry_run": true }),
        )
        .json();
    assert!(
        preview["summary"]
            .as_str()
            .unwrap()
            .contains("3 stored events"),
        "{preview}"
    );
    assert!(console.get("admin", "jobs/1").body.contains(NOTE));
    console
        .post("admin", "erase", json!({ "entity": "p-1" }))
        .json();
    assert!(!everything(&console, "admin").contains(NOTE));
    assert!(!world.ledger().concat().contains(NOTE));
}

#[test]
fn bad_settings_are_refused_with_their_line() {
    let world = World::new(1);
    let oidc = "auth: { oidc: { issuer: 'https://login.example', client_id: a, client_secret: b, roles: { admin: [c] } } }";
    for (settings, cause) in [
        ("mask: [$.id]".to_owned(), "$.id cannot be masked: it is under the `event` of `main`"),
        ("mask: [kafka.offset]".to_owned(), "kafka.offset cannot be masked"),
        ("auth: {}".to_owned(), "lacks the key `tokens`"),
        ("auth: { tokens: [{ name: a, role: root, token: t }] }".to_owned(), "`role` cannot be `root`"),
        ("auth: { tokens: [{ name: a, role: admin, token: t }, { name: b, role: viewer, token: t }] }".to_owned(), "the same token"),
        (oidc.to_owned(), "lacks the key `url`"),
        (format!("url: 'https://a.example/path', {oidc}"), "under a path"),
        (format!("url: 'https://a.example', {}", oidc.replace("https", "http")), "over plain HTTP"),
    ] {
        let file = world.write(&Pipeline {
            settings: format!("console: {{ {settings} }}").leak(),
            ..world.pipeline(HANDLER)
        });
        run(&["console", &file]).assert_fails(2, &[".yaml:11: ", cause]);
    }
}
