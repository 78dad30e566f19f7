//! One heat: a contender drains a warm-up, is frozen while a backlog is produced, and is timed from
//! its thaw until the backlog's last rows can be seen.

use crate::contenders::{Contender, Course};
use crate::events::Events;
use crate::meters::{Meters, to_its_end};
use crate::options::Options;
use crate::producer::produce;
use crate::results::Heat;
use crate::shape::Shape;
use crate::{floor, ledger};

pub fn run(shape: &Shape, contender: &Contender, options: &Options) -> Heat {
    let count = if contender.name == "loop" {
        options.loop_events
    } else {
        options.events / shape.one_in
    };
    let course = Course::new(shape);
    let events = Events::new(shape, count, options.keys);
    let mut heat = match contender.name.as_str() {
        "floor" => floor::run(&course, &events),
        _ => consume(shape, contender, &course, &events, options),
    };
    heat.insert("wrong_rows", events.wrong_rows(&course.database) as f64);
    heat
}

fn consume(
    shape: &Shape,
    contender: &Contender,
    course: &Course,
    events: &Events,
    options: &Options,
) -> Heat {
    let database = &course.database;
    let stored = shape.stored * options.events;
    if stored > 0 {
        ledger::fill(course, stored);
    }
    produce(course, events, &events.warm_up, options);
    let mut running = contender.start(course);
    running.wait_until(|| events.have_landed(&events.warm_up, database));
    // Now, so that little is left to flush while a frozen contender's session runs out.
    database.run("CHECKPOINT");
    running.signal("STOP");
    produce(course, events, &events.timed, options);

    let meters = Meters::start(database, running.child.id());
    running.signal("CONT");
    let pruning = shape.prunes.then(|| {
        course.write_pipeline("retention: { receipts: 7d }");
        course.launch(&mut course.counterfoil(&["prune", "--yes"]))
    });
    let mut heat = std::thread::scope(|scope| {
        let pruning = pruning.map(|pruning| scope.spawn(|| to_its_end(pruning, 0).0));
        running.wait_until(|| events.have_landed(&events.timed, database));
        let mut heat = meters.stop(events.timed.len());
        heat.extend(pruning.map(|pruning| ("prune_seconds", pruning.join().unwrap())));
        heat
    });

    if contender.is_ours() {
        assert_eq!(
            database.number("SELECT count(*) FROM counterfoil.inbox") as usize,
            events.bad()
        );
        match (stored, shape.prunes) {
            (0, _) => heat.extend([("ledger_bytes", ledger::bytes_an_event(database))]),
            (_, true) => assert_eq!(ledger::filled_receipts_left(database), 0),
            (_, false) => heat.extend(ledger::time_questions(course, events)),
        }
    }
    heat
}
