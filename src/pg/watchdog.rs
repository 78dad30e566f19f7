//! Looks, from a second connection, at a transaction that takes long.
//!
//! Postgres's own timeouts miss two things. A client that freezes in the middle of a statement, such
//! as a COPY, keeps its locks for ever. And a connection that a proxy or a pooler has lost without
//! closing it looks to the client like a slow statement.

use std::time::Duration;

use super::{error, pool};
use crate::model::pause::{Pause, PauseReason};

/// The first key of an advisory lock that each of our transactions holds, shared, so that it can
/// be told from anyone else's. The second key is its connection's tag.
const MARK: i32 = i32::from_be_bytes(*b"cfol");
/// Longer than the statement timeout, so that it only ends waits for a server that went silent.
const WORK_DEADLINE: Duration = Duration::from_secs(70);
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_DEADLINE: Duration = Duration::from_secs(4);

/// No row if Postgres has no such transaction. Ends those of ours that block it while their own
/// client says nothing; if that client was only slow, it tries again.
const LOOK: &str = "WITH ours AS MATERIALIZED (
        SELECT pid, objid, usename, wait_event, now() - state_change AS unchanged_for
        FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory' AND classid = $1 AND objsubid = 2 AND datname = current_database())
    SELECT (wait_event = 'ClientRead' AND unchanged_for > '10s') IS TRUE,
           (SELECT count(pg_terminate_backend(other.pid)) FROM ours other
            WHERE other.pid = ANY (pg_blocking_pids(this.pid)) AND other.usename = this.usename
              AND other.wait_event IN ('ClientRead', 'ClientWrite') AND other.unchanged_for > '5s')
    FROM ours this WHERE objid = $2";

#[derive(Clone, Copy)]
pub struct Watchdog<'a> {
    connections: &'a pool::Connections,
    tag: u32,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(connections: &'a pool::Connections) -> Self {
        Self::with_tag(connections, fastrand::u32(..1 << 31))
    }

    /// For a transaction that is marked already.
    pub(super) fn with_tag(connections: &'a pool::Connections, tag: u32) -> Self {
        Self { connections, tag }
    }

    pub(super) fn tag(self) -> u32 {
        self.tag
    }

    /// The expression with which a transaction shows itself to this watchdog.
    pub(super) fn mark(self) -> String {
        format!("pg_advisory_xact_lock_shared({MARK}, {})", self.tag)
    }

    /// Fails `work`, which is all or part of a marked transaction, if no answer will come.
    pub async fn guard<T, E: From<Pause>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            result = work => return result,
            _ = tokio::time::timeout(WORK_DEADLINE, self.until_lost()) => {}
        }
        // Whatever took this connection has probably taken the idle ones.
        self.connections.close_idle();
        Err(error::unanswered().into())
    }

    async fn until_lost(self) {
        // It must seem lost twice in a row, since the answer may be on its way while we look.
        let mut seemed_lost = false;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let look = tokio::time::timeout(LOOK_DEADLINE, Box::pin(self.seems_lost()));
            let seems_lost = match look.await {
                Ok(Ok(seems_lost)) => seems_lost,
                // A server that refuses the second connection may still be serving the first.
                Ok(Err(pause)) => {
                    pause.reason == PauseReason::DatabaseUnavailable && pause.sqlstate.is_none()
                }
                Err(_silent) => true,
            };
            if seemed_lost && seems_lost {
                return;
            }
            seemed_lost = seems_lost;
        }
    }

    async fn seems_lost(self) -> Result<bool, Pause> {
        let session = self.connections.open_apart().await?;
        let oid = tokio_postgres::types::Type::OID;
        let rows = session
            .query_typed(
                LOOK,
                &[(&MARK.cast_unsigned(), oid.clone()), (&self.tag, oid)],
            )
            .await?;
        let Some(row) = rows.first() else {
            return Ok(true);
        };
        if row.try_get::<_, i64>(1)? > 0 {
            tracing::warn!(
                "ended the transaction of a process that has gone silent while it held a lock"
            );
        }
        Ok(row.try_get(0)?)
    }
}

/// Fails `work` if the database stops answering without closing the connection.
pub async fn with_deadline<T, E: From<Pause>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(WORK_DEADLINE, work)
        .await
        .unwrap_or_else(|_| Err(error::unanswered().into()))
}
