//! Checks, while the faults rage, what must hold at every moment.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use postgres::{Client, NoTls};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::checker::{Breach, INBOX, Violation};
use crate::kafka::{Kafka, PATIENCE};
use crate::postgres::{Postgres, STORED_OFFSETS};
use crate::workload::{Event, Workload};

const EVERY: Duration = Duration::from_millis(400);

pub struct Watcher {
    workload: Workload,
    topic: String,
    group: BaseConsumer,
    url: Arc<Mutex<String>>,
    /// Odd while Kafka's offsets may be ahead. A look counts only if it has not changed meanwhile.
    era: AtomicU64,
    is_over: AtomicBool,
    pub looks: AtomicU64,
    /// The first of each kind.
    found: Mutex<BTreeMap<Breach, String>>,
}

impl Watcher {
    pub fn start(workload: Workload, postgres: &Postgres, kafka: &Kafka) -> Arc<Self> {
        let watcher = Arc::new(Self {
            workload,
            topic: kafka.topic.clone(),
            group: kafka
                .config
                .clone()
                .set("group.id", &kafka.topic)
                .create()
                .unwrap(),
            url: postgres.current_url.clone(),
            era: AtomicU64::new(0),
            is_over: AtomicBool::new(false),
            looks: AtomicU64::new(0),
            found: Mutex::default(),
        });
        let shared = watcher.clone();
        std::thread::spawn(move || shared.keep_watching());
        watcher
    }

    /// From before the offsets in Postgres are set back, until `resume_offsets`.
    pub fn excuse_offsets(&self) {
        self.era.fetch_or(1, Ordering::SeqCst);
    }

    pub fn resume_offsets(&self) {
        self.era
            .fetch_add(self.era.load(Ordering::SeqCst) % 2, Ordering::SeqCst);
    }

    pub fn are_offsets_excused(&self) -> bool {
        self.era.load(Ordering::SeqCst) % 2 == 1
    }

    /// `None` while the group's coordinator does not answer.
    pub fn committed(
        &self,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Option<BTreeMap<i32, i64>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&self.topic, partition);
        }
        let answer = self.group.committed_offsets(list, PATIENCE).ok()?;
        answer
            .elements()
            .iter()
            .map(|element| Some((element.partition(), element.offset().to_raw()?)))
            .collect()
    }

    pub fn report(&self, breach: Breach, detail: String) {
        self.found.lock().unwrap().entry(breach).or_insert(detail);
    }

    pub fn finish(&self) -> Vec<Violation> {
        self.is_over.store(true, Ordering::SeqCst);
        let found = std::mem::take(&mut *self.found.lock().unwrap());
        found
            .into_iter()
            .map(|(breach, detail)| Violation { breach, detail })
            .collect()
    }

    fn keep_watching(&self) {
        let mut session = None;
        while !self.is_over.load(Ordering::SeqCst) {
            let url = self.url.lock().unwrap().clone();
            session = session.or_else(|| Client::connect(&url, NoTls).ok());
            session.take_if(|client| self.look(client).is_err());
            // Serves the client's errors, which would otherwise pile up.
            while self.group.poll(Duration::ZERO).is_some() {}
            std::thread::sleep(EVERY);
        }
    }

    fn look(&self, client: &mut Client) -> Result<(), postgres::Error> {
        for row in client.query(&format!("SELECT n FROM {INBOX} WHERE state = 'dead'"), &[])? {
            let n = row.get::<_, i64>(0) as u64;
            if !matches!(self.workload.event(n).1, Event::Poison(_)) {
                self.report(Breach::GoodEventParked, format!("event {n} is dead"));
            }
        }
        let mut stored = || -> Result<BTreeMap<i32, i64>, postgres::Error> {
            Ok(client
                .query(STORED_OFFSETS, &[])?
                .iter()
                .map(|row| (row.get(0), row.get(1)))
                .collect())
        };
        let era = self.era.load(Ordering::SeqCst);
        let Some(committed) = self.committed(stored()?.into_keys()) else {
            return Ok(());
        };
        // Read after Kafka's, so that progress between the two reads cannot look like a breach.
        let stored = stored()?;
        if era % 2 == 1 || era != self.era.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.looks.fetch_add(1, Ordering::Relaxed);
        for (partition, committed) in committed
            .iter()
            .filter(|&(partition, at)| Some(at) > stored.get(partition))
        {
            let detail =
                format!("Kafka has {committed} for partition {partition}, and Postgres {stored:?}");
            self.report(Breach::OffsetAhead, detail);
        }
        Ok(())
    }
}
