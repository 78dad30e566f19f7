//! Decides where a partition is read from. Postgres is the truth; Kafka's offset only matters to a
//! pipeline that has none stored.

use uuid::Uuid;

use super::partition::Partition;
use crate::ledger::streams::StoredStream;
use crate::model::pause::{Pause, PauseReason};
use crate::model::record::Record;

/// An offset that the group has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    pub offset: i64,
    pub metadata: Vec<u8>,
}

/// A partition as the broker has it now.
#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub topic_id: Option<Uuid>,
    pub earliest: i64,
    pub end: i64,
}

/// The last record that was read. Fetched again, it shows whether the log is still the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastRecord {
    pub offset: i64,
    /// Differs after an unclean election.
    pub epoch: Option<i32>,
    /// Only for a topic that has no id. One that is created again starts at the same epoch.
    pub time_micros: Option<i64>,
}

impl LastRecord {
    pub fn of(stored: &StoredStream, log: Log) -> Option<Self> {
        let time_micros = stored.record_micros.filter(|_| log.topic_id.is_none());
        let last = match stored.last_record {
            Some(mark) => Self {
                offset: mark.offset,
                epoch: Some(mark.epoch),
                time_micros,
            },
            // Without an epoch no offset was stored. If the one before the next holds a record, it is the last.
            None => Self {
                offset: stored.next_offset - 1,
                epoch: None,
                time_micros: Some(time_micros?),
            },
        };
        (log.earliest..stored.next_offset)
            .contains(&last.offset)
            .then_some(last)
    }

    /// For a record at an offset that has been read.
    pub fn is_contradicted_by(&self, record: &Record) -> bool {
        let has_other_epoch = self
            .epoch
            .zip(record.origin.epoch)
            .is_some_and(|(was, is)| was != is);
        let has_other_time = self
            .time_micros
            .zip(record.time_micros)
            .is_some_and(|(was, is)| was != is);
        has_other_epoch || has_other_time && record.origin.offset == self.offset
    }
}

fn metadata_prefix(pipeline: &str) -> String {
    format!("counterfoil pipeline={pipeline} start=")
}

/// Goes with each of our commits. A database restored from before its first row finds the
/// pipeline's start here, instead of adopting the pipeline's own commit.
pub fn commit_metadata(pipeline: &str, start_offset: i64) -> String {
    format!("{}{start_offset}", metadata_prefix(pipeline))
}

/// The start that this pipeline wrote into the commit; `None` if another consumer made it.
pub fn own_start(pipeline: &str, committed: &GroupOffset) -> Option<i64> {
    str::from_utf8(&committed.metadata)
        .ok()?
        .strip_prefix(&metadata_prefix(pipeline))?
        .parse()
        .ok()
}

/// Where a pipeline with no stored offset begins.
pub fn first_offset(pipeline: &str, committed: Option<&GroupOffset>, log: Log) -> i64 {
    committed.map_or(log.earliest, |committed| {
        own_start(pipeline, committed).unwrap_or(committed.offset)
    })
}

/// The offset to fetch from, or the reason why the log no longer fits what is stored.
///
/// Fetching starts at the last applied record, while the log has it, so that it can
/// show whether the log was rewritten.
pub fn resume(partition: &Partition, stored: &StoredStream, log: Log) -> Result<i64, Pause> {
    let next = stored.next_offset;
    if let Some((was, is)) = stored
        .topic_id
        .zip(log.topic_id)
        .filter(|(was, is)| was != is)
    {
        let cause = format!(
            "the topic {} was deleted and created again (its id was {was} and is {is}); {partition} was at offset {next}",
            partition.topic
        );
        return Err(Pause::new(PauseReason::TopicRecreated, cause));
    }
    // Retention must not turn a truncated log into a plain gap, whose acceptance would read nothing again.
    if stored.is_marked_truncated() && next <= log.end {
        return Err(rewritten(partition, next - 1, log.topic_id));
    }
    if next < log.earliest {
        let cause = format!(
            "offsets {next} to {} of {partition} were deleted from Kafka before they were applied",
            log.earliest - 1
        );
        return Err(Pause::new(PauseReason::Gap, cause));
    }
    if next > log.end {
        let cause = format!(
            "{partition} ends at offset {}, and has been applied up to {next}: Kafka has lost records",
            log.end
        );
        return Err(truncated(cause, log.topic_id));
    }
    Ok(LastRecord::of(stored, log).map_or(next, |last| last.offset))
}

/// Whether a loss must be written down, because it could no longer be seen once the log has grown or been cleaned.
///
/// A short log of a topic with an id is left to its last record's epoch. If that still matches
/// when the log is long enough, a leader had only been behind.
pub fn must_mark_truncated(
    stored: &StoredStream,
    log: Log,
    is_short: bool,
    rewritten_before: Option<i64>,
) -> bool {
    let is_recreated = stored
        .topic_id
        .zip(log.topic_id)
        .is_some_and(|(was, is)| was != is);
    let has_epoch_as_proof = log.topic_id.is_some() && stored.last_record.is_some();
    // A person's decision clears both.
    let has_last_record = stored.last_record.is_some() || stored.record_micros.is_some();
    let is_rewritten = rewritten_before == Some(stored.next_offset) && has_last_record;
    !stored.is_marked_truncated()
        && !is_recreated
        && (is_rewritten || is_short && !has_epoch_as_proof)
}

pub fn rewritten(partition: &Partition, offset: i64, topic_id: Option<Uuid>) -> Pause {
    let cause = format!(
        "{partition}@{offset} is not the record that was applied at that offset: Kafka has lost records and reused their offsets"
    );
    truncated(cause, topic_id)
}

fn truncated(cause: String, topic_id: Option<Uuid>) -> Pause {
    let without_id = "run `counterfoil accept FILE gap` to go on without the lost records, with --recreated if the topic was \
        deleted and created again, and have their producer send them again";
    Pause {
        fix: topic_id.is_none().then(|| without_id.to_owned()),
        ..Pause::new(PauseReason::LogTruncated, cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::streams::Mark;

    const LOG: Log = Log {
        topic_id: Some(Uuid::from_u128(1)),
        earliest: 10,
        end: 20,
    };

    fn resumed(topic_id: u128, next_offset: i64, last: Option<i64>) -> Result<i64, PauseReason> {
        let stored = StoredStream {
            topic_id: Some(Uuid::from_u128(topic_id)),
            next_offset,
            last_record: last.map(|offset| Mark { offset, epoch: 0 }),
            ..StoredStream::default()
        };
        resume(&Partition::new("t", 0), &stored, LOG).map_err(|pause| pause.reason)
    }

    #[test]
    fn a_new_pipeline_adopts_another_consumers_offset_and_never_its_own() {
        let committed = |metadata: &[u8]| GroupOffset {
            offset: 15,
            metadata: metadata.to_vec(),
        };
        assert_eq!(first_offset("p", None, LOG), 10);
        assert_eq!(first_offset("p", Some(&committed(b"\xff")), LOG), 15);
        assert_eq!(
            first_offset(
                "p",
                Some(&committed(commit_metadata("q", 12).as_bytes())),
                LOG
            ),
            15
        );
        assert_eq!(
            first_offset(
                "p",
                Some(&committed(commit_metadata("p", 12).as_bytes())),
                LOG
            ),
            12
        );
    }

    #[test]
    fn resumes_only_within_the_same_log() {
        assert_eq!(resumed(1, 10, Some(9)), Ok(10));
        assert_eq!(resumed(1, 20, Some(18)), Ok(18));
        assert_eq!(resumed(1, 20, None), Ok(20));
        assert_eq!(resumed(1, 9, None), Err(PauseReason::Gap));
        assert_eq!(resumed(1, 21, None), Err(PauseReason::LogTruncated));
        assert_eq!(resumed(2, 15, None), Err(PauseReason::TopicRecreated));
    }

    #[test]
    fn a_loss_is_marked_unless_the_log_will_still_show_it() {
        let unread = StoredStream {
            next_offset: 30,
            ..StoredStream::default()
        };
        let read = StoredStream {
            last_record: Some(Mark {
                offset: 29,
                epoch: 0,
            }),
            ..unread.clone()
        };
        let without_id = Log {
            topic_id: None,
            ..LOG
        };
        assert!(must_mark_truncated(&read, without_id, true, None));
        assert!(must_mark_truncated(&unread, LOG, true, None));
        assert!(must_mark_truncated(&read, LOG, false, Some(30)));
        assert!(!must_mark_truncated(&read, LOG, true, None));
        assert!(!must_mark_truncated(&read, without_id, false, None));
        assert!(
            !must_mark_truncated(&unread, LOG, false, Some(30)),
            "a person has moved it since"
        );
    }
}
