//! The `database` section.

use super::libpq::{Refusal, SslMode, Target};
use super::reader::Setting;
use super::{Cloud, Secret, is_loopback, keys};

#[derive(Clone)]
pub struct Database {
    url: Secret,
    password: Option<Secret>,
    pub auth: Option<Cloud>,
    /// Where the ledger lives.
    pub schema: String,
    pub line: usize,
}

impl Database {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Database>()?;
        let schema = section.or("schema", "counterfoil".to_owned(), |schema| {
            schema.parsed("a name of up to 63 bytes", |name| {
                (name.len() <= 63).then(|| name.to_owned())
            })
        });
        let password = section.optional("password", Secret::read);
        let auth = section.optional("auth", |auth| match section.get("password") {
            Some(_) => auth.refuse("the database has `auth` and a password", "keep one"),
            None => auth.word(),
        });
        let url = section.require("url", "${DATABASE_URL}")?;
        let database = Self {
            url: Secret::read(url)?,
            password: password?,
            auth: auth?,
            schema: schema?,
            line: url.line,
        };
        match database.target() {
            Ok(_) => Some(database),
            Err((cause, fix)) => url.refuse(cause, fix),
        }
    }

    /// Where and as whom to connect, by the files as they are now.
    pub fn target(&self) -> Result<Target, Refusal> {
        let reveal = |secret: &Secret| {
            secret
                .reveal()
                .map_err(|cause| (cause, "restore the file".to_owned()))
        };
        let mut target = Target::parse(&reveal(&self.url)?, &|name| std::env::var(name).ok())?;
        if let Some(password) = &self.password {
            target.login.password(reveal(password)?);
        }
        if self.auth.is_some() {
            protect_token(&mut target)?;
        }
        Ok(target)
    }
}

/// A cloud's token is sent as it is, and opens more than this database.
fn protect_token(target: &mut Target) -> Result<(), Refusal> {
    let mut servers = target.servers.iter();
    let is_local = servers.all(|server| match server.address {
        Some(address) => address.is_loopback(),
        None => server.is_socket() || is_loopback(&server.host),
    });
    match target.ssl_mode {
        _ if is_local => {}
        SslMode::Disable => {
            let cause = "with `auth`, sslmode=disable would send the token unencrypted";
            return Err((cause.into(), "write sslmode=verify-full".into()));
        }
        SslMode::Allow | SslMode::Prefer => target.ssl_mode = SslMode::Require,
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => {}
    }
    Ok(())
}
