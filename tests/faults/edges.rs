//! The pipeline's other ways in and out: webhooks, a watched folder, and the outbox's relay.
//!
//! Some events of the stream take these ways in, so the model finds any that is lost. A webhook is
//! sent until it is acknowledged, and never after.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::message::Headers;
use serde_json::Value;

use crate::checker::{Breach, Rows, Violation, compare};
use crate::replica;
use crate::sender::Sender;
use crate::support::client::Client;
use crate::support::database::Database;
use crate::support::endpoint::Endpoint;
use crate::support::topic::{TIMEOUT, Topic};
use crate::support::wait_until;
use crate::workload::{Event, Poison, Workload};

/// A credit below this is announced. That includes poison, whose message is then rolled back.
const SMALL_CREDIT: u64 = 200;
const EVERY: Duration = Duration::from_millis(100);

pub struct Edges {
    /// The log of each replica that is running, which names its address.
    pub replica_logs: Arc<Mutex<Vec<Weak<PathBuf>>>>,
    workload: Workload,
    watched: PathBuf,
    notices: Topic,
    mailer: Mailer,
    is_over: Arc<AtomicBool>,
    feeder: Option<JoinHandle<()>>,
}

impl Edges {
    pub fn start(workload: Workload, sender: &Sender, brokers: &str, folder: &Path) -> Self {
        let watched = folder.join("files");
        let replica_logs = Arc::<Mutex<Vec<Weak<PathBuf>>>>::default();
        std::fs::create_dir(&watched).unwrap();
        let is_over = Arc::new(AtomicBool::new(false));
        let feeder = Feeder {
            workload,
            sender: sender.clone(),
            watched: watched.clone(),
            logs: replica_logs.clone(),
        };
        let ends = is_over.clone();
        let feeder = Some(std::thread::spawn(move || feeder.run(&ends)));
        Self {
            replica_logs,
            workload,
            watched,
            notices: Topic::on(brokers, 1),
            mailer: Mailer::start(),
            is_over,
            feeder,
        }
    }

    /// Further items of `sources`.
    pub fn sources(&self) -> String {
        let event = "id: $.id, type: $.type, scope: main";
        let folder = self.watched.display();
        let order = self.workload.order();
        // `max_age` needs a time, which a file's records do not have.
        let time = format!(
            "time: {{ from: $.at, default: '{}' }}",
            jiff::Timestamp::now()
        );
        format!(
            "
  - {{ name: hooks, webhook: {{ path: /hooks, verify: none }}, event: {{ {event}{order} }}
  - {{ name: files, files: {{ paths: ['{folder}/*.jsonl'], settle: 0s, move_to: '{folder}/done' }}, format: jsonl, event: {{ {event}, {time}{order} }}"
        )
    }

    /// The first items of `handlers`, so that a message is written before its event fails.
    pub fn handlers(&self) -> String {
        let rule = format!(
            "types: [Credited], when: {{ $.amount: {{ lt: {SMALL_CREDIT} }} }}, values: {{ n: $.n }}"
        );
        ["notices", "mailer"]
            .map(|to| format!("\n  - {{ name: {to}, {rule}, emit: {{ to: {to} }} }}"))
            .concat()
    }

    pub fn destinations(&self) -> String {
        format!(
            "destinations:
  - {{ name: notices, kafka: {{ topic: {} }}, timeout: 2s }}
  - {{ name: mailer, http: {{ url: '{}' }}, delivery: at_most_once, timeout: 2s }}",
            self.notices.name, self.mailer.endpoint.url
        )
    }

    pub fn stop_feeding(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
        self.feeder.take().unwrap().join().unwrap();
    }

    pub fn are_drained(&self, db: &Database) -> bool {
        let has_files = std::fs::read_dir(&self.watched)
            .unwrap()
            .any(|entry| entry.unwrap().path().is_file());
        let busy = "SELECT (SELECT count(*) FROM counterfoil.inbox WHERE state = 'accepted')
                         + (SELECT count(*) FROM counterfoil.outbox WHERE state = 'waiting')";
        !has_files && db.number(busy) == 0
    }

    /// Judges what the two destinations have received.
    pub fn check(&self, db: &Database, workload: Workload, events: u64) -> Vec<Violation> {
        use Breach::{Phantom, SentTwice, Unsent};
        let is_small =
            |event| matches!(event, Event::Credited { amount, .. } if amount < SMALL_CREDIT);
        let announced = (0..events)
            .map(|place| workload.event(place))
            .filter(|(_, event)| is_small(*event));
        let announced: Rows = announced.map(|(n, _)| (n, 1)).collect();
        assert!(!announced.is_empty());

        // At least once: a message may come again, but not under another id.
        let ids: Rows = self
            .published()
            .into_iter()
            .map(|(n, ids)| (n, ids.len() as u64))
            .collect();
        let mut violations = compare(
            "the topic of notices",
            &announced,
            &ids,
            [Unsent, SentTwice, Phantom],
        );

        // At most once: a message may be missing, but only if a failure says so.
        let mut mailed = self.mailer.taken.lock().unwrap().clone();
        let unknown = "SELECT causation FROM counterfoil.outbox o JOIN counterfoil.inbox i ON i.event_id = o.id::text
                       WHERE destination = 'mailer' AND o.state = 'unknown' AND i.state = 'dead'";
        for id in db.rows(unknown) {
            mailed
                .entry(id.trim_start_matches("event-").parse().unwrap())
                .or_insert(1);
        }
        violations.extend(compare(
            "the mailer's requests",
            &announced,
            &mailed,
            [Unsent, SentTwice, Phantom],
        ));
        violations
    }

    /// The ids of the messages about each event.
    fn published(&self) -> BTreeMap<u64, BTreeSet<Vec<u8>>> {
        let reader = self.notices.consumer("checker");
        let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
        let mut read = 0;
        let (_, end) = reader
            .fetch_watermarks(&self.notices.name, 0, TIMEOUT)
            .unwrap();
        reader.assign(&self.notices.at(0, 0)).unwrap();
        while read < end {
            let message = reader.poll(TIMEOUT).unwrap().unwrap();
            let id = message
                .headers()
                .unwrap()
                .iter()
                .find(|header| header.key == "ce_id")
                .unwrap()
                .value
                .unwrap();
            ids.entry(number_in(message.payload().unwrap()))
                .or_default()
                .insert(id.to_vec());
            read = message.offset() + 1;
        }
        ids
    }
}

impl Drop for Edges {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
    }
}

struct Mailer {
    endpoint: Endpoint,
    /// How often it took the message about each event.
    taken: Arc<Mutex<Rows>>,
}

impl Mailer {
    /// It hangs up on its first request. Faults seldom lose a message, and every round should.
    fn start() -> Self {
        let taken = Arc::<Mutex<Rows>>::default();
        let mut is_first = true;
        let counts = taken.clone();
        let endpoint = Endpoint::new(move |request| {
            if std::mem::take(&mut is_first) {
                return None;
            }
            *counts
                .lock()
                .unwrap()
                .entry(number_in(request.body.as_bytes()))
                .or_default() += 1;
            Some("200 OK".into())
        });
        Self { endpoint, taken }
    }
}

fn number_in(body: &[u8]) -> u64 {
    serde_json::from_slice::<Value>(body).unwrap()["n"]
        .as_u64()
        .unwrap()
}

struct Feeder {
    workload: Workload,
    sender: Sender,
    watched: PathBuf,
    logs: Arc<Mutex<Vec<Weak<PathBuf>>>>,
}

impl Feeder {
    fn run(&self, is_over: &AtomicBool) {
        for turn in (0..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
            if turn % 10 == 0 && self.sender.is_flowing() {
                let name = self.watched.join(format!("{turn}.jsonl"));
                let lines = self.take(50).join("\n");
                std::fs::write(name.with_extension("tmp"), lines).unwrap();
                std::fs::rename(name.with_extension("tmp"), name).unwrap();
            }
            for body in self.take(1) {
                wait_until("a webhook is acknowledged", || {
                    self.post(&body) == Some(200)
                });
            }
            std::thread::sleep(EVERY);
        }
    }

    /// What is not JSON would be turned away here, so it goes to Kafka.
    fn take(&self, count: u64) -> Vec<String> {
        let is_json =
            |&n: &u64| !matches!(self.workload.event(n).1, Event::Poison(Poison::CutShort));
        let mut outlet = self.sender.lock();
        let (ours, others): (Vec<u64>, Vec<u64>) = outlet.take(count).partition(is_json);
        outlet.send_events(others);
        ours.into_iter().map(|n| self.workload.body(n)).collect()
    }

    fn post(&self, body: &str) -> Option<u16> {
        let running: Vec<_> = self
            .logs
            .lock()
            .unwrap()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        let address = replica::address_in(&fastrand::choice(running)?)?;
        Client::connect(&address)?.post("/hooks", &[], body)
    }
}
