//! Logs that grow, hold aborted records, or lose records.
//!
//! Where Kafka destroys records, this does what the runbook says: accept the gap, and send again
//! what it covers. Nothing else is sent again, so a loss outside a recorded gap shows in the rows.

use std::time::Instant;

use futures_executor::block_on;
use rdkafka::admin::{AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::brokers::wait_until_whole;
use crate::checker::Breach;
use crate::kafka::Cluster;
use crate::scene::Scene;
use crate::sender::Log;
use crate::support::proxy::Proxy;
use crate::support::topic::{Sender, TIMEOUT};
use crate::workload::ABORTED;

pub fn added_partition(scene: &mut Scene) {
    let (admin, options) = scene.kafka.admin();
    let new = scene.kafka.partitions;
    let wanted = NewPartitions::new(&scene.kafka.topic, new as usize + 1);
    block_on(admin.create_partitions([&wanted], &options))
        .unwrap()
        .remove(0)
        .unwrap();
    scene.kafka.partitions += 1;
    scene.kafka.wait_until_in_sync(&scene.kafka.topic);
    scene.sender.lock().partitions.push(new);
}

/// And one that commits, before or after it.
pub fn aborted_transaction(scene: &mut Scene) {
    let mut config = scene.kafka.config.clone();
    let producer: Sender = config
        .set("transactional.id", &scene.kafka.topic)
        .create()
        .unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    let first = scene.rng.bool();
    for commits in [first, !first] {
        let events = if commits {
            scene.sender.lock().take(100)
        } else {
            ABORTED..ABORTED + 100
        };
        producer.begin_transaction().unwrap();
        for (n, partition) in events.zip((0..scene.kafka.partitions).cycle()) {
            let body = scene.workload.body(n);
            let record = BaseRecord::<(), _>::to(&scene.kafka.topic)
                .partition(partition)
                .payload(&body);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
        if commits {
            producer.commit_transaction(TIMEOUT)
        } else {
            producer.abort_transaction(TIMEOUT)
        }
        .unwrap();
    }
}

pub fn deleted_records(scene: &mut Scene) {
    keep_replicas_away(scene);
    let log = send_and_hold(scene, |_| {});
    let partition = scene.rng.i32(0..scene.kafka.partitions);
    let earliest = *log[&partition].last_key_value().unwrap().0;
    let mut before = TopicPartitionList::new();
    before
        .add_partition_offset(&scene.kafka.topic, partition, Offset::Offset(earliest))
        .unwrap();
    let (admin, options) = scene.kafka.admin();
    block_on(admin.delete_records(&before, &options))
        .unwrap()
        .elements()[0]
        .error()
        .unwrap();
    scene.database_proxies().for_each(Proxy::mend);
    let gaps = accept_gaps(scene, "gap", 1, &log);
    if gaps
        .iter()
        .any(|gap| (gap.partition, gap.to) != (partition, earliest))
    {
        scene.watcher.report(
            Breach::FalseGap,
            format!("{gaps:?}, where partition {partition} begins at {earliest}"),
        );
    }
}

pub fn recreated_topic(scene: &mut Scene) {
    scene.watcher.excuse_offsets();
    if scene.rng.bool() {
        keep_replicas_away(scene);
    }
    let log = send_and_hold(scene, |scene| {
        assert!(scene.kafka.delete_topic());
        scene.kafka.create_topic();
    });
    scene.database_proxies().for_each(Proxy::mend);
    accept_gaps(
        scene,
        "topic_recreated",
        scene.kafka.partitions as usize,
        &log,
    );
}

/// One broker takes records alone and dies, and the two that lack them take over.
pub fn unclean_election(scene: &mut Scene) {
    let last = scene.rng.choice(Cluster::ALL).unwrap();
    let others: Vec<i32> = Cluster::ALL
        .into_iter()
        .filter(|&broker| broker != last)
        .collect();
    let topic = scene.kafka.topic.clone();
    scene.kafka.cluster().control("stop", &others);
    scene
        .kafka
        .wait_for(&topic, "one broker is left", |partition| {
            (partition.leader, partition.in_sync) == (last, 1)
        });
    allow_unclean_elections(scene, "true");
    scene.make_progress();
    scene.watcher.excuse_offsets();
    // Replicas that come back late find other records at their offsets, and not a shorter log.
    let comes_back_late = scene.rng.bool();
    if comes_back_late {
        keep_replicas_away(scene);
    }
    let log = send_and_hold(scene, |scene| {
        scene.kafka.cluster().control("stop", &[last]);
        scene.kafka.cluster().control("start", &others);
        scene
            .kafka
            .wait_for(&topic, "the others lead", |partition| {
                partition.leader != last
            });
        scene.kafka.cluster().control("start", &[last]);
    });
    if comes_back_late {
        scene.wait_until("the new log is longer than the old", |scene| {
            let mut outlet = scene.sender.lock();
            outlet.send(2000);
            outlet.flush();
            outlet
                .ends()
                .iter()
                .all(|(partition, end)| log[partition].keys().next_back() < Some(end))
        });
        scene.database_proxies().for_each(Proxy::mend);
    }
    wait_until_whole(scene);
    allow_unclean_elections(scene, "false");
    accept_gaps(
        scene,
        "log_truncated",
        scene.kafka.partitions as usize,
        &log,
    );
}

fn allow_unclean_elections(scene: &mut Scene, value: &str) {
    scene.wait_until("the topic's setting is changed", |scene| {
        let (admin, options) = scene.kafka.admin();
        let change = AlterConfig::new(ResourceSpecifier::Topic(&scene.kafka.topic));
        let changed = block_on(admin.alter_configs(
            [&change.set("unclean.leader.election.enable", value)],
            &options,
        ));
        changed.is_ok_and(|results| results[0].is_ok())
    });
}

/// From Postgres, so that they fall behind and forget what they have read.
fn keep_replicas_away(scene: &mut Scene) {
    scene.database_proxies().for_each(Proxy::cut);
    scene.wait_until("every replica is paused", |scene| {
        scene
            .replicas
            .iter()
            .all(|replica| replica.is_paused("database_unavailable"))
    });
}

/// Sends a burst, and nothing more until `destroy` is done. Returns the log from before that.
fn send_and_hold(scene: &mut Scene, destroy: impl FnOnce(&mut Scene)) -> Log {
    let sender = scene.sender.clone();
    let mut outlet = sender.lock();
    outlet.send(2000);
    outlet.flush();
    let log = outlet.log();
    destroy(scene);
    outlet.renew();
    log
}

#[derive(Debug)]
struct Gap {
    partition: i32,
    from: i64,
    to: i64,
}

/// Expects a pause for `reason`, and then this many new gaps on the record.
fn accept_gaps(scene: &mut Scene, reason: &str, count: usize, log: &Log) -> Vec<Gap> {
    scene.wait_for_pause(reason);
    let known = scene
        .postgres
        .db
        .number("SELECT max(id) FROM counterfoil.gap");
    let gaps = scene.wait_for("the gaps are accepted", |scene| {
        scene.operate("accept", &["gap", "--yes"]);
        let query = "SELECT partition, from_offset, to_offset FROM counterfoil.gap WHERE id > $1";
        let rows = scene.postgres.session().query(query, &[&known]).unwrap();
        let gap = |row: &postgres::Row| Gap {
            partition: row.get(0),
            from: row.get(1),
            to: row.get::<_, Option<i64>>(2).unwrap_or(i64::MAX),
        };
        (rows.len() >= count).then(|| rows.iter().map(gap).collect::<Vec<_>>())
    });
    let accepted = Instant::now();
    let lost = gaps
        .iter()
        .flat_map(|gap| log[&gap.partition].range(gap.from..gap.to).map(|(_, &n)| n));
    scene.sender.lock().send_events(lost);
    scene.make_progress();
    scene.recovered_in = Some(accepted.elapsed());
    gaps
}
