//! Cuts a difference down to the fewest events, and to the plainest delivery, that still show it.

use super::report::Variation;
use super::rig::{Candidate, Ending, Rig};
use super::schedule::Schedule;
use super::trouble::Trouble;

/// Up to this many events, every subset is tried.
const EVERY_SUBSET: usize = 6;

/// Two runs of the same events that end differently.
pub struct Pair {
    pub schedule: Schedule,
    /// Of its events as written, and then of the schedule.
    pub endings: [Ending; 2],
}

pub struct Search<'a, 'c> {
    pub rig: &'a Rig,
    pub candidate: &'a mut Candidate<'c>,
    /// The index of the check whose rows differ.
    pub check: usize,
}

impl Search<'_, '_> {
    pub async fn shrink(mut self, mut pair: Pair) -> Result<(Variation, Pair), Trouble> {
        // A sequence's values differ between any two runs, and no order is to blame for that.
        let written = pair.schedule.as_written();
        let again = self.rig.run(self.candidate, &written).await?;
        if self.differ(&pair.endings[0], &again) {
            pair.schedule = written;
            pair.endings[1] = again;
            return Ok((Variation::Chance, pair));
        }
        self.drop_runs_of_events(&mut pair).await?;
        self.try_subsets(&mut pair).await?;
        self.prefer(pair.schedule.without_repeats(), &mut pair)
            .await?;
        self.prefer(Schedule::singly(pair.schedule.order()), &mut pair)
            .await?;
        if pair.schedule.has_batches() && !pair.schedule.has_repeats() {
            self.prefer(Schedule(vec![pair.schedule.events()]), &mut pair)
                .await?;
        }
        let variation = if pair.schedule.has_repeats() {
            Variation::Repeats
        } else if pair.schedule.has_batches() {
            Variation::Batches
        } else {
            Variation::Order
        };
        Ok((variation, pair))
    }

    /// Leaves out halves, then quarters, and so on, while there are too many events for `try_subsets`.
    async fn drop_runs_of_events(&mut self, pair: &mut Pair) -> Result<(), Trouble> {
        let mut length = pair.schedule.events().len() / 2;
        while length > 0 && pair.schedule.events().len() > EVERY_SUBSET {
            let mut has_shrunk = false;
            for dropped in pair.schedule.events().chunks(length) {
                let fewer = pair.schedule.keeping(|event| !dropped.contains(&event));
                has_shrunk |= self.prefer(fewer, pair).await?;
            }
            // Without one event, another may have become needless.
            if length > 1 || !has_shrunk {
                length /= 2;
            }
        }
        Ok(())
    }

    async fn try_subsets(&mut self, pair: &mut Pair) -> Result<(), Trouble> {
        let events = pair.schedule.events();
        if events.len() > EVERY_SUBSET {
            return Ok(());
        }
        // Each has a bit for each event.
        let mut subsets: Vec<u32> = (1..(1 << events.len()) - 1).collect();
        subsets.sort_by_key(|subset| subset.count_ones());
        for subset in subsets {
            let is_in = |event| {
                events
                    .binary_search(&event)
                    .is_ok_and(|bit| subset >> bit & 1 == 1)
            };
            if self.prefer(pair.schedule.keeping(is_in), pair).await? {
                break;
            }
        }
        Ok(())
    }

    /// Takes the schedule in place of the pair's if it shows a difference too, and says whether it does.
    async fn prefer(&mut self, schedule: Schedule, pair: &mut Pair) -> Result<bool, Trouble> {
        if schedule == pair.schedule || schedule == schedule.as_written() {
            return Ok(false);
        }
        match self.run_both(&schedule).await {
            Ok(endings) if self.differ(&endings[0], &endings[1]) => {
                *pair = Pair { schedule, endings };
                Ok(true)
            }
            // A query may not work without the events that were left out.
            Ok(_) | Err(Trouble::Case(_)) => Ok(false),
            Err(trouble) => Err(trouble),
        }
    }

    async fn run_both(&mut self, schedule: &Schedule) -> Result<[Ending; 2], Trouble> {
        let written = self.rig.run(self.candidate, &schedule.as_written()).await?;
        Ok([written, self.rig.run(self.candidate, schedule).await?])
    }

    fn differ(&self, left: &Ending, right: &Ending) -> bool {
        let check = &self.candidate.checks[self.check];
        !check.are_same(&left.rows[self.check], &right.rows[self.check])
    }
}
