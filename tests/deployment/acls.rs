//! Each command with no more than the ACLs that the manual lists, on a broker that enforces them.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::database::Database;
use crate::support::secure::{Keys, PASSWORD};
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{KEEP, World, counts, events, run};

/// The listener with no login serves the test itself.
const ENFORCING: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS";

const NOTIFY: &str = "
  - { name: notify, values: { key: $.key }, emit: { to: notices, type: Kept } }";

/// Kafka's numbers.
#[derive(Clone, Copy)]
enum Resource {
    Topic = 2,
    Group = 3,
}

#[derive(Clone, Copy)]
enum Operation {
    Read = 3,
    Write = 4,
    Describe = 8,
}

/// Sends CreateAcls, for which the client library has no safe call.
fn allow(broker: &str, operation: Operation, resource: Resource, name: &str) {
    const LITERAL: u8 = 3;
    const ALLOW: u8 = 3;
    let text = |text: &str| [&(text.len() as i16).to_be_bytes()[..], text.as_bytes()].concat();
    // The API and its version, a correlation id, and no client id.
    let header = vec![0, 30, 0, 1, 0, 0, 0, 1, 0xff, 0xff];
    let request = [
        header,
        vec![0, 0, 0, 1, resource as u8],
        text(name),
        vec![LITERAL],
        text("User:payroll"),
        text("*"),
        vec![operation as u8, ALLOW],
    ]
    .concat();
    let mut stream = TcpStream::connect(broker).unwrap();
    stream
        .write_all(&[&(request.len() as i32).to_be_bytes()[..], &request].concat())
        .unwrap();
    let mut answer = [0; 18];
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(answer[16..], [0, 0], "the error code");
}

#[test]
#[ignore = "starts a server"]
fn check_names_each_missing_acl_and_the_listed_ones_suffice() {
    let keys = Keys::new();
    let kafka = keys.kafka_with(ENFORCING);
    let world = World::on(Database::new(), Topic::on(&kafka.open, 2));
    let notices = Topic::on(&kafka.open, 1);
    let (topic, written) = (&world.topic.name, &notices.name);
    let write = |handlers: &str| {
        world.write_text(&format!(
            "name: pay
database: {{ url: '{}' }}
kafka:
  brokers: localhost:{}
  properties: {{ security.protocol: sasl_ssl, ssl.ca.location: {}, sasl.mechanism: PLAIN, sasl.username: payroll, sasl.password: {PASSWORD} }}
sources: [{{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ id: $.id }} }}]
destinations: [{{ name: notices, kafka: {{ topic: {written} }} }}]
handlers:{handlers}",
            world.db.url,
            kafka.sasl_port,
            keys.path("ca.crt")
        ))
    };
    let file = write(&format!("{KEEP}{NOTIFY}"));
    let allow = |operation, resource, name: &str| allow(&kafka.open, operation, resource, name);
    let wait_until_lacking = |lacking: &[String]| {
        wait_until(&format!("`check` finds only {lacking:?} missing"), || {
            let checked = run(&["check", &file]);
            let said = checked.stdout + &checked.stderr;
            let is_named = |acl: &String| said.contains(&format!("lacks {acl}"));
            checked.code == Some(0)
                && said.matches("lacks ").count() == lacking.len()
                && lacking.iter().all(is_named)
        });
    };
    world.topic.spread(events(0..10));
    run(&["check", &file]).assert_fails(
        2,
        &[
            &format!("read the topic {topic}"),
            &format!("write to the topic {written}"),
        ],
    );

    allow(Operation::Describe, Resource::Topic, topic);
    allow(Operation::Describe, Resource::Topic, written);
    let lacking = [
        format!("Read on the topic {topic}"),
        format!("Write on the topic {written}"),
        "Read on the group pay".into(),
    ];
    wait_until_lacking(&lacking);
    run(&["migrate", &file, "--json"]).json();
    run(&["status", &file, "--json"]).json();
    allow(Operation::Describe, Resource::Group, "pay");
    allow(Operation::Read, Resource::Topic, topic);
    wait_until_lacking(&lacking[1..]);
    allow(Operation::Write, Resource::Topic, written);
    allow(Operation::Read, Resource::Group, "pay");
    wait_until_lacking(&[]);
    assert_eq!(
        counts(&run(&["run", &file, "--until-idle", "--json"]).json()[0])[0],
        10
    );
    assert_eq!(notices.size(), 10);

    // These read the topic as no member of the group.
    let apart = world.write_text(
        &std::fs::read_to_string(&file)
            .unwrap()
            .replace("  brokers:", "  group: forbidden\n  brokers:"),
    );
    assert_eq!(run(&["audit", &apart, "--json"]).json().len(), 2);
    run(&[
        "rebuild",
        &apart,
        "--handler",
        "keep",
        "--dry-run",
        "--json",
    ])
    .json();
    run(&["rewind", &apart, "--to", "earliest", "--yes", "--json"]).json();
}
