//! One open connection.

use std::ops::Deref;

use tokio::task::AbortHandle;
use tokio_postgres::tls::TlsStream;
use tokio_postgres::{Client, Connection, Socket};

/// An open connection, and the task that drives it.
pub struct Session {
    client: Client,
    driver: AbortHandle,
}

impl Session {
    /// Starts the task. An error of the connection reaches the statements that were waiting.
    pub(super) fn start<T>((client, connection): (Client, Connection<Socket, T>)) -> Self
    where
        T: TlsStream + Unpin + Send + 'static,
    {
        let driver = tokio::spawn(connection).abort_handle();
        Self { client, driver }
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

/// The driver would otherwise wait for the answers of a server that has gone silent.
impl Drop for Session {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
