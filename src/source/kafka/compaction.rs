//! Decides whether compaction may have removed deletes before they were read.
//!
//! Kafka keeps a tombstone for `delete.retention.ms`, and then leaves a hole like any other. So a
//! missed delete cannot be seen: only that one was possible, which is recorded as a gap of unknown extent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::ffi::{Replies, TopicConfig};
use super::member::Member;
use crate::config::{Action, Pipeline};
use crate::decode::feed;
use crate::model::pause::Pause;

/// How a source's deletes reach its handlers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deletes {
    /// A statement or a function may take a tombstone for one.
    Possibly,
    AsTombstones,
    /// As a change, which is followed by a tombstone that is ignored. Compaction keeps only the tombstone.
    BeforeTombstones,
}

/// The settings of a compacted topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    pub delete_retention: Duration,
    pub min_lag: Duration,
}

/// The offsets that one batch of a partition passes without a record. Transactions leave such holes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holes {
    pub first_offset: i64,
    /// What they held was written after this time.
    pub since_micros: i64,
    /// The time of the last tombstone that directly follows one.
    pub tombstone_micros: Option<i64>,
}

/// Answers that are too slow to ask for with each batch.
#[derive(Default)]
pub struct Cache {
    pub settings: Mutex<HashMap<String, (Instant, Settings)>>,
    pub first_applied_micros: Mutex<HashMap<i64, i64>>,
}

/// `None` for a topic that is not compacted.
pub type Settings = Result<Option<Compaction>, Pause>;

impl Deletes {
    /// `None` if no handler of the topic can delete.
    pub fn of(pipeline: &Pipeline, topic: &str) -> Option<Self> {
        let index = pipeline.source_of(topic)?;
        let source = &pipeline.sources[index];
        let ignores_tombstones = feed::ignores_tombstones(source);
        let handlers = pipeline
            .handlers
            .iter()
            .filter(|handler| handler.sources.contains(&index));
        let deletes =
            handlers.filter_map(|handler| match (&handler.delete_when, &handler.action) {
                (Some(_), _) if ignores_tombstones => Some(Self::BeforeTombstones),
                (Some(_), _) => Some(Self::AsTombstones),
                (None, Action::Write { .. }) => None,
                (None, _) => Some(Self::Possibly),
            });
        deletes.max()
    }
}

impl Compaction {
    /// Kafka's defaults, which stand in for settings that cannot be read.
    pub const DEFAULT: Self = Self {
        delete_retention: Duration::from_secs(24 * 60 * 60),
        min_lag: Duration::ZERO,
    };

    fn read(settings: &BTreeMap<String, String>) -> Option<Self> {
        let millis = |name: &str| settings.get(name)?.parse().ok().map(Duration::from_millis);
        settings
            .get("cleanup.policy")?
            .contains("compact")
            .then(|| Self {
                delete_retention: millis("delete.retention.ms")
                    .unwrap_or(Self::DEFAULT.delete_retention),
                min_lag: millis("min.compaction.lag.ms").unwrap_or(Self::DEFAULT.min_lag),
            })
    }

    /// The setting that says how long a delete is sure to stay, and its value.
    pub fn grace(self, deletes: Deletes) -> (&'static str, Duration) {
        match deletes {
            Deletes::BeforeTombstones => ("min.compaction.lag.ms", self.min_lag),
            Deletes::Possibly | Deletes::AsTombstones => {
                ("delete.retention.ms", self.delete_retention)
            }
        }
    }

    /// Whether the holes can have held the delete of a row that was written at `first_applied_micros` or later.
    /// The cleaner removes a key's earlier records no later than it starts the tombstone's clock.
    pub fn may_hide_delete(
        self,
        deletes: Deletes,
        holes: Holes,
        first_applied_micros: i64,
        now_micros: i64,
    ) -> bool {
        let has_passed = |span: Duration, since: i64| {
            i128::from(now_micros) - i128::from(since) > span.as_micros() as i128
        };
        let has_lost_tombstone = has_passed(
            self.delete_retention,
            holes.since_micros.max(first_applied_micros),
        );
        let has_lost_change = deletes == Deletes::BeforeTombstones
            && holes
                .tombstone_micros
                .is_some_and(|written| written > first_applied_micros);
        has_passed(self.min_lag, holes.since_micros) && (has_lost_tombstone || has_lost_change)
    }
}

impl Member {
    /// One result for each topic, from one request. Blocks.
    pub fn compaction(&self, topics: &BTreeSet<&str>) -> BTreeMap<String, Settings> {
        let names: Vec<&str> = topics.iter().copied().collect();
        let Some(first) = names.first() else {
            return BTreeMap::new();
        };
        let send = |replies: &Replies<TopicConfig>, broker, deadline| {
            replies.describe_configs(broker, &names, deadline)
        };
        let configs = self.ask_any(first, send).unwrap_or_else(|code| {
            names
                .iter()
                .map(|&name| TopicConfig {
                    name: name.to_owned(),
                    settings: Err(code),
                })
                .collect()
        });
        let read = |TopicConfig { name, settings }| {
            let refused = |code| self.refusal(&format!("the settings of {name}"), code);
            let compaction = settings
                .map(|settings| Compaction::read(&settings))
                .map_err(refused);
            (name, compaction)
        };
        configs.into_iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000;

    /// Times are hours before now.
    fn may_hide(
        compaction: Compaction,
        deletes: Deletes,
        since: i64,
        tombstone: Option<i64>,
        first_applied: i64,
    ) -> bool {
        let tombstone_micros = tombstone.map(|hours| -hours * HOUR);
        let holes = Holes {
            first_offset: 0,
            since_micros: -since * HOUR,
            tombstone_micros,
        };
        compaction.may_hide_delete(deletes, holes, -first_applied * HOUR, 0)
    }

    #[test]
    fn a_hole_hides_a_tombstone_only_after_its_retention_and_from_a_pipeline_that_had_rows_by_then()
    {
        let hides = |since, first_applied| {
            may_hide(
                Compaction::DEFAULT,
                Deletes::AsTombstones,
                since,
                Some(1),
                first_applied,
            )
        };
        assert!(hides(25, 100));
        assert!(!hides(23, 100));
        assert!(!hides(100, 23), "the first reading of an old topic");
    }

    #[test]
    fn a_change_is_lost_as_soon_as_its_tombstone_is_compacted() {
        assert!(may_hide(
            Compaction::DEFAULT,
            Deletes::BeforeTombstones,
            2,
            Some(1),
            3
        ));
        assert!(!may_hide(
            Compaction::DEFAULT,
            Deletes::BeforeTombstones,
            2,
            None,
            3
        ));
        assert!(
            !may_hide(
                Compaction::DEFAULT,
                Deletes::BeforeTombstones,
                9,
                Some(4),
                3
            ),
            "deleted before the first row"
        );
        let lagging = Compaction {
            min_lag: Duration::from_secs(3 * 3600),
            ..Compaction::DEFAULT
        };
        assert!(!may_hide(lagging, Deletes::BeforeTombstones, 2, Some(1), 3));
    }
}
