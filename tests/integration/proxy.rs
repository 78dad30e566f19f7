//! A loopback proxy in front of the test's own Postgres, whose connections a test can cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use postgres::config::Host;

pub struct Proxy {
    /// The database's URL, through the proxy.
    pub url: String,
    /// `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn new(url: &str) -> Self {
        let config: postgres::Config = url.parse().unwrap();
        let Host::Tcp(host) = config.get_hosts()[0].clone() else { panic!("the test database needs a TCP address") };
        let port = config.get_ports().first().copied().unwrap_or(5432);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replacen(&format!("{host}:{port}"), &listener.local_addr().unwrap().to_string(), 1);
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let accepted = open.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(streams) = accepted.lock().unwrap().as_mut() {
                    let server = TcpStream::connect((&*host, port)).unwrap();
                    pump(&client, &server);
                    pump(&server, &client);
                    streams.extend([client, server]);
                }
            }
        });
        Self { url, open }
    }

    /// Closes every connection, and refuses new ones.
    pub fn cut(&self) {
        for stream in self.open.lock().unwrap().take().into_iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
