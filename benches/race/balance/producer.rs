//! Sends a heat's events to its topic.

use super::events::{Event, Events};
use crate::course::Course;
use crate::options::Options;

pub fn produce(course: &Course, events: &Events, stretch: &[Event], options: &Options) {
    let settings = options.producer_settings();
    let format = events.traffic.format;
    let preamble = format.preamble();
    let records = stretch.iter().map(|event| {
        (
            events.partition(event),
            [&preamble[..], &format.encode(events, event)].concat(),
        )
    });
    course
        .topic
        .send_to(&course.topic.producer(&settings), records);
}
