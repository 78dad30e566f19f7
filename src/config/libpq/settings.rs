//! Merges a connection string with the environment, and reads a `Target` from the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::keywords::{DRIVERS, OURS, UNSUPPORTED};
use super::{Roots, Server, SslMode, Target, TlsSettings, text};
use crate::config::env::Lookup;
use crate::config::suggest;

/// A cause and a fix.
pub type Refusal = (String, String);

const PROTOCOLS: &[(&str, u8)] = &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

impl Target {
    pub fn parse(text: &str, variables: Lookup) -> Result<Self, Refusal> {
        let settings = Settings::read(text, variables)?;
        if settings.get("gssencmode") == Some("require") {
            return Err(settings.refuse(
                "gssencmode",
                "cannot be require: Kerberos is not supported",
                "use sslmode",
            ));
        }
        let servers = settings.servers()?;
        let ssl_mode = settings.ssl_mode()?;
        let tls = settings.tls()?;
        if ssl_mode >= SslMode::VerifyCa
            && tls.roots == Roots::Nothing
            && !servers.iter().all(Server::is_socket)
        {
            let fix = "set sslrootcert to the CA's file, or to `system` for a public CA";
            return Err(settings.refuse(
                "sslmode",
                "verifies the server, and there is no root certificate",
                fix,
            ));
        }
        if settings.get("sslnegotiation") == Some("direct") && ssl_mode < SslMode::Require {
            return Err(settings.refuse(
                "sslnegotiation",
                "cannot be direct while TLS is optional",
                "set sslmode=require",
            ));
        }
        Ok(Self {
            servers,
            login: settings.login()?,
            passfile: settings.file("passfile", ".pgpass"),
            ssl_mode,
            tls,
        })
    }
}

/// The settings by keyword, each with where it came from.
struct Settings {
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

impl Settings {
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
        let settings = Self {
            values,
            home: variables("HOME")
                .filter(|home| !home.is_empty())
                .map(PathBuf::from),
        };
        match UNSUPPORTED
            .iter()
            .find(|(keyword, _)| settings.get(keyword).is_some())
        {
            Some((keyword, _)) => Err(settings.refuse(keyword, "is not supported", "remove it")),
            None => Ok(settings),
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
        let default = if is_public { VerifyFull } else { Prefer };
        let mode = self.choice("sslmode", &modes, default)?;
        if is_public && mode != VerifyFull {
            return Err(self.refuse(
                "sslmode",
                "is too weak for sslrootcert=system",
                "set sslmode=verify-full",
            ));
        }
        Ok(mode)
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
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).is_dir() {
        packaged
    } else {
        "/tmp"
    }
}
