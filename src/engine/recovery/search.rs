//! Cuts a batch into transactions so that a failing event is found and parked alone. Each
//! transaction takes the front of what is left, so events still commit in arrival order.

use std::ops::Range;

/// A failing range this short runs one event at a time, which names the culprit at once.
const SHORT: usize = 256;

pub struct Search {
    total: usize,
    next: Range<usize>,
    /// The end of a range that failed without naming its culprit.
    suspect_end: usize,
    /// How many events to try once no range is suspect.
    stride: usize,
    has_failed: bool,
    last_is_culprit: bool,
}

impl Search {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            next: 0..total,
            suspect_end: 0,
            stride: total,
            has_failed: false,
            last_is_culprit: false,
        }
    }

    /// The events for the next transaction.
    pub fn range(&self) -> Range<usize> {
        self.next.clone()
    }

    /// Whether the range's last event is to be parked instead of applied.
    pub fn last_is_culprit(&self) -> bool {
        self.last_is_culprit
    }

    pub fn forget_culprit(&mut self) {
        self.last_is_culprit = false;
    }

    pub fn runs_one_at_a_time(&self) -> bool {
        self.has_failed && !self.last_is_culprit && self.next.len() <= SHORT
    }

    /// Shortens the next range to at most `events`.
    pub fn limit(&mut self, events: usize) {
        if self.next.len() > events {
            self.take(events);
        }
    }

    /// The same, and expects the range after it to end about as soon.
    pub fn shorten(&mut self, events: usize) {
        self.limit(events);
        self.stride = events.max(16);
    }

    /// Returns whether any events are left.
    pub fn committed(&mut self) -> bool {
        let done = self.next.len();
        self.next.start = self.next.end;
        if self.last_is_culprit {
            // Expect the next fault about as far on as this one was.
            (self.suspect_end, self.stride) = (0, (done * 2).max(16));
        } else if self.suspect_end <= self.next.start {
            self.stride = self.stride.saturating_mul(2);
        }
        match self.suspect_end.saturating_sub(self.next.start) {
            0 => self.take(self.stride),
            suspects if suspects <= SHORT => self.take(suspects),
            suspects => self.take(suspects / 2),
        }
        self.next.start < self.total
    }

    /// `culprit` counts from the start of the range.
    pub fn failed(&mut self, culprit: Option<usize>) {
        let tried = self.next.len();
        let was_one_at_a_time = self.runs_one_at_a_time();
        self.has_failed = true;
        match culprit.or((tried == 1 && was_one_at_a_time).then_some(0)) {
            Some(culprit) => {
                self.take(culprit + 1);
                self.last_is_culprit = true;
            }
            None => {
                self.suspect_end = self.next.end;
                let is_untried_singly =
                    tried <= SHORT && !was_one_at_a_time && !self.last_is_culprit;
                self.take(if is_untried_singly { tried } else { tried / 2 });
            }
        }
    }

    fn take(&mut self, events: usize) {
        self.next.end = self
            .next
            .start
            .saturating_add(events.max(1))
            .min(self.total);
        self.last_is_culprit = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the events that were parked, and how many were run in all.
    fn simulate(bad: &[bool], names_culprit: bool) -> (Vec<usize>, usize) {
        let mut search = Search::new(bad.len());
        let mut parked = Vec::new();
        let mut run = 0;
        loop {
            let range = search.range();
            let applied = range.start..range.end - usize::from(search.last_is_culprit());
            run += applied.len();
            match bad[applied.clone()].iter().position(|&bad| bad) {
                Some(first) => search
                    .failed(Some(first).filter(|_| names_culprit && search.runs_one_at_a_time())),
                None => {
                    parked.extend(applied.end..range.end);
                    if !search.committed() {
                        return (parked, run);
                    }
                }
            }
        }
    }

    #[test]
    fn gets_past_events_that_only_fail_together() {
        let mut search = Search::new(3);
        let mut steps = 0..20;
        loop {
            assert!(steps.next().is_some(), "the search does not end");
            let range = search.range();
            let singly = search.runs_one_at_a_time();
            if !singly && range.contains(&0) && range.contains(&1) {
                search.failed(None);
            } else if range.contains(&2) && !search.last_is_culprit() {
                search.failed(singly.then_some(2 - range.start));
            } else if !search.committed() {
                break;
            }
        }
    }

    #[test]
    fn parks_exactly_the_bad_events_with_bounded_rework() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let total = random.usize(1..5000);
            let one_in = 1 << random.u32(0..13);
            let bad: Vec<bool> = (0..total).map(|_| random.u32(0..one_in) == 0).collect();
            let (parked, run) = simulate(&bad, seed % 2 == 0);
            assert_eq!(
                parked,
                (0..total).filter(|&index| bad[index]).collect::<Vec<_>>(),
                "seed {seed}"
            );
            assert!(run <= 40 * total, "seed {seed}: ran {run} for {total}");
        }
    }
}
