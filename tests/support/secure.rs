//! Throwaway certificates, and servers that demand them. `scripts/lib/secure` says who may log in.

use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::json;
use tempfile::TempDir;

use super::server::Server;

/// Of every role and every locked key.
pub const PASSWORD: &str = "hunter2";

pub struct Keys {
    folder: TempDir,
    pub issuer: Issuer,
}

/// Signs tokens for OAUTHBEARER.
#[derive(Clone)]
pub struct Issuer(PKey<Private>);

pub struct SecureKafka {
    /// For the test's own clients.
    pub open: String,
    pub tls_port: u16,
    pub mutual_port: u16,
    pub sasl_port: u16,
    _server: Server,
}

pub struct SecurePostgres {
    /// A superuser's, with no password.
    pub open: String,
    pub port: u16,
    pub server: Server,
}

impl Keys {
    pub fn new() -> Self {
        let keys = Self {
            folder: TempDir::new().unwrap(),
            issuer: Issuer::new(),
        };
        keys.script("certificates", None, &[]);
        let rsa = keys.issuer.0.rsa().unwrap();
        let [n, e] = [rsa.n(), rsa.e()].map(|number| URL_SAFE_NO_PAD.encode(number.to_vec()));
        keys.write(
            "jwks.json",
            json!({ "keys": [{ "kty": "RSA", "kid": "test", "n": n, "e": e }] }).to_string(),
        );
        keys
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Replaces the file in one step, as a kubelet does, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let next = self.path(&format!("{name}.next"));
        std::fs::write(&next, content)
            .and_then(|()| std::fs::rename(&next, self.path(name)))
            .unwrap();
        self.path(name)
    }

    pub fn copy(&self, from: &str, to: &str) -> String {
        self.write(to, std::fs::read(self.path(from)).unwrap())
    }

    pub fn kafka(&self) -> SecureKafka {
        self.kafka_with("")
    }

    pub fn kafka_with(&self, settings: &str) -> SecureKafka {
        let server = Server::new("kafka");
        let open = self.script(
            "kafka",
            Some(&server),
            &[("COUNTERFOIL_KAFKA_SETTINGS", settings)],
        );
        let port: u16 = open.rsplit(':').next().unwrap().parse().unwrap();
        SecureKafka {
            open,
            tls_port: port + 2,
            mutual_port: port + 3,
            sasl_port: port + 4,
            _server: server,
        }
    }

    pub fn postgres(&self) -> SecurePostgres {
        self.postgres_with("")
    }

    /// `rules` are further lines of pg_hba.conf.
    pub fn postgres_with(&self, rules: &str) -> SecurePostgres {
        let server = Server::new("postgres");
        let open = self.script("postgres", Some(&server), &[("COUNTERFOIL_HBA", rules)]);
        SecurePostgres {
            port: open.parse::<postgres::Config>().unwrap().get_ports()[0],
            open,
            server,
        }
    }

    fn script(&self, what: &str, server: Option<&Server>, variables: &[(&str, &str)]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lib/secure"));
        script
            .envs(variables.iter().copied())
            .arg(what)
            .arg(self.folder.path())
            .args(server.map(|server| &server.folder));
        let output = script.stdin(Stdio::null()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Issuer {
    pub fn new() -> Self {
        Self(PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap())
    }

    pub fn token(&self, lasts_seconds: i64) -> String {
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({ "iss": "test", "aud": "kafka", "sub": "payroll", "iat": now, "exp": now + lasts_seconds });
        let parts = [json!({ "alg": "RS256", "kid": "test" }), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = Signer::new(MessageDigest::sha256(), &self.0)
            .unwrap()
            .sign_oneshot_to_vec(signed.as_bytes());
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.unwrap()))
    }
}
