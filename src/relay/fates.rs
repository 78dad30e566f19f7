//! Decides, from a destination's answers, what becomes of each message and of the destination.

use std::time::Duration;

use crate::config::{Delivery, Retry};
use crate::ledger::outbox::Fate;
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::Pause;

/// If at least this many messages all fail, the destination is at fault and not they.
const MANY: usize = 8;

/// Causes hold no secret and nothing of a payload, but for those of `Refused` and `Failed`.
#[derive(Clone, Debug)]
pub enum Answer {
    Taken,
    /// This message will never do.
    Refused(String),
    /// It may do later. The pause is for when every message fares so.
    Failed(String, Pause),
    /// It did not leave this process.
    NotSent(Pause),
    /// The destination takes nothing now, and may have said for how long.
    Busy(Pause, Option<Duration>),
    /// The destination is at fault, and it may have been taken.
    Interrupted(Pause),
    /// The fault may be the message's or the destination's, and it may have been taken.
    Doubtful(Pause),
}

#[derive(Default)]
pub struct Judged {
    pub fates: Vec<Fate>,
    pub pause: Option<Pause>,
    /// How long the destination has asked to be left alone.
    pub rest: Option<Duration>,
}

pub fn dead(reason: FailureReason, message: impl Into<String>) -> Fate {
    Fate::Dead(Box::new(Failure::new(reason, message)))
}

/// Each answer comes with the attempts that its message had spent before.
pub fn judge(answers: Vec<(Answer, usize)>, delivery: Delivery, retry: &Retry) -> Judged {
    // A destination that deals with some messages is up, so trouble with the others is theirs.
    let is_up = answers
        .iter()
        .any(|(answer, _)| matches!(answer, Answer::Taken | Answer::Refused(_)));
    let mut judged = Judged::default();
    let may_repeat = delivery == Delivery::AtLeastOnce;
    let are_many = answers.len() >= MANY;
    for (answer, attempts) in answers {
        let answer = match answer {
            Answer::Failed(_, pause) if (!is_up && are_many) || !may_repeat => {
                Answer::Doubtful(pause)
            }
            other => other,
        };
        let spend_attempt = |cause: String| {
            let wait = retry.wait_after(attempts + 1, fastrand::f64());
            match wait {
                Some(wait) if may_repeat => Fate::TryAgainIn(wait),
                _ => dead(FailureReason::Refused, cause),
            }
        };
        let (fate, pause) = match answer {
            Answer::Taken => (Fate::Sent, None),
            Answer::Refused(cause) => (dead(FailureReason::Refused, cause), None),
            Answer::Failed(cause, _) => (spend_attempt(cause), None),
            Answer::NotSent(pause) => (Fate::Untried, Some(pause)),
            Answer::Busy(pause, wait) => {
                let wait = wait.map(|wait| wait.min(retry.backoff.max));
                judged.rest = judged.rest.max(wait);
                if may_repeat {
                    (Fate::Untried, Some(pause))
                } else {
                    (spend_attempt(pause.cause.clone()), Some(pause))
                }
            }
            Answer::Interrupted(pause) | Answer::Doubtful(pause) if !may_repeat => {
                let cause = format!(
                    "{}; it may have been taken, so retry it by its id only if it was not",
                    pause.cause
                );
                (
                    dead(FailureReason::Unknown, cause),
                    Some(pause).filter(|_| !is_up),
                )
            }
            Answer::Doubtful(pause) if is_up => (spend_attempt(pause.cause), None),
            // In case the fault is its own after all, others get to go first.
            Answer::Doubtful(pause) => (Fate::Postponed, Some(pause)),
            Answer::Interrupted(pause) => (Fate::Untried, Some(pause)),
        };
        judged.fates.push(fate);
        judged.pause = judged.pause.or(pause);
    }
    judged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::pause::PauseReason;

    fn fates(answers: &[Answer], delivery: Delivery) -> (Vec<&'static str>, bool) {
        let judged = judge(
            answers.iter().map(|answer| (answer.clone(), 0)).collect(),
            delivery,
            &Retry::DEFAULT,
        );
        let name = |fate: &Fate| match fate {
            Fate::Dead(failure) => failure.reason.name(),
            Fate::TryAgainIn(_) => "later",
            Fate::Untried => "untried",
            Fate::Postponed => "postponed",
            _ => "sent",
        };
        (
            judged.fates.iter().map(name).collect(),
            judged.pause.is_some(),
        )
    }

    #[test]
    fn only_a_message_that_never_left_is_sent_again_at_most_once() {
        let pause = Pause::new(PauseReason::DestinationUnavailable, "down");
        let answers = [
            Answer::NotSent(pause.clone()),
            Answer::Busy(pause.clone(), None),
            Answer::Doubtful(pause.clone()),
            Answer::Failed("500".into(), pause),
        ];
        assert_eq!(
            fates(&answers, Delivery::AtMostOnce),
            (vec!["untried", "refused", "unknown", "unknown"], true)
        );
        assert_eq!(
            fates(&answers, Delivery::AtLeastOnce),
            (vec!["untried", "untried", "postponed", "later"], true)
        );
        assert_eq!(
            fates(&vec![answers[3].clone(); MANY], Delivery::AtLeastOnce),
            (vec!["postponed"; MANY], true)
        );
        assert_eq!(
            fates(&[Answer::Taken, answers[2].clone()], Delivery::AtLeastOnce),
            (vec!["sent", "later"], false)
        );
    }
}
