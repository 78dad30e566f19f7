//! What can refuse a row, apart from its columns' types and from uniqueness.

use tokio_postgres::Row;

use super::Db;
use super::links::FAMILY;
use crate::model::pause::Pause;

/// Functions that are common in indexes and take any value, although they are not marked leakproof.
const HARMLESS: &str = "'lower', 'upper', 'btrim', 'md5', 'enum_eq', 'enum_ne', 'numeric_eq', 'numeric_ne', 'numeric_gt',
    'numeric_ge', 'numeric_lt', 'numeric_le', 'jsonb_object_field', 'jsonb_object_field_text'";

/// A CHECK or a foreign key.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub columns: Vec<String>,
    pub is_foreign_key: bool,
    /// The name and the expression of a CHECK that binds the whole table.
    pub check: Option<(String, String)>,
}

pub async fn of(db: Db<'_>, oid: u32) -> Result<Vec<Constraint>, Pause> {
    let mut constraints = declared(db, oid).await?;
    constraints.extend(fallible_expressions(db, oid).await?);
    Ok(constraints)
}

async fn declared(db: Db<'_>, oid: u32) -> Result<Vec<Constraint>, Pause> {
    let sql = format!(
        "SELECT DISTINCT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) ORDER BY 1),
                contype = 'f', conname::text,
                -- A column of 0 or below is the whole row or a system column. Newer servers can leave a CHECK unenforced.
                CASE WHEN conrelid = $1 AND 0 < ALL (conkey) AND pg_get_constraintdef(oid) NOT LIKE '%NOT ENFORCED'
                     THEN pg_get_expr(conbin, conrelid) END
         FROM pg_constraint WHERE conrelid IN {FAMILY} AND contype IN ('c', 'f') ORDER BY 3, 1, 2, 4"
    );
    let constraint = |row: &Row| {
        Ok(Constraint {
            columns: row.try_get(0)?,
            is_foreign_key: row.try_get(1)?,
            check: Some(row.try_get(2)?).zip(row.try_get(3)?),
        })
    };
    db.query(&sql, &[&oid])
        .await?
        .iter()
        .map(constraint)
        .collect()
}

/// A CHECK for each index whose expression or predicate can raise an error. It is never false, and fails where that does.
async fn fallible_expressions(db: Db<'_>, oid: u32) -> Result<Vec<Constraint>, Pause> {
    let sql = format!(
        r"SELECT ARRAY(
                     SELECT DISTINCT attname::text FROM regexp_matches(tree, ':varattno (\d+)', 'g') AS used
                     JOIN pg_attribute ON attrelid = indrelid AND attnum = used[1]::int ORDER BY 1
                 ),
                 relname::text,
                 CASE WHEN indrelid = $1 AND tree !~ ':varattno 0' THEN format(
                     'CASE WHEN %s THEN num_nulls(%s) >= 0 END',
                     coalesce(pg_get_expr(indpred, indrelid), 'true'), coalesce(pg_get_expr(indexprs, indrelid), '0')
                 ) END
          FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid, concat(indexprs, indpred) AS tree
          WHERE indrelid IN {FAMILY} AND (indrelid = $1 OR NOT relispartition) AND (tree ~ 'COERCE(VIAIO|TODOMAIN)' OR EXISTS (
              SELECT FROM regexp_matches(tree, 'funcid (\d+)', 'g') AS called JOIN pg_proc ON pg_proc.oid = called[1]::oid
              WHERE NOT proleakproof AND proname NOT IN ({HARMLESS})
          ))
          ORDER BY 2"
    );
    let constraint = |row: &Row| {
        Ok(Constraint {
            columns: row.try_get(0)?,
            is_foreign_key: false,
            check: Some(row.try_get(1)?).zip(row.try_get(2)?),
        })
    };
    db.query(&sql, &[&oid])
        .await?
        .iter()
        .map(constraint)
        .collect()
}

/// The columns behind index entries, which must fit a third of a page.
pub async fn columns_of_limited_size(db: Db<'_>, oid: u32) -> Result<Vec<String>, Pause> {
    let sql = format!(
        r"SELECT DISTINCT attname::text
          FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
          JOIN pg_attribute ON attrelid = indrelid AND attlen < 0
              AND (attnum = ANY (indkey) OR indexprs::text ~ (':varattno ' || attnum || ' '))
          WHERE indrelid IN {FAMILY} AND amname NOT IN ('gin', 'hash') ORDER BY 1"
    );
    db.query(&sql, &[&oid])
        .await?
        .iter()
        .map(|row| Ok(row.try_get(0)?))
        .collect()
}
