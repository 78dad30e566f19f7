//! Logs go to standard error: for people on a terminal, and as JSON elsewhere.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    // Text on a terminal, JSON elsewhere. As a doc comment, this would make every `--help` twice as long.
    Auto,
    Text,
    Json,
}

pub fn init(format: LogFormat, level: tracing::Level) {
    // Our own lines only: the Postgres driver logs parameters and notices, which hold payloads.
    let filter = EnvFilter::new(format!("counterfoil={level}"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let is_terminal = std::io::stderr().is_terminal();
    // Fails only if the program that embeds us has a logger already, which then serves.
    let _ = if format == LogFormat::Text || format == LogFormat::Auto && is_terminal {
        logs.with_ansi(is_terminal && std::env::var_os("NO_COLOR").is_none())
            .try_init()
    } else {
        logs.json()
            .flatten_event(true)
            .with_span_list(false)
            .try_init()
    };
}
