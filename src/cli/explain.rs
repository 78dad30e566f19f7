//! `counterfoil explain`.

use std::borrow::Cow;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::causes::Causes;
use super::ledger::Ledger;
use super::{Error, output};
use crate::config::{EventPart, Source};
use crate::decode::event::identity::{Identifier, position_key};
use crate::decode::feed;
use crate::ledger::batches::{self, Story};
use crate::ledger::inbox::Filter;
use crate::ledger::pipelines;
use crate::ledger::streams::{self, StoredStream};
use crate::model::key::Key;
use crate::model::outcome::Effect;
use crate::model::value::{Datum, identifier};

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// The event's id; one argument for each part of a list, and TOPIC/PARTITION@OFFSET for a position
    #[arg(required = true, value_name = "EVENT_ID")]
    id: Vec<String>,
    /// The event's tenant, where its source defines one
    #[arg(long)]
    tenant: Option<String>,
    /// Look only among this source's ids
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let ledger = Ledger::open(&arguments.file).await?;
    let sources = match &arguments.source {
        Some(name) => std::slice::from_ref(&ledger.pipeline.sources[ledger.source(name)?]),
        None => &ledger.pipeline.sources,
    };
    let streams = ledger
        .store
        .transact(async |db| streams::all(db).await)
        .await?;
    let salt = ledger
        .store
        .transact(async |db| pipelines::salt(db).await)
        .await?;
    let mut keys: Vec<Key> = sources
        .iter()
        .filter_map(|source| {
            id_key(
                &Identifier::new(&ledger.pipeline.name, source, salt),
                source,
                &arguments,
            )
        })
        .chain(key_at(&arguments.id[0], &streams))
        .collect();
    keys.sort();
    keys.dedup();
    let id = arguments.id.join(" ");
    let receipt_keys = keys.iter().map(|&key| key.into()).collect::<Vec<_>>();
    let causes = ledger
        .store
        .transact(async |db| {
            Causes::of(db, &id, arguments.tenant.as_deref(), receipt_keys.clone()).await
        })
        .await?;
    if keys.is_empty() && !sources.is_empty() && causes.came_from.is_empty() {
        let fix = "give one argument for each part of the id, and --tenant exactly where the source defines a tenant";
        return Err(Error::usage(
            "no source of this pipeline has ids of that form",
            fix,
        ));
    }

    let parked = Filter {
        with_closed: true,
        receipt_keys,
        ..Filter::default()
    };
    let (stories, inbox) = ledger
        .store
        .transact(async |db| {
            Ok((
                batches::stories(db, &keys).await?,
                if keys.is_empty() {
                    Vec::new()
                } else {
                    parked.list(db, 0).await?
                },
            ))
        })
        .await?;
    let receipts: Vec<_> = stories
        .iter()
        .map(|story| describe(story, &streams))
        .collect();
    let outcome = receipts
        .first()
        .and_then(|receipt| receipt["outcome"].as_str())
        .or(inbox.first().map(|row| row.state.as_str()))
        .or(causes.came_from.first().map(|_| "message"))
        .unwrap_or("unknown");
    if json {
        output::json_line(
            &json!({ "event_id": id, "outcome": outcome, "receipts": receipts, "inbox": inbox, "came_from": causes.came_from, "emitted": causes.emitted }),
        )?;
    } else {
        receipts.iter().try_for_each(output::fields)?;
        for row in &inbox {
            output::line(&format!(
                "Failure {} from {} is {} ({}): {}",
                row.id,
                row.origin(),
                row.state,
                row.reason,
                row.message
            ))?;
        }
        causes.print()?;
    }
    match outcome {
        "unknown" => Err(Error::Failed(format!(
            "the ledger knows no event {id}: it has not been read yet, no handler wanted it, it was pruned, or its id is another"
        ))),
        _ => Ok(()),
    }
}

fn id_key(receipts: &Identifier, source: &Source, arguments: &Arguments) -> Option<Key> {
    let has_form = source.event.id.len() == arguments.id.len()
        && source.event.part(EventPart::Tenant).is_some() == arguments.tenant.is_some();
    let parts: Vec<Cow<str>> = arguments
        .id
        .iter()
        .map(|part| identifier(Datum::Text(feed::receipt_id(source, part))).ok())
        .collect::<Option<_>>()?;
    let tenant = arguments
        .tenant
        .as_deref()
        .and_then(|tenant| identifier(Datum::Text(tenant)).ok());
    has_form.then(|| receipts.key(tenant.as_deref(), &parts))
}

/// The key of an id such as `orders/3@42`.
fn key_at(position: &str, streams: &[StoredStream]) -> Option<Key> {
    let (partition, offset) = position.rsplit_once('@')?;
    let stream = streams
        .iter()
        .find(|stream| format!("{}/{}", stream.topic, stream.partition) == partition)?;
    Some(position_key(stream.id, offset.parse().ok()?))
}

fn describe(story: &Story, streams: &[StoredStream]) -> Value {
    match story {
        Story::Discarded { failure } => json!({ "outcome": "discarded", "failure": failure }),
        Story::Imported => json!({ "outcome": "imported" }),
        Story::Applied {
            at,
            stream,
            offset,
            deeds,
        } => {
            let stream = streams.iter().find(|known| known.id == *stream);
            let matched = deeds.iter().filter(|deed| deed.effect != Effect::Unmatched);
            let handlers: serde_json::Map<_, _> = matched
                .map(|deed| (deed.handler.clone(), deed.effect.name().into()))
                .collect();
            let beaten_by: serde_json::Map<_, _> = deeds
                .iter()
                .filter_map(|deed| Some((deed.handler.clone(), deed.beaten_by.clone()?.into())))
                .collect();
            let topic = stream.map(|stream| &stream.topic);
            let partition = stream.map(|stream| stream.partition);
            json!({ "outcome": "applied", "at": at, "topic": topic, "partition": partition, "offset": offset, "handlers": handlers, "beaten_by": beaten_by })
        }
    }
}
