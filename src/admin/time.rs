//! Times, as people give them.

use jiff::Timestamp;

/// A time with its offset, or an age such as `2h`.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let time = text.parse().ok().or_else(|| parse_age(text));
    time.ok_or_else(|| {
        "write a time with its offset, such as 2030-01-02T03:04:05Z, or an age, such as 2h"
            .to_owned()
    })
}

fn parse_age(text: &str) -> Option<Timestamp> {
    // An age needs its unit, and the parser lets this one number through without.
    if text == "0" {
        return None;
    }
    let age = humantime::parse_duration(text).ok()?;
    Timestamp::now().checked_sub(age).ok()
}

/// `None` is the earliest.
#[derive(Clone, Copy)]
pub struct Start(pub Option<Timestamp>);

pub fn parse_start(text: &str) -> Result<Start, String> {
    match text {
        "earliest" => Ok(Start(None)),
        "now" => Ok(Start(Some(Timestamp::now()))),
        _ => parse_time(text)
            .map(|time| Start(Some(time)))
            .map_err(|fix| format!("{fix}; or earliest, or now")),
    }
}
