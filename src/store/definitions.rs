//! The stored meanings of a pipeline's identities, keys and ranks.

use std::collections::BTreeMap;

use super::Db;
use crate::pause::Pause;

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

pub async fn remove_all_but(db: Db<'_>, parts: Vec<&str>) -> Result<(), Pause> {
    let sql = format!("DELETE FROM {}.definition WHERE pipeline = $1 AND part <> ALL ($2)", db.schema);
    db.execute(&sql, &[&db.pipeline, &parts]).await?;
    Ok(())
}
