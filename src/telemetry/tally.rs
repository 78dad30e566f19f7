//! Counts of what became of events.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::config::Pipeline;
use crate::model::outcome::{Effect, Outcome};

const EXAMPLES: usize = 10;

#[derive(Clone, Debug)]
pub struct Tally {
    /// By source, then by outcome.
    pub(super) events: Vec<[u64; Outcome::ALL.len()]>,
    /// By handler, then by effect.
    pub(super) effects: Vec<[u64; Effect::ALL.len()]>,
    /// By handler.
    pub(super) ties: Vec<u64>,
    /// The offsets and messages of the first few events that were parked.
    examples: Vec<(i64, String)>,
}

impl Tally {
    pub fn new(pipeline: &Pipeline) -> Self {
        let sources = pipeline.sources.len();
        let handlers = pipeline.handlers.len();
        Self {
            events: vec![Default::default(); sources],
            effects: vec![Default::default(); handlers],
            ties: vec![0; handlers],
            examples: Vec::new(),
        }
    }

    pub fn count_event(&mut self, source: usize, outcome: Outcome) {
        self.events[source][outcome as usize] += 1;
    }

    /// For an event that was counted as held, and repeats one that is stored.
    pub fn recount_as_duplicate(&mut self, source: usize) {
        let held = &mut self.events[source][Outcome::Held as usize];
        *held = held.saturating_sub(1);
        self.count_event(source, Outcome::Duplicate);
    }

    /// A report gives the events that are still held, and not how many have been.
    pub fn with_held(mut self, held: u64) -> Self {
        for (source, counts) in self.events.iter_mut().enumerate() {
            counts[Outcome::Held as usize] = if source == 0 { held } else { 0 };
        }
        self
    }

    pub fn count_effect(&mut self, handler: usize, effect: Effect, tied: bool) {
        self.effects[handler][effect as usize] += 1;
        self.ties[handler] += u64::from(tied);
    }

    pub fn add(&mut self, other: &Self) {
        let mine = self
            .events
            .iter_mut()
            .flatten()
            .chain(self.effects.iter_mut().flatten())
            .chain(&mut self.ties);
        let theirs = other
            .events
            .iter()
            .flatten()
            .chain(other.effects.iter().flatten())
            .chain(&other.ties);
        for (sum, count) in mine.zip(theirs) {
            *sum += count;
        }
        for (offset, message) in &other.examples {
            self.note_failure(*offset, message);
        }
    }

    pub fn note_failure(&mut self, offset: i64, message: &str) {
        if self.examples.len() < EXAMPLES {
            self.examples.push((
                offset,
                message[..message.floor_char_boundary(500)].to_owned(),
            ));
        }
    }

    /// They may quote payloads.
    pub fn examples(&self) -> &[(i64, String)] {
        &self.examples
    }

    /// The count of each outcome.
    pub fn summary(&self) -> String {
        Outcome::ALL
            .iter()
            .filter(|&&outcome| outcome != Outcome::Held || self.events(outcome) > 0)
            .map(|&outcome| format!("{} {}", self.events(outcome), outcome.name()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn events(&self, outcome: Outcome) -> u64 {
        self.events
            .iter()
            .map(|counts| counts[outcome as usize])
            .sum()
    }

    pub fn events_of(&self, source: usize) -> u64 {
        self.events[source].iter().sum()
    }

    pub fn all_events(&self) -> u64 {
        self.events.iter().flatten().sum()
    }

    pub fn effects(&self, handler: usize, effect: Effect) -> u64 {
        self.effects[handler][effect as usize]
    }

    pub fn to_json(&self, pipeline: &Pipeline) -> Value {
        let of_handler = |index: usize| {
            let effects = [Effect::Applied]
                .into_iter()
                .chain(Effect::SKIPS)
                .map(|effect| (effect.name(), self.effects(index, effect)));
            effects
                .chain([("ties", self.ties[index])])
                .collect::<BTreeMap<_, _>>()
        };
        let handlers: BTreeMap<_, _> = pipeline
            .handlers
            .iter()
            .enumerate()
            .map(|(index, handler)| (&handler.name, of_handler(index)))
            .collect();
        let mut report = json!({ "pipeline": pipeline.name, "handlers": handlers });
        for &outcome in Outcome::ALL {
            report[outcome.name()] = self.events(outcome).into();
        }
        report
    }
}
