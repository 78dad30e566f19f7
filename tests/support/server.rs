//! A server that only one test uses, so that it can be crashed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Server {
    kind: &'static str,
    pub folder: PathBuf,
}

impl Server {
    pub fn new(kind: &'static str) -> Self {
        let run = std::env::var("COUNTERFOIL_RUN").expect("run this through scripts/test");
        Self {
            kind,
            folder: Path::new(&run).join(format!("{kind}-{}", fastrand::u32(..))),
        }
    }

    /// Returns what the script printed: for `start`, the address.
    pub fn control(&self, action: &str) -> String {
        self.control_with(action, &[])
    }

    pub fn control_with(&self, action: &str, variables: &[(&str, &str)]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lib/server"));
        script
            .args([action, self.kind])
            .arg(&self.folder)
            .envs(variables.iter().copied());
        let output = script.stdin(Stdio::null()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control("remove");
    }
}
