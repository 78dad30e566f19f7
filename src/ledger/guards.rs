//! Business keys, and the ranks that are kept outside the user's rows. Every statement takes its
//! keys in order, so that two transactions cannot deadlock within it.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::model::key::Key;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::Db;

fn sorted(keys: impl Iterator<Item = Key>) -> Vec<Uuid> {
    let mut keys: Vec<Uuid> = keys.map(Uuid::from).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Takes the business keys that are free, and returns those. Their retention counts from `as_of`.
pub async fn claim(db: Db<'_>, as_of: Timestamp, keys: &[Key]) -> Result<HashSet<Key>, Pause> {
    let sql = format!(
        "INSERT INTO {}.business_key (key, owner, as_of) SELECT unnest($1), $2, $3 ON CONFLICT DO NOTHING RETURNING key",
        db.schema
    );
    let rows = db
        .query(&sql, &[&sorted(keys.iter().copied()), &db.owner(), &as_of])
        .await?;
    rows.iter()
        .map(|row| Ok(row.try_get::<_, Uuid>(0)?.into()))
        .collect()
}

/// Locks the keys, new ones included, and returns the ranks of those that have one.
pub async fn lock(
    db: Db<'_>,
    keys: impl Iterator<Item = Key>,
) -> Result<HashMap<Key, Vec<String>>, Pause> {
    let keys = sorted(keys);
    // DO UPDATE locks a row even when its condition is false.
    let lock = format!(
        "INSERT INTO {}.guard (key, owner, as_of) SELECT unnest($1), $2, now() ON CONFLICT (key) DO UPDATE SET rank = NULL WHERE false",
        db.schema
    );
    db.execute(&lock, &[&keys, &db.owner()]).await?;
    // A statement of its own, to see what the lock's last holder wrote.
    ranks(db, keys.into_iter().map(Key::from)).await
}

/// Of those keys that have one.
pub async fn ranks(
    db: Db<'_>,
    keys: impl Iterator<Item = Key>,
) -> Result<HashMap<Key, Vec<String>>, Pause> {
    let keys: Vec<Uuid> = keys.map(Uuid::from).collect();
    let read = format!(
        "SELECT key, rank FROM {}.guard WHERE key = ANY ($1) AND rank IS NOT NULL",
        db.schema
    );
    db.query(&read, &[&keys])
        .await?
        .iter()
        .map(|row| Ok((row.try_get::<_, Uuid>(0)?.into(), row.try_get(1)?)))
        .collect()
}

/// Stores new ranks, each of `width` values, for keys that this transaction has locked.
pub async fn raise(
    db: Db<'_>,
    as_of: Timestamp,
    width: usize,
    mut ranks: Vec<(Key, &[&str])>,
) -> Result<(), Pause> {
    if ranks.is_empty() {
        return Ok(());
    }
    ranks.sort_unstable_by_key(|(key, _)| *key);
    let keys: Vec<Uuid> = ranks.iter().map(|&(key, _)| key.into()).collect();
    let columns: Vec<Vec<&str>> = (0..width)
        .map(|index| ranks.iter().map(|(_, rank)| rank[index]).collect())
        .collect();
    let values: Vec<String> = (0..width)
        .map(|index| format!("unnest(${})", index + 4))
        .collect();
    let sql = format!(
        "INSERT INTO {}.guard AS g (key, owner, as_of, rank) SELECT unnest($1), $2, $3, ARRAY[{}]
         ON CONFLICT (key) DO UPDATE SET owner = $2, as_of = greatest(g.as_of, $3), rank = excluded.rank",
        db.schema,
        values.join(", ")
    );
    let owner = db.owner();
    let params: Vec<&dyn crate::pg::Param> = [&keys as _, &owner as _, &as_of as _]
        .into_iter()
        .chain(columns.iter().map(|column| column as _))
        .collect();
    db.execute(&sql, &params).await?;
    Ok(())
}

/// Stores what `encode` has made, in the place of ranks, for keys that this transaction has locked.
pub async fn store(db: Db<'_>, as_of: Timestamp, texts: &[(Key, String)]) -> Result<(), Pause> {
    let ranks: Vec<[&str; 1]> = texts.iter().map(|(_, text)| [text.as_str()]).collect();
    let keys = texts.iter().map(|(key, _)| *key);
    let ranks = keys.zip(ranks.iter().map(|rank| &rank[..])).collect();
    raise(db, as_of, 1, ranks).await
}

pub fn encode(state: &impl Serialize) -> String {
    serde_json::to_string(state).unwrap_or_default()
}

/// Reads what `store` has stored.
pub fn decode<T: DeserializeOwned>(rank: &[String]) -> Result<T, Pause> {
    let text = rank.first().map_or("", String::as_str);
    serde_json::from_str(text).map_err(|_| {
        Pause::new(
            PauseReason::SchemaMismatch,
            "a row of the ledger's table `guard` has been edited, and cannot be read",
        )
    })
}

/// Leaves the keys with no rank.
pub async fn forget(db: Db<'_>, keys: Vec<Key>) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.guard SET rank = NULL WHERE key = ANY ($1)",
        db.schema
    );
    db.execute(&sql, &[&sorted(keys.into_iter())]).await?;
    Ok(())
}

/// The marker spaces that any pipeline has announced.
pub async fn marked_tables(db: Db<'_>) -> Result<HashSet<Key>, Pause> {
    let rows = db
        .query(
            &format!("SELECT space FROM {}.marked_table", db.schema),
            &[],
        )
        .await?;
    rows.iter()
        .map(|row| Ok(row.try_get::<_, Uuid>(0)?.into()))
        .collect()
}

/// Tells other pipelines that the table `name` has delete markers in `space`.
pub async fn mark_table(db: Db<'_>, space: Key, name: &str) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.marked_table VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        db.schema
    );
    db.execute(&sql, &[&Uuid::from(space), &db.pipeline, &name])
        .await?;
    Ok(())
}
