//! The consumers, each a process that is measured from outside.

use std::process::Command;

use crate::course::Course;
use crate::results::OURS;
use crate::running::Running;

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    /// For one that the user has entered.
    command: Option<String>,
}

impl Contender {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            command: None,
        }
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, command) = text.split_once('=').ok_or("write NAME=COMMAND")?;
        Ok(Self {
            name: name.to_owned(),
            command: Some(command.to_owned()),
        })
    }

    pub fn is_ours(&self) -> bool {
        self.name == OURS
    }

    pub fn start(&self, course: &Course) -> Running {
        let mut command = match (&self.command, self.name.as_str()) {
            (Some(line), _) => shell(line),
            (None, OURS) => course.counterfoil(&["run"]),
            (None, "sink") => sink(),
            (None, "debezium") => Command::new(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/scripts/lib/jdbc-sink"
            )),
            (None, name) => unreachable!("{name} is not a process"),
        };
        course.launch(&mut command)
    }
}

/// The command takes the shell's place, so that it is what gets frozen and measured.
fn shell(line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {line}")]);
    shell
}

fn sink() -> Command {
    let setting = |name| std::env::var(name).expect("run this through scripts/bench");
    let mut java = Command::new(setting("RACE_JAVA"));
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.args(["-cp", &setting("RACE_CLASSPATH"), "Sink"]);
    java
}
