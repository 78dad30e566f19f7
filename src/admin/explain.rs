//! What became of one event.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use super::messages::{self, Consequence, Message};
use super::{Error, Ledger};
use crate::config::{EventPart, Handler, Source};
use crate::decode::event::identity::{Identifier, position_key};
use crate::decode::feed;
use crate::ledger::batches::{self, StoredReceipt};
use crate::ledger::inbox::{Filter, Listed};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{pipelines, receipts};
use crate::model::key::Key;
use crate::model::record::StoredOffset;
use crate::model::value::{Datum, identifier};
use crate::pg::Db;

pub struct Request {
    /// One for each part of the id; or a position, such as `orders/3@42`.
    pub id: Vec<String>,
    pub tenant: Option<String>,
    /// Look only among this source's ids.
    pub source: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = EventStory)]
pub struct Explanation {
    pub event_id: String,
    /// That of its receipt, or else its state in the inbox, or else `message` or `unknown`.
    pub outcome: String,
    /// Several only if several sources have an event of this id.
    pub receipts: Vec<Receipt>,
    pub inbox: Vec<Listed>,
    pub came_from: Vec<Message>,
    pub emitted: Vec<Consequence>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Receipt {
    Applied(Box<Applied>),
    Discarded { failure: i64 },
    Imported,
}

#[derive(Serialize, ToSchema)]
pub struct Applied {
    pub at: Timestamp,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: i64,
    /// Its index in the record, if that was split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<u16>,
    /// What each handler that wanted it did.
    #[schema(value_type = Object)]
    pub handlers: Map<String, Value>,
    /// For each handler that found it stale, the rank that was newer.
    #[schema(value_type = Object)]
    pub beaten_by: Map<String, Value>,
    /// For each handler that merges, the columns that it `won`, `lost`, `tied` and `merged`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub columns: Map<String, Value>,
}

impl Explanation {
    pub fn is_unknown(&self) -> bool {
        self.receipts.is_empty() && self.inbox.is_empty() && self.came_from.is_empty()
    }
}

pub async fn explain(ledger: &Ledger, request: &Request) -> Result<Explanation, Error> {
    let pipeline = &ledger.pipeline;
    let sources = match &request.source {
        Some(name) => std::slice::from_ref(&pipeline.sources[ledger.source_index(name)?]),
        None => &pipeline.sources,
    };
    ledger
        .store
        .transact_or(async |db| look_up(db, sources, &pipeline.handlers, request).await)
        .await
}

async fn look_up(
    db: Db<'_>,
    sources: &[Source],
    handlers: &[Handler],
    request: &Request,
) -> Result<Explanation, Error> {
    let streams = streams::all(db).await?;
    let salt = pipelines::salt(db).await?;
    let mut keys = Vec::new();
    for source in sources {
        let identifier = Identifier::new(db.pipeline, source, salt);
        keys.extend(key_of_id(&identifier, source, request));
    }
    let position = request.id.first();
    keys.extend(position.and_then(|position| key_of_position(position, &streams)));
    keys.sort();
    keys.dedup();

    let event_id = request.id.join(" ");
    let came_from = messages::causes(db, &event_id).await?;
    if keys.is_empty() && !sources.is_empty() && came_from.is_empty() {
        return Err(Error::bad_request(
            "no source of this pipeline has ids of that form",
            "give one argument for each part of the id, and --tenant exactly where the source defines a tenant",
        ));
    }
    let mut receipt_keys: Vec<Uuid> = keys.iter().map(|&key| key.into()).collect();
    let tenant = request.tenant.as_deref();
    let emitted = messages::consequences(db, &event_id, tenant, receipt_keys.clone()).await?;
    let mut receipts = Vec::new();
    for mut stored in batches::find_receipts(db, &keys).await? {
        let additions = add_backfills(db, handlers, &mut stored).await?;
        receipt_keys.extend(additions.into_iter().map(Uuid::from));
        receipts.push(describe(stored, &streams));
    }
    // A filter with no keys would match every row.
    let inbox = if keys.is_empty() {
        Vec::new()
    } else {
        let filter = Filter {
            with_closed: true,
            receipt_keys,
            ..Filter::default()
        };
        filter.list(db, 0).await?
    };

    let outcome = match (receipts.first(), inbox.first()) {
        (Some(Receipt::Applied(_)), _) => "applied",
        (Some(Receipt::Discarded { .. }), _) => "discarded",
        (Some(Receipt::Imported), _) => "imported",
        (None, Some(row)) => &row.state,
        (None, None) if came_from.is_empty() => "unknown",
        (None, None) => "message",
    };
    Ok(Explanation {
        event_id,
        outcome: outcome.to_owned(),
        receipts,
        inbox,
        came_from,
        emitted,
    })
}

/// Adds what handlers have done with the event later. Returns the keys that such receipts have.
async fn add_backfills(
    db: Db<'_>,
    handlers: &[Handler],
    stored: &mut StoredReceipt,
) -> Result<Vec<Key>, Error> {
    let StoredReceipt::Applied { entry, effects, .. } = stored else {
        return Ok(Vec::new());
    };
    let key = |handler: &Handler| receipts::additions(db.pipeline, &handler.name)(*entry);
    let keys: Vec<Key> = handlers.iter().map(key).collect();
    for addition in batches::find_receipts(db, &keys).await? {
        if let StoredReceipt::Applied { effects: more, .. } = addition {
            effects.extend(more);
        }
    }
    Ok(keys)
}

/// `None` if the source's ids have another form.
fn key_of_id(receipts: &Identifier, source: &Source, request: &Request) -> Option<Key> {
    let has_tenant = source.event.part(EventPart::Tenant).is_some();
    if source.event.id.len() != request.id.len() || has_tenant != request.tenant.is_some() {
        return None;
    }
    let parts: Vec<Cow<str>> = request
        .id
        .iter()
        .map(|part| identifier(Datum::Text(feed::receipt_id(source, part))).ok())
        .collect::<Option<_>>()?;
    let tenant = request
        .tenant
        .as_deref()
        .and_then(|tenant| identifier(Datum::Text(tenant)).ok());
    Some(receipts.key(tenant.as_deref(), &parts))
}

/// The key of an id such as `orders/3@42`.
fn key_of_position(position: &str, streams: &[StoredStream]) -> Option<Key> {
    let (partition, offset) = position.rsplit_once('@')?;
    let stream = streams
        .iter()
        .find(|stream| format!("{}/{}", stream.topic, stream.partition) == partition)?;
    Some(position_key(stream.id, StoredOffset::parse(offset)?.0))
}

fn describe(stored: StoredReceipt, streams: &[StoredStream]) -> Receipt {
    match stored {
        StoredReceipt::Discarded { failure } => Receipt::Discarded { failure },
        StoredReceipt::Imported => Receipt::Imported,
        StoredReceipt::Applied {
            at,
            stream,
            offset,
            effects,
            ..
        } => {
            let mut handlers = Map::new();
            let mut beaten_by = Map::new();
            let mut columns = Map::new();
            for handled in effects {
                if let Some(note) = handled.columns.and_then(|note| note.parse().ok()) {
                    columns.insert(handled.handler.clone(), note);
                }
                if let Some(rank) = handled.beaten_by {
                    beaten_by.insert(handled.handler.clone(), rank.into());
                }
                if handled.effect.was_wanted() {
                    handlers.insert(handled.handler, handled.effect.name().into());
                }
            }
            let stream = streams.iter().find(|known| known.id == stream);
            Receipt::Applied(Box::new(Applied {
                at,
                topic: stream.map(|stream| stream.topic.clone()),
                partition: stream.map(|stream| stream.partition),
                offset: offset.offset(),
                element: offset.element(),
                handlers,
                beaten_by,
                columns,
            }))
        }
    }
}
