//! Takes over what the consumer being replaced has done.

use std::borrow::Cow;

use tokio_postgres::error::SqlState;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::{Error, Ledger, Released, entity};
use crate::config::{EventPart, Field, Source, Sql};
use crate::decode::event::entity::name_of;
use crate::decode::event::identity::Identifier;
use crate::engine::handlers::{Context, Fault};
use crate::engine::{self, Role};
use crate::ledger::decisions::{self, Decision};
use crate::ledger::{entities, migrate, pipelines, receipts};
use crate::model::key::Key;
use crate::model::pause::Pause;
use crate::model::value::{Datum, identifier, whole_number};
use crate::pg::{Db, error, with_deadline};

pub use crate::engine::handlers::Seed;

pub struct Request {
    pub what: What,
    /// One SELECT, on the pipeline's database.
    pub sql: String,
    /// Count, then roll back.
    pub dry_run: bool,
}

pub enum What {
    /// The source need be named only if there are several.
    EventIds { source: Option<String> },
    /// The last number that was applied for each entity.
    Sequences { source: Option<String> },
    /// A handler's business keys, ranks or deletes.
    OfHandler { handler: String, seed: Seed },
}

#[derive(Default)]
pub struct Imported {
    pub imported: usize,
    /// Rows that the ledger had already.
    pub known: usize,
    /// Only a person who sees a row can tell that the query has the wrong column.
    pub first_row: Option<String>,
    /// Held events whose turn the imported numbers have brought.
    pub released: Released,
}

/// `What`, with its names looked up.
#[derive(Clone, Copy)]
enum Target<'a> {
    Ids(&'a Source),
    Sequences(&'a Source),
    Handler(usize, Seed),
}

pub async fn import(ledger: &Ledger, request: &Request) -> Result<Imported, Error> {
    let target = target(ledger, &request.what)?;
    let query = Sql::parse(&request.sql, &[]).map_err(|_| {
        Error::bad_request(
            "--sql is not one query",
            "write one SELECT, without parameters",
        )
    })?;
    // Opening the engine records what the ids mean, which a dry run must leave open to correction.
    if !request.dry_run {
        ledger.engine(Role::Command).await?;
    }
    let plan = engine::plan(&ledger.store, &ledger.pipeline)
        .await
        .map_err(|error| ledger.plan_error(error))?;

    // One transaction, so that a bad row leaves nothing half imported.
    let mut connection = ledger.store.connect().await?;
    let transaction = connection.begin().await?;
    let db = transaction.db();
    migrate::upgrade_if_behind(db).await?;
    let context = Context {
        db,
        pipeline: &ledger.pipeline,
        plan: &plan,
        now: db.now().await.map_err(Pause::from)?,
        is_retry: false,
        is_past_first_release: false,
    };
    let (mut result, released) = import_rows(context, target, &query).await?;
    if !request.dry_run {
        let decision = Decision::Import {
            of_event_ids: matches!(target, Target::Ids(_)),
            read: result.imported + result.known,
            imported: result.imported,
            query: &request.sql,
        };
        decisions::record(db, decision).await?;
        transaction.commit().await.map_err(Pause::from)?;
        result.released = entity::release(ledger, &released).await?;
    }
    Ok(result)
}

fn target<'a>(ledger: &'a Ledger, what: &What) -> Result<Target<'a>, Error> {
    match what {
        What::OfHandler { handler, seed } => {
            Ok(Target::Handler(ledger.handler_index(handler)?, *seed))
        }
        What::EventIds { source } => Ok(Target::Ids(choose_source(ledger, source.as_deref())?)),
        What::Sequences { source } => {
            let numbered = ledger
                .pipeline
                .sources
                .iter()
                .filter(|source| source.is_numbered());
            let numbered: Vec<&Source> = numbered.collect();
            let is_one_scope = numbered
                .windows(2)
                .all(|pair| pair[0].event.scope == pair[1].event.scope);
            let source = match numbered.first() {
                Some(first) if is_one_scope && source.is_none() => first,
                _ => choose_source(ledger, source.as_deref())?,
            };
            if !source.is_numbered() {
                return Err(Error::bad_request(
                    format!(
                        "the source `{}` does not apply its events by number",
                        source.name
                    ),
                    "give it `order: sequence`",
                ));
            }
            Ok(Target::Sequences(source))
        }
    }
}

fn choose_source<'a>(ledger: &'a Ledger, name: Option<&str>) -> Result<&'a Source, Error> {
    match (&ledger.pipeline.sources[..], name) {
        (sources, Some(name)) => Ok(&sources[ledger.source_index(name)?]),
        ([only], None) => Ok(only),
        ([], None) => Err(Error::bad_request(
            "the pipeline has no source",
            "import with the file that consumes the events",
        )),
        _ => Err(Error::bad_request(
            "the pipeline has several sources",
            "name one with --source",
        )),
    }
}

/// Also returns the entities whose held events it has released.
async fn import_rows(
    context: Context<'_>,
    target: Target<'_>,
    query: &Sql,
) -> Result<(Imported, Vec<Key>), Error> {
    let db = context.db;
    let values = match target {
        Target::Ids(_) | Target::Sequences(_) => Vec::new(),
        Target::Handler(handler, seed) => {
            let name = &context.pipeline.handlers[handler].name;
            let refuse =
                |(cause, fix)| Error::bad_request(format!("the handler `{name}` {cause}"), fix);
            context.values_to_seed(handler, seed).map_err(refuse)?
        }
    };
    let declare = format!(
        "{}; DECLARE imported NO SCROLL CURSOR FOR {}",
        Seed::SPELLING,
        query.render(|_| String::new())
    );
    db.client.batch_execute(&declare).await.map_err(refused)?;

    let mut result = Imported::default();
    let mut released = Vec::new();
    loop {
        let rows = fetch(db).await?;
        let Some(first) = rows.first() else {
            return Ok((result, released));
        };
        result.first_row.get_or_insert_with(|| {
            let cells: Vec<&str> = (0..first.len()).filter_map(|at| first.get(at)).collect();
            cells.join(", ")
        });
        let columns: Vec<&str> = first.columns().iter().map(|column| column.name()).collect();
        let imported = match target {
            Target::Ids(source) => import_ids(db, source, &columns, &rows).await?,
            Target::Sequences(source) => {
                let positions = read_positions(db, source, &columns, &rows)?;
                let (imported, more) =
                    entities::import(db, &source.event.scope, &positions).await?;
                released.extend(more);
                imported
            }
            Target::Handler(handler, seed) => {
                import_for_handler(context, handler, seed, &values, &columns, &rows).await?
            }
        };
        result.imported += imported;
        result.known += rows.len().saturating_sub(imported);
    }
}

/// The query's next rows, as text.
async fn fetch(db: Db<'_>) -> Result<Vec<SimpleQueryRow>, Error> {
    let next = db.client.simple_query("FETCH 10000 FROM imported");
    let messages = with_deadline(async { next.await.map_err(refused) }).await?;
    let if_row = |message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    };
    Ok(messages.into_iter().filter_map(if_row).collect())
}

/// Tells a fault of the query from one of the database.
fn refused(error: tokio_postgres::Error) -> Error {
    let fix = match error.code() {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Some("grant the pipeline's role SELECT on what the query reads")
        }
        _ => error::is_about_statement(&error).then_some("correct the query"),
    };
    match error.as_db_error().zip(fix) {
        Some((refusal, fix)) => {
            Error::bad_request(format!("--sql does not run: {}", refusal.message()), fix)
        }
        None => Pause::from(error).into(),
    }
}

fn cell(row: &SimpleQueryRow, index: usize) -> Result<&str, Error> {
    row.try_get(index).ok().flatten().ok_or_else(|| {
        Error::bad_request(
            "the query returns a NULL, and nothing was imported",
            "leave such rows out with WHERE",
        )
    })
}

/// Returns how many were new.
async fn import_ids(
    db: Db<'_>,
    source: &Source,
    columns: &[&str],
    rows: &[SimpleQueryRow],
) -> Result<usize, Error> {
    if source.event.id.is_empty() {
        return Err(Error::bad_request(
            "this source's ids are positions, which no other consumer has",
            "import business keys, or rely on the group's offset",
        ));
    }
    let names = Names::find(source, &source.event.id, columns, None)?;
    let key_maker = Identifier::new(db.pipeline, source, pipelines::salt(db).await?);
    let mut keys = Vec::new();
    for row in rows {
        let (tenant, id) = names.read(row)?;
        keys.push(key_maker.key(tenant.as_deref(), &id));
    }
    Ok(receipts::import(db, keys).await?)
}

/// The number is the column named `sequence`, or else the last but for the tenant.
fn read_positions(
    db: Db,
    source: &Source,
    columns: &[&str],
    rows: &[SimpleQueryRow],
) -> Result<Vec<(Key, i64)>, Error> {
    let named = columns.iter().position(|column| *column == "sequence");
    let number = named
        .or(columns.iter().rposition(|column| *column != "tenant"))
        .unwrap_or(0);
    let names = Names::find(source, &source.event.entity, columns, Some(number))?;
    let key_maker = Identifier::new(db.pipeline, source, None);
    let position = |row| {
        let (tenant, parts) = names.read(row)?;
        let last = whole_number(Datum::Text(cell(row, number)?), 63).map_err(|why| {
            Error::bad_request(
                format!(
                    "a value of `{}` {why}, and nothing was imported",
                    columns[number]
                ),
                "name the column of the numbers `sequence`",
            )
        })?;
        Ok((
            key_maker.entity_key(tenant.as_deref(), &name_of(&parts)),
            last,
        ))
    };
    rows.iter().map(position).collect()
}

type TenantAndParts<'a> = (Option<Cow<'a, str>>, Vec<Cow<'a, str>>);

/// The columns that hold an event's id, or an entity's name.
struct Names {
    tenant: Option<usize>,
    parts: Vec<usize>,
}

impl Names {
    fn find(
        source: &Source,
        fields: &[Field],
        columns: &[&str],
        number: Option<usize>,
    ) -> Result<Self, Error> {
        let others = (0..columns.len()).filter(|&index| Some(index) != number);
        let (tenants, parts): (Vec<usize>, Vec<usize>) =
            others.partition(|&index| columns[index] == "tenant");
        let has_tenant = source.event.part(EventPart::Tenant).is_some();
        if parts.len() == fields.len() && tenants.len() == usize::from(has_tenant) {
            let tenant = tenants.first().copied();
            return Ok(Self { tenant, parts });
        }
        let fields: Vec<String> = fields.iter().map(ToString::to_string).collect();
        let how_many = if has_tenant { "one" } else { "none" };
        let (what, also) = match number {
            Some(_) => ("entity", " one named sequence,"),
            None => ("identity", ""),
        };
        Err(Error::bad_request(
            format!(
                "the query's columns do not match the source's {what}: it has [{}]",
                columns.join(", ")
            ),
            format!(
                "select a column for each of [{}],{also} and {how_many} named tenant",
                fields.join(", ")
            ),
        ))
    }

    fn read<'a>(&self, row: &'a SimpleQueryRow) -> Result<TenantAndParts<'a>, Error> {
        let read = |&index: &usize| {
            identifier(Datum::Text(cell(row, index)?)).map_err(|why| {
                Error::bad_request(format!("an id {why}"), "leave it out with WHERE")
            })
        };
        let tenant = self.tenant.as_ref().map(read).transpose()?;
        Ok((
            tenant,
            self.parts.iter().map(read).collect::<Result<_, _>>()?,
        ))
    }
}

/// Returns how many were new. `values` are those of the handler that each row must give.
async fn import_for_handler(
    context: Context<'_>,
    handler: usize,
    seed: Seed,
    values: &[usize],
    columns: &[&str],
    rows: &[SimpleQueryRow],
) -> Result<usize, Error> {
    let declared = &context.pipeline.handlers[handler].values;
    let names: Vec<&str> = values.iter().map(|&value| &*declared[value].name).collect();
    let place = |name: &&str| columns.iter().position(|column| column == name);
    let Some(places) = names.iter().map(place).collect::<Option<Vec<_>>>() else {
        let settings = if seed == Seed::BusinessKeys {
            "`once_per`"
        } else {
            "`key` and `newest_by`"
        };
        return Err(Error::bad_request(
            format!("the query's columns do not match the handler's {settings}"),
            format!("select columns named [{}]", names.join(", ")),
        ));
    };
    let texts = rows
        .iter()
        .map(|row| places.iter().map(|&place| cell(row, place)).collect())
        .collect::<Result<Vec<Vec<_>>, _>>()?;
    match context.seed(handler, seed, values, &texts).await {
        Ok(imported) => Ok(imported),
        Err(Fault::Event { failure, .. }) => Err(Error::bad_request(
            failure.message,
            "correct the query; nothing was imported",
        )),
        Err(Fault::Pause(pause)) => Err(pause.into()),
    }
}
