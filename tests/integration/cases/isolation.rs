//! `test` leaves nothing behind, and disturbs no one.

use super::{Project, assert_passes, assert_says};
use crate::support::{port, wait_until};
use crate::world::{ADD, Pipeline, Process, World, events, run};

/// With `TRIGGER`, a message is sent in each of three ways.
const SENDERS: &str = "
  - { name: notify, values: { amount: $.amount }, emit: { to: out, type: Added } }
  - { name: call, sql: \"SELECT counterfoil.emit('out', 'Called', '{}')\" }";

const TRIGGER: &str = "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN PERFORM counterfoil.emit('out', 'Triggered', NULL); RETURN NULL; END $$;
    CREATE TRIGGER tell AFTER INSERT ON total FOR EACH ROW EXECUTE FUNCTION tell()";

/// Its first event has an id that the live pipeline applies too.
const CASE: &str = "- name: n
  events:
    - body: { id: 1, key: 77, amount: 5 }
    - body: { id: bad, key: 77, amount: many }
  expect:
    - { query: SELECT amount FROM total WHERE key = 77, rows: [[5]] }
    - { query: SELECT reason FROM counterfoil.failures, rows: [[bad_value]] }
  failures: 1
";

const MESSAGES: &str = "- name: messages
  events: [{ body: { id: 1, key: 77, amount: 5 } }]
  expect: [{ query: 'SELECT type, state FROM counterfoil.outbox', rows: [[Added, waiting], [Called, waiting], [Triggered, waiting]] }]
  messages: [{ type: Added, body: { amount: 5 } }, { type: Called, body: {} }, { type: Triggered, body: null }]
- name: their number
  events: [{ body: { id: 1, key: 77, amount: 5 } }]
  messages: 3
";

const SCHEMAS: &str = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'counterfoil%'";

fn senders() -> String {
    let nobody = port::reserve();
    format!("{ADD}{SENDERS}\ndestinations: [{{ name: out, http: {{ url: 'http://{nobody}' }} }}]")
}

#[test]
fn with_no_ledger_none_is_left() {
    let project = Project::new(TRIGGER, &senders());
    project.passes(&format!("{CASE}{MESSAGES}"));
    assert_eq!(project.db.rows(SCHEMAS), [""; 0]);
    assert_eq!(project.db.number("SELECT count(*) FROM total"), 0);
}

#[test]
fn a_ledger_of_either_format_stays_as_it_is() {
    for is_old in [true, false] {
        let world = World::new(1);
        let file = world.write(&world.pipeline(&senders()));
        if is_old {
            world.db.run(&format!(
                "BEGIN; CREATE SCHEMA counterfoil; SET LOCAL search_path = counterfoil;
                 CREATE TABLE migration AS SELECT 1 AS version, 1 AS usable_from, now() AS applied_at; {}; COMMIT",
                include_str!("../../../migrations/0001_ledger.sql")
            ));
        } else {
            run(&["migrate", &file, "--json"]).json();
        }
        world.db.run(TRIGGER);
        let emit = "SELECT proconfig FROM pg_proc WHERE proname = 'emit'";
        let before = (world.ledger(), world.db.rows(emit));
        assert_passes(&run(&[
            "test",
            &file,
            &world.write_text(&format!("{CASE}{MESSAGES}")),
        ]));
        assert_eq!((world.ledger(), world.db.rows(emit)), before);
        assert_eq!(world.db.rows(SCHEMAS), ["counterfoil"]);
    }
}

#[test]
fn a_live_pipeline_goes_on_while_a_changed_file_is_tested() {
    let world = World::new(1);
    let live = world.pipeline(&senders());
    // Its SQL calls `emit`, which must be there first.
    world.command(&["migrate"], &live, &[]).json();
    let replica = world.start(&live);
    world.topic.send(events(0..10));
    world.wait_for_total(10);
    let standing = "SELECT p::text FROM counterfoil.pipeline p UNION ALL SELECT f::text FROM counterfoil.current_file f
                    UNION ALL SELECT d::text FROM counterfoil.definition d ORDER BY 1";
    let before = world.db.rows(standing);

    // The case stops at its query, with its events applied, until the gate opens.
    world.db.run("SELECT pg_advisory_lock(7)");
    let gated = CASE.replace(
        "WHERE key = 77",
        "WHERE key = 77 AND pg_advisory_xact_lock(7) IS NOT NULL",
    );
    let changed = Pipeline {
        event: "id: [$.id, $.key]",
        ..live.clone()
    };
    let test = Process::start(&["test", &world.write(&changed), &world.write_text(&gated)]);
    let waiter = "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database
                  WHERE NOT granted AND objid = 7 AND datname = current_database()";
    wait_until("the case waits", || !world.db.rows(waiter).is_empty());
    let locked = format!(
        "SELECT relname FROM pg_locks JOIN pg_class c ON c.oid = relation
         WHERE pid IN ({waiter}) AND relnamespace = 'counterfoil'::regnamespace"
    );
    assert_eq!(world.db.rows(&locked), [""; 0]);
    world.topic.send(events(10..20));
    world.wait_for_total(20);
    world.db.run("SELECT pg_advisory_unlock(7)");

    assert_passes(&test.finish());
    assert_eq!(world.db.rows(standing), before);
    assert_eq!(
        world
            .db
            .rows("SELECT count(*), max(number) FROM counterfoil.message"),
        ["40|40"]
    );
    assert_eq!(world.parked(), 0);
    assert_eq!(replica.stop()["applied"], 20);
}

#[test]
fn a_role_is_told_what_it_lacks() {
    let world = World::new(1);
    let role = &world.db.name;
    let sending = world.pipeline(&senders());
    run(&["migrate", &world.write(&sending), "--json"]).json();
    let plain = world.as_plain_role(world.pipeline(ADD));
    let cases = world.write_text(CASE);
    // It has no right to the real ledger, and needs none.
    assert_passes(&run(&["test", &world.write(&plain), &cases]));

    world.db.run(TRIGGER);
    run(&["test", &world.write(&plain), &cases]).assert_fails(1, &["emit()", "the ledger's owner"]);
    world
        .db
        .run(&format!("REVOKE CREATE ON DATABASE {role} FROM {role}"));
    let refused = run(&["test", &world.write(&plain), &cases]);
    assert_says(
        &refused.stderr,
        &[&format!("GRANT CREATE ON DATABASE {role} TO {role}")],
    );
}
