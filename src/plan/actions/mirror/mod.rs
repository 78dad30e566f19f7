//! `columns: all`: writes each event to the table that it names, with whatever columns it has.

mod bind;
mod cells;
pub mod ddl;
mod folding;
mod layout;
mod needs;
mod place;
mod sql;

use std::collections::{BTreeMap, BTreeSet};

use self::layout::Layout;
use self::place::Place;
use self::sql::Writer;
use crate::config::{
    DeleteWhen, Field, Handler, MIRROR_ROW, Pipeline, Problem, Segment, Selector, Tables, suggest,
};
use crate::model::spelling::is_same_name;
use crate::model::value::{Kind, PgType};
use crate::pg::Db;
use crate::pg::catalog::{Column, Table};
use crate::plan::action::{Action, Columns, Deed, Form};
use crate::plan::error::PlanError;
use crate::plan::footprint::{Brake, Fed, Footprint, Order, Touch};
use crate::plan::operand::Operand;
use crate::plan::statement::Statement;
use crate::plan::step::Step;
use crate::plan::values::declared_types;

/// The value that names a step's table.
const TABLE: usize = 0;

/// Tables by the value `table` of their steps.
#[derive(Debug, PartialEq)]
pub struct Mirror {
    place: Place,
    pub tables: BTreeMap<String, Table>,
    pub appends: bool,
    layouts: BTreeMap<String, Layout>,
    /// For each override, its `type`.
    declared: Vec<Option<PgType>>,
    /// The fields that serve another purpose, and so need no column.
    read_anyway: BTreeSet<String>,
}

impl Mirror {
    pub async fn compile(
        db: Db<'_>,
        pipeline: &Pipeline,
        handler: &Handler,
        target: &str,
        types: &mut [Option<PgType>],
    ) -> Result<Self, PlanError> {
        let settings = &handler.all_columns;
        let (place, tables) = Place::find(db, handler, target).await?;
        let overriding = Handler {
            values: settings.overrides.clone(),
            ..handler.clone()
        };
        let layout = |(name, table): (&String, &Table)| (name.clone(), Layout::of(table, settings));
        let mirror = Self {
            place,
            layouts: tables.iter().map(layout).collect(),
            tables,
            appends: settings.appends,
            declared: declared_types(db, &overriding).await?,
            read_anyway: read_anyway(pipeline, handler),
        };
        mirror.require_overridden_columns(handler, target)?;
        for &rank in handler
            .newest_by
            .values
            .iter()
            .filter(|_| !handler.reads_changes)
        {
            let of_column = || mirror.only_type(&handler.values[rank].name).cloned();
            types[rank] = types[rank].take().or_else(of_column);
        }
        Ok(mirror)
    }

    /// Whether an event chooses among the tables of a schema.
    pub fn spans_schema(&self) -> bool {
        self.place.only_table.is_none()
    }

    /// The kind of column that the field of this name feeds, unless the file says how to read it.
    pub fn kind_of_field(&self, handler: &Handler, field: &str) -> Option<Kind> {
        let mut overrides = handler.all_columns.overrides.iter();
        let column = match overrides
            .find(|own| own.field.selector().is_some_and(|own| own.is_member(field)))
        {
            Some(own) if own.field.reading.is_default() => &own.name,
            Some(_) => return None,
            None => field,
        };
        Some(self.columns_named(column).next()?.of_type.kind.clone())
    }

    /// The names of the columns that the step writes.
    pub fn written_columns(&self, step: &Step) -> Vec<&str> {
        let table = self.tables.get(step.row.cell(TABLE).unwrap_or_default());
        let Some((table, row)) = table.zip(step.items.first()) else {
            return Vec::new();
        };
        let columns = row
            .not_kept()
            .into_iter()
            .map(|place| &table.columns[place].name);
        columns
            .filter(|name| !table.primary_key().contains(name))
            .map(String::as_str)
            .collect()
    }

    fn columns_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Column> {
        let columns = self.tables.values().flat_map(|table| &table.columns);
        columns.filter(move |column| is_same_name(&column.name, name))
    }

    /// That of the columns of this name, if they agree.
    fn only_type(&self, name: &str) -> Option<&PgType> {
        let mut types = self.columns_named(name).map(|column| &column.of_type);
        types
            .next()
            .filter(|first| types.all(|other| other == *first))
    }

    fn require_overridden_columns(&self, handler: &Handler, target: &str) -> Result<(), Problem> {
        let settings = &handler.all_columns;
        let stored = settings.overrides.iter().filter(|own| own.store);
        let mut lacking = stored.filter(|own| self.columns_named(&own.name).next().is_none());
        let Some(value) = lacking.next().filter(|_| settings.tables == Tables::Manual) else {
            return Ok(());
        };
        let columns = self.tables.values().flat_map(|table| &table.columns);
        Err(Problem::new(
            value.field.line,
            format!("`{target}` has no column `{}`", value.name),
            suggest(&value.name, columns.map(|column| &*column.name)),
        ))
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
                removes: !self.appends,
            });
        }
        let part = |value| Fed {
            column: String::new(),
            operand: Operand::new(value, &PgType::identifier()),
        };
        footprint.key = [TABLE, MIRROR_ROW].map(part).into();
        if self.appends {
            footprint.order = Order::Neighbours;
            return footprint;
        }
        if let Some(cause) = self.tangle().or(footprint.beyond.clone()) {
            footprint.order = Order::Neighbours;
            footprint.brakes.push(Brake::new(
                cause,
                Some("drop the mirror's foreign key, since the source has checked its rows"),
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
            appends: self.appends,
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
        let table = self.tables.get(name).zip(self.layouts.get(name));
        let rows = skipped.items.first().zip(kept.items.first());
        let Some(((table, layout), (older, newer))) = table.zip(rows) else {
            return false;
        };
        !skipped.deletes && !kept.deletes && layout.folding.can_skip(table, older, newer)
    }

    /// A step's one item holds its row.
    fn splits(&self, _: &Handler, _: &Step) -> bool {
        true
    }
}

/// A change feed has none, since its table is to be copied whole.
fn read_anyway(pipeline: &Pipeline, handler: &Handler) -> BTreeSet<String> {
    let envelopes = handler
        .sources
        .iter()
        .flat_map(|&source| pipeline.sources[source].event.fields());
    let ranks = handler.values.iter().map(|value| &value.field);
    let fields = envelopes.chain(ranks).filter(|_| !handler.reads_changes);
    let selectors = fields
        .chain(handler.all_columns.fields())
        .filter_map(Field::selector);
    let deleting = match &handler.delete_when {
        Some(DeleteWhen::Condition(condition)) => condition.selectors(),
        _ => Vec::new(),
    };
    let field = |selector: &Selector| match selector {
        Selector::Body(path) if let Some(Segment::Member(name)) = path.first() => {
            Some(name.clone())
        }
        _ => None,
    };
    selectors
        .chain(deleting.into_iter().map(|(selector, _)| selector))
        .filter_map(field)
        .collect()
}
