//! Conversions with one right answer, and the advice that their errors give.

use super::{Kind, Mismatch, Notation, PgType, Reading, convert};
use crate::model::json::Tape;

fn of_name(name: &str) -> PgType {
    let timestamp = |zoned| Kind::Timestamp {
        zoned,
        precision: 6,
    };
    let kind = match name {
        "date" => Kind::Date,
        "time" => Kind::Time,
        "timestamp" => timestamp(false),
        "timestamptz" => timestamp(true),
        "interval" => Kind::Interval,
        "bytea" => Kind::Bytea,
        "date[]" => Kind::Array {
            element: Box::new(of_name("date")),
            delimiter: ',',
        },
        _ => Kind::Other,
    };
    PgType {
        kind,
        cast: format!("public.{name}"),
        ..PgType::identifier()
    }
}

/// Takes a setting as a pipeline file would have it.
fn set(reading: &mut Reading, setting: &str) {
    match setting.split_once(": ") {
        Some(("zone", name)) => reading.zone = Some(jiff::tz::TimeZone::get(name).unwrap()),
        Some(("as", word)) => {
            reading.notation = Notation::named(word);
            let pattern = word
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'));
            reading.pattern = pattern.map(String::from);
            assert!(!reading.is_default(), "`{setting}` is no setting");
        }
        _ => assert_eq!(setting, ""),
    }
}

fn converted(json: &str, to: &str, reading: &Reading) -> Result<String, Mismatch> {
    let mut tape = Tape::default();
    let value = tape.read(json.as_bytes(), 8, "body").unwrap();
    let mut out = String::new();
    convert(value.into(), &of_name(to), reading, &mut out).map(|()| out)
}

fn converted_with(json: &str, to: &str, setting: &str) -> Result<String, Mismatch> {
    let mut reading = Reading::default();
    set(&mut reading, setting);
    converted(json, to, &reading)
}

#[test]
fn the_first_fix_that_an_error_names_gives_the_right_value() {
    let noon = "2026-05-21 12:00:00.000000+00";
    for (json, to, expected) in [
        ("20594", "date", "2026-05-21"),
        ("46163", "date", "2026-05-21"),
        ("20260521", "date", "2026-05-21"),
        ("46163.5", "timestamptz", noon),
        ("1779364800", "timestamptz", noon),
        ("1779364800000", "timestamptz", noon),
        ("1779364800000000", "timestamptz", noon),
        ("1779364800000000000", "timestamptz", noon),
        ("1779364800000", "date", "2026-05-21"),
        (r#""21/05/2026""#, "date", "2026-05-21"),
        (r#""5/21/2026""#, "date", "2026-05-21"),
        (r#""21/05/26""#, "date", "2026-05-21"),
        (r#""21-May-26""#, "date", "2026-05-21"),
        (r#""21.05.2026 12:00""#, "timestamptz", noon),
        (r#""2026-05-21T12:00:00""#, "timestamptz", noon),
        (r#""2026-05-21T14:00:00+02:00""#, "timestamp", &noon[..26]),
        (r#""2026-05-22T01:00:00+02:00""#, "date", "2026-05-21"),
        ("49500000", "time", "13:45:00"),
        ("90", "interval", "90000000 microseconds"),
        (r#""00ff10""#, "bytea", r"\x00ff10"),
        (r#""a b""#, "bytea", r"\x612062"),
        ("[20594]", "date[]", r#"{"2026-05-21"}"#),
    ] {
        let mut reading = Reading::default();
        let mut outcome = converted(json, to, &reading);
        assert!(outcome.is_err(), "{json} needs no advice");
        for _ in 0..2 {
            let Err(why) = &outcome else { break };
            set(&mut reading, why.split('`').nth(1).expect(why));
            outcome = converted(json, to, &reading);
        }
        assert_eq!(outcome.as_deref(), Ok(expected), "{json}");
    }
}

#[test]
fn no_reading_gives_a_time_that_the_sender_cannot_have_meant() {
    for (json, setting, cause) in [
        (r#""21/05/26""#, r#"as: "%d/%m/%Y""#, r#"`as: "%d/%m/%y"`"#),
        (r#""26-05-21""#, r#"as: "%F""#, r#"`as: "%y-%m-%d"`"#),
        (r#""21/05/202""#, r#"as: "%d/%m/%Y""#, "short year"),
        (r#""2026111""#, r#"as: "%Y%m%d""#, "too few digits"),
        (r#""260511""#, r#"as: "%Y%m%d""#, "does not follow"),
        (r#""31/02/2026""#, r#"as: "%d/%m/%Y""#, "does not follow"),
        (r#""2026-05-21T10:00:00+25:00""#, "", "from UTC"),
        (r#""2026-05-21T10:00:00-16:00""#, "", "from UTC"),
        (r#""2026-05-21 +2400""#, r#"as: "%F %z""#, "from UTC"),
        ("60", "as: spreadsheet_days", "before March 1900"),
        ("1e30", "as: spreadsheet_days", "outside the years"),
        ("[26, 5, 21]", "", "[year, month, day]"),
        ("[2026, 2, 30]", "", "[year, month, day]"),
        ("[2026, 5, 21, 1, 2, 3, 456]", "", "[year, month, day]"),
        (
            r#"{"year": 2026, "month": 5, "day": 21, "hours": 9}"#,
            "",
            "an object",
        ),
    ] {
        let why = converted_with(json, "timestamp", setting).expect_err(json);
        assert!(why.contains(cause), "{json}: {why}");
    }
}

#[test]
fn each_standard_encoding_has_its_value() {
    let square = "AQMAAAABAAAABQAAAAAAAAAAAPA/AAAAAAAAAEAAAAAAAAAIQAAAAAAAAABAAAAAAAAACEAAAAAAAAAQQAAAAAAAAPA/AAAAAAAAEEAAAAAAAADwPwAAAAAAAABA";
    let a_box = format!(r#"{{"wkb": "{square}", "extensions": {{"type": "box"}}}}"#);
    for (json, to, setting, expected) in [
        (r#""21/05/0026""#, "date", r#"as: "%d/%m/%Y""#, "0026-05-21"),
        (r#""2026-05-21Z""#, "date", "", "2026-05-21"),
        (r#""01:02:03.5Z""#, "time", "", "01:02:03.5"),
        (
            r#""2026-05-21 14:00 Europe/Berlin""#,
            "timestamptz",
            r#"as: "%F %R %Q""#,
            "2026-05-21 12:00:00.000000+00",
        ),
        (
            "0.572916666666667",
            "time",
            "as: spreadsheet_days",
            "13:45:00",
        ),
        ("[2024, 1, 31]", "date", "", "2024-01-31"),
        ("[[2024, 1, 31]]", "date[]", "", r#"{"2024-01-31"}"#),
        (
            "[2024, 1, 31, 9, 5]",
            "timestamp",
            "",
            "2024-01-31 09:05:00.000000",
        ),
        ("[9, 5, 1, 500000000]", "time", "", "09:05:01.5"),
        (
            r#"{"year": 2026, "month": 5, "day": 21, "hour": 9, "minute": 0, "second": 0, "nanos": 0, "offsetSeconds": -10800, "zoneId": null}"#,
            "timestamptz",
            "",
            "2026-05-21 12:00:00.000000+00",
        ),
        (
            r#"{"year": null, "specialValue": "NEGATIVE_INFINITY"}"#,
            "date",
            "",
            "-infinity",
        ),
        (
            r#"{"months": -2, "days": 3, "nanos": 5000}"#,
            "interval",
            "",
            "+0 years -2 months +3 days +0 hours +0 minutes +0 seconds +5 microseconds",
        ),
        (
            r#"{"a\"": "b", "c": null}"#,
            "hstore",
            "",
            r#""a\""=>"b","c"=>NULL"#,
        ),
        (r#""{\"a\": 1}""#, "hstore", "", r#""a"=>"1""#),
        ("true", "bit", "", "1"),
        (r#"{"x": 2.5, "y": -7.0}"#, "point", "", "(2.5,-7.0)"),
        (
            r#"{"center": {"x": 1, "y": 2}, "radius": 3}"#,
            "circle",
            "",
            "<(1,2),3>",
        ),
        (&a_box, "box", "", "(1.0,2.0),(3.0,4.0)"),
        (
            r#"{"wkb": "AQI=", "srid": 4326}"#,
            "geometry",
            "",
            "SRID=4326;0102",
        ),
        ("[1, 2.5]", "vector", "", "[1,2.5]"),
        (
            r#"{"dimensions": 5, "vector": [[1, 0.5]]}"#,
            "sparsevec",
            "",
            "{1:0.5}/5",
        ),
    ] {
        assert_eq!(
            converted_with(json, to, setting).as_deref(),
            Ok(expected),
            "{json}"
        );
    }
}
