//! How fast the relay drains a full outbox to Kafka, and how soon an idle one sends a new message.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::events::Events;
use super::pipeline;
use super::traffic::Traffic;
use crate::contenders::Contender;
use crate::meters::Meters;
use crate::options::Options;
use crate::results::Heat;
use crate::support::topic::{TIMEOUT, Topic};

pub fn run(traffic: &Traffic, _: &Contender, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let idle = Topic::new(1);
    let database = &course.database;
    let topic = &course.topic;
    let count = options.events;
    let file = format!(
        "name: race\ndatabase: {{ url: '{}' }}\nkafka: {{ brokers: '{}' }}
destinations: [{{ name: full, kafka: {{ topic: {} }} }}, {{ name: idle, kafka: {{ topic: {} }} }}]",
        database.url, topic.brokers, topic.name, idle.name
    );
    std::fs::write(course.pipeline_file(), file).unwrap();
    course.migrate();
    let sample = Events::new(traffic, 1, 1);
    // What `counterfoil.emit` would write, in two statements.
    database.run(&format!(
        "SET search_path = counterfoil;
         INSERT INTO message (id, destination, occurred_at, type, key, body, tenant)
             SELECT gen_random_uuid(), d.id, clock_timestamp(), 'LeaveBalanceChanged', n % 100000, '{}', 'north'
             FROM destination d, generate_series(1, {count}) AS n WHERE name = 'full';
         INSERT INTO unsent (number, destination, turn, bytes) SELECT number, destination, occurred_at, length(body) FROM message",
        sample.json(&sample.timed[0])
    ));

    let mut running = course.launch(&mut course.counterfoil(&["run"]));
    running.signal("STOP");
    let meters = Meters::start(database, running.child.id());
    running.signal("CONT");
    let last = format!("SELECT count(*) FROM unsent WHERE number = {count}");
    running.wait_until(|| database.number(&last) == 0);
    running.wait_until(|| database.number("SELECT count(*) FROM unsent") == 0);
    let mut heat = meters.stop(count);
    heat.insert("wrong_rows", topic.size().abs_diff(count as i64) as f64);

    let consumer = idle.consumer("race");
    consumer.assign(&idle.at(0, 0)).unwrap();
    let wait = |_| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(..60)));
        database.run("SELECT emit('idle', 'Ping', '{}')");
        let emitted = Instant::now();
        consumer.poll(TIMEOUT).unwrap().unwrap();
        emitted.elapsed()
    };
    // The first one waits for the connections.
    let mut waits: Vec<Duration> = (0..41).map(wait).skip(1).collect();
    waits.sort();
    heat.extend(
        [("idle_p50_ms", waits[20]), ("idle_worst_ms", waits[39])]
            .map(|(name, wait)| (name, wait.as_secs_f64() * 1000.0)),
    );
    heat
}
