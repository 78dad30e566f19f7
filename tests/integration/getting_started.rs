//! `init`, `check`, and databases as a DBA sets them up.

use serde_json::json;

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

#[test]
fn check_shows_what_samples_would_write_and_writes_nothing() {
    let world = World::new(1);
    let bodies: Vec<String> =
        events(11..12).chain(events(1..2)).chain([r#"{"id":3,"key":3,"version":1,"amount":-1}"#.to_owned()]).collect();
    for text in [format!("\u{feff}{}\r\n\r\n", bodies.join("\r\n")), format!("[\n{}\n]", bodies.join(",\n"))] {
        let check = world.command(&["check"], &world.pipeline(KEEP), &["--sample", &world.write_text(&text)]);
        check.assert_fails(1, &["1 of the samples would fail"]);
        let samples =
            serde_json::from_str::<serde_json::Value>(&check.stdout).unwrap()["samples"].as_array().unwrap().clone();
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
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&run(&["schema"]).stdout).unwrap()["title"],
        "Counterfoil pipeline"
    );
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
