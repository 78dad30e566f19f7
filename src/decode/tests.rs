//! The wire formats on damaged and lying input.

use super::logical::{Logical, write_decimal};
use super::registry::{avro, protobuf};
use super::test_record::record_with_body;
use super::wire::{Scratch, Translator};
use crate::config::{Limits, Pipeline};
use crate::model::json::Tape;

const LIMITS: Limits = Limits {
    event_bytes: 10_000,
    ..Limits::DEFAULT
};
const AVRO: &str = r#"{"type": "record", "name": "a.Node", "fields": [
    {"name": "n", "type": "long"}, {"name": "s", "type": ["null", "string"]}, {"name": "nothing", "type": {"type": "array", "items": "null"}},
    {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "scale": 2}}, {"name": "t", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "m", "type": {"type": "map", "values": "double"}}, {"name": "next", "type": ["null", "Node"]}]}"#;
const NODE: &[u8] = b"\x03\x02\x02x\x02\x00\x04\x04\xd2\x02\x00\x00";

/// The bytes with a few of them changed, added or cut off.
fn damaged(random: &mut fastrand::Rng, whole: &[u8]) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let other = whole[random.usize(..whole.len())];
        match random.u8(..5) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, [0xff; 9].into_iter().take(random.usize(..10)))),
            2 => bytes.insert(at, random.u8(..)),
            _ => bytes
                .iter_mut()
                .skip(at)
                .take(1)
                .for_each(|byte| *byte = other),
        }
    }
    bytes
}

#[track_caller]
fn assert_is_bounded_json(decoded: Result<String, &str>) {
    if let Ok(json) = decoded {
        assert!(
            json.len() < 2 * LIMITS.event_bytes
                && Tape::default().read(json.as_bytes(), 200, "").is_ok(),
            "{json}"
        );
    }
}

#[test]
fn decimals_keep_every_digit() {
    let mut random = fastrand::Rng::with_seed(1);
    let written = |bytes: &[u8], scale| {
        let mut out = String::new();
        write_decimal(bytes, scale, &mut out).map(|()| out).unwrap()
    };
    for number in (0..2000)
        .map(|_| random.i128(..) >> random.u8(..128))
        .chain([0, -1, i128::MIN, -1_000_000_000])
    {
        assert_eq!(written(&number.to_be_bytes(), 0), number.to_string());
    }
    assert_eq!(
        [
            written(b"\x04\xd2", 2),
            written(b"\xfb", 3),
            written(b"", 1),
            written(b"\x05", -2)
        ],
        ["12.34", "-0.005", "0.0", "5e2"]
    );
}

#[test]
fn times_are_spelt_by_their_unit() {
    for (name, number, expected) in [
        ("io.debezium.time.Date", -1, "\"1969-12-31\""),
        (
            "io.debezium.time.MicroTime",
            3_600_000_001,
            "\"01:00:00.000001\"",
        ),
        (
            "io.debezium.time.Timestamp",
            -1,
            "\"1969-12-31T23:59:59.999\"",
        ),
        (
            "io.debezium.time.MicroTimestamp",
            9_223_372_036_825_200_000,
            "\"infinity\"",
        ),
        (
            "timestamp-micros",
            253_402_300_799_999_999,
            "\"9999-12-31T23:59:59.999999Z\"",
        ),
        ("timestamp-millis", 1 << 60, "1152921504606846976"),
    ] {
        let mut out = String::new();
        Logical::named(name, 0)
            .unwrap()
            .write_number(number, &mut out);
        assert_eq!(out, expected);
    }
}

#[test]
fn avro_that_lies_fails_within_the_limits() {
    let schema = avro::Schema::parse(&[AVRO]).unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let expected = r#"{"n":-2,"s":"x","nothing":[null],"d":12.34,"t":"1970-01-01T00:00:00.001Z","m":{},"next":null}"#;
    let decode = |schema: &avro::Schema, bytes: &[u8]| Ok(schema.decode(bytes, LIMITS)?.json);
    assert_eq!(decode(&schema, NODE).unwrap(), expected);
    assert!(
        schema
            .decode(b"\x00\x00\xfe\xff\xff\xff\xff\xff\xff\x7f", LIMITS)
            .unwrap_err()
            .contains("larger than")
    );
    assert!(
        schema
            .decode(
                &b"\x00\x00\x00\x00\x00\x00\x02".repeat(200),
                Limits::DEFAULT
            )
            .unwrap_err()
            .contains("deeper than")
    );
    for _ in 0..10_000 {
        assert_is_bounded_json(decode(&schema, &damaged(&mut random, NODE)));
        if let Ok(other) = avro::Schema::parse(&[&String::from_utf8_lossy(&damaged(
            &mut random,
            AVRO.as_bytes(),
        ))]) {
            assert_is_bounded_json(decode(&other, NODE));
        }
    }
}

#[test]
fn protobuf_that_lies_fails_within_the_limits() {
    let text = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; message First {}
        message Outer { message Inner { sint64 n = 1; map<int32, string> m = 2; google.protobuf.Timestamp t = 3; repeated Inner more = 4; } }"#;
    let schema = protobuf::Schema::parse([(protobuf::ROOT.into(), text.into())].into()).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let decode = |mut bytes: &[u8]| protobuf::decode(schema.message(&mut bytes)?, bytes, LIMITS);
    let whole = b"\x04\x02\x00\x08\x03\x12\x05\x08\x01\x12\x01x\x1a\x02\x08\x01\x22\x00";
    assert_eq!(
        decode(whole).unwrap(),
        r#"{"n":-2,"m":{"1":"x"},"t":"1970-01-01T00:00:01Z","more":[{"n":0,"m":{},"t":null,"more":[]}]}"#
    );
    // 2^56 seconds, whose microseconds overflow.
    let distant = [
        &whole[..3],
        b"\x1a\x0a\x08\x80\x80\x80\x80\x80\x80\x80\x80\x01",
    ]
    .concat();
    assert_eq!(
        decode(&distant).unwrap(),
        r#"{"n":0,"m":{},"t":72057594037927936,"more":[]}"#
    );
    let crowded = [&whole[..3], &b"\x22\x00".repeat(600_000)].concat();
    assert!(decode(&crowded).unwrap_err().contains("larger than 1 MiB"));
    (0..10_000).for_each(|_| assert_is_bounded_json(decode(&damaged(&mut random, whole))));
}

#[test]
fn a_damaged_envelope_gives_json_or_a_failure() {
    let change = br#"{"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"},"field":"d"}]}]},"payload":{"op":"u","after":{"d":"BNI=","a":[1]},"source":{"lsn":5,"sequence":"[\"7\",\"5\"]"}}}"#;
    let event = br#"{"specversion":"1.0","id":"1","source":"s","datacontenttype":"application/json","data_base64":"eyJkIjoxMi4zNCwiYSI6WzFdfQ=="}"#;
    for (format, whole) in [("debezium", &change[..]), ("cloudevents", event)] {
        let text = format!("{{ name: a, database: {{ url: 'postgres://h' }}, kafka: {{ brokers: b }}, handlers: [{{ name: h, sql: SELECT }}],
            sources: [{{ name: s, kafka: {{ topics: [t] }}, format: {format} }}] }}");
        let translator = Translator::new(
            &Pipeline::parse("", &text, &|_| None).unwrap_or_else(|problems| panic!("{problems}")),
            0,
        );
        let mut scratch = Scratch::default();
        let mut random = fastrand::Rng::with_seed(4);
        let mut translate = |body: Vec<u8>| {
            let record = record_with_body(body);
            translator.translate(&record, &mut scratch).ok()?.body
        };
        for _ in 0..5_000 {
            // The second time, its schema is known.
            assert_eq!(
                translate(whole.to_vec()).as_deref(),
                Some(r#"{"d":12.34,"a":[1]}"#)
            );
            assert_is_bounded_json(
                translate(damaged(&mut random, whole))
                    .filter(|_| format == "debezium")
                    .ok_or(""),
            );
        }
    }
}
