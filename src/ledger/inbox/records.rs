//! Reads rows of the inbox back into records, for the engine.

use std::sync::Arc;

use tokio_postgres::Row;
use uuid::Uuid;

use super::claims::{Claim, Part, Place, Retained};
use super::filter::{Filter, PAGE_BYTES, PAGE_ROWS};
use super::headers::unpack_headers;
use crate::config::Pipeline;
use crate::ledger::migrate;
use crate::model::outcome::{FailureReason, InboxState};
use crate::model::pause::Pause;
use crate::model::record::{Origin, Record, StoredOffset, Stream};
use crate::pg::Db;

/// The columns that `retained` reads, but for `LATER`.
pub(in crate::ledger) const RETAINED: &str = r#"id, revision, detached, conflict_accepted, age_accepted, attempts, state, reason, sqlstate, source, stream,
    topic, partition, "offset", record_time, receipt_key, key, headers, payload"#;

/// Those that the first format lacks.
pub(in crate::ledger) const LATER: &str = "entity, turn, only_handlers, is_addition";

impl Filter {
    /// The next page of records whose ids follow `after`. `None` for a row whose topic the pipeline no longer reads.
    pub async fn load(
        &self,
        db: Db<'_>,
        pipeline: &Pipeline,
        after: i64,
    ) -> Result<Vec<(i64, Option<Retained>)>, Pause> {
        let later = match migrate::current_version(db).await? {
            ..2 => "NULL::uuid AS entity, NULL::bigint AS turn, NULL::text[] AS only_handlers",
            _ => LATER,
        };
        let sql = format!(
            r#"SELECT {RETAINED}, {later}
               FROM (SELECT *, sum(length(payload)) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                     FROM (SELECT * FROM NAMED WHERE MATCHES AND id > $15 ORDER BY id LIMIT {PAGE_ROWS}) AS page) AS sized
               WHERE coalesce(bytes_before, 0) < {PAGE_BYTES} ORDER BY id"#
        );
        self.query(db, &sql, &after)
            .await?
            .iter()
            .map(|row| Ok((row.try_get("id")?, retained(row, pipeline)?)))
            .collect()
    }
}

pub(in crate::ledger) fn retained(
    row: &Row,
    pipeline: &Pipeline,
) -> Result<Option<Retained>, Pause> {
    let stream = Stream {
        id: row.try_get("stream")?,
        topic: row.try_get("topic")?,
        partition: row.try_get("partition")?,
    };
    let reason = FailureReason::named(row.try_get("reason")?);
    let name: &str = row.try_get("source")?;
    let source = match stream.partition {
        Stream::UNPARTITIONED => pipeline
            .sources
            .iter()
            .position(|source| source.name == name),
        _ => pipeline.source_of(&stream.topic),
    };
    let Some(source) = source.filter(|_| !reason.is_some_and(FailureReason::is_of_message)) else {
        return Ok(None);
    };
    let entity: Option<Uuid> = row.try_get("entity")?;
    let place = entity
        .filter(|_| pipeline.is_ordered())
        .zip(row.try_get("turn")?)
        .map(|(entity, turn)| Place {
            entity: entity.into(),
            turn,
        });
    let is_numbered = pipeline.sources[source].is_numbered();
    let holds_others = |reason: FailureReason| {
        reason.holds_others() || is_numbered && reason == FailureReason::MissingParent
    };
    let part = match row.try_get("only_handlers")? {
        Some(handlers) => Some(Part {
            handlers,
            is_addition: row.try_get("is_addition")?,
        }),
        None => None,
    };
    let offset = StoredOffset(row.try_get("offset")?);
    Ok(Some(Retained {
        part,
        claim: Claim {
            id: row.try_get("id")?,
            revision: row.try_get("revision")?,
            detached: row.try_get("detached")?,
            attempts: row.try_get("attempts")?,
            is_conflict: reason == Some(FailureReason::Conflict)
                || row.try_get("conflict_accepted")?,
            is_age_accepted: reason == Some(FailureReason::TooOld)
                || row.try_get("age_accepted")?,
            may_be_out_of_turn: matches!(
                reason,
                Some(FailureReason::SequenceReused | FailureReason::SequenceSkipped)
            ),
            waits_for_row: reason == Some(FailureReason::MissingParent)
                && row.try_get::<_, Option<&str>>("sqlstate")?.is_none(),
            may_lack_handlers: false,
            is_extra: false,
            is_woken: false,
            place,
            is_held: row.try_get::<_, &str>("state")? == InboxState::Held.name(),
            is_in_line: place.is_some() && reason.is_some_and(holds_others),
        },
        receipt_key: row
            .try_get::<_, Option<Uuid>>("receipt_key")?
            .map(Into::into),
        record: Record {
            source,
            origin: Origin {
                stream: Arc::new(stream),
                offset: offset.offset(),
                element: offset.element(),
                epoch: None,
            },
            time_micros: row.try_get("record_time")?,
            key: row.try_get("key")?,
            headers: unpack_headers(row.try_get("headers")?),
            body: row.try_get("payload")?,
        },
    }))
}
