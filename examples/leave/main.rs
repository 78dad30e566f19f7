//! Walks through the Leave system, and checks each step. `scripts/demo leave` starts the servers and
//! runs it.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::{Child, Command, Stdio};

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::{Value, json};
use support::{database::Database, endpoint::Endpoint, topic::Topic, wait_until};

struct System {
    database: Database,
    leave: Topic,
    profiles: Topic,
    costs: Topic,
    mailer: Endpoint,
}

/// Killed when dropped.
struct Service(Child);

fn main() {
    let leave = Topic::new(3);
    let profiles = Topic::new(1);
    let costs = Topic::new(1);
    let system = System {
        database: Database::new(),
        leave,
        profiles,
        costs,
        mailer: Endpoint::closed(),
    };
    system.run("leave", &["migrate"], &[]);
    system.database.run(include_str!("schema.sql"));
    let approval = system.leave_outbox();
    system.notifications(&approval);
    system.payroll();
    system.profiles();
    system.integration();
    println!("\nEvery step ended as it should.");
}

impl System {
    /// Returns the id of an approval.
    fn leave_outbox(&self) -> String {
        println!(
            "\n1. Leave saves requests, decisions and balances, each with its message. Two tenants use the same ids."
        );
        let mut approvals = Vec::new();
        for (tenant, days) in [("north", 3), ("south", 5)] {
            self.database.run(&format!(
                "SELECT leave.save_request('{tenant}', 1, 1, {days}, false, '{tenant}-flow')"
            ));
            let approve = format!(
                "SELECT leave.decide('{tenant}', 1, 'approved', '{tenant}-flow', gen_random_uuid())"
            );
            // A second click on the button: one approval, and two event ids.
            approvals.extend([self.database.rows(&approve), self.database.rows(&approve)].concat());
            self.database.run(&format!(
                "SELECT leave.set_balance('{tenant}', 1, 20 - {days}, '{tenant}-flow')"
            ));
        }
        self.database
            .run("BEGIN; SELECT leave.save_request('north', 2, 1, 9, false, 'undone'); ROLLBACK");
        self.run("leave", &["run"], &["--until-idle"]);
        self.expect(
            "the messages, by type: sent, and with a causation that is not their id",
            "SELECT type, count(*) FILTER (WHERE state = 'sent'), count(*) FILTER (WHERE causation <> id::text) FROM counterfoil.outbox
             WHERE correlation = tenant || '-flow' GROUP BY 1 ORDER BY 1",
            &["LeaveBalanceChanged|2|0", "LeaveDecided|4|4", "LeaveRequested|2|0"],
        );
        assert_eq!(self.leave.size(), 8);
        approvals.remove(0)
    }

    fn notifications(&self, approval: &str) {
        println!(
            "\n2. Notifications tells of each decision, though the mail service is down. A decision from long ago is too old."
        );
        let old = json!({ "request": 7, "employee": 7, "status": "declined", "version": 1, "paid": true });
        self.publish("LeaveDecided", "north", &old, "2020-01-01T00:00:00Z");
        let _service = self.start("notifications");
        let paused = "SELECT count(*) FROM counterfoil.replicas WHERE 'destination_unavailable' = ANY (pause_reasons)";
        let read =
            "SELECT sum(next_offset) FROM counterfoil.offsets WHERE pipeline = 'notifications'";
        wait_until("the relay pauses", || {
            self.database.number(paused) == 1 && self.database.number(read) == 9
        });
        let notices =
            "SELECT tenant, state FROM counterfoil.outbox WHERE destination = 'mailer' ORDER BY 1";
        self.expect(
            "while it is down",
            notices,
            &["north|waiting", "south|waiting"],
        );
        self.mailer.open();
        wait_until("the mail is sent", || {
            self.database
                .rows(notices)
                .iter()
                .all(|row| row.ends_with("sent"))
        });
        self.expect("once it is back", notices, &["north|sent", "south|sent"]);
        assert_eq!(self.mailer.requests().len(), 2);
        let expired = self.run(
            "notifications",
            &["explain"],
            &["LeaveDecided-7-1", "--tenant", "north", "--json"],
        );
        assert!(expired.contains(r#""notify":"expired""#), "{expired}");
        let explained = self.run(
            "notifications",
            &["explain"],
            &[approval, "--tenant", "north"],
        );
        assert!(explained.contains("Emitted LeaveNotice"), "{explained}");
        println!("   counterfoil explain notifications.yaml {approval} --tenant north");
        explained
            .lines()
            .filter(|line| !line.is_empty())
            .for_each(|line| println!("     {line}"));
    }

    fn payroll(&self) {
        println!(
            "\n3. Payroll takes a request, its decision and the balance in each of their six orders."
        );
        let orders = [
            [0, 1, 2],
            [0, 2, 1],
            [1, 0, 2],
            [1, 2, 0],
            [2, 0, 1],
            [2, 1, 0],
        ];
        for (order, id) in orders.into_iter().zip(101..) {
            let snapshots = [
                (
                    "LeaveRequested",
                    json!({ "id": id, "employee": id, "days": 2, "version": 2 }),
                ),
                (
                    "LeaveDecided",
                    json!({ "request": id, "employee": id, "days": 2, "paid": false, "status": "approved", "version": 2 }),
                ),
                (
                    "LeaveBalanceChanged",
                    json!({ "employee": id, "days": 18, "version": 2 }),
                ),
            ];
            for (kind, body) in order.map(|index| &snapshots[index]) {
                // An older snapshot follows each one.
                let mut older = body.clone();
                (older["version"], older["days"], older["status"]) =
                    (json!(1), json!(99), json!("pending"));
                [body, &older]
                    .into_iter()
                    .for_each(|body| self.publish(kind, "north", body, "2020-01-01T00:00:00Z"));
            }
        }
        self.run("payroll", &["run"], &["--until-idle"]);
        let joined = "FROM payroll.leave l JOIN payroll.balance b USING (tenant, employee) JOIN payroll.unpaid u USING (tenant, employee)";
        self.expect(
            "days, status, balance and unpaid days, and the orders that end so",
            &format!(
                "SELECT l.days, status, b.days, u.days, count(*) {joined} WHERE request > 100 GROUP BY 1, 2, 3, 4"
            ),
            &["2|approved|18|2|6"],
        );
        self.expect(
            "each tenant's request 1, which was approved twice",
            &format!("SELECT tenant, l.days, status, b.days, u.days {joined} WHERE request = 1 ORDER BY 1"),
            &["north|3|approved|17|3", "south|5|approved|15|5"],
        );
    }

    fn profiles(&self) {
        println!("\n4. Profiles gets A, B and A again, all with one time, and then an older one.");
        let profile = |tenant, id, team, day| {
            json!({ "eventId": id, "tenant": tenant, "employee": 1, "team": team, "updatedAt": format!("2020-01-0{day}T09:00:00Z") }).to_string()
        };
        let a = profile("north", "A", "sales", 2);
        let b = profile("north", "B", "finance", 2);
        self.profiles.send([
            &a,
            &b,
            &a,
            &profile("north", "C", "post room", 1),
            &profile("south", "A", "legal", 2),
        ]);
        self.run("profiles", &["run"], &["--until-idle"]);
        println!(
            "   a check of the time and the last event's id would take the second A, and end in sales"
        );
        self.expect(
            "the teams",
            "SELECT tenant, team FROM profiles.employee ORDER BY 1",
            &["north|finance", "south|legal"],
        );
    }

    fn integration(&self) {
        println!(
            "\n5. Integration posts costs with a Rust handler. One cost centre has no account."
        );
        self.database
            .run("INSERT INTO integration.account VALUES ('north', 'HR', 4100)");
        let cost = |tenant| {
            json!({ "eventId": 1, "tenant": tenant, "costCentre": "HR", "cents": 250 }).to_string()
        };
        self.costs.send(["north", "south", "north"].map(cost));
        let service = self.start("integration");
        let read =
            "SELECT sum(next_offset) FROM counterfoil.offsets WHERE pipeline = 'integration'";
        wait_until("it has read them", || self.database.number(read) == 3);
        drop(service);
        let _restarted = self.start("integration");
        let failures = "SELECT tenant, state, reason FROM counterfoil.failures";
        self.expect(
            "the failures, after kill -9 and a restart",
            failures,
            &["south|dead|rejected"],
        );
        self.database
            .run("INSERT INTO integration.account VALUES ('south', 'HR', 7300)");
        print!(
            "   with the account added, `failures retry --all`: {}",
            self.run("integration", &["failures", "retry"], &["--all"])
        );
        self.expect(
            "the postings",
            "SELECT * FROM integration.posting ORDER BY 1",
            &["north|4100|250", "south|7300|250"],
        );
        self.expect("the failures", failures, &[]);
    }

    fn expect(&self, what: &str, sql: &str, rows: &[&str]) {
        let found = self.database.rows(sql);
        println!(
            "   {what}: {}",
            if found.is_empty() {
                "none".into()
            } else {
                found.join(", ").replace('|', " ")
            }
        );
        assert_eq!(found, rows);
    }

    /// As the relay would, but in an order of our choosing.
    fn publish(&self, kind: &str, tenant: &str, body: &Value, time: &str) {
        let id = format!("{kind}-{}-{}", body["employee"], body["version"]);
        let attributes = [
            ("ce_id", &*id),
            ("ce_type", kind),
            ("ce_tenant", tenant),
            ("ce_time", time),
            ("ce_source", "leave"),
            ("ce_specversion", "1.0"),
        ];
        let add = |headers: OwnedHeaders, (key, value)| {
            headers.insert(Header {
                key,
                value: Some(value),
            })
        };
        let headers = attributes.into_iter().fold(OwnedHeaders::new(), add);
        let body = body.to_string();
        self.leave.send_records([self
            .leave
            .record(0)
            .payload(body.as_bytes())
            .headers(headers)]);
    }

    fn command(&self, service: &str, words: &[&str]) -> Command {
        let here = std::env::current_exe().unwrap();
        let mut command = Command::new(match service {
            "integration" => here.with_file_name("leave-integration"),
            _ => here.parent().unwrap().with_file_name("counterfoil"),
        });
        command
            .args(words)
            .arg(format!(
                "{}/examples/leave/{service}.yaml",
                env!("CARGO_MANIFEST_DIR")
            ))
            .arg("--log-level=error");
        command.envs([
            ("DATABASE_URL", &self.database.url),
            ("KAFKA_BROKERS", &self.leave.brokers),
            ("LEAVE_TOPIC", &self.leave.name),
            ("PROFILE_TOPIC", &self.profiles.name),
            ("INTEGRATION_TOPIC", &self.costs.name),
            ("MAILER_URL", &self.mailer.url),
        ]);
        command
    }

    /// Returns what it printed.
    fn run(&self, service: &str, words: &[&str], arguments: &[&str]) -> String {
        let output = self
            .command(service, words)
            .args(arguments)
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success(), "{service}: {words:?} failed");
        String::from_utf8(output.stdout).unwrap()
    }

    fn start(&self, service: &str) -> Service {
        Service(self.command(service, &["run"]).spawn().unwrap())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
