//! Replays what real producers wrote, and runs the examples of docs/formats.md on it.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::Value;

use crate::support::endpoint::{Endpoint, Request};
use crate::world::World;

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    value["hex"]
        .as_str()
        .map(|digits| hex::decode(digits).unwrap())
        .or_else(|| Some(value.as_str()?.into()))
}

pub fn captured(name: &str) -> Vec<Value> {
    read(&format!("tests/captures/{name}.jsonl"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Answers as the real one did.
pub fn registry_answer(request: &Request) -> Option<String> {
    let answers: Value = serde_json::from_str(&read("tests/captures/registry.json")).unwrap();
    Some(match answers.get(request.path.split('?').next()?) {
        Some(answer) => format!("200 OK\r\n\r\n{answer}"),
        None => "404 Not Found\r\n\r\n{\"error_code\": 40403}".into(),
    })
}

pub fn registry() -> Endpoint {
    Endpoint::new(registry_answer)
}

impl World {
    pub fn replay<'a>(&self, records: impl IntoIterator<Item = &'a Value>) {
        for record in records {
            let key = bytes(&record["key"]);
            let body = bytes(&record["value"]);
            let add = |headers: OwnedHeaders, (key, value): (&String, &Value)| {
                headers.insert(Header {
                    key,
                    value: bytes(value).as_ref(),
                })
            };
            let mut sent = self.topic.record(0).headers(
                record["headers"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .fold(OwnedHeaders::new(), add),
            );
            (sent.key, sent.payload) = (key.as_deref(), body.as_deref());
            self.topic.send_records([sent]);
        }
    }

    /// A pipeline file: `text` has its sources and handlers, with `TOPIC` for the topic.
    pub fn write_rest(&self, text: &str) -> String {
        let name = &self.topic.name;
        let brokers = &self.topic.brokers;
        let start = format!(
            "name: {name}\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: '{brokers}', properties: {{ topic.metadata.refresh.interval.ms: 500 }} }}",
            self.db.url
        );
        self.write_text(&format!("{start}\n{}", text.replace("TOPIC", name)))
    }
}

/// The example under a heading of the manual, reading `TOPIC`.
pub fn example(heading: &str) -> String {
    let manual = read("docs/formats.md") + &read("docs/all-columns.md");
    let text = manual
        .split_once(&format!("# {heading}\n"))
        .unwrap()
        .1
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("yaml");
    let (before, after) = text.split_once("topics: [").unwrap();
    format!(
        "{before}topics: [TOPIC]{}",
        after.split_once(']').unwrap().1
    )
}
