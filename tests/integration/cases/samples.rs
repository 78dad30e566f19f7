//! `check --sample` and `init`, which share a case's events.

use serde_json::{Value, json};

use super::{Project, assert_passes, assert_says};
use crate::world::KEEP;

fn written(project: &Project, samples: &str) -> Vec<Value> {
    let samples = project.write("samples", samples);
    let check = [
        "check",
        &project.path("pipeline.yaml"),
        "--sample",
        &samples,
        "--json",
    ];
    let report = project.run(&check).json().remove(0);
    let samples = report["samples"].as_array().unwrap().iter();
    samples
        .map(|sample| sample["steps"][0]["rows"][0].clone())
        .collect()
}

#[test]
fn samples_take_keys_and_headers_and_need_no_broker() {
    let handlers =
        "\n  - { name: add, insert: total, values: { key: key, amount: header.amount } }";
    let project = Project::new("", handlers);
    let row = [json!({ "key": "4", "amount": "5" })];
    let yaml = "\u{feff}# One\r\n- body: { id: a }\r\n  key: 4\r\n  headers: { amount: 5 }\r\n";
    assert_eq!(written(&project, yaml), row);
    let json = r#"{"body": {"id": "a"}, "key": "4", "headers": {"amount": "5"}}"#;
    assert_eq!(written(&project, json), row);

    let file = project.path("pipeline.yaml");
    let said = project
        .run(&["check", &file, "--sample", &project.path("samples")])
        .stdout;
    assert_says(
        &said,
        &[
            "Sample 1: applied",
            "warning: no broker",
            "fits the database. ",
        ],
    );
    project
        .run(&[
            "check",
            &file,
            "--sample",
            &project.write("bad.yaml", "- body: 1\n  kye: 2"),
        ])
        .assert_fails(2, &["bad.yaml:2: ", "did you mean `key`?"]);
}

#[test]
fn a_body_that_looks_like_an_event_stays_a_body() {
    let sources = "[{ name: main, kafka: { topics: [main] }, event: { id: $.key } }]";
    let handlers = "\n  - { name: add, insert: total, values: { key: $.key, amount: $.body } }";
    let project = Project::with_sources("", sources, handlers);
    assert_eq!(
        written(&project, r#"{"key": 1, "body": 2}"#),
        [json!({ "key": "1", "amount": "2" })]
    );
}

/// Returns the text of the first case, which passes.
fn init(project: &Project, name: &str, table: &str, samples: &str) -> String {
    let file = project.path(&format!("{name}.yaml"));
    let samples = project.write("samples", samples);
    let init = [
        "init", &file, "--table", table, "--sample", &samples, "--json",
    ];
    let report = project.run(&init).json().remove(0);
    let cases = report["cases"].as_str().unwrap();
    assert_passes(&project.run(&["test", &file, cases]));
    std::fs::read_to_string(cases).unwrap()
}

#[test]
fn init_writes_a_first_case_that_passes() {
    let project = Project::new(
        r#"INSERT INTO state VALUES (9, 9, 9);
           CREATE TABLE "Note" (name text PRIMARY KEY, body text);
           CREATE TABLE child (child_id int PRIMARY KEY, key int REFERENCES total)"#,
        KEEP,
    );
    let samples = r#"{"EventId": 1, "Key": 2, "Version": 2, "Amount": 20}
                     {"EventId": 2, "Key": 2, "Version": 1, "Amount": 10}"#;
    let ranked = init(&project, "ranked", "state", samples);
    assert_says(
        &ranked,
        &[
            r#"- body: {"EventId": 2, "#,
            "SELECT key, version, amount FROM public.state WHERE key IN ('2')",
            "- [2, 2, 20]",
        ],
    );
    assert!(!ranked.contains("as_written"), "{ranked}");
    assert_eq!(project.db.rows("TABLE state"), ["9|9|9"]);

    let samples = r#"{"EventId": 1, "Name": "it's: #1", "Body": "\ud83d\ude00 \u0085 ${X}"}
                     {"EventId": 2, "Name": "it's: #1",
                      "Body": "\u2028\u007f"}"#;
    let unranked = init(&project, "unranked", "Note", samples);
    assert_says(&unranked, &["arrives last wins", "order: as_written"]);

    let orphan = init(
        &project,
        "orphan",
        "child",
        r#"{"EventId": 1, "ChildId": 1, "Key": 5}"#,
    );
    assert_says(&orphan, &["failures: 1", "# Event 1 fails: "]);
}

#[test]
fn init_keeps_a_case_file_that_exists() {
    let project = Project::new("", KEEP);
    let cases = project.write("new.cases.yaml", "mine");
    let samples = project.write("samples", r#"{"EventId": 1, "Key": 2}"#);
    let said = project.run(&[
        "init",
        &project.path("new.yaml"),
        "--table",
        "state",
        "--sample",
        &samples,
    ]);
    assert_eq!(said.code, Some(0));
    assert_says(&said.stdout, &["Wrote ", "No first case was written"]);
    assert_eq!(std::fs::read_to_string(cases).unwrap(), "mine");
}
