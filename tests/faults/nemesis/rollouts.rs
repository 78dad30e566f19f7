//! Replicas whose files differ.

use crate::scene::{REPLICAS, Scene};

/// A rolling update to a file with one more handler. No event that is sent from the first new
/// replica's start on may miss that handler.
pub fn changed_file(scene: &mut Scene) {
    scene.witnessed_from.push(u64::MAX);
    scene.write_pipeline();
    start_replica(scene);
    let first = scene.sender.lock().next;
    scene.witnessed_from.pop();
    scene.witnessed_from.push(first);
    // Long enough for a child to wait for its parent, while the old replicas could retry it.
    scene.sender.lock().send(2 * scene.workload.block);
    scene.make_progress();
    for _ in 1..REPLICAS {
        scene.stop_replica(0);
        start_replica(scene);
    }
    scene.stop_replica(0);
}

/// The only replica of a new file dies, and no one restarts the old ones.
pub fn failed_rollout(scene: &mut Scene) {
    scene.has_idle_handler = true;
    scene.write_pipeline();
    start_replica(scene);
    scene.has_idle_handler = false;
    scene.write_pipeline();
    scene.wait_until("the old replicas stand by", |scene| {
        scene.replicas[..REPLICAS]
            .iter()
            .all(|replica| replica.is_paused("superseded"))
    });
    scene.writer_from(REPLICAS);
    drop(scene.replicas.pop());
}

pub(super) fn start_replica(scene: &mut Scene) {
    scene.add_replica();
    scene.wait_until("the new replica has started", |scene| {
        scene
            .replicas
            .last()
            .is_some_and(|newest| newest.has_started())
    });
}
