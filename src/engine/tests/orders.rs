//! Parents and children: every other action against a one-at-a-time model, for any batching.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use super::database::Database;
use super::rig::Rig;

const TABLES: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, version int, note text NOT NULL DEFAULT 'none', shout text, state int, state_version int);
    CREATE TABLE lines (id int, line int, quantity int CHECK (quantity > 0));
    CREATE TABLE seen (id int, line int, quantity int, PRIMARY KEY (id, line));
    CREATE TABLE sold (line int PRIMARY KEY, quantity bigint);
    CREATE TABLE stock (left_over int); INSERT INTO stock VALUES (60);
    CREATE TABLE latest (id int PRIMARY KEY, kind text)";

const FILE: &str = "
sources: [{ name: s, kafka: { topics: [t] }, event: { id: $.event, type: $.type } }]
breaker: false
handlers:
- { name: order, types: [Placed], upsert: SCHEMA.orders, key: [id], newest_by: [version],
    values: { id: $.id, version: $.version, note: { from: $.note, absent: keep }, word: { from: $.word, store: false }, shout: { sql: 'upper(:word) -- loud' } } }
- { name: lines, types: [Placed, Emptied], replace: SCHEMA.lines, for_each: $.lines, key: [id], newest_by: [version], delete_when: { event.type: Emptied },
    values: { id: $.id, version: { from: $.version, store: false, type: int }, line: 'item[0]', quantity: 'item[1]' } }
- { name: seen, types: [Placed], upsert: SCHEMA.seen, for_each: $.lines, key: [id, line], newest_by: [version],
    values: { id: $.id, version: { from: $.version, store: false, type: int }, line: 'item[0]', quantity: 'item[1]' } }
- { name: sold, types: [Placed], for_each: $.lines, values: { line: { from: 'item[0]', type: int }, quantity: { from: 'item[1]', type: int } },
    batch_sql: 'WITH sums AS (SELECT line, sum(quantity) FROM events GROUP BY 1) INSERT INTO SCHEMA.sold AS s SELECT * FROM sums ON CONFLICT (line) DO UPDATE SET quantity = s.quantity + excluded.quantity' }
- { name: state, types: [Shipped], update: SCHEMA.orders, key: [id], newest_by: [state_version], values: { id: $.id, state: $.event, state_version: $.version } }
- name: stock
  types: [Shipped]
  values: { n: $.n, twice: { sql: ':n * 2' } }
  sql: ['UPDATE SCHEMA.stock SET left_over = left_over + :n', { run: 'UPDATE SCHEMA.stock SET left_over = left_over - :twice WHERE left_over >= :twice', expect_rows: 1, error: sold out }]
- { name: placed-last, types: [Placed], upsert: SCHEMA.latest, key: [id], newest_by: [version], guard: last,
    values: { id: $.id, kind: event.type, version: { from: $.version, store: false, type: int } } }
- { name: other-last, types: [Shipped, Emptied], key: [id], newest_by: [version], guard: last, values: { id: $.id, kind: event.type, version: { from: $.version, type: int } },
    sql: 'INSERT INTO SCHEMA.latest VALUES (:id, :kind) ON CONFLICT (id) DO UPDATE SET kind = :kind' }
";

#[derive(Clone)]
struct Event {
    event: u32,
    kind: &'static str,
    id: u8,
    version: u32,
    note: Option<u32>,
    lines: Vec<(u8, i64)>,
    n: i64,
}

#[derive(Clone, Default)]
struct Order {
    version: u32,
    note: Option<u32>,
    word: u32,
    /// With its version.
    state: Option<(u32, u32)>,
}

#[derive(Clone, Default)]
struct Model {
    orders: BTreeMap<u8, Order>,
    lines: BTreeMap<u8, (u32, Vec<(u8, i64)>)>,
    /// With its version.
    seen: BTreeMap<(u8, u8), (i64, u32)>,
    sold: BTreeMap<u8, i64>,
    taken: i64,
    latest: BTreeMap<u8, (u32, &'static str)>,
    applied: Vec<u32>,
}

impl Model {
    /// The model after the event; `None` if the event fails.
    fn after(mut self, event: &Event) -> Option<Self> {
        let Event {
            id, version, kind, ..
        } = *event;
        if self.applied.contains(&event.event) {
            return Some(self);
        }
        if kind != "Shipped"
            && self
                .lines
                .get(&id)
                .is_none_or(|(newest, _)| *newest <= version)
        {
            let lines = if kind == "Placed" {
                event.lines.clone()
            } else {
                Vec::new()
            };
            lines
                .iter()
                .all(|(_, quantity)| *quantity > 0)
                .then_some(())?;
            self.lines.insert(id, (version, lines));
        }
        if kind == "Placed" {
            self.place(event);
        }
        if kind == "Shipped" {
            let order = self.orders.get_mut(&id)?;
            if order.state.is_none_or(|(_, newest)| newest <= version) {
                order.state = Some((event.event, version));
            }
            self.taken += event.n;
            (self.taken <= 60).then_some(())?;
        }
        if self
            .latest
            .get(&id)
            .is_none_or(|(newest, _)| *newest <= version)
        {
            self.latest.insert(id, (version, kind));
        }
        self.applied.push(event.event);
        Some(self)
    }

    fn place(&mut self, event: &Event) {
        let order = self.orders.entry(event.id).or_default();
        if order.version <= event.version {
            *order = Order {
                version: event.version,
                note: event.note.or(order.note),
                word: event.event,
                state: order.state,
            };
        }
        for &(line, quantity) in &event.lines {
            *self.sold.entry(line).or_default() += quantity;
            let seen = self.seen.entry((event.id, line)).or_default();
            if seen.1 <= event.version {
                *seen = (quantity, event.version);
            }
        }
    }

    fn tables(&self) -> [Vec<String>; 6] {
        let or = |value: Option<u32>, otherwise: &str| {
            value.map_or(otherwise.to_owned(), |value| value.to_string())
        };
        let order = |(id, order): (&u8, &Order)| {
            let (state, version) = order.state.unzip();
            format!(
                "{id}|{}|{}|W{}|{}|{}",
                order.version,
                or(order.note, "none"),
                order.word,
                or(state, "NULL"),
                or(version, "NULL")
            )
        };
        [
            self.orders.iter().map(order).collect(),
            self.lines
                .iter()
                .flat_map(|(id, (_, lines))| {
                    lines
                        .iter()
                        .map(move |(line, quantity)| format!("{id}|{line}|{quantity}"))
                })
                .collect(),
            self.seen
                .iter()
                .map(|((id, line), (quantity, _))| format!("{id}|{line}|{quantity}"))
                .collect(),
            self.sold
                .iter()
                .map(|(line, quantity)| format!("{line}|{quantity}"))
                .collect(),
            vec![(60 - self.taken).to_string()],
            self.latest
                .iter()
                .map(|(id, (_, kind))| format!("{id}|{kind}"))
                .collect(),
        ]
    }
}

fn random_event(event: u32, random: &mut Rng) -> Event {
    let lines = (0..4)
        .map(|line| (line, random.i64(-40..40)))
        .filter(|(_, quantity)| *quantity >= 0)
        .collect();
    let kind = ["Placed", "Placed", "Shipped", "Emptied"][random.usize(..4)];
    Event {
        event,
        kind,
        id: random.u8(..8),
        version: random.u32(..40),
        note: random.bool().then_some(event),
        lines,
        n: random.i64(1..6),
    }
}

fn body(event: &Event) -> String {
    let Event {
        event,
        kind,
        id,
        version,
        note,
        lines,
        n,
    } = event;
    let mut body = json!({ "event": event, "type": kind, "id": id, "version": version, "word": format!("w{event}"), "lines": lines, "n": n });
    note.iter().for_each(|note| body["note"] = json!(note));
    body.to_string()
}

#[test]
fn every_action_ends_in_the_models_rows() {
    let database = Database::new();
    for seed in 0..15 {
        let mut random = Rng::with_seed(seed);
        let name = format!("orders{seed}");
        database.run(&format!(
            "CREATE SCHEMA {name}; SET search_path = {name}; {TABLES}"
        ));
        let mut rig = Rig::new(&database, &name, &FILE.replace("SCHEMA", &name));
        let mut stream: Vec<Event> = (0..random.u32(20..150))
            .map(|event| random_event(event, &mut random))
            .collect();
        stream.extend_from_within(..stream.len() / 4);
        random.shuffle(&mut stream);

        let mut model = Model::default();
        let mut failed = Vec::new();
        let mut failed_ids = BTreeSet::new();
        let mut offset = 0;
        for batch in stream.chunks([3, 20, 200][random.usize(..3)]) {
            let mut failed_in_batch = BTreeSet::new();
            let mut bodies = Vec::new();
            for event in batch {
                match model.clone().after(event) {
                    // Such a repeat may apply, or wait with its first copy until that is woken.
                    Some(_) if failed_in_batch.contains(&event.event) => continue,
                    Some(after) => model = after,
                    None => {
                        failed_in_batch.insert(event.event);
                        failed.extend(failed_ids.insert(event.event).then(|| offset.to_string()));
                    }
                }
                bodies.push(body(event));
                offset += 1;
            }
            rig.apply(bodies).unwrap();
        }
        let tables = ["orders", "lines", "seen", "sold", "stock", "latest"]
            .map(|table| database.rows(&format!("SELECT * FROM {table} t ORDER BY t")));
        assert_eq!(tables, model.tables(), "seed {seed}");
        assert_eq!(
            database.rows(&format!(
                "SELECT min(\"offset\") FROM counterfoil.inbox WHERE pipeline = '{name}' GROUP BY event_id ORDER BY 1"
            )),
            failed,
            "seed {seed}"
        );
    }
}
