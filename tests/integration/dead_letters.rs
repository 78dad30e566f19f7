//! `failures.publish_to`.

use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde_json::json;

use crate::connectors::drain;
use crate::support::endpoint::Endpoint;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{KEEP, Process, World, run};

const REFUSED: &str = r#"{"id": "a", "key": 1, "version": 1, "amount": -1}"#;

fn file(world: &World, destination: &str) -> String {
    world.write_rest(&format!(
        "sources: [{{ name: main, kafka: {{ topics: [TOPIC] }}, event: {{ id: $.id, entity: $.key }} }}]
handlers:{KEEP}
destinations: [{{ name: dead, {destination} }}]
failures: {{ publish_to: dead }}"
    ))
}

fn header<'a>(message: &'a OwnedMessage, name: &str) -> &'a [u8] {
    let found = message
        .headers()
        .unwrap()
        .iter()
        .find(|header| header.key == name);
    found.and_then(|header| header.value).unwrap_or_default()
}

#[test]
fn each_dead_event_is_sent_once_as_it_came_with_its_origin_and_reason() {
    let world = World::new(1);
    let letters = Topic::new(1);
    let file = file(&world, &format!("kafka: {{ topic: {} }}", letters.name));
    world.replay(&[
        json!({ "key": { "hex": "ff00" }, "headers": { "trace": { "hex": "fe" } }, "value": { "hex": "00ff" } }),
        json!({ "value": REFUSED.replace("-1", "1").replace("\"a\"", "\"good\"") }),
        json!({ "value": REFUSED }),
    ]);
    assert_eq!(drain(&file), [1, 0, 0, 0, 2]);
    // It dies again, and has had its letter.
    assert_eq!(run(&["failures", "retry", &file, "--all"]).code, Some(1));
    drain(&file);
    assert_eq!((letters.size(), world.parked()), (2, 2));

    let sent = letters.read(2);
    assert_eq!(
        (sent[0].key(), sent[0].payload()),
        (Some(&b"\xff\0"[..]), Some(&b"\0\xff"[..]))
    );
    assert_eq!(header(&sent[0], "trace"), b"\xfe");
    assert_eq!(header(&sent[0], "counterfoil-reason"), b"undecodable");
    assert_eq!(sent[1].payload(), Some(REFUSED.as_bytes()));
    assert_eq!(
        header(&sent[1], "counterfoil-topic"),
        world.topic.name.as_bytes()
    );
    assert_eq!(header(&sent[1], "counterfoil-offset"), b"2");
    assert_eq!(
        world
            .db
            .number("SELECT count(record_body) FROM counterfoil.message"),
        0
    );
}

#[test]
fn a_letter_waits_for_its_destination_and_goes_with_its_entity() {
    let world = World::new(1);
    let endpoint = Endpoint::closed();
    let file = file(&world, &format!("http: {{ url: '{}' }}", endpoint.url));
    let of_another = REFUSED.replace("\"a\", \"key\": 1", "\"b\", \"key\": 2");
    let headers = json!({ "authorization": "a b" });
    world.replay(&[
        json!({ "value": REFUSED }),
        json!({ "value": of_another, "headers": headers }),
    ]);
    let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0", "--json"]);
    process.wait_for_partitions(1);
    wait_until("both are parked", || world.parked() == 2);
    process.stop();
    run(&["erase", &file, "--entity", "1", "--yes", "--json"]).json();

    endpoint.open();
    let _process = Process::start(&["run", &file]);
    wait_until("none is unsent", || {
        world.db.number("SELECT count(*) FROM counterfoil.unsent") == 0
    });
    let [request] = &endpoint.requests()[..] else {
        panic!("{:?}", endpoint.requests());
    };
    assert_eq!(request.body, of_another);
    assert_eq!(request.header("authorization"), None);
    assert_eq!(
        request.header("counterfoil-header-authorization"),
        Some("a%20b")
    );
}

#[test]
fn letters_that_would_come_round_again_are_refused() {
    let world = World::new(1);
    run(&["check", &file(&world, "kafka: { topic: TOPIC }")])
        .assert_fails(2, &["come round for ever"]);
}
