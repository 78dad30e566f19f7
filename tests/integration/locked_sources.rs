//! A source that waits for an application's lock, in a lane with others.

use crate::compaction::change;
use crate::support::database::connect;
use crate::support::topic::Topic;
use crate::support::wait_until;
use crate::world::{Process, World, counts, events};

const WAITERS: &str =
    "SELECT pid, xact_start FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
     AND query ~ 'INSERT' AND query !~ 'EXPLAIN' AND backend_xid IS NOT NULL";

/// Three sources in one lane, each adding to a table of its own name.
struct Sources {
    world: World,
    topics: [Topic; 3],
    process: Process,
}

impl Sources {
    const NAMES: [&str; 3] = ["a", "b", "c"];

    fn start() -> Self {
        let world = World::new(1);
        let topics = Self::NAMES.map(|_| Topic::new(2));
        let mut sources = String::new();
        let mut handlers = String::new();
        for (name, topic) in Self::NAMES.iter().zip(&topics) {
            world
                .db
                .run(&format!("CREATE TABLE {name} (LIKE total INCLUDING ALL)"));
            sources += &format!(
                "\n  - {{ name: {name}, kafka: {{ topics: [{}] }}, event: {{ id: $.id }} }}",
                topic.name
            );
            handlers += &format!(
                "\n  - name: {name}\n    sources: [{name}]\n    values: {{ key: $.key }}
    sql: INSERT INTO {name} AS t VALUES (:key, 1) ON CONFLICT (key) DO UPDATE SET amount = t.amount + 1"
            );
            topic.spread(events(0..10));
        }
        let file = world.write_rest(&format!("lanes: 1\nsources:{sources}\nhandlers:{handlers}"));
        let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0", "--json"]);
        let sources = Self {
            world,
            topics,
            process,
        };
        sources.wait_for_sums([10, 10, 10]);
        sources
    }

    fn sum(&self, table: &str) -> i64 {
        self.world
            .db
            .number(&format!("SELECT sum(amount) FROM {table}"))
    }

    #[track_caller]
    fn wait_for_sums(&self, sums: [i64; 3]) {
        wait_until(&format!("the sums are {sums:?}"), || {
            Self::NAMES.map(|name| self.sum(name)) == sums
        });
    }

    /// Sends to every source while the process is frozen, so that one batch is likely to hold them all.
    fn send_to_all(&self, ids: std::ops::Range<i64>) {
        self.process.signal("STOP");
        self.topics
            .iter()
            .for_each(|topic| topic.spread(events(ids.clone())));
        self.process.signal("CONT");
    }
}

#[test]
fn a_locked_table_pauses_only_its_source() {
    let sources = Sources::start();
    let Sources {
        world,
        topics,
        process,
    } = &sources;
    let mut application = connect(&world.db.url);
    application
        .batch_execute("BEGIN; LOCK TABLE b IN EXCLUSIVE MODE")
        .unwrap();
    sources.send_to_all(10..2000);
    sources.wait_for_sums([2000, 10, 2000]);
    process.wait_for_pause("database_busy");
    process.wait_for_log("the source b waits for a lock");
    wait_until("its lag shows", || {
        process.metric("lag_records", &topics[1].name) == 1990.0
    });

    let mut sent = 2000;
    wait_until(
        "an event is sent and applied during one of b's waits",
        || {
            let waiter = world.db.rows(WAITERS);
            if waiter.is_empty() {
                return false;
            }
            topics[0].send(events(sent..sent + 1));
            sent += 1;
            sources.wait_for_sums([sent, 10, 2000]);
            world.db.rows(WAITERS) == waiter
        },
    );
    assert!(
        !process.log().contains("the source a waits")
            && !process.log().contains("the source c waits")
    );

    application.batch_execute("COMMIT").unwrap();
    sources.wait_for_sums([sent, 2000, 2000]);
    process.wait_for_no_pause();
    topics[1].spread(events(2000..2010));
    sources.wait_for_sums([sent, 2010, 2000]);
    assert_eq!(counts(&sources.process.stop()), [sent + 4010, 0, 0, 0, 0]);
}

#[test]
fn of_two_sources_with_a_locked_row_each_goes_on_when_its_own_is_free() {
    let sources = Sources::start();
    let [mut first, mut second] = ["a", "c"].map(|table| {
        let mut application = connect(&sources.world.db.url);
        application
            .batch_execute(&format!(
                "BEGIN; SELECT FROM {table} WHERE key = 3 FOR UPDATE"
            ))
            .unwrap();
        application
    });
    sources.send_to_all(10..100);
    sources
        .process
        .wait_for_log("the source a waits for a lock");
    sources
        .process
        .wait_for_log("the source c waits for a lock");
    wait_until("b has gone on", || sources.sum("b") == 100);

    second.batch_execute("COMMIT").unwrap();
    wait_until("c has gone on", || sources.sum("c") == 100);
    assert!(sources.sum("a") < 100 && sources.process.metric("paused", "database_busy") == 1.0);
    first.batch_execute("COMMIT").unwrap();
    sources.wait_for_sums([100, 100, 100]);
    sources.process.wait_for_no_pause();
}

#[test]
fn a_locked_table_of_a_mirror_pauses_only_its_topic() {
    let world = World::new(1);
    let other = Topic::new(1);
    world.db.run(
        "CREATE SCHEMA copy; CREATE TABLE copy.a (key int PRIMARY KEY); CREATE TABLE copy.b (key int PRIMARY KEY)",
    );
    let file = world.write_rest(&format!(
        "lanes: 1\nsources: [{{ name: feed, kafka: {{ topics: [TOPIC, {}] }}, format: debezium }}]
handlers: [{{ name: mirror, columns: all, upsert: copy.* }}]",
        other.name
    ));
    let send = |topic: &Topic, table: &str, key: i32| {
        let (key, body) = (
            format!(r#"{{"key":{key}}}"#),
            change(table, "c", key, key.into()),
        );
        topic.send_records([topic.record(0).key(key.as_bytes()).payload(body.as_bytes())]);
    };
    let rows = || {
        ["a", "b"].map(|table| {
            world
                .db
                .number(&format!("SELECT count(*) FROM copy.{table}"))
        })
    };
    let process = Process::start(&["run", &file, "--listen", "127.0.0.1:0"]);
    send(&world.topic, "a", 1);
    wait_until("the first row is there", || rows() == [1, 0]);

    let mut application = connect(&world.db.url);
    application
        .batch_execute("BEGIN; LOCK TABLE copy.b IN EXCLUSIVE MODE")
        .unwrap();
    send(&other, "b", 2);
    process.wait_for_log(&format!("the topic {} waits for a lock", other.name));
    send(&world.topic, "a", 3);
    wait_until("the other table goes on", || rows() == [2, 0]);
    application.batch_execute("COMMIT").unwrap();
    wait_until("both are whole", || rows() == [2, 1]);
}
