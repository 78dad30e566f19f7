//! Handlers that write the same rows, and retries that come after later events.

use serde_json::{Value, json};

use crate::world::{Pipeline, World, column, counts};

const TYPED: &str = "id: $.id, type: $.type";
const RANK: &str = "v: { from: $.v, type: int, store: false }";

fn typed(world: &World, handlers: &str) -> Pipeline {
    Pipeline {
        event: TYPED,
        settings: "retry: { backoff: { first: 1h } }",
        ..world.pipeline(handlers)
    }
}

fn numbered(events: impl IntoIterator<Item = Value>, first: usize) -> Vec<Value> {
    let with_id = |(mut event, id): (Value, usize)| {
        event["id"] = id.into();
        event
    };
    events.into_iter().zip(first..).map(with_id).collect()
}

#[test]
fn two_replaces_at_once_never_mix_their_rows() {
    let replace = |name: &str, rank: &str, newest_by: &str| {
        format!(
            "\n  - {{ name: {name}, types: [{name}], replace: line, for_each: $.lines, key: [k], {newest_by}
      values: {{ k: $.k, event: $.id, sku: item, {rank} }} }}"
        )
    };
    let unranked = replace("a", "", "").replace("[a]", "[a, b]");
    let ranked_apart = ["a", "b"]
        .map(|name| replace(name, RANK, "newest_by: [v],"))
        .concat();
    for handlers in [unranked, ranked_apart] {
        let world = World::new(2);
        world.db.run(
            "CREATE TABLE line (k int, event int, sku text, PRIMARY KEY (k, sku));
             CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END';
             CREATE TRIGGER slow BEFORE INSERT ON line FOR EACH ROW EXECUTE FUNCTION slow()",
        );
        let event = |(id, kind): (i64, &str)| json!({ "id": id, "type": kind, "k": 1, "v": 1, "lines": [format!("x{id}"), format!("y{id}")] });
        world
            .topic
            .spread([(1, "a"), (2, "b")].map(|order| event(order).to_string()));
        world.drain(&Pipeline {
            settings: "lanes: 2",
            ..typed(&world, &handlers)
        });
        assert_eq!(
            world
                .db
                .rows("SELECT count(*), count(DISTINCT event) FROM line"),
            ["2|1"]
        );
    }
}

fn permutations(events: &[Value]) -> Vec<Vec<Value>> {
    if events.is_empty() {
        return vec![Vec::new()];
    }
    let starting_with = |first: usize| {
        let rest = [&events[..first], &events[first + 1..]].concat();
        permutations(&rest)
            .into_iter()
            .map(move |tail| [vec![events[first].clone()], tail].concat())
    };
    (0..events.len()).flat_map(starting_with).collect()
}

#[test]
#[ignore = "slow"]
fn a_list_of_lines_and_a_delete_of_one_agree_in_every_order() {
    let events = [
        json!({ "type": "lines", "v": 1, "lines": [1, 2, 3] }),
        json!({ "type": "gone", "v": 2, "n": 1 }),
        json!({ "type": "lines", "v": 3, "lines": [1, 2, 3] }),
        json!({ "type": "gone", "v": 4, "n": 2 }),
    ];
    for (action, key) in [("upsert", "[k, n]"), ("replace", "[k]")] {
        for max_events in ["batch: { max_events: 1 }", ""] {
            let world = World::new(1);
            world
                .db
                .run("CREATE TABLE line (k int, n int, PRIMARY KEY (k, n))");
            let handlers = format!(
                "
  - {{ name: lines, types: [lines], for_each: $.lines, values: {{ k: $.k, n: item, {RANK} }}, key: {key}, newest_by: [v], {action}: line }}
  - {{ name: gone, types: [gone], values: {{ k: $.k, n: $.n, {RANK} }}, key: [k, n], newest_by: [v], upsert: line, delete_when: {{ event.type: gone }} }}"
            );
            let of_order = |(k, order): (usize, Vec<Value>)| {
                order.into_iter().map(move |mut event| {
                    event["k"] = k.into();
                    event
                })
            };
            world.send(&numbered(
                permutations(&events)
                    .into_iter()
                    .enumerate()
                    .flat_map(of_order),
                0,
            ));
            let pipeline = Pipeline {
                settings: max_events,
                ..typed(&world, &handlers)
            };
            world.drain(&pipeline);
            assert_eq!(
                world
                    .db
                    .rows("SELECT n, count(*) FROM line GROUP BY n ORDER BY n"),
                ["1|24", "3|24"],
                "{action}"
            );
            assert_eq!(world.warnings(&pipeline), "");
        }
    }
}

#[test]
fn check_and_status_warn_where_ranks_cannot_settle_the_order() {
    let world = World::new(1);
    world.db.run("CREATE TABLE t (k int PRIMARY KEY, v int, a text, b text); CREATE TABLE line (k int, n int, PRIMARY KEY (k, n))");
    let patch = |name: &str, version: &str, more: &str| {
        format!(
            "\n  - {{ name: {name}, types: [{name}], values: {{ k: $.k, {version}, {name}: $.x }}, key: [k], newest_by: [v], upsert: t, {more} }}"
        )
    };
    let both = |version: &str, more: &str| {
        typed(
            &world,
            &[patch("a", version, more), patch("b", version, more)].concat(),
        )
    };
    assert!(
        world
            .warnings(&both("v: $.v", ""))
            .contains("`b` and `a` share the version column `v`")
    );
    assert!(
        world
            .warnings(&both(RANK, "guard: shared"))
            .contains("share the guard `shared`")
    );
    assert_eq!(world.warnings(&both(RANK, "")), "", "the fix ends it");

    let deleting = [
        patch("a", RANK, "delete_when: { $.gone: true }"),
        patch("b", RANK, ""),
    ]
    .concat();
    assert!(
        world
            .warnings(&typed(&world, &deleting))
            .contains("the row keeps the `b` that `b` wrote before")
    );
    let same_column = [
        patch("a", RANK, ""),
        patch("b", RANK, "").replace("b: $.x", "a: $.x"),
    ]
    .concat();
    assert!(
        world
            .warnings(&typed(&world, &same_column))
            .contains("both write `a`")
    );
    let one_unranked =
        same_column
            .replacen("newest_by: [v], ", "", 1)
            .replacen(&format!("{RANK}, "), "", 1);
    assert!(
        world
            .warnings(&typed(&world, &one_unranked))
            .contains("`a` has no rank, so its retry can undo what `b`")
    );

    let by_two_keys = format!(
        "
  - {{ name: lines, types: [lines], for_each: $.lines, values: {{ k: $.k, n: item, {RANK} }}, key: [k], newest_by: [v], replace: line }}
  - {{ name: one, types: [one], values: {{ k: $.k, n: $.n, {RANK} }}, key: [k, n], newest_by: [v], upsert: line }}"
    );
    let pipeline = typed(&world, &by_two_keys);
    world.drain(&pipeline);
    let status = world.command(&["status"], &pipeline, &[]).json().remove(0);
    assert!(
        status["warnings"][0]["cause"]
            .as_str()
            .unwrap()
            .contains("by [k] without comparing ranks with `one`")
    );
}

const UNRANKED: &str = "
  - name: row
    types: [row, gone]
    values: { k: $.k, a: { from: $.a, absent: keep }, b: { from: $.b, absent: keep } }
    key: [k]
    upsert: t
    delete_when: { event.type: gone }
  - { name: patch, types: [patch], values: { k: $.k, a: $.a }, key: [k], update: t }";

#[test]
#[ignore = "slow"]
fn a_retry_without_a_rank_yields_to_what_came_after_it() {
    let row = |k: i64, fields: Value| {
        [("type", json!("row")), ("k", json!(k))].into_iter().fold(
            fields,
            |mut event, (name, value)| {
                event[name] = value;
                event
            },
        )
    };
    let history = [
        vec![
            row(1, json!({ "a": -1, "b": 1 })),
            row(1, json!({ "a": 2, "b": 2 })),
        ],
        vec![
            row(2, json!({ "a": 1, "b": 1 })),
            row(2, json!({ "a": -2, "b": 2 })),
        ],
        vec![
            row(3, json!({ "a": -1 })),
            json!({ "type": "gone", "k": 3 }),
        ],
        vec![row(4, json!({ "a": -1 })), row(4, json!({ "a": -2 }))],
        vec![row(5, json!({ "a": -1 })), row(5, json!({ "b": 2 }))],
        vec![
            row(6, json!({ "a": -1, "b": 1 })),
            row(6, json!({ "b": 2 })),
        ],
        vec![
            json!({ "type": "patch", "k": 7, "a": 1 }),
            row(7, json!({ "a": 0, "b": 0 })),
        ],
        vec![
            json!({ "type": "patch", "k": 8, "a": 1 }),
            row(8, json!({ "a": 0 })),
            json!({ "type": "patch", "k": 8, "a": 2 }),
        ],
    ];
    for batch in ["batch: { max_events: 1 }", ""] {
        let world = World::new(1);
        world.db.run(
            "CREATE TABLE t (k int PRIMARY KEY, a int CONSTRAINT positive CHECK (a >= 0), b int)",
        );
        world.send(&numbered(history.concat(), 0));
        let pipeline = Pipeline {
            settings: batch,
            ..typed(&world, UNRANKED)
        };
        world.drain(&pipeline);
        world.db.run("ALTER TABLE t DROP CONSTRAINT positive");
        world
            .command(&["failures", "retry"], &pipeline, &["--all"])
            .assert_fails(1, &["1 still fail"]);
        let rows = || world.db.rows("SELECT * FROM t ORDER BY k");
        assert_eq!(
            rows(),
            [
                "1|2|2",
                "2|-2|2",
                "4|-2|NULL",
                "5|-1|2",
                "6|NULL|2",
                "7|1|0",
                "8|2|NULL"
            ]
        );

        let failures = world.failures(&pipeline);
        assert!(column(&failures, "message")[0].starts_with("later events have written some"));
        world
            .command(
                &["failures", "retry"],
                &pipeline,
                &[&failures[0]["id"].to_string()],
            )
            .json();
        assert_eq!(rows()[4], "6|-1|1");
    }
}

#[test]
fn a_corrected_event_and_a_retried_list_yield_too() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE line (k int, n int, PRIMARY KEY (k, n))");
    let pipeline = world
        .pipeline("\n  - { name: lines, for_each: $.lines, values: { k: $.k, n: item }, key: [k], replace: line }");
    world.send(&[json!({ "id": 1, "k": 1, "lines": [1] })]);
    world.drain(&pipeline);
    // Not even its key can be read.
    world.topic.send([
        "{ cut short".to_owned(),
        json!({ "id": 3, "k": 1, "lines": [3] }).to_string(),
    ]);
    world.drain(&pipeline);
    let corrected = world.save(&[json!({ "id": 2, "k": 1, "lines": [2] })]);
    let id = world.failures(&pipeline)[0]["id"].to_string();
    assert_eq!(
        counts(
            &world
                .command(
                    &["failures", "retry"],
                    &pipeline,
                    &[&id, "--payload", &corrected]
                )
                .json()[0]
        )[0],
        1
    );
    assert_eq!(world.db.rows("SELECT n FROM line"), ["3"]);
    assert_eq!(
        world.command(&["explain"], &pipeline, &["2"]).json()[0]["receipts"][0]["handlers"]["lines"],
        "stale"
    );

    let shown = || {
        world
            .command(&["failures", "show"], &pipeline, &[&id])
            .stdout
    };
    assert!(shown().contains("cut short"));
    assert_eq!(
        world
            .command(&["failures", "discard"], &pipeline, &[&id, "--yes"])
            .json()[0]["discarded"],
        1
    );
    assert!(
        !shown().contains("cut short")
            && !shown().contains("lines")
            && shown().contains("resolved"),
        "{}",
        shown()
    );
}

#[test]
fn until_idle_ends_with_every_generation_of_a_family() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node)");
    let handler =
        "\n  - { name: node, values: { id: $.id, parent: $.parent }, key: [id], upsert: node }";
    let pipeline = Pipeline {
        settings: "retry: { attempts: 4, backoff: { first: 1h } }",
        ..world.pipeline(handler)
    };
    let youngest_first = (1..=8)
        .rev()
        .map(|id| json!({ "id": id, "parent": (id > 1).then_some(id - 1) }));
    world.send(
        &youngest_first
            .chain([json!({ "id": 99, "parent": 98 })])
            .collect::<Vec<_>>(),
    );
    world.drain(&pipeline);
    assert_eq!(world.db.number("SELECT count(*) FROM node"), 8);
    assert_eq!(
        world
            .db
            .rows("SELECT event_id, state, attempts FROM counterfoil.failures"),
        ["99|waiting|2"]
    );
}

#[test]
#[ignore = "slow"]
fn a_parked_event_that_comes_again_keeps_its_place() {
    for way in ["repeat", "rewind", "ingest"] {
        let world = World::new(1);
        world.db.run(
            "CREATE TABLE t (k int PRIMARY KEY, a int CONSTRAINT positive CHECK (a >= 0), b int)",
        );
        let pipeline = typed(&world, UNRANKED);
        let events = numbered([-1, 2].map(|a| json!({ "type": "row", "k": 1, "a": a })), 0);
        world.send(&events);
        world.drain(&pipeline);
        world.db.run("ALTER TABLE t DROP CONSTRAINT positive");
        match way {
            "repeat" => world.send(&events),
            "rewind" => drop(
                world
                    .command(&["rewind"], &pipeline, &["--to", "earliest", "--yes"])
                    .json(),
            ),
            _ => drop(
                world
                    .command(&["ingest"], &pipeline, &[&world.save(&events)])
                    .json(),
            ),
        }
        world.drain(&pipeline);
        assert_eq!(
            world.command(&["explain"], &pipeline, &["0"]).json()[0]["receipts"][0]["handlers"]["row"],
            "stale"
        );
        assert_eq!(world.db.rows("SELECT a FROM t"), ["2"], "{way}");
    }
}
