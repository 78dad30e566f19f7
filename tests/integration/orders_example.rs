//! `examples/orders`, shuffled.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::wait_until;
use crate::world::{Pipeline, World, run};

const SCHEMA: &str = include_str!("../../examples/orders/schema.sql");
const PIPELINE: &str = include_str!("../../examples/orders/pipeline.yaml");
const CUSTOMERS: u32 = 40;

const ORDERS: &str =
    "SELECT o.id, version, ref, status, address, total, extract(minute FROM deleted_at)
    FROM orders o JOIN customer c ON c.id = customer_id ORDER BY 1";
const LINES: &str = "SELECT order_id, sku, amount FROM order_line ORDER BY 1, 2";
const STATUSES: &str =
    "SELECT order_id, status, extract(minute FROM valid_from), extract(minute FROM valid_to)
    FROM order_status ORDER BY 1, 3";

/// One order's life, lived in order.
#[derive(Default)]
struct Order {
    id: u32,
    /// Also the minute of its latest event.
    version: u32,
    /// That of the latest event which is not about lines.
    row_version: u32,
    address: String,
    lines: BTreeMap<String, u32>,
    /// Each with its minute.
    statuses: Vec<(String, u32)>,
    deleted_at: Option<u32>,
    events: Vec<Value>,
}

impl Order {
    fn live(id: u32, random: &mut Rng) -> Self {
        let mut order = Self {
            id,
            address: "first".into(),
            statuses: vec![("open".into(), 1)],
            ..Self::default()
        };
        let lines = order.add_lines(random);
        let placed = json!({ "Customer": format!("C-{}", id % CUSTOMERS), "Status": "open", "Address": "first", "Lines": lines });
        order.record("OrderPlaced", placed);
        for _ in 0..random.u32(..8) {
            order.change(random);
        }
        if random.u8(..5) == 0 {
            order.record("OrderDeleted", json!({}));
            order.deleted_at = Some(order.version);
        }
        order
    }

    fn change(&mut self, random: &mut Rng) {
        let text = format!("v{}", self.version);
        match random.u8(..4) {
            0 => {
                self.record("AddressChanged", json!({ "Address": text }));
                self.address = text;
            }
            1 => {
                self.record("StatusChanged", json!({ "Status": text }));
                self.statuses.push((text, self.version));
            }
            2 if let Some((sku, amount)) = self.lines.pop_first() => {
                self.record("LineRemoved", json!({ "Sku": sku, "Amount": amount }));
            }
            _ => {
                let lines = self.add_lines(random);
                self.record("LinesAdded", json!({ "Lines": lines }));
            }
        }
    }

    /// There are few products, so a line that was removed often comes back.
    fn add_lines(&mut self, random: &mut Rng) -> Vec<Value> {
        let mut added = Vec::new();
        for sku in ["a", "b", "c", "d"] {
            if random.bool() && !self.lines.contains_key(sku) {
                let amount = random.u32(1..100);
                self.lines.insert(sku.into(), amount);
                added.push(json!({ "Sku": sku, "Amount": amount }));
            }
        }
        added
    }

    fn record(&mut self, kind: &str, mut event: Value) {
        self.version += 1;
        if !kind.starts_with("Line") {
            self.row_version = self.version;
        }
        event["Id"] = json!(format!("{}-{}", self.id, self.version));
        event["Type"] = json!(kind);
        event["At"] = json!(format!("2026-03-01T10:{:02}:00Z", self.version));
        event["Order"] = json!(self.id);
        event["Version"] = json!(self.version);
        self.events.push(event);
    }

    fn row(&self) -> String {
        let Self {
            id,
            row_version,
            address,
            ..
        } = self;
        let (status, _) = self.statuses.last().unwrap();
        let total: u32 = self.lines.values().sum();
        format!(
            "{id}|{row_version}|C-{}|{status}|{address}|{total}.00|{}",
            id % CUSTOMERS,
            shown(self.deleted_at)
        )
    }

    fn line_rows(&self) -> impl Iterator<Item = String> {
        self.lines
            .iter()
            .map(|(sku, amount)| format!("{}|{sku}|{amount}.00", self.id))
    }

    fn status_rows(&self) -> impl Iterator<Item = String> {
        self.statuses
            .iter()
            .enumerate()
            .map(|(place, (status, start))| {
                let next = self.statuses.get(place + 1).map(|(_, start)| *start);
                format!(
                    "{}|{status}|{start}|{}",
                    self.id,
                    shown(next.or(self.deleted_at))
                )
            })
    }
}

fn shown(minute: Option<u32>) -> String {
    minute.map_or("NULL".into(), |minute| minute.to_string())
}

fn shuffled_events(orders: &[Order], random: &mut Rng) -> Vec<String> {
    let customer = |number| json!({ "Id": format!("c{number}"), "Type": "CustomerRegistered", "At": "2026-01-01T00:00:00Z", "Customer": format!("C-{number}"), "Name": "n" });
    let of_orders = orders.iter().flat_map(|order| order.events.clone());
    let mut events: Vec<String> = of_orders
        .chain((0..CUSTOMERS).map(customer))
        .map(|event| event.to_string())
        .collect();
    random.shuffle(&mut events);
    events.extend_from_within(..events.len() / 5);
    random.shuffle(&mut events);
    events
}

#[test]
fn two_replicas_get_every_row_of_shuffled_orders_right() {
    let world = World::new(4);
    world.db.run(SCHEMA);
    let (_, handlers) = PIPELINE.split_once("\nhandlers:").unwrap();
    let pipeline = Pipeline {
        event: "id: $.Id, type: $.Type, time: $.At",
        ..world.pipeline(handlers)
    };
    let report = world.command(&["check"], &pipeline, &[]).json().remove(0);
    let is_in_doubt = |verdict: &&Value| verdict["depends_on_order"] != false;
    let in_doubt: Vec<&Value> = report["order"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_in_doubt)
        .collect();
    assert_eq!(in_doubt, [] as [&Value; 0]);

    let mut random = Rng::with_seed(1);
    let orders: Vec<Order> = (0..400).map(|id| Order::live(id, &mut random)).collect();
    let events = shuffled_events(&orders, &mut random);
    let replicas = [world.start(&pipeline), world.start(&pipeline)];
    replicas
        .iter()
        .for_each(|replica| replica.wait_for_partitions(2));
    world.topic.spread(&events);
    wait_until("every event is read", || {
        world
            .db
            .number("SELECT sum(next_offset) FROM counterfoil.stream")
            == events.len() as i64
    });
    wait_until("no event waits", || {
        world
            .db
            .number("SELECT count(*) FROM counterfoil.inbox WHERE state = 'waiting'")
            == 0
    });

    assert_eq!(world.failures(&pipeline), [] as [Value; 0]);
    assert_eq!(
        world.db.rows(ORDERS),
        orders.iter().map(Order::row).collect::<Vec<_>>()
    );
    assert_eq!(
        world.db.rows(LINES),
        orders.iter().flat_map(Order::line_rows).collect::<Vec<_>>()
    );
    assert_eq!(
        world.db.rows(STATUSES),
        orders
            .iter()
            .flat_map(Order::status_rows)
            .collect::<Vec<_>>()
    );
    assert_eq!(
        world
            .db
            .number("SELECT count(*) FROM counterfoil.partial_row"),
        0
    );
    assert_eq!(world.command(&["audit"], &pipeline, &[]).code, Some(0));
}

#[test]
fn its_own_events_end_as_its_page_says() {
    let world = World::new(1);
    world.db.run(SCHEMA);
    let file = world.write_text(&PIPELINE.replace("${DATABASE_URL}", &world.db.url));
    let ingested = run(&["ingest", &file, "examples/orders/events.jsonl"]);
    assert_eq!(
        ingested.code,
        Some(0),
        "{}{}",
        ingested.stdout,
        ingested.stderr
    );
    assert_eq!(world.db.rows(ORDERS), ["1|6|C-17|paid|2 Mill Lane|5.25|0"]);
    assert_eq!(world.db.rows(LINES), ["1|pad|3.25", "1|pen|2.00"]);
    let hours = "SELECT status, extract(hour FROM valid_from AT TIME ZONE 'UTC'), extract(hour FROM valid_to AT TIME ZONE 'UTC')
        FROM order_status ORDER BY 2";
    assert_eq!(world.db.rows(hours), ["open|10|13", "paid|13|9"]);
}

#[test]
#[ignore = "slow"]
fn a_rebuild_restores_every_table_and_the_merges_go_on_from_there() {
    let world = World::new(4);
    world.db.run(SCHEMA);
    let (_, handlers) = PIPELINE.split_once("\nhandlers:").unwrap();
    let file = |handlers: &str| Pipeline {
        event: "id: $.Id, type: $.Type, time: $.At",
        ..world.pipeline(handlers)
    };
    let mut random = Rng::with_seed(2);
    let orders: Vec<Order> = (0..100).map(|id| Order::live(id, &mut random)).collect();
    let events = shuffled_events(&orders, &mut random);
    let (first, rest) = events.split_at(events.len() * 2 / 3);
    world.topic.spread(first);
    let wrong = handlers
        .replace("from: $.Address,", "from: $.Type,")
        .replace("-:amount", "2 * :amount")
        .replace("status: $.Status", "status: $.Type");
    world.drain(&file(&wrong));

    let all = "order,total-added,total-removed,lines-added,line-removed,status-history";
    let rebuild =
        |manner| world.command(&["rebuild"], &file(handlers), &["--handler", all, manner]);
    rebuild("--dry-run").assert_fails(1, &["differ"]);
    rebuild("--yes").json();
    world.topic.spread(rest);
    let _replica = world.start(&file(handlers));
    let rows: Vec<String> = orders.iter().map(Order::row).collect();
    let lines: Vec<String> = orders.iter().flat_map(Order::line_rows).collect();
    let statuses: Vec<String> = orders.iter().flat_map(Order::status_rows).collect();
    world.drain(&file(handlers));
    wait_until("no event waits", || world.parked() == 0);
    assert_eq!(
        [ORDERS, LINES, STATUSES].map(|sql| world.db.rows(sql)),
        [rows, lines, statuses]
    );
    rebuild("--dry-run").json();
}
