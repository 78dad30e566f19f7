//! A payroll with some troubles. The console's demo and its tests in a browser both use it.

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::topic::Topic;
use crate::support::wait_until;

pub const PIPELINE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/console/pipeline.yaml"
);
pub const ROLES: [&str; 3] = ["viewer", "operator", "admin"];
pub const IBAN: &str = "DE02120300000000202051";
pub const ALLOW_NEGATIVE_LEAVE: &str =
    "ALTER TABLE leave_balance DROP CONSTRAINT no_negative_leave";
pub const ADD_LEGAL: &str = "INSERT INTO department VALUES ('legal')";
/// Those whom `busy_moment` changes.
const BUSY_EMPLOYEES: usize = 300;
const BUSY_ACCOUNTS: usize = 40;

pub struct Story {
    pub database: Database,
    people: Topic,
    wallets: Topic,
    payslips: Topic,
    /// One for each of `ROLES`.
    pub tokens: [String; 3],
    random: fastrand::Rng,
    events: usize,
    payments: usize,
}

impl Story {
    pub fn new() -> Self {
        let database = Database::new();
        database.run(include_str!("schema.sql"));
        let token = |_| {
            let mut bytes = [0; 12];
            openssl::rand::rand_bytes(&mut bytes).unwrap();
            hex::encode(bytes)
        };
        Self {
            database,
            people: Topic::new(3),
            wallets: Topic::new(2),
            payslips: Topic::new(1),
            tokens: ROLES.map(token),
            random: fastrand::Rng::with_seed(1),
            events: 0,
            payments: 0,
        }
    }

    /// Those that the pipeline file reads.
    pub fn variables(&self) -> [(&str, &str); 8] {
        [
            ("DEMO_DATABASE_URL", &self.database.url),
            ("DEMO_BROKERS", &self.people.brokers),
            ("DEMO_PEOPLE", &self.people.name),
            ("DEMO_WALLETS", &self.wallets.name),
            ("DEMO_PAYSLIPS", &self.payslips.name),
            ("DEMO_VIEWER", &self.tokens[0]),
            ("DEMO_OPERATOR", &self.tokens[1]),
            ("DEMO_ADMIN", &self.tokens[2]),
        ]
    }

    fn of_employee(&mut self, kind: &str, employee: usize, field: &str, value: Value) -> String {
        self.events += 1;
        let id = format!("evt-{}", self.events);
        let employee = format!("emp-{employee}");
        json!({ "id": id, "type": kind, "employee": employee, field: value, "iban": IBAN, "version": self.events }).to_string()
    }

    fn leave(&mut self, employee: usize, days: impl Into<Value>) -> String {
        self.of_employee("LeaveChanged", employee, "days", days.into())
    }

    fn transfer(&mut self, employee: usize, department: &str) -> String {
        self.of_employee("EmployeeChanged", employee, "department", department.into())
    }

    /// Some good events, a few repeats, and a few that no handler wants.
    pub fn busy_moment(&mut self) {
        let mut events = Vec::new();
        for _ in 0..self.random.usize(10..40) {
            let employee = self.random.usize(..BUSY_EMPLOYEES);
            let days = self.random.u8(..30);
            events.push(match self.random.u8(..20) {
                0 => self.of_employee("BadgePrinted", employee, "copies", 1.into()),
                1..6 => self.transfer(employee, ["sales", "support", "finance"][employee % 3]),
                _ => self.leave(employee, days),
            });
        }
        events.extend_from_within(..self.random.usize(..6));
        self.people.spread(events);

        let first = self.payments;
        self.payments += 5;
        let pay = |nth: usize| payment(100 + nth % BUSY_ACCOUNTS, 1 + nth / BUSY_ACCOUNTS);
        self.wallets.spread((first..self.payments).map(pay));
    }

    /// Returns once the running pipeline has all of them.
    pub fn make_trouble(&mut self) {
        let mut events: Vec<String> = (500..503)
            .map(|employee| self.leave(employee, 20))
            .collect();
        events.extend((600..612).map(|employee| self.leave(employee, -2)));
        events.extend((700..705).map(|employee| self.transfer(employee, "legal")));
        events.push(self.leave(800, "three"));
        events.extend((1..=3).map(|n| format!(r#"{{"id": "cut-{n}", "type": "Lea"#)));
        self.people.spread(events);
        self.wallets
            .send([1, 2, 4, 5].map(|number| payment(7, number)));

        let count = |rows: &str| {
            self.database
                .number(&format!("SELECT count(*) FROM {rows}"))
        };
        let quiet_rows = "leave_balance WHERE employee LIKE 'emp-50_'";
        wait_until("the pipeline has met its troubles", || {
            count("pg_tables WHERE tablename = 'inbox'") == 1
                && count("counterfoil.failures") == 21
                && count("counterfoil.inbox WHERE entity_name = 'acct-7'") == 2
                && count(quiet_rows) == 3
        });
        self.database
            .run("UPDATE leave_balance SET days = 0 WHERE employee LIKE 'emp-50_'");
    }
}

fn payment(account: usize, number: usize) -> String {
    let id = format!("pay-{account}-{number}");
    json!({ "id": id, "type": "Paid", "account": format!("acct-{account}"), "number": number, "amount": 100 }).to_string()
}
