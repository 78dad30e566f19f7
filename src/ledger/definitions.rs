//! The stored meanings of a pipeline's identities, keys and ranks.

use std::collections::BTreeMap;

use crate::model::pause::Pause;
use crate::pg::Db;

/// In front of a part that the file no longer has.
pub const RETIRED: &str = "retired: ";
/// After a meaning, while the first release is shut out. It reads that as a change, so it refuses to
/// start, and its `accept change` has something to accept.
const SHUT_OUT: &str = "; closed to this release by a later one";

pub async fn all(db: Db<'_>) -> Result<BTreeMap<String, String>, Pause> {
    let sql = format!(
        "SELECT part, replace(meaning, $2, '') FROM {}.definition WHERE pipeline = $1",
        db.schema
    );
    let rows = db.query(&sql, &[&db.pipeline, &SHUT_OUT]).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect()
}

/// Adds the parts that are not there, each with its meaning.
pub async fn add(db: Db<'_>, parts: Vec<(&str, &str)>) -> Result<(), Pause> {
    let (parts, meanings): (Vec<&str>, Vec<&str>) = parts.into_iter().unzip();
    let sql = format!(
        "INSERT INTO {}.definition SELECT $1, * FROM unnest($2, $3) ON CONFLICT DO NOTHING",
        db.schema
    );
    if db.execute(&sql, &[&db.pipeline, &parts, &meanings]).await? > 0 {
        mark_for_first_release(db).await?;
    }
    Ok(())
}

/// Does nothing unless the first release is shut out of the pipeline.
pub(super) async fn mark_for_first_release(db: Db<'_>) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {0}.definition SET meaning = meaning || $2
         WHERE pipeline = $1 AND strpos(meaning, $2) = 0 AND NOT starts_with(part, $3)
           AND (SELECT usable_from FROM {0}.pipeline WHERE name = $1) > 1",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &SHUT_OUT, &RETIRED])
        .await?;
    Ok(())
}

/// Sets the other parts aside. The ledger still holds their keys, so they must come back unchanged.
pub async fn retire_all_but(db: Db<'_>, parts: Vec<&str>) -> Result<(), Pause> {
    let sql = format!(
        "WITH gone AS (DELETE FROM {0}.definition WHERE pipeline = $1 AND part <> ALL ($2) AND NOT starts_with(part, $3) RETURNING *)
         INSERT INTO {0}.definition SELECT pipeline, $3 || part, meaning FROM gone
         ON CONFLICT (pipeline, part) DO UPDATE SET meaning = excluded.meaning",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &parts, &RETIRED]).await?;
    Ok(())
}
