//! The same events as a CSV file, loaded by `ingest`. Its time includes start-up and the first reading.

use std::io::{BufWriter, Write};

use super::events::{Event, Events};
use super::pipeline;
use super::traffic::Traffic;
use crate::contenders::Contender;
use crate::course::Course;
use crate::meters::to_its_end;
use crate::options::Options;
use crate::results::{Heat, RATE};

pub fn run(traffic: &Traffic, _: &Contender, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let events = Events::new(traffic, options.events / traffic.one_in, options.keys);
    pipeline::replace_source(&course, "files: {}\n    format: csv");
    ingest(&course, &events, &events.warm_up);
    let (seconds, peak) = ingest(&course, &events, &events.timed);
    let wrong_rows = events.wrong_rows(&course.database) as f64;
    Heat::from([
        (RATE, events.timed.len() as f64 / seconds),
        ("peak_mb", peak),
        ("wrong_rows", wrong_rows),
    ])
}

/// With `--events` at its default, the files have 100 MB and 1 GB.
pub fn sizes(traffic: &Traffic, _: &Contender, options: &Options) -> Heat {
    let mut heat = Heat::from([("wrong_rows", 0.0)]);
    for (name, count) in [
        ("small_file_mb", options.events / 10),
        ("large_file_mb", options.events),
    ] {
        let course = pipeline::course(traffic);
        let mut events = Events::new(traffic, count, options.keys);
        events.warm_up.clear();
        pipeline::replace_source(&course, "files: {}\n    format: csv");
        heat.insert(name, ingest(&course, &events, &events.timed).1);
        heat.insert(
            "wrong_rows",
            heat["wrong_rows"] + events.wrong_rows(&course.database) as f64,
        );
    }
    heat
}

fn ingest(course: &Course, events: &Events, stretch: &[Event]) -> (f64, f64) {
    let path = course.folder.path().join("events.csv");
    let mut file = BufWriter::new(std::fs::File::create(&path).unwrap());
    writeln!(
        file,
        "event_id,type,occurred_at,correlation_id,employee_id,version,days,kind,note"
    )
    .unwrap();
    for Event {
        id,
        key,
        version,
        days,
        ..
    } in stretch
    {
        let flow = id.simple();
        let note = &events.note;
        writeln!(
            file,
            "{id},LeaveBalanceChanged,2030-01-02T03:04:05.678Z,{flow},{key},{version},{days:?},annual,{note}"
        )
        .unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    course.database.run("CHECKPOINT");
    to_its_end(course.launch(course.counterfoil(&["ingest"]).arg(path)), 0)
}
