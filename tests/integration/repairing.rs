//! A wrong mapping is shipped, found and repaired, and a counter is added, all under load.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use serde_json::{Value, json};

use crate::support::endpoint::Endpoint;
use crate::support::wait_until;
use crate::world::{ADD, World};

const KEYS: i64 = 300;
const HANDLERS: &str = "
  - { name: keep, values: { key: $.key, version: $.version, amount: $.amount }, key: [key], newest_by: [version], upsert: state, delete_when: { $.op: gone } }
  - { name: tell, when: { $.key: 1 }, values: { id: $.id }, emit: { to: out, type: { const: Told } } }";

fn is_delete(id: i64) -> bool {
    id % 7 == 0
}

fn event(id: i64) -> String {
    let op = if is_delete(id) { "gone" } else { "set" };
    json!({ "id": id, "key": id % KEYS, "version": id, "op": op, "amount": id % 1000, "cents": 5 })
        .to_string()
}

#[test]
#[ignore = "slow"]
fn every_row_ends_right_and_no_message_is_sent_twice() {
    let world = World::new(4);
    let (sender, received) = std::sync::mpsc::channel();
    let endpoint = Endpoint::new(move |request| {
        let _ = sender.send(request.body.parse::<Value>().unwrap()["id"].to_string());
        Some("200 OK".into())
    });
    let file = |handlers: &str| {
        let destinations = format!(
            "\ndestinations: [{{ name: out, http: {{ url: '{}' }} }}]",
            endpoint.url
        );
        world.pipeline(&(handlers.to_owned() + &destinations))
    };
    let wrong = file(
        &HANDLERS
            .replace("$.amount", "$.cents")
            .replace("gone", "gone-for-good"),
    );
    let right = file(HANDLERS);
    let counting = file(&format!("{HANDLERS}{ADD}"));

    let sent = AtomicI64::new(0);
    let is_over = AtomicBool::new(false);
    let topic = &world.topic;
    let replica = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::SeqCst) {
                let first = sent.fetch_add(50, Ordering::SeqCst);
                topic.spread(((first - 10).max(0)..first + 50).rev().map(event));
            }
        });
        let _end_of_load = Raise(&is_over);
        let old = [world.start(&wrong), world.start(&wrong)];
        wait_until("every key is wrong", || {
            world.db.number("SELECT count(*) FROM state") == KEYS
        });
        let compare = || world.command(&["rebuild"], &right, &["--handler", "keep", "--dry-run"]);
        compare().assert_fails(1, &["300 rows differ"]);

        world
            .command(&["rebuild"], &right, &["--handler", "keep", "--yes"])
            .json();
        old.iter()
            .for_each(|replica| replica.wait_for_pause("superseded"));
        let repaired = world.start(&right);
        old.into_iter().for_each(|replica| drop(replica.stop()));
        compare().json();

        let replica = world.start(&counting);
        replica.wait_for_log("consuming");
        world
            .command(
                &["backfill"],
                &counting,
                &["--handler", "add", "--any-order", "--yes"],
            )
            .json();
        repaired.stop();
        replica
    });
    world.drain(&counting);
    replica.stop();

    let sent = sent.into_inner();
    let mut newest: Vec<i64> = (sent - KEYS..sent).filter(|&id| !is_delete(id)).collect();
    newest.sort_by_key(|id| id % KEYS);
    let rows: Vec<String> = newest
        .iter()
        .map(|id| format!("{}|{id}|{}", id % KEYS, id % 1000))
        .collect();
    assert_eq!(world.db.rows("SELECT * FROM state ORDER BY 1"), rows);
    assert_eq!(world.total(), (0..sent).map(|id| id % 1000).sum::<i64>());
    let messages: Vec<String> = received.try_iter().collect();
    let expected = (0..sent).filter(|id| id % KEYS == 1).count();
    assert_eq!(
        (messages.len(), BTreeSet::from_iter(&messages).len()),
        (expected, expected)
    );
}

/// Sets the flag when it is dropped, so that a failing test ends too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
