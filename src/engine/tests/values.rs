//! Every kind of value, through a column and through an `sql` parameter, read back from Postgres.

use super::database::Database;
use super::rig::Rig;

/// The JSON of a value, and either the text that Postgres then holds or a part of the refusal.
type Sample = (&'static str, Result<&'static str, &'static str>);

/// A type, further settings of the value, and samples.
#[rustfmt::skip]
const CASES: &[(&str, &str, &[Sample])] = &[
    ("smallint", "", &[("-32768", Ok("-32768")), ("32768", Err("out of range")), ("null", Ok("NULL"))]),
    ("integer", "", &[("\"42\"", Ok("42")), ("1.0", Ok("1")), ("1e3", Ok("1000")), ("1.5", Err("not a whole number")), ("true", Err("not a whole number")), ("[1]", Err("is an array"))]),
    ("bigint", "", &[("9007199254740993", Ok("9007199254740993")), ("9223372036854775808", Err("out of range")), ("1e999999999", Err("out of range"))]),
    ("numeric", "", &[("0.1", Ok("0.1")), ("9007199254740993.10", Ok("9007199254740993.10")), ("\"12.50\"", Ok("12.50")), ("1e999999", Err("out of range")), ("\"1,5\"", Err("not a number"))]),
    ("numeric(5,2)", "", &[("1.005", Ok("1.01")), ("1000", Err("overflow"))]),
    ("real", "", &[("0.1", Ok("0.1")), ("1e39", Err("out of range")), ("1e-60", Err("out of range"))]),
    ("double precision", "", &[("0.1", Ok("0.1")), ("\"-Infinity\"", Ok("-Infinity")), ("\"NaN\"", Ok("NaN"))]),
    ("boolean", "", &[("true", Ok("true")), ("\"False\"", Ok("false")), ("0", Ok("false")), ("\"maybe\"", Err("not true or false"))]),
    ("text", "", &[(r#""'); DROP TABLE x; --\\ \ud83d\ude00""#, Ok("'); DROP TABLE x; --\\ 😀")), ("0.10", Ok("0.10")), ("\"\"", Ok("")), (r#""a\u0000""#, Err("NUL")), ("{}", Err("is an object"))]),
    ("varchar(3)", "", &[("\"abc\"", Ok("abc")), ("\"abcd\"", Err("too long"))]),
    ("char(3)", "", &[("\"ab\"", Ok("ab")), ("\"abcd\"", Err("too long"))]),
    ("uuid", "", &[("\"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11\"", Ok("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")), ("\"a0ee\"", Err("not a UUID"))]),
    ("date", "", &[("\"2030-01-02\"", Ok("2030-01-02")), ("\"2030-01-02T00:00:00\"", Ok("2030-01-02")), ("\"infinity\"", Ok("infinity")), ("\"2030-01-02T23:00:00Z\"", Err("zone")), ("\"03/04/2026\"", Err("as: \"%d/%m/%Y\"")), ("\"2030-02-30\"", Err("ISO 8601"))]),
    ("date", "as: '%d/%m/%Y'", &[("\"03/04/2026\"", Ok("2026-04-03")), ("\"2026-04-03\"", Err("pattern"))]),
    ("date", "zone: Asia/Tokyo", &[("\"2030-01-02T23:00:00Z\"", Ok("2030-01-03"))]),
    ("date", "as: epoch_days", &[("-1", Ok("1969-12-31"))]),
    ("time", "", &[("\"13:45\"", Ok("13:45:00")), ("\"03:04:05.1234567\"", Ok("03:04:05.123457")), ("\"25:00\"", Err("time of day")), ("\"10:00:00+02:00\"", Err("time of day")), ("1345", Err("as: millis"))]),
    ("timestamp", "", &[("\"2030-01-02T03:04:05.1234567\"", Ok("2030-01-02 03:04:05.123457")), ("\"2030-01-02T03:04:05Z\"", Ok("2030-01-02 03:04:05")), ("\"-infinity\"", Ok("-infinity")), ("\"2030-01-02T03:04:05+02:00\"", Err("zone"))]),
    ("timestamptz", "", &[
        ("\"2030-01-02T03:04:05.1234567+02:00\"", Ok("2030-01-02 01:04:05.123457+00")),
        ("\"2030-01-02 03:04:05z\"", Ok("2030-01-02 03:04:05+00")),
        ("\"9999-12-31T23:59:59.9999999Z\"", Ok("10000-01-01 00:00:00+00")),
        ("\"0001-01-01T00:00:00+02:00\"", Ok("0001-12-31 22:00:00+00 BC")),
        ("\"infinity\"", Ok("infinity")),
        ("\"2030-01-02T03:04:05\"", Err("add `zone: UTC`")),
        ("1893553445", Err("as: epoch_seconds")),
        ("\"now\"", Err("ISO 8601")),
    ]),
    ("timestamptz(3)", "", &[("\"2030-01-02T03:04:05.1235Z\"", Ok("2030-01-02 03:04:05.124+00"))]),
    ("timestamptz", "as: epoch_millis", &[("1893553445678", Ok("2030-01-02 03:04:05.678+00")), ("1e30", Err("years 1 to 9999"))]),
    ("timestamptz", "as: epoch_seconds", &[("1893553445.25", Ok("2030-01-02 03:04:05.25+00"))]),
    ("timestamptz", "zone: Europe/Berlin", &[("\"2030-07-01T12:00:00\"", Ok("2030-07-01 10:00:00+00")), ("\"2030-10-27T02:30:00\"", Ok("2030-10-27 01:30:00+00"))]),
    ("interval", "", &[("\"P1DT2H\"", Ok("1 day 02:00:00")), ("\"-PT1.5S\"", Ok("-00:00:01.5")), ("\"1.02:03:04.5\"", Ok("1 day 02:03:04.5")), ("\"02:03:04.5\"", Ok("02:03:04.5")), ("\"3 days\"", Ok("3 days")), ("90", Err("as: seconds")), ("\"soon\"", Err("interval"))]),
    ("interval", "as: seconds", &[("90.5", Ok("00:01:30.5"))]),
    ("json", "", &[("{\"b\": 0.10,  \"a\":1}", Ok("{\"b\": 0.10,  \"a\":1}")), ("\"x\"", Ok("\"x\""))]),
    ("jsonb", "", &[("{\"n\":[9007199254740993,0.1]}", Ok("{\"n\": [9007199254740993, 0.1]}")), (r#"{"a":["\u0000"]}"#, Err("NUL")), ("[1e999999]", Err("overflow"))]),
    ("bytea", "", &[("\"AP8=\"", Ok("\\x00ff")), (r#""\\x00FF""#, Ok("\\x00ff")), ("\"a b\"", Err("as: utf8")), ("\"ff\"", Err("as: hex"))]),
    ("bytea", "as: utf8", &[("\"hi\"", Ok("\\x6869"))]),
    ("inet", "", &[("\"192.0.2.1/24\"", Ok("192.0.2.1/24")), ("\"192.0.2\"", Err("inet"))]),
    ("\"Mood\"", "", &[("\"glad\"", Ok("glad")), ("\"cross\"", Err("enum"))]),
    ("code", "", &[("\"AB\"", Ok("AB")), ("\"ABC\"", Err("too long")), ("\"ab\"", Err("check constraint"))]),
    ("bigint[]", "", &[("[9007199254740993,null]", Ok("{9007199254740993,NULL}")), ("[[1],[2]]", Ok("{{1},{2}}")), ("[]", Ok("{}")), ("[\"x\"]", Err("has an element that")), ("1", Err("not an array"))]),
    ("text[]", "", &[(r#"["a,b","NULL","\"\\",""]"#, Ok(r#"{"a,b","NULL","\"\\",""}"#))]),
    ("varchar(2)[]", "", &[("[\"abc\"]", Err("too long"))]),
    ("\"Mood\"[]", "", &[("[\"glad\"]", Ok("{glad}"))]),
    ("code[]", "", &[("[\"AB\"]", Ok("{AB}")), ("[\"ABC\"]", Err("too long"))]),
    ("jsonb[]", "", &[("[[1],{\"a\":1}]", Ok(r#"{[1],"{\"a\": 1}"}"#))]),
    ("int4range", "", &[("\"[1,5]\"", Ok("[1,6)"))]),
    ("bit(3)", "", &[("\"101\"", Ok("101")), ("\"1010\"", Err("does not match"))]),
    // Postgres reports this type's bad input as a syntax error.
    ("tsquery", "", &[("\"a & b\"", Ok("'a' & 'b'")), ("\"a & & b\"", Err("syntax error"))]),
];

#[test]
fn values_convert_by_the_type_that_they_feed() {
    let database = Database::new();
    database.run("SET TimeZone = UTC; CREATE TYPE \"Mood\" AS ENUM ('glad'); CREATE DOMAIN code AS varchar(2) CHECK (VALUE = upper(VALUE))");
    // No value may depend on the session's settings.
    database.run(&format!(
        "ALTER DATABASE {0} SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE {0} SET DateStyle = 'SQL, DMY'",
        database.name
    ));
    for (case, (of_type, settings, samples)) in CASES.iter().enumerate() {
        for (way, action) in [
            "upsert: TABLE, key: [id]",
            "sql: 'INSERT INTO TABLE (id, v) VALUES (:id, :v)'",
        ]
        .into_iter()
        .enumerate()
        {
            let name = format!("values_{case}_{way}");
            database.run(&format!(
                "CREATE TABLE {name} (id int PRIMARY KEY, v {of_type})"
            ));
            let file = format!(
                "sources: [{{ name: s, kafka: {{ topics: [t] }}, event: {{ id: position }} }}]
handlers: [{{ name: h, values: {{ id: kafka.offset, v: {{ from: $.v, {settings} }} }}, {} }}]",
                action.replace("TABLE", &name)
            );
            Rig::new(&database, &name, &file)
                .apply(samples.iter().map(|(json, _)| format!("{{\"v\":{json}}}")))
                .unwrap();
            for (offset, (json, expected)) in samples.iter().enumerate() {
                let stored =
                    database.rows(&format!("SELECT v::text FROM {name} WHERE id = {offset}"));
                let refused = database.rows(&format!(
                    "SELECT message FROM counterfoil.inbox WHERE pipeline = '{name}' AND \"offset\" = {offset}"
                ));
                let is_right = match (expected, &stored[..], &refused[..]) {
                    (Ok(text), [stored], []) => stored == text,
                    (Err(part), [], [message]) => message.contains(part),
                    _ => false,
                };
                assert!(
                    is_right,
                    "{json} as {of_type} by `{action}`: expected {expected:?}, got {stored:?} {refused:?}"
                );
            }
        }
    }
}
