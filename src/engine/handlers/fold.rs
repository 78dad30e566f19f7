//! Decides which of a batch's versions of each key need writing.

use crate::model::outcome::Effect;

/// One event's version of a row. Keys and ranks are class numbers.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub key: u32,
    /// `None` where arrival order decides.
    pub rank: Option<u32>,
    pub deletes: bool,
}

/// Indexes into the versions. Each list but the last is in the order of its keys.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Folded {
    pub writes: Vec<usize>,
    pub deletes: Vec<usize>,
    pub losers: Vec<Loser>,
    /// Versions that met an equal rank earlier in the batch.
    pub tied: Vec<usize>,
    /// The versions of keys that cannot be folded.
    pub one_at_a_time: Vec<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Loser {
    pub version: usize,
    pub winner: usize,
    pub effect: Effect,
}

/// `versions` are in arrival order. `interchangeable` says whether the table's constraints would
/// treat two versions of one key alike.
pub fn fold(versions: &[Version], interchangeable: impl Fn(usize, usize) -> bool) -> Folded {
    let mut packed: Vec<u64> = versions
        .iter()
        .zip(0..)
        .map(|(version, index)| u64::from(version.key) << 32 | index)
        .collect();
    packed.sort_unstable();
    let order: Vec<usize> = packed
        .into_iter()
        .map(|both| both as u32 as usize)
        .collect();
    let mut folded = Folded {
        losers: Vec::with_capacity(versions.len()),
        ..Folded::default()
    };
    for of_key in order.chunk_by(|&a, &b| versions[a].key == versions[b].key) {
        match *of_key {
            [only] if versions[only].deletes => folded.deletes.push(only),
            [only] => folded.writes.push(only),
            // A delete also resets the columns that no value feeds, and cascades.
            _ if of_key
                .iter()
                .any(|&index| versions[index].deletes || !interchangeable(of_key[0], index)) =>
            {
                folded.one_at_a_time.extend(of_key);
            }
            _ => fold_key(versions, of_key, &mut folded),
        }
    }
    folded
}

fn fold_key(versions: &[Version], of_key: &[usize], folded: &mut Folded) {
    // `max_by_key` takes the last of equals, and the later arrival wins a tie.
    let Some(&winner) = of_key.iter().max_by_key(|&&index| versions[index].rank) else {
        return;
    };
    folded.writes.push(winner);
    let mut newest = None;
    for &version in of_key {
        let rank = versions[version].rank;
        if rank.is_some() && rank == newest {
            folded.tied.push(version);
        }
        if version != winner {
            folded.losers.push(Loser {
                version,
                winner,
                effect: if rank < newest {
                    Effect::Stale
                } else {
                    Effect::Superseded
                },
            });
        }
        newest = newest.max(rank);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(key: u32, rank: u32) -> Version {
        Version {
            key,
            rank: Some(rank),
            deletes: false,
        }
    }

    #[test]
    fn the_newest_wins_and_the_later_of_a_tie() {
        let folded = fold(
            &[write(2, 5), write(1, 1), write(2, 3), write(2, 5)],
            |_, _| true,
        );
        let losers = vec![
            Loser {
                version: 0,
                winner: 3,
                effect: Effect::Superseded,
            },
            Loser {
                version: 2,
                winner: 3,
                effect: Effect::Stale,
            },
        ];
        assert_eq!(
            folded,
            Folded {
                writes: vec![1, 3],
                losers,
                tied: vec![3],
                ..Folded::default()
            }
        );
    }

    #[test]
    fn a_delete_among_writes_or_a_differing_version_keeps_arrival_order() {
        let delete = |key| Version {
            deletes: true,
            ..write(key, 3)
        };
        let folded = fold(
            &[
                write(1, 1),
                delete(1),
                write(1, 4),
                delete(2),
                write(3, 1),
                write(3, 2),
            ],
            |_, b| b != 5,
        );
        assert_eq!(
            folded,
            Folded {
                deletes: vec![3],
                one_at_a_time: vec![0, 1, 2, 4, 5],
                ..Folded::default()
            }
        );
    }
}
