//! Looks at a pipeline's topics for an operator, without joining its group.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::brokers::Wanted;
use super::consumer::Prepared;
use super::fetcher::Fetcher;
use super::member::Member;
use super::partition::Partition;
use super::place::by_partition;
use super::spans::Reading;
use super::start::{self, LastRecord, Log};
use super::survey::Survey;
use super::tasks::blocking;
use super::warnings::{self, Facts};
use super::{permissions, settings};
use crate::config::{Pipeline, Problem, Problems};
use crate::ledger::migrate;
use crate::ledger::streams::{self, StoredStream};
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::{Ends, Record, Span, Stream};
use crate::model::sync::lock;
use crate::pg::{Db, Store};

const SCAN_RECORDS: usize = 10_000;
const SCAN_BYTES: usize = 8 << 20;
/// A partition does not answer for a moment whenever its leader changes.
const ELECTION: Duration = Duration::from_secs(2);

pub struct Inspector<'a> {
    pipeline: &'a Pipeline,
    member: Member,
    fetcher: Fetcher,
    has_scanned: bool,
    last_survey: Mutex<Option<Arc<Survey>>>,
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

pub struct Views {
    pub answering: Vec<View>,
    pub unreachable: Vec<(Partition, Pause)>,
}

impl<'a> Inspector<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Result<Self, Problems> {
        let Prepared(member) =
            Prepared::new(pipeline).map_err(|problems| pipeline.problems(problems))?;
        let fetcher = Fetcher::new(&pipeline.kafka)
            .map_err(|error| pipeline.problems(vec![settings::refused(&pipeline.kafka, error)]))?;
        Ok(Self {
            pipeline,
            member,
            fetcher,
            has_scanned: false,
            last_survey: Mutex::default(),
        })
    }

    /// Every partition of the pipeline's topics. Fails unless each has answered.
    pub async fn views(&self, store: &Store) -> Result<Vec<View>, Pause> {
        let Views {
            answering,
            unreachable,
        } = self.partial_views(store).await?;
        unreachable
            .into_iter()
            .next()
            .map_or(Ok(answering), |(_, pause)| Err(pause))
    }

    /// The same, for work that can leave out the partitions of a broker that is away.
    pub async fn partial_views(&self, store: &Store) -> Result<Views, Pause> {
        // Before Kafka is asked, or a running replica's progress could look like a truncated log.
        let mut stored = by_partition(store.transact(async |db| streams::all(db).await).await?);
        let mut views = Views {
            answering: Vec::new(),
            unreachable: Vec::new(),
        };
        for (partition, log) in self.logs().await? {
            match log {
                Ok(log) => {
                    let stored = stored.remove(&partition);
                    let fault = stored
                        .as_ref()
                        .and_then(|stored| start::resume(&partition, stored, log).err());
                    views.answering.push(View {
                        partition,
                        log,
                        stored,
                        fault,
                    });
                }
                Err(pause) => views.unreachable.push((partition, pause)),
            }
        }
        Ok(views)
    }

    /// Where events can be missed, or may have been, without a pause. The ledger need not be there yet.
    pub async fn warnings(&self, store: &Store) -> Result<Vec<Problem>, Pause> {
        let read = async |db: Db<'_>| match migrate::current_version(db).await? {
            0 => Ok(Default::default()),
            _ => Ok((
                streams::all(db).await?,
                streams::open_compactions(db).await?,
            )),
        };
        let (stored, gaps) = store.transact(read).await?;
        let survey = self.last_survey().await;
        let member = self.member.clone();
        let topics = warnings::deleting_topics(self.pipeline, &survey);
        let settings =
            blocking(move || member.compaction(&topics.iter().map(String::as_str).collect())).await;
        let facts = Facts {
            pipeline: self.pipeline,
            survey: &survey,
            settings,
            stored,
        };
        Ok([warnings::of_gaps(self.pipeline, &gaps), facts.warnings()].concat())
    }

    /// Each broker that does not answer, and each partition that has no leader.
    pub async fn leader_warnings(&self) -> Vec<Problem> {
        warnings::of_leaders(self.pipeline, &*self.last_survey().await)
    }

    /// What `run` would be refused, as far as the brokers tell.
    pub async fn missing_permissions(&self) -> Vec<Problem> {
        let survey = self.last_survey().await;
        let readable = survey.topics.iter().filter(|(_, topic)| topic.is_ok());
        let topics: Vec<String> = readable.map(|(name, _)| name.clone()).collect();
        let (member, pipeline) = (self.member.clone(), self.pipeline.clone());
        blocking(move || permissions::missing(&member, &pipeline, &topics)).await
    }

    pub async fn ends(&self) -> Result<Ends, Pause> {
        self.survey().await.ends()
    }

    /// Each topic that cannot be read, and why.
    pub async fn unreadable_topics(&self) -> Vec<(String, Pause)> {
        let survey = self.survey().await;
        survey
            .topics
            .iter()
            .filter_map(|(name, topic)| Some((name.clone(), topic.as_ref().err()?.clone())))
            .collect()
    }

    /// Whether another consumer has committed an offset of the group.
    pub async fn has_foreign_offsets(&self) -> Result<bool, Pause> {
        let member = self.member.clone();
        let partitions = self.survey().await.partitions()?;
        let found = blocking(move || member.group_offsets(&partitions)).await?;
        Ok(found
            .values()
            .any(|committed| start::own_start(&self.pipeline.name, committed).is_none()))
    }

    /// The bodies of up to about `wanted` of the earliest records.
    pub async fn first_bodies(&mut self, wanted: usize) -> Result<Vec<Vec<u8>>, Pause> {
        let mut bodies = Vec::new();
        for (partition, log) in self.logs().await? {
            let log = log?;
            let stream = StoredStream {
                topic: partition.topic,
                partition: partition.number,
                ..StoredStream::default()
            };
            let offsets = log.earliest
                ..log
                    .end
                    .min(log.earliest + wanted.saturating_sub(bodies.len()) as i64);
            let keep = async |records: Vec<Record>| {
                bodies.extend(records.into_iter().filter_map(|record| record.body));
                Ok::<_, Pause>(())
            };
            self.scan(&stream, offsets, keep).await?;
        }
        Ok(bodies)
    }

    /// Hands `take` the last `count` records of one partition of each topic of the `wanted` sources.
    pub async fn scan_latest(
        &mut self,
        wanted: impl Fn(usize) -> bool,
        count: i64,
        mut take: impl AsyncFnMut(Vec<Record>) -> Result<(), Pause>,
    ) -> Result<(), Pause> {
        let mut seen = std::collections::HashSet::new();
        for (partition, log) in self.logs().await? {
            let Some(log) = log.ok().filter(|log| log.earliest < log.end) else {
                continue;
            };
            if self
                .pipeline
                .source_of(&partition.topic)
                .is_some_and(&wanted)
                && seen.insert(partition.topic.clone())
            {
                let stream = StoredStream {
                    topic: partition.topic,
                    partition: partition.number,
                    ..StoredStream::default()
                };
                self.scan(
                    &stream,
                    log.earliest.max(log.end - count)..log.end,
                    &mut take,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn survey(&self) -> Arc<Survey> {
        let member = self.member.clone();
        let topics = self.pipeline.topics().map(String::from).collect::<Vec<_>>();
        let survey = blocking(move || {
            let started = Instant::now();
            let mut survey = member.survey(topics.iter().map(String::as_str));
            while survey.known_partitions().any(|(_, led)| led.is_err())
                && started.elapsed() < ELECTION
            {
                std::thread::sleep(ELECTION / 10);
                survey = member.survey(topics.iter().map(String::as_str));
            }
            member.suggest_topics(&mut survey);
            Arc::new(survey)
        })
        .await;
        lock(&self.last_survey).insert(survey).clone()
    }

    /// Spares a command the wait for a broker that has just failed to answer it.
    async fn last_survey(&self) -> Arc<Survey> {
        let last = lock(&self.last_survey).clone();
        match last {
            Some(survey) => survey,
            None => self.survey().await,
        }
    }

    async fn logs(&self) -> Result<Vec<(Partition, Result<Log, Pause>)>, Pause> {
        let member = self.member.clone();
        let survey = self.survey().await;
        let partitions = survey.partitions()?;
        Ok(blocking(move || member.logs(&survey, &partitions)).await)
    }

    /// For each view, the first offset at or after the time; the end if there is none.
    pub async fn offsets_at(
        &self,
        views: &[&View],
        time: jiff::Timestamp,
    ) -> Result<Vec<i64>, Pause> {
        let member = self.member.clone();
        let partitions = partitions_of(views);
        let survey = self.last_survey().await;
        let mut found = blocking(move || {
            member.offsets(&survey, &partitions, Wanted::At(time.as_millisecond()))
        })
        .await;
        let offset = |view: &&View| {
            let unanswered = || {
                Pause::new(
                    PauseReason::KafkaUnavailable,
                    format!("{} has no leader", view.partition),
                )
            };
            let first = found.remove(&view.partition).ok_or_else(unanswered)??;
            Ok(first.map_or(view.log.end, |first| first.offset))
        };
        views.iter().map(offset).collect()
    }

    /// For each view, the offset that the group has in Kafka.
    pub async fn group_offsets(&self, views: &[&View]) -> Result<Vec<Option<i64>>, Pause> {
        let member = self.member.clone();
        let partitions = partitions_of(views);
        let found = blocking(move || member.group_offsets(&partitions)).await?;
        Ok(views
            .iter()
            .map(|view| found.get(&view.partition).map(|committed| committed.offset))
            .collect())
    }

    /// The fault, if the last applied offset now holds another record.
    pub async fn rewritten(&mut self, view: &View) -> Result<Option<Pause>, Pause> {
        let Some(stored) = &view.stored else {
            return Ok(None);
        };
        let Some(last) = LastRecord::of(stored, view.log) else {
            return Ok(None);
        };
        let mut is_rewritten = false;
        let compare = async |records: Vec<Record>| {
            is_rewritten |= records.iter().any(|record| last.is_contradicted_by(record));
            Ok::<_, Pause>(())
        };
        self.scan(stored, last.offset..last.offset + 1, compare)
            .await?;
        Ok(is_rewritten.then(|| start::rewritten(&view.partition, last.offset, view.log.topic_id)))
    }

    /// Hands the records at these offsets to `take`, some thousands at a time.
    pub async fn scan<E: From<Pause>>(
        &mut self,
        stored: &StoredStream,
        offsets: Range<i64>,
        mut take: impl AsyncFnMut(Vec<Record>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(source) = self
            .pipeline
            .source_of(&stored.topic)
            .filter(|_| !offsets.is_empty())
        else {
            return Ok(());
        };
        let stream = Arc::new(Stream {
            id: stored.id,
            topic: stored.topic.clone(),
            partition: stored.partition,
        });
        let span = Span {
            source,
            stream,
            offsets,
        };
        let mut reading = self.read(vec![span]).await?;
        let mut records = Vec::new();
        let mut bytes = 0;
        while let Some(record) = reading.next().await? {
            bytes += record.memory();
            records.push(record);
            if records.len() >= SCAN_RECORDS || bytes >= SCAN_BYTES {
                bytes = 0;
                take(std::mem::take(&mut records)).await?;
            }
        }
        take(records).await
    }

    /// Reads the spans of different partitions side by side, and those of one in their order.
    pub async fn read(&mut self, spans: Vec<Span>) -> Result<Reading<'_>, Pause> {
        if !spans.is_empty() && !std::mem::replace(&mut self.has_scanned, true) {
            self.fetcher.learn_leaders().await;
        }
        Reading::start(&mut self.fetcher, spans)
    }
}

fn partitions_of(views: &[&View]) -> Vec<Partition> {
    views.iter().map(|view| view.partition.clone()).collect()
}
