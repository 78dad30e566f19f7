//! The round's topic, on the broker that other tests share or on a cluster of its own.

use std::net::SocketAddr;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;

use crate::support::proxy::Proxy;
use crate::support::server::Server;
use crate::support::wait_until;

/// Short, since a request to a broker that has just died is better sent again.
pub const PATIENCE: Duration = Duration::from_secs(2);

pub struct Kafka {
    pub topic: String,
    pub partitions: i32,
    pub config: ClientConfig,
    /// Where the replicas connect: through the proxies, if there are any.
    pub brokers_for_replicas: String,
    cluster: Option<Cluster>,
}

/// Three brokers, numbered from 1. The controller is apart, so that any of them can be down.
pub struct Cluster {
    brokers: Vec<Server>,
    proxies: Vec<Proxy>,
    pub controller: Server,
}

pub struct Partition {
    pub leader: i32,
    pub in_sync: usize,
}

impl Cluster {
    pub const ALL: [i32; 3] = [1, 2, 3];

    /// Also returns the brokers' own addresses.
    fn start() -> (Self, Vec<String>) {
        let controller = Server::new("controller");
        let quorum = controller.control("start");
        let brokers = Vec::from(Self::ALL.map(|_| Server::new("broker")));
        let start = |node: i32| {
            let proxy = Proxy::new("127.0.0.1:0");
            let variables = [
                ("COUNTERFOIL_NODE", &*node.to_string()),
                ("COUNTERFOIL_CONTROLLER", &quorum),
                ("COUNTERFOIL_PROXY", &proxy.url),
            ];
            let address: SocketAddr = brokers[node as usize - 1]
                .control_with("start", &variables)
                .parse()
                .unwrap();
            proxy.point_at(&SocketAddr::new(address.ip(), address.port() + 1).to_string());
            (proxy, address.to_string())
        };
        let (proxies, addresses) = at_once(&Self::ALL, start).into_iter().unzip();
        (
            Self {
                brokers,
                proxies,
                controller,
            },
            addresses,
        )
    }

    /// `stop` is `kill -9`.
    pub fn control(&self, action: &str, nodes: &[i32]) {
        at_once(nodes, |node| {
            self.brokers[node as usize - 1].control(action)
        });
    }
}

fn at_once<T: Send>(nodes: &[i32], work: impl Fn(i32) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = nodes
            .iter()
            .map(|&node| scope.spawn(move || work(node)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

impl Kafka {
    pub fn new(has_own_cluster: bool, partitions: i32) -> Self {
        let (cluster, brokers, brokers_for_replicas) = if has_own_cluster {
            let (cluster, addresses) = Cluster::start();
            let proxied: Vec<_> = cluster
                .proxies
                .iter()
                .map(|proxy| proxy.url.clone())
                .collect();
            (Some(cluster), addresses.join(","), proxied.join(","))
        } else {
            let shared =
                std::env::var("COUNTERFOIL_TEST_BROKERS").expect("run this through scripts/test");
            (None, shared.clone(), shared)
        };
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers)
            .set("log_level", "0")
            .set("reconnect.backoff.max.ms", "500");
        config.set("topic.metadata.refresh.interval.ms", "1000");
        let topic = format!("counterfoil-{:012x}", fastrand::u64(..1 << 48));
        let kafka = Self {
            topic,
            partitions,
            config,
            brokers_for_replicas,
            cluster,
        };
        kafka.create_topic();
        kafka
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster
            .as_ref()
            .expect("this fault needs a cluster of its own")
    }

    /// Between the replicas and each broker. The shared broker has none.
    pub fn proxies(&self) -> &[Proxy] {
        self.cluster
            .as_ref()
            .map_or(&[], |cluster| &cluster.proxies)
    }

    /// A new client each time, so that it believes nothing from before a fault.
    pub fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        let patience = Some(5 * PATIENCE);
        (
            self.config.create().unwrap(),
            AdminOptions::new()
                .request_timeout(patience)
                .operation_timeout(patience),
        )
    }

    pub fn create_topic(&self) {
        let new = NewTopic::new(
            &self.topic,
            self.partitions,
            TopicReplication::Fixed(self.copies() as i32),
        );
        let (admin, options) = self.admin();
        wait_until("the topic is created", || {
            block_on(admin.create_topics([&new], &options)).is_ok_and(|results| results[0].is_ok())
        });
        self.wait_until_in_sync(&self.topic);
    }

    pub fn delete_topic(&self) -> bool {
        let (admin, options) = self.admin();
        block_on(admin.delete_topics(&[&self.topic], &options))
            .is_ok_and(|results| results[0].is_ok())
    }

    /// Waits until the topic's partitions are as wanted, and returns them.
    #[track_caller]
    pub fn wait_for(
        &self,
        topic: &str,
        what: &str,
        holds: impl Fn(&Partition) -> bool,
    ) -> Vec<Partition> {
        let (admin, _) = self.admin();
        let mut found = Vec::new();
        wait_until(what, || {
            let Ok(metadata) = admin.inner().fetch_metadata(Some(topic), PATIENCE) else {
                return false;
            };
            let partitions = metadata
                .topics()
                .iter()
                .flat_map(|topic| topic.partitions());
            found = partitions
                .map(|it| Partition {
                    leader: it.leader(),
                    in_sync: it.isr().len(),
                })
                .collect();
            let count = if topic == self.topic {
                self.partitions as usize
            } else {
                1
            };
            found.len() == count
                && found
                    .iter()
                    .all(|partition| partition.leader > 0 && holds(partition))
        });
        found
    }

    pub fn wait_until_in_sync(&self, topic: &str) -> Vec<Partition> {
        self.wait_for(topic, "every copy is in sync", |partition| {
            partition.in_sync == self.copies()
        })
    }

    fn copies(&self) -> usize {
        self.cluster
            .as_ref()
            .map_or(1, |cluster| cluster.brokers.len())
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if self.cluster.is_none() {
            self.delete_topic();
        }
    }
}
