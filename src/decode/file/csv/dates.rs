//! Dates that are not written as ISO 8601 has them.

use jiff::civil::{Date, Time};

const UNMISTAKABLE: &[&str] = &[
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const CLOCKS: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// Whether it needs no help.
pub fn is_iso(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, b'0'..=b'9', ..]
    ) && !text.ends_with(['M', 'm', 'C'])
}

/// The text in ISO 8601, if the day comes first and if the month does.
pub fn readings(text: &str) -> [Option<String>; 2] {
    let clock_at = text.find(':').and_then(|colon| text[..colon].rfind(' '));
    let (date, clock) = clock_at.map_or((text, ""), |at| {
        (text[..at].trim_end_matches([',', ' ']), &text[at + 1..])
    });
    let (clock, zone) = match clock.strip_suffix("UTC") {
        Some(clock) => (clock.trim_end(), "Z"),
        None => clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len())),
    };
    let time = CLOCKS
        .iter()
        .find_map(|pattern| Time::strptime(pattern, clock.trim_end()).ok());
    [["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]].map(|own| {
        // A year of two digits could be any century's, or the day.
        let read = |pattern: &&str| {
            Date::strptime(pattern, date)
                .ok()
                .filter(|date| date.year() >= 1000)
        };
        let date = UNMISTAKABLE.iter().chain(&own).find_map(read)?;
        Some(if clock.is_empty() {
            date.to_string()
        } else {
            format!("{date}T{}{zone}", time?)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_readings() {
        for (text, day_first, month_first) in [
            ("3/4/2026", "2026-04-03", "2026-03-04"),
            ("13/04/2026 9:05", "2026-04-13T09:05:00", ""),
            ("4/13/2026 1:05:09 PM", "", "2026-04-13T13:05:09"),
            ("03.04.2026", "2026-04-03", "2026-04-03"),
            (
                "2026/4/3 01:02:03.5 +02:00",
                "2026-04-03T01:02:03.5+02:00",
                "2026-04-03T01:02:03.5+02:00",
            ),
            ("April 3, 2026", "2026-04-03", "2026-04-03"),
            ("3-Apr-2026", "2026-04-03", "2026-04-03"),
            ("03/04/26", "", ""),
        ] {
            assert_eq!(
                readings(text).map(Option::unwrap_or_default),
                [day_first, month_first],
                "{text}"
            );
        }
    }
}
