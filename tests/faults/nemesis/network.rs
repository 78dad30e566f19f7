//! Connections that are cut, silent or slow.

use std::time::Duration;

use crate::scene::Scene;
use crate::support::proxy::Proxy;

pub fn cut(scene: &mut Scene) {
    let victim = scene.writer_from(0);
    scene.replicas[victim].proxy.cut();
    scene.wait_until("it notices the cut", |scene| {
        scene.replicas[victim].is_paused("database_unavailable")
    });
    scene.linger(200);
    scene.replicas[victim].proxy.mend();
}

/// The connections that were open stay silent for ever, and neither end is told.
pub fn black_hole(scene: &mut Scene) {
    let victim = scene.writer_from(0);
    let before = scene.replicas[victim].proxy.swallowed_bytes();
    scene.replicas[victim].proxy.silence();
    scene.wait_until("something is swallowed", |scene| {
        scene.replicas[victim].proxy.swallowed_bytes() > before
    });
    scene.linger(1000);
    scene.replicas[victim].proxy.mend();
}

pub fn delay(scene: &mut Scene) {
    let slow = |scene: &Scene, round_trip| {
        scene
            .database_proxies()
            .chain(scene.kafka.proxies())
            .for_each(|proxy| proxy.delay(round_trip));
    };
    let round_trip = Duration::from_millis(scene.rng.u64(5..60));
    slow(scene, round_trip);
    let before = scene.postgres.stored_offsets();
    scene.wait_until("a transaction commits", |scene| {
        scene.postgres.stored_offsets() != before
    });
    scene.linger(400);
    slow(scene, Duration::ZERO);
}

pub fn lost_commit_answer(scene: &mut Scene) {
    let victim = scene.writer_from(0);
    scene.replicas[victim].proxy.lose_a_commits_answer();
    scene.wait_until("the answer is lost", |scene| {
        scene.replicas[victim].proxy.has_lost_the_answer()
    });
}

pub fn kafka_cut(scene: &mut Scene) {
    scene.wait_until("a replica goes through a proxy", |scene| {
        scene
            .kafka
            .proxies()
            .iter()
            .any(|proxy| proxy.connections() > 0)
    });
    scene.kafka.proxies().iter().for_each(Proxy::cut);
    scene.linger(3000);
    scene.kafka.proxies().iter().for_each(Proxy::mend);
}

/// At a broker that leads a partition.
pub fn kafka_black_hole(scene: &mut Scene) {
    let partitions = scene.kafka.wait_until_in_sync(&scene.kafka.topic);
    let broker = scene.rng.choice(partitions).unwrap().leader as usize - 1;
    let before = scene.kafka.proxies()[broker].swallowed_bytes();
    scene.kafka.proxies()[broker].silence();
    scene.wait_until("something is swallowed", |scene| {
        scene.kafka.proxies()[broker].swallowed_bytes() > before
    });
    scene.linger(1000);
    scene.kafka.proxies()[broker].mend();
}
