//! For any batching, repetition and order, the engine ends in the model's rows.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;

use super::database::Database;
use super::model::{Event, Kind, Model, Rank, Row, Shape};
use super::rig::Rig;
use crate::model::outcome::Outcome;

/// A column's type, a way to spell a number in it, and the SQL that reads the number back.
type Spelling = (&'static str, fn(u32, &mut Rng) -> String, &'static str);

/// Several spell one value in more than one way, which only Postgres knows to be equal.
const KEYS: [Spelling; 3] = [
    (
        "bigint",
        |key, random| {
            if random.bool() {
                format!("{key}")
            } else {
                format!("\"{key}\"")
            }
        },
        "key",
    ),
    (
        "numeric",
        |key, random| format!("{key}{}", ["", ".0", ".00", "e0"][random.usize(..4)]),
        "key::int",
    ),
    (
        "citext",
        |key, random| format!("\"{}{key}\"", if random.bool() { 'k' } else { 'K' }),
        "substr(key, 2)::int",
    ),
];
const RANKS: [Spelling; 4] = [
    (
        "bigint",
        |rank, _| format!("{}", 9_007_199_254_740_992 + u64::from(rank)),
        "rank - 9007199254740992",
    ),
    (
        "numeric(10, 1)",
        |rank, random| format!("{rank}.0{}", random.u8(..5)),
        "rank::int",
    ),
    (
        "text",
        |rank, _| format!("\"r{rank:04}\""),
        "substr(rank, 2)::int",
    ),
    (
        "timestamptz(0)",
        |rank, random| {
            format!(
                "\"1970-01-01T0{0}:{1:02}:{2:02}.{3}+0{0}:00\"",
                random.u8(..3),
                rank / 60,
                rank % 60,
                random.u8(..5)
            )
        },
        "extract(epoch FROM rank)::int",
    ),
];

struct Case {
    seed: u64,
    random: Rng,
    shape: Shape,
    key: Spelling,
    rank: Spelling,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let rank = [Rank::Stored, Rank::Stored, Rank::Unstored, Rank::Arrival][random.usize(..4)];
        let shape = Shape {
            rank,
            deletes: random.bool(),
            logs_requests: random.bool(),
            runs_sql: random.u8(..4) == 0,
        };
        Self {
            seed,
            shape,
            key: KEYS[random.usize(..KEYS.len())],
            rank: RANKS[random.usize(..RANKS.len())],
            random,
        }
    }

    /// Makes the tables in a schema of the case's own, and a pipeline over them.
    fn rig(&self, database: &Database, name: &str) -> Rig {
        let key = self.key.0;
        let rank = self.rank.0;
        database.run(&format!(
            "CREATE SCHEMA {name}; SET search_path = {name}, public;
             CREATE TABLE rows (tenant int, key {key}, rank {rank}, amount int CHECK (amount >= 0), before bool NOT NULL DEFAULT false, PRIMARY KEY (tenant, key));
             CREATE TABLE requests (tenant int, request int, amount int, PRIMARY KEY (tenant, request));
             CREATE TABLE sums (tenant int, key {key}, amount bigint, PRIMARY KEY (tenant, key));
             CREATE TABLE copies (LIKE sums INCLUDING ALL)"
        ));
        let common = "tenant: event.tenant, amount: $.amount";
        let unstored = format!("rank: {{ from: $.rank, store: false, type: '{rank}' }}");
        let mut file = format!(
            "sources: [{{ name: s, kafka: {{ topics: [t] }}, event: {{ id: $.id, type: $.type, tenant: $.tenant, compare: [$.same] }} }}]
handlers:
- {{ name: rows, upsert: {name}.rows, key: [tenant, key], values: {{ {common}, key: $.key, {} }}{}, {} }}\n",
            if self.shape.rank == Rank::Unstored { &unstored } else { "rank: $.rank" },
            if self.shape.rank == Rank::Arrival { "" } else { ", newest_by: [rank]" },
            if self.shape.deletes { "types: [Put, Delete], delete_when: { event.type: Delete }" } else { "types: [Put]" },
        );
        if self.shape.logs_requests {
            let _ = writeln!(
                file,
                "- {{ name: requests, types: [Put], upsert: {name}.requests, key: [tenant, request], once_per: [tenant, request], values: {{ {common}, request: $.request }} }}"
            );
        }
        if self.shape.runs_sql {
            let insert = "AS t VALUES (:tenant, :key, :amount) ON CONFLICT (tenant, key) DO UPDATE SET amount = excluded.amount";
            let _ = writeln!(
                file,
                "- {{ name: sums, types: [Put], once_per: [tenant, request], values: {{ {common}, key: $.key, request: $.request }}, sql: 'INSERT INTO {name}.sums {insert} + t.amount' }}
- {{ name: copies, types: [Put], key: [tenant, key], newest_by: [rank], values: {{ {common}, key: $.key, {unstored} }}, sql: 'INSERT INTO {name}.copies {insert}' }}"
            );
        }
        Rig::new(database, name, &file)
    }

    fn events(&mut self, count: u32, distinct_ranks: bool) -> Vec<Event> {
        let keys = self.random.u8(1..30);
        let trouble = if distinct_ranks {
            0
        } else {
            self.random.u8(..8)
        };
        let random = &mut self.random;
        let event = |id| Event {
            tenant: random.u8(..2),
            id: if random.u8(..100) < trouble {
                random.u32(..count)
            } else {
                id
            },
            key: random.u8(..keys),
            rank: if distinct_ranks {
                id
            } else {
                random.u32(..count / 2 + 1)
            },
            request: random.u32(..count),
            amount: if random.u8(..100) < trouble {
                -1
            } else {
                random.i32(0..1000)
            },
            kind: match random.u8(..100) {
                0..15 => Kind::Delete,
                15..18 => Kind::Unwanted,
                18 => Kind::Undecodable,
                _ => Kind::Put,
            },
        };
        (0..count).map(event).collect()
    }

    /// Repeats some events, shuffles them all, and applies them in batches of any size.
    fn deliver(&mut self, rig: &mut Rig, events: &[Event], mut model: Model) -> Vec<Event> {
        let mut stream = events.to_vec();
        stream.extend(
            (0..self.random.usize(..=events.len() / 2))
                .map(|_| events[self.random.usize(..events.len())].clone()),
        );
        self.random.shuffle(&mut stream);
        if self.shape.rank == Rank::Arrival {
            drop_repeats_of_failures(&mut stream);
        }
        let mut delivered = Vec::new();
        let mut rest = &stream[..];
        let largest = [8, 60, 1000][self.random.usize(..3)];
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(self.random.usize(1..=largest).min(rest.len()));
            let batch = without_cured_repeats(batch, self.shape, &mut model);
            let bodies: Vec<String> = batch.iter().map(|event| self.body(event)).collect();
            rig.apply(bodies)
                .unwrap_or_else(|stop| panic!("seed {}: {stop:?}", self.seed));
            delivered.extend(batch);
            rest = later;
        }
        delivered
    }

    fn body(&mut self, event: &Event) -> String {
        let Event {
            tenant,
            id,
            request,
            amount,
            kind,
            ..
        } = event;
        let key = self.key.1(event.key.into(), &mut self.random);
        let rank = self.rank.1(event.rank, &mut self.random);
        let end = if *kind == Kind::Undecodable { "" } else { "}" };
        format!(
            r#"{{"id":{id},"type":"{kind:?}","tenant":{tenant},"key":{key},"rank":{rank},"request":{request},"amount":{amount},"same":"{event:?}"{end}"#
        )
    }

    /// Rows from before the pipeline, some with no rank.
    fn seed_rows(&mut self, database: &Database, model: &mut Model) {
        for key in 0..self.random.u8(..5) {
            let rank = self.random.bool().then(|| self.random.u32(..100));
            let literal = |text: String| format!("'{}'", text.trim_matches('"'));
            let rank_text = rank.map_or("NULL".into(), |rank| {
                literal(self.rank.1(rank, &mut self.random))
            });
            database.run(&format!(
                "INSERT INTO rows VALUES (0, {}, {rank_text}, 7, true)",
                literal(self.key.1(key.into(), &mut self.random))
            ));
            model.rows.insert(
                (0, key),
                Row {
                    rank,
                    amount: 7,
                    was_there_before: true,
                },
            );
        }
    }

    fn rows(&self, database: &Database) -> Vec<String> {
        database.rows(&format!(
            "SELECT tenant, {}, {}, amount, before::text FROM rows ORDER BY 1, 2",
            self.key.2, self.rank.2
        ))
    }
}

/// With no rank, a failed event that comes again keeps its first place in line. Whether it then fails
/// again or is stale depends on the batches, which the model does not know.
fn drop_repeats_of_failures(stream: &mut Vec<Event>) {
    let mut failed = BTreeSet::new();
    stream.retain(|event| {
        let id = (event.tenant, event.id);
        let is_repeat = failed.contains(&id);
        if event.amount < 0 {
            failed.insert(id);
        }
        !is_repeat
    });
}

/// A repeat may share the fate of a copy that has failed in its batch, even if it would now be stale.
fn without_cured_repeats(batch: &[Event], shape: Shape, model: &mut Model) -> Vec<Event> {
    let mut failed = Vec::new();
    let mut kept = Vec::new();
    for event in batch {
        if failed.contains(&event) && model.clone().apply(shape, event) == "applied" {
            continue;
        }
        if model.apply(shape, event) == "failed" {
            failed.push(event);
        }
        kept.push(event.clone());
    }
    kept
}

fn database() -> Database {
    let database = Database::new();
    database.run("CREATE EXTENSION citext");
    database
}

fn check_against_model(seeds: std::ops::Range<u64>) {
    let database = database();
    for seed in seeds {
        let mut case = Case::new(seed);
        let mut model = Model::default();
        let mut rig = case.rig(&database, &format!("case{seed}"));
        case.seed_rows(&database, &mut model);
        let count = case.random.u32(1..400);
        let events = case.events(count, false);
        let delivered = case.deliver(&mut rig, &events, model.clone());
        let outcomes: Vec<&str> = delivered
            .iter()
            .map(|event| model.apply(case.shape, event))
            .collect();

        let about = format!(
            "seed {seed}: {:?}, key {}, rank {}",
            case.shape, case.key.0, case.rank.0
        );
        let rows = model.rows.iter().map(|((tenant, key), row)| {
            format!(
                "{tenant}|{key}|{}|{}|{}",
                row.rank.map_or("NULL".into(), |rank| rank.to_string()),
                row.amount,
                row.was_there_before
            )
        });
        assert_eq!(case.rows(&database), rows.collect::<Vec<_>>(), "{about}");
        let table = |name: &str, key: &str| {
            database.rows(&format!(
                "SELECT tenant, {key}, amount FROM {name} ORDER BY 1, 2"
            ))
        };
        let line = |tenant: u8, key: u32, amount: i64| format!("{tenant}|{key}|{amount}");
        let requests: Vec<_> = model
            .requests
            .iter()
            .map(|(&(tenant, key), &amount)| line(tenant, key, amount.into()))
            .collect();
        let sums: Vec<_> = model
            .sums
            .iter()
            .map(|(&(tenant, key), &sum)| line(tenant, key.into(), sum))
            .collect();
        let copies: Vec<_> = model
            .copies
            .iter()
            .map(|(&(tenant, key), &(_, amount))| line(tenant, key.into(), amount.into()))
            .collect();
        assert_eq!(
            (
                table("requests", "request"),
                table("sums", case.key.2),
                table("copies", case.key.2)
            ),
            (requests, sums, copies),
            "{about}"
        );

        for &outcome in Outcome::ALL {
            let expected = outcomes
                .iter()
                .filter(|name| **name == outcome.name())
                .count();
            assert_eq!(
                rig.engine.metrics.total().events(outcome),
                expected as u64,
                "{about}: {outcome:?}"
            );
        }
        let has_failed = |offset: &usize| ["failed", "conflict"].contains(&outcomes[*offset]);
        // An event and its repeats share a row, if it has an id.
        let is_first = |&offset: &usize| {
            let event = &delivered[offset];
            let mut earlier = (0..offset).filter(has_failed);
            event.kind == Kind::Undecodable || !earlier.any(|other| delivered[other] == *event)
        };
        let parked = (0..outcomes.len()).filter(has_failed).filter(is_first);
        let inbox = database.rows(&format!(
            "SELECT \"offset\" FROM counterfoil.inbox WHERE pipeline = 'case{seed}' ORDER BY 1"
        ));
        assert_eq!(
            inbox,
            parked.map(|offset| offset.to_string()).collect::<Vec<_>>(),
            "{about}"
        );
    }
}

#[test]
fn ends_in_the_models_rows() {
    check_against_model(0..24);
}

#[test]
#[ignore = "slow"]
fn ends_in_the_models_rows_for_many_more_seeds() {
    check_against_model(24..400);
}

#[test]
fn distinct_ranks_end_in_the_same_rows_in_any_order() {
    let database = database();
    for mut case in (0..24)
        .map(Case::new)
        .filter(|case| case.shape.rank != Rank::Arrival)
    {
        let events = case.events(150, true);
        let [first, second] = ["first", "second"].map(|run| {
            let mut rig = case.rig(&database, &format!("{run}{}", case.seed));
            case.deliver(&mut rig, &events, Model::default());
            case.rows(&database)
        });
        assert_eq!(first, second, "seed {}", case.seed);
    }
}

#[test]
fn a_stale_owner_is_fenced() {
    let database = database();
    let mut case = Case::new(0);
    let mut owner = case.rig(&database, "fenced");
    database.run("UPDATE counterfoil.stream SET next_offset = 5");
    let body = case.body(&Event {
        tenant: 0,
        id: 1,
        key: 1,
        rank: 1,
        request: 1,
        amount: 1,
        kind: Kind::Put,
    });
    assert!(matches!(
        owner.apply([body]),
        Err(crate::engine::Stop::Moved)
    ));
    assert_eq!(
        database
            .rows("SELECT (SELECT count(*) FROM rows), (SELECT count(*) FROM counterfoil.receipt)"),
        ["0|0"]
    );
}
