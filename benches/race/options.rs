//! The options that say how large the heats are.

#[derive(clap::Args)]
pub struct Options {
    /// Timed events in a heat. Most workloads take a share of them
    #[arg(long, default_value_t = 1_000_000)]
    pub events: usize,
    /// Keys of the table `balance`
    #[arg(long, default_value_t = 100_000)]
    pub keys: usize,
    #[arg(long, default_value_t = 3)]
    pub rounds: usize,
    /// Seconds after which a shape or a lopsided load is given up, and reported as a miss
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    pub deadline: u64,
    /// The producer's codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, default_value = "none")]
    pub compression: String,
}

impl Options {
    /// A size that is given for a million `--events`. It stays large enough to hold a refused event.
    pub fn scaled(&self, size: usize) -> usize {
        (size * self.events / 1_000_000).max(10)
    }

    pub fn producer_settings(&self) -> [(&str, &str); 3] {
        [
            ("linger.ms", "50"),
            ("compression.type", &self.compression),
            ("queue.buffering.max.messages", "0"),
        ]
    }
}
