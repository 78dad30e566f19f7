//! Partitions with a deep backlog take turns. A key lives in one partition, so a batch from one
//! holds more versions of each key than a batch from many, and folds to fewer rows.

use std::time::{Duration, Instant};

/// Each change of turn throws away what was fetched ahead.
const TURN: Duration = Duration::from_secs(1);

/// The stream whose turn it is, and since when.
#[derive(Default)]
pub struct Turns(Option<(i64, Instant)>);

impl Turns {
    /// Which of the `deep` streams is to be fetched now.
    pub fn current(&mut self, deep: &[i64], now: Instant) -> Option<i64> {
        if self.0.is_none_or(|(stream, since)| now >= since + TURN || !deep.contains(&stream)) {
            let following = deep.iter().filter(|&&next| self.0.is_some_and(|(stream, _)| next > stream)).min();
            self.0 = following.or(deep.iter().min()).map(|&stream| (stream, now));
        }
        self.0.map(|(stream, _)| stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_deep_stream_gets_its_turn_and_one_that_is_no_longer_deep_loses_it() {
        let (mut turns, start) = (Turns::default(), Instant::now());
        let taken: Vec<_> = (0..7).filter_map(|half| turns.current(&[7, 3, 5], start + TURN / 2 * half)).collect();
        assert_eq!(taken, [3, 3, 5, 5, 7, 7, 3]);
        assert_eq!((turns.current(&[7, 5], start), turns.current(&[], start)), (Some(5), None));
    }
}
