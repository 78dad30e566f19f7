//! A process that the benchmark has started.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        let status = Command::new("sh").args(["-c", &kill]).status().unwrap();
        assert!(status.success());
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_until(&mut self, holds: impl FnMut() -> bool) {
        let held = self.holds_within(Duration::from_secs(600), holds);
        assert!(held, "{}", self.log());
    }

    /// Panics if the process ends meanwhile.
    pub fn holds_within(&mut self, limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
        let started = Instant::now();
        while !holds() {
            assert!(self.child.try_wait().unwrap().is_none(), "{}", self.log());
            if started.elapsed() > limit {
                return false;
            }
            // Often enough to time a short heat, and seldom enough not to slow a long one.
            let rest = started.elapsed() / 50;
            std::thread::sleep(rest.clamp(Duration::from_millis(2), Duration::from_millis(15)));
        }
        true
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
