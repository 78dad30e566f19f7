//! Refuses a rebuild whose result would be wrong, and says why.

use foldhash::HashSet;

use super::Preview;
use super::targets::{Target, statements};
use crate::admin::job::history;
use crate::admin::job::replay::open_logs;
use crate::admin::{Error, Ledger};
use crate::config::{EventPart, Handler, Pipeline};
use crate::engine;
use crate::ledger::journal::{Applied, Cursor};
use crate::ledger::meaning::PartKind;
use crate::ledger::{decisions, definitions, handlers, streams};
use crate::model::outcome::Effect;
use crate::model::value::Kind;
use crate::pg::Db;
use crate::plan::Work;
use crate::plan::order::{self, Stake};

/// They give another result each time that they are called.
const CLOCKS: [&str; 10] = [
    "now",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "timeofday",
    "random",
    "gen_random_uuid",
    "uuidv4",
    "uuidv7",
    "nextval",
];
/// The same, and they take no brackets.
const BARE_CLOCKS: [&str; 6] = [
    "current_timestamp",
    "current_date",
    "current_time",
    "localtimestamp",
    "localtime",
    "'now'",
];

pub async fn all(ledger: &Ledger, preview: &mut Preview) -> Result<(), Error> {
    let Ledger { pipeline, store } = ledger;
    store
        .transact_or(async |db| against_ledger(db, pipeline, preview).await)
        .await?;
    for target in &preview.targets.tables {
        table(pipeline, preview, target)?;
    }
    other_handlers(pipeline, preview)?;
    for &index in &preview.handlers {
        clock(&pipeline.handlers[index])?;
        time_of_deletes(pipeline, preview, index)?;
        if preview.request.partial {
            whole_state(pipeline, preview, index)?;
        }
    }
    arrival_order(pipeline, preview)?;
    missing_history(ledger, preview).await
}

async fn against_ledger(
    db: Db<'_>,
    pipeline: &Pipeline,
    preview: &mut Preview,
) -> Result<(), Error> {
    for change in engine::changes_of(db, pipeline, &preview.plan).await? {
        let is_of_handler = matches!(
            change.part.kind,
            PartKind::KeyAndRank | PartKind::BusinessKey
        );
        let is_rebuilt = is_of_handler && preview.scope.handlers.contains(&change.part.name);
        // A partial rebuild relies on the ranks that are stored.
        if !is_rebuilt || preview.request.partial {
            return Err(pipeline.problems(vec![change.problem]).into());
        }
        if change.part.kind == PartKind::BusinessKey {
            preview.new_business_keys.push(change.part.name);
        }
    }
    if let Some((other, table)) = definitions::other_writer(db, preview.targets.names()).await? {
        return Err(Error::bad_request(
            format!("the pipeline {other} writes {table} too, and the rebuild would undo that"),
            "move its handler into this pipeline, or give it a table of its own",
        ));
    }
    let complete = handlers::complete(db).await?;
    let mut chosen = preview
        .handlers
        .iter()
        .map(|&index| &pipeline.handlers[index]);
    if let Some(Handler { name, .. }) =
        chosen.find(|own| own.awaits_backfill && !complete.contains(&own.name))
    {
        return Err(Error::bad_request(
            format!("`{name}` awaits its backfill"),
            format!("run `counterfoil backfill FILE --handler {name}`, or remove `starts`"),
        ));
    }
    let filters = Some(engine::filters(pipeline));
    let has_other_filters = |own: &streams::StoredStream| {
        own.next_offset > own.start_offset
            && (own.filters != filters || own.filters_since > own.start_offset)
    };
    if streams::all(db).await?.iter().any(has_other_filters) {
        let note =
            "events that an earlier file ignored are not read; `counterfoil backfill` applies them";
        preview.notes.push(note.to_owned());
    }
    Ok(())
}

fn table(pipeline: &Pipeline, preview: &Preview, target: &Target) -> Result<(), Error> {
    let table = &target.table;
    let name = &table.name;
    let refuse = |cause: String, fix: &str| Err(Error::bad_request(cause, fix));
    if (table.has_triggers || table.interference.has_rules) && !preview.request.fire_triggers {
        return refuse(
            format!("{name} has triggers or rules, which its copy would lack"),
            "add `--triggers fire` to have them fire for the rows that are repaired; what they write to a handler's columns counts as a difference",
        );
    }
    if table.interference.hides_rows {
        return refuse(
            format!("row security may hide rows of {name} from this role"),
            "rebuild as a role with BYPASSRLS",
        );
    }
    if !target.gets_rows && !preview.request.partial {
        return refuse(
            format!("these handlers only update {name}, so its rows do not come from their events"),
            "name the handler that makes them too; or, for an `update`, add --partial",
        );
    }
    let sql = preview
        .handlers
        .iter()
        .flat_map(|&index| statements(&pipeline.handlers[index]));
    let bare_name = target.name.table.to_lowercase();
    let words: Vec<String> = sql
        .map(|sql| sql.words())
        .filter(|words| words.contains(&bare_name))
        .flatten()
        .collect();
    let is_only_read = |column: &&crate::pg::catalog::Column| {
        !column.is_generated
            && !target.columns.contains(&column.name)
            && words.contains(&column.name.to_lowercase())
    };
    match table.columns.iter().find(is_only_read) {
        Some(column) => refuse(
            format!(
                "the SQL names `{}` of {name}, which no event gives, so a copy would lack it",
                column.name
            ),
            "have a handler write that column, or repair the table by hand",
        ),
        None => Ok(()),
    }
}

fn other_handlers(pipeline: &Pipeline, preview: &mut Preview) -> Result<(), Error> {
    let Preview {
        targets,
        plan,
        notes,
        ..
    } = preview;
    let all = pipeline.handlers.iter().zip(&plan.handlers).enumerate();
    let mut others: Vec<(&str, usize)> = Vec::new();
    for (_, (handler, planned)) in all.filter(|(index, _)| !preview.handlers.contains(index)) {
        let footprint = planned.work.action().footprint(handler);
        let name = &handler.name;
        for touch in footprint.tables.iter().filter(|touch| touch.writes) {
            let root = touch.table.root;
            let cascades = targets
                .cascades
                .iter()
                .filter(|own| touch.removes && own.parent == root);
            let mut reached = std::iter::once(root).chain(cascades.map(|own| own.child));
            if let Some(target) = reached.find_map(|root| targets.with_root(root)) {
                others.push((name, target));
                break;
            }
        }
        if let Some(cause) = &footprint.beyond {
            notes.push(format!(
                "if `{name}` writes these tables, that counts as a difference: {cause}"
            ));
        }
    }
    if let Some(&(name, target)) = others.first() {
        let table = &targets.tables[target].table.name;
        let flags: Vec<String> = others
            .iter()
            .map(|(name, _)| format!("--handler {name}"))
            .collect();
        return Err(Error::bad_request(
            format!("`{name}` changes {table} too, and the rebuild would undo that"),
            format!("add `{}`", flags.join(" ")),
        ));
    }
    for cascade in &targets.cascades {
        let ends = targets
            .with_root(cascade.child)
            .zip(targets.with_root(cascade.parent));
        let is_written = |target: usize, names: &[String]| {
            names
                .iter()
                .all(|name| targets.tables[target].columns.contains(name))
        };
        if let Some((child, parent)) = ends
            && !(is_written(child, &cascade.columns) && is_written(parent, &cascade.parent_columns))
            && preview
                .handlers
                .iter()
                .any(|&index| pipeline.handlers[index].deletes_rows())
        {
            return Err(Error::bad_request(
                format!(
                    "deletes cascade to {} through a column that no handler writes, which copies cannot repeat",
                    cascade.child_name
                ),
                "have the handlers write both ends of that foreign key",
            ));
        }
    }
    Ok(())
}

fn clock(handler: &Handler) -> Result<(), Error> {
    let computed = handler.values.iter().filter_map(|value| value.field.sql());
    for sql in statements(handler).into_iter().chain(computed) {
        let words = sql.words();
        let called = words
            .windows(2)
            .filter(|pair| pair[1] == "(")
            .map(|pair| &pair[0]);
        let mut called = called.filter(|word| CLOCKS.contains(&word.as_str()));
        let bare = words
            .iter()
            .find(|word| BARE_CLOCKS.contains(&word.as_str()));
        if let Some(word) = called.next().or(bare) {
            return Err(Error::bad_request(
                format!(
                    "`{}` uses {word}, so its events would not give the same rows again",
                    handler.name
                ),
                "take the value from the event, as with `event.time`; or leave the column to its default, which a rebuild keeps",
            ));
        }
    }
    Ok(())
}

/// A file's records have no timestamp, so a soft delete has taken the time at which it was applied.
fn time_of_deletes(pipeline: &Pipeline, preview: &Preview, index: usize) -> Result<(), Error> {
    let handler = &pipeline.handlers[index];
    let Some(merged) = preview.plan.handlers[index].work.merged() else {
        return Ok(());
    };
    let mut columns = merged.family.columns.iter();
    let column = columns.find(|own| own.marks_deleted && own.column.of_type.kind != Kind::Bool);
    let mut sources = handler.sources.iter().map(|&own| &pipeline.sources[own]);
    let source =
        sources.find(|own| own.files.is_some() && own.event.part(EventPart::Time).is_none());
    match column.zip(source).filter(|_| handler.delete_when.is_some()) {
        Some((own, source)) => Err(Error::bad_request(
            format!(
                "the events of `{}` have no time, so `{}` would set `{}` to the time of the rebuild",
                source.name, handler.name, own.column.name
            ),
            "give the source an `event.time`",
        )),
        None => Ok(()),
    }
}

/// Applied again over the real rows, its newest event must give its row, and an older one nothing.
fn whole_state(pipeline: &Pipeline, preview: &Preview, index: usize) -> Result<(), Error> {
    let planned = &preview.plan.handlers[index];
    if matches!(planned.work, Work::Write(_) | Work::Mirror(_)) && !planned.rank.is_empty() {
        return Ok(());
    }
    Err(Error::bad_request(
        format!(
            "the rows of `{}` do not follow from their newest event alone, so --partial cannot repair them",
            pipeline.handlers[index].name
        ),
        "--partial is for `upsert`, `update` and `replace` with a `newest_by` and no merge; rebuild this handler whole",
    ))
}

fn arrival_order(pipeline: &Pipeline, preview: &Preview) -> Result<(), Error> {
    let verdicts = order::verdicts(pipeline, &preview.plan);
    for verdict in preview.handlers.iter().map(|&index| &verdicts[index]) {
        let matters = |reason: &&order::Reason| match reason.stake {
            Stake::Rows | Stake::Unknown => true,
            Stake::FirstOfKey => preview.new_business_keys.contains(&verdict.handler),
            Stake::Constraints => false,
        };
        if let Some(reason) = verdict
            .because
            .iter()
            .find(matters)
            .filter(|_| !preview.request.any_order)
        {
            let cure = reason
                .fix
                .as_ref()
                .map(|fix| format!("{fix}; or "))
                .unwrap_or_default();
            return Err(Error::bad_request(
                format!(
                    "the result of `{}` depends on the order of its events: {}",
                    verdict.handler, reason.cause
                ),
                format!("{cure}add --any-order to vouch for it, as for a counter"),
            ));
        }
    }
    Ok(())
}

async fn missing_history(ledger: &Ledger, preview: &mut Preview) -> Result<(), Error> {
    let Ledger { pipeline, store } = ledger;
    let (logs, _) = open_logs(ledger, &preview.scope).await?;
    let mut unjudged = None;
    let mut backfills = HashSet::default();
    let needs = |applied: &Applied, is_known: bool| {
        backfills.extend(applied.backfilled_in());
        let mut own = preview
            .handlers
            .iter()
            .map(|&index| &pipeline.handlers[index])
            .zip(&applied.effects);
        let lacks_outcome = |(handler, effect): &(&Handler, &Effect)| {
            handler.max_age.is_some() && **effect == Effect::Unseen
        };
        unjudged = unjudged.or(own.find(lacks_outcome).map(|(handler, _)| &handler.name));
        super::work::is_needed(applied, is_known)
    };
    let mut survey =
        history::survey(store, &logs, &preview.scope, &Cursor::default(), needs).await?;
    if let Some(name) = unjudged {
        return Err(Error::bad_request(
            format!(
                "`{name}` has a `max_age`, and was not there to record whether earlier events were too old"
            ),
            "remove `max_age`, or use `counterfoil backfill`",
        ));
    }
    let look = async |db: Db<'_>| {
        Ok((
            decisions::has_imports(db).await?,
            decisions::erasures(db).await?,
        ))
    };
    let (has_imports, erasures) = store.transact(look).await?;
    survey
        .missing
        .extend(has_imports.then(|| "another consumer's ids or ranks were imported".to_owned()));
    survey
        .missing
        .extend((erasures > 0).then(|| "an entity was erased".to_owned()));
    preview.events = survey.events;
    // Only an event's entry says whether it was too old.
    let has_max_age = |&index: &usize| pipeline.handlers[index].max_age.is_some();
    if !preview.request.partial && !preview.handlers.iter().any(has_max_age) {
        preview.scope.reads_ignored = !backfills.is_empty();
        preview.backfills = backfills;
    }
    if survey.missing.is_empty() {
        return Ok(());
    }
    let missing = format!("history is missing: {}", history::summary(&survey.missing));
    if !preview.request.partial {
        return Err(Error::failed(
            missing,
            "add --partial to repair the rows whose newest event is still there",
        ));
    }
    preview.notes.push(missing);
    preview.notes.push(
        "if a row's newest event is gone, an earlier one of equal rank is taken for it".to_owned(),
    );
    Ok(())
}
