//! Webhooks, with no Kafka.

mod providers;

use std::sync::Mutex;

use openssl::hash::MessageDigest;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::client::Client;
use crate::support::database::Database;
use crate::support::proxy::Proxy;
use crate::support::wait_until;
use crate::world::{ADD, KEEP, Process, TABLES, column, events, run};

const SECRET: &str = "whsec_bmV3IHNlY3JldCBmb3IgdGVzdHM=";
const BODY: &str = r#"{"id": "evt_1", "type": "paid", "key": 1, "amount": 1, "name": "Zoë"}"#;
const OPEN: &str = "[{ name: open, webhook: { path: /hook, verify: none }, event: { id: $.id } }]";

struct Site {
    db: Database,
    file: NamedTempFile,
}

impl Site {
    fn new(sources: &str, rest: &str) -> Self {
        let site = Self {
            db: Database::new(),
            file: NamedTempFile::new().unwrap(),
        };
        site.db.run(TABLES);
        site.write(&site.db.url, sources, rest);
        site
    }

    fn write(&self, url: &str, sources: &str, rest: &str) {
        std::fs::write(
            &self.file,
            format!(
                "name: test\ndatabase: {{ url: '{url}' }}\nsources: {sources}\nhandlers:{rest}"
            ),
        )
        .unwrap();
    }

    fn path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    fn start(&self) -> Process {
        let process = Process::start(&[
            "run",
            self.path(),
            "--listen",
            "127.0.0.1:0",
            "--webhook-listen",
            "127.0.0.1:0",
            "--json",
        ]);
        wait_until("it is ready", || process.get("/readyz").0 == 200);
        process
    }

    fn total(&self) -> i64 {
        self.db.number("SELECT sum(amount) FROM total")
    }

    fn wait_until_applied(&self) {
        wait_until("all are tried", || {
            self.db
                .number("SELECT count(*) FROM counterfoil.inbox WHERE state = 'accepted'")
                == 0
        });
    }
}

fn client(process: &Process) -> Client {
    Client::connect(&process.listening("webhooks")).unwrap()
}

fn post(process: &Process, path: &str, headers: &[&str], body: &str) -> u16 {
    client(process).post(path, headers, body).unwrap()
}

#[test]
fn only_a_right_and_timely_signature_is_stored_and_a_repeat_applies_once() {
    let source = |name: &str, verify: &str, more: &str| {
        format!(
            "\n  - {{ name: {name}, webhook: {{ path: /{name}, verify: {verify}, secrets: [b2xk, '{SECRET}'], {more} }}, event: {{ id: $.id }} }}"
        )
    };
    let custom = "{ hmac: sha512, header: X-Sig, prefix: 'v0=', encoding: base64, timestamp_header: X-Time, signed: 'v0:{timestamp}:{body}' }";
    let sources = [
        source("standard", "standard", "tolerance: 100y"),
        source("stripe", "stripe", "tolerance: 100y"),
        source("github", "github", ""),
        source("custom", custom, ""),
        source("strict", "stripe", ""),
    ];
    let site = Site::new(
        &sources.concat().replacen(", event: { id: $.id }", "", 3),
        ADD,
    );
    let process = site.start();
    let now = jiff::Timestamp::now().as_second();
    let key = openssl::pkey::PKey::hmac(SECRET.as_bytes()).unwrap();
    let mac = openssl::sign::Signer::new(MessageDigest::sha512(), &key)
        .unwrap()
        .sign_oneshot_to_vec(format!("v0:{now}:{BODY}").as_bytes());
    let signature = format!("x-sig: v0={}", openssl::base64::encode_block(&mac.unwrap()));
    let time = format!("x-time: {now}");
    // Made by the libraries standardwebhooks, stripe and @octokit/webhooks-methods.
    let stripe = "Stripe-Signature: t=1700000000,v1=00,v1=5e855229723adf47310a0c9181d1d1e5678b6ca1c19acea9bce12d19633375e2,v0=00";
    let signed: [(&str, &[&str]); 4] = [
        (
            "/standard",
            &[
                "webhook-signature: v1a,AAAA v1,AAAA v1,NIsZVQDgniyU67p1B96+sXKdfhiZtnuFM92Lq+Iez4s=",
                "webhook-id: msg_1",
                "webhook-timestamp: 1700000000",
            ],
        ),
        ("/stripe", &[stripe]),
        (
            "/github",
            &[
                "X-Hub-Signature-256: sha256=0c74b4cf9cf564a4f8330e07b2dd712eaf2c9389d212ed8bd4001ce6c1f70aa2",
                "X-GitHub-Delivery: 1",
                "x-github-event: push",
            ],
        ),
        ("/custom", &[&signature, &time]),
    ];
    for (path, headers) in signed {
        assert_eq!(
            [
                post(&process, path, headers, &BODY.replace(": ", ":")),
                post(&process, path, &headers[1..], BODY)
            ],
            [401; 2],
            "{path}"
        );
    }
    assert_eq!(post(&process, "/strict", &[stripe], BODY), 401);
    assert_eq!(
        site.db
            .rows("SELECT is_called FROM counterfoil.inbox_id_seq"),
        ["f"]
    );
    for (path, headers) in signed.iter().chain(&signed) {
        assert_eq!(post(&process, path, headers, BODY), 200, "{path}");
    }
    site.wait_until_applied();
    assert_eq!(
        (
            site.total(),
            site.db.number("SELECT count(*) FROM counterfoil.inbox")
        ),
        (4, 0)
    );
    assert_eq!(process.metric("webhook_requests_total", "401"), 9.0);
    assert!(!process.log().contains(&SECRET[6..]));
    // Each listener serves only its own.
    assert_eq!(
        (
            client(&process).send("GET /metrics HTTP/1.1\r\n\r\n"),
            process.get("/stripe").0
        ),
        (Some(404), 404)
    );
}

#[test]
fn webhooks_merge_in_any_order_and_each_counts_once() {
    let site = Site::new(
        OPEN,
        "
  - name: patch
    upsert: state
    key: [key]
    newest_by: [version]
    ranks: per_column
    values: { key: $.key, version: $.version, amount: { from: $.amount, absent: keep } }
  - { name: count, upsert: total, key: [key], values: { key: $.key, amount: { const: 1, merge: sum } } }",
    );
    let process = site.start();
    let newer = json!({ "id": 2, "key": 1, "version": 2 }).to_string();
    let older = json!({ "id": 1, "key": 1, "version": 1, "amount": 5 }).to_string();
    for body in [&newer, &older, &newer] {
        assert_eq!(post(&process, "/hook", &[], body), 200);
    }
    site.wait_until_applied();
    assert_eq!(site.db.rows("SELECT * FROM state"), ["1|2|5"]);
    assert_eq!(site.total(), 2);
}

#[test]
fn a_webhook_is_ranked_retried_ignored_and_counted_as_any_event_is() {
    let update = KEEP.replace("upsert", "update");
    let site = Site::new(
        OPEN,
        &format!(
            "{update}\n    when: {{ $.key: 1 }}\nretry: {{ backoff: {{ first: 50ms, max: 100ms }} }}"
        ),
    );
    let process = site.start();
    let send = |id, key, amount| {
        post(
            &process,
            "/hook",
            &[],
            &json!({ "id": id, "key": key, "version": 1, "amount": amount }).to_string(),
        )
    };
    assert_eq!([send(1, 1, 5), send(2, 2, 5)], [200; 2]);
    site.wait_until_applied();
    assert_eq!(
        column(
            &run(&["failures", "list", site.path(), "--json"]).json(),
            "reason"
        ),
        ["missing_parent"]
    );
    site.db.run("INSERT INTO state VALUES (1)");
    wait_until("the retry has applied", || {
        site.db.rows("SELECT amount FROM state") == ["5"]
    });
    // On a tie a new event wins, though it comes through the inbox too.
    assert_eq!([send(3, 1, 7), send(1, 1, 9)], [200; 2]);
    site.wait_until_applied();
    assert_eq!(
        (
            site.db.rows("SELECT amount FROM state"),
            site.db.number("SELECT count(*) FROM counterfoil.inbox")
        ),
        (vec!["7".into()], 0)
    );
    assert_eq!(crate::world::counts(&process.stop()), [2, 0, 1, 1, 1]);
    run(&["run", site.path()]).assert_fails(2, &["nothing listens", "--webhook-listen"]);
}

#[test]
fn only_kept_fields_are_stored_even_of_a_failure() {
    let site = Site::new(
        &OPEN.replace("event:", "keep: [$.id, $.key, $.amount], event:"),
        ADD,
    );
    let process = site.start();
    let body = r#"{"id": 1, "key": 1, "amount": "lots", "card": "4242"}"#;
    let statuses = [body, r#"{"card": "4242""#, r#"{"card": "4242"}"#]
        .map(|body| post(&process, "/hook", &["authorization: 4242"], body));
    assert_eq!(statuses, [200, 400, 400]);
    site.wait_until_applied();
    let shown = run(&["failures", "show", site.path(), "--all", "--json"]).json();
    assert_eq!(
        (column(&shown, "payload"), &shown[0]["headers"]),
        (vec![r#"{"id":1,"key":1,"amount":"lots"}"#], &json!([]))
    );
    let corrected = NamedTempFile::new().unwrap();
    std::fs::write(&corrected, body.replace("\"lots\"", "1")).unwrap();
    run(&[
        "failures",
        "retry",
        site.path(),
        &shown[0]["id"].to_string(),
        "--payload",
        corrected.path().to_str().unwrap(),
        "--json",
    ])
    .json();
    assert_eq!(
        (
            site.total(),
            site.db
                .number("SELECT count(*) FROM counterfoil.inbox WHERE payload LIKE '%4242%'")
        ),
        (1, 0)
    );
}

#[test]
fn each_limit_has_its_answer() {
    let site = Site::new(
        OPEN,
        &format!(
            "{ADD}\nlimits: {{ event_bytes: 1KiB, request_time: 1s, connections: 3, inbox_depth: 5 }}"
        ),
    );
    let process = site.start();
    let start = "POST /hook HTTP/1.1\r\n";
    for (request, status) in [
        (format!("{start}content-length: 9999999999\r\n\r\n"), 413),
        (
            format!(
                "{start}transfer-encoding: chunked\r\n\r\n800\r\n{}\r\n",
                "x".repeat(0x800)
            ),
            413,
        ),
        (format!("{start}content-le"), 408),
        (format!("{start}content-length: 10\r\n\r\n{{"), 408),
        ("GET /hook HTTP/1.1\r\n\r\n".into(), 405),
    ] {
        assert_eq!(
            client(&process).send(&request),
            Some(status),
            "{request:.50}"
        );
    }
    wait_until("a fourth connection is turned away", || {
        let _held = [(); 3].map(|()| client(&process));
        client(&process).post("/hook", &[], "") == Some(503)
    });

    // A handler that cannot go on turns nothing away until the inbox is full.
    site.db.run("ALTER TABLE total RENAME TO away");
    let mut bodies = events(0..i64::MAX);
    let mut stored = 0;
    let mut send_until = |wanted| {
        wait_until("the answer changes", || {
            let status = client(&process).post("/hook", &[], &bodies.next().unwrap());
            stored += i64::from(status == Some(200));
            status == Some(wanted)
        })
    };
    send_until(429);
    process.wait_for_pause("schema_mismatch");
    assert_eq!(process.get("/readyz").0, 200);
    site.db.run("ALTER TABLE away RENAME TO total");
    site.wait_until_applied();
    send_until(200);
    site.wait_until_applied();
    assert!(stored > 5 && site.total() == stored, "{stored}");
}

#[test]
fn without_postgres_the_answer_is_503_and_readiness_comes_back_by_itself() {
    let site = Site::new(OPEN, ADD);
    let proxy = Proxy::new(&site.db.url);
    site.write(&proxy.url, OPEN, ADD);
    let process = site.start();
    for fault in [Proxy::cut, Proxy::silence] {
        fault(&proxy);
        assert_eq!(post(&process, "/hook", &[], BODY), 503);
        wait_until("it is not ready", || process.get("/readyz").0 == 503);
        proxy.cut();
        proxy.mend();
        wait_until("it is ready", || process.get("/readyz").0 == 200);
        assert_eq!(post(&process, "/hook", &[], BODY), 200);
    }
    site.wait_until_applied();
    assert_eq!(site.total(), 1);
}

#[test]
fn concurrent_requests_share_commits_and_none_that_was_acknowledged_is_lost_to_a_kill() {
    let site = Site::new(
        OPEN,
        "\n  - { name: add, values: { id: $.id }, sql: 'INSERT INTO total VALUES (:id, 1)' }",
    );
    let acknowledged = Mutex::new(Vec::new());
    let next = Mutex::new(0..);
    for round in 1..=3 {
        let process = site.start();
        let address = process.listening("webhooks");
        let keep_sending = || {
            let mut client = Client::connect(&address)?;
            loop {
                let id: i64 = next.lock().unwrap().next()?;
                (client.post("/hook", &[], &json!({ "id": id }).to_string())? == 200)
                    .then(|| acknowledged.lock().unwrap().push(id))?;
            }
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|_| _ = scope.spawn::<_, Option<()>>(keep_sending));
            wait_until("many are acknowledged", || {
                acknowledged.lock().unwrap().len() > 400 * round
            });
            // Rows of one transaction have one time.
            let shared = "SELECT count(*) > count(DISTINCT received_at) FROM counterfoil.inbox";
            wait_until("some share a commit", || site.db.rows(shared) == ["t"]);
            drop(process);
        });
    }
    run(&["run", site.path(), "--until-idle", "--json"]).json();
    let ids = acknowledged.into_inner().unwrap();
    assert_eq!(
        site.db.number(&format!(
            "SELECT count(*) FROM total WHERE key = ANY (ARRAY{ids:?})"
        )) as usize,
        ids.len()
    );
    assert_eq!(site.db.number("SELECT count(*) FROM counterfoil.inbox"), 0);
}

#[test]
fn its_age_counts_from_the_databases_clock() {
    let site = Site::new(OPEN, &format!("{ADD}\n    max_age: 1h"));
    let library = NamedTempFile::new().unwrap();
    let compile = [
        "-shared",
        "-fPIC",
        "tests/faults/nemesis/wrong_clock.c",
        "-o",
        library.path().to_str().unwrap(),
    ];
    assert!(
        std::process::Command::new("cc")
            .args(compile)
            .status()
            .unwrap()
            .success()
    );
    let a_year_behind = [
        ("LD_PRELOAD", compile[4]),
        ("CLOCK_SKEW_SECONDS", "-31536000"),
    ];
    let arguments = [
        "run",
        site.path(),
        "--listen",
        "127.0.0.1:0",
        "--webhook-listen",
        "127.0.0.1:0",
    ];
    let process = Process::start_with(&arguments, &a_year_behind);
    wait_until("it is ready", || process.get("/readyz").0 == 200);
    assert!(
        !process
            .log()
            .contains(&jiff::Timestamp::now().strftime("\"%Y-%m").to_string()),
        "its clock is right"
    );
    assert_eq!(post(&process, "/hook", &[], BODY), 200);
    site.wait_until_applied();
    assert_eq!(site.total(), 1);
}
