//! One transaction: offsets, receipts, guards, handlers and inbox.

use tokio_postgres::error::SqlState;

use super::admit::{Known, Standing, keys_of};
use super::{Engine, Entry, Fitted};
use crate::config::{Conflicts, Pipeline};
use crate::event::identity::Receipt;
use crate::handler::{self, Context, Fault, Task};
use crate::outcome::{Effect, Failure, FailureReason, Outcome};
use crate::pause::{Pause, PauseReason};
use crate::store::inbox::{self, Parked};
use crate::store::receipts::{self, Details};
use crate::store::streams::{self, Advance};
use crate::store::{Connection, Db, Transaction, with_deadline};
use crate::telemetry::Tally;

/// What to do in a transaction, and how.
pub struct Attempt<'a> {
    pub engine: &'a Engine,
    pub fitted: &'a Fitted,
    pub entries: &'a [Entry],
    pub advances: &'a [Advance],
    /// Why the last entry is to be parked, once an earlier attempt has shown that it fails.
    pub culprit: Option<&'a Failure>,
    /// Writes receipts without looking for them first, and lets the unique index refuse.
    pub bets_on_new: bool,
    pub runs_alone: bool,
    pub one_at_a_time: bool,
}

/// What a transaction did, or will have done if it commits.
pub struct Done {
    pub transaction_id: i64,
    pub tally: Tally,
    /// Whether any event was known from an earlier transaction.
    pub met_receipts: bool,
}

pub enum Refusal {
    /// A stored offset was not where this process left it.
    Moved,
    /// A receipt turned out to be there.
    Known,
    Fault(Fault),
    /// COMMIT was sent, and no answer came.
    Uncertain(Pause, Done),
}

/// The events of a transaction, sorted by what becomes of them.
struct Sorted<'a> {
    receipts: Vec<Receipt>,
    tasks: Vec<Task<'a>>,
    parked: Vec<Parked<'a>>,
}

impl<'a> Attempt<'a> {
    pub async fn run(&self) -> Result<Done, Refusal> {
        let mut connection = self.engine.store.connect().await?;
        let result = match with_deadline(self.write(&mut connection)).await {
            Ok((transaction, done, parked)) => {
                match with_deadline(async { Ok::<_, Pause>(transaction.commit().await) }).await {
                    Ok(Ok(())) => {
                        log_parked(&parked);
                        Ok(done)
                    }
                    Ok(Err(error)) => match Fault::from_statement(error, None, None) {
                        Fault::Pause(pause) if pause.reason == PauseReason::DatabaseUnavailable => {
                            Err(Refusal::Uncertain(pause, done))
                        }
                        fault => Err(fault.into()),
                    },
                    Err(pause) => Err(Refusal::Uncertain(pause, done)),
                }
            }
            Err(refusal) => Err(refusal),
        };
        if !matches!(result, Err(Refusal::Fault(Fault::Pause(_)) | Refusal::Uncertain(..))) {
            connection.release();
        }
        result
    }

    /// Everything but the commit.
    async fn write<'c>(
        &self,
        connection: &'c mut Connection<'_>,
    ) -> Result<(Transaction<'c>, Done, Vec<Parked<'a>>), Refusal> {
        let transaction = connection.begin().await?;
        let (db, pipeline) = (transaction.db(), &self.engine.pipeline);
        let opened = receipts::open(db, self.runs_alone).await?;
        // First, so that a stale owner stops before it has done any work.
        if !streams::advance(db, self.advances).await? {
            return Err(Refusal::Moved);
        }

        let known = self.look_up(db).await?;
        let mut done = Done {
            transaction_id: opened.transaction_id,
            tally: Tally::new(pipeline),
            met_receipts: !known.0.is_empty(),
        };
        let Sorted { receipts, mut tasks, parked } = self.sort(known, &mut done.tally);
        match receipts::insert(db, opened.batch, &receipts).await {
            Err(pause) if pause.has_code(&SqlState::UNIQUE_VIOLATION) => return Err(Refusal::Known),
            other => other?,
        }

        let context = Context { db, pipeline, plan: &self.fitted.plan, batch: opened.batch, now: opened.now };
        handler::run(context, &mut tasks, self.one_at_a_time).await?;
        self.details(&tasks, &mut done.tally).insert(db, opened.batch, self.fitted.layout).await?;
        inbox::park(db, &parked).await?;
        Ok((transaction, done, parked))
    }

    fn conflicts(&self, entry: &Entry) -> Conflicts {
        self.engine.pipeline.sources[entry.record.source].conflicts
    }

    fn failure(&self, index: usize) -> Option<&'a Failure> {
        let condemned = self.culprit.filter(|_| index + 1 == self.entries.len());
        self.entries[index].steps.as_ref().err().map(Box::as_ref).or(condemned)
    }

    /// A failed event writes no receipt, so the index cannot speak for it: it is always looked up.
    async fn look_up(&self, db: Db<'_>) -> Result<Known, Pause> {
        let wanted =
            self.entries.iter().enumerate().filter(|&(index, _)| !self.bets_on_new || self.failure(index).is_some());
        let keys = wanted.filter_map(|(_, entry)| Some(keys_of(entry.receipt?, self.conflicts(entry)))).flatten();
        receipts::find(db, keys.collect()).await.map(Known)
    }

    fn sort(&self, mut known: Known, tally: &mut Tally) -> Sorted<'a> {
        let count = self.entries.len();
        known.0.reserve(count);
        let mut sorted =
            Sorted { receipts: Vec::with_capacity(count), tasks: Vec::with_capacity(count), parked: Vec::new() };
        for (index, entry) in self.entries.iter().enumerate() {
            let standing = entry.receipt.map(|receipt| known.standing(receipt, self.conflicts(entry)));
            let (outcome, failure) = match (standing, self.failure(index)) {
                (Some(Standing::Duplicate), _) => (Outcome::Duplicate, None),
                (Some(Standing::Conflict), _) => {
                    (Outcome::Conflict, (self.conflicts(entry) == Conflicts::Park).then(conflict))
                }
                (None, _) if entry.steps.is_ok() => (Outcome::Ignored, None),
                (Some(Standing::New(receipt)), None) => {
                    known.add(receipt);
                    sorted.receipts.push(receipt);
                    let task = |step| Task {
                        event: index,
                        step,
                        time_micros: entry.time_micros,
                        effect: Effect::Applied,
                        tied: false,
                    };
                    sorted.tasks.extend(entry.steps.iter().flatten().map(task));
                    (Outcome::Applied, None)
                }
                (_, failure) => (Outcome::Failed, failure.cloned()),
            };
            tally.count_event(entry.record.source, outcome);
            sorted.parked.extend(failure.map(|failure| parked(&self.engine.pipeline, entry, failure)));
        }
        sorted
    }

    fn details(&self, tasks: &[Task], tally: &mut Tally) -> Details {
        let mut details = Details::default();
        let mut effects = vec![Effect::Unmatched; self.engine.pipeline.handlers.len()];
        for of_event in tasks.chunk_by(|a, b| a.event == b.event) {
            effects.fill(Effect::Unmatched);
            for task in of_event {
                effects[task.step.handler] = task.effect;
                tally.count_effect(task.step.handler, task.effect, task.tied);
            }
            let entry = &self.entries[of_event[0].event];
            details.push(&entry.record.origin, entry.time_micros, &effects);
        }
        details
    }
}

fn conflict() -> Failure {
    let message = "an event with this id and other content has been applied; choose an id that is unique, \
                   or name the fields that must match with `event.compare`";
    Failure::new(FailureReason::Conflict, message)
}

fn parked<'a>(pipeline: &'a Pipeline, entry: &'a Entry, failure: Failure) -> Parked<'a> {
    Parked {
        record: &entry.record,
        source: &pipeline.sources[entry.record.source].name,
        handler: failure.handler.map(|handler| pipeline.handlers[handler].name.as_str()),
        receipt_key: entry.receipt.map(|receipt| receipt.key),
        labels: entry.labels(pipeline),
        failure,
    }
}

/// Names no value: the failure's message may quote the payload.
fn log_parked(parked: &[Parked]) {
    if let Some(Parked { record, handler, failure, .. }) = parked.first() {
        let (first, reason, sqlstate) = (&record.origin, failure.reason.name(), failure.sqlstate.as_deref());
        tracing::warn!(events = parked.len(), %first, reason, handler, sqlstate, "parked; see `counterfoil failures list`");
    }
}

impl<T: Into<Fault>> From<T> for Refusal {
    fn from(fault: T) -> Self {
        Self::Fault(fault.into())
    }
}
