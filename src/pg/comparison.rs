//! Finds the rows in which a table and its copy differ, and makes the table equal to the copy.
//!
//! The first comparison reads both whole. A later one joins only the rows that differed or have been
//! written since, which it knows by their `xmin`. A sum of the keys' hashes shows any that was deleted.

use super::catalog::Column;
use super::{Db, quote};
use crate::model::pause::Pause;
use crate::model::value::Kind;

const ROWS_AT_ONCE: i64 = 2000;

/// Every name is SQL.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub table: String,
    pub copy: String,
    /// The table that holds the result.
    pub difference: String,
    /// Those that are compared. The key comes first.
    pub columns: Vec<Column>,
    pub key_width: usize,
    /// Otherwise the rows of a key, or with no key all rows, are compared as a bag.
    pub is_unique: bool,
    /// Conditions on a row `t` of the table that the copy lacks. If one holds, an event has removed it.
    pub removals: Vec<String>,
    /// Set if the copy began with the table's rows. Those that it still has from then say nothing.
    pub filled_in: Option<Moment>,
}

/// The id of a transaction.
#[derive(Clone, Copy, PartialEq)]
pub struct Moment(pub i64);

/// How one row differs.
pub struct Differing {
    pub number: i64,
    /// `changed`, `missing`, `removed` or `extra`.
    pub kind: String,
    /// The text of each compared column, for a row that is there.
    pub stored: Option<Vec<Option<String>>>,
    pub rebuilt: Option<Vec<Option<String>>>,
}

#[derive(Default)]
pub struct Counts {
    pub changed: i64,
    pub missing: i64,
    /// By an event.
    pub removed: i64,
    /// No event explains them.
    pub extra: i64,
    /// For each compared column, the changed rows in which it differs.
    pub by_column: Vec<i64>,
}

impl Moment {
    /// Whatever a later statement cannot see yet is written at or after this.
    pub async fn now(db: Db<'_>) -> Result<Self, Pause> {
        let sql = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint";
        Ok(Self(db.query_one(sql, &[]).await?.try_get(0)?))
    }

    /// SQL that is true of a row that was written at or after it.
    pub fn is_before_row(self) -> String {
        format!("age(xmin) <= (SELECT age('{}'::xid8::xid))", self.0)
    }

    /// SQL that is true of a row that this transaction wrote.
    pub fn wrote(self, xmin: &str) -> String {
        format!("{xmin} = '{}'::xid8::xid", self.0)
    }
}

fn list(count: usize, write: impl Fn(usize) -> String) -> String {
    (0..count).map(write).collect::<Vec<_>>().join(", ")
}

impl Pair {
    fn name(&self, column: usize) -> String {
        quote(&self.columns[column].name)
    }

    fn key(&self) -> String {
        list(self.key_width, |part| self.name(part))
    }

    fn stored_key(&self) -> String {
        list(self.key_width, |part| format!("c{part}"))
    }

    /// The rows of `table` under plain names, with what matches them to the other side's.
    fn side(&self, table: &str, filter: &str) -> String {
        let width = self.columns.len();
        let columns = list(width, |index| format!("{} AS c{index}", self.name(index)));
        let content = format!("ROW({})::text", list(width, |index| self.name(index)));
        let bag = match self.is_unique {
            true => String::new(),
            false => {
                format!(", {content} AS content, row_number() OVER (PARTITION BY {content}) AS nth")
            }
        };
        format!(
            "(SELECT tableoid AS of_table, ctid AS place, xmin AS writer, {columns}{bag} FROM {table} WHERE {filter})"
        )
    }

    fn select_difference(&self, filter: &str) -> String {
        let width = self.columns.len();
        let of = |side: &str, count| list(count, |index| format!("{side}.c{index}"));
        let texts = |side: &str| {
            let cells = list(width, |index| format!("{side}.c{index}::text"));
            format!("CASE WHEN {side}.place IS NOT NULL THEN ARRAY[{cells}] END")
        };
        let matches = match self.is_unique {
            true => format!(
                "({}) = ({})",
                of("t", self.key_width),
                of("c", self.key_width)
            ),
            false => "(t.content, t.nth) = (c.content, c.nth)".to_owned(),
        };
        let is_untouched = match self.filled_in {
            Some(moment) => moment.wrote("c.writer"),
            None => "false".to_owned(),
        };
        let key: String = (0..self.key_width)
            .map(|part| format!(", coalesce(t.c{part}, c.c{part}) AS c{part}"))
            .collect();
        // `*=` compares the stored bytes, and so needs no equality of the types.
        format!(
            "SELECT row_number() OVER () AS number, t.of_table, t.place, c.place AS copy_place, {} AS stored, {} AS rebuilt,
                    CASE WHEN t.place IS NULL AND {is_untouched} THEN 'forgotten' WHEN t.place IS NULL THEN 'missing'
                         WHEN c.place IS NULL THEN 'extra' ELSE 'changed' END AS kind {key}
             FROM {} AS t FULL JOIN {} AS c ON {matches}
             WHERE t.place IS NULL OR c.place IS NULL OR NOT ({is_untouched} OR ROW({})::record *= ROW({})::record)",
            texts("t"),
            texts("c"),
            self.side(&self.table, filter),
            self.side(&self.copy, filter),
            of("t", width),
            of("c", width),
        )
    }

    async fn store_difference(&self, db: Db<'_>, filter: &str) -> Result<(), Pause> {
        let difference = &self.difference;
        let sql = format!(
            "DROP TABLE IF EXISTS {difference}; CREATE UNLOGGED TABLE {difference} AS {}; ANALYZE {difference}",
            self.select_difference(filter)
        );
        Ok(db.client.batch_execute(&sql).await?)
    }

    /// `since` is from before the last comparison. Without it, both are read whole.
    pub async fn compare(&self, db: Db<'_>, since: Option<Moment>) -> Result<(), Pause> {
        let Some(since) = since.filter(|_| self.key_width > 0) else {
            return self.store_difference(db, "true").await;
        };
        let Self {
            table,
            copy,
            difference,
            ..
        } = self;
        let key = self.key();
        let is_recent = since.is_before_row();
        let suspects = format!("{difference}_keys");
        let sql = format!(
            "DROP TABLE IF EXISTS {suspects};
             CREATE UNLOGGED TABLE {suspects} AS SELECT {} FROM {difference}
             UNION SELECT {key} FROM {table} WHERE {is_recent} UNION SELECT {key} FROM {copy} WHERE {is_recent};
             ANALYZE {suspects}",
            self.stored_key()
        );
        db.client.batch_execute(&sql).await?;
        self.store_difference(db, &format!("({key}) IN (TABLE {suspects})"))
            .await
    }

    /// The same while neither can change, which makes the result exact.
    pub async fn settle(&self, db: Db<'_>, since: Option<Moment>) -> Result<(), Pause> {
        self.compare(db, since).await?;
        if since.is_some() && self.key_width > 0 && !self.accounts_for_all(db).await? {
            self.compare(db, None).await?;
        }
        let Self {
            table, difference, ..
        } = self;
        let mut sql = format!(
            "DELETE FROM {difference} WHERE kind = 'forgotten'; CREATE INDEX ON {difference} (number);"
        );
        for is_removed in &self.removals {
            sql += &format!(
                "UPDATE {difference} d SET kind = 'removed' FROM {table} t
                 WHERE d.kind = 'extra' AND (t.tableoid, t.ctid) = (d.of_table, d.place) AND {is_removed};"
            );
        }
        Ok(db.client.batch_execute(&sql).await?)
    }

    /// False if one side has lost a row that the comparison has not looked at.
    async fn accounts_for_all(&self, db: Db<'_>) -> Result<bool, Pause> {
        let hash = |name: &dyn Fn(usize) -> String| {
            let part = |part: usize| match self.columns[part].of_type.kind {
                Kind::Integer { .. } | Kind::Uuid | Kind::Text => name(part),
                // Not every type has a hash function.
                _ => format!("{}::text", name(part)),
            };
            format!("hash_record(ROW({}))::bigint", list(self.key_width, part))
        };
        let own = hash(&|part| self.name(part));
        let sql = format!(
            "SELECT (SELECT coalesce(sum({own}), 0) FROM {}) - (SELECT coalesce(sum({own}), 0) FROM {})
                  = (SELECT coalesce(sum({} * CASE kind WHEN 'changed' THEN 0 WHEN 'extra' THEN 1 ELSE -1 END), 0) FROM {})",
            self.table,
            self.copy,
            hash(&|part| format!("c{part}")),
            self.difference
        );
        Ok(db.query_one(&sql, &[]).await?.try_get(0)?)
    }

    pub async fn count(&self, db: Db<'_>) -> Result<Counts, Pause> {
        let by_column = list(self.columns.len(), |index| {
            let place = index + 1;
            format!(
                "count(*) FILTER (WHERE kind = 'changed' AND stored[{place}] IS DISTINCT FROM rebuilt[{place}])"
            )
        });
        let sql = format!(
            "SELECT count(*) FILTER (WHERE kind = 'changed'), count(*) FILTER (WHERE kind = 'missing'),
                    count(*) FILTER (WHERE kind = 'removed'), count(*) FILTER (WHERE kind = 'extra'), ARRAY[{by_column}] FROM {}",
            self.difference
        );
        let row = db.query_one(&sql, &[]).await?;
        Ok(Counts {
            changed: row.try_get(0)?,
            missing: row.try_get(1)?,
            removed: row.try_get(2)?,
            extra: row.try_get(3)?,
            by_column: row.try_get(4)?,
        })
    }

    /// A page of the rows whose numbers follow `after`.
    pub async fn rows(&self, db: Db<'_>, after: i64) -> Result<Vec<Differing>, Pause> {
        let choice = format!("WHERE number > {after} ORDER BY number LIMIT {ROWS_AT_ONCE}");
        self.select_rows(db, &format!("{} {choice}", self.difference))
            .await
    }

    /// The first few of each kind.
    pub async fn examples(&self, db: Db<'_>, each: usize) -> Result<Vec<Differing>, Pause> {
        let from = format!(
            "unnest(ARRAY['changed', 'missing', 'removed', 'extra']) AS wanted,
             LATERAL (SELECT * FROM {} WHERE kind = wanted ORDER BY number LIMIT {each}) AS d",
            self.difference
        );
        self.select_rows(db, &from).await
    }

    async fn select_rows(&self, db: Db<'_>, from: &str) -> Result<Vec<Differing>, Pause> {
        let read = |row: &tokio_postgres::Row| {
            Ok(Differing {
                number: row.try_get(0)?,
                kind: row.try_get(1)?,
                stored: row.try_get(2)?,
                rebuilt: row.try_get(3)?,
            })
        };
        let sql = format!("SELECT number, kind, stored, rebuilt FROM {from}");
        db.query(&sql, &[]).await?.iter().map(read).collect()
    }

    /// Finds the table's row `t` of the difference `d`. A trigger may have moved it, so the key is surer.
    fn is_its_row(&self) -> String {
        let by_place = "(t.tableoid, t.ctid) = (d.of_table, d.place)";
        if !self.is_unique {
            return by_place.to_owned();
        }
        format!(
            "({}) = ({})",
            list(self.key_width, |part| format!("t.{}", self.name(part))),
            list(self.key_width, |part| format!("d.c{part}"))
        )
    }

    /// Deletes the rows that events have removed, and `with_extra` all that the copy lacks.
    pub async fn delete(&self, db: Db<'_>, with_extra: bool) -> Result<u64, Pause> {
        let sql = format!(
            "DELETE FROM {} t USING {} d WHERE (d.kind = 'removed' OR d.kind = 'extra' AND {with_extra}) AND {}",
            self.table,
            self.difference,
            self.is_its_row()
        );
        Ok(db.execute(&sql, &[]).await?)
    }

    /// Updates the changed rows, and inserts the missing ones. Returns how many it has written.
    pub async fn write(&self, db: Db<'_>) -> Result<u64, Pause> {
        let Self {
            table,
            copy,
            difference,
            ..
        } = self;
        let width = self.columns.len();
        let rebuilt = format!("{difference} d JOIN {copy} c ON c.ctid = d.copy_place");
        let assignments: Vec<String> = (0..width)
            .filter(|&index| !self.columns[index].is_fixed_identity)
            .map(|index| format!("{0} = c.{0}", self.name(index)))
            .collect();
        let mut written = 0;
        if !assignments.is_empty() {
            let update = format!(
                "UPDATE {table} t SET {} FROM {rebuilt} WHERE d.kind = 'changed' AND {}",
                assignments.join(", "),
                self.is_its_row()
            );
            written += db.execute(&update, &[]).await?;
        }
        let insert = format!(
            "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {rebuilt} WHERE d.kind = 'missing' ORDER BY d.copy_place",
            list(width, |index| self.name(index)),
            list(width, |index| format!("c.{}", self.name(index))),
        );
        Ok(written + db.execute(&insert, &[]).await?)
    }
}
