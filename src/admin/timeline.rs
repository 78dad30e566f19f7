//! All that has happened to one entity.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use super::entity::{self, Entity, Scoped};
use super::messages::Message;
use super::{Error, Ledger};
use crate::config::{EventPart, Pipeline};
use crate::ledger::entities::{self, Which};
use crate::ledger::inbox::{self, Filter, Listed};
use crate::ledger::timeline::{self, Recorded};
use crate::ledger::{erasure, files, outbox, pruning, streams};
use crate::model::outcome::{Effect, InboxState};
use crate::model::pause::Pause;
use crate::model::value::clamped_instant;
use crate::pg::Db;

pub use crate::ledger::entities::HeldEntity;

pub struct Timeline {
    pub entity: String,
    /// In the order of their times; or of their numbers, if the source gives those and no time.
    pub events: Vec<Happening>,
    /// Since when the source has had its `event.entity`. `None` if it has not run with it yet.
    pub starts: Option<Timestamp>,
    /// Retention may have taken the applied events up to this time.
    pub pruned_to: Option<Timestamp>,
    pub erased_at: Option<Timestamp>,
    /// What its held events wait for, in each scope in which it has some.
    pub waiting: Vec<HeldEntity>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Happening {
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    pub sequence: Option<i64>,
    pub time: Option<Timestamp>,
    /// `applied`, `stale`, `skipped`, `ignored`, `held`, `failed` or `discarded`.
    pub outcome: &'static str,
    /// The topic, the file or the source of webhooks.
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: i64,
    /// Its index in the record, if that was split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<u16>,
    /// When it was applied, or stored.
    pub at: Timestamp,
    /// What each handler that wanted it did.
    #[schema(value_type = Object)]
    pub handlers: Map<String, Value>,
    pub messages: Vec<Message>,
    #[serde(flatten)]
    pub stored: Option<Stored>,
}

/// Its row in the inbox.
#[derive(Serialize, ToSchema)]
pub struct Stored {
    /// The id that the `failures` commands take.
    pub failure: i64,
    pub state: String,
    pub reason: String,
    pub message: String,
}

pub async fn timeline(ledger: &Ledger, entity: &Entity) -> Result<Timeline, Error> {
    let found = entity.find(ledger).await?;
    let look = async |db: Db<'_>| look_up(db, &ledger.pipeline, &found).await;
    Ok(ledger.store.transact(look).await?)
}

async fn look_up(db: Db<'_>, pipeline: &Pipeline, found: &[Scoped<'_>]) -> Result<Timeline, Pause> {
    let keys = entity::keys(found);
    let waiting = entities::held(db, pipeline, Which::Named(&keys)).await?;
    // The inbox first: an event that is applied between the two reads is then in both, and not in neither.
    let stored = stored_events(db, found).await?;
    let mut events = applied_events(db, pipeline, timeline::read(db, &keys).await?).await?;
    let place = |event: &Happening| {
        (
            event.topic.clone(),
            event.partition,
            event.offset,
            event.element,
            event.event_id.clone(),
        )
    };
    let applied: HashSet<_> = events.iter().map(place).collect();
    let stored = stored.into_iter().filter_map(|row| of_inbox(row, &waiting));
    events.extend(stored.filter(|event| !applied.contains(&place(event))));

    let has_own_time = |scoped: &Scoped| scoped.source.event.part(EventPart::Time).is_some();
    if found
        .iter()
        .all(|scoped| scoped.source.is_numbered() && !has_own_time(scoped))
    {
        events.sort_by_key(|event| event.sequence.unwrap_or(i64::MAX));
    } else {
        events.sort_by_key(|event| (event.time.unwrap_or(event.at), event.sequence));
    }
    let sources = found.iter().map(|scoped| &*scoped.source.name).collect();
    Ok(Timeline {
        entity: found.first().map(Scoped::name).unwrap_or_default(),
        events,
        starts: timeline::start(db, sources).await?,
        pruned_to: pruning::horizons(db).await?.receipts.map(clamped_instant),
        erased_at: erasure::erased_at(db, &keys).await?.into_values().max(),
        waiting,
    })
}

async fn stored_events(db: Db<'_>, found: &[Scoped<'_>]) -> Result<Vec<Listed>, Pause> {
    let filter = Filter {
        with_closed: true,
        entities: entity::uuids(found),
        ..Filter::default()
    };
    let mut rows: Vec<Listed> = Vec::new();
    loop {
        let page = filter.list(db, rows.last().map_or(0, |row| row.id)).await?;
        if page.is_empty() {
            return Ok(rows);
        }
        rows.extend(page);
    }
}

async fn applied_events(
    db: Db<'_>,
    pipeline: &Pipeline,
    recorded: Vec<Recorded>,
) -> Result<Vec<Happening>, Pause> {
    let mut origins: HashMap<i64, (String, Option<i32>)> = HashMap::default();
    for stream in streams::all(db).await? {
        origins.insert(stream.id, (stream.topic, Some(stream.partition)));
    }
    for source in &pipeline.sources {
        origins.insert(
            inbox::webhook_stream(&pipeline.name, &source.name),
            (source.name.clone(), None),
        );
    }
    for (stream, name) in
        files::names(db, recorded.iter().map(|event| event.stream).collect()).await?
    {
        origins.insert(stream, (name, None));
    }
    let mut messages: HashMap<Uuid, Vec<Message>> = HashMap::default();
    for (receipt, message) in outbox::emitted_for(
        db,
        recorded.iter().map(|event| event.receipt.into()).collect(),
    )
    .await?
    {
        messages.entry(receipt).or_default().push(message);
    }
    let happening = |event: Recorded| {
        let (topic, partition) = origins.get(&event.stream).cloned().unzip();
        let effects = event.effects.iter();
        Happening {
            event_id: event.id,
            event_type: event.kind,
            sequence: event.sequence,
            time: event.time_micros.map(clamped_instant),
            outcome: outcome_of(&event.effects),
            topic,
            partition: partition.flatten(),
            offset: event.offset.offset(),
            element: event.offset.element(),
            at: event.applied_at,
            handlers: effects
                .map(|(handler, effect)| (handler.clone(), effect.name().into()))
                .collect(),
            messages: messages.remove(&event.receipt.into()).unwrap_or_default(),
            stored: None,
        }
    };
    Ok(recorded.into_iter().map(happening).collect())
}

fn outcome_of(effects: &[(String, Effect)]) -> &'static str {
    let has = |wanted| effects.iter().any(|(_, effect)| *effect == wanted);
    if effects.is_empty() {
        "ignored"
    } else if has(Effect::Applied) || has(Effect::Superseded) {
        "applied"
    } else if has(Effect::Stale) {
        "stale"
    } else {
        "skipped"
    }
}

/// `None` for a row whose event has been applied since, or erased.
fn of_inbox(row: Listed, waiting: &[HeldEntity]) -> Option<Happening> {
    row.entity.as_ref()?;
    let own = waiting
        .iter()
        .find(|held| held.source == row.source)
        .or(waiting.first());
    let (outcome, message) = match (InboxState::named(&row.state)?, own) {
        (InboxState::Held, Some(held)) => ("held", format!("it waits for {}", held.cause())),
        (InboxState::Held, None) => ("held", row.message),
        (InboxState::Waiting | InboxState::Dead, _) => ("failed", row.message),
        (InboxState::Discarded, _) => ("discarded", row.message),
        (InboxState::Accepted | InboxState::Resolved, _) => return None,
    };
    Some(Happening {
        event_id: row.event_id,
        event_type: row.event_type,
        sequence: row.sequence,
        time: row.event_micros.map(clamped_instant),
        outcome,
        topic: Some(row.topic),
        partition: row.partition,
        offset: row.offset,
        element: row.element,
        at: row.received_at,
        stored: Some(Stored {
            failure: row.id,
            state: row.state,
            reason: row.reason,
            message,
        }),
        ..Happening::default()
    })
}
