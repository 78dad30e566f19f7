//! Finds the waiting events whose missing row has come, whoever wrote it.

use crate::model::pause::Pause;
use crate::pg::Db;

/// Bounds the ids that one look returns.
const MOST_WOKEN: usize = 20_000;

/// What some events wait for: a foreign key's parent, a lookup's row, or the row of a handler's `update`.
pub struct Wait {
    pub handler: Option<String>,
    /// The name of the foreign key, or of the value that is looked up.
    pub subject: Option<String>,
}

/// Tells whether an awaited row has come.
pub struct Target {
    /// How many texts an awaited key has.
    pub width: usize,
    /// SQL that reads them from the array `awaited` of the relation `name`.
    pub condition: String,
    pub name: &'static str,
}

impl Target {
    /// For a row with these columns, each with the cast of its text. Names and types are SQL.
    pub fn row(table: &str, columns: impl ExactSizeIterator<Item = (String, String)>) -> Self {
        let width = columns.len();
        let part = |((column, cast), place)| format!("t.{column} = i.awaited[{place}]{cast}");
        let is_awaited: Vec<String> = columns.zip(1..).map(part).collect();
        Self {
            width,
            condition: format!(
                "EXISTS (SELECT FROM {table} AS t WHERE {})",
                is_awaited.join(" AND ")
            ),
            name: "i",
        }
    }
}

impl Wait {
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
            Ok(Target::row(row.try_get(0)?, names.into_iter().zip(casts)))
        };
        db.query(sql, &[&self.subject])
            .await?
            .iter()
            .map(target)
            .collect()
    }

    /// The ids of its events whose row is in `target`, oldest first.
    pub async fn ended_by(&self, db: Db<'_>, target: &Target) -> Result<Vec<i64>, Pause> {
        let Target {
            width,
            condition,
            name,
        } = target;
        // The offset keeps the keys of other waits, which have other types, from the casts.
        let sql = format!(
            "SELECT id FROM (
                 SELECT id, awaited FROM {}.inbox
                 WHERE pipeline = $1 AND state = 'waiting' AND cardinality(awaited) = {width}
                   AND handler IS NOT DISTINCT FROM $2 AND subject IS NOT DISTINCT FROM $3 OFFSET 0
             ) AS {name}
             WHERE {condition} ORDER BY id LIMIT {MOST_WOKEN}",
            db.schema
        );
        let rows = db
            .query(&sql, &[&db.pipeline, &self.handler, &self.subject])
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
            subject: row.try_get(1)?,
        })
    };
    db.query(&sql, &[&db.pipeline])
        .await?
        .iter()
        .map(wait)
        .collect()
}
