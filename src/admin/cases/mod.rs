//! Runs cases through the engine, against the real tables, and leaves nothing behind.
//!
//! `rig` holds the sandbox and makes one run, of events that `records` has made and in an order
//! from `schedule`; `checks` reads what it left. `verdict` decides a case by its runs. If two
//! differ, `shrink` finds the fewest events that show it, and `cures` what to set.

mod checks;
mod cures;
mod delivery;
mod emitters;
mod first;
mod first_query;
mod records;
mod report;
mod rig;
mod schedule;
mod shrink;
#[cfg(test)]
mod tests;
mod trouble;
mod verdict;

pub(super) use self::first::first_case;
pub(super) use self::records::{has_csv_text, records};
pub use self::report::{Difference, Found, Mismatch, Report, Topic, Unapplied, Variation};
use self::rig::{Candidate, Rig};
use super::Error;
use crate::config::Pipeline;
use crate::config::cases::CaseFile;

/// Calls `report` as each case ends. An error means that the rest could not run.
pub async fn test(
    pipeline: &Pipeline,
    files: &[CaseFile],
    mut report: impl FnMut(Report),
) -> Result<(), Error> {
    let cases = files.iter().flat_map(|file| &file.cases);
    let rig = Rig::open(pipeline, cases).await?;
    // A file's mistakes show before any case runs.
    let mut candidates = Vec::new();
    for file in files {
        for case in &file.cases {
            candidates.push(Candidate::new(&rig, &file.file, case)?);
        }
    }
    for candidate in candidates {
        report(verdict::of(&rig, candidate).await?);
    }
    Ok(())
}
