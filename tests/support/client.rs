//! An HTTP client that sends exactly the bytes that it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// One connection, kept open between requests.
pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: &str) -> Option<Self> {
        let stream = TcpStream::connect(address).ok()?;
        stream
            .set_read_timeout(Some(Duration::from_secs(30)))
            .ok()?;
        stream.set_nodelay(true).ok()?;
        Some(Self(BufReader::new(stream)))
    }

    /// The status; `None` if there is no answer. Each header is a line without its ending.
    pub fn post(&mut self, path: &str, headers: &[&str], body: &str) -> Option<u16> {
        let headers: String = headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();
        self.send(&format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    pub fn send(&mut self, request: &str) -> Option<u16> {
        self.answer(request)?.get(9..12)?.parse().ok()
    }

    /// The whole of it, with a line feed after each line of its head.
    pub fn answer(&mut self, request: &str) -> Option<String> {
        self.0.get_mut().write_all(request.as_bytes()).ok()?;
        let head: Vec<String> = self
            .0
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body).ok()?;
        Some(head.join("\n") + "\n" + &String::from_utf8_lossy(&body))
    }

    pub fn is_closed_by_server(&mut self) -> bool {
        self.0.read(&mut [0]).is_ok_and(|length| length == 0)
    }
}
