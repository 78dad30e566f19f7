//! `init`, `check`, and databases as a DBA sets them up.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, column, counts, events, run};

#[test]
fn a_table_and_a_topic_become_a_running_pipeline_in_three_commands() {
    let world = World::new(2);
    world.db.run(r#"CREATE TABLE "Leave" (id serial, employee_id int PRIMARY KEY, remaining_days numeric, manager_name text, note text, as_of timestamptz)"#);
    let event = |id: i32, day: i32| json!({ "EventId": id, "OccurredAt": format!("2030-01-0{day}T00:00:00Z"), "Data": { "EmployeeId": 7, "RemainingDays": day }, "Manager": { "Name": "x" } });
    let mut noted = event(2, 1);
    noted["Note"] = json!("n");
    world.topic.spread([event(1, 2), noted, event(1, 2)].map(|event| event.to_string()));

    let file = world.folder.path().join(format!("{}.yaml", world.topic.name)).display().to_string();
    let command = |arguments: &[&str]| {
        Process::start_with(&[arguments, &[&file, "--json"]].concat(), &[("DATABASE_URL", &world.db.url)]).finish()
    };
    let init = ["init", "--table", "Leave", "--topic", &world.topic.name, "--brokers", &world.topic.brokers];
    assert_eq!(command(&init).json()[0]["notes"], json!([]));
    command(&["check"]).json();
    assert_eq!(counts(&command(&["run", "--until-idle"]).json()[0]), [2, 1, 0, 0, 0]);
    assert_eq!(world.db.rows(r#"SELECT employee_id, remaining_days, manager_name, note FROM "Leave""#), ["7|2|x|NULL"]);
    command(&init).assert_fails(2, &["cannot write", "name a new file"]);
}

#[test]
fn init_learns_from_a_sample_file_without_a_broker() {
    let world = World::new(1);
    let sample = world.write_text("\u{feff}{\"MessageId\": 1, \"Key\": 2, \"Version\": 3, \"Amount\": 4}\r\n");
    let file = world.folder.path().join("drafted.yaml").display().to_string();
    run(&["init", &file, "--table", "state", "--sample", &sample, "--database-url", &world.db.url, "--json"]).json();
    let text = std::fs::read_to_string(&file).unwrap();
    for line in ["id: $.MessageId", "amount: $.Amount", "key: [key]", "newest_by: [version]", "topics: [drafted]"] {
        assert!(text.contains(line), "{line} in {text}");
    }
    // YAML reads this name as no value, unless it is quoted.
    let file = file.replace("drafted", "null");
    run(&["init", &file, "--table", "state", "--sample", &sample, "--database-url", &world.db.url, "--json"]).json();
    Process::start_with(&["migrate", &file, "--json"], &[("DATABASE_URL", &world.db.url)]).finish().json();
}

const ORDERS: &str =
    "CREATE TABLE orders (id int PRIMARY KEY, customer_id int NOT NULL, customer text, total numeric, version int);
    CREATE TABLE order_lines (id serial PRIMARY KEY, order_id int NOT NULL REFERENCES orders ON DELETE CASCADE,
                              line_number int NOT NULL, sku text NOT NULL, note text)";

#[test]
fn init_follows_nested_events_into_a_parent_and_its_children() {
    let world = World::new(1);
    world.db.run(ORDERS);
    let event = |id: &str, kind: &str, data: Value| json!({ "id": id, "type": kind, "data": data }).to_string();
    let order = |id: i32, version: i32, lines: Value| json!({ "id": id, "version": version, "customer": { "id": 70 + id }, "total": version, "lines": lines });
    world.topic.send([
        event(
            "a",
            "OrderChanged",
            order(1, 2, json!([{ "number": 1, "sku": "new", "note": "n" }, { "number": 2, "sku": "more" }])),
        ),
        event("b", "OrderPlaced", order(1, 1, json!([{ "number": 1, "sku": "old" }]))),
        event("c", "OrderShipped", json!({ "id": 1, "version": 3 })),
        event("d", "OrderDeleted", json!({ "id": 2, "version": 2 })),
        event("e", "OrderPlaced", order(2, 1, json!([{ "number": 1, "sku": "gone" }]))),
    ]);
    let file = world.folder.path().join(format!("{}.yaml", world.topic.name)).display().to_string();
    let command = |arguments: &[&str]| {
        Process::start_with(&[arguments, &[&file, "--json"]].concat(), &[("DATABASE_URL", &world.db.url)])
            .finish()
            .json()
            .remove(0)
    };
    let (topic, brokers) = (&world.topic.name, &world.topic.brokers);
    let drafted =
        command(&["init", "--table", "orders", "--table", "order_lines", "--topic", topic, "--brokers", brokers]);
    for note in ["[OrderShipped] lack fields", "[OrderDeleted] delete from", "order_lines is ranked by $.data.version"]
    {
        assert!(drafted["notes"].to_string().contains(note), "{note} in {drafted}");
    }
    assert_eq!(command(&["check"]), json!({ "problems": [], "samples": [] }));
    let report = command(&["run", "--until-idle"]);
    assert_eq!((counts(&report), &report["ignored_types"]), ([4, 0, 0, 1, 0], &json!(["OrderShipped"])));
    assert_eq!(world.db.rows("SELECT * FROM orders"), ["1|71|NULL|2|2"]);
    assert_eq!(
        world.db.rows("SELECT order_id, line_number, sku, note FROM order_lines ORDER BY 2"),
        ["1|1|new|n", "1|2|more|NULL"]
    );
}

#[test]
fn init_does_not_take_one_thing_for_another() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE people (id int PRIMARY KEY, email text UNIQUE, phone text);
         CREATE TABLE stock (id serial PRIMARY KEY, sku text UNIQUE, name text);
         CREATE TABLE moves (id int PRIMARY KEY, stock_id int REFERENCES stock, amount int NOT NULL, note text);
         CREATE TABLE payments (id text PRIMARY KEY, created timestamptz)",
    );
    let person = |kind: &str, data: Value| json!({ "id": kind, "type": kind, "data": data });
    let whole = json!({ "id": 1, "email": "e", "phone": "p", "message": { "id": 5 } });
    let cases: [(&str, Value, &[&str], &str); 8] = [
        (
            "people",
            json!([{ "id": "e", "before": { "id": 1, "email": "was" }, "after": { "id": 1, "email": "is" } }]),
            &["email: $.after.email", "No field matches [phone]"],
            "before",
        ),
        (
            "payments",
            json!([{ "id": "evt", "created": 1, "data": { "object": { "id": "pay", "created": 1_900_000_000 } } }]),
            &["id: $.id\n", "id: $.data.object.id", "created: { from: $.data.object.created, as: epoch_seconds }"],
            "No field",
        ),
        (
            "moves",
            json!([{ "data": { "id": 9, "stockId": 1, "amount": 3, "moves": [{ "moveId": 1, "amount": 2, "note": "n" }] } }]),
            &["id: item.moveId", "amount: item.amount"],
            "$.data.id",
        ),
        (
            "total",
            json!([{ "eventId": 1, "time": "2030-01-01T00:00:00Z", "totals": [{ "key": 1, "amount": 2 }] }]),
            &["for_each: $.totals", "amount: item.amount", "key: [key]\n    upsert: public.total"],
            "newest_by:",
        ),
        (
            "people",
            json!([
                person("EmailChanged", json!({ "id": 1, "email": "e" })),
                person("PhoneChanged", json!({ "id": 1, "phone": "p" }))
            ]),
            &["email: { from: $.data.email, absent: keep }", "No type carries a whole row"],
            "optional",
        ),
        (
            "people",
            json!([person("Changed", whole.clone()), person("CouponRemoved", whole)]),
            &["id: $.id\n", "id: $.data.id", "key: [id]"],
            "delete_when",
        ),
        (
            "stock",
            json!([{ "sku": "s", "supplier": { "id": 1, "name": "n", "version": 2 } }]),
            &["key: [sku]", "$.supplier.name, which is a guess"],
            "$.supplier.version",
        ),
        (
            "moves",
            json!([{ "stockId": 1, "moves": [{ "id": 1, "amount": 2 }] }]),
            &["key: [id]", "upsert:"],
            "replace:",
        ),
    ];
    for (number, (table, events, wanted, unwanted)) in cases.into_iter().enumerate() {
        let (file, sample) =
            (world.folder.path().join(format!("draft{number}.yaml")), world.write_text(&events.to_string()));
        let file = file.to_str().unwrap();
        let notes = run(&["init", file, "--table", table, "--sample", &sample, "--database-url", &world.db.url]).stdout;
        let text = std::fs::read_to_string(file).unwrap() + &notes;
        assert!(wanted.iter().all(|part| text.contains(part)) && !text.contains(unwanted), "{text}");
        let variables = [("DATABASE_URL", &*world.db.url)];
        Process::start_with(&["import", file, "--sql", "SELECT WHERE false", "--dry-run", "--json"], &variables)
            .finish()
            .json();
    }
}

#[test]
fn check_warns_of_children_that_outlive_a_delete() {
    let world = World::new(1);
    world.db.run(ORDERS);
    let handlers = "
  - { name: order, upsert: orders, key: [id], newest_by: [version], delete_when: { $.gone: true },
      values: { id: $.order, customer_id: $.customer, version: $.version } }
  - { name: lines, replace: order_lines, key: [order_id], newest_by: [version], for_each: $.lines,
      values: { order_id: $.order, line_number: item.n, sku: item.sku, version: { from: $.version, type: int, store: false } } }";
    let warnings = world.command(&["check"], &world.pipeline(handlers), &[]).json().remove(0)["warnings"].clone();
    assert_eq!((&warnings[0]["line"], &warnings[0]["fix"].to_string().contains("delete_when")), (&json!(8), &true));
}

#[test]
fn check_warns_of_a_type_that_is_nearly_another_handlers() {
    let world = World::new(1);
    let handlers = format!("{ADD}\n    types: [Placed, SentV1]{KEEP}\n    types: [Plaecd, SentV2]");
    let said =
        run(&["check", &world.write(&Pipeline { event: "id: $.id, type: $.type", ..world.pipeline(&handlers) })]);
    assert!(
        said.code == Some(0)
            && said.stdout.contains("warning: only `keep` lists the type `Plaecd`")
            && !said.stdout.contains("Sent"),
        "{}",
        said.stdout
    );
}

#[test]
fn imported_ranks_and_deletes_protect_what_the_old_consumer_left() {
    let world = World::new(1);
    world.db.run(&format!(
        "{ORDERS}; INSERT INTO orders VALUES (1, 7, NULL, NULL, 3); INSERT INTO order_lines VALUES (0, 1, 1, 'kept')"
    ));
    let pipeline = world.pipeline(
        "
  - { name: order, upsert: orders, key: [id], newest_by: [version], delete_when: { $.gone: true },
      values: { id: $.order, customer_id: { const: 7 }, version: $.version } }
  - { name: lines, replace: order_lines, key: [order_id], newest_by: [version], for_each: $.lines, delete_when: { $.gone: true },
      values: { order_id: $.order, line_number: { const: 1 }, sku: item, version: { from: $.version, type: int, store: false } } }",
    );
    let warnings = || world.command(&["check"], &pipeline, &[]).json().remove(0)["warnings"].to_string();
    assert!(warnings().contains("--handler lines --ranks"), "{}", warnings());
    let import =
        |handler, what, query| world.command(&["import"], &pipeline, &["--handler", handler, what, "--sql", query]);
    import("order", "--ranks", "SELECT 1").assert_fails(2, &["compares ranks in its rows"]);
    import("lines", "--ranks", "SELECT id FROM orders").assert_fails(2, &["select columns named [order_id, version]"]);
    for known in [0, 1] {
        let imported = import("lines", "--ranks", "SELECT id AS order_id, version FROM orders").json();
        assert_eq!(imported, [json!({ "imported": 1 - known, "known": known })]);
    }
    assert_eq!(warnings(), "null");
    for handler in ["order", "lines"] {
        import(handler, "--deleted", "SELECT 2 AS id, 2 AS order_id, 5 AS version").json();
    }

    let drain = |events: &[(i32, i32)]| {
        let event = |&(order, version)| json!({ "id": format!("{order}-{version}"), "order": order, "version": version, "lines": ["sent"] });
        world.topic.send(events.iter().map(|pair| event(pair).to_string()));
        assert_eq!(counts(&world.drain(&pipeline)), [2, 0, 0, 0, 0]);
        world.db.rows("SELECT o.id, version, sku FROM orders o LEFT JOIN order_lines ON order_id = o.id ORDER BY 1")
    };
    assert_eq!(drain(&[(1, 2), (2, 4)]), ["1|3|kept"]);
    assert_eq!(drain(&[(1, 4), (2, 6)]), ["1|4|sent", "2|6|sent"]);
}

#[test]
fn a_failure_names_its_item_its_enum_or_its_new_type() {
    let world = World::new(1);
    world.db.run("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE moods (key int PRIMARY KEY, today mood)");
    let handlers =
        "\n  - { name: moods, upsert: moods, key: [key], for_each: $.list, values: { key: item, today: $.mood } }";
    let pipeline = Pipeline { event: "id: $.id, type: $.type", ..world.pipeline(handlers) };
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
        messages.len() == 3 && messages.iter().zip(wanted).all(|(message, part)| message.contains(part)),
        "{messages:?}"
    );
}

#[test]
fn check_suggests_the_topic_that_was_meant() {
    let world = World::new(1);
    let (text, topic) = (std::fs::read_to_string(world.write(&world.pipeline(ADD))).unwrap(), &world.topic.name);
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
    world.db.run(&format!("CREATE ROLE {role}; GRANT SELECT ON total TO {role}; ALTER TABLE state ADD number serial"));
    let follow = |command: &str, grants: &[&str]| {
        let said = world.command(&[command], &pipeline, &[]).stderr;
        let fixes = said.lines().filter_map(|line| line.strip_prefix("  fix: run ")?.split(", or have").next());
        let fixes: Vec<&str> = fixes.collect();
        assert!(
            fixes.len() == grants.len() && fixes.iter().zip(grants).all(|(fix, grant)| fix.contains(grant)),
            "{said}"
        );
        fixes.into_iter().for_each(|fix| world.db.run(fix));
    };
    follow("check", &["GRANT INSERT, UPDATE ON public.total TO", "GRANT SELECT, INSERT, UPDATE ON public.state TO"]);
    follow("check", &["GRANT USAGE ON SEQUENCE public.state_number_seq TO"]);
    follow("migrate", &["GRANT CREATE ON DATABASE"]);
    world.command(&["migrate"], &world.pipeline(ADD), &[]).json();
    follow("check", &["ON ALL TABLES IN SCHEMA"]);

    let running = world.start(&pipeline);
    world.topic.send(events(0..1));
    world.wait_for_total(1);
    world.db.run(&format!("REVOKE UPDATE ON state FROM {role}"));
    world.topic.send(events(1..2));
    let grant = format!("GRANT UPDATE ON public.state TO {role}");
    wait_until("status names the grant", || world.command(&["status"], &pipeline, &[]).stdout.contains(&grant));
    world.db.run(&grant);
    world.wait_for_total(2);
    drop(running);
    world.db.run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn check_shows_what_samples_would_write_and_writes_nothing() {
    let world = World::new(1);
    let bodies: Vec<String> =
        events(11..12).chain(events(1..2)).chain([r#"{"id":3,"key":3,"version":1,"amount":-1}"#.to_owned()]).collect();
    for text in [format!("\u{feff}{}\r\n\r\n", bodies.join("\r\n")), format!("[\n{}\n]", bodies.join(",\n"))] {
        let check = world.command(&["check"], &world.pipeline(KEEP), &["--sample", &world.write_text(&text)]);
        check.assert_fails(1, &["1 of the samples would fail"]);
        let samples = serde_json::from_str::<Value>(&check.stdout).unwrap()["samples"].as_array().unwrap().clone();
        assert_eq!(column(&samples, "outcome"), ["applied", "applied", "failed"]);
        assert_eq!(
            (&samples[0]["steps"][0]["rows"], &samples[1]["steps"][0]["effect"]),
            (&json!([{ "key": "1", "version": "11", "amount": "1" }]), &json!("stale"))
        );
    }
    assert_eq!(world.db.rows("SELECT count(*), to_regnamespace('counterfoil') FROM state"), ["0|NULL"]);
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
        &[":4: the topic", ":8: Postgres: permission denied for table total", ":10: public.state has no column"],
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
    world.db.run(&format!("CREATE ROLE {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON total, state TO {role}"));
    world.command(&["run"], &pipeline, &[]).assert_fails(2, &["permission denied"]);
    world.db.run(&run(&["migrate", &world.write(&pipeline), "--print"]).stdout);
    world.db.run(&format!(
        "GRANT USAGE ON SCHEMA counterfoil TO {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA counterfoil TO {role};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA counterfoil TO {role}"
    ));
    world.topic.send(events(0..10).chain(["{".to_owned()]));
    assert_eq!(counts(&world.drain(&pipeline)), [10, 0, 0, 0, 1]);
    world.db.run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn the_schema_and_completions_are_printed() {
    assert_eq!(serde_json::from_str::<Value>(&run(&["schema"]).stdout).unwrap()["title"], "Counterfoil pipeline");
    assert!(run(&["completions", "bash"]).stdout.contains("--until-idle"));
}

#[test]
fn check_names_a_type_that_no_handler_wants_and_a_database_that_is_not_there() {
    let world = World::new(1);
    let pipeline =
        Pipeline { event: "id: $.id, type: $.type", ..world.pipeline(&format!("{ADD}\n    types: [Recieved]")) };
    let sample = world.write_text(r#"{"id": 1, "type": "Received"}"#);
    let said = run(&["check", &world.write(&pipeline), "--sample", &sample]).stdout;
    assert!(said.contains("ignored: no handler wants this Received; is `Recieved` misspelt?"), "{said}");

    let misspelt = Pipeline { url: world.db.url.replace(&world.db.name, "absent"), ..pipeline };
    run(&["check", &world.write(&misspelt)]).assert_fails(2, &["does not exist", "correct the database's name"]);
}
