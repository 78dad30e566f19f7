//! Applies `retention` now.

use jiff::Timestamp;

use super::{Error, Ledger};
use crate::config::Kept;
use crate::ledger::retention;
use crate::source::kafka::Inspector;

/// What would be deleted of one part of `retention`.
#[derive(Clone, Copy)]
pub struct Cutoff {
    pub part: Kept,
    /// `None` while a partition that has not been read holds it back.
    pub before: Option<Timestamp>,
}

pub struct Pruned {
    pub cutoff: Cutoff,
    pub deleted: u64,
}

pub async fn preview(Ledger { pipeline, store }: &Ledger) -> Result<Vec<Cutoff>, Error> {
    let parts = &pipeline.retention.0;
    let ends = if parts.iter().any(|(part, _)| part.follows_progress()) {
        Some(Inspector::new(pipeline)?.ends().await?)
    } else {
        None
    };
    let mut cutoffs = Vec::new();
    for &(part, span) in parts {
        let before = retention::cutoff(store, part, span, ends.as_ref()).await?;
        cutoffs.push(Cutoff { part, before });
    }
    Ok(cutoffs)
}

/// `progress` gets the number of rows that have been deleted of a part so far.
pub async fn carry_out(
    ledger: &Ledger,
    cutoffs: Vec<Cutoff>,
    progress: impl Fn(Kept, u64),
) -> Result<Vec<Pruned>, Error> {
    let mut pruned = Vec::new();
    for cutoff in cutoffs {
        let report = |deleted| progress(cutoff.part, deleted);
        let deleted = match cutoff.before {
            Some(before) => retention::sweep(&ledger.store, cutoff.part, before, report).await?,
            None => 0,
        };
        pruned.push(Pruned { cutoff, deleted });
    }
    Ok(pruned)
}
