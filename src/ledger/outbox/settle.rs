//! Records what became of leased messages.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::outcome::Failure;
use crate::model::pause::Pause;
use crate::pg::{Db, Param};

/// What became of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Sent,
    Expired,
    /// It keeps its turn, and has spent no attempt.
    Untried,
    /// The same, but it goes behind the others that are due.
    Postponed,
    TryAgainIn(Duration),
    Dead(Box<Failure>),
}

/// Messages that go back to the queue, as the columns of one statement.
#[derive(Default)]
struct Requeued {
    numbers: Vec<i64>,
    /// `None` keeps the message's turn. Only a wait above zero spends an attempt.
    waits_millis: Vec<Option<i64>>,
}

/// Messages that leave the queue unsent, as the columns of one statement.
#[derive(Default)]
struct Closed<'a> {
    numbers: Vec<i64>,
    outcomes: Vec<&'a str>,
    /// One that has a cause goes to the inbox.
    causes: Vec<Option<&'a str>>,
}

/// Records each message's fate, unless another relay has leased it since. It may be called again
/// after an error.
pub async fn settle(
    db: Db<'_>,
    lease: Timestamp,
    fates: &[(i64, Fate)],
    has_dead_letters: bool,
) -> Result<(), Pause> {
    let mut sent = Vec::new();
    let mut requeued = Requeued::default();
    let mut closed = Closed::default();
    for (number, fate) in fates {
        let number = *number;
        match fate {
            Fate::Sent => sent.push(number),
            Fate::Untried => requeued.push(number, None),
            Fate::Postponed => requeued.push(number, Some(0)),
            Fate::TryAgainIn(wait) => requeued.push(number, Some(wait.as_millis().max(1) as i64)),
            Fate::Expired => closed.push(number, "expired", None),
            Fate::Dead(failure) => {
                closed.push(number, failure.reason.name(), Some(&failure.message));
            }
        }
    }
    db.client
        .batch_execute("SET LOCAL enable_seqscan = off")
        .await?;
    let sql = format!("DELETE FROM {}.unsent WHERE number = ANY ($1)", db.schema);
    db.execute(&sql, &[&sent]).await?;
    if has_dead_letters {
        super::dead_letters::forget_records(db, &sent).await?;
    }
    requeued.write(db, lease).await?;
    closed.write(db, lease).await
}

impl Requeued {
    fn push(&mut self, number: i64, wait_millis: Option<i64>) {
        self.numbers.push(number);
        self.waits_millis.push(wait_millis);
    }

    async fn write(&self, db: Db<'_>, lease: Timestamp) -> Result<(), Pause> {
        if self.numbers.is_empty() {
            return Ok(());
        }
        let schema = db.schema;
        let sql = format!(
            "UPDATE {schema}.unsent u SET leased_until = NULL, attempts = attempts + ((wait > 0) IS TRUE)::int,
                    turn = coalesce(now() + wait * interval '1 millisecond', turn)
             FROM unnest($1, $2) AS b (number, wait) WHERE u.number = b.number AND u.number = ANY ($1) AND leased_until = $3"
        );
        let params: &[&dyn Param] = &[&self.numbers, &self.waits_millis, &lease];
        db.execute(&sql, params).await?;
        Ok(())
    }
}

impl<'a> Closed<'a> {
    fn push(&mut self, number: i64, outcome: &'a str, cause: Option<&'a str>) {
        self.numbers.push(number);
        self.outcomes.push(outcome);
        self.causes.push(cause);
    }

    async fn write(&self, db: Db<'_>, lease: Timestamp) -> Result<(), Pause> {
        if self.numbers.is_empty() {
            return Ok(());
        }
        let schema = db.schema;
        let sql = format!(
            r#"WITH ours AS (DELETE FROM {schema}.unsent WHERE number = ANY ($1) AND leased_until = $4 RETURNING number, attempts),
               marked AS (
                   UPDATE {schema}.message m SET outcome = c.outcome FROM unnest($1, $2, $3) AS c (number, outcome, cause) JOIN ours USING (number)
                   WHERE m.number = c.number RETURNING m.*, cause, attempts
               )
               INSERT INTO {schema}.inbox (pipeline, source, stream, topic, partition, "offset", state, reason, message, handler,
                                           event_id, event_type, tenant, key, headers, payload, attempts)
               SELECT $5, d.name, d.id, d.name, -1, number, 'dead', outcome, cause, handler, left(m.id::text, 2000), left(type, 2000),
                      left(tenant, 2000), convert_to(key, 'UTF8'), '', coalesce(convert_to(body, 'UTF8'), record_body), attempts + 1
               FROM marked m JOIN {schema}.destination d ON d.id = m.destination WHERE cause IS NOT NULL ORDER BY number"#
        );
        let params: &[&dyn Param] = &[
            &self.numbers,
            &self.outcomes,
            &self.causes,
            &lease,
            &db.pipeline,
        ];
        db.execute(&sql, params).await?;
        Ok(())
    }
}
