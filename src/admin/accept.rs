//! Ends a pause that needs a person, on the record.

use std::collections::BTreeSet;

use super::sequences::{self, Gaps};
use super::{Entity, Error, Ledger, Released};
use crate::config::Problem;
use crate::engine::{accept_definitions, changed_definitions};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::streams::{self, NewStream, OpenCompaction, StoredStream};
use crate::ledger::{inbox, receipts};
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;
use crate::source::kafka::{Inspector, Partition, View, missed_deletes};

pub enum Request {
    /// Go on without the records that Kafka has lost, or may have compacted away.
    Gap {
        /// Where Kafka has no topic ids: the truncated topics were deleted and created again.
        recreated: bool,
    },
    /// Take the file's changed identity, key or rank.
    Change,
    /// Let the breaker pass the events that are in the topics now.
    Failures,
    /// Skip the numbers that this entity lacks; or, with none, those that are overdue.
    Sequence(Option<Entity>),
}

pub struct Preview {
    /// What would be accepted. Never empty.
    pub findings: Vec<String>,
    work: Work,
}

enum Work {
    Gaps(Vec<BrokenLog>, Vec<OpenCompaction>),
    Change,
    /// Each partition that is behind, with the end of its log.
    Failures(Vec<(StoredStream, i64)>),
    Sequences(Gaps),
}

pub struct Accepted {
    pub findings: Vec<String>,
    pub released: Released,
}

/// A partition whose log no longer fits its stored offset.
struct BrokenLog {
    stream: StoredStream,
    view: View,
    fault: Pause,
}

pub async fn preview(ledger: &Ledger, request: Request) -> Result<Preview, Error> {
    let preview = match request {
        Request::Gap { recreated } => find_gaps(ledger, recreated).await?,
        Request::Change => find_changes(ledger).await?,
        Request::Failures => find_backlogs(ledger).await?,
        Request::Sequence(entity) => {
            let gaps = sequences::find(ledger, entity.as_ref()).await?;
            Preview {
                findings: gaps.findings(),
                work: Work::Sequences(gaps),
            }
        }
    };
    if preview.findings.is_empty() {
        return Err(Error::failed(
            "there is nothing of that kind to accept",
            "see `counterfoil status`",
        ));
    }
    Ok(preview)
}

/// Changes and missing numbers are looked for again, under their locks.
pub async fn carry_out(ledger: &Ledger, preview: Preview) -> Result<Accepted, Error> {
    let store = &ledger.store;
    let mut findings = preview.findings;
    let mut released = Released::default();
    match &preview.work {
        Work::Gaps(broken, compacted) => {
            store
                .transact_or(async |db| accept_gaps(db, broken, compacted).await)
                .await?;
        }
        Work::Failures(behind) => {
            store
                .transact(async |db| accept_failures(db, behind).await)
                .await?;
        }
        Work::Change => {
            let changes = accept_definitions(store, &ledger.pipeline).await;
            findings = causes(changes.map_err(|error| ledger.plan_error(error))?);
        }
        Work::Sequences(gaps) => (findings, released) = gaps.skip(ledger).await?,
    }
    Ok(Accepted { findings, released })
}

async fn find_changes(ledger: &Ledger) -> Result<Preview, Error> {
    let changes = changed_definitions(&ledger.store, &ledger.pipeline).await;
    Ok(Preview {
        findings: causes(changes.map_err(|error| ledger.plan_error(error))?),
        work: Work::Change,
    })
}

fn causes(changes: Vec<Problem>) -> Vec<String> {
    changes.into_iter().map(|change| change.cause).collect()
}

async fn find_backlogs(Ledger { pipeline, store }: &Ledger) -> Result<Preview, Error> {
    let views = Inspector::new(pipeline)?.partial_views(store).await?;
    let mut findings = Vec::new();
    let mut behind = Vec::new();
    for view in views.answering {
        let end = view.log.end;
        if let Some(stream) = view.stored.filter(|stream| stream.next_offset < end) {
            let partition = view.partition;
            findings.push(format!("any failures in {partition} before offset {end}"));
            behind.push((stream, end));
        }
    }
    note_unreachable(&findings, views.unreachable)?;
    Ok(Preview {
        findings,
        work: Work::Failures(behind),
    })
}

async fn accept_failures(db: Db<'_>, behind: &[(StoredStream, i64)]) -> Result<(), Pause> {
    receipts::open(db, true).await?;
    for (stream, end) in behind {
        streams::accept_failures(db, stream.id, *end).await?;
        let decision = Decision::AcceptFailures {
            topic: &stream.topic,
            partition: stream.partition,
            before: *end,
        };
        decisions::record(db, decision).await?;
    }
    Ok(())
}

async fn find_gaps(Ledger { pipeline, store }: &Ledger, recreated: bool) -> Result<Preview, Error> {
    let mut inspector = Inspector::new(pipeline)?;
    let mut views = inspector.partial_views(store).await?;
    for view in &mut views.answering {
        if view.fault.is_none() {
            view.fault = inspector.rewritten(view).await?;
        }
    }
    if recreated {
        treat_as_recreated(&mut views.answering, &views.unreachable)?;
    }
    let if_broken = |view: View| {
        Some(BrokenLog {
            stream: view.stored.clone()?,
            fault: view.fault.clone()?,
            view,
        })
    };
    let broken: Vec<BrokenLog> = views.answering.into_iter().filter_map(if_broken).collect();
    let compacted = store
        .transact(async |db| streams::open_compactions(db).await)
        .await?;

    let mut findings: Vec<String> = broken.iter().map(|log| log.fault.cause.clone()).collect();
    findings.extend(compacted.iter().map(describe_compaction));
    note_unreachable(&findings, views.unreachable)?;
    Ok(Preview {
        findings,
        work: Work::Gaps(broken, compacted),
    })
}

fn describe_compaction(gap: &OpenCompaction) -> String {
    missed_deletes(&Partition::new(&gap.topic, gap.partition), gap.from_offset)
}

/// Without an id, a topic that was created again looks truncated, and perhaps only in some partitions.
fn treat_as_recreated(views: &mut [View], unreachable: &[(Partition, Pause)]) -> Result<(), Pause> {
    let is_truncated = |view: &&View| {
        let reason = view.fault.as_ref().map(|fault| fault.reason);
        view.log.topic_id.is_none() && reason == Some(PauseReason::LogTruncated)
    };
    let topics: BTreeSet<String> = views
        .iter()
        .filter(is_truncated)
        .map(|view| view.partition.topic.clone())
        .collect();
    for (partition, pause) in unreachable {
        if topics.contains(&partition.topic) {
            return Err(pause.clone());
        }
    }
    for view in views {
        let topic = &view.partition.topic;
        if topics.contains(topic) {
            let cause = format!(
                "the topic {topic} was deleted and created again, so {} is read from its start",
                view.partition
            );
            view.fault = Some(Pause::new(PauseReason::TopicRecreated, cause));
        }
    }
    Ok(())
}

/// What was found can be accepted while a broker is away, but "nothing to accept" cannot be said.
fn note_unreachable(
    findings: &[String],
    unreachable: Vec<(Partition, Pause)>,
) -> Result<(), Pause> {
    let Some((_, pause)) = unreachable.into_iter().next() else {
        return Ok(());
    };
    if findings.is_empty() {
        return Err(pause);
    }
    tracing::warn!(cause = pause.cause, "some partitions were not looked at");
    Ok(())
}

async fn accept_gaps(
    db: Db<'_>,
    broken: &[BrokenLog],
    compacted: &[OpenCompaction],
) -> Result<(), Error> {
    receipts::open(db, true).await?;
    let current = streams::all(db).await?;
    for BrokenLog {
        stream,
        view,
        fault,
    } in broken
    {
        let is_unmoved =
            |now: &StoredStream| now.id == stream.id && now.next_offset == stream.next_offset;
        if !current.iter().any(is_unmoved) {
            return Err(Error::moved_meanwhile(&stream.topic, stream.partition));
        }
        skip_lost_records(db, stream, view, fault.reason).await?;
        let decision = Decision::AcceptGap {
            topic: &stream.topic,
            partition: stream.partition,
            from: stream.next_offset,
            reason: fault.reason.name(),
            shown: &fault.cause,
        };
        decisions::record(db, decision).await?;
    }
    for gap in compacted {
        streams::accept_compaction(db, gap).await?;
        let decision = Decision::AcceptGap {
            topic: &gap.topic,
            partition: gap.partition,
            from: gap.from_offset,
            reason: "compacted",
            shown: &describe_compaction(gap),
        };
        decisions::record(db, decision).await?;
    }
    Ok(())
}

async fn skip_lost_records(
    db: Db<'_>,
    stream: &StoredStream,
    view: &View,
    reason: PauseReason,
) -> Result<(), Pause> {
    let log = view.log;
    let gap_end = (reason == PauseReason::Gap).then_some(log.earliest);
    streams::record_gap(db, stream, stream.next_offset, gap_end, reason.name()).await?;
    match reason {
        PauseReason::TopicRecreated => {
            streams::remove(db, stream.id).await?;
            let successor = NewStream {
                topic: &stream.topic,
                partition: stream.partition,
                topic_id: log.topic_id,
                offset: log.earliest,
                succeeds: Some(stream.id),
            };
            streams::start_all(db, &[successor]).await.map(drop)
        }
        // No one knows where the two logs part, so all of it is read again, and receipts stop the repeats.
        PauseReason::LogTruncated => {
            inbox::detach(db, stream.id).await?;
            let from = if stream.start_offset <= log.end {
                stream.start_offset.max(log.earliest)
            } else {
                log.end
            };
            streams::reposition(db, stream, from).await
        }
        _ => streams::reposition(db, stream, log.earliest).await,
    }
}
