//! Each registry's framing, API and logins, against servers that answer as those document.

use std::io::{BufReader, Write};
use std::net::TcpListener;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use serde_json::{Value, json};

use crate::connectors::drain;
use crate::schemas::messages;
use crate::support::endpoint::{Endpoint, Request};
use crate::support::secure::Keys;
use crate::world::{ADD, Process, World, counts};

const PROTOBUF: &str = r#"syntax = "proto3"; message Zero { string note = 1; } message Row { int32 key = 1; int32 amount = 2; }"#;
/// The key 1 and the amount 7.
const IN_AVRO: &str = "020e";
const IN_PROTOBUF: &str = "08011007";

fn avro() -> String {
    let fields = ["key", "amount"].map(|name| json!({ "name": name, "type": "int" }));
    json!({ "type": "record", "name": "Row", "fields": fields }).to_string()
}

fn ok(body: impl ToString) -> Option<String> {
    Some(format!("200 OK\r\n\r\n{}", body.to_string()))
}

fn record(digits: &str) -> Value {
    json!({ "value": { "hex": digits } })
}

fn file(world: &World, format: &str, registry: &str) -> String {
    world.write_rest(&format!(
        "registry: {{ {registry} }}
sources: [{{ name: main, kafka: {{ topics: [TOPIC] }}, format: {format}, event: {{ id: position }} }}]\nhandlers:{ADD}"
    ))
}

#[test]
fn a_context_is_asked_with_a_token_from_oauth_and_further_headers() {
    let world = World::new(1);
    let issuer = Endpoint::new(|_| ok(json!({ "access_token": "granted", "expires_in": 3600 })));
    let registry = Endpoint::new(|_| ok(json!({ "schema": avro() })));
    world.replay(&[1, 2].map(|id| record(&format!("000000000{id}{IN_AVRO}"))));
    let settings = format!(
        "url: '{}', context: payroll, headers: {{ target-sr-cluster: lsrc-1 }},
         oauth: {{ token_url: '{}', client_id: me, client_secret: hunter2, scope: read }}",
        registry.url, issuer.url
    );
    assert_eq!(
        (drain(&file(&world, "avro", &settings))[0], world.total()),
        (2, 14)
    );
    let asked = &registry.requests()[1];
    assert_eq!(asked.path, "/contexts/.payroll/schemas/ids/2");
    assert_eq!(asked.header("authorization"), Some("Bearer granted"));
    assert_eq!(asked.header("target-sr-cluster"), Some("lsrc-1"));
    assert_eq!(issuer.requests().len(), 1);
}

#[test]
fn a_registry_can_demand_the_clients_certificate() {
    let world = World::new(1);
    let keys = Keys::new();
    let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls()).unwrap();
    tls.set_private_key_file(keys.path("server.key"), SslFiletype::PEM)
        .unwrap();
    tls.set_certificate_chain_file(keys.path("server.crt"))
        .unwrap();
    tls.set_ca_file(keys.path("ca.crt")).unwrap();
    tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let tls = tls.build();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let body = json!({ "schema": avro() }).to_string();
        for stream in listener
            .incoming()
            .flatten()
            .filter_map(|stream| tls.accept(stream).ok())
        {
            let mut stream = BufReader::new(stream);
            Request::read(&mut stream);
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    world.replay(&[record(&format!("0000000001{IN_AVRO}"))]);
    let as_client = |name: &str| {
        let [ca, certificate, key] = [
            "ca.crt".into(),
            format!("{name}.crt"),
            format!("{name}.key"),
        ]
        .map(|own| keys.path(&own));
        let files = format!(
            "ca: {{ file: {ca} }}, certificate: {{ file: {certificate} }}, key: {{ file: {key} }}"
        );
        file(
            &world,
            "avro",
            &format!("url: 'https://localhost:{port}', {files}"),
        )
    };
    let stranger = Process::start(&[
        "run",
        &as_client("stranger"),
        "--listen",
        "127.0.0.1:0",
        "--json",
    ]);
    stranger.wait_for_pause("registry_unavailable");
    stranger.stop();
    assert_eq!((drain(&as_client("client"))[0], world.total()), (1, 7));
}

#[test]
#[ignore = "slow"]
fn apicurios_ids_are_read_in_front_of_the_data_and_in_headers() {
    let registry = Endpoint::new(|request| match request.path.split_once("/ids/")?.1 {
        path if path.ends_with("/references") => ok("[]"),
        "contentIds/1" | "globalIds/2" => ok(avro()),
        "contentIds/3" => ok(PROTOBUF),
        _ => Some("404 Not Found\r\n\r\n{\"name\": \"ContentNotFoundException\"}".into()),
    });
    let in_header = json!({ "value": { "hex": IN_AVRO }, "headers": { "apicurio.value.globalId": { "hex": "0000000000000002" } } });
    let unknown = record("000000000000000009");
    for (version, format, known) in [
        ("v3", "avro", record(&format!("0000000001{IN_AVRO}"))),
        (
            "v2",
            "avro",
            record(&format!("000000000000000002{IN_AVRO}")),
        ),
        ("v2", "avro", in_header),
        (
            "v3",
            "protobuf",
            record(&format!(
                "0000000003050a03{}{IN_PROTOBUF}",
                hex::encode("Row")
            )),
        ),
    ] {
        let world = World::new(1);
        world.replay([&known, &unknown]);
        let file = file(
            &world,
            format,
            &format!(
                "kind: apicurio, url: '{}/apis/registry/{version}'",
                registry.url
            ),
        );
        assert_eq!(
            (drain(&file), world.total()),
            ([1, 0, 0, 0, 1], 7),
            "{known}: {:?}",
            messages(&file)
        );
        assert!(messages(&file)[0].contains("is not in the registry"));
    }
}

#[test]
fn glues_records_may_be_compressed_and_its_calls_are_signed() {
    let registry = Endpoint::new(|request| match &request.body {
        call if call.contains("11111111-") => {
            ok(json!({ "DataFormat": "AVRO", "SchemaDefinition": avro() }))
        }
        call if call.contains("22222222-") => {
            ok(json!({ "DataFormat": "PROTOBUF", "SchemaDefinition": PROTOBUF }))
        }
        _ => Some("400 Bad Request\r\n\r\n{\"__type\": \"EntityNotFoundException\"}".into()),
    });
    for (format, id, data) in [
        ("avro", "11", IN_AVRO.to_owned()),
        ("protobuf", "22", format!("00{IN_PROTOBUF}")),
    ] {
        let world = World::new(1);
        let id = id.repeat(16);
        let mut compressed = ZlibEncoder::new(Vec::new(), Compression::default());
        compressed.write_all(&hex::decode(&data).unwrap()).unwrap();
        world.replay(&[
            record(&format!("0300{id}{data}")),
            record(&format!(
                "0305{id}{}",
                hex::encode(compressed.finish().unwrap())
            )),
            record(&format!("0300{}{data}", "33".repeat(16))),
        ]);
        let file = file(
            &world,
            format,
            &format!("kind: glue, region: eu-west-1, url: '{}'", registry.url),
        );
        let identity = [
            ("AWS_ACCESS_KEY_ID", "made-up"),
            ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ];
        let report = Process::start_with(&["run", &file, "--until-idle", "--json"], &identity)
            .finish()
            .json();
        assert_eq!((counts(&report[0]), world.total()), ([2, 0, 0, 0, 1], 14));
    }
    let call = &registry.requests()[0];
    assert_eq!(
        call.header("x-amz-target"),
        Some("AWSGlue.GetSchemaVersion")
    );
    let signature = call.header("authorization").unwrap();
    assert!(
        signature.contains("Credential=made-up/")
            && signature.contains("/eu-west-1/glue/aws4_request"),
        "{signature}"
    );
}
