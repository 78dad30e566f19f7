//! The figures of every heat.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// Figures by name. Those of CPU and bytes are for one event.
pub type Heat = BTreeMap<&'static str, f64>;

/// The contender that the others are compared with.
pub const OURS: &str = "counterfoil";
pub const RATE: &str = "events_per_second";
pub const UNFINISHED: &str = "unfinished";

#[derive(Default)]
pub struct Results(pub Vec<Entry>);

pub struct Entry {
    pub workload: String,
    pub contender: String,
    pub heats: Vec<Heat>,
}

/// A heat that passed its deadline.
pub fn unfinished() -> Heat {
    Heat::from([(UNFINISHED, 1.0)])
}

/// Three digits that matter, with commas between thousands.
pub fn rounded(figure: f64) -> String {
    let unit = 10f64.powi(figure.abs().max(1.0).log10() as i32 - 2);
    match (figure / unit).round() * unit {
        0.0 => "0".into(),
        small if small < 1.0 => format!("{small:.2}"),
        small if small < 10.0 => format!("{small:.1}"),
        large if large < 1000.0 => format!("{large:.0}"),
        large if large < 1e6 => format!("{},{:03}", large as u64 / 1000, large as u64 % 1000),
        huge => format!(
            "{},{:03},000",
            huge as u64 / 1_000_000,
            huge as u64 / 1000 % 1000
        ),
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

    pub fn is_unfinished(&self) -> bool {
        self.figure(UNFINISHED).is_some()
    }

    fn fault(&self) -> Option<String> {
        let fault = match self.figure("wrong_rows") {
            Some(rows) if rows > 0.0 => format!("left {rows} wrong rows"),
            _ if self.is_unfinished() => "passed its deadline".to_owned(),
            Some(_) => return None,
            None => "was not checked".to_owned(),
        };
        Some(format!("{} {fault} in {}", self.contender, self.workload))
    }
}

impl Results {
    pub fn add(&mut self, workload: &str, contender: &str, heat: Heat) {
        match self
            .0
            .iter_mut()
            .find(|entry| (&*entry.workload, &*entry.contender) == (workload, contender))
        {
            Some(entry) => entry.heats.push(heat),
            None => self.0.push(Entry {
                workload: workload.to_owned(),
                contender: contender.to_owned(),
                heats: vec![heat],
            }),
        }
    }

    pub fn find(&self, workload: &str, contender: &str) -> Option<&Entry> {
        self.0
            .iter()
            .find(|entry| (&*entry.workload, &*entry.contender) == (workload, contender))
    }

    pub fn to_json(&self) -> Value {
        let entry = |entry: &Entry| json!({ "workload": entry.workload, "contender": entry.contender, "heats": entry.heats });
        self.0.iter().map(entry).collect()
    }

    /// A rival may be wrong: that is a finding, and not a fault of the run.
    pub fn faults(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|entry| [OURS, "floor"].contains(&&*entry.contender))
            .filter_map(Entry::fault)
            .collect()
    }
}
