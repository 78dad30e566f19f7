//! Times Counterfoil and its rivals in turn, on one broker and one database, and checks every final
//! row. `scripts/bench` starts the servers and runs it.

mod balance;
mod chart;
mod contenders;
mod course;
mod floor;
mod meters;
mod options;
mod orders;
mod results;
mod running;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tables;
mod targets;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use self::contenders::Contender;
use self::options::Options;
use self::results::{Entry, Results};
use self::workloads::Workload;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Only these workloads or groups, each with the workload that it is compared with. The groups
    /// rivals, shapes, basics, entities, jobs, console and lopsided (hot, refused, late-parents and waiting) run by default.
    /// The others are formats, scaling, extras and all
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME", value_parser = workloads::parse_name)]
    workload: Vec<String>,
    /// Only these contenders: counterfoil, floor, sink, debezium, or one that you enter
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<String>,
    /// Enter a command wherever `sink` runs. It must keep the table `balance` up to date, and gets
    /// RACE_BROKERS, RACE_TOPIC, RACE_DATABASE_URL, RACE_JDBC_URL and RACE_FOLDER
    #[arg(long, value_name = "NAME=COMMAND", value_parser = Contender::parse)]
    contender: Vec<Contender>,
    /// Where to write results.json and chart.svg
    #[arg(long, default_value = "target/race", value_name = "FOLDER")]
    out: PathBuf,
    /// A few events through a few workloads, to show that the benchmark works. Debezium's sink runs
    /// only if --only names it
    #[arg(long)]
    tiny: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn workloads(&self) -> Vec<Workload> {
        let names: Vec<&str> = self.workload.iter().map(String::as_str).collect();
        match names[..] {
            [] if self.tiny => workloads::chosen(&workloads::TINY),
            [] => workloads::chosen(&workloads::DEFAULT),
            _ => workloads::chosen(&names),
        }
    }

    fn entrants(&self, workload: &Workload, round: usize) -> Vec<Contender> {
        let mut entrants: Vec<_> = workload
            .entrants
            .iter()
            .copied()
            .map(Contender::named)
            .collect();
        if workload.entrants.contains(&"sink") {
            entrants.extend_from_slice(&self.contender);
        }
        if !self.only.is_empty() {
            entrants.retain(|contender| self.only.contains(&contender.name));
        } else if self.tiny {
            entrants.retain(|contender| contender.name != "debezium");
        }
        // No one always follows the same rival, or always goes first.
        let turn = round % entrants.len().max(1);
        entrants.rotate_left(turn);
        entrants
    }
}

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if arguments.tiny {
        arguments.options.events = 3000;
        arguments.options.keys = 300;
        arguments.options.rounds = 1;
    }
    let results = race(&arguments);

    let tables = [
        targets::main_table(&results),
        targets::lopsided_table(&results, &arguments.options),
        targets::entities_table(&results, &arguments.options),
        targets::jobs_table(&results, &arguments.options),
        targets::console_table(&results, &arguments.options),
        targets::scaling_table(&results),
        tables::shapes(&results),
        tables::rates(&results),
        tables::other_figures(&results),
    ];
    tables
        .iter()
        .flatten()
        .for_each(|table| println!("{table}"));
    let out = &arguments.out;
    std::fs::create_dir_all(out).unwrap();
    std::fs::write(
        out.join("results.json"),
        format!("{:#}\n", results.to_json()),
    )
    .unwrap();
    std::fs::write(out.join("chart.svg"), chart::draw(&results)).unwrap();
    println!("Wrote results.json and chart.svg to {}.", out.display());

    let faults = results.faults();
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    ExitCode::from(u8::from(!faults.is_empty()))
}

fn race(arguments: &Arguments) -> Results {
    let workloads = arguments.workloads();
    let started = Instant::now();
    let mut results = Results::default();
    for round in 0..arguments.options.rounds.max(1) {
        for workload in workloads
            .iter()
            .filter(|workload| round == 0 || workload.is_repeated)
        {
            for contender in arguments.entrants(workload, round) {
                // It is a miss already, and would only use up its deadline again.
                let earlier = results.find(&workload.name, &contender.name);
                if earlier.is_some_and(Entry::is_unfinished) {
                    continue;
                }
                let heat = (workload.run)(&contender, &arguments.options);
                eprintln!(
                    "{:4} s, round {}: {} {} {heat:.2?}",
                    started.elapsed().as_secs(),
                    round + 1,
                    workload.name,
                    contender.name
                );
                results.add(&workload.name, &contender.name, heat);
            }
        }
    }
    results
}
