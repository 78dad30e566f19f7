//! A record for the tests of formats.

use std::sync::Arc;

use crate::model::record::{Origin, Record, Stream};

/// The first record of the first source, with no key, headers or time.
pub fn record_with_body(body: Vec<u8>) -> Record {
    let stream = Stream {
        id: 0,
        topic: "t".into(),
        partition: 0,
    };
    let origin = Origin {
        stream: Arc::new(stream),
        offset: 0,
        element: None,
        epoch: None,
    };
    Record {
        source: 0,
        origin,
        time_micros: None,
        key: None,
        headers: Vec::new(),
        body: Some(body),
    }
}
