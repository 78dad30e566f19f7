//! Where a rebuild works: a ledger of its own, with a few more tables, beside the copies of the user's.
//!
//! Its tables are unlogged, so a crash of Postgres empties them all. The row in `workshop` shows that.

use super::migrate;
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::pg::comparison::Moment;

/// Holds the workshop's ledger, and is not quoted.
pub fn schema(job: i64) -> String {
    format!("counterfoil_job_{job}")
}

/// Holds the copies of the tables of one of the user's schemas.
pub fn schema_of_copies(job: i64, number: usize) -> String {
    format!("{}_{number}", schema(job))
}

pub(super) async fn remove(db: Db<'_>, job: i64) -> Result<(), Pause> {
    let sql = "SELECT format('DROP SCHEMA IF EXISTS %I CASCADE', nspname) FROM pg_namespace WHERE nspname ~ $1";
    let pattern = format!("^{}(_[0-9]+)?$", schema(job));
    for row in db.query(sql, &[&pattern]).await? {
        db.client.batch_execute(row.try_get(0)?).await?;
    }
    Ok(())
}

/// Every method takes a transaction of the real ledger.
pub struct Workshop {
    pub schema: String,
    /// The end of the journal when it was made.
    pub began_at: i64,
    /// How many erasures the pipeline had had by then.
    pub erasures: i64,
    /// Set if its tables began with the rows and the ranks of the real ones.
    pub filled_in: Option<Moment>,
}

impl Workshop {
    /// `None` if there is none, or a crash has emptied it.
    pub async fn find(db: Db<'_>, job: i64) -> Result<Option<Self>, Pause> {
        let schema = schema(job);
        let name = format!("{schema}.workshop");
        let exists = "SELECT WHERE to_regclass($1) IS NOT NULL";
        if db.execute(exists, &[&name]).await? == 0 {
            return Ok(None);
        }
        let Some(row) = db.query(&format!("TABLE {name}"), &[]).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(Self {
            schema,
            began_at: row.try_get(0)?,
            erasures: row.try_get(1)?,
            filled_in: row.try_get::<_, Option<i64>>(2)?.map(Moment),
        }))
    }

    /// Replaces any that the job has. The keys of its ledger are those that the real one would make.
    pub async fn create(db: Db<'_>, job: i64, began_at: i64, erasures: i64) -> Result<Self, Pause> {
        remove(db, job).await?;
        let schema = schema(job);
        let own = Db {
            schema: &schema,
            ..db
        };
        migrate::upgrade_if_behind(own).await?;
        let real = db.schema;
        let mut sql = format!(
            "DELETE FROM {schema}.salt; INSERT INTO {schema}.salt TABLE {real}.salt;
             INSERT INTO {schema}.marked_table TABLE {real}.marked_table;
             CREATE UNLOGGED TABLE {schema}.workshop AS
                 SELECT {began_at}::bigint AS began_at, {erasures}::bigint AS erasures, NULL::bigint AS filled_in;
             CREATE UNLOGGED TABLE {schema}.removal (remover integer, key text[]);
             CREATE UNLOGGED TABLE {schema}.mirrored (target integer, place integer, PRIMARY KEY (target, place));
             CREATE UNLOGGED TABLE {schema}.unsettled (key uuid);"
        );
        for table in [
            "receipt",
            "batch",
            "guard",
            "business_key",
            "partial_row",
            "inbox",
        ] {
            sql += &format!("ALTER TABLE {schema}.{table} SET UNLOGGED;");
        }
        db.client.batch_execute(&sql).await?;
        Ok(Self {
            schema,
            began_at,
            erasures,
            filled_in: None,
        })
    }

    /// Runs the statements that copy the user's rows, and copies the ranks, all as of one instant.
    pub async fn fill(&mut self, db: Db<'_>, statements: &[String]) -> Result<(), Pause> {
        let schema = &self.schema;
        let step = |(number, sql)| format!(", copy_{number} AS ({sql})");
        let copies: String = statements.iter().enumerate().map(step).collect();
        let sql = format!(
            "WITH ranks AS (INSERT INTO {schema}.guard SELECT * FROM {}.guard WHERE rank IS NOT NULL) {copies}
             UPDATE {schema}.workshop SET filled_in = pg_current_xact_id()::text::bigint RETURNING filled_in",
            db.schema
        );
        self.filled_in = Some(Moment(db.query_one(&sql, &[]).await?.try_get(0)?));
        Ok(())
    }

    /// Notes the keys whose rows events have removed. Each is the text of an array.
    pub async fn note_removals(&self, db: Db<'_>, keys: Vec<(i32, String)>) -> Result<(), Pause> {
        let sql = format!(
            "INSERT INTO {}.removal SELECT unnest($1), unnest($2)::text[]",
            self.schema
        );
        let (removers, keys): (Vec<i32>, Vec<String>) = keys.into_iter().unzip();
        db.execute(&sql, &[&removers, &keys]).await?;
        Ok(())
    }

    /// A query for the keys of one remover, given the cast of each part.
    pub fn removed_keys(&self, remover: usize, casts: &[String]) -> String {
        let part = |(cast, place)| format!("key[{place}]{cast}");
        let parts: Vec<String> = casts.iter().zip(1..).map(part).collect();
        // The offset keeps the keys of other removers, which have other types, from the casts.
        format!(
            "SELECT {} FROM (SELECT key FROM {}.removal WHERE remover = {remover} OFFSET 0) AS own",
            parts.join(", "),
            self.schema
        )
    }

    /// Notes the columns that a mirror's events have, each with its table.
    pub async fn note_mirrored(&self, db: Db<'_>, columns: Vec<(i32, i32)>) -> Result<(), Pause> {
        let sql = format!(
            "INSERT INTO {}.mirrored SELECT unnest($1), unnest($2) ON CONFLICT DO NOTHING",
            self.schema
        );
        let (targets, places): (Vec<i32>, Vec<i32>) = columns.into_iter().unzip();
        db.execute(&sql, &[&targets, &places]).await?;
        Ok(())
    }

    pub async fn mirrored(&self, db: Db<'_>) -> Result<Vec<(i32, i32)>, Pause> {
        let sql = format!("TABLE {}.mirrored", self.schema);
        let rows = db.query(&sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }

    /// The ranks `own` that the rebuild has written, and that differ from the real ledger's.
    fn differing_ranks(&self, db: Db<'_>) -> String {
        let is_copied = self
            .filled_in
            .map_or("false".to_owned(), |moment| moment.wrote("own.xmin"));
        format!(
            "{}.guard own LEFT JOIN {}.guard live USING (key) WHERE own.rank IS DISTINCT FROM live.rank AND NOT {is_copied}",
            self.schema, db.schema
        )
    }

    /// Notes the ranks and business keys that may differ. With `since`, it adds those written since.
    pub async fn compare_keys(&self, db: Db<'_>, since: Option<Moment>) -> Result<(), Pause> {
        let schema = &self.schema;
        let real = db.schema;
        let keys = match since.map(Moment::is_before_row) {
            Some(is_recent) => format!(
                "SELECT key FROM {schema}.guard WHERE {is_recent} UNION ALL SELECT key FROM {real}.guard WHERE {is_recent}
                 UNION ALL SELECT key FROM {schema}.business_key WHERE {is_recent}"
            ),
            None => format!(
                "SELECT key FROM {} UNION ALL
                 SELECT key FROM {schema}.business_key own WHERE NOT EXISTS (SELECT FROM {real}.business_key WHERE key = own.key)",
                self.differing_ranks(db)
            ),
        };
        let sql = format!("INSERT INTO {schema}.unsettled {keys}; ANALYZE {schema}.unsettled");
        Ok(db.client.batch_execute(&sql).await?)
    }

    /// Gives the real ledger the ranks, markers, business keys and partial rows of the rebuilt `tables`.
    pub async fn hand_over_keys(&self, db: Db<'_>, tables: Vec<&str>) -> Result<(), Pause> {
        let schema = &self.schema;
        let real = db.schema;
        let is_unsettled = format!("own.key IN (TABLE {schema}.unsettled)");
        let sql = format!(
            "INSERT INTO {real}.guard AS g SELECT own.* FROM {} AND {is_unsettled} ORDER BY key
             ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, as_of = greatest(g.as_of, excluded.as_of), rank = excluded.rank;
             INSERT INTO {real}.business_key SELECT * FROM {schema}.business_key own WHERE {is_unsettled} ON CONFLICT DO NOTHING;
             INSERT INTO {real}.partial_row TABLE {schema}.partial_row ON CONFLICT DO NOTHING",
            self.differing_ranks(db)
        );
        db.client.batch_execute(&sql).await?;
        if self.filled_in.is_some() {
            return Ok(());
        }
        let sql = format!(
            "WITH gone AS (
                 DELETE FROM {real}.partial_row p WHERE pipeline = $1 AND name = ANY ($2)
                   AND NOT EXISTS (SELECT FROM {schema}.partial_row WHERE key = p.key) RETURNING key
             ) UPDATE {real}.guard g SET rank = NULL FROM gone
             WHERE g.key = gone.key AND NOT EXISTS (SELECT FROM {schema}.guard WHERE key = g.key)"
        );
        db.execute(&sql, &[&db.pipeline, &tables]).await?;
        Ok(())
    }
}
