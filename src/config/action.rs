//! What a handler does: its one action.

use strum::{IntoStaticStr, VariantArray, VariantNames};

use super::keys;
use super::reader::{Section, Setting};
use super::yaml::Content;
use super::{Call, Emit, Sql, Value};
use crate::model::named::named;

const ACTION_KEYS: [&str; 9] = [
    "upsert",
    "update",
    "replace",
    "insert",
    "history",
    "sql",
    "batch_sql",
    "emit",
    "rust",
];

#[derive(Clone, Debug)]
pub enum Action {
    Write {
        mode: WriteMode,
        table: String,
    },
    Insert(String),
    History {
        table: String,
        /// The column for the end of a version's time.
        until: String,
    },
    Sql(Vec<SqlStatement>),
    BatchSql(Sql),
    /// `columns: all`, of a table or of `schema.*`.
    Mirror(String),
    Emit(Emit),
    Rust(Call),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum WriteMode {
    Upsert,
    Update,
    Replace,
}
named!(WriteMode);

#[derive(Clone, Debug)]
pub struct SqlStatement {
    pub sql: Sql,
    pub expect_rows: Option<usize>,
    /// What to say when the number of rows is another.
    pub error: Option<String>,
    pub line: usize,
}

impl Action {
    pub fn mode(&self) -> Option<WriteMode> {
        match self {
            Self::Write { mode, .. } => Some(*mode),
            _ => None,
        }
    }

    /// The one table whose columns the handler's values feed.
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Write { table, .. } | Self::Insert(table) | Self::History { table, .. } => {
                Some(table)
            }
            _ => None,
        }
    }

    /// Also returns the line on which its value starts.
    pub(super) fn read(
        section: Section,
        value_names: &[&str],
        values: Option<&mut Vec<Value>>,
    ) -> Option<(Self, usize)> {
        let setting = match ACTION_KEYS
            .iter()
            .filter_map(|key| section.get(key))
            .collect::<Vec<_>>()[..]
        {
            [] => section.require(
                "upsert",
                "schema.table`, or `update`, `replace`, `insert`, `history`, `sql`, `batch_sql`, `emit` or `rust: …",
            )?,
            [only] => only,
            [_, second, ..] => {
                return second.refuse(
                    "a handler has one action, and this one has two",
                    format!("move `{}` to a second handler", second.key),
                );
            }
        };
        let action = match (WriteMode::named(setting.key), setting.key) {
            (Some(mode), _) => Self::Write {
                mode,
                table: setting.text()?,
            },
            (None, "insert") => Self::Insert(setting.text()?),
            (None, "history") => Self::History {
                table: setting.text()?,
                until: section.require("until", "valid_to")?.text()?,
            },
            (None, "sql") => {
                Self::Sql(setting.list(|statement| SqlStatement::read(statement, value_names))?)
            }
            (None, "emit") => Self::Emit(Emit::read(setting, values?)?),
            (None, "rust") => Self::Rust(Call::read(
                setting,
                values?,
                section.get("for_each").is_some(),
            )?),
            // Its values are the columns of `events`, and no parameters.
            (None, _) => Self::BatchSql(Sql::read(setting, &[])?),
        };
        Some((action, setting.text_line()))
    }
}

impl SqlStatement {
    fn read(setting: Setting, names: &[&str]) -> Option<Self> {
        let Content::Map(_) = setting.content() else {
            return Some(Self {
                sql: Sql::read(setting, names)?,
                expect_rows: None,
                error: None,
                line: setting.text_line(),
            });
        };
        let section = setting.section::<keys::LongStatement>()?;
        let expect_rows = section.optional("expect_rows", |rows| rows.count(0..=1_000_000_000));
        let error = section.optional("error", Setting::text);
        if let (Some(None), Some(error)) = (expect_rows, section.get("error")) {
            return error.refuse(
                "`error` is what to say when `expect_rows` is not met, and that is not set",
                "add `expect_rows: 1`",
            );
        }
        let run = section.require("run", "UPDATE …")?;
        Some(Self {
            sql: Sql::read(run, names)?,
            expect_rows: expect_rows?,
            error: error?,
            line: run.text_line(),
        })
    }
}
