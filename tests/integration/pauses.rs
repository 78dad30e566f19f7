//! `pause`, `resume` and `limits.events_per_second`.

use serde_json::json;

use crate::support::client::Client;
use crate::support::wait_until;
use crate::world::{ADD, Pipeline, Process, World, events, run};

#[test]
fn a_pause_holds_on_every_replica_and_across_a_restart() {
    let world = World::new(2);
    let pipeline = world.pipeline(ADD);
    let replicas = [world.start(&pipeline), world.start(&pipeline)];
    world.topic.spread(events(0..100));
    world.wait_for_total(100);

    world.topic.spread(events(100..5000));
    world
        .command(&["pause"], &pipeline, &["--reason", "moving tables"])
        .json();
    let at_pause = world.total();
    world.topic.spread(events(5000..5100));
    for replica in replicas {
        replica.wait_for_pause("requested");
        replica.stop();
    }
    world
        .command(&["run"], &pipeline, &["--until-idle"])
        .assert_fails(1, &["moving tables", "counterfoil resume"]);
    let status = run(&["status", &world.write(&pipeline)]);
    assert!(
        status.code == Some(1) && status.stdout.contains("moving tables"),
        "{}",
        status.stdout
    );
    let replica = world.start(&pipeline);
    replica.wait_for_pause("requested");
    assert_eq!(world.total(), at_pause);

    world
        .command(&["resume"], &pipeline, &["--source", "main"])
        .assert_fails(1, &["the whole pipeline"]);
    assert_eq!(
        world.command(&["resume"], &pipeline, &[]).json(),
        [json!({ "pauses": [] })]
    );
    world.wait_for_total(5100);
    replica.wait_for_no_pause();
    assert_eq!(
        world
            .db
            .rows("SELECT what FROM counterfoil.decisions ORDER BY decided_at"),
        ["paused the pipeline: moving tables", "resumed the pipeline"]
    );
}

#[test]
fn a_paused_source_leaves_the_others_running_and_its_webhooks_are_accepted() {
    let world = World::new(1);
    let folder = world.folder.path().join("in");
    std::fs::create_dir(&folder).unwrap();
    let file = world.write_rest(&format!(
        "sources:
  - {{ name: main, kafka: {{ topics: [TOPIC] }}, event: {{ id: $.id }} }}
  - {{ name: hooks, webhook: {{ path: /in, verify: none }}, event: {{ id: $.id }} }}
  - {{ name: files, files: {{ paths: ['{}/*'], settle: 0s }}, format: jsonl, event: {{ id: $.id }} }}
handlers:{ADD}",
        folder.display()
    ));
    let replica = Process::start(&["run", &file, "--listen", "127.0.0.1:0", "--json"]);
    replica.wait_for_log("consuming");
    let operate = |command, source| run(&[command, &file, "--source", source, "--json"]).json();
    let event = |amount: i64| json!({ "id": amount, "key": 1, "amount": amount }).to_string();
    let post = |amount| {
        Client::connect(&replica.listening("address"))
            .unwrap()
            .post("/in", &[], &event(amount))
    };

    operate("pause", "hooks");
    operate("pause", "files");
    assert_eq!(post(10), Some(200));
    std::fs::write(folder.join("a.jsonl"), event(100)).unwrap();
    world.topic.send([event(1)]);
    world.wait_for_total(1);

    operate("pause", "main");
    world.topic.send([event(1000)]);
    operate("resume", "hooks");
    world.wait_for_total(11);
    operate("resume", "files");
    world.wait_for_total(111);
    operate("resume", "main");
    world.wait_for_total(1111);
    run(&["pause", &file, "--source", "hook"]).assert_fails(2, &["hooks"]);
}

#[test]
fn two_replicas_share_the_rate() {
    let world = World::new(2);
    let pipeline = Pipeline {
        settings: "limits: { events_per_second: 200 }",
        ..world.pipeline(ADD)
    };
    let replicas = [world.start(&pipeline), world.start(&pipeline)];
    replicas
        .iter()
        .for_each(|replica| replica.wait_for_partitions(1));
    world.topic.spread(events(0..600));
    wait_until("all is applied", || world.total() == 600);
    // A slow machine can only make this longer. The first batch does not wait.
    let millis = world.db.number(
        "SELECT (extract(epoch FROM max(applied_at) - min(applied_at)) * 1000)::bigint FROM counterfoil.batch",
    );
    assert!(millis >= 2400, "{millis} ms");
}
