//! Gathers the handlers that merge into families, and refuses what cannot be right in any order.

use std::sync::Arc;

use super::Merged;
use super::family::{Family, Member, Merging, Track, TrackHome};
use crate::config::{Handler, Merge, Pipeline, Problem, WriteMode, suggest};
use crate::model::key::Key;
use crate::model::value::{Kind, PgType};
use crate::pg::catalog::{Column, Constraint, Table};
use crate::pg::quote;
use crate::plan::actions::Work;
use crate::plan::actions::fit::only_deletes;
use crate::plan::actions::target::require_plain_writes;
use crate::plan::actions::write::Write;
use crate::plan::footprint::Brake;
use crate::plan::guards::{self, GuardGroup};
use crate::plan::handler::{HandlerPlan, require_one_spelling};
use crate::plan::merges;
use crate::plan::operand::Operand;
use crate::plan::statement::{list, literal};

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
                table.name.as_bytes(),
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

/// Adds the columns that no earlier member writes.
fn member(writer: &Writer, columns: &mut Vec<Merging>) -> Result<Member, Problem> {
    let Writer {
        handler,
        planned,
        write,
        ..
    } = *writer;
    let mut feeds = Vec::new();
    for (index, value) in handler.columns() {
        let Some((column, given_as)) = write.column(value).zip(planned.types[index].as_ref())
        else {
            continue;
        };
        let refuse = |cause: String, fix: &str| Problem::new(value.field.line, cause, fix);
        let name = &value.name;
        if let Some((why, fix)) = merges::of(value.merge).and_then(|merge| merge.misfit(column)) {
            let merge = value.merge.name();
            let cause = format!(
                "`{name}` is {}, and cannot have `merge: {merge}`: {why}",
                column.of_type.shown
            );
            return Err(refuse(cause, fix));
        }
        if column.is_fixed_identity {
            let cause = format!("`{name}` is an identity, which no merge can change");
            return Err(refuse(
                cause,
                "run ALTER COLUMN ... SET GENERATED BY DEFAULT",
            ));
        }
        let known = columns.iter().position(|known| known.column.name == *name);
        let place = known.unwrap_or_else(|| {
            columns.push(merging(&write.table, column, value.merge, given_as));
            columns.len() - 1
        });
        let shared = &mut columns[place];
        if shared.merge != value.merge || shared.given_as.cast != given_as.cast {
            let cause = format!("another handler gives `{name}` another `merge` or `type`");
            return Err(refuse(cause, "give it the same in each"));
        }
        shared.holds_rank |= handler.newest_by.values.contains(&index);
        feeds.push((place, index));
    }
    Ok(Member {
        handler: writer.index,
        creates: handler.action.mode() == Some(WriteMode::Upsert) && !only_deletes(handler),
        is_ranked: handler.needs_column_ranks(),
        ranks: (!planned.rank.is_empty()).then_some(handler.ranks),
        feeds,
        tracks: Vec::new(),
    })
}

fn constraints_on<'a>(
    table: &'a Table,
    column: &'a Column,
) -> impl Iterator<Item = &'a Constraint> {
    table
        .constraints
        .iter()
        .filter(|each| each.columns.contains(&column.name))
}

fn merging(table: &Table, column: &Column, merge: Merge, given_as: &PgType) -> Merging {
    let mut indexes = table.indexes.iter();
    let mut merging = Merging {
        column: column.clone(),
        merge,
        given_as: given_as.clone(),
        marks_deleted: false,
        holds_rank: false,
        refers: constraints_on(table, column).any(|each| each.is_foreign_key)
            || indexes.any(|index| index.is_computed || index.columns.contains(&column.name))
            || table.links.referenced_columns.contains(&column.name),
        vet: None,
    };
    merging.vet = vet(table, &merging);
    merging
}

/// A value that loses, or waits in the ledger, never meets the table. So each is vetted by itself.
fn vet(table: &Table, merging: &Merging) -> Option<String> {
    let column = &merging.column;
    let is_whole = merging.accumulator().is_none_or(|merge| merge.picks_one());
    let is_own = |each: &&Constraint| {
        is_whole && each.columns.len() == 1 && !table.links.trigger_may_set(&column.name)
    };
    let own = constraints_on(table, column).filter(is_own);
    let checks: Vec<_> = own.filter_map(|each| each.check.as_ref()).collect();
    if checks.is_empty() && merging.given_as == column.of_type && column.of_type.is_checked_here() {
        return None;
    }
    Some(merging.vet_with(&checks, is_whole))
}

impl Merging {
    /// For a text that its column's limit leaves in doubt.
    pub fn vet_limit(&self) -> String {
        self.vet_with(&[], false)
    }

    /// An assignment refuses a long string, where a cast would cut it.
    fn vet_with(&self, checks: &[&(String, String)], is_whole: bool) -> String {
        let of_type = &self.column.of_type;
        // A domain's constraint is about the total, and not about what is added to it.
        let declared = if of_type.is_domain && !is_whole && self.merge.accumulates() {
            &of_type.cast
        } else {
            &of_type.shown
        };
        let collation = self.column.collation.as_ref();
        let collate = collation.map(|collation| format!(" COLLATE {}", collation.name));
        let check = |(name, expression): &&(String, String)| {
            let message = format!("the value violates check constraint \"{name}\"");
            format!(
                "IF ({expression}) IS FALSE THEN RAISE check_violation USING MESSAGE = {}, CONSTRAINT = {}; END IF;",
                literal(&message),
                literal(name)
            )
        };
        format!(
            "DECLARE {} {declared}{} := {}; BEGIN {} END",
            quote(&self.column.name),
            collate.unwrap_or_default(),
            self.cast("$1"),
            checks.iter().map(check).collect::<String>()
        )
    }
}

fn soft_delete(
    writers: &[Writer],
    table: &Table,
    columns: &[Merging],
) -> Result<Option<Merging>, Problem> {
    let mut named = writers
        .iter()
        .filter_map(|writer| Some((writer.handler, writer.handler.soft_delete.as_ref()?)));
    let Some((handler, name)) = named.next() else {
        return Ok(None);
    };
    let refuse = |cause: String, fix: String| Err(Problem::new(handler.line, cause, fix));
    let differs = |writer: &&Writer| {
        let Handler {
            delete_when,
            soft_delete,
            ..
        } = writer.handler;
        (delete_when.is_some() || soft_delete.is_some()) && soft_delete.as_ref() != Some(name)
    };
    if let Some(other) = writers.iter().find(differs) {
        return refuse(
            format!(
                "`{}` deletes softly in `{name}`, and `{}` deletes the same rows in another way",
                handler.name, other.handler.name
            ),
            format!("give both `soft_delete: {name}`"),
        );
    }
    if writers
        .iter()
        .all(|writer| writer.handler.delete_when.is_none())
    {
        return refuse(
            "`soft_delete` is set, and nothing deletes".into(),
            "add `delete_when`".into(),
        );
    }
    let Some(column) = table.column(name).filter(|column| !column.is_generated) else {
        let names = table.columns.iter().map(|column| column.name.as_str());
        return refuse(
            format!("{} has no column `{name}` to write", table.name),
            suggest(name, names),
        );
    };
    let fits = match column.of_type.kind {
        Kind::Bool => true,
        Kind::Timestamp { .. } | Kind::Date => !column.not_null,
        _ => false,
    };
    if !fits {
        return refuse(
            format!("`{name}` cannot mark a row as deleted, and be cleared again"),
            "make it a boolean, or a timestamptz that may be NULL".into(),
        );
    }
    if columns.iter().any(|own| own.column.name == *name) {
        return refuse(
            format!("`soft_delete` sets `{name}`, and so does a value"),
            "remove the value".into(),
        );
    }
    Ok(Some(Merging {
        marks_deleted: true,
        refers: false,
        ..merging(table, column, Merge::Newest, &column.of_type)
    }))
}

fn require_feeding(first: Writer, columns: &[Merging]) -> Result<(), Problem> {
    let table = &first.write.table;
    let handler = first.handler;
    let is_fed = |column: &&Column| {
        columns.iter().any(|own| own.column.name == column.name)
            || handler
                .key
                .values
                .iter()
                .any(|&value| handler.values[value].name == column.name)
    };
    let Some(Column { name, .. }) = table.required_columns().find(|column| !is_fed(column)) else {
        return Ok(());
    };
    Err(Problem::new(
        handler.action_line,
        format!(
            "the column `{name}` of {} is NOT NULL, and no handler that merges with `{}` feeds it",
            table.name, handler.name
        ),
        "feed it, give the column a default, or use `update`, which waits for the row",
    ))
}

/// Also returns the name of its types.
fn shared_rank(writers: &[Writer]) -> Result<(Vec<Operand>, String), Problem> {
    let types = |writer: &Writer| list(&writer.planned.rank, |part| part.family().to_owned());
    let mut ranked = writers
        .iter()
        .filter(|writer| writer.handler.needs_column_ranks());
    let Some(first) = ranked.next() else {
        return Ok((Vec::new(), String::new()));
    };
    let mut rank = first.planned.rank.clone();
    for other in ranked {
        if types(other) != types(first) {
            let cause = format!(
                "`{}` and `{}` merge into the same rows, and their ranks, of ({}) and ({}), cannot be compared",
                first.handler.name,
                other.handler.name,
                types(first),
                types(other)
            );
            return Err(Problem::new(
                other.handler.line,
                cause,
                "give both a `newest_by` of the same types",
            ));
        }
        guards::widen(&mut rank, other.planned.rank.clone());
    }
    if rank.is_empty() {
        let number = PgType {
            kind: Kind::Integer { bits: 64 },
            ..PgType::identifier()
        };
        rank.push(Operand::new(0, &number));
    }
    Ok((rank, types(first)))
}

fn add_tracks(
    writer: &Writer,
    member: &mut Member,
    space: Option<Key>,
    columns: &[Merging],
    tracks: &mut Vec<Track>,
) {
    let Writer {
        handler,
        planned,
        write,
        ..
    } = *writer;
    let mut homes = Vec::new();
    if write.ranks_in_row {
        let column = |part: &Operand| {
            member
                .feeds
                .iter()
                .find(|(_, value)| *value == part.value)
                .map(|(column, _)| *column)
        };
        let name = list(&planned.rank, |part| {
            handler.values[part.value].name.clone()
        });
        let holding: Option<Vec<usize>> = planned.rank.iter().map(column).collect();
        homes.extend(holding.map(|holding| (format!("row {name}"), TrackHome::Row(holding))));
    }
    if let Some(space) = space.filter(|_| !write.ranks_in_row || handler.guard.is_some()) {
        let name = handler.guard.as_ref().unwrap_or(&handler.name);
        homes.push((format!("guard {name}"), TrackHome::Ledger(space)));
    }
    for (name, home) in homes {
        let known = tracks.iter().position(|track| track.home == home);
        let place = known.unwrap_or_else(|| {
            tracks.push(Track {
                name,
                home,
                columns: Vec::new(),
            });
            tracks.len() - 1
        });
        let is_spoken_for = |&column: &usize| {
            let own = &columns[column];
            own.marks_deleted
                || own.merge == Merge::Newest && member.feeds.iter().any(|(fed, _)| *fed == column)
        };
        tracks[place]
            .columns
            .extend((0..columns.len()).filter(is_spoken_for));
        member.tracks.push(place);
    }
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

/// Whether a value that is fine by itself can be refused for what other events have written.
pub fn is_constrained(table: &Table, merging: &Merging) -> bool {
    let column = &merging.column;
    let is_total = merging
        .accumulator()
        .is_some_and(|merge| !merge.picks_one());
    let mut checks = constraints_on(table, column).filter(|each| !each.is_foreign_key);
    let is_wide = |each: &Constraint| is_total || each.columns.len() > 1 || each.check.is_none();
    checks.any(is_wide) || is_total && (column.of_type.is_domain || merging.refers)
}

/// The handlers of the table that are not of the family.
fn check_outsiders(
    pipeline: &Pipeline,
    family: &Family,
    own: &Writer,
    all: &[Writer],
) -> Result<(), Problem> {
    let table = &own.write.table;
    let name = &own.handler.name;
    let irreversible = family
        .columns
        .iter()
        .find(|column| column.merge != Merge::Newest);
    for other in all
        .iter()
        .filter(|other| other.write.table.root == table.root)
    {
        let handler = other.handler;
        let refuse = |cause: String, fix: &str| Err(Problem::new(handler.line, cause, fix));
        let removes = handler.deletes_rows() || handler.action.mode() == Some(WriteMode::Replace);
        if let Some(merging) = irreversible.filter(|_| removes) {
            let cause = format!(
                "`{}` deletes rows of {}, and the `merge: {}` of `{}` cannot be undone in any order",
                handler.name,
                table.name,
                merging.merge.name(),
                merging.column.name
            );
            return refuse(cause, "use `soft_delete`");
        }
        if family.has_member(other.index) {
            continue;
        }
        let clashes = |column: &&Merging| {
            let mut theirs = handler.columns();
            theirs.any(|(_, value)| {
                value.name == column.column.name
                    && (value.merge != column.merge || !value.merge.accumulates())
            })
        };
        let has_same_key = handler.action.mode() != Some(WriteMode::Replace)
            && other.key_names() == own.key_names();
        let is_skewed = |column: &&Merging| {
            let is_fed = handler
                .columns()
                .any(|(_, value)| value.name == column.column.name);
            handler.action.mode() == Some(WriteMode::Upsert) && !is_fed && column.default_counts()
        };
        if let Some(column) = family.columns.iter().find(is_skewed) {
            let cause = format!(
                "the default of `{}` would count in its `merge: {}` only where `{}` makes the row",
                column.column.name,
                column.merge.name(),
                handler.name
            );
            return refuse(cause, "drop that column's default");
        }
        if !family.rank.is_empty() && has_same_key {
            let cause = format!(
                "`{}` and `{name}` write the same rows, under two names for their table",
                handler.name
            );
            return refuse(cause, "spell the table's name alike in both");
        }
        if let Some(column) = family.columns.iter().find(clashes) {
            let cause = format!(
                "`{}` overwrites `{}`, which `{name}` merges",
                handler.name, column.column.name
            );
            return refuse(
                cause,
                "give it the same `key` and `merge` in both, or write it with one handler",
            );
        }
        if family.keeps_state && removes {
            let cause = format!(
                "`{}` deletes rows by another key than `{name}` ranks their columns by",
                handler.name
            );
            return refuse(cause, "delete each row by its whole key");
        }
    }
    let shares_guard = |(index, other): &(usize, &Handler)| {
        let mut members = family
            .members
            .iter()
            .map(|member| &pipeline.handlers[member.handler]);
        other.guard.is_some()
            && !other.merges
            && !family.has_member(*index)
            && members.any(|member| member.guard == other.guard)
    };
    match pipeline.handlers.iter().enumerate().find(shares_guard) {
        Some((_, other)) => Err(Problem::new(
            other.line,
            format!(
                "`{}` shares its `guard` with `{name}`, which ranks each column by itself",
                other.name
            ),
            "give it another `guard`, or none",
        )),
        None => Ok(()),
    }
}

impl Writer<'_> {
    fn key_names(&self) -> Vec<&String> {
        let key = self.write.keys.of_row.iter();
        key.map(|part| &self.handler.values[part.value].name)
            .collect()
    }
}
