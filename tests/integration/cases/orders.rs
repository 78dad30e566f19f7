//! `order: any`.

use serde_json::{Value, json};

use super::{Project, assert_says};
use crate::world::KEEP;

const LAST_WINS: &str = "
  - { name: last, values: { key: $.key, amount: $.amount }, key: [key], upsert: state }";

/// The events have these keys, and their numbers as amounts.
fn case(keys: &[i32], query: &str, rows: &str) -> String {
    let event = |(key, number)| {
        format!("    - body: {{ id: {number}, key: {key}, version: 1, amount: {number} }}\n")
    };
    let events: String = keys.iter().zip(1..).map(event).collect();
    format!("- name: n\n  events:\n{events}  expect: [{{ query: '{query}', rows: {rows} }}]\n")
}

fn orders(difference: &Value) -> Value {
    json!([
        difference["runs"][0]["order"],
        difference["runs"][1]["order"]
    ])
}

#[test]
fn a_difference_is_shrunk_and_comes_with_its_cure() {
    let project = Project::new("", LAST_WINS);
    let query = "SELECT amount FROM state WHERE key = 1";
    let few = case(&[2, 1, 3, 1, 4], query, "[[4]]");
    let finished = project.test(&few, &[]);
    finished.assert_fails(1, &[]);
    assert_says(
        &finished.stdout,
        &[
            "depends on the order",
            "in the order 2, 4:\n      [4]\n    in the order 4, 2:\n      [2]\n",
            r#"event 4, on line 6: {"id":4,"#,
            "because in last, the event that arrives last wins\n    cure: add `newest_by`",
        ],
    );

    let mut keys: Vec<i32> = (2..32).collect();
    keys[6] = 1;
    keys[22] = 1;
    let report = project.fails(&case(&keys, query, "[[23]]")).remove(0);
    assert_eq!(orders(&report["difference"]), json!([[7, 23], [23, 7]]));

    let report = project
        .test(&format!("{few}  order: as_written"), &["--json"])
        .json()
        .remove(0);
    assert_eq!(report["runs"], 1);
}

#[test]
fn one_order_in_a_hundred_and_twenty_is_found() {
    let project = Project::new(
        "CREATE TABLE log AS SELECT '' AS seen",
        "\n  - { name: log, values: { id: $.id }, sql: 'UPDATE log SET seen = seen || :id::text' }",
    );
    let cases = case(&[0; 5], "SELECT seen = ''24153'' FROM log", "[[false]]");
    let difference = &project.fails(&cases)[0]["difference"];
    assert_eq!(
        orders(difference),
        json!([[1, 2, 3, 4, 5], [2, 4, 1, 5, 3]])
    );
    assert_eq!(difference["varies_with"], "order");
    assert_says(&difference["because"].to_string(), &["order: sequence"]);
}

#[test]
fn equal_ranks_and_equal_ids_have_cures_of_their_own() {
    let project = Project::new("", KEEP);
    let tie = case(&[1, 1], "SELECT amount FROM state", "[[2]]");
    let conflict =
        tie.replace("id: 2", "id: 1").replace("[[2]]", "[[1]]") + "  failures: [conflict]\n";
    let reports = project.fails(&(tie + &conflict));
    assert_says(
        &reports[0]["difference"]["because"].to_string(),
        &["equal ranks", "newest_by"],
    );
    assert_says(
        &reports[1]["difference"]["because"].to_string(),
        &["one id", "as_written"],
    );
}

#[test]
fn a_result_that_depends_on_batches_is_found() {
    let project = Project::new(
        "CREATE TABLE log (size bigint)",
        "\n  - { name: sizes, values: { id: $.id }, batch_sql: 'INSERT INTO log SELECT count(*) FROM events' }",
    );
    let cases = case(&[1, 2, 3], "SELECT max(size) FROM log", "[[1]]");
    let difference = &project.fails(&cases)[0]["difference"];
    assert_eq!(difference["varies_with"], "batches");
    let [first, second] = [0, 1].map(|index| &difference["events"][index]["event"]);
    assert_eq!(difference["runs"][0]["batches"], json!([[first], [second]]));
    assert_eq!(difference["runs"][1]["batches"], json!([[first, second]]));
}

#[test]
fn a_sequences_value_is_not_blamed_on_order() {
    let project = Project::new(
        "CREATE TABLE log (id serial, key int)",
        "\n  - { name: log, values: { key: $.key }, insert: log }",
    );
    let report = project
        .fails(&case(&[1], "SELECT id FROM log", "[[1]]"))
        .remove(0);
    assert_eq!(report["difference"]["varies_with"], "chance");
}
