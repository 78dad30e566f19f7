//! Keeps looking at the cluster, and reports what cannot be read as pauses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use super::survey::Survey;
use super::tasks::blocking;
use crate::model::backoff::Backoff;
use crate::model::pause::{Pause, PauseReason};
use crate::telemetry::Pauses;

const SURVEY_EVERY: Duration = Duration::from_secs(2);
/// The wait after a survey that found a fault.
const SURVEY_AGAIN: Backoff = Backoff {
    first: Duration::from_millis(250),
    max: SURVEY_EVERY,
};
const COORDINATOR: &str = "the group's coordinator";

/// By the part that is paused.
type Faults = BTreeMap<String, Pause>;

pub async fn keep_surveying<Never>(shared: &Arc<Shared>) -> Never {
    let mut reported = Faults::new();
    let mut faulty_surveys = 0;
    loop {
        let asking = shared.clone();
        let survey =
            blocking(move || asking.member.survey(asking.engine.pipeline().topics())).await;
        let found = faults(shared.surveys.borrow().as_deref(), &survey);
        report(&shared.pauses, &mut reported, found);
        let mut wait = SURVEY_EVERY;
        if survey.is_complete() {
            faulty_surveys = 0;
        } else {
            wait = SURVEY_AGAIN.wait(faulty_surveys);
            faulty_surveys = faulty_surveys.saturating_add(1);
        }
        shared.surveys.send_replace(Some(Arc::new(survey)));
        tokio::time::sleep(wait).await;
    }
}

/// A member that cannot reach its coordinator gets no partition, and librdkafka raises no error for that.
pub async fn keep_watching_coordinator<Never>(shared: &Arc<Shared>) -> Never {
    let mut was_silent = false;
    loop {
        tokio::time::sleep(SURVEY_EVERY).await;
        let owns_nothing = || {
            shared
                .assignment
                .borrow()
                .as_ref()
                .is_none_or(Vec::is_empty)
        };
        let partition = shared
            .surveys
            .borrow()
            .as_ref()
            .and_then(|survey| Some(survey.known_partitions().next()?.0));
        let mut is_silent = false;
        if let Some(partition) = partition.filter(|_| owns_nothing()) {
            let member = shared.member.clone();
            let answer = blocking(move || member.group_offsets(&[partition])).await;
            is_silent = answer.is_err_and(|pause| pause.reason == PauseReason::KafkaUnavailable)
                && owns_nothing();
        }
        // A request waits behind the one to join, so a rebalance can delay one answer.
        if is_silent && was_silent {
            shared.pauses.set(
                COORDINATOR,
                without_coordinator(&shared.engine.pipeline().kafka.group),
            );
        } else {
            shared.pauses.clear(COORDINATOR);
        }
        was_silent = is_silent;
    }
}

fn without_coordinator(group: &str) -> Pause {
    let cause = format!(
        "this replica has no partition, and the coordinator of the group {group} does not answer"
    );
    let fix = "check that every broker is up, and that the address that each advertises can be reached from here";
    Pause {
        fix: Some(fix.to_owned()),
        ..Pause::new(PauseReason::KafkaUnavailable, cause)
    }
}

fn faults(last: Option<&Survey>, survey: &Survey) -> Faults {
    let topics = survey
        .topics
        .iter()
        .filter_map(|(name, topic)| Some((name.clone(), topic.as_ref().err()?.clone())));
    let mut faults: Faults = topics.collect();
    for (partition, led) in survey.known_partitions() {
        // A partition does not answer for a moment whenever its leader changes.
        if let Some(pause) = led
            .as_ref()
            .err()
            .filter(|_| last.is_some_and(|last| last.end(&partition).is_none()))
        {
            faults.insert(format!("the leader of {partition}"), pause.clone());
        }
    }
    faults
}

fn report(pauses: &Pauses, reported: &mut Faults, found: Faults) {
    found
        .iter()
        .for_each(|(part, pause)| pauses.set(part, pause.clone()));
    reported
        .keys()
        .filter(|part| !found.contains_key(*part))
        .for_each(|part| pauses.clear(part));
    *reported = found;
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::super::ffi::Broker;
    use super::super::survey::{Led, Topic};
    use super::*;
    use crate::config::Pipeline;
    use crate::telemetry::Metrics;

    fn survey(topics: impl IntoIterator<Item = (&'static str, Result<Topic, Pause>)>) -> Survey {
        let topics = topics
            .into_iter()
            .map(|(name, topic)| (name.to_owned(), topic))
            .collect();
        Survey {
            topics,
            taken_at: Instant::now(),
            described_at: Instant::now(),
        }
    }

    #[test]
    fn a_topics_pause_ends_when_the_topic_is_gone() {
        let text =
            "{ name: a, database: { url: 'postgres://h' }, kafka: { brokers: b }, handlers: [{ name: h, sql: SELECT }],
            sources: [{ name: s, kafka: { topics: ['t*'] }, event: { id: $.id } }] }";
        let pipeline =
            Pipeline::parse("", text, &|_| None).unwrap_or_else(|problems| panic!("{problems}"));
        let pauses = Pauses::new(Metrics::new().unwrap().for_pipeline(&pipeline));
        let denied = |name: &str| Pause::new(PauseReason::KafkaAccess, name);
        let mut reported = Faults::new();
        report(
            &pauses,
            &mut reported,
            faults(
                None,
                &survey([("t1", Err(denied("t1"))), ("t2", Err(denied("t2")))]),
            ),
        );
        assert_eq!(pauses.all(), [denied("t1"), denied("t2")]);
        report(
            &pauses,
            &mut reported,
            faults(None, &survey([("t2", Err(denied("t2")))])),
        );
        assert_eq!(pauses.all(), [denied("t2")]);
    }

    #[test]
    fn a_partition_is_reported_once_it_has_missed_two_surveys() {
        let with = |led| {
            survey([(
                "t",
                Ok(Topic {
                    id: None,
                    partitions: [(0, led)].into(),
                }),
            )])
        };
        let answering = with(Ok(Led {
            leader: Broker {
                id: 1,
                address: String::new(),
            },
            end: 0,
        }));
        let silent = with(Err(Pause::new(PauseReason::KafkaUnavailable, "")));
        assert_eq!(faults(Some(&answering), &silent).len(), 0);
        assert_eq!(faults(Some(&silent), &silent).len(), 1);
        assert_eq!(faults(Some(&silent), &answering).len(), 0);
    }
}
