//! The things that a handler can do. Each implements [`Action`], in a file or a folder of its own.

mod batch_sql;
mod emit;
mod fit;
pub mod history;
mod insert;
pub mod merge;
pub mod mirror;
mod rust;
mod sql;
mod target;
pub mod write;

use self::batch_sql::BatchSql;
use self::history::History;
use self::insert::Insert;
use self::merge::Merged;
use self::mirror::Mirror;
use self::rust::Rust;
use self::sql::Script;
use self::write::Write;
use super::action::Action;
use super::error::PlanError;
use crate::config::{self, Handler, Pipeline};
use crate::model::value::PgType;
use crate::pg::Db;
use crate::pg::catalog::Table;

/// A handler's action, compiled.
#[derive(Debug, PartialEq)]
pub enum Work {
    Write(Box<Write>),
    /// A `Write` becomes this once its table's other handlers are known.
    Merge(Box<Merged>),
    History(Box<History>),
    Insert(Box<Insert>),
    Mirror(Mirror),
    Sql(Script),
    BatchSql(BatchSql),
    Rust(Rust),
}

impl Work {
    /// Also gives a type to each value that the action uses.
    pub async fn compile(
        db: Db<'_>,
        pipeline: &Pipeline,
        handler: &Handler,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        Ok(match &handler.action {
            config::Action::Write { mode, table } => Self::Write(Box::new(
                Write::compile(db, handler, *mode, table, types).await?,
            )),
            config::Action::History { table, until } => Self::History(Box::new(
                History::compile(db, handler, table, until, types).await?,
            )),
            config::Action::Insert(table) => {
                Self::Insert(Box::new(Insert::compile(db, handler, table, types).await?))
            }
            config::Action::Mirror(name) => {
                Self::Mirror(Mirror::compile(db, pipeline, handler, name, types).await?)
            }
            config::Action::Sql(statements) => {
                Self::Sql(Script::compile(db, handler, statements, types).await?)
            }
            config::Action::BatchSql(sql) => {
                Self::BatchSql(BatchSql::compile(db, handler, sql, types).await?)
            }
            config::Action::Emit(message) => {
                Self::BatchSql(emit::compile(db, handler, message, types).await?)
            }
            config::Action::Rust(call) => {
                Self::Rust(Rust::compile(pipeline, handler, call, types)?)
            }
        })
    }

    pub fn action(&self) -> &dyn Action {
        match self {
            Self::Write(write) => write.as_ref(),
            Self::Merge(merged) => merged.as_ref(),
            Self::History(history) => history.as_ref(),
            Self::Insert(insert) => insert.as_ref(),
            Self::Mirror(mirror) => mirror,
            Self::Sql(script) => script,
            Self::BatchSql(statement) => statement,
            Self::Rust(call) => call,
        }
    }

    /// What an `upsert`, `update` or `replace` writes, whether it merges or not.
    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Write(write) => Some(write),
            Self::Merge(merged) => Some(&merged.write),
            _ => None,
        }
    }

    pub fn merged(&self) -> Option<&Merged> {
        match self {
            Self::Merge(merged) => Some(merged),
            _ => None,
        }
    }

    pub fn history(&self) -> Option<&History> {
        match self {
            Self::History(history) => Some(history),
            _ => None,
        }
    }

    /// The one table whose columns its values feed.
    pub fn table(&self) -> Option<&Table> {
        match self {
            Self::History(history) => Some(&history.target.table),
            Self::Insert(insert) => Some(&insert.target.table),
            _ => self.write().map(|write| &write.table),
        }
    }
}
