//! One test's database, topic and pipeline file, and the processes that it runs on them.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::database::Database;
use crate::support::topic::Topic;
use crate::support::wait_until;

pub const TABLES: &str = "CREATE TABLE total (key int PRIMARY KEY, amount bigint NOT NULL);
    CREATE TABLE state (key int PRIMARY KEY, version bigint, amount int CHECK (amount >= 0))";

pub const ORDERS: &str =
    "CREATE TABLE orders (id int PRIMARY KEY, customer_id int NOT NULL, customer text, total numeric, version int);
    CREATE TABLE order_lines (id serial PRIMARY KEY, order_id int NOT NULL REFERENCES orders ON DELETE CASCADE,
                              line_number int NOT NULL, sku text NOT NULL, note text)";

/// Adds each event's amount, so an event that is lost or doubled shows in the sum.
pub const ADD: &str = "
  - name: add
    values: { key: $.key, amount: $.amount }
    sql: INSERT INTO total AS t VALUES (:key, :amount) ON CONFLICT (key) DO UPDATE SET amount = t.amount + excluded.amount";

pub const KEEP: &str = "
  - name: keep
    values: { key: $.key, version: $.version, amount: $.amount }
    key: [key]
    newest_by: [version]
    upsert: state";

/// Events that each add 1, over ten keys.
pub fn events(ids: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    ids.map(|id| json!({ "id": id, "key": id % 10, "version": id, "amount": 1 }).to_string())
}

pub struct World {
    pub db: Database,
    pub topic: Topic,
    pub folder: TempDir,
}

/// A pipeline file. Each part can be replaced before it is written.
#[derive(Clone)]
pub struct Pipeline {
    pub name: String,
    pub url: String,
    pub brokers: String,
    pub group: String,
    pub properties: &'static str,
    pub event: &'static str,
    /// Further settings of the source, each after a comma.
    pub source: &'static str,
    pub handlers: String,
    /// Further top-level settings.
    pub settings: &'static str,
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new(partitions: i32) -> Self {
        Self::on(Database::new(), Topic::new(partitions))
    }

    pub fn on(db: Database, topic: Topic) -> Self {
        db.run(TABLES);
        Self {
            db,
            topic,
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn pipeline(&self, handlers: &str) -> Pipeline {
        Pipeline {
            name: "test".into(),
            url: self.db.url.clone(),
            brokers: self.topic.brokers.clone(),
            group: self.topic.name.clone(),
            properties: "session.timeout.ms: 3000, heartbeat.interval.ms: 300",
            event: "id: $.id",
            source: "",
            handlers: handlers.into(),
            settings: "",
        }
    }

    /// Returns the path.
    pub fn write(&self, pipeline: &Pipeline) -> String {
        let Pipeline {
            name,
            url,
            brokers,
            group,
            properties,
            event,
            source,
            handlers,
            settings,
        } = pipeline;
        let topic = &self.topic.name;
        self.write_text(&format!(
            "name: {name}
database: {{ url: '{url}' }}
kafka: {{ brokers: '{brokers}', group: {group}, properties: {{ {properties} }} }}
sources: [{{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ {event} }}{source} }}]
handlers:{handlers}
{settings}"
        ))
    }

    pub fn write_text(&self, text: &str) -> String {
        let path: PathBuf = self
            .folder
            .path()
            .join(format!("{}.yaml", fastrand::u32(..)));
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// Runs the pipeline until it is idle, and returns its report.
    #[track_caller]
    pub fn drain(&self, pipeline: &Pipeline) -> Value {
        self.command(&["run"], pipeline, &["--until-idle"])
            .json()
            .remove(0)
    }

    /// Starts the pipeline, with its endpoints on a free port.
    pub fn start(&self, pipeline: &Pipeline) -> Process {
        Process::start(&[
            "run",
            &self.write(pipeline),
            "--listen",
            "127.0.0.1:0",
            "--json",
        ])
    }

    /// Starts a command on the pipeline, with `--json`.
    pub fn start_command(&self, command: &str, pipeline: &Pipeline, arguments: &[&str]) -> Process {
        Process::start(&[&[command, &self.write(pipeline), "--json"], arguments].concat())
    }

    /// How many jobs, and schemas of jobs, there are.
    pub fn left_of_jobs(&self) -> i64 {
        self.db.number(
            "SELECT (SELECT count(*) FROM counterfoil.job) + (SELECT count(*) FROM pg_namespace WHERE nspname ~ '^counterfoil_job')",
        )
    }

    pub fn wait_for_job(&self) {
        wait_until("a job has made progress", || {
            self.db
                .number("SELECT count(*) FROM counterfoil.job WHERE done > 0")
                > 0
        });
    }

    pub fn failures(&self, pipeline: &Pipeline) -> Vec<Value> {
        self.command(&["failures", "list"], pipeline, &[]).json()
    }

    /// Runs a command on the pipeline, with `--json`.
    #[track_caller]
    pub fn command(&self, command: &[&str], pipeline: &Pipeline, arguments: &[&str]) -> Finished {
        run(&[command, &[&self.write(pipeline), "--json"], arguments].concat())
    }

    /// The causes of what `check` warns of, one to a line.
    #[track_caller]
    pub fn warnings(&self, pipeline: &Pipeline) -> String {
        let report = self.command(&["check"], pipeline, &[]).json().remove(0);
        column(
            report["warnings"].as_array().map_or(&[], Vec::as_slice),
            "cause",
        )
        .join("\n")
    }

    /// Saves the events as JSON Lines, and returns the path.
    pub fn save(&self, events: &[Value]) -> String {
        self.write_text(
            &events
                .iter()
                .map(|event| format!("{event}\n"))
                .collect::<String>(),
        )
    }

    pub fn send(&self, events: &[Value]) {
        self.topic.send(events.iter().map(Value::to_string));
    }

    /// The pipeline, as a new role that may write the tables and make a ledger.
    pub fn as_plain_role(&self, pipeline: Pipeline) -> Pipeline {
        let name = &self.db.name;
        self.db.run(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{name}'; GRANT CREATE ON DATABASE {name} TO {name};
             GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}"
        ));
        Pipeline {
            url: format!("{}&user={name}&password={name}", self.db.url),
            ..pipeline
        }
    }

    /// Every row of the ledger's tables, and where its sequences stand.
    pub fn ledger(&self) -> Vec<String> {
        let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'counterfoil' ORDER BY 1";
        let rows_of = |table: String| {
            self.db.rows(&format!(
                "SELECT '{table}', t::text FROM counterfoil.{table} t ORDER BY 2"
            ))
        };
        let sequences = self
            .db
            .rows("SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'counterfoil' ORDER BY 1");
        self.db
            .rows(tables)
            .into_iter()
            .flat_map(rows_of)
            .chain(sequences)
            .collect()
    }

    pub fn total(&self) -> i64 {
        self.db.number("SELECT sum(amount) FROM total")
    }

    #[track_caller]
    pub fn wait_for_total(&self, total: i64) {
        wait_until(&format!("the total is {total}"), || self.total() >= total);
        assert_eq!(self.total(), total);
    }

    pub fn parked(&self) -> i64 {
        self.db.number("SELECT count(*) FROM counterfoil.inbox")
    }

    #[track_caller]
    pub fn wait_for_lock_waiters(&self, count: i64) {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        wait_until("the consumer waits for the lock", || {
            self.db.number(waiting) >= count
        });
    }
}

/// Applied, duplicate, conflict, ignored and failed.
pub fn counts(report: &Value) -> [i64; 5] {
    ["applied", "duplicate", "conflict", "ignored", "failed"]
        .map(|outcome| report[outcome].as_i64().unwrap())
}

pub fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter()
        .map(|row| row[name].as_str().unwrap_or("-"))
        .collect()
}

#[track_caller]
pub fn run(arguments: &[&str]) -> Finished {
    Process::start(arguments).finish()
}

impl Finished {
    /// The objects that a successful command printed.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, parts: &[&str]) {
        assert!(
            self.code == Some(code) && parts.iter().all(|part| self.stderr.contains(part)),
            "expected {code} {parts:?}, got {:?}: {}",
            self.code,
            self.stderr
        );
    }
}

impl Process {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with(arguments, &[])
    }

    pub fn start_with(arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::start_binary(env!("CARGO_BIN_EXE_counterfoil"), arguments, variables)
    }

    pub fn start_binary(binary: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let file = |file: &NamedTempFile| File::create(file).unwrap();
        let mut command = Command::new(binary);
        let child = command
            .env_remove("KAFKA_BROKERS")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            // Google's library has no such switch. Nothing can listen on this port.
            .env("GCE_METADATA_HOST", "127.0.0.1:0")
            .envs(variables.iter().copied())
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(file(&stdout))
            .stderr(file(&stderr))
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_until(&format!("the log says {part}"), || {
            self.log().contains(part)
        });
    }

    /// Where it listens: for `address`, or for `webhooks`.
    pub fn listening(&self, what: &str) -> String {
        let label = format!("\"{what}\":\"");
        self.wait_for_log(&label);
        self.log()
            .split(&label)
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .to_owned()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.listening("address")).unwrap();
        let mut response = String::new();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        (
            response[9..12].parse().unwrap(),
            response.split_once("\r\n\r\n").unwrap().1.to_owned(),
        )
    }

    /// The values of the metric's series whose labels contain `label`.
    pub fn series(&self, name: &str, label: &str) -> Vec<f64> {
        let text = self.get("/metrics").1;
        let start = format!("counterfoil_{name}{{");
        let lines = text
            .lines()
            .filter(|line| line.starts_with(&start) && line.contains(label));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect()
    }

    pub fn metric(&self, name: &str, label: &str) -> f64 {
        self.series(name, label).iter().sum()
    }

    #[track_caller]
    pub fn wait_for_pause(&self, reason: &str) {
        wait_until(&format!("it is paused for {reason}"), || {
            self.metric("paused", reason) == 1.0
        });
    }

    #[track_caller]
    pub fn wait_for_no_pause(&self) {
        wait_until("it is not paused", || self.metric("paused", "") == 0.0);
    }

    #[track_caller]
    pub fn wait_for_partitions(&self, count: usize) {
        wait_until(&format!("it owns {count} partitions"), || {
            self.series("lag_records", "").len() == count
        });
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends SIGTERM, and returns the report.
    #[track_caller]
    pub fn stop(self) -> Value {
        self.signal("TERM");
        self.finish().json().remove(0)
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        wait_until("the process ends", || self.has_ended());
        Finished {
            code: self.child.wait().unwrap().code(),
            stdout: self.output(),
            stderr: self.log(),
        }
    }
}

/// Kills the process, as `kill -9` does.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- log of counterfoil\n{}", self.log());
        }
    }
}
