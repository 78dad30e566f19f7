//! The `database` and `kafka` sections of a pipeline file.

use std::error::Error;

use super::reader::{Setting, all};

#[derive(Clone)]
pub struct Database {
    pub connection: tokio_postgres::Config,
    /// Where the ledger lives.
    pub schema: String,
    pub line: usize,
}

#[derive(Clone)]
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
    pub value: String,
    pub line: usize,
}

impl Database {
    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section(&["url", "schema"])?;
        let schema = section.or("schema", "counterfoil".to_owned(), |schema| {
            schema.parsed("a name of up to 63 bytes", |name| (name.len() <= 63).then(|| name.to_owned()))
        });
        let url = section.require("url", "${DATABASE_URL}")?;
        let fix = "write postgres://user:password@host:5432/database, with any of @ : / ? # % in the password percent-encoded";
        let connection = match url.text()?.parse::<tokio_postgres::Config>() {
            Ok(config) if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() => {
                url.refuse("database.url names no host", fix)
            }
            Ok(config) => Some(config),
            Err(error) => {
                // Other causes can quote a part of the URL, and so of the password.
                let cause = error.source().map(ToString::to_string).unwrap_or_default();
                let setting = ["sslmode", "sslrootcert", "sslcert", "sslkey", "port"]
                    .into_iter()
                    .find(|name| cause.ends_with(&format!("`{name}`")));
                match setting {
                    Some("port") | None => url.refuse("database.url is not a Postgres URL that can be read", fix),
                    Some(name) => url.refuse(
                        format!("database.url has a setting for {name} that is not supported"),
                        "use sslmode=disable, prefer or require, without certificate files",
                    ),
                }
            }
        };
        Some(Self { connection: connection?, schema: schema?, line: url.line })
    }
}

impl Kafka {
    pub(super) fn read(setting: Setting, pipeline_name: &str) -> Option<Self> {
        let section = setting.section(&["brokers", "group", "properties"])?;
        let brokers = section.require("brokers", "localhost:9092").and_then(|brokers| brokers.list(Setting::text));
        let group = section.or("group", pipeline_name.to_owned(), Setting::text);
        let properties = section.or("properties", Vec::new(), |properties| {
            let read = |entry: Setting| {
                Some(Property { name: entry.key.to_owned(), value: entry.expanded()?, line: entry.line })
            };
            all(properties.entries()?.into_iter().map(read))
        });
        Some(Self { brokers: brokers?.join(","), group: group?, properties: properties?, line: setting.line })
    }
}
