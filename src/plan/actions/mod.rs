//! The things that a handler can do. Each implements [`Action`], in a file or a folder of its own.

mod batch_sql;
mod emit;
pub mod mirror;
mod rust;
mod sql;
pub mod write;

use self::batch_sql::BatchSql;
use self::mirror::Mirror;
use self::rust::Rust;
use self::sql::Script;
use self::write::Write;
use super::action::Action;
use super::error::PlanError;
use crate::config::{self, Handler, Pipeline};
use crate::model::value::PgType;
use crate::pg::Db;

/// A handler's action, compiled.
#[derive(Debug, PartialEq)]
pub enum Work {
    Write(Box<Write>),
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
            config::Action::Mirror(name) => Self::Mirror(Mirror::compile(db, handler, name).await?),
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
            Self::Mirror(mirror) => mirror,
            Self::Sql(script) => script,
            Self::BatchSql(statement) => statement,
            Self::Rust(call) => call,
        }
    }

    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Write(write) => Some(write),
            _ => None,
        }
    }
}
