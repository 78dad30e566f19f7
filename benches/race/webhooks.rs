//! How fast 64 clients get their webhooks acknowledged. `each` is the usual receiver:
//! it stores a request in the same inbox, with a commit of its own, and applies nothing.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::time::Instant;

use crate::contenders::{Contender, Course};
use crate::events::{Event, Events};
use crate::meters::to_its_end;
use crate::options::Options;
use crate::results::{Heat, RATE};
use crate::shape::Shape;
use crate::support::client::Client;
use crate::support::database::connect;
use crate::support::endpoint::Request;
use crate::support::port;

const CLIENTS: usize = 64;
const STORE: &str = r#"INSERT INTO counterfoil.inbox (pipeline, source, stream, topic, partition, "offset", state, reason, message, headers, payload)
    VALUES ('race', 'leave', 0, 'leave', -1, nextval('counterfoil.batch_id'), 'accepted', 'accepted', '', '', $1)"#;

pub fn run(shape: &Shape, contender: &Contender, options: &Options) -> Heat {
    let course = Course::new(shape);
    let events = Events::new(shape, options.events / shape.one_in, options.keys);
    course.replace_source("webhook: { path: /hook, verify: none }");
    to_its_end(course.launch(&mut course.counterfoil(&["migrate"])), 0);
    let address = port::reserve().to_string();
    let mut running = if contender.is_ours() {
        let mut running = course.launch(course.counterfoil(&["run"]).args(["--listen", &address]));
        running.wait_until(|| Client::connect(&address).is_some());
        Some(running)
    } else {
        let listener = TcpListener::bind(&address).unwrap();
        let url = course.database.url.clone();
        std::thread::spawn(move || commit_each(&listener, &url));
        None
    };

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
    let mut heat = Heat::from([(RATE, send(&events.timed))]);
    if let Some(running) = &mut running {
        running.wait_until(|| {
            course
                .database
                .number("SELECT count(*) FROM counterfoil.inbox")
                == 0
        });
        heat.insert("wrong_rows", events.wrong_rows(&course.database) as f64);
    }
    heat
}

fn commit_each(listener: &TcpListener, url: &str) {
    for stream in listener.incoming().take(CLIENTS) {
        let mut stream = BufReader::new(stream.unwrap());
        let mut database = connect(url);
        std::thread::spawn(move || {
            let store = database.prepare(STORE).unwrap();
            while let Some(request) = Request::read(&mut stream) {
                database
                    .execute(&store, &[&request.body.as_bytes()])
                    .unwrap();
                stream
                    .get_mut()
                    .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                    .unwrap();
            }
        });
    }
}
