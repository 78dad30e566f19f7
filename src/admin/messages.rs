//! Follows causation through the messages that the outbox still keeps, for `explain`.

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::ledger::outbox::{self, Wanted};
use crate::model::pause::Pause;
use crate::model::value::parse_uuid;
use crate::pg::Db;

pub use crate::ledger::outbox::Listed as Message;

/// Applications choose causations, so they can form a loop.
const MAX_STEPS: usize = 20;
const MAX_MESSAGES: usize = 500;

#[derive(Serialize, ToSchema)]
pub struct Consequence {
    /// 1 for what the event caused itself.
    pub depth: usize,
    #[serde(flatten)]
    pub message: Message,
}

/// The event as a message, if it was one; then the message that caused it, and so on.
pub(super) async fn causes(db: Db<'_>, event_id: &str) -> Result<Vec<Message>, Pause> {
    let mut chain = Vec::new();
    let mut next = parse_uuid(event_id);
    while chain.len() < MAX_STEPS
        && let Some(id) = next
        && let Some(message) = outbox::list(db, Wanted::WithId(id)).await?.pop()
    {
        next = message.causation.as_deref().and_then(parse_uuid);
        chain.push(message);
    }
    Ok(chain)
}

/// What the event led to, each message followed by what that one led to.
pub(super) async fn consequences(
    db: Db<'_>,
    event_id: &str,
    tenant: Option<&str>,
    receipts: Vec<Uuid>,
) -> Result<Vec<Consequence>, Pause> {
    let mut direct = outbox::list(db, Wanted::EmittedFor(receipts)).await?;
    // Other sources may use the same ids for other events, unless they are UUIDs.
    if let Some(uuid) = parse_uuid(event_id) {
        let id = &uuid.to_string();
        for message in outbox::list(db, Wanted::CausedBy { id, tenant }).await? {
            if direct.iter().all(|known| known.id != message.id) {
                direct.push(message);
            }
        }
    }
    let at_depth = |depth, messages: Vec<Message>| {
        let consequence = move |message| Consequence { depth, message };
        messages.into_iter().rev().map(consequence)
    };
    let mut stack: Vec<Consequence> = at_depth(1, direct).collect();
    let mut found = Vec::new();
    while found.len() < MAX_MESSAGES
        && let Some(next) = stack.pop()
    {
        if next.depth < MAX_STEPS {
            let wanted = Wanted::CausedBy {
                id: &next.message.id,
                tenant: None,
            };
            stack.extend(at_depth(next.depth + 1, outbox::list(db, wanted).await?));
        }
        found.push(next);
    }
    Ok(found)
}
