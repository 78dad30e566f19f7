//! Brokers that die.

use std::time::Instant;

use crate::kafka::Cluster;
use crate::scene::Scene;

/// It has one partition, whose leader coordinates every group.
pub const GROUPS: &str = "__consumer_offsets";

pub fn killed_leader(scene: &mut Scene) {
    let partitions = scene.kafka.wait_until_in_sync(&scene.kafka.topic);
    let leader = scene.rng.choice(partitions).unwrap().leader;
    go_on_without(scene, leader);
}

pub fn killed_coordinator(scene: &mut Scene) {
    go_on_without(scene, scene.kafka.wait_until_in_sync(GROUPS)[0].leader);
}

fn go_on_without(scene: &mut Scene, broker: i32) {
    scene.writer_from(0);
    scene.kafka.cluster().control("stop", &[broker]);
    let killed = Instant::now();
    scene
        .kafka
        .wait_for(&scene.kafka.topic, "other brokers lead", |partition| {
            partition.leader != broker
        });
    scene.make_progress();
    scene.recovered_in = Some(killed.elapsed());
    scene.kafka.cluster().control("start", &[broker]);
    wait_until_whole(scene);
}

pub fn cluster_down(scene: &mut Scene) {
    scene.kafka.cluster().control("stop", &Cluster::ALL);
    scene.kafka.cluster().controller.control("stop");
    scene.kafka.cluster().controller.control("start");
    scene.wait_for_pause("kafka_unavailable");
    scene.kafka.cluster().control("start", &Cluster::ALL);
    let started = Instant::now();
    scene.make_progress();
    scene.recovered_in = Some(started.elapsed());
    wait_until_whole(scene);
}

pub fn wait_until_whole(scene: &Scene) {
    scene.kafka.wait_until_in_sync(&scene.kafka.topic);
    scene.kafka.wait_until_in_sync(GROUPS);
}
