//! The `batch` and `limits` sections.

use std::time::Duration;

use super::reader::Setting;
use super::{Source, Verify, keys};

#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub max_events: usize,
    pub max_bytes: usize,
    /// How long a transaction should hold its locks.
    pub max_time: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub event_bytes: usize,
    pub depth: usize,
    /// Open at once, to a listener.
    pub connections: usize,
    /// For a request's headers, and again for its body.
    pub request_time: Duration,
    /// Between two requests on one connection. A load balancer expects to be the one that hangs up.
    pub idle_time: Duration,
    /// Webhooks that have been accepted and not yet tried.
    pub inbox_depth: usize,
    /// In one schema and in one table. Beyond these, `tables` adds none.
    pub tables: usize,
    pub columns: usize,
    /// Events that wait for an earlier one of their entity.
    pub held_events: i64,
    /// The records that a partition reads past that limit, in search of what they wait for.
    pub held_search: i64,
    /// Over all replicas.
    pub events_per_second: Option<usize>,
}

impl BatchLimits {
    pub const DEFAULT: Self = Self {
        max_events: 40_000,
        max_bytes: 8 << 20,
        max_time: Duration::from_secs(2),
    };

    /// Small enough that the rate is kept within each second, and not only on average.
    pub fn for_rate(self, events_per_second: Option<usize>) -> Self {
        let most = events_per_second.map_or(usize::MAX, |rate| rate.div_ceil(5));
        Self {
            max_events: self.max_events.min(most),
            ..self
        }
    }

    pub(super) fn read(setting: Setting) -> Option<Self> {
        let section = setting.section::<keys::Batch>()?;
        let max_events = section.or("max_events", Self::DEFAULT.max_events, |count| {
            count.count(1..=1_000_000)
        });
        let max_time = section.or("max_time", Self::DEFAULT.max_time, Setting::duration);
        Some(Self {
            max_bytes: section.or("max_bytes", Self::DEFAULT.max_bytes, Setting::bytes)?,
            max_events: max_events?,
            max_time: max_time?,
        })
    }
}

impl Limits {
    pub const DEFAULT: Self = Self {
        event_bytes: 16 << 20,
        depth: 128,
        connections: 512,
        request_time: Duration::from_secs(10),
        // Google's load balancer keeps a connection for ten minutes, and most others for one.
        idle_time: Duration::from_secs(620),
        inbox_depth: 1_000_000,
        tables: 500,
        columns: 500,
        held_events: 5_000_000,
        held_search: 100_000,
        events_per_second: None,
    };

    /// The most held events with which files and webhooks are still taken.
    pub fn held_ceiling(self) -> i64 {
        self.held_events + self.held_search
    }

    /// The defaults for these sources. GitHub sends up to 25 MB.
    pub(super) fn usual_for(sources: &[Source]) -> Self {
        let mut webhooks = sources.iter().filter_map(|source| source.webhook.as_ref());
        match webhooks.any(|webhook| webhook.verify == Verify::Github) {
            true => Self {
                event_bytes: 26 << 20,
                ..Self::DEFAULT
            },
            false => Self::DEFAULT,
        }
    }

    pub(super) fn read(setting: Setting, usual: Self) -> Option<Self> {
        let section = setting.section::<keys::Limits>()?;
        // Parsing recurses, so the depth is bounded by the stack.
        let depth = section.or("depth", Self::DEFAULT.depth, |depth| depth.count(1..=512));
        let connections = section.or("connections", Self::DEFAULT.connections, |count| {
            count.count(1..=100_000)
        });
        let request_time = section.or(
            "request_time",
            Self::DEFAULT.request_time,
            Setting::duration,
        );
        let idle_time = section.or("idle_time", Self::DEFAULT.idle_time, Setting::duration);
        let inbox_depth = section.or("inbox_depth", Self::DEFAULT.inbox_depth, |count| {
            count.count(1..=100_000_000)
        });
        let large = |count: Setting| Some(count.count(1..=1_000_000_000)? as i64);
        let held_events = section.or("held_events", Self::DEFAULT.held_events, large);
        let held_search = section.or("held_search", Self::DEFAULT.held_search, large);
        let events_per_second =
            section.optional("events_per_second", |rate| rate.count(1..=1_000_000_000));
        let tables = section.or("tables", usual.tables, |count| count.count(1..=10_000));
        let columns = section.or("columns", usual.columns, |count| count.count(1..=1600));
        let event_bytes = section.or("event_bytes", usual.event_bytes, Setting::bytes)?;
        Some(Self {
            event_bytes,
            depth: depth?,
            connections: connections?,
            request_time: request_time?,
            idle_time: idle_time?,
            inbox_depth: inbox_depth?,
            tables: tables?,
            columns: columns?,
            held_events: held_events?,
            held_search: held_search?,
            events_per_second: events_per_second?,
        })
    }
}
