//! A rolling restart of three replicas under load, in the order that the chart's Deployment asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::http::call;
use crate::kubelet::{self, Container};
use crate::support::wait_until;
use crate::tools::render;
use crate::world::{Pipeline, World};

const PARTITIONS: i32 = 12;
/// Each partition gets a record this often, which is also how finely a stall is measured.
const PACE: Duration = Duration::from_millis(10);

/// Has no key, so that a repeat would show.
const LOG: &str = "
  - name: log
    values: { id: $.id, part: kafka.partition }
    sql: INSERT INTO applied VALUES (:id, :part, clock_timestamp())";

fn owned(replica: &Container) -> usize {
    let metrics = call(&replica.address(&json!("metrics")), "GET /metrics", "")
        .unwrap()
        .1;
    metrics.matches("counterfoil_lag_records{").count()
}

fn wait_for_balance(replicas: &[Container]) {
    wait_until("the replicas share the partitions evenly", || {
        replicas
            .iter()
            .all(|replica| owned(replica) == PARTITIONS as usize / replicas.len())
    });
}

fn roll(properties: &'static str) {
    let world = World::new(PARTITIONS);
    world
        .db
        .run("CREATE TABLE applied (id bigint, part int, at timestamptz)");
    let file = std::fs::read_to_string(world.write(&Pipeline {
        properties,
        ..world.pipeline(LOG)
    }))
    .unwrap();
    let objects = render(
        &json!({ "replicas": 3, "pipelines": { "pay": file } }).to_string(),
        &[],
    );
    let start = || {
        let replica = kubelet::start(objects.replica(), &objects).remove(0);
        replica.wait_until_ready();
        replica
    };
    let mut replicas = vec![start(), start(), start()];
    wait_for_balance(&replicas);

    let topic = &world.topic;
    let is_over = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut sent = 0;
            let deadline = Instant::now() + Duration::from_secs(300);
            while !is_over.load(Ordering::Relaxed) && Instant::now() < deadline {
                topic.spread(
                    (sent..sent + i64::from(PARTITIONS) * 2)
                        .map(|id| json!({ "id": id }).to_string()),
                );
                sent += i64::from(PARTITIONS) * 2;
                std::thread::sleep(PACE);
            }
            sent
        });
        for _ in 0..3 {
            replicas.push(start());
            wait_for_balance(&replicas);
            replicas.remove(0).terminate();
        }
        wait_for_balance(&replicas);
        is_over.store(true, Ordering::Relaxed);
        load.join().unwrap()
    });
    wait_until("everything is applied", || {
        world.db.number("SELECT count(DISTINCT id) FROM applied") == sent
    });
    replicas.into_iter().for_each(Container::terminate);
    assert_eq!(world.db.number("SELECT count(*) FROM applied"), sent);

    let stall = "SELECT (extract(epoch FROM max(gap)) * 1000)::int, extract(epoch FROM max(at) - min(at))::int
                 FROM (SELECT at, at - lag(at) OVER (PARTITION BY part ORDER BY at) AS gap FROM applied) gaps";
    println!(
        "{{ {properties} }}: {sent} events; longest stall of a partition in ms|seconds in all: {}",
        world.db.rows(stall)[0]
    );
}

#[test]
#[ignore = "slow"]
fn a_rolling_restart_loses_and_repeats_nothing() {
    roll("");
}

#[test]
#[ignore = "slow"]
fn a_rolling_restart_with_the_newer_protocol_loses_and_repeats_nothing() {
    roll("group.protocol: consumer");
}
