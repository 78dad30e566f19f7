//! Calls a handler that is written in Rust, within the batch's transaction.

use std::collections::HashMap;
use std::error::Error as _;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, Statement};

use super::{Context, Fault};
use crate::config::{Action, Carried, refused_opening, suggest};
use crate::ledger::outbox;
use crate::model::custom::{Error, Event, Message, Session};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::pause::{Pause, PauseReason};
use crate::model::sync::lock;
use crate::model::value;
use crate::pg::error;
use crate::plan::Step;

tokio::task_local! {
    static IN_HANDLER: ();
}

pub struct Caller<'a> {
    context: Context<'a>,
    /// Prepared for this transaction only.
    statements: Mutex<HashMap<String, Statement>>,
}

/// One call's view of the transaction.
struct Lent<'a> {
    caller: &'a Caller<'a>,
    step: &'a Step,
    item: Option<&'a value::Row>,
    emitted: AtomicUsize,
    /// The first that Postgres reported. It has ended the transaction, whatever the handler makes of it.
    fault: Mutex<Option<Fault>>,
    /// Statements that were begun and not awaited to their end, whose errors no one has seen.
    unfinished: AtomicUsize,
    event: usize,
}

/// A panic's message may quote the payload, so it goes to the inbox and only its place to the log.
fn keep_panics_out_of_logs() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match IN_HANDLER.try_with(|()| ()) {
            Ok(()) => tracing::warn!(
                at = panic.location().map(ToString::to_string),
                "a handler panicked"
            ),
            Err(_) => usual(panic),
        }));
    });
}

impl<'a> Caller<'a> {
    pub fn new(context: Context<'a>) -> Self {
        Self {
            context,
            statements: Mutex::default(),
        }
    }

    /// `event` is the step's place in the transaction.
    pub async fn call(
        &self,
        event: usize,
        step: &Step,
        item: Option<&value::Row>,
    ) -> Result<(), Fault> {
        let pipeline = self.context.pipeline;
        let Action::Rust(call) = &pipeline.handlers[step.handler].action else {
            return Ok(());
        };
        let Some(function) = pipeline.functions.get(&call.name) else {
            return Ok(());
        };
        keep_panics_out_of_logs();
        let lent = Lent {
            caller: self,
            step,
            item,
            emitted: AtomicUsize::new(0),
            fault: Mutex::default(),
            unfinished: AtomicUsize::new(0),
            event,
        };
        let text = |value| step.cell(item, value).map(str::to_owned);
        let given = Event {
            id: lent
                .carried(Carried::EventId)
                .unwrap_or_default()
                .to_owned(),
            kind: text(call.kind),
            time: lent
                .carried(Carried::Time)
                .and_then(|time| time.parse::<jiff::Timestamp>().ok())
                .map(|time| UNIX_EPOCH + Duration::from_micros(time.as_microsecond() as u64)),
            tenant: lent.carried(Carried::Tenant).map(str::to_owned),
            correlation: lent.carried(Carried::Correlation).map(str::to_owned),
            causation: text(call.causation),
            body: step.cell(item, call.body).unwrap_or("null"),
        };
        let result = IN_HANDLER
            .scope(
                (),
                AssertUnwindSafe(async { function(given, &lent).await }).catch_unwind(),
            )
            .await;
        if let Some(fault) = lock(&lent.fault).take() {
            return Err(fault);
        }
        let failure = match result {
            Ok(Ok(())) if lent.unfinished.into_inner() == 0 => return Ok(()),
            Ok(Ok(())) => Failure::new(
                FailureReason::Rejected,
                "the handler returned without waiting for a statement",
            ),
            Ok(Err(error)) if error.is_mismatch => {
                return Err(Pause::new(
                    PauseReason::SchemaMismatch,
                    format!("the handler {}: {error}", call.name),
                )
                .into());
            }
            Ok(Err(error)) => error.into_failure(),
            Err(panic) => {
                let said = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Failure::new(
                    FailureReason::Panicked,
                    format!("the handler panicked: {}", said.unwrap_or("no message")),
                )
            }
        };
        Err(Fault::Event {
            culprit: Some(event),
            failure: Box::new(failure.in_handler(step.handler)),
        })
    }

    async fn run(
        &self,
        sql: &str,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<(Vec<Row>, u64), tokio_postgres::Error> {
        let client = self.context.db.client;
        let known = lock(&self.statements).get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                let statement = client.prepare(sql).await?;
                lock(&self.statements).insert(sql.to_owned(), statement.clone());
                statement
            }
        };
        let mut stream = std::pin::pin!(client.query_raw(&statement, params.to_vec()).await?);
        let mut rows = Vec::new();
        while let Some(row) = stream.try_next().await? {
            rows.push(row);
        }
        Ok((rows, stream.rows_affected().unwrap_or(0)))
    }
}

impl Lent<'_> {
    fn carried(&self, carried: Carried) -> Option<&str> {
        self.step.cell(
            self.item,
            self.caller.context.pipeline.handlers[self.step.handler].carried(carried)?,
        )
    }
}

impl Session for Lent<'_> {
    fn run<'a>(
        &'a self,
        sql: &'a str,
        params: &'a [&'a (dyn ToSql + Sync)],
    ) -> BoxFuture<'a, Result<(Vec<Row>, u64), Error>> {
        Box::pin(async move {
            if let Some(word) = refused_opening(sql) {
                let word = word.to_uppercase();
                return Err(Error::reject(format!(
                    "a handler cannot run {word}: it shares its transaction with the receipt"
                )));
            }
            self.unfinished.fetch_add(1, Ordering::Relaxed);
            let result = self.caller.run(sql, params).await;
            self.unfinished.fetch_sub(1, Ordering::Relaxed);
            result.map_err(|error| {
                // Other errors are about the Rust types of parameters, and Postgres has seen nothing.
                let is_lost = error.is_closed()
                    || error
                        .source()
                        .is_some_and(|source| source.is::<std::io::Error>());
                let shown = Error::of_driver(&error);
                if is_lost || error.as_db_error().is_some() {
                    // One that does not even prepare is wrong for every event.
                    let is_unprepared = error.code() == Some(&SqlState::SYNTAX_ERROR)
                        && !lock(&self.caller.statements).contains_key(sql);
                    lock(&self.fault).get_or_insert(match is_unprepared {
                        true => error::pause_without_values(error).into(),
                        false => self.caller.context.fault(
                            error,
                            Some(self.step.handler),
                            Some(self.event),
                        ),
                    });
                }
                shown
            })
        })
    }

    fn emit(&self, message: Message) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(async move {
            let Context { db, pipeline, .. } = self.caller.context;
            let known = || {
                pipeline
                    .destinations
                    .iter()
                    .map(|destination| destination.name.as_str())
            };
            if known().all(|name| name != message.destination) {
                let fix = suggest(&message.destination, known());
                return Err(Error::reject(format!(
                    "there is no destination named `{}`; {fix}",
                    message.destination
                )));
            }
            let seed = self.carried(Carried::MessageId).unwrap_or_default();
            let id = outbox::message_id(
                seed.as_bytes(),
                self.emitted.fetch_add(1, Ordering::Relaxed),
            );
            let trace = [
                ("traceparent", Carried::Traceparent),
                ("tracestate", Carried::Tracestate),
            ];
            let trace = trace
                .into_iter()
                .filter_map(|(name, part)| Some((name.to_owned(), self.carried(part)?.to_owned())));
            let headers = serde_json::Value::from_iter(trace.chain(message.headers)).to_string();
            let time = "coalesce($3::text::timestamptz, now())";
            let sql = outbox::insert(
                db.schema,
                &format!(
                    "SELECT $1::uuid, $2::int8, {time}, {time} + $4::int8 * interval '1 millisecond', $5::text, $6::text,
                            nullif($7::text::jsonb, '{{}}'), $8::text, $9::text, $10::text, $11::text, $12::text::uuid, $13::text"
                ),
            );
            let handler = &pipeline.handlers[self.step.handler];
            let params: [&(dyn ToSql + Sync); 13] = [
                &id,
                &outbox::destination_id(db.pipeline, &message.destination),
                &self.carried(Carried::Time),
                &handler.max_age.map(|age| age.as_millis() as i64),
                &message.kind,
                &message.key,
                &headers,
                &message.body?,
                &self.carried(Carried::Tenant),
                &self.carried(Carried::Correlation),
                &self.carried(Carried::EventId),
                &self.carried(Carried::Receipt),
                &handler.name,
            ];
            self.run(&sql, &params).await.map(|_| id.to_string())
        })
    }
}
