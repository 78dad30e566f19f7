//! CloudEvents, a registry's formats, envelopes and topic patterns.

use serde_json::{Value, json};

use crate::captures::{captured, example, registry, registry_answer};
use crate::support::client::Client;
use crate::support::endpoint::Endpoint;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{ADD, Process, World, column, counts, events, run};

const PAID: &str = "CREATE TABLE paid (employee bigint PRIMARY KEY, amount numeric, at timestamptz, kind text, tags text[], note text); SET timezone = UTC";

fn drain(file: &str) -> [i64; 5] {
    counts(&run(&["run", file, "--until-idle", "--json"]).json()[0])
}

fn start(file: &str) -> Process {
    Process::start(&["run", file, "--listen", "127.0.0.1:0", "--json"])
}

fn with_registry(world: &World, format: &str, url: &str) -> String {
    let text = example("Avro, Protobuf and JSON Schema")
        .replace("format: avro", &format!("format: {format}"));
    world.write_rest(
        &text
            .replace("${REGISTRY_URL}", url)
            .replace("${REGISTRY_PASSWORD}", "hunter2"),
    )
}

#[test]
fn a_cloudevent_is_one_event_in_either_mode_and_its_source_is_part_of_its_id() {
    let world = World::new(1);
    world.replay(&captured("cloudevents"));
    let file = world.write_rest(&example("CloudEvents"));
    assert_eq!((drain(&file), world.total()), ([3, 1, 0, 0, 0], 40));
    run(&["explain", &file, "/b", "2", "--json"]).json();

    let process = start(&world.write_rest(&example("CloudEvents").replace(
        "kafka: { topics: [TOPIC] }",
        "webhook: { path: /in, verify: none }",
    )));
    let post = |headers: &[&str], body: &str| {
        Client::connect(&process.listening("address"))
            .unwrap()
            .post("/in", headers, body)
            .unwrap()
    };
    let data = json!({ "key": 1, "amount": 2 });
    let structured =
        json!({ "specversion": "1.0", "id": "é 1", "source": "/c", "type": "Paid", "data": data })
            .to_string();
    wait_until("it is ready", || process.get("/readyz").0 == 200);
    assert_eq!(
        post(
            &[
                "ce-specversion: 1.0",
                "CE-Id: %C3%A9%201",
                "ce-source: /c",
                "ce-type: Paid"
            ],
            &data.to_string()
        ),
        200
    );
    assert_eq!(
        [
            post(&["content-type: Application/CloudEvents+json"], &structured),
            post(&[], &data.to_string())
        ],
        [200, 400]
    );
    wait_until("the second is a duplicate", || {
        process.metric("events_total", "duplicate") == 1.0
    });
    assert_eq!(world.total(), 42);
}

#[test]
fn each_registry_format_gives_the_same_rows_and_each_schema_is_fetched_once() {
    for format in ["avro", "protobuf", "json_schema"] {
        let world = World::new(1);
        let registry = registry();
        world.db.run(PAID);
        world.replay([captured(format), captured(format)].concat().iter());
        let file = with_registry(&world, format, &registry.url);
        assert_eq!(drain(&file), [2, 2, 0, 0, 0], "{format}");
        let row = |key, note| {
            format!(
                "900719925474099{key}|-12345678901234567890.12|2026-04-13 01:02:03.004+00|SICK|{{a,é}}|{note}"
            )
        };
        assert_eq!(
            world.db.rows("TABLE paid ORDER BY 1"),
            [row(3, "NULL"), row(4, "new")],
            "{format}"
        );
        let mut asked: Vec<String> = registry
            .requests()
            .into_iter()
            .map(|request| request.path)
            .filter(|path| path.contains("ids"))
            .collect();
        asked.sort();
        assert!(asked.windows(2).all(|pair| pair[0] != pair[1]), "{asked:?}");
        assert_eq!(
            registry.requests()[0].header("authorization"),
            Some("Basic Y291bnRlcmZvaWw6aHVudGVyMg==")
        );
        assert_eq!(run(&["audit", &file, "--json"]).json()[0]["receipts"], 4);
    }
}

#[test]
fn a_registry_that_is_down_parks_nothing_and_bad_bytes_park_only_their_event() {
    let world = World::new(1);
    let registry = Endpoint::closed();
    let good = captured("avro");
    world.db.run(PAID);
    let whole = good[0]["value"]["hex"].as_str().unwrap();
    let with = |digits: &str| json!({ "key": good[0]["key"], "value": { "hex": digits } });
    let of_protobuf = captured("protobuf").remove(0);
    world.replay(&[
        with("000000ffff02"),
        with(&whole[..20]),
        with(&format!("{}feffffffff0f", &whole[..10])),
        with("7b7d"),
        of_protobuf,
    ]);
    world.replay(&good);
    let file = with_registry(&world, "avro", &registry.url);
    let process = start(&file);
    process.wait_for_pause("registry_unavailable");
    registry.answer(|_| Some("404 Not Found\r\n\r\nwrong address".into()));
    registry.open();
    process.wait_for_pause("registry_access");
    assert_eq!(world.parked(), 0);
    registry.answer(registry_answer);
    wait_until("the good ones are in", || {
        world.db.number("SELECT count(*) FROM paid") == 2
    });
    let failures = run(&["failures", "list", &file, "--json"]).json();
    let said = [
        "schema 65535 is not in the registry",
        "cut short",
        "cut short",
        "set `format: json`",
        "set `format: protobuf`",
    ];
    assert!(
        failures.len() == 5
            && column(&failures, "message")
                .iter()
                .zip(said)
                .all(|(message, part)| message.contains(part)),
        "{failures:?}"
    );
    assert!(!process.log().contains("hunter2"));
}

#[test]
#[ignore = "slow"]
fn a_wrong_format_is_named_and_trips_the_breaker() {
    for (capture, said) in [
        ("avro", "looks like Avro with schema id"),
        ("debezium-schemaless", "`format: debezium`"),
        ("cloudevents", "`format: cloudevents`"),
    ] {
        let world = World::new(1);
        world.replay(std::iter::repeat_n(&captured(capture)[0], 6));
        let pipeline = crate::world::Pipeline {
            settings: "breaker: { of_last: 5 }",
            ..world.pipeline(ADD)
        };
        world
            .command(&["run"], &pipeline, &["--until-idle"])
            .assert_fails(1, &["breaker", said]);
        assert_eq!(world.parked(), 0);
    }
}

#[test]
fn an_envelope_a_nested_string_and_an_outbox_message_are_read_with_selectors() {
    let world = World::new(1);
    let envelope = |id: u8, kind: &str, message: Value| {
        let id = format!("00000000-0000-0000-0000-00000000000{id}");
        let kind = format!("urn:message:Payroll:{kind}");
        json!({ "messageId": id, "messageType": [kind], "message": message, "sentTime": "2030-01-02T03:04:05.1234567Z" }).to_string()
    };
    let message = json!({ "key": 1, "amount": "3.0" });
    world.topic.send([
        envelope(1, "Paid", message.clone()),
        envelope(2, "Other", json!({})),
        envelope(3, "Paid", message.to_string().into()),
    ]);
    assert_eq!(
        (
            drain(&world.write_rest(&example("MassTransit"))),
            world.total()
        ),
        ([2, 0, 0, 1, 0], 6)
    );

    let world = World::new(1);
    world.replay(
        [captured("debezium-outbox"), captured("debezium-outbox")]
            .concat()
            .iter(),
    );
    assert_eq!(
        drain(&world.write_rest(&example("The outbox router")))[0],
        1
    );
    assert_eq!(world.db.rows("TABLE total"), ["7|5"]);
}

#[test]
fn a_body_can_be_text_or_bytes() {
    for (format, of_type, rows) in [
        ("text", "text", &["a|{ \"é"][..]),
        ("bytes", "bytea", &["a|\\x7b2022c3a9", "b|\\xff00"]),
    ] {
        let world = World::new(1);
        world.db.run(&format!(
            "CREATE TABLE note (name text PRIMARY KEY, body {of_type})"
        ));
        world.replay(&[
            json!({ "key": "a", "value": "{ \"é" }),
            json!({ "key": "b", "value": { "hex": "ff00" } }),
        ]);
        drain(&world.write_rest(
            &example("Text and bytes").replace("format: text", &format!("format: {format}")),
        ));
        assert_eq!(world.db.rows("TABLE note ORDER BY 1"), rows);
    }
}

#[test]
fn a_pattern_picks_up_a_new_topic_while_running() {
    let world = World::new(1);
    let mut later = Topic::new(2);
    later.delete();
    later.name = format!("{}.later", world.topic.name);
    let file = world.write_rest(&format!(
        "sources: [{{ name: all, kafka: {{ topics: ['TOPIC*'] }}, event: {{ id: $.id }} }}]\nhandlers:{ADD}"
    ));
    let process = start(&file);
    world.topic.send(events(0..3));
    world.wait_for_total(3);
    later.create(&[]);
    later.spread(events(2..10));
    world.wait_for_total(10);
    process.stop();
    later.spread(events(10..12));
    assert_eq!(
        (
            drain(&file)[0],
            run(&["audit", &file, "--json"]).json().len()
        ),
        (2, 3)
    );
}

#[test]
fn a_registry_over_tls_takes_a_token_and_a_schema_may_be_named_in_a_header() {
    use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
    use std::io::{BufReader, Write};

    let world = World::new(1);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let [key, certificate] =
        ["key.pem", "certificate.pem"].map(|name| world.folder.path().join(name));
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = std::process::Command::new("openssl");
    assert!(
        openssl
            .args(make.split(' '))
            .arg("-keyout")
            .arg(&key)
            .arg("-out")
            .arg(&certificate)
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls()).unwrap();
    tls.set_private_key_file(&key, SslFiletype::PEM)
        .and_then(|()| tls.set_certificate_chain_file(&certificate))
        .unwrap();
    let tls = tls.build();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener
            .incoming()
            .flatten()
            .filter_map(|stream| tls.accept(stream).ok())
            .map(BufReader::new)
        {
            let Some(request) = crate::support::endpoint::Request::read(&mut stream) else {
                continue;
            };
            let is_right = request.header("authorization") == Some("Bearer open")
                && request.path == "/schemas/guids/11111111-1111-1111-1111-111111111111";
            let status = if is_right { "200 OK" } else { "401 No" };
            let body = json!({ "schema": "\"long\"" }).to_string();
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    world.replay(&[json!({ "headers": { "__value_schema_id": { "hex": format!("01{}", "11".repeat(16)) } }, "value": { "hex": "0e" } })]);
    let pipeline = |settings: &str| {
        world.write_rest(&format!(
            "registry: {{ url: 'https://{address}', {settings} }}
sources: [{{ name: main, kafka: {{ topics: [TOPIC] }}, format: avro, event: {{ id: position }} }}]\nhandlers:{}",
            ADD.replace("$.key", "$").replace("$.amount", "$")
        ))
    };
    let untrusting = start(&pipeline("token: open"));
    untrusting.wait_for_log("certificate");
    untrusting.stop();
    let trusting = format!("ca: {{ file: '{}' }}", certificate.display());
    run(&[
        "run",
        &pipeline(&format!("token: wrong, {trusting}")),
        "--until-idle",
    ])
    .assert_fails(1, &["registry_access", "401"]);
    assert_eq!(
        (
            drain(&pipeline(&format!("token: open, {trusting}")))[0],
            world.total()
        ),
        (1, 7)
    );
}
