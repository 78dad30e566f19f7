//! The long run: rounds of every fault, and their totals.

mod checker;
mod edges;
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
use std::sync::Mutex;

use clap::{Parser, ValueEnum};

use nemesis::{Fault, Needs, Pace};
use round::{Outcome, Plan};

#[derive(Parser)]
#[command(
    name = "scripts/faults",
    about = "Injects faults into three replicas, and checks every row"
)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    /// The rounds to run for each seed
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "database,cluster,edges,folding,jobs"
    )]
    rounds: Vec<Round>,
    /// Instead, one round for each seed with only these faults
    #[arg(long, value_delimiter = ',', value_parser = nemesis::named)]
    only: Vec<&'static Fault>,
    /// Keeps each round's result in this folder, and skips the rounds that have one there
    #[arg(long)]
    resume: Option<PathBuf>,
    /// Rounds at once. Each keeps two cores busy
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// The binary to test
    #[arg(long, default_value = env!("CARGO_BIN_EXE_counterfoil"))]
    binary: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each takes a few minutes.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum Round {
    /// Most of the events, and every fault that one broker allows
    Database,
    /// Three brokers and their faults
    Cluster,
    /// Webhooks, files and the relay as well, under the quick faults and crashes
    Edges,
    /// A pipeline of upserts alone, whose large batches drop their bytes, under the quick faults
    Folding,
    /// A backfill and a rebuild, among the quick faults
    Jobs,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let rounds = if options.only.is_empty() {
        &options.rounds[..]
    } else {
        &options.rounds[..1]
    };
    let seeds = options.seed..options.seed + options.seeds;
    let due = Mutex::new(seeds.flat_map(|seed| rounds.iter().map(move |&round| (seed, round))));
    let next = || due.lock().unwrap().next();
    let work = || {
        std::iter::from_fn(next)
            .map(|(seed, round)| run(&options, seed, round))
            .collect::<Vec<_>>()
    };
    let outcomes: Option<Vec<Outcome>> = std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..options.jobs.max(1))
            .map(|_| scope.spawn(work))
            .collect();
        jobs.into_iter()
            .flat_map(|job| job.join().unwrap())
            .collect()
    });
    let Some(outcomes) = outcomes else {
        return ExitCode::FAILURE;
    };
    print_totals(&outcomes);
    ExitCode::SUCCESS
}

/// `None` if the round fails, which has then printed its history.
fn run(options: &Options, seed: u64, round: Round) -> Option<Outcome> {
    let name = format!("{round:?}-{seed}").to_lowercase();
    let file = options
        .resume
        .as_ref()
        .map(|folder| folder.join(format!("{name}.json")));
    let kept = file
        .as_ref()
        .and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
    let outcome =
        kept.or_else(|| std::panic::catch_unwind(|| plan(options, seed, round).run()).ok());
    let Some(outcome) = outcome.filter(|outcome: &Outcome| outcome.violations.is_empty()) else {
        println!("{name}: FAILED");
        return None;
    };
    if let Some(file) = file {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, serde_json::to_vec(&outcome).unwrap()).unwrap();
    }
    let (earlier, later) = outcome
        .resident_mib
        .split_at(outcome.resident_mib.len() / 2);
    let [earlier, later] =
        [earlier, later].map(|half| half.iter().max().copied().unwrap_or_default());
    println!(
        "{name}: {} faults and {} events in {} s; the oldest replica held up to {earlier} MiB, then {later} MiB",
        outcome.injected.len(),
        outcome.events,
        outcome.seconds
    );
    Some(outcome)
}

fn plan(options: &Options, seed: u64, round: Round) -> Plan {
    let those = |is_wanted: fn(&&Fault) -> bool| nemesis::ALL.iter().filter(is_wanted).collect();
    let (faults, least_faults, least_events) = match round {
        _ if !options.only.is_empty() => (options.only.clone(), 0, 0),
        Round::Database => (
            those(|fault| matches!(fault.needs, Needs::Nothing | Needs::OwnPostgres)),
            91,
            500_000,
        ),
        // Only here can the newer group protocol have a short session, so replicas fail here too.
        Round::Cluster => (
            those(|fault| {
                fault.needs == Needs::OwnCluster || ["kill", "freeze"].contains(&fault.name)
            }),
            0,
            0,
        ),
        Round::Edges => (
            those(|fault| {
                fault.pace == Pace::Quick
                    || [
                        "postgres_kill",
                        "freeze_in_transaction",
                        "wrong_clock",
                        "changed_file",
                    ]
                    .contains(&fault.name)
            }),
            30,
            0,
        ),
        Round::Jobs => (
            those(|fault| fault.needs == Needs::WholeHistory || fault.pace == Pace::Quick),
            20,
            50_000,
        ),
        Round::Folding => (
            those(|fault| fault.needs == Needs::FoldingPipeline || fault.pace == Pace::Quick),
            30,
            0,
        ),
    };
    let has_edges = matches!(round, Round::Edges);
    Plan {
        seed,
        binary: options.binary.clone(),
        faults,
        least_faults,
        least_events,
        block: 10_000,
        has_edges,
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
    println!("\n| Fault | Injected | Shortest | Median | Longest |\n|---|---|---|---|---|");
    for Fault { name, .. } in nemesis::ALL {
        let Some((count, recoveries)) = kinds.get_mut(name) else {
            continue;
        };
        recoveries.sort_by(f64::total_cmp);
        let [shortest, median, longest] =
            [0, recoveries.len() / 2, recoveries.len() - 1].map(|at| recoveries[at]);
        println!("| `{name}` | {count} | {shortest:.1} s | {median:.1} s | {longest:.1} s |");
    }
    let total = |part: fn(&Outcome) -> u64| outcomes.iter().map(part).sum::<u64>();
    println!(
        "\n{} faults over {} events, and {} looks at the offsets meanwhile: every promise held.",
        total(|outcome| outcome.injected.len() as u64),
        total(|outcome| outcome.events),
        total(|outcome| outcome.looks)
    );
}
