//! `counterfoil prune`.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish};
use serde_json::json;

use super::ledger::{Consent, Ledger};
use super::{Error, output};
use crate::ledger::retention;
use crate::source::kafka::Inspector;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let Ledger { pipeline, store } = Ledger::open(&arguments.file).await?;
    let ends = match pipeline
        .retention
        .0
        .iter()
        .any(|&(kept, _)| kept.follows_progress())
    {
        true => Some(Inspector::new(&pipeline)?.ends().await?),
        false => None,
    };
    let mut cutoffs = Vec::new();
    for &(kept, span) in &pipeline.retention.0 {
        cutoffs.push((
            kept,
            retention::cutoff(&store, kept, span, ends.as_ref()).await?,
        ));
    }
    let deeds: Vec<String> = cutoffs
        .iter()
        .filter_map(|(kept, cutoff)| Some(format!("{} from before {:.0}", kept.name(), (*cutoff)?)))
        .collect();
    if !deeds.is_empty() {
        arguments
            .consent
            .ask(&format!("delete {}", deeds.join(", ")))?;
    }

    let mut report = json!({});
    let mut rows = Vec::new();
    for (kept, cutoff) in cutoffs {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let show = |deleted| spinner.set_message(format!("{}: {deleted} deleted", kept.name()));
        let deleted = match cutoff {
            Some(cutoff) => retention::sweep(&store, kept, cutoff, show).await?,
            None => 0,
        };
        report[kept.name()] = json!({ "deleted": deleted, "before": cutoff });
        let before = cutoff.map_or(
            "held back by a partition that has not been read".into(),
            |time| format!("{time:.0}"),
        );
        rows.push(vec![kept.name().to_owned(), deleted.to_string(), before]);
    }
    Ok(if json {
        output::json_line(&report)
    } else {
        output::table(&["PART", "DELETED", "FROM BEFORE"], rows)
    }?)
}
