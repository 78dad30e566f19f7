//! Finds the tables that a `columns: all` handler may write.

use std::collections::BTreeMap;

use super::PlanError;
use crate::config::{Handler, MIRROR_ONLY_TABLE, Problem};
use crate::pg::catalog::{self, Table};
use crate::pg::{Db, quote};

/// Tables by the value `table` of their steps.
#[derive(Debug, PartialEq)]
pub struct Mirror {
    /// What `schema.*` names; `None` for one table.
    pub schema: Option<String>,
    pub tables: BTreeMap<String, Table>,
}

pub fn primary_key(table: &Table) -> &[String] {
    table
        .indexes
        .iter()
        .find(|index| index.is_primary && index.can_arbitrate)
        .map_or(&[], |index| &index.columns)
}

impl Mirror {
    pub async fn load(db: Db<'_>, handler: &Handler, name: &str) -> Result<Self, PlanError> {
        let refused = |cause: String, fix| Problem::new(handler.action_line, cause, fix);
        let Some(schema) = name.strip_suffix(".*") else {
            let table = catalog::table(db, name)
                .await?
                .ok_or_else(|| refused(format!("there is no table `{name}`"), "create it"))?;
            if primary_key(&table).is_empty() {
                return Err(refused(
                    format!("{} has no primary key", table.name),
                    "give it the source's",
                )
                .into());
            }
            return Ok(Self {
                schema: None,
                tables: [(MIRROR_ONLY_TABLE.to_owned(), table)].into(),
            });
        };
        let tables = catalog::tables_in(db, schema)
            .await?
            .filter(|_| quote(schema) != db.schema);
        let tables = tables.ok_or_else(|| {
            refused(
                format!("there is no schema `{schema}` to write to"),
                "create it",
            )
        })?;
        Ok(Self {
            schema: Some(schema.to_owned()),
            tables,
        })
    }
}
