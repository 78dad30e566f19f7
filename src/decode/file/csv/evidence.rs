//! Settles how a file spells what can be read in two ways: its decimal mark, and the order of day and month.

use crate::config::{Segment, Selector};
use crate::decode::file::piece::Unreadable;

/// The earliest line with each kind of cell. The first reading is a decimal point, or the day first.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub only_first: Option<u64>,
    only_second: Option<u64>,
    /// Its cell has two readings, and they differ.
    either: Option<u64>,
}

impl Evidence {
    pub fn note(&mut self, [first, second]: [Option<String>; 2], line: u64) {
        if first == second {
            return;
        }
        let earliest = if second.is_none() {
            &mut self.only_first
        } else if first.is_none() {
            &mut self.only_second
        } else {
            &mut self.either
        };
        earliest.get_or_insert(line);
    }

    /// If the file `may_mark_thousands`, a number such as 1.250 does not settle it.
    pub fn decimal_mark(self, may_mark_thousands: bool) -> Result<char, Unreadable> {
        let cause = match (self.only_first, self.only_second, self.either) {
            (Some(point), Some(comma), _) => {
                format!("line {point} has a decimal point, and line {comma} a decimal comma")
            }
            (None, Some(_), _) => return Ok(','),
            (None, None, Some(line)) if may_mark_thousands => {
                format!("a number on line {line} may have decimals, or have its thousands marked")
            }
            _ => return Ok('.'),
        };
        Err(Unreadable::new(
            cause,
            r#"say which with `csv: { decimal: "," }` or `"."`"#,
        ))
    }

    /// For the dates of the column with this `name`.
    pub fn is_month_first(self, name: &str) -> Result<bool, Unreadable> {
        let cause = match (self.only_first, self.only_second, self.either) {
            (Some(day), Some(month), _) => {
                format!(
                    "{name} has the day first on line {day}, and the month first on line {month}"
                )
            }
            (None, None, Some(line)) => {
                format!("{name} on line {line} may have the day or the month first")
            }
            (_, month_first, _) => return Ok(month_first.is_some()),
        };
        // In quotes, since YAML would take a selector's brackets for its own.
        let selector = Selector::Body(vec![Segment::Member(name.to_owned())]);
        let from = serde_json::Value::from(selector.to_string());
        let fix = format!(r#"say which with `{{ from: {from}, as: "%d/%m/%Y" }}` or `"%m/%d/%Y"`"#);
        Err(Unreadable::new(cause, fix))
    }
}
