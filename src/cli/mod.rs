//! The command line. Results go to standard output, logs and errors to standard error.

mod accept;
mod audit;
mod backfill;
mod check;
mod consent;
mod console;
mod entity;
mod erase;
mod error;
mod examples;
mod explain;
mod failures;
mod import;
mod ingest;
mod init;
mod job;
mod listen;
mod migrate;
mod output;
mod pause;
mod pipeline_file;
mod progress;
mod prune;
mod rebuild;
mod rewind;
mod run;
mod samples;
mod signals;
mod status;
mod test;
mod timeline;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::error::Error;
use crate::model::custom::Functions;
use crate::telemetry::logs::{self, LogFormat};
use crate::telemetry::traces;

const COMMON: &str = "Options of every command";

/// Applies events from Kafka, webhooks and files to Postgres exactly once.
#[derive(Parser)]
#[command(
    name = "counterfoil",
    version,
    after_help = "Exit status: 0 success, 1 a failure or a finding, 2 a bad call or pipeline file."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON, one object a line
    #[arg(long, global = true, help_heading = COMMON)]
    json: bool,
    // A command that never asks takes the flag too, so that a script need not know which do.
    #[command(flatten)]
    _yes: consent::Yes,
    /// How to write logs to standard error: text, json (a last error too), or auto for text on a terminal
    #[arg(
        long,
        global = true,
        help_heading = COMMON,
        hide_possible_values = true,
        env = "COUNTERFOIL_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "auto"
    )]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        global = true,
        help_heading = COMMON,
        env = "COUNTERFOIL_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Migrate, then consume
    Run(run::Arguments),
    /// Serve the web console and its API
    Console(console::Arguments),
    /// Write a pipeline from tables and sample events, or from a JDBC sink's configuration
    Init(init::Arguments),
    /// Check a file against the database and the brokers
    Check(check::Arguments),
    /// Run cases against the real tables, with no Kafka, and leave nothing behind
    Test(test::Arguments),
    /// Create or upgrade the ledger's tables
    Migrate(migrate::Arguments),
    /// Work with the events that were not applied
    #[command(subcommand)]
    Failures(failures::Command),
    /// Show lag, rate, failures, and why the pipeline is paused
    Status(status::Arguments),
    /// Say what became of one event, or of all those of an entity
    Explain(explain::Arguments),
    /// Remove all that is readable of an entity from the ledger
    Erase(erase::Arguments),
    /// Reread the topics, and account for every record
    Audit(audit::Arguments),
    /// Move the stored offsets
    Rewind(rewind::Arguments),
    /// Run a handler that was added later over the events that it has not seen
    Backfill(backfill::Arguments),
    /// Recompute handlers' tables from their events, and repair the rows that differ. With --dry-run, exit with 1 if any do
    Rebuild(rebuild::Arguments),
    /// Stop applying events, on every replica
    Pause(pause::PauseArguments),
    /// End what `pause` began
    Resume(pause::ResumeArguments),
    /// Apply `retention` now
    Prune(prune::Arguments),
    /// End a pause that needs a person, on the record
    Accept(accept::Arguments),
    /// Load the event ids, business keys or numbers of the consumer being replaced
    Import(import::Arguments),
    /// Load CSV, JSON Lines, JSON or .xlsx files
    Ingest(ingest::Arguments),
    /// Print the JSON Schema of a pipeline file, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main(functions: Functions) -> ExitCode {
    // Before librdkafka does it: this way OpenSSL is not torn down at exit, under a client that is still closing.
    openssl::init();
    pipeline_file::set_functions(functions);
    // For connections, and for the files of one `ingest`.
    let _ = rlimit::increase_nofile_limit(1 << 16);
    let matches = examples::added_to(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let log_format = arguments.log_format;
    logs::init(log_format, arguments.log_level);
    let (message, status) = match execute(arguments) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Output(error)) => (format!("cannot write the result: {error}"), 1),
        Err(Error::Failed(message)) => (message, 1),
        Err(Error::Usage(message)) => (message, 2),
    };
    let lines: Vec<String> = message.lines().map(output::printable).collect();
    let message = lines.join("\n");
    // Under `auto` it stays text, since a script's error is read by a person.
    if log_format == LogFormat::Json {
        tracing::error!(exit_status = status, "{message}");
    } else {
        let _ = writeln!(std::io::stderr(), "{message}");
    }
    ExitCode::from(status)
}

fn execute(Arguments { command, json, .. }: Arguments) -> Result<(), Error> {
    let _traces = traces::init().map_err(|(cause, fix)| Error::usage(cause, fix))?;
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Error::Failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(arguments) => run::run(arguments, json).await,
            Command::Console(arguments) => console::run(arguments, json).await,
            Command::Init(arguments) => init::run(arguments, json).await,
            Command::Check(arguments) => check::run(arguments, json).await,
            Command::Test(arguments) => test::run(arguments, json).await,
            Command::Schema => schema(json),
            Command::Completions { shell } => completions(shell, json),
            Command::Migrate(arguments) => migrate::run(arguments, json).await,
            Command::Failures(command) => failures::run(command, json).await,
            Command::Status(arguments) => status::run(arguments, json).await,
            Command::Explain(arguments) => explain::run(arguments, json).await,
            Command::Erase(arguments) => erase::run(arguments, json).await,
            Command::Audit(arguments) => audit::run(arguments, json).await,
            Command::Rewind(arguments) => rewind::run(arguments, json).await,
            Command::Backfill(arguments) => backfill::run(arguments, json).await,
            Command::Rebuild(arguments) => rebuild::run(arguments, json).await,
            Command::Pause(arguments) => pause::pause(arguments, json).await,
            Command::Resume(arguments) => pause::resume(arguments, json).await,
            Command::Prune(arguments) => prune::run(arguments, json).await,
            Command::Accept(arguments) => accept::run(arguments, json).await,
            Command::Ingest(arguments) => ingest::run(arguments, json).await,
            Command::Import(arguments) => import::run(arguments, json).await,
        }
    });
    // A Kafka client can hang while it closes.
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}

fn schema(json: bool) -> Result<(), Error> {
    let schema = crate::config::json_schema();
    match json {
        true => output::json_line(&schema)?,
        false => output::document("schema", &format!("{schema:#}\n"), false)?,
    }
    Ok(())
}

fn completions(shell: clap_complete::Shell, json: bool) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "counterfoil", &mut script);
    let script = String::from_utf8_lossy(&script);
    Ok(output::document("script", &script, json)?)
}
