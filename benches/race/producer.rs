//! Sends a heat's events to its topic.

use crate::contenders::Course;
use crate::events::{Event, Events};
use crate::options::Options;

pub fn produce(course: &Course, events: &Events, stretch: &[Event], options: &Options) {
    let settings = [
        ("linger.ms", "50"),
        ("compression.type", &options.compression),
        ("queue.buffering.max.messages", "0"),
    ];
    let format = course.shape.format;
    let preamble = course.shape.format.preamble();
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
