//! `counterfoil status`.

use std::path::PathBuf;

use super::error::Error;
use super::{output, pipeline_file};
use crate::admin::status::{self, Position, Status};
use crate::config::Problem;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    let status = status::status(&ledger).await?;
    if json {
        output::json_line(&status)?;
    } else {
        print(&status)?;
    }
    if status.is_paused() {
        return Err(Error::Failed("the pipeline is paused".into()));
    }
    Ok(())
}

fn print(status: &Status) -> std::io::Result<()> {
    output::line(&match status.replicas.len() {
        0 => format!("{}: no replica is running", status.pipeline),
        count => format!(
            "{}: {count} running, {} events a second",
            status.pipeline, status.events_per_second
        ),
    })?;
    for pause in &status.pauses {
        output::line(&format!("Paused ({}): {}", pause.reason, pause.cause))?;
        output::line(&format!("  fix: {}", pause.fix))?;
    }
    for Problem { cause, fix, .. } in &status.warnings {
        output::line(&format!("Warning: {cause}"))?;
        output::line(&format!("  fix: {fix}"))?;
    }
    output::ignored_types("", &status.ignored_types)?;
    let age =
        |seconds: f64| humantime::format_duration(std::time::Duration::from_secs(seconds as u64));
    for depth in status.inbox.iter().filter(|depth| depth.events > 0) {
        output::line(&format!(
            "Inbox: {} {}, the oldest for {}",
            depth.events,
            depth.state,
            age(depth.oldest_seconds)
        ))?;
    }
    for depth in status.outbox.iter().filter(|depth| depth.messages > 0) {
        output::line(&format!(
            "Outbox to {}: {} {}, the oldest for {}",
            depth.destination,
            depth.messages,
            depth.state,
            age(depth.oldest_seconds)
        ))?;
    }
    for depth in &status.partial_rows {
        output::line(&format!(
            "Partial rows of {}: {} wait for more values, the oldest for {}",
            depth.table,
            depth.rows,
            age(depth.oldest_seconds)
        ))?;
    }
    for job in &status.jobs {
        let state = match (job.is_running, job.seconds_left) {
            (true, Some(seconds)) => format!("about {} left", age(seconds as f64)),
            (true, None) => "running".to_owned(),
            (false, _) => "stopped; run it again to go on, or with --cancel".to_owned(),
        };
        output::line(&format!(
            "Job: {} of {} by {}, {} of {} records, {state}",
            job.kind,
            job.handlers.join(", "),
            job.who,
            job.done,
            job.total
        ))?;
    }
    output::held(&status.held, &status.entities)?;
    if status.partitions.is_empty() {
        return Ok(());
    }
    let known = |number: Option<i64>| number.map_or("-".to_owned(), |number| number.to_string());
    let row = |at: &Position| {
        vec![
            format!("{}/{}", at.topic, at.partition),
            known(at.next_offset),
            known(at.end_offset),
            known(at.lag),
        ]
    };
    output::table(
        &["PARTITION", "NEXT", "END", "LAG"],
        status.partitions.iter().map(row),
    )
}
