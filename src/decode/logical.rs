//! Logical types, as Avro, Kafka Connect and Debezium name them, written as plain JSON.

use std::fmt::Write;

use crate::model::value::rfc3339;

const DAY: i128 = 86_400_000_000;
/// Postgres's numeric has room for more, but turning bytes into digits takes quadratic time.
const MAX_DECIMAL_BYTES: usize = 512;
const DEBEZIUM_INFINITY: i64 = 9_223_372_036_825_200_000;
const DEBEZIUM_MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Numbers are the nanoseconds in a unit, but for a decimal's scale and a bit string's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logical {
    Decimal(i64),
    /// A record of a scale and a value.
    VariableDecimal,
    Date,
    Time(i128),
    Instant(i128),
    /// What a clock showed, in no zone.
    Local(i128),
    Duration,
    Uuid,
    Bits(i64),
}

impl Logical {
    /// `size` is the scale or the length, for a type that has one.
    pub fn named(name: &str, size: i64) -> Option<Self> {
        const MILLI: i128 = 1_000_000;
        Some(
            match name
                .trim_start_matches("io.debezium.")
                .trim_start_matches("org.apache.kafka.connect.")
            {
                "decimal" | "data.Decimal" => Self::Decimal(size),
                "data.Bits" => Self::Bits(size),
                "data.VariableScaleDecimal" => Self::VariableDecimal,
                "date" | "time.Date" | "data.Date" => Self::Date,
                "time-millis" | "time.Time" | "data.Time" => Self::Time(MILLI),
                "time-micros" | "time.MicroTime" => Self::Time(1000),
                "time.NanoTime" => Self::Time(1),
                "timestamp-millis" | "data.Timestamp" => Self::Instant(MILLI),
                "timestamp-micros" => Self::Instant(1000),
                "timestamp-nanos" => Self::Instant(1),
                "local-timestamp-millis" | "time.Timestamp" => Self::Local(MILLI),
                "local-timestamp-micros" | "time.MicroTimestamp" => Self::Local(1000),
                "local-timestamp-nanos" | "time.NanoTimestamp" => Self::Local(1),
                "time.MicroDuration" => Self::Duration,
                "uuid" => Self::Uuid,
                _ => return None,
            },
        )
    }

    /// A time that no calendar holds stays a number, and so fails where it is used as a time.
    pub fn write_number(self, number: i64, out: &mut String) {
        let clock = |micros: i128| {
            let is_in_calendar =
                (-62_135_596_800_000_000..253_402_300_800_000_000).contains(&micros);
            is_in_calendar.then(|| rfc3339(micros as i64).replace(' ', "T"))
        };
        let in_micros = |unit: i128| (i128::from(number) * unit).div_euclid(1000);
        let text = match self {
            Self::Instant(_) | Self::Local(_)
                if [DEBEZIUM_INFINITY, i64::MAX].contains(&number) =>
            {
                Some("infinity".into())
            }
            Self::Instant(_) | Self::Local(_)
                if [DEBEZIUM_MINUS_INFINITY, i64::MIN].contains(&number) =>
            {
                Some("-infinity".into())
            }
            Self::Instant(unit) => clock(in_micros(unit)),
            Self::Local(unit) => clock(in_micros(unit)).map(|text| text.replace('Z', "")),
            // What Debezium's infinite dates come to, once they have overflowed.
            Self::Date if number == 2_146_033_979 => Some("infinity".into()),
            Self::Date if number == -2_147_472_691 => Some("-infinity".into()),
            Self::Date => clock(i128::from(number) * DAY).map(|text| text[..10].to_owned()),
            Self::Time(unit) if in_micros(unit) == DAY => Some("24:00:00".into()),
            Self::Time(unit) => Some(in_micros(unit))
                .filter(|micros| (0..DAY).contains(micros))
                .and_then(clock)
                .map(|text| text[11..].replace('Z', "")),
            Self::Duration => Some(format!("{number} microseconds")),
            _ => None,
        };
        let _ = match text {
            Some(text) => write!(out, "\"{text}\""),
            None => write!(out, "{number}"),
        };
    }
}

/// `bytes` is the unscaled value, in big-endian two's complement.
pub fn write_decimal(bytes: &[u8], scale: i64, out: &mut String) -> Result<(), &'static str> {
    if bytes.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > 16_383 {
        return Err("a decimal has too many digits");
    }
    let is_negative = bytes.first().is_some_and(|&first| first >= 0x80);
    // The magnitude, in groups of nine digits from the lowest.
    let mut groups = vec![0u64];
    let mut shift_in = |factor: u64, mut carry: u64| {
        for group in &mut groups {
            carry += *group * factor;
            (*group, carry) = (carry % 1_000_000_000, carry / 1_000_000_000);
        }
        groups.extend(Some(carry).filter(|&carry| carry > 0));
    };
    bytes
        .iter()
        .for_each(|&byte| shift_in(256, u64::from(if is_negative { !byte } else { byte })));
    shift_in(1, is_negative.into());
    let mut digits = String::new();
    groups
        .iter()
        .rev()
        .for_each(|group| _ = write!(digits, "{group:09}"));
    let places = scale.max(0) as usize;
    let digits = format!(
        "{:0>width$}",
        digits.trim_start_matches('0'),
        width = places + 1
    );
    let (whole, fraction) = digits.split_at(digits.len() - places);
    out.extend([
        if is_negative { "-" } else { "" },
        whole,
        if places > 0 { "." } else { "" },
        fraction,
    ]);
    if scale < 0 {
        let _ = write!(out, "e{}", -scale);
    }
    Ok(())
}

/// JSON has no number for what is not finite, and Postgres reads these strings.
pub fn write_float<F: Into<f64> + Copy + std::fmt::Debug>(number: F, out: &mut String) {
    let _ = match number.into() {
        wide if wide.is_nan() => write!(out, "\"NaN\""),
        wide if wide.is_infinite() => {
            write!(out, "\"{}Infinity\"", if wide < 0.0 { "-" } else { "" })
        }
        _ => write!(out, "{number:?}"),
    };
}

pub fn write_bytes(bytes: &[u8], out: &mut String) {
    out.push('"');
    base64::Engine::encode_string(&base64::engine::general_purpose::STANDARD, bytes, out);
    out.push('"');
}
