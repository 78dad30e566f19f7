//! One interface to the clients for Kafka and HTTP.

use super::fates::Answer;
use super::{http, kafka};
use crate::config::{Delivery, Destination, Pipeline, Problem, Problems, Target};
use crate::ledger::outbox::Message;
use crate::model::pause::Pause;

/// The client for one destination.
pub enum Sender {
    Kafka(Box<kafka::Publisher>),
    Http(Box<http::Poster>),
}

impl Sender {
    /// One for each of the pipeline's destinations.
    pub fn all(pipeline: &Pipeline) -> Result<Vec<Self>, Problems> {
        let senders = pipeline
            .destinations
            .iter()
            .map(|destination| Self::new(pipeline, destination));
        senders
            .collect::<Result<_, _>>()
            .map_err(|problem| pipeline.problems(vec![problem]))
    }

    /// Does not connect yet.
    pub fn new(pipeline: &Pipeline, destination: &Destination) -> Result<Self, Problem> {
        let sender = match &destination.target {
            Target::Kafka { topic } => kafka::Publisher::new(pipeline, destination, topic)
                .map(Box::new)
                .map(Self::Kafka),
            Target::Http(endpoint) => http::Poster::new(&pipeline.name, destination, endpoint)
                .map(Box::new)
                .map(Self::Http),
        };
        sender.map_err(|cause| {
            Problem::new(
                destination.line,
                format!("the destination {}: {cause}", destination.name),
                "correct its settings",
            )
        })
    }

    /// Whether it seems to take messages, as far as that can be learnt without sending one.
    pub async fn probe(&self) -> Result<(), Pause> {
        match self {
            Self::Kafka(publisher) => publisher.probe().await,
            Self::Http(_) => Ok(()),
        }
    }

    /// How many messages to send at once. With `at_most_once`, a crash leaves all of them unknown.
    pub(super) fn batch_size(&self, delivery: Delivery) -> usize {
        match (self, delivery) {
            (Self::Kafka(_), Delivery::AtLeastOnce) => 5000,
            (Self::Kafka(_), Delivery::AtMostOnce) => 200,
            (Self::Http(_), _) => 16,
        }
    }

    /// One answer for each message, within the destination's timeout.
    pub(super) async fn send(&self, messages: &[&Message]) -> Vec<Answer> {
        match self {
            Self::Kafka(publisher) => publisher.send(messages).await,
            Self::Http(poster) => poster.send(messages).await,
        }
    }
}
