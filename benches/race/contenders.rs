//! The consumers, each a process that is measured from outside.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use postgres::config::Host;
use tempfile::TempDir;

use crate::secured;
use crate::shape::{Format, Shape};
use crate::support::database::Database;
use crate::support::proxy::Proxy;
use crate::support::topic::Topic;

const UPSERT: &str = "key: [employee_id]
    newest_by: [version]
    upsert: balance";
const ADD: &str = "sql: |
      INSERT INTO balance AS b VALUES (:employee_id, :version, :days, :kind, :note) ON CONFLICT (employee_id)
      DO UPDATE SET days = b.days + excluded.days, version = greatest(b.version, excluded.version)";

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    /// For one that the user has entered.
    command: Option<String>,
}

/// An empty table and an empty topic.
pub struct Course {
    pub database: Database,
    pub topic: Topic,
    pub folder: TempDir,
    pub shape: Shape,
    /// The database as contenders reach it.
    url: String,
    _proxy: Option<Proxy>,
}

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Contender {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            command: None,
        }
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, command) = text.split_once('=').ok_or("write NAME=COMMAND")?;
        Ok(Self {
            name: name.to_owned(),
            command: Some(command.to_owned()),
        })
    }

    pub fn is_ours(&self) -> bool {
        self.name == "counterfoil"
    }

    pub fn start(&self, course: &Course) -> Running {
        let mut command = match &self.command {
            Some(line) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &format!("exec {line}")]);
                shell
            }
            None if self.is_ours() => course.counterfoil(&["run"]),
            None => {
                let setting = |name| std::env::var(name).expect("run this through scripts/bench");
                let mut java = Command::new(setting("RACE_JAVA"));
                java.args([
                    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                    "-cp",
                    &setting("RACE_CLASSPATH"),
                ]);
                java.args([
                    "Rivals",
                    &self.name,
                    if course.shape.adds { "add" } else { "replace" },
                ]);
                java
            }
        };
        course.launch(&mut command)
    }
}

impl Course {
    pub fn new(shape: &Shape) -> Self {
        let (database, topic) = match shape.tls {
            Some(_) => secured::database_and_topic(shape.partitions),
            None => (Database::new(), Topic::new(shape.partitions)),
        };
        database.run(&format!(
            "CREATE TABLE balance (employee_id bigint PRIMARY KEY, version bigint NOT NULL, days float8 {}, kind text, note text);
             CREATE TABLE receipt (id uuid PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())",
            if shape.poison.is_some() { "CHECK (days >= 0)" } else { "" }
        ));
        let proxy = shape.delay.map(|delay| {
            let proxy = Proxy::new(&database.url);
            proxy.delay(delay);
            proxy
        });
        let url = proxy
            .as_ref()
            .map_or(&database.url, |proxy| &proxy.url)
            .clone();
        let folder = TempDir::new().unwrap();
        let course = Self {
            database,
            topic,
            folder,
            shape: *shape,
            url,
            _proxy: proxy,
        };
        course.write_pipeline("");
        course
    }

    /// Every other setting has its default.
    pub fn write_pipeline(&self, settings: &str) {
        let Topic { name, brokers, .. } = &self.topic;
        let url = &self.url;
        let (url, kafka) = match self.shape.tls {
            Some(true) => secured::settings(&self.database),
            Some(false) => (
                format!("{url}&sslmode=disable"),
                format!("brokers: '{brokers}'"),
            ),
            None => (url.clone(), format!("brokers: '{brokers}'")),
        };
        let action = if self.shape.adds { ADD } else { UPSERT };
        let listed = format!(
            "values: {{ employee_id: $.employee_id, version: $.version, days: $.days, kind: $.kind, note: $.note }}\n    {action}"
        );
        let format = self.shape.format;
        let handler = if self.shape.format == Format::Mirror {
            "columns: all\n    upsert: balance"
        } else {
            &listed
        };
        let is_described = matches!(
            format,
            Format::CloudEvents | Format::Debezium | Format::Mirror
        );
        let source = format.source();
        let event = if is_described {
            ""
        } else {
            "event: { id: $.event_id, type: $.type, time: $.occurred_at }"
        };
        let registry = format
            .registry()
            .map(|registry| format!("registry: {{ url: '{}' }}", registry.url))
            .unwrap_or_default();
        let text = format!(
            "name: race
database: {{ url: '{url}' }}
kafka: {{ {kafka}, group: {name} }}
sources:
  - name: leave
    kafka: {{ topics: [{name}] }}
    {source}
    {event}
handlers:
  - name: balance
    {handler}
{registry}
{settings}"
        );
        std::fs::write(self.folder.path().join("race.yaml"), text).unwrap();
    }

    /// Makes the pipeline read something else than the topic.
    pub fn replace_source(&self, source: &str) {
        let file = self.folder.path().join("race.yaml");
        let topic = format!("kafka: {{ topics: [{}] }}", self.topic.name);
        std::fs::write(
            &file,
            std::fs::read_to_string(&file)
                .unwrap()
                .replace(&topic, source),
        )
        .unwrap();
    }

    /// A command of Counterfoil's on the pipeline.
    pub fn counterfoil(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_counterfoil"));
        command
            .args(words)
            .arg(self.folder.path().join("race.yaml"));
        command
    }

    pub fn launch(&self, command: &mut Command) -> Running {
        let config: postgres::Config = self.url.parse().unwrap();
        let Host::Tcp(host) = &config.get_hosts()[0] else {
            panic!("the database needs a TCP address")
        };
        let jdbc_url = format!(
            "jdbc:postgresql://{host}:{}/{}?user={}&password={}",
            config.get_ports().first().unwrap_or(&5432),
            self.database.name,
            config.get_user().unwrap_or_default(),
            String::from_utf8_lossy(config.get_password().unwrap_or_default())
        );
        let log = self
            .folder
            .path()
            .join(format!("{}.log", fastrand::u32(..)));
        command
            .env("RACE_BROKERS", &self.topic.brokers)
            .env("RACE_TOPIC", &self.topic.name);
        command
            .env("RACE_DATABASE_URL", &self.url)
            .env("RACE_JDBC_URL", jdbc_url)
            .env("RACE_FOLDER", self.folder.path());
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn();
        Running {
            child: child.unwrap(),
            log,
        }
    }
}

impl Running {
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_until(&mut self, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(600);
        while !holds() {
            assert!(
                self.child.try_wait().unwrap().is_none() && Instant::now() < deadline,
                "{}",
                self.log()
            );
            std::thread::sleep(Duration::from_millis(15));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
