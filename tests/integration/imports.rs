//! Taking over from another consumer.

use serde_json::json;

use crate::world::{ADD, KEEP, ORDERS, Pipeline, World, counts, events};

#[test]
fn imported_ranks_and_deletes_protect_what_the_old_consumer_left() {
    let world = World::new(1);
    world.db.run(&format!(
        "{ORDERS}; INSERT INTO orders VALUES (1, 7, NULL, NULL, 3); INSERT INTO order_lines VALUES (0, 1, 1, 'kept')"
    ));
    let pipeline = world.pipeline(
        "
  - { name: order, upsert: orders, key: [id], newest_by: [version], delete_when: { $.gone: true },
      values: { id: $.order, customer_id: { const: 7 }, version: $.version } }
  - { name: lines, replace: order_lines, key: [order_id], newest_by: [version], for_each: $.lines, delete_when: { $.gone: true },
      values: { order_id: $.order, line_number: { const: 1 }, sku: item, version: { from: $.version, type: int, store: false } } }",
    );
    let warnings =
        || world.command(&["check"], &pipeline, &[]).json().remove(0)["warnings"].to_string();
    assert!(
        warnings().contains("--handler lines --ranks"),
        "{}",
        warnings()
    );
    let import = |handler, what, query| {
        world.command(
            &["import"],
            &pipeline,
            &["--handler", handler, what, "--sql", query],
        )
    };
    import("order", "--ranks", "SELECT 1").assert_fails(2, &["compares ranks in its rows"]);
    import("lines", "--ranks", "SELECT id FROM orders")
        .assert_fails(2, &["select columns named [order_id, version]"]);
    for known in [0, 1] {
        let imported = import(
            "lines",
            "--ranks",
            "SELECT id AS order_id, version FROM orders",
        )
        .json();
        assert_eq!(imported, [json!({ "imported": 1 - known, "known": known })]);
    }
    assert_eq!(warnings(), "null");
    for handler in ["order", "lines"] {
        import(
            handler,
            "--deleted",
            "SELECT 2 AS id, 2 AS order_id, 5 AS version",
        )
        .json();
    }

    let drain = |events: &[(i32, i32)]| {
        let event = |&(order, version)| json!({ "id": format!("{order}-{version}"), "order": order, "version": version, "lines": ["sent"] });
        world
            .topic
            .send(events.iter().map(|pair| event(pair).to_string()));
        assert_eq!(counts(&world.drain(&pipeline)), [2, 0, 0, 0, 0]);
        world.db.rows("SELECT o.id, version, sku FROM orders o LEFT JOIN order_lines ON order_id = o.id ORDER BY 1")
    };
    assert_eq!(drain(&[(1, 2), (2, 4)]), ["1|3|kept"]);
    assert_eq!(drain(&[(1, 4), (2, 6)]), ["1|4|sent", "2|6|sent"]);
}

#[test]
fn an_imported_key_and_rank_are_those_of_an_event_whatever_their_types() {
    let world = World::new(1);
    world.db.run(&format!(
        "ALTER DATABASE {0} SET bytea_output = escape; ALTER DATABASE {0} SET DateStyle = German",
        world.db.name
    ));
    let values = "amount: $.amount, a: { from: $.a, type: jsonb }, b: { from: $.b, type: bool }, c: { from: $.c, type: 'int[]' },
        d: { from: $.d, type: bytea }, e: { from: $.e, type: interval }, at: { from: $.at, type: timestamp, zone: Europe/Berlin } }
    key: [a, b, c, d, e]
    newest_by: [at]";
    let pipeline = world.pipeline(&ADD.replace("amount: $.amount }", values));
    let query = r#"SELECT '{"x": 1}'::jsonb a, true b, ARRAY[1] c, 'abcd'::bytea d, interval '90 min' e, timestamptz '2030-01-01 12:00Z' at"#;
    world
        .command(
            &["import"],
            &pipeline,
            &["--handler", "add", "--ranks", "--sql", query],
        )
        .json();
    let event = |(amount, at)| json!({ "id": amount, "key": 1, "amount": amount, "a": { "x": 1 }, "b": true, "c": [1], "d": "YWJjZA==", "e": "PT1H30M", "at": at });
    world.topic.send(
        [(1, "2030-01-01T11:59:00Z"), (10, "2030-01-01T12:01:00Z")]
            .map(|pair| event(pair).to_string()),
    );
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([2, 0, 0, 0, 0], 10)
    );
}

#[test]
fn check_warns_until_the_old_consumers_ids_are_imported() {
    let world = World::new(1);
    let pipeline = world.pipeline(ADD);
    let warns = |pipeline| {
        world.command(&["check"], pipeline, &[]).json()[0]
            .to_string()
            .contains("another consumer")
    };
    world.topic.send(events(0..2));
    assert!(!warns(&pipeline));
    world.topic.commit(&world.topic.name, 0, 1);
    let upserting = world.pipeline(KEEP);
    assert!(warns(&pipeline) && !warns(&upserting));
    for (query, is_warned) in [("SELECT 1 WHERE false", true), ("SELECT 1", false)] {
        world
            .command(&["import"], &pipeline, &["--sql", query])
            .json();
        assert_eq!(warns(&pipeline), is_warned);
    }
}

#[test]
fn a_refused_query_names_the_privilege() {
    let world = World::new(1);
    let role = &world.db.name;
    world
        .db
        .run(&format!("CREATE ROLE {role}; GRANT CREATE ON DATABASE {role} TO {role}; GRANT ALL ON total TO {role}"));
    let pipeline = Pipeline {
        url: format!("{}&options=-c%20role%3D{role}", world.db.url),
        ..world.pipeline(ADD)
    };
    world
        .command(&["import"], &pipeline, &["--sql", "SELECT key FROM state"])
        .assert_fails(2, &["table state", "role SELECT"]);
    world
        .db
        .run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn a_stored_time_is_not_read_in_the_producers_zone() {
    let world = World::new(1);
    let values = "amount: $.amount, at: { from: $.at, type: timestamptz, zone: Europe/Berlin } }\n    once_per: [at]";
    let pipeline = world.pipeline(&ADD.replace("amount: $.amount }", values));
    let import = |query| {
        world.command(
            &["import"],
            &pipeline,
            &["--handler", "add", "--sql", query],
        )
    };
    import("SELECT timestamp '2030-01-01 12:00' at").assert_fails(2, &["needs AT TIME ZONE"]);
    import("SELECT timestamp '2030-01-01 12:00' AT TIME ZONE 'UTC' at").json();
    let event =
        |(amount, at)| json!({ "id": amount, "key": 1, "amount": amount, "at": at }).to_string();
    world
        .topic
        .send([(1, "2030-01-01T13:00:00"), (10, "2030-01-01T12:00:00")].map(event));
    world.drain(&pipeline);
    assert_eq!(world.total(), 10);
}
