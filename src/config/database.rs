//! The `database` section.

use super::Secret;
use super::keys;
use super::libpq::{Refusal, Target};
use super::reader::Setting;

#[derive(Clone)]
pub struct Database {
    url: Secret,
    password: Option<Secret>,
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
        let url = section.require("url", "${DATABASE_URL}")?;
        let database = Self {
            url: Secret::read(url)?,
            password: password?,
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
        Ok(target)
    }
}
