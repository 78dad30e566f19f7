//! What counts as the same event.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::{Value, json};

use crate::world::{ADD, KEEP, Pipeline, World, column, counts, events, run};

fn with_id(id: impl Into<Value>) -> String {
    json!({ "id": id.into(), "key": 1, "amount": 1 }).to_string()
}

#[test]
fn an_event_applies_once_across_partitions_and_runs() {
    let world = World::new(3);
    world.topic.spread(events(0..100).chain(events(0..50)));
    assert_eq!(
        counts(&world.drain(&world.pipeline(ADD))),
        [100, 50, 0, 0, 0]
    );
    world.topic.spread(events(90..110));
    assert_eq!(
        counts(&world.drain(&world.pipeline(ADD))),
        [10, 10, 0, 0, 0]
    );
    assert_eq!(
        (world.total(), world.topic.committed(&world.topic.name)),
        (110, 170)
    );
}

#[test]
fn ids_keep_every_digit_and_a_uuid_has_no_case() {
    let world = World::new(1);
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let long = "x".repeat(100_000);
    let numbers = [
        "9007199254740992",
        "9007199254740993",
        "0.1",
        "0.10000000000000001",
    ];
    world
        .topic
        .send(numbers.map(|id| format!(r#"{{"id":{id},"key":1,"amount":1}}"#)));
    world.topic.send(
        [
            uuid,
            "abc",
            "ABC",
            "7",
            "07",
            &long,
            &uuid.to_uppercase(),
            &long,
        ]
        .map(with_id),
    );
    assert_eq!(counts(&world.drain(&world.pipeline(ADD))), [10, 2, 0, 0, 0]);
}

#[test]
fn the_tenant_and_every_part_of_a_list_belong_to_the_identity() {
    let world = World::new(1);
    let parts = [
        ("t1", "a", "bc"),
        ("t2", "a", "bc"),
        ("t1", "ab", "c"),
        ("t1", "a", "bc"),
    ];
    world.topic.send(parts.map(|(tenant, a, b)| {
        json!({ "tenant": tenant, "a": a, "b": b, "key": 1, "amount": 1 }).to_string()
    }));
    let pipeline = Pipeline {
        event: "id: [$.a, $.b], tenant: $.tenant",
        ..world.pipeline(ADD)
    };
    assert_eq!(counts(&world.drain(&pipeline)), [3, 1, 0, 0, 0]);
}

#[test]
fn an_id_can_be_any_bytes_of_a_header() {
    let world = World::new(1);
    let body = with_id(0);
    let record = |id: &[u8]| {
        world
            .topic
            .record(0)
            .payload(body.as_bytes())
            .headers(OwnedHeaders::new().insert(Header {
                key: "id",
                value: Some(id),
            }))
    };
    world
        .topic
        .send_records([record(b"\0\xff"), record(b"\0\xfe"), record(b"\0\xff")]);
    assert_eq!(
        counts(&world.drain(&Pipeline {
            event: "id: header.id",
            ..world.pipeline(ADD)
        })),
        [2, 1, 0, 0, 0]
    );
}

#[test]
fn sources_share_ids_only_within_a_scope() {
    let world = World::new(1);
    let second = crate::support::topic::Topic::new(1);
    let third = crate::support::topic::Topic::new(1);
    world.topic.send(events(0..5));
    // Another source spells the event its own way, which is no conflict.
    second.send((0..5).map(with_id));
    third.send(events(0..5));
    let source = |name: &str, topic: &str, scope: &str| {
        format!(
            "{{ name: {name}, kafka: {{ topics: [{topic}] }}, event: {{ id: $.id, {scope} }} }}"
        )
    };
    let sources = [
        source("a", &world.topic.name, ""),
        source("b", &second.name, "scope: a"),
        source("c", &third.name, ""),
    ]
    .join(", ");
    let only_c =
        "\n  - { name: only-c, sources: [c], values: { key: $.key }, key: [key], upsert: state }";
    let file = world.write_text(&format!(
        "name: {}\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: '{}' }}\nsources: [{sources}]\nhandlers:{ADD}{only_c}",
        world.topic.name, world.db.url, world.topic.brokers
    ));
    let report = run(&["run", &file, "--until-idle", "--json"])
        .json()
        .remove(0);
    assert_eq!(
        (counts(&report), &report["handlers"]["only-c"]["applied"]),
        ([10, 5, 0, 0, 0], &json!(5))
    );
}

#[test]
fn by_position_equal_bodies_are_distinct_and_a_replay_is_not() {
    let world = World::new(2);
    let pipeline = Pipeline {
        event: "id: position",
        ..world.pipeline(ADD)
    };
    world.topic.spread(vec![with_id(1); 6]);
    assert_eq!(counts(&world.drain(&pipeline)), [6, 0, 0, 0, 0]);
    world
        .db
        .run("UPDATE counterfoil.stream SET next_offset = 0");
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([0, 6, 0, 0, 0], 6)
    );
}

#[test]
fn a_known_id_with_other_content_is_a_conflict() {
    let world = World::new(1);
    let changed = r#"{"id":1,"key":1,"amount":10}"#;
    world.topic.send([
        r#"{"id":1,"key":1,"amount":1}"#,
        "{ \"amount\": 1,\n \"key\": 1, \"id\": 1 }",
        changed,
        changed,
    ]);
    for (name, settings, event, expected, added, parked) in [
        // The two conflicts are one event and its repeat.
        ("park", "", "id: $.id", [1, 1, 2, 0, 0], 1, 1),
        (
            "count",
            "conflicts: count",
            "id: $.id",
            [1, 1, 2, 0, 0],
            1,
            0,
        ),
        (
            "apply",
            "conflicts: apply",
            "id: $.id",
            [2, 2, 0, 0, 0],
            11,
            0,
        ),
        (
            "compare",
            "",
            "id: $.id, compare: [$.key]",
            [1, 3, 0, 0, 0],
            1,
            0,
        ),
    ] {
        let pipeline = Pipeline {
            name: name.into(),
            group: format!("{}{name}", world.topic.name),
            settings,
            event,
            ..world.pipeline(ADD)
        };
        let before = world.total();
        assert_eq!(
            (counts(&world.drain(&pipeline)), world.total() - before),
            (expected, added),
            "{name}"
        );
        assert_eq!(
            column(&world.failures(&pipeline), "reason"),
            vec!["conflict"; parked],
            "{name}"
        );
    }
}

#[test]
fn a_business_key_acts_once_and_a_failed_event_does_not_take_it() {
    let world = World::new(1);
    world.db.run("ALTER TABLE total ADD CHECK (amount > 0)");
    let pipeline = world.pipeline(&ADD.replace(
        "amount: $.amount }",
        "amount: $.amount, request: $.request }\n    once_per: [request]",
    ));
    let event = |(id, request, amount): (i32, &str, i32)| {
        json!({ "id": id, "key": 1, "request": request, "amount": amount }).to_string()
    };
    world
        .topic
        .send([(1, "a", -1), (2, "a", 1), (3, "a", 10), (4, "b", 100)].map(event));
    assert_eq!(counts(&world.drain(&pipeline)), [3, 0, 0, 0, 1]);
    world.topic.send([event((5, "b", 1000))]);
    assert_eq!(
        (
            &world.drain(&pipeline)["handlers"]["add"]["repeat"],
            world.total()
        ),
        (&json!(1), 101)
    );
}

#[test]
fn two_pipelines_on_one_database_each_apply_an_event_once() {
    let world = World::new(2);
    world.topic.spread(events(0..20).chain(events(0..20)));
    let file = |name: &str| {
        world.write(&Pipeline {
            name: name.into(),
            group: format!("{}{name}", world.topic.name),
            ..world.pipeline(ADD)
        })
    };
    let reports = run(&["run", &file("a"), &file("b"), "--until-idle", "--json"]).json();
    assert_eq!(column(&reports, "pipeline"), ["a", "b"]);
    assert_eq!(
        (counts(&reports[0]), counts(&reports[1]), world.total()),
        ([20, 20, 0, 0, 0], [20, 20, 0, 0, 0], 40)
    );
}

#[test]
fn a_unique_violation_on_the_users_table_is_a_failure() {
    let world = World::new(1);
    let pipeline = world.pipeline(
        "\n  - { name: insert, values: { key: $.key }, sql: 'INSERT INTO total VALUES (:key, 1)' }",
    );
    world.topic.send(events(0..11));
    assert_eq!(counts(&world.drain(&pipeline)), [10, 0, 0, 0, 1]);
    assert_eq!(column(&world.failures(&pipeline), "sqlstate"), ["23505"]);
}

#[test]
fn a_topic_or_a_handler_that_left_the_file_must_come_back_unchanged() {
    let world = World::new(1);
    let elsewhere = World::new(1);
    let once = |key: &str| format!("{ADD}\n    once_per: [{key}]");
    world.drain(&world.pipeline(&once("key")));
    elsewhere.drain(&Pipeline {
        url: world.db.url.clone(),
        ..elsewhere.pipeline(KEEP)
    });

    let by_position = Pipeline {
        event: "id: position",
        ..world.pipeline(&once("key"))
    };
    world
        .command(&["run"], &by_position, &["--until-idle"])
        .assert_fails(2, &["the identity of events in", "has changed"]);
    let by_amount = world.pipeline(&once("amount"));
    world
        .command(&["run"], &by_amount, &["--until-idle"])
        .assert_fails(2, &["the business key of add has changed"]);
    world.drain(&world.pipeline(&once("key")));
}
