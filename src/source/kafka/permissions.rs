//! The ACLs that `run` needs, and that this client lacks.

use std::collections::BTreeSet;
use std::time::Instant;

use super::brokers::{TIMEOUT, some_of};
use super::ffi::{GroupPermit, Permit, Replies, TopicPermit};
use super::member::Member;
use crate::config::{Cloud, Kafka, Pipeline, Problem, Target};
use crate::net::cloud;

#[derive(Clone, Copy)]
enum Need {
    ReadTopic,
    WriteTopic,
    ReadGroup,
}

/// `topics` are those that the sources read. Says nothing where the brokers do not. Blocks.
pub fn missing(member: &Member, pipeline: &Pipeline, topics: &[String]) -> Vec<Problem> {
    let kafka = &pipeline.kafka;
    let written = pipeline
        .destinations
        .iter()
        .filter_map(|own| match &own.target {
            Target::Kafka { topic } => Some(topic.as_str()),
            _ => None,
        });
    let read = topics.iter().map(String::as_str);
    let of_group = if topics.is_empty() {
        Vec::new()
    } else {
        group_permits(member, &kafka.group)
    };
    let asked = [
        (Need::ReadTopic, topic_permits(member, read.collect())),
        (Need::WriteTopic, topic_permits(member, written.collect())),
        (Need::ReadGroup, of_group),
    ];
    asked
        .iter()
        .filter_map(|(need, permits)| problem(kafka, *need, permits))
        .collect()
}

fn topic_permits(member: &Member, names: BTreeSet<&str>) -> Vec<Permit> {
    let names = Vec::from_iter(names);
    let ask = |replies: &Replies<TopicPermit>, broker, deadline| {
        replies.ask_topics(broker, &names, deadline)
    };
    let answer = names
        .first()
        .and_then(|first| member.ask_any(first, ask).ok());
    answer.into_iter().flatten().map(|topic| topic.0).collect()
}

fn group_permits(member: &Member, name: &str) -> Vec<Permit> {
    let deadline = Instant::now() + TIMEOUT;
    let answer = Replies::<GroupPermit>::new(member.client())
        .ok()
        .and_then(|replies| {
            replies.ask_group(name, deadline).ok()?;
            replies.next(deadline)?.1.ok()
        });
    answer.into_iter().flatten().map(|group| group.0).collect()
}

fn problem(kafka: &Kafka, need: Need, permits: &[Permit]) -> Option<Problem> {
    let is_refused = |permit: &&Permit| match (permit.allowed, need) {
        (None, _) => false,
        (Some(allowed), Need::WriteTopic) => !allowed.write,
        (Some(allowed), Need::ReadTopic | Need::ReadGroup) => !allowed.read,
    };
    let names: Vec<&String> = permits
        .iter()
        .filter(is_refused)
        .map(|permit| &permit.name)
        .collect();
    let first = names.first()?;
    let (operation, resource, action) = match need {
        Need::ReadTopic => ("Read", "topic", "ReadData"),
        Need::WriteTopic => ("Write", "topic", "WriteData"),
        Need::ReadGroup => ("Read", "group", "AlterGroup"),
    };
    let cause = format!(
        "this client lacks {operation} on the {resource} {}, which `run` needs",
        some_of(&names)
    );
    let fix = match kafka.auth {
        Some(Cloud::Aws) => format!(
            "give {} kafka-cluster:{action} there",
            cloud::identity(Cloud::Aws)
        ),
        _ => format!(
            "kafka-acls --add --allow-principal User:NAME --operation {operation} --{resource} {first}"
        ),
    };
    Some(Problem::new(kafka.line, cause, fix))
}
