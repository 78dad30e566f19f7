//! Opens connections to Postgres.

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::TargetSessionAttrs;

use crate::config::Pipeline;
use crate::pause::{Pause, PauseReason};

pub type Client = deadpool_postgres::Object;

#[derive(Clone)]
pub struct Connections(Pool);

impl Connections {
    pub fn new(pipeline: &Pipeline) -> Result<Self, Pause> {
        let mut config = pipeline.database.connection.clone();
        if config.get_application_name().is_none() {
            config.application_name(format!("counterfoil {}", pipeline.name));
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(30));
        }
        // Of several hosts, only the primary is of any use.
        if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(15)));

        let cannot_start = |error: &dyn std::fmt::Display| {
            Pause::new(PauseReason::DatabaseError, format!("cannot set up connections: {error}"))
        };
        let mut tls = SslConnector::builder(SslMethod::tls_client()).map_err(|error| cannot_start(&error))?;
        // libpq's `prefer` and `require` encrypt without checking the certificate.
        tls.set_verify(SslVerifyMode::NONE);
        let manager = Manager::new(config, MakeTlsConnector::new(tls.build()));
        // A lane writes and finds its offsets on two connections at most; the rest is for the
        // other sources, the relay and upkeep. None is opened before it is needed.
        let size = 2 * pipeline.lanes.unwrap_or(2) + 14;
        let pool = Pool::builder(manager).max_size(size).build().map_err(|error| cannot_start(&error))?;
        Ok(Self(pool))
    }

    pub async fn get(&self) -> Result<Client, Pause> {
        Ok(self.0.get().await?)
    }
}

/// Closes the connection, instead of returning it to the pool.
pub fn close(client: Client) {
    drop(Client::take(client));
}
