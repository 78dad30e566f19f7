//! What is raced, and by whom.

use std::time::Duration;

use crate::balance::traffic::{Arrival, Format, Keys, Traffic};
use crate::balance::{drain, files, latency, ledger, relay, replicas, webhooks};
use crate::contenders::Contender;
use crate::options::Options;
use crate::orders::lopsided::{LOADS, SCALES};
use crate::orders::shapes::{self, SHAPES};
use crate::orders::{console, entities, jobs, waiting};
use crate::results::{Heat, OURS};

/// The groups that run when none is named. They give every target its result.
pub const DEFAULT: [&str; 7] = [
    "rivals", "shapes", "lopsided", "basics", "entities", "jobs", "console",
];

/// One of each kind that is quick, so that a change which breaks the benchmark is noticed.
pub const TINY: [&str; 13] = [
    "upserts",
    "parent-and-lines",
    "hot-update-1x",
    "refused-check-10x",
    "sequence-shuffled",
    "rebuild-1x",
    "pages",
    "debezium-mirror",
    "protobuf",
    "pruning",
    "relay",
    "csv",
    "webhooks",
];

const BARE: Traffic = Traffic {
    keys: Keys::Uniform,
    arrival: Arrival::InOrder,
    format: Format::Json,
    note_bytes: 40,
    one_in: 1,
    partitions: 12,
    delay: None,
    stored: 0,
    prunes: false,
    tls: None,
};
const HALF: Traffic = Traffic { one_in: 2, ..BARE };

type Run = dyn Fn(&Contender, &Options) -> Heat;

pub struct Workload {
    pub name: String,
    pub groups: Vec<&'static str>,
    pub entrants: Vec<&'static str>,
    /// The workload that it is compared with, which runs whenever it does.
    pub control: Option<String>,
    pub is_repeated: bool,
    pub run: Box<Run>,
}

impl Workload {
    fn new(name: &str, run: impl Fn(&Contender, &Options) -> Heat + 'static) -> Self {
        Self {
            name: name.to_owned(),
            groups: Vec::new(),
            entrants: vec![OURS],
            control: None,
            is_repeated: true,
            run: Box::new(run),
        }
    }

    fn within(mut self, group: &'static str) -> Self {
        self.groups.push(group);
        self
    }

    fn against(mut self, rivals: &[&'static str]) -> Self {
        self.entrants.extend(rivals);
        self
    }

    fn beside(mut self, control: &str) -> Self {
        self.control = Some(control.to_owned());
        self
    }

    fn once(mut self) -> Self {
        self.is_repeated = false;
        self
    }

    pub fn answers_to(&self, name: &str) -> bool {
        name == "all" || name == self.name || self.groups.contains(&name)
    }
}

pub fn all() -> Vec<Workload> {
    let groups = [
        ("rivals", rivals()),
        ("shapes", shapes()),
        ("basics", basics()),
        ("lopsided", lopsided()),
        ("entities", entities()),
        ("jobs", jobs()),
        (
            "console",
            vec![Workload::new("pages", |_, options| console::run(options)).once()],
        ),
        ("formats", formats()),
        ("scaling", scaling()),
        ("extras", extras()),
    ];
    groups
        .into_iter()
        .flat_map(|(group, members)| {
            members
                .into_iter()
                .map(move |workload| workload.within(group))
        })
        .collect()
}

/// The workloads and groups of these names, with their controls.
pub fn chosen(names: &[&str]) -> Vec<Workload> {
    let is_named = |workload: &Workload| names.iter().any(|name| workload.answers_to(name));
    let controls: Vec<String> = all()
        .into_iter()
        .filter(is_named)
        .filter_map(|workload| workload.control)
        .collect();
    all()
        .into_iter()
        .filter(|workload| is_named(workload) || controls.contains(&workload.name))
        .collect()
}

pub fn parse_name(name: &str) -> Result<String, String> {
    let workloads = all();
    if workloads.iter().any(|workload| workload.answers_to(name)) {
        return Ok(name.to_owned());
    }
    let names: Vec<String> = workloads
        .into_iter()
        .map(|workload| workload.name)
        .collect();
    Err(format!(
        "--help names the groups, and the workloads are {}",
        names.join(", ")
    ))
}

fn on_balance(
    name: &str,
    run: fn(&Traffic, &Contender, &Options) -> Heat,
    traffic: Traffic,
) -> Workload {
    Workload::new(name, move |contender, options| {
        run(&traffic, contender, options)
    })
}

fn drained(name: &str, traffic: Traffic) -> Workload {
    on_balance(name, drain::run, traffic)
}

fn in_format(name: &str, format: Format) -> Workload {
    drained(name, Traffic { format, ..HALF }).beside("json")
}

fn rivals() -> Vec<Workload> {
    let shuffled = Traffic {
        arrival: Arrival::Shuffled,
        ..BARE
    };
    vec![
        drained("upserts", BARE).against(&["floor", "sink", "debezium"]),
        // It is there to count wrong rows, which one round does.
        drained("shuffled", shuffled)
            .against(&["sink", "debezium"])
            .once(),
    ]
}

fn shapes() -> Vec<Workload> {
    let workload = |shape: &'static shapes::Shape| {
        Workload::new(shape.name, |contender, options| {
            shape.run(contender, options)
        })
        .against(shape.floor.map(|_| "floor").as_slice())
        .beside(shapes::PLAIN)
    };
    SHAPES.iter().map(workload).collect()
}

fn basics() -> Vec<Workload> {
    let new_keys = Traffic {
        keys: Keys::New,
        ..BARE
    };
    vec![
        drained("json", HALF),
        in_format("debezium-mirror", Format::Mirror).within("formats"),
        on_balance("latency", latency::run, new_keys),
    ]
}

fn lopsided() -> Vec<Workload> {
    let mut workloads = Vec::new();
    for load in LOADS {
        for scale in SCALES {
            let even = Workload::new(&load.even_workload(scale), move |_, options| {
                load.run_even(scale, options)
            });
            let skewed = Workload::new(&load.workload(scale), move |_, options| {
                load.run(scale, options)
            })
            .beside(&even.name);
            workloads.extend(
                [even, skewed].map(|workload| workload.within(load.name).within(load.skew.group())),
            );
        }
    }
    workloads.extend(SCALES.map(|scale| {
        Workload::new(&waiting::workload(scale), move |_, options| {
            waiting::run(scale, options)
        })
        .within("waiting")
    }));
    workloads
}

fn entities() -> Vec<Workload> {
    let stream = |name, source, is_shuffled| {
        Workload::new(name, move |_, options| {
            entities::run(source, is_shuffled, options)
        })
    };
    let release = |scale| {
        Workload::new(&format!("release-{scale}x"), move |_, options| {
            entities::release(scale, options)
        })
    };
    vec![
        stream("no-entity", entities::UNNAMED, false),
        stream("entity", entities::NAMED, false).beside("no-entity"),
        stream("sequence", entities::NUMBERED, false).beside("no-entity"),
        Workload::new("held-crowd", |_, options| entities::beside_crowd(options))
            .beside("sequence"),
        stream("no-entity-shuffled", entities::UNNAMED, true),
        stream("sequence-shuffled", entities::NUMBERED, true).beside("no-entity-shuffled"),
        release(1),
        release(10).beside("release-1x"),
        Workload::new("timeline", |_, options| entities::timeline(options)).once(),
    ]
}

fn jobs() -> Vec<Workload> {
    let mut workloads = vec![Workload::new("cases", |_, _| jobs::cases())];
    for scale in SCALES {
        let live = format!("live-{scale}x");
        let backfill = move |_: &_, options: &_| jobs::backfill(scale, options);
        let rebuild = move |_: &_, options: &_| jobs::rebuild(scale, options);
        workloads.extend([
            Workload::new(&live, move |_, options| jobs::live(scale, options)),
            Workload::new(&format!("backfill-{scale}x"), backfill).beside(&live),
            Workload::new(&format!("rebuild-{scale}x"), rebuild).beside(&live),
        ]);
    }
    workloads
}

pub fn formats() -> Vec<Workload> {
    vec![
        in_format("cloudevents", Format::CloudEvents),
        in_format("debezium", Format::Debezium),
        in_format("connect-json", Format::ConnectJson),
        in_format("avro", Format::Avro),
        in_format("protobuf", Format::Protobuf),
        in_format("json-schema", Format::JsonSchema),
    ]
}

fn scaling() -> Vec<Workload> {
    const WIDE: Traffic = Traffic {
        partitions: 1000,
        delay: Some(Duration::from_millis(2)),
        ..HALF
    };
    let of_count = |count| {
        Workload::new(&format!("replicas-{count}"), move |_, options| {
            replicas::drain(&WIDE, count, false, options)
        })
        .beside("replicas-1")
    };
    let costly = Traffic { one_in: 10, ..WIDE };
    let others = [
        Workload::new("costly-table", move |_, options| {
            replicas::drain(&costly, 1, true, options)
        })
        .beside("replicas-1"),
        Workload::new("joining", |_, _| replicas::join(&WIDE)),
    ];
    replicas::COUNTS
        .map(of_count)
        .into_iter()
        .chain(others)
        .collect()
}

/// What only a change to that part of Counterfoil calls for.
fn extras() -> Vec<Workload> {
    let with = |change: fn(&mut Traffic)| {
        let mut traffic = BARE;
        change(&mut traffic);
        traffic
    };
    vec![
        drained(
            "delay",
            with(|it| it.delay = Some(Duration::from_millis(2))),
        ),
        drained("tls-off", with(|it| it.tls = Some(false))),
        drained("tls", with(|it| it.tls = Some(true))).beside("tls-off"),
        drained("new-keys", with(|it| it.keys = Keys::New)),
        drained("replay", with(|it| it.arrival = Arrival::Replayed)),
        drained("1-partition", with(|it| it.partitions = 1)),
        drained("200-partitions", with(|it| it.partitions = 200)),
        drained(
            "10kB",
            Traffic {
                note_bytes: 9_720,
                one_in: 25,
                ..BARE
            },
        ),
        drained("stored-1x", with(|it| it.stored = 1)),
        drained("stored-10x", with(|it| it.stored = 10)).beside("stored-1x"),
        drained(
            "pruning",
            Traffic {
                stored: 1,
                prunes: true,
                ..BARE
            },
        )
        .beside("stored-1x"),
        on_balance("relay", relay::run, BARE),
        on_balance("csv", files::run, HALF),
        on_balance("csv-sizes", files::sizes, with(|it| it.note_bytes = 860)).once(),
        on_balance("webhooks", webhooks::run, with(|it| it.one_in = 20)),
        on_balance("failures", ledger::failures, BARE).once(),
    ]
}
