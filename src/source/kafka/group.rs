//! Hands the group's partitions to lanes, and lets Kafka's offsets follow those in Postgres.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::CommitMode;
use tokio::sync::mpsc::UnboundedSender;

use super::lane::Command;
use super::member::Change;
use super::partition::Partition;
use super::shared::Shared;
use super::start;

const TICK: Duration = Duration::from_millis(100);
/// Commits are only for Kafka's tools and for a successor's start, so they need not be frequent.
const COMMIT_EVERY: Duration = Duration::from_millis(500);
const GROUP: &str = "the group";

pub struct Group {
    shared: Arc<Shared>,
    lanes: Vec<UnboundedSender<Command>>,
    /// A partition that comes back gets its old lane, so two lanes never hold it at once.
    lane_of: HashMap<Partition, usize>,
    owned: BTreeMap<Partition, Followed>,
    commit_at: Instant,
}

#[derive(Default)]
struct Followed {
    committed: Option<i64>,
    /// When its stored offset last moved or was at the end, and that offset.
    behind_since: Option<(Instant, i64)>,
}

impl Group {
    pub fn new(shared: &Arc<Shared>, lanes: Vec<UnboundedSender<Command>>) -> Self {
        Self {
            shared: shared.clone(),
            lanes,
            lane_of: HashMap::new(),
            owned: BTreeMap::new(),
            commit_at: Instant::now(),
        }
    }

    /// Ends only with an error after which the client cannot go on.
    pub async fn serve(&mut self) -> String {
        loop {
            match self.shared.member.poll() {
                Ok(changes) => changes.into_iter().for_each(|change| self.follow(change)),
                Err(fatal) => return fatal,
            }
            if let Some(refusal) = self.shared.member.take_refusal() {
                self.shared.pauses.set(GROUP, refusal);
            }
            if Instant::now() >= self.commit_at {
                self.commit_at = Instant::now() + COMMIT_EVERY;
                self.commit();
                self.report_lag();
            }
            let _ = tokio::time::timeout(TICK, self.shared.member.wait_for_events()).await;
        }
    }

    /// Tells the lanes to finish.
    pub fn close_lanes(&mut self) {
        self.lanes.clear();
    }

    /// The stored offsets of the partitions that are ours, with their commit metadata.
    pub fn offsets(&self) -> Vec<(Partition, i64, String)> {
        let all = self.shared.progress();
        let name = &self.shared.engine.pipeline().name;
        let offset = |partition: &Partition| {
            all.get(partition).map(|progress| {
                (
                    partition.clone(),
                    progress.stored,
                    start::commit_metadata(name, progress.start_offset),
                )
            })
        };
        self.owned.keys().filter_map(offset).collect()
    }

    fn follow(&mut self, change: Change) {
        let names = |partitions: &[Partition]| {
            partitions
                .iter()
                .map(Partition::to_string)
                .collect::<Vec<_>>()
                .join(" ")
        };
        match change {
            Change::Assigned(mut partitions) => {
                // A subscription to a pattern can take in a registry's topic.
                partitions.retain(|partition| {
                    self.shared
                        .engine
                        .pipeline()
                        .source_of(&partition.topic)
                        .is_some()
                });
                tracing::info!(partitions = names(&partitions), "assigned");
                self.shared.pauses.clear(GROUP);
                for partition in partitions {
                    let load = |lane: &usize| {
                        self.owned
                            .keys()
                            .filter(|owned| self.lane_of.get(owned) == Some(lane))
                            .count()
                    };
                    let lightest = (0..self.lanes.len()).min_by_key(load).unwrap_or_default();
                    self.lane_of.entry(partition.clone()).or_insert(lightest);
                    self.owned.insert(partition.clone(), Followed::default());
                    self.tell(&partition, Command::Own);
                }
            }
            Change::Revoked(partitions) => {
                tracing::info!(partitions = names(&partitions), "revoked");
                for partition in partitions {
                    self.owned.remove(&partition);
                    self.shared
                        .engine
                        .metrics()
                        .forget_lag(&partition.topic, partition.number);
                    self.tell(&partition, Command::Release);
                }
            }
        }
        self.shared
            .assignment
            .send_replace(Some(self.owned.keys().cloned().collect()));
    }

    fn tell(&self, partition: &Partition, command: fn(Partition) -> Command) {
        if let Some(lane) = self
            .lane_of
            .get(partition)
            .and_then(|&lane| self.lanes.get(lane))
        {
            // A lane that has ended takes the whole consumer with it.
            let _ = lane.send(command(partition.clone()));
        }
    }

    fn commit(&mut self) {
        let resend = self.shared.member.take_commit_failure();
        let mut offsets = self.offsets();
        offsets.retain(|(partition, offset, _)| {
            resend
                || self
                    .owned
                    .get(partition)
                    .is_some_and(|followed| followed.committed != Some(*offset))
        });
        let is_sent = self
            .shared
            .member
            .commit(&offsets, CommitMode::Async)
            .is_ok();
        for (partition, offset, _) in offsets {
            self.owned.entry(partition).or_default().committed = is_sent.then_some(offset);
        }
    }

    fn report_lag(&mut self) {
        let Some(survey) = self.shared.surveys.borrow().clone() else {
            return;
        };
        let all = self.shared.progress();
        let now_micros = jiff::Timestamp::now().as_microsecond();
        for (partition, followed) in &mut self.owned {
            let Some((progress, end)) = all.get(partition).zip(survey.end(partition)) else {
                continue;
            };
            let records = (end - progress.stored).max(0);
            followed
                .behind_since
                .take_if(|(_, stored)| records == 0 || *stored != progress.stored);
            let (since, _) = followed
                .behind_since
                .get_or_insert((Instant::now(), progress.stored));
            // A paused lane reads nothing, so it cannot know the record's own time.
            let seconds = progress
                .oldest_micros
                .map_or(since.elapsed().as_secs_f64(), |oldest| {
                    now_micros.saturating_sub(oldest) as f64 / 1e6
                });
            self.shared.engine.metrics().set_lag(
                &partition.topic,
                partition.number,
                records,
                if records == 0 { 0.0 } else { seconds.max(0.0) },
            );
        }
    }
}
