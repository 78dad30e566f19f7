//! The run's figures as Markdown tables.

use std::collections::BTreeSet;

use crate::orders::shapes::{SHAPES, Shape};
use crate::results::{Entry, Heat, OURS, RATE, Results, UNFINISHED, rounded};

const COLUMNS: [(&str, &str); 6] = [
    ("own_cpu_us", "Own CPU, µs"),
    ("postgres_cpu_us", "Postgres CPU, µs"),
    ("peak_mb", "Peak MB"),
    ("wal_bytes", "WAL, bytes"),
    ("disk_bytes", "Disk, bytes"),
    ("wrong_rows", "Wrong rows"),
];

/// `None` if there are no rows.
pub fn markdown(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Option<String> {
    let rows: String = rows
        .into_iter()
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect();
    let rule = "---|".repeat(titles.len());
    (!rows.is_empty()).then(|| format!("| {} |\n|{rule}\n{rows}", titles.join(" | ")))
}

fn cell(figure: Option<f64>) -> String {
    figure.map_or("-".to_owned(), rounded)
}

/// How near each shape is to what Postgres can do.
pub fn shapes(results: &Results) -> Option<String> {
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let row = |shape: &Shape| {
        let ours = results.find(shape.name, OURS)?;
        let floor = |name| results.find(shape.name, "floor")?.figure(name);
        let rate = ours.figure(RATE)?;
        let postgres_cpu = ours.figure("postgres_cpu_us");
        let allowed = postgres_cpu
            .filter(|micros| *micros > 0.0)
            .map(|micros| cores * 1e6 / micros);
        Some(vec![
            format!("`{}`", shape.name),
            rounded(rate),
            cell(ours.figure("own_cpu_us")),
            cell(postgres_cpu),
            cell(ours.figure("peak_mb")),
            cell(allowed),
            cell(floor(RATE)),
            cell(floor("postgres_cpu_us")),
            cell(floor(RATE).map(|floor| rate / floor)),
        ])
    };
    let titles = [
        "Shape",
        "Events a second",
        "Own CPU, µs",
        "Postgres CPU, µs",
        "Peak MB",
        "Rate if Postgres had every core",
        "The floor's rate",
        "The floor's Postgres CPU, µs",
        "Against the floor",
    ];
    markdown(&titles, SHAPES.iter().filter_map(row))
}

pub fn rates(results: &Results) -> Option<String> {
    let row = |entry: &Entry| {
        let rate = if entry.is_unfinished() {
            "did not finish".to_owned()
        } else {
            let [least, median, most] = entry.spread(RATE)?.map(rounded);
            format!("{median} ({least} to {most})")
        };
        let mut cells = vec![entry.workload.clone(), entry.contender.clone(), rate];
        cells.extend(COLUMNS.map(|(name, _)| cell(entry.figure(name))));
        Some(cells)
    };
    let mut titles = vec!["Workload", "Contender", "Events a second (range)"];
    titles.extend(COLUMNS.map(|(_, title)| title));
    markdown(&titles, results.0.iter().filter_map(row))
}

pub fn other_figures(results: &Results) -> Option<String> {
    let is_shown_elsewhere = |name: &str| {
        [RATE, UNFINISHED, "ledger_bytes"].contains(&name)
            || COLUMNS.iter().any(|column| column.0 == name)
    };
    let row = |entry: &Entry| {
        let names: BTreeSet<&str> = entry.heats.iter().flat_map(Heat::keys).copied().collect();
        let figures: Vec<String> = names
            .into_iter()
            .filter(|name| !is_shown_elsewhere(name))
            .map(|name| format!("{name} {}", cell(entry.figure(name))))
            .collect();
        (!figures.is_empty()).then(|| {
            vec![
                entry.workload.clone(),
                entry.contender.clone(),
                figures.join(", "),
            ]
        })
    };
    markdown(
        &["Workload", "Contender", "Other figures"],
        results.0.iter().filter_map(row),
    )
}
