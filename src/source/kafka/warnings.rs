//! What `check` and `status` say of a pipeline's topics where Kafka does not let the truth be known.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::brokers::some_of;
use super::compaction::{Deletes, Settings};
use super::missed_deletes;
use super::partition::Partition;
use super::survey::Survey;
use crate::config::{Pipeline, Problem};
use crate::ledger::streams::{OpenCompaction, StoredStream};
use crate::model::pause::PauseReason;

/// Kafka's default `retention.ms`. A pipeline that is away for longer loses records of any topic.
const AMPLE_GRACE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The usual names of topics in which Kafka Connect, Kafka Streams and MirrorMaker keep their state.
const TOOL_SUFFIXES: &[&str] = &[
    "connect-offsets",
    "connect-configs",
    "connect-status",
    "connect-statuses",
    "-changelog",
    "-repartition",
    ".internal",
];

pub struct Facts<'a> {
    pub pipeline: &'a Pipeline,
    pub survey: &'a Survey,
    /// For the topics from which a handler deletes.
    pub settings: BTreeMap<String, Settings>,
    pub stored: Vec<StoredStream>,
}

/// The topics whose settings matter.
pub fn deleting_topics(pipeline: &Pipeline, survey: &Survey) -> Vec<String> {
    let deletes = |name: &&str| {
        Deletes::of(pipeline, name).is_some_and(|deletes| deletes != Deletes::Possibly)
    };
    existing_topics(survey)
        .filter(deletes)
        .map(String::from)
        .collect()
}

/// Deletes that may have been missed already.
pub fn of_gaps(pipeline: &Pipeline, gaps: &[OpenCompaction]) -> Vec<Problem> {
    let warning = |gap: &OpenCompaction| {
        let cause =
            missed_deletes::cause(&Partition::new(&gap.topic, gap.partition), gap.from_offset);
        Problem::new(line_of(pipeline, &gap.topic), cause, missed_deletes::fix())
    };
    gaps.iter().map(warning).collect()
}

/// Partitions that do not answer. A replica reports these as pauses.
pub fn of_leaders(pipeline: &Pipeline, survey: &Survey) -> Vec<Problem> {
    let pauses = survey
        .known_partitions()
        .filter_map(|(_, led)| led.as_ref().err());
    let warnings: BTreeSet<Problem> = pauses
        .map(|pause| Problem::of_pause(pipeline.kafka.line, pause.clone()))
        .collect();
    warnings.into_iter().collect()
}

impl Facts<'_> {
    pub fn warnings(&self) -> Vec<Problem> {
        [
            self.overdue(),
            self.short_grace(),
            self.unknown_settings(),
            self.without_ids(),
            self.tool_topics(),
        ]
        .concat()
    }

    /// Partitions that have stood still for longer than their deletes are kept.
    fn overdue(&self) -> Vec<Problem> {
        let now = jiff::Timestamp::now();
        let overdue = self.stored.iter().filter_map(|stream| {
            let partition = Partition::new(&stream.topic, stream.partition);
            let retention = self
                .settings
                .get(&stream.topic)?
                .as_ref()
                .ok()?
                .as_ref()?
                .delete_retention;
            let is_behind = self.survey.end(&partition)? > stream.next_offset
                && stream.next_offset > stream.start_offset;
            let has_waited = Duration::try_from(now.duration_since(stream.updated_at))
                .is_ok_and(|waited| waited > retention);
            (is_behind && has_waited).then(|| (line_of(self.pipeline, &stream.topic), partition))
        });
        let warning = |(line, partitions): (usize, Vec<Partition>)| {
            let cause = format!(
                "{} has unread records and has not moved for longer than delete.retention.ms, so compaction may remove deletes before they are read",
                some_of(&partitions)
            );
            Problem::new(
                line,
                cause,
                "raise the topic's delete.retention.ms now, and let the pipeline catch up",
            )
        };
        grouped(overdue).map(warning).collect()
    }

    fn short_grace(&self) -> Vec<Problem> {
        let short = self.settings.iter().filter_map(|(topic, settings)| {
            let (setting, grace) = settings
                .as_ref()
                .ok()?
                .as_ref()?
                .grace(Deletes::of(self.pipeline, topic)?);
            (grace < AMPLE_GRACE).then(|| ((line_of(self.pipeline, topic), setting, grace), topic))
        });
        let warning = |((line, setting, grace), topics): (
            (usize, &str, Duration),
            Vec<&String>,
        )| {
            let cause = format!(
                "{} is compacted, so a delete can be missed if the pipeline is stopped or behind for longer than {setting} ({})",
                some_of(&topics),
                humantime::format_duration(grace)
            );
            let fix = format!(
                "set the topic's {setting} to {} (7 days) or more",
                AMPLE_GRACE.as_millis()
            );
            Problem::new(line, cause, fix)
        };
        grouped(short).map(warning).collect()
    }

    fn unknown_settings(&self) -> Vec<Problem> {
        let unknown = self.settings.iter().filter_map(|(topic, settings)| {
            let is_denied = settings.as_ref().err()?.reason == PauseReason::KafkaAccess;
            Some(((line_of(self.pipeline, topic), is_denied), topic))
        });
        let warning = |((line, is_denied), topics): ((usize, bool), Vec<&String>)| {
            let cause = format!(
                "the settings of {} cannot be read, so it is not known whether compaction can remove deletes before they are read",
                some_of(&topics)
            );
            let fix = if is_denied {
                "grant this client DescribeConfigs on the topic"
            } else {
                "if its cleanup.policy has `compact`, keep delete.retention.ms above the longest outage"
            };
            Problem::new(line, cause, fix)
        };
        grouped(unknown).map(warning).collect()
    }

    fn without_ids(&self) -> Vec<Problem> {
        let lacks_id = |name: &&str| {
            self.survey
                .topic(name)
                .is_some_and(|topic| topic.id.is_none())
        };
        let topics: Vec<&str> = existing_topics(self.survey).filter(lacks_id).collect();
        if topics.is_empty() {
            return Vec::new();
        }
        let cause = format!(
            "Kafka gives no id for {}, so a topic that is deleted and created again is noticed only by its length and its records' timestamps",
            some_of(&topics)
        );
        let fix = "upgrade the brokers, and their inter.broker.protocol.version, to 2.8 or later; until then, give a new topic a new name";
        vec![Problem::new(self.pipeline.kafka.line, cause, fix)]
    }

    fn tool_topics(&self) -> Vec<Problem> {
        let is_named = |name: &str| self.pipeline.topics().any(|topic| topic == name);
        let is_a_tools = |name: &&str| {
            !is_named(name) && TOOL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        };
        let taken = existing_topics(self.survey)
            .filter(is_a_tools)
            .map(|name| (line_of(self.pipeline, name), name));
        let warning = |(line, topics): (usize, Vec<&str>)| {
            let cause = format!(
                "a pattern takes {}, which by its name holds a tool's own state",
                some_of(&topics)
            );
            Problem::new(
                line,
                cause,
                "narrow the pattern, or name the topic too if it is meant",
            )
        };
        grouped(taken).map(warning).collect()
    }
}

fn existing_topics(survey: &Survey) -> impl Iterator<Item = &str> {
    survey
        .topics
        .iter()
        .filter(|(name, topic)| topic.is_ok() && !name.contains('*'))
        .map(|(name, _)| name.as_str())
}

fn line_of(pipeline: &Pipeline, topic: &str) -> usize {
    pipeline
        .source_of(topic)
        .map_or(pipeline.kafka.line, |source| pipeline.sources[source].line)
}

/// So that a source of many topics gets one warning.
fn grouped<K: Ord, T>(items: impl Iterator<Item = (K, T)>) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for (key, item) in items {
        groups.entry(key).or_default().push(item);
    }
    groups.into_iter()
}
