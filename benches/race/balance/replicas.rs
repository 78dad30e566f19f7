//! Several replicas on one topic: what each event costs, and what a replica's joining stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::events::Events;
use super::pipeline;
use super::producer::produce;
use super::traffic::Traffic;
use crate::course::Course;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::{Heat, RATE};
use crate::running::Running;
use crate::support::port;

pub const COUNTS: [usize; 4] = [1, 2, 4, 8];
pub const CORES_EACH: &str = "cores_a_replica";
pub const STALL_BEFORE: &str = "stall_before_ms";
pub const STALL_KEPT: &str = "stall_kept_ms";
pub const STALL_MOVED: &str = "stall_moved_ms";

/// Each sampled partition gets a record this often, which is also how finely a stall is measured.
const PACE: Duration = Duration::from_millis(200);
/// The producer makes a request for each partition, and would be the limit if it wrote to all.
const SAMPLE_ONE_IN: i64 = 20;
const COSTLY_TRIGGER: &str = "CREATE FUNCTION toil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.days = NEW.days + 0 * length(md5(repeat(NEW.note, 1000))); RETURN NEW; END $$;
    CREATE TRIGGER toil BEFORE INSERT ON balance FOR EACH ROW EXECUTE FUNCTION toil()";

struct Replica {
    running: Running,
    address: String,
}

impl Replica {
    fn start(course: &Course) -> Self {
        let address = port::reserve().to_string();
        Self {
            running: course.launch(&mut course.counterfoil(&["run", "--listen", &address])),
            address,
        }
    }
}

fn partitions_at(address: &str) -> BTreeSet<i64> {
    let metrics = reqwest::blocking::get(format!("http://{address}/metrics"))
        .and_then(|answer| answer.text());
    let number = |line: &str| {
        let labels = line.strip_prefix("counterfoil_lag_records{")?;
        labels
            .split_once("partition=\"")?
            .1
            .split('"')
            .next()?
            .parse()
            .ok()
    };
    metrics
        .unwrap_or_default()
        .lines()
        .filter_map(number)
        .collect()
}

/// Returns the replica of each partition.
fn wait_for_balance(replicas: &mut [Replica], partitions: i32) -> BTreeMap<i64, usize> {
    let addresses: Vec<String> = replicas
        .iter()
        .map(|replica| replica.address.clone())
        .collect();
    let share = partitions as usize / addresses.len();
    let mut owners = BTreeMap::new();
    replicas[0].running.wait_until(|| {
        std::thread::sleep(PACE);
        let owned: Vec<_> = addresses
            .iter()
            .map(|address| partitions_at(address))
            .collect();
        let of_replica = |(replica, own): (usize, &BTreeSet<i64>)| {
            own.clone().into_iter().map(move |number| (number, replica))
        };
        owners = owned.iter().enumerate().flat_map(of_replica).collect();
        owners.len() == partitions as usize
            && owned
                .iter()
                .all(|own| (share..=share + 1).contains(&own.len()))
    });
    owners
}

/// With `is_costly`, Postgres is the limit by far.
pub fn drain(traffic: &Traffic, count: usize, is_costly: bool, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let database = &course.database;
    if is_costly {
        database.run(COSTLY_TRIGGER);
    }
    let events = Events::new(traffic, options.events / traffic.one_in, options.keys);
    course.migrate();
    let mut replicas: Vec<Replica> = (0..count).map(|_| Replica::start(&course)).collect();
    wait_for_balance(&mut replicas, traffic.partitions);
    produce(&course, &events, &events.warm_up, options);
    replicas[0]
        .running
        .wait_until(|| events.have_landed(&events.warm_up, database));
    database.run("CHECKPOINT");
    replicas
        .iter()
        .for_each(|replica| replica.running.signal("STOP"));
    produce(&course, &events, &events.timed, options);

    let meters = Meters::start_all(
        database,
        replicas
            .iter()
            .map(|replica| replica.running.child.id())
            .collect(),
    );
    replicas
        .iter()
        .for_each(|replica| replica.running.signal("CONT"));
    replicas[0]
        .running
        .wait_until(|| events.have_landed(&events.timed, database));
    let mut heat = meters.stop(events.timed.len());
    heat.insert(
        CORES_EACH,
        heat["own_cpu_us"] * heat[RATE] / 1e6 / count as f64,
    );
    heat.insert("wrong_rows", events.wrong_rows(database) as f64);
    heat
}

/// A fifth replica joins four, under a steady load.
pub fn join(traffic: &Traffic) -> Heat {
    let course = pipeline::course(traffic);
    let database = &course.database;
    database.run(
        "CREATE TABLE applied (id bigint, part int, at timestamptz DEFAULT clock_timestamp())",
    );
    pipeline::replace_handler(
        &course,
        "values: { id: $.event_id, part: kafka.partition }\n    insert: applied",
    );
    course.migrate();
    let mut replicas: Vec<Replica> = (0..4).map(|_| Replica::start(&course)).collect();
    let before = wait_for_balance(&mut replicas, traffic.partitions);

    let (topic, is_over) = (&course.topic, AtomicBool::new(false));
    let partitions = i64::from(traffic.partitions);
    let round = partitions / SAMPLE_ONE_IN;
    // Scattered, since an assignor may move every second or fifth partition.
    let sample = fastrand::Rng::with_seed(1).choose_multiple(0..traffic.partitions, round as usize);
    let applied = || database.number("SELECT count(*) FROM applied");
    let now = || database.rows("SELECT clock_timestamp()").remove(0);
    let (sent, after, times) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let sender = topic.producer(&[]);
            let mut sent = 0;
            while !is_over.load(Ordering::Relaxed) {
                let event = |id| format!(r#"{{"event_id": {id}, "type": "t", "occurred_at": "2030-01-02T03:04:05Z"}}"#);
                topic.send_to(&sender, (sent..sent + round).map(|id| (sample[(id % round) as usize], event(id))));
                sent += round;
                std::thread::sleep(PACE);
            }
            sent
        });
        let go_on = |replica: &mut Replica| {
            let wanted = applied() + 25 * round;
            replica.running.wait_until(|| {
                std::thread::sleep(PACE);
                applied() >= wanted
            });
            now()
        };
        let times = [go_on(&mut replicas[0]), go_on(&mut replicas[0])];
        replicas.push(Replica::start(&course));
        let after = wait_for_balance(&mut replicas, traffic.partitions);
        go_on(&mut replicas[0]);
        is_over.store(true, Ordering::Relaxed);
        (load.join().unwrap(), after, times)
    });
    replicas[0].running.wait_until(|| applied() >= sent);

    let moved: Vec<i64> = (0..partitions)
        .filter(|number| before[number] != after[number])
        .collect();
    let longest = |condition: String| {
        database.number(&format!(
            "SELECT (extract(epoch FROM max(gap)) * 1000)::int
             FROM (SELECT part, at, at - lag(at) OVER (PARTITION BY part ORDER BY at) AS gap FROM applied) gaps WHERE {condition}"
        )) as f64
    };
    let [warm, joined] = times;
    Heat::from([
        (
            STALL_BEFORE,
            longest(format!("at BETWEEN '{warm}' AND '{joined}'")),
        ),
        (
            STALL_KEPT,
            longest(format!("at > '{joined}' AND part <> ALL (ARRAY{moved:?})")),
        ),
        (
            STALL_MOVED,
            longest(format!("at > '{joined}' AND part = ANY (ARRAY{moved:?})")),
        ),
        ("moved_partitions", moved.len() as f64),
        ("wrong_rows", (applied() - sent).abs() as f64),
    ])
}
