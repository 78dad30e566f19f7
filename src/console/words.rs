//! Numbers, times and addresses, as people read them. They are methods, since templates call those most easily.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::console::sight;

pub trait Figure {
    /// With its thousands apart, and a decimal only if it is small.
    fn figure(&self) -> String;
    /// As a number of seconds.
    fn span(&self) -> String;
}

pub trait Moment {
    fn age(&self) -> String;
    fn ago(&self) -> String;
    /// In UTC, so that it means the same to all who get it.
    fn exact(&self) -> String;
}

pub trait Prose {
    /// A failure's reason, in plain words.
    fn headline(&self) -> &str;
    /// With a capital and a full stop.
    fn sentence(&self) -> String;
}

pub trait Cells {
    /// Each name with its value, as text.
    fn cells(&self) -> Vec<(&str, String)>;
}

impl Figure for f64 {
    fn figure(&self) -> String {
        if *self > 0.0 && *self < 10.0 && self.fract() != 0.0 {
            return format!("{:.1}", self.max(0.1));
        }
        (self.round() as u64).figure()
    }

    fn span(&self) -> String {
        (*self as u64).span()
    }
}

impl Figure for i64 {
    fn figure(&self) -> String {
        self.unsigned_abs().figure()
    }

    fn span(&self) -> String {
        (*self as f64).span()
    }
}

impl Figure for u64 {
    fn figure(&self) -> String {
        indicatif::HumanCount(*self).to_string()
    }

    fn span(&self) -> String {
        match *self {
            seconds @ ..90 => format!("{seconds} s"),
            seconds @ ..5400 => format!("{} min", (seconds + 30) / 60),
            seconds @ ..172_800 => format!("{} h", (seconds + 1800) / 3600),
            seconds => format!("{} days", seconds / 86_400),
        }
    }
}

impl Moment for Timestamp {
    fn age(&self) -> String {
        self.duration_until(Self::now()).as_secs().span()
    }

    fn ago(&self) -> String {
        format!("{} ago", self.age())
    }

    fn exact(&self) -> String {
        self.strftime("%F %T UTC").to_string()
    }
}

impl Prose for str {
    fn headline(&self) -> &str {
        sight::headline(self)
    }

    fn sentence(&self) -> String {
        let mut letters = self.chars();
        let first: String = letters
            .next()
            .into_iter()
            .flat_map(char::to_uppercase)
            .collect();
        format!("{first}{}.", letters.as_str().trim_end_matches('.'))
    }
}

impl Cells for Map<String, Value> {
    fn cells(&self) -> Vec<(&str, String)> {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        self.iter()
            .map(|(name, value)| (name.as_str(), text(value)))
            .collect()
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count.figure(),
        if count == 1 { "" } else { "s" }
    )
}

/// Adds to the address's query. A `None` adds nothing.
pub fn link(address: &str, query: impl Serialize) -> String {
    match serde_urlencoded::to_string(query).unwrap_or_default() {
        query if query.is_empty() => address.to_owned(),
        query if address.contains('?') => format!("{address}&{query}"),
        query => format!("{address}?{query}"),
    }
}
