//! Empty copies of a user's tables, which behave alike and change nothing outside themselves.

use super::catalog::{COPY_OF, Table};
use super::{Db, quote};
use crate::model::pause::Pause;

/// The parts of a table's name, not quoted.
pub struct Name {
    pub schema: String,
    pub table: String,
    /// Whether the search path finds it.
    pub is_visible: bool,
}

/// A foreign key through which a delete changes other rows.
pub struct Cascade {
    /// Roots, as in `Table`.
    pub child: u32,
    pub parent: u32,
    pub child_name: String,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// From `ON DELETE` to the end of its definition.
    pub clauses: String,
}

pub async fn name_of(db: Db<'_>, table: &Table) -> Result<Name, Pause> {
    let sql = "SELECT nspname::text, relname::text, pg_table_is_visible(c.oid)
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::regclass";
    let row = db.query_one(sql, &[&table.name]).await?;
    Ok(Name {
        schema: row.try_get(0)?,
        table: row.try_get(1)?,
        is_visible: row.try_get(2)?,
    })
}

/// Those from or to any of these roots.
pub async fn cascades(db: Db<'_>, roots: Vec<u32>) -> Result<Vec<Cascade>, Pause> {
    let names = |relation: &str, numbers: &str| {
        format!(
            "ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS c (attnum, place)
                   JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({relation}, c.attnum) ORDER BY place)"
        )
    };
    let sql = format!(
        "SELECT child, parent, conrelid::regclass::text, {}, {}, substring(pg_get_constraintdef(k.oid) FROM 'ON DELETE .*')
         FROM pg_constraint k, LATERAL (
             SELECT coalesce(pg_partition_root(conrelid)::oid, conrelid), coalesce(pg_partition_root(confrelid)::oid, confrelid)
         ) AS roots (child, parent)
         WHERE contype = 'f' AND conparentid = 0 AND confdeltype NOT IN ('a', 'r') AND ARRAY[child, parent] && $1",
        names("conrelid", "conkey"),
        names("confrelid", "confkey"),
    );
    let read = |row: &tokio_postgres::Row| {
        Ok(Cascade {
            child: row.try_get(0)?,
            parent: row.try_get(1)?,
            child_name: row.try_get(2)?,
            columns: row.try_get(3)?,
            parent_columns: row.try_get(4)?,
            clauses: row.try_get(5)?,
        })
    };
    db.query(&sql, &[&roots]).await?.iter().map(read).collect()
}

/// Makes `copy`, in `schema`, with the table's indexes, defaults and CHECKs, and with no triggers or
/// foreign keys. It is unlogged, which also keeps it out of any publication.
pub async fn create(
    db: Db<'_>,
    table: &Table,
    (schema, copy): (&str, &str),
    written: &[String],
) -> Result<(), Pause> {
    // Its numbers are negative, so that they meet none of the rows that a partial rebuild copies.
    let create = format!(
        "CREATE SCHEMA IF NOT EXISTS {schema};
         CREATE UNLOGGED TABLE {copy} (LIKE {} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING INDEXES INCLUDING GENERATED);
         CREATE SEQUENCE IF NOT EXISTS {schema}.\"counterfoil numbers\" INCREMENT -1",
        table.name
    );
    db.client.batch_execute(&create).await?;
    // A column that no handler writes may be filled by a trigger, which the copy lacks.
    let changes = r"SELECT format('COMMENT ON TABLE %s IS %L', $2, $5) UNION ALL
        SELECT format('ALTER TABLE %s ALTER %I ', $2, attname) || change
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
             pg_get_expr(adbin, adrelid) AS given, format('nextval(%L)', $3) AS own, LATERAL (SELECT CASE
                 WHEN attidentity <> '' THEN 'SET DEFAULT ' || own
                 WHEN given ~ 'nextval\(' THEN 'SET DEFAULT ' || regexp_replace(given, 'nextval\(.*?::regclass\)', own, 'g')
                 WHEN given IS NULL AND attnotnull AND attname <> ALL ($4) THEN 'DROP NOT NULL'
             END) AS c (change)
        WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND change IS NOT NULL";
    let numbers = format!("{schema}.\"counterfoil numbers\"");
    let comment = format!("{COPY_OF}{}", table.name);
    let rows = db
        .query(
            changes,
            &[&table.name, &copy, &numbers, &written.to_vec(), &comment],
        )
        .await?;
    for row in rows {
        db.client.batch_execute(row.try_get(0)?).await?;
    }
    Ok(())
}

/// Gives two copies the foreign key of their originals.
pub async fn link(db: Db<'_>, child: &str, parent: &str, cascade: &Cascade) -> Result<(), Pause> {
    let list = |names: &[String]| {
        names
            .iter()
            .map(|name| quote(name))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let sql = format!(
        "ALTER TABLE {child} ADD FOREIGN KEY ({}) REFERENCES {parent} ({}) {}",
        list(&cascade.columns),
        list(&cascade.parent_columns),
        cascade.clauses
    );
    Ok(db.client.batch_execute(&sql).await?)
}

/// A statement that copies every row of the table.
pub fn fill(table: &Table, copy: &str) -> String {
    let stored = table.columns.iter().filter(|column| !column.is_generated);
    let columns = stored
        .map(|column| quote(&column.name))
        .collect::<Vec<_>>()
        .join(", ");
    format!(
        "INSERT INTO {copy} ({columns}) SELECT {columns} FROM {}",
        table.name
    )
}
