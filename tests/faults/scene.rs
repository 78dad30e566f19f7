//! Everything that a fault acts on: the servers, the replicas and the stream of events.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::edges::Edges;
use crate::kafka::Kafka;
use crate::nemesis::Needs;
use crate::postgres::Postgres;
use crate::replica::Replica;
use crate::round::Plan;
use crate::sender::Sender;
use crate::support::proxy::Proxy;
use crate::watcher::Watcher;
use crate::workload::{self, Workload};

pub const REPLICAS: usize = 3;
pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(3);
const PARTITIONS: i32 = 6;
/// Far longer than any recovery should take, even on a busy machine.
const DEADLINE: Duration = Duration::from_secs(120);

/// The fields are dropped in this order, the servers last.
pub struct Scene {
    /// The oldest first. Faults spare that one where they can, so that a leak has time to show.
    pub replicas: Vec<Replica>,
    pub sender: Sender,
    pub edges: Option<Edges>,
    pub watcher: Arc<Watcher>,
    pub postgres: Postgres,
    pub kafka: Kafka,
    pub workload: Workload,
    pub rng: Rng,
    pub is_classic: bool,
    /// For each handler that a rollout has added, the first event that it must see.
    pub witnessed_from: Vec<u64>,
    /// Makes the file another, with a handler that wants no event.
    pub has_idle_handler: bool,
    /// Whether the file has the handler that a backfill fills.
    pub has_tally: bool,
    /// Holds the pipeline file and the logs.
    pub folder: PathBuf,
    /// Set by a fault that the replicas get over while it lasts.
    pub recovered_in: Option<Duration>,
    binary: PathBuf,
    planted: Option<&'static str>,
    started_replicas: usize,
}

impl Scene {
    pub fn new(plan: &Plan, folder: PathBuf) -> Self {
        let workload = Workload {
            seed: plan.seed,
            block: plan.block,
            folds: plan.needs(Needs::FoldingPipeline),
        };
        let postgres = Postgres::new(plan.needs(Needs::OwnPostgres), &workload.tables());
        let kafka = Kafka::new(plan.needs(Needs::OwnCluster), PARTITIONS);
        let sender = Sender::start(
            workload,
            kafka.config.clone(),
            &kafka.topic,
            PARTITIONS,
            plan.least_events,
        );
        let mut scene = Self {
            replicas: Vec::new(),
            edges: plan
                .has_edges
                .then(|| Edges::start(workload, &sender, &kafka.brokers_for_replicas, &folder)),
            sender,
            watcher: Watcher::start(workload, &postgres, &kafka),
            postgres,
            kafka,
            workload,
            rng: Rng::with_seed(plan.seed),
            // The newer protocol's session timeout is the broker's, and the shared one's is long.
            is_classic: plan.seed % 2 == 1 || !plan.needs(Needs::OwnCluster),
            witnessed_from: Vec::new(),
            has_idle_handler: false,
            has_tally: false,
            folder,
            recovered_in: None,
            binary: plan.binary.clone(),
            planted: plan.planted,
            started_replicas: 0,
        };
        scene.write_pipeline();
        let migrated = scene.operate("migrate", &[]);
        assert!(
            migrated.status.success(),
            "{}",
            String::from_utf8_lossy(&migrated.stderr)
        );
        scene.postgres.watch_offsets();
        (0..REPLICAS).for_each(|_| scene.add_replica());
        scene
    }

    pub fn write_pipeline(&self) {
        let Kafka {
            topic,
            brokers_for_replicas: brokers,
            ..
        } = &self.kafka;
        let group = if self.is_classic {
            "session.timeout.ms: 2000, heartbeat.interval.ms: 300"
        } else {
            "group.protocol: consumer"
        };
        let [sources, emitters, destinations] =
            [Edges::sources, Edges::handlers, Edges::destinations]
                .map(|part| self.edges.as_ref().map(part).unwrap_or_default());
        let witnesses: String = (0..self.witnessed_from.len())
            .map(workload::witness)
            .collect();
        let idle = if self.has_idle_handler {
            workload::IDLE
        } else {
            ""
        };
        let tally = if self.has_tally { workload::TALLY } else { "" };
        let order = self.workload.order();
        let text = format!(
            "name: faults
database: {{ url: '${{DATABASE_URL}}' }}
kafka:
  brokers: '{brokers}'
  group: {topic}
  properties: {{ {group}, max.poll.interval.ms: {}, topic.metadata.refresh.interval.ms: 2000, fetch.wait.max.ms: 500 }}
retry: {{ attempts: 1000, backoff: {{ first: 200ms, max: 2s }} }}
batch: {{ max_events: 2000 }}
sources:
  - {{ name: main, kafka: {{ topics: [{topic}] }}, event: {{ id: $.id, type: $.type{order} }}{sources}
handlers:{emitters}{witnesses}{idle}{tally}{}
{destinations}
",
            MAX_POLL_INTERVAL.as_millis(),
            self.workload.handlers()
        );
        std::fs::write(self.folder.join("pipeline.yaml"), text).unwrap();
    }

    pub fn add_replica(&mut self) {
        self.add_replica_with(|_| {});
    }

    pub fn add_replica_with(&mut self, adjust: impl FnOnce(&mut Command)) {
        self.started_replicas += 1;
        let name = format!("replica-{}", self.started_replicas);
        let proxy = Proxy::new(&self.postgres.address());
        let mut command = self.command("run", &self.postgres.url_for(&name, &proxy.url));
        adjust(&mut command);
        let log = self.folder.join(format!("{name}.log"));
        let replica = Replica::start(name, proxy, command, log);
        self.edges.iter().for_each(|edges| {
            edges
                .replica_logs
                .lock()
                .unwrap()
                .push(Arc::downgrade(&replica.log))
        });
        self.replicas.push(replica);
    }

    /// Sends SIGTERM, and expects a clean end.
    pub fn stop_replica(&mut self, index: usize) {
        let mut replica = self.replicas.remove(index);
        replica.signal("TERM");
        let status = self.wait_for(&format!("{} has stopped", replica.name), |_| {
            replica.ending()
        });
        assert!(status.success(), "{} stopped with {status}", replica.name);
    }

    /// Runs an operator's command.
    pub fn operate(&self, command: &str, arguments: &[&str]) -> Output {
        self.operator(command, arguments).output().unwrap()
    }

    pub fn operator(&self, command: &str, arguments: &[&str]) -> Command {
        let url = self.postgres.url_for("operator", &self.postgres.address());
        let mut command = self.command(command, &url);
        command.args(arguments);
        command
    }

    fn command(&self, name: &str, url: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .arg(name)
            .arg(self.folder.join("pipeline.yaml"))
            .env("DATABASE_URL", url)
            .envs(
                self.planted
                    .map(|fault| ("COUNTERFOIL_PLANTED_FAULT", fault)),
            );
        command
    }

    /// Fails if a replica ends by itself meanwhile: none may ever need a restart.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            for replica in &mut self.replicas {
                assert_eq!(
                    replica.ending(),
                    None,
                    "{} has ended by itself",
                    replica.name
                );
            }
            if let Some(found) = find(self) {
                return found;
            }
            assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
            std::thread::sleep(
                (started.elapsed() / 10)
                    .clamp(Duration::from_millis(3), Duration::from_millis(100)),
            );
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        self.wait_for(what, |scene| holds(scene).then_some(()));
    }

    /// The proof that a fault has bitten, and that its cause is named.
    #[track_caller]
    pub fn wait_for_pause(&mut self, reason: &str) {
        self.wait_until(&format!("a replica is paused for {reason}"), |scene| {
            scene
                .replicas
                .iter()
                .any(|replica| replica.is_paused(reason))
        });
    }

    /// Waits until a replica from `first` on is inside a transaction that writes receipts.
    #[track_caller]
    pub fn writer_from(&mut self, first: usize) -> usize {
        self.wait_for("a replica is writing", |scene| {
            let writers = scene.postgres.writers_of("counterfoil.receipt", true);
            let writing = (first..scene.replicas.len())
                .filter(|&index| writers.contains(&scene.replicas[index].name));
            scene.rng.fork().choice(writing.collect::<Vec<_>>())
        })
    }

    /// Waits until every partition has been applied beyond what has been sent so far.
    #[track_caller]
    pub fn catch_up(&mut self) {
        let ends = {
            let mut outlet = self.sender.lock();
            outlet.flush();
            outlet.ends()
        };
        self.reach(&ends);
    }

    #[track_caller]
    fn reach(&mut self, ends: &BTreeMap<i32, i64>) {
        let started = Instant::now();
        let was_flowing = self.sender.is_flowing();
        self.wait_until(
            &format!("the offsets in Postgres reach {ends:?}"),
            |scene| {
                // On a busy machine the backlog would otherwise grow with every fault.
                scene
                    .sender
                    .flow(was_flowing && started.elapsed() < Duration::from_secs(3));
                let stored = scene.postgres.stored_offsets();
                ends.iter()
                    .all(|(partition, end)| stored.get(partition) >= Some(end))
            },
        );
        self.sender.flow(was_flowing);
    }

    /// Waits until new events are applied on every partition.
    #[track_caller]
    pub fn make_progress(&mut self) {
        self.sender.lock().send(200);
        self.catch_up();
    }

    /// Waits until the replicas share the partitions, none is paused, and Kafka's offsets follow.
    #[track_caller]
    pub fn settle(&mut self) {
        self.wait_until(
            "every replica has partitions, and none is paused",
            |scene| {
                let owned: Vec<usize> = scene.replicas.iter().map(Replica::partitions).collect();
                owned.iter().all(|&count| count > 0)
                    && owned.iter().sum::<usize>() == scene.kafka.partitions as usize
                    && !scene.replicas.iter().any(|replica| replica.is_paused(""))
            },
        );
        if self.watcher.are_offsets_excused() {
            self.wait_until(
                "Kafka's offsets are behind those in Postgres again",
                |scene| {
                    let committed = scene.watcher.committed(0..scene.kafka.partitions);
                    let stored = scene.postgres.stored_offsets();
                    committed.is_some_and(|all| {
                        all.iter()
                            .all(|(partition, at)| Some(at) <= stored.get(partition))
                    })
                },
            );
            self.watcher.resume_offsets();
        }
    }

    /// Lets a fault go on for a while, up to this long.
    pub fn linger(&mut self, most_millis: u64) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(..=most_millis)));
    }

    pub fn database_proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.replicas.iter().map(|replica| &replica.proxy)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.watcher.finish();
    }
}
