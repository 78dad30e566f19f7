//! The figures of every heat, as Markdown tables and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

/// Figures by name. Those of CPU and bytes are for one event.
pub type Heat = BTreeMap<&'static str, f64>;

pub const RATE: &str = "events_per_second";
const COLUMNS: [(&str, &str); 6] = [
    ("own_cpu_us", "Own CPU, µs"),
    ("postgres_cpu_us", "Postgres CPU, µs"),
    ("peak_mb", "Peak MB"),
    ("wal_bytes", "WAL, bytes"),
    ("disk_bytes", "Disk, bytes"),
    ("wrong_rows", "Wrong rows"),
];

#[derive(Default)]
pub struct Results(pub Vec<Entry>);

pub struct Entry {
    pub workload: &'static str,
    pub contender: String,
    heats: Vec<Heat>,
}

/// Three digits that matter, with commas between thousands.
pub fn rounded(figure: f64) -> String {
    let unit = 10f64.powi(figure.abs().max(1.0).log10() as i32 - 2);
    match (figure / unit).round() * unit {
        0.0 => "0".into(),
        small if small < 1.0 => format!("{small:.2}"),
        small if small < 10.0 => format!("{small:.1}"),
        large if large < 1000.0 => format!("{large:.0}"),
        large => format!("{},{:03}", large as u64 / 1000, large as u64 % 1000),
    }
}

impl Entry {
    /// The least, the median and the greatest.
    pub fn spread(&self, name: &str) -> Option<[f64; 3]> {
        let mut figures: Vec<f64> = self
            .heats
            .iter()
            .filter_map(|heat| heat.get(name).copied())
            .collect();
        figures.sort_by(f64::total_cmp);
        let last = figures.len().checked_sub(1)?;
        Some([
            figures[0],
            (figures[last / 2] + figures[last.div_ceil(2)]) / 2.0,
            figures[last],
        ])
    }

    /// The median; but of memory and wrong rows, the worst.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.spread(name).map(|[_, median, most]| {
            if name.ends_with("_mb") || name == "wrong_rows" {
                most
            } else {
                median
            }
        })
    }

    fn row(&self) -> Option<String> {
        let [least, median, most] = self.spread(RATE)?.map(rounded);
        let cells = COLUMNS.map(|(name, _)| self.figure(name).map_or("-".into(), rounded));
        Some(format!(
            "| {} | {} | {median} ({least} to {most}) | {} |\n",
            self.workload,
            self.contender,
            cells.join(" | ")
        ))
    }

    fn other_figures(&self) -> Option<String> {
        let is_in_row = |name: &&str| {
            *name == RATE
                || *name == "ledger_bytes"
                || COLUMNS.iter().any(|column| column.0 == *name)
        };
        let names: BTreeSet<&str> = self
            .heats
            .iter()
            .flat_map(Heat::keys)
            .copied()
            .filter(|name| !is_in_row(name))
            .collect();
        let figures: Vec<String> = names
            .iter()
            .filter_map(|name| Some(format!("{name} {}", rounded(self.figure(name)?))))
            .collect();
        (!figures.is_empty()).then(|| {
            format!(
                "| {} | {} | {} |\n",
                self.workload,
                self.contender,
                figures.join(", ")
            )
        })
    }
}

impl Results {
    pub fn add(&mut self, workload: &'static str, contender: &str, heat: Heat) {
        match self
            .0
            .iter_mut()
            .find(|entry| (entry.workload, &*entry.contender) == (workload, contender))
        {
            Some(entry) => entry.heats.push(heat),
            None => self.0.push(Entry {
                workload,
                contender: contender.to_owned(),
                heats: vec![heat],
            }),
        }
    }

    pub fn find(&self, workload: &str, contender: &str) -> Option<&Entry> {
        self.0
            .iter()
            .find(|entry| (entry.workload, &*entry.contender) == (workload, contender))
    }

    pub fn tables(&self) -> String {
        format!(
            "| Workload | Contender | Events a second (range) | {} |\n|{}\n{}\n| Workload | Contender | Other figures |\n|---|---|---|\n{}\n",
            COLUMNS.map(|(_, title)| title).join(" | "),
            "---|".repeat(3 + COLUMNS.len()),
            self.0.iter().filter_map(Entry::row).collect::<String>(),
            self.0
                .iter()
                .filter_map(Entry::other_figures)
                .collect::<String>(),
        )
    }

    pub fn to_json(&self) -> Value {
        let entry = |entry: &Entry| json!({ "workload": entry.workload, "contender": entry.contender, "heats": entry.heats });
        self.0.iter().map(entry).collect()
    }

    /// Only `sink` and guests may be wrong: that is a finding, and not a fault of the run.
    pub fn assert_ledgers_were_right(&self) {
        for entry in self.0.iter().filter(|entry| {
            ["counterfoil", "floor", "bold", "inbox", "loop"].contains(&&*entry.contender)
        }) {
            assert_eq!(
                entry.figure("wrong_rows"),
                Some(0.0),
                "{} in {}",
                entry.contender,
                entry.workload
            );
        }
    }
}
