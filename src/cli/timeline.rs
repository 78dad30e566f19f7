//! `counterfoil explain --entity`.

use std::io;

use serde_json::json;

use super::error::Error;
use super::output;
use crate::admin::timeline::{self, Happening, Timeline};
use crate::admin::{Entity, Ledger};
use crate::model::record::StoredOffset;

pub async fn run(ledger: &Ledger, entity: &Entity, json: bool) -> Result<(), Error> {
    let timeline = timeline::timeline(ledger, entity).await?;
    if json {
        for event in timeline.events.iter().take_while(|_| !output::is_closed()) {
            let mut object = json!(event);
            object["entity"] = timeline.entity.as_str().into();
            object["timeline_starts"] = json!(timeline.starts.max(timeline.pruned_to));
            output::json_line(&object)?;
        }
    } else if !timeline.events.is_empty() || timeline.erased_at.is_some() {
        print(&timeline)?;
    }
    if timeline.events.is_empty() && timeline.erased_at.is_none() {
        let name = &timeline.entity;
        return Err(Error::Failed(format!(
            "the ledger knows no event of {name}. {}",
            start(&timeline)
        )));
    }
    Ok(())
}

fn start(timeline: &Timeline) -> String {
    match (timeline.starts, timeline.pruned_to) {
        (None, _) => {
            "The timeline starts once the pipeline has run with `event.entity`.".to_owned()
        }
        (Some(start), None) => {
            format!("The timeline starts at {start:.0}, when `event.entity` was set.")
        }
        (Some(start), Some(pruned)) => {
            format!(
                "The timeline starts at {start:.0}, when `event.entity` was set. Retention has taken events up to {pruned:.0}."
            )
        }
    }
}

fn print(timeline: &Timeline) -> io::Result<()> {
    output::line(&start(timeline))?;
    if let Some(erased_at) = timeline.erased_at {
        output::line(&format!(
            "What the ledger had of it at {erased_at:.0} was erased."
        ))?;
    }
    if !timeline.events.is_empty() {
        let header = [
            "TIME", "NUMBER", "EVENT", "TYPE", "OUTCOME", "ORIGIN", "DETAILS",
        ];
        output::table(&header, timeline.events.iter().map(cells))?;
    }
    timeline
        .waiting
        .iter()
        .try_for_each(|held| output::line(&held.to_string()))
}

fn cells(event: &Happening) -> Vec<String> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let partition = event
        .partition
        .map(|number| format!("/{number}"))
        .unwrap_or_default();
    let offset = StoredOffset::new(event.offset, event.element);
    let origin = |topic| format!("{topic}{partition}@{offset}");
    vec![
        format!("{:.3}", event.time.unwrap_or(event.at)),
        or_dash(event.sequence.map(|number| number.to_string())),
        or_dash(event.event_id.clone()),
        or_dash(event.event_type.clone()),
        event.outcome.to_owned(),
        or_dash(event.topic.as_ref().map(origin)),
        details(event),
    ]
}

fn details(event: &Happening) -> String {
    let mut details = Vec::new();
    for (handler, effect) in &event.handlers {
        details.push(format!("{handler} {}", effect.as_str().unwrap_or_default()));
    }
    for message in &event.messages {
        details.push(format!(
            "{} to {} {}",
            message.kind, message.destination, message.state
        ));
    }
    match &event.stored {
        Some(stored) if event.outcome == "failed" => {
            details.push(format!(
                "failure {} is {}: {}",
                stored.failure, stored.state, stored.message
            ));
        }
        Some(stored) => details.push(stored.message.clone()),
        None => {}
    }
    details.join("; ")
}
