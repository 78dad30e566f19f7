//! What the catalog says about a user's table.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::constraints;
pub use super::constraints::Constraint;
use super::interference::{self, Interference};
use super::links::{self, FAMILY, Links};
use super::{Db, quote, triggers, types};
use crate::model::pause::Pause;
use crate::model::value::PgType;

/// The comment on a rebuild's copy of a table, before the name of the original.
pub const COPY_OF: &str = "Counterfoil's copy of ";

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// Qualified and quoted.
    pub name: String,
    /// What the ledger's keys are made from: its name, or for a rebuild's copy that of the original.
    pub ledger_name: String,
    /// False for a view or a foreign table.
    pub is_plain: bool,
    pub columns: Vec<Column>,
    pub indexes: Vec<UniqueIndex>,
    /// With the expressions of its indexes that can fail.
    pub constraints: Vec<Constraint>,
    /// Those whose values an index refuses if they are too long.
    pub indexed_columns: Vec<String>,
    pub has_row_security: bool,
    /// The user's own, not those behind foreign keys.
    pub has_triggers: bool,
    pub interference: Interference,
    pub links: Links,
    /// The oid of the table, or of the top of its partition tree.
    pub root: u32,
    /// The roots that its foreign keys lead to, through any number of tables.
    pub referenced: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub of_type: PgType,
    pub not_null: bool,
    /// Also true if a trigger may fill it.
    pub has_default: bool,
    /// As SQL.
    pub default: Option<String>,
    pub is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`: an insert can give it a value, and an update cannot.
    pub is_fixed_identity: bool,
    pub collation: Option<Collation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Collation {
    /// Qualified and quoted.
    pub name: String,
    /// Whether only equal bytes are equal.
    pub is_deterministic: bool,
}

/// A unique index or an exclusion constraint.
#[derive(Clone, Debug, PartialEq)]
pub struct UniqueIndex {
    pub columns: Vec<String>,
    pub is_unique: bool,
    pub is_primary: bool,
    /// Whether it has an expression or a predicate.
    pub is_computed: bool,
    /// Whether `ON CONFLICT (columns)` can use it.
    pub can_arbitrate: bool,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Empty if it has none that `ON CONFLICT` can use.
    pub fn primary_key(&self) -> &[String] {
        let primary = self
            .indexes
            .iter()
            .find(|index| index.is_primary && index.can_arbitrate);
        primary.map_or(&[], |index| &index.columns)
    }

    /// Whether a write to one of the two can be seen through the other, or be refused because of it.
    pub fn is_related_to(&self, other: &Self) -> bool {
        self.root == other.root
            || self.referenced.contains(&other.root)
            || other.referenced.contains(&self.root)
            || self.links.inherits && other.links.inherits
    }

    /// Postgres checks the row to insert before it finds the conflict. So that row needs the stored
    /// value of such a column, although the write leaves it alone.
    pub fn checks_on_insert(&self, column: &Column) -> bool {
        let mut checks = self
            .constraints
            .iter()
            .filter(|constraint| !constraint.is_foreign_key);
        let is_in_check = checks.any(|constraint| constraint.columns.contains(&column.name));
        if column.has_default {
            column.default.is_some() && is_in_check
        } else {
            column.not_null || is_in_check
        }
    }

    /// The columns that an insert must feed.
    pub fn required_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns
            .iter()
            .filter(|column| column.not_null && !column.has_default)
    }
}

/// Finds `name` as SQL would, or else as it is spelt, so `Leave.Balance` needs no quotes.
pub async fn table(db: Db<'_>, name: &str) -> Result<Option<Table>, Pause> {
    let as_spelt = name.split('.').map(quote).collect::<Vec<_>>().join(".");
    for spelling in [name, &as_spelt] {
        if let Ok(row) = db
            .tolerate(
                db.query_one("SELECT to_regclass($1)::oid", &[&spelling])
                    .await,
            )
            .await?
            && let Some(oid) = row.try_get(0)?
        {
            return describe(db, oid).await.map(Some);
        }
    }
    Ok(None)
}

/// By their bare names; `None` if there is no such schema.
pub async fn tables_in(db: Db<'_>, schema: &str) -> Result<Option<BTreeMap<String, Table>>, Pause> {
    let sql = "SELECT c.oid, relname::text FROM pg_namespace n
               LEFT JOIN pg_class c ON relnamespace = n.oid AND relkind IN ('r', 'p') AND NOT relispartition WHERE nspname = $1";
    let rows = db.query(sql, &[&schema]).await?;
    let mut tables = BTreeMap::new();
    for row in &rows {
        if let Some(oid) = row.try_get(0)? {
            tables.insert(row.try_get(1)?, describe(db, oid).await?);
        }
    }
    Ok((!rows.is_empty()).then_some(tables))
}

/// The schema and the bare name that a new table called so would have. `None` if it is no name.
pub async fn split_name(db: Db<'_>, name: &str) -> Result<Option<(String, String)>, Pause> {
    let sql = "SELECT parse_ident($1), current_schema()::text";
    let Ok(row) = db.tolerate(db.query_one(sql, &[&name]).await).await? else {
        return Ok(None);
    };
    let parts: Vec<String> = row.try_get(0)?;
    let usual: Option<String> = row.try_get(1)?;
    Ok(match &parts[..] {
        [table] => usual.map(|schema| (schema, table.clone())),
        [schema, table] => Some((schema.clone(), table.clone())),
        _ => None,
    })
}

pub async fn has_schema(db: Db<'_>, schema: &str) -> Result<bool, Pause> {
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)";
    Ok(db.query_one(sql, &[&schema]).await?.try_get(0)?)
}

pub async fn count_tables(db: Db<'_>, schema: &str) -> Result<i64, Pause> {
    let sql = "SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE nspname = $1 AND relkind IN ('r', 'p') AND NOT relispartition";
    Ok(db.query_one(sql, &[&schema]).await?.try_get(0)?)
}

/// The user's tables, each with and without its schema, to suggest one for a wrong name.
pub async fn table_names(db: Db<'_>) -> Result<Vec<String>, Pause> {
    let sql = "SELECT DISTINCT unnest(ARRAY[oid::regclass::text, format('%s.%I', relnamespace::regnamespace, relname)]) FROM pg_class
               WHERE relkind IN ('r', 'p') AND NOT relispartition
                 AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', quote_ident((parse_ident($1))[1]))";
    db.query(sql, &[&db.schema])
        .await?
        .iter()
        .map(|row| Ok(row.try_get(0)?))
        .collect()
}

/// The statements that check deferred constraints now and then put each back as it was declared;
/// `None` if no constraint in the database waits for the commit.
pub async fn deferred_check(db: Db<'_>) -> Result<Option<String>, Pause> {
    let sql = "SELECT string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ', ') FILTER (WHERE NOT condeferred)
               FROM pg_constraint
               WHERE condeferrable AND (condeferred OR has_schema_privilege(connamespace, 'USAGE') AND NOT pg_is_other_temp_schema(connamespace))
               HAVING bool_or(condeferred)";
    let Some(row) = db.query(sql, &[]).await?.pop() else {
        return Ok(None);
    };
    let restore = row
        .try_get::<_, Option<&str>>(0)?
        .map(|names| format!("; SET CONSTRAINTS {names} IMMEDIATE"));
    Ok(Some(format!(
        "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED{}",
        restore.unwrap_or_default()
    )))
}

pub(super) async fn describe(db: Db<'_>, oid: u32) -> Result<Table, Pause> {
    let sql = format!(
        "WITH RECURSIVE referenced (oid) AS (
             SELECT confrelid FROM pg_constraint WHERE contype = 'f' AND conrelid IN {FAMILY}
             UNION SELECT k.confrelid FROM pg_constraint k JOIN referenced r ON r.oid = k.conrelid WHERE k.contype = 'f'
         )
         SELECT format('%s.%I', relnamespace::regnamespace, relname), relkind IN ('r', 'p'), relrowsecurity,
                coalesce(pg_partition_root(oid)::oid, oid),
                ARRAY(SELECT DISTINCT coalesce(pg_partition_root(oid)::oid, oid) FROM referenced ORDER BY 1),
                obj_description(oid, 'pg_class')
         FROM pg_class WHERE oid = $1"
    );
    let row = db.query_one(&sql, &[&oid]).await?;
    let triggers = triggers::of(db, oid).await?;
    let name: String = row.try_get(0)?;
    let comment: Option<&str> = row.try_get(5)?;
    let original = comment.and_then(|comment| comment.strip_prefix(COPY_OF));
    Ok(Table {
        ledger_name: original.unwrap_or(&name).to_owned(),
        name,
        is_plain: row.try_get(1)?,
        has_row_security: row.try_get(2)?,
        root: row.try_get(3)?,
        referenced: row.try_get(4)?,
        has_triggers: !triggers.is_empty(),
        interference: interference::of(db, oid, &triggers).await?,
        links: links::of(db, oid, &triggers).await?,
        columns: columns(db, oid).await?,
        indexes: indexes(db, oid).await?,
        constraints: constraints::of(db, oid).await?,
        indexed_columns: constraints::columns_of_limited_size(db, oid).await?,
    })
}

async fn columns(db: Db<'_>, oid: u32) -> Result<Vec<Column>, Pause> {
    let sql = "SELECT a.attname::text, a.atttypid, a.atttypmod, a.attnotnull OR t.typnotnull,
                      a.atthasdef OR a.attidentity <> '' OR t.typdefaultbin IS NOT NULL OR EXISTS (
                          -- 7 is the bits for ROW, BEFORE and INSERT.
                          SELECT FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
                          WHERE g.tgrelid = $1 AND g.tgtype & 7 = 7 AND g.tgenabled <> 'D'
                            AND strpos(lower(p.prosrc || encode(g.tgargs, 'escape')), lower(a.attname)) > 0
                      ), a.attgenerated <> '',
                      c.collnamespace::regnamespace || '.' || quote_ident(c.collname), c.collisdeterministic,
                      coalesce((SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = $1 AND adnum = a.attnum), t.typdefault),
                      a.attidentity = 'a'
               FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_collation c ON c.oid = a.attcollation
               WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
    let rows = db.query(sql, &[&oid]).await?;
    let wanted = rows
        .iter()
        .map(|row| Ok((row.try_get(1)?, row.try_get(2)?)))
        .collect::<Result<Vec<_>, Pause>>()?;
    let column = |(row, of_type): (&Row, PgType)| {
        let collation = row.try_get::<_, Option<String>>(6)?.zip(row.try_get(7)?);
        Ok(Column {
            name: row.try_get(0)?,
            of_type,
            not_null: row.try_get(3)?,
            has_default: row.try_get(4)?,
            is_generated: row.try_get(5)?,
            is_fixed_identity: row.try_get(9)?,
            default: row.try_get(8)?,
            collation: collation.map(|(name, is_deterministic)| Collation {
                name,
                is_deterministic,
            }),
        })
    };
    rows.iter()
        .zip(types::resolve(db, &wanted).await?)
        .map(column)
        .collect()
}

async fn indexes(db: Db<'_>, oid: u32) -> Result<Vec<UniqueIndex>, Pause> {
    let sql = format!(
        "SELECT DISTINCT
                ARRAY(SELECT attname::text FROM pg_attribute
                      WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]) ORDER BY 1),
                indisunique AND NOT indisexclusion, indexprs IS NOT NULL OR indpred IS NOT NULL,
                indrelid = $1 AND indisvalid AND indimmediate, indisprimary
         FROM pg_index WHERE indrelid IN {FAMILY} AND (indisunique OR indisexclusion) ORDER BY 1, 2, 3, 4, 5"
    );
    let index = |row: &Row| {
        let is_unique: bool = row.try_get(1)?;
        let is_computed: bool = row.try_get(2)?;
        let is_usable: bool = row.try_get(3)?;
        Ok(UniqueIndex {
            columns: row.try_get(0)?,
            is_unique,
            is_primary: row.try_get(4)?,
            is_computed,
            can_arbitrate: is_unique && !is_computed && is_usable,
        })
    };
    db.query(&sql, &[&oid]).await?.iter().map(index).collect()
}

/// The columns of the constraints and indexes of that name, on any table.
pub async fn columns_of_constraint(db: Db<'_>, name: &str) -> Result<Vec<String>, Pause> {
    let sql = "SELECT ARRAY(
        SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey) WHERE conname = $1::name
        UNION SELECT attname::text FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relname = $1::name AND relkind = 'i')";
    Ok(db.query_one(sql, &[&name]).await?.try_get(0)?)
}
