//! A file that does not fit exits 2, names its line, cause and fix, and consumes nothing.

use crate::support::port;
use crate::world::{ADD, KEEP, Pipeline, World, events, run};

#[test]
fn a_file_that_does_not_fit_the_database_is_refused() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE strict (LIKE state INCLUDING ALL, owner text NOT NULL); CREATE VIEW seen AS SELECT * FROM state;
         CREATE TABLE loose (LIKE state); CREATE UNIQUE INDEX ON loose (key) WHERE amount > 0",
    );
    world.topic.send(events(0..5));
    let unstored = |settings: &str| {
        KEEP.replace(
            "$.version",
            &format!("{{ from: $.version, store: false{settings} }}"),
        )
    };
    let sql = |statement: &str| {
        format!("\n  - name: h\n    values: {{ key: $.key }}\n    sql: |\n      {statement}")
    };
    // The handlers start on line 6.
    for (handlers, line, cause, fix) in [
        (
            KEEP.replace("newest_by", "newest"),
            9,
            "unknown key `newest`",
            "did you mean `newest_by`?",
        ),
        (
            KEEP.replace("upsert: state", "upsert: states"),
            10,
            "no table `states`",
            "did you mean `state`?",
        ),
        (
            KEEP.replace("upsert: state", "upsert: 'a b; --'"),
            10,
            "no table",
            "create it",
        ),
        (
            KEEP.replace("upsert: state", "upsert: seen"),
            10,
            "is not a table",
            "`sql`",
        ),
        (
            KEEP.replace("amount:", "amonut:"),
            7,
            "no column `amonut`",
            "did you mean `amount`?",
        ),
        (
            KEEP.replace("upsert: state", "upsert: loose"),
            8,
            "no unique index",
            "CREATE UNIQUE INDEX ON public.loose (\"key\")",
        ),
        (
            KEEP.replace("upsert: state", "upsert: strict"),
            10,
            "`owner` of public.strict is NOT NULL",
            "owner: $.field",
        ),
        (
            KEEP.replace("$.amount", "{ from: $.amount, type: uuid }"),
            10,
            "cannot take these values",
            "`type`",
        ),
        (
            unstored(""),
            7,
            "no column or parameter gives it a type",
            "type: bigint",
        ),
        (
            unstored(", type: 'int); --'"),
            7,
            "there is no type",
            "bigint",
        ),
        (
            unstored(", type: json"),
            9,
            "has no order",
            "a number or a time",
        ),
        (
            format!(
                "{KEEP}\n    delete_when: {{ $.gone: true }}{}",
                unstored(", type: date").replace("keep", "other")
            ),
            15,
            "cannot be compared",
            "(number)",
        ),
        (
            sql("UPDATE total SET amount = 0\n      WHERE kee = :key"),
            10,
            "the SQL does not prepare: column \"kee\" does not exist",
            "total.key",
        ),
        (
            sql("INSERT INTO loose VALUES (:key) ON CONFLICT (key) DO NOTHING"),
            9,
            "cannot run",
            "unique index",
        ),
        (
            sql("SELECT :key IS NULL"),
            9,
            "does not prepare",
            "give the value a `type`",
        ),
        (
            sql("INSERT INTO total (key) VALUES (:key)"),
            9,
            "`amount` of public.total is NOT NULL",
            "add it to the INSERT",
        ),
    ] {
        let file = world.write(&world.pipeline(&handlers));
        run(&["run", &file, "--until-idle"])
            .assert_fails(2, &[&format!("{file}:{line}: "), cause, fix]);
    }
    assert_eq!(
        world.db.rows("SELECT to_regnamespace('counterfoil')"),
        ["NULL"]
    );
    assert_eq!(world.topic.committed(&world.topic.name), 0);
}

#[test]
fn one_bad_file_keeps_the_others_from_consuming() {
    let world = World::new(1);
    world.topic.send(events(0..5));
    let good = world.write(&world.pipeline(ADD));
    let bad = world.write(&Pipeline {
        name: "bad".into(),
        group: "bad".into(),
        ..world.pipeline(&KEEP.replace("state", "nowhere"))
    });
    run(&["run", &good, &bad]).assert_fails(2, &[&bad, "nowhere"]);
    run(&["run", &good, &good]).assert_fails(2, &["has the same name"]);
    run(&["run", &good, "absent.yaml"]).assert_fails(2, &["absent.yaml: cannot read the file"]);
    assert_eq!(world.total(), 0);
}

#[test]
fn bad_connection_settings_are_refused_without_showing_secrets() {
    let world = World::new(1);
    let with = |properties| Pipeline {
        properties,
        ..world.pipeline(ADD)
    };
    for (pipeline, line, cause) in [
        (
            with("enable.auto.commit: true"),
            3,
            "only after Postgres has",
        ),
        (
            with("isolation.level: read_uncommitted"),
            3,
            "aborted records",
        ),
        (with("topic.auto.offset.reset: latest"), 3, "never skipped"),
        (with("sasl.pasword: hunter2"), 3, "sasl.pasword"),
        (with("security.protocol: hunter2"), 3, "security.protocol"),
        (
            with("group.protocol: consumer, session.timeout.ms: 9000"),
            3,
            "session.timeout.ms",
        ),
        (
            Pipeline {
                url: format!("{}_absent&password=hunter2", world.db.url),
                ..world.pipeline(ADD)
            },
            2,
            "3D000",
        ),
    ] {
        let file = world.write(&pipeline);
        let finished = run(&["run", &file]);
        finished.assert_fails(2, &[&format!("{file}:{line}: "), cause, "fix: "]);
        assert!(!finished.stderr.contains("hunter2"), "{}", finished.stderr);
    }
}

#[test]
fn a_missing_topic_is_named() {
    let world = World::new(1);
    world.topic.delete();
    run(&["run", &world.write(&world.pipeline(ADD)), "--until-idle"])
        .assert_fails(1, &["paused (topic_missing)", &world.topic.name]);
}

#[test]
fn a_connections_error_is_named_however_many_log_lines_precede_it() {
    let world = World::new(1);
    let closed = port::reserve().to_string();
    let file = world.write(&Pipeline {
        brokers: closed,
        properties: "debug: all",
        ..world.pipeline(ADD)
    });
    run(&["check", &file, "--log-level=debug"])
        .assert_fails(2, &["the last error was", "Connection refused"]);
}
