//! Finds a mirror's tables, and the one that an event is for.

use std::collections::BTreeMap;

use crate::config::{AllColumns, Handler, MIRROR_ONLY_TABLE, NamePart, Problem, Tables};
use crate::decode::event::{Event, unfit};
use crate::model::outcome::{Failure, FailureReason};
use crate::model::spelling::is_same_name;
use crate::pg::catalog::{self, Table};
use crate::pg::{Db, quote};
use crate::plan::error::PlanError;

/// Postgres would cut a longer name short, and so give two names one table.
pub const LONGEST_NAME: usize = 63;

#[derive(Debug, PartialEq)]
pub struct Place {
    pub schema: String,
    /// Its bare name. `None` if events choose.
    pub only_table: Option<String>,
}

impl Place {
    /// Also returns the tables that are there, by the names that steps give them.
    pub async fn find(
        db: Db<'_>,
        handler: &Handler,
        target: &str,
    ) -> Result<(Self, BTreeMap<String, Table>), PlanError> {
        let refused = |cause: String, fix| Problem::new(handler.action_line, cause, fix);
        let settings = &handler.all_columns;
        let no_schema = |name: &str| {
            refused(
                format!("there is no schema `{name}` to write to"),
                "create it",
            )
        };
        if let Some(schema) = target.strip_suffix(".*") {
            let tables = catalog::tables_in(db, schema).await?;
            let tables = tables.filter(|tables| is_users(db, schema, tables));
            let place = Self {
                schema: schema.to_owned(),
                only_table: None,
            };
            return Ok((place, tables.ok_or_else(|| no_schema(schema))?));
        }
        let table = catalog::table(db, target).await?;
        let no_table = || refused(format!("there is no table `{target}`"), "create it");
        let name = table.as_ref().map_or(target, |table| &table.name);
        let (schema, name) = catalog::split_name(db, name).await?.ok_or_else(no_table)?;
        match &table {
            Some(table) if table.primary_key().is_empty() && !settings.appends => {
                let fix = if handler.reads_changes {
                    "give it the source's"
                } else {
                    "give it one, or use `insert`"
                };
                return Err(refused(format!("{} has no primary key", table.name), fix).into());
            }
            Some(table) => require_key(table, &settings.key)
                .map_err(|cause| refused(cause, "correct `key`, or remove it"))?,
            None if settings.tables != Tables::Create => return Err(no_table().into()),
            None if quote(&schema) == db.schema || !catalog::has_schema(db, &schema).await? => {
                return Err(no_schema(&schema).into());
            }
            None => {}
        }
        let place = Self {
            schema,
            only_table: Some(name),
        };
        let tables = table.map(|table| (MIRROR_ONLY_TABLE.to_owned(), table));
        Ok((place, tables.into_iter().collect()))
    }

    /// As SQL, for the name that a step gives.
    pub fn qualified(&self, name: &str) -> String {
        format!(
            "{}.{}",
            quote(&self.schema),
            quote(self.only_table.as_deref().unwrap_or(name))
        )
    }
}

/// No event may choose a table of Postgres's own, or of any ledger.
fn is_users(db: Db<'_>, schema: &str, tables: &BTreeMap<String, Table>) -> bool {
    let is_ledger = ["receipt", "business_key", "unsent"]
        .iter()
        .all(|name| tables.contains_key(*name));
    let is_systems = schema.starts_with("pg_") || schema == "information_schema";
    quote(schema) != db.schema && !is_ledger && !is_systems
}

/// Says so unless `key` is empty, or names the primary key's columns.
pub fn require_key(table: &Table, key: &[String]) -> Result<(), String> {
    let primary = table.primary_key();
    let is_named = |column: &String| key.iter().any(|name| is_same_name(name, column));
    if key.is_empty() || key.len() == primary.len() && primary.iter().all(is_named) {
        return Ok(());
    }
    let (name, primary, key) = (&table.name, primary.join(", "), key.join(", "));
    Err(format!(
        "the primary key of {name} is ({primary}), and `key` is ({key})"
    ))
}

/// For a field of the record's key that the table's primary key lacks.
pub fn other_key(table: &Table, field: &str) -> Failure {
    let (field, name) = (quote(field), &table.name);
    let message = format!(
        "the source's key has {field}, and the primary key of {name} has not; give it the source's, \
         or say in `values` which part of `key` each of its columns is"
    );
    Failure::new(FailureReason::BadValue, message).about("the key")
}

/// The name that the template gives this event's table.
pub fn name_for(settings: &AllColumns, event: &Event) -> Result<String, Failure> {
    let mut name = String::new();
    for part in &settings.template {
        match part {
            NamePart::Text(text) => name += text,
            NamePart::Selected { field, is_folded } => {
                let text = event.read(field)?.text();
                let text = text.map_err(|why| unfit("the table's name", field, &why))?;
                match is_folded {
                    true => name += &text.to_lowercase().replace('.', "_"),
                    false => name += &text,
                }
            }
        }
    }
    if !is_fit_name(&name) {
        let message = format!(
            "its table's name is empty, has a control character, or is over {LONGEST_NAME} bytes; correct the producer"
        );
        return Err(Failure::new(FailureReason::BadValue, message).about("the table's name"));
    }
    Ok(name)
}

pub fn is_fit_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control)
}
