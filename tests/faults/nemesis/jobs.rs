//! Backfills and rebuilds beside the replicas. Each is killed at the worst moment, and taken up again.

use std::process::Stdio;

use super::rollouts::start_replica;
use crate::scene::{REPLICAS, Scene};

/// A rolling update adds a handler that counts, and its backfill runs meanwhile.
pub fn killed_backfill(scene: &mut Scene) {
    scene.sender.lock().send(2 * scene.workload.block);
    scene.make_progress();
    scene.has_tally = true;
    scene.write_pipeline();
    let arguments = ["--handler", "tally", "--not-renamed", "--yes"];
    for _ in 0..REPLICAS {
        start_replica(scene);
        kill_between_pages(scene, "backfill", &arguments);
        scene.stop_replica(0);
    }
    finish(scene, "backfill", &arguments);
}

/// Someone damages the tables, so the model's rows can only come back through the rebuild.
pub fn killed_rebuild(scene: &mut Scene) {
    for damage in [
        "UPDATE state SET n = n + 1 WHERE key IN (SELECT key FROM state WHERE key % 2 = 0 FOR UPDATE SKIP LOCKED)",
        "UPDATE merged SET changes = 0 WHERE key IN (SELECT key FROM merged WHERE key % 2 = 0 FOR UPDATE SKIP LOCKED)",
        "DELETE FROM past WHERE n IN (SELECT n FROM past WHERE n % 5 = 0 FOR UPDATE SKIP LOCKED)",
        "UPDATE wallet SET digest = 0 WHERE id IN (SELECT id FROM wallet FOR UPDATE SKIP LOCKED)",
    ] {
        scene.postgres.db.run(damage);
    }
    let arguments = ["--handler", "state,merged,past,wallet", "--yes"];
    kill_between_pages(scene, "rebuild", &arguments);
    finish(scene, "rebuild", &arguments);
}

/// A page has committed, and the cursor has not.
fn kill_between_pages(scene: &mut Scene, command: &str, arguments: &[&str]) {
    let done = "SELECT coalesce(max(done), 0) FROM counterfoil.job";
    let before = scene.postgres.db.number(done);
    let mut job = scene.operator(command, arguments);
    let mut job = job
        .args(["--rate", "500"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    scene.wait_until("the job has made progress", |scene| {
        assert_eq!(job.try_wait().unwrap(), None, "the job has ended");
        scene.postgres.db.number(done) > before
    });
    let mut blocker = scene.postgres.session();
    blocker
        .batch_execute("BEGIN; SELECT FROM counterfoil.job FOR UPDATE")
        .unwrap();
    let saving = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query ~ 'job SET cursor'";
    scene.wait_until("it is saving its cursor", |scene| {
        scene
            .postgres
            .db
            .number(&format!("SELECT count(*) {saving}"))
            > 0
    });
    job.kill().and_then(|()| job.wait()).unwrap();
}

fn finish(scene: &mut Scene, command: &str, arguments: &[&str]) {
    let mut job = scene
        .operator(command, arguments)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let status = scene.wait_for("the job has ended", |_| job.try_wait().unwrap());
    assert!(status.success(), "the {command} has ended with {status}");
    let left = "SELECT (SELECT count(*) FROM counterfoil.job) + (SELECT count(*) FROM pg_namespace WHERE nspname ~ '^counterfoil_job')";
    assert_eq!(scene.postgres.db.number(left), 0);
}
