//! The stored meanings of a pipeline's identities, keys and ranks.

use std::collections::BTreeMap;

use super::Db;
use crate::pause::Pause;

/// In front of a part that the file no longer has.
pub const RETIRED: &str = "retired: ";

pub async fn all(db: Db<'_>) -> Result<BTreeMap<String, String>, Pause> {
    let sql = format!("SELECT part, meaning FROM {}.definition WHERE pipeline = $1", db.schema);
    db.query(&sql, &[&db.pipeline]).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// Adds the parts that are not there, each with its meaning.
pub async fn add(db: Db<'_>, parts: Vec<(&str, &str)>) -> Result<(), Pause> {
    let (parts, meanings): (Vec<&str>, Vec<&str>) = parts.into_iter().unzip();
    let sql = format!("INSERT INTO {}.definition SELECT $1, * FROM unnest($2, $3) ON CONFLICT DO NOTHING", db.schema);
    db.execute(&sql, &[&db.pipeline, &parts, &meanings]).await?;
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
