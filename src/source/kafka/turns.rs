//! Partitions with a deep backlog take turns. A key lives in one partition, so a batch from one
//! holds more versions of each key than a batch from many, and folds to fewer rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// Each change of turn throws away what was fetched ahead.
const TURN: Duration = Duration::from_secs(1);

/// The stream whose turn it is, and since when.
#[derive(Default)]
pub struct Turns(Option<(i64, Instant)>);

impl Turns {
    /// Which of the `deep` streams is to be fetched now. A turn runs out only between batches.
    pub fn current(&mut self, deep: &[i64], is_between_batches: bool, now: Instant) -> Option<i64> {
        if self.0.is_none_or(|(stream, since)| {
            is_between_batches && now >= since + TURN || !deep.contains(&stream)
        }) {
            let following = deep
                .iter()
                .filter(|&&next| self.0.is_some_and(|(stream, _)| next > stream))
                .min();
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
    favoured: BTreeSet<String>,
    /// `None` between turns.
    favoured_since: Option<Instant>,
}

impl Fairness {
    /// The topics that are to be fetched alone for now. Each comes with what it has read, and whether it wants more.
    ///
    /// All that have waited longest are favoured together: hundreds of topics cannot each have a turn.
    pub fn favoured(
        &mut self,
        topics: &BTreeMap<&str, (i64, bool)>,
        now: Instant,
    ) -> &BTreeSet<String> {
        self.fed
            .retain(|topic, _| topics.contains_key(topic.as_str()));
        for (&topic, &(read, wants_more)) in topics {
            let fed = self.fed.entry(topic.to_owned()).or_insert((read, now));
            if fed.0 != read || !wants_more {
                *fed = (read, now);
            }
        }
        let wants_more = |topic: &String| topics.get(topic.as_str()).is_some_and(|state| state.1);
        let is_over =
            |since: &mut Instant| now >= *since + TURN || !self.favoured.iter().any(wants_more);
        if let Some(since) = self.favoured_since.take_if(is_over) {
            self.end_turn(since, now);
        }
        let hungriest = self
            .fed
            .values()
            .map(|&(_, fed_at)| fed_at)
            .min()
            .filter(|&fed_at| now >= fed_at + TURN);
        if let Some(hungriest) = hungriest.filter(|_| self.favoured_since.is_none()) {
            let starved = self
                .fed
                .iter()
                .filter(|(_, (_, fed_at))| *fed_at < hungriest + TURN / 2);
            self.favoured = starved.map(|(topic, _)| topic.clone()).collect();
            self.favoured_since = Some(now);
        }
        &self.favoured
    }

    fn end_turn(&mut self, since: Instant, now: Instant) {
        let favoured = std::mem::take(&mut self.favoured);
        let was_fed = |topic: &String| {
            self.fed
                .get(topic)
                .is_some_and(|&(_, fed_at)| fed_at > since)
        };
        // Those whose broker is away must not keep the turn.
        if !favoured.iter().any(was_fed) {
            self.fed
                .iter_mut()
                .filter(|(topic, _)| favoured.contains(*topic))
                .for_each(|(_, fed)| fed.1 = now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_gets_nothing_is_fetched_alone_until_it_has_caught_up() {
        let mut fairness = Fairness::default();
        let start = Instant::now();
        let mut favours_b = |halves: u32, b: (i64, bool)| {
            fairness
                .favoured(
                    &[("a", (halves.into(), true)), ("b", b)].into(),
                    start + TURN / 2 * halves,
                )
                .contains("b")
        };
        let seen = [
            (0, (0, true)),
            (1, (0, true)),
            (2, (0, true)),
            (3, (9, false)),
        ]
        .map(|(halves, b)| favours_b(halves, b));
        assert_eq!(seen, [false, false, true, false]);
    }

    #[test]
    fn starved_topics_share_a_turn_and_none_is_left_out() {
        let mut fairness = Fairness::default();
        let start = Instant::now();
        let mut topics = BTreeMap::from(["a", "b", "c", "d"].map(|topic| (topic, (0, true))));
        let mut most_favoured = 0;
        for tick in 0..45 {
            let favoured = fairness.favoured(&topics, start + TURN / 10 * tick);
            most_favoured = most_favoured.max(favoured.len());
            // The first topic of a fetch fills it.
            let first = topics
                .iter_mut()
                .find(|(topic, _)| favoured.is_empty() || favoured.contains(**topic));
            first.unwrap().1.0 += 1;
        }
        assert_eq!(most_favoured, 3);
        assert!(topics.values().all(|(read, _)| *read > 0), "{topics:?}");
    }

    #[test]
    fn every_deep_stream_gets_its_turn_and_one_that_is_no_longer_deep_loses_it() {
        let mut turns = Turns::default();
        let start = Instant::now();
        let taken: Vec<_> = (0..7)
            .filter_map(|half| turns.current(&[7, 3, 5], true, start + TURN / 2 * half))
            .collect();
        assert_eq!(taken, [3, 3, 5, 5, 7, 7, 3]);
        assert_eq!(turns.current(&[7, 3, 5], false, start + TURN * 9), Some(3));
        assert_eq!(
            (
                turns.current(&[7, 5], false, start),
                turns.current(&[], false, start)
            ),
            (Some(5), None)
        );
    }
}
