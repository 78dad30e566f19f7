//! Finds where a row can go wrong with no error, and no record could show it.

pub(super) mod rivals;
mod tables;

use super::Plan;
use crate::config::{Conflicts, EventPart, Pipeline, Problem, Source};
use crate::ledger::pipelines;
use crate::model::pause::Pause;
use crate::pg::Db;

/// Needs the ledger to be there, in any format.
pub async fn all(db: Db<'_>, pipeline: &Pipeline, plan: &Plan) -> Result<Vec<Problem>, Pause> {
    let mut hazards = tables::hazards(pipeline, plan);
    hazards.extend(
        rivals::hazards(pipeline, plan)
            .into_iter()
            .map(|(_, hazard)| hazard),
    );
    hazards.extend(forged_receipts(db, pipeline).await?);
    hazards.extend(unplaced_failures(db, pipeline, plan).await?);
    Ok(hazards)
}

/// The first release noted nothing of what was written after it had parked an event.
async fn unplaced_failures(
    db: Db<'_>,
    pipeline: &Pipeline,
    plan: &Plan,
) -> Result<Option<Problem>, Pause> {
    let unranked = pipeline
        .handlers
        .iter()
        .enumerate()
        .find(|&(index, _)| plan.writes_unranked(index));
    let Some((_, handler)) = unranked else {
        return Ok(None);
    };
    let cause = format!(
        "`{}` has no rank, so a retry of an event that the first release parked can overwrite what that release wrote later",
        handler.name
    );
    let hazard = Problem::new(
        handler.line,
        cause,
        "look at the rows of those events before you retry or discard them",
    );
    Ok(pipelines::has_unplaced_failures(db)
        .await?
        .then_some(hazard))
}

/// A receipt of the first release does not say whose it is, so only its content can show a forgery.
async fn forged_receipts(db: Db<'_>, pipeline: &Pipeline) -> Result<Vec<Problem>, Pause> {
    let overlooks_content = |source: &&Source| {
        let has_tenants =
            source.event.part(EventPart::Tenant).is_some() && source.event.id.len() == 1;
        has_tenants && (!source.event.compare.is_empty() || source.conflicts == Conflicts::Count)
    };
    let exposed: Vec<&Source> = pipeline.sources.iter().filter(overlooks_content).collect();
    if exposed.is_empty() || !pipelines::has_unattributed_receipts(db).await? {
        return Ok(Vec::new());
    }
    let hazard = |source: &Source| {
        let cause = format!(
            "the first release wrote receipts for `{}` that do not name their tenant, so if a producer forged a UUID then, \
             another tenant's event can pass for its repeat",
            source.name
        );
        Problem::new(
            source.line,
            cause,
            "set `retention.receipts`, which prunes them; receipts written since are safe",
        )
    };
    Ok(exposed.into_iter().map(hazard).collect())
}
