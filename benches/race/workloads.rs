//! What is raced, and by whom.

use std::time::Duration;

use crate::contenders::Contender;
use crate::options::Options;
use crate::results::Heat;
use crate::shape::{Arrival, Format, Keys, Shape};
use crate::{drain, files, latency, ledger, relay, webhooks};

pub struct Workload {
    pub name: &'static str,
    pub entrants: &'static [&'static str],
    pub shape: Shape,
    pub run: fn(&Shape, &Contender, &Options) -> Heat,
    pub is_repeated: bool,
    pub is_in_tiny_run: bool,
}

const PLAIN: Shape = Shape {
    keys: Keys::Uniform,
    arrival: Arrival::InOrder,
    format: Format::Json,
    adds: false,
    poison: None,
    note_bytes: 40,
    one_in: 1,
    partitions: 12,
    delay: None,
    stored: 0,
    prunes: false,
    tls: None,
};

const fn drained(name: &'static str, entrants: &'static [&'static str], shape: Shape) -> Workload {
    Workload {
        name,
        entrants,
        shape,
        run: drain::run,
        is_repeated: true,
        is_in_tiny_run: false,
    }
}

const fn tiny(workload: Workload) -> Workload {
    Workload {
        is_in_tiny_run: true,
        ..workload
    }
}

const fn in_format(name: &'static str, format: Format) -> Workload {
    drained(
        name,
        ALONE,
        Shape {
            format,
            one_in: 4,
            ..PLAIN
        },
    )
}

const ALONE: &[&str] = &["counterfoil"];
const WITH_SINK: &[&str] = &["counterfoil", "sink"];

pub const WORKLOADS: &[Workload] = &[
    tiny(drained(
        "upserts",
        &["counterfoil", "floor", "sink", "bold", "inbox", "loop"],
        PLAIN,
    )),
    drained(
        "delay",
        ALONE,
        Shape {
            delay: Some(Duration::from_millis(2)),
            ..PLAIN
        },
    ),
    drained(
        "tls-off",
        ALONE,
        Shape {
            tls: Some(false),
            ..PLAIN
        },
    ),
    drained(
        "tls",
        ALONE,
        Shape {
            tls: Some(true),
            ..PLAIN
        },
    ),
    drained(
        "new-keys",
        WITH_SINK,
        Shape {
            keys: Keys::New,
            one_in: 2,
            ..PLAIN
        },
    ),
    drained(
        "hot-keys",
        WITH_SINK,
        Shape {
            keys: Keys::Hot,
            ..PLAIN
        },
    ),
    tiny(drained(
        "increments",
        &["counterfoil", "loop"],
        Shape {
            adds: true,
            one_in: 5,
            ..PLAIN
        },
    )),
    drained(
        "shuffled",
        &["counterfoil", "inbox", "sink"],
        Shape {
            arrival: Arrival::Shuffled,
            ..PLAIN
        },
    ),
    drained(
        "replay",
        &["counterfoil", "inbox"],
        Shape {
            arrival: Arrival::Replayed,
            one_in: 2,
            ..PLAIN
        },
    ),
    drained(
        "poison-0",
        ALONE,
        Shape {
            poison: Some(0.0),
            one_in: 2,
            ..PLAIN
        },
    ),
    drained(
        "poison-0.1",
        ALONE,
        Shape {
            poison: Some(0.001),
            one_in: 2,
            ..PLAIN
        },
    ),
    tiny(drained(
        "poison-5",
        ALONE,
        Shape {
            poison: Some(0.05),
            one_in: 2,
            ..PLAIN
        },
    )),
    drained(
        "10kB",
        WITH_SINK,
        Shape {
            note_bytes: 9_720,
            one_in: 25,
            ..PLAIN
        },
    ),
    drained(
        "1-partition",
        WITH_SINK,
        Shape {
            partitions: 1,
            one_in: 2,
            ..PLAIN
        },
    ),
    drained(
        "200-partitions",
        WITH_SINK,
        Shape {
            partitions: 200,
            one_in: 2,
            ..PLAIN
        },
    ),
    in_format("json", Format::Json),
    in_format("cloudevents", Format::CloudEvents),
    in_format("debezium", Format::Debezium),
    tiny(in_format("debezium-mirror", Format::Mirror)),
    in_format("avro", Format::Avro),
    tiny(in_format("protobuf", Format::Protobuf)),
    in_format("json-schema", Format::JsonSchema),
    drained("stored-1x", ALONE, Shape { stored: 1, ..PLAIN }),
    drained(
        "stored-10x",
        ALONE,
        Shape {
            stored: 10,
            ..PLAIN
        },
    ),
    tiny(drained(
        "pruning",
        ALONE,
        Shape {
            stored: 1,
            prunes: true,
            ..PLAIN
        },
    )),
    Workload {
        run: latency::run,
        ..drained(
            "latency",
            &["counterfoil", "loop"],
            Shape {
                keys: Keys::New,
                ..PLAIN
            },
        )
    },
    tiny(Workload {
        run: relay::run,
        ..drained("relay", ALONE, PLAIN)
    }),
    tiny(Workload {
        run: files::run,
        ..drained("csv", ALONE, Shape { one_in: 2, ..PLAIN })
    }),
    Workload {
        run: files::sizes,
        is_repeated: false,
        ..drained(
            "csv-sizes",
            ALONE,
            Shape {
                note_bytes: 860,
                ..PLAIN
            },
        )
    },
    tiny(Workload {
        run: webhooks::run,
        ..drained(
            "webhooks",
            &["counterfoil", "each"],
            Shape {
                one_in: 20,
                ..PLAIN
            },
        )
    }),
    Workload {
        run: ledger::failures,
        is_repeated: false,
        ..drained("failures", ALONE, PLAIN)
    },
];
