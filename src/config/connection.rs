//! The `database` and `kafka` sections of a pipeline file.

use super::Secret;
use super::libpq::{Refusal, Target};
use super::reader::{Setting, all};
use super::yaml::Content;

#[derive(Clone)]
pub struct Database {
    url: Secret,
    password: Option<Secret>,
    /// Where the ledger lives.
    pub schema: String,
    pub line: usize,
}

#[derive(Clone, Default)]
pub struct Kafka {
    pub brokers: String,
    pub group: String,
    pub properties: Vec<Property>,
    pub line: usize,
}

/// A librdkafka setting. The value may be a secret.
#[derive(Clone)]
pub struct Property {
    pub name: String,
    /// As it was when it was last read.
    pub value: String,
    /// Where a value that can be rotated is read from.
    pub file: Option<Secret>,
    pub line: usize,
}

impl Database {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["url", "password", "schema"])?;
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

impl Kafka {
    pub(super) fn read(setting: Setting, pipeline_name: &str) -> Option<Self> {
        let section = setting.section(&["brokers", "group", "properties"])?;
        let brokers = section
            .require("brokers", "localhost:9092")
            .and_then(|brokers| brokers.list(Setting::text));
        let group = section.or("group", pipeline_name.to_owned(), Setting::text);
        let properties = section.or("properties", Vec::new(), |properties| {
            all(properties.entries()?.into_iter().map(Property::read))
        });
        Some(Self {
            brokers: brokers?.join(","),
            group: group?,
            properties: properties?,
            line: setting.line,
        })
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties
            .iter()
            .find(|property| property.name == name)
    }
}

impl Property {
    fn read(entry: Setting) -> Option<Self> {
        let (value, file) = match entry.content() {
            Content::Map(_) => {
                let file = Secret::read(entry)?;
                (
                    file.reveal()
                        .map_or_else(|cause| entry.refuse(cause, "restore the file"), Some)?,
                    Some(file),
                )
            }
            _ => (entry.expanded()?, None),
        };
        Some(Self {
            name: entry.key.to_owned(),
            value,
            file,
            line: entry.line,
        })
    }

    /// The value by its file as that is now. The error names only the path.
    pub fn current(&self) -> Result<String, String> {
        self.file
            .as_ref()
            .map_or_else(|| Ok(self.value.clone()), Secret::reveal)
    }
}
