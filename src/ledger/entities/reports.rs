//! Reads which entities are held, for people and for the metrics.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use super::line::Wait;
use crate::config::{Pipeline, Sequence};
use crate::ledger::inbox::holding_failure;
use crate::ledger::migrate;
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

/// How many entities a summary names.
const EXAMPLES: usize = 20;

#[derive(Default, Serialize, Clone, ToSchema)]
#[schema(as = HeldCounts)]
pub struct Counts {
    pub held_events: i64,
    pub held_entities: i64,
    /// Those that have lacked a number for longer than `overdue_after`.
    pub overdue_entities: i64,
}

/// An entity that has held events.
#[derive(Clone, Serialize, ToSchema)]
pub struct HeldEntity {
    #[serde(skip)]
    pub key: Key,
    pub entity: String,
    pub tenant: Option<String>,
    pub source: String,
    pub held_events: i64,
    pub waits_for: Wait,
    /// The number that is due.
    pub sequence: Option<i64>,
    /// The last of the numbers that are missing from that one on.
    pub missing_to: Option<i64>,
    /// The id of the failure in front.
    pub failure: Option<i64>,
    pub since: Timestamp,
    pub overdue: bool,
}

pub enum Which<'a> {
    /// The one with the most held events, then those that have waited longest.
    Examples,
    Overdue,
    Named(&'a [Key]),
}

impl HeldEntity {
    pub fn name(&self) -> String {
        match &self.tenant {
            Some(tenant) => format!("{} of the tenant {tenant}", self.entity),
            None => self.entity.clone(),
        }
    }

    /// Completes "waits for".
    pub fn cause(&self) -> String {
        match (
            self.waits_for,
            self.failure,
            self.sequence.zip(self.missing_to),
        ) {
            (Wait::Failure, Some(id), _) => format!("the repair of failure {id}"),
            (Wait::Number, _, Some((first, last))) if last > first => {
                format!("numbers {first} to {last}")
            }
            (Wait::Number, _, Some((number, _))) => format!("number {number}"),
            _ => "a replica to apply them".to_owned(),
        }
    }
}

impl fmt::Display for HeldEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let overdue = if self.overdue { ", overdue" } else { "" };
        write!(
            f,
            "{}: {} held, waiting for {} since {:.0}{overdue}",
            self.name(),
            self.held_events,
            self.cause(),
            self.since
        )
    }
}

/// Runs `sql`, in which `waiting` is the pipeline's entities that have held events, and `$5` is `keys`.
/// A ledger of the first format has none.
async fn query(
    db: Db<'_>,
    pipeline: &Pipeline,
    sql: &str,
    keys: &[Key],
) -> Result<Vec<Row>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(Vec::new());
    }
    let sql = format!(
        "WITH waiting AS NOT MATERIALIZED (
             SELECT *, waits_for = 'number' AND since < now() - coalesce($3[array_position($2, scope)], $4) * interval '1 millisecond' AS overdue
             FROM {}.entity WHERE owner = $1 AND waits_for IS NOT NULL
         ) {sql}",
        db.schema
    );
    let millis = |sequence: Sequence| sequence.overdue_after.as_millis() as i64;
    let sources = pipeline.sources.iter();
    let (scopes, patience): (Vec<&str>, Vec<i64>) = sources
        .map(|source| (&*source.event.scope, millis(source.sequence)))
        .unzip();
    let keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    let params: &[&dyn Param] = &[
        &db.owner(),
        &scopes,
        &patience,
        &millis(Sequence::DEFAULT),
        &keys,
    ];
    Ok(db.query(&sql, params).await?)
}

pub async fn counts(db: Db<'_>, pipeline: &Pipeline) -> Result<Counts, Pause> {
    let sql = "SELECT coalesce(sum(held), 0)::bigint, count(*), count(*) FILTER (WHERE overdue) FROM waiting";
    let Some(row) = query(db, pipeline, sql, &[]).await?.pop() else {
        return Ok(Counts::default());
    };
    Ok(Counts {
        held_events: row.try_get(0)?,
        held_entities: row.try_get(1)?,
        overdue_entities: row.try_get(2)?,
    })
}

pub async fn held(
    db: Db<'_>,
    pipeline: &Pipeline,
    which: Which<'_>,
) -> Result<Vec<HeldEntity>, Pause> {
    let (chosen, keys) = match which {
        Which::Examples => {
            let largest = "SELECT * FROM waiting ORDER BY held DESC, since LIMIT 1";
            let oldest = format!(
                "SELECT * FROM waiting ORDER BY overdue DESC, since LIMIT {}",
                EXAMPLES - 1
            );
            (format!("({largest}) UNION ({oldest})"), &[][..])
        }
        Which::Overdue => ("SELECT * FROM waiting WHERE overdue".to_owned(), &[][..]),
        Which::Named(keys) => (
            "SELECT * FROM waiting WHERE key = ANY ($5)".to_owned(),
            keys,
        ),
    };
    // A number that has a failure, or is used up, is not missing.
    let sql = format!(
        "SELECT e.key, coalesce(h.entity_name, ''), h.tenant, h.source, e.held, e.waits_for, e.next,
                CASE WHEN e.waits_for = 'number' THEN least(
                    h.turn, f.turn, (SELECT min(first::bigint) FROM jsonb_object_keys(e.numbers -> 'used_ahead') AS first)
                ) - 1 END,
                CASE WHEN e.waits_for = 'failure' THEN f.id END, e.since, e.overdue
         FROM ({chosen}) AS e, LATERAL (
             SELECT entity_name, tenant, source, turn FROM {0}.inbox WHERE entity = e.key AND turn >= e.front AND state = 'held' ORDER BY turn, id LIMIT 1
         ) AS h LEFT JOIN LATERAL (
             SELECT id, turn FROM {0}.inbox WHERE entity = e.key AND turn BETWEEN coalesce(e.next, e.front) AND h.turn AND {1} ORDER BY turn, id LIMIT 1
         ) AS f ON true
         ORDER BY e.overdue DESC, e.since, e.key",
        db.schema,
        holding_failure("e.next IS NOT NULL")
    );
    query(db, pipeline, &sql, keys)
        .await?
        .iter()
        .map(read_held)
        .collect()
}

fn read_held(row: &Row) -> Result<HeldEntity, Pause> {
    Ok(HeldEntity {
        key: row.try_get::<_, Uuid>(0)?.into(),
        entity: row.try_get(1)?,
        tenant: row.try_get(2)?,
        source: row.try_get(3)?,
        held_events: row.try_get(4)?,
        waits_for: Wait::named(row.try_get(5)?).unwrap_or(Wait::Release),
        sequence: row.try_get(6)?,
        missing_to: row.try_get(7)?,
        failure: row.try_get(8)?,
        since: row.try_get(9)?,
        overdue: row.try_get(10)?,
    })
}
