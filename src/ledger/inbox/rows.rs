//! Reads the inbox.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use super::claims::{Claim, Part, Place, Retained};
use super::headers::unpack_headers;
use crate::config::Pipeline;
use crate::ledger::migrate;
use crate::model::outcome::{FailureReason, InboxState};
use crate::model::pause::Pause;
use crate::model::record::{Header, Origin, Record, StoredOffset, Stream};
use crate::pg::{Db, Param};

/// A page of records ends at whichever of these it reaches first.
pub const PAGE_ROWS: i64 = 2000;
pub(super) const PAGE_BYTES: i64 = 8 << 20;
/// The columns that `retained` reads, but for `LATER`.
pub(in crate::ledger) const RETAINED: &str = r#"id, revision, detached, conflict_accepted, age_accepted, attempts, state, reason, sqlstate, source, stream,
    topic, partition, "offset", record_time, receipt_key, key, headers, payload"#;

/// Those that the first format lacks.
pub(in crate::ledger) const LATER: &str = "entity, turn, only_handlers, is_addition";

/// The columns that `listed` reads, but for those of the entity.
pub(super) const LISTED: &str = r#"id, state, reason, message, handler, sqlstate, subject, event_id, event_type, tenant, source, topic,
    nullif(partition, -1) AS partition, "offset", received_at, attempts, next_attempt_at, changed_by, changed_at"#;

const MATCHES: &str =
    "pipeline = $1 AND ($2 OR state IN ('waiting', 'dead') OR $17 AND (state = 'held' OR state = 'resolved' AND message <> ''))
    AND (cardinality($3) = 0 OR id = ANY ($3))
    AND ($4 IS NULL OR state = $4) AND ($5 IS NULL OR reason = $5) AND reason <> ALL ($6)
    AND ($7 IS NULL OR event_type = $7) AND ($8 IS NULL OR handler = $8) AND ($9 IS NULL OR source = $9)
    AND ($10 IS NULL OR received_at >= $10) AND ($11 IS NULL OR received_at < $11)
    AND (NOT $12 OR state = 'waiting' AND (next_attempt_at <= now() OR $13 AND attempts = 1))
    AND (cardinality($14) = 0 OR receipt_key = ANY ($14)) AND ($16 IS NULL OR id <= $16) AND ($18 IS NULL OR tenant = $18)
    AND source <> ALL ($20) AND ($21 IS NULL OR id > $21)";

const OF_KIND: &str = " AND handler IS NOT DISTINCT FROM $22[1] AND subject IS NOT DISTINCT FROM $22[2] AND sqlstate IS NOT DISTINCT FROM $22[3]";

/// Chooses rows. By default, all that are waiting or dead.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Rows in any state.
    pub with_closed: bool,
    /// Also rows that are held, or were resolved and still hold their payloads.
    pub with_unerased: bool,
    pub ids: Vec<i64>,
    pub state: Option<&'static str>,
    pub reason: Option<&'static str>,
    pub except_reasons: Vec<&'static str>,
    pub event_type: Option<String>,
    pub handler: Option<String>,
    pub source: Option<String>,
    pub except_sources: Vec<String>,
    pub tenant: Option<String>,
    /// The keys of one entity, in each scope that may have it.
    pub entities: Vec<Uuid>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only rows whose next attempt is due.
    pub due: bool,
    /// Takes a row that has never been retried as due.
    pub first_retry_is_due: bool,
    /// Whether the row that it waits for is known, and so watched for.
    pub is_watched: Option<bool>,
    pub receipt_keys: Vec<Uuid>,
    pub after_id: Option<i64>,
    pub last_id: Option<i64>,
    /// Leaves out rows that have since failed in a new way, as a held one does that is released and refused.
    pub unchanged_since: Option<Timestamp>,
    pub kind: Option<Kind>,
    pub search: Option<TextSearch>,
}

/// What the rows of one cause have in common, besides their state and reason. `None` matches only a row that has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kind {
    pub handler: Option<String>,
    pub subject: Option<String>,
    pub sqlstate: Option<String>,
}

/// Text to find, in any case, among a row's labels. Payloads are never searched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextSearch {
    pub text: String,
    pub in_messages: bool,
}

/// A row of the inbox, without its bytes.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Failure)]
pub struct Listed {
    pub id: i64,
    pub state: String,
    pub reason: String,
    pub message: String,
    pub handler: Option<String>,
    pub sqlstate: Option<String>,
    #[serde(skip)]
    pub subject: Option<String>,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<i64>,
    #[serde(skip)]
    pub event_micros: Option<i64>,
    pub source: String,
    pub topic: String,
    /// `None` outside Kafka.
    pub partition: Option<i32>,
    pub offset: i64,
    /// Its index in the record, if that was split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<u16>,
    pub received_at: Timestamp,
    pub attempts: i32,
    pub next_attempt_at: Option<Timestamp>,
    pub changed_by: Option<String>,
    pub changed_at: Option<Timestamp>,
}

/// The rows that share a cause.
#[derive(Debug, Serialize)]
pub struct Cause {
    pub events: i64,
    pub state: String,
    pub reason: String,
    pub handler: Option<String>,
    pub subject: Option<String>,
    #[serde(skip)]
    pub sqlstate: Option<String>,
    pub oldest: Timestamp,
    pub example_id: i64,
    pub example_message: String,
}

#[derive(Debug, Serialize, Clone, ToSchema)]
#[schema(as = InboxDepth)]
pub struct Depth {
    pub state: &'static str,
    pub events: i64,
    pub oldest_seconds: f64,
}

impl Listed {
    pub fn origin(&self) -> String {
        let stream = Stream {
            id: 0,
            topic: self.topic.clone(),
            partition: self.partition.unwrap_or(Stream::UNPARTITIONED),
        };
        Origin {
            stream: Arc::new(stream),
            offset: self.offset,
            element: self.element,
            epoch: None,
        }
        .to_string()
    }
}

impl Filter {
    /// Webhooks that are yet to be tried.
    pub fn accepted() -> Self {
        Self {
            with_closed: true,
            state: Some(InboxState::Accepted.name()),
            ..Self::default()
        }
    }

    /// Runs `sql`, in which `MATCHES` stands for this filter and `$15` is `extra`. `NAMED` is the
    /// inbox, or those of its rows that the filter names.
    pub(in crate::ledger) async fn query(
        &self,
        db: Db<'_>,
        sql: &str,
        extra: &dyn Param,
    ) -> Result<Vec<Row>, Pause> {
        let kind = self
            .kind
            .clone()
            .map(|kind| vec![kind.handler, kind.subject, kind.sqlstate]);
        let text = self.search.as_ref().map(|search| search.text.as_str());
        let params: [&dyn Param; 24] = [
            &db.pipeline,
            &self.with_closed,
            &self.ids,
            &self.state,
            &self.reason,
            &self.except_reasons,
            &self.event_type,
            &self.handler,
            &self.source,
            &self.since,
            &self.until,
            &self.due,
            &self.first_retry_is_due,
            &self.receipt_keys,
            extra,
            &self.last_id,
            &self.with_unerased,
            &self.tenant,
            &self.entities,
            &self.except_sources,
            &self.after_id,
            &kind.unwrap_or_default(),
            &text,
            &self.unchanged_since,
        ];
        // Without fresh statistics Postgres would sort the whole inbox for each page.
        if sql.contains("ORDER BY id LIMIT")
            && self.ids.is_empty()
            && self.receipt_keys.is_empty()
            && self.entities.is_empty()
            && !self.due
        {
            db.client
                .batch_execute("SET LOCAL enable_sort = off")
                .await?;
        }
        // It would also read all the rows of a state to find a few by their ids.
        let named = if self.ids.is_empty() {
            "INBOX"
        } else {
            "(SELECT * FROM INBOX WHERE id = ANY ((SELECT $3)::bigint[]) OFFSET 0) AS inbox"
        };
        // A ledger of the first format, which commands that only look leave as it is, lacks these columns.
        let mut matches = MATCHES.to_owned();
        if let Some(is_watched) = self.is_watched {
            matches += &format!(" AND coalesce(awaited <> '{{}}', false) = {is_watched}");
        }
        if !self.entities.is_empty() {
            matches += " AND entity = ANY ($19)";
        }
        if self.unchanged_since.is_some() {
            matches += " AND coalesce(cause_changed_at <= $24, true)";
        }
        if self.kind.is_some() {
            matches += OF_KIND;
        }
        if let Some(search) = &self.search {
            let message = if search.in_messages { ", message" } else { "" };
            matches += &format!(
                " AND strpos(lower(concat_ws(' ', event_id, event_type, entity_name, tenant, handler, subject{message})), lower($23)) > 0"
            );
        }
        // The schema goes in last, since its name may hold one of these words.
        let sql = sql
            .replace("MATCHES", &matches)
            .replace("NAMED", named)
            .replace("INBOX", "SCHEMA.inbox")
            .replace("SCHEMA", db.schema);
        Ok(db.query(&sql, &params).await?)
    }

    /// This filter, kept to the rows that it chooses now, and their number.
    pub async fn as_of_now(&self, db: Db<'_>) -> Result<(Self, i64), Pause> {
        let Some(row) = self
            .query(
                db,
                "SELECT count(*), coalesce(max(id), 0) FROM NAMED WHERE MATCHES",
                &0,
            )
            .await?
            .pop()
        else {
            return Ok((self.clone(), 0));
        };
        Ok((
            Self {
                last_id: Some(row.try_get(1)?),
                ..self.clone()
            },
            row.try_get(0)?,
        ))
    }

    /// The same, for a person's consent: it also leaves out rows that only later come to match.
    pub async fn frozen(mut self, db: Db<'_>) -> Result<(Self, i64), Pause> {
        if self.unchanged_since.is_none() && migrate::current_version(db).await? >= 2 {
            self.unchanged_since = Some(db.now().await?);
        }
        self.as_of_now(db).await
    }

    /// Those of the first page.
    pub async fn first_ids(&self, db: Db<'_>) -> Result<Vec<i64>, Pause> {
        let sql = format!("SELECT id FROM INBOX WHERE MATCHES ORDER BY id LIMIT {PAGE_ROWS}");
        let rows = self.query(db, &sql, &0).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// The next page of rows whose ids follow `after`, oldest first.
    pub async fn list(&self, db: Db<'_>, after: i64) -> Result<Vec<Listed>, Pause> {
        let of_entity = match migrate::current_version(db).await? {
            ..2 => "NULL AS entity_name, NULL::bigint AS sequence, NULL::bigint AS event_time",
            _ => "entity_name, sequence, event_time",
        };
        let sql = format!(
            "SELECT {LISTED}, {of_entity} FROM INBOX WHERE MATCHES AND id > $15 ORDER BY id LIMIT {PAGE_ROWS}"
        );
        self.query(db, &sql, &after)
            .await?
            .iter()
            .map(listed)
            .collect()
    }

    /// The same, with their records. `None` for a row whose topic the pipeline no longer reads.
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

    /// The commonest first.
    pub async fn causes(&self, db: Db<'_>) -> Result<Vec<Cause>, Pause> {
        let sql = "SELECT causes.*, (SELECT message FROM INBOX WHERE id = example) FROM (
                       SELECT count(*), state, reason, handler, subject, min(received_at), min(id) AS example, sqlstate
                       FROM INBOX WHERE MATCHES GROUP BY state, reason, handler, subject, sqlstate
                   ) AS causes ORDER BY 1 DESC, example";
        let cause = |row: &Row| {
            Ok(Cause {
                events: row.try_get(0)?,
                state: row.try_get(1)?,
                reason: row.try_get(2)?,
                handler: row.try_get(3)?,
                subject: row.try_get(4)?,
                oldest: row.try_get(5)?,
                example_id: row.try_get(6)?,
                sqlstate: row.try_get(7)?,
                example_message: row.try_get(8)?,
            })
        };
        self.query(db, sql, &0).await?.iter().map(cause).collect()
    }
}

pub(super) fn listed(row: &Row) -> Result<Listed, Pause> {
    let offset = StoredOffset(row.try_get("offset")?);
    Ok(Listed {
        id: row.try_get("id")?,
        state: row.try_get("state")?,
        reason: row.try_get("reason")?,
        message: row.try_get("message")?,
        handler: row.try_get("handler")?,
        sqlstate: row.try_get("sqlstate")?,
        subject: row.try_get("subject")?,
        event_id: row.try_get("event_id")?,
        event_type: row.try_get("event_type")?,
        tenant: row.try_get("tenant")?,
        entity: row.try_get("entity_name")?,
        sequence: row.try_get("sequence")?,
        event_micros: row.try_get("event_time")?,
        source: row.try_get("source")?,
        topic: row.try_get("topic")?,
        partition: row.try_get("partition")?,
        offset: offset.offset(),
        element: offset.element(),
        received_at: row.try_get("received_at")?,
        attempts: row.try_get("attempts")?,
        next_attempt_at: row.try_get("next_attempt_at")?,
        changed_by: row.try_get("changed_by")?,
        changed_at: row.try_get("changed_at")?,
    })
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

/// The bytes of one row, for a person to read.
pub struct Contents {
    pub key: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    pub payload: Option<Vec<u8>>,
    pub original_payload: Option<Vec<u8>>,
}

pub async fn contents(db: Db<'_>, id: i64) -> Result<Contents, Pause> {
    let row = db
        .query_one(
            &format!(
                "SELECT key, headers, payload, original_payload FROM {}.inbox WHERE id = $1",
                db.schema
            ),
            &[&id],
        )
        .await?;
    Ok(Contents {
        key: row.try_get(0)?,
        headers: unpack_headers(row.try_get(1)?),
        payload: row.try_get(2)?,
        original_payload: row.try_get(3)?,
    })
}

/// Whether a stream's first row waits, and its message.
pub async fn first_of(db: Db<'_>, stream: i64) -> Result<(bool, String), Pause> {
    let sql = format!(
        "SELECT state = 'waiting', message FROM {}.inbox WHERE stream = $1 ORDER BY id LIMIT 1",
        db.schema
    );
    let row = db.query_one(&sql, &[&stream]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

/// Those of the offsets that have a row, each with its state.
pub async fn holding(
    db: Db<'_>,
    stream: i64,
    offsets: Vec<i64>,
) -> Result<BTreeMap<i64, Option<InboxState>>, Pause> {
    let sql = format!(
        r#"SELECT "offset", state FROM {}.inbox WHERE stream = $1 AND detached = 0 AND "offset" = ANY ($2)"#,
        db.schema
    );
    db.query(&sql, &[&stream, &offsets])
        .await?
        .iter()
        .map(|row| Ok((row.try_get(0)?, InboxState::named(row.try_get(1)?))))
        .collect()
}

/// For each state that is open, even when there are none.
pub async fn depths(db: Db<'_>) -> Result<Vec<Depth>, Pause> {
    let sql = format!(
        "SELECT count(*), coalesce(extract(epoch FROM now() - min(received_at)), 0)::float8
         FROM {}.inbox WHERE pipeline = $1 AND state = $2",
        db.schema
    );
    let mut depths = Vec::new();
    for state in [InboxState::Waiting, InboxState::Dead, InboxState::Accepted].map(InboxState::name)
    {
        let row = db.query_one(&sql, &[&db.pipeline, &state]).await?;
        depths.push(Depth {
            state,
            events: row.try_get(0)?,
            oldest_seconds: row.try_get(1)?,
        });
    }
    Ok(depths)
}
