//! `counterfoil explain`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::entity::EntityFlags;
use super::error::Error;
use super::{output, pipeline_file, timeline};
use crate::admin::explain::{self, Explanation, Request};
use crate::admin::messages::{Consequence, Message};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// The event's id; one argument for each part of a list, and TOPIC/PARTITION@OFFSET for a position
    #[arg(
        required_unless_present = "entity",
        conflicts_with = "entity",
        value_name = "EVENT_ID"
    )]
    id: Vec<String>,
    #[command(flatten)]
    flags: EntityFlags,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = pipeline_file::open_ledger(&arguments.file).await?;
    if let Some(entity) = arguments.flags.named() {
        return timeline::run(&ledger, &entity, json).await;
    }
    let request = Request {
        id: arguments.id,
        tenant: arguments.flags.tenant,
        source: arguments.flags.source,
    };
    let explanation = explain::explain(&ledger, &request).await?;
    if json {
        output::json_line(&explanation)?;
    } else {
        print(&explanation)?;
    }
    if explanation.is_unknown() {
        let id = explanation.event_id;
        return Err(Error::Failed(format!(
            "the ledger knows no event {id}: it has not been read yet, no handler wanted it, it was pruned, or its id is another"
        )));
    }
    Ok(())
}

fn print(explanation: &Explanation) -> std::io::Result<()> {
    for receipt in &explanation.receipts {
        let mut fields = json!(receipt);
        let columns = fields
            .as_object_mut()
            .and_then(|fields| fields.remove("columns"));
        output::fields(&fields)?;
        for (handler, note) in columns.iter().filter_map(Value::as_object).flatten() {
            print_columns(handler, note)?;
        }
    }
    for row in &explanation.inbox {
        output::line(&format!(
            "Failure {} from {} is {} ({}): {}",
            row.id,
            row.origin(),
            row.state,
            row.reason,
            row.message
        ))?;
    }
    if let Some((itself, causes)) = explanation.came_from.split_first() {
        output::line(&format!("It is the message {}", describe(itself)))?;
        for cause in causes {
            output::line(&format!("  caused by {}", describe(cause)))?;
        }
        if let Some(event) = &causes.last().unwrap_or(itself).causation {
            output::line(&format!("  caused by the event {event}"))?;
        }
    }
    for Consequence { depth, message } in &explanation.emitted {
        let indent = "  ".repeat(depth - 1);
        output::line(&format!("{indent}Emitted {}", describe(message)))?;
    }
    Ok(())
}

fn print_columns(handler: &str, note: &Value) -> std::io::Result<()> {
    for fate in ["won", "lost", "tied", "merged"] {
        if let Some(names) = note[fate].as_array() {
            let names: Vec<&str> = names.iter().filter_map(Value::as_str).collect();
            output::line(&format!("{handler} {fate} {}", names.join(", ")))?;
        }
    }
    if note["kept_until_row_exists"] == true {
        output::line(&format!(
            "{handler} had no row yet, so its values waited in the ledger"
        ))?;
    }
    Ok(())
}

fn describe(message: &Message) -> String {
    format!(
        "{} {}, from {} to {}: {}",
        message.kind, message.id, message.pipeline, message.destination, message.state
    )
}
