//! `counterfoil migrate`.

use std::path::PathBuf;

use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::{Ledger, migrate};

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
    let pipeline = pipeline_file::load(&arguments.file)?;
    if arguments.print {
        let script = migrate::script(&pipeline, arguments.from.map_or(0, usize::from));
        return Ok(output::document("sql", &script, json)?);
    }
    let ledger = Ledger::new(pipeline)?;
    let migrated = migrate::migrate(&ledger).await?;
    if json {
        return Ok(output::json_line(&migrated)?);
    }
    let schema = &ledger.pipeline.database.schema;
    let version = migrated.version;
    let line = if migrated.applied == 0 {
        format!("The ledger in schema {schema} is up to date, at version {version}.")
    } else {
        format!("Migrated the ledger in schema {schema} to version {version}.")
    };
    Ok(output::line(&line)?)
}
