//! Publishes messages to a Kafka topic.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::attributes::attributes;
use super::fates::Answer;
use crate::config::{Destination, Kafka, Pipeline};
use crate::ledger::outbox::Message;
use crate::model::pause::{Pause, PauseReason};
use crate::model::sync::lock;
use crate::source::kafka::{Renewal, advise, for_producer, is_refused_login, supply_tokens};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

type Client = Arc<ThreadedProducer<Reports>>;

pub struct Publisher {
    client: Mutex<(Client, Renewal)>,
    pipeline: String,
    topic: String,
    timeout: Duration,
}

#[derive(Default)]
struct Reports {
    /// Why a broker last turned this client away, which a request only shows as a timeout.
    refusal: Mutex<Option<String>>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!(facility, "librdkafka: {line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error
            .rdkafka_error_code()
            .is_some_and(|code| is_refused_login(code, reason))
        {
            *lock(&self.refusal) = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<oneshot::Sender<Option<KafkaError>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        let _ = waiting.send(result.as_ref().err().map(|(error, _)| error.clone()));
    }
}

fn connect(kafka: &Kafka, timeout: Duration) -> KafkaResult<Client> {
    let mut config = for_producer(kafka);
    for (name, value) in [
        ("partitioner", "murmur2_random"),
        ("linger.ms", "2"),
        ("allow.auto.create.topics", "false"),
    ] {
        let value = config.get(name).unwrap_or(value).to_owned();
        config.set(name, value);
    }
    config
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", timeout.as_millis().to_string());
    let client: Client = Arc::new(config.create_with_context(Reports::default())?);
    supply_tokens(kafka, &client, Producer::client);
    Ok(client)
}

impl Publisher {
    pub fn new(
        pipeline: &Pipeline,
        destination: &Destination,
        topic: &str,
    ) -> Result<Self, String> {
        let kafka = &pipeline.kafka;
        let timeout = destination.timeout;
        let renewal = Renewal::new(kafka);
        let client = connect(kafka, timeout).map_err(|error| match error {
            KafkaError::ClientCreation(complaint) => {
                format!("librdkafka refuses kafka.properties: {complaint}")
            }
            _ => "librdkafka refuses one of kafka.properties".to_owned(),
        })?;
        Ok(Self {
            client: Mutex::new((client, renewal)),
            pipeline: pipeline.name.clone(),
            topic: topic.to_owned(),
            timeout,
        })
    }

    /// A client is replaced when its credentials are rotated, or it has lost track of its sequence.
    fn client(&self) -> Client {
        let (client, renewal) = &mut *lock(&self.client);
        let renewed = renewal.replacement(|kafka| connect(kafka, self.timeout));
        let after_fault = || {
            client
                .client()
                .fatal_error()
                .and_then(|_| connect(renewal.kafka(), self.timeout).ok())
        };
        if let Some(new) = renewed.or_else(after_fault) {
            let old = std::mem::replace(client, new);
            tokio::task::spawn_blocking(move || drop(old));
        }
        client.clone()
    }

    pub async fn probe(&self) -> Result<(), Pause> {
        let client = self.client();
        let topic = self.topic.clone();
        let ask = move || match client.client().fetch_metadata(Some(&topic), PROBE_TIMEOUT) {
            Ok(metadata) => metadata
                .topics()
                .first()
                .and_then(|topic| topic.error())
                .map(RDKafkaErrorCode::from),
            Err(error) => error.rdkafka_error_code(),
        };
        let failure = tokio::task::spawn_blocking(ask).await.ok().flatten();
        let refusal = lock(&self.client().context().refusal).take();
        match (failure, refusal) {
            (None, _) => Ok(()),
            (Some(_), Some(reason)) => Err(self.denied(format!("Kafka: {reason}"))),
            (Some(code), None) => Err(self.pause(code)),
        }
    }

    pub async fn send(&self, messages: &[&Message]) -> Vec<Answer> {
        let client = self.client();
        // librdkafka reports on every message by its timeout, unless a request is still in flight.
        let deadline = Instant::now() + self.timeout + Duration::from_secs(2);
        let mut answers = self.publish(&client, messages, deadline).await;
        // A broker refuses a whole batch for one record, so each of those gets a try of its own.
        for (answer, message) in answers.iter_mut().zip(messages) {
            if !matches!(answer, Answer::Refused(_)) {
                continue;
            }
            if Instant::now() + self.timeout / 2 > deadline {
                *answer = Answer::NotSent(Pause::new(
                    PauseReason::DestinationUnavailable,
                    "Kafka refuses many messages",
                ));
            } else if let Some(alone) = self.publish(&client, &[message], deadline).await.pop() {
                *answer = alone;
            }
        }
        answers
    }

    async fn publish(
        &self,
        client: &Client,
        messages: &[&Message],
        deadline: Instant,
    ) -> Vec<Answer> {
        let queued: Vec<_> = messages
            .iter()
            .map(|message| self.enqueue(client, message))
            .collect();
        let mut answers = Vec::with_capacity(queued.len());
        for report in queued {
            answers.push(match report {
                Err(error) => self.answer(&error, Answer::NotSent),
                Ok(report) => match tokio::time::timeout_at(deadline, report).await {
                    Ok(Ok(None)) => Answer::Taken,
                    Ok(Ok(Some(error))) => self.answer(&error, Answer::Interrupted),
                    _ => Answer::Interrupted(self.pause(RDKafkaErrorCode::MessageTimedOut)),
                },
            });
        }
        answers
    }

    fn enqueue(
        &self,
        client: &Client,
        message: &Message,
    ) -> KafkaResult<oneshot::Receiver<Option<KafkaError>>> {
        let own_key = message
            .dead_letter
            .as_ref()
            .and_then(|letter| letter.key.as_deref());
        let (report, reported) = oneshot::channel();
        let record = BaseRecord::<[u8], [u8], _> {
            key: own_key.or(message.key.as_deref().map(str::as_bytes)),
            payload: message.body.as_deref(),
            ..BaseRecord::with_opaque_to(&self.topic, Box::new(report))
                .headers(self.headers(message))
        };
        client
            .send(record)
            .map(|()| reported)
            .map_err(|(error, _)| error)
    }

    /// Readers take the last header of a name, so the order matters.
    fn headers(&self, message: &Message) -> OwnedHeaders {
        let add = |headers: OwnedHeaders, key: &str, value: Option<&[u8]>| match key.contains('\0')
        {
            true => headers,
            false => headers.insert(Header { key, value }),
        };
        let mut headers = OwnedHeaders::new_with_capacity(10);
        match &message.dead_letter {
            Some(letter) => {
                for own in &letter.headers {
                    headers = add(
                        headers,
                        &String::from_utf8_lossy(&own.name),
                        own.value.as_deref(),
                    );
                }
            }
            None => headers = add(headers, "content-type", Some(b"application/json")),
        }
        for (name, value) in &message.headers {
            headers = add(headers, name, Some(value.as_bytes()));
        }
        for (name, value) in attributes(&self.pipeline, message) {
            headers = add(headers, &["ce_", name].concat(), Some(value.as_bytes()));
        }
        headers
    }

    fn answer(&self, error: &KafkaError, otherwise: fn(Pause) -> Answer) -> Answer {
        use RDKafkaErrorCode::{
            InvalidMessage, InvalidMessageSize, InvalidRecord, MessageBatchTooLarge,
            MessageSizeTooLarge,
        };
        match error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail) {
            code @ (InvalidMessage | InvalidMessageSize | InvalidRecord | MessageBatchTooLarge
            | MessageSizeTooLarge) => Answer::Refused(format!("Kafka refuses it: {code}")),
            code => otherwise(self.pause(code)),
        }
    }

    fn pause(&self, code: RDKafkaErrorCode) -> Pause {
        use RDKafkaErrorCode::{
            Authentication, TopicAuthorizationFailed, UnknownTopic, UnknownTopicOrPartition,
        };
        let cause = format!("cannot write to the topic {}: {code}", self.topic);
        match code {
            Authentication | TopicAuthorizationFailed => self.denied(cause),
            UnknownTopic | UnknownTopicOrPartition => {
                Pause::new(PauseReason::DestinationAccess, cause)
            }
            _ => Pause::new(PauseReason::DestinationUnavailable, cause),
        }
    }

    fn denied(&self, cause: String) -> Pause {
        let pause = Pause::new(PauseReason::DestinationAccess, cause);
        advise(lock(&self.client).1.kafka(), pause)
    }
}
