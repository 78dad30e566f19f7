//! What Counterfoil aims for, judged within one run.

use std::ops::{Bound, RangeBounds};

use crate::results::{RATE, Results, rounded};

const FORMATS: [&str; 6] = [
    "cloudevents",
    "debezium",
    "debezium-mirror",
    "avro",
    "protobuf",
    "json-schema",
];
const OURS: &str = "counterfoil";

/// A row for each target whose figures the run has.
pub fn table(results: &Results) -> String {
    let ours = |workload, name| results.find(workload, OURS)?.figure(name);
    let against = |workload, rival, name| {
        Some(ours(workload, name)? / results.find(workload, rival)?.figure(name)?)
    };
    let beside = |workload, control| Some(ours(workload, RATE)? / ours(control, RATE)?);
    let growth = ours("csv-sizes", "large_file_mb")
        .zip(ours("csv-sizes", "small_file_mb"))
        .map(|(large, small)| large / small);
    let peaks = results
        .0
        .iter()
        .filter(|entry| entry.contender == OURS)
        .filter_map(|entry| entry.figure("peak_mb"));
    [
        row(
            "Upserts, against `sink`",
            against("upserts", "sink", RATE),
            0.6..,
        ),
        row(
            "Upserts, against `bold`",
            against("upserts", "bold", RATE),
            0.9..,
        ),
        row(
            "Upserts, against the floor",
            against("upserts", "floor", RATE),
            0.7..,
        ),
        row(
            "Repeats and shuffling, against `inbox`",
            against("shuffled", "inbox", RATE),
            1.0..,
        ),
        row(
            "A full replay, against `inbox`",
            against("replay", "inbox", RATE),
            1.0..,
        ),
        row(
            "Increments with `sql`, against `loop`",
            against("increments", "loop", RATE),
            6.0..,
        ),
        row(
            "0.1% poison, against none",
            beside("poison-0.1", "poison-0"),
            0.4..,
        ),
        row(
            "2 ms to the database, against none",
            beside("delay", "upserts"),
            0.7..,
        ),
        row(
            "TLS to Kafka and Postgres, against none",
            beside("tls", "tls-off"),
            0.8..,
        ),
        row(
            "Own CPU, against that of `sink`",
            against("upserts", "sink", "own_cpu_us"),
            ..1.0,
        ),
        row(
            "Ten times the receipts stored",
            beside("stored-10x", "stored-1x"),
            0.7..,
        ),
        row(
            "While pruning, against not",
            beside("pruning", "stored-1x"),
            0.8..,
        ),
        row(
            "Latency at p99, against `loop`",
            against("latency", "loop", "p99_ms"),
            ..2.0,
        ),
        row(
            "The relay, against upserts",
            beside("relay", "upserts"),
            0.33..,
        ),
        row(
            "Milliseconds for an idle relay to send, at worst",
            ours("relay", "idle_worst_ms"),
            ..100.0,
        ),
        row(
            "CSV, against a topic of one partition",
            beside("csv", "1-partition"),
            1.0..,
        ),
        row(
            "CSV, against a topic of twelve",
            beside("csv", "upserts"),
            1.0..,
        ),
        row("Memory for a CSV ten times the size", growth, ..1.1),
        row(
            "Webhooks, against a commit for each",
            against("webhooks", "each", RATE),
            3.0..,
        ),
        row("Resident MB when idle", ours("latency", "idle_mb"), ..30.0),
        row(
            "Resident MB at most, in any workload",
            peaks.reduce(f64::max),
            ..128.0,
        ),
        row(
            "Bytes of ledger an event",
            ours("upserts", "ledger_bytes"),
            ..130.0,
        ),
        row(
            "Seconds for `explain`, on the larger ledger",
            ours("stored-10x", "explain_seconds"),
            ..1.0,
        ),
        row(
            "Seconds for `status`, on the larger ledger",
            ours("stored-10x", "status_seconds"),
            ..1.0,
        ),
    ]
    .into_iter()
    .chain(FORMATS.map(|format| {
        row(
            &format!("`{format}`, against `json`"),
            beside(format, "json"),
            0.7..,
        )
    }))
    .flatten()
    .fold(
        "| Measure | Result | Target | |\n|---|---|---|---|\n".to_owned(),
        |table, row| table + &row,
    )
}

fn row(measure: &str, result: Option<f64>, target: impl RangeBounds<f64>) -> Option<String> {
    let (result, wanted) = match (target.start_bound(), target.end_bound()) {
        (Bound::Included(least), _) => (result?, format!("at least {least}")),
        (_, Bound::Excluded(most)) => (result?, format!("under {most}")),
        _ => unreachable!("a target has one bound"),
    };
    let shown = if result < 10.0 {
        format!("{result:.2}")
    } else {
        rounded(result)
    };
    Some(format!(
        "| {measure} | {shown} | {wanted} | {} |\n",
        if target.contains(&result) {
            "met"
        } else {
            "**missed**"
        }
    ))
}
