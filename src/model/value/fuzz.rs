//! Fuzzes the conversion of values, with Postgres as the judge.

use fastrand::Rng;
use jiff::tz::TimeZone;
use postgres::Client;
use postgres::types::Type;

use super::{Datum, Kind, Notation, PgType, Reading, convert};
use crate::model::fuzzing::{cases, mutant, pick, postgres};
use crate::model::json::Tape;

const ZONE: &str = "Europe/Berlin";
const NUMBERS: &[&str] = &[
    "0",
    "-1.50",
    "32767",
    "9223372036854775807",
    "1e3",
    "0.0e-5",
    "1e-45",
    "3.4e38",
    "1e-16383",
    "1e131071",
    "NaN",
];
const MOMENTS: &[&str] = &[
    "2030-01-02T03:04:05.1234565+02:00",
    "0001-01-01T00:00:00Z",
    "9999-12-31 23:59:59.9999999",
    "2030-10-27T02:30:00",
    "2030-03-31T02:30:00",
    "2024-02-29",
    "2030-01-02T03:04:05+09:00[Asia/Tokyo]",
    "03/04/2026",
    "1893553445.25",
    "-infinity",
];
const SPANS: &[&str] = &[
    "13:45:00.5",
    "23:59:59.9999999",
    "24:00:00",
    "86399",
    "P1DT2H",
    "-P1Y2M3W4DT5H6M7.5S",
    "-1.02:03:04.5",
    "3 days",
];
const OTHERS: &[&str] = &[
    "true",
    "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
    "\\x00ff",
    "AP8=",
    "a\"b\\",
];
const DOCUMENTS: &[&str] = &[
    r#"["a,b","NULL",null,"\"\\"]"#,
    r#"[[1],[2e0]]"#,
    r#"{"a":["\u0041",1.0]}"#,
    "[]",
];
const FRAGMENTS: &[&str] = &[
    "0", "1", "5", "9", "60", "00", "-", "+", ".", ",", ":", "e", "T", "Z", "[", "]", "{", "}",
    "P", "inf", "\\u0000",
];

fn of(cast: &str, kind: Kind) -> PgType {
    PgType {
        kind,
        cast: cast.into(),
        shown: cast.into(),
        constrained: false,
        is_domain: false,
        limit: None,
    }
}

/// Each type, with examples of what it takes.
fn types() -> Vec<(PgType, &'static [&'static str])> {
    vec![
        (of("smallint", Kind::Integer { bits: 16 }), NUMBERS),
        (of("bigint", Kind::Integer { bits: 64 }), NUMBERS),
        (of("numeric", Kind::Numeric), NUMBERS),
        (of("real", Kind::Float { bits: 32 }), NUMBERS),
        (of("float8", Kind::Float { bits: 64 }), NUMBERS),
        (
            of(
                "timestamptz",
                Kind::Timestamp {
                    zoned: true,
                    precision: 6,
                },
            ),
            MOMENTS,
        ),
        (
            of(
                "timestamptz(2)",
                Kind::Timestamp {
                    zoned: true,
                    precision: 2,
                },
            ),
            MOMENTS,
        ),
        (
            of(
                "timestamp",
                Kind::Timestamp {
                    zoned: false,
                    precision: 6,
                },
            ),
            MOMENTS,
        ),
        (of("date", Kind::Date), MOMENTS),
        (of("time", Kind::Time), SPANS),
        (of("interval", Kind::Interval), SPANS),
        (of("boolean", Kind::Bool), OTHERS),
        (of("uuid", Kind::Uuid), OTHERS),
        (of("bytea", Kind::Bytea), OTHERS),
        (of("text", Kind::Text), OTHERS),
        (of("json", Kind::Json { binary: false }), DOCUMENTS),
    ]
}

fn reading(rng: &mut Rng) -> Reading {
    let zone = rng.bool().then(|| TimeZone::get(ZONE).unwrap());
    match rng.u8(..6) {
        0 => Reading {
            zone,
            notation: Notation::named(pick(rng, Notation::NAMES)),
            pattern: None,
        },
        1 => Reading {
            zone,
            notation: None,
            pattern: Some(mutant(
                rng,
                &["%d/%m/%Y", "%H:%M:%S%.f", "%s"],
                &["%", "%z"],
            )),
        },
        _ => Reading {
            zone,
            ..Reading::default()
        },
    }
}

/// The value as Postgres prints it, if it takes the text.
fn read_by(client: &mut Client, text: &str, to: &PgType) -> Option<String> {
    // Of two spellings of a number, Postgres keeps the trailing zeros.
    let trim = if to.kind == Kind::Numeric {
        "trim_scale"
    } else {
        ""
    };
    let rows = client.query_typed(
        &format!("SELECT {trim}($1::{})::text", to.cast),
        &[(&text, Type::TEXT)],
    );
    Some(rows.ok()?[0].get(0))
}

#[test]
fn what_converts_is_taken_by_postgres_and_keeps_its_meaning() {
    let mut client = postgres();
    let types = types();
    let mut compared = 0;
    let mut wrong = Vec::new();
    client
        .batch_execute(&format!("SET TimeZone = '{ZONE}'"))
        .unwrap();
    for mut rng in cases(12_000) {
        let (to, examples) = rng.choice(&types).unwrap();
        let reading = reading(&mut rng);
        let text = mutant(&mut rng, examples, FRAGMENTS);
        let mut tape = Tape::default();
        let mut converted = String::new();
        let datum = match rng.u8(..12) {
            0 => Datum::Bytes(text.as_bytes()),
            1 => Datum::Instant(rng.i64(..) >> rng.u8(..12)),
            2 => Datum::Integer(rng.i64(..) >> rng.u8(..64)),
            _ => tape
                .read(text.as_bytes(), 128, "body")
                .map_or(Datum::Text(&text), Datum::from),
        };
        if datum.is_missing() || convert(datum, to, &reading, &mut converted).is_err() {
            continue;
        }
        let shown = datum.text().unwrap_or_default();
        let settings = (reading.notation, &reading.pattern, reading.zone.is_some());
        let case = format!(
            "`{shown:.60}` as {} with {settings:?} gave `{converted:.60}`",
            to.cast
        );
        let ours = read_by(&mut client, &converted, to);
        if converted.contains('\0') || ours.is_none() && to.is_checked_by_conversion() {
            wrong.push(format!("{case}, which Postgres refuses"));
        }

        // Settings, and the types that we read in another way on purpose, have no counterpart.
        let has_counterpart = match to.kind {
            Kind::Bytea | Kind::Json { .. } => false,
            // A leap second stays in its minute, and so in its day.
            _ if text.contains("60") && matches!(to.kind, Kind::Time | Kind::Timestamp { .. }) => {
                false
            }
            // Postgres takes .NET's days.hh:mm:ss for a fraction of days.
            Kind::Interval => converted.ends_with("microseconds") || converted == text,
            Kind::Date | Kind::Timestamp { zoned: false, .. } => reading.zone.is_none(),
            _ => true,
        };
        if let (true, None, None, Datum::Text(written) | Datum::Number(written)) =
            (has_counterpart, reading.notation, &reading.pattern, datum)
            && let Some(theirs) = read_by(&mut client, written, to)
        {
            if ours.as_ref() != Some(&theirs) {
                wrong.push(format!("{case}, where Postgres reads {theirs:.80}"));
            }
            compared += 1;
        }
    }
    assert!(wrong.is_empty() && compared > 1000, "{}", wrong.join("\n"));
}

#[test]
fn values_that_were_once_misread() {
    let types = types();
    let long_zero = format!("1.{}", "0".repeat(20_000));
    let in_berlin = Reading {
        zone: TimeZone::get(ZONE).ok(),
        ..Reading::default()
    };
    for (cast, text, expected) in [
        ("date", "2030-01-31T23:59:59.9999999", Some("2030-01-31")),
        ("date", "2030-01-31T22:59:59.9999999Z", Some("2030-01-31")),
        ("interval", "1.02:03:04\0", None),
        ("interval", "-1.]2:03:04", Some("-1.]2:03:04")),
        ("numeric", &long_zero, None),
        ("timestamptz", "2030-01-02T03:04:05[Asia/Tokyo]", None),
    ] {
        let to = &types.iter().find(|(to, _)| to.cast == cast).unwrap().0;
        let mut converted = String::new();
        let result = convert(Datum::Text(text), to, &in_berlin, &mut converted);
        assert_eq!(
            result.ok().map(|()| converted.as_str()),
            expected,
            "{text:.40}"
        );
    }
}

#[test]
fn an_array_of_text_arrives_element_for_element() {
    let mut client = postgres();
    let to = of(
        "text[]",
        Kind::Array {
            element: Box::new(of("text", Kind::Text)),
            delimiter: ',',
        },
    );
    for mut rng in cases(1000) {
        let element = |rng: &mut Rng| {
            (rng.u8(..5) > 0).then(|| mutant(rng, &["", "NULL", "{a,b}"], FRAGMENTS))
        };
        let elements: Vec<Option<String>> =
            (0..rng.usize(..4)).map(|_| element(&mut rng)).collect();
        let json = serde_json::to_vec(&elements).unwrap();
        let mut tape = Tape::default();
        let mut converted = String::new();
        let result = convert(
            tape.read(&json, 2, "body").unwrap().into(),
            &to,
            &Reading::default(),
            &mut converted,
        );
        assert_eq!(
            result.is_err(),
            elements.iter().flatten().any(|text| text.contains('\0')),
            "{elements:?}"
        );
        if result.is_ok() {
            let rows = client
                .query_typed("SELECT $1::text[]", &[(&converted, Type::TEXT)])
                .unwrap();
            assert_eq!(rows[0].get::<_, Vec<Option<String>>>(0), elements);
        }
    }
}
