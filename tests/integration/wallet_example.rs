//! `examples/wallet`.

use fastrand::Rng;
use serde_json::json;

use crate::support::wait_until;
use crate::world::{Pipeline, World, column, run};

const SCHEMA: &str = include_str!("../../examples/wallet/schema.sql");
const PIPELINE: &str = include_str!("../../examples/wallet/pipeline.yaml");
const PAGE: &str = include_str!("../../examples/wallet/README.md");
const ACCOUNTS: i64 = 50;
const EVENTS_EACH: i64 = 30;
/// The event of the first account that takes more than it has.
const OVERDRAFT: i64 = 10;

/// The events, and the lines of all statements. Each withdrawal takes nearly all, so it cannot come early.
fn history(random: &mut Rng) -> (Vec<String>, Vec<String>) {
    let mut events = Vec::new();
    let mut lines = Vec::new();
    for account in 0..ACCOUNTS {
        let name = format!("A-{account:02}");
        let mut balance = 0;
        for number in 1..=EVENTS_EACH {
            let amount = match number % 2 {
                _ if (account, number) == (0, OVERDRAFT) => -balance - 1,
                0 => random.i64(10..100),
                _ => -balance + random.i64(0..=balance.clamp(0, 3)),
            };
            let kind = if number == 1 { "Opened" } else { "Moved" };
            let amount = if balance < 0 { 10 } else { amount };
            balance += amount;
            events.push(json!({ "Id": format!("{name}/{number}"), "Type": kind, "Account": name, "Seq": number, "Amount": amount }).to_string());
            lines.extend((number > 1).then(|| format!("{name}|{number}|{amount}.00|{balance}.00")));
        }
    }
    (events, lines)
}

#[test]
#[ignore = "slow"]
fn shuffled_events_apply_in_order_through_kills_and_one_retry_releases_an_overdrawn_account() {
    let world = World::new(4);
    world.db.run(SCHEMA);
    let (_, handlers) = PIPELINE.split_once("\nhandlers:").unwrap();
    let pipeline = Pipeline {
        event: "id: $.Id, type: $.Type, entity: $.Account, sequence: $.Seq",
        source: ", order: sequence",
        settings: "batch: { max_events: 40 }",
        ..world.pipeline(handlers)
    };
    let mut random = Rng::with_seed(1);
    let (mut events, lines) = history(&mut Rng::with_seed(2));
    random.shuffle(&mut events);
    events.extend_from_within(..events.len() / 5);
    random.shuffle(&mut events);

    world.command(&["migrate"], &pipeline, &[]).json();
    let read = || {
        world
            .db
            .number("SELECT sum(next_offset) FROM counterfoil.stream")
    };
    let _survivor = world.start(&pipeline);
    for part in events.chunks(events.len() / 3) {
        let doomed = world.start(&pipeline);
        doomed.wait_for_partitions(2);
        let before = read();
        world.topic.spread(part);
        wait_until("some of them are read", || read() > before);
    }
    let held = EVENTS_EACH - OVERDRAFT;
    let status = || world.command(&["status"], &pipeline, &[]).json().remove(0);
    wait_until("only the overdrawn account is held", || {
        read() == events.len() as i64 && status()["held_events"] == held
    });
    let failures = world.failures(&pipeline);
    assert_eq!(column(&failures, "event_id"), [format!("A-00/{OVERDRAFT}")]);
    let waiting = &status()["entities"][0];
    assert_eq!(
        (&waiting["entity"], &waiting["failure"]),
        (&json!("A-00"), &failures[0]["id"])
    );

    world.db.run("UPDATE account SET credit = 1");
    let retried = world
        .command(&["failures", "retry"], &pipeline, &["--entity", "A-00"])
        .json()
        .remove(0);
    assert_eq!(
        (&retried["applied"], &retried["released"]),
        (&json!(1), &json!(held))
    );
    assert_eq!(
        world.db.rows("SELECT * FROM statement_line ORDER BY 1, 2"),
        lines
    );
    assert_eq!(world.parked(), 0);
    world.command(&["audit"], &pipeline, &[]).json();
}

#[test]
fn its_own_events_end_as_its_page_says() {
    let world = World::new(1);
    world.db.run(SCHEMA);
    let file = world.write_text(&PIPELINE.replace("${DATABASE_URL}", &world.db.url));
    let said = run(&["ingest", &file, "examples/wallet/events.jsonl"]).stdout
        + &run(&["status", &file]).stdout;
    for line in PAGE
        .lines()
        .filter(|line| line.starts_with("  ") || line.starts_with("Held"))
    {
        assert!(said.contains(line.trim_end_matches('…')), "{line}\n{said}");
    }
    world.db.run("UPDATE account SET credit = 20");
    assert_eq!(
        run(&["failures", "retry", &file, "--entity", "A-1"]).code,
        Some(0)
    );
    assert_eq!(
        world.db.rows("SELECT id, balance FROM account ORDER BY 1"),
        ["A-1|10.00", "A-2|37.00"]
    );
}
