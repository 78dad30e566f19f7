//! The stored meanings of a pipeline's identities, keys and ranks.
//!
//! A row says the same twice: as data, and in the columns `part` and `meaning` as the text that the
//! first release reads. Rows that the first release writes have only the text.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::first_release::{self, RETIRED, SHUT_OUT};
use super::meaning::{Meaning, Part, PartKind};
use crate::model::pause::Pause;
use crate::pg::Db;

#[derive(Default)]
pub struct Definitions {
    pub active: BTreeMap<Part, StoredMeaning>,
    /// Parts that the current file no longer has. The ledger still holds their keys.
    pub retired: BTreeMap<Part, StoredMeaning>,
}

pub enum StoredMeaning {
    Data(Meaning),
    /// As the first release wrote it. It can be compared, but not taken apart.
    Text(String),
}

impl StoredMeaning {
    pub fn is(&self, meaning: &Meaning) -> bool {
        match self {
            Self::Data(stored) => stored == meaning,
            Self::Text(stored) => *stored == first_release::encode_meaning(meaning),
        }
    }
}

/// Reads a ledger of any format.
pub async fn all(db: Db<'_>) -> Result<Definitions, Pause> {
    // Through JSON, a column that format 1 lacks reads as NULL.
    let sql = format!(
        "SELECT part, replace(meaning, $2, '') AS meaning, j ->> 'kind' AS kind, j ->> 'name' AS name,
                (j ->> 'is_retired')::boolean AS is_retired, j ->> 'terms' AS terms
         FROM {}.definition d, to_jsonb(d) j WHERE pipeline = $1",
        db.schema
    );
    let mut definitions = Definitions::default();
    for row in db.query(&sql, &[&db.pipeline, &SHUT_OUT]).await? {
        let Some((part, is_retired)) = read_part(&row)? else {
            continue;
        };
        let meaning = read_meaning(&row)?;
        if is_retired {
            definitions.retired.insert(part, meaning);
        } else {
            definitions.active.insert(part, meaning);
        }
    }
    Ok(definitions)
}

/// Also returns whether it is retired. `None` for a kind that only a later release knows.
fn read_part(row: &Row) -> Result<Option<(Part, bool)>, Pause> {
    let Some(kind) = row.try_get::<_, Option<&str>>("kind")? else {
        return Ok(first_release::decode_part(row.try_get("part")?));
    };
    let name = row.try_get("name")?;
    let is_retired = row.try_get("is_retired")?;
    let kind = PartKind::ALL.into_iter().find(|known| known.name() == kind);
    Ok(kind.map(|kind| (Part { kind, name }, is_retired)))
}

fn read_meaning(row: &Row) -> Result<StoredMeaning, Pause> {
    let text: String = row.try_get("meaning")?;
    let terms: Option<&str> = row.try_get("terms")?;
    let data = terms.and_then(|json| serde_json::from_str(json).ok());
    // When the first release retires a part again, it overwrites the text and leaves the data.
    // So where the two differ, the text is the newer.
    Ok(match data {
        Some(data) if first_release::encode_meaning(&data) == text => StoredMeaning::Data(data),
        _ => StoredMeaning::Text(text),
    })
}

/// Adds the parts that are not there, and fills in the data of those that have only their text.
pub async fn add(db: Db<'_>, definitions: &[(&Part, &Meaning)]) -> Result<(), Pause> {
    let row = |(part, meaning): &(&Part, &Meaning)| {
        serde_json::json!({
            "part": first_release::encode_part(part),
            "meaning": first_release::encode_meaning(meaning),
            "kind": part.kind.name(),
            "name": part.name,
            "terms": meaning,
        })
    };
    let rows = serde_json::Value::from_iter(definitions.iter().map(row)).to_string();
    let given = "jsonb_to_recordset($2::jsonb) AS given (part text, meaning text, kind text, name text, terms jsonb)";

    let fill_in = format!(
        "UPDATE {}.definition d SET kind = given.kind, name = given.name, is_retired = false, terms = given.terms
         FROM {given}
         WHERE d.pipeline = $1 AND d.kind IS NULL AND d.part = given.part AND replace(d.meaning, $3, '') = given.meaning",
        db.schema
    );
    db.execute(&fill_in, &[&db.pipeline, &rows, &SHUT_OUT])
        .await?;

    let insert = format!(
        "INSERT INTO {}.definition (pipeline, part, meaning, kind, name, is_retired, terms)
         SELECT $1, part, meaning, kind, name, false, terms FROM {given} ON CONFLICT DO NOTHING",
        db.schema
    );
    if db.execute(&insert, &[&db.pipeline, &rows]).await? > 0 {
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
pub async fn retire_all_but(db: Db<'_>, kept: &[&Part]) -> Result<(), Pause> {
    // Rows are found by their text, which is the primary key and which every row has.
    let kept: Vec<String> = kept
        .iter()
        .map(|part| first_release::encode_part(part))
        .collect();
    let kept: Vec<&str> = kept.iter().map(String::as_str).collect();
    let sql = format!(
        "WITH gone AS (DELETE FROM {0}.definition WHERE pipeline = $1 AND part <> ALL ($2) AND NOT starts_with(part, $3) RETURNING *)
         INSERT INTO {0}.definition (pipeline, part, meaning, kind, name, is_retired, terms)
         SELECT pipeline, $3 || part, meaning, kind, name, true, terms FROM gone
         ON CONFLICT (pipeline, part) DO UPDATE
         SET (meaning, kind, name, is_retired, terms) = (excluded.meaning, excluded.kind, excluded.name, true, excluded.terms)",
        db.schema
    );
    db.execute(&sql, &[&db.pipeline, &kept, &RETIRED]).await?;
    Ok(())
}

/// Another pipeline whose current file writes one of these tables by a key, with that table.
pub async fn other_writer(
    db: Db<'_>,
    tables: Vec<&str>,
) -> Result<Option<(String, String)>, Pause> {
    let sql = format!(
        "SELECT pipeline, terms #>> '{{key_and_rank,table}}' FROM {}.definition
         WHERE pipeline <> $1 AND NOT is_retired AND terms #>> '{{key_and_rank,table}}' = ANY ($2) LIMIT 1",
        db.schema
    );
    match db.query(&sql, &[&db.pipeline, &tables]).await?.first() {
        Some(row) => Ok(Some((row.try_get(0)?, row.try_get(1)?))),
        None => Ok(None),
    }
}
