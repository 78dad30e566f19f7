//! The pipelines that people really write. All get the same events, and each is compared with a
//! plain upsert. To add one, add an entry to `SHAPES`.

use super::event::Generator;
use super::floor::{self, Statements};
use super::heat::{self, Events};
use super::model;
use super::pipeline::{COUNT, LINE, ORDERS, Pipeline, REPLACE, SPEND, UPSERT};
use crate::contenders::Contender;
use crate::options::Options;
use crate::results::Heat;

/// The shape that the others are compared with.
pub const PLAIN: &str = "plain";
/// The shape that is compared with its floor.
pub const INSERTS: &str = "insert";
pub const PARTITIONS: i32 = 12;
const EVENTS_AN_ORDER: usize = 10;

pub struct Shape {
    pub name: &'static str,
    /// The least share of the plain rate that it should keep.
    pub target: Option<f64>,
    pipeline: Pipeline,
    pub floor: Option<Statements>,
}

const UPDATED_AT: &str = "ALTER TABLE orders ADD updated_at timestamptz;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.updated_at = now(); RETURN new; END';
    CREATE TRIGGER touch BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch()";

const COMPUTED: &str = "
- name: order
  upsert: orders
  key: [id]
  newest_by: [version]
  values:
    id: $.order
    version: $.version
    status: $.status
    raw: { from: $.email, type: text, store: false }
    email: { sql: 'lower(:raw)' }
    total: $.total";

const HALVES: &str = "
- name: placed
  types: [placed]
  upsert: orders
  key: [id]
  newest_by: [placed_version]
  values: { id: $.order, placed_version: $.version, placed: $.status }
- name: paid
  types: [paid]
  upsert: orders
  key: [id]
  newest_by: [paid_version]
  values: { id: $.order, paid_version: $.version, paid: $.status }";

const SUM: &str = "
- name: spend
  upsert: spend
  key: [customer]
  values: { customer: $.customer, events: { const: 1, merge: sum } }";

const CUSTOMERS: &str = "CREATE TABLE customer (id bigint PRIMARY KEY, ref text UNIQUE);
    INSERT INTO customer SELECT id, id FROM generate_series(-200000, 200000) AS id;
    ALTER TABLE orders ADD customer bigint";

const LOOKUP: &str = "    ref: { from: $.customer, store: false }
    customer: { lookup: 'SELECT id FROM customer WHERE ref = :ref' }";

/// For each event, a row with the columns of `orders`.
const VERSIONS: &str =
    "CREATE TABLE versions (id bigint, version bigint, status text, email text, total numeric)";

const HISTORY: &str = "
- name: versions
  history: versions
  until: until
  key: [id]
  newest_by: [version]
  values: { id: $.order, version: $.version, status: $.status, email: $.email, total: $.total }";

const INSERT: &str = "
- name: versions
  insert: versions
  values: { id: $.order, version: $.version, status: $.status, email: $.email, total: $.total }";

pub const SHAPES: &[Shape] = &[
    Shape {
        name: PLAIN,
        target: None,
        pipeline: Pipeline {
            tables: &[ORDERS],
            handlers: &[UPSERT],
            checks: &[model::NEWEST],
        },
        floor: Some(floor::folded),
    },
    Shape {
        name: "computed",
        target: Some(0.8),
        pipeline: Pipeline {
            tables: &[ORDERS],
            handlers: &[COMPUTED],
            checks: &[model::LOWER_CASE],
        },
        floor: Some(floor::computed),
    },
    Shape {
        name: "second-unique",
        target: Some(0.8),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ADD UNIQUE (email)"],
            handlers: &[UPSERT],
            checks: &[model::NEWEST],
        },
        floor: Some(floor::folded),
    },
    Shape {
        name: "deletes",
        target: Some(0.7),
        pipeline: Pipeline {
            tables: &[ORDERS],
            handlers: &[UPSERT, "  delete_when: { $.gone: true }"],
            checks: &[model::LIVING],
        },
        floor: Some(floor::deletes),
    },
    Shape {
        name: "patch",
        target: Some(0.7),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ADD note text"],
            handlers: &[UPSERT, "    note: { from: $.note, absent: keep }"],
            checks: &[model::PATCHED],
        },
        floor: Some(floor::patch),
    },
    Shape {
        name: "two-handlers",
        target: Some(0.7),
        pipeline: Pipeline {
            tables: &[
                "CREATE TABLE orders (id bigint PRIMARY KEY, placed text, placed_version bigint, paid text, paid_version bigint)",
            ],
            handlers: &[HALVES],
            checks: &[model::HALVES],
        },
        floor: Some(floor::halves),
    },
    Shape {
        name: "updated-at-trigger",
        target: Some(0.35),
        pipeline: Pipeline {
            tables: &[ORDERS, UPDATED_AT],
            handlers: &[UPSERT],
            checks: &[model::TOUCHED],
        },
        floor: Some(floor::in_waves),
    },
    Shape {
        name: "updated-at-folded",
        target: Some(0.8),
        pipeline: Pipeline {
            tables: &[ORDERS, UPDATED_AT],
            handlers: &[UPSERT, "  fold: true"],
            checks: &[model::TOUCHED_IF_OLD],
        },
        floor: Some(floor::folded),
    },
    Shape {
        name: "parent-and-lines",
        target: Some(0.35),
        pipeline: Pipeline {
            tables: &[
                ORDERS,
                LINE,
                "ALTER TABLE line ADD FOREIGN KEY (id) REFERENCES orders ON DELETE CASCADE",
            ],
            handlers: &[UPSERT, REPLACE],
            checks: &[model::NEWEST, model::LINES],
        },
        floor: Some(floor::with_lines),
    },
    Shape {
        name: "upsert-and-counter",
        target: Some(0.25),
        pipeline: Pipeline {
            tables: &[ORDERS, SPEND],
            handlers: &[UPSERT, COUNT],
            checks: &[model::NEWEST, model::SPEND],
        },
        floor: Some(floor::with_counter),
    },
    Shape {
        name: "per-column",
        target: Some(0.6),
        pipeline: Pipeline {
            tables: &[ORDERS, "ALTER TABLE orders ADD note text"],
            handlers: &[
                UPSERT,
                "    note: { from: $.note, absent: keep }",
                "  ranks: per_column",
            ],
            checks: &[model::PATCHED],
        },
        floor: None,
    },
    Shape {
        name: "upsert-and-sum",
        target: Some(0.7),
        pipeline: Pipeline {
            tables: &[ORDERS, SPEND],
            handlers: &[UPSERT, SUM],
            checks: &[model::NEWEST, model::SPEND],
        },
        floor: None,
    },
    Shape {
        name: "lookup",
        target: Some(0.6),
        pipeline: Pipeline {
            tables: &[ORDERS, CUSTOMERS],
            handlers: &[UPSERT, LOOKUP],
            checks: &[model::WITH_CUSTOMER],
        },
        floor: None,
    },
    Shape {
        name: "history",
        target: Some(0.25),
        pipeline: Pipeline {
            tables: &[
                VERSIONS,
                "ALTER TABLE versions ADD until bigint, ADD PRIMARY KEY (id, version)",
            ],
            handlers: &[HISTORY],
            checks: &[model::HISTORY],
        },
        floor: None,
    },
    Shape {
        name: INSERTS,
        target: None,
        pipeline: Pipeline {
            tables: &[VERSIONS],
            handlers: &[INSERT],
            checks: &[model::EVERY_VERSION],
        },
        floor: Some(floor::copied),
    },
];

impl Shape {
    pub fn run(&self, contender: &Contender, options: &Options) -> Heat {
        let events = events(options.events / 2);
        let course = self.pipeline.course(PARTITIONS, "");
        match self.floor {
            Some(statements) if !contender.is_ours() => {
                let mut heat = floor::run(&course, &events, statements);
                heat.insert("wrong_rows", events.wrong_rows(&course, &self.pipeline));
                heat
            }
            _ => heat::run(&course, &self.pipeline, &events, options),
        }
    }
}

/// The warm-up creates half of the orders, so that the backlog both inserts and updates.
pub fn events(count: usize) -> Events {
    let half = count.div_ceil(2 * EVENTS_AN_ORDER) as i64;
    let mut generator = Generator::new();
    let mut random = generator.random.fork();
    Events {
        warm_up: generator.events(-half..0),
        timed: generator.events((0..count).map(|_| random.i64(-half..half))),
    }
}
