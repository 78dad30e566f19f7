//! Connections to a Kafka that demands TLS, certificates, passwords and tokens.

use std::cell::Cell;
use std::process::Command;
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use rdkafka::consumer::Consumer;
use serde_json::json;

use crate::http::Endpoint;
use crate::support::database::Database;
use crate::support::secure::{Issuer, Keys, PASSWORD, SecureKafka};
use crate::support::topic::{TIMEOUT, Topic};
use crate::support::wait_until;
use crate::world::{ADD, Finished, Pipeline, Process, World, counts, events, run};

const TLS: &str = "security.protocol: ssl, ssl.ca.location: KEYS/ca.crt";
const SASL: &str = "security.protocol: sasl_ssl, ssl.ca.location: KEYS/ca.crt, sasl.mechanism:";
/// How every token starts.
const TOKEN: &str = "eyJhbGci";

struct Rig {
    kafka: SecureKafka,
    keys: Keys,
}

impl Rig {
    fn new() -> Self {
        let keys = Keys::new();
        Self {
            kafka: keys.kafka(),
            keys,
        }
    }

    fn world(&self) -> World {
        World::on(Database::new(), Topic::on(&self.kafka.open, 4))
    }

    /// Writes the world's pipeline with these brokers and properties, in which `KEYS` is filled in.
    fn file(&self, world: &World, brokers: &str, properties: &str) -> String {
        let properties = properties.replace("KEYS/", &self.keys.path("")).leak();
        world.write(&Pipeline {
            brokers: brokers.into(),
            properties,
            ..world.pipeline(ADD)
        })
    }

    /// Gives tokens that last `seconds` to the client whose secret is the password.
    fn token_endpoint(&self, seconds: i64) -> (Endpoint, String) {
        let issuer = self.keys.issuer.clone();
        let login = STANDARD.encode(format!("payroll:{PASSWORD}"));
        let endpoint = Endpoint::start(Some(acceptor(&self.keys)), move |request| {
            if request
                .head
                .lines()
                .any(|line| line == format!("authorization: Basic {login}"))
            {
                (
                    200,
                    json!({ "access_token": issuer.token(seconds), "expires_in": seconds })
                        .to_string(),
                )
            } else {
                (401, format!("the secret is {PASSWORD}"))
            }
        });
        let properties = format!(
            "{SASL} OAUTHBEARER, sasl.oauthbearer.method: oidc, sasl.oauthbearer.client.id: payroll, \
             sasl.oauthbearer.token.endpoint.url: 'https://localhost:{}/token?key={PASSWORD}'",
            endpoint.port
        );
        (endpoint, properties)
    }
}

pub fn acceptor(keys: &Keys) -> SslAcceptor {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    tls.set_certificate_chain_file(keys.path("server.crt"))
        .unwrap();
    tls.set_private_key_file(keys.path("server.key"), SslFiletype::PEM)
        .unwrap();
    tls.build()
}

#[track_caller]
pub fn assert_no_secret(Finished { stdout, stderr, .. }: &Finished) {
    for secret in [PASSWORD, TOKEN, "PRIVATE KEY"] {
        assert!(
            !stdout.contains(secret) && !stderr.contains(secret),
            "{stdout}{stderr}"
        );
    }
}

/// Runs `check` on several cases at once, since they mostly wait.
fn for_all<T: Send>(cases: impl IntoIterator<Item = T, IntoIter: Send>, check: impl Fn(T) + Sync) {
    let cases = Mutex::new(cases.into_iter());
    let work = || std::iter::from_fn(|| cases.lock().unwrap().next()).for_each(&check);
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
}

#[test]
#[ignore = "starts a server"]
fn each_way_in_works_and_each_wrong_one_is_named() {
    let rig = Rig::new();
    let [tls, mutual, sasl] = [
        rig.kafka.tls_port,
        rig.kafka.mutual_port,
        rig.kafka.sasl_port,
    ]
    .map(|port| format!("localhost:{port}"));
    let wrong_name = tls.replace("localhost", "127.0.0.1");
    let (endpoint, oidc) = rig.token_endpoint(600);
    rig.keys.write("password", format!("{PASSWORD}\n"));
    rig.keys.write("token", rig.keys.issuer.token(600));
    rig.keys.write("expired", rig.keys.issuer.token(-1));
    rig.keys.write("forged", Issuer::new().token(600));
    let identity = |name| {
        format!(
            "{TLS}, ssl.certificate.location: KEYS/{name}.crt, ssl.key.location: KEYS/{name}.key"
        )
    };
    let login = |mechanism, password| {
        format!("{SASL} {mechanism}, sasl.username: payroll, sasl.password: {password}")
    };
    let bearer =
        |file| format!("{SASL} OAUTHBEARER, sasl.oauthbearer.token: {{ file: KEYS/{file} }}");
    let client = |secret, ca| {
        format!(
            "{oidc}, sasl.oauthbearer.client.secret: {secret}, https.ca.location: KEYS/{ca}.crt"
        )
    };

    let working = [
        (&tls, TLS.to_owned()),
        (&mutual, identity("client")),
        (
            &mutual,
            identity("client").replace(
                "client.key",
                "locked.key, ssl.key.password: { file: KEYS/password }",
            ),
        ),
        (
            &mutual,
            format!(
                "{TLS}, ssl.certificate.pem: {{ file: KEYS/client.crt }}, ssl.key.pem: {{ file: KEYS/client.key }}"
            ),
        ),
        (&sasl, login("PLAIN", PASSWORD)),
        (&sasl, login("SCRAM-SHA-256", PASSWORD)),
        (&sasl, login("SCRAM-SHA-512", "{ file: KEYS/password }")),
        (&sasl, bearer("token")),
        (
            &sasl,
            client(PASSWORD, "ca")
                + ", sasl.oauthbearer.scope: read all, sasl.oauthbearer.extensions: 'cluster=a,pool=b'",
        ),
    ];
    for_all(working, |(brokers, properties)| {
        let world = rig.world();
        world.topic.spread(events(0..40));
        let file = rig.file(&world, brokers, &format!("{properties}, debug: all"));
        let told = Topic::on(&rig.kafka.open, 1);
        let relay = format!(
            "  - {{ name: tell, values: {{ id: $.id }}, emit: {{ to: told, type: Told }} }}
destinations: [{{ name: told, kafka: {{ topic: {} }} }}]",
            told.name
        );
        let file = world.write_text(&(std::fs::read_to_string(file).unwrap() + &relay));
        let [ran, audited] = [&["run", "--until-idle"][..], &["audit"]]
            .map(|words| run(&[words, &[&file, "--json", "--log-level=debug"]].concat()));
        assert_eq!(
            (counts(&ran.json()[0]), world.total()),
            ([40, 0, 0, 0, 0], 40),
            "{properties}"
        );
        assert_eq!(
            told.consumer("any")
                .fetch_watermarks(&told.name, 0, TIMEOUT)
                .unwrap(),
            (0, 40),
            "{properties}"
        );
        assert!(!audited.json().is_empty());
        [ran, audited].iter().for_each(assert_no_secret);
    });
    assert_eq!(
        endpoint.requests()[0].body,
        b"grant_type=client_credentials&scope=read%20all"
    );

    let refused = [
        (&wrong_name, TLS.to_owned(), "certificate verify failed"),
        (
            &tls,
            TLS.replace("ca.crt", "other-ca.crt"),
            "certificate verify failed",
        ),
        (&mutual, TLS.to_owned(), "alert"),
        (&mutual, identity("stranger"), "alert"),
        (
            &sasl,
            login("PLAIN", "hunter22"),
            "Invalid username or password",
        ),
        (
            &sasl,
            login("SCRAM-SHA-512", "hunter22"),
            "invalid credentials",
        ),
        (&sasl, bearer("forged"), "invalid_token"),
        (&sasl, bearer("expired"), "the token has expired"),
        (&sasl, bearer("odd"), "SASL does not allow"),
        (
            &sasl,
            client("hunter22", "ca"),
            "the token endpoint answered 401",
        ),
        (
            &sasl,
            client(PASSWORD, "other-ca"),
            "certificate verify failed",
        ),
    ];
    rig.keys.write("odd", format!("{PASSWORD}é"));
    for_all(refused, |(brokers, properties, cause)| {
        let world = rig.world();
        world.topic.spread(events(0..4));
        let file = rig.file(&world, brokers, &properties);
        let [ran, checked] = [&["run", "--until-idle"][..], &["check"]]
            .map(|words| Process::start(&[words, &[&file, "--log-level=debug"]].concat()));
        let ran = ran.finish();
        let checked = checked.finish();
        ran.assert_fails(1, &["paused (kafka_access)", cause]);
        checked.assert_fails(2, &[cause, "correct the credentials"]);
        [ran, checked].iter().for_each(assert_no_secret);
        assert_eq!(world.total(), 0);
    });
}

#[test]
#[ignore = "starts a server"]
fn rotated_credentials_are_used_without_a_restart() {
    let rig = Rig::new();
    let [mutual, sasl] =
        [rig.kafka.mutual_port, rig.kafka.sasl_port].map(|port| format!("localhost:{port}"));
    let keys = &rig.keys;
    let (endpoint, oidc) = rig.token_endpoint(6);
    let start = |world: &World, brokers, properties: &str| {
        Process::start(&[
            "run",
            &rig.file(world, brokers, properties),
            "--listen=127.0.0.1:0",
            "--json",
            "--log-level=debug",
        ])
    };
    // Keeps events coming until `is_done`, and then requires that each was applied once.
    let under_load = |world: &World, process: Process, is_done: &dyn Fn(&Process) -> bool| {
        let mut sent = 0;
        wait_until("the credentials have been rotated", || {
            world.topic.spread(events(sent..sent + 20));
            sent += 20;
            is_done(&process)
        });
        world.topic.spread(events(sent..sent + 20));
        world.wait_for_total(sent + 20);
        process.wait_for_no_pause();
        process.wait_for_partitions(4);
        process.signal("TERM");
        let finished = process.finish();
        assert_eq!(counts(&finished.json()[0]), [sent + 20, 0, 0, 0, 0]);
        assert_no_secret(&finished);
    };
    let heals = |brokers, properties: String, mend: &dyn Fn()| {
        let world = rig.world();
        let process = start(&world, brokers, &properties);
        process.wait_for_pause("kafka_access");
        mend();
        under_load(&world, process, &|_| world.total() > 0);
    };
    let identify = |name: &str, to: &str| {
        ["crt", "key"].map(|part| keys.copy(&format!("{name}.{part}"), &format!("{to}.{part}")))
    };
    let identity = |[certificate, key]: [String; 2]| {
        format!("{TLS}, ssl.certificate.location: {certificate}, ssl.key.location: {key}")
    };

    let password = || {
        let file = keys.write("password", "hunter22");
        let properties = format!(
            "{SASL} SCRAM-SHA-512, sasl.username: payroll, sasl.password: {{ file: {file} }}"
        );
        heals(&sasl, properties, &|| {
            drop(keys.write("password", PASSWORD))
        });
    };
    let certificate = || {
        heals(&mutual, identity(identify("stranger", "a")), &|| {
            drop(identify("client", "a"))
        })
    };
    let token = || {
        let file = keys.write("token", Issuer::new().token(600));
        let properties = format!("{SASL} OAUTHBEARER, sasl.oauthbearer.token: {{ file: {file} }}");
        heals(&sasl, properties, &|| {
            drop(keys.write("token", keys.issuer.token(600)))
        });
    };
    // The broker ends each login within five seconds, so a token that was not renewed would stop it.
    let short_tokens = || {
        let world = rig.world();
        let file = keys.write("secret", "hunter22");
        let properties = format!(
            "{oidc}, sasl.oauthbearer.client.secret: {{ file: {file} }}, https.ca.location: KEYS/ca.crt"
        );
        let process = start(&world, &sasl, &properties);
        process.wait_for_log("the token endpoint answered 401");
        keys.write("secret", PASSWORD);
        let before = endpoint.requests().len();
        under_load(&world, process, &|_| {
            endpoint.requests().len() > before + 10
        });
    };
    let while_busy = |name: &str, protocol: &str| {
        let world = rig.world();
        let rotations = Cell::new(0);
        let process = start(
            &world,
            &mutual,
            &format!("{}, {protocol}", identity(identify("client", name))),
        );
        under_load(&world, process, &|process| {
            let log = process.log();
            let done = rotations.get();
            let is_settled = log.matches("credentials have changed; joining").count() == done
                && log
                    .rsplit("credentials have changed; joining")
                    .next()
                    .unwrap()
                    .contains(r#""assigned""#);
            if is_settled && done < 3 {
                identify(["renewed", "client"][done % 2], name);
                rotations.set(done + 1);
            }
            is_settled && done == 3
        });
    };
    let classic = || while_busy("b", "group.protocol: classic");
    let newer = || while_busy("c", "group.protocol: consumer, group.instance.id: one");
    for_all(
        [
            &password as &(dyn Fn() + Sync),
            &certificate,
            &token,
            &short_tokens,
            &classic,
            &newer,
        ],
        |case| case(),
    );
}

#[test]
fn a_login_that_cannot_work_is_refused_before_anything_runs() {
    let world = World::new(1);
    for (properties, cause) in [
        (
            "security.protocol: sasl_plaintext, sasl.mechanism: OAUTHBEARER",
            "needs one source of tokens",
        ),
        ("sasl.oauthbearer.token: hunter2", "would not be used"),
        (
            "security.protocol: sasl_ssl, sasl.mechanism: OAUTHBEARER, sasl.oauthbearer.token.endpoint.url: hunter2",
            "is not a URL",
        ),
        (
            "sasl.password: { file: /no/such }",
            "cannot use the file /no/such",
        ),
        ("sasl.password: { path: hunter2 }", "unknown key `path`"),
        (
            "security.protocol: ssl, ssl.ca.location: /no/such",
            "ssl.ca.location",
        ),
        (
            "security.protocol: ssl, ssl.key.pem: hunter2",
            "ssl.key.pem",
        ),
    ] {
        let refused = world.command(
            &["run"],
            &Pipeline {
                properties,
                ..world.pipeline(ADD)
            },
            &[],
        );
        refused.assert_fails(2, &[".yaml:3: ", cause]);
        assert_no_secret(&refused);
    }
}

#[test]
fn a_client_that_is_still_shaking_hands_does_not_crash_the_exit() {
    let world = World::new(1);
    let keys = Keys::new();
    let untrusted = Endpoint::start(Some(acceptor(&keys)), |_| (200, String::new()));
    // Draws out the moment between the exit handlers and the end of the other threads.
    let source =
        "#include <unistd.h>\n__attribute__((destructor)) static void linger(void) { sleep(1); }\n";
    let source = keys.write("linger.c", source);
    let library = keys.path("linger.so");
    let built = Command::new("cc")
        .args([
            "-Wall", "-Werror", "-shared", "-fPIC", &source, "-o", &library,
        ])
        .status();
    assert!(built.unwrap().success());

    let properties =
        "security.protocol: ssl, reconnect.backoff.ms: 10, reconnect.backoff.max.ms: 10";
    let brokers = format!("127.0.0.1:{}", untrusted.port);
    let file = world.write(&Pipeline {
        brokers,
        properties,
        ..world.pipeline(ADD)
    });
    let ran =
        Process::start_with(&["run", &file, "--until-idle"], &[("LD_PRELOAD", &library)]).finish();
    ran.assert_fails(1, &["certificate verify failed"]);
}
