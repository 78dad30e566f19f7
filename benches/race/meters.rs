//! What a process and the database have used. Reads Linux's /proc.

use std::time::{Duration, Instant};

use crate::results::Heat;
use crate::running::Running;
use crate::support::database::Database;

const TICKS_A_SECOND: f64 = 100.0;

/// The readings at the start of a heat.
pub struct Meters<'a> {
    database: &'a Database,
    processes: Vec<u32>,
    before: [f64; 4],
    started: Instant,
}

/// The fields of a process's `stat` that follow its name.
fn stat(process: impl std::fmt::Display) -> Vec<i64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    text.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .map(|field| field.parse().unwrap_or(0))
        .collect()
}

/// With that of its children that have ended.
fn cpu_seconds(stat: &[i64]) -> f64 {
    stat.get(11..15).map_or(0.0, |ticks| {
        ticks.iter().sum::<i64>() as f64 / TICKS_A_SECOND
    })
}

/// All of the server's processes, but for the one that the benchmark polls through.
fn postgres_cpu_seconds(database: &Database) -> f64 {
    let own = database.number("SELECT pg_backend_pid()");
    let Some(&server) = stat(own).get(1) else {
        return f64::NAN;
    };
    let processes = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let stats = processes
        .filter(|&process: &i64| process != own)
        .map(|process| (process, stat(process)));
    stats
        .filter(|(process, stat)| *process == server || stat.get(1) == Some(&server))
        .map(|(_, stat)| cpu_seconds(&stat))
        .sum()
}

/// `field` is VmRSS for now, or VmHWM for the peak.
pub fn resident_megabytes(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status
        .lines()
        .find(|line| line.starts_with(field))?
        .split_whitespace()
        .nth(1)?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// The seconds and the peak megabytes of a command, which must end with this status.
pub fn to_its_end(mut running: Running, status: i32) -> (f64, f64) {
    let started = Instant::now();
    let mut peak = 0.0;
    while running.child.try_wait().unwrap().is_none() {
        peak = resident_megabytes(running.child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(
        running.child.wait().unwrap().code(),
        Some(status),
        "{}",
        running.log()
    );
    (started.elapsed().as_secs_f64(), peak)
}

impl<'a> Meters<'a> {
    /// First flushes what earlier work has left to write.
    pub fn start(database: &'a Database, process: u32) -> Self {
        Self::start_all(database, vec![process])
    }

    /// The same for several processes. Their CPU adds up, and the peak is the highest.
    pub fn start_all(database: &'a Database, processes: Vec<u32>) -> Self {
        database.run("CHECKPOINT");
        assert!(
            std::process::Command::new("sync")
                .status()
                .unwrap()
                .success()
        );
        let meters = Self {
            database,
            processes,
            before: [0.0; 4],
            started: Instant::now(),
        };
        Self {
            before: meters.read(),
            started: Instant::now(),
            ..meters
        }
    }

    fn read(&self) -> [f64; 4] {
        [
            self.processes
                .iter()
                .map(|process| cpu_seconds(&stat(process)))
                .sum::<f64>()
                * 1e6,
            postgres_cpu_seconds(self.database) * 1e6,
            self.database
                .number("SELECT (pg_current_wal_lsn() - '0/0')::bigint") as f64,
            self.database
                .number("SELECT pg_database_size(current_database())") as f64,
        ]
    }

    /// How many cores the process and Postgres together have kept busy.
    pub fn cores(self) -> f64 {
        let micros = self.started.elapsed().as_secs_f64() * 1e6;
        let [own, postgres, ..] = self.read();
        (own - self.before[0] + postgres - self.before[1]) / micros
    }

    pub fn stop(self, events: usize) -> Heat {
        let rate = events as f64 / self.started.elapsed().as_secs_f64();
        let events = events as f64;
        let used = self
            .read()
            .into_iter()
            .zip(self.before)
            .map(|(after, before)| (after - before) / events);
        let each = ["own_cpu_us", "postgres_cpu_us", "wal_bytes", "disk_bytes"]
            .into_iter()
            .zip(used);
        let others = self
            .processes
            .iter()
            .filter(|&&process| process != std::process::id());
        let peak = others
            .filter_map(|&process| resident_megabytes(process, "VmHWM"))
            .reduce(f64::max);
        each.chain([("events_per_second", rate)])
            .chain(peak.map(|peak| ("peak_mb", peak)))
            .collect()
    }
}
