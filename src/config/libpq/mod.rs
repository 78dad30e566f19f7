//! What a connection string and the `PG*` variables mean, by libpq's rules.
//!
//! No error quotes the string: a mistake in it can put a part of the password anywhere.

#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::env::Lookup;
use super::suggest;

/// A cause and a fix.
pub type Refusal = (String, String);

/// Each keyword that is acted on here, with the variable that stands in for it.
const OURS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslpassword", ""),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("gssencmode", "PGGSSENCMODE"),
    ("fallback_application_name", ""),
    ("keepalives_count", ""),
    // These change nothing: the driver speaks UTF-8, and servers no longer compress.
    ("client_encoding", ""),
    ("sslcompression", ""),
];

/// Those that the driver reads by itself.
const DRIVERS: &[(&str, &str)] = &[
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("tcp_user_timeout", ""),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_retries", ""),
];

/// Ignoring one of these could reach another server, or trust one that the user would not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("service", "PGSERVICE"),
    ("requirepeer", "PGREQUIREPEER"),
    ("require_auth", "PGREQUIREAUTH"),
];

const PROTOCOLS: &[(&str, u8)] = &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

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

impl Target {
    pub fn parse(text: &str, variables: Lookup) -> Result<Self, Refusal> {
        let given = Given::read(text, variables)?;
        if given.get("gssencmode") == Some("require") {
            return Err(given.refuse(
                "gssencmode",
                "cannot be require: Kerberos is not supported",
                "use sslmode",
            ));
        }
        let servers = given.servers()?;
        let ssl_mode = given.ssl_mode()?;
        let tls = given.tls()?;
        if ssl_mode >= SslMode::VerifyCa
            && tls.roots == Roots::Nothing
            && !servers.iter().all(Server::is_socket)
        {
            let fix = "set sslrootcert to the CA's file, or to `system` for a public CA";
            return Err(given.refuse(
                "sslmode",
                "verifies the server, and there is no root certificate",
                fix,
            ));
        }
        if given.get("sslnegotiation") == Some("direct") && ssl_mode < SslMode::Require {
            return Err(given.refuse(
                "sslnegotiation",
                "cannot be direct while TLS is optional",
                "set sslmode=require",
            ));
        }
        Ok(Self {
            servers,
            login: given.login()?,
            passfile: given.file("passfile", ".pgpass"),
            ssl_mode,
            tls,
        })
    }
}

/// The settings by keyword, each with where it came from.
struct Given {
    values: BTreeMap<&'static str, (String, &'static str)>,
    home: Option<PathBuf>,
}

const IN_URL: &str = "database.url";

fn malformed() -> Refusal {
    let fix = "write postgres://user:password@host:5432/database, with any of @ : / ? # % in the password percent-encoded";
    (
        "database.url is not a Postgres URL that can be read".to_owned(),
        fix.to_owned(),
    )
}

impl Given {
    fn read(text: &str, variables: Lookup) -> Result<Self, Refusal> {
        let known = || OURS.iter().chain(DRIVERS).chain(UNSUPPORTED).copied();
        let mut values = BTreeMap::new();
        for (keyword, variable) in known().filter(|(_, variable)| !variable.is_empty()) {
            values.extend(variables(variable).map(|value| (keyword, (value, variable))));
        }
        for (name, value) in text::split(text).ok_or_else(malformed)? {
            // JDBC's spelling, which libpq takes too.
            let (name, value) = if name == "ssl" && value == "true" {
                ("sslmode", "require".into())
            } else {
                (&*name, value)
            };
            let Some((keyword, _)) = known().find(|(keyword, _)| *keyword == name) else {
                let fix = suggest(
                    name,
                    OURS.iter().chain(DRIVERS).map(|(keyword, _)| *keyword),
                );
                return Err((
                    "database.url has a setting that is not known".to_owned(),
                    fix,
                ));
            };
            values.insert(keyword, (value, IN_URL));
        }
        values.retain(|_, (value, _)| !value.is_empty());
        if values.values().any(|(value, _)| value.contains('\0')) {
            return Err(malformed());
        }
        let given = Self {
            values,
            home: variables("HOME")
                .filter(|home| !home.is_empty())
                .map(PathBuf::from),
        };
        match UNSUPPORTED
            .iter()
            .find(|(keyword, _)| given.get(keyword).is_some())
        {
            Some((keyword, _)) => Err(given.refuse(keyword, "is not supported", "remove it")),
            None => Ok(given),
        }
    }

    fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(|(value, _)| value.as_str())
    }

    fn refuse(&self, keyword: &str, complaint: &str, fix: &str) -> Refusal {
        let place = self.values.get(keyword).map_or(IN_URL, |(_, place)| place);
        (format!("{keyword} in {place} {complaint}"), fix.to_owned())
    }

    fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
        default: T,
    ) -> Result<T, Refusal> {
        let Some(value) = self.get(keyword) else {
            return Ok(default);
        };
        choices
            .iter()
            .find(|(name, _)| *name == value)
            .map(|&(_, choice)| choice)
            .ok_or_else(|| {
                self.refuse(
                    keyword,
                    "has no such value",
                    &suggest(value, choices.iter().map(|(name, _)| *name)),
                )
            })
    }

    /// The file that is named, or else the usual one in the home folder if that is there.
    fn file(&self, keyword: &str, usual: &str) -> Option<PathBuf> {
        self.get(keyword)
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(usual)).filter(|at| at.exists()))
    }

    fn servers(&self) -> Result<Vec<Server>, Refusal> {
        let list = |keyword| {
            self.get(keyword)
                .map_or(Vec::new(), |list| list.split(',').map(str::trim).collect())
        };
        let hosts = list("host");
        let addresses = list("hostaddr");
        let ports = list("port");
        let count = hosts.len().max(addresses.len()).max(1);
        for (keyword, length) in [
            ("host", hosts.len()),
            ("hostaddr", addresses.len()),
            ("port", ports.len()),
        ] {
            if length != 0 && length != count && (keyword, length) != ("port", 1) {
                return Err(self.refuse(
                    keyword,
                    "does not list one for each server",
                    "make the lists equally long",
                ));
            }
        }
        let server = |index: usize| {
            let at = |list: &[&str]| {
                list.get(index)
                    .or(list.first())
                    .filter(|it| !it.is_empty())
                    .map(|it| it.to_string())
            };
            let address = at(&addresses).map(|address| address.parse()).transpose();
            let port = at(&ports)
                .map_or(Ok(5432), |port| port.parse())
                .map_err(|_| match self.values.get("port") {
                    Some((_, IN_URL)) => malformed(),
                    _ => self.refuse("port", "is not a port", "write a number, such as 5432"),
                })?;
            Ok(Server {
                host: at(&hosts)
                    .or_else(|| at(&addresses))
                    .unwrap_or_else(|| usual_socket_folder().to_owned()),
                address: address.map_err(|_| {
                    self.refuse("hostaddr", "is not an IP address", "use host for a name")
                })?,
                port,
            })
        };
        (0..count).map(server).collect()
    }

    fn ssl_mode(&self) -> Result<SslMode, Refusal> {
        use SslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};
        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        // Anyone can get a certificate from a public CA, so only the name in it proves anything.
        let is_public = self.get("sslrootcert") == Some("system");
        match self.choice(
            "sslmode",
            &modes,
            if is_public { VerifyFull } else { Prefer },
        )? {
            mode if is_public && mode != VerifyFull => Err(self.refuse(
                "sslmode",
                "is too weak for sslrootcert=system",
                "set sslmode=verify-full",
            )),
            mode => Ok(mode),
        }
    }

    fn tls(&self) -> Result<TlsSettings, Refusal> {
        let roots = match self.get("sslrootcert") {
            Some("system") => Roots::System,
            _ => self
                .file("sslrootcert", ".postgresql/root.crt")
                .map_or(Roots::Nothing, Roots::File),
        };
        let may_identify =
            self.choice("sslcertmode", &[("allow", true), ("disable", false)], true)?;
        let identity = self
            .file("sslcert", ".postgresql/postgresql.crt")
            .filter(|_| may_identify)
            .map(|certificate| {
                let keyless =
                    || self.refuse("sslcert", "has no key", "set sslkey to the key's file");
                self.file("sslkey", ".postgresql/postgresql.key")
                    .map(|key| (certificate, key))
                    .ok_or_else(keyless)
            });
        let revocation_folder = self.get("sslcrldir").map(PathBuf::from);
        Ok(TlsSettings {
            roots,
            identity: identity.transpose()?,
            key_password: self.get("sslpassword").unwrap_or_default().to_owned(),
            revocation_file: self.file("sslcrl", ".postgresql/root.crl"),
            revocation_folder,
            sends_name: self.choice("sslsni", &[("0", false), ("1", true)], true)?,
            versions: (
                self.choice("ssl_min_protocol_version", PROTOCOLS, 2)?,
                self.choice("ssl_max_protocol_version", PROTOCOLS, 3)?,
            ),
        })
    }

    fn login(&self) -> Result<tokio_postgres::Config, Refusal> {
        // The driver knows these by other names. Of two with one name, the later wins.
        let renamed = [
            ("fallback_application_name", "application_name"),
            ("keepalives_count", "keepalives_retries"),
        ];
        let mut text = String::new();
        let mut login = tokio_postgres::Config::new();
        for (keyword, name) in renamed
            .into_iter()
            .chain(DRIVERS.iter().map(|&(keyword, _)| (keyword, keyword)))
        {
            let value = match (keyword, self.get(keyword)) {
                (_, None) => continue,
                ("target_session_attrs", Some("primary")) => "read-write",
                ("target_session_attrs", Some("standby")) => "read-only",
                (_, Some(value)) => value,
            };
            text += &format!(
                "{name}='{}' ",
                value.replace('\\', r"\\").replace('\'', r"\'")
            );
            login = text.parse().map_err(|_| {
                self.refuse(keyword, "has no such value", "see the manual of libpq")
            })?;
        }
        Ok(login)
    }
}

/// Linux distributions build libpq with the first, and Postgres's own default is the second.
fn usual_socket_folder() -> &'static str {
    Some("/var/run/postgresql")
        .filter(|folder| Path::new(folder).is_dir())
        .unwrap_or("/tmp")
}
