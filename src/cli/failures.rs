//! `counterfoil failures`.

use std::path::PathBuf;

use super::{Error, output};
use crate::config::Pipeline;
use crate::store::inbox::{self, Listed};
use crate::store::{Store, migrate};

const PAGE_ROWS: i64 = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List waiting and dead events, oldest first
    List {
        /// The pipeline file
        file: PathBuf,
    },
}

pub async fn run(Command::List { file }: Command, json: bool) -> Result<(), Error> {
    let store = Store::new(&Pipeline::load(&file)?)?;
    let has_ledger = store.transact(async |db| migrate::current_version(db).await).await? > 0;
    let mut after = 0;
    loop {
        let page = if has_ledger {
            store.transact(async |db| inbox::page(db, after, PAGE_ROWS).await).await?
        } else {
            Vec::new()
        };
        let Some(last) = page.last() else { break };
        after = last.id;
        match json {
            true => page.iter().try_for_each(output::json_line)?,
            false => output::table(
                &["ID", "STATE", "REASON", "ORIGIN", "EVENT", "HANDLER", "MESSAGE"],
                page.into_iter().map(cells),
            )?,
        }
    }
    if after == 0 && !json {
        output::line("No failures.")?;
    }
    Ok(())
}

fn cells(row: Listed) -> Vec<String> {
    let origin = format!("{}/{}@{}", row.topic, row.partition, row.offset);
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    vec![row.id.to_string(), row.state, row.reason, origin, or_dash(row.event_id), or_dash(row.handler), row.message]
}
