//! `counterfoil rebuild`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::error::Error;
use super::job::{self, JobFlags};
use super::{output, pipeline_file, progress};
use crate::admin::job::Kind;
use crate::admin::rebuild::{self, Built, Confirm, Difference, Request, Row};
use crate::admin::time::{Start, parse_start};

/// An example's value is cut after this many characters.
const LONGEST_VALUE: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// The handlers whose tables are rebuilt; may be repeated
    #[arg(long = "handler", value_name = "NAME", num_args = 1.., value_delimiter = ',', required_unless_present = "cancel")]
    handlers: Vec<String>,
    /// Repair the rows whose newest event is still there, and keep the others
    #[arg(long)]
    partial: bool,
    /// Only the events that were applied since then: a time, or an age such as 2h
    #[arg(long, visible_alias = "since", value_name = "WHEN", value_parser = parse_start, requires = "partial")]
    from: Option<Start>,
    /// Also delete the rows that no event explains
    #[arg(long, conflicts_with = "partial")]
    delete_extra: bool,
    /// Allow tables with triggers, which fire for the rows that are repaired
    #[arg(long, value_name = "WHAT", value_parser = ["fire"])]
    triggers: Option<String>,
    #[command(flatten)]
    job: JobFlags,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let Arguments {
        handlers,
        job: flags,
        ..
    } = arguments;
    let dry_run = flags.consent.dry_run;
    if flags.cancel {
        return job::cancel(&ledger, &[Kind::Rebuild, Kind::Comparison], &handlers, json).await;
    }
    let request = Request {
        handlers: handlers.clone(),
        dry_run,
        partial: arguments.partial,
        from: arguments.from.and_then(|from| from.0),
        rate: flags.rate,
        any_order: flags.any_order,
        delete_extra: arguments.delete_extra,
        fire_triggers: arguments.triggers.is_some(),
        files: flags.files,
    };
    let preview = rebuild::preview(&ledger, request).await?;
    let action = format!(
        "make {} equal to {} events, and make this file the pipeline's current one",
        preview.tables().join(", "),
        preview.events
    );
    let must_ask = !dry_run && flags.consent.is_needed(&action)?;
    for note in &preview.notes {
        output::note(note, json)?;
    }

    let confirm = |differences: &[Difference]| {
        (json || print(differences).is_ok()) && flags.consent.ask(&action).is_ok()
    };
    let confirm = must_ask.then_some(&confirm as Confirm);
    let bar = progress::bar();
    let kind = if dry_run {
        Kind::Comparison
    } else {
        Kind::Rebuild
    };
    let work = rebuild::carry_out(&ledger, &preview, &bar, confirm);
    let built = job::unless_interrupted(&ledger, kind, &handlers, work).await?;
    let verdict = report(&built, dry_run, arguments.delete_extra, json).await;
    built.close().await?;
    verdict
}

async fn report(
    built: &Built<'_>,
    dry_run: bool,
    deletes_extra: bool,
    json: bool,
) -> Result<(), Error> {
    let differences = &built.differences;
    if !dry_run && !built.has_switched {
        return Err(Error::Failed("nothing was changed".into()));
    }
    if json {
        built
            .rows(|row| output::json_line(&row).map_err(Error::from))
            .await?;
        output::json_line(
            &json!({ "tables": differences, "repaired": built.has_switched, "dry_run": dry_run }),
        )?;
    } else {
        print(differences)?;
    }
    let rows: i64 = differences.iter().map(Difference::rows).sum();
    if dry_run {
        return match rows {
            0 => Ok(()),
            _ => Err(Error::failed(
                format!("{rows} rows differ from their events"),
                "repair them with the same command, without --dry-run",
            )),
        };
    }
    let kept: i64 = differences
        .iter()
        .filter(|_| !deletes_extra)
        .map(|own| own.extra)
        .sum();
    if !json {
        output::line(&format!("Repaired {} rows.", rows - kept))?;
    }
    if kept > 0 {
        output::note(
            &format!(
                "{kept} extra rows are kept; a whole rebuild with --delete-extra deletes them"
            ),
            json,
        )?;
    }
    if built.displaces_file {
        output::note(
            "this file is now the current one; replicas of another stand by until it is deployed",
            json,
        )?;
    }
    Ok(())
}

fn print(differences: &[Difference]) -> std::io::Result<()> {
    let counts = |own: &Difference| {
        let numbers = [own.changed, own.missing, own.removed, own.extra];
        let numbers = numbers.iter().map(i64::to_string);
        std::iter::once(own.table.clone()).chain(numbers).collect()
    };
    let header = ["TABLE", "CHANGED", "MISSING", "REMOVED", "EXTRA"];
    output::table(&header, differences.iter().map(counts))?;
    for difference in differences.iter().filter(|own| own.rows() > 0) {
        output::line("")?;
        output::line(&difference.table)?;
        for (column, rows) in &difference.columns {
            output::line(&format!("  {column} differs in {rows} rows"))?;
        }
        for row in &difference.examples {
            output::line(&format!("  {}", example(row)))?;
        }
    }
    Ok(())
}

fn example(row: &Row) -> String {
    let shown = |value: &Value| match value.as_str() {
        Some(text) if text.chars().count() > LONGEST_VALUE => {
            text.chars().take(LONGEST_VALUE).chain(['…']).collect()
        }
        Some(text) => text.to_owned(),
        None => "NULL".to_owned(),
    };
    let list = |cells: &Map<String, Value>, write: &dyn Fn(&String, &Value) -> String| {
        let cells: Vec<String> = cells
            .iter()
            .map(|(name, value)| write(name, value))
            .collect();
        cells.join(", ")
    };
    let plain = |name: &String, value: &Value| format!("{name} {}", shown(value));
    let contents = match (&row.stored, &row.rebuilt) {
        (Some(stored), Some(rebuilt)) => list(stored, &|name, value| {
            format!(
                "{name} is {}, and should be {}",
                shown(value),
                rebuilt.get(name).map(shown).unwrap_or_default()
            )
        }),
        (Some(only), None) | (None, Some(only)) => list(only, &plain),
        (None, None) => String::new(),
    };
    format!(
        "{} ({}): {contents}",
        row.difference,
        list(&row.key, &plain)
    )
}
