//! Just enough HTTP to call a probe, and to stand in for a token endpoint or a collector.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use openssl::ssl::SslAcceptor;

/// The status and the body. `None` if nothing listens.
pub fn call(address: &str, method_and_path: &str, body: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    let mut response = String::new();
    write!(
        stream,
        "{method_and_path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .ok()?;
    stream.read_to_string(&mut response).ok()?;
    Some((
        response.get(9..12)?.parse().ok()?,
        response.split_once("\r\n\r\n")?.1.to_owned(),
    ))
}

#[derive(Clone)]
pub struct Request {
    /// The first line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

pub struct Endpoint {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Endpoint {
    /// `answer` gives a status and a body.
    pub fn start(
        tls: Option<SslAcceptor>,
        answer: impl Fn(&Request) -> (u16, String) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
        };
        let requests = endpoint.requests.clone();
        let answer = move |request: Request| {
            requests.lock().unwrap().push(request.clone());
            answer(&request)
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => tls
                        .accept(stream)
                        .ok()
                        .and_then(|stream| serve(stream, &answer)),
                    None => serve(stream, &answer),
                };
            }
        });
        endpoint
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(stream: impl Read + Write, answer: impl Fn(Request) -> (u16, String)) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let lines: Vec<String> = (&mut stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let mut body = vec![
        0;
        lines
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or(0)
    ];
    stream.read_exact(&mut body).ok()?;
    let (status, body) = answer(Request {
        head: lines.join("\n"),
        body,
    });
    let response = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.get_mut().write_all(response.as_bytes()).ok()
}
