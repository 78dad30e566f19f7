//! Times Counterfoil and its rivals in turn, on one broker and one database, and checks every final
//! row. `scripts/bench` starts the servers and runs it.

mod chart;
mod contenders;
mod drain;
mod events;
mod files;
mod floor;
mod formats;
mod latency;
mod ledger;
mod meters;
mod options;
mod producer;
mod relay;
mod results;
mod secured;
mod shape;
#[path = "../../tests/support/mod.rs"]
mod support;
mod targets;
mod webhooks;
mod workloads;

use std::path::PathBuf;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::contenders::Contender;
use self::options::Options;
use self::results::Results;
use self::workloads::WORKLOADS;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Only these workloads
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workload: Vec<String>,
    /// Only these contenders
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<String>,
    /// Enter a command wherever `sink` runs. It must keep the table `balance` up to date, and gets
    /// RACE_BROKERS, RACE_TOPIC, RACE_DATABASE_URL, RACE_JDBC_URL and RACE_FOLDER
    #[arg(long, value_name = "NAME=COMMAND", value_parser = Contender::parse)]
    contender: Vec<Contender>,
    /// Where to write results.json and chart.svg
    #[arg(long, default_value = "target/race", value_name = "FOLDER")]
    out: PathBuf,
    /// A few events through a few workloads, to show that the benchmark works
    #[arg(long)]
    tiny: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let arguments = Arguments::parse();
    let mut options = arguments.options;
    if arguments.tiny {
        options.events = 3000;
        options.loop_events = 300;
        options.keys = 300;
        options.rounds = 1;
    }
    let is_chosen = |name: &str, chosen: &[String]| {
        chosen.is_empty() || chosen.iter().any(|wanted| wanted == name)
    };
    let workloads = WORKLOADS
        .iter()
        .filter(|workload| is_chosen(workload.name, &arguments.workload));
    let workloads = workloads.filter(|workload| {
        !arguments.tiny || workload.is_in_tiny_run || !arguments.workload.is_empty()
    });

    let mut results = Results::default();
    for round in 0..options.rounds.max(1) {
        for workload in workloads
            .clone()
            .filter(|workload| round == 0 || workload.is_repeated)
        {
            let guests = arguments
                .contender
                .iter()
                .filter(|_| workload.entrants.contains(&"sink"))
                .cloned();
            let mut entrants: Vec<_> = workload
                .entrants
                .iter()
                .map(|name| Contender::named(name))
                .chain(guests)
                .collect();
            entrants.retain(|contender| is_chosen(&contender.name, &arguments.only));
            // No one always follows the same rival, or always goes first.
            let turn = round % entrants.len().max(1);
            entrants.rotate_left(turn);
            for contender in entrants {
                let heat = (workload.run)(&workload.shape, &contender, &options);
                eprintln!(
                    "round {}: {} {} {heat:.1?}",
                    round + 1,
                    workload.name,
                    contender.name
                );
                results.add(workload.name, &contender.name, heat);
            }
        }
    }

    print!("{}{}", results.tables(), targets::table(&results));
    std::fs::create_dir_all(&arguments.out).unwrap();
    std::fs::write(
        arguments.out.join("results.json"),
        format!("{:#}\n", results.to_json()),
    )
    .unwrap();
    std::fs::write(arguments.out.join("chart.svg"), chart::draw(&results)).unwrap();
    println!(
        "\nWrote results.json and chart.svg to {}.",
        arguments.out.display()
    );
    results.assert_ledgers_were_right();
}
