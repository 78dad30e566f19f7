//! Drains a real topic into a real table with Counterfoil and with the usual hand-written loop,
//! in turn, and checks every final row. `scripts/bench` starts the servers and runs it.

mod contenders;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workload;

use clap::Parser;
use contenders::Heat;
use support::database::Database;
use workload::Workload;

#[derive(Parser)]
struct Arguments {
    /// Events for Counterfoil
    #[arg(long, default_value_t = 1_000_000)]
    events: usize,
    /// Events for the loop, which would take minutes over as many
    #[arg(long, default_value_t = 50_000)]
    loop_events: usize,
    #[arg(long, default_value_t = 100_000)]
    keys: usize,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The producer's codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, default_value = "none")]
    compression: String,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

type Contender = fn(&Workload, &Database) -> Heat;

fn main() {
    let arguments = Arguments::parse();
    let fill = |events| Workload::fill(events, arguments.keys, &arguments.compression);
    let mut entries = [
        ("counterfoil", contenders::counterfoil as Contender, fill(arguments.events), Vec::new()),
        ("loop", contenders::one_transaction_an_event, fill(arguments.loop_events), Vec::new()),
    ];
    for _ in 0..arguments.rounds.max(1) {
        for (name, contender, workload, heats) in &mut entries {
            let database = workload::database();
            heats.push(contender(workload, &database));
            assert_eq!(workload.wrong_rows(&database), 0, "{name} left wrong rows");
        }
    }

    println!("{:12} {:>9} {:>6} {:>10} {:>20} {:>8}", "", "events", "bytes", "events/s", "range", "peak MB");
    let [ours, theirs] = entries.map(|(name, _, workload, heats)| {
        let mut rates: Vec<f64> = heats.iter().map(|heat| workload.events as f64 / heat.took.as_secs_f64()).collect();
        rates.sort_by(f64::total_cmp);
        let (median, range) = (rates[rates.len() / 2], format!("{:.0} to {:.0}", rates[0], rates[rates.len() - 1]));
        let peak = heats
            .iter()
            .filter_map(|heat| heat.peak_bytes)
            .max()
            .map_or("-".into(), |bytes| (bytes / 1_000_000).to_string());
        println!(
            "{name:12} {:9} {:6} {median:10.0} {range:>20} {peak:>8}",
            workload.events,
            workload.bytes / workload.events
        );
        median
    });
    println!("Counterfoil is {:.1} times as fast as the loop. Every final row is right.", ours / theirs);
}
