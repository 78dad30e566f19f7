//! Draws events. Keys and versions are few, so that many meet and some tie.

use fastrand::Rng;
use serde_json::{Value, json};

use super::shape::Shape;

pub const OWNERS: i64 = 3;
/// With all that COPY and an array's text must escape.
const TEXTS: [&str; 5] = ["a", "B", "tab\tline\n\\N", "\"q\", {x}", "NULL"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Put,
    Patch,
    Delete,
    Owner,
}

#[derive(Clone)]
pub struct Event {
    pub number: usize,
    pub kind: Kind,
    pub id: i64,
    pub version: i64,
    pub turn: i64,
    pub text: &'static str,
    /// Exactly one, unless the pipeline has items.
    pub rows: Vec<Fields>,
}

/// A field is left out, null, or given.
type Field<T> = Option<Option<T>>;

#[derive(Clone)]
pub struct Fields {
    pub part: i64,
    pub name: Field<&'static str>,
    pub size: Field<i64>,
    pub owner: Field<i64>,
    pub cents: Option<i64>,
    pub tags: Option<Vec<i64>>,
}

fn field<T>(random: &mut Rng, value: T) -> Field<T> {
    match random.u8(..20) {
        0..11 => None,
        11 => Some(None),
        _ => Some(Some(value)),
    }
}

fn fields(random: &mut Rng) -> Fields {
    let name = TEXTS[random.usize(..TEXTS.len())];
    let size = random.i64(-1..12);
    let owner = random.i64(0..OWNERS);
    Fields {
        part: random.i64(0..2),
        name: field(random, name),
        size: field(random, size),
        owner: field(random, owner),
        cents: random.bool().then(|| random.i64(-500..5000)),
        tags: random
            .bool()
            .then(|| vec![random.i64(0..20), random.i64(0..20)]),
    }
}

pub fn draw(shape: &Shape, random: &mut Rng) -> Vec<Event> {
    let ids = [2, 6, 25][random.usize(..3)];
    let event = |number: usize| {
        let kind = match random.u8(..10) {
            _ if number < OWNERS as usize => Kind::Owner,
            0..3 => Kind::Put,
            3..8 => Kind::Patch,
            _ => Kind::Delete,
        };
        let has_list = shape.has_items && kind != Kind::Delete;
        let rows = if has_list { random.usize(..4) } else { 1 };
        Event {
            number,
            kind,
            id: if kind == Kind::Owner {
                number as i64
            } else {
                random.i64(0..ids)
            },
            version: random.i64(0..15),
            turn: random.i64(0..3),
            text: TEXTS[random.usize(..TEXTS.len())],
            rows: (0..rows).map(|_| fields(random)).collect(),
        }
    };
    (0..120).map(event).collect()
}

pub fn decimal(cents: i64) -> String {
    let sign = if cents < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100)
}

impl Event {
    /// Seconds after the start of 2020.
    pub fn seconds(&self) -> i64 {
        self.number as i64
    }

    pub fn body(&self) -> String {
        let kind = match self.kind {
            Kind::Put => "Put",
            Kind::Patch => "Patch",
            Kind::Delete => "Delete",
            Kind::Owner => "Owner",
        };
        let rows: Vec<Value> = self.rows.iter().map(Fields::json).collect();
        let time = format!(
            "2020-01-01T00:{:02}:{:02}Z",
            self.seconds() / 60,
            self.seconds() % 60
        );
        let body = json!({
            "event": self.number, "type": kind, "time": time, "id": self.id, "ref": format!("owner-{}", self.id),
            "version": self.version, "turn": self.turn, "text": self.text, "row": rows.first(), "rows": rows,
        });
        body.to_string()
    }
}

impl Fields {
    fn json(&self) -> Value {
        let mut row =
            json!({ "part": self.part, "amount": self.cents.map(decimal), "tags": self.tags });
        let owner = self
            .owner
            .map(|owner| json!(owner.map(|id| format!("owner-{id}"))));
        let name = self.name.map(|name| json!(name));
        let size = self.size.map(|size| json!(size));
        for (key, value) in [("name", name), ("size", size), ("owner", owner)] {
            if let Some(value) = value {
                row[key] = value;
            }
        }
        row
    }
}
