//! Runs other people's programs.

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::world::Finished;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/helm");

/// Runs the command to its end, with `input` on its standard input.
pub fn finish(command: &mut Command, input: &str) -> Finished {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes())
        .and_then(|()| file.rewind())
        .unwrap();
    let output = command.stdin(file).output();
    let output =
        output.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Finished {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

/// What a successful command printed.
#[track_caller]
pub fn succeeded(finished: Finished) -> String {
    assert_eq!(
        finished.code,
        Some(0),
        "{}{}",
        finished.stdout,
        finished.stderr
    );
    finished.stdout
}

pub fn template(values: &str, arguments: &[&str]) -> Finished {
    let mut helm = Command::new("helm");
    finish(
        helm.args([
            "template",
            "pay",
            CHART,
            "-n",
            "hr",
            "--kube-version=1.34.0",
        ])
        .args(arguments)
        .args(["-f", "-"]),
        values,
    )
}

/// The objects of the release `pay` in the namespace `hr`.
#[track_caller]
pub fn render(values: &str, arguments: &[&str]) -> Objects {
    Objects(serde_saphyr::from_multiple(&succeeded(template(values, arguments))).unwrap())
}

pub struct Objects(pub Vec<Value>);

impl Objects {
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self
            .0
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    /// The replicas' pod template.
    #[track_caller]
    pub fn replica(&self) -> &Value {
        &self.get("Deployment", "pay-counterfoil")["spec"]["template"]
    }
}

/// The items of an array, or none.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(string: &Value) -> &str {
    string
        .as_str()
        .unwrap_or_else(|| panic!("{string} is no string"))
}

/// A server that is killed when it is dropped.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log.reopen().unwrap())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("{command:?}: {error}; scripts/test --full installs it")
            }),
            log,
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|ended| ended.is_some()) {
            eprintln!(
                "--- a server had ended\n{}",
                std::fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
