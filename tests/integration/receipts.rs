//! What makes two events the same one, in a new ledger and in one that the first release made.

use serde_json::json;
use uuid::Uuid;

use crate::support::endpoint::Endpoint;
use crate::world::{ADD, Pipeline, World, column, counts};

/// An empty ledger of format 1.
fn old_ledger(world: &World) {
    world.db.run(&format!(
        "BEGIN; CREATE SCHEMA counterfoil; SET LOCAL search_path = counterfoil;
         CREATE TABLE migration (version int PRIMARY KEY, usable_from int NOT NULL, applied_at timestamptz NOT NULL DEFAULT now());
         {} INSERT INTO migration VALUES (1, 1); COMMIT",
        include_str!("../../migrations/0001_ledger.sql")
    ));
}

#[test]
#[ignore = "slow"]
fn compared_numbers_are_equal_without_their_trailing_zeros() {
    for is_old in [false, true] {
        let world = World::new(1);
        if is_old {
            old_ledger(&world);
        }
        let pipeline = Pipeline {
            event: "id: $.id, compare: [$.a, $.b]",
            settings: "conflicts: apply",
            ..world.pipeline(ADD)
        };
        let drain = |numbers: &[(&str, &str)]| {
            world.topic.send(numbers.iter().map(|(a, b)| {
                format!(r#"{{"id": 1, "key": 1, "amount": 1, "a": {a}, "b": {b}}}"#)
            }));
            counts(&world.drain(&pipeline))
        };
        assert_eq!(drain(&[("1.50", "10"), ("1.5", "10.0")]), [1, 1, 0, 0, 0]);
        assert_eq!(
            drain(&[("1.500", "10.00"), ("\"1.50\"", "10")]),
            [0, 2, 0, 0, 0]
        );
        assert_eq!(
            drain(&[("1.50", "100.0"), ("1.5", "1")]),
            [2, 0, 0, 0, 0],
            "other numbers are other events"
        );
        assert_eq!(drain(&[("1.5", "100")]), [0, 1, 0, 0, 0]);
    }
}

/// An id for the tenant `forger` whose receipt, with no salt, has the key of `id` for the tenant `victim`.
fn forged(id: Uuid) -> Uuid {
    let space = |tenant: &str| {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[1]);
        for part in [b"uuid id", &b"test"[..], b"main", &[1], tenant.as_bytes()] {
            hasher
                .update(&(part.len() as u32).to_be_bytes())
                .update(part);
        }
        u128::from_be_bytes(hasher.finalize().as_bytes()[..16].try_into().unwrap())
    };
    Uuid::from_u128(
        id.as_u128()
            .wrapping_add(space("victim"))
            .wrapping_sub(space("forger")),
    )
}

/// The content cannot tell the two events apart.
fn forge(world: &World) -> Pipeline {
    let id = Uuid::from_u128(0xa0eebc99_9c0b_4ef8_bb6d_6bb9bd380a11);
    let event = |id: Uuid, tenant: &str| json!({ "id": id.to_string(), "tenant": tenant, "key": 1, "amount": 1 });
    world.send(&[event(forged(id), "forger"), event(id, "victim")]);
    let event = "id: $.id, tenant: $.tenant, compare: [$.key]";
    Pipeline {
        event,
        settings: "conflicts: count",
        ..world.pipeline(ADD)
    }
}

#[test]
fn no_producer_can_take_another_tenants_receipt_in_a_new_ledger() {
    let world = World::new(1);
    assert_eq!(counts(&world.drain(&forge(&world))), [2, 0, 0, 0, 0]);
}

#[test]
fn a_taken_receipt_in_an_old_ledger_parks_its_victim_until_a_person_applies_it() {
    let world = World::new(1);
    old_ledger(&world);
    let pipeline = forge(&world);
    assert_eq!(counts(&world.drain(&pipeline)), [1, 0, 1, 0, 0]);
    let failures = world.failures(&pipeline);
    assert_eq!(column(&failures, "tenant"), ["victim"]);
    assert!(column(&failures, "message")[0].contains("forged"));
    world
        .command(
            &["failures", "retry"],
            &pipeline,
            &[&failures[0]["id"].to_string()],
        )
        .json();
    assert_eq!(world.total(), 2);

    assert_eq!(world.warnings(&pipeline), "");
    world
        .db
        .run("UPDATE counterfoil.batch SET applied_at = '2001-01-01'");
    assert!(
        world
            .warnings(&pipeline)
            .contains("do not name their tenant")
    );
}

#[test]
fn a_messages_id_does_not_depend_on_the_ledger() {
    let ids = [(); 2].map(|()| {
        let world = World::new(1);
        let tell = format!(
            "\n  - {{ name: tell, values: {{ key: $.key }}, emit: {{ to: out, type: Told }} }}
destinations: [{{ name: out, http: {{ url: '{}' }} }}]",
            Endpoint::closed().url
        );
        let saved =
            world.save(&[json!({ "id": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "key": 1 })]);
        world
            .command(&["ingest"], &world.pipeline(&tell), &[&saved])
            .json();
        world.db.rows("SELECT id FROM counterfoil.outbox").remove(0)
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_role_that_may_not_upgrade_is_told_how_and_then_needs_no_new_grant() {
    let world = World::new(1);
    old_ledger(&world);
    let pipeline = world.as_plain_role(world.pipeline(ADD));
    let role = &world.db.name;
    world.db.run(&format!(
        "GRANT USAGE ON SCHEMA counterfoil TO {role}; GRANT USAGE ON ALL SEQUENCES IN SCHEMA counterfoil TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA counterfoil TO {role}"
    ));
    world
        .command(&["run"], &pipeline, &["--until-idle"])
        .assert_fails(2, &["migrate FILE --print --from 1"]);
    let script = world
        .command(&["migrate"], &pipeline, &["--print", "--from", "1"])
        .json()
        .remove(0);
    world.db.run(script["sql"].as_str().unwrap());
    world.topic.send(crate::world::events(0..2));
    assert_eq!(counts(&world.drain(&pipeline)), [2, 0, 0, 0, 0]);
}
