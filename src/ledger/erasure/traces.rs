//! Counts and removes what is known to be an entity's.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;

use super::repeats::{payload_key, remember};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::entities::{self, Locked};
use crate::ledger::inbox::Filter;
use crate::ledger::locks::{self, Mode};
use crate::ledger::outbox;
use crate::ledger::{queue, timeline};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::value::parse_uuid;
use crate::pg::{Db, Param};

const DISCARDED_AT_ONCE: usize = 10_000;

/// An entity, with what a search has found to be its own.
#[derive(Default)]
pub struct Subject {
    /// One for each scope that may have it.
    pub keys: Vec<Key>,
    pub name: String,
    /// Whether a text that holds the name is surely about it.
    pub is_distinctive: bool,
    pub events: Vec<FoundEvent>,
    /// Rows that were its own until they were corrected.
    pub originals: Vec<i64>,
    pub messages: Vec<i64>,
}

/// A row of the inbox, and as much as can be read of it.
pub struct FoundEvent {
    pub id: i64,
    pub receipt: Option<Key>,
    pub numbered: Option<Numbered>,
}

pub struct Numbered {
    pub entity: Key,
    pub scope: String,
    pub first: i64,
    pub number: i64,
}

#[derive(Default, Serialize)]
pub struct Erased {
    /// Of its timeline.
    pub events: usize,
    /// Rows of the inbox.
    pub payloads: usize,
    /// Those of them that were yet to be applied, and now never will be.
    pub unapplied: usize,
    pub messages: usize,
    /// Those of them that were yet to be sent, and now never will be.
    pub unsent: usize,
    pub partial_rows: usize,
}

impl fmt::Display for Erased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} events of its timeline, {} stored events ({} not applied), {} messages ({} not sent) and {} partial rows",
            self.events,
            self.payloads,
            self.unapplied,
            self.messages,
            self.unsent,
            self.partial_rows
        )
    }
}

struct Traces {
    counts: Erased,
    rows: Vec<i64>,
    messages: Vec<i64>,
}

impl Subject {
    fn uuids(&self) -> Vec<Uuid> {
        self.keys.iter().map(|&key| key.into()).collect()
    }

    /// Changes nothing.
    pub async fn count(&self, db: Db<'_>) -> Result<Erased, Pause> {
        Ok(self.traces(db).await?.counts)
    }

    /// The numbers of the messages that its events have caused.
    pub async fn caused_messages(&self, db: Db<'_>) -> Result<Vec<i64>, Pause> {
        Ok(self.traces(db).await?.messages)
    }

    async fn traces(&self, db: Db<'_>) -> Result<Traces, Pause> {
        let schema = db.schema;
        let events = timeline::read(db, &self.keys).await?;
        let receipts: Vec<Uuid> = events.iter().map(|event| event.receipt.into()).collect();
        // Other sources may use the same ids for other events, unless they are UUIDs.
        let ids = events.iter().filter_map(|event| event.id.as_deref());
        let causes: Vec<&str> = ids.filter(|id| parse_uuid(id).is_some()).collect();
        let sql = format!(
            "SELECT number, EXISTS (SELECT FROM {schema}.unsent u WHERE u.number = m.number) OR coalesce(outcome IN ('refused', 'unknown'), false)
             FROM {schema}.message m WHERE number IN (
                 SELECT number FROM {schema}.message WHERE receipt_key = ANY ($1)
                 UNION SELECT number FROM unnest($2) AS cause JOIN {schema}.message ON causation = cause
                 UNION SELECT unnest($3)
             ) AND num_nonnulls(body, key, headers, correlation, causation) > 0"
        );
        let messages = numbers_and_flags(db, &sql, &[&receipts, &causes, &self.messages]).await?;

        let sql = format!(
            "SELECT id, state NOT IN ('discarded', 'resolved') FROM {schema}.inbox
             WHERE (entity = ANY ($1) OR id = ANY ($2)) AND num_nonnulls(payload, key, event_id, entity_name) > 0"
        );
        let found: Vec<i64> = self.events.iter().map(|event| event.id).collect();
        let rows = numbers_and_flags(db, &sql, &[&self.uuids(), &found]).await?;

        let sql =
            format!("SELECT FROM {schema}.partial_row WHERE pipeline = $1 AND entities <@ $2");
        let partial_rows = db.execute(&sql, &[&db.pipeline, &self.uuids()]).await?;
        let flagged = |all: &[(i64, bool)]| all.iter().filter(|(_, flag)| *flag).count();
        let counts = Erased {
            events: events.len(),
            payloads: rows.len() + self.originals.len(),
            unapplied: flagged(&rows),
            messages: messages.len(),
            unsent: flagged(&messages),
            partial_rows: partial_rows as usize,
        };
        let numbers = |all: Vec<(i64, bool)>| all.into_iter().map(|(number, _)| number).collect();
        Ok(Traces {
            counts,
            rows: numbers(rows),
            messages: numbers(messages),
        })
    }

    /// Waits for the pipeline's open transactions, so that none adds to what has been looked at.
    pub async fn erase(&self, db: Db<'_>) -> Result<Erased, Pause> {
        locks::pipeline(db, Mode::Exclusive).await?;
        let Traces {
            counts,
            mut rows,
            messages,
        } = self.traces(db).await?;
        self.note_what_was_read(db).await?;
        rows.extend(self.erase_messages(db, &messages).await?);
        self.erase_rows(db, &rows).await?;
        self.erase_the_rest(db).await?;
        queue::forget_quotes(db).await?;
        for &key in &self.keys {
            let entity_key = Uuid::from(key).to_string();
            decisions::record(db, Decision::Erase { entity_key }).await?;
        }
        Ok(counts)
    }

    /// A webhook that has not been tried has no id and no number yet. Discarding it must use up both.
    async fn note_what_was_read(&self, db: Db<'_>) -> Result<(), Pause> {
        let numbered = || {
            self.events
                .iter()
                .filter_map(|event| event.numbered.as_ref())
        };
        let mut locked = Locked::take(
            db,
            numbered().map(|own| (own.entity, &*own.scope)).collect(),
        )
        .await?;
        for own in numbered() {
            locked.line(own.entity).move_to(own.first);
        }
        locked.store(db, db.now().await?).await?;

        let sql = format!(
            "UPDATE {}.inbox i SET receipt_key = coalesce(receipt_key, f.receipt),
                    entity = CASE WHEN i.turn IS NULL THEN coalesce(f.entity, i.entity) ELSE i.entity END, turn = coalesce(i.turn, f.number)
             FROM unnest($1, $2, $3, $4) AS f (id, receipt, entity, number) WHERE i.id = f.id AND state NOT IN ('discarded', 'resolved')",
            db.schema
        );
        let events = || self.events.iter();
        let ids: Vec<i64> = events().map(|event| event.id).collect();
        let receipts: Vec<Option<Uuid>> = events()
            .map(|event| event.receipt.map(Uuid::from))
            .collect();
        let entities: Vec<Option<Uuid>> = events()
            .map(|event| Some(event.numbered.as_ref()?.entity.into()))
            .collect();
        let numbers: Vec<Option<i64>> = events()
            .map(|event| Some(event.numbered.as_ref()?.number))
            .collect();
        db.execute(&sql, &[&ids, &receipts, &entities, &numbers])
            .await?;
        Ok(())
    }

    /// Returns the inbox rows of those that could not be sent.
    async fn erase_messages(&self, db: Db<'_>, numbers: &Vec<i64>) -> Result<Vec<i64>, Pause> {
        let schema = db.schema;
        let sql = format!(
            "WITH withdrawn AS (DELETE FROM {schema}.unsent WHERE number = ANY ($1) RETURNING number)
             UPDATE {schema}.message SET body = NULL, key = NULL, headers = NULL, correlation = NULL, causation = NULL, tenant = nullif(tenant, $2),
                    record_key = NULL, record_headers = NULL, record_body = NULL,
                    outcome = CASE WHEN number IN (SELECT number FROM withdrawn) THEN 'erased' ELSE outcome END
             WHERE number = ANY ($1)"
        );
        db.execute(&sql, &[numbers, &self.name]).await?;
        // A later statement, to see a row that a relay has just added.
        let sql = format!(
            r#"SELECT ARRAY(SELECT i.id FROM {schema}.message m JOIN {schema}.inbox i ON (i.stream, i."offset") = (m.destination, m.number)
                            WHERE m.number = ANY ($1) AND i.partition = -1)"#
        );
        Ok(db.query_one(&sql, &[numbers]).await?.try_get(0)?)
    }

    async fn erase_rows(&self, db: Db<'_>, ids: &[i64]) -> Result<(), Pause> {
        let schema = db.schema;
        let mut hashes = self.keys.clone();
        let letters = outbox::dead_letters_of(db, ids).await?;
        let ids = [ids, &self.erase_messages(db, &letters).await?].concat();
        for some in ids.chunks(DISCARDED_AT_ONCE).map(<[i64]>::to_vec) {
            // A correction has given its event an id that the original lacked.
            let sql = format!(
                "SELECT coalesce(original_payload, payload) FROM {schema}.inbox
                 WHERE id = ANY ($1) AND (receipt_key IS NULL AND payload IS NOT NULL OR original_payload IS NOT NULL)"
            );
            for row in db.query(&sql, &[&some]).await? {
                hashes.push(payload_key(db, row.try_get(0)?));
            }
            let filter = Filter {
                with_closed: true,
                ids: some,
                ..Filter::default()
            };
            entities::discard(db, &filter).await?;
            let sql = format!(
                "UPDATE {schema}.inbox SET event_id = NULL, entity_name = NULL, event_time = NULL, tenant = nullif(tenant, $2) WHERE id = ANY ($1)"
            );
            db.execute(&sql, &[&filter.ids, &self.name]).await?;
        }
        let sql = format!("UPDATE {schema}.inbox SET original_payload = NULL WHERE id = ANY ($1)");
        db.execute(&sql, &[&self.originals]).await?;
        remember(db, &hashes).await
    }

    async fn erase_the_rest(&self, db: Db<'_>) -> Result<(), Pause> {
        let schema = db.schema;
        let keys = self.uuids();
        db.execute(
            &format!("DELETE FROM {schema}.timeline WHERE entity = ANY ($1)"),
            &[&keys],
        )
        .await?;
        // The ranks stay, so an older event cannot bring the values back.
        let sql = format!(
            "WITH gone AS (DELETE FROM {schema}.partial_row WHERE pipeline = $1 AND entities <@ $2 RETURNING key)
             UPDATE {schema}.guard SET rank = ARRAY[(rank[1]::jsonb - 'pending' - 'wanted')::text] WHERE key IN (SELECT key FROM gone)"
        );
        db.execute(&sql, &[&db.pipeline, &keys]).await?;
        // The query of an import may name it.
        let sql = format!(
            "UPDATE {schema}.decision SET
                 what = CASE kind WHEN 'import' THEN replace(what, details ->> 'query', '(erased)') ELSE 'skipped numbers of an erased entity' END,
                 details = details - 'entity' - 'tenant' - 'query'
             WHERE pipeline = $1 AND (kind = 'accept_sequence' AND (details ->> 'entity_key')::uuid = ANY ($2)
                                      OR kind = 'import' AND $4 AND strpos(details ->> 'query', $3) > 0)"
        );
        db.execute(
            &sql,
            &[&db.pipeline, &keys, &self.name, &self.is_distinctive],
        )
        .await?;
        Ok(())
    }
}

async fn numbers_and_flags(
    db: Db<'_>,
    sql: &str,
    params: &[&dyn Param],
) -> Result<Vec<(i64, bool)>, Pause> {
    let rows = db.query(sql, params).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}
