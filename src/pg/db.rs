//! Runs statements. They are unnamed, so each is planned for the tables as they are now and
//! nothing outlives its transaction.

use std::collections::VecDeque;
use std::task::Poll;

use futures_util::future::{MaybeDone, maybe_done};
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};
use uuid::Uuid;

use super::error::is_about_statement;
use crate::model::key::Key;

/// Enough statements on their way to hide a network's delay.
const PIPELINE_DEPTH: usize = 512;

/// A connection or a transaction, with the names that the ledger's statements need.
#[derive(Clone, Copy)]
pub struct Db<'a> {
    pub client: &'a Client,
    /// Quoted.
    pub schema: &'a str,
    pub pipeline: &'a str,
}

/// A value that knows its Postgres type.
pub trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

macro_rules! params {
    ($($rust:ty => $single:ident, $array:ident;)+) => {$(
        params!(@one $rust, $single);
        params!(@one Option<$rust>, $single);
        params!(@one Vec<$rust>, $array);
        params!(@one Vec<Option<$rust>>, $array);
    )+};
    (@one $rust:ty, $postgres:ident) => {
        impl Param for $rust {
            fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
                (self, Type::$postgres)
            }
        }
    };
}

params! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    u32 => OID, OID_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Vec<u8> => BYTEA, BYTEA_ARRAY;
    Uuid => UUID, UUID_ARRAY;
    jiff::Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

impl Db<'_> {
    /// Stands for the pipeline in tables that have a row for each key.
    pub fn owner(self) -> i64 {
        Key::digest("pipeline", &[self.pipeline.as_bytes()]).short()
    }

    pub async fn query(self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>, Error> {
        self.client.query_typed(sql, &typed(params)).await
    }

    pub async fn query_one(self, sql: &str, params: &[&dyn Param]) -> Result<Row, Error> {
        self.client.query_typed_one(sql, &typed(params)).await
    }

    /// The database's clock, which decides ages.
    pub async fn now(self) -> Result<jiff::Timestamp, Error> {
        self.query_one("SELECT now()", &[]).await?.try_get(0)
    }

    /// The number of rows affected.
    pub async fn execute(self, sql: &str, params: &[&dyn Param]) -> Result<u64, Error> {
        self.client.execute_typed(sql, &typed(params)).await
    }

    /// Lets this transaction, which must write nothing meanwhile, go on after `tolerate` meets an error.
    pub async fn begin_probing(self) -> Result<(), Error> {
        self.client.batch_execute("SAVEPOINT probing").await
    }

    /// Separates Postgres's refusal of a statement, which the caller handles, from trouble with
    /// the server. Needs `begin_probing`.
    pub async fn tolerate<T>(self, result: Result<T, Error>) -> Result<Result<T, DbError>, Error> {
        let error = match result {
            Ok(value) => return Ok(Ok(value)),
            Err(error) => error,
        };
        let Some(refusal) = error
            .as_db_error()
            .filter(|_| is_about_statement(&error))
            .cloned()
        else {
            return Err(error);
        };
        self.undo_probes().await?;
        Ok(Err(refusal))
    }

    /// Goes back to `begin_probing`, which ends an error and frees the locks taken since.
    pub async fn undo_probes(self) -> Result<(), Error> {
        self.client.batch_execute("ROLLBACK TO probing").await
    }

    /// Runs `sql` with one text array for each of `columns`.
    pub async fn query_columns(
        self,
        sql: &str,
        columns: &[Vec<Option<&str>>],
    ) -> Result<Vec<Row>, Error> {
        self.query(
            sql,
            &columns
                .iter()
                .map(|column| column as &dyn Param)
                .collect::<Vec<_>>(),
        )
        .await
    }
}

fn typed<'a>(params: &[&'a dyn Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| param.typed()).collect()
}

/// Sends the statements without waiting for answers, and collects the answers. Stops at the first
/// error, with that statement's index.
///
/// tokio-postgres sends a statement when its future is first polled, so each is polled once, in
/// order, before the next is made; the usual combinators do not promise that order.
pub async fn in_order<T, E>(
    statements: impl Iterator<Item = impl Future<Output = Result<T, E>>>,
) -> Result<Vec<T>, (usize, E)> {
    let mut statements = statements.fuse();
    let mut sent = VecDeque::new();
    let mut answers = Vec::new();
    loop {
        if sent.len() <= PIPELINE_DEPTH / 2 {
            for statement in statements.by_ref().take(PIPELINE_DEPTH / 2) {
                let mut statement = Box::pin(maybe_done(statement));
                std::future::poll_fn(|context| {
                    Poll::Ready(statement.as_mut().poll(context).is_ready())
                })
                .await;
                sent.push_back(statement);
            }
        }
        let Some(mut oldest) = sent.pop_front() else {
            return Ok(answers);
        };
        oldest.as_mut().await;
        answers.extend(
            MaybeDone::take_output(oldest.as_mut())
                .transpose()
                .map_err(|error| (answers.len(), error))?,
        );
    }
}

/// An SQL identifier for any name.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
