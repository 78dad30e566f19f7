//! One heat: a contender drains a warm-up, is frozen while a backlog is produced, and is timed from
//! its thaw until the backlog's last rows can be seen.

use super::events::Events;
use super::pipeline;
use super::producer::produce;
use super::traffic::Traffic;
use super::{floor, ledger};
use crate::contenders::Contender;
use crate::course::Course;
use crate::meters::{Meters, to_its_end};
use crate::options::Options;
use crate::results::Heat;

pub fn run(traffic: &Traffic, contender: &Contender, options: &Options) -> Heat {
    let count = options.events / traffic.one_in;
    let course = pipeline::course(traffic);
    let events = Events::new(traffic, count, options.keys);
    let mut heat = match contender.name.as_str() {
        "floor" => floor::run(&course, &events),
        _ => consume(traffic, contender, &course, &events, options),
    };
    heat.insert("wrong_rows", events.wrong_rows(&course.database) as f64);
    heat
}

fn consume(
    traffic: &Traffic,
    contender: &Contender,
    course: &Course,
    events: &Events,
    options: &Options,
) -> Heat {
    let database = &course.database;
    let stored = traffic.stored * options.events;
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
    let pruning = traffic.prunes.then(|| {
        pipeline::write(course, traffic, "retention: { receipts: 7d }");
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
        assert_eq!(database.number("SELECT count(*) FROM counterfoil.inbox"), 0);
        match (stored, traffic.prunes) {
            (0, _) => heat.extend([("ledger_bytes", ledger::bytes_an_event(database))]),
            (_, true) => assert_eq!(ledger::filled_receipts_left(database), 0),
            (_, false) => heat.extend(ledger::time_questions(course, events)),
        }
    }
    heat
}
