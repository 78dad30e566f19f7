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
    let checked = command(&["check"]);
    assert_eq!(
        (&checked["problems"], checked.get("warnings")),
        (&json!([]), None)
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
#[ignore = "slow"]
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

/// A file that `init` wrote, that `check` accepts, and whose first case passes.
struct Drafted<'a> {
    world: &'a World,
    file: String,
    /// The file's text, and then the notes.
    text: String,
}

impl<'a> Drafted<'a> {
    #[track_caller]
    fn new(world: &'a World, table: &str, events: &[Value]) -> Self {
        let name = format!("{}-{table}.yaml", world.topic.name);
        let file = world.folder.path().join(name).display().to_string();
        let mut drafted = Self {
            world,
            file,
            text: String::new(),
        };
        let report = drafted.command(&[
            "init",
            "--table",
            table,
            "--sample",
            &world.save(events),
            "--topic",
            &world.topic.name,
            "--brokers",
            &world.topic.brokers,
        ]);
        let text = std::fs::read_to_string(&drafted.file).unwrap();
        drafted.text = format!("{text}{}", report["notes"]);
        let problems = &drafted.command(&["check"])["problems"];
        assert_eq!(problems, &json!([]), "{}", drafted.text);
        let cases = report["cases"].as_str().unwrap();
        let case = std::fs::read_to_string(cases).unwrap();
        let variables = [("DATABASE_URL", &*world.db.url)];
        let tested = Process::start_with(&["test", &drafted.file, cases], &variables).finish();
        assert!(
            tested.code == Some(0) && case.contains("\n  expect:"),
            "{case}{}{}",
            tested.stdout,
            tested.stderr
        );
        drafted
    }

    #[track_caller]
    fn command(&self, arguments: &[&str]) -> Value {
        let arguments = [arguments, &[&self.file, "--json"]].concat();
        let process = Process::start_with(&arguments, &[("DATABASE_URL", &self.world.db.url)]);
        process.finish().json().remove(0)
    }

    #[track_caller]
    fn assert_has(&self, parts: &[&str]) {
        for part in parts {
            assert!(self.text.contains(part), "{part} in {}", self.text);
        }
    }

    #[track_caller]
    fn assert_lacks(&self, parts: &[&str]) {
        for part in parts {
            assert!(!self.text.contains(part), "no {part} in {}", self.text);
        }
    }

    /// Sends the events in a random order, runs the draft, and returns the counts.
    #[track_caller]
    fn run_shuffled(&self, events: &[Value]) -> [i64; 5] {
        let mut bodies: Vec<String> = events.iter().map(Value::to_string).collect();
        fastrand::shuffle(&mut bodies);
        // Shown if the test fails.
        println!("{}", bodies.join("\n"));
        self.world.topic.spread(bodies);
        counts(&self.command(&["run", "--until-idle"]))
    }
}

/// Puts each type and payload in an envelope. The first happens on 1 January, the next a day later.
fn enveloped(events: &[(&str, Value)]) -> Vec<Value> {
    let wrap = |(day, (kind, data)): (i32, &(&str, Value))| {
        let time = format!("2030-01-{day:02}T00:00:00Z");
        json!({ "id": format!("e{day}"), "type": kind, "time": time, "data": data })
    };
    (1..).zip(events).map(wrap).collect()
}

#[test]
fn init_ranks_each_column_where_types_carry_parts_of_a_row() {
    let world = World::new(2);
    world.db.run(
        "CREATE TABLE users (id int PRIMARY KEY, version int, email text NOT NULL, phone text)",
    );
    let events = enveloped(&[
        (
            "EmailChanged",
            json!({ "id": 1, "version": 1, "email": "old" }),
        ),
        (
            "EmailChanged",
            json!({ "id": 1, "version": 2, "email": "new" }),
        ),
        (
            "PhoneChanged",
            json!({ "id": 1, "version": 3, "phone": "p" }),
        ),
        // With no email, it makes no row yet.
        (
            "PhoneChanged",
            json!({ "id": 2, "version": 1, "phone": "q" }),
        ),
    ]);
    let drafted = Drafted::new(&world, "users", &events);
    drafted.assert_has(&[
        "email: { from: $.data.email, absent: keep }",
        "phone: { from: $.data.phone, absent: keep }",
        "newest_by: [version]\n    ranks: per_column\n",
    ]);
    assert_eq!(drafted.run_shuffled(&events), [4, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT * FROM users"), ["1|3|new|p"]);
}

#[test]
fn init_merges_parts_with_a_type_that_carries_the_whole_row() {
    let world = World::new(2);
    world
        .db
        .run("CREATE TABLE parcels (id int PRIMARY KEY, address text NOT NULL, status text)");
    let events = enveloped(&[
        (
            "ParcelSent",
            json!({ "id": 1, "address": "a", "status": "sent" }),
        ),
        ("ParcelArrived", json!({ "id": 1, "status": "arrived" })),
        ("DriverChanged", json!({ "id": 1, "status": "asleep" })),
    ]);
    let drafted = Drafted::new(&world, "parcels", &events);
    drafted.assert_has(&[
        "types: [ParcelArrived, ParcelSent]",
        "status: $.data.status",
        "ranks: per_column",
    ]);
    assert_eq!(drafted.run_shuffled(&events), [2, 0, 0, 1, 0]);
    assert_eq!(world.db.rows("SELECT * FROM parcels"), ["1|a|arrived"]);
}

#[test]
#[ignore = "slow"]
fn init_deletes_softly_where_a_column_marks_deletes() {
    let events = enveloped(&[
        (
            "UserSaved",
            json!({ "id": 1, "version": 1, "name": "gone" }),
        ),
        ("UserDeleted", json!({ "id": 1, "version": 2 })),
        ("UserDeleted", json!({ "id": 2, "version": 1 })),
        (
            "UserSaved",
            json!({ "id": 2, "version": 2, "name": "back" }),
        ),
    ]);
    for (column, of_type, is_marked, rows) in [
        (
            "deleted_at",
            "timestamptz",
            "deleted_at = '2030-01-02T00:00:00Z'",
            ["1|gone|t", "2|back|NULL"],
        ),
        (
            "is_deleted",
            "boolean NOT NULL",
            "is_deleted",
            ["1|gone|t", "2|back|f"],
        ),
    ] {
        let world = World::new(2);
        world.db.run(&format!(
            "CREATE TABLE users (id int PRIMARY KEY, version int, name text, {column} {of_type})"
        ));
        let drafted = Drafted::new(&world, "users", &events);
        drafted.assert_has(&[&format!("soft_delete: {column}\n")]);
        drafted.assert_lacks(&["No field"]);
        assert_eq!(drafted.run_shuffled(&events), [4, 0, 0, 0, 0]);
        let query = format!("SELECT id, name, {is_marked} FROM users ORDER BY id");
        assert_eq!(world.db.rows(&query), rows);
    }
}

#[test]
#[ignore = "slow"]
fn init_keeps_a_history_in_a_table_with_a_start_and_an_end() {
    let salary = |month: i32, amount: i32| json!({ "employee_id": 7, "amount": amount, "effective_date": format!("2031-0{month}-01") });
    let events = enveloped(&[
        ("SalarySet", salary(1, 10)),
        ("SalarySet", salary(3, 30)),
        // A correction: the later event wins an equal start.
        ("SalarySet", salary(3, 20)),
        (
            "SalaryDeleted",
            json!({ "employee_id": 7, "effective_date": "2031-05-01" }),
        ),
        ("SalarySet", salary(7, 40)),
    ]);
    for more in [
        "",
        ", PRIMARY KEY (employee_id, valid_from)",
        ", id serial PRIMARY KEY",
    ] {
        let world = World::new(2);
        world.db.run(&format!("CREATE TABLE salary_history (employee_id int, amount int, valid_from date, valid_to date{more})"));
        let drafted = Drafted::new(&world, "salary_history", &events);
        drafted.assert_has(&[
            "valid_from: $.data.effective_date",
            "key: [employee_id]",
            "newest_by: [valid_from, rank]",
            "history: public.salary_history\n    until: valid_to\n",
        ]);
        assert_eq!(drafted.run_shuffled(&events), [5, 0, 0, 0, 0]);
        assert_eq!(
            world
                .db
                .rows("SELECT amount, valid_from, valid_to FROM salary_history ORDER BY 2"),
            [
                "10|2031-01-01|2031-03-01",
                "20|2031-03-01|2031-05-01",
                "40|2031-07-01|NULL"
            ]
        );
    }
}

#[test]
#[ignore = "slow"]
fn init_drafts_no_merge_where_one_would_be_wrong_or_refused() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE rates (id int, valid_from date, valid_to date, PRIMARY KEY (id, valid_from));
         CREATE TABLE prices (LIKE rates INCLUDING ALL);
         CREATE TABLE fees (id int, valid_from date, valid_to timestamptz, PRIMARY KEY (id, valid_from));
         CREATE TABLE bookings (id int PRIMARY KEY, valid_from date, valid_to date);
         CREATE TABLE users (id int PRIMARY KEY, email text, phone text, deleted boolean);
         CREATE TABLE guests (LIKE users INCLUDING ALL);
         CREATE TABLE members (LIKE users INCLUDING ALL);
         CREATE TABLE admins (LIKE users INCLUDING ALL);
         CREATE FUNCTION ignore_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF NEW.id < 0 THEN RETURN NULL; END IF; RETURN NEW; END';
         CREATE TRIGGER ignore_row BEFORE INSERT ON admins FOR EACH ROW EXECUTE FUNCTION ignore_row()",
    );
    let saved = |data: Value| enveloped(&[("Saved", data)]);
    let open = saved(json!({ "id": 1, "valid_from": "2031-01-01" }));
    let ended = saved(json!({ "id": 1, "valid_from": "2031-01-01", "valid_to": "2031-02-01" }));
    let parts = enveloped(&[
        ("EmailChanged", json!({ "id": 1, "email": "e" })),
        ("PhoneChanged", json!({ "id": 1, "phone": "p" })),
        ("Deleted", json!({ "id": 1 })),
    ]);
    let marked = enveloped(&[
        ("Saved", json!({ "id": 1, "deleted": false })),
        ("Deleted", json!({ "id": 1 })),
    ]);
    let as_feed = |events: &[Value]| -> Vec<Value> {
        let change = |event: &Value| json!({ "op": "u", "source": { "lsn": 1 }, "type": event["type"], "time": event["time"], "after": event["data"] });
        events.iter().map(change).collect()
    };
    for (table, events) in [
        ("rates", ended),
        ("prices", as_feed(&open)),
        ("fees", open.clone()),
        ("bookings", open),
        ("users", marked),
        ("guests", saved(json!({ "id": 1, "email": "e" }))),
        ("members", as_feed(&parts)),
        ("admins", parts),
    ] {
        let drafted = Drafted::new(&world, table, &events);
        drafted.assert_lacks(&["history:", "soft_delete:", "ranks:"]);
    }
}

#[test]
#[ignore = "slow"]
fn init_takes_a_bare_id_for_the_events_when_rows_have_another_key() {
    for (columns, key) in [
        ("id int PRIMARY KEY", "order_id"),
        ("order_id int PRIMARY KEY", "order_id"),
        ("id serial PRIMARY KEY, code int UNIQUE", "code"),
    ] {
        let world = World::new(2);
        world.db.run(&format!(
            "CREATE TABLE orders ({columns}, version int, total int)"
        ));
        let event = |version: i32| json!({ "id": 100 + version, key: 7, "version": version, "total": version * 10 });
        let events = [event(1), event(2), event(1)];
        let drafted = Drafted::new(&world, "orders", &events);
        drafted.assert_has(&["not to the row.\n      id: $.id\n", "The event id is $.id"]);
        assert_eq!(drafted.run_shuffled(&events), [2, 1, 0, 0, 0]);
        assert_eq!(world.db.rows("SELECT version, total FROM orders"), ["2|20"]);
    }
}

#[test]
fn init_leaves_a_bare_id_that_may_be_the_rows() {
    let world = World::new(1);
    world.db.run(
        "CREATE TABLE products (id int PRIMARY KEY, sku text);
         CREATE TABLE stock (sku text PRIMARY KEY)",
    );
    let events = [
        json!({ "id": 1, "sku": "a" }),
        json!({ "id": 2, "sku": "b" }),
    ];
    Drafted::new(&world, "products", &events).assert_has(&["id: position", "key: [id]"]);
    Drafted::new(&world, "stock", &events).assert_has(&["id: position", "Set event.id to $.id"]);
}
