//! What the API reads and does.

use serde_json::{Value, json};

use super::{Console, decisions, with_auth};
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Pipeline, Process, World, events};

const ALLOW_NEGATIVE: &str = "ALTER TABLE state DROP CONSTRAINT state_amount_check";

/// Parks events that the CHECK refuses, each with a key of its own.
fn fail(world: &World, pipeline: &Pipeline, ids: std::ops::Range<i64>) {
    world.topic.send(ids.map(|id| {
        json!({ "id": format!("e{id}"), "key": id, "version": 1, "amount": -1 }).to_string()
    }));
    world.drain(pipeline);
}

fn without_breaker(world: &World) -> Pipeline {
    Pipeline {
        settings: format!("breaker: false\n{}", super::AUTH).leak(),
        ..world.pipeline(KEEP)
    }
}

fn rows(world: &World) -> i64 {
    world.db.number("SELECT count(*) FROM state")
}

#[test]
fn a_list_is_paged_and_finds_a_rare_failure_far_back() {
    let world = World::new(1);
    let pipeline = without_breaker(&world);
    world.send(&[json!({ "id": "rare", "key": "x" })]);
    fail(&world, &pipeline, 0..10_200);
    let console = Console::start(&world, &pipeline);
    let all = |filter: &str| {
        let mut ids = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(at) = cursor {
            let page = console
                .get(
                    "viewer",
                    &format!("failures?{filter}&limit=500&cursor={at}"),
                )
                .json();
            ids.extend(
                page["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| row["id"].as_i64().unwrap()),
            );
            cursor = page["next"].as_str().map(str::to_owned);
        }
        ids
    };
    let stored: Vec<String> = all("").iter().map(i64::to_string).collect();
    assert_eq!(
        stored,
        world
            .db
            .rows("SELECT id FROM counterfoil.inbox ORDER BY id DESC")
    );
    let causes = console.get("viewer", "causes").json();
    assert_eq!(
        [&causes["items"][0]["events"], &causes["items"][1]["events"]],
        [10_200, 1]
    );
    let rare = causes["items"][1]["id"].as_str().unwrap();
    for filter in ["q=RAR", "reason=bad_value", &format!("cause={rare}")] {
        assert_eq!(all(filter), [1], "{filter}");
    }
}

#[test]
#[ignore = "slow"]
fn a_group_is_retried_by_a_job_that_outlives_its_process() {
    let world = World::new(1);
    let pipeline = without_breaker(&world);
    fail(&world, &pipeline, 0..40);
    let console = Console::start(&world, &pipeline);
    let preview = console
        .post(
            "operator",
            "failures/retry",
            json!({ "all": true, "dry_run": true }),
        )
        .json();
    assert_eq!(
        preview["summary"],
        "This will retry 40 failures, as a job that you can cancel."
    );

    // No one has agreed to these.
    fail(&world, &pipeline, 40..45);
    world.db.run(ALLOW_NEGATIVE);
    let request = json!({ "all": true, "rate": 8, "consent": preview["consent"] });
    let started = console.post("operator", "failures/retry", request).json();
    wait_until("it has begun", || {
        world
            .db
            .number("SELECT sum(done) FROM counterfoil.queued_job")
            > 0
    });
    drop(console);
    assert!(rows(&world) < 40);

    let console = Console::start(&world, &pipeline);
    let job = console.wait_for_job(&started, "done");
    assert_eq!((rows(&world), world.parked()), (40, 5));
    assert_eq!(
        (&job["who"], &job["total"]),
        (&json!("support"), &json!(40))
    );
    assert_eq!(decisions(&world), ["support|retried 40 failures, as job 1"]);
    console
        .post("operator", "jobs/1/cancel", json!({}))
        .assert_problem(409, "ended already");
}

#[test]
fn a_cancelled_discard_stops_and_says_how_far_it_got() {
    let world = World::new(1);
    let pipeline = without_breaker(&world);
    fail(&world, &pipeline, 0..500);
    let console = Console::start(&world, &pipeline);
    let started = console
        .post(
            "operator",
            "failures/discard",
            json!({ "all": true, "rate": 2 }),
        )
        .json();
    let discarded = || {
        world.db.number("SELECT count(*) FROM counterfoil.inbox WHERE state = 'discarded' AND changed_by LIKE 'support %'")
    };
    wait_until("it has begun", || discarded() > 0);
    console.post("operator", "jobs/1/cancel", json!({})).json();
    let is_let_go =
        "SELECT count(*) FROM counterfoil.queued_job WHERE seen_at < now() - interval '2 seconds'";
    wait_until("its process has let go", || world.db.number(is_let_go) == 1);
    let job = console.wait_for_job(&started, "cancelled");
    assert_eq!(
        [&job["done"], &job["counts"]["discarded"]],
        [discarded(); 2]
    );
    assert!(discarded() < 500);
}

#[test]
#[ignore = "slow"]
fn an_admin_backfills_rebuilds_and_rewinds() {
    let world = World::new(2);
    world.topic.spread(events(0..100));
    world.drain(&world.pipeline(KEEP));
    let pipeline = with_auth(world.pipeline(&format!("{KEEP}{ADD}")));
    world.drain(&pipeline);
    let console = Console::start(&world, &pipeline);
    let picture = console.get("viewer", "picture").json();
    let facts = |handler: &Value| {
        json!([
            handler["name"],
            handler["order"]["depends_on_order"],
            handler["lacks_events"]
        ])
    };
    assert_eq!(
        [0, 1].map(|place| facts(&picture["handlers"][place])),
        [json!(["keep", false, false]), json!(["add", true, true])]
    );
    assert_eq!(picture["targets"][1]["fed_by"], json!(["handler/add"]));

    console
        .post("admin", "backfill", json!({ "handler": "add" }))
        .assert_problem(400, "depends on the order");
    let slow = console
        .post(
            "admin",
            "backfill",
            json!({ "handler": "add", "any_order": true, "rate": 1 }),
        )
        .json();
    world.wait_for_job();
    assert_eq!(
        console.get("viewer", "jobs").json()["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let cancel = format!("jobs/{}/cancel", slow["job"]);
    console
        .post("operator", &cancel, json!({}))
        .assert_problem(403, "admin");
    console.post("admin", &cancel, json!({})).json();
    wait_until("nothing is left of it", || world.left_of_jobs() == 0);
    let started = console
        .post(
            "admin",
            "backfill",
            json!({ "handler": "add", "any_order": true }),
        )
        .json();
    console.wait_for_job(&started, "done");
    assert_eq!(world.total(), 100);

    world.db.run("UPDATE state SET amount = 9 WHERE key < 3");
    let wrong = || {
        world
            .db
            .number("SELECT count(*) FROM state WHERE amount <> 1")
    };
    for (repair, left) in [(false, 3), (true, 0)] {
        let started = console
            .post(
                "admin",
                "rebuild",
                json!({ "handlers": ["keep"], "repair": repair }),
            )
            .json();
        let job = console.wait_for_job(&started, "done");
        assert_eq!(
            (&job["differences"][0]["columns"], wrong()),
            (&json!({ "amount": 3 }), left)
        );
    }
    assert!(decisions(&world).contains(&"platform|started a rebuild of keep".to_owned()));

    let preview = console
        .post(
            "admin",
            "rewind",
            json!({ "to": "earliest", "dry_run": true }),
        )
        .json();
    assert_eq!(
        preview["summary"],
        "This will read 100 offsets again, and skip 0 for good."
    );
    console
        .post("admin", "rewind", json!({ "to": "earliest" }))
        .json();
    assert_eq!(
        (world.drain(&pipeline)["duplicate"].as_i64(), world.total()),
        (Some(100), 100)
    );
}

#[test]
#[ignore = "slow"]
fn health_follows_the_replicas_and_a_pause_can_be_accepted() {
    let world = World::new(1);
    let pipeline = with_auth(world.pipeline(KEEP));
    let console = Console::of(Process::start(&[
        "run",
        &world.write(&pipeline),
        "--console-listen",
        "127.0.0.1:0",
        "--json",
    ]));
    let says = |start: &str| {
        wait_until(&format!("the console says {start}"), || {
            let health: Value = console.get("viewer", "health").body.parse().unwrap();
            health["summary"]
                .as_str()
                .is_some_and(|summary| summary.starts_with(start))
        });
    };
    says("Running and idle, and nothing needs you.");
    world.topic.send(events(0..500));
    wait_until("the chart has the events", || {
        let activity = console.get("viewer", "activity").json();
        activity["points"]
            .as_array()
            .unwrap()
            .iter()
            .any(|point| point["rates"]["applied"].as_f64() > Some(0.0))
    });

    console
        .post("operator", "pause", json!({ "source": "main" }))
        .json();
    says("Someone has paused the source main.");
    world.topic.send(events(500..510));
    console.post("operator", "resume", json!({})).json();
    world.topic.send((0..2000).map(|_| "not JSON"));
    says("Paused: nearly all recent events");
    assert!(
        console
            .get("admin", "/p/test")
            .body
            .contains("Park the failing events")
    );
    console
        .post("admin", "accept", json!({ "what": "failures" }))
        .json();
    says("Running and idle, but 2,000 events have failed.");
    console.process.stop();
}

#[test]
fn a_bulk_discard_spares_what_fails_after_its_preview() {
    let world = World::new(1);
    let pipeline = Pipeline {
        event: "id: $.id, entity: $.key, sequence: $.version",
        source: ", order: sequence",
        ..without_breaker(&world)
    };
    let send = |events: &[(i64, i64, i64)]| {
        world
            .topic
            .send(events.iter().map(|(key, version, amount)| {
                let id = format!("e{key}-{version}");
                json!({ "id": id, "key": key, "version": version, "amount": amount }).to_string()
            }));
        world.drain(&pipeline);
    };
    // The second events of 1 and 2 are held, and have lower ids than the last failure.
    send(&[(1, 1, -1), (1, 2, -1), (2, 2, -1)]);
    send(&[(3, 1, -1)]);
    let console = Console::start(&world, &pipeline);
    let discard = |request: Value| console.post("operator", "failures/discard", request);
    let preview = discard(json!({ "all": true, "dry_run": true })).json();
    assert_eq!(preview["events"], 2);

    send(&[(2, 1, 1)]);
    let consent = &preview["consent"];
    discard(json!({ "all": true, "filter": { "q": "e2" }, "consent": consent }))
        .assert_problem(400, "with this filter");
    let started = discard(json!({ "all": true, "rate": 1, "consent": consent })).json();
    let job = console.wait_for_job(&started, "done");
    assert_eq!(job["counts"]["discarded"], 2);
    let dead = "SELECT event_id FROM counterfoil.failures WHERE state = 'dead' ORDER BY 1";
    assert_eq!(world.db.rows(dead), ["e1-2", "e2-2"]);
}
