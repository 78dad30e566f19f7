//! A family's rank, and the places in which its handlers would keep a rank for a whole row.

use super::Writer;
use crate::config::{Merge, Problem};
use crate::model::key::Key;
use crate::model::value::{Kind, PgType};
use crate::plan::actions::merge::family::{Member, Merging, Track, TrackHome};
use crate::plan::guards::{self};
use crate::plan::operand::Operand;
use crate::plan::statement::list;

/// Also returns the name of its types.
pub(super) fn shared_rank(writers: &[Writer]) -> Result<(Vec<Operand>, String), Problem> {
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

pub(super) fn add_tracks(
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
        homes.push((
            format!("guard {:x}", space.short()),
            TrackHome::Ledger(space),
        ));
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
