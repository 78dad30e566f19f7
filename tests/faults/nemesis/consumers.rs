//! Replicas that die, freeze, come and go.

use std::process::Command;
use std::time::Instant;

use crate::scene::{REPLICAS, Scene};

pub fn kill(scene: &mut Scene) {
    let victim = scene.writer_from(1);
    drop(scene.replicas.remove(victim));
    scene.add_replica();
}

/// At any moment, which is mostly between two transactions.
pub fn freeze(scene: &mut Scene) {
    let victim = scene.writer_from(0);
    scene.linger(250);
    scene.replicas[victim].signal("STOP");
    outlive(scene, victim);
}

/// After its last write, holding every lock that it takes.
pub fn freeze_in_transaction(scene: &mut Scene) {
    freeze_at(scene, "counterfoil.batch");
}

/// Postgres is then in the middle of a statement, and none of its timeouts ends the wait.
pub fn freeze_in_copy(scene: &mut Scene) {
    freeze_at(scene, "counterfoil.receipt");
}

fn freeze_at(scene: &mut Scene, table: &str) {
    let mut gate = scene.postgres.session();
    gate.batch_execute(&format!("BEGIN; LOCK {table} IN SHARE MODE"))
        .unwrap();
    let victim = scene.wait_for("a replica waits at the gate", |scene| {
        let waiting = scene.postgres.writers_of(table, false);
        scene
            .replicas
            .iter()
            .position(|replica| waiting.contains(&replica.name))
    });
    scene.replicas[victim].signal("STOP");
    drop(gate);
    outlive(scene, victim);
}

/// The others must take over its partitions before it wakes.
fn outlive(scene: &mut Scene, victim: usize) {
    let frozen = Instant::now();
    scene.make_progress();
    scene.recovered_in = Some(frozen.elapsed());
    scene.replicas[victim].signal("CONT");
}

pub fn scale_up(scene: &mut Scene) {
    scene.add_replica();
    wait_for_the_newest(scene);
    scene.stop_replica(1);
}

pub fn scale_down(scene: &mut Scene) {
    (1..REPLICAS).for_each(|_| scene.stop_replica(1));
    scene.linger(300);
    (1..REPLICAS).for_each(|_| scene.add_replica());
    wait_for_the_newest(scene);
}

pub fn rolling_restart(scene: &mut Scene) {
    for _ in 0..REPLICAS {
        scene.stop_replica(0);
        scene.add_replica();
        wait_for_the_newest(scene);
    }
}

pub fn switch_group_protocol(scene: &mut Scene) {
    (0..REPLICAS).for_each(|_| scene.stop_replica(0));
    scene.is_classic = !scene.is_classic;
    scene.write_pipeline();
    (0..REPLICAS).for_each(|_| scene.add_replica());
}

/// The replica keeps its clock until some fault replaces it.
pub fn wrong_clock(scene: &mut Scene) {
    let library = scene.folder.join("wrong_clock.so");
    if !library.exists() {
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/faults/nemesis/wrong_clock.c"
        );
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"])
            .arg(&library)
            .status();
        assert!(built.unwrap().success());
    }
    let skew = jiff::SignedDuration::from_hours(if scene.rng.bool() {
        24 * 400
    } else {
        -24 * 400
    });
    scene.stop_replica(1);
    scene.add_replica_with(|command| {
        command
            .env("LD_PRELOAD", &library)
            .env("CLOCK_SKEW_SECONDS", skew.as_secs().to_string());
    });
    wait_for_the_newest(scene);
    let month = (jiff::Timestamp::now() + skew)
        .strftime("\"%Y-%m")
        .to_string();
    assert!(
        scene.replicas[REPLICAS - 1].log().contains(&month),
        "its log shows no wrong clock"
    );
    scene.writer_from(REPLICAS - 1);
}

fn wait_for_the_newest(scene: &mut Scene) {
    scene.wait_until("the new replica has partitions", |scene| {
        scene
            .replicas
            .last()
            .is_some_and(|newest| newest.partitions() > 0)
    });
}
