//! Decides where a partition is read from. Postgres is the truth; Kafka's offset only matters to a
//! pipeline that has none stored.

use uuid::Uuid;

use super::Partition;
use super::survey::GroupOffset;
use crate::pause::{Pause, PauseReason};
use crate::store::streams::StoredStream;

/// A partition as the broker has it now.
#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub topic_id: Option<Uuid>,
    pub earliest: i64,
    pub end: i64,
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
    str::from_utf8(&committed.metadata).ok()?.strip_prefix(&metadata_prefix(pipeline))?.parse().ok()
}

/// Where a pipeline with no stored offset begins.
pub fn first_offset(pipeline: &str, committed: Option<&GroupOffset>, log: Log) -> i64 {
    committed.map_or(log.earliest, |committed| own_start(pipeline, committed).unwrap_or(committed.offset))
}

/// The offset to fetch from, or the reason why the log no longer fits what is stored.
///
/// Fetching starts at the last applied record, while the log has it, so that its leader epoch can
/// show whether the log was rewritten.
pub fn resume(partition: &Partition, stored: &StoredStream, log: Log) -> Result<i64, Pause> {
    let next = stored.next_offset;
    if let Some((was, is)) = stored.topic_id.zip(log.topic_id).filter(|(was, is)| was != is) {
        let cause = format!(
            "the topic {} was deleted and created again (its id was {was} and is {is}); {partition} was at offset {next}",
            partition.topic
        );
        return Err(Pause::new(PauseReason::TopicRecreated, cause));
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
        return Err(Pause::new(PauseReason::LogTruncated, cause));
    }
    Ok(stored
        .last_record
        .map(|mark| mark.offset)
        .filter(|offset| (log.earliest..next).contains(offset))
        .unwrap_or(next))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::streams::Mark;

    const LOG: Log = Log { topic_id: Some(Uuid::from_u128(1)), earliest: 10, end: 20 };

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
        let committed = |metadata: &[u8]| GroupOffset { offset: 15, metadata: metadata.to_vec() };
        assert_eq!(first_offset("p", None, LOG), 10);
        assert_eq!(first_offset("p", Some(&committed(b"\xff")), LOG), 15);
        assert_eq!(first_offset("p", Some(&committed(commit_metadata("q", 12).as_bytes())), LOG), 15);
        assert_eq!(first_offset("p", Some(&committed(commit_metadata("p", 12).as_bytes())), LOG), 12);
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
}
