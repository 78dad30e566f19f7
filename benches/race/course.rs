//! What one heat runs on: a database, a topic and a folder of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use postgres::config::Host;
use tempfile::TempDir;

use crate::meters::to_its_end;
use crate::running::Running;
use crate::support::database::Database;
use crate::support::proxy::Proxy;
use crate::support::topic::Topic;

pub struct Course {
    pub database: Database,
    pub topic: Topic,
    pub folder: TempDir,
    /// The database as contenders reach it.
    pub url: String,
    _proxy: Option<Proxy>,
}

impl Course {
    /// `delay` is added to each of a contender's round trips to the database.
    pub fn new(database: Database, topic: Topic, delay: Option<Duration>) -> Self {
        let proxy = delay.map(|delay| {
            let proxy = Proxy::new(&database.url);
            proxy.delay(delay);
            proxy
        });
        let url = proxy.as_ref().map_or(&database.url, |proxy| &proxy.url);
        Self {
            url: url.clone(),
            database,
            topic,
            folder: TempDir::new().unwrap(),
            _proxy: proxy,
        }
    }

    pub fn pipeline_file(&self) -> PathBuf {
        self.folder.path().join("race.yaml")
    }

    /// A command of Counterfoil's on the pipeline.
    pub fn counterfoil(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_counterfoil"));
        command.args(words).arg(self.pipeline_file());
        command
    }

    pub fn migrate(&self) {
        to_its_end(self.launch(&mut self.counterfoil(&["migrate"])), 0);
    }

    pub fn launch(&self, command: &mut Command) -> Running {
        command
            .env("RACE_BROKERS", &self.topic.brokers)
            .env("RACE_TOPIC", &self.topic.name)
            .env("RACE_DATABASE_URL", &self.url)
            .env("RACE_JDBC_URL", self.jdbc_url())
            .env("RACE_FOLDER", self.folder.path());
        let log = format!("{}.log", fastrand::u32(..));
        Running::start(command, self.folder.path().join(log))
    }

    fn jdbc_url(&self) -> String {
        let config: postgres::Config = self.url.parse().unwrap();
        let Host::Tcp(host) = &config.get_hosts()[0] else {
            panic!("the database needs a TCP address")
        };
        format!(
            "jdbc:postgresql://{host}:{}/{}?user={}&password={}",
            config.get_ports().first().unwrap_or(&5432),
            self.database.name,
            config.get_user().unwrap_or_default(),
            String::from_utf8_lossy(config.get_password().unwrap_or_default())
        )
    }
}
