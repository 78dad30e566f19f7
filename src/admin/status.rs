//! A pipeline's lag, rate and inbox, and why it is paused.

use std::collections::BTreeSet;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Error, Ledger, feeds};
use crate::config::Problem;
use crate::engine;
use crate::ledger::entities::{self, HeldEntity, Which};
use crate::ledger::jobs::{self, Job};
use crate::ledger::replicas::{self, Paused, Replica};
use crate::ledger::streams::{self, StoredStream};
use crate::ledger::{inbox, outbox, partial_rows, pauses};
use crate::model::pause::{Pause, PauseReason};
use crate::source::kafka::{Inspector, Views};

#[derive(Serialize)]
pub struct Status {
    pub pipeline: String,
    pub events_per_second: i64,
    pub replicas: Vec<Replica>,
    pub partitions: Vec<Position>,
    pub inbox: Vec<inbox::Depth>,
    pub outbox: Vec<outbox::Depth>,
    pub partial_rows: Vec<partial_rows::Depth>,
    #[serde(flatten)]
    pub held: entities::Counts,
    /// Some of those that have held events: the one with the most, and those that have waited longest.
    pub entities: Vec<HeldEntity>,
    pub pauses: Vec<Paused>,
    /// The backfills and rebuilds that are running, or have stopped.
    pub jobs: Vec<Job>,
    /// Of events that no handler wanted, since the replicas started.
    pub ignored_types: Vec<String>,
    /// What `check` warns of.
    pub warnings: Vec<Problem>,
}

#[derive(Serialize, Clone, ToSchema)]
pub struct Position {
    pub topic: String,
    pub partition: i32,
    /// `None` until the pipeline has first read the partition.
    pub next_offset: Option<i64>,
    /// `None`, as the lag is, while the partition's broker does not answer.
    pub end_offset: Option<i64>,
    pub lag: Option<i64>,
}

impl Status {
    /// A replica that stands by during a rolling update holds nothing up.
    pub fn is_paused(&self) -> bool {
        let standing_by = PauseReason::Superseded.name();
        self.pauses.iter().any(|pause| pause.reason != standing_by)
    }
}

pub async fn status(Ledger { pipeline, store }: &Ledger) -> Result<Status, Error> {
    let (replicas, inbox, stored) = store
        .transact(async |db| {
            let replicas = replicas::running(db).await?;
            let inbox = inbox::depths(db).await?;
            Ok((replicas, inbox, streams::all(db).await?))
        })
        .await?;
    let outbox = store.transact(async |db| outbox::depths(db).await).await?;
    let partial_rows = store
        .transact(async |db| partial_rows::depths(db).await)
        .await?;
    let held = store
        .transact(async |db| entities::counts(db, pipeline).await)
        .await?;
    let entities = store
        .transact(async |db| entities::held(db, pipeline, Which::Examples).await)
        .await?;
    let (requested, jobs) = store
        .transact(async |db| Ok((pauses::all(db).await?, jobs::all(db).await?)))
        .await?;
    let inspector = Inspector::new(pipeline)?;
    let (partitions, faults) = match inspector.partial_views(store).await {
        Ok(views) => positions(views, &stored),
        // What Postgres knows is still worth showing.
        Err(pause) => (stored.into_iter().map(without_kafka).collect(), vec![pause]),
    };
    let mut pauses = distinct_pauses(faults, &replicas);
    // The replicas learn of these a moment later than the ledger does.
    pauses.retain(|pause| pause.reason != PauseReason::Requested.name());
    pauses.extend(requested.iter().map(|own| Paused::from(Pause::from(own))));
    name_entity(&mut pauses, &entities);
    let ignored_types: BTreeSet<String> = replicas
        .iter()
        .flat_map(|replica| replica.ignored_types.clone())
        .collect();

    // A file that does not fit, or a role that may only read, still gets the rest.
    let mut warnings = engine::warnings(store, pipeline).await.unwrap_or_default();
    warnings.extend(inspector.warnings(store).await.unwrap_or_default());
    let kafka_is_down = PauseReason::KafkaUnavailable.name();
    if pauses.iter().all(|pause| pause.reason != kafka_is_down) {
        warnings.extend(feeds::warnings(pipeline, None).await);
    }
    Ok(Status {
        pipeline: pipeline.name.clone(),
        events_per_second: replicas.iter().map(|one| one.events_per_second).sum(),
        replicas,
        partitions,
        inbox,
        outbox,
        partial_rows,
        held,
        entities,
        pauses,
        jobs,
        ignored_types: ignored_types.into_iter().collect(),
        warnings,
    })
}

/// A replica cannot say which entity has filled the limit on held events, since it logs its pauses.
pub fn name_entity(pauses: &mut [Paused], entities: &[HeldEntity]) {
    let Some(largest) = entities.iter().max_by_key(|entity| entity.held_events) else {
        return;
    };
    for pause in pauses
        .iter_mut()
        .filter(|pause| pause.reason == PauseReason::HeldLimit.name())
    {
        pause.cause += &format!("; the entity with the most is {largest}");
    }
}

/// Also returns what is wrong with the partitions.
fn positions(views: Views, stored: &[StoredStream]) -> (Vec<Position>, Vec<Pause>) {
    let mut positions = Vec::new();
    let mut faults = Vec::new();
    for view in views.answering {
        let next_offset = view.stored.map(|stream| stream.next_offset);
        let lag = view.log.end - next_offset.unwrap_or(view.log.earliest);
        faults.extend(view.fault);
        positions.push(Position {
            topic: view.partition.topic,
            partition: view.partition.number,
            next_offset,
            end_offset: Some(view.log.end),
            lag: Some(lag.max(0)),
        });
    }
    for (partition, pause) in views.unreachable {
        let stream = stored
            .iter()
            .find(|stream| stream.topic == partition.topic && stream.partition == partition.number);
        faults.push(pause);
        positions.push(Position {
            topic: partition.topic,
            partition: partition.number,
            next_offset: stream.map(|stream| stream.next_offset),
            end_offset: None,
            lag: None,
        });
    }
    positions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    (positions, faults)
}

fn without_kafka(stream: StoredStream) -> Position {
    Position {
        topic: stream.topic,
        partition: stream.partition,
        next_offset: Some(stream.next_offset),
        end_offset: None,
        lag: None,
    }
}

/// Where a replica reports a pause that was also found here, ours is kept, since its fix is more exact.
fn distinct_pauses(found: Vec<Pause>, replicas: &[Replica]) -> Vec<Paused> {
    let mut pauses: Vec<Paused> = found.into_iter().map(Paused::from).collect();
    pauses.extend(replicas.iter().flat_map(|replica| replica.pauses.clone()));
    pauses.sort_by(|a, b| (&a.reason, &a.cause).cmp(&(&b.reason, &b.cause)));
    pauses.dedup_by(|a, b| (&a.reason, &a.cause) == (&b.reason, &b.cause));
    pauses
}
