//! Working the failure store.

use serde_json::{Value, json};

use crate::world::{ADD, KEEP, Pipeline, World, column, counts};

/// Failures 1 and 2 break a CHECK, 3 is not JSON, 4 has a bad value, and 5 is a conflict.
fn troubled() -> (World, Pipeline) {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    let event = |id: i32, kind: &str, amount: Value| {
        json!({ "id": id, "type": kind, "key": id, "version": 1, "amount": amount })
            .to_string()
            .into_bytes()
    };
    world.topic.send([
        event(1, "A", json!(-1)),
        event(2, "B", json!(-2)),
        b"\x1b[2J\xff".to_vec(),
        event(4, "A", json!("x")),
        event(5, "A", json!(100)),
        event(5, "A", json!(1000)),
    ]);
    assert_eq!(counts(&world.drain(&pipeline)), [1, 0, 1, 0, 4]);
    assert_eq!(
        world
            .db
            .rows("SELECT id FROM counterfoil.failures ORDER BY id"),
        ["1", "2", "3", "4", "5"]
    );
    (world, pipeline)
}

fn ids(world: &World, pipeline: &Pipeline, filters: &[&str]) -> Vec<i64> {
    world
        .command(&["failures", "list"], pipeline, filters)
        .json()
        .iter()
        .map(|row| row["id"].as_i64().unwrap())
        .collect()
}

#[test]
fn filters_and_the_summary() {
    let (world, pipeline) = troubled();
    for (filters, expected) in [
        (&["--reason", "constraint"][..], &[1, 2][..]),
        (&["--type", "A", "--handler", "keep"], &[1]),
        (&["--source", "main", "--since", "1h"], &[1, 2, 3, 4, 5]),
        (&["--until", "2020-01-01T00:00:00Z"], &[]),
        (&["--state", "waiting"], &[]),
    ] {
        assert_eq!(ids(&world, &pipeline, filters), expected, "{filters:?}");
    }
    let causes = world
        .command(&["failures", "list"], &pipeline, &["--summary"])
        .json();
    assert_eq!(
        (causes.len(), &causes[0]["events"], &causes[0]["subject"]),
        (4, &json!(2), &json!("state_amount_check"))
    );
}

#[test]
fn a_bad_choice_changes_nothing() {
    let (world, pipeline) = troubled();
    for (arguments, code, said) in [
        (
            &["1", "99", "--yes"][..],
            1,
            "no waiting or dead failure with the id 99",
        ),
        (&["--yes"], 2, "or --all"),
        (&["--all"], 2, "add --yes"),
        (
            &["--all", "--handler", "kepe", "--yes"],
            2,
            "did you mean `keep`?",
        ),
        (&["--all", "--reason", "nope", "--yes"], 2, "undecodable"),
        (
            &["--all", "--since", "03/04/2026", "--yes"],
            2,
            "2030-01-02T03:04:05Z",
        ),
    ] {
        world
            .command(&["failures", "discard"], &pipeline, arguments)
            .assert_fails(code, &[said]);
    }
    assert_eq!(ids(&world, &pipeline, &[]), [1, 2, 3, 4, 5]);
}

#[test]
fn show_prints_any_bytes_safely() {
    let (world, pipeline) = troubled();
    let shown = world
        .command(&["failures", "show"], &pipeline, &["3", "4"])
        .json();
    assert_eq!(shown[0]["payload"], json!({ "base64": "G1sySv8=" }));
    assert!(
        shown[1]["payload"]
            .as_str()
            .unwrap()
            .contains(r#""amount":"x""#)
    );
}

#[test]
fn retry_applies_what_has_been_fixed_and_a_dry_run_does_not() {
    let (world, pipeline) = troubled();
    let retry = |arguments: &[&str]| world.command(&["failures", "retry"], &pipeline, arguments);
    retry(&["1"]).assert_fails(1, &["1 still fail"]);
    world
        .db
        .run("ALTER TABLE state DROP CONSTRAINT state_amount_check");
    assert_eq!(
        retry(&["--all", "--reason", "constraint", "--dry-run"]).json()[0]["applied"],
        2
    );
    assert_eq!((world.total(), ids(&world, &pipeline, &[]).len()), (100, 5));

    retry(&["--all"]).assert_fails(1, &["2 still fail"]);
    assert_eq!(
        (world.total(), ids(&world, &pipeline, &[])),
        (97, vec![3, 4, 5])
    );
    assert_eq!(
        (&retry(&["5"]).json()[0]["applied"], world.total()),
        (&json!(1), 1097)
    );

    // Neither the applied conflict nor anything else takes effect again.
    world
        .command(&["rewind"], &pipeline, &["--to", "earliest", "--yes"])
        .json();
    world.drain(&pipeline);
    assert_eq!(
        (world.total(), ids(&world, &pipeline, &[])),
        (1097, vec![3, 4])
    );
}

#[test]
fn a_corrected_payload_keeps_the_original_and_who_changed_it() {
    let (world, pipeline) = troubled();
    let corrected = world
        .write_text("\u{feff}{\"id\":4,\"type\":\"A\",\"key\":4,\"version\":1,\"amount\":7}\r\n");
    let retry = |arguments: &[&str]| {
        world.command(
            &["failures", "retry"],
            &pipeline,
            &[arguments, &["--payload", &corrected]].concat(),
        )
    };
    retry(&["3", "4"]).assert_fails(2, &["exactly one id"]);
    assert_eq!(
        (
            &retry(&["4", "--dry-run"]).json()[0]["applied"],
            world.total()
        ),
        (&json!(1), 100)
    );
    assert_eq!(
        (&retry(&["4"]).json()[0]["applied"], world.total()),
        (&json!(1), 107)
    );
    let shown = world
        .command(&["failures", "show"], &pipeline, &["4"])
        .json()
        .remove(0);
    let text = |name: &str| shown[name].as_str().unwrap();
    assert!(
        text("state") == "resolved"
            && text("original_payload").contains("\"x\"")
            && text("changed_by").contains(" as "),
        "{shown}"
    );
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn discard_erases_the_payload_and_leaves_a_receipt() {
    let (world, pipeline) = troubled();
    assert_eq!(
        world
            .command(&["failures", "discard"], &pipeline, &["--all", "--yes"])
            .json(),
        [json!({ "discarded": 5 })]
    );
    assert_eq!(
        world
            .db
            .rows("SELECT DISTINCT state, payload, message FROM counterfoil.inbox"),
        ["discarded|NULL|"]
    );
    let explained = ["1", "5"].map(|id| {
        world
            .command(&["explain"], &pipeline, &[id])
            .json()
            .remove(0)
    });
    assert_eq!(column(&explained, "outcome"), ["discarded", "applied"]);

    world
        .db
        .run("ALTER TABLE state DROP CONSTRAINT state_amount_check");
    world
        .command(&["rewind"], &pipeline, &["--to", "earliest", "--yes"])
        .json();
    world.drain(&pipeline);
    assert_eq!((world.total(), world.failures(&pipeline).len()), (100, 0));
    let account = world.command(&["audit"], &pipeline, &[]).json().remove(0);
    assert_eq!(
        (&account["discarded"], &account["inbox"]),
        (&json!(5), &json!(0))
    );
}
