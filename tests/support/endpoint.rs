//! A small HTTP server that records its requests, and answers as it is told.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// From the status code on, with any headers, and then a body after an empty line. `None` closes
/// the connection without an answer.
type Script = dyn FnMut(&Request) -> Option<String> + Send;

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    script: Arc<Mutex<Box<Script>>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut lines = stream
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let header = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        };
        let request = Self {
            path,
            headers: lines.filter_map(header).collect(),
            body: String::new(),
        };
        let mut body = vec![
            0;
            request
                .header("content-length")
                .map_or(Some(0), |length| length.parse().ok())?
        ];
        stream.read_exact(&mut body).ok()?;
        Some(Self {
            body: String::from_utf8_lossy(&body).into_owned(),
            ..request
        })
    }
}

impl Endpoint {
    /// Refuses connections until it is opened.
    pub fn closed() -> Self {
        let url = format!("http://{}", super::port::reserve());
        Self {
            url,
            requests: Arc::default(),
            script: Arc::new(Mutex::new(Box::new(|_| Some("200 OK".into())))),
        }
    }

    pub fn new(script: impl FnMut(&Request) -> Option<String> + Send + 'static) -> Self {
        let endpoint = Self::closed();
        endpoint.answer(script);
        endpoint.open();
        endpoint
    }

    pub fn answer(&self, script: impl FnMut(&Request) -> Option<String> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    pub fn open(&self) {
        let listener = TcpListener::bind(&self.url["http://".len()..]).unwrap();
        let endpoint = self.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let endpoint = endpoint.clone();
                std::thread::spawn(move || endpoint.serve(BufReader::new(stream)));
            }
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn serve(&self, mut stream: BufReader<TcpStream>) -> Option<()> {
        loop {
            let request = Request::read(&mut stream)?;
            self.requests.lock().unwrap().push(request.clone());
            let answer = self.script.lock().unwrap()(&request)?;
            let (head, body) = answer.split_once("\r\n\r\n").unwrap_or((&answer, ""));
            let response = format!(
                "HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.get_mut().write_all(response.as_bytes()).ok()?;
        }
    }
}
