//! `retention` and `prune`. Time passes by moving the ledger's stored times back.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, World, column, counts, events};

const DAY: i64 = 86_400_000;

fn pipeline(world: &World, handlers: &str, settings: &'static str) -> Pipeline {
    Pipeline {
        event: "id: $.id, time: { from: $.at, as: epoch_millis }",
        settings,
        ..world.pipeline(handlers)
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn event(id: i64, at: i64) -> String {
    json!({ "id": id, "at": at, "key": id % 10, "version": id % 100, "amount": 1, "gone": id > 100 }).to_string()
}

/// As if all so far had been done ten days ago.
fn age_ledger(world: &World) {
    world.db.run(
        "UPDATE counterfoil.batch SET applied_at = applied_at - interval '10 days';
         UPDATE counterfoil.stream SET updated_at = updated_at - interval '10 days', record_time = record_time - 864000000000;
         UPDATE counterfoil.business_key SET as_of = as_of - interval '10 days';
         UPDATE counterfoil.guard SET as_of = as_of - interval '10 days';
         UPDATE counterfoil.inbox SET received_at = received_at - interval '10 days'",
    );
}

fn prune(world: &World, pipeline: &Pipeline, part: &str) -> Value {
    world.command(&["prune"], pipeline, &["--yes"]).json()[0][part]["deleted"].clone()
}

#[test]
fn after_downtime_longer_than_the_retention_a_redelivered_event_is_a_duplicate() {
    let world = World::new(2);
    let then = now() - 10 * DAY;
    let pipeline = pipeline(&world, ADD, "retention: { receipts: 7d }");
    world.topic.spread((0..10).map(|id| event(id, then)));
    world.drain(&pipeline);
    age_ledger(&world);
    assert_eq!(prune(&world, &pipeline, "receipts"), 0);

    // One partition moves on, and the other still holds a repeat.
    world.topic.send([event(10, now())]);
    world.drain(&pipeline);
    world
        .topic
        .send_to(&world.topic.producer, [(1, event(1, then))]);
    assert_eq!(prune(&world, &pipeline, "receipts"), 0);
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([0, 1, 0, 0, 0], 11)
    );
    assert_eq!(prune(&world, &pipeline, "receipts"), 10);
}

#[test]
fn what_is_older_than_the_pruned_receipts_is_parked_and_never_applied_twice() {
    let world = World::new(1);
    let then = now() - 10 * DAY;
    let pipeline = pipeline(&world, ADD, "retention: { receipts: 7d }");
    let other = Pipeline {
        name: "other".into(),
        group: format!("{}-other", pipeline.group),
        settings: "",
        ..pipeline.clone()
    };
    world.topic.send((0..10).map(|id| event(id, then)));
    world.drain(&pipeline);
    world.drain(&other);
    age_ledger(&world);
    world.topic.send([event(10, then - DAY)]);
    world.drain(&pipeline);
    world
        .command(&["prune"], &pipeline, &[])
        .assert_fails(2, &["delete receipts from before", "--yes"]);
    assert_eq!(prune(&world, &pipeline, "receipts"), 10);
    assert_eq!(
        world.db.rows(
            "SELECT count(*), (SELECT count(*) FROM counterfoil.batch) FROM counterfoil.receipt"
        ),
        ["11|2"]
    );
    let account = world.command(&["audit"], &pipeline, &[]).json().remove(0);
    assert_eq!(
        (&account["pruned"], &account["receipts"]),
        (&json!(10), &json!(1))
    );
    world
        .command(&["rewind"], &pipeline, &["--to", "9", "--yes"])
        .assert_fails(2, &["before offset 10 have been pruned", "--force"]);

    // The horizon outlives the setting.
    let pipeline = Pipeline {
        settings: "",
        ..pipeline
    };
    world.topic.send([
        event(1, then),
        event(10, then - DAY),
        event(11, then),
        event(12, then + 1),
    ]);
    assert_eq!(counts(&world.drain(&pipeline)), [1, 1, 0, 0, 2]);
    let failures = world.failures(&pipeline);
    assert_eq!(column(&failures, "reason"), ["too_old"; 2]);
    let retry = |choice: &str| {
        world
            .command(&["failures", "retry"], &pipeline, &[choice])
            .json()[0]["applied"]
            .clone()
    };
    assert_eq!(
        (retry("--all"), retry(&failures[1]["id"].to_string())),
        (json!(0), json!(1))
    );
    assert_eq!(world.total(), 20 + 3);
}

#[test]
#[ignore = "slow"]
fn an_old_event_cannot_pass_a_pruned_business_key_or_delete_marker() {
    let marked = format!("{KEEP}\n    delete_when: {{ $.gone: true }}");
    for (handlers, settings, part, first) in [
        (
            format!("{ADD}\n    once_per: [key]"),
            "retention: { business_keys: 7d }",
            "business_keys",
            1,
        ),
        (marked, "retention: { guards: 7d }", "guards", 191),
    ] {
        let world = World::new(1);
        let then = now() - 10 * DAY;
        let pipeline = pipeline(&world, &handlers, settings);
        world.topic.send([event(first, then)]);
        world.drain(&pipeline);
        age_ledger(&world);
        world.topic.send([event(2, now())]);
        world.drain(&pipeline);
        assert_eq!(prune(&world, &pipeline, part), 1);
        world.topic.send([event(11, then), event(21, now())]);
        assert_eq!(counts(&world.drain(&pipeline)), [1, 0, 0, 0, 1], "{part}");
        assert_eq!(column(&world.failures(&pipeline), "event_id"), ["11"]);
        if part == "guards" {
            let other = Pipeline {
                name: "other".into(),
                group: format!("{}-other", pipeline.group),
                settings: "",
                ..pipeline
            };
            world.drain(&other);
            assert_eq!(column(&world.failures(&other), "event_id"), ["191", "11"]);
        }
    }
}

#[test]
fn dead_failures_are_pruned_and_waiting_ones_are_not() {
    let world = World::new(1);
    let update = KEEP.replace("upsert", "update");
    let pipeline = pipeline(&world, &update, "retention: { failures: 7d }");
    world.topic.send(["{".to_owned(), event(1, now())]);
    world.drain(&pipeline);
    assert_eq!(prune(&world, &pipeline, "failures"), 0);
    age_ledger(&world);
    assert_eq!(prune(&world, &pipeline, "failures"), 1);
    assert_eq!(column(&world.failures(&pipeline), "state"), ["waiting"]);
    assert_eq!(
        world.command(&["audit"], &pipeline, &[]).json()[0]["pruned"],
        1
    );
}

#[test]
fn running_replicas_prune_by_themselves() {
    let world = World::new(2);
    let pipeline = Pipeline {
        settings: "retention: { receipts: 1s }",
        ..world.pipeline(ADD)
    };
    let _replicas = [world.start(&pipeline), world.start(&pipeline)];
    let mut sent = 0;
    wait_until("most receipts and batches have gone", || {
        world.topic.spread(events(sent..sent + 100));
        sent += 100;
        world.wait_for_total(sent);
        let batches = "SELECT count(*) * 2 < max(id) FROM counterfoil.batch";
        world.db.number("SELECT count(*) FROM counterfoil.receipt") * 2 < sent
            && world.db.rows(batches) == ["t"]
    });
    assert_eq!(world.parked(), 0);
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn a_receipt_outlasts_the_repeats_and_conflicts_that_met_it() {
    let world = World::new(1);
    let then = now() - 10 * DAY;
    let pipeline = pipeline(&world, ADD, "retention: { receipts: 7d }\nconflicts: apply");
    let changed = event(1, now() - DAY);
    let recent = event(3, now());
    for (first, second) in [
        (event(1, then), &changed),
        (event(2, then), &event(2, then)),
    ] {
        world.topic.send([&first]);
        world.drain(&pipeline);
        world.topic.send([second]);
        world.drain(&pipeline);
    }
    age_ledger(&world);
    world.topic.send([&recent]);
    world.drain(&pipeline);
    assert_eq!(prune(&world, &pipeline, "receipts"), 1);
    assert_eq!(
        world.command(&["audit"], &pipeline, &[]).json()[0]["missing"],
        0
    );
    world.topic.send([&changed]);
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([0, 1, 0, 0, 0], 4)
    );
}
