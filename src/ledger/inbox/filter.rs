//! Chooses rows of the inbox.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use uuid::Uuid;

use crate::ledger::migrate;
use crate::model::outcome::InboxState;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

/// A page of records ends at whichever of these it reaches first.
pub const PAGE_ROWS: i64 = 2000;
pub(super) const PAGE_BYTES: i64 = 8 << 20;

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
}
