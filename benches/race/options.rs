//! The options that say how large the heats are.

#[derive(clap::Args)]
pub struct Options {
    /// Timed events in a heat. Slow workloads take a share of them
    #[arg(long, default_value_t = 1_000_000)]
    pub events: usize,
    /// Events for the loop, which would take minutes over as many
    #[arg(long, default_value_t = 20_000)]
    pub loop_events: usize,
    #[arg(long, default_value_t = 100_000)]
    pub keys: usize,
    #[arg(long, default_value_t = 3)]
    pub rounds: usize,
    /// The producer's codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, default_value = "none")]
    pub compression: String,
}
