//! The record of what people have decided.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{first_release, migrate};
use crate::model::pause::Pause;
use crate::pg::Db;

/// Stored as the columns `kind` and `details`, under these names. Do not rename them.
#[derive(Serialize)]
#[serde(tag = "kind", content = "details", rename_all = "snake_case")]
pub enum Decision<'a> {
    Import {
        /// Otherwise it was of a handler's business keys, ranks or deletes.
        of_event_ids: bool,
        read: usize,
        imported: usize,
        query: &'a str,
    },
    Rewind {
        topic: &'a str,
        partition: i32,
        from: i64,
        to: i64,
    },
    AcceptFailures {
        topic: &'a str,
        partition: i32,
        before: i64,
    },
    AcceptGap {
        topic: &'a str,
        partition: i32,
        from: i64,
        reason: &'a str,
        #[serde(skip)]
        shown: &'a str,
    },
    AcceptChange {
        part: &'a str,
        name: &'a str,
        #[serde(skip)]
        shown: &'a str,
    },
    AcceptSequence {
        entity_key: String,
        entity: &'a str,
        tenant: Option<&'a str>,
        from: i64,
        to: i64,
    },
    /// Partitions that have paused at the limit on held events read on.
    AcceptHeld {
        held: i64,
    },
    /// It holds the entity's key, and not its name.
    Erase {
        entity_key: String,
    },
    /// With no source, of the whole pipeline.
    Pause {
        source: Option<&'a str>,
        reason: Option<&'a str>,
    },
    Resume {
        source: Option<&'a str>,
    },
    StartJob {
        job: &'a str,
        handlers: &'a [String],
        /// As the command line has them.
        options: &'a [String],
    },
    EndJob {
        job: &'a str,
        handlers: &'a [String],
        outcome: &'a str,
    },
    /// By a handler's `tables`, and not by a person.
    ChangeTable {
        statement: &'a str,
    },
    /// The rest are made in the console. `failures` is empty for a whole group.
    Retry {
        events: u64,
        failures: &'a [i64],
        job: Option<i64>,
    },
    Discard {
        events: u64,
        failures: &'a [i64],
        job: Option<i64>,
    },
    Correct {
        failure: i64,
    },
    /// One that is queued. A backfill or a rebuild also records its own start and end.
    QueueJob {
        id: i64,
        job: &'a str,
    },
    CancelJob {
        id: i64,
        job: &'a str,
    },
    /// At a payload, or at what would be written from it.
    Look {
        failure: i64,
    },
    /// At the rows, or the message, that a job quotes.
    LookAtJob {
        job: i64,
    },
}

/// A decision, as people read it.
#[derive(Serialize, ToSchema)]
#[schema(as = Decision)]
pub struct Recorded {
    pub id: i64,
    pub decided_at: Timestamp,
    pub who: String,
    pub what: String,
    /// `None` for one that the first release has recorded.
    pub kind: Option<String>,
}

tokio::task_local! {
    /// The person for whom a console acts.
    static ACTOR: String;
}

impl Decision<'_> {
    /// For people who read the view `decisions`. It keeps what the operator was shown at the time.
    fn note(&self) -> String {
        match *self {
            // The first release looks for its imports in this column.
            Self::Import {
                of_event_ids,
                read,
                imported,
                query,
            } => first_release::encode_import(imported, read, of_event_ids, query),
            Self::Rewind {
                topic,
                partition,
                from,
                to,
            } => format!("moved {topic}/{partition} from offset {from} to {to}"),
            Self::AcceptFailures {
                topic,
                partition,
                before,
            } => format!("accepted any failures in {topic}/{partition} before offset {before}"),
            Self::AcceptGap { shown, .. } | Self::AcceptChange { shown, .. } => {
                format!("accepted that {shown}")
            }
            Self::AcceptSequence {
                entity, from, to, ..
            } => match from == to {
                true => format!("skipped number {from} of {entity}"),
                false => format!("skipped the numbers from {from} to {to} of {entity}"),
            },
            Self::AcceptHeld { held } => {
                format!("let the partitions read on with {held} events held")
            }
            Self::Erase { ref entity_key } => {
                format!("erased the entity with the key {entity_key}")
            }
            Self::Pause { source, reason } => {
                let reason = reason.map(|text| format!(": {text}")).unwrap_or_default();
                format!("paused {}{reason}", source.unwrap_or("the pipeline"))
            }
            Self::Resume { source } => format!("resumed {}", source.unwrap_or("the pipeline")),
            Self::StartJob {
                job,
                handlers,
                options,
            } => {
                let options: String = options.iter().map(|option| format!(" {option}")).collect();
                format!("started a {job} of {}{options}", handlers.join(", "))
            }
            Self::EndJob {
                job,
                handlers,
                outcome,
            } => format!("ended the {job} of {}: {outcome}", handlers.join(", ")),
            Self::Retry {
                events,
                failures,
                job,
            } => format!("retried {}", chosen(events, failures, job)),
            Self::Discard {
                events,
                failures,
                job,
            } => format!("discarded {}", chosen(events, failures, job)),
            Self::ChangeTable { statement } => format!("ran {statement}"),
            Self::Correct { failure } => format!("corrected failure {failure}"),
            Self::QueueJob { id, job } => format!("asked for job {id}, a {job}"),
            Self::CancelJob { id, job } => format!("cancelled job {id}, a {job}"),
            Self::Look { failure } => format!("looked at the payload of failure {failure}"),
            Self::LookAtJob { job } => format!("looked at the values that job {job} quotes"),
        }
    }
}

fn chosen(events: u64, failures: &[i64], job: Option<i64>) -> String {
    let ids: Vec<String> = failures.iter().map(i64::to_string).collect();
    match (job, &ids[..]) {
        (Some(job), _) => format!("{events} failures, as job {job}"),
        (None, [only]) => format!("failure {only}"),
        (None, _) => format!("the failures {}", ids.join(", ")),
    }
}

/// All that `work` decides goes on the record under this name.
pub async fn acting_for<T>(person: String, work: impl Future<Output = T>) -> T {
    ACTOR.scope(person, work).await
}

/// The console's user, or else the operator's login on their own machine. Postgres adds its own name for them.
pub fn login() -> String {
    if let Ok(person) = ACTOR.try_with(String::clone) {
        return person;
    }
    ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or_else(|| "someone".to_owned())
}

pub async fn record(db: Db<'_>, decision: Decision<'_>) -> Result<(), Pause> {
    let schema = db.schema;
    let who = "$2 || ' as ' || session_user";
    let note = decision.note();
    // `rewind` and `accept gap` do not upgrade the ledger, and format 1 has room only for the note.
    if migrate::current_version(db).await? < 2 {
        let sql =
            format!("INSERT INTO {schema}.decision (pipeline, who, what) VALUES ($1, {who}, $3)");
        db.execute(&sql, &[&db.pipeline, &login(), &note]).await?;
        return Ok(());
    }
    let data = serde_json::json!(decision).to_string();
    let sql = format!(
        "INSERT INTO {schema}.decision (pipeline, who, what, kind, details)
         VALUES ($1, {who}, $3, $4::jsonb ->> 'kind', $4::jsonb -> 'details')"
    );
    db.execute(&sql, &[&db.pipeline, &login(), &note, &data])
        .await?;
    Ok(())
}

/// Whether some import has read an event id. Reads a ledger of any format.
pub async fn has_imported_event_ids(db: Db<'_>) -> Result<bool, Pause> {
    // Through JSON, a column that format 1 lacks reads as NULL.
    let sql = format!(
        "SELECT what, j ->> 'kind' IS NULL AS has_only_text, (j #>> '{{details,read}}')::bigint AS read
         FROM {}.decision d, to_jsonb(d) j
         WHERE pipeline = $1
           AND (j ->> 'kind' IS NULL OR j ->> 'kind' = 'import' AND j #> '{{details,of_event_ids}}' = 'true')",
        db.schema
    );
    for row in db.query(&sql, &[&db.pipeline]).await? {
        let has_read_any = if row.try_get("has_only_text")? {
            first_release::decode_event_ids_read(row.try_get("what")?) > Some(0)
        } else {
            row.try_get::<_, Option<i64>>("read")? > Some(0)
        };
        if has_read_any {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether anything was ever imported.
pub async fn has_imports(db: Db<'_>) -> Result<bool, Pause> {
    let sql = format!(
        "SELECT FROM {}.decision WHERE pipeline = $1 AND (kind = 'import' OR kind IS NULL AND starts_with(what, 'imported '))",
        db.schema
    );
    Ok(db.execute(&sql, &[&db.pipeline]).await? > 0)
}

pub async fn erasures(db: Db<'_>) -> Result<u64, Pause> {
    let sql = format!(
        "SELECT FROM {}.decision WHERE pipeline = $1 AND kind = 'erase'",
        db.schema
    );
    Ok(db.execute(&sql, &[&db.pipeline]).await?)
}

/// Up to `most` of those with an id up to `last`, newest first. An import's query is left out, since it may quote anything.
pub async fn list(
    db: Db<'_>,
    last: i64,
    most: i64,
    with_looks: bool,
) -> Result<Vec<Recorded>, Pause> {
    let sql = format!(
        r"SELECT id, decided_at, who, coalesce(substring(what FROM '^imported \d+ of \d+ (?:event ids|rows)'), what), kind
          FROM {}.decision WHERE pipeline = $1 AND id <= $2 AND ($4 OR coalesce(kind NOT IN ('look', 'look_at_job'), true))
          ORDER BY id DESC LIMIT $3",
        db.schema
    );
    let read = |row: &tokio_postgres::Row| {
        Ok(Recorded {
            id: row.try_get(0)?,
            decided_at: row.try_get(1)?,
            who: row.try_get(2)?,
            what: row.try_get(3)?,
            kind: row.try_get(4)?,
        })
    };
    let rows = db
        .query(&sql, &[&db.pipeline, &last, &most, &with_looks])
        .await?;
    rows.iter().map(read).collect()
}
