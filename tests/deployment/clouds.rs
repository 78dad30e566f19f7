//! `auth`: each cloud's token service stands on loopback, and a real broker and a real Postgres
//! check what it has issued. Every lookup of instance metadata is off, or goes to that service.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::json;

use crate::directory;
use crate::http::{Endpoint, Request};
use crate::kafka_logins::{acceptor, assert_no_secret};
use crate::support::database::Database;
use crate::support::secure::{Issuer, Keys, SecureKafka, SecurePostgres};
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{ADD, Process, World, events, run};

const LIFETIME: i64 = 12;
const ASSERTION: &str = "the-pods-own-token";
const ROLE: &str = "arn:aws:iam::123456789012:role/payroll";
const ACCOUNT: &str = "payroll@example.iam.gserviceaccount.com";
const CLIENT: &str = "00000000-0000-0000-0000-00000000c11e";

/// What the cloud knows.
struct Tenant {
    issuer: Issuer,
    /// Neither server takes its tokens.
    stranger: Issuer,
    /// Each token with its expiry.
    issued: Mutex<HashMap<String, i64>>,
    trusts_pod: AtomicBool,
    /// Whether the identity may use Postgres and Kafka.
    has_grants: AtomicBool,
}

struct Rig {
    world: World,
    tenant: Arc<Tenant>,
    variables: Vec<(&'static str, String)>,
    file: String,
    service: Endpoint,
    _servers: (SecureKafka, SecurePostgres, Keys),
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

impl Tenant {
    fn issue(&self) -> String {
        if !self.has_grants.load(Ordering::Relaxed) {
            return self.stranger.token(LIFETIME);
        }
        let token = self.issuer.token(LIFETIME);
        self.issued
            .lock()
            .unwrap()
            .insert(token.clone(), now() + LIFETIME);
        token
    }

    fn accepts(&self, password: &str) -> bool {
        let issued = self.issued.lock().unwrap();
        issued
            .iter()
            .any(|(token, expiry)| password.contains(token) && now() < *expiry)
    }

    fn answer(&self, cloud: &str, request: &Request) -> (u16, String) {
        let said = request.head.clone() + &String::from_utf8_lossy(&request.body);
        let is_pods = said.contains(ASSERTION) || said.contains("metadata-flavor: Google");
        let is_trusted = is_pods && self.trusts_pod.load(Ordering::Relaxed);
        match cloud {
            "gcp" if said.contains("/default/email") => (200, ACCOUNT.into()),
            "aws" if is_trusted => {
                let expiry = Timestamp::from_second(now() + LIFETIME).unwrap();
                let fields = format!(
                    "<AccessKeyId>made-up</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey>\
                     <SessionToken>{}</SessionToken><Expiration>{expiry}</Expiration>",
                    self.issue()
                );
                let result = format!("<AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials></AssumeRoleWithWebIdentityResult>");
                (200, format!("<AssumeRoleWithWebIdentityResponse>{result}</AssumeRoleWithWebIdentityResponse>"))
            }
            "aws" => (403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not authorized</Message></Error></ErrorResponse>".into()),
            _ if is_trusted => {
                let token = json!({ "access_token": self.issue(), "expires_in": LIFETIME, "ext_expires_in": LIFETIME, "token_type": "Bearer" });
                (200, token.to_string())
            }
            _ => (400, json!({ "error_description": format!("No match for {ASSERTION}") }).to_string()),
        }
    }
}

impl Rig {
    fn new(cloud: &'static str) -> Self {
        let keys = Keys::new();
        let tenant = Arc::new(Tenant {
            issuer: keys.issuer.clone(),
            stranger: Issuer::new(),
            issued: Mutex::default(),
            trusts_pod: true.into(),
            has_grants: true.into(),
        });
        let [judge, issuer] = [tenant.clone(), tenant.clone()];
        let postgres = keys.postgres_with(&directory::start("cloud", move |password| {
            judge.accepts(password)
        }));
        let kafka = keys.kafka();
        let tls = (cloud != "gcp").then(|| acceptor(&keys));
        let service = Endpoint::start(tls, move |request| issuer.answer(cloud, request));

        let world = World::on(Database::on(&postgres.open), Topic::on(&kafka.open, 2));
        world.db.run("CREATE ROLE cloud LOGIN SUPERUSER");
        let (name, ca) = (&world.topic.name, keys.path("ca.crt"));
        let file = world.write_text(&format!(
            "name: test
database: {{ url: 'postgres://cloud@localhost:{}/{}?sslmode=verify-full&sslrootcert={ca}', auth: {cloud} }}
kafka: {{ brokers: 'localhost:{}', group: {name}, auth: {cloud}, properties: {{ ssl.ca.location: {ca} }} }}
sources: [{{ name: main, kafka: {{ topics: [{name}] }}, event: {{ id: $.id }} }}]
handlers:{ADD}",
            postgres.port, world.db.name, kafka.sasl_port
        ));
        let address = format!("localhost:{}", service.port);
        let assertion = keys.write("assertion", ASSERTION);
        let mut variables = vec![
            ("SSL_CERT_FILE", ca),
            ("HOME", keys.path("")),
            ("GCE_METADATA_HOST", address.clone()),
        ];
        variables.extend(match cloud {
            "aws" => vec![
                ("AWS_ROLE_ARN", ROLE.into()),
                ("AWS_WEB_IDENTITY_TOKEN_FILE", assertion),
                ("AWS_REGION", "eu-west-1".into()),
                ("AWS_ENDPOINT_URL_STS", format!("https://{address}")),
                ("AWS_ACCESS_KEY_ID", String::new()),
            ],
            "gcp" => vec![
                ("GOOGLE_APPLICATION_CREDENTIALS", String::new()),
                ("XDG_CONFIG_HOME", keys.path("")),
            ],
            _ => vec![
                ("AZURE_CLIENT_ID", CLIENT.into()),
                ("AZURE_TENANT_ID", "tenant".into()),
                ("AZURE_FEDERATED_TOKEN_FILE", assertion),
                ("AZURE_AUTHORITY_HOST", format!("https://{address}")),
            ],
        });
        Self {
            world,
            tenant,
            variables,
            file,
            service,
            _servers: (kafka, postgres, keys),
        }
    }

    fn start(&self, arguments: &[&str]) -> Process {
        let variables: Vec<_> = self
            .variables
            .iter()
            .map(|(name, value)| (*name, &**value))
            .collect();
        Process::start_with(&[arguments, &[&self.file]].concat(), &variables)
    }

    fn end_sessions(&self, condition: &str) {
        self.world.db.run(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'cloud' AND {condition}"));
    }
}

/// `needs` are what the identity must be given for Postgres and for Kafka.
fn outlives_three_tokens_and_names_each_refusal(
    cloud: &'static str,
    identity: &str,
    needs: [&str; 2],
    asked_for: &str,
) {
    let rig = Rig::new(cloud);
    let Rig { world, tenant, .. } = &rig;
    let process = rig.start(&["run", "--listen", "127.0.0.1:0", "--json"]);
    process.wait_for_partitions(2);
    let (until, mut sent) = (now() + 3 * LIFETIME, 0);
    while now() <= until {
        world.topic.spread(events(sent..sent + 2));
        sent += 2;
        world.wait_for_total(sent);
        assert_eq!(process.metric("paused", ""), 0.0, "{}", process.log());
        // A command opens connections of its own, as the replica does only now and then.
        assert_eq!(rig.start(&["failures", "list"]).finish().code, Some(0));
    }
    let log = process.log();
    assert!(
        !log.contains("WARN") && log.matches("assigned").count() <= 1,
        "{log}"
    );
    let said = |request: &Request| request.head.clone() + &String::from_utf8_lossy(&request.body);
    assert!(
        rig.service
            .requests()
            .iter()
            .any(|request| said(request).contains(asked_for))
    );

    // Its first token has long expired, so this needs another.
    rig.end_sessions("true");
    world.topic.spread(events(sent..sent + 2));
    world.wait_for_total(sent + 2);

    tenant.has_grants.store(false, Ordering::Relaxed);
    let refused = rig.start(&["check"]).finish();
    refused.assert_fails(2, &[identity, needs[0], needs[1]]);
    assert_no_secret(&refused);

    tenant.trusts_pod.store(false, Ordering::Relaxed);
    process.wait_for_pause("kafka_access");
    // Its last good token may not have expired yet, and a session outlives that.
    wait_until("Postgres has no session of it, and it pauses", || {
        rig.end_sessions("true");
        process.metric("paused", "database_access") == 1.0
    });
    process.wait_for_log(&format!("identity {identity}"));
    let refused = rig.start(&["check"]).finish();
    refused.assert_fails(2, &[identity, "check the workload identity"]);
    let said = refused.stderr + &process.log();
    assert!(!said.contains(ASSERTION), "{said}");
    assert!(!refused.stdout.contains(ASSERTION));
    tenant.has_grants.store(true, Ordering::Relaxed);
    tenant.trusts_pod.store(true, Ordering::Relaxed);
    world.topic.spread(events(sent + 2..sent + 4));
    world.wait_for_total(sent + 4);
    wait_until("it is not paused", || process.metric("paused", "") == 0.0);
    process.signal("TERM");
    assert_no_secret(&process.finish());
}

#[test]
#[ignore = "starts servers"]
fn a_role_of_aws_logs_in_to_both() {
    let needs = ["rds-db:connect", "kafka-cluster:Connect"];
    outlives_three_tokens_and_names_each_refusal("aws", ROLE, needs, "AssumeRoleWithWebIdentity");
}

#[test]
#[ignore = "starts servers"]
fn a_service_account_of_google_logs_in_to_both() {
    let needs = ["cloudsql.instanceUser", "managedkafka.client"];
    outlives_three_tokens_and_names_each_refusal("gcp", ACCOUNT, needs, "sqlservice.login");
}

#[test]
#[ignore = "starts servers"]
fn a_workload_identity_of_azure_logs_in_to_both() {
    let needs = ["pgaadauth_create_principal", "Event Hubs Data Receiver"];
    outlives_three_tokens_and_names_each_refusal("azure", CLIENT, needs, "ossrdbms-aad");
}

#[test]
fn a_token_is_never_sent_unencrypted_or_beside_another_login() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pay.yaml").display().to_string();
    for (database, kafka, cause) in [
        (
            "url: 'postgres://db.example/pay?sslmode=disable', auth: aws",
            "",
            "token unencrypted",
        ),
        (
            "url: 'postgres://db.example/pay', auth: aws, password: x",
            "",
            "`auth` and a password",
        ),
        (
            "url: 'postgres://db.example/pay'",
            "auth: azure, properties: { security.protocol: sasl_plaintext }",
            "`security.protocol`",
        ),
        (
            "url: 'postgres://db.example/pay'",
            "auth: gcp, properties: { sasl.password: x }",
            "`sasl.password`",
        ),
    ] {
        let text = format!(
            "name: pay\ndatabase: {{ {database} }}\nkafka: {{ brokers: b, {kafka} }}
sources: [{{ name: main, kafka: {{ topics: [t] }}, event: {{ id: $.id }} }}]\nhandlers:{ADD}"
        );
        std::fs::write(&file, text).unwrap();
        // With this flag it connects to nothing, even if it should take the file.
        run(&["migrate", &file, "--print"]).assert_fails(2, &[cause]);
    }
}
