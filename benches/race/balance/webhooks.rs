//! How fast 64 clients get their webhooks acknowledged, while the events are also applied.

use std::time::Instant;

use super::events::{Event, Events};
use super::pipeline;
use super::traffic::Traffic;
use crate::contenders::Contender;
use crate::options::Options;
use crate::results::{Heat, RATE};
use crate::support::client::Client;
use crate::support::port;

const CLIENTS: usize = 64;

pub fn run(traffic: &Traffic, _: &Contender, options: &Options) -> Heat {
    let course = pipeline::course(traffic);
    let events = Events::new(traffic, options.events / traffic.one_in, options.keys);
    pipeline::replace_source(&course, "webhook: { path: /hook, verify: none }");
    course.migrate();
    let address = port::reserve().to_string();
    let mut running = course.launch(course.counterfoil(&["run"]).args(["--listen", &address]));
    running.wait_until(|| Client::connect(&address).is_some());

    let mut clients: Vec<Client> = (0..CLIENTS)
        .map(|_| Client::connect(&address).unwrap())
        .collect();
    let mut send = |stretch: &[Event]| {
        let started = Instant::now();
        std::thread::scope(|scope| {
            for (client, share) in clients
                .iter_mut()
                .zip(stretch.chunks(stretch.len().div_ceil(CLIENTS)))
            {
                scope.spawn(|| {
                    share.iter().for_each(|event| {
                        assert_eq!(client.post("/hook", &[], &events.json(event)), Some(200))
                    })
                });
            }
        });
        stretch.len() as f64 / started.elapsed().as_secs_f64()
    };
    send(&events.warm_up);
    let rate = send(&events.timed);
    let database = &course.database;
    running.wait_until(|| database.number("SELECT count(*) FROM counterfoil.inbox") == 0);
    Heat::from([
        (RATE, rate),
        ("wrong_rows", events.wrong_rows(database) as f64),
    ])
}
