//! Which handlers have not seen some of the events that the pipeline has read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{self, Cursor};
use super::{files, inbox, migrate, streams};
use crate::config::{Handler, Pipeline};
use crate::model::pause::Pause;
use crate::pg::Db;

/// Batches have no index by stream.
const BATCHES_SEARCHED: i64 = 100_000;

#[derive(Default)]
pub struct Standing {
    /// Whether a current file has it.
    pub is_active: bool,
    pub lacks_events: bool,
    pub backfilled: Option<Backfilled>,
    /// A rebuild has run it for the entries before this one.
    pub rebuilt_before: i64,
    /// The hash of its filters then.
    pub rebuilt_filters: Option<i64>,
}

/// What a whole backfill has covered. It is stored, so do not rename its fields.
#[derive(Serialize, Deserialize)]
pub struct Backfilled {
    /// `None` is the earliest.
    pub from: Option<Timestamp>,
    pub to: Cursor,
    /// The hash of its file's filters. Under others it may want other events.
    pub filters: i64,
}

pub async fn standing(db: Db<'_>, handler: &str) -> Result<Standing, Pause> {
    let sql = format!(
        "SELECT is_active, lacks_events, backfilled::text, rebuilt_through, rebuilt_filters FROM {}.handler WHERE pipeline = $1 AND name = $2",
        db.schema
    );
    let Some(row) = db.query(&sql, &[&db.pipeline, &handler]).await?.pop() else {
        return Ok(Standing::default());
    };
    let backfilled: Option<&str> = row.try_get(2)?;
    Ok(Standing {
        is_active: row.try_get(0)?,
        lacks_events: row.try_get(1)?,
        backfilled: backfilled.and_then(|json| serde_json::from_str(json).ok()),
        rebuilt_before: journal::first_entry(row.try_get::<_, i64>(3)? + 1),
        rebuilt_filters: row.try_get(4)?,
    })
}

async fn names_where(db: Db<'_>, condition: &str) -> Result<Vec<String>, Pause> {
    let sql = format!(
        "SELECT ARRAY(SELECT name FROM {}.handler WHERE pipeline = $1 AND {condition})",
        db.schema
    );
    Ok(db.query_one(&sql, &[&db.pipeline]).await?.try_get(0)?)
}

/// Those of a current file that lack no event.
pub async fn complete(db: Db<'_>) -> Result<Vec<String>, Pause> {
    names_where(db, "is_active AND NOT lacks_events").await
}

/// Those of the file's that lack events, or would once it is current. Reads a ledger of any format.
pub async fn lacking_events<'p>(
    db: Db<'_>,
    pipeline: &'p Pipeline,
) -> Result<Vec<&'p Handler>, Pause> {
    if migrate::current_version(db).await? < 2 {
        return Ok(Vec::new());
    }
    let active = names_where(db, "is_active").await?;
    let complete = complete(db).await?;
    let mut lacking = Vec::new();
    for handler in &pipeline.handlers {
        let lacks = match active.contains(&handler.name) {
            true => !complete.contains(&handler.name),
            // The first release keeps no such list, so only its layouts can tell.
            false if active.is_empty() && is_in_all_layouts(db, handler).await? => false,
            false => has_missed(db, pipeline, handler).await?,
        };
        lacking.extend(lacks.then_some(handler));
    }
    Ok(lacking)
}

async fn is_in_all_layouts(db: Db<'_>, handler: &Handler) -> Result<bool, Pause> {
    let layouts = journal::layouts(db).await?;
    Ok(layouts.values().all(|names| names.contains(&handler.name)))
}

/// Whether its sources have brought anything that its last backfill did not cover.
async fn has_missed(db: Db<'_>, pipeline: &Pipeline, handler: &Handler) -> Result<bool, Pause> {
    let backfilled = standing(db, &handler.name).await?.backfilled;
    let covered = backfilled.map(|done| done.to).unwrap_or_default();
    let mut own = Vec::new();
    for stream in streams::all(db).await? {
        let source = pipeline.source_of(&stream.topic);
        if source.is_some_and(|source| handler.sources.contains(&source)) {
            let seen = covered.offsets.get(&stream.id);
            if stream.next_offset > *seen.unwrap_or(&stream.start_offset) {
                return Ok(true);
            }
            own.push(stream.id);
        }
    }
    for &source in &handler.sources {
        let name = &pipeline.sources[source].name;
        own.push(inbox::webhook_stream(db.pipeline, name));
        own.extend(files::of_source(db, name).await?.iter().map(|file| file.id));
    }
    let sql = format!(
        "SELECT FROM (SELECT layout, streams FROM {0}.batch WHERE id >= $1 ORDER BY id DESC LIMIT {BATCHES_SEARCHED}) AS b
         JOIN {0}.layout l ON l.id = layout WHERE streams && $2 AND $3 <> ALL (handlers) LIMIT 1",
        db.schema
    );
    let from = journal::batch_of(covered.entry);
    Ok(db.execute(&sql, &[&from, &own, &handler.name]).await? > 0)
}

/// For a file that has become current. The other handlers of its sources miss events from now on.
pub async fn note_current(db: Db<'_>, pipeline: &Pipeline) -> Result<(), Pause> {
    let lacking = lacking_events(db, pipeline).await?;
    let names_of = |sources: &[usize]| -> Vec<&str> {
        let name = |&source: &usize| pipeline.sources[source].name.as_str();
        sources.iter().map(name).collect()
    };
    let row = |handler: &Handler| {
        serde_json::json!({
            "name": handler.name,
            "sources": names_of(&handler.sources),
            "lacks_events": lacking.iter().any(|other| other.name == handler.name),
        })
    };
    let rows = serde_json::Value::from_iter(pipeline.handlers.iter().map(row)).to_string();
    let sources: Vec<&str> = pipeline.sources.iter().map(|own| &*own.name).collect();
    let sql = format!(
        "WITH given AS (SELECT * FROM jsonb_to_recordset($2::jsonb) AS g (name text, sources text[], lacks_events boolean)),
              gone AS (UPDATE {0}.handler SET is_active = false
                       WHERE pipeline = $1 AND is_active AND sources && $3 AND name NOT IN (SELECT name FROM given))
         INSERT INTO {0}.handler AS h (pipeline, name, sources, is_active, lacks_events)
         SELECT $1, name, sources, true, lacks_events FROM given ORDER BY name
         ON CONFLICT (pipeline, name) DO UPDATE SET sources = excluded.sources, is_active = true, lacks_events = excluded.lacks_events
         WHERE NOT h.is_active OR h.sources <> excluded.sources",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &rows, &sources]).await?;
    Ok(())
}

/// The caller holds the pipeline's lock alone. An active handler must have missed nothing since.
pub async fn note_backfill(db: Db<'_>, handler: &str, covered: &Backfilled) -> Result<(), Pause> {
    let sql = format!(
        "INSERT INTO {}.handler (pipeline, name, backfilled) VALUES ($1, $2, $3::jsonb)
         ON CONFLICT (pipeline, name) DO UPDATE SET backfilled = $3::jsonb, lacks_events = false",
        db.schema
    );
    let json = serde_json::json!(covered).to_string();
    db.execute(&sql, &[&db.pipeline, &handler, &json]).await?;
    Ok(())
}

/// The handler, which is active, has now had every entry before `end` that these `filters` want.
pub async fn note_rebuild(db: Db<'_>, handler: &str, filters: i64, end: i64) -> Result<(), Pause> {
    let sql = format!(
        "UPDATE {}.handler SET rebuilt_through = $3, rebuilt_filters = $4 WHERE pipeline = $1 AND name = $2",
        db.schema
    );
    let through = journal::batch_of(end) - 1;
    db.execute(&sql, &[&db.pipeline, &handler, &through, &filters])
        .await?;
    Ok(())
}
