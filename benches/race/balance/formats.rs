//! The same events in each wire format.

use serde_json::json;

use super::events::{Event, Events};
use super::traffic::Format;
use crate::support::endpoint::Endpoint;

const SECONDS: i64 = 1_893_553_445;
const PROTO: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; message Change {
    string event_id = 1; string type = 2; google.protobuf.Timestamp occurred_at = 3; string correlation_id = 4;
    sint64 employee_id = 5; sint64 version = 6; double days = 7; string kind = 8; string note = 9; }"#;
const COLUMNS: [(&str, &str); 5] = [
    ("employee_id", "int64"),
    ("version", "int64"),
    ("days", "double"),
    ("kind", "string"),
    ("note", "string"),
];

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn zigzag(number: i64) -> Vec<u8> {
    varint((number << 1 ^ number >> 63) as u64)
}

impl Format {
    /// The source's settings.
    pub fn source(self) -> &'static str {
        match self {
            Self::Json => "",
            Self::CloudEvents => "format: cloudevents",
            Self::Debezium | Self::Mirror => "format: debezium",
            Self::ConnectJson => "format: connect_json",
            Self::Avro => "format: avro",
            Self::Protobuf => "format: protobuf",
            Self::JsonSchema => "format: json_schema",
        }
    }

    /// Has one schema, whatever id is asked for.
    pub fn registry(self) -> Option<Endpoint> {
        let time = json!({ "type": "long", "logicalType": "timestamp-millis" });
        let fields = [
            ("event_id", json!("string")),
            ("type", json!("string")),
            ("occurred_at", time),
            ("correlation_id", json!("string")),
        ];
        let fields = fields
            .into_iter()
            .chain(COLUMNS.map(|(name, kind)| (name, json!(kind.replace("int64", "long")))));
        let fields: Vec<_> = fields
            .map(|(name, kind)| json!({ "name": name, "type": kind }))
            .collect();
        let answer = match self {
            Self::Avro => {
                json!({ "schema": json!({ "type": "record", "name": "Change", "fields": fields }).to_string() })
            }
            Self::Protobuf => json!({ "schema": PROTO, "schemaType": "PROTOBUF" }),
            Self::JsonSchema => json!({ "schema": "{}", "schemaType": "JSON" }),
            _ => return None,
        };
        Some(Endpoint::new(move |_| {
            Some(format!("200 OK\r\n\r\n{answer}"))
        }))
    }

    /// What goes in front of each event.
    pub fn preamble(self) -> Vec<u8> {
        let fields =
            COLUMNS.map(|(name, kind)| json!({ "type": kind, "optional": true, "field": name }));
        let row = |side| json!({ "type": "struct", "fields": fields, "optional": true, "name": "leave.public.balance.Value", "field": side });
        match self {
            Self::Mirror => format!(
                r#"{{"schema":{},"payload":"#,
                json!({ "type": "struct", "fields": [row("before"), row("after")] })
            )
            .into(),
            Self::ConnectJson => {
                let envelope = ["event_id", "type", "occurred_at", "correlation_id"]
                    .map(|name| json!({ "type": "string", "field": name }));
                let schema =
                    json!({ "type": "struct", "fields": ([&envelope[..], &fields].concat()) });
                format!(r#"{{"schema":{schema},"payload":"#).into()
            }
            Self::Avro | Self::JsonSchema => vec![0, 0, 0, 0, 1],
            Self::Protobuf => vec![0, 0, 0, 0, 1, 0],
            _ => Vec::new(),
        }
    }

    pub fn encode(self, events: &Events, event: &Event) -> Vec<u8> {
        let Event {
            id,
            key,
            version,
            days,
            ..
        } = event;
        let note = &events.note;
        let kind = "LeaveBalanceChanged";
        let row = || {
            format!(
                r#"{{"employee_id":{key},"version":{version},"days":{days:?},"kind":"annual","note":"{note}"}}"#
            )
        };
        let flow = id.simple().to_string();
        let days = days.to_le_bytes().to_vec();
        match self {
            Self::Json | Self::JsonSchema => events.json(event).into(),
            Self::ConnectJson => (events.json(event) + "}").into(),
            Self::CloudEvents => format!(
                r#"{{"specversion":"1.0","id":"{id}","source":"/leave","type":"{kind}","time":"2030-01-02T03:04:05.678Z","correlationid":"{flow}","data":{}}}"#,
                row()
            )
            .into(),
            Self::Debezium | Self::Mirror => format!(
                r#"{{"before":null,"after":{},"source":{{"version":"3.7.1.Final","connector":"postgresql","name":"leave","ts_ms":{SECONDS}678,"snapshot":"false","db":"leave","sequence":"[\"{version}\",\"{version}\"]","schema":"public","table":"balance","txId":{version},"lsn":{version}}},"op":"u","ts_ms":{SECONDS}678}}{}"#,
                row(),
                if self == Self::Mirror { "}" } else { "" }
            )
            .into(),
            Self::Avro => {
                let text = |text: &str| [zigzag(text.len() as i64), text.into()].concat();
                [text(&id.to_string()), text(kind), zigzag(SECONDS * 1000), text(&flow), zigzag(*key), zigzag(*version), days, text("annual"), text(note)].concat()
            }
            Self::Protobuf => {
                let sized = |field: u8, bytes: &[u8]| [vec![field << 3 | 2], varint(bytes.len() as u64), bytes.into()].concat();
                let time = sized(3, &[vec![1 << 3], varint(SECONDS as u64)].concat());
                let start = [sized(1, id.to_string().as_bytes()), sized(2, kind.as_bytes()), time, sized(4, flow.as_bytes())];
                let numbers = [vec![5 << 3], zigzag(*key), vec![6 << 3], zigzag(*version), vec![7 << 3 | 1], days];
                [start.concat(), numbers.concat(), sized(8, b"annual"), sized(9, note.as_bytes())].concat()
            }
        }
    }
}
