//! Notices that compaction may have removed deletes before they were read.
//!
//! Kafka keeps a tombstone for `delete.retention.ms`, and then leaves a hole like any other. So a
//! missed delete cannot be seen: only that one was possible, which is recorded as a gap of unknown extent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::ffi::{Replies, TopicConfig};
use super::member::Member;
use super::{Partition, Shared, blocking};
use crate::config::{Action, Pipeline};
use crate::decode::feed;
use crate::ledger::streams;
use crate::model::pause::Pause;
use crate::model::record::Stream;
use crate::model::sync::lock;

const SETTINGS_KEPT_FOR: Duration = Duration::from_secs(30);
const COUNT_GAPS_EVERY: Duration = Duration::from_secs(5);

pub fn fix_for_missed_deletes() -> String {
    format!(
        "compare the tables with the topic or its source, and remove the rows that are gone there; \
         then run `counterfoil accept FILE gap`, and {}",
        feed::advice::KEEP_DELETES_LONGER
    )
}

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
    settings: Mutex<HashMap<String, (Instant, Settings)>>,
    first_applied_micros: Mutex<HashMap<i64, i64>>,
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
    const DEFAULT: Self = Self {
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
    fn may_hide_delete(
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

/// Comes before the batch that passes the holes, so that no crash can lose the record of them.
pub async fn record_missed_deletes(
    shared: &Shared,
    mut all: Vec<(Arc<Stream>, Holes)>,
) -> Result<(), Pause> {
    let pipeline = &shared.engine.pipeline;
    let store = &shared.engine.store;
    all.retain(|(stream, _)| Deletes::of(pipeline, &stream.topic).is_some());
    refresh_settings(shared, all.iter().map(|(stream, _)| stream.topic.as_str())).await;
    for (stream, holes) in all {
        let Some((deletes, compaction)) = exposure(shared, &stream.topic) else {
            continue;
        };
        let now = jiff::Timestamp::now().as_microsecond();
        if !compaction.may_hide_delete(deletes, holes, i64::MIN, now) {
            continue;
        }
        let first_applied = first_applied_micros(shared, stream.id).await?;
        if first_applied.is_some_and(|first| compaction.may_hide_delete(deletes, holes, first, now))
            && store
                .transact(async |db| {
                    streams::record_compaction(db, &stream, holes.first_offset).await
                })
                .await?
        {
            let cause = missed_deletes(
                &Partition::new(&stream.topic, stream.partition),
                holes.first_offset,
            );
            tracing::warn!(
                cause,
                fix = fix_for_missed_deletes(),
                "deletes may have been missed"
            );
        }
    }
    Ok(())
}

pub fn missed_deletes(partition: &Partition, from_offset: i64) -> String {
    format!(
        "compaction may have removed deletes from {partition} before they were read, at offset {from_offset} or later, so their rows may still be there"
    )
}

pub async fn keep_counting_gaps<Never>(shared: &Shared) -> Never {
    loop {
        if let Ok(gaps) = shared
            .engine
            .store
            .transact(async |db| streams::open_compactions(db).await)
            .await
        {
            shared.engine.metrics.set_compaction_gaps(gaps.len());
        }
        tokio::time::sleep(COUNT_GAPS_EVERY).await;
    }
}

/// `None` if compaction cannot cost the topic's handlers a delete.
fn exposure(shared: &Shared, topic: &str) -> Option<(Deletes, Compaction)> {
    let deletes = Deletes::of(&shared.engine.pipeline, topic)?;
    match &lock(&shared.compaction.settings).get(topic)?.1 {
        Ok(compaction) => Some((deletes, (*compaction)?)),
        Err(_) => (deletes != Deletes::Possibly).then_some((deletes, Compaction::DEFAULT)),
    }
}

async fn refresh_settings(shared: &Shared, topics: impl Iterator<Item = &str>) {
    let cache = &shared.compaction.settings;
    let is_fresh = |topic: &str| {
        lock(cache)
            .get(topic)
            .is_some_and(|(read_at, _)| read_at.elapsed() < SETTINGS_KEPT_FOR)
    };
    let stale: Vec<String> = topics
        .filter(|topic| !is_fresh(topic))
        .map(String::from)
        .collect();
    if stale.is_empty() {
        return;
    }
    let member = shared.member.clone();
    let answers =
        blocking(move || member.compaction(&stale.iter().map(String::as_str).collect())).await;
    let mut cache = lock(cache);
    for (topic, answer) in answers {
        let earlier = cache.remove(&topic).map(|(_, settings)| settings);
        let settings = answer.or_else(|pause| earlier.unwrap_or(Err(pause)));
        cache.insert(topic, (Instant::now(), settings));
    }
}

async fn first_applied_micros(shared: &Shared, stream: i64) -> Result<Option<i64>, Pause> {
    let cache = &shared.compaction.first_applied_micros;
    if let Some(&known) = lock(cache).get(&stream) {
        return Ok(Some(known));
    }
    let first = shared
        .engine
        .store
        .transact(async |db| streams::first_applied_at(db, stream).await)
        .await?;
    let micros = first.map(|first| first.as_microsecond());
    lock(cache).extend(micros.map(|micros| (stream, micros)));
    Ok(micros)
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
