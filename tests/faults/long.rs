//! The long run: rounds of every fault, and their totals.

mod checker;
mod kafka;
mod nemesis;
mod postgres;
mod replica;
mod round;
mod scene;
mod sender;
#[path = "../support/mod.rs"]
mod support;
mod watcher;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use nemesis::{Fault, Pace};
use round::{Outcome, Plan};

#[derive(Parser)]
#[command(name = "scripts/faults", about = "Injects faults into three replicas, and checks every row")]
struct Options {
    /// The first round's seed; each further round takes the next
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 20)]
    rounds: u64,
    /// The least number of faults in a round
    #[arg(long, default_value_t = 50)]
    faults: usize,
    /// The least number of events in a round
    #[arg(long, default_value_t = 250_000)]
    events: u64,
    /// Events a second
    #[arg(long, default_value_t = 1500)]
    rate: u64,
    /// Only these kinds of fault
    #[arg(long, value_delimiter = ',', value_parser = nemesis::named)]
    only: Vec<&'static Fault>,
    /// Keeps each round's result in this folder, and skips the rounds that have one there
    #[arg(long)]
    resume: Option<PathBuf>,
    /// The binary to test
    #[arg(long, default_value = env!("CARGO_BIN_EXE_counterfoil"))]
    binary: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let (options, mut outcomes) = (Options::parse(), Vec::new());
    for seed in options.seed..options.seed + options.rounds {
        let file = options.resume.as_ref().map(|folder| folder.join(format!("{seed}.json")));
        let kept = file.as_ref().and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        let outcome: Outcome = kept.unwrap_or_else(|| plan(&options, seed).run());
        if !outcome.violations.is_empty() {
            return ExitCode::FAILURE;
        }
        if let Some(file) = file {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, serde_json::to_vec(&outcome).unwrap()).unwrap();
        }
        let (earlier, later) = outcome.resident_mib.split_at(outcome.resident_mib.len() / 2);
        let [earlier, later] = [earlier, later].map(|half| half.iter().max().copied().unwrap_or_default());
        println!(
            "seed {seed}: {} faults and {} events in {} s; the oldest replica held up to {earlier} MiB, then {later} MiB",
            outcome.injected.len(),
            outcome.events,
            outcome.seconds
        );
        outcomes.push(outcome);
    }
    print_totals(&outcomes);
    ExitCode::SUCCESS
}

fn plan(options: &Options, seed: u64) -> Plan {
    // Two rounds in a row share the slow faults, which keeps each to a few minutes.
    let dealt = (seed..).zip(nemesis::ALL).filter(|(turn, fault)| fault.pace == Pace::Quick || turn.is_multiple_of(2));
    let faults = if options.only.is_empty() { dealt.map(|(_, fault)| fault).collect() } else { options.only.clone() };
    Plan {
        seed,
        binary: options.binary.clone(),
        has_own_servers: faults.iter().any(|fault| fault.needs_own_servers),
        faults,
        least_faults: options.faults,
        least_events: options.events,
        events_per_second: options.rate,
        planted: None,
    }
}

fn print_totals(outcomes: &[Outcome]) {
    let mut kinds: BTreeMap<&str, (usize, Vec<f64>)> = BTreeMap::new();
    for injected in outcomes.iter().flat_map(|outcome| &outcome.injected) {
        let (count, recoveries) = kinds.entry(&injected.fault).or_default();
        *count += 1;
        recoveries.extend(injected.recovery_seconds);
    }
    println!("\n| Fault | Injected | Recovery, median | Longest |\n|---|---|---|---|");
    for Fault { name, .. } in nemesis::ALL {
        let Some((count, recoveries)) = kinds.get_mut(name) else { continue };
        recoveries.sort_by(f64::total_cmp);
        let (median, longest) = (recoveries[recoveries.len() / 2], recoveries[recoveries.len() - 1]);
        println!("| `{name}` | {count} | {median:.1} s | {longest:.1} s |");
    }
    let total = |part: fn(&Outcome) -> u64| outcomes.iter().map(part).sum::<u64>();
    println!(
        "\n{} faults over {} events, and {} looks at the offsets meanwhile: every promise held.",
        total(|outcome| outcome.injected.len() as u64),
        total(|outcome| outcome.events),
        total(|outcome| outcome.looks)
    );
}
