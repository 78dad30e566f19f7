//! `init`.

use serde_json::{Value, json};

use crate::world::{ORDERS, Process, World, counts, run};

#[test]
fn a_table_and_a_topic_become_a_running_pipeline_in_three_commands() {
    let world = World::new(2);
    world.db.run(r#"CREATE TABLE "Leave" (id serial, employee_id int PRIMARY KEY, remaining_days numeric, manager_name text, note text, as_of timestamptz)"#);
    let event = |id: i32, day: i32| json!({ "EventId": id, "OccurredAt": format!("2030-01-0{day}T00:00:00Z"), "Data": { "EmployeeId": 7, "RemainingDays": day }, "Manager": { "Name": "x" } });
    let mut noted = event(2, 1);
    noted["Note"] = json!("n");
    world
        .topic
        .spread([event(1, 2), noted, event(1, 2)].map(|event| event.to_string()));

    let file = world
        .folder
        .path()
        .join(format!("{}.yaml", world.topic.name))
        .display()
        .to_string();
    let command = |arguments: &[&str]| {
        Process::start_with(
            &[arguments, &[&file, "--json"]].concat(),
            &[("DATABASE_URL", &world.db.url)],
        )
        .finish()
    };
    let init = [
        "init",
        "--table",
        "Leave",
        "--topic",
        &world.topic.name,
        "--brokers",
        &world.topic.brokers,
    ];
    assert_eq!(command(&init).json()[0]["notes"], json!([]));
    command(&["check"]).json();
    assert_eq!(
        counts(&command(&["run", "--until-idle"]).json()[0]),
        [2, 1, 0, 0, 0]
    );
    assert_eq!(
        world
            .db
            .rows(r#"SELECT employee_id, remaining_days, manager_name, note FROM "Leave""#),
        ["7|2|x|NULL"]
    );
    command(&init).assert_fails(2, &["cannot write", "name a new file"]);
}

#[test]
fn init_learns_from_a_sample_file_without_a_broker() {
    let world = World::new(1);
    let sample = world
        .write_text("\u{feff}{\"MessageId\": 1, \"Key\": 2, \"Version\": 3, \"Amount\": 4}\r\n");
    let file = world
        .folder
        .path()
        .join("drafted.yaml")
        .display()
        .to_string();
    run(&[
        "init",
        &file,
        "--table",
        "state",
        "--sample",
        &sample,
        "--database-url",
        &world.db.url,
        "--json",
    ])
    .json();
    let text = std::fs::read_to_string(&file).unwrap();
    for line in [
        "id: $.MessageId",
        "amount: $.Amount",
        "key: [key]",
        "newest_by: [version]",
        "topics: [drafted]",
    ] {
        assert!(text.contains(line), "{line} in {text}");
    }
    // YAML reads this name as no value, unless it is quoted.
    let file = file.replace("drafted", "null");
    run(&[
        "init",
        &file,
        "--table",
        "state",
        "--sample",
        &sample,
        "--database-url",
        &world.db.url,
        "--json",
    ])
    .json();
    Process::start_with(
        &["migrate", &file, "--json"],
        &[("DATABASE_URL", &world.db.url)],
    )
    .finish()
    .json();
}

#[test]
fn init_follows_nested_events_into_a_parent_and_its_children() {
    let world = World::new(1);
    world.db.run(ORDERS);
    let event = |id: &str, kind: &str, data: Value| {
        json!({ "id": id, "type": kind, "data": data }).to_string()
    };
    let order = |id: i32, version: i32, lines: Value| json!({ "id": id, "version": version, "customer": { "id": 70 + id }, "total": version, "lines": lines });
    world.topic.send([
        event(
            "a",
            "OrderChanged",
            order(
                1,
                2,
                json!([{ "number": 1, "sku": "new", "note": "n" }, { "number": 2, "sku": "more" }]),
            ),
        ),
        event(
            "b",
            "OrderPlaced",
            order(1, 1, json!([{ "number": 1, "sku": "old" }])),
        ),
        event("c", "OrderShipped", json!({ "id": 1, "version": 3 })),
        event("d", "OrderDeleted", json!({ "id": 2, "version": 2 })),
        event(
            "e",
            "OrderPlaced",
            order(2, 1, json!([{ "number": 1, "sku": "gone" }])),
        ),
    ]);
    let file = world
        .folder
        .path()
        .join(format!("{}.yaml", world.topic.name))
        .display()
        .to_string();
    let command = |arguments: &[&str]| {
        Process::start_with(
            &[arguments, &[&file, "--json"]].concat(),
            &[("DATABASE_URL", &world.db.url)],
        )
        .finish()
        .json()
        .remove(0)
    };
    let topic = &world.topic.name;
    let brokers = &world.topic.brokers;
    let drafted = command(&[
        "init",
        "--table",
        "orders",
        "--table",
        "order_lines",
        "--topic",
        topic,
        "--brokers",
        brokers,
    ]);
    for note in [
        "[OrderShipped] lack fields",
        "[OrderDeleted] delete from",
        "order_lines is ranked by $.data.version",
    ] {
        assert!(
            drafted["notes"].to_string().contains(note),
            "{note} in {drafted}"
        );
    }
    assert_eq!(
        command(&["check"]),
        json!({ "problems": [], "samples": [] })
    );
    let report = command(&["run", "--until-idle"]);
    assert_eq!(
        (counts(&report), &report["ignored_types"]),
        ([4, 0, 0, 1, 0], &json!(["OrderShipped"]))
    );
    assert_eq!(world.db.rows("SELECT * FROM orders"), ["1|71|NULL|2|2"]);
    assert_eq!(
        world
            .db
            .rows("SELECT order_id, line_number, sku, note FROM order_lines ORDER BY 2"),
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
    let cases: [(&str, Value, &[&str], &str); 9] = [
        (
            "state",
            json!([
                person("StateChanged", json!({ "key": 1, "version": 1 })),
                person("StateDeleted", json!({ "key": 1 }))
            ]),
            &["[StateDeleted] are ignored for public.state, since they lack [$.data.version]"],
            "delete_when:",
        ),
        (
            "people",
            json!([{ "id": "e", "before": { "id": 1, "email": "was" }, "after": { "id": 1, "email": "is" } }]),
            &[
                "email: $.after.email",
                "No field matches [phone] of public.people, so they are not written.\n",
            ],
            "before",
        ),
        (
            "payments",
            json!([{ "id": "evt", "created": 1, "data": { "object": { "id": "pay", "created": 1_900_000_000 } } }]),
            &[
                "id: $.id\n",
                "id: $.data.object.id",
                "created: { from: $.data.object.created, as: epoch_seconds }",
                "ranked by $.created",
            ],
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
            &[
                "for_each: $.totals",
                "amount: item.amount",
                "key: [key]\n    upsert: public.total",
            ],
            "newest_by:",
        ),
        (
            "people",
            json!([
                person("EmailChanged", json!({ "id": 1, "email": "e" })),
                person("PhoneChanged", json!({ "id": 1, "phone": "p" }))
            ]),
            &[
                "email: { from: $.data.email, absent: keep }",
                "No type carries a whole row",
            ],
            "optional",
        ),
        (
            "people",
            json!([
                person("Changed", whole.clone()),
                person("CouponRemoved", whole)
            ]),
            &["id: $.id\n", "id: $.data.id", "key: [id]"],
            "delete_when:",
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
        let file = world.folder.path().join(format!("draft{number}.yaml"));
        let sample = world.write_text(&events.to_string());
        let file = file.to_str().unwrap();
        let notes = run(&[
            "init",
            file,
            "--table",
            table,
            "--sample",
            &sample,
            "--database-url",
            &world.db.url,
        ])
        .stdout;
        let text = std::fs::read_to_string(file).unwrap() + &notes;
        assert!(
            wanted.iter().all(|part| text.contains(part)) && !text.contains(unwanted),
            "{text}"
        );
        let variables = [("DATABASE_URL", &*world.db.url)];
        Process::start_with(
            &[
                "import",
                file,
                "--sql",
                "SELECT WHERE false",
                "--dry-run",
                "--json",
            ],
            &variables,
        )
        .finish()
        .json();
    }
}
