//! The ways in which a case's events are delivered. It does no I/O.

use fastrand::Rng;

/// Up to this many events run in every order.
const EVERY_ORDER: usize = 5;
const SEEDED_ORDERS: usize = 40;
/// One order in this many is cut in two.
const CUT_EVERY: usize = 8;

/// Batches of events, which are indexes into the case's records. No batch has one twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(pub Vec<Vec<usize>>);

impl Schedule {
    pub fn singly(events: impl IntoIterator<Item = usize>) -> Self {
        Self(events.into_iter().map(|event| vec![event]).collect())
    }

    /// With repeats.
    pub fn order(&self) -> Vec<usize> {
        self.0.concat()
    }

    /// Each once, as they are written.
    pub fn events(&self) -> Vec<usize> {
        let mut events = self.order();
        events.sort_unstable();
        events.dedup();
        events
    }

    pub fn has_repeats(&self) -> bool {
        self.events().len() < self.order().len()
    }

    pub fn has_batches(&self) -> bool {
        self.0.iter().any(|batch| batch.len() > 1)
    }

    /// Its events in the order of the file, one at a time.
    pub fn as_written(&self) -> Self {
        Self::singly(self.events())
    }

    pub fn without_repeats(&self) -> Self {
        let mut seen = std::collections::HashSet::new();
        self.keeping(|event| seen.insert(event))
    }

    pub fn keeping(&self, mut is_kept: impl FnMut(usize) -> bool) -> Self {
        let mut batches = self.0.clone();
        for batch in &mut batches {
            batch.retain(|&event| is_kept(event));
        }
        batches.retain(|batch| !batch.is_empty());
        Self(batches)
    }
}

/// All the schedules to try after the written one. They are the same on every call.
///
/// A run costs by its transactions, and a batch ends as its events would one at a time. So most
/// orders are one batch, unless a handler `sees_batches`, as `batch_sql` does.
pub fn variants(count: usize, sees_batches: bool) -> Vec<Schedule> {
    let written: Vec<usize> = (0..count).collect();
    let reversed: Vec<usize> = (0..count).rev().collect();
    let mut random = Rng::with_seed(count as u64);
    let mut orders = match count {
        ..=EVERY_ORDER => permutations(&written),
        _ => shuffles(&written, &mut random),
    };
    orders.retain(|order| *order != written && *order != reversed);

    // Backwards, the first event is the likeliest to wait for the others. It comes twice meanwhile.
    let mut all = vec![Schedule::singly(
        reversed.iter().take(1).chain(&reversed).copied(),
    )];
    for (index, mut order) in orders.into_iter().enumerate() {
        if sees_batches {
            all.push(Schedule::singly(order.clone()));
        }
        if index % CUT_EVERY == 0 {
            let back = order.split_off(random.usize(1..count));
            all.push(Schedule(vec![order, back]));
        } else if !sees_batches {
            all.push(Schedule(vec![order]));
        }
    }
    if count > 1 {
        all.push(Schedule(vec![written, reversed]));
    }
    all
}

fn shuffles(events: &[usize], random: &mut Rng) -> Vec<Vec<usize>> {
    let shuffled = |_| {
        let mut order = events.to_vec();
        random.shuffle(&mut order);
        order
    };
    (0..SEEDED_ORDERS).map(shuffled).collect()
}

fn permutations(events: &[usize]) -> Vec<Vec<usize>> {
    if events.is_empty() {
        return vec![Vec::new()];
    }
    let mut all = Vec::new();
    for place in 0..events.len() {
        let mut rest = events.to_vec();
        let first = rest.remove(place);
        for mut order in permutations(&rest) {
            order.insert(0, first);
            all.push(order);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn five_events_or_fewer_run_in_every_order() {
        for (count, expected) in [(1, 1), (2, 2), (3, 6), (4, 24), (5, 120)] {
            let mut orders = BTreeSet::from([(0..count).collect()]);
            let all = variants(count, false);
            orders.extend(all.iter().map(|own| own.without_repeats().order()));
            assert_eq!(orders.len(), expected);
        }
    }

    #[test]
    fn every_variant_has_every_event_and_some_repeat_or_batch_them() {
        for count in [2, 3, 5, 6, 50] {
            let all = variants(count, true);
            assert_eq!(all, variants(count, true));
            assert!(all.iter().all(|own| own.events().len() == count));
            assert!(all.iter().any(Schedule::has_repeats));
            assert!(all.iter().any(Schedule::has_batches));
        }
    }
}
