//! Load that a batch handles badly unless it takes care: one hot key, refused events, and children
//! before their parents. Each is compared with an even load on the same pipeline.

use std::collections::BTreeSet;

use super::event::{Event, Flaw, Generator, Kind};
use super::heat::{self, Events};
use super::model;
use super::pipeline::{COUNT, LINE, ORDERS, Pipeline, REPLACE, SPEND, UPSERT};
use crate::options::Options;
use crate::results::Heat;

/// Each load runs at these multiples of its size, which shows a cost that grows faster than it.
pub const SCALES: [usize; 2] = [1, 10];
const WARM_UP_ORDERS: i64 = 200;
const REFUSED_ONE_IN: usize = 10;
const PAYMENTS_AN_ORDER: usize = 3;

pub struct Load {
    pub name: &'static str,
    pub title: &'static str,
    pub skew: Skew,
    pipeline: Pipeline,
    settings: &'static str,
    /// Makes the rows that must be there beforehand.
    seed: Option<Seed>,
}

#[derive(Clone, Copy)]
pub enum Skew {
    /// Every event is of one order. In the even load, each has its own.
    HotKey,
    /// One event in ten has this flaw.
    Refused(Flaw),
    /// Orders and their payments come in any order.
    Shuffled,
}

/// A table with the columns to fill, and an event's row of it.
type Seed = (&'static str, fn(&Event) -> String);

const UPDATE: &str = "
- name: order
  update: orders
  key: [id]
  newest_by: [version]
  values: { id: $.order, version: $.version, status: $.status, email: $.email, total: $.total }";

pub(super) const FAMILIES: Pipeline = Pipeline {
    tables: &[
        ORDERS,
        "CREATE TABLE payment (id uuid PRIMARY KEY, order_id bigint NOT NULL REFERENCES orders, version bigint NOT NULL, total numeric)",
    ],
    handlers: &[UPSERT, "  types: [placed]", PAY],
    checks: &[model::PLACED, model::PAYMENTS],
};

const PAY: &str = "
- name: payment
  types: [paid]
  upsert: payment
  key: [id]
  newest_by: [version]
  values: { id: $.id, order_id: $.order, version: $.version, total: $.total }";

pub const LOADS: &[Load] = &[
    Load {
        name: "hot-sql",
        title: "One hot key under `sql`",
        skew: Skew::HotKey,
        pipeline: Pipeline {
            tables: &[SPEND],
            handlers: &[COUNT],
            checks: &[model::SPEND],
        },
        settings: "",
        seed: None,
    },
    Load {
        name: "hot-update",
        title: "One hot key under `update`",
        skew: Skew::HotKey,
        pipeline: Pipeline {
            tables: &[ORDERS],
            handlers: &[UPDATE],
            checks: &[model::NEWEST],
        },
        settings: "",
        seed: Some(("orders (id, version)", |event| {
            format!("({}, 0)", event.order)
        })),
    },
    Load {
        name: "hot-replace",
        title: "One hot key under `replace`",
        skew: Skew::HotKey,
        pipeline: Pipeline {
            tables: &[LINE],
            handlers: &[REPLACE],
            checks: &[model::LINES],
        },
        settings: "",
        seed: None,
    },
    Load {
        name: "refused-check",
        title: "10% refused by a CHECK",
        skew: Skew::Refused(Flaw::NegativeTotal),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ADD CHECK (total >= 0)"],
            handlers: &[UPSERT],
            checks: &[model::NEWEST],
        },
        settings: "breaker: false",
        seed: None,
    },
    Load {
        name: "refused-varchar",
        title: "10% too long for a `varchar`",
        skew: Skew::Refused(Flaw::LongStatus),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ALTER status TYPE varchar(8)"],
            handlers: &[UPSERT],
            checks: &[model::NEWEST],
        },
        settings: "breaker: false",
        seed: None,
    },
    Load {
        name: "refused-unique",
        title: "10% refused by a second unique index",
        skew: Skew::Refused(Flaw::TakenEmail),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ADD UNIQUE (email)"],
            handlers: &[UPSERT],
            checks: &[model::NEWEST],
        },
        settings: "breaker: false",
        seed: None,
    },
    Load {
        name: "refused-foreign-key",
        title: "10% refused by a foreign key",
        skew: Skew::Refused(Flaw::UnknownCustomer),
        pipeline: Pipeline {
            tables: &[
                ORDERS,
                "CREATE TABLE customer (id bigint PRIMARY KEY)",
                "ALTER TABLE orders ADD customer bigint REFERENCES customer",
            ],
            handlers: &[UPSERT, "    customer: $.customer"],
            checks: &[model::WITH_CUSTOMER],
        },
        // An event with a missing parent would otherwise wait for it.
        settings: "breaker: false\nretry: { attempts: 1 }",
        seed: Some(("customer", |event| format!("({})", event.customer()))),
    },
    Load {
        name: "late-parents",
        title: "Parents and children, shuffled",
        skew: Skew::Shuffled,
        pipeline: FAMILIES,
        settings: "",
        seed: None,
    },
];

impl Skew {
    pub fn group(self) -> &'static str {
        match self {
            Self::HotKey => "hot",
            Self::Refused(_) => "refused",
            Self::Shuffled => "late-parents",
        }
    }

    /// Events at the first scale, for each million of `--events`.
    pub fn size(self) -> usize {
        match self {
            Self::HotKey => 5_000,
            Self::Refused(_) | Self::Shuffled => 10_000,
        }
    }

    /// A hot key is in one partition, so the even load must not have more to spread over.
    fn partitions(self) -> i32 {
        match self {
            Self::HotKey => 1,
            Self::Refused(_) | Self::Shuffled => 12,
        }
    }

    fn even_events(self, count: usize) -> Events {
        let mut generator = Generator::new();
        match self {
            Self::HotKey | Self::Refused(_) => Events {
                warm_up: generator.events(-WARM_UP_ORDERS..0),
                timed: generator.events(0..count as i64),
            },
            Self::Shuffled => {
                let orders = count.div_ceil(1 + PAYMENTS_AN_ORDER) as i64;
                Events {
                    warm_up: families(&mut generator, -WARM_UP_ORDERS..0),
                    timed: families(&mut generator, 0..orders),
                }
            }
        }
    }

    fn apply(self, events: &mut [Event]) {
        match self {
            Self::HotKey => events.iter_mut().for_each(|event| event.order = 0),
            Self::Refused(flaw) => {
                // At random, since every tenth order would fall in only some of the partitions.
                let mut random = fastrand::Rng::with_seed(2);
                for ten in events.chunks_exact_mut(REFUSED_ONE_IN) {
                    ten[random.usize(..REFUSED_ONE_IN)].flaw = Some(flaw);
                }
            }
            Self::Shuffled => fastrand::Rng::with_seed(2).shuffle(events),
        }
    }
}

/// Each order, followed by its payments.
fn families(generator: &mut Generator, orders: impl Iterator<Item = i64>) -> Vec<Event> {
    let mut events = Vec::new();
    for order in orders {
        events.push(generator.of_kind(Kind::Placed, order));
        events.extend((0..PAYMENTS_AN_ORDER).map(|_| generator.of_kind(Kind::Paid, order)));
    }
    events
}

impl Load {
    pub fn workload(&self, scale: usize) -> String {
        format!("{}-{scale}x", self.name)
    }

    pub fn even_workload(&self, scale: usize) -> String {
        format!("{}-even", self.workload(scale))
    }

    pub fn run(&self, scale: usize, options: &Options) -> Heat {
        let mut events = self
            .skew
            .even_events(options.scaled(self.skew.size() * scale));
        self.skew.apply(&mut events.timed);
        self.time(&events, options)
    }

    pub fn run_even(&self, scale: usize, options: &Options) -> Heat {
        let events = self
            .skew
            .even_events(options.scaled(self.skew.size() * scale));
        self.time(&events, options)
    }

    fn time(&self, events: &Events, options: &Options) -> Heat {
        let course = self.pipeline.course(self.skew.partitions(), self.settings);
        if let Some((table, row)) = self.seed {
            let good = events.all().filter(|event| event.flaw.is_none());
            let rows: BTreeSet<String> = good.map(row).collect();
            let rows = Vec::from_iter(rows).join(",");
            course
                .database
                .run(&format!("INSERT INTO {table} VALUES {rows}"));
        }
        heat::run(&course, &self.pipeline, events, options)
    }
}
