//! Which of an entity's numbers are used up, besides all those before its next one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The ledger keeps it as JSON, whose names must not change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Numbers {
    /// Another consumer has applied the events up to this one.
    pub imported: Option<i64>,
    /// A person has given these up.
    pub skipped: Ranges,
    /// Those after the next one whose events were discarded, or applied before there was an order.
    pub used_ahead: Ranges,
}

/// The first number of each run, with its last.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Ranges(BTreeMap<i64, i64>);

impl Numbers {
    /// The first number from `next` on that is not used up. Forgets those that it passes.
    pub fn pass_used(&mut self, mut next: i64) -> i64 {
        while let Some(run) = self
            .used_ahead
            .0
            .first_entry()
            .filter(|run| *run.key() <= next)
        {
            next = next.max(run.remove().saturating_add(1));
        }
        next
    }
}

impl Ranges {
    pub fn contains(&self, number: i64) -> bool {
        let before = self.0.range(..=number).next_back();
        before.is_some_and(|(_, &last)| number <= last)
    }

    pub fn add(&mut self, mut first: i64, mut last: i64) {
        while let Some((&start, &end)) = self.0.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.0.remove(&start);
            first = first.min(start);
            last = last.max(end);
        }
        self.0.insert(first, last);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_hold_what_a_set_would_in_the_fewest_runs() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut numbers = Numbers::default();
            let mut set = BTreeSet::new();
            for _ in 0..12 {
                let first = random.i64(0..60);
                let last = first + random.i64(0..4);
                numbers.used_ahead.add(first, last);
                set.extend(first..=last);
            }
            let ranges = &numbers.used_ahead;
            assert!((0..70).all(|number| ranges.contains(number) == set.contains(&number)));
            let runs = set.iter().filter(|&number| !set.contains(&(number - 1)));
            assert_eq!(ranges.0.len(), runs.count(), "seed {seed}");

            let from = random.i64(0..60);
            let free = (from..70).find(|number| !set.contains(number));
            assert_eq!(Some(numbers.pass_used(from)), free, "seed {seed}");
        }
    }
}
