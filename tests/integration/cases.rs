//! `counterfoil test`. No pipeline here has a broker, unless it is also run.

mod engine;
mod isolation;
mod orders;
mod reports;
mod samples;
mod sources;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::database::Database;
use crate::support::port;
use crate::world::{Finished, Process, TABLES};

const KAFKA: &str = "[{ name: main, kafka: { topics: [main] }, event: { id: $.id } }]";

/// A database with `TABLES`, and a folder with a pipeline for it.
struct Project {
    db: Database,
    folder: TempDir,
}

impl Project {
    fn new(tables: &str, handlers: &str) -> Self {
        Self::with_sources(tables, KAFKA, handlers)
    }

    /// `handlers` may end with further top-level settings.
    fn with_sources(tables: &str, sources: &str, handlers: &str) -> Self {
        let project = Self {
            db: Database::new(),
            folder: TempDir::new().unwrap(),
        };
        project.db.run(TABLES);
        project.db.run(tables);
        let nobody = port::reserve();
        let pipeline = format!(
            "name: test
database: {{ url: '${{DATABASE_URL}}' }}
kafka: {{ brokers: '{nobody}' }}
registry: {{ url: 'http://{nobody}' }}
sources: {sources}
handlers:{handlers}"
        );
        project.write("pipeline.yaml", pipeline);
        project
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        Process::start_with(arguments, &[("DATABASE_URL", &self.db.url)]).finish()
    }

    fn test(&self, cases: &str, flags: &[&str]) -> Finished {
        let cases = self.write("cases.yaml", cases);
        self.run(&[&["test", &self.path("pipeline.yaml"), &cases], flags].concat())
    }

    #[track_caller]
    fn passes(&self, cases: &str) {
        assert_passes(&self.test(cases, &[]));
    }

    /// The report of each case.
    #[track_caller]
    fn fails(&self, cases: &str) -> Vec<Value> {
        let finished = self.test(cases, &["--json"]);
        finished.assert_fails(1, &["of the cases failed"]);
        let reports = finished.stdout.lines();
        reports
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

#[track_caller]
fn assert_passes(finished: &Finished) {
    let Finished {
        code,
        stdout,
        stderr,
    } = finished;
    assert!(
        *code == Some(0) && stdout.contains(" passed, 0 failed") && stderr.is_empty(),
        "{stdout}{stderr}"
    );
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn the_orders_example_passes_its_cases() {
    let db = Database::new();
    db.run(include_str!("../../examples/orders/schema.sql"));
    let arguments = [
        "test",
        "examples/orders/pipeline.yaml",
        "examples/orders/cases.yaml",
    ];
    let finished = Process::start_with(&arguments, &[("DATABASE_URL", &db.url)]).finish();
    assert_passes(&finished);
    assert_says(&finished.stdout, &["5 passed"]);
    assert_eq!(db.number("SELECT count(*) FROM customer"), 0);
}
