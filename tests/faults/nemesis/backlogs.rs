//! Backlogs so large that a batch drops its records' bytes.

use crate::scene::{REPLICAS, Scene};
use crate::workload::{Event, Poison};

/// Together these give each partition twice the megabyte past which bytes are dropped, and are too
/// few to fill a batch.
const EVENTS: usize = 1500;
const PADDING_BYTES: usize = 8 << 10;

const APPLIED: &str = "events were applied after their bytes were dropped";
const READ_AGAIN: &str = "an event has failed after its bytes were dropped";

/// One backlog applies without its bytes. The next ends in events that break a CHECK, so it must be
/// read again to park them, and a replica that has begun to is killed.
pub fn dropped_bytes(scene: &mut Scene) {
    scene.sender.flow(false);
    let (mut others, failing) = take_events(scene);
    let first = others.split_off(others.len() - EVENTS);
    let mut second = others.split_off(others.len() - EVENTS);
    second.extend(failing);
    scene.sender.lock().send_events(others);

    start_behind(scene, first);
    wait_for_line(scene, APPLIED);

    start_behind(scene, second);
    let reading_again = wait_for_line(scene, READ_AGAIN);
    drop(scene.replicas.remove(reading_again));
    scene.add_replica();
    scene.sender.flow(true);
}

/// Takes enough events out of the stream for two backlogs. Those that only Postgres refuses come second.
fn take_events(scene: &Scene) -> (Vec<u64>, Vec<u64>) {
    let mut outlet = scene.sender.lock();
    let mut others = Vec::new();
    let mut failing = Vec::new();
    while others.len() < 2 * EVENTS || failing.is_empty() {
        let place = outlet.take(1).start;
        match scene.workload.event(place) {
            (_, Event::Poison(Poison::BreaksACheck)) => failing.push(place),
            _ => others.push(place),
        }
    }
    (others, failing)
}

/// Replaces the replicas by ones that find these events waiting. An old one may be keeping all
/// bytes, because of an earlier failure.
fn start_behind(scene: &mut Scene, events: Vec<u64>) {
    scene.catch_up();
    while !scene.replicas.is_empty() {
        scene.stop_replica(0);
    }
    {
        let mut outlet = scene.sender.lock();
        outlet.send_padded(events, PADDING_BYTES);
        outlet.flush();
    }
    for _ in 0..REPLICAS {
        scene.add_replica_with(|command| {
            command.env("COUNTERFOIL_LOG_LEVEL", "debug");
        });
    }
    // One that is still starting would not stop cleanly.
    scene.wait_until("every replica has started", |scene| {
        scene.replicas.iter().all(|replica| replica.has_started())
    });
}

/// The proof that the fault has bitten. Returns the replica that has logged the line.
fn wait_for_line(scene: &mut Scene, line: &str) -> usize {
    scene.wait_for(&format!("a replica logs that {line}"), |scene| {
        scene
            .replicas
            .iter()
            .position(|replica| replica.log().contains(line))
    })
}
