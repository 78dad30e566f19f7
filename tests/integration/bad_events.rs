//! A bad event goes to the inbox alone, and its neighbours apply.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use crate::support::database::connect;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, World, column, counts, events, run};

#[test]
fn each_kind_of_bad_event_is_parked_with_its_bytes() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
         ALTER TABLE state ADD note text, ADD parent int REFERENCES parent, ADD seat int UNIQUE DEFERRABLE INITIALLY DEFERRED;
         INSERT INTO state (key, seat) VALUES (-1, 1);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no % here', NEW.note; END $$;
         CREATE TRIGGER refuse BEFORE UPDATE ON state FOR EACH ROW WHEN (NEW.note = 'private') EXECUTE FUNCTION refuse()",
    );
    let optional = ["note", "parent", "seat"]
        .map(|name| format!("{name}: {{ from: $.{name}, optional: true }}"))
        .join(", ");
    let handlers = format!(
        "{ADD}{}",
        KEEP.replace("amount: $.amount", &format!("amount: $.amount, {optional}"))
    );
    let pipeline = Pipeline {
        settings: "limits: { event_bytes: 2kB, depth: 8 }",
        ..world.pipeline(&handlers)
    };
    let with = |extra: &str| {
        format!(r#"{{"id":"private","key":0,"version":9999,"amount":1,{extra}}}"#).into_bytes()
    };
    let bad = [
        (b"{\"id\": private".to_vec(), "undecodable"),
        (b"{\"id\":\"\xff\0\"}".to_vec(), "undecodable"),
        (Vec::new(), "undecodable"),
        (with(r#""note":"private\u0000""#), "bad_value"),
        (with(r#""id":"private\u0000""#), "bad_value"),
        (
            br#"{"key":1,"version":1,"amount":1}"#.to_vec(),
            "missing_value",
        ),
        (with(r#""key":null"#), "missing_value"),
        (with(r#""amount":"private""#), "bad_value"),
        (with(r#""amount":-1"#), "constraint"),
        (with(r#""seat":1"#), "constraint"),
        (with(r#""note":"private""#), "rejected"),
        (with(r#""parent":2"#), "missing_parent"),
        (
            with(&format!(r#""note":"{}""#, "x".repeat(2000))),
            "too_large",
        ),
        (with(r#""deep":[[[[[[[[1]]]]]]]]"#), "too_deep"),
    ];
    let good = events(0..100).map(String::into_bytes);
    world.topic.send(
        good.zip(&bad)
            .flat_map(|(good, (bad, _))| [good, bad.clone()]),
    );

    let finished = run(&[
        "run",
        &world.write(&pipeline),
        "--until-idle",
        "--json",
        "--log-level",
        "trace",
    ]);
    assert_eq!(
        (counts(&finished.json()[0]), world.total()),
        ([14, 0, 0, 0, 14], 14)
    );
    assert!(
        finished.stderr.contains("parked") && !finished.stderr.contains("private"),
        "{}",
        finished.stderr
    );

    let failures = world.failures(&pipeline);
    assert_eq!(
        column(&failures, "reason"),
        bad.iter().map(|(_, reason)| *reason).collect::<Vec<_>>()
    );
    for (index, (failure, (bytes, reason))) in failures.iter().zip(&bad).enumerate() {
        assert_eq!(
            failure["state"],
            if *reason == "missing_parent" {
                "waiting"
            } else {
                "dead"
            }
        );
        assert_eq!(
            (&failure["topic"], &failure["offset"]),
            (&json!(world.topic.name), &json!(2 * index + 1))
        );
        let stored = world.db.rows(&format!(
            "SELECT encode(payload, 'hex') FROM counterfoil.inbox WHERE id = {}",
            failure["id"]
        ));
        assert_eq!(stored, [hex::encode(bytes)]);
    }
}

#[test]
fn a_deferred_foreign_key_is_judged_at_the_events_own_end() {
    let world = World::new(1);
    world.db.run(
        "ALTER TABLE total ADD FOREIGN KEY (key) REFERENCES state DEFERRABLE INITIALLY DEFERRED",
    );
    let pipeline = world.pipeline(&format!("{ADD}{KEEP}\n    when: {{ $.id: {{ not: 3 }} }}"));
    world.topic.send(events(0..20));
    // Event 3 fails although event 13, in the same batch, brings its parent. Its retry then applies.
    assert_eq!(
        (counts(&world.drain(&pipeline)), world.total()),
        ([20, 0, 0, 0, 1], 20)
    );
}

#[test]
fn a_deferred_constraint_that_fails_a_set_based_commit_is_traced_to_its_event() {
    let world = World::new(1);
    world.db.run("INSERT INTO total VALUES (1, 0); ALTER TABLE state ADD FOREIGN KEY (amount) REFERENCES total DEFERRABLE INITIALLY DEFERRED");
    world.topic.send((0..2000).map(|id| {
        json!({ "id": id, "key": id, "version": 1, "amount": if id % 700 == 5 { 2 } else { 1 } }).to_string()
    }));
    assert_eq!(
        counts(&world.drain(&world.pipeline(KEEP))),
        [1997, 0, 0, 0, 3]
    );
    assert_eq!(
        column(&world.failures(&world.pipeline(KEEP)), "event_id"),
        ["5", "705", "1405"]
    );
}

#[test]
fn a_failed_event_holds_no_receipt_and_is_parked_once_for_its_origin() {
    let world = World::new(1);
    let headers = OwnedHeaders::new()
        .insert(Header {
            key: "h",
            value: Some(b"\xff"),
        })
        .insert(Header {
            key: "n",
            value: None::<&[u8]>,
        });
    world.topic.send_records([world
        .topic
        .record(0)
        .key(b"\0")
        .headers(headers)
        .payload(br#"{"id":1,"key":1,"amount":"x"}"#)]);
    world.topic.send(events(1..2));
    assert_eq!(counts(&world.drain(&world.pipeline(ADD))), [1, 0, 0, 0, 1]);
    world
        .db
        .run("UPDATE counterfoil.stream SET next_offset = 0");
    world.drain(&world.pipeline(ADD));
    assert_eq!(
        world.db.rows("SELECT key, headers FROM counterfoil.inbox"),
        ["\\x00|\\x000000016800000001ff000000016effffffff"]
    );
}

#[test]
fn failures_print_without_acting_on_the_terminal() {
    let world = World::new(1);
    world
        .topic
        .send([json!({ "id": "\u{1b}[2J\u{9b}\n", "key": 1 }).to_string()]);
    world.drain(&world.pipeline(ADD));
    let file = world.write(&world.pipeline(ADD));
    let table = run(&["failures", "list", &file]).stdout;
    let lines = run(&["failures", "list", &file, "--json"]).stdout;
    assert!(
        table.contains(r"\u{1b}[2J\u{9b}\n") && table.contains("amount ($.amount) is absent"),
        "{table}"
    );
    assert!(!format!("{table}{lines}").contains(['\u{1b}', '\u{9b}']));
}

#[test]
fn one_events_deferred_fault_is_never_blamed_on_another() {
    let world = World::new(1);
    world.db.run("INSERT INTO total VALUES (1, 0), (2, 0); ALTER TABLE state ADD FOREIGN KEY (amount) REFERENCES total INITIALLY DEFERRED");
    let event = |(id, key, amount): (i32, i32, i32)| {
        json!({ "id": id, "key": key, "version": id, "amount": amount }).to_string()
    };
    world
        .topic
        .send([(1, 1, 1), (2, 1, 2), (3, 2, 9)].map(event));
    world.drain(&world.pipeline(KEEP));
    assert_eq!(
        column(&world.failures(&world.pipeline(KEEP)), "event_id"),
        ["3"]
    );
}

#[test]
fn a_deferrable_constraint_keeps_its_timing_wherever_an_event_stands_in_the_batch() {
    let world = World::new(1);
    world.db.run("ALTER TABLE total ADD FOREIGN KEY (key) REFERENCES state DEFERRABLE; INSERT INTO state VALUES (0)");
    world
        .db
        .run("CREATE TABLE elsewhere (id int UNIQUE INITIALLY DEFERRED)");
    world.topic.send(events(0..2));
    assert_eq!(
        counts(&world.drain(&world.pipeline(&format!("{ADD}{KEEP}")))),
        [1, 0, 0, 0, 1]
    );
}

#[test]
fn data_that_breaks_a_statement_does_not_stop_the_pipeline() {
    let world = World::new(1);
    let pipeline = world.pipeline(
        "
  - name: h
    values: { keys: { from: $.keys, type: 'int[]' }, query: $.query }
    sql: INSERT INTO total SELECT unnest(:keys), numnode(to_tsquery(:query)) ON CONFLICT (key) DO UPDATE SET amount = 0",
    );
    world.topic.send([
        r#"{"id":1,"keys":[1,1],"query":"x"}"#,
        r#"{"id":2,"keys":[2],"query":"x & &"}"#,
        r#"{"id":3,"keys":[3],"query":"x"}"#,
    ]);
    assert_eq!(counts(&world.drain(&pipeline)), [1, 0, 0, 0, 2]);
    assert_eq!(
        column(&world.failures(&pipeline), "sqlstate"),
        ["21000", "42601"]
    );
}

#[test]
fn many_events_that_break_constraints_are_each_parked_for_their_own() {
    let world = World::new(1);
    world
        .db
        .run("ALTER TABLE state ADD note text NOT NULL CHECK (note <> 'x' OR amount > 5)");
    let handler = KEEP.replace("amount: $.amount", "amount: $.amount, note: $.note");
    let event = |id: i64| {
        let (amount, note) = match id % 50 {
            7 => (-1, Some("fine")),
            8 => (1, None),
            9 => (1, Some("x")),
            _ => (9, Some("x")),
        };
        serde_json::json!({ "id": id, "key": id % 7, "version": id, "amount": amount, "note": note }).to_string()
    };
    world.topic.send((0..2000).map(event));
    assert_eq!(
        counts(&world.drain(&world.pipeline(&handler))),
        [1880, 0, 0, 0, 120]
    );
    assert_eq!(
        world.db.rows("SELECT event_id::int % 50, sqlstate, subject, count(*) FROM counterfoil.failures GROUP BY 1, 2, 3 ORDER BY 1"),
        ["7|23514|state_amount_check|40", "8|23502|note|40", "9|23514|state_check|40"]
    );
    assert!(
        world.db.number("SELECT count(*) FROM counterfoil.batch") < 40,
        "they were found one at a time"
    );
}

#[test]
#[ignore = "slow"]
fn an_event_that_fails_deep_in_a_large_batch_is_parked_with_its_bytes() {
    for (bad, reason) in [
        (
            json!({ "id": "bad", "key": 1, "version": 1, "amount": -1 }),
            "constraint",
        ),
        (
            json!({ "id": 7, "key": 1, "version": 1, "amount": 2 }),
            "conflict",
        ),
    ] {
        let world = World::new(1);
        let pipeline = world.pipeline(KEEP);
        world.topic.send(events(0..1));
        let process = world.start(&pipeline);
        wait_until("it has started", || {
            world.db.number("SELECT count(*) FROM state") == 1
        });
        // The next batch grows while this one waits.
        let mut holder = connect(&world.db.url);
        holder.batch_execute("BEGIN; LOCK state").unwrap();
        world.topic.send(events(1..2));
        world.wait_for_lock_waiters(1);
        world.topic.send(
            events(2..9000)
                .chain([bad.to_string()])
                .chain(events(9000..9010)),
        );
        wait_until("it has seen the backlog", || {
            process.metric("lag_records", "") > 9000.0
        });
        holder.batch_execute("COMMIT").unwrap();

        wait_until("all is applied", || {
            world
                .db
                .number("SELECT count(*) FROM state WHERE version >= 9000")
                == 10
        });
        let parked = world
            .db
            .rows("SELECT reason, convert_from(payload, 'UTF8') FROM counterfoil.inbox");
        assert_eq!(parked, [format!("{reason}|{bad}")]);
        assert_eq!(counts(&process.stop())[0], 9010);
    }
}
