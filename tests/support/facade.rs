//! Makes the test's one broker look like two, or like an older one, by rewriting its answers.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::proxy::Proxy;

pub const SECOND_ID: i32 = 1002;

const FETCH: i16 = 1;
/// Stands for a fetch that is given up.
const HASTY_FETCH: i16 = -1;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const API_VERSIONS: i16 = 18;
const DESCRIBE_CONFIGS: i16 = 32;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
/// The last versions that have no topic ids.
const WITHOUT_IDS: [(i16, i16); 2] = [(FETCH, 12), (METADATA, 9)];

#[derive(Clone, Copy)]
pub struct Looks {
    /// A second broker leads the partitions with odd numbers, and is the controller.
    pub has_second_broker: bool,
    pub second_coordinates: bool,
    pub lacks_topic_ids: bool,
    /// As for a client that lacks DescribeConfigs on the first topic that it asks about.
    pub denies_settings: bool,
    /// Gives up each fetch that would wait less than a second, as for a slow read from tiered storage.
    pub reads_slowly: bool,
}

impl Looks {
    pub const PLAIN: Self = Self {
        has_second_broker: false,
        second_coordinates: false,
        lacks_topic_ids: false,
        denies_settings: false,
        reads_slowly: false,
    };
}

pub struct Facade {
    /// Clients start here.
    pub first: Proxy,
    pub second: Proxy,
    rewriter: Arc<Rewriter>,
}

struct Rewriter {
    looks: Looks,
    broker: SocketAddr,
    first: SocketAddr,
    second: SocketAddr,
    metadata_requests: AtomicUsize,
}

/// The API and the version of each request that waits for its answer, by its correlation id.
type Waiting = Mutex<HashMap<[u8; 4], (i16, i16)>>;

impl Facade {
    pub fn new(broker: &str, looks: Looks) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inner = listener.local_addr().unwrap().to_string();
        let first = Proxy::new(&inner);
        let second = Proxy::new(&inner);
        let rewriter = Arc::new(Rewriter {
            looks,
            broker: broker
                .parse()
                .expect("these tests need one broker, given by its IP address"),
            first: first.address,
            second: second.address,
            metadata_requests: AtomicUsize::new(0),
        });
        let shared = rewriter.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let rewriter = shared.clone();
                thread::spawn(move || rewriter.serve(&client));
            }
        });
        Self {
            first,
            second,
            rewriter,
        }
    }

    pub fn metadata_requests(&self) -> usize {
        self.rewriter.metadata_requests.load(Ordering::Relaxed)
    }
}

impl Rewriter {
    fn serve(&self, client: &TcpStream) {
        let Ok(broker) = &TcpStream::connect(self.broker) else {
            return;
        };
        let _ = (client.set_nodelay(true), broker.set_nodelay(true));
        let waiting = Waiting::default();
        let note = |request: Vec<u8>| {
            let mut header = Fields(&request);
            let api = header.int16();
            let version = header.int16();
            self.metadata_requests
                .fetch_add(usize::from(api == METADATA), Ordering::Relaxed);
            let correlation = header.array();
            let is_hasty = api == FETCH
                && self.looks.reads_slowly
                && fetch_wait_millis(header, version) < 1000;
            let api = if is_hasty { HASTY_FETCH } else { api };
            waiting.lock().unwrap().insert(correlation, (api, version));
            request
        };
        let rewrite = |answer: Vec<u8>| {
            let (api, version) = waiting.lock().unwrap().remove(&answer[..4]).unwrap();
            match api {
                API_VERSIONS if self.looks.lacks_topic_ids => without_ids(answer, version),
                DESCRIBE_CONFIGS if self.looks.denies_settings => denied(answer, version),
                HASTY_FETCH => empty_fetch(&answer),
                METADATA => self.metadata(&answer, version),
                FIND_COORDINATOR => self.coordinator(answer, version),
                _ => answer,
            }
        };
        let relay_and_close = |from, to, change: &(dyn Fn(Vec<u8>) -> Vec<u8> + Sync)| {
            let _ = relay(from, to, change);
            let _ = (
                client.shutdown(Shutdown::Both),
                broker.shutdown(Shutdown::Both),
            );
        };
        thread::scope(|scope| {
            scope.spawn(|| relay_and_close(client, broker, &note));
            relay_and_close(broker, client, &rewrite);
        });
    }

    fn metadata(&self, answer: &[u8], version: i16) -> Vec<u8> {
        assert!(version >= 9, "only the flexible encoding is rewritten");
        let mut fields = Fields(answer);
        // The correlation id, the header's tags and the throttle time.
        let mut out = fields.take(9).to_vec();
        assert_eq!(fields.count(), 1, "these tests need one broker");
        let first_id = i32::from_be_bytes(fields.array());
        fields.string();
        fields.take(4);
        fields.string();
        fields.take(1);

        let second = self
            .looks
            .has_second_broker
            .then_some((SECOND_ID, self.second));
        let brokers: Vec<_> = [(first_id, self.first)].into_iter().chain(second).collect();
        out.push(brokers.len() as u8 + 1);
        for (id, address) in brokers {
            let host = address.ip().to_string();
            out.extend(id.to_be_bytes());
            out.push(host.len() as u8 + 1);
            out.extend(host.bytes());
            out.extend(i32::from(address.port()).to_be_bytes());
            // No rack, and no tags.
            out.extend([0, 0]);
        }
        let mut rest = fields.0.to_vec();
        if self.looks.has_second_broker {
            for place in places_of_second(fields.0, version) {
                rest[place..place + 4].copy_from_slice(&SECOND_ID.to_be_bytes());
            }
        }
        [out, rest].concat()
    }

    /// The answer ends in the coordinator's id, host and port.
    fn coordinator(&self, mut answer: Vec<u8>, version: i16) -> Vec<u8> {
        assert!(
            (1..=2).contains(&version),
            "only the plain encoding is rewritten"
        );
        let mut fields = Fields(&answer[8..]);
        if fields.int16() != 0 {
            return answer;
        }
        let message = fields.int16().max(0);
        fields.take(message as usize);
        let own_id = i32::from_be_bytes(fields.array());
        let (id, address) = if self.looks.second_coordinates {
            (SECOND_ID, self.second)
        } else {
            (own_id, self.first)
        };
        let host = address.ip().to_string();
        answer.truncate(answer.len() - fields.0.len() - 4);
        answer.extend(id.to_be_bytes());
        answer.extend((host.len() as i16).to_be_bytes());
        answer.extend(host.bytes());
        answer.extend(i32::from(address.port()).to_be_bytes());
        answer
    }
}

/// Where the controller and the odd partitions' leaders are named, in what follows the brokers.
fn places_of_second(rest: &[u8], version: i16) -> Vec<usize> {
    let mut fields = Fields(rest);
    fields.string();
    let mut places = vec![rest.len() - fields.0.len()];
    fields.take(4);
    for _topic in 0..fields.count() {
        fields.take(2);
        fields.string();
        fields.take(if version >= 10 { 17 } else { 1 });
        for _partition in 0..fields.count() {
            fields.take(2);
            if i32::from_be_bytes(fields.array()) % 2 == 1 {
                places.push(rest.len() - fields.0.len());
            }
            // The leader and its epoch; then all replicas, those in sync and those offline; then the tags.
            fields.take(8);
            for _list in 0..3 {
                let replicas = fields.count();
                fields.take(4 * replicas);
            }
            fields.take(1);
        }
        fields.take(5);
    }
    places
}

fn without_ids(mut answer: Vec<u8>, version: i16) -> Vec<u8> {
    let mut fields = Fields(&answer[4..]);
    if fields.int16() != 0 || version < 3 {
        return answer;
    }
    let count = fields.count();
    let start = answer.len() - fields.0.len();
    // Each is an API, its oldest and newest versions, and tags.
    for entry in answer[start..].chunks_mut(7).take(count) {
        if let Some((_, newest)) = WITHOUT_IDS
            .iter()
            .find(|(api, _)| entry[..2] == api.to_be_bytes())
        {
            entry[4..6].copy_from_slice(&newest.to_be_bytes());
        }
    }
    answer
}

/// `request` starts at the client's id.
fn fetch_wait_millis(mut request: Fields, version: i16) -> i32 {
    assert!(version >= 15, "only the newest encoding is read");
    let id_length = request.int16();
    // With the header's tags.
    request.take(id_length as usize + 1);
    i32::from_be_bytes(request.array())
}

fn empty_fetch(answer: &[u8]) -> Vec<u8> {
    thread::sleep(std::time::Duration::from_millis(100));
    // The correlation id, tags, throttle time, error and session; then no topics, and no tags.
    [&answer[..15], &[1, 0]].concat()
}

fn denied(mut answer: Vec<u8>, version: i16) -> Vec<u8> {
    assert!(version < 4, "only the plain encoding is rewritten");
    // After the correlation id, the throttle time and the number of results.
    answer[12..14].copy_from_slice(&TOPIC_AUTHORIZATION_FAILED.to_be_bytes());
    answer
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    change: &dyn Fn(Vec<u8>) -> Vec<u8>,
) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut frame)?;
        let frame = change(frame);
        to.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?;
    }
}

/// What is left of a message.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).unwrap()
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).try_into().unwrap()
    }

    fn int16(&mut self) -> i16 {
        i16::from_be_bytes(self.array())
    }

    /// The length of a compact array or string. A null one has none.
    fn count(&mut self) -> usize {
        let mut number = 0;
        for shift in (0..).step_by(7) {
            let [byte] = self.array();
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        number.saturating_sub(1)
    }

    fn string(&mut self) {
        let length = self.count();
        self.take(length);
    }
}
