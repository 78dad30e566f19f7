//! A loopback proxy in front of the test's own Postgres or broker, which can be slow, cut or silent.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use postgres::config::Host;

/// The whole of the protocol's message.
const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";

pub struct Proxy {
    /// The server's URL or address, through the proxy.
    pub url: String,
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: String,
    links: Vec<Arc<Link>>,
    is_cut: bool,
    is_silent: bool,
    is_closed: bool,
    one_way_delay: Duration,
    answers_to_lose: usize,
    swallowed_bytes: usize,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    /// Swallows everything in both directions, a close too, and for ever.
    is_silent: AtomicBool,
    has_written: AtomicBool,
    loses_answer: AtomicBool,
}

/// The `host:port` of a Postgres URL, or of such an address itself.
pub fn address_of(url: &str) -> String {
    if url.parse::<SocketAddr>().is_ok() {
        return url.to_owned();
    }
    let config: postgres::Config = url.parse().unwrap();
    let Host::Tcp(host) = &config.get_hosts()[0] else {
        panic!("the test database needs a TCP address")
    };
    format!("{host}:{}", config.get_ports().first().unwrap_or(&5432))
}

impl Proxy {
    pub fn new(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = address_of(url);
        let address = listener.local_addr().unwrap();
        let url = url.replacen(&target, &address.to_string(), 1);
        let state = Arc::new(Mutex::new(State {
            target,
            ..State::default()
        }));
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.lock().unwrap().is_closed)
            {
                accept(client, &shared);
            }
        });
        Self {
            url,
            address,
            state,
        }
    }

    /// Closes every connection, and refuses new ones.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.links.drain(..).for_each(|link| link.close());
    }

    /// Drops all that is sent, with no reset. The connections that meet this never recover.
    pub fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_silent = true;
        state
            .links
            .iter()
            .for_each(|link| link.is_silent.store(true, Ordering::Relaxed));
    }

    pub fn connections(&self) -> usize {
        self.state
            .lock()
            .unwrap()
            .links
            .iter()
            .filter(|link| Arc::strong_count(link) > 1)
            .count()
    }

    /// How much has been lost to silence so far.
    pub fn swallowed_bytes(&self) -> usize {
        self.state.lock().unwrap().swallowed_bytes
    }

    /// Lets new connections through again.
    pub fn mend(&self) {
        let mut state = self.state.lock().unwrap();
        (state.is_cut, state.is_silent) = (false, false);
    }

    /// Adds this to every round trip.
    pub fn delay(&self, round_trip: Duration) {
        self.state.lock().unwrap().one_way_delay = round_trip / 2;
    }

    /// Lets the next COMMIT of receipts reach Postgres, and closes its connection in place of the answer.
    pub fn lose_a_commits_answer(&self) {
        self.state.lock().unwrap().answers_to_lose += 1;
    }

    pub fn has_lost_the_answer(&self) -> bool {
        self.state.lock().unwrap().answers_to_lose == 0
    }

    /// Sends new connections to the server at this URL.
    pub fn point_at(&self, url: &str) {
        self.state.lock().unwrap().target = address_of(url);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_closed = true;
        let _ = TcpStream::connect(self.address);
    }
}

impl Link {
    fn close(&self) {
        let _ = (
            self.client.shutdown(Shutdown::Both),
            self.server.shutdown(Shutdown::Both),
        );
    }

    fn watch_request(&self, bytes: &[u8], state: &mut State) {
        if state.answers_to_lose == 0 {
            return;
        }
        let holds = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        if holds(b".receipt (key") {
            self.has_written.store(true, Ordering::Relaxed);
        }
        if holds(COMMIT) && self.has_written.swap(false, Ordering::Relaxed) {
            state.answers_to_lose -= 1;
            self.loses_answer.store(true, Ordering::Relaxed);
        }
    }
}

fn accept(client: TcpStream, shared: &Arc<Mutex<State>>) {
    let mut state = shared.lock().unwrap();
    let Some(server) = (!state.is_cut)
        .then(|| TcpStream::connect(&state.target).ok())
        .flatten()
    else {
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let (has_written, loses_answer) = Default::default();
    let link = Arc::new(Link {
        client,
        server,
        is_silent: state.is_silent.into(),
        has_written,
        loses_answer,
    });
    // A silent link is kept, since dropping it would close it.
    state
        .links
        .retain(|link| Arc::strong_count(link) > 1 || link.is_silent.load(Ordering::Relaxed));
    state.links.push(link.clone());
    for to_server in [true, false] {
        let link = link.clone();
        let shared = shared.clone();
        thread::spawn(move || pump(&link, to_server, &shared));
    }
}

/// Reading goes on while earlier bytes wait out their delay, so that a delay costs no bandwidth.
fn pump(link: &Link, to_server: bool, state: &Mutex<State>) {
    let (mut from, mut to) = if to_server {
        (&link.client, &link.server)
    } else {
        (&link.server, &link.client)
    };
    let (queue, queued) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in queued {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if !link.is_silent.load(Ordering::Relaxed) && to.write_all(&bytes).is_err() {
                    break;
                }
            }
            if !link.is_silent.load(Ordering::Relaxed) {
                link.close();
            }
        });
        let mut buffer = vec![0; 1 << 17];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut state = state.lock().unwrap();
            if to_server {
                link.watch_request(&buffer[..length], &mut state);
            } else if link.loses_answer.load(Ordering::Relaxed) {
                break;
            }
            if link.is_silent.load(Ordering::Relaxed) {
                state.swallowed_bytes += length;
            }
            let due = Instant::now() + state.one_way_delay;
            drop(state);
            if queue.send((due, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
        drop(queue);
    });
}
