//! A lane: some of the group's partitions, whose records are applied together on its main track.
//!
//! A source that meets a lock is moved to a side track, with a client and a writer of its own, and is
//! tried there until it has got past that batch. So the others never wait for the same lock twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;

use super::holds::{Goals, Holds, Status, Unit};
use super::partition::Partition;
use super::reader::Reader;
use super::shared::Shared;
use super::track::{Event, Setback, Track};
use crate::engine::Stop;
use crate::model::pause::Pause;

const TICK: Duration = Duration::from_millis(100);
/// Records are only taken while their topics are known not to have been created again.
const SURVEY_TRUSTED_FOR: Duration = Duration::from_secs(15);
/// A trial that commits nothing for this long, as when its broker is away, makes way for the next.
const TRIAL_PATIENCE: Duration = Duration::from_secs(10);

pub enum Command {
    Own(Partition),
    Release(Partition),
}

pub struct Lane {
    name: String,
    shared: Arc<Shared>,
    partitions: BTreeMap<Partition, Unit>,
    main: Track,
    /// `None` until a lock is first met.
    side: Option<Track>,
    holds: Holds,
    trial_started_at: Instant,
}

impl Lane {
    pub fn new(number: usize, shared: &Arc<Shared>) -> rdkafka::error::KafkaResult<Self> {
        let name = format!("lane {number}");
        Ok(Self {
            main: Track::new(name.clone(), shared, Reader::new(shared)?),
            name,
            shared: shared.clone(),
            partitions: BTreeMap::new(),
            side: None,
            holds: Holds::default(),
            trial_started_at: Instant::now(),
        })
    }

    /// Runs until `commands` closes, then finishes the open transactions.
    pub async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        let mut surveys = self.shared.surveys.subscribe();
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            if surveys.has_changed().unwrap_or(false)
                && let Some(survey) = surveys.borrow_and_update().as_deref()
            {
                self.tracks().for_each(|track| track.reader.heed(survey));
            }
            let is_trusted = surveys
                .borrow()
                .as_ref()
                .is_some_and(|survey| survey.described_at.elapsed() < SURVEY_TRUSTED_FOR);
            let has_more = self
                .tracks()
                .fold(false, |has_more, track| track.step(is_trusted) | has_more);
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.obey(command, &mut commands),
                    None => break,
                },
                _ = tick.tick() => self.tick(is_trusted),
                event = next_event(&mut self.side) => self.on_side(event),
                event = self.main.next_event() => self.on_main(event),
                () = tokio::task::yield_now(), if has_more => {}
            }
        }
        self.main.finish().await;
        if let Some(side) = self.side {
            side.finish().await;
        }
    }

    fn tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        std::iter::once(&mut self.main).chain(&mut self.side)
    }

    fn tick(&mut self, is_reading: bool) {
        for track in self.tracks() {
            track.reader.take_turns();
            track.reader.note_ends();
            track.reader.look_for_stalls(is_reading);
            track.reader.publish();
        }
        self.judge_trial();
    }

    /// Takes a whole assignment at once, so that its partitions are placed together.
    fn obey(&mut self, first: Command, rest: &mut UnboundedReceiver<Command>) {
        for command in std::iter::once(first).chain(std::iter::from_fn(|| rest.try_recv().ok())) {
            match command {
                Command::Own(partition) => {
                    let unit = Unit::of(self.shared.engine.pipeline(), &partition);
                    self.partitions.insert(partition, unit);
                }
                Command::Release(partition) => self.release(&partition),
            }
        }
        self.route();
    }

    fn release(&mut self, partition: &Partition) {
        self.tracks()
            .for_each(|track| track.reader.release(partition));
        self.shared.progress().remove(partition);
        if let Some(unit) = self.partitions.remove(partition)
            && self.holds.status(&unit) != Status::Free
            && !self.partitions.values().any(|other| *other == unit)
        {
            self.holds.forget(&unit);
            self.shared.pauses.clear(&self.pause_name(&unit));
        }
    }

    fn on_main(&mut self, event: Event) {
        match self.main.handle(event) {
            Ok(()) => {}
            Err(Setback::Locked(pause, goals)) if !goals.is_empty() && self.opens_side() => {
                self.side
                    .iter_mut()
                    .for_each(|side| side.inherits_lock = true);
                self.hold(pause, goals);
            }
            Err(setback) => self.main.recover(setback),
        }
    }

    fn on_side(&mut self, event: Event) {
        let Some(side) = &mut self.side else { return };
        match side.handle(event) {
            Ok(()) => self.judge_trial(),
            Err(Setback::Locked(pause, goals)) if !goals.is_empty() => self.hold(pause, goals),
            // No longer a matter of one table's lock. The main track meets it too, and reports it.
            Err(Setback::Locked(..) | Setback::Placing(_) | Setback::Writing(Stop::Paused(_))) => {
                let freed = self.holds.acquit(|_| true);
                self.free(&freed);
            }
            Err(setback) => side.recover(setback),
        }
    }

    /// Whether there is anything to protect from a lock, and a side track to do it with.
    fn opens_side(&mut self) -> bool {
        let first = self.partitions.values().next();
        if self.partitions.values().all(|unit| Some(unit) == first) {
            return false;
        }
        if self.side.is_none() {
            let name = format!("{}, side track", self.name);
            match Reader::for_trials(&self.shared) {
                Ok(reader) => self.side = Some(Track::new(name, &self.shared, reader)),
                Err(_) => tracing::warn!(
                    "no further client of Kafka can be made, so a lock pauses the whole lane"
                ),
            }
        }
        self.side.is_some()
    }

    fn hold(&mut self, pause: Pause, goals: Goals) {
        let mut batch = BTreeMap::<Unit, Goals>::new();
        for (partition, offset) in goals {
            if let Some(unit) = self.partitions.get(&partition) {
                batch
                    .entry(unit.clone())
                    .or_default()
                    .insert(partition, offset);
            }
        }
        if let Some(unit) = self.holds.block(batch, Instant::now()) {
            let cause = format!("{unit} waits for a lock: {}", pause.cause);
            self.shared
                .pauses
                .set(&self.pause_name(&unit), Pause { cause, ..pause });
        }
        self.route();
    }

    /// Frees what has got past its lock, and starts the next trial.
    fn judge_trial(&mut self) {
        let Some(side) = self
            .side
            .as_ref()
            .filter(|side| !self.holds.is_empty() && !side.is_writing())
        else {
            return;
        };
        let now = Instant::now();
        // A goal is out of reach after a rewind, or while its partition has a pause of its own.
        let is_idle = side.reader.is_idle();
        let is_stuck = now > side.committed_at.max(self.trial_started_at) + TRIAL_PATIENCE
            && self.holds.has_trial();
        let is_reached = |(partition, &goal): (&Partition, &i64)| {
            !self.partitions.contains_key(partition)
                || self
                    .shared
                    .progress()
                    .get(partition)
                    .is_some_and(|progress| progress.stored >= goal)
        };
        let freed = self
            .holds
            .acquit(|goals| is_idle || goals.iter().all(is_reached));
        if is_stuck {
            self.holds.postpone_trial(now);
        }
        let has_started = self.holds.start_trial(now);
        if has_started {
            self.trial_started_at = now;
        }
        if has_started || is_stuck || !freed.is_empty() {
            self.free(&freed);
        }
    }

    fn free(&mut self, units: &[Unit]) {
        units
            .iter()
            .for_each(|unit| self.shared.pauses.clear(&self.pause_name(unit)));
        self.route();
    }

    /// Gives each partition to the track that is to have it now, if any.
    fn route(&mut self) {
        for (partition, unit) in &self.partitions {
            let status = self.holds.status(unit);
            self.main
                .reader
                .set_owned(partition, status == Status::Free);
            if let Some(side) = &mut self.side {
                side.reader.set_owned(partition, status == Status::OnTrial);
            }
        }
    }

    fn pause_name(&self, unit: &Unit) -> String {
        format!("{}, {unit}", self.name)
    }
}

/// Waits for ever if there is no track.
async fn next_event(track: &mut Option<Track>) -> Event {
    match track {
        Some(track) => track.next_event().await,
        None => std::future::pending().await,
    }
}
