//! Gathers the handlers that merge into families, and refuses what cannot be right in any order.

mod columns;
mod outsiders;
mod ranks;

use std::sync::Arc;

pub use self::columns::is_constrained;

use self::columns::{constraints_on, member, require_feeding, soft_delete};
use self::outsiders::check_outsiders;
use self::ranks::{add_tracks, shared_rank};
use super::Merged;
use super::family::{Family, Member, Merging};
use crate::config::{Handler, Pipeline, Problem};
use crate::model::key::Key;
use crate::pg::catalog::Table;
use crate::pg::quote;
use crate::plan::actions::Work;
use crate::plan::actions::target::require_plain_writes;
use crate::plan::actions::write::Write;
use crate::plan::footprint::Brake;
use crate::plan::guards::{self, GuardGroup};
use crate::plan::handler::{HandlerPlan, require_one_spelling};
use crate::plan::statement::list;

/// A handler that writes rows by their key.
#[derive(Clone, Copy)]
struct Writer<'a> {
    index: usize,
    handler: &'a Handler,
    planned: &'a HandlerPlan,
    write: &'a Write,
}

/// Turns the `Write` of each handler that merges into a `Merge`.
pub fn join_families(
    pipeline: &Pipeline,
    plans: Vec<HandlerPlan>,
    guards: &[GuardGroup],
) -> Result<Vec<HandlerPlan>, Problem> {
    let mut writers = Vec::new();
    for (index, (handler, planned)) in pipeline.handlers.iter().zip(&plans).enumerate() {
        writers.extend(planned.work.write().map(|write| Writer {
            index,
            handler,
            planned,
            write,
        }));
    }
    let mut families: Vec<Arc<Family>> = Vec::new();
    for writer in writers.iter().filter(|writer| writer.handler.merges) {
        if families
            .iter()
            .any(|family| family.has_member(writer.index))
        {
            continue;
        }
        let is_kin = |other: &&Writer| {
            other.handler.merges
                && other.handler.writes_same_rows(writer.handler)
                && other.write.table.root == writer.write.table.root
        };
        let members: Vec<Writer> = writers.iter().filter(is_kin).copied().collect();
        let family = family(pipeline, &members, guards)?;
        check_outsiders(pipeline, &family, writer, &writers)?;
        families.push(Arc::new(family));
    }

    let merged = |(index, (handler, planned)): (usize, (&Handler, HandlerPlan))| {
        let family = families.iter().find(|family| family.has_member(index));
        let work = match (planned.work, family) {
            (Work::Write(write), Some(family)) => {
                let key = write.keys.of_row.iter();
                Work::Merge(Box::new(Merged {
                    key_names: key
                        .map(|part| quote(&handler.values[part.value].name))
                        .collect(),
                    write: *write,
                    family: family.clone(),
                    width: handler.values.len(),
                }))
            }
            (work, _) => work,
        };
        HandlerPlan { work, ..planned }
    };
    Ok(pipeline
        .handlers
        .iter()
        .zip(plans)
        .enumerate()
        .map(merged)
        .collect())
}

fn family(
    pipeline: &Pipeline,
    writers: &[Writer],
    guards: &[GuardGroup],
) -> Result<Family, Problem> {
    let first = writers[0];
    let table = &first.write.table;
    let mut columns = Vec::new();
    let mut members = Vec::new();
    for writer in writers {
        require_plain_writes(writer.handler, table)?;
        require_one_spelling(
            writer.handler,
            &writer.write.keys.of_row,
            writer.handler.key.line,
        )?;
        members.push(member(writer, &mut columns)?);
    }
    columns.extend(soft_delete(writers, table, &columns)?);
    let creates = members.iter().any(|member| member.creates);
    if creates {
        require_feeding(first, &columns)?;
    }

    let is_ranked = members.iter().any(|member| member.is_ranked);
    let keeps_state = is_ranked || creates && may_lack_row(writers, &members, &columns);
    let (rank, scale) = shared_rank(writers)?;
    let mut tracks = Vec::new();
    let mut marker = None;
    for (writer, member) in writers.iter().zip(&mut members) {
        let guard = guards::merged_member(guards, writer.index);
        if writer.handler.needs_column_ranks() {
            add_tracks(
                writer,
                member,
                guard.and_then(|guard| guard.space),
                &columns,
                &mut tracks,
            );
            marker = marker.or(guard.and_then(|guard| Some(guard.marker.as_ref()?.0)));
        }
    }
    let key = list(&first.write.keys.of_row, |part| {
        first.handler.values[part.value].name.clone()
    });
    let is_checked = |own: &Merging| {
        own.column.of_type.is_domain
            || constraints_on(table, &own.column).any(|each| !each.is_foreign_key)
    };
    Ok(Family {
        space: Key::digest(
            "merged row",
            &[
                pipeline.name.as_bytes(),
                table.ledger_name.as_bytes(),
                key.as_bytes(),
            ],
        ),
        can_propose: creates
            && !columns.iter().any(is_checked)
            && !table.has_triggers
            && !table.has_row_security
            && !table.columns.iter().any(|column| column.is_generated),
        unfolded_because: unfolded_because(writers, table, &columns),
        members,
        columns,
        keeps_state,
        rank,
        scale,
        tracks,
        marker,
        creates,
    })
}

/// Whether an event can bring totals, and yet not be able to make their row.
fn may_lack_row(writers: &[Writer], members: &[Member], columns: &[Merging]) -> bool {
    let always_makes_row = |(writer, member): (&Writer, &Member)| {
        let is_given = |column: usize| {
            let mut feeds = member.feeds.iter();
            feeds.any(|&(fed, value)| {
                fed == column && writer.handler.values[value].field.is_never_null()
            })
        };
        member.creates
            && (0..columns.len()).all(|column| !columns[column].is_required() || is_given(column))
    };
    !writers.iter().zip(members).all(always_makes_row)
}

fn unfolded_because(writers: &[Writer], table: &Table, columns: &[Merging]) -> Option<Brake> {
    let name = &table.name;
    if table.has_triggers && !writers.iter().any(|writer| writer.handler.fold) {
        let cause = format!("the triggers of {name} see each version");
        return Some(Brake::new(
            cause,
            Some("set `fold: true`, if they need only the newest"),
        ));
    }
    let constrained = columns.iter().find(|own| is_constrained(table, own))?;
    let cause = format!(
        "a constraint on `{}` must see each version",
        constrained.column.name
    );
    Some(Brake::new(cause, None))
}
