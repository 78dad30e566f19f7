//! `columns: all`: writes each change to the table of its name, with whatever columns it has.

mod bind;
mod folding;
mod sql;

use std::collections::BTreeMap;

use self::folding::Folding;
use self::sql::Writer;
use crate::config::{Handler, MIRROR_ONLY_TABLE, MIRROR_ROW, Problem};
use crate::model::value::PgType;
use crate::pg::catalog::{self, Table};
use crate::pg::{Db, quote};
use crate::plan::action::{Action, Columns, Deed, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Brake, Fed, Footprint, Order, Touch};
use crate::plan::operand::Operand;
use crate::plan::statement::Statement;
use crate::plan::step::Step;

/// The value that names a step's table.
const TABLE: usize = 0;

/// Tables by the value `table` of their steps.
#[derive(Debug, PartialEq)]
pub struct Mirror {
    /// What `schema.*` names; `None` for one table.
    pub schema: Option<String>,
    pub tables: BTreeMap<String, Table>,
    foldings: BTreeMap<String, Folding>,
}

impl Mirror {
    pub async fn compile(db: Db<'_>, handler: &Handler, name: &str) -> Result<Self, PlanError> {
        let refused = |cause: String, fix| Problem::new(handler.action_line, cause, fix);
        let Some(schema) = name.strip_suffix(".*") else {
            let table = catalog::table(db, name)
                .await?
                .ok_or_else(|| refused(format!("there is no table `{name}`"), "create it"))?;
            if table.primary_key().is_empty() {
                return Err(refused(
                    format!("{} has no primary key", table.name),
                    "give it the source's",
                )
                .into());
            }
            return Ok(Self::new(
                None,
                [(MIRROR_ONLY_TABLE.to_owned(), table)].into(),
            ));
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
        Ok(Self::new(Some(schema.to_owned()), tables))
    }

    fn new(schema: Option<String>, tables: BTreeMap<String, Table>) -> Self {
        let folding = |(name, table): (&String, &Table)| (name.clone(), Folding::of(table));
        Self {
            foldings: tables.iter().map(folding).collect(),
            schema,
            tables,
        }
    }

    /// Why changes to different rows must keep their order.
    fn tangle(&self) -> Option<String> {
        let roots: Vec<u32> = self.tables.values().map(|table| table.root).collect();
        self.tables.values().find_map(|table| {
            let what = if table.has_triggers || table.interference.has_meddling() {
                "has triggers"
            } else if table.indexes.iter().any(|index| !index.is_primary) {
                "has a second unique index"
            } else if table.referenced.iter().any(|root| roots.contains(root))
                || table.links.inherits
            {
                "refers to a mirrored table"
            } else {
                return None;
            };
            Some(format!("{} {what}", table.name))
        })
    }
}

impl Action for Mirror {
    fn footprint(&self, _: &Handler) -> Footprint<'_> {
        let mut footprint = Footprint::new(Order::ByKey);
        for table in self.tables.values() {
            footprint.touch(Touch {
                table,
                writes: true,
                removes: true,
            });
        }
        let part = |value| Fed {
            column: String::new(),
            operand: Operand::new(value, &PgType::identifier()),
        };
        footprint.key = [TABLE, MIRROR_ROW].map(part).into();
        if let Some(cause) = self.tangle().or(footprint.beyond.clone()) {
            footprint.order = Order::Neighbours;
            footprint.brakes.push(Brake::new(
                cause,
                Some("drop it from the mirror, since the source has checked its rows"),
            ));
        }
        footprint.folds = footprint.order == Order::ByKey;
        footprint
    }

    fn statements(&self, form: &Form) -> Vec<Statement> {
        let Deed::Dynamic(columns) = &form.deed else {
            return Vec::new();
        };
        let Some(table) = self.tables.get(columns.table) else {
            return Vec::new();
        };
        Writer {
            table,
            form: columns,
            many: form.size.is_many(),
        }
        .statements()
    }

    fn deed<'a>(&self, step: &'a Step) -> Deed<'a> {
        let row = step.items.first();
        Deed::Dynamic(Columns {
            table: step.row.cell(TABLE).unwrap_or_default(),
            deletes: step.deletes,
            written: row.map(|row| row.not_kept()).unwrap_or_default(),
            kept_if_large: row.map(|row| row.kept_if_large()).unwrap_or_default(),
            must_prove: step
                .matching()
                .and_then(|matching| matching.must_prove.as_deref()),
        })
    }

    fn can_skip(&self, skipped: &Step, kept: &Step) -> bool {
        let name = kept.row.cell(TABLE).unwrap_or_default();
        let table = self.tables.get(name).zip(self.foldings.get(name));
        let rows = skipped.items.first().zip(kept.items.first());
        let Some(((table, folding), (older, newer))) = table.zip(rows) else {
            return false;
        };
        !skipped.deletes && !kept.deletes && folding.can_skip(table, older, newer)
    }

    /// A step's one item holds its row.
    fn splits(&self, _: &Handler, _: &Step) -> bool {
        true
    }
}
