//! Traces, as a collector receives them.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rdkafka::message::{Header, OwnedHeaders};

use crate::http::Endpoint;
use crate::world::{ADD, Finished, Process, World, counts, events};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn drain(world: &World, variables: &[(&str, &str)]) -> Finished {
    Process::start_with(
        &[
            "run",
            &world.write(&world.pipeline(ADD)),
            "--until-idle",
            "--json",
        ],
        variables,
    )
    .finish()
}

#[test]
fn a_span_joins_the_producers_trace_and_its_transaction() {
    let world = World::new(1);
    let collector = Endpoint::start(None, |_| (200, String::new()));
    let sampled = format!("00-{TRACE}-{PARENT}-01");
    let unsampled = format!("00-{}-{PARENT}-00", "1".repeat(32));
    let parents = [
        b"\xff-\0",
        unsampled.as_bytes(),
        sampled.as_bytes(),
        b"00-0-0-01",
    ];
    let bodies: Vec<String> = events(0..4)
        .map(|body| body.replace('}', r#","note":"confidential"}"#))
        .collect();
    world
        .topic
        .send_records(bodies.iter().zip(parents).map(|(body, parent)| {
            let headers = OwnedHeaders::new().insert(Header {
                key: "traceparent",
                value: Some(parent),
            });
            world
                .topic
                .record(0)
                .payload(body.as_bytes())
                .headers(headers)
        }));
    let url = format!("http://127.0.0.1:{}", collector.port);
    let ran = drain(
        &world,
        &[
            (ENDPOINT, &url),
            ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=hunter2"),
        ],
    );
    assert_eq!(counts(&ran.json()[0]), [4, 0, 0, 0, 0]);

    let mut spans: Vec<Span> = Vec::new();
    for request in collector.requests() {
        assert!(
            request.head.starts_with("POST /v1/traces ")
                && request.head.contains("api-key: hunter2")
        );
        assert!(!String::from_utf8_lossy(&request.body).contains("confidential"));
        for resource in ExportTraceServiceRequest::decode(&request.body[..])
            .unwrap()
            .resource_spans
        {
            assert!(format!("{:?}", resource.resource).contains(r#"StringValue("counterfoil")"#));
            spans.extend(
                resource
                    .scope_spans
                    .into_iter()
                    .flat_map(|scope| scope.spans),
            );
        }
    }
    let (transactions, children): (Vec<_>, Vec<_>) =
        spans.iter().partition(|span| span.name == "apply test");
    let [child] = children[..] else {
        panic!("only one record was sampled: {children:?}")
    };
    assert_eq!(
        [
            hex::encode(&child.trace_id),
            hex::encode(&child.parent_span_id)
        ],
        [TRACE, PARENT]
    );
    let offset = child
        .attributes
        .iter()
        .find(|attribute| attribute.key == "messaging.kafka.offset");
    assert!(
        format!("{offset:?}").contains("IntValue(2)")
            && child.start_time_unix_nano < child.end_time_unix_nano
    );
    let transaction = transactions
        .iter()
        .find(|span| span.span_id == child.links[0].span_id)
        .unwrap();
    let links: Vec<_> = transaction
        .links
        .iter()
        .map(|link| [&link.trace_id, &link.span_id].map(hex::encode))
        .collect();
    assert_eq!(links, [[TRACE, PARENT]]);
}

#[test]
fn traces_never_stand_in_the_way_of_events() {
    let world = World::new(1);
    let collector = Endpoint::start(None, |_| (403, "hunter2".to_owned()));
    let url = format!("http://user:hunter2@127.0.0.1:{}", collector.port);
    world.topic.send(events(0..5));
    assert_eq!(
        counts(&drain(&world, &[(ENDPOINT, &url), ("OTEL_SDK_DISABLED", "true")]).json()[0])[0],
        5
    );
    assert!(collector.requests().is_empty());

    world.topic.send(events(5..10));
    let ran = drain(&world, &[(ENDPOINT, &url)]);
    assert_eq!(counts(&ran.json()[0])[0], 5);
    assert!(
        ran.stderr.contains("did not take the traces") && !ran.stderr.contains("hunter2"),
        "{}",
        ran.stderr
    );

    drain(&world, &[(ENDPOINT, "collector:4318")]).assert_fails(2, &[ENDPOINT, "not an HTTP URL"]);
    drain(
        &world,
        &[(ENDPOINT, &url), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")],
    )
    .assert_fails(2, &["http/protobuf"]);
}
