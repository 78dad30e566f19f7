//! Asks before a command does what cannot be undone.

use std::io::{IsTerminal, Write};

use serde_json::json;

use super::error::Error;
use super::output;

#[derive(clap::Args)]
pub struct Yes {
    /// Do not ask before what cannot be undone
    #[arg(long, short, global = true, help_heading = super::COMMON)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    given: Yes,
}

impl Consent {
    /// Whether a person is yet to be asked. Fails if there is none to ask.
    pub fn is_needed(&self, action: &str) -> Result<bool, Error> {
        if !self.given.yes && !std::io::stdin().is_terminal() {
            return Err(Error::usage(
                format!("this would {action}"),
                "add --yes to do so",
            ));
        }
        Ok(!self.given.yes)
    }

    /// `action` completes "This will …".
    pub fn ask(&self, action: &str) -> Result<(), Error> {
        if !self.is_needed(action)? {
            return Ok(());
        }
        let action = output::printable(action);
        write!(std::io::stderr(), "This will {action}. Go on? [y/N] ")?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::Failed("nothing was changed".into())),
        }
    }
}

/// The answer to `--dry-run`, from a command that has nothing to show but its question.
pub fn only_say(action: &str, json: bool) -> Result<(), Error> {
    match json {
        true => output::json_line(&json!({ "dry_run": true, "would": action }))?,
        false => output::line(&format!("This would {action}."))?,
    }
    Ok(())
}
