//! Follows causation through the messages that the outbox still keeps, for `explain`.

use serde::Serialize;
use uuid::Uuid;

use super::output;
use crate::ledger::outbox::{self, Listed, Wanted};
use crate::model::pause::Pause;
use crate::model::value::parse_uuid;
use crate::pg::Db;

/// Applications choose causations, so they can form a loop.
const MAX_STEPS: usize = 20;
const MAX_MESSAGES: usize = 500;

#[derive(Serialize)]
pub struct Causes {
    /// The event as a message, if it was one; then the message that caused it, and so on.
    pub came_from: Vec<Listed>,
    /// What it led to, each message followed by what that one led to.
    pub emitted: Vec<Consequence>,
}

#[derive(Serialize)]
pub struct Consequence {
    /// 1 for what the event caused itself.
    depth: usize,
    #[serde(flatten)]
    message: Listed,
}

impl Causes {
    pub async fn of(
        db: Db<'_>,
        id: &str,
        tenant: Option<&str>,
        receipts: Vec<Uuid>,
    ) -> Result<Self, Pause> {
        let mut came_from = Vec::<Listed>::new();
        let mut cause = parse_uuid(id);
        while let Some(id) = cause.filter(|_| came_from.len() < MAX_STEPS)
            && let Some(message) = outbox::list(db, Wanted::WithId(id)).await?.pop()
        {
            cause = message.causation.as_deref().and_then(parse_uuid);
            came_from.push(message);
        }
        let mut first = outbox::list(db, Wanted::EmittedFor(receipts)).await?;
        // Other sources may use the same ids for other events, unless they are UUIDs.
        if let Some(id) = parse_uuid(id) {
            let caused = outbox::list(
                db,
                Wanted::CausedBy {
                    id: &id.to_string(),
                    tenant,
                },
            )
            .await?;
            let others: Vec<_> = caused
                .into_iter()
                .filter(|other| first.iter().all(|known| known.id != other.id))
                .collect();
            first.extend(others);
        }
        let mut stack: Vec<_> = first
            .into_iter()
            .rev()
            .map(|message| Consequence { depth: 1, message })
            .collect();
        let mut emitted = Vec::new();
        while let Some(next) = stack.pop().filter(|_| emitted.len() < MAX_MESSAGES) {
            if next.depth < MAX_STEPS {
                let caused = outbox::list(
                    db,
                    Wanted::CausedBy {
                        id: &next.message.id,
                        tenant: None,
                    },
                )
                .await?;
                stack.extend(caused.into_iter().rev().map(|message| Consequence {
                    depth: next.depth + 1,
                    message,
                }));
            }
            emitted.push(next);
        }
        Ok(Self { came_from, emitted })
    }

    pub fn print(&self) -> std::io::Result<()> {
        let shown = |Listed {
                         id,
                         kind,
                         pipeline,
                         destination,
                         state,
                         ..
                     }: &Listed| {
            format!("{kind} {id}, from {pipeline} to {destination}: {state}")
        };
        for (step, message) in self.came_from.iter().enumerate() {
            output::line(&format!(
                "{} {}",
                if step == 0 {
                    "It is the message"
                } else {
                    "  caused by"
                },
                shown(message)
            ))?;
        }
        if let Some(cause) = self
            .came_from
            .last()
            .and_then(|first| first.causation.as_ref())
        {
            output::line(&format!("  caused by the event {cause}"))?;
        }
        let line = |Consequence { depth, message }: &Consequence| {
            format!("{}Emitted {}", "  ".repeat(depth - 1), shown(message))
        };
        self.emitted
            .iter()
            .try_for_each(|consequence| output::line(&line(consequence)))
    }
}
