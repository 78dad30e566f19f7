//! Backfills and rebuilds keep the order in which events came, also for those that were ignored or retried.

use serde_json::{Value, json};

use crate::world::{Pipeline, World, run};

/// Wants only the type A, so that others are ignored.
const EARLIER: &str = "
  - { name: earlier, types: [A], values: { key: $.key, amount: { from: $.amount, merge: sum } }, key: [key], upsert: total }";
const RANKED: &str = "
  - { name: keep, values: { key: $.key, version: $.version, amount: $.amount }, key: [key], newest_by: [version], upsert: state }";
const UNRANKED: &str = "
  - { name: keep, values: { key: $.key, amount: $.amount }, key: [key], upsert: state }";
const REFUSE_ONE: &str = "ALTER TABLE state ADD CONSTRAINT cause CHECK (amount <> 1)";
const ALLOW_ONE: &str = "ALTER TABLE state DROP CONSTRAINT cause";
const AMOUNT: &str = "SELECT amount FROM state";

/// All have one key and one rank, so only their order decides.
fn event(kind: &str, amount: i64) -> Value {
    json!({ "id": amount, "type": kind, "key": 1, "version": 1, "amount": amount })
}

fn pipeline(world: &World, handlers: &str) -> Pipeline {
    Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(handlers)
    }
}

fn off_at_first(handler: &str) -> String {
    let handler = handler.replace("upsert:", "starts: after_backfill, upsert:");
    format!("{EARLIER}{handler}")
}

#[track_caller]
fn assert_equals_its_events(world: &World, pipeline: &Pipeline) {
    let arguments = ["--handler", "keep", "--any-order", "--dry-run"];
    world.command(&["rebuild"], pipeline, &arguments).json();
}

#[test]
#[ignore = "slow"]
fn a_retry_that_has_lost_loses_in_a_rebuild_too() {
    for handler in [RANKED, UNRANKED] {
        let world = World::new(1);
        let pipeline = pipeline(&world, handler);
        world.db.run(REFUSE_ONE);
        world.send(&[event("A", 1), event("A", 2)]);
        world.drain(&pipeline);
        world.db.run(ALLOW_ONE);
        world
            .command(&["failures", "retry"], &pipeline, &["--all"])
            .json();
        assert_eq!(world.db.number(AMOUNT), 2);
        assert_equals_its_events(&world, &pipeline);
    }
}

#[test]
#[ignore = "slow"]
fn a_backfilled_event_keeps_its_place_in_a_rebuild() {
    for handler in [RANKED, UNRANKED] {
        let world = World::new(1);
        world.send(&[event("B", 1), event("A", 2)]);
        world.drain(&pipeline(&world, EARLIER));
        let pipeline = pipeline(&world, &off_at_first(handler));
        world.drain(&pipeline);
        world
            .command(&["backfill"], &pipeline, &["--handler", "keep", "--yes"])
            .json();
        assert_eq!(world.db.number(AMOUNT), 2);
        assert_equals_its_events(&world, &pipeline);
    }
}

#[test]
#[ignore = "slow"]
fn an_ignored_event_keeps_its_place_after_another_handler_has_applied_it() {
    let counter = "
  - { name: count, values: { key: { const: 9 }, amount: { const: 1, merge: sum } }, key: [key], upsert: total }";
    let numbered = "id: $.id, type: $.type, entity: $.key, sequence: $.amount";
    for (envelope, order, is_redelivered) in [
        ("id: $.id, type: $.type", "", false),
        (numbered, "order: sequence,", false),
        (numbered, "order: sequence,", true),
    ] {
        let world = World::new(1);
        let file = |handlers: &str| {
            world.write_rest(&format!(
                "sources: [{{ name: in, {order} kafka: {{ topics: [TOPIC] }}, event: {{ {envelope} }} }}]\nhandlers:{handlers}"
            ))
        };
        let drain = |file: &str| run(&["run", file, "--until-idle", "--json"]).json();
        world.send(&[event("B", 1), event("A", 2)]);
        drain(&file(EARLIER));
        let later = file(&format!("{}{counter}", off_at_first(UNRANKED)));
        if is_redelivered {
            world.send(&[event("B", 1)]);
        }
        drain(&later);
        let backfill =
            |handler| run(&["backfill", &later, "--handler", handler, "--yes", "--json"]).json();
        backfill("count");
        assert_eq!(backfill("keep")[0]["applied"], 2, "{envelope}");
        assert_eq!(world.db.number(AMOUNT), 2, "{envelope}");
        assert_eq!(world.db.number("SELECT amount FROM total WHERE key = 9"), 2);
    }
}

#[test]
fn an_ignored_event_never_overwrites_what_a_handler_has_had_live() {
    let world = World::new(1);
    world.send(&[event("B", 1)]);
    world.drain(&pipeline(&world, EARLIER));
    world.send(&[event("A", 2)]);
    let backfill = |handlers: &str| {
        let pipeline = pipeline(&world, handlers);
        world.drain(&pipeline);
        world.command(&["backfill"], &pipeline, &["--handler", "keep", "--yes"])
    };
    backfill(&format!("{EARLIER}{UNRANKED}")).assert_fails(2, &["start over"]);
    backfill(&off_at_first(UNRANKED)).assert_fails(1, &["start over"]);
    assert_eq!(world.db.number(AMOUNT), 2);
}

#[test]
#[ignore = "slow"]
fn an_event_that_fails_in_a_backfill_yields_to_later_ones() {
    for kinds in [["A", "A"], ["A", "B"], ["B", "A"], ["B", "B"]] {
        let world = World::new(1);
        world.db.run(REFUSE_ONE);
        world.send(&[event(kinds[0], 1), event(kinds[1], 2)]);
        world.drain(&pipeline(&world, EARLIER));
        let pipeline = pipeline(&world, &off_at_first(UNRANKED));
        world.drain(&pipeline);
        world
            .command(&["backfill"], &pipeline, &["--handler", "keep", "--yes"])
            .assert_fails(1, &["1 events have failed"]);
        world.db.run(ALLOW_ONE);
        world
            .command(&["failures", "retry"], &pipeline, &["--all"])
            .json();
        assert_eq!(world.db.number(AMOUNT), 2, "{kinds:?}");
    }
}

#[test]
fn what_was_ignored_of_a_file_comes_before_later_files() {
    let world = World::new(1);
    let source = "sources: [{ name: in, files: {}, event: { id: $.id, type: $.type } }]";
    let before = world.write_rest(&format!("{source}\nhandlers:{EARLIER}"));
    let after = world.write_rest(&format!("{source}\nhandlers:{}", off_at_first(UNRANKED)));
    let mut backfill = vec!["backfill", &after, "--handler", "keep", "--yes", "--json"];
    let files = [
        &[event("B", 1)][..],
        &[event("A", 2), event("B", 3)],
        &[event("A", 4)],
    ]
    .map(|events| world.save(events));
    for file in &files {
        run(&["ingest", &before, file, "--json"]).json();
        backfill.extend(["--file", file]);
    }
    assert_eq!(run(&backfill).json()[0]["applied"], 4);
    assert_eq!(world.db.number(AMOUNT), 4);
}

#[test]
#[ignore = "slow"]
fn a_type_that_is_added_after_a_rebuild_needs_another() {
    let world = World::new(1);
    let [narrow, wide] =
        ["[A]", "[A, B]"].map(|types| pipeline(&world, &EARLIER.replace("[A]", types)));
    let job =
        |command, pipeline| world.command(&[command], pipeline, &["--handler", "earlier", "--yes"]);
    world.send(&[event("A", 1), event("B", 2)]);
    world.drain(&wide);
    job("rebuild", &narrow).json();
    world.send(&[event("B", 4)]);
    world.drain(&narrow);
    assert_eq!(world.total(), 1);

    job("backfill", &wide).assert_fails(
        1,
        &["was rebuilt when it wanted other events", "rebuild FILE"],
    );
    job("rebuild", &wide).json();
    job("backfill", &wide).json();
    assert_eq!(world.total(), 7);
}
