//! `split`: records that hold several events.

use serde_json::{Value, json};

use crate::world::{ADD, KEEP, Pipeline, World, column, counts, run};

fn record(amounts: &[(i64, i64)]) -> Value {
    let event =
        |&(id, amount): &(i64, i64)| json!({ "id": id, "key": id, "version": 1, "amount": amount });
    json!({ "events": amounts.iter().map(event).collect::<Vec<_>>() })
}

fn splitting(world: &World, handlers: &str) -> Pipeline {
    Pipeline {
        source: ", split: $.events",
        ..world.pipeline(handlers)
    }
}

#[test]
fn each_element_is_an_event_and_a_bad_one_fails_alone() {
    let world = World::new(1);
    let pipeline = splitting(&world, &format!("{ADD}{KEEP}"));
    let records = [
        record(&[(1, 1), (2, -1), (3, 1)]),
        record(&[]),
        record(&[(3, 1), (4, 1)]),
        record(&[]),
    ];
    world.send(&records);
    assert_eq!(counts(&world.drain(&pipeline)), [3, 1, 0, 0, 1]);
    assert_eq!(
        (world.total(), world.topic.committed(&world.topic.name)),
        (3, 4)
    );
    assert_eq!(
        world
            .db
            .rows(r#"SELECT "offset", element, event_id FROM counterfoil.failures"#),
        ["0|1|2"]
    );
    let explained = world.command(&["explain"], &pipeline, &["4"]).stdout;
    assert!(explained.contains(r#""element":1"#), "{explained}");
    world.command(&["audit"], &pipeline, &[]).json();

    world
        .db
        .run("ALTER TABLE state DROP CONSTRAINT state_amount_check");
    world
        .command(&["failures", "retry"], &pipeline, &["--all"])
        .json();
    assert_eq!(world.total(), 2);
}

#[test]
fn a_record_commits_whole_whatever_the_size_of_a_batch_and_whichever_event_is_refused() {
    let world = World::new(1);
    world.db.run("CREATE TABLE seen (id int CHECK (id % 7 > 0), at bigint, xid bigint DEFAULT txid_current())");
    let handler = " [{ name: seen, values: { id: $.id, at: kafka.offset }, sql: 'INSERT INTO seen VALUES (:id, :at)' }]";
    let five = |start: i64| record(&[0, 1, 2, 3, 4].map(|step| (5 * start + step, 1)));
    world.send(&(0..14).map(five).collect::<Vec<_>>());
    let pipeline = Pipeline {
        event: "id: position",
        settings: "batch: { max_events: 12 }",
        ..splitting(&world, handler)
    };
    assert_eq!(counts(&world.drain(&pipeline)), [60, 0, 0, 0, 10]);
    assert_eq!(
        world
            .db
            .number("SELECT count(DISTINCT (at, xid)) FROM seen"),
        14
    );

    world
        .command(&["rewind"], &pipeline, &["--to", "earliest", "--yes"])
        .json();
    assert_eq!(counts(&world.drain(&pipeline))[0], 0);
    assert_eq!(
        (world.db.number("SELECT count(*) FROM seen"), world.parked()),
        (60, 10)
    );
}

#[test]
fn a_record_with_no_array_is_parked_whole_and_taken_apart_once_it_is_corrected() {
    let world = World::new(1);
    let pipeline = splitting(&world, ADD);
    world.send(&[json!({ "events": null })]);
    assert_eq!(counts(&world.drain(&pipeline)), [0, 0, 0, 0, 1]);
    let failures = world.failures(&pipeline);
    assert!(column(&failures, "message")[0].contains("$.events is no array"));
    let corrected = world.save(&[record(&[(1, 2), (2, 3)])]);
    let id = failures[0]["id"].to_string();
    world
        .command(
            &["failures", "retry"],
            &pipeline,
            &[&id, "--payload", &corrected],
        )
        .json();
    assert_eq!((world.total(), world.failures(&pipeline)), (5, vec![]));
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn a_rebuild_reads_each_element_again_and_a_backfill_is_refused() {
    let world = World::new(1);
    let pipeline = splitting(&world, KEEP);
    world.send(&[record(&[(1, 1), (2, 2)]), record(&[(2, 2), (3, 3)])]);
    world.drain(&pipeline);
    world.db.run("UPDATE state SET amount = 0");
    world
        .command(&["rebuild"], &pipeline, &["--handler", "keep", "--yes"])
        .json();
    assert_eq!(
        world.db.rows("SELECT amount FROM state ORDER BY key"),
        ["1", "2", "3"]
    );
    let both = splitting(&world, &format!("{KEEP}{ADD}"));
    world
        .command(&["backfill"], &both, &["--handler", "add", "--yes"])
        .assert_fails(2, &["has `split`"]);
}

#[test]
fn a_files_records_are_split_too() {
    let world = World::new(1);
    let file = world.write_rest(&format!(
        "sources: [{{ name: main, files: {{}}, split: $.events, event: {{ id: $.id }} }}]\nhandlers:{ADD}"
    ));
    let saved = world.save(&[
        record(&[(1, 1), (2, 1)]),
        record(&[(2, 1), (3, 1)]),
        record(&[]),
    ]);
    assert_eq!(
        counts(&run(&["ingest", &file, &saved, "--json"]).json()[0]),
        [3, 1, 0, 0, 0]
    );
    assert_eq!(world.total(), 3);
}

#[test]
fn without_split_a_business_key_of_the_item_counts_each_element_once() {
    let values = "for_each: $.events, once_per: [id], values: { id: { from: item.id, type: int, store: false }, key: item.key";
    for action in [
        "amount: item.amount }, sql: 'INSERT INTO total AS t VALUES (:key, :amount) ON CONFLICT (key) DO UPDATE SET amount = t.amount + :amount'",
        "amount: { from: item.amount, merge: sum } }, key: [key], upsert: total",
    ] {
        let world = World::new(1);
        world.db.run("ALTER TABLE total ADD CHECK (amount < 9)");
        let pipeline = Pipeline {
            event: "id: position",
            ..world.pipeline(&format!(" [{{ name: add, {values}, {action} }}]"))
        };
        // The refused event must leave its first item for the next to claim.
        world.send(&[
            record(&[(1, 1), (2, 1), (2, 1)]),
            record(&[(3, 1), (9, 9)]),
            record(&[(1, 1), (3, 1)]),
        ]);
        assert_eq!(counts(&world.drain(&pipeline)), [2, 0, 0, 0, 1]);
        world.send(&[record(&[(3, 1), (1, 1)]), record(&[(2, 1), (4, 1)])]);
        world.drain(&pipeline);
        assert_eq!(
            world.db.rows("TABLE total ORDER BY 1"),
            ["1|1", "2|1", "3|1", "4|1"],
            "{action}"
        );
    }
}
