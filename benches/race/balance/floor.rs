//! The floor's statement for `balance`.

use std::collections::BTreeMap;

use super::events::{Event, Events};
use crate::course::Course;
use crate::floor::{self, Batch, Statement, array};
use crate::results::Heat;

const UPSERT: &str = "INSERT INTO balance AS b SELECT * FROM unnest($1::int8[], $2::int8[], $3::float8[], $4::text[], $5::text[])
    ON CONFLICT (employee_id) DO UPDATE SET version = excluded.version, days = excluded.days, kind = excluded.kind, note = excluded.note
    WHERE b.version < excluded.version";

pub fn run(course: &Course, events: &Events) -> Heat {
    let partition = |event: &Event| events.partition(event);
    let batch = |batch: &[Event]| encode(batch, &events.note);
    let warm_up = floor::shares(&events.warm_up, partition, batch);
    let timed = floor::shares(&events.timed, partition, batch);
    floor::run(course, &warm_up, &timed)
}

fn encode(batch: &[Event], note: &str) -> Batch {
    let newest: BTreeMap<i64, &Event> = batch.iter().map(|event| (event.key, event)).collect();
    let arrays = vec![
        array(newest.values().map(|event| event.key)),
        array(newest.values().map(|event| event.version)),
        array(newest.values().map(|event| event.days)),
        array(newest.values().map(|_| "annual")),
        array(newest.values().map(|_| note.to_owned())),
    ];
    let upsert = Statement::new(UPSERT, arrays);
    Batch::new(batch.iter().map(|event| event.id), vec![upsert])
}
