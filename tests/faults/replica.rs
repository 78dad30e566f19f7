//! One process of the real binary, behind a proxy of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use crate::support::proxy::Proxy;

pub struct Replica {
    /// Also its `application_name` in Postgres.
    pub name: String,
    pub proxy: Proxy,
    pub log: Arc<PathBuf>,
    child: Child,
}

impl Replica {
    pub fn start(name: String, proxy: Proxy, mut command: Command, log: PathBuf) -> Self {
        command
            .args(["--listen", "127.0.0.1:0"])
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        Self {
            name,
            proxy,
            child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(),
            log: Arc::new(log),
        }
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", self.child.id())])
            .status();
        assert!(sent.unwrap().success(), "{} is gone", self.name);
    }

    pub fn ending(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&*self.log).unwrap()
    }

    pub fn has_started(&self) -> bool {
        self.log().contains(r#""message":"consuming""#)
    }

    /// The values of the metric's series whose labels contain `label`; none while it is starting.
    pub fn series(&self, name: &str, label: &str) -> Vec<f64> {
        let text = self.metrics().unwrap_or_default();
        let start = format!("counterfoil_{name}{{");
        let lines = text
            .lines()
            .filter(|line| line.starts_with(&start) && line.contains(label));
        lines
            .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
            .collect()
    }

    pub fn is_paused(&self, reason: &str) -> bool {
        self.series("paused", reason).contains(&1.0)
    }

    pub fn partitions(&self) -> usize {
        self.series("lag_records", "").len()
    }

    pub fn resident_mib(&self) -> u64 {
        let listed = Command::new("ps")
            .args(["-o", "rss=", "-p", &self.child.id().to_string()])
            .output()
            .unwrap();
        String::from_utf8_lossy(&listed.stdout)
            .trim()
            .parse::<u64>()
            .unwrap()
            / 1024
    }

    fn metrics(&self) -> Option<String> {
        let mut stream = TcpStream::connect(address_in(&self.log)?).ok()?;
        let mut response = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut response))
            .ok()?;
        Some(response)
    }
}

/// Where the replica with this log listens, once it has said so.
pub fn address_in(log: &Path) -> Option<String> {
    let mut opening = Vec::new();
    File::open(log)
        .ok()?
        .take(4096)
        .read_to_end(&mut opening)
        .ok()?;
    Some(
        String::from_utf8_lossy(&opening)
            .split_once(r#""address":""#)?
            .1
            .split_once('"')?
            .0
            .to_owned(),
    )
}

/// Kills the process, as `kill -9` does.
impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
