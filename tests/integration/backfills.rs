//! `backfill`.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, World, column, events, run};

const COUNT: [&str; 4] = ["--handler", "add", "--any-order", "--yes"];
const TYPED: &str = "id: $.id, type: $.type";
const KEEP_CHANGES: &str = "
  - { name: keep, types: [Changed], values: { key: $.key, version: $.version, amount: $.amount }, key: [key], newest_by: [version], upsert: state }";

fn event(id: i64, kind: &str, amount: i64) -> Value {
    json!({ "id": id, "type": kind, "key": id % 3, "version": id, "amount": amount })
}

/// The pipeline before `ADD` is added, and after.
fn files(world: &World, handlers: &str) -> [Pipeline; 2] {
    [handlers.to_owned(), format!("{handlers}{ADD}")].map(|handlers| Pipeline {
        event: TYPED,
        ..world.pipeline(&handlers)
    })
}

#[track_caller]
fn backfill(world: &World, pipeline: &Pipeline, more: &[&str]) -> Value {
    let arguments = [&COUNT, more].concat();
    world
        .command(&["backfill"], pipeline, &arguments)
        .json()
        .remove(0)
}

#[test]
fn a_counter_gets_each_event_once_whatever_became_of_it() {
    let world = World::new(1);
    let [old, new] = files(&world, KEEP_CHANGES);
    let applied = event(1, "Changed", 1);
    let ignored = event(2, "Noted", 10);
    let failing = [3, 4, 5].map(|id| event(id, "Changed", -100_000));
    world.send(&[
        applied.clone(),
        ignored.clone(),
        applied.clone(),
        ignored.clone(),
    ]);
    world.send(&failing);
    world.drain(&old);
    let ids: Vec<String> = world
        .failures(&old)
        .iter()
        .map(|row| row["id"].to_string())
        .collect();
    let correct = |pipeline, place: usize, amount| {
        let payload = world.write_text(&event(3 + place as i64, "Changed", amount).to_string());
        world
            .command(
                &["failures", "retry"],
                pipeline,
                &[&ids[place], "--payload", &payload],
            )
            .json();
    };
    correct(&old, 0, 100);
    world
        .command(&["failures", "discard"], &old, &[&ids[1], "--yes"])
        .json();

    world.send(&[event(6, "Changed", 1000)]);
    let started = world.command(&["run"], &new, &["--until-idle"]);
    assert!(
        started
            .stderr
            .contains("counterfoil backfill FILE --handler add"),
        "{}",
        started.stderr
    );
    assert!(world.warnings(&new).contains("`add` has not seen"));
    let rewind = run(&[
        "rewind",
        &world.write(&new),
        "--to",
        "earliest",
        "--dry-run",
    ])
    .stdout;
    assert!(
        rewind.contains("change nothing") && rewind.contains("backfill"),
        "{rewind}"
    );
    world
        .command(&["backfill"], &new, &COUNT[..3])
        .assert_fails(2, &["--yes"]);

    assert_eq!(
        (&backfill(&world, &new, &[])["applied"], world.total()),
        (&json!(3), 1111)
    );
    assert_eq!(backfill(&world, &new, &[])["applied"], 0);
    correct(&new, 2, 10_000);
    world.send(&[applied, ignored]);
    world
        .command(&["rewind"], &new, &["--to", "earliest", "--yes"])
        .json();
    world.drain(&new);
    assert_eq!((world.total(), world.left_of_jobs()), (11_111, 0));
    assert!(!world.warnings(&new).contains("has not seen"));
    let explained = world.command(&["explain"], &new, &["1"]).json().remove(0);
    assert_eq!(
        explained["receipts"][0]["handlers"],
        json!({ "keep": "applied", "add": "applied" })
    );
    assert_eq!(world.command(&["audit"], &new, &[]).json()[0]["missing"], 0);
    assert_eq!(
        world.db.rows(
            "SELECT what FROM counterfoil.decisions WHERE what ~ 'backfill' ORDER BY decided_at"
        ),
        [
            "started a backfill of add --any-order",
            "ended the backfill of add: done"
        ]
    );
}

#[test]
#[ignore = "slow"]
fn it_survives_a_kill_and_a_rolling_update_and_refuses_a_rival() {
    let world = World::new(3);
    let [old, new] =
        [KEEP.to_owned(), format!("{KEEP}{ADD}")].map(|handlers| world.pipeline(&handlers));
    let old_replica = world.start(&old);
    world.topic.spread(events(0..3000).chain(events(0..500)));
    wait_until("the old file has applied them", || {
        world
            .db
            .number("SELECT coalesce(max(version), 0) FROM state")
            == 2999
    });

    let slow = [&COUNT[..], &["--rate", "100"]].concat();
    let job = world.start_command("backfill", &new, &slow);
    world.wait_for_job();
    world
        .command(&["backfill"], &new, &COUNT)
        .assert_fails(1, &["is running a backfill of add"]);
    let status = world.command(&["status"], &new, &[]).json().remove(0);
    assert_eq!(
        (&status["jobs"][0]["kind"], &status["jobs"][0]["is_running"]),
        (&json!("backfill"), &json!(true))
    );
    world.topic.spread(events(2500..4000));
    let new_replica = world.start(&new);
    new_replica.wait_for_log("consuming");
    let wait_for_jobs = |running: f64, stopped: f64| {
        wait_until("the metric counts the jobs", || {
            let count = |state| new_replica.series("jobs", state);
            count("running") == [running] && count("stopped") == [stopped]
        });
    };
    wait_for_jobs(1.0, 0.0);
    drop(job);
    wait_for_jobs(0.0, 1.0);

    world.topic.spread(events(3500..5000));
    assert_eq!(backfill(&world, &new, &[])["is_file_current"], true);
    wait_for_jobs(0.0, 0.0);
    old_replica.stop();
    world.drain(&new);
    assert_eq!((world.total(), world.left_of_jobs()), (5000, 0));
}

#[test]
#[ignore = "slow"]
fn a_cancelled_one_leaves_no_job_and_the_next_goes_on() {
    let world = World::new(1);
    let [old, new] =
        [KEEP.to_owned(), format!("{KEEP}{ADD}")].map(|handlers| world.pipeline(&handlers));
    world.topic.send(events(0..2000));
    world.drain(&old);
    let slow = [&COUNT[..], &["--rate", "50"]].concat();
    let job = world.start_command("backfill", &new, &slow);
    world.wait_for_job();
    world.command(&["backfill"], &new, &["--cancel"]).json();
    job.finish().assert_fails(1, &["cancelled"]);
    let job = world.start_command("backfill", &new, &slow);
    world.wait_for_job();
    job.signal("INT");
    job.finish().assert_fails(1, &["cancelled"]);
    assert!(world.left_of_jobs() == 0 && world.total() < 2000);

    // The pipeline goes on without the handler, until its file is deployed.
    assert_eq!(backfill(&world, &new, &[])["is_file_current"], false);
    world.topic.send(events(2000..2100));
    world.drain(&old);
    world.drain(&new);
    assert!(world.warnings(&new).contains("has not seen"));
    assert_eq!(
        (&backfill(&world, &new, &[])["applied"], world.total()),
        (&json!(100), 2100)
    );
}

#[test]
fn an_event_that_fails_is_retried_for_that_handler_alone() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE seen (id int); ALTER TABLE total ADD CHECK (amount < 50)");
    let [old, new] = files(
        &world,
        "\n  - { name: seen, types: [Changed], values: { id: $.id }, insert: seen }",
    );
    world.send(&[
        event(1, "Changed", 1),
        event(2, "Changed", 100),
        event(3, "Noted", 1000),
    ]);
    world.drain(&old);
    world.drain(&new);
    world
        .command(&["backfill"], &new, &COUNT)
        .assert_fails(1, &["2 events have failed"]);
    assert_eq!(column(&world.failures(&new), "handler"), ["add", "add"]);
    let id = world.failures(&new)[0]["id"].to_string();
    let payload = world.write_text(&event(2, "Changed", 20).to_string());
    world
        .command(&["failures", "retry"], &new, &[&id, "--payload", &payload])
        .json();
    world
        .db
        .run("ALTER TABLE total DROP CONSTRAINT total_amount_check");
    world
        .command(&["failures", "retry"], &new, &["--all"])
        .json();
    assert_eq!(
        (world.total(), world.db.number("SELECT count(*) FROM seen")),
        (1021, 2)
    );

    // A rebuild gives the correction to the handler that had it.
    let compare = ["--handler", "add", "seen", "--any-order", "--dry-run"];
    world.command(&["rebuild"], &new, &compare).json();
}

#[test]
#[ignore = "slow"]
fn a_handler_that_depends_on_order_stays_off_until_it_has_caught_up() {
    let world = World::new(3);
    world.db.run("CREATE TABLE trail (key int PRIMARY KEY, numbers text CHECK (numbers !~ '1 2 3 4 5 6 7$' OR key > 0))");
    let trail = "
  - name: trail
    values: { key: $.key, n: { from: $.n, type: text } }
    sql: INSERT INTO trail AS t (key, numbers) VALUES (:key, :n) ON CONFLICT (key) DO UPDATE SET numbers = t.numbers || ' ' || :n";
    let file = |more: &str| Pipeline {
        event: "id: $.id, type: $.type, entity: $.key, sequence: $.n",
        source: ", order: sequence",
        ..world.pipeline(&format!("{KEEP_CHANGES}{more}"))
    };
    let send = |numbers: std::ops::Range<i64>| {
        let of = |n: i64| {
            let kind = if n % 3 == 0 { "Noted" } else { "Changed" };
            (0..20).map(move |key| json!({ "id": format!("{key}-{n}"), "type": kind, "key": key, "n": n, "version": n, "amount": 1 }).to_string())
        };
        let mut events: Vec<String> = numbers.flat_map(of).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut events);
        world.topic.spread(events);
    };
    send(10..20);
    world.drain(&file(""));
    send(1..10);
    world.drain(&file(""));
    let arguments = ["--handler", "trail", "--yes"];
    world
        .command(&["backfill"], &file(trail), &arguments)
        .assert_fails(2, &["starts: after_backfill"]);

    let new = file(&format!("{trail}\n    starts: after_backfill"));
    send(20..30);
    world.drain(&new);
    assert_eq!(world.db.number("SELECT count(*) FROM trail"), 0);
    let _replica = world.start(&new);
    world
        .command(&["backfill"], &new, &arguments)
        .assert_fails(1, &["must not pass it"]);
    assert_eq!(
        world.db.rows("SELECT numbers FROM trail WHERE key = 0"),
        ["1 2 3 4 5 6"]
    );
    world
        .db
        .run("ALTER TABLE trail DROP CONSTRAINT trail_check");
    world
        .command(&["failures", "retry"], &new, &["--all"])
        .json();

    let job = world.start_command("backfill", &new, &arguments);
    (3..8).for_each(|tens| send(tens * 10..tens * 10 + 10));
    job.finish().json();
    send(80..90);
    let all: Vec<String> = (1..90).map(|n| n.to_string()).collect();
    wait_until("every trail is whole", || {
        world
            .db
            .rows("SELECT count(*), numbers FROM trail GROUP BY 2")
            == [format!("20|{}", all.join(" "))]
    });
    world
        .command(&["rebuild"], &new, &["--handler", "trail", "--dry-run"])
        .json();
}

#[test]
#[ignore = "slow"]
fn what_could_apply_twice_or_be_missed_needs_a_persons_word() {
    let world = World::new(1);
    let [old, new] = files(&world, KEEP_CHANGES);
    world.send(&[1, 2, 3, 4].map(|id| event(id, "Changed", 10_i64.pow(id as u32))));
    world.drain(&old);
    let refused = |pipeline: &Pipeline, arguments: &[&str], code, part| {
        world
            .command(&["backfill"], pipeline, arguments)
            .assert_fails(code, &[part]);
    };
    refused(&new, &["--handler", "add", "--yes"], 2, "--any-order");
    let renamed = Pipeline {
        handlers: ADD.into(),
        ..new.clone()
    };
    refused(&renamed, &COUNT, 2, "may be `keep`");
    let telling = Pipeline {
        handlers: format!(
            "{KEEP_CHANGES}\n  - {{ name: tell, values: {{ id: $.id }}, emit: {{ to: out }} }}"
        ),
        settings: "destinations: [{ name: out, http: { url: 'http://127.0.0.1:9/' } }]",
        ..new.clone()
    };
    refused(&telling, &["--handler", "tell", "--yes"], 2, "--emit");
    world
        .command(
            &["backfill"],
            &telling,
            &["--handler", "tell", "--emit", "--yes"],
        )
        .json();
    assert_eq!(
        world.db.number("SELECT count(*) FROM counterfoil.outbox"),
        4
    );

    world.topic.delete_before(0, 1);
    refused(&new, &COUNT, 1, "gone from Kafka");
    assert_eq!(backfill(&world, &new, &["--from", "now"])["applied"], 0);
    let pruning = Pipeline {
        settings: "retention: { receipts: 1ms }",
        ..old
    };
    world.send(&[event(2, "Changed", 100)]);
    world.drain(&pruning);
    wait_until("the receipts are pruned", || {
        world.command(&["prune"], &pruning, &["--yes"]).json();
        world.db.number("SELECT count(*) FROM counterfoil.receipt") < 8
    });
    refused(&new, &COUNT, 1, "pruned");
    backfill(&world, &new, &["--force"]);
    assert_eq!(world.total(), 11_100);
}

#[test]
fn it_reads_files_that_are_still_there_and_leaves_out_what_was_erased() {
    let world = World::new(1);
    let file = |handlers: &str| {
        world.write_rest(&format!(
            "sources: [{{ name: in, files: {{}}, format: jsonl, event: {{ {TYPED}, entity: $.key }} }}]\nhandlers:{handlers}"
        ))
    };
    let [old, new] = [file(KEEP_CHANGES), file(&format!("{KEEP_CHANGES}{ADD}"))];
    let loaded = world.save(&[
        event(1, "Changed", 1),
        event(2, "Changed", 10),
        event(3, "Noted", 100),
        event(5, "Noted", 1000),
    ]);
    run(&["ingest", &old, &loaded, "--json"]).json();
    run(&["erase", &old, "--entity", "2", "--yes", "--json"]).json();
    let backfill = |more: &[&str]| run(&[&["backfill", &new, "--json"], &COUNT[..], more].concat());
    backfill(&[]).assert_fails(1, &["is gone", "--file"]);
    backfill(&["--file", &loaded]).json();
    assert_eq!(world.total(), 101);
}
