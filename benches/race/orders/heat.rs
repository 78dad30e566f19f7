//! Counterfoil at work on a topic of orders. As in the other workloads, it drains a warm-up, is
//! frozen while a backlog is produced, and is timed from its thaw.

use std::time::Duration;

use super::event::Event;
use super::model;
use super::pipeline::Pipeline;
use crate::course::Course;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::{Heat, unfinished};
use crate::running::Running;
use crate::support::topic::Sender;

pub struct Events {
    pub warm_up: Vec<Event>,
    pub timed: Vec<Event>,
}

pub struct Consumer<'a> {
    pub running: Running,
    course: &'a Course,
    producer: Sender,
    deadline: Duration,
    sent: i64,
}

impl Events {
    pub fn all(&self) -> impl Iterator<Item = &Event> {
        self.warm_up.iter().chain(&self.timed)
    }

    /// Those with a flaw must be dead, and the others applied.
    pub fn wrong_rows(&self, course: &Course, pipeline: &Pipeline) -> f64 {
        let (good, flawed): (Vec<Event>, Vec<Event>) =
            self.all().partition(|event| event.flaw.is_none());
        model::wrong_rows(&course.database, pipeline.checks, &good, &flawed, "dead") as f64
    }
}

impl<'a> Consumer<'a> {
    pub fn start(course: &'a Course, options: &Options) -> Self {
        // So that the ledger can be asked about progress from the start.
        course.migrate();
        Self {
            running: course.launch(&mut course.counterfoil(&["run"])),
            course,
            producer: course.topic.producer(&options.producer_settings()),
            deadline: Duration::from_secs(options.deadline),
            sent: 0,
        }
    }

    pub fn send(&mut self, events: &[Event]) {
        let topic = &self.course.topic;
        let records = events
            .iter()
            .map(|event| (event.partition(topic.partitions), event.json()));
        topic.send_to(&self.producer, records);
        self.sent += events.len() as i64;
    }

    pub fn time(&mut self, events: &Events) -> Option<Heat> {
        let database = &self.course.database;
        self.send(&events.warm_up);
        self.settle()?;
        // Now, so that little is left to flush while the frozen consumer's session runs out.
        database.run("CHECKPOINT");
        self.running.signal("STOP");
        self.send(&events.timed);
        let meters = Meters::start(database, self.running.child.id());
        self.running.signal("CONT");
        self.settle()?;
        Some(meters.stop(events.timed.len()))
    }

    /// Until the query gives this number. `None` if the deadline passes first.
    pub fn wait_for(&mut self, query: &str, number: i64) -> Option<()> {
        let database = &self.course.database;
        self.running
            .holds_within(self.deadline, || database.number(query) == number)
            .then_some(())
    }

    /// Until all that was sent is applied or stored as a failure. Offsets commit with the rows.
    pub fn catch_up(&mut self) -> Option<()> {
        self.wait_for("SELECT sum(next_offset) FROM counterfoil.stream", self.sent)
    }

    /// The same, and until no event waits for a retry or for its release.
    pub fn settle(&mut self) -> Option<()> {
        self.catch_up()?;
        self.wait_for(
            "SELECT EXISTS (SELECT FROM counterfoil.entity WHERE waits_for = 'release')::int",
            0,
        )?;
        self.wait_for("SELECT EXISTS (SELECT FROM counterfoil.inbox WHERE pipeline = 'race' AND state = 'waiting')::int", 0)
    }
}

pub fn run(course: &Course, pipeline: &Pipeline, events: &Events, options: &Options) -> Heat {
    let Some(mut heat) = Consumer::start(course, options).time(events) else {
        return unfinished();
    };
    heat.insert("wrong_rows", events.wrong_rows(course, pipeline));
    heat
}
