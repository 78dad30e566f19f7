//! The consumers that are timed. Each keeps a ledger, guards by version, and commits durably.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::database::{Database, connect};
use crate::workload::Workload;

const LOOP_THREADS: i32 = 2;

pub struct Heat {
    pub took: Duration,
    /// Resident memory, where the system reports it.
    pub peak_bytes: Option<u64>,
}

/// The real binary with its default settings, timed from its start to its exit.
pub fn counterfoil(workload: &Workload, database: &Database) -> Heat {
    let (topic, started) = (&workload.topic, Instant::now());
    let mut process = Command::new(env!("CARGO_BIN_EXE_counterfoil"))
        .args([
            "run",
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/drain/pipeline.yaml"),
            "--until-idle",
            "--log-level=warn",
        ])
        .envs([
            ("BENCH_DATABASE_URL", &database.url),
            ("BENCH_BROKERS", &topic.brokers),
            ("BENCH_TOPIC", &topic.name),
            ("BENCH_GROUP", &database.name),
        ])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak_bytes = None;
    while process.try_wait().unwrap().is_none() {
        peak_bytes = peak_bytes.max(resident_peak(process.id()));
        std::thread::sleep(Duration::from_millis(10));
    }
    let took = started.elapsed();
    assert!(process.wait().unwrap().success());
    assert_eq!(database.number("SELECT count(*) FROM counterfoil.receipt"), workload.events as i64);
    Heat { took, peak_bytes }
}

fn resident_peak(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

#[derive(serde::Deserialize)]
struct Change<'a> {
    event_id: &'a str,
    employee_id: i64,
    version: i64,
    days: f64,
    kind: &'a str,
    note: &'a str,
}

/// The usual idempotent consumer: a receipt and an upsert in a transaction for each event.
pub fn one_transaction_an_event(workload: &Workload, database: &Database) -> Heat {
    database.run("CREATE TABLE processed (event_id uuid PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())");
    let (done, started) = (AtomicUsize::new(0), Instant::now());
    std::thread::scope(|scope| {
        for thread in 0..LOOP_THREADS {
            let (url, group, done) = (&database.url, &database.name, &done);
            scope.spawn(move || consume(workload, url, group, thread, done));
        }
    });
    Heat { took: started.elapsed(), peak_bytes: None }
}

fn consume(workload: &Workload, url: &str, group: &str, thread: i32, done: &AtomicUsize) {
    let (consumer, mut client, mut share) = (workload.topic.consumer(group), connect(url), TopicPartitionList::new());
    for partition in (0..workload.topic.partitions).filter(|partition| partition % LOOP_THREADS == thread) {
        share.add_partition_offset(&workload.topic.name, partition, Offset::Offset(0)).unwrap();
    }
    consumer.assign(&share).unwrap();
    let receipt = client.prepare("INSERT INTO processed VALUES ($1) ON CONFLICT DO NOTHING").unwrap();
    let upsert = "INSERT INTO balance AS b VALUES ($1, $2, $3, $4, $5) ON CONFLICT (employee_id)
                  DO UPDATE SET (version, days, kind, note) = ($2, $3, $4, $5) WHERE b.version < $2";
    let upsert = client.prepare(upsert).unwrap();
    while done.load(Ordering::Relaxed) < workload.events {
        let Some(Ok(message)) = consumer.poll(Duration::from_millis(10)) else { continue };
        let change: Change = serde_json::from_slice(message.payload().unwrap()).unwrap();
        let mut transaction = client.transaction().unwrap();
        if transaction.execute(&receipt, &[&change.event_id.parse::<uuid::Uuid>().unwrap()]).unwrap() == 1 {
            transaction
                .execute(&upsert, &[&change.employee_id, &change.version, &change.days, &change.kind, &change.note])
                .unwrap();
        }
        transaction.commit().unwrap();
        if done.fetch_add(1, Ordering::Relaxed).is_multiple_of(1000) {
            consumer.commit_message(&message, CommitMode::Async).unwrap();
        }
    }
}
