//! What providers really send.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use openssl::base64::encode_block;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use serde::Serialize;
use serde_json::json;

use super::{ADD, OPEN, Process, SECRET, Site, client, post, wait_until};

const HOST: &str = "https://hooks.example.com";
const FORM: &str = "content-type: application/x-www-form-urlencoded";
const PROVIDERS: [&str; 6] = [
    "slack", "shopify", "paddle", "hubspot", "twilio", "sendgrid",
];

#[derive(Clone, Serialize)]
struct Signed {
    provider: &'static str,
    secret: String,
    url: String,
    headers: BTreeMap<&'static str, String>,
    body: String,
}

struct Signers {
    sendgrids: PKey<Private>,
    now: i64,
}

fn sign(digest: MessageDigest, key: &PKey<Private>, text: &str) -> Vec<u8> {
    Signer::new(digest, key)
        .unwrap()
        .sign_oneshot_to_vec(text.as_bytes())
        .unwrap()
}

impl Signers {
    fn new() -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        Self {
            sendgrids: PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap(),
            now: jiff::Timestamp::now().as_second(),
        }
    }

    fn secret(&self, provider: &str) -> String {
        match provider {
            "sendgrid" => encode_block(&self.sendgrids.public_key_to_der().unwrap()),
            _ => SECRET.to_owned(),
        }
    }

    fn site(&self) -> Site {
        let source = |provider| {
            let (url, rest) = match provider {
                "hubspot" => (
                    format!("url: '{HOST}/hubspot'"),
                    "split: $, event: { id: $.event_id }",
                ),
                "twilio" => (format!("url: '{HOST}/twilio'"), "event: { id: $.event_id }"),
                _ => (String::new(), ""),
            };
            let secret = self.secret(provider);
            format!(
                "\n  - {{ name: {provider}, webhook: {{ path: /{provider}, verify: {provider}, secrets: ['{secret}'], {url} }}, {rest} }}"
            )
        };
        Site::new(&PROVIDERS.map(source).concat(), ADD)
    }

    /// `signed` is the body, or what Twilio signs of it.
    fn request(&self, provider: &'static str, query: &str, body: &str, signed: &str) -> Signed {
        let now = self.now;
        let url = format!("{HOST}/{provider}{query}");
        let key = PKey::hmac(SECRET.as_bytes()).unwrap();
        let mac = |text: String| sign(MessageDigest::sha256(), &key, &text);
        let headers = match provider {
            "slack" => vec![
                ("x-slack-request-timestamp", now.to_string()),
                (
                    "x-slack-signature",
                    format!("v0={}", hex::encode(mac(format!("v0:{now}:{signed}")))),
                ),
            ],
            "shopify" => vec![
                ("x-shopify-hmac-sha256", encode_block(&mac(signed.into()))),
                ("x-shopify-webhook-id", "1".into()),
                ("x-shopify-topic", "orders/paid".into()),
                ("x-shopify-api-version", "2025-07".into()),
                ("x-shopify-shop-domain", "shop.example.com".into()),
            ],
            "paddle" => vec![(
                "paddle-signature",
                format!(
                    "ts={now};h1={}",
                    hex::encode(mac(format!("{now}:{signed}")))
                ),
            )],
            "hubspot" => vec![
                ("x-hubspot-request-timestamp", format!("{now}000")),
                (
                    "x-hubspot-signature-v3",
                    encode_block(&mac(format!("POST{url}{signed}{now}000"))),
                ),
            ],
            "twilio" => vec![
                (
                    "x-twilio-signature",
                    encode_block(&sign(
                        MessageDigest::sha1(),
                        &key,
                        &format!("{url}{signed}"),
                    )),
                ),
                ("content-type", FORM["content-type: ".len()..].into()),
            ],
            _ => vec![
                ("x-twilio-email-event-webhook-timestamp", now.to_string()),
                (
                    "x-twilio-email-event-webhook-signature",
                    encode_block(&sign(
                        MessageDigest::sha256(),
                        &self.sendgrids,
                        &format!("{now}{signed}"),
                    )),
                ),
            ],
        };
        Signed {
            provider,
            secret: self.secret(provider),
            url,
            headers: headers.into_iter().collect(),
            body: body.to_owned(),
        }
    }

    /// Each holds one event that adds 1.
    fn genuine(&self) -> Vec<Signed> {
        let event = r#"{"event_id": "é", "sg_event_id": "é", "event_type": "t", "event": "t", "key": 1, "amount": 1}"#;
        let list = format!("[{event}]\r\n");
        let form = "key=1&tag=b&event_id=a+%C3%A9&tag=a&amount=1";
        let hashed = format!(
            "?bodySHA256={}",
            hex::encode(openssl::sha::sha256(event.as_bytes()))
        );
        vec![
            self.request("slack", "", event, event),
            self.request("shopify", "", event, event),
            self.request("paddle", "", event, event),
            self.request("hubspot", "?portal=7", &list, &list),
            self.request("twilio", "?to=7", form, "amount1event_ida ékey1tagatagb"),
            self.request("twilio", &hashed, event, ""),
            self.request("sendgrid", "", &list, &list),
        ]
    }

    fn forged(&self) -> Vec<Signed> {
        let mut forged = Vec::new();
        for request in self.genuine() {
            let body = request.body.replace('1', "2");
            forged.push(Signed {
                body,
                ..request.clone()
            });
            if request.url.contains("=7") && !request.url.contains("SHA") {
                forged.push(Signed {
                    url: request.url.replace("=7", "=8"),
                    ..request
                });
            }
        }
        forged
    }
}

fn send(process: &Process, request: &Signed) -> String {
    let Signed {
        url, headers, body, ..
    } = request;
    let headers: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let (path, length) = (&url[HOST.len()..], body.len());
    let text = format!(
        "POST {path} HTTP/1.1\r\nhost: test\r\n{headers}content-length: {length}\r\n\r\n{body}"
    );
    client(process).answer(&text).unwrap()
}

#[test]
fn each_providers_genuine_request_applies_once_and_a_forged_one_is_refused() {
    let signers = Signers::new();
    let site = signers.site();
    let process = site.start();
    let genuine = [signers.genuine(), signers.genuine()].concat();
    for (requests, status) in [(signers.forged(), "401"), (genuine, "200")] {
        for request in requests {
            let answer = send(&process, &request);
            assert_eq!(&answer[9..12], status, "{}: {answer}", request.url);
        }
    }
    let probe = r#"{"token": "t", "challenge": "<say this>", "type": "url_verification"}"#;
    let answer = send(&process, &signers.request("slack", "", probe, probe));
    assert!(
        answer.ends_with("\n<say this>") && answer.contains("text/plain"),
        "{answer}"
    );
    assert!(!send(&process, &signers.request("slack", "", probe, "")).contains("say this"));
    site.wait_until_applied();
    assert_eq!(site.total(), 7);
}

#[test]
#[ignore = "needs each provider's library"]
fn each_providers_own_library_judges_those_requests_alike() {
    let signers = Signers::new();
    for (requests, is_genuine) in [(signers.genuine(), true), (signers.forged(), false)] {
        let mut node = Command::new("node");
        node.arg("tests/providers/verify.js");
        let mut node = node
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = json!({ "now": signers.now * 1000, "requests": requests });
        write!(node.stdin.take().unwrap(), "{input}").unwrap();
        let verdicts: Vec<bool> =
            serde_json::from_slice(&node.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(verdicts, vec![is_genuine; requests.len()]);
    }
}

#[test]
fn each_event_of_an_array_applies_once_however_they_are_grouped_and_a_bad_one_stores_none() {
    let site = Site::new(&OPEN.replace("event:", "split: $.events, event:"), ADD);
    let process = site.start();
    let send = |ids: &[Option<i64>]| {
        let events: Vec<_> = ids
            .iter()
            .map(|id| json!({ "id": id, "key": 1, "amount": 1 }))
            .collect();
        post(
            &process,
            "/hook",
            &[],
            &json!({ "events": events }).to_string(),
        )
    };
    let statuses = [
        &[Some(1), Some(2)][..],
        &[Some(3), Some(1)],
        &[],
        &[Some(4), None],
    ]
    .map(send);
    assert_eq!(statuses, [200, 200, 200, 400]);
    assert_eq!(post(&process, "/hook", &[], r#"{"events": 1}"#), 400);
    site.wait_until_applied();
    assert_eq!(site.total(), 3);
}

#[test]
fn a_form_is_read_as_an_object_and_json_stays_json_under_its_content_type() {
    let site = Site::new(OPEN, ADD);
    let process = site.start();
    let bodies = [
        "id=a&key=1&amount=%32",
        r#"{"id": "b", "key": 1, "amount": 3}"#,
        "id=%ff&key=1&amount=9",
    ];
    assert_eq!(
        bodies.map(|body| post(&process, "/hook", &[FORM], body)),
        [200, 200, 400]
    );
    site.wait_until_applied();
    assert_eq!(site.total(), 5);
}

#[test]
fn a_cloudevents_sender_is_granted_delivery_and_may_quote_headers_and_send_no_data() {
    let site = Site::new(
        "[{ name: open, webhook: { path: /hook, verify: none }, format: cloudevents }]",
        &ADD.replace("$.key", "header.ce_subject")
            .replace("$.amount", "{ const: 1 }"),
    );
    let process = site.start();
    let asking =
        "OPTIONS /hook HTTP/1.1\r\nhost: test\r\nwebhook-request-origin: grid.example\r\n\r\n";
    let answer = client(&process).answer(asking).unwrap();
    assert!(
        answer.contains("webhook-allowed-origin: grid.example"),
        "{answer}"
    );
    for id in ["ce-id: a%20b", r#"ce-id: "a b""#, "ce-id: c"] {
        let headers = [
            "ce-specversion: 1.0",
            "ce-source: /s",
            "ce-type: t",
            r#"ce-subject: "7""#,
            id,
        ];
        assert_eq!(post(&process, "/hook", &headers, ""), 200);
    }
    site.wait_until_applied();
    assert_eq!(site.db.rows("TABLE total"), ["7|2"]);
}

#[test]
fn the_largest_payload_of_github_is_stored_by_default() {
    let source = format!(
        "[{{ name: hub, webhook: {{ path: /hook, verify: github, secrets: ['{SECRET}'] }} }}]"
    );
    let site = Site::new(&source, ADD);
    let process = site.start();
    let body = format!(
        r#"{{"key": 1, "amount": 1, "patch": "{}"}}"#,
        "x".repeat(25 << 20)
    );
    let mac = sign(
        MessageDigest::sha256(),
        &PKey::hmac(SECRET.as_bytes()).unwrap(),
        &body,
    );
    let signature = format!("x-hub-signature-256: sha256={}", hex::encode(mac));
    let headers = [&signature, "x-github-delivery: 1", "x-github-event: push"];
    // On a busy machine the answer may be that it is uncertain.
    wait_until("it is stored", || {
        post(&process, "/hook", &headers, &body) == 200
    });
    site.wait_until_applied();
    assert_eq!(site.total(), 1);
}

#[test]
fn an_idle_connection_outlasts_the_time_for_a_request_and_ends_without_an_answer() {
    let event = r#"{"id": 1, "key": 1, "amount": 1}"#;
    let site = Site::new(OPEN, &format!("{ADD}\nlimits: {{ request_time: 1s }}"));
    let process = site.start();
    let mut kept = client(&process);
    assert_eq!(kept.post("/hook", &[], event), Some(200));
    // Each of these takes the whole time for a request.
    for _ in 0..2 {
        assert_eq!(client(&process).send("POST /hook HTTP/1.1\r\n"), Some(408));
    }
    assert_eq!(kept.post("/hook", &[], event), Some(200));
    assert_eq!(kept.send("POST /hook HTTP/1.1\r\n"), Some(408));

    site.write(
        &site.db.url,
        OPEN,
        &format!("{ADD}\nlimits: {{ idle_time: 1s }}"),
    );
    let process = site.start();
    let mut idle = client(&process);
    assert_eq!(idle.post("/hook", &[], event), Some(200));
    assert!(idle.is_closed_by_server());
}
