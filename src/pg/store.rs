//! Takes connections from the pool, and runs transactions on them.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::sandbox::{self, Sandbox};
use super::{Db, Watchdog, pool, quote};
use crate::config::Pipeline;
use crate::model::pause::{Pause, PauseReason};

/// The format of the ledger that this release writes. Each transaction states it.
pub const LEDGER_FORMAT: usize = 2;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// Guards must see what a concurrent transaction has just committed.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// These are set for each transaction, because a pooler may give every one another session.
///
/// - The timeouts keep a frozen or killed process from holding its locks.
/// - `synchronous_commit`: a commit is acknowledged to the source, so it must survive a crash.
const SETTINGS: &str = "SELECT set_config('lock_timeout', '10s', true),
    set_config('statement_timeout', '60s', true),
    set_config('idle_in_transaction_session_timeout', '15s', true),
    set_config('client_connection_check_interval', CASE WHEN version() ~* 'windows|visual|mingw' THEN '0' ELSE '250ms' END, true),
    set_config('jit', 'off', true),
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// A pipeline's pool of connections, with the names that its ledger's statements need.
#[derive(Clone)]
pub struct Store {
    connections: pool::Connections,
    schema: String,
    pipeline: String,
    /// If set, it takes the pool's place, and nothing is ever committed.
    sandbox: Option<Arc<Sandbox>>,
}

/// Closed when dropped, unless released: after a fault or a timeout its state is unknown.
pub struct Connection<'a> {
    /// `None` in a sandbox, whose one session outlives this.
    client: Option<pool::Client>,
    store: &'a Store,
    pub watchdog: Watchdog<'a>,
}

/// Rolls back when dropped.
pub struct Transaction<'a> {
    db: Db<'a>,
    is_open: bool,
    sandbox: Option<&'a Sandbox>,
}

impl Store {
    /// Connects only when asked for a connection.
    pub fn new(pipeline: &Pipeline) -> Result<Self, Pause> {
        Ok(Self {
            connections: pool::Connections::new(pipeline)?,
            schema: quote(&pipeline.database.schema),
            pipeline: pipeline.name.clone(),
            sandbox: None,
        })
    }

    /// A store whose transactions are savepoints of one that is never committed. They may nest,
    /// and must not run side by side.
    pub async fn sandbox(pipeline: &Pipeline) -> Result<Self, Pause> {
        let mut store = Self::new(pipeline)?;
        let session = in_time(Box::pin(store.connections.open_apart())).await?;
        let watchdog = Watchdog::new(&store.connections);
        let open = async {
            let begin = format!("{BEGIN}; {}, {}", settings(), watchdog.mark());
            session.batch_execute(&begin).await?;
            Sandbox::commit_statements(store.db(&session), &settings()).await
        };
        let commit = watchdog.guard(open).await?;
        store.sandbox = Some(Arc::new(Sandbox {
            session,
            tag: watchdog.tag(),
            commit,
        }));
        Ok(store)
    }

    pub fn is_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    pub async fn connect(&self) -> Result<Connection<'_>, Pause> {
        if let Some(sandbox) = &self.sandbox {
            return Ok(Connection {
                client: None,
                store: self,
                watchdog: Watchdog::with_tag(&self.connections, sandbox.tag),
            });
        }
        let client = in_time(Box::pin(self.connections.get())).await?;
        Ok(Connection {
            client: Some(client),
            store: self,
            watchdog: Watchdog::new(&self.connections),
        })
    }

    /// Runs `work` in a transaction of its own. It must pass on every statement's error.
    pub async fn transact<T>(
        &self,
        work: impl AsyncFnOnce(Db<'_>) -> Result<T, Pause>,
    ) -> Result<T, Pause> {
        self.transact_or(work).await
    }

    /// The same, for work that has errors of its own.
    pub async fn transact_or<T, E: From<Pause>>(
        &self,
        work: impl AsyncFnOnce(Db<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut connection = self.connect().await?;
        let watchdog = connection.watchdog;
        let whole = async {
            let transaction = connection.begin().await?;
            let output = work(transaction.db()).await?;
            transaction.commit().await.map_err(Pause::from)?;
            connection.release();
            Ok(output)
        };
        watchdog.guard(whole).await
    }

    fn db<'a>(&'a self, client: &'a tokio_postgres::Client) -> Db<'a> {
        Db {
            client,
            schema: &self.schema,
            pipeline: &self.pipeline,
        }
    }
}

/// A login is a large future. Unboxed, it would be part of that of every transaction.
async fn in_time<T>(
    connecting: Pin<Box<impl Future<Output = Result<T, Pause>>>>,
) -> Result<T, Pause> {
    let silent = |_| {
        Pause::new(
            PauseReason::DatabaseUnavailable,
            "Postgres did not accept a connection in time",
        )
    };
    tokio::time::timeout(CONNECT_DEADLINE, connecting)
        .await
        .map_err(silent)?
}

/// The format tells the ledger's triggers that this is not the first release.
fn settings() -> String {
    format!("{SETTINGS}, set_config('counterfoil.format', '{LEDGER_FORMAT}', true)")
}

#[expect(
    clippy::expect_used,
    reason = "the client is only taken by methods that consume the connection"
)]
impl Connection<'_> {
    pub async fn begin(&mut self) -> Result<Transaction<'_>, Pause> {
        let sandbox = self.store.sandbox.as_deref();
        let (client, begin): (&tokio_postgres::Client, _) = match sandbox {
            Some(sandbox) => (&sandbox.session, sandbox::BEGIN.to_owned()),
            None => (
                self.client.as_ref().expect("an open connection"),
                format!("{BEGIN}; {}, {}", settings(), self.watchdog.mark()),
            ),
        };
        let transaction = Transaction {
            db: self.store.db(client),
            is_open: true,
            sandbox,
        };
        client.batch_execute(&begin).await?;
        Ok(transaction)
    }

    /// Returns the connection to the pool.
    pub fn release(mut self) {
        self.client = None;
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if let Some(client) = self.client.take() {
            pool::close(client);
        }
    }
}

impl Transaction<'_> {
    pub fn db(&self) -> Db<'_> {
        self.db
    }

    /// Postgres answers COMMIT in an aborted transaction with success, so the caller must have
    /// checked the result of every statement.
    pub async fn commit(mut self) -> Result<(), tokio_postgres::Error> {
        let Some(sandbox) = self.sandbox else {
            self.is_open = false;
            return self.db.client.batch_execute("COMMIT").await;
        };
        // A COMMIT that fails also rolls back. A savepoint is left for `drop` to undo.
        self.db.client.batch_execute(&sandbox.commit).await?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            let rollback = self.sandbox.map_or("ROLLBACK", |_| sandbox::ROLLBACK);
            // One poll sends it, and the connection's next statement queues behind it.
            let _ = self.db.client.batch_execute(rollback).now_or_never();
        }
    }
}
