//! Sends the workload at a steady rate, and remembers where Kafka put each event.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::support::wait_until;
use crate::workload::Workload;

/// Events a second.
const BRISK: u64 = 4000;
const TRICKLE: u64 = 300;

/// For each partition, the event at each offset that Kafka has acknowledged.
pub type Log = BTreeMap<i32, BTreeMap<i64, u64>>;

#[derive(Default)]
struct Deliveries {
    log: Mutex<Log>,
    refused: Mutex<Vec<u64>>,
    unanswered: AtomicUsize,
}

struct Recorder(Arc<Deliveries>);

impl ClientContext for Recorder {}

impl ProducerContext for Recorder {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, n: usize) {
        match result {
            Ok(at) => drop(
                self.0
                    .log
                    .lock()
                    .unwrap()
                    .entry(at.partition())
                    .or_default()
                    .insert(at.offset(), n as u64),
            ),
            Err(_) => self.0.refused.lock().unwrap().push(n as u64),
        }
        self.0.unanswered.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The steady stream stands still while this is locked.
pub struct Outlet {
    pub partitions: Vec<i32>,
    /// The number of the next event.
    pub next: u64,
    workload: Workload,
    topic: String,
    config: ClientConfig,
    producer: ThreadedProducer<Recorder>,
    deliveries: Arc<Deliveries>,
    rng: Rng,
}

#[derive(Clone)]
pub struct Sender {
    outlet: Arc<Mutex<Outlet>>,
    is_flowing: Arc<AtomicBool>,
}

impl Sender {
    /// Sends this many events briskly, and then a trickle.
    pub fn start(
        workload: Workload,
        mut config: ClientConfig,
        topic: &str,
        partitions: i32,
        events: u64,
    ) -> Self {
        // Not idempotent: what it repeats or reorders after a fault is welcome.
        config
            .set("message.timeout.ms", "0")
            .set("queue.buffering.max.messages", "0")
            .set("compression.type", "lz4");
        config.set("linger.ms", "30");
        let deliveries = Arc::<Deliveries>::default();
        let outlet = Arc::new(Mutex::new(Outlet {
            partitions: (0..partitions).collect(),
            next: 0,
            workload,
            topic: topic.to_owned(),
            producer: config
                .create_with_context(Recorder(deliveries.clone()))
                .unwrap(),
            config,
            deliveries,
            rng: Rng::with_seed(workload.seed),
        }));
        let is_flowing = Arc::new(AtomicBool::new(true));
        let weak = Arc::downgrade(&outlet);
        let flows = is_flowing.clone();
        let tick = Duration::from_millis(250);
        std::thread::spawn(move || {
            while let Some(outlet) = weak.upgrade() {
                let started = Instant::now();
                if let Ok(mut outlet) = outlet.lock() {
                    let per_second = if outlet.next < events { BRISK } else { TRICKLE };
                    if flows.load(Ordering::SeqCst) {
                        outlet.send(per_second / 4);
                    }
                }
                std::thread::sleep(tick.saturating_sub(started.elapsed()));
            }
        });
        Self { outlet, is_flowing }
    }

    pub fn lock(&self) -> MutexGuard<'_, Outlet> {
        self.outlet.lock().unwrap()
    }

    /// Starts or stops the steady stream.
    pub fn flow(&self, is_on: bool) {
        self.is_flowing.store(is_on, Ordering::SeqCst);
    }

    pub fn is_flowing(&self) -> bool {
        self.is_flowing.load(Ordering::SeqCst)
    }

    /// Ends the stream once every child has its parent, and returns the number of events.
    pub fn finish(&self) -> u64 {
        self.flow(false);
        let mut outlet = self.lock();
        let rest = outlet.next.next_multiple_of(outlet.workload.block) - outlet.next;
        outlet.send(rest);
        outlet.flush();
        outlet.next
    }
}

impl Outlet {
    /// Takes events out of the stream, for the caller to send.
    pub fn take(&mut self, count: u64) -> Range<u64> {
        self.next += count;
        self.next - count..self.next
    }

    pub fn send(&mut self, count: u64) {
        let new = self.take(count);
        let refused = std::mem::take(&mut *self.deliveries.refused.lock().unwrap());
        self.send_events(refused.into_iter().chain(new));
    }

    pub fn send_events(&mut self, events: impl IntoIterator<Item = u64>) {
        self.send_padded(events, 0);
    }

    /// Makes each record larger by a header of this many bytes.
    pub fn send_padded(&mut self, events: impl IntoIterator<Item = u64>, bytes: usize) {
        let padding = vec![b' '; bytes];
        for n in events {
            let body = self.workload.body(n);
            let partition = self.partitions[self.rng.usize(..self.partitions.len())];
            let mut record = BaseRecord::<(), _, _>::with_opaque_to(&self.topic, n as usize)
                .partition(partition);
            if bytes > 0 {
                let header = Header {
                    key: "padding",
                    value: Some(&padding),
                };
                record = record.headers(OwnedHeaders::new().insert(header));
            }
            match self.producer.send(record.payload(&body)) {
                Ok(()) => drop(self.deliveries.unanswered.fetch_add(1, Ordering::SeqCst)),
                Err(_) => self.deliveries.refused.lock().unwrap().push(n),
            }
        }
    }

    pub fn flush(&mut self) {
        wait_until("Kafka has acknowledged every event", || {
            self.send(0);
            self.deliveries.unanswered.load(Ordering::SeqCst) == 0
                && self.deliveries.refused.lock().unwrap().is_empty()
        });
    }

    /// The offset after each partition's last acknowledged event.
    pub fn ends(&self) -> BTreeMap<i32, i64> {
        let log = self.deliveries.log.lock().unwrap();
        log.iter()
            .filter_map(|(&partition, events)| Some((partition, events.last_key_value()?.0 + 1)))
            .collect()
    }

    pub fn log(&self) -> Log {
        self.deliveries.log.lock().unwrap().clone()
    }

    /// Starts over with a log whose offsets no longer mean what they did. Needs a flush first.
    pub fn renew(&mut self) {
        self.deliveries.log.lock().unwrap().clear();
        self.producer = self
            .config
            .create_with_context(Recorder(self.deliveries.clone()))
            .unwrap();
    }
}
