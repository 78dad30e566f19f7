//! Looks at a pipeline's topics for an operator, without joining its group.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode;

use super::fetcher::{Fetcher, unreadable};
use super::ffi::Fetched;
use super::member::Member;
use super::start::{self, Log};
use super::survey::Survey;
use super::{Partition, Prepared, blocking, settings};
use crate::config::{Pipeline, Problems};
use crate::pause::{Pause, PauseReason};
use crate::record::{Ends, Record, Stream};
use crate::store::Store;
use crate::store::streams::{self, StoredStream};

const SCAN_RECORDS: usize = 10_000;
const SCAN_BYTES: usize = 8 << 20;
const SCAN_PATIENCE: Duration = Duration::from_secs(30);

pub struct Inspector<'a> {
    pipeline: &'a Pipeline,
    member: Member,
    fetcher: Fetcher,
}

/// A partition, as Kafka and Postgres each have it.
pub struct View {
    pub partition: Partition,
    pub log: Log,
    /// `None` until the pipeline has first read it.
    pub stored: Option<StoredStream>,
    /// Why the log no longer fits what is stored.
    pub fault: Option<Pause>,
}

impl<'a> Inspector<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Result<Self, Problems> {
        let Prepared(member) = Prepared::new(pipeline).map_err(|problems| pipeline.problems(problems))?;
        let fetcher = Fetcher::new(&pipeline.kafka)
            .map_err(|error| pipeline.problems(vec![settings::refused(&pipeline.kafka, error)]))?;
        Ok(Self { pipeline, member, fetcher })
    }

    /// Every partition of the pipeline's topics.
    pub async fn views(&self, store: &Store) -> Result<Vec<View>, Pause> {
        // Before Kafka is asked, or a running replica's progress could look like a truncated log.
        let stored = store.transact(async |db| streams::all(db).await).await?;
        let view = |(partition, log): (Partition, Result<Log, Pause>)| {
            let (log, stored) = (log?, stored.iter().find(|stream| partition.is(stream)).cloned());
            let fault = stored.as_ref().and_then(|stored| start::resume(&partition, stored, log).err());
            Ok(View { partition, log, stored, fault })
        };
        self.logs().await?.into_iter().map(view).collect()
    }

    pub async fn ends(&self) -> Result<Ends, Pause> {
        self.survey().await.ends()
    }

    /// Each topic that cannot be read, and why.
    pub async fn unreadable_topics(&self) -> Vec<(String, Pause)> {
        self.survey().await.topics.into_iter().filter_map(|(name, topic)| Some((name, topic.err()?))).collect()
    }

    /// Whether another consumer has committed an offset of the group.
    pub async fn has_foreign_offsets(&self) -> Result<bool, Pause> {
        let (member, partitions) = (self.member.clone(), self.survey().await.partitions()?);
        let found = blocking(move || member.group_offsets(&partitions)).await?;
        Ok(found.values().any(|committed| start::own_start(&self.pipeline.name, committed).is_none()))
    }

    /// The bodies of up to about `wanted` of the earliest records.
    pub async fn first_bodies(&mut self, wanted: usize) -> Result<Vec<Vec<u8>>, Pause> {
        let mut bodies = Vec::new();
        for (partition, log) in self.logs().await? {
            let (log, stream) =
                (log?, StoredStream { topic: partition.topic, partition: partition.number, ..StoredStream::default() });
            let offsets = log.earliest..log.end.min(log.earliest + wanted.saturating_sub(bodies.len()) as i64);
            let keep = async |records: Vec<Record>| {
                bodies.extend(records.into_iter().filter_map(|record| record.body));
                Ok::<_, Pause>(())
            };
            self.scan(&stream, offsets, keep).await?;
        }
        Ok(bodies)
    }

    async fn survey(&self) -> Survey {
        let (member, topics) = (self.member.clone(), self.pipeline.topics().map(String::from).collect::<Vec<_>>());
        blocking(move || {
            let mut survey = member.survey(topics.iter().map(String::as_str));
            member.suggest_topics(&mut survey);
            survey
        })
        .await
    }

    async fn logs(&self) -> Result<Vec<(Partition, Result<Log, Pause>)>, Pause> {
        let (member, survey) = (self.member.clone(), self.survey().await);
        let partitions = survey.partitions()?;
        Ok(blocking(move || member.logs(&survey, &partitions)).await)
    }

    /// For each view, the first offset at or after the time; the end if there is none.
    pub async fn offsets_at(&self, views: &[&View], time: jiff::Timestamp) -> Result<Vec<i64>, Pause> {
        let (member, partitions) = (self.member.clone(), partitions_of(views));
        let found =
            blocking(move || member.ask_offsets(&partitions, Offset::Offset(time.as_millisecond().max(0)))).await?;
        Ok(views.iter().map(|view| found.get(&view.partition).copied().unwrap_or(view.log.end)).collect())
    }

    /// For each view, the offset that the group has in Kafka.
    pub async fn group_offsets(&self, views: &[&View]) -> Result<Vec<Option<i64>>, Pause> {
        let (member, partitions) = (self.member.clone(), partitions_of(views));
        let found = blocking(move || member.group_offsets(&partitions)).await?;
        Ok(views.iter().map(|view| found.get(&view.partition).map(|committed| committed.offset)).collect())
    }

    /// The fault, if the last applied offset now holds another record.
    pub async fn rewritten(&mut self, view: &View) -> Result<Option<Pause>, Pause> {
        let Some((stored, mark)) = view.stored.as_ref().and_then(|stored| Some((stored, stored.last_record?))) else {
            return Ok(None);
        };
        let mut is_rewritten = false;
        let compare = async |records: Vec<Record>| {
            is_rewritten |= records.iter().any(|record| record.origin.epoch.is_some_and(|epoch| epoch != mark.epoch));
            Ok::<_, Pause>(())
        };
        self.scan(stored, mark.offset.max(view.log.earliest)..mark.offset + 1, compare).await?;
        Ok(is_rewritten
            .then(|| Pause::new(PauseReason::LogTruncated, format!("the log of {} was rewritten", view.partition))))
    }

    /// Hands the records at these offsets to `take`, some thousands at a time.
    pub async fn scan<E: From<Pause>>(
        &mut self,
        stored: &StoredStream,
        offsets: Range<i64>,
        mut take: impl AsyncFnMut(Vec<Record>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(source) = self.pipeline.source_of(&stored.topic).filter(|_| !offsets.is_empty()) else {
            return Ok(());
        };
        let partition = Partition::new(&stored.topic, stored.partition);
        let stream = Arc::new(Stream { id: stored.id, topic: stored.topic.clone(), partition: stored.partition });
        self.fetcher.start(&partition, offsets.start)?;
        let (mut records, mut bytes, mut next) = (Vec::new(), 0, offsets.start);
        while next < offsets.end {
            let polled = self.fetcher.poll(|fetched| match fetched {
                Fetched::Record(message) if message.offset >= offsets.end => Ok(offsets.end),
                Fetched::Record(message) => {
                    let record = message.into_record(source, &stream);
                    let after = record.origin.offset + 1;
                    bytes += record.size();
                    records.push(record);
                    Ok(after)
                }
                Fetched::Signal { code: RDKafkaErrorCode::PartitionEOF, .. } => Ok(offsets.end),
                Fetched::Signal { topic, partition, code, text, .. } => Err(unreadable(topic, partition, code, text)),
                Fetched::Note(_) => Ok(next),
            });
            match polled {
                Some(reached) => next = reached?,
                None => {
                    tokio::time::timeout(SCAN_PATIENCE, self.fetcher.has_records.notified()).await.map_err(|_| {
                        Pause::new(PauseReason::KafkaUnavailable, format!("Kafka has stopped sending {partition}"))
                    })?
                }
            }
            if next >= offsets.end || records.len() >= SCAN_RECORDS || bytes >= SCAN_BYTES {
                bytes = 0;
                take(std::mem::take(&mut records)).await?;
            }
        }
        self.fetcher.stop(&partition);
        Ok(())
    }
}

fn partitions_of(views: &[&View]) -> Vec<Partition> {
    views.iter().map(|view| view.partition.clone()).collect()
}
