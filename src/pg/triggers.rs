//! The user's triggers that a write to a table can fire.

use super::Db;
use super::routines::Function;
use crate::model::pause::Pause;

/// The table, its partitions, and the tables that inherit from it.
pub(super) const DESCENDANTS: &str = "WITH RECURSIVE family (oid) AS (
    SELECT $1 UNION SELECT inhrelid FROM pg_inherits JOIN family ON oid = inhparent
)";

pub struct Trigger {
    /// Quoted.
    pub name: String,
    pub function: Function,
    /// Separated by spaces.
    pub arguments: String,
    /// Whether it is `BEFORE … FOR EACH ROW`, and so can change or drop the row.
    pub is_before_row: bool,
    pub on_insert: bool,
    pub on_update: bool,
    pub on_delete: bool,
}

pub async fn of(db: Db<'_>, table: u32) -> Result<Vec<Trigger>, Pause> {
    // The bits of `tgtype`: 1 ROW, 2 BEFORE, 4 INSERT, 8 DELETE, 16 UPDATE.
    let sql = format!(
        r"{DESCENDANTS}
          SELECT DISTINCT quote_ident(tgname), proname::text, lanname::text, prosrc,
                 replace(encode(tgargs, 'escape'), '\000', ' '),
                 tgtype & 3 = 3, tgtype & 4 > 0, tgtype & 16 > 0, tgtype & 8 > 0
          FROM pg_trigger JOIN family ON family.oid = tgrelid
               JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
          WHERE NOT tgisinternal AND tgenabled <> 'D' ORDER BY 1"
    );
    let trigger = |row: &tokio_postgres::Row| {
        Ok(Trigger {
            name: row.try_get(0)?,
            function: Function::new(row.try_get(1)?, row.try_get(2)?, row.try_get(3)?),
            arguments: row.try_get(4)?,
            is_before_row: row.try_get(5)?,
            on_insert: row.try_get(6)?,
            on_update: row.try_get(7)?,
            on_delete: row.try_get(8)?,
        })
    };
    db.query(&sql, &[&table])
        .await?
        .iter()
        .map(trigger)
        .collect()
}
