//! Partitions with a deep backlog take turns. A key lives in one partition, so a batch from one
//! holds more versions of each key than a batch from many, and folds to fewer rows.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

/// Each change of turn throws away what was fetched ahead.
const TURN: Duration = Duration::from_secs(1);

/// The stream whose turn it is, and since when.
#[derive(Default)]
pub struct Turns(Option<(i64, Instant)>);

impl Turns {
    /// Which of the `deep` streams is to be fetched now. A turn runs out only between batches.
    pub fn current(&mut self, deep: &[i64], is_between_batches: bool, now: Instant) -> Option<i64> {
        if self.0.is_none_or(|(stream, since)| is_between_batches && now >= since + TURN || !deep.contains(&stream)) {
            let following = deep.iter().filter(|&&next| self.0.is_some_and(|(stream, _)| next > stream)).min();
            self.0 = following.or(deep.iter().min()).map(|&stream| (stream, now));
        }
        self.0.map(|(stream, _)| stream)
    }
}

/// A fetch is filled in the order of its topics, so one topic's backlog would starve the others.
#[derive(Default)]
pub struct Fairness {
    /// The offsets read in each topic, added up, and when it last got records or had none to get.
    fed: HashMap<String, (i64, Instant)>,
    favoured: Option<(String, Instant)>,
}

impl Fairness {
    /// The topic that is to be fetched alone for now. Each comes with what it has read, and whether it wants more.
    pub fn favoured(&mut self, topics: &BTreeMap<&str, (i64, bool)>, now: Instant) -> Option<&str> {
        self.fed.retain(|topic, _| topics.contains_key(topic.as_str()));
        for (&topic, &(read, wants_more)) in topics {
            let fed = self.fed.entry(topic.to_owned()).or_insert((read, now));
            if fed.0 != read || !wants_more {
                *fed = (read, now);
            }
        }
        self.favoured
            .take_if(|(topic, since)| now >= *since + TURN || !topics.get(topic.as_str()).is_some_and(|state| state.1));
        let hungriest =
            self.fed.iter_mut().min_by_key(|(_, (_, since))| *since).filter(|(_, (_, since))| now >= *since + TURN);
        if let Some((topic, fed)) = hungriest.filter(|_| self.favoured.is_none()) {
            // One whose broker is away must not keep the turn.
            (fed.1, self.favoured) = (now + TURN, Some((topic.clone(), now)));
        }
        self.favoured.as_ref().map(|(topic, _)| topic.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_gets_nothing_is_fetched_alone_until_it_has_caught_up() {
        let (mut fairness, start) = (Fairness::default(), Instant::now());
        let mut favours_b = |halves: u32, b: (i64, bool)| {
            fairness.favoured(&[("a", (halves.into(), true)), ("b", b)].into(), start + TURN / 2 * halves) == Some("b")
        };
        let seen =
            [(0, (0, true)), (1, (0, true)), (2, (0, true)), (3, (9, false))].map(|(halves, b)| favours_b(halves, b));
        assert_eq!(seen, [false, false, true, false]);
    }

    #[test]
    fn every_deep_stream_gets_its_turn_and_one_that_is_no_longer_deep_loses_it() {
        let (mut turns, start) = (Turns::default(), Instant::now());
        let taken: Vec<_> =
            (0..7).filter_map(|half| turns.current(&[7, 3, 5], true, start + TURN / 2 * half)).collect();
        assert_eq!(taken, [3, 3, 5, 5, 7, 7, 3]);
        assert_eq!(turns.current(&[7, 3, 5], false, start + TURN * 9), Some(3));
        assert_eq!((turns.current(&[7, 5], false, start), turns.current(&[], false, start)), (Some(5), None));
    }
}
