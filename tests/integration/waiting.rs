//! Events that wait for a row are woken when it comes, and share one stored row with their repeats.

use serde_json::json;

use crate::support::wait_until;
use crate::world::{Pipeline, World, column};

const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY, ref text UNIQUE, note text);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent)";

/// Each with the query that counts what it has written.
const WAYS_TO_WAIT: [(&str, &str); 3] = [
    (
        "upsert: child, values: { id: $.id, parent: $.parent }",
        "SELECT count(*) FROM child",
    ),
    (
        "update: parent, values: { id: $.parent, note: $.ref }",
        "SELECT count(note) FROM parent",
    ),
    (
        "upsert: child, values: { id: $.id, ref: { from: $.ref, store: false }, parent: { lookup: 'SELECT id FROM parent WHERE ref = :ref' } }",
        "SELECT count(*) FROM child",
    ),
];

#[test]
#[ignore = "slow"]
fn only_the_events_whose_row_has_come_are_woken() {
    for (action, written) in WAYS_TO_WAIT {
        let world = World::new(1);
        world.db.run(TABLES);
        let pipeline = Pipeline {
            // No backoff ends within the test.
            settings: "breaker: false\nretry: { backoff: { first: 1h, max: 1h } }",
            ..world.pipeline(&format!("\n  - {{ name: waits, key: [id], {action} }}"))
        };
        let event = |id: i64| json!({ "id": id, "parent": id, "ref": format!("it's {id}") });
        let events: Vec<_> = (0..40).chain(0..40).map(event).collect();
        world.send(&events);
        let _replica = world.start(&pipeline);
        wait_until("all are read", || {
            world
                .db
                .number("SELECT count(*) FROM pg_tables WHERE tablename = 'stream'")
                == 1
                && world
                    .db
                    .number("SELECT coalesce(sum(next_offset), 0) FROM counterfoil.stream")
                    == 80
        });
        assert_eq!(
            column(&world.failures(&pipeline), "reason"),
            ["missing_parent"; 40],
            "{action}"
        );
        assert_eq!(world.command(&["audit"], &pipeline, &[]).code, Some(0));

        world
            .db
            .run("INSERT INTO parent SELECT id, 'it''s ' || id FROM generate_series(0, 24) AS id");
        wait_until(action, || world.db.number(written) == 25);
        let attempts =
            "SELECT attempts, count(*) FROM counterfoil.inbox WHERE state = 'waiting' GROUP BY 1";
        assert_eq!(world.db.rows(attempts), ["1|15"], "{action}");
        assert_eq!(world.command(&["audit"], &pipeline, &[]).code, Some(0));
    }
}
