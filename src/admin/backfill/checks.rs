//! Refuses a backfill whose result would be wrong, unless a person vouches for it.

use foldhash::HashSet;

use super::{Preview, Request};
use crate::admin::job::history;
use crate::admin::job::replay::open_logs;
use crate::admin::{Error, Ledger};
use crate::config::{Action, Handler, Pipeline};
use crate::ledger::journal::{self, Applied};
use crate::ledger::{decisions, pruning};
use crate::model::outcome::Effect;
use crate::model::pause::Pause;
use crate::pg::Db;
use crate::plan::Plan;
use crate::plan::order::{self, Reason, Stake};

pub const START_OVER: &str =
    "start over under a new name, on an empty table, with `starts: after_backfill`";

/// The journal does not say where, among a record's applied events, the ignored ones lay.
pub fn refuse_split(pipeline: &Pipeline, handler: &Handler) -> Result<(), Error> {
    let mut sources = handler
        .sources
        .iter()
        .map(|&index| &pipeline.sources[index]);
    match sources.find(|source| source.split.is_some() && source.webhook.is_none()) {
        Some(source) => Err(Error::bad_request(
            format!(
                "the source `{}` has `split`, so its events cannot be backfilled in their order",
                source.name
            ),
            "use `rebuild`, if other handlers have taken the same events; or else put the handler in a pipeline of its own",
        )),
        None => Ok(()),
    }
}

pub fn require_consent_to_emit(handler: &Handler, request: &Request) -> Result<(), Error> {
    let calls_emit =
        |sql: &crate::config::Sql| sql.words().windows(2).any(|pair| pair == ["emit", "("]);
    let emits = match &handler.action {
        Action::Emit(_) => true,
        Action::Sql(statements) => statements
            .iter()
            .any(|statement| calls_emit(&statement.sql)),
        Action::BatchSql(sql) => calls_emit(sql),
        _ => false,
    };
    if emits && !request.emit {
        return Err(Error::bad_request(
            format!(
                "`{}` would send a message for each earlier event",
                handler.name
            ),
            "add --emit if that is meant",
        ));
    }
    Ok(())
}

/// Why old events must not meet new ones out of order, with the ways out.
pub fn order(
    pipeline: &Pipeline,
    plan: &Plan,
    handler: usize,
    request: &Request,
) -> Option<String> {
    let verdict = order::verdicts(pipeline, plan).swap_remove(handler);
    let matters = |reason: &Reason| match reason.stake {
        Stake::Rows | Stake::FirstOfKey => true,
        Stake::Unknown => !request.any_order,
        Stake::Constraints => false,
    };
    let reason = verdict
        .because
        .into_iter()
        .chain(verdict.settled)
        .find(matters)?;
    let vouch = match reason.stake {
        Stake::Unknown => " (--any-order vouches that it does not, as for a counter)",
        _ => "",
    };
    Some(format!("{}{vouch}", reason.cause))
}

/// Reads the journal, and notes in the preview what there is to do.
pub async fn history(
    ledger: &Ledger,
    plan: &Plan,
    preview: &mut Preview,
    order: Option<&str>,
) -> Result<(), Error> {
    let Ledger { pipeline, store } = ledger;
    let Request { handler: name, .. } = &preview.request;
    let (logs, _) = open_logs(ledger, &preview.scope).await?;
    let mut layouts = HashSet::default();
    let mut is_overtaken = false;
    let mut reaches_rebuild = false;
    let mut last_live = None;
    let mut backfills = HashSet::default();
    let needs = |applied: &Applied, _| {
        reaches_rebuild |= applied.entry < preview.rebuilt_before && !applied.was_ignored;
        let is_unseen =
            applied.effects[0] == Effect::Unseen && applied.entry >= preview.rebuilt_before;
        if is_unseen {
            layouts.insert(applied.layout);
        }
        if applied.effects[0].was_wanted() && !applied.is_by_backfill {
            is_overtaken |= !layouts.is_empty();
            last_live = Some(applied.entry);
        }
        backfills.extend(applied.backfilled_in());
        is_unseen
    };
    let mut survey = history::survey(store, &logs, &preview.scope, &preview.start, needs).await?;

    if reaches_rebuild && preview.was_rebuilt_otherwise {
        return Err(Error::failed(
            format!(
                "`{name}` was rebuilt when it wanted other events, and the ledger cannot tell which of the earlier ones it has had"
            ),
            format!(
                "run `counterfoil rebuild FILE --handler {name}` first, and then this for the events that were ignored"
            ),
        ));
    }
    let has_nothing_to_read = survey.events == 0 && logs.progress(&preview.start).total == 0;
    if let Some(cause) = order.filter(|_| !has_nothing_to_read && (!preview.is_off || is_overtaken))
    {
        let awaits_backfill = pipeline.handlers[preview.handler].awaits_backfill;
        let fix = if is_overtaken {
            format!(
                "it has had later events already; run `counterfoil rebuild FILE --handler {name}`, or {START_OVER}"
            )
        } else if awaits_backfill || last_live.is_some() {
            // A rebuild would not read the events that were ignored.
            format!("it has had events already; {START_OVER}")
        } else {
            "give it `starts: after_backfill`, and deploy that file".to_owned()
        };
        let cause = format!("the result of `{name}` depends on the order of its events: {cause}");
        return Err(Error::bad_request(cause, fix));
    }

    let known = store
        .transact(async |db| journal::layouts(db).await)
        .await?;
    let is_gone = |old: &&String| {
        pipeline
            .handlers
            .iter()
            .all(|handler| handler.name != **old)
    };
    let lacking = layouts
        .iter()
        .filter_map(|id| known.get(id))
        .filter(|names| !names.contains(name));
    if let Some(old) = lacking
        .flatten()
        .filter(is_gone)
        .min()
        .filter(|_| !preview.request.not_renamed)
    {
        return Err(Error::bad_request(
            format!(
                "`{name}` may be `{old}` under a new name, and would then apply its events a second time"
            ),
            "if it is another handler, add --not-renamed; if it is the same, add `--not-renamed --from TIME` with the time of the change",
        ));
    }

    let forgotten = store
        .transact(async |db| forgotten(db, plan, preview).await)
        .await?;
    survey.missing.extend(forgotten);
    if !survey.missing.is_empty() && !preview.request.force {
        return Err(Error::failed(
            format!(
                "the backfill cannot be exact: {}",
                history::summary(&survey.missing)
            ),
            "choose a later --from; or add --force, to go without what is gone and vouch that the handler has seen none of the rest",
        ));
    }
    preview.events = survey.events;
    preview.backfills = backfills;
    preview.last_live = last_live.filter(|_| order.is_some());
    preview.notes = survey.missing;
    if !preview.is_off && order::verdicts(pipeline, plan)[preview.handler].ties_by_arrival {
        let note = "an earlier event wins over a live one of equal rank; a rebuild afterwards would put that right";
        preview.notes.push(note.to_owned());
    }
    Ok(())
}

/// What the ledger cannot say, apart from the journal.
async fn forgotten(db: Db<'_>, plan: &Plan, preview: &Preview) -> Result<Vec<String>, Pause> {
    let horizons = pruning::horizons(db).await?;
    let from = preview.request.from.map(|from| from.as_microsecond());
    let reaches = |horizon: Option<i64>| horizon.is_some() && horizon >= from;
    let handler = preview.handler;
    let causes = [
        (
            from.is_none() && decisions::has_imported_event_ids(db).await?,
            "the ids of events that another consumer applied were imported",
        ),
        (
            reaches(horizons.guards) && plan.uses_guard_table(handler)
                || reaches(horizons.markers) && plan.heeds_markers(handler),
            "`retention` has pruned ranks",
        ),
        (
            reaches(horizons.business_keys) && plan.has_business_key(handler),
            "`retention` has pruned business keys",
        ),
    ];
    let found = causes.into_iter().filter(|(holds, _)| *holds);
    Ok(found.map(|(_, cause)| cause.to_owned()).collect())
}
