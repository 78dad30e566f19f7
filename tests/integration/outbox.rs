//! `emit`, `counterfoil.emit` and the relay.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use serde_json::{Value, json};

use crate::support::database::connect;
use crate::support::endpoint::Endpoint;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{ADD, Pipeline, Process, World, column, events, run};

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// A pipeline that is a relay alone, with the destination `out`.
fn relay(world: &World, destination: &str) -> String {
    let kafka = if destination.contains("kafka") {
        format!("kafka: {{ brokers: '{}' }}", world.topic.brokers)
    } else {
        String::new()
    };
    let file = world.write_text(&format!(
        "name: relay\ndatabase: {{ url: '{}' }}\n{kafka}\nretry: {{ attempts: 3, backoff: {{ first: 10ms }} }}
destinations: [{{ name: out, {destination} }}]",
        world.db.url
    ));
    run(&["migrate", &file, "--json"]).json();
    file
}

fn to(endpoint: &Endpoint, more: &str) -> String {
    format!(
        "http: {{ url: '{}/hook?token=hunter2', secret: {SECRET} }}, {more}",
        endpoint.url
    )
}

fn start(file: &str) -> Process {
    Process::start(&["run", file, "--listen", "127.0.0.1:0", "--json"])
}

fn emit(world: &World, numbers: std::ops::Range<i64>) {
    world.db.run(&format!(
        "SELECT counterfoil.emit('out', 'N', to_jsonb(n)) FROM generate_series({}, {} - 1) n",
        numbers.start, numbers.end
    ));
}

fn states(world: &World) -> Vec<String> {
    world
        .db
        .rows("SELECT state, count(*) FROM counterfoil.outbox GROUP BY 1 ORDER BY 1")
}

fn header<'a>(record: &'a OwnedMessage, name: &str) -> Option<&'a str> {
    let found = record
        .headers()?
        .iter()
        .filter(|header| header.key == name)
        .last()?;
    str::from_utf8(found.value?).ok()
}

#[test]
fn a_handlers_message_commits_with_its_event_and_carries_its_context() {
    let world = World::new(1);
    let out = Topic::new(1);
    let handlers = format!(
        "
  - name: tell
    for_each: $.to
    once_per: [key]
    values: {{ key: $.key, amount: $.amount, who: item, secret: {{ from: $.secret, store: false }} }}
    emit: {{ to: out, type: Told, key: [key, who], headers: {{ x-secret: secret }} }}
  - name: total
    values: {{ total: {{ sql: 'SELECT coalesce(sum(amount), 0) FROM total' }} }}
    emit: {{ to: out, body: total }}{ADD}
destinations: [{{ name: out, kafka: {{ topic: {} }} }}]",
        out.name
    );
    let event = "id: $.id, type: { const: Own }, tenant: $.tenant, correlation: $.flow, time: { const: '2030-01-02T03:04:05Z' }";
    let pipeline = Pipeline {
        event,
        ..world.pipeline(&handlers)
    };
    let body = |id: &str, key: &str, amount: &str| {
        format!(
            r#"{{"id": "{id}", "tenant": "a", "flow": "f", "key": {key}, "amount": {amount}, "to": ["x", "y"], "secret": "s"}}"#
        )
    };
    let bodies = [
        body("1", "7", "5.0"),
        body("1", "7", "5.0"),
        body("2", "8", "1e30"),
        body("3", "7", "2"),
    ];
    let trace = || {
        OwnedHeaders::new().insert(Header {
            key: "traceparent",
            value: Some("00-ab-cd-01"),
        })
    };
    world.topic.send_records(bodies.iter().map(|body| {
        world
            .topic
            .record(0)
            .payload(body.as_bytes())
            .headers(trace())
    }));
    assert_eq!(world.drain(&pipeline)["messages"]["sent"], 4);

    let records = out.read(4);
    let shown = |record: &OwnedMessage| {
        let text =
            |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"-")).into_owned();
        let headers = ["ce_type", "ce_causationid", "x-secret"]
            .map(|name| header(record, name).unwrap_or("-"));
        format!(
            "{} {} {}",
            text(record.key()),
            text(record.payload()),
            headers.join(" ")
        )
    };
    let mut all: Vec<String> = records.iter().map(shown).collect();
    all.sort();
    assert_eq!(
        all,
        [
            "- 0 Own 1 -",
            "- 5 Own 3 -",
            r#"7:x {"key":7,"amount":5.0,"who":"x"} Told 1 s"#,
            r#"7:y {"key":7,"amount":5.0,"who":"y"} Told 1 s"#
        ]
    );
    let context = [
        "ce_tenant",
        "ce_correlationid",
        "ce_time",
        "traceparent",
        "ce_source",
    ]
    .map(|name| header(&records[0], name).unwrap());
    assert_eq!(
        context,
        ["a", "f", "2030-01-02T03:04:05Z", "00-ab-cd-01", "test"]
    );
    let explained = world
        .command(&["explain"], &pipeline, &["1", "--tenant", "a"])
        .json()
        .remove(0);
    assert_eq!(
        column(explained["emitted"].as_array().unwrap(), "state"),
        ["sent"; 3]
    );

    // A database that is restored from before them gives the same messages the same ids.
    let ids = || {
        world
            .db
            .rows("SELECT id FROM counterfoil.outbox ORDER BY 1")
    };
    let before = ids();
    world
        .db
        .run("DROP SCHEMA counterfoil CASCADE; TRUNCATE total");
    world.drain(&pipeline);
    assert_eq!(ids(), before);
}

#[test]
fn keys_go_to_the_partitions_that_javas_client_chooses() {
    let world = World::new(7);
    let file = relay(&world, &format!("kafka: {{ topic: {} }}", world.topic.name));
    // Java's murmur2 of these keys, made positive, modulo 7.
    let hashes = [
        ("21", -973932308i32),
        ("foobar", -790332482),
        ("a-little-bit-long-string", -985981536),
        ("abc", 479470107),
    ];
    for (key, _) in hashes {
        world.db.run(&format!(
            "SELECT counterfoil.emit('out', 'N', NULL, key => '{key}')"
        ));
    }
    run(&["run", &file, "--until-idle", "--json"]).json();
    for record in world.topic.read(4) {
        let (_, hash) = hashes
            .iter()
            .find(|(key, _)| Some(key.as_bytes()) == record.key())
            .unwrap();
        assert_eq!(
            (record.partition(), record.payload()),
            ((hash & i32::MAX) % 7, None)
        );
    }
}

#[test]
fn the_oldest_goes_first_a_late_commit_is_not_missed_and_a_rollback_is_not_sent() {
    let world = World::new(1);
    let file = relay(&world, &format!("kafka: {{ topic: {} }}", world.topic.name));
    let mut late = connect(&world.db.url);
    late.batch_execute(
        "BEGIN; SELECT counterfoil.emit('out', 'N', '0', occurred_at => '2000-01-01Z')",
    )
    .unwrap();
    world
        .db
        .run("BEGIN; SELECT counterfoil.emit('out', 'N', '-1'); ROLLBACK");
    world.db.run("SELECT counterfoil.emit('out', 'N', to_jsonb(n), occurred_at => now() + n * interval '1s' - interval '1h') FROM generate_series(3, 1, -1) n");
    let process = start(&file);
    world.topic.read(3);
    late.batch_execute("COMMIT").unwrap();
    let bodies: Vec<_> = world
        .topic
        .read(4)
        .iter()
        .map(|record| record.payload().unwrap()[0] as char)
        .collect();
    assert_eq!(
        (bodies, &process.stop()["messages"]["sent"]),
        (vec!['1', '2', '3', '0'], &json!(4))
    );
}

#[test]
fn replicas_share_the_work_and_sent_rows_are_pruned() {
    let world = World::new(3);
    let file = relay(&world, &format!("kafka: {{ topic: {} }}", world.topic.name));
    let replicas = [start(&file), start(&file)];
    let mut emitted = 0;
    wait_until("both have sent some", || {
        emit(&world, emitted..emitted + 500);
        emitted += 500;
        replicas
            .iter()
            .all(|replica| replica.metric("outbox_deliveries_total", "sent") > 0.0)
    });
    wait_until("all are sent", || {
        states(&world) == [format!("sent|{emitted}")]
    });
    replicas
        .into_iter()
        .for_each(|replica| drop(replica.stop()));
    assert_eq!(world.topic.size(), emitted);
    emit(&world, 0..1);
    world
        .db
        .run("UPDATE counterfoil.message SET created_at = now() - interval '8 days'");
    assert_eq!(
        run(&["prune", &file, "--yes", "--json"]).json()[0]["outbox"]["deleted"],
        emitted
    );
    assert_eq!(states(&world), ["waiting|1"]);
}

#[test]
fn a_request_is_signed_and_no_text_adds_a_header() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|_| Some("204 No Content".into()));
    let file = relay(&world, &to(&endpoint, ""));
    let id = world.db.rows(
        r#"SELECT counterfoil.emit('out', E'T\r\nx-evil: 1', '{"a": "é"}', tenant => E'é\n',
               headers => '{"x-note": "a\r\nx-evil: 2", "Host": "evil", "Idempotency-Key": "evil", "content-length": "1"}')"#,
    );
    run(&["run", &file, "--until-idle", "--json"]).json();
    let request = endpoint.requests().remove(0);
    let headers = [
        "x-evil",
        "x-note",
        "ce-type",
        "ce-tenant",
        "idempotency-key",
        "host",
    ]
    .map(|name| request.header(name).unwrap_or("-"));
    assert_eq!(
        headers,
        [
            "-",
            "a%0D%0Ax-evil: 2",
            "T%0D%0Ax-evil:%201",
            "%C3%A9%0A",
            &id[0],
            &endpoint.url[7..]
        ]
    );
    let [id, time, signature] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|name| request.header(name).unwrap());
    let key =
        openssl::pkey::PKey::hmac(&openssl::base64::decode_block(&SECRET[6..]).unwrap()).unwrap();
    let mut signer =
        openssl::sign::Signer::new(openssl::hash::MessageDigest::sha256(), &key).unwrap();
    let expected = signer
        .sign_oneshot_to_vec(format!(r#"{id}.{time}.{{"a": "é"}}"#).as_bytes())
        .unwrap();
    assert_eq!(
        signature,
        format!("v1,{}", openssl::base64::encode_block(&expected))
    );
}

#[test]
fn an_unreachable_destination_pauses_alone_spends_no_attempts_and_resumes() {
    let world = World::new(1);
    let down = Endpoint::closed();
    let up = Endpoint::new(|_| Some("200 OK".into()));
    let handlers = format!(
        "{ADD}
  - {{ name: a, emit: {{ to: down, type: A }} }}
  - {{ name: b, emit: {{ to: up, type: B }} }}
destinations:
  - {{ name: down, delivery: at_most_once, http: {{ url: '{}/?hunter2' }} }}
  - {{ name: up, http: {{ url: '{}' }} }}",
        down.url, up.url
    );
    let pipeline = Pipeline {
        settings: "retry: { attempts: 1 }",
        ..world.pipeline(&handlers)
    };
    let process = world.start(&pipeline);
    world.topic.send(events(0..40));
    process.wait_for_pause("destination_unavailable");
    wait_until("the other has them all", || {
        states(&world) == ["sent|40", "waiting|40"]
    });
    wait_until("status says so", || {
        world
            .command(&["status"], &pipeline, &[])
            .stdout
            .contains("the destination down")
    });
    wait_until("the metrics say so", || {
        process.metric("outbox_messages", "state=\"waiting") == 40.0
    });
    down.open();
    wait_until("all are sent", || states(&world) == ["sent|80"]);
    process.wait_for_no_pause();
    assert_eq!(
        (
            world.total(),
            down.requests().len(),
            process.log().contains("hunter2")
        ),
        (40, 40, false)
    );
}

#[test]
fn retry_after_is_obeyed_and_a_redirect_is_not_followed() {
    let world = World::new(1);
    let elsewhere = Endpoint::new(|_| Some("200 OK".into()));
    let (asked, times) = mpsc::channel();
    let mut answers = vec![
        format!("307 Moved\r\nlocation: {}", elsewhere.url),
        "429 Slow\r\nretry-after: 2".to_owned(),
    ];
    let endpoint = Endpoint::new(move |_| {
        asked
            .send(Instant::now())
            .ok()
            .map(|()| answers.pop().unwrap_or("200 OK".into()))
    });
    let process = start(&relay(&world, &to(&endpoint, "")));
    emit(&world, 0..1);
    wait_until("it is sent", || states(&world) == ["sent|1"]);
    let times: Vec<Instant> = times.try_iter().collect();
    assert!(
        times.len() == 3 && times[1] - times[0] >= Duration::from_millis(1990),
        "{times:?}"
    );
    assert!(elsewhere.requests().is_empty() && process.log().contains("no redirect is followed"));
}

#[test]
fn a_refused_message_shows_everywhere_and_can_be_corrected_retried_or_discarded() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|request| {
        Some(
            match &*request.body {
                "1" | "3" => "422 No\r\n\r\nodd",
                "2" => "500 Oops",
                _ => "200 OK",
            }
            .into(),
        )
    });
    let file = relay(&world, &to(&endpoint, ""));
    emit(&world, 0..4);
    world.db.run("SELECT counterfoil.emit('out', 'N', '9', occurred_at => now() - interval '2h', max_age => '1h')");
    let process = start(&file);
    wait_until("three are dead", || {
        process.metric("outbox_messages", "dead") == 3.0
    });
    assert_eq!(
        process.stop()["messages"],
        json!({ "sent": 1, "expired": 1, "refused": 3, "unknown": 0 })
    );
    let command = |words: &[&str], rest: &[&str]| run(&[words, &[&file, "--json"], rest].concat());
    assert_eq!(
        command(&["status"], &[]).json()[0]["outbox"][1]["messages"],
        3
    );
    let failures = command(&["failures", "list"], &[]).json();
    assert_eq!(
        failures
            .iter()
            .map(|row| row["attempts"].clone())
            .collect::<Value>(),
        json!([1, 1, 3])
    );
    assert!(column(&failures, "message")[0].ends_with("422 Unprocessable Entity: odd"));

    let id = |index: usize| failures[index]["id"].to_string();
    command(&["failures", "retry"], &["--all"]).assert_fails(1, &["3 still fail"]);
    assert_eq!(
        command(
            &["failures", "retry"],
            &[&id(0), "--payload", &world.write_text("10")]
        )
        .json()[0]["sent"],
        1
    );
    command(&["failures", "discard"], &[&id(1), "--yes"]).json();
    endpoint.answer(|_| Some("200 OK".into()));
    assert_eq!(
        command(&["failures", "retry"], &["--all"]).json()[0]["sent"],
        1
    );
    assert_eq!(states(&world), ["expired|1", "refused|1", "sent|3"]);
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM counterfoil.message WHERE body = '3'"),
        0
    );
}

#[test]
fn a_message_that_kafka_refuses_takes_no_other_with_it() {
    let mut world = World::new(1);
    world.topic.delete();
    let file = relay(&world, &format!("kafka: {{ topic: {} }}", world.topic.name));
    world.db.run(
        "SELECT counterfoil.emit('out', 'N', to_jsonb(n), key => nullif(n, 5)::text) FROM generate_series(1, 9) n",
    );
    run(&["run", &file, "--until-idle"])
        .assert_fails(1, &["destination_access", &world.topic.name]);
    world.topic.create(&[("cleanup.policy", "compact")]);
    run(&["run", &file, "--until-idle", "--json"]).json();
    assert_eq!(
        (states(&world), world.topic.size()),
        (vec!["refused|1".to_owned(), "sent|8".to_owned()], 8)
    );
}

#[test]
fn a_relay_that_dies_while_sending_repeats_a_message_only_at_least_once() {
    for (delivery, state, requests) in [
        ("at_least_once", "sent|1", 2),
        ("at_most_once", "unknown|1", 1),
    ] {
        let world = World::new(1);
        let (release, held) = mpsc::channel::<()>();
        let endpoint = Endpoint::new(move |_| held.recv().err().map(|_| "200 OK".into()));
        let file = relay(&world, &to(&endpoint, &format!("delivery: {delivery}")));
        emit(&world, 0..1);
        let process = start(&file);
        wait_until("it is on its way", || endpoint.requests().len() == 1);
        drop((process, release));
        world
            .db
            .run("UPDATE counterfoil.unsent SET leased_until = now()");
        run(&["run", &file, "--until-idle", "--json"]).json();
        run(&["failures", "retry", &file, "--all", "--json"]).json();
        let seen = endpoint.requests();
        assert_eq!(
            (states(&world), seen.len()),
            (vec![state.to_owned()], requests)
        );
        assert_eq!(
            seen[0].header("idempotency-key"),
            seen[requests - 1].header("idempotency-key")
        );
    }
}

#[test]
fn the_function_checks_its_arguments_needs_only_its_own_grant_and_chains_causes() {
    let world = World::new(1);
    let file = relay(&world, &to(&Endpoint::closed(), ""));
    let mut client = connect(&world.db.url);
    let mut refusal = |call: &str| {
        client
            .batch_execute(call)
            .unwrap_err()
            .as_db_error()
            .unwrap()
            .message()
            .to_owned()
    };
    for (arguments, said) in [
        (
            "'otu', 'N', '1'",
            "no pipeline has a destination named 'otu'",
        ),
        ("'out', '', '1'", "no type"),
        (
            "'out', 'N', '1', headers => '{\"a b\": 1}'",
            "a name that no header can have",
        ),
        ("'out', 'N', '1', occurred_at => 'infinity'", "occurred_at"),
    ] {
        assert!(
            refusal(&format!("SELECT counterfoil.emit({arguments})")).contains(said),
            "{arguments}"
        );
    }
    let as_role = format!(
        "CREATE ROLE {0}; GRANT USAGE ON SCHEMA counterfoil TO {0}; GRANT_IT SET LOCAL ROLE {0};",
        world.db.name
    );
    let call = "SELECT counterfoil.emit('out', 'N', '1')";
    assert!(
        refusal(&format!("{} {call}", as_role.replace("GRANT_IT", "")))
            .contains("permission denied")
    );
    let grant = format!(
        "GRANT EXECUTE ON FUNCTION counterfoil.emit TO {};",
        world.db.name
    );
    world.db.run(&format!(
        "BEGIN; {} {call}; ROLLBACK",
        as_role.replace("GRANT_IT", &grant)
    ));

    let next = |cause: &str| {
        world
            .db
            .rows(&format!(
                "SELECT counterfoil.emit('out', 'N', '1', causation => '{cause}')"
            ))
            .remove(0)
    };
    let first = next("outside");
    let second = next(&first);
    world.db.run(&format!(
        "SELECT counterfoil.emit('out', 'N', '2', id => '{first}')"
    ));
    assert!(
        refusal(&format!(
            "SELECT counterfoil.emit('out', 'Other', '1', id => '{first}')"
        ))
        .contains("has this id")
    );
    let third = next(&second);
    let explained = run(&["explain", &file, &second, "--json"]).json().remove(0);
    let ids = |part: &str| column(explained[part].as_array().unwrap(), "id");
    assert_eq!(
        (ids("came_from"), ids("emitted"), states(&world)),
        (
            vec![&*second, &*first],
            vec![&*third],
            vec!["waiting|3".into()]
        )
    );
}

#[test]
fn messages_that_look_like_an_outage_do_not_block_those_behind_them() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|request| {
        Some(
            if request.body.len() < 3 {
                "403 No"
            } else {
                "200 OK"
            }
            .into(),
        )
    });
    let file = relay(&world, &to(&endpoint, ""));
    emit(&world, 60..103);
    let _process = start(&file);
    wait_until("the last three are sent", || {
        states(&world).contains(&"sent|3".into())
    });
}

#[test]
fn a_relay_alone_is_checked_and_has_no_source_for_samples_or_imports() {
    let world = World::new(1);
    let file = relay(&world, &to(&Endpoint::closed(), ""));
    assert_eq!(
        run(&["check", &file, "--json"]).json(),
        [json!({ "problems": [], "samples": [] })]
    );
    run(&["check", &file, "--sample", &world.write_text("{}")])
        .assert_fails(2, &["has no source", "--sample"]);
    run(&["import", &file, "--sql", "SELECT 1"]).assert_fails(2, &["has no source"]);
}

#[test]
fn a_retry_works_in_a_schema_of_any_name_and_changes_nothing_if_a_destination_is_bad() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|request| {
        Some(
            if request.body == "1" {
                "422 No"
            } else {
                "200 OK"
            }
            .into(),
        )
    });
    let with = |headers: &str| {
        world.write_text(&format!(
            "name: relay\ndatabase: {{ url: '{}', schema: INBOX_SCHEMA }}
destinations: [{{ name: out, http: {{ url: '{}', {headers} }} }}]",
            world.db.url, endpoint.url
        ))
    };
    let good = with("");
    let bad = with(r#"headers: { x-note: "a\nb" }"#);
    run(&["migrate", &good, "--json"]).json();
    world
        .db
        .run(r#"SELECT "INBOX_SCHEMA".emit('out', 'N', '1')"#);
    run(&["run", &good, "--until-idle", "--json"]).json();
    let failure = || {
        run(&["failures", "show", &good, "--all", "--json"])
            .json()
            .remove(0)
    };
    let id = failure()["id"].to_string();
    let corrected = world.write_text("2");
    let retry = |file: &str| {
        run(&[
            "failures",
            "retry",
            file,
            &id,
            "--payload",
            &corrected,
            "--json",
        ])
    };
    retry(&bad).assert_fails(2, &["the destination out", "control character"]);
    assert_eq!(failure()["payload"], "1");
    assert_eq!(retry(&good).json()[0]["sent"], 1);
}

#[test]
fn a_message_with_too_many_headers_is_refused_alone() {
    let world = World::new(1);
    let endpoint = Endpoint::new(|_| Some("200 OK".into()));
    let file = relay(&world, &to(&endpoint, ""));
    world.db.run("SELECT counterfoil.emit('out', 'N', '1', headers => jsonb_object_agg('x-' || n, n)) FROM generate_series(1, 40000) n");
    emit(&world, 0..1);
    run(&["run", &file, "--until-idle", "--json"]).json();
    assert_eq!(states(&world), ["refused|1", "sent|1"]);
    let failures = run(&["failures", "list", &file, "--json"]).json();
    assert!(
        column(&failures, "message")[0].contains("more than 1000 headers"),
        "{failures:?}"
    );
}
