//! A case sees what a running pipeline would do.

use super::{Project, assert_says};
use crate::world::{ADD, KEEP};

#[test]
fn a_repeat_applies_once_and_failures_are_parked_one_by_one() {
    Project::new("", &format!("{ADD}{KEEP}")).passes(
        "- name: n
  events:
    - body: { id: a, key: 1, version: 1, amount: 5 }
    - body: { id: a, key: 1, version: 1, amount: 5 }
    - body: { id: b, key: 2, version: 1, amount: -1 }
    - body: '{ cut'
  expect: [{ query: TABLE total, rows: [[1, 5]] }]
  failures: [undecodable, constraint]",
    );
}

const FAMILY: &str = "
  - { name: node, values: { id: $.id, parent: $.parent }, key: [id], upsert: node }";

#[test]
fn children_wait_for_their_parents_whenever_the_key_is_checked() {
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let tables =
            format!("CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node {timing})");
        Project::new(&tables, FAMILY).passes(
            "- name: a chain
  events: [{ body: { id: 3, parent: 2 } }, { body: { id: 2, parent: 1 } }, { body: { id: 1, parent: null } }]
  expect: [{ query: SELECT id FROM node, rows: [[1], [2], [3]] }]
- name: an orphan
  events: [{ body: { id: 2, parent: 9 } }, { body: { id: 1, parent: null } }]
  expect: [{ query: SELECT id FROM node, rows: [[1]] }]
  failures: [missing_parent]",
        );
    }
}

#[test]
fn each_transaction_defers_its_constraints_and_ends_its_settings() {
    let project = Project::new(
        "CREATE TABLE child (id int REFERENCES total DEFERRABLE INITIALLY DEFERRED, mark text)",
        "
  - name: backwards
    values: { id: { from: $.id, type: int } }
    sql:
      - INSERT INTO child VALUES (:id, nullif(current_setting('app.mark', true), ''))
      - INSERT INTO total VALUES (:id, length(set_config('app.mark', 'set', true)))",
    );
    project.passes(
        "- name: n
  given: INSERT INTO child VALUES (0); INSERT INTO total VALUES (0, 0)
  events: [{ body: { id: 1 } }, { body: { id: 2 } }]
  expect: [{ query: TABLE child, rows: [[0, null], [1, null], [2, null]] }]
  order: as_written",
    );
}

const LOG: &str = "CREATE TABLE log (account int PRIMARY KEY, seen text CHECK (seen !~ 'x'))";
const APPEND: &str = "
  - name: append
    values: { account: $.account, mark: $.id }
    sql: INSERT INTO log AS l VALUES (:account, :mark) ON CONFLICT (account) DO UPDATE SET seen = l.seen || excluded.seen";

#[test]
fn numbered_events_are_held_until_their_turn() {
    let sources = "[{ name: main, kafka: { topics: [main] }, order: sequence, event: { id: $.id, entity: $.account, sequence: $.n } }]";
    Project::with_sources(LOG, sources, APPEND).passes(
        "- name: all come
  events:
    - body: { id: c, account: 1, n: 3 }
    - body: { id: a, account: 1, n: 1 }
    - body: { id: d, account: 1, n: 4 }
    - body: { id: b, account: 1, n: 2 }
  expect: [{ query: TABLE log, rows: [[1, abcd]] }]
  held: 0
- name: one is missing
  events: [{ body: { id: c, account: 1, n: 3 } }, { body: { id: a, account: 1, n: 1 } }]
  expect: [{ query: TABLE log, rows: [[1, a]] }]
  held: 1
- name: one fails
  events: [{ body: { id: c, account: 1, n: 3 } }, { body: { id: x, account: 1, n: 2 } }, { body: { id: a, account: 1, n: 1 } }]
  expect: [{ query: TABLE log, rows: [[1, a]] }]
  failures: [constraint]
  held: 1",
    );
}

#[test]
fn under_arrival_order_a_failure_holds_only_its_entity() {
    let sources = "[{ name: main, kafka: { topics: [main] }, order: arrival, event: { id: $.id, entity: $.account } }]";
    Project::with_sources(LOG, sources, APPEND).passes(
        "- name: n
  events: [{ body: { id: x, account: 1 } }, { body: { id: a, account: 1 } }, { body: { id: b, account: 2 } }]
  expect: [{ query: TABLE log, rows: [[2, b]] }]
  failures: 1
  held: 1
  order: as_written",
    );
}

#[test]
fn what_would_pause_the_pipeline_fails_the_case() {
    let project = Project::new(
        "CREATE FUNCTION broken() RETURNS void LANGUAGE plpgsql AS 'BEGIN DELETE FROM nowhere; END'",
        "\n  - { name: call, sql: SELECT broken() }",
    );
    let reports = project.fails("- { name: n, events: [{ body: { id: 1 } }] }");
    assert_says(&reports[0]["error"].to_string(), &["would pause", "42P01"]);
}
