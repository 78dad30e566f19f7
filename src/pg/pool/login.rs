//! Opens one connection as libpq would. Every file is read anew, so a rotated one takes effect.

use std::error::Error as _;
use std::time::Duration;

use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::{LoadBalanceHosts, SslMode as Encryption, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Config, Error, NoTls};

use super::passfile;
use super::session::Session;
use super::tls::Connectors;
use super::tokens::Tokens;
use crate::config::libpq::{Server, SslMode, Target};
use crate::config::{Database, Pipeline};
use crate::model::pause::{Pause, PauseReason};
use crate::net::cloud::{self, Service};

pub struct Login {
    database: Database,
    application_name: String,
    connectors: Connectors,
    tokens: Tokens,
}

impl Login {
    pub fn new(pipeline: &Pipeline) -> Self {
        Self {
            database: pipeline.database.clone(),
            application_name: format!("counterfoil {}", pipeline.name),
            connectors: Connectors::default(),
            tokens: Tokens::default(),
        }
    }

    /// Tries each server in turn.
    pub async fn open(&self) -> Result<Session, Pause> {
        let mut target = self
            .database
            .target()
            .map_err(|(cause, _)| refused(cause))?;
        if target.login.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut target.servers);
        }
        let silent = Pause::new(
            PauseReason::DatabaseUnavailable,
            "Postgres did not answer within connect_timeout",
        );
        let patience = target
            .login
            .get_connect_timeout()
            .copied()
            .unwrap_or(Duration::MAX);
        let mut fault = silent.clone();
        for server in &target.servers {
            let mut config = self.config(&target, server);
            let service = Service::Postgres {
                host: server.host.clone(),
                port: server.port,
                user: config.get_user().unwrap_or_default().to_owned(),
            };
            if let Some(cloud) = self.database.auth {
                config.password(
                    self.tokens
                        .get(cloud, &service)
                        .await
                        .map_err(without_token)?,
                );
            }
            let attempt = tokio::time::timeout(patience, self.open_at(&target, server, config));
            let pause = match attempt.await {
                Ok(Ok(session)) => return Ok(session),
                Ok(Err(pause)) => {
                    self.with_identity(with_address(pause, server), &service)
                        .await
                }
                Err(_) => silent.clone(),
            };
            // A refused login says more than another server's silence.
            if !fault.reason.needs_person() {
                fault = pause;
            }
        }
        Err(fault)
    }

    /// For a token that Postgres has refused. The next may carry a grant that this one lacks.
    async fn with_identity(&self, mut pause: Pause, service: &Service) -> Pause {
        let is_refused = pause.has_code(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || pause.has_code(&SqlState::INVALID_PASSWORD);
        if let Some(cloud) = self.database.auth.filter(|_| is_refused) {
            self.tokens.forget(service).await;
            pause.fix = Some(cloud::advice(cloud, service));
        }
        pause
    }

    async fn open_at(
        &self,
        target: &Target,
        server: &Server,
        mut config: Config,
    ) -> Result<Session, Pause> {
        let (first, second) = match target.ssl_mode {
            _ if server.is_socket() => (Encryption::Disable, None),
            SslMode::Disable => (Encryption::Disable, None),
            SslMode::Allow => (Encryption::Disable, Some(Encryption::Prefer)),
            SslMode::Prefer => (Encryption::Prefer, Some(Encryption::Disable)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => {
                (Encryption::Require, None)
            }
        };
        // A file that cannot be used is an error, and no reason to go on without TLS.
        let may_encrypt = first != Encryption::Disable || second.is_some();
        let tls = may_encrypt
            .then(|| self.connectors.get(target))
            .transpose()
            .map_err(refused)?;
        let fault = match attempt(config.ssl_mode(first), tls.clone()).await {
            Ok(session) => return Ok(session),
            Err(fault) => fault,
        };
        let Some(second) = second.filter(|_| fault.reason == PauseReason::DatabaseAccess) else {
            return Err(fault);
        };
        attempt(config.ssl_mode(second), tls)
            .await
            .map_err(|mut other| {
                if other.cause != fault.cause {
                    other.cause = format!("{}; then {}", fault.cause, other.cause);
                }
                other
            })
    }

    fn config(&self, target: &Target, server: &Server) -> Config {
        let mut config = target.login.clone();
        config.host(&server.host).port(server.port);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }
        if let (None, Some(path)) = (config.get_password(), &target.passfile)
            && let Some(password) = passfile::look_up(path, server, &config)
        {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name(&self.application_name);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(30));
        }
        // Of several hosts, only the primary is of any use.
        if target.servers.len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any
        {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(15)));
        config
    }
}

async fn attempt(config: &Config, tls: Option<MakeTlsConnector>) -> Result<Session, Pause> {
    match tls.filter(|_| config.get_ssl_mode() != Encryption::Disable) {
        Some(tls) => config
            .connect(tls)
            .await
            .map(Session::start)
            .map_err(explain),
        None => config
            .connect(NoTls)
            .await
            .map(Session::start)
            .map_err(explain),
    }
}

/// Names the server only if it refused the connection. A socket's path, or a name that does not
/// resolve, may hold a password from a URL that lacks its escapes.
fn with_address(mut pause: Pause, server: &Server) -> Pause {
    if !server.is_socket() && pause.cause.contains("Connection refused") {
        pause.cause = format!("{}, at {}:{}", pause.cause, server.host, server.port);
    }
    pause
}

fn refused(cause: String) -> Pause {
    Pause::new(PauseReason::DatabaseAccess, cause)
}

fn without_token(cause: String) -> Pause {
    Pause {
        fix: Some(cloud::NO_TOKEN_FIX.into()),
        ..refused(cause)
    }
}

/// Tells a refusal by either side, which waiting will not cure, from a server that is away. The
/// driver has no codes for its own errors or for OpenSSL's, so their wording has to serve.
fn explain(error: Error) -> Pause {
    const REFUSALS: &[&str] = &[
        "certificate",
        " alert ",
        "unsupported protocol",
        "not support TLS",
        "password missing",
        "channel binding",
    ];
    let own_cause = error
        .source()
        .filter(|_| error.code().is_none())
        .map(ToString::to_string)
        .unwrap_or_default();
    match Pause::from(error) {
        pause if REFUSALS.iter().any(|words| own_cause.contains(words)) => refused(pause.cause),
        pause => pause,
    }
}
