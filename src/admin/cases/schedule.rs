//! The ways in which a case's events are delivered. It does no I/O.

use fastrand::Rng;

/// Up to this many events run in every order.
const EVERY_ORDER: usize = 5;
/// Up to this many, every order runs with a transaction for each event. A batch ends as its events
/// would one at a time, and is far quicker.
const EVERY_ORDER_SINGLY: usize = 3;
const SEEDED_ORDERS: usize = 40;
const SEEDED_CUTS: usize = 2;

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
/// `sees_batches` says that a handler can tell how events are cut, as `batch_sql` can.
pub fn variants(count: usize, sees_batches: bool) -> Vec<Schedule> {
    let written: Vec<usize> = (0..count).collect();
    let reversed: Vec<usize> = (0..count).rev().collect();
    let mut random = Rng::with_seed(count as u64);
    let mut shuffled = || {
        let mut order = written.clone();
        random.shuffle(&mut order);
        order
    };
    let orders = match count {
        ..=EVERY_ORDER => permutations(&written),
        _ => (0..SEEDED_ORDERS).map(|_| shuffled()).collect(),
    };

    let mut all = vec![Schedule::singly(reversed.clone())];
    for order in orders {
        all.push(match count <= EVERY_ORDER_SINGLY || sees_batches {
            true => Schedule::singly(order),
            false => Schedule(vec![order]),
        });
    }
    // Repeats of events that are applied, and of one that may still wait for the others.
    all.push(Schedule(vec![written.clone(), reversed.clone()]));
    if let [last, rest @ ..] = &reversed[..]
        && !rest.is_empty()
    {
        all.push(Schedule(vec![vec![*last], vec![*last], rest.to_vec()]));
    }
    if count > 2 {
        let orders: Vec<_> = (0..SEEDED_CUTS).map(|_| shuffled()).collect();
        for mut front in orders {
            let back = front.split_off(random.usize(1..count));
            all.push(Schedule(vec![front, back]));
        }
    }

    let mut distinct = vec![Schedule::singly(written)];
    for schedule in all {
        if !distinct.contains(&schedule) {
            distinct.push(schedule);
        }
    }
    distinct.split_off(1)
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
