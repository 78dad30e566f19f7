//! What the integration tests, the demo and the benchmark share: a database and a topic of their
//! own on the servers that the scripts started.
#![allow(dead_code, reason = "each user needs only a part")]

pub mod client;
pub mod database;
pub mod endpoint;
pub mod facade;
pub mod port;
pub mod proxy;
pub mod raw_batch;
pub mod secure;
pub mod server;
pub mod topic;

use std::time::{Duration, Instant};

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
