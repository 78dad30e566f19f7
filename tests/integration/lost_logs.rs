//! A log that is replaced under a running consumer, faster than it looks at its topics.

use crate::support::wait_until;
use crate::world::{ADD, Pipeline, World, events};

#[test]
fn records_of_a_recreated_topic_never_pass_for_the_old_one() {
    let mut world = World::new(1);
    // With these ids nothing but the topic's own id tells the two logs apart.
    let pipeline = Pipeline { event: "id: position", ..world.pipeline(ADD) };
    world.topic.send(events(0..5));
    let process = world.start(&pipeline);
    world.wait_for_total(5);
    // Frozen, so that the new log is already the longer one at its next fetch.
    process.signal("STOP");
    world.topic.delete();
    world.topic.create(&[]);
    world.topic.send(events(0..20));
    process.signal("CONT");
    process.wait_for_pause("topic_recreated");
    assert_eq!(world.total(), 5);

    world.command(&["accept"], &pipeline, &["gap", "--yes"]).json();
    wait_until("the new log is read", || world.db.number("SELECT next_offset FROM counterfoil.offsets") == 20);
    assert_eq!(world.total(), 25);
}
