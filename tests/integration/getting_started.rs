//! `check`, and databases as a DBA sets them up.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{ADD, KEEP, ORDERS, Pipeline, World, column, counts, events, run};

#[test]
fn check_warns_of_children_that_outlive_a_delete() {
    let world = World::new(1);
    world.db.run(ORDERS);
    let handlers = "
  - { name: order, upsert: orders, key: [id], newest_by: [version], delete_when: { $.gone: true },
      values: { id: $.order, customer_id: $.customer, version: $.version } }
  - { name: lines, replace: order_lines, key: [order_id], newest_by: [version], for_each: $.lines,
      values: { order_id: $.order, line_number: item.n, sku: item.sku, version: { from: $.version, type: int, store: false } } }";
    let warnings = world
        .command(&["check"], &world.pipeline(handlers), &[])
        .json()
        .remove(0)["warnings"]
        .clone();
    assert_eq!(
        (
            &warnings[0]["line"],
            &warnings[0]["fix"].to_string().contains("delete_when")
        ),
        (&json!(8), &true)
    );
}

#[test]
fn check_warns_of_a_type_that_is_nearly_another_handlers() {
    let world = World::new(1);
    let handlers = format!("{ADD}\n    types: [Placed, SentV1]{KEEP}\n    types: [Plaecd, SentV2]");
    let said = run(&[
        "check",
        &world.write(&Pipeline {
            event: "id: $.id, type: $.type",
            ..world.pipeline(&handlers)
        }),
    ]);
    assert!(
        said.code == Some(0)
            && said
                .stdout
                .contains("warning: only `keep` lists the type `Plaecd`")
            && !said.stdout.contains("Sent"),
        "{}",
        said.stdout
    );
}

#[test]
fn check_warns_of_a_value_that_a_soft_delete_never_writes() {
    let world = World::new(1);
    world.db.run("ALTER TABLE state ADD deleted_at timestamptz");
    let warns = |types: &str| {
        let handlers = format!(
            "{KEEP}\n    types: {types}\n    delete_when: {{ event.type: Gone }}\n    soft_delete: deleted_at"
        );
        let pipeline = Pipeline {
            event: "id: $.id, type: $.type",
            ..world.pipeline(&handlers)
        };
        world.warnings(&pipeline).contains("never writes `amount`")
    };
    assert_eq!(["[Gone]", "[Gone, Changed]"].map(warns), [true, false]);
}

#[test]
fn check_warns_of_every_mirrored_value_that_does_not_convert() {
    let world = World::new(1);
    world
        .db
        .run("CREATE TABLE person (id int PRIMARY KEY, born date, hired date)");
    world.send(&[json!({ "id": 1, "born": 10957, "hired": 18000 })]);
    let warned_of = |values: &str| {
        let handler =
            format!("\n  - {{ name: copy, columns: all, upsert: person, key: [id]{values} }}");
        let said = world.warnings(&world.pipeline(&handler));
        ["born", "hired"].map(|column| said.contains(&format!("fails in `copy`: {column}")))
    };
    let born = "born: { from: $.born, as: epoch_days }";
    let hired = "hired: { from: $.hired, as: epoch_days }";
    assert_eq!(warned_of(""), [true, true]);
    assert_eq!(warned_of(&format!(", values: {{ {born} }}")), [false, true]);
    assert_eq!(
        warned_of(&format!(", values: {{ {born}, {hired} }}")),
        [false, false]
    );
}

#[test]
fn the_summary_says_when_a_retry_has_cured_what_it_counts_as_failed() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent)",
    );
    world.send(&[
        json!({ "id": 1, "type": "Child", "parent": 2 }),
        json!({ "id": 2, "type": "Parent" }),
    ]);
    let handlers = "
  - { name: parent, types: [Parent], values: { id: $.id }, upsert: parent, key: [id] }
  - { name: child, types: [Child], values: { id: $.id, parent: $.parent }, upsert: child, key: [id] }";
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        settings: "batch: { max_events: 1 }",
        ..world.pipeline(handlers)
    };
    let said = run(&["run", &world.write(&pipeline), "--until-idle"]).stdout;
    assert!(
        said.contains("2 applied") && said.contains("1 failed\n  0 failures are still open"),
        "{said}"
    );
}

#[test]
fn a_rebuild_names_all_the_handlers_that_it_lacks() {
    let world = World::new(1);
    let handlers = ["first", "second", "third"].map(|name| KEEP.replace("keep", name));
    let pipeline = world.pipeline(&handlers.concat());
    world.drain(&pipeline);
    world
        .command(
            &["rebuild"],
            &pipeline,
            &["--handler", "first", "--dry-run"],
        )
        .assert_fails(2, &["--handler second --handler third"]);
}

#[test]
fn a_failure_names_its_item_its_enum_or_its_new_type() {
    let world = World::new(1);
    world.db.run(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (key int PRIMARY KEY, today mood)",
    );
    let handlers = "\n  - { name: moods, upsert: moods, key: [key], for_each: $.list, values: { key: item, today: $.mood } }";
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(handlers)
    };
    let events = [
        json!({ "id": 1, "type": "Felt", "mood": "calm", "list": [1, "x"] }),
        json!({ "id": 2, "type": "Felt", "mood": "cross", "list": [1] }),
        json!({ "id": 3, "type": "NoteAdded" }),
    ];
    world.topic.send(events.map(|event| event.to_string()));
    world.drain(&pipeline);
    let failures = world.failures(&pipeline);
    let wanted = [
        "in item 2, key",
        "today: invalid input value for enum mood",
        "if NoteAdded is not for this handler, give it `types`",
    ];
    let messages = column(&failures, "message");
    assert!(
        messages.len() == 3
            && messages
                .iter()
                .zip(wanted)
                .all(|(message, part)| message.contains(part)),
        "{messages:?}"
    );
}

#[test]
fn check_suggests_the_topic_that_was_meant() {
    let world = World::new(1);
    let text = std::fs::read_to_string(world.write(&world.pipeline(ADD))).unwrap();
    let topic = &world.topic.name;
    let misspelt = world.write_text(&text.replace(&format!("[{topic}]"), &format!("[{topic}s]")));
    run(&["check", &misspelt]).assert_fails(2, &[&format!("did you mean `{topic}`?")]);
}

#[test]
fn each_refused_privilege_names_the_grant_that_ends_it() {
    let world = World::new(1);
    let role = &world.db.name;
    let pipeline = Pipeline {
        url: format!("{}&options=-c%20role%3D{role}", world.db.url),
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    world.db.run(&format!(
        "CREATE ROLE {role}; GRANT SELECT ON total TO {role}; ALTER TABLE state ADD number serial"
    ));
    let follow = |command: &str, grants: &[&str]| {
        let said = world.command(&[command], &pipeline, &[]).stderr;
        let fixes = said
            .lines()
            .filter_map(|line| line.strip_prefix("  fix: run ")?.split(", or have").next());
        let fixes: Vec<&str> = fixes.collect();
        assert!(
            fixes.len() == grants.len()
                && fixes
                    .iter()
                    .zip(grants)
                    .all(|(fix, grant)| fix.contains(grant)),
            "{said}"
        );
        fixes.into_iter().for_each(|fix| world.db.run(fix));
    };
    follow(
        "check",
        &[
            "GRANT INSERT, UPDATE ON public.total TO",
            "GRANT SELECT, INSERT, UPDATE ON public.state TO",
        ],
    );
    follow(
        "check",
        &["GRANT USAGE ON SEQUENCE public.state_number_seq TO"],
    );
    follow("migrate", &["GRANT CREATE ON DATABASE"]);
    world
        .command(&["migrate"], &world.pipeline(ADD), &[])
        .json();
    follow("check", &["ON ALL TABLES IN SCHEMA"]);

    let running = world.start(&pipeline);
    world.topic.send(events(0..1));
    world.wait_for_total(1);
    world.db.run(&format!("REVOKE UPDATE ON state FROM {role}"));
    world.topic.send(events(1..2));
    let grant = format!("GRANT UPDATE ON public.state TO {role}");
    wait_until("status names the grant", || {
        world
            .command(&["status"], &pipeline, &[])
            .stdout
            .contains(&grant)
    });
    world
        .command(&["run"], &pipeline, &[])
        .assert_fails(2, &[&grant]);
    world.db.run(&grant);
    world.wait_for_total(2);
    drop(running);
    world
        .db
        .run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn check_shows_what_samples_would_write_and_writes_nothing() {
    let world = World::new(1);
    let bodies: Vec<String> = events(11..12)
        .chain(events(1..2))
        .chain([r#"{"id":3,"key":3,"version":1,"amount":-1}"#.to_owned()])
        .collect();
    for text in [
        format!("\u{feff}{}\r\n\r\n", bodies.join("\r\n")),
        format!("[\n{}\n]", bodies.join(",\n")),
    ] {
        let check = world.command(
            &["check"],
            &world.pipeline(KEEP),
            &["--sample", &world.write_text(&text)],
        );
        check.assert_fails(1, &["1 of the samples would fail"]);
        let samples = serde_json::from_str::<Value>(&check.stdout).unwrap()["samples"]
            .as_array()
            .unwrap()
            .clone();
        assert_eq!(
            column(&samples, "outcome"),
            ["applied", "applied", "failed"]
        );
        assert_eq!(
            (
                &samples[0]["steps"][0]["rows"],
                &samples[1]["steps"][0]["effect"]
            ),
            (
                &json!([{ "key": "1", "version": "11", "amount": "1" }]),
                &json!("stale")
            )
        );
    }
    assert_eq!(
        world
            .db
            .rows("SELECT count(*), to_regnamespace('counterfoil') FROM state"),
        ["0|NULL"]
    );
}

#[test]
fn check_reports_privileges_columns_and_topics_at_once() {
    let world = World::new(1);
    let role = &world.db.name;
    world.db.run(&format!("CREATE ROLE {role}"));
    world.topic.delete();
    let pipeline = Pipeline {
        url: format!("{}&options=-c%20role%3D{role}", world.db.url),
        ..world.pipeline(&format!("{ADD}{}", KEEP.replace("amount:", "amonut:")))
    };
    world.command(&["check"], &pipeline, &[]).assert_fails(
        2,
        &[
            ":4: the topic",
            ":8: Postgres: permission denied for table total",
            ":10: public.state has no column",
        ],
    );
    world.db.run(&format!("DROP ROLE {role}"));
}

#[test]
fn a_role_without_ddl_rights_runs_on_a_ledger_that_a_dba_made() {
    let world = World::new(1);
    let role = &world.db.name;
    let pipeline = Pipeline {
        url: format!("{}&options=-c%20role%3D{role}", world.db.url),
        ..world.pipeline(&format!("{ADD}{KEEP}\n    delete_when: {{ $.gone: true }}"))
    };
    world.db.run(&format!(
        "CREATE ROLE {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON total, state TO {role}"
    ));
    world
        .command(&["run"], &pipeline, &[])
        .assert_fails(2, &["permission denied"]);
    world
        .db
        .run(&run(&["migrate", &world.write(&pipeline), "--print"]).stdout);
    world.db.run(&format!(
        "GRANT USAGE ON SCHEMA counterfoil TO {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA counterfoil TO {role};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA counterfoil TO {role}"
    ));
    world.topic.send(events(0..10).chain(["{".to_owned()]));
    assert_eq!(counts(&world.drain(&pipeline)), [10, 0, 0, 0, 1]);
    world
        .db
        .run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn the_schema_and_completions_are_printed() {
    assert_eq!(
        serde_json::from_str::<Value>(&run(&["schema"]).stdout).unwrap()["title"],
        "Counterfoil pipeline"
    );
    assert!(
        run(&["completions", "bash"])
            .stdout
            .contains("--until-idle")
    );
}

#[test]
fn check_names_a_type_that_no_handler_wants_and_a_database_that_is_not_there() {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, type: $.type",
        ..world.pipeline(&format!("{ADD}\n    types: [Recieved]"))
    };
    let sample =
        world.write_text(r#"[{"id": 1, "type": "Received"}, {"id": 2, "type": "RecievedAll"}]"#);
    let said = run(&["check", &world.write(&pipeline), "--sample", &sample]).stdout;
    assert!(
        said.contains("ignored: no handler wants this Received; is `Recieved` misspelt?"),
        "{said}"
    );
    assert!(
        said.contains("no handler wants this RecievedAll\n"),
        "{said}"
    );

    let misspelt = Pipeline {
        url: world.db.url.replace(&world.db.name, "absent"),
        ..pipeline
    };
    run(&["check", &world.write(&misspelt)])
        .assert_fails(2, &["does not exist", "correct the database's name"]);
}
