//! The first release itself, before today's build, beside it, and after a rollback.

use serde_json::{Value, json};

use crate::support::endpoint::Endpoint;
use crate::support::wait_until;
use crate::world::{ADD, Finished, Pipeline, Process, World, column, counts, events, run};

const TABLES: &str = "CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
    CREATE TABLE copy (id int PRIMARY KEY)";
const HANDLERS: &str = "
  - name: add
    types: [Added]
    values: { request: $.request, amount: $.amount }
    once_per: [request]
    sql: INSERT INTO total AS t VALUES (1, :amount) ON CONFLICT (key) DO UPDATE SET amount = t.amount + excluded.amount
  - name: keep
    types: [Changed, Removed]
    values: { key: $.key, version: $.version }
    key: [key]
    newest_by: [version]
    upsert: state
    delete_when: { event.type: Removed }
  - { name: child, types: [Child], values: { id: $.key, parent: $.parent }, key: [id], upsert: child }";
const COPY: &str =
    "\n  - { name: copy, types: [Child], values: { id: $.key }, key: [id], upsert: copy }";
const TELL: &str =
    "\n  - { name: tell, types: [Added], values: { request: $.request }, emit: { to: out } }";

fn first_release(arguments: &[&str]) -> Process {
    let binary =
        std::env::var("COUNTERFOIL_FIRST_RELEASE").expect("run this through scripts/test --full");
    Process::start_binary(&binary, &[arguments, &["--json"]].concat(), &[])
}

pub fn old(arguments: &[&str]) -> Finished {
    first_release(arguments).finish()
}

fn new(arguments: &[&str]) -> Finished {
    run(&[arguments, &["--json"]].concat())
}

#[track_caller]
fn drained(finished: Finished) -> [i64; 5] {
    counts(&finished.json()[0])
}

/// `rest` goes after the handlers.
fn file(world: &World, rest: &str) -> String {
    let url = &world.db.url;
    let brokers = &world.topic.brokers;
    let topic = &world.topic.name;
    world.write_text(&format!(
        "name: test
database: {{ url: '{url}' }}
kafka: {{ brokers: '{brokers}', group: {topic}, properties: {{ session.timeout.ms: 3000, heartbeat.interval.ms: 300 }} }}
retry: {{ attempts: 1000, backoff: {{ first: 100ms, max: 500ms }} }}
sources:
  - {{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ id: $.id, type: $.type, compare: [$.amount] }} }}
  - {{ name: files, files: {{}}, event: {{ id: $.id, type: $.type, time: {{ from: $.at, default: '2020-01-01T00:00:00Z' }} }} }}
handlers:{HANDLERS}{rest}"
    ))
}

fn world(partitions: i32) -> World {
    let world = World::new(partitions);
    world.db.run(TABLES);
    world
}

/// With a UUID for its id, and a number that the first release compares as it is written.
fn added(number: i64) -> String {
    format!(
        r#"{{"id":"00000000-0000-4000-8000-{number:012}","type":"Added","request":{number},"amount":1.0}}"#
    )
}

fn event(id: &str, kind: &str, mut fields: Value) -> String {
    (fields["id"], fields["type"]) = (id.into(), kind.into());
    fields.to_string()
}

fn start_old(file: &str) -> Process {
    first_release(&["run", file, "--listen", "127.0.0.1:0"])
}

fn start_new(file: &str) -> Process {
    Process::start(&["run", file, "--listen", "127.0.0.1:0", "--json"])
}

/// Has the first release put rows into every table of its ledger. Returns the events that it applied.
fn write_history(world: &mut World, file: &str, saved: &str) -> Vec<String> {
    old(&["run", file, "--until-idle"]).json();
    world.topic.delete();
    world.topic.create(&[]);
    old(&["accept", file, "gap", "--yes"]).json();

    let mut applied: Vec<String> = (1..=3).map(added).collect();
    applied.push(event("kept", "Changed", json!({ "key": 1, "version": 5 })));
    applied.push(event(
        "removed",
        "Removed",
        json!({ "key": 2, "version": 5 }),
    ));
    world.topic.send(&applied);
    world.topic.send([
        event("dead", "Changed", json!({ "key": 3, "version": "many" })),
        event(
            "discarded",
            "Changed",
            json!({ "key": 4, "version": "many" }),
        ),
        event("waiting", "Child", json!({ "key": 1, "parent": 1 })),
    ]);
    // It is killed, so that its row stays and its messages are still unsent.
    let replica = start_old(file);
    wait_until("it has parked three events", || {
        world
            .db
            .number("SELECT count(*) FROM counterfoil.failures, counterfoil.replica")
            == 3
    });
    drop(replica);
    let discarded = world
        .db
        .rows("SELECT id FROM counterfoil.failures WHERE event_id = 'discarded'")
        .remove(0);
    old(&["failures", "discard", file, &discarded, "--yes"]).json();
    old(&["ingest", file, saved]).json();
    world.db.run("INSERT INTO counterfoil.business_key SELECT gen_random_uuid(), owner, '2001-01-01' FROM counterfoil.business_key LIMIT 1");
    old(&["prune", file, "--yes"]).json();
    applied
}

#[test]
#[ignore = "needs the first release"]
fn its_whole_ledger_is_kept_through_an_upgrade_and_a_rollback() {
    let mut world = world(1);
    let endpoint = Endpoint::closed();
    let destination = format!(
        "destinations: [{{ name: out, http: {{ url: '{}' }}, timeout: 1s }}]",
        endpoint.url
    );
    let file = file(
        &world,
        &format!("{TELL}\n{destination}\nretention: {{ business_keys: 400d }}"),
    );
    let saved = world.write_text(&added(4));
    let applied = write_history(&mut world, &file, &saved);
    for table in world
        .db
        .rows("SELECT tablename FROM pg_tables WHERE schemaname = 'counterfoil'")
    {
        assert!(
            world
                .db
                .number(&format!("SELECT count(*) FROM counterfoil.{table}"))
                > 0,
            "{table} is empty"
        );
    }

    let before = world.ledger();
    for command in [
        &["status", &file][..],
        &["audit", &file],
        &["check", &file],
        &["explain", &file, "removed"],
    ] {
        new(command).json();
    }
    new(&["failures", "retry", &file, "--all", "--dry-run"]).assert_fails(1, &["2 still fail"]);
    assert_eq!(world.ledger(), before, "looking does not upgrade");

    let kept = || {
        [
            "(SELECT pipeline, part, meaning FROM counterfoil.definition)",
            "(SELECT id, pipeline, decided_at, who, what FROM counterfoil.decision)",
            "counterfoil.gap",
            "counterfoil.file",
            "counterfoil.guard",
            "counterfoil.marked_table",
            // Columns that the upgrade adds must be empty.
            "(SELECT jsonb_strip_nulls(to_jsonb(m)) FROM counterfoil.message m)",
            "counterfoil.unsent",
        ]
        .map(|table| {
            world
                .db
                .rows(&format!("SELECT t::text FROM {table} t ORDER BY 1"))
        })
    };
    let failures = old(&["failures", "list", &file]).json();
    let tables = kept();
    assert_eq!(new(&["migrate", &file]).json()[0]["applied"], 1);
    assert_eq!(
        (new(&["failures", "list", &file]).json(), kept()),
        (failures, tables)
    );

    endpoint.open();
    let late = |round: &str| {
        [
            event(
                &format!("repeat {round}"),
                "Added",
                json!({ "request": 1, "amount": 1, "round": round }),
            ),
            event(
                &format!("older {round}"),
                "Changed",
                json!({ "key": 1, "version": 4 }),
            ),
            event(
                &format!("revives {round}"),
                "Changed",
                json!({ "key": 2, "version": 4 }),
            ),
            event("discarded", "Changed", json!({ "key": 4, "version": 1 })),
        ]
    };
    world.topic.send(
        applied
            .iter()
            .cloned()
            .chain(late("new"))
            .chain([added(4), added(5)]),
    );
    // The file's event has another scope, so its business key is what stops it.
    assert_eq!(
        drained(new(&["run", &file, "--until-idle"])),
        [5, 6, 0, 0, 0]
    );
    assert_eq!(drained(new(&["ingest", &file, &saved])), [0, 1, 0, 0, 0]);
    let rows = || {
        (
            world.total(),
            world.db.rows("SELECT key, version FROM state"),
        )
    };
    assert_eq!(rows(), (5, vec!["1|5".into()]));
    let ids = world
        .db
        .rows("SELECT id FROM counterfoil.outbox ORDER BY 1");
    wait_until("every message is sent", || {
        new(&["run", &file, "--until-idle"]).json();
        ids.iter().all(|id| {
            endpoint
                .requests()
                .iter()
                .any(|request| request.header("webhook-id") == Some(id))
        })
    });

    // The rollback needs no step of its own.
    world.topic.send(
        applied
            .iter()
            .cloned()
            .chain(late("old"))
            .chain([added(5), added(6)]),
    );
    world.db.run("INSERT INTO parent VALUES (1)");
    old(&["run", &file, "--until-idle"]).json();
    old(&["failures", "retry", &file, "--all", "--state", "waiting"]).json();
    assert_eq!(
        (rows(), world.db.rows("SELECT id FROM child")),
        ((6, vec!["1|5".into()]), vec!["1".into()])
    );
    assert_eq!(
        column(&old(&["failures", "list", &file]).json(), "event_id"),
        ["dead"]
    );
    old(&["audit", &file]).json();
    new(&["audit", &file]).json();
}

#[test]
#[ignore = "needs the first release"]
fn it_runs_beside_this_build_while_that_migrates() {
    let world = world(4);
    let file = world.write(&world.pipeline(ADD));
    let first = start_old(&file);
    world.topic.spread(events(0..20_000));
    wait_until("it is at work", || world.total() > 0);
    let second = start_new(&file);
    second.wait_for_partitions(2);
    first.wait_for_partitions(2);
    // Each repeat is in another partition than its original.
    world.topic.spread(events(10_001..30_000));
    world.wait_for_total(30_000);
    assert!(counts(&second.stop())[0] > 0);
    world.topic.spread(events(25_001..31_000));
    world.wait_for_total(31_000);
    assert!(counts(&first.stop())[0] > 0);
    old(&["run", &file, "--until-idle"]).json();
    assert_eq!((world.total(), world.parked()), (31_000, 0));
    new(&["audit", &file]).json();
}

#[test]
#[ignore = "needs the first release"]
fn it_neither_loses_a_new_handlers_event_nor_revives_what_is_retired() {
    let world = world(1);
    let endpoint = Endpoint::new(|_| Some("200 OK".into()));
    let once = "\n  - { name: once, types: [Other], values: { id: $.key }, once_per: [id], sql: 'SELECT :id::int' }";
    let old_file = file(
        &world,
        &format!(
            "{once}\ndestinations: [{{ name: out, http: {{ url: '{}' }} }}]",
            endpoint.url
        ),
    );
    let new_file = file(&world, COPY);
    old(&["run", &old_file, "--until-idle"]).json();
    world
        .topic
        .send([event("a", "Child", json!({ "key": 1, "parent": 1 }))]);
    new(&["run", &new_file, "--until-idle"]).json();
    world.db.run("INSERT INTO parent VALUES (1)");
    old(&["failures", "retry", &old_file, "--all"])
        .assert_fails(1, &["waits for a handler that this file lacks"]);

    let first = start_old(&old_file);
    first.wait_for_partitions(1);
    let _second = start_new(&new_file);
    wait_until("the new handler has its row", || {
        world.db.rows("SELECT id FROM copy") == ["1"]
    });
    wait_until("both report", || {
        world.db.number("SELECT count(*) FROM counterfoil.replicas") == 2
    });
    // A command registers its file at once, as a replica does every ten seconds.
    old(&["ingest", &old_file, &world.write_text(&added(1))]).json();
    assert_eq!(
        world
            .db
            .rows("SELECT is_retired FROM counterfoil.destination"),
        ["t"]
    );
    assert_eq!(
        world.db.number(
            "SELECT count(*) FROM counterfoil.definition WHERE part = 'the business key of once'"
        ),
        0
    );
}

#[test]
#[ignore = "needs the first release"]
fn an_accepted_change_shuts_it_out_of_one_pipeline_until_it_accepts_its_own_file() {
    let world = world(1);
    let once = ADD.replace("    sql:", "    once_per: [key]\n    sql:");
    let original = world.write(&world.pipeline(&once));
    let renamed = world.write(&world.pipeline(&once.replace("add", "sum")));
    let other = Pipeline {
        name: "other".into(),
        group: format!("{}-other", world.topic.name),
        ..world.pipeline(crate::world::KEEP)
    };
    let replica = start_old(&original);
    let bystander = start_old(&world.write(&other));
    world.topic.send(events(0..1));
    world.wait_for_total(1);

    new(&["accept", &renamed, "change", "--yes"]).json();
    world.topic.send(events(1..3));
    replica.wait_for_log("a later release has shut this one out");
    wait_until("the other pipeline goes on", || {
        world.db.number("SELECT count(*) FROM state") == 3
    });
    assert_eq!(world.total(), 1);
    drop((replica, bystander));
    old(&["run", &renamed, "--until-idle"])
        .assert_fails(2, &["closed to this release", "accept FILE change"]);
    assert_eq!(
        drained(new(&["run", &renamed, "--until-idle"])),
        [2, 0, 0, 0, 0]
    );

    old(&["accept", &original, "change", "--yes"]).json();
    world.topic.send(events(2..4));
    assert_eq!(
        drained(old(&["run", &original, "--until-idle"])),
        [1, 1, 0, 0, 0]
    );
    assert_eq!(drained(new(&["run", &original, "--until-idle"])), [0; 5]);
}

#[test]
#[ignore = "needs the first release"]
fn a_file_that_merges_shuts_it_out_and_builds_on_its_ranks() {
    let world = world(1);
    let per_row = crate::world::KEEP.replace("$.amount", "{ from: $.amount, absent: keep }");
    let original = world.write(&world.pipeline(&per_row));
    let merging = world.write(&world.pipeline(&format!("{per_row}\n    ranks: per_column")));
    world.send(&[json!({ "id": 1, "key": 1, "version": 5, "amount": 5 })]);
    old(&["run", &original, "--until-idle"]).json();

    world.send(&[
        json!({ "id": 2, "key": 1, "version": 8 }),
        json!({ "id": 3, "key": 1, "version": 6, "amount": 6 }),
        json!({ "id": 4, "key": 1, "version": 4, "amount": 4 }),
    ]);
    new(&["run", &merging, "--until-idle"]).json();
    assert_eq!(world.db.rows("SELECT * FROM state"), ["1|8|6"]);
    old(&["run", &original, "--until-idle"]).assert_fails(2, &["closed to this release"]);
}

#[test]
#[ignore = "needs the first release"]
fn it_refuses_a_ledger_that_this_build_made() {
    let world = world(1);
    let file = file(&world, "");
    new(&["migrate", &file]).json();
    old(&["run", &file, "--until-idle"]).assert_fails(2, &["needs a release that knows format 2"]);
}
