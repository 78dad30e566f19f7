//! `counterfoil migrate`.

use std::path::PathBuf;

use super::{Error, output};
use crate::ledger::{migrate, outbox};
use crate::pg::Store;
use crate::plan::with_grant;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// Print the SQL that creates the ledger, and do not connect
    #[arg(long)]
    print: bool,
    /// With --print: upgrade a ledger of this version instead
    #[arg(long, value_name = "VERSION", requires = "print", value_parser = clap::value_parser!(u8).range(1..=migrate::FORMAT as i64))]
    from: Option<u8>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let pipeline = super::load(&arguments.file)?;
    if arguments.print {
        let script = migrate::script(
            &pipeline.database.schema,
            arguments.from.map_or(0, usize::from),
        );
        return Ok(output::document("sql", &script, json)?);
    }
    let store = Store::new(&pipeline)?;
    let migrated = match migrate::migrate(&store).await {
        Ok(migrated) => migrated,
        Err(pause) => return Err(with_grant(&store, &pipeline, pause).await.into()),
    };
    store
        .transact(async |db| outbox::register(db, &pipeline, false).await)
        .await?;
    let schema = &pipeline.database.schema;
    let version = migrated.version;
    Ok(match (json, migrated.applied) {
        (true, _) => output::json_line(&migrated),
        (false, 0) => output::line(&format!(
            "The ledger in schema {schema} is up to date, at version {version}."
        )),
        (false, _) => output::line(&format!(
            "Migrated the ledger in schema {schema} to version {version}."
        )),
    }?)
}
