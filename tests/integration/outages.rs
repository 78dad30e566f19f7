//! Faults that are no event's own park nothing, and the pipeline resumes unaided.

use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::Duration;

use crate::support::database::{Database, connect};
use crate::support::proxy::Proxy;
use crate::support::server::Server;
use crate::support::topic::Topic;
use crate::support::{port, wait_until};
use crate::world::{ADD, KEEP, Pipeline, Process, World, counts, events};

/// Starts a consumer, and waits until it has applied ten events.
fn running(world: &World, pipeline: &Pipeline) -> Process {
    world.topic.spread(events(0..10));
    let process = world.start(pipeline);
    world.wait_for_total(10);
    process
}

/// With the fault in place, sends ten more events; then ends it with `heal`.
#[track_caller]
fn rides_out(world: &World, process: Process, reason: &str, heal: impl FnOnce()) {
    world.topic.spread(events(10..20));
    process.wait_for_pause(reason);
    assert_eq!(
        (process.get("/healthz").0, process.get("/readyz").0),
        (200, 200)
    );
    heal();
    world.wait_for_total(20);
    process.wait_for_no_pause();
    assert_eq!(
        (counts(&process.stop()), world.parked()),
        ([20, 0, 0, 0, 0], 0)
    );
}

fn end_sessions(world: &World) {
    world.db.run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'counterfoil%'");
}

#[test]
fn an_outage_longer_than_the_poll_interval_keeps_the_partitions() {
    let world = World::new(2);
    let proxy = Proxy::new(&world.db.url);
    let properties =
        "session.timeout.ms: 3000, heartbeat.interval.ms: 300, max.poll.interval.ms: 3000";
    let process = running(
        &world,
        &Pipeline {
            url: proxy.url.clone(),
            properties,
            ..world.pipeline(ADD)
        },
    );
    // The rows can be seen before the answer to their commit has come, and the cut would lose that.
    wait_until("it knows of its commits", || {
        world.topic.committed(&world.topic.name) == 10
    });
    proxy.cut();
    world.topic.spread(events(10..20));
    wait_until("the lag outlasts the poll interval", || {
        process
            .series("lag_seconds", "")
            .iter()
            .any(|&seconds| seconds > 5.0)
    });
    assert_eq!(process.metric("lag_records", ""), 10.0);
    assert!(
        process.metric("paused", "database_unavailable") == 1.0
            && !process.log().contains("revoked")
    );
    assert_eq!(world.topic.committed(&world.topic.name), 10);
    proxy.mend();
    world.wait_for_total(20);
    process.wait_for_no_pause();
    assert_eq!(world.parked(), 0);
}

#[test]
fn a_database_that_is_away_at_start_is_waited_for() {
    let world = World::new(1);
    let proxy = Proxy::new(&world.db.url);
    proxy.cut();
    world.topic.send(events(0..10));
    let process = world.start(&Pipeline {
        url: proxy.url.clone(),
        ..world.pipeline(ADD)
    });
    process.wait_for_pause("database_unavailable");
    assert_eq!(
        (process.get("/healthz").0, process.get("/readyz").0),
        (200, 503)
    );
    proxy.mend();
    world.wait_for_total(10);
}

#[test]
fn a_read_only_primary() {
    let world = World::new(2);
    let process = running(&world, &world.pipeline(ADD));
    let set = |value| {
        world.db.run(&format!(
            "ALTER DATABASE {} SET default_transaction_read_only = {value}",
            world.db.name
        ))
    };
    set("on");
    end_sessions(&world);
    rides_out(&world, process, "database_read_only", || set("off"));
}

#[test]
#[ignore = "slow"]
fn a_table_that_no_longer_fits() {
    for (fault, repair) in [
        ("ALTER TABLE state RENAME amount TO days", "ALTER TABLE state RENAME days TO amount"),
        (
            "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
             CREATE TRIGGER touch BEFORE INSERT ON state FOR EACH ROW EXECUTE FUNCTION touch();
             ALTER TABLE state ADD owner int NOT NULL DEFAULT 0; ALTER TABLE state ALTER owner DROP DEFAULT",
            "ALTER TABLE state DROP owner",
        ),
        ("ALTER TABLE total RENAME TO gone", "ALTER TABLE gone RENAME TO total"),
        (
            "ALTER TABLE state ADD x int NOT NULL DEFAULT 0; ALTER TABLE state ALTER x DROP DEFAULT",
            "ALTER TABLE state ALTER x SET DEFAULT 0",
        ),
        (
            "ALTER TABLE total ADD x int NOT NULL DEFAULT 0; ALTER TABLE total ALTER x DROP DEFAULT",
            "ALTER TABLE total DROP x",
        ),
    ] {
        let world = World::new(1);
        let process = running(
            &world,
            &world.pipeline(&format!("{}{KEEP}", ADD.replace("AS t VALUES", "AS t (key, amount) VALUES"))),
        );
        world.db.run(fault);
        rides_out(&world, process, "schema_mismatch", || world.db.run(repair));
    }
}

#[test]
fn a_widened_column_takes_what_did_not_fit_before() {
    let world = World::new(1);
    let process = running(&world, &world.pipeline(&format!("{ADD}{KEEP}")));
    world.db.run("ALTER TABLE state ALTER amount TYPE bigint");
    world
        .topic
        .send([r#"{"id":"big","key":1,"version":99,"amount":5000000000}"#]);
    world.wait_for_total(5_000_000_010);
    assert_eq!(counts(&process.stop()), [11, 0, 0, 0, 0]);
}

#[test]
#[ignore = "slow"]
fn columns_are_added_and_widened_under_load() {
    let world = World::new(2);
    let add = ADD.replace("AS t VALUES", "AS t (key, amount) VALUES");
    let process = running(
        &world,
        &Pipeline {
            settings: "batch: { max_events: 20 }",
            ..world.pipeline(&format!("{add}{KEEP}"))
        },
    );
    let changes = [
        "state ADD note text",
        "state ALTER amount TYPE bigint",
        "total ALTER amount TYPE numeric",
        "total ADD x int NOT NULL DEFAULT 0",
    ];
    for (change, first) in changes.into_iter().zip((10..).step_by(2000)) {
        world.topic.spread(events(first..first + 2000));
        wait_until("it is at work", || world.total() > first);
        world.db.run(&format!("ALTER TABLE {change}"));
    }
    world.wait_for_total(8010);
    assert_eq!(
        (counts(&process.stop()), world.parked()),
        ([8010, 0, 0, 0, 0], 0)
    );
}

#[test]
fn a_sequence_that_has_run_out() {
    let world = World::new(1);
    world.db.run("CREATE SEQUENCE numbers MAXVALUE 10; ALTER TABLE total ADD number int DEFAULT nextval('numbers')");
    let process = running(&world, &world.pipeline(ADD));
    rides_out(&world, process, "database_resources", || {
        world.db.run("ALTER SEQUENCE numbers NO MAXVALUE")
    });
}

#[test]
fn a_pause_that_a_trigger_raises_keeps_the_payload_out_of_the_log() {
    let world = World::new(1);
    let process = running(&world, &world.pipeline(ADD));
    world.db.run(
        "CREATE FUNCTION busy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'private %', NEW.key USING ERRCODE = '55P03'; END $$;
         CREATE TRIGGER busy BEFORE UPDATE ON total FOR EACH ROW EXECUTE FUNCTION busy()",
    );
    world.topic.send(events(10..11));
    process.wait_for_log("55P03");
    assert!(!process.log().contains("private"));
}

#[test]
fn a_lost_privilege() {
    let world = World::new(1);
    let role = &world.db.name;
    world
        .db
        .run(&format!("CREATE ROLE {role}; GRANT CREATE ON DATABASE {role} TO {role}; GRANT ALL ON total TO {role}"));
    let process = running(
        &world,
        &Pipeline {
            url: format!("{}&options=-c%20role%3D{role}", world.db.url),
            ..world.pipeline(ADD)
        },
    );
    world.db.run(&format!("REVOKE INSERT ON total FROM {role}"));
    rides_out(&world, process, "database_access", || {
        world.db.run(&format!("GRANT INSERT ON total TO {role}"))
    });
    world
        .db
        .run(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
fn a_deadlock() {
    let world = World::new(1);
    let process = running(&world, &world.pipeline(&format!("{ADD}{KEEP}")));
    let mut rival = connect(&world.db.url);
    // The consumer looks for the deadlock first, and so is its victim.
    rival
        .batch_execute(
            "BEGIN; SET deadlock_timeout = '60s'; UPDATE state SET amount = amount WHERE key = 0",
        )
        .unwrap();
    let rival = std::thread::spawn(move || {
        let is_waited_for =
            "SELECT FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid";
        wait_until("the consumer waits for the rival", || {
            rival.execute(is_waited_for, &[]).unwrap() > 0
        });
        rival
            .batch_execute("UPDATE total SET amount = amount WHERE key = 0; COMMIT")
            .unwrap();
    });
    world.topic.send(events(10..11));
    rival.join().unwrap();
    world.wait_for_total(11);
    assert_eq!(
        (process.metric("deadlocks_total", ""), world.parked()),
        (1.0, 0)
    );
}

#[test]
#[ignore = "slow"]
fn a_lock_held_past_the_poll_interval() {
    let world = World::new(1);
    let process = running(
        &world,
        &Pipeline {
            properties: "session.timeout.ms: 3000, max.poll.interval.ms: 3000",
            ..world.pipeline(ADD)
        },
    );
    let mut holder = connect(&world.db.url);
    holder
        .batch_execute("BEGIN; SELECT FROM total FOR UPDATE")
        .unwrap();
    rides_out(&world, process, "database_busy", || drop(holder));
}

#[test]
#[ignore = "starts its own Postgres"]
fn a_crash_of_postgres_under_load() {
    let server = Server::new("postgres");
    let world = World::on(Database::on(&server.control("start")), Topic::new(4));
    world.topic.spread(events(0..20_000));
    let process = world.start(&Pipeline {
        settings: "batch: { max_events: 100 }",
        ..world.pipeline(ADD)
    });
    wait_until("some events are applied", || world.total() > 0);
    server.control("stop");
    process.wait_for_pause("database_unavailable");
    assert!(process.metric("events_total", "") < 20_000.0);
    server.control("start");
    world.db.reconnect();
    world.wait_for_total(20_000);
    assert_eq!(
        (counts(&process.stop()), world.parked()),
        ([20_000, 0, 0, 0, 0], 0)
    );
}

#[test]
#[ignore = "starts its own Kafka"]
fn a_crash_of_kafka() {
    let server = Server::new("kafka");
    let world = World::on(Database::new(), Topic::on(&server.control("start"), 2));
    let process = running(&world, &world.pipeline(ADD));
    server.control("stop");
    process.wait_for_pause("kafka_unavailable");
    server.control("start");
    let producer = world.topic.producer(&[]);
    wait_until("the broker is back", || {
        rdkafka::producer::Producer::client(&producer)
            .fetch_watermarks(&world.topic.name, 1, Duration::from_secs(1))
            .is_ok()
    });
    world
        .topic
        .send_to(&producer, (0..2).cycle().zip(events(10..20)));
    world.wait_for_total(20);
    process.wait_for_no_pause();
    assert_eq!(counts(&process.stop()), [20, 0, 0, 0, 0]);
    // The new leader epoch is not mistaken for a rewritten log.
    assert_eq!(counts(&world.drain(&world.pipeline(ADD))), [0; 5]);
}

#[test]
#[ignore = "starts two Postgres servers"]
fn a_url_with_several_hosts_follows_the_primary() {
    let primary = Server::new("postgres");
    let standby = Server::new("postgres");
    let url = primary.control("start");
    let mut world = World::on(Database::on(&url), Topic::new(1));
    let standby_url = standby.control_with("start", &[("COUNTERFOIL_STANDBY_OF", &url)]);
    let hosts = [&standby_url, &url].map(|url| {
        url.trim_start_matches("postgres://postgres@")
            .trim_end_matches("/postgres")
    });
    let both = format!("postgres://postgres@{}/{}", hosts.join(","), world.db.name);
    let process = running(
        &world,
        &Pipeline {
            url: both.clone(),
            ..world.pipeline(ADD)
        },
    );

    primary.control("stop");
    world.topic.send(events(10..20));
    process.wait_for_pause("database_unavailable");
    connect(&standby_url)
        .batch_execute("SELECT pg_promote()")
        .unwrap();
    world.db.url = both;
    world.db.reconnect();
    world.wait_for_total(20);
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "starts its own Postgres and PgBouncer"]
fn replicas_share_a_pgbouncer_in_transaction_mode() {
    let server = Server::new("postgres");
    let url = server.control("start");
    let world = World::on(Database::on(&url), Topic::new(4));
    // A parameter of a type of the user's own makes the driver prepare statements of its own.
    world
        .db
        .run("CREATE DOMAIN days AS bigint; ALTER TABLE total ALTER amount TYPE days");
    let to = url.parse::<postgres::Config>().unwrap().get_ports()[0];
    let from = port::reserve();
    let settings = world.write_text(&format!(
        "[databases]\n* = host=127.0.0.1 port={to} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =
auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        from.port()
    ));
    // PgBouncer refuses to run as root.
    let as_nobody = r#"PATH=$PATH:/usr/sbin; [ "$(id -u)" = 0 ] && exec pgbouncer -q -u nobody "$0"; exec pgbouncer -q "$0""#;
    let _bouncer = Killed(
        Command::new("sh")
            .args(["-c", as_nobody, &settings])
            .spawn()
            .unwrap(),
    );
    wait_until("PgBouncer listens", || TcpStream::connect(from).is_ok());

    let url = format!("postgres://postgres@{from}/{}", world.db.name);
    let pipeline = Pipeline {
        url,
        settings: "batch: { max_events: 50 }",
        ..world.pipeline(&format!("{ADD}{KEEP}"))
    };
    let _replicas = [world.start(&pipeline), world.start(&pipeline)];
    world.topic.spread(
        events(0..3000)
            .chain([r#"{"id":"bad","key":1,"version":1,"amount":-1}"#.to_owned()])
            .chain(events(0..500)),
    );
    world.drain(&pipeline);
    assert_eq!((world.total(), world.parked()), (3000, 1));
}
