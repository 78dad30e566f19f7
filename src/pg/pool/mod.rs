//! Keeps connections to Postgres for reuse.
//!
//! The pool is `deadpool`'s. The manager is ours because that of `deadpool-postgres` can only fail
//! with the driver's error, which cannot name an unreadable password file or certificate.

mod login;
mod passfile;
mod session;
mod tls;
mod tokens;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};

use self::login::Login;
pub use self::session::Session;
use crate::config::Pipeline;
use crate::model::pause::{Pause, PauseReason};

pub type Client = Object<Login>;

#[derive(Clone)]
pub struct Connections(Pool<Login>);

impl Connections {
    pub fn new(pipeline: &Pipeline) -> Result<Self, Pause> {
        // A lane writes and finds its offsets on two connections at most; the rest is for the
        // other sources, the relay and upkeep. None is opened before it is needed.
        let size = 2 * pipeline.lanes.unwrap_or(2) + 14;
        let pool = Pool::builder(Login::new(pipeline)).max_size(size).build();
        pool.map(Self).map_err(|error| {
            Pause::new(
                PauseReason::DatabaseError,
                format!("cannot set up connections: {error}"),
            )
        })
    }

    pub async fn get(&self) -> Result<Client, Pause> {
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(pause) => pause,
            other => Pause::new(
                PauseReason::DatabaseUnavailable,
                format!("Postgres: {other}"),
            ),
        })
    }

    /// A new connection that is not the pool's.
    pub async fn open_apart(&self) -> Result<Session, Pause> {
        self.0.manager().open().await
    }

    pub fn close_idle(&self) {
        self.0.retain(|_, _| false);
    }
}

/// Closes the connection, instead of returning it to the pool.
pub fn close(client: Client) {
    drop(Client::take(client));
}

impl Manager for Login {
    type Type = Session;
    type Error = Pause;

    async fn create(&self) -> Result<Session, Pause> {
        self.open().await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<Pause> {
        if session.is_closed() {
            Err(RecycleError::message("closed"))
        } else {
            Ok(())
        }
    }
}
