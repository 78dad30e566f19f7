//! Locks entities, and stores what a transaction has done to them.
//!
//! An entity's rows in the inbox only come and go under its lock. So an event is never held behind
//! one that has just been applied elsewhere, and two processes never release it twice.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio_postgres::Row;
use uuid::Uuid;

use super::limit;
use super::line::{Line, Wait};
use crate::ledger::inbox;
use crate::ledger::pruning::IN_PAGES;
use crate::model::key::Key;
use crate::model::numbers::Numbers;
use crate::model::pause::{Pause, PauseReason};
use crate::pg::{Db, Param};

const RELEASED_AT_ONCE: usize = 10_000;

#[derive(Default)]
pub struct Locked {
    pub lines: HashMap<Key, Line>,
    /// The rows that say anything, as they were found.
    stored: HashMap<Key, Line>,
}

impl Locked {
    /// Takes each entity's key and scope. One that is new gets a row.
    pub async fn take(db: Db<'_>, mut entities: Vec<(Key, &str)>) -> Result<Self, Pause> {
        if entities.is_empty() {
            return Ok(Self::default());
        }
        // In order, so that two transactions cannot deadlock.
        entities.sort_unstable_by_key(|(key, _)| *key);
        entities.dedup_by_key(|(key, _)| *key);
        let keys: Vec<Uuid> = entities.iter().map(|&(key, _)| key.into()).collect();
        let scopes: Vec<&str> = entities.iter().map(|&(_, scope)| scope).collect();
        // DO UPDATE locks a row even when its condition is false.
        let lock = format!(
            "INSERT INTO {}.entity (key, scope, owner) SELECT unnest($1), unnest($2), $3 ON CONFLICT (key) DO UPDATE SET held = 0 WHERE false",
            db.schema
        );
        // A statement of its own, to see what the lock's last holder wrote.
        let read = format!(
            "SELECT key, next, numbers::text, held, front, waits_for, since FROM {}.entity
             WHERE key = ANY ((SELECT $1)::uuid[]) AND (next IS NOT NULL OR front IS NOT NULL)",
            db.schema
        );
        let owner = db.owner();
        let params: &[&dyn Param] = &[&keys, &scopes, &owner];
        let (_, rows) =
            tokio::try_join!(biased; db.execute(&lock, params), db.query(&read, &params[..1]))?;
        let stored: HashMap<Key, Line> = rows.iter().map(read_line).collect::<Result<_, _>>()?;
        let line = |(key, _)| (key, stored.get(&key).cloned().unwrap_or_default());
        Ok(Self {
            lines: entities.into_iter().map(line).collect(),
            stored,
        })
    }

    /// The entity must be one of those that were locked.
    pub fn line(&mut self, entity: Key) -> &mut Line {
        self.lines.entry(entity).or_default()
    }

    /// Call it once the inbox is as it will commit. Returns the entities whose held events are now released.
    pub async fn store(mut self, db: Db<'_>, now: Timestamp) -> Result<Vec<Key>, Pause> {
        let search = |(&entity, line): (&Key, &Line)| {
            Some(inbox::Search {
                entity,
                from: line.front?,
                next: line.next,
            })
        };
        let searches: Vec<_> = self.lines.iter().filter_map(search).collect();
        let fronts = inbox::fronts(db, &searches, Vec::new()).await?;
        for inbox::Search { entity, .. } in searches {
            self.line(entity).face(fronts.get(&entity).copied(), now);
        }

        let blank = Line::default();
        let mut changed = Vec::new();
        let mut more_held = 0;
        for (key, line) in &self.lines {
            let stored = self.stored.get(key).unwrap_or(&blank);
            more_held += line.held - stored.held;
            changed.extend((line != stored).then_some((*key, line)));
        }
        changed.sort_unstable_by_key(|(key, _)| *key);
        tokio::try_join!(biased; write(db, &changed), limit::count_held(db, more_held))?;
        let released = changed
            .iter()
            .filter(|(_, line)| line.waits_for == Some(Wait::Release));
        Ok(released.map(|(key, _)| *key).collect())
    }
}

fn read_line(row: &Row) -> Result<(Key, Line), Pause> {
    let numbers: Option<&str> = row.try_get(2)?;
    let numbers = numbers.map(serde_json::from_str).transpose().map_err(|_| {
        let cause = "a row of the ledger's table `entity` has been edited, and cannot be read";
        Pause::new(PauseReason::SchemaMismatch, cause)
    })?;
    let line = Line {
        next: row.try_get(1)?,
        numbers: numbers.unwrap_or_default(),
        held: row.try_get(3)?,
        front: row.try_get(4)?,
        waits_for: row.try_get::<_, Option<&str>>(5)?.and_then(Wait::named),
        since: row.try_get(6)?,
    };
    Ok((row.try_get::<_, Uuid>(0)?.into(), line))
}

async fn write(db: Db<'_>, lines: &[(Key, &Line)]) -> Result<(), Pause> {
    fn column<T>(lines: &[(Key, &Line)], value: impl Fn(&Line) -> T) -> Vec<T> {
        lines.iter().map(|(_, line)| value(line)).collect()
    }
    if lines.is_empty() {
        return Ok(());
    }
    // Every row is there. As an INSERT, the statement keeps to the index whatever the statistics say.
    let sql = format!(
        "INSERT INTO {}.entity (owner, scope, key, next, numbers, held, front, waits_for, since)
         SELECT 0, '', unnest($1), unnest($2), unnest($3)::jsonb, unnest($4), unnest($5), unnest($6), unnest($7)
         ON CONFLICT (key) DO UPDATE SET (next, numbers, held, front, waits_for, since) =
             (excluded.next, excluded.numbers, excluded.held, excluded.front, excluded.waits_for, excluded.since)",
        db.schema
    );
    let keys: Vec<Uuid> = lines.iter().map(|&(key, _)| key.into()).collect();
    let numbers = |line: &Line| {
        (line.numbers != Numbers::default()).then(|| serde_json::json!(line.numbers).to_string())
    };
    let params: &[&dyn Param] = &[
        &keys,
        &column(lines, |line| line.next),
        &column(lines, numbers),
        &column(lines, |line| line.held),
        &column(lines, |line| line.front),
        &column(lines, |line| line.waits_for.map(Wait::name)),
        &column(lines, |line| line.since),
    ];
    db.execute(&sql, params).await?;
    Ok(())
}

/// Some of the entities whose events were released at least that long ago, and are not applied yet.
pub async fn released(db: Db<'_>, ago: Duration) -> Result<Vec<Key>, Pause> {
    let sql = format!(
        "SELECT key FROM {}.entity WHERE owner = $1 AND waits_for = 'release' AND since <= now() - $2 * interval '1 millisecond'
         ORDER BY since DESC LIMIT {RELEASED_AT_ONCE}",
        db.schema
    );
    let rows = db
        .query(&sql, &[&db.owner(), &(ago.as_millis() as i64)])
        .await?;
    rows.iter()
        .map(|row| Ok(row.try_get::<_, Uuid>(0)?.into()))
        .collect()
}

/// Deletes the rows on these pages that are nothing but a lock.
pub async fn delete_idle(db: Db<'_>, pages: Range<i64>) -> Result<(), Pause> {
    let sql = format!(
        "DELETE FROM {0}.entity WHERE ctid = ANY (ARRAY(
             SELECT ctid FROM {0}.entity WHERE {IN_PAGES} AND owner = $3 AND next IS NULL AND front IS NULL FOR UPDATE SKIP LOCKED
         ))",
        db.schema
    );
    db.execute(&sql, &[&pages.start, &pages.end, &db.owner()])
        .await?;
    Ok(())
}
