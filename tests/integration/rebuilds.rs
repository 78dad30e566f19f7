//! `rebuild`.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, ORDERS, Pipeline, Process, World, events, run};

const RIGHT: &str = "
  - name: keep
    values: { key: $.key, version: { from: $.version, type: bigint, store: false }, amount: $.amount }
    key: [key]
    newest_by: [version]
    upsert: state
    delete_when: { $.op: gone }";
const STATE: &str = "SELECT key, amount FROM state ORDER BY 1";

fn change(key: i64, version: i64, op: &str, amount: i64) -> Value {
    json!({ "id": format!("{key}-{version}"), "key": key, "version": version, "op": op, "amount": amount, "other": 7 })
}

/// The rows that differ, and then the summary.
fn lines(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Changed, missing, removed and extra, over all tables.
#[track_caller]
fn differences(world: &World, pipeline: &Pipeline, arguments: &[&str]) -> [i64; 4] {
    let finished = world.command(
        &["rebuild"],
        pipeline,
        &[&["--handler"], arguments].concat(),
    );
    let summary = lines(&finished.stdout)
        .pop()
        .unwrap_or_else(|| panic!("{}", finished.stderr));
    let tables = summary["tables"].as_array().unwrap();
    let sum = |kind: &str| {
        tables
            .iter()
            .map(|table| table[kind].as_i64().unwrap())
            .sum()
    };
    let counts: [i64; 4] = ["changed", "missing", "removed", "extra"].map(sum);
    let is_finding = arguments.contains(&"--dry-run") && counts != [0; 4];
    assert_eq!(
        finished.code,
        Some(is_finding.into()),
        "{}",
        finished.stderr
    );
    assert_eq!(world.left_of_jobs(), 0);
    counts
}

#[test]
fn it_repairs_rows_ranks_and_markers_and_keeps_what_is_not_its_own() {
    let world = World::new(2);
    world.db.run(
        "ALTER TABLE state ADD note text, ADD number serial; CREATE VIEW shown AS TABLE state",
    );
    let wrong = world.pipeline(
        &RIGHT
            .replace("$.amount", "$.other")
            .replace("gone", "closed"),
    );
    let right = world.pipeline(RIGHT);
    let events = [
        change(1, 2, "set", 10),
        change(1, 1, "set", 11),
        change(2, 1, "set", 20),
        change(2, 5, "gone", 0),
        change(3, 5, "closed", 30),
        change(4, 1, "set", 7),
    ];
    world
        .topic
        .spread(events.iter().chain(&events).map(Value::to_string));
    world.drain(&wrong);
    world
        .db
        .run("UPDATE state SET note = 'mine'; INSERT INTO state (key, amount) VALUES (9, 90)");

    let (ledger, number) = (world.ledger(), world.db.rows("TABLE state_number_seq"));
    let compared = world.command(&["rebuild"], &right, &["--handler", "keep", "--dry-run"]);
    let changed = json!({ "table": "public.state", "difference": "changed", "key": { "key": "1" }, "stored": { "amount": "7" }, "rebuilt": { "amount": "10" } });
    assert!(
        lines(&compared.stdout).contains(&changed),
        "{}{}",
        compared.stdout,
        compared.stderr
    );
    let shown = run(&[
        "rebuild",
        &world.write(&right),
        "--handler",
        "keep",
        "--dry-run",
    ])
    .stdout;
    assert!(
        shown.contains("amount differs in 1 rows")
            && shown.contains("changed (key 1): amount is 7, and should be 10"),
        "{shown}"
    );
    assert_eq!(
        (world.ledger(), world.db.rows("TABLE state_number_seq")),
        (ledger, number)
    );

    world
        .command(&["rebuild"], &right, &["--handler", "keep"])
        .assert_fails(2, &["--yes"]);
    assert_eq!(
        differences(&world, &right, &["keep", "--yes"]),
        [1, 1, 1, 1]
    );
    assert_eq!(
        world
            .db
            .rows("SELECT key, amount, note FROM shown ORDER BY 1"),
        ["1|10|mine", "3|30|NULL", "4|7|mine", "9|90|NULL"]
    );
    assert!(
        world
            .warnings(&right)
            .contains("no replica has that file yet")
    );

    // Each of these is older than what the right mapping knows.
    world.send(&[
        change(2, 4, "set", 21),
        change(3, 4, "set", 31),
        change(1, 0, "gone", 0),
    ]);
    world.drain(&right);
    assert_eq!(
        differences(&world, &right, &["keep", "--delete-extra", "--yes"]),
        [0, 0, 0, 1]
    );
    assert_eq!(world.db.rows(STATE), ["1|10", "3|30", "4|7"]);
    assert_eq!(differences(&world, &right, &["keep", "--dry-run"]), [0; 4]);
}

#[test]
#[ignore = "slow"]
fn it_follows_corrections_discards_and_business_keys() {
    let world = World::new(1);
    world.db.run("ALTER TABLE total ADD CHECK (amount >= 0)");
    let pay = "
  - name: pay
    values: { request: $.request, amount: $.amount }
    once_per: [request]
    max_age: 1h
    sql: INSERT INTO public.total AS t (key, amount) VALUES (1, :amount) ON CONFLICT (key) DO UPDATE SET amount = t.amount + :amount";
    let file = |handlers: &str| Pipeline {
        event: "id: $.id, time: { from: $.at, optional: true }",
        ..world.pipeline(handlers)
    };
    let payment = |id, request, amount| json!({ "id": id, "request": request, "other": id, "amount": amount });
    let mut expired = payment(5, 5, 10_000);
    expired["at"] = json!("2020-01-01T00:00:00Z");
    world.send(&[
        payment(1, 1, 1),
        payment(2, 1, 10),
        payment(3, 3, -50),
        payment(4, 4, -60),
        expired,
    ]);
    world.drain(&file(pay));
    let ids: Vec<String> = world
        .failures(&file(pay))
        .iter()
        .map(|row| row["id"].to_string())
        .collect();
    let payload = world.write_text(&payment(3, 3, 100).to_string());
    world
        .command(
            &["failures", "retry"],
            &file(pay),
            &[&ids[0], "--payload", &payload],
        )
        .json();
    world
        .command(&["failures", "discard"], &file(pay), &[&ids[1], "--yes"])
        .json();
    world
        .command(&["rebuild"], &file(pay), &["--handler", "pay", "--dry-run"])
        .assert_fails(2, &["--any-order"]);
    assert_eq!(
        differences(&world, &file(pay), &["pay", "--any-order", "--dry-run"]),
        [0; 4]
    );

    let rekeyed = file(&pay.replace("$.request", "$.other"));
    assert_eq!(
        differences(&world, &rekeyed, &["pay", "--any-order", "--yes"]),
        [1, 0, 0, 0]
    );
    let mut repeat = payment(6, 6, 1000);
    repeat["other"] = json!(2);
    world.send(&[repeat]);
    world.drain(&rekeyed);
    assert_eq!(world.total(), 111);

    let pruning = Pipeline {
        settings: "retention: { failures: 1ms }",
        ..rekeyed.clone()
    };
    world.command(&["prune"], &pruning, &["--yes"]).json();
    world
        .command(
            &["rebuild"],
            &rekeyed,
            &["--handler", "pay", "--any-order", "--yes"],
        )
        .assert_fails(1, &["corrections"]);
    assert_eq!((world.total(), world.left_of_jobs()), (111, 0));
}

#[test]
fn it_repairs_parents_with_their_lists_and_fires_no_message() {
    let world = World::new(1);
    world.db.run(ORDERS);
    let handlers = "
  - { name: order, values: { id: $.id, customer_id: $.customer, version: $.version }, key: [id], newest_by: [version], upsert: orders, delete_when: { $.op: gone } }
  - name: lines
    for_each: $.lines
    values: { order_id: $.id, version: { from: $.version, type: int, store: false }, line_number: item.n, sku: item.sku }
    key: [order_id]
    newest_by: [version]
    replace: order_lines
    delete_when: { $.op: gone }";
    let file = |handlers: &str| Pipeline {
        event: "id: [$.id, $.version]",
        settings: "destinations: [{ name: out, http: { url: 'http://127.0.0.1:9/' } }]",
        ..world.pipeline(handlers)
    };
    let order = |id, version, op, skus: &[&str]| {
        let lines: Vec<Value> = skus
            .iter()
            .zip(1..)
            .map(|(sku, n)| json!({ "n": n, "sku": sku }))
            .collect();
        json!({ "id": id, "version": version, "op": op, "customer": 1, "lines": lines, "all": [{ "n": 1, "sku": "a" }, { "n": 9, "sku": "z" }] })
    };
    world.send(&[
        order(1, 1, "set", &["a", "b"]),
        order(2, 1, "set", &[]),
        order(3, 1, "set", &["c"]),
        order(3, 2, "gone", &[]),
    ]);
    world.drain(&file(
        &handlers
            .replace("$.lines", "$.all")
            .replace("gone", "never"),
    ));
    let right = file(handlers);
    let rebuild = |arguments: &[&str]| {
        world.command(
            &["rebuild"],
            &right,
            &[&["--yes", "--handler"], arguments].concat(),
        )
    };
    rebuild(&["order"]).assert_fails(1, &["would cascade to order_lines"]);
    rebuild(&["lines"]).assert_fails(2, &["--handler order"]);

    world.db.run(
        "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
             $$BEGIN PERFORM counterfoil.emit('out', 'Added', '{}'); NEW.note = 'fired'; RETURN NEW; END$$;
         CREATE TRIGGER tell BEFORE INSERT ON order_lines FOR EACH ROW EXECUTE FUNCTION tell()",
    );
    rebuild(&["order", "lines"]).assert_fails(2, &["--triggers fire"]);
    assert_eq!(
        differences(
            &world,
            &right,
            &["order", "lines", "--triggers", "fire", "--yes"]
        ),
        [0, 1, 6, 0]
    );
    assert_eq!(
        world
            .db
            .rows("SELECT order_id, sku, note FROM order_lines ORDER BY 2"),
        ["1|a|NULL", "1|b|fired"]
    );
    assert_eq!(
        world.db.rows("SELECT id FROM orders ORDER BY 1"),
        ["1", "2"]
    );
    assert_eq!(
        world.db.number("SELECT count(*) FROM counterfoil.outbox"),
        0
    );
}

#[test]
fn with_history_gone_it_repairs_only_the_rows_whose_newest_event_is_there() {
    let world = World::new(1);
    let wrong = world.pipeline(&RIGHT.replace("$.amount", "$.other"));
    let right = world.pipeline(RIGHT);
    world.send(&[
        change(1, 9, "set", 10),
        change(2, 9, "gone", 0),
        change(3, 1, "set", 30),
    ]);
    world.send(&[
        change(1, 2, "set", 11),
        change(2, 2, "set", 21),
        change(3, 2, "set", 31),
        change(4, 1, "set", 40),
    ]);
    world.drain(&wrong);
    let between = world.db.rows("SELECT to_json(now()) #>> '{}'").remove(0);
    world.send(&[change(5, 1, "set", 50)]);
    world.drain(&wrong);
    world.topic.delete_before(0, 3);
    world
        .command(&["rebuild"], &right, &["--handler", "keep", "--yes"])
        .assert_fails(1, &["gone from Kafka", "--partial"]);

    assert_eq!(
        differences(
            &world,
            &right,
            &["keep", "--partial", "--from", &between, "--yes"]
        ),
        [1, 0, 0, 0]
    );
    assert_eq!(
        differences(&world, &right, &["keep", "--partial", "--yes"]),
        [2, 0, 0, 0]
    );
    assert_eq!(world.db.rows(STATE), ["1|7", "3|31", "4|40", "5|50"]);
}

#[test]
fn it_refuses_what_would_be_wrong() {
    let world = World::new(1);
    world
        .db
        .run("CREATE FUNCTION bump() RETURNS void LANGUAGE sql AS 'UPDATE state SET amount = 1'");
    world.topic.send(events(0..5));
    world.drain(&world.pipeline(KEEP));
    let sql = |text: &str| {
        format!("{KEEP}\n  - {{ name: it, values: {{ key: $.key }}, sql: \"{text}\" }}")
    };
    for (handlers, name, code, part) in [
        (
            sql("UPDATE state SET amount = 1 WHERE key = :key"),
            "keep",
            2,
            "--handler it",
        ),
        (sql("SELECT bump()"), "it", 2, "cannot be redirected"),
        (
            sql("INSERT INTO total (key, amount) SELECT :key, 1 FROM bump()"),
            "it",
            2,
            "cannot be redirected",
        ),
        (
            sql("INSERT INTO total (key, amount) VALUES (:key, extract(epoch FROM now()))"),
            "it",
            2,
            "uses now",
        ),
        (
            sql("UPDATE total SET amount = 1 WHERE key = :key"),
            "it",
            2,
            "only update",
        ),
        (
            format!("{KEEP}{ADD}").replace("$.amount }\n    sql", "$.absent }\n    sql"),
            "add",
            1,
            "fails under this file",
        ),
    ] {
        world
            .command(
                &["rebuild"],
                &world.pipeline(&handlers),
                &["--handler", name, "--any-order", "--yes"],
            )
            .assert_fails(code, &[part]);
        assert_eq!((world.left_of_jobs(), world.total()), (0, 0));
    }
}

#[test]
fn it_refuses_to_give_soft_deletes_its_own_time() {
    let world = World::new(1);
    world.db.run("ALTER TABLE state ADD deleted_at timestamptz");
    let pipeline = |time: &str| {
        world.write_rest(&format!(
            "sources: [{{ name: in, files: {{}}, event: {{ id: $.id{time} }} }}]
handlers:
  - {{ name: keep, values: {{ key: $.id, version: $.id }}, upsert: state, key: [key], newest_by: [version],
      delete_when: {{ $.gone: true }}, soft_delete: deleted_at }}"
        ))
    };
    let (timeless, timed) = (pipeline(""), pipeline(", time: $.at"));
    let events = world.save(&[json!({ "id": 1, "gone": true, "at": "2030-01-01T00:00:00Z" })]);
    run(&["ingest", &timeless, &events, "--json"]).json();
    let rebuild = |file| {
        run(&[
            "rebuild",
            file,
            "--handler",
            "keep",
            "--file",
            &events,
            "--yes",
            "--json",
        ])
    };
    rebuild(&timeless).assert_fails(2, &["time of the rebuild", "event.time"]);
    rebuild(&timed).json();
}

#[test]
fn it_refuses_webhooks_since_they_are_not_kept() {
    let world = World::new(1);
    let file = world.write_rest(&format!(
        "sources: [{{ name: hooks, webhook: {{ path: /in, verify: none }}, event: {{ id: $.id }} }}]\nhandlers:{KEEP}"
    ));
    let replica = Process::start(&["run", &file, "--listen", "127.0.0.1:0"]);
    replica.wait_for_log("consuming");
    let body = change(77, 1, "set", 1).to_string();
    assert_eq!(
        Client::connect(&replica.listening("address"))
            .unwrap()
            .post("/in", &[], &body),
        Some(200)
    );
    wait_until("it is applied", || {
        world.db.number("SELECT count(*) FROM state WHERE key = 77") == 1
    });
    run(&["rebuild", &file, "--handler", "keep", "--yes"])
        .assert_fails(1, &["webhooks of hooks were not kept"]);
}

#[test]
#[ignore = "slow"]
fn a_killed_one_goes_on_and_an_abandoned_one_is_removed() {
    let world = World::new(2);
    let counter = world.pipeline(ADD);
    world.topic.spread(events(0..3000));
    world.drain(&counter);
    world.db.run("UPDATE total SET amount = 0");
    let start = || {
        let job = world.start_command(
            "rebuild",
            &counter,
            &["--handler", "add", "--any-order", "--yes", "--rate", "100"],
        );
        world.wait_for_job();
        job
    };
    drop(start());
    world
        .db
        .run("UPDATE counterfoil.job SET seen_at = now() - interval '2 days'");
    let replica = world.start(&counter);
    wait_until("the replica has removed it", || world.left_of_jobs() == 0);
    replica.stop();

    let job = start();
    world
        .command(
            &["rebuild"],
            &counter,
            &["--handler", "add", "--any-order", "--dry-run"],
        )
        .assert_fails(1, &["is running a rebuild"]);
    drop(job);
    assert_eq!(
        differences(&world, &counter, &["add", "--any-order", "--yes"]),
        [10, 0, 0, 0]
    );
    assert_eq!(world.total(), 3000);
    let starts = "SELECT count(*) FROM counterfoil.decision WHERE kind = 'start_job'";
    assert_eq!(world.db.number(starts), 2);
}
