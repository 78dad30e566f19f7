//! Leaves a busy pipeline running with its console, and with troubles to deal with there.
//! `scripts/demo --console` starts the servers and runs it.

mod story;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::Duration;

use story::{ADD_LEGAL, ALLOW_NEGATIVE_LEAVE, PIPELINE, ROLES, Story};

const BETWEEN_MOMENTS: Duration = Duration::from_millis(200);

fn main() {
    let mut story = Story::new();
    let address = support::port::reserve().to_string();
    let examples = std::env::current_exe().unwrap();
    let mut replica = Command::new(examples.parent().unwrap().with_file_name("counterfoil"))
        .args([
            "run",
            PIPELINE,
            "--console-listen",
            &address,
            "--log-level=error",
        ])
        .envs(story.variables())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    story.busy_moment();
    story.make_trouble();

    println!("\nThe pipeline is running. Open the console as:\n");
    for (role, token) in ROLES.iter().zip(&story.tokens) {
        println!("  {role:9} http://{address}/login?token={token}");
    }
    let psql = format!("psql '{}' -c", story.database.url);
    println!(
        "
Under Failures, as operator:
  12 events have a negative balance. Discard them; or allow that, and press Retry all:
      {psql} \"{ALLOW_NEGATIVE_LEAVE}\"
  5 wait for the department `legal`. Correct them; or add it, and they apply by themselves:
      {psql} \"{ADD_LEGAL}\"
  1 has \"three\" for its days. Open it, and correct it. Its masked IBAN stays.
  3 are cut off. Select them, and discard them.

As admin:
  acct-7 is held, since its payment 3 never came. Search for acct-7, and go on without it.
  3 rows of leave_balance were changed by hand. Under Jobs, compare `balance`, and repair them.

Ctrl-C stops it all."
    );
    while replica.try_wait().unwrap().is_none() {
        story.busy_moment();
        std::thread::sleep(BETWEEN_MOMENTS);
    }
    replica.wait().unwrap();
}
