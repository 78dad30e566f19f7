//! `merge: sum`.

use super::Accumulator;
use crate::model::value::{Kind, Limit};
use crate::pg::catalog::Column;

pub struct Sum;

/// `digits` over ten to the power of `scale`.
#[derive(Clone, Copy)]
struct Fixed {
    digits: i128,
    scale: u32,
}

impl Fixed {
    fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let unsigned = whole.strip_prefix('-').unwrap_or(whole);
        let mut written = unsigned.chars().chain(fraction.chars());
        let size = written.try_fold(0i128, |all, digit| {
            all.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
        })?;
        Some(Self {
            digits: if whole.starts_with('-') { -size } else { size },
            scale: u32::try_from(fraction.len()).ok()?,
        })
    }

    fn plus(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let scaled = |number: Self| {
            number
                .digits
                .checked_mul(10i128.checked_pow(scale - number.scale)?)
        };
        let digits = scaled(self)?.checked_add(scaled(other)?)?;
        Some(Self { digits, scale })
    }

    fn to_text(self) -> String {
        let scale = self.scale as usize;
        let mut buffer = itoa::Buffer::new();
        if scale == 0 {
            return buffer.format(self.digits).to_owned();
        }
        let digits = format!(
            "{:0>1$}",
            buffer.format(self.digits.unsigned_abs()),
            scale + 1
        );
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.digits < 0 { "-" } else { "" };
        format!("{sign}{whole}.{fraction}")
    }
}

/// The digits after the point to which the column rounds. Negative if it rounds whole digits too.
fn scale_of(column: &Column) -> i64 {
    let modifiers = column.of_type.cast.strip_suffix(')');
    let scale = modifiers.and_then(|text| text.rsplit_once(',')?.1.parse().ok());
    scale.unwrap_or(i64::MAX)
}

impl Accumulator for Sum {
    fn misfit(&self, column: &Column) -> Option<(&'static str, &'static str)> {
        match column.of_type.kind {
            Kind::Integer { .. } | Kind::Numeric | Kind::Interval => None,
            Kind::Other if column.of_type.cast == "pg_catalog.money" => None,
            Kind::Float { .. } => Some((
                "a sum of floats depends on their order",
                "make the column numeric",
            )),
            _ => Some((
                "only numbers and intervals add up",
                "make the column bigint or numeric, or choose another `merge`",
            )),
        }
    }

    fn combine(&self, one: &str, other: &str, _: &Column) -> String {
        format!("coalesce({one} + {other}, {one}, {other})")
    }

    fn aggregate(&self, values: &str, _: &Column) -> String {
        format!("(SELECT sum(x) FROM {values})")
    }

    fn fold(&self, one: &str, other: &str, column: &Column) -> Option<String> {
        if !matches!(column.of_type.kind, Kind::Integer { .. } | Kind::Numeric) {
            return None;
        }
        let sum = Fixed::parse(one)?.plus(Fixed::parse(other)?)?;
        // Each value is rounded by itself.
        (i64::from(sum.scale) <= scale_of(column)).then(|| sum.to_text())
    }

    fn neutral(&self) -> Option<&'static str> {
        Some("'0'")
    }

    fn overflows(&self, total: &str, column: &Column) -> bool {
        let Some(Fixed { digits, scale }) = Fixed::parse(total) else {
            return false;
        };
        let whole = 10i128.checked_pow(scale).map_or(0, |unit| digits / unit);
        match (&column.of_type.kind, column.of_type.limit) {
            (Kind::Integer { bits }, _) => !(-1 << (bits - 1)..1 << (bits - 1)).contains(&whole),
            (_, Some(Limit::Digits(most))) => {
                whole.unsigned_abs().checked_ilog10() >= Some(most as u32)
            }
            _ => false,
        }
    }

    fn refusal(&self, text: &str) -> Option<&'static str> {
        let unsigned = text.trim_start_matches('-');
        let is_special = ["NaN", "Infinity"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(unsigned));
        is_special.then_some("is no finite number, and would spoil the sum for good")
    }
}

#[cfg(test)]
mod tests {
    use super::Fixed;

    #[test]
    fn adds_decimals_exactly_or_not_at_all() {
        let huge = "9".repeat(38);
        for (one, other, sum) in [
            ("1.50", "2", Some("3.50")),
            ("-0.05", "0.01", Some("-0.04")),
            ("-.5", "0.5", Some("0.0")),
            ("9223372036854775807", "1", Some("9223372036854775808")),
            ("1e3", "1", None),
            (&huge, &huge, None),
        ] {
            let added = || Some(Fixed::parse(one)?.plus(Fixed::parse(other)?)?.to_text());
            assert_eq!(added().as_deref(), sum, "{one} + {other}");
        }
    }
}
