//! The chart under the real controllers and the real scheduler, while events keep coming.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::Cluster;
use crate::nodes::Nodes;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::tools::{CHART, succeeded, text};
use crate::world::{Finished, World};

const PARTITIONS: i64 = 6;

/// Has no key, so that a repeat would show.
fn log(table: &str, release: i64) -> String {
    format!(
        "\n  - {{ name: log, values: {{ id: $.id }}, sql: 'INSERT INTO {table} VALUES (:id, {release})' }}"
    )
}

/// Returns how many it has sent.
fn send_until(is_over: &AtomicBool, topic: &Topic) -> i64 {
    let deadline = Instant::now() + Duration::from_secs(600);
    let mut sent = 0;
    while !is_over.load(Ordering::Relaxed) && Instant::now() < deadline {
        topic.spread((sent..sent + PARTITIONS).map(|id| json!({ "id": id }).to_string()));
        sent += PARTITIONS;
        std::thread::sleep(Duration::from_millis(50));
    }
    sent
}

fn deploy(cluster: &Cluster, world: &World, handlers: &str, timeout: &str) -> Finished {
    let file = std::fs::read_to_string(world.write(&world.pipeline(handlers))).unwrap();
    let values = json!({
        "replicas": 3,
        "pipelines": { "pay": file },
        // Its Job would refuse the file that does not fit, before any replica got it.
        "migration": { "enabled": !handlers.contains("missing") },
        "jobs": { "audit": { "pipeline": "pay", "command": "audit" } },
    });
    let arguments = [
        "upgrade",
        "--install",
        "pay",
        CHART,
        "--wait",
        "--timeout",
        timeout,
        "-f",
        "-",
    ];
    cluster.run("helm", &arguments, &values.to_string())
}

/// Of each replica that is ready.
fn nodes_in_use(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.objects("pods").0;
    let is_ready = |pod: &&serde_json::Value| {
        let mut conditions = crate::tools::items(&pod["status"]["conditions"]).iter();
        conditions.any(|own| own["type"] == "Ready" && own["status"] == "True")
            && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let mut nodes: Vec<String> = pods
        .iter()
        .filter(is_ready)
        .map(|pod| text(&pod["spec"]["nodeName"]).into())
        .collect();
    nodes.sort();
    nodes
}

fn roll_fail_drain_and_roll_back(cluster: &Cluster, world: &World) {
    let wait_for_events_of = |release: i64| {
        let count = || {
            world.db.number(&format!(
                "SELECT count(*) FROM applied WHERE release = {release}"
            ))
        };
        let before = count();
        wait_until(&format!("release {release} applies events"), || {
            count() > before + 10
        });
    };
    succeeded(deploy(cluster, world, &log("applied", 1), "120s"));
    assert_eq!(nodes_in_use(cluster), ["a", "b", "c"]);
    wait_for_events_of(1);

    succeeded(deploy(cluster, world, &log("applied", 2), "120s"));
    wait_for_events_of(2);

    assert_eq!(
        deploy(cluster, world, &log("missing", 3), "15s").code,
        Some(1)
    );
    wait_for_events_of(2);
    // The budget lets the second go only once the first has been replaced, by a pod with the old file.
    succeeded(cluster.run("kubectl", &["cordon", "a", "b"], ""));
    succeeded(cluster.run("kubectl", &["drain", "a", "b", "--timeout=120s"], ""));
    wait_until("three replicas are ready on the last node", || {
        nodes_in_use(cluster) == ["c"; 3]
    });
    wait_for_events_of(2);

    succeeded(cluster.run(
        "helm",
        &["rollback", "pay", "1", "--wait", "--timeout=120s"],
        "",
    ));
    wait_for_events_of(1);
}

#[test]
#[ignore = "starts servers"]
fn each_event_applies_once_through_an_upgrade_a_failed_one_a_drain_and_a_rollback() {
    let cluster = Cluster::start();
    let _controllers = cluster.start_controllers();
    let world = World::new(PARTITIONS as i32);
    world
        .db
        .run("CREATE TABLE applied (id bigint, release int)");
    let _nodes = Nodes::start(&cluster, &["a", "b", "c"]);

    let (is_over, topic) = (AtomicBool::new(false), &world.topic);
    let sent = std::thread::scope(|scope| {
        let load = scope.spawn(|| send_until(&is_over, topic));
        let steps =
            std::panic::AssertUnwindSafe(|| roll_fail_drain_and_roll_back(&cluster, &world));
        let outcome = std::panic::catch_unwind(steps);
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
        load.join().unwrap()
    });
    wait_until("everything is applied", || {
        world.db.number("SELECT count(DISTINCT id) FROM applied") == sent
    });
    assert_eq!(world.db.number("SELECT count(*) FROM applied"), sent);

    succeeded(cluster.run(
        "kubectl",
        &[
            "create",
            "job",
            "audit",
            "--from=cronjob/pay-counterfoil-audit",
        ],
        "",
    ));
    succeeded(cluster.run(
        "kubectl",
        &[
            "wait",
            "job/audit",
            "--for=condition=complete",
            "--timeout=90s",
        ],
        "",
    ));
}
