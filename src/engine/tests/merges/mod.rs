//! A drawn pipeline of merges must end in one result, whatever the order, the repeats, the batches
//! and the race between two writers.

mod events;
mod model;
mod shape;

use fastrand::Rng;

use self::events::Event;
use self::shape::Shape;
use super::database::Database;
use super::rig::Rig;

const SEEDS: std::ops::Range<u64> = 0..10;

/// Shuffled, with repeats, in batches of one size.
fn deliver(rig: &mut Rig, events: &[Event], mut random: Rng) {
    let mut stream = events.to_vec();
    stream.extend_from_within(..stream.len() / 4);
    random.shuffle(&mut stream);
    for batch in stream.chunks([2, 9, 40, 500][random.usize(..4)]) {
        rig.apply(batch.iter().map(Event::body)).unwrap();
    }
}

fn assert_one_result(database: &Database, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let shape = Shape::draw(&mut random);
    let events = events::draw(&shape, &mut random);
    let name = format!("merges{seed}");
    database.run(&format!(
        "CREATE SCHEMA {name}; SET search_path = {name}; {}",
        shape.tables()
    ));
    let file = shape.file().replace("SCHEMA", &name);
    let mut rigs = [0, 1].map(|partition| Rig::on_partition(database, &name, &file, partition));

    // The writers share a third of the events.
    let third = events.len() / 3;
    let shares = [&events[..2 * third], &events[third..]];
    std::thread::scope(|scope| {
        for (rig, share) in rigs.iter_mut().zip(shares) {
            let random = random.fork();
            scope.spawn(move || deliver(rig, share, random));
        }
    });
    // In the place of a retry, for those that have come before their owner.
    rigs[0].apply(events.iter().map(Event::body)).unwrap();

    let expected = model::tables(&shape, &events);
    for (query, expected) in expected {
        let query = query.replace("PIPELINE", &name);
        assert_eq!(
            database.rows(&query),
            expected,
            "seed {seed}: {query}\n{shape:?}"
        );
    }
}

#[test]
fn any_order_ends_in_the_models_rows() {
    let database = Database::new();
    SEEDS.for_each(|seed| assert_one_result(&database, seed));
}

#[test]
#[ignore = "slow"]
fn any_order_ends_in_the_models_rows_for_more_pipelines() {
    let database = Database::new();
    (SEEDS.end..SEEDS.end + 50).for_each(|seed| assert_one_result(&database, seed));
}
