//! Records and reports that compaction may have removed deletes before they were read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compaction::{Compaction, Deletes, Holes};
use super::partition::Partition;
use super::shared::Shared;
use super::tasks::blocking;
use crate::decode::feed;
use crate::ledger::streams;
use crate::model::pause::Pause;
use crate::model::record::Stream;
use crate::model::sync::lock;

const SETTINGS_KEPT_FOR: Duration = Duration::from_secs(30);
const COUNT_GAPS_EVERY: Duration = Duration::from_secs(5);

/// Comes before the batch that passes the holes, so that no crash can lose the record of them.
pub async fn record(shared: &Shared, mut all: Vec<(Arc<Stream>, Holes)>) -> Result<(), Pause> {
    let pipeline = shared.engine.pipeline();
    let store = shared.engine.store();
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
            let cause = cause(
                &Partition::new(&stream.topic, stream.partition),
                holes.first_offset,
            );
            tracing::warn!(cause, fix = fix(), "deletes may have been missed");
        }
    }
    Ok(())
}

pub fn cause(partition: &Partition, from_offset: i64) -> String {
    format!(
        "compaction may have removed deletes from {partition} before they were read, at offset {from_offset} or later, so their rows may still be there"
    )
}

pub fn fix() -> String {
    format!(
        "compare the tables with the topic or its source, and remove the rows that are gone there; \
         then run `counterfoil accept FILE gap`, and {}",
        feed::advice::KEEP_DELETES_LONGER
    )
}

pub async fn keep_counting_gaps<Never>(shared: &Shared) -> Never {
    loop {
        if let Ok(gaps) = shared
            .engine
            .store()
            .transact(async |db| streams::open_compactions(db).await)
            .await
        {
            shared.engine.metrics().set_compaction_gaps(gaps.len());
        }
        tokio::time::sleep(COUNT_GAPS_EVERY).await;
    }
}

/// `None` if compaction cannot cost the topic's handlers a delete.
fn exposure(shared: &Shared, topic: &str) -> Option<(Deletes, Compaction)> {
    let deletes = Deletes::of(shared.engine.pipeline(), topic)?;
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
        .store()
        .transact(async |db| streams::first_applied_at(db, stream).await)
        .await?;
    let micros = first.map(|first| first.as_microsecond());
    lock(cache).extend(micros.map(|micros| (stream, micros)));
    Ok(micros)
}
