//! Where and how to connect to Postgres.

use std::path::PathBuf;

/// Everything that opening a connection needs.
pub struct Target {
    /// At least one, in the order written.
    pub servers: Vec<Server>,
    /// Holds no host, port or `sslmode`.
    pub login: tokio_postgres::Config,
    pub passfile: Option<PathBuf>,
    pub ssl_mode: SslMode,
    pub tls: TlsSettings,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Server {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    /// Spares the lookup of `host`.
    pub address: Option<std::net::IpAddr>,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq, Eq)]
pub struct TlsSettings {
    pub roots: Roots,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub key_password: String,
    pub revocation_file: Option<PathBuf>,
    pub revocation_folder: Option<PathBuf>,
    pub sends_name: bool,
    /// The lowest and the highest `x` of TLS 1.x.
    pub versions: (u8, u8),
}

/// What a server's certificate is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Roots {
    Nothing,
    System,
    File(PathBuf),
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}
