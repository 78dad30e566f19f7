//! What a table asks of a handler's rows, as checks that write nothing.
//!
//! They vet the versions that folding leaves unwritten, and name the events to suspect once Postgres
//! has refused a batch.

use super::mapping::{Mapping, Stored};
use crate::config::{Handler, WriteMode};
use crate::model::value::{Kind, Limit, PgType, Row};
use crate::pg::catalog::{Column, Constraint, Table, UniqueIndex};
use crate::pg::quote;
use crate::plan::footprint::Fed;
use crate::plan::operand::{Operand, Question};
use crate::plan::statement::{joined, list, relation};
use crate::plan::step::Step;
use crate::plan::values::{expression, inputs};

/// A longer value is left for Postgres to judge.
const FITS_AN_INDEX: Limit = Limit::Characters(500);

#[derive(Debug, Default, PartialEq)]
pub struct Rules {
    /// The values whose column has a length, a precision or an index.
    pub limits: Vec<(usize, Limit)>,
    /// The values whose column refuses a NULL.
    pub not_null: Vec<usize>,
    pub casts: Vec<Cast>,
    pub row_check: Option<RowCheck>,
    /// Whether the above are all that can refuse a row by itself.
    pub are_complete: bool,
    pub references: Vec<Reference>,
    /// The unique indexes besides the key's.
    pub indexes: Vec<Lookup>,
}

/// An expression that fails for some values, as the column's would.
#[derive(Debug, PartialEq)]
pub struct Cast {
    /// Takes the text of each of `inputs` as a parameter.
    pub sql: String,
    pub inputs: Vec<usize>,
}

/// Evaluates the casts and the CHECKs.
#[derive(Debug, PartialEq)]
pub struct RowCheck {
    pub inputs: Vec<usize>,
    columns: String,
    broken_if: String,
}

/// A row that must be there: a parent, or the one to update.
#[derive(Debug, PartialEq)]
pub struct Reference {
    /// Finds the keys that are missing.
    pub lookup: Lookup,
    pub is_own_row: bool,
}

/// A query that takes an array for each of `values`. Its rows start with a place in those, from 1.
#[derive(Debug, PartialEq)]
pub struct Lookup {
    pub sql: String,
    pub values: Vec<usize>,
}

/// What rules are made from.
#[derive(Clone, Copy)]
pub struct Fitted<'a> {
    pub handler: &'a Handler,
    pub table: &'a Table,
    pub mapping: &'a Mapping,
    pub types: &'a [Option<PgType>],
    pub fed: &'a [Fed],
}

/// A column that the handler writes.
#[derive(Clone, Copy)]
struct Written<'a> {
    stored: &'a Stored,
    column: &'a Column,
    /// Whether the event's text was converted for this very column.
    is_converted: bool,
}

impl Rules {
    /// Whether the row passes what can be checked without Postgres.
    pub fn allow(&self, step: &Step, item: Option<&Row>) -> bool {
        let is_given = |&value: &usize| {
            !step.row.is_null(value) || item.is_some_and(|item| !item.is_null(value))
        };
        self.not_null.iter().all(is_given) && self.are_within_limits(step, item)
    }

    pub fn are_within_limits(&self, step: &Step, item: Option<&Row>) -> bool {
        self.limits.iter().all(|&(value, limit)| {
            let text = step.cell(item, value);
            text.is_none_or(|text| limit.surely_allows(text))
        })
    }
}

impl RowCheck {
    /// Returns the place of each row that breaks a constraint, and fails if a cast does.
    pub fn sql(&self, many: bool) -> String {
        // No column can be called `ctid`.
        format!(
            "SELECT ctid FROM (SELECT e.n AS ctid, {} FROM {}) AS t WHERE {}",
            self.columns,
            relation(&self.inputs, many),
            self.broken_if
        )
    }
}

impl Written<'_> {
    fn may_fail(self) -> bool {
        !self.is_converted || !self.column.of_type.is_checked_here()
    }

    /// A cast cuts a long string that a column would refuse.
    fn has_unchecked_length(self) -> bool {
        let of_type = &self.column.of_type;
        let has_length = matches!(of_type.limit, Some(Limit::Characters(_)));
        of_type.has_hidden_length() || has_length && !self.is_converted
    }

    fn cast(self, value: &str) -> String {
        let of_type = &self.column.of_type;
        if of_type.is_domain {
            format!("{value}::{}::{}", of_type.cast, of_type.shown)
        } else {
            format!("{value}::{}", of_type.cast)
        }
    }

    fn as_column(self) -> String {
        let collation = self.column.collation.as_ref();
        let collate = collation.map(|collation| format!(" COLLATE {}", collation.name));
        format!(
            "{}{} AS {}",
            self.cast(&self.stored.incoming),
            collate.unwrap_or_default(),
            quote(&self.column.name)
        )
    }
}

impl<'a> Fitted<'a> {
    pub fn rules(self) -> Rules {
        let mut written = self.written();
        written.retain(|own| !self.is_set_by_trigger(own));
        let limit = |own: &Written| {
            let limit = own.column.of_type.limit.filter(|_| own.is_converted)?;
            Some((own.stored.value, limit))
        };
        let is_indexed = |fed: &&Fed| {
            self.table.indexed_columns.contains(&fed.column)
                && !self.handler.key.values.contains(&fed.operand.value)
        };
        let indexed = self.fed.iter().filter(is_indexed);
        let index_limits = indexed.map(|fed| (fed.operand.value, FITS_AN_INDEX));
        let refuses_null = |fed: &&Fed| {
            let column = self.table.column(&fed.column);
            column.is_some_and(|column| column.not_null)
        };
        let not_null = self.fed.iter().filter(refuses_null);
        let failing = written.iter().filter(|own| own.may_fail());
        let indexes = self.table.indexes.iter();
        Rules {
            limits: written
                .iter()
                .filter_map(limit)
                .chain(index_limits)
                .collect(),
            not_null: not_null.map(|fed| fed.operand.value).collect(),
            casts: failing.map(|&own| self.cast(own)).collect(),
            row_check: self.row_check(&written),
            are_complete: self.are_complete(),
            references: self.references(),
            indexes: indexes.filter_map(|index| self.holders(index)).collect(),
        }
    }

    fn written(self) -> Vec<Written<'a>> {
        let written = |stored: &'a Stored| {
            let column = self.table.column(&self.handler.values[stored.value].name)?;
            let is_converted = self.handler.inline_sql(stored.value).is_none()
                && self.types[stored.value].as_ref() == Some(&column.of_type);
            Some(Written {
                stored,
                column,
                is_converted,
            })
        };
        self.mapping.stored.iter().filter_map(written).collect()
    }

    fn is_set_by_trigger(self, written: &Written) -> bool {
        self.table.links.trigger_may_set(&written.column.name)
    }

    fn are_complete(self) -> bool {
        let table = self.table;
        let is_unchecked = |own: &Written| {
            let can_be_refused = own.may_fail()
                || own.column.of_type.limit.is_some()
                || checks(table).any(|check| check.columns.contains(&own.column.name));
            own.has_unchecked_length() || can_be_refused && self.is_set_by_trigger(own)
        };
        !self.written().iter().any(is_unchecked)
            && !table.has_row_security
            && !table.columns.iter().any(|column| column.is_generated)
            && checks(table).all(|constraint| constraint.check.is_some())
    }

    fn cast(self, written: Written) -> Cast {
        let value = written.stored.value;
        let inputs = inputs(self.handler, [value]);
        let parameter = |input| {
            let place = inputs.iter().position(|&known| known == input);
            format!("${}", place.unwrap_or_default() + 1)
        };
        Cast {
            sql: written.cast(&expression(self.handler, self.types, value, &parameter)),
            inputs,
        }
    }

    /// Leaves out a CHECK that also reads a column which the handler does not write.
    fn row_check(self, written: &[Written]) -> Option<RowCheck> {
        let mut conditions = Vec::new();
        let mut read = Vec::new();
        for own in written.iter().filter(|own| own.may_fail()) {
            let most_nulls = u8::from(!own.column.not_null);
            let name = &own.column.name;
            conditions.push(format!("num_nulls({}) > {most_nulls}", quote(name)));
            read.push(name);
        }
        let is_written = |name: &String| written.iter().any(|own| own.column.name == *name);
        for constraint in &self.table.constraints {
            if let Some((_, expression)) = &constraint.check
                && constraint.columns.iter().all(is_written)
            {
                conditions.push(format!("({expression}) IS FALSE"));
                read.extend(&constraint.columns);
            }
        }
        let is_read = |own: &&Written| read.contains(&&own.column.name);
        let columns: Vec<_> = written.iter().filter(is_read).collect();
        let inputs = inputs(self.handler, columns.iter().map(|own| own.stored.value));
        (!inputs.is_empty()).then(|| RowCheck {
            inputs,
            columns: list(columns, |own| own.as_column()),
            broken_if: conditions.join(" OR "),
        })
    }

    /// `None` unless each column has a value whose text alone shows what it equals.
    fn operands(self, columns: &[String]) -> Option<Vec<&'a Operand>> {
        let operand = |column: &String| {
            let fed = self.fed.iter().find(|fed| fed.column == *column)?;
            let is_plain = fed.operand.answers(Question::Equality)
                && !self.table.links.trigger_may_set(column);
            is_plain.then_some(&fed.operand)
        };
        columns.iter().map(operand).collect()
    }

    fn key_columns(self) -> Vec<String> {
        let name = |&value: &usize| self.handler.values[value].name.clone();
        self.handler.key.values.iter().map(name).collect()
    }

    fn references(self) -> Vec<Reference> {
        let mut references = Vec::new();
        if self.mapping.mode == WriteMode::Update {
            let key = self.key_columns();
            let lookup = self.missing(&self.table.name, &key, &key);
            references.extend(lookup.map(|lookup| Reference {
                lookup,
                is_own_row: true,
            }));
        }
        for key in &self.table.links.foreign_keys {
            let lookup = self.missing(&key.parent_name, &key.parent_columns, &key.columns);
            references.extend(lookup.map(|lookup| Reference {
                lookup,
                is_own_row: false,
            }));
        }
        references
    }

    fn missing(self, parent: &str, referenced: &[String], referring: &[String]) -> Option<Lookup> {
        let operands = self.operands(referring)?;
        let values: Vec<usize> = operands.iter().map(|operand| operand.value).collect();
        let sql = format!(
            "SELECT e.n FROM {} WHERE NOT EXISTS (SELECT FROM {parent} AS t WHERE {} OFFSET 0)",
            relation(&values, true),
            are_equal(referenced, &operands)
        );
        Some(Lookup { sql, values })
    }

    /// Finds the rows that hold the index's values. After the place comes the row's key, as texts.
    fn holders(self, index: &UniqueIndex) -> Option<Lookup> {
        let key = self.key_columns();
        let is_within_key = key.iter().all(|column| index.columns.contains(column));
        let is_one_row = self.handler.for_each.is_none() && self.mapping.mode != WriteMode::Replace;
        // For these, Postgres spells a value as we do.
        let is_spelt_alike = |operand: &&Operand| {
            matches!(operand.kind, Kind::Integer { .. } | Kind::Text | Kind::Uuid)
        };
        let is_comparable = self.operands(&key)?.iter().all(is_spelt_alike);
        if !index.is_unique || index.is_computed || is_within_key || !is_one_row || !is_comparable {
            return None;
        }
        let operands = self.operands(&index.columns)?;
        let values: Vec<usize> = operands.iter().map(|operand| operand.value).collect();
        let sql = format!(
            "SELECT e.n, t.key FROM {}, LATERAL (SELECT ARRAY[{}] AS key FROM {} AS t WHERE {} OFFSET 0) AS t",
            relation(&values, true),
            list(&key, |column| format!(
                "t.{}::text COLLATE \"C\"",
                quote(column)
            )),
            self.table.name,
            are_equal(&index.columns, &operands)
        );
        Some(Lookup { sql, values })
    }
}

fn checks(table: &Table) -> impl Iterator<Item = &Constraint> {
    let constraints = table.constraints.iter();
    constraints.filter(|constraint| !constraint.is_foreign_key)
}

fn are_equal(columns: &[String], operands: &[&Operand]) -> String {
    joined(
        columns.iter().zip(operands),
        " AND ",
        |(column, operand)| format!("t.{} = e.v{}{}", quote(column), operand.value, operand.cast),
    )
}
