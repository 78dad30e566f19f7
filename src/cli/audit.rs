//! `counterfoil audit`: rereads the topics, and accounts for every record behind the stored offsets.

use std::path::PathBuf;

use super::error::Error;
use super::{output, pipeline_file, progress};
use crate::admin::audit::{self, Account};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let audit = audit::audit(&ledger, progress::bar()).await?;
    for warning in &audit.warnings {
        tracing::warn!(
            cause = warning.cause,
            fix = warning.fix,
            "not every record can be accounted for"
        );
    }
    if json {
        audit.accounts.iter().try_for_each(output::json_line)?;
    } else {
        print(&audit.accounts)?;
    }
    match audit.missing() {
        0 => Ok(()),
        missing => Err(Error::failed(
            format!("{missing} records are not accounted for"),
            "find what removed their receipts; `counterfoil rewind` would apply them again",
        )),
    }
}

fn print(accounts: &[Account]) -> std::io::Result<()> {
    let header = [
        "PARTITION",
        "OFFSETS",
        "RECEIPT",
        "INBOX",
        "HELD",
        "DISCARDED",
        "IGNORED",
        "GAP",
        "PRUNED",
        "EARLIER FILTERS",
        "MISSING",
    ];
    let row = |account: &Account| {
        vec![
            format!("{}/{}", account.topic, account.partition),
            format!("{}..{}", account.from_offset, account.to_offset),
            account.receipts.to_string(),
            account.inbox.to_string(),
            account.held.to_string(),
            account.discarded.to_string(),
            account.ignored.to_string(),
            account.in_gaps.to_string(),
            account.pruned.to_string(),
            account.earlier_filters.to_string(),
            account.missing.to_string(),
        ]
    };
    output::table(&header, accounts.iter().map(row))?;
    for account in accounts {
        let partition = format!("{}/{}", account.topic, account.partition);
        for offset in &account.missing_offsets {
            output::line(&format!("Missing: {partition}@{offset}"))?;
        }
    }
    Ok(())
}
