//! Postgres: connections, the ledger's tables, and the catalog.

pub mod batches;
pub mod catalog;
mod db;
pub mod decisions;
pub mod definitions;
pub mod error;
pub mod guards;
pub mod inbox;
pub mod migrate;
pub mod pruning;
pub mod receipts;
pub mod replicas;
pub mod streams;
pub mod types;

use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::IsolationLevel;
use tokio_postgres::config::TargetSessionAttrs;

pub use db::{Db, Param, in_order, quote};

use crate::config::Pipeline;
use crate::pause::{Pause, PauseReason};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the statement timeout, so that it only ends waits for a server that went silent.
const WORK_DEADLINE: Duration = Duration::from_secs(70);

/// Set for each transaction, because a pooler may hand every one another session. The timeouts
/// keep a frozen owner from holding its locks; a commit that is not durable would break promise 2.
const TRANSACTION_SETTINGS: &str = "SELECT set_config('lock_timeout', '10s', true),
    set_config('statement_timeout', '60s', true),
    set_config('idle_in_transaction_session_timeout', '15s', true),
    set_config('jit', 'off', true),
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// One pipeline's way to its database.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    schema: String,
    pipeline: String,
}

/// Closed when dropped, unless released: after a fault or a timeout its state is unknown.
pub struct Connection<'a> {
    client: Option<Object>,
    store: &'a Store,
}

/// Rolls back when dropped.
pub struct Transaction<'a> {
    inner: tokio_postgres::Transaction<'a>,
    store: &'a Store,
}

impl Store {
    /// Connects only when asked for a connection.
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
        // A lane writes and finds its offsets on two connections at most; the rest is for upkeep.
        let size = 2 * pipeline.lanes.unwrap_or(2) + 6;
        let pool = Pool::builder(manager).max_size(size).build().map_err(|error| cannot_start(&error))?;
        Ok(Self { pool, schema: quote(&pipeline.database.schema), pipeline: pipeline.name.clone() })
    }

    pub async fn connect(&self) -> Result<Connection<'_>, Pause> {
        let silent = || Pause::new(PauseReason::DatabaseUnavailable, "Postgres did not accept a connection in time");
        let client = tokio::time::timeout(CONNECT_DEADLINE, self.pool.get()).await.map_err(|_| silent())??;
        Ok(Connection { client: Some(client), store: self })
    }

    /// Runs `work` in a transaction of its own. It must pass on every statement's error.
    pub async fn transact<T>(&self, work: impl AsyncFnOnce(Db<'_>) -> Result<T, Pause>) -> Result<T, Pause> {
        self.transact_or(work).await
    }

    /// The same, for work that has errors of its own.
    pub async fn transact_or<T, E: From<Pause>>(&self, work: impl AsyncFnOnce(Db<'_>) -> Result<T, E>) -> Result<T, E> {
        with_deadline(async {
            let mut connection = self.connect().await?;
            let transaction = connection.begin().await?;
            let output = work(transaction.db()).await?;
            transaction.commit().await.map_err(Pause::from)?;
            connection.release();
            Ok(output)
        })
        .await
    }

    fn db<'a>(&'a self, client: &'a tokio_postgres::Client) -> Db<'a> {
        Db { client, schema: &self.schema, pipeline: &self.pipeline }
    }
}

/// Fails `work` if the database stops answering without closing the connection.
pub async fn with_deadline<T, E: From<Pause>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    tokio::time::timeout(WORK_DEADLINE, work).await.unwrap_or_else(|_| Err(error::timed_out(WORK_DEADLINE).into()))
}

#[expect(clippy::expect_used, reason = "the client is only taken by methods that consume the connection")]
impl Connection<'_> {
    pub async fn begin(&mut self) -> Result<Transaction<'_>, Pause> {
        let client: &mut tokio_postgres::Client = self.client.as_mut().expect("an open connection");
        // Guards read what a concurrent transaction has just committed, which stricter levels hide.
        let inner = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
        inner.batch_execute(TRANSACTION_SETTINGS).await?;
        Ok(Transaction { inner, store: self.store })
    }

    /// Returns the connection to the pool.
    pub fn release(mut self) {
        self.client = None;
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        drop(self.client.take().map(Object::take));
    }
}

impl Transaction<'_> {
    pub fn db(&self) -> Db<'_> {
        self.store.db(self.inner.client())
    }

    /// Postgres answers COMMIT in an aborted transaction with success, so the caller must have
    /// checked the result of every statement.
    pub async fn commit(self) -> Result<(), tokio_postgres::Error> {
        self.inner.commit().await
    }
}
