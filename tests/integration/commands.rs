//! The command line, the endpoints and the logs.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, events, run};

#[test]
fn help_version_and_bad_calls() {
    let help = run(&["--help"]);
    assert!(
        help.code == Some(0)
            && ["run", "migrate", "failures"]
                .iter()
                .all(|command| help.stdout.contains(command))
    );
    assert_eq!(
        run(&["--version"]).stdout,
        format!("counterfoil {}\n", env!("CARGO_PKG_VERSION"))
    );
    run(&["run"]).assert_fails(2, &["FILE"]);
    run(&["migrat"]).assert_fails(2, &["migrate"]);
}

#[test]
fn a_dry_run_says_what_would_be_asked_and_changes_nothing_even_with_yes() {
    let world = World::new(1);
    let pipeline = |handlers: &str| {
        let text = std::fs::read_to_string(world.write(&world.pipeline(handlers))).unwrap();
        world.write_text(&format!("{text}\nretention: {{ failures: 1s }}"))
    };
    let (old, new) = (pipeline(KEEP), pipeline(&format!("{KEEP}{ADD}")));
    world.topic.send(events(0..3).chain(["{".to_owned()]));
    run(&["run", &old, "--until-idle", "--json"]).json();
    let renamed = std::fs::read_to_string(&old).unwrap();
    let renamed = world.write_text(&renamed.replace("id: $.id", "id: $.key"));
    let before = world.ledger();
    for (call, part) in [
        (
            &["failures", "discard", &old, "--all"][..],
            "erase 1 events",
        ),
        (&["prune", &old], "delete failures"),
        (&["accept", &renamed, "change"], "apply again"),
        (
            &["backfill", &new, "--handler", "add", "--any-order"],
            "over 3 events",
        ),
    ] {
        let said = run(&[call, &["--dry-run", "--yes", "--json"]].concat()).json();
        assert!(said[0]["would"].to_string().contains(part), "{said:?}");
    }
    assert_eq!((world.ledger(), world.total()), (before, 0));
    run(&["--yes", "failures", "discard", &old, "--all", "--json"]).json();
    assert_eq!(world.failures(&world.pipeline(KEEP)).len(), 0);
}

#[test]
fn json_is_one_object_a_line_from_every_command_and_a_dry_run_says_that_it_is_one() {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, entity: $.id",
        settings: "retention: { failures: 30d }",
        ..world.pipeline(KEEP)
    };
    let file = world.write(&pipeline);
    world.topic.send(events(0..3).chain(["{".to_owned()]));
    for call in [
        "schema",
        "completions bash",
        "migrate FILE --print",
        "migrate FILE",
        "check FILE",
        "run FILE --until-idle",
        "status FILE",
        "audit FILE",
        "explain FILE --entity 1",
        "failures list FILE",
        "failures list FILE --summary",
        "failures show FILE 1",
        "failures discard FILE 1 --dry-run",
        "failures retry FILE 1 --dry-run",
        "erase FILE --entity 1 --dry-run",
        "rewind FILE --to earliest --dry-run",
        "rebuild FILE --handler keep --dry-run",
        "import FILE --sql VALUES(9) --dry-run",
        "prune FILE --dry-run",
        "prune FILE --yes",
        "pause FILE",
        "resume FILE",
    ] {
        let line = format!("{call} --json").replace("FILE", &file);
        let words: Vec<&str> = line.split(' ').collect();
        let finished = run(&words);
        let parse = |line| serde_json::from_str(line).unwrap_or(Value::Null);
        let lines: Vec<Value> = finished.stdout.lines().map(parse).collect();
        let said = format!("{call}: {}{}", finished.stdout, finished.stderr);
        assert!(
            !lines.is_empty() && lines.iter().all(Value::is_object),
            "{said}"
        );
        let is_dry_run = lines.last().unwrap()["dry_run"] == true;
        // Its lines are the released ones: a move and nothing else.
        let is_marked = call.ends_with("--dry-run") && !call.starts_with("rewind");
        assert_eq!(is_dry_run, is_marked, "{said}");
    }
}

#[test]
fn the_error_that_ends_a_command_is_json_if_the_log_is_asked_to_be() {
    let finished = run(&["status", "absent.yaml", "--log-format", "json"]);
    let error: Value = serde_json::from_str(&finished.stderr).unwrap();
    assert_eq!((finished.code, &error["exit_status"]), (Some(2), &json!(2)));
    assert!(error["message"].to_string().contains("absent.yaml"));
}

#[test]
fn a_dry_run_cancels_no_job() {
    for command in ["backfill", "rebuild"] {
        run(&[command, "any.yaml", "--cancel", "--dry-run"])
            .assert_fails(2, &["cannot be used with"]);
    }
}

#[test]
fn migrate_is_safe_to_race_and_to_repeat() {
    let world = World::new(1);
    let text = std::fs::read_to_string(world.write(&world.pipeline(ADD))).unwrap();
    let file =
        world.write_text(&text.replace("database: {", "database: { schema: 'Our \"Ledger\"',"));
    assert_eq!(run(&["failures", "list", &file]).stdout, "No failures.\n");
    let racing: Vec<Process> = (0..4)
        .map(|_| Process::start(&["migrate", &file, "--json"]))
        .collect();
    let applied: i64 = racing
        .into_iter()
        .map(|process| process.finish().json()[0]["applied"].as_i64().unwrap())
        .sum();
    assert_eq!(
        (applied, run(&["migrate", &file, "--json"]).json()),
        (2, vec![json!({ "version": 2, "applied": 0 })])
    );

    world.topic.send(events(0..3).chain(["{".to_owned()]));
    assert_eq!(
        run(&["run", &file, "--until-idle"]).stdout,
        "test: 3 applied, 0 duplicate, 0 conflict, 0 ignored, 1 failed\n"
    );
    assert_eq!(
        world
            .db
            .number(r#"SELECT count(*) FROM "Our ""Ledger""".receipt"#),
        3
    );
}

#[test]
fn metrics_follow_the_events_and_logs_are_json() {
    let world = World::new(1);
    let pipeline = Pipeline {
        settings: "batch: { max_events: 4 }\nlanes: 3",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    world.topic.send(
        events(10..20)
            .chain(events(0..1))
            .chain(events(10..12))
            .chain(["{".to_owned()]),
    );
    let process = world.start(&pipeline);
    wait_until("the inbox is reported", || {
        process.metric("inbox_events", "dead") == 1.0
    });
    wait_until("the lag is reported", || {
        process.series("lag_records", &world.topic.name) == [0.0]
    });
    assert_eq!(
        (
            process.get("/healthz").0,
            process.get("/readyz").0,
            process.get("/other").0
        ),
        (200, 200, 404)
    );
    for (name, label, value) in [
        (
            "events_total",
            r#"outcome="applied",pipeline="test",source="main""#,
            11.0,
        ),
        ("events_total", r#"outcome="duplicate""#, 2.0),
        ("events_total", r#"outcome="failed""#, 1.0),
        (
            "handler_skips_total",
            r#"handler="keep",pipeline="test",reason="stale""#,
            1.0,
        ),
        ("lag_seconds", r#"partition="0""#, 0.0),
        ("batch_size_events_sum", "", 14.0),
        ("inbox_events", "waiting", 0.0),
        ("paused", "gap", 0.0),
    ] {
        assert_eq!(process.series(name, label), [value], "{name} {label}");
    }
    assert!(
        process.metric("transaction_duration_seconds_count", "") >= 4.0
            && process.metric("inbox_oldest_age_seconds", "dead") > 0.0
    );

    let lines: Vec<Value> = process
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines.iter().any(|line| line["message"] == "consuming"
            && line["lanes"] == 3
            && line["span"]["pipeline"] == "test"),
        "{lines:?}"
    );
    let text = run(&[
        "run",
        &world.write(&pipeline),
        "--listen",
        "256.0.0.1",
        "--log-format",
        "text",
    ]);
    text.assert_fails(2, &["cannot listen on 256.0.0.1", "fix: "]);
}
