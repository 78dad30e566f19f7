//! Commands that only look, or that try and roll back.

use serde_json::json;

use crate::support::database::Database;
use crate::support::endpoint::Endpoint;
use crate::support::server::Server;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, World, counts, events};

#[test]
fn a_draft_file_changes_nothing_in_the_ledger() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|_| Some("200 OK".into()));
    let destination = |name: &str| {
        format!(
            "\ndestinations: [{{ name: {name}, http: {{ url: '{}' }} }}]",
            endpoint.url
        )
    };
    world.topic.send(
        events(0..3).chain([r#"{"id": 3, "key": 3, "version": 1, "amount": -1}"#.to_owned()]),
    );
    world.drain(&world.pipeline(&format!("{KEEP}{}", destination("live"))));
    world
        .db
        .run("ALTER TABLE state DROP CONSTRAINT state_amount_check");

    let once = ADD.replace("    sql:", "    once_per: [key]\n    sql:");
    let draft = world.pipeline(&format!(
        "{KEEP}\n    delete_when: {{ $.gone: true }}{once}{}",
        destination("draft")
    ));
    let saved = world.save(&[
        json!({ "id": "a", "key": 1, "version": 9, "amount": 1 }),
        json!({ "id": "b" }),
    ]);
    let before = world.ledger();
    for (command, arguments, code) in [
        (&["audit"][..], &[][..], 0),
        (&["status"], &[], 0),
        (&["check"], &[], 0),
        (&["explain"], &["1"], 0),
        (&["failures", "retry"], &["--all", "--dry-run"], 0),
        (&["ingest"], &[&saved, "--dry-run"], 1),
        (&["import"], &["--sql", "SELECT 'c'", "--dry-run"], 0),
    ] {
        world
            .command(command, &draft, arguments)
            .assert_fails(code, &[]);
        assert_eq!(world.ledger(), before, "{command:?}");
    }
}

#[test]
fn a_dry_run_makes_no_ledger_and_meets_deferred_constraints() {
    let world = World::new(1);
    world.db.run("ALTER TABLE state ADD FOREIGN KEY (amount) REFERENCES total DEFERRABLE INITIALLY DEFERRED; INSERT INTO total VALUES (1, 0)");
    let row = |id: i64, amount: i64| json!({ "id": id, "key": id, "version": 1, "amount": amount });
    let tried = world.command(
        &["ingest"],
        &world.pipeline(KEEP),
        &[&world.save(&[row(1, 1), row(2, 2), row(3, 1)]), "--dry-run"],
    );
    tried.assert_fails(1, &["1 of 3 records would not be applied"]);
    assert_eq!(
        counts(&serde_json::from_str(&tried.stdout).unwrap()),
        [2, 0, 0, 0, 1]
    );
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM pg_namespace WHERE nspname = 'counterfoil'"),
        0
    );
}

#[test]
#[ignore = "slow"]
fn audit_status_and_explain_work_on_a_standby() {
    let primary = Server::new("postgres");
    let standby = Server::new("postgres");
    let world = World::on(Database::on(&primary.control("start")), Topic::new(1));
    let pipeline = world.pipeline(&format!("{ADD}{KEEP}\n    delete_when: {{ $.gone: true }}"));
    world.topic.send(events(0..5));
    world.drain(&pipeline);
    let url = standby.control_with("start", &[("COUNTERFOIL_STANDBY_OF", &world.db.url)]);
    let copy = Pipeline {
        url: format!("{url}?dbname={}", world.db.name),
        ..pipeline
    };
    wait_until("the standby answers", || {
        world.command(&["status"], &copy, &[]).code == Some(0)
    });

    assert_eq!(
        world.command(&["status"], &copy, &[]).json()[0]["partitions"][0]["next_offset"],
        5
    );
    assert_eq!(
        world.command(&["audit"], &copy, &[]).json()[0]["receipts"],
        5
    );
    assert_eq!(
        world.command(&["explain"], &copy, &["3"]).json()[0]["outcome"],
        "applied"
    );
    assert!(world.failures(&copy).is_empty());
}
