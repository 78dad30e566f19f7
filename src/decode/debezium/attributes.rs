//! What a pipeline can select as `debezium.NAME`.

use std::borrow::Cow;

use super::identity::{Identity, Subject};
use crate::config::Selector;

pub const ID: &str = "debezium.id";
pub const POSITION: &str = "debezium.position";
const OP: &str = "debezium.op";
const TABLE: &str = "debezium.table";
const SCHEMA: &str = "debezium.schema";
const DATABASE: &str = "debezium.db";

/// The members of a change's `source` that can be selected, with their attributes.
const OF_SOURCE: [(&str, &str); 4] = [
    ("schema", SCHEMA),
    ("db", DATABASE),
    ("ts_ms", "debezium.ts_ms"),
    ("lsn", "debezium.lsn"),
];

pub fn of(subject: &Subject, identity: &Identity) -> Vec<(Cow<'static, str>, String)> {
    let id = match identity.occurrence {
        Some(occurrence) => occurrence.name(&identity.id),
        None => identity.id.clone(),
    };
    let own = [
        (ID, id),
        (OP, subject.op.name().to_owned()),
        (POSITION, identity.rank.clone()),
        (TABLE, subject.table.to_owned()),
    ];
    let of_source = |(name, attribute)| Some((attribute, subject.facts.get(name)?.to_owned()));
    own.into_iter()
        .chain(OF_SOURCE.into_iter().filter_map(of_source))
        .map(|(name, value)| (name.into(), value))
        .collect()
}

pub fn selects(selector: &Selector, attribute: &str) -> bool {
    matches!(selector, Selector::Header(name) if name == attribute)
}

/// Whether it selects the name of the table that a change is from.
pub fn is_table_name(selector: &Selector) -> bool {
    selects(selector, TABLE)
}

/// Whether it selects an attribute that all the changes of one table share.
pub fn is_fixed_for_table(selector: &Selector) -> bool {
    [TABLE, SCHEMA, DATABASE]
        .into_iter()
        .any(|attribute| selects(selector, attribute))
}
