//! `counterfoil import`: takes over what the consumer being replaced has done.

use std::path::PathBuf;

use serde_json::json;
use tokio_postgres::error::SqlState;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::ledger::Ledger;
use super::{Error, output};
use crate::config::{EventPart, Source, Sql};
use crate::decode::event::identity::Identifier;
use crate::engine::handlers::{Context, Fault, Seed};
use crate::engine::{self, Role};
use crate::ledger::{decisions, migrate, pipelines, receipts};
use crate::model::pause::Pause;
use crate::model::value::{Datum, identifier};
use crate::pg::{Db, error, with_deadline};

const FETCH: &str = "FETCH 10000 FROM imported";

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// A query on the pipeline's database. For ids: a column for each part, and one named `tenant`
    /// where the source has one. With --handler: columns named as its values
    #[arg(long, value_name = "QUERY")]
    sql: String,
    /// The source whose event ids these are, if there are several
    #[arg(long, value_name = "NAME", conflicts_with = "handler")]
    source: Option<String>,
    /// Load this handler's business keys instead of event ids
    #[arg(long, value_name = "NAME")]
    handler: Option<String>,
    /// Instead, load each key's newest rank, for a handler whose rows do not hold it
    #[arg(long, requires = "handler")]
    ranks: bool,
    /// Instead, load the keys that were deleted, each with the rank of its delete
    #[arg(long, requires = "handler", conflicts_with = "ranks")]
    deleted: bool,
    /// Count what would be imported and show the first row, then roll back
    #[arg(long)]
    dry_run: bool,
}

enum Target<'a> {
    Ids(&'a Source),
    Handler(usize, Seed),
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::new(super::load(&arguments.file)?)?;
    let target = match (
        &arguments.handler,
        &arguments.source,
        &ledger.pipeline.sources[..],
    ) {
        (Some(name), ..) if arguments.ranks => Target::Handler(ledger.handler(name)?, Seed::Ranks),
        (Some(name), ..) if arguments.deleted => {
            Target::Handler(ledger.handler(name)?, Seed::Deletes)
        }
        (Some(name), ..) => Target::Handler(ledger.handler(name)?, Seed::BusinessKeys),
        (_, Some(name), sources) => Target::Ids(&sources[ledger.source(name)?]),
        (_, None, [only]) => Target::Ids(only),
        (_, None, []) => {
            return Err(Error::usage(
                "the pipeline has no source",
                "import with the file that consumes the events",
            ));
        }
        _ => {
            return Err(Error::usage(
                "the pipeline has several sources",
                "name one with --source",
            ));
        }
    };
    let query = Sql::parse(&arguments.sql, &[]).map_err(|_| {
        Error::usage(
            "--sql is not one query",
            "write one SELECT, without parameters",
        )
    })?;
    // This records what the ids mean, which a dry run must leave open to correction.
    if !arguments.dry_run {
        ledger.engine(Role::Command).await?;
    }
    let plan = engine::plan(&ledger.store, &ledger.pipeline)
        .await
        .map_err(|error| ledger.unfit(error))?;

    // One transaction, so that a bad row leaves nothing half imported.
    let mut connection = ledger.store.connect().await?;
    let transaction = connection.begin().await?;
    let db = transaction.db();
    let mut read = 0;
    let mut imported = 0;
    migrate::upgrade_if_behind(db).await?;
    let now = db.now().await.map_err(Pause::from)?;
    let context = Context {
        db,
        pipeline: &ledger.pipeline,
        plan: &plan,
        now,
        is_retry: false,
    };
    let values = match target {
        Target::Ids(_) => Vec::new(),
        Target::Handler(handler, seed) => {
            context
                .values_to_seed(handler, seed)
                .map_err(|(cause, fix)| {
                    Error::usage(
                        format!(
                            "the handler `{}` {cause}",
                            ledger.pipeline.handlers[handler].name
                        ),
                        fix,
                    )
                })?
        }
    };
    // Nothing can tell that the query has the wrong column, but a person who sees a row.
    let mut example = None;
    let declare = format!(
        "{}; DECLARE imported NO SCROLL CURSOR FOR {}",
        Seed::SPELLING,
        query.render(|_| String::new())
    );
    db.client.batch_execute(&declare).await.map_err(refused)?;
    loop {
        let messages =
            with_deadline(async { db.client.simple_query(FETCH).await.map_err(refused) }).await?;
        let rows: Vec<_> = messages
            .into_iter()
            .filter_map(|message| {
                if let SimpleQueryMessage::Row(row) = message {
                    Some(row)
                } else {
                    None
                }
            })
            .collect();
        if rows.is_empty() {
            break;
        }
        example.get_or_insert_with(|| {
            (0..rows[0].len())
                .filter_map(|index| rows[0].get(index))
                .collect::<Vec<_>>()
                .join(", ")
        });
        read += rows.len();
        imported += match target {
            Target::Ids(source) => import_ids(db, source, &rows).await?,
            Target::Handler(handler, seed) => {
                import_for_handler(context, handler, seed, &values, &rows).await?
            }
        };
    }
    if !arguments.dry_run {
        let decision = decisions::Decision::Import {
            of_event_ids: matches!(target, Target::Ids(_)),
            read,
            imported,
            query: &arguments.sql,
        };
        decisions::record(db, decision).await?;
        transaction.commit().await.map_err(Pause::from)?;
    }
    let known = read - imported;
    Ok(if json && arguments.dry_run {
        output::json_line(
            &json!({ "imported": imported, "known": known, "dry_run": true, "first": example }),
        )
    } else if json {
        output::json_line(&json!({ "imported": imported, "known": known }))
    } else {
        let caveat = if matches!(target, Target::Ids(_)) {
            ", and only an event that spells it so is stopped"
        } else {
            ""
        };
        let example = example.map(|row| format!(". The first is ({row}){caveat}"));
        let verb = if arguments.dry_run {
            "would be imported"
        } else {
            "imported"
        };
        output::line(&format!(
            "{imported} {verb}, {known} known already{}",
            example.unwrap_or_default()
        ))
    }?)
}

fn refused(error: tokio_postgres::Error) -> Error {
    let fix = match error.code() {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Some("grant the pipeline's role SELECT on what the query reads")
        }
        _ => error::is_about_statement(&error).then_some("correct the query"),
    };
    match error.as_db_error().zip(fix) {
        Some((refusal, fix)) => {
            Error::usage(format!("--sql does not run: {}", refusal.message()), fix)
        }
        None => Pause::from(error).into(),
    }
}

fn cell(row: &SimpleQueryRow, index: usize) -> Result<&str, Error> {
    row.try_get(index).ok().flatten().ok_or_else(|| {
        Error::usage(
            "the query returns a NULL, and nothing was imported",
            "leave such rows out with WHERE",
        )
    })
}

async fn import_ids(db: Db<'_>, source: &Source, rows: &[SimpleQueryRow]) -> Result<usize, Error> {
    let (tenants, parts): (Vec<usize>, Vec<usize>) =
        (0..rows[0].len()).partition(|&index| rows[0].columns()[index].name() == "tenant");
    let wanted = source.event.id.len();
    let has_tenant = source.event.part(EventPart::Tenant).is_some();
    if wanted == 0 {
        return Err(Error::usage(
            "this source's ids are positions, which no other consumer has",
            "import business keys, or rely on the group's offset",
        ));
    }
    if parts.len() != wanted || tenants.len() != usize::from(has_tenant) {
        let names: Vec<&str> = rows[0]
            .columns()
            .iter()
            .map(|column| column.name())
            .collect();
        let id: Vec<String> = source.event.id.iter().map(ToString::to_string).collect();
        let tenant = if has_tenant {
            "and one named tenant"
        } else {
            "and none named tenant"
        };
        return Err(Error::usage(
            format!(
                "the query's columns do not match the source's identity: it has [{}]",
                names.join(", ")
            ),
            format!("select a column for each of [{}], {tenant}", id.join(", ")),
        ));
    }
    let maker = Identifier::new(db.pipeline, source, pipelines::salt(db).await?);
    let mut keys = Vec::new();
    for row in rows {
        let name = |&index: &usize| {
            identifier(Datum::Text(cell(row, index)?))
                .map_err(|why| Error::usage(format!("an id {why}"), "leave it out with WHERE"))
        };
        let tenant = tenants.first().map(name).transpose()?;
        keys.push(maker.key(
            tenant.as_deref(),
            &parts.iter().map(name).collect::<Result<Vec<_>, _>>()?,
        ));
    }
    Ok(receipts::import(db, keys).await?)
}

async fn import_for_handler(
    context: Context<'_>,
    handler: usize,
    seed: Seed,
    values: &[usize],
    rows: &[SimpleQueryRow],
) -> Result<usize, Error> {
    let names: Vec<&str> = values
        .iter()
        .map(|&value| {
            context.pipeline.handlers[handler].values[value]
                .name
                .as_str()
        })
        .collect();
    let place = |name: &&str| {
        rows[0]
            .columns()
            .iter()
            .position(|column| column.name() == *name)
    };
    let Some(places) = names.iter().map(place).collect::<Option<Vec<_>>>() else {
        let settings = if seed == Seed::BusinessKeys {
            "`once_per`"
        } else {
            "`key` and `newest_by`"
        };
        return Err(Error::usage(
            format!("the query's columns do not match the handler's {settings}"),
            format!("select columns named [{}]", names.join(", ")),
        ));
    };
    let texts = rows
        .iter()
        .map(|row| places.iter().map(|&place| cell(row, place)).collect())
        .collect::<Result<Vec<Vec<_>>, _>>()?;
    context
        .seed(handler, seed, values, &texts)
        .await
        .map_err(|fault| match fault {
            Fault::Event { failure, .. } => {
                Error::usage(failure.message, "correct the query; nothing was imported")
            }
            Fault::Pause(pause) => pause.into(),
        })
}
