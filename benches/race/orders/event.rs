//! An event about an order, of about 400 bytes. Most of its fields change with its version, so that
//! a column written from the wrong event shows.

use uuid::Uuid;

const STATUSES: [&str; 3] = ["open", "held", "sent"];
const LINES: i32 = 3;

#[derive(Clone, Copy)]
pub struct Event {
    pub id: Uuid,
    pub kind: Kind,
    /// Negative for the orders that the warm-up creates.
    pub order: i64,
    /// Unique among a heat's events.
    pub version: i64,
    /// Its place among its order's events, where a workload needs that.
    pub number: Option<i64>,
    pub is_gone: bool,
    pub has_note: bool,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Placed,
    Paid,
}

/// Why Postgres refuses an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    NegativeTotal,
    LongStatus,
    TakenEmail,
    UnknownCustomer,
}

pub struct Line {
    pub number: i32,
    pub sku: String,
    pub quantity: i32,
}

/// Makes the same events in every heat, with rising versions.
pub struct Generator {
    pub random: fastrand::Rng,
    version: i64,
}

impl Generator {
    pub fn new() -> Self {
        Self {
            random: fastrand::Rng::with_seed(1),
            version: 0,
        }
    }

    pub fn event(&mut self, order: i64) -> Event {
        self.version += 1;
        Event {
            id: Uuid::from_u128(self.random.u128(..)),
            kind: if self.random.bool() {
                Kind::Placed
            } else {
                Kind::Paid
            },
            order,
            version: self.version,
            number: None,
            is_gone: self.random.f64() < 0.05,
            has_note: self.random.f64() < 0.3,
            flaw: None,
        }
    }

    pub fn of_kind(&mut self, kind: Kind, order: i64) -> Event {
        Event {
            kind,
            ..self.event(order)
        }
    }

    pub fn events(&mut self, orders: impl Iterator<Item = i64>) -> Vec<Event> {
        orders.map(|order| self.event(order)).collect()
    }
}

impl Event {
    pub fn partition(&self, partitions: i32) -> i32 {
        self.order.rem_euclid(partitions.into()) as i32
    }

    pub fn customer(&self) -> i64 {
        match self.flaw {
            Some(Flaw::UnknownCustomer) => i64::MAX - self.order,
            _ => self.order.div_euclid(4),
        }
    }

    pub fn status(&self) -> &'static str {
        match self.flaw {
            Some(Flaw::LongStatus) => "awaiting the customer's signature",
            _ => STATUSES[self.version as usize % STATUSES.len()],
        }
    }

    pub fn email(&self) -> String {
        let owner = match self.flaw {
            Some(Flaw::TakenEmail) => -1,
            _ => self.order,
        };
        format!("Buyer{owner}@example.com")
    }

    /// As both JSON and Postgres spell it.
    pub fn total(&self) -> String {
        let cents = self.version % 9999;
        match self.flaw {
            Some(Flaw::NegativeTotal) => "-1.00".to_owned(),
            _ => format!("{}.{:02}", cents / 100, cents % 100),
        }
    }

    pub fn note(&self) -> Option<String> {
        self.has_note
            .then(|| format!("leave at door {}", self.version))
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> + use<> {
        let version = self.version as i32;
        (0..LINES).map(move |number| Line {
            number,
            sku: format!("SKU-{}", (version + number) % 9999),
            quantity: version,
        })
    }

    pub fn json(&self) -> String {
        let Self {
            id,
            order,
            version,
            is_gone,
            ..
        } = self;
        let kind = match self.kind {
            Kind::Placed => "placed",
            Kind::Paid => "paid",
        };
        let customer = self.customer();
        let status = self.status();
        let email = self.email();
        let total = self.total();
        let lines = self
            .lines()
            .map(|line| line.json())
            .collect::<Vec<_>>()
            .join(", ");
        let note = self
            .note()
            .map(|note| format!(r#", "note": "{note}""#))
            .unwrap_or_default();
        let number = self
            .number
            .map(|number| format!(r#", "number": {number}"#))
            .unwrap_or_default();
        format!(
            r#"{{"id": "{id}", "type": "{kind}", "order": {order}, "customer": {customer}, "version": {version}, "status": "{status}", "email": "{email}", "total": {total}, "gone": {is_gone}, "lines": [{lines}]{note}{number}}}"#
        )
    }
}

impl Line {
    fn json(&self) -> String {
        let Self {
            number,
            sku,
            quantity,
        } = self;
        format!(r#"{{"n": {number}, "sku": "{sku}", "quantity": {quantity}}}"#)
    }
}
