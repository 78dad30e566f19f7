//! `failures retry`.

use std::path::Path;

use serde_json::{Value, json};

use crate::admin::Ledger;
use crate::admin::failures::Choice;
use crate::admin::failures::retry::{self, Report, Request};
use crate::cli::error::Error;
use crate::cli::{output, progress};
use crate::config::{Pipeline, read_saved};
use crate::model::outcome::{Failure, Outcome};

pub async fn run(
    ledger: &Ledger,
    choice: Choice,
    dry_run: bool,
    payload_file: Option<&Path>,
    json: bool,
) -> Result<(), Error> {
    let mut payload = None;
    if let Some(path) = payload_file {
        // A wrong choice is reported before a wrong file.
        choice.require_ids_or_all()?;
        retry::id_to_correct(&choice.ids)?;
        payload = Some(read_payload(path, ledger.pipeline.limits.event_bytes)?);
    }
    let request = Request {
        choice,
        dry_run,
        payload,
    };
    let report = retry::retry(ledger, request, progress::bar()).await?;
    if json {
        output::json_with_released(to_json(&ledger.pipeline, &report, dry_run), report.released)?;
    } else {
        print(&ledger.pipeline, &report, dry_run)?;
    }
    if let Some(pause) = report.interrupted_by {
        return Err(pause.into());
    }
    match report.still_failing {
        0 => Ok(()),
        count => Err(Error::Failed(format!(
            "{count} still fail; see `counterfoil failures list --summary`"
        ))),
    }
}

fn read_payload(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let why = match read_saved(path, limit) {
        Ok(Some(body)) => return Ok(body),
        Ok(None) => format!("it is larger than limits.event_bytes, which is {limit}"),
        Err(error) => error.to_string(),
    };
    Err(Error::usage(
        format!("{}: {why}", path.display()),
        "give --payload a file that holds the event's body",
    ))
}

fn counts(pipeline: &Pipeline, report: &Report) -> Vec<(&'static str, u64)> {
    let mut counts = Vec::new();
    for &outcome in Outcome::ALL.iter() {
        if outcome != Outcome::Held || pipeline.is_ordered() {
            counts.push((outcome.name(), report.count(outcome)));
        }
    }
    if !pipeline.destinations.is_empty() {
        counts.push(("sent", report.sent));
    }
    counts.push(("skipped", report.skipped()));
    counts
}

fn to_json(pipeline: &Pipeline, report: &Report, dry_run: bool) -> Value {
    let example = |(id, failure): &(i64, Failure)| json!({ "id": id, "reason": failure.reason.name(), "message": failure.message });
    let examples: Vec<Value> = report.examples.iter().map(example).collect();
    let mut object = json!({ "dry_run": dry_run, "still_failing": examples });
    for (name, count) in counts(pipeline, report) {
        object[name] = count.into();
    }
    object
}

fn print(pipeline: &Pipeline, report: &Report, dry_run: bool) -> std::io::Result<()> {
    let opening = if dry_run { "Dry run: " } else { "" };
    let counts: Vec<String> = counts(pipeline, report)
        .into_iter()
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    output::line(&format!("{opening}{}", counts.join(", ")))?;
    for (id, failure) in &report.examples {
        output::line(&format!("  {id}: {}", failure.message))?;
    }
    output::released(report.released)
}
