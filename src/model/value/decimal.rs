//! Decimal numbers read from their text, without passing through a float.

use std::cmp::Ordering;

/// `0.digits × 10^magnitude`, with no leading or trailing zero, so equal numbers are equal values.
#[derive(Debug, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    digits: Vec<u8>,
    magnitude: i64,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = || whole.bytes().chain(fraction.bytes());
        if written().next().is_none() || !written().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let leading_zeros = written().take_while(|&digit| digit == b'0').count();
        let mut digits: Vec<u8> = written()
            .skip(leading_zeros)
            .map(|digit| digit - b'0')
            .collect();
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        if digits.is_empty() {
            return Some(Self {
                negative: false,
                digits,
                magnitude: 0,
            });
        }
        let magnitude = whole.len() as i64 - leading_zeros as i64 + i64::from(exponent);
        Some(Self {
            negative,
            digits,
            magnitude,
        })
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.digits.len() as i64 <= self.magnitude
    }

    /// The whole part of this number times `10^power`, unless it overflows.
    pub fn scaled(&self, power: i64) -> Option<i128> {
        let whole_digits = usize::try_from(self.magnitude + power).unwrap_or(0);
        let mut digits = self
            .digits
            .iter()
            .copied()
            .chain(std::iter::repeat(0))
            .take(whole_digits);
        let value = digits.try_fold(0i128, |value, digit| {
            value.checked_mul(10)?.checked_add(digit.into())
        })?;
        Some(if self.negative { -value } else { value })
    }

    /// Whether `numeric` has room for this number as `written`: 131072 digits before the point and
    /// 16383 after, trailing zeros included.
    pub fn fits_numeric(&self, written: &str) -> bool {
        let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
        let decimals = mantissa
            .split_once('.')
            .map_or(0, |(_, fraction)| fraction.len() as i64);
        self.magnitude <= 131_072
            && exponent
                .parse::<i64>()
                .is_ok_and(|exponent| decimals - exponent <= 16_383)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let sign = |number: &Self| {
            if number.negative {
                -1
            } else {
                i8::from(!number.is_zero())
            }
        };
        let size = (self.magnitude, &self.digits).cmp(&(other.magnitude, &other.digits));
        sign(self)
            .cmp(&sign(other))
            .then(if self.negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn orders_by_value() {
        let rising = [
            "-1e3",
            "-9.5",
            "-0.001",
            "0",
            "1e-9",
            "0.1",
            "9007199254740992",
            "9007199254740993",
            "1e40",
        ];
        for pair in rising.windows(2) {
            assert!(decimal(pair[0]) < decimal(pair[1]), "{pair:?}");
        }
        assert_eq!(decimal("1.50"), decimal("+015e-1"));
        assert_eq!(decimal("-0.0"), decimal("0e5"));
    }

    #[test]
    fn scales_without_overflow() {
        assert_eq!(decimal("-1.5").scaled(3), Some(-1500));
        assert_eq!(decimal("0.0019").scaled(3), Some(1));
        assert_eq!(decimal("1e2000000000").scaled(0), None);
    }

    #[test]
    fn refuses_what_is_not_a_number() {
        for text in ["", ".", "-", "1e", "1,5", "1.2.3", " 1", "0x10", "--1"] {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
    }
}
