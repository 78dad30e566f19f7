//! How a rebuilt table differs from the real one, as people and programs are told.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::model::pause::Pause;
use crate::pg::Db;
use crate::pg::comparison::{Differing, Pair};

const EXAMPLES_OF_EACH_KIND: usize = 3;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub table: String,
    pub changed: i64,
    /// The events make them, and the table lacks them.
    pub missing: i64,
    /// The table has them, and an event has removed them.
    pub removed: i64,
    /// The table has them, and no event explains them.
    pub extra: i64,
    /// For each column that differs, in how many of the changed rows.
    #[schema(value_type = Object)]
    pub columns: Map<String, Value>,
    #[serde(skip)]
    pub examples: Vec<Row>,
}

/// One row that differs. Values are as Postgres writes them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = DifferingRow)]
pub struct Row {
    pub table: String,
    pub difference: String,
    #[schema(value_type = Object)]
    pub key: Map<String, Value>,
    /// Of a changed row, only the columns that differ.
    #[schema(value_type = Option<Object>)]
    pub stored: Option<Map<String, Value>>,
    #[schema(value_type = Option<Object>)]
    pub rebuilt: Option<Map<String, Value>>,
}

impl Difference {
    pub(super) async fn of(db: Db<'_>, pair: &Pair) -> Result<Self, Pause> {
        let counts = pair.count(db).await?;
        let by_column = pair.columns.iter().zip(counts.by_column);
        let differing = by_column.filter(|(_, count)| *count > 0);
        let examples = pair.examples(db, EXAMPLES_OF_EACH_KIND).await?;
        Ok(Self {
            table: pair.table.clone(),
            changed: counts.changed,
            missing: counts.missing,
            removed: counts.removed,
            extra: counts.extra,
            columns: differing
                .map(|(column, count)| (column.name.clone(), count.into()))
                .collect(),
            examples: examples.into_iter().map(|row| Row::of(pair, row)).collect(),
        })
    }

    pub fn rows(&self) -> i64 {
        self.changed + self.missing + self.removed + self.extra
    }
}

impl Row {
    pub(super) fn of(pair: &Pair, row: Differing) -> Self {
        let Differing {
            stored, rebuilt, ..
        } = &row;
        let named = |cells: &Vec<Option<String>>, is_shown: &dyn Fn(usize) -> bool| {
            let all = pair.columns.iter().zip(cells).enumerate();
            all.filter(|(index, _)| is_shown(*index))
                .map(|(_, (column, cell))| (column.name.clone(), cell.clone().into()))
                .collect::<Map<_, _>>()
        };
        let is_key = |index: usize| index < pair.key_width;
        let differs = |index: usize| match stored.as_ref().zip(rebuilt.as_ref()) {
            Some((stored, rebuilt)) => stored.get(index) != rebuilt.get(index),
            None => !is_key(index),
        };
        let either = stored.as_ref().or(rebuilt.as_ref());
        Self {
            table: pair.table.clone(),
            key: either
                .map(|cells| named(cells, &is_key))
                .unwrap_or_default(),
            stored: stored.as_ref().map(|cells| named(cells, &differs)),
            rebuilt: rebuilt.as_ref().map(|cells| named(cells, &differs)),
            difference: row.kind,
        }
    }
}
