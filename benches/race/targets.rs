//! What Counterfoil aims for, judged within one run. A target is shown if the run has its figures.

use std::fmt;

use self::Target::{AtLeast, AtMost};
use crate::balance::replicas;
use crate::options::Options;
use crate::orders::lopsided::{LOADS, Load, SCALES, Skew};
use crate::orders::shapes::{INSERTS, PLAIN, SHAPES};
use crate::orders::{console, entities, jobs, waiting};
use crate::results::{OURS, RATE, Results, rounded};
use crate::tables::markdown;
use crate::workloads;

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Stands for a figure of a heat that passed its deadline. No ratio with it meets any target.
const NO_RESULT: f64 = f64::NAN;

impl Target {
    fn is_met_by(self, result: f64) -> bool {
        match self {
            AtLeast(least) => result >= least,
            AtMost(most) => result <= most,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            AtLeast(least) => write!(formatter, "at least {least}"),
            AtMost(most) => write!(formatter, "at most {most}"),
        }
    }
}

pub fn main_table(results: &Results) -> Option<String> {
    let ours = |workload, name| figure(results, workload, OURS, name);
    let against =
        |rival, name| Some(ours("upserts", name)? / figure(results, "upserts", rival, name)?);
    let peak = SHAPES
        .iter()
        .filter_map(|shape| results.find(shape.name, OURS)?.figure("peak_mb"))
        .reduce(f64::max);

    let mut rows = Vec::new();
    let mut add = |measure: &str, result, target| rows.extend(row(measure, &[result], target));
    add(
        "Upserts, against Debezium's JDBC sink",
        against("debezium", RATE),
        AtLeast(2.0),
    );
    add(
        "Own CPU, against that of `sink`",
        against("sink", "own_cpu_us"),
        AtMost(0.6),
    );
    for shape in SHAPES {
        if let Some(least) = shape.target {
            let measure = format!("`{}`, against `{PLAIN}`", shape.name);
            add(
                &measure,
                rate_ratio(results, shape.name, PLAIN),
                AtLeast(least),
            );
        }
    }
    let copies = figure(results, INSERTS, "floor", RATE);
    add(
        "`insert`, against a bare COPY with the same receipts",
        ours(INSERTS, RATE)
            .zip(copies)
            .map(|(ours, copies)| ours / copies),
        AtLeast(0.7),
    );
    add(
        "A Debezium mirror, against plain JSON",
        rate_ratio(results, "debezium-mirror", "json"),
        AtLeast(0.6),
    );
    for format in workloads::formats() {
        let measure = format!("`{}`, against plain JSON", format.name);
        add(
            &measure,
            rate_ratio(results, &format.name, "json"),
            AtLeast(0.7),
        );
    }
    add("Resident MB at most, on the shapes", peak, AtMost(128.0));
    add(
        "Resident MB when idle",
        ours("latency", "idle_mb"),
        AtMost(30.0),
    );
    add(
        "Milliseconds to a visible row at p99, at 1,000 events a second",
        ours("latency", "p99_ms"),
        AtMost(200.0),
    );
    add(
        "Bytes of ledger an event",
        ours("upserts", "ledger_bytes"),
        AtMost(130.0),
    );
    markdown(&["Measure", "Result", "Target", ""], rows)
}

pub fn lopsided_table(results: &Results, options: &Options) -> Option<String> {
    let sized = |measure: &str, size| {
        let events = rounded(options.scaled(size) as f64);
        format!("{measure} ({events} events)")
    };
    let load_row = |load: &Load| {
        let rates = SCALES
            .map(|scale| rate_ratio(results, &load.workload(scale), &load.even_workload(scale)));
        let times = rates.map(|ratio| ratio.map(f64::recip));
        let (comparison, ratios, target) = match load.skew {
            Skew::HotKey => ("time against many keys", times, AtMost(2.0)),
            Skew::Refused(_) => ("rate against none", rates, AtLeast(0.4)),
            Skew::Shuffled => ("time against in order", times, AtMost(5.0)),
        };
        let measure = format!("{}: {comparison}", load.title);
        row(&sized(&measure, load.skew.size()), &ratios, target)
    };
    let waiting_row = |measure, name, target| {
        let figures = SCALES.map(|scale| figure(results, &waiting::workload(scale), OURS, name));
        row(&sized(measure, waiting::SIZE), &figures, target)
    };
    let waiting_rows = [
        waiting_row(
            "Seconds until a cured event applies, while others wait",
            waiting::NEW_CURE,
            AtMost(2.0),
        ),
        waiting_row(
            "The same, for one that has waited as long as they",
            waiting::OLD_CURE,
            AtMost(2.0),
        ),
        waiting_row(
            "Cores that they use meanwhile, with Postgres's",
            waiting::CORES,
            AtMost(0.05),
        ),
    ];
    let rows = LOADS.iter().map(load_row).chain(waiting_rows).flatten();
    markdown(
        &[
            "Lopsided load",
            "Result",
            "At ten times the size",
            "Target",
            "",
        ],
        rows,
    )
}

pub fn entities_table(results: &Results, options: &Options) -> Option<String> {
    let count = |size| rounded(options.scaled(size) as f64);
    let rate = |workload, control| rate_ratio(results, workload, control);
    let peak = |workload| figure(results, workload, OURS, "peak_mb");
    let crowd = count(entities::CROWD);
    let rows = [
        (
            "`entity`, against none".to_owned(),
            rate("entity", "no-entity"),
            AtLeast(0.75),
        ),
        (
            "`order: sequence` on an ordered stream, against none".to_owned(),
            rate("sequence", "no-entity"),
            AtLeast(0.6),
        ),
        (
            "The same on a shuffled stream".to_owned(),
            rate("sequence-shuffled", "no-entity-shuffled"),
            AtLeast(0.15),
        ),
        (
            format!("Rate beside {crowd} held events, against none"),
            rate("held-crowd", "sequence"),
            AtLeast(0.9),
        ),
        (
            "Peak memory, the same".to_owned(),
            peak("held-crowd")
                .zip(peak("sequence"))
                .map(|(with, without)| with / without),
            AtMost(1.25),
        ),
        (
            format!(
                "Rate of releasing one entity's {} events, against a tenth as many",
                count(10 * entities::RELEASED)
            ),
            rate("release-10x", "release-1x"),
            AtLeast(0.8),
        ),
        (
            format!(
                "Seconds for a timeline, on {} receipts",
                count(entities::RECEIPTS)
            ),
            figure(results, "timeline", OURS, entities::TIMELINE_SECONDS),
            AtMost(1.0),
        ),
    ];
    let rows = rows
        .into_iter()
        .filter_map(|(measure, result, target)| row(&measure, &[result], target));
    markdown(&["Entities", "Result", "Target", ""], rows)
}

pub fn jobs_table(results: &Results, options: &Options) -> Option<String> {
    let of =
        |job: &str, scale: usize, name| figure(results, &format!("{job}-{scale}x"), OURS, name);
    let events = rounded(options.scaled(jobs::EVENTS) as f64);
    let mut rows = Vec::new();
    for job in ["backfill", "rebuild"] {
        let rates = SCALES.map(|scale| Some(of(job, scale, RATE)? / of("live", scale, RATE)?));
        let growth = of(job, 10, "peak_mb").zip(of(job, 1, "peak_mb"));
        let growth = growth.map(|(large, small)| large / small);
        rows.extend([
            row(
                &format!("`{job}`: rate against the live one ({events} events)"),
                &rates,
                AtLeast(0.6),
            ),
            row(
                &format!("`{job}`: peak memory against the first size"),
                &[None, growth],
                AtMost(1.25),
            ),
        ]);
    }
    let still = SCALES.map(|scale| of("rebuild", scale, jobs::STILL_SECONDS));
    let cases = figure(results, "cases", OURS, jobs::SECONDS);
    rows.extend([
        row(
            "Seconds that the pipeline stands still at the switch",
            &still,
            AtMost(2.0),
        ),
        row(
            &format!("Seconds for {} cases of three events", jobs::CASES),
            &[cases, None],
            AtMost(10.0),
        ),
    ]);
    let header = ["Jobs", "Result", "At ten times the size", "Target", ""];
    markdown(&header, rows.into_iter().flatten())
}

pub fn console_table(results: &Results, options: &Options) -> Option<String> {
    let of = |name| figure(results, "pages", OURS, name);
    let [failures, receipts] =
        [console::FAILURES, entities::RECEIPTS].map(|size| rounded(options.scaled(size) as f64));
    let cores = std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
    let rows = [
        row(
            &format!(
                "Milliseconds for the slowest page, with {failures} failures and {receipts} receipts"
            ),
            &[of(console::SLOWEST_MS)],
            AtMost(300.0),
        ),
        row(
            "Percent of the machine that two open tabs use then, with Postgres's share",
            &[of(console::CORES).map(|used| 100.0 * used / cores)],
            AtMost(2.0),
        ),
    ];
    markdown(
        &["Console", "Result", "Target", ""],
        rows.into_iter().flatten(),
    )
}

pub fn scaling_table(results: &Results) -> Option<String> {
    let of = |workload: &str, name| figure(results, workload, OURS, name);
    let cpu = |workload: &str| Some(of(workload, "own_cpu_us")? + of(workload, "postgres_cpu_us")?);
    let wal = |workload: &str| of(workload, "wal_bytes");
    let mut rows = Vec::new();
    for count in &replicas::COUNTS[1..] {
        let workload = format!("replicas-{count}");
        let growth =
            |cost: &dyn Fn(&str) -> Option<f64>| Some(cost(&workload)? / cost("replicas-1")?);
        rows.extend([
            row(
                &format!("CPU an event with {count} replicas, against one"),
                &[growth(&cpu)],
                AtMost(1.2),
            ),
            row(
                &format!("WAL an event with {count} replicas, against one"),
                &[growth(&wal)],
                AtMost(1.2),
            ),
        ]);
    }
    let stalls = of("joining", replicas::STALL_KEPT).zip(of("joining", replicas::STALL_BEFORE));
    let cores =
        of("costly-table", replicas::CORES_EACH).zip(of("replicas-1", replicas::CORES_EACH));
    rows.extend([
        row(
            "Longest gap in a partition that stays as a replica joins, against before",
            &[stalls.map(|(during, before)| during / before)],
            AtMost(2.0),
        ),
        row(
            "A replica's CPU where Postgres is the limit, against where it is not",
            &[cores.map(|(bound, free)| bound / free)],
            AtMost(0.5),
        ),
    ]);
    markdown(
        &["Scaling out", "Result", "Target", ""],
        rows.into_iter().flatten(),
    )
}

fn figure(results: &Results, workload: &str, contender: &str, name: &str) -> Option<f64> {
    let entry = results.find(workload, contender)?;
    if entry.is_unfinished() {
        return Some(NO_RESULT);
    }
    entry.figure(name)
}

fn rate_ratio(results: &Results, workload: &str, control: &str) -> Option<f64> {
    Some(figure(results, workload, OURS, RATE)? / figure(results, control, OURS, RATE)?)
}

/// The target is met if every result that the run has meets it.
fn row(measure: &str, results: &[Option<f64>], target: Target) -> Option<Vec<String>> {
    if results.iter().all(Option::is_none) {
        return None;
    }
    let shown = |result: &Option<f64>| match *result {
        None => "-".to_owned(),
        Some(result) if result.is_nan() => "no result".to_owned(),
        Some(result) if result < 10.0 => format!("{result:.2}"),
        Some(result) => rounded(result),
    };
    let is_met = results
        .iter()
        .flatten()
        .all(|result| target.is_met_by(*result));
    let verdict = if is_met { "met" } else { "**missed**" };
    let mut cells = vec![measure.to_owned()];
    cells.extend(results.iter().map(shown));
    cells.extend([target.to_string(), verdict.to_owned()]);
    Some(cells)
}
