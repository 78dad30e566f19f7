//! Finds the waiting events whose missing row has come, whoever wrote it.

use crate::model::pause::Pause;
use crate::pg::Db;

/// Bounds the ids that one look returns.
const MOST_WOKEN: usize = 20_000;

/// What some events wait for: a foreign key's parent, or the row of a handler's `update`.
pub struct Wait {
    handler: Option<String>,
    constraint: Option<String>,
}

/// Where the awaited rows would be. Names and types are SQL.
pub struct Target {
    pub table: String,
    /// In the order of an awaited key: each column, with the cast of its text.
    pub columns: Vec<(String, String)>,
}

impl Wait {
    /// Set if it is for the row of an `update`.
    pub fn updating_handler(&self) -> Option<&str> {
        self.handler
            .as_deref()
            .filter(|_| self.constraint.is_none())
    }

    /// The parents of each foreign key that has its name.
    pub async fn parents(&self, db: Db<'_>) -> Result<Vec<Target>, Pause> {
        let sql = "SELECT DISTINCT confrelid::regclass::text, array_agg(quote_ident(attname) ORDER BY place),
                          array_agg('::' || format_type(atttypid, -1) ORDER BY place)
                   FROM pg_constraint k, unnest(confkey) WITH ORDINALITY AS c (number, place), pg_attribute
                   WHERE conname = $1::name AND contype = 'f' AND (attrelid, attnum) = (confrelid, number)
                   GROUP BY k.oid, confrelid";
        let target = |row: &tokio_postgres::Row| {
            let names: Vec<String> = row.try_get(1)?;
            let casts: Vec<String> = row.try_get(2)?;
            Ok(Target {
                table: row.try_get(0)?,
                columns: names.into_iter().zip(casts).collect(),
            })
        };
        db.query(sql, &[&self.constraint])
            .await?
            .iter()
            .map(target)
            .collect()
    }

    /// The ids of its events whose row is in `target`, oldest first.
    pub async fn ended_by(&self, db: Db<'_>, target: &Target) -> Result<Vec<i64>, Pause> {
        let part = |((column, cast), place)| format!("t.{column} = i.awaited[{place}]{cast}");
        let columns = target.columns.iter().map(|(column, cast)| (column, cast));
        let is_awaited: Vec<String> = columns.zip(1..).map(part).collect();
        // The offset keeps the keys of other waits, which have other types, from the casts.
        let sql = format!(
            "SELECT id FROM (
                 SELECT id, awaited FROM {}.inbox
                 WHERE pipeline = $1 AND state = 'waiting' AND cardinality(awaited) = {}
                   AND handler IS NOT DISTINCT FROM $2 AND subject IS NOT DISTINCT FROM $3 OFFSET 0
             ) AS i
             WHERE EXISTS (SELECT FROM {} AS t WHERE {}) ORDER BY id LIMIT {MOST_WOKEN}",
            db.schema,
            target.columns.len(),
            target.table,
            is_awaited.join(" AND ")
        );
        let rows = db
            .query(&sql, &[&db.pipeline, &self.handler, &self.constraint])
            .await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }
}

pub async fn waits(db: Db<'_>) -> Result<Vec<Wait>, Pause> {
    let sql = format!(
        "SELECT DISTINCT handler, subject FROM {}.inbox WHERE pipeline = $1 AND state = 'waiting' AND cardinality(awaited) > 0",
        db.schema
    );
    let wait = |row: &tokio_postgres::Row| {
        Ok(Wait {
            handler: row.try_get(0)?,
            constraint: row.try_get(1)?,
        })
    };
    db.query(&sql, &[&db.pipeline])
        .await?
        .iter()
        .map(wait)
        .collect()
}
