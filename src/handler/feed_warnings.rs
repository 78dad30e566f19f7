//! Says what the records of a change feed cannot show, and how to have them show it.

use std::collections::BTreeSet;

use super::Plan;
use super::plan::{HandlerPlan, Work};
use crate::config::{EventPart, Format, Handler, Pipeline, Problem, Selector};
use crate::wire::{BlindSpot, Change, lacks_placeholder};

const LOG_WHOLE_ROWS: &str =
    "set REPLICA IDENTITY FULL on the source table, and here `debezium: { replica_identity: full }`";
const MAX_NAMED: usize = 8;

fn named(columns: BTreeSet<String>) -> String {
    let more = columns.len().saturating_sub(MAX_NAMED);
    let list = columns.into_iter().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{list} and {more} more") } else { list }
}

/// Columns whose untouched values come as null.
pub fn unsent_arrays(pipeline: &Pipeline, plan: &Plan) -> Vec<Problem> {
    let may_omit = |&source: &usize| {
        let source = &pipeline.sources[source];
        source.format == Format::Debezium && !source.debezium.has_whole_rows
    };
    let warning = |(handler, planned): (&Handler, &HandlerPlan)| {
        let columns = columns_without_placeholder(handler, planned);
        let effect = match handler.action.mode().is_some() || matches!(planned.work, Work::Mirror(_)) {
            true => {
                "an update keeps a large value even where the source has set it to NULL, and a changed key loses it"
            }
            false => "it cannot tell that from NULL",
        };
        (!columns.is_empty() && handler.sources.iter().any(may_omit)).then(|| {
            let (name, columns) = (&handler.name, named(columns));
            let cause = format!("Debezium sends null for a large value of {columns} that an update did not touch, so in `{name}` {effect}");
            Problem::new(handler.line, cause, LOG_WHOLE_ROWS)
        })
    };
    pipeline.handlers.iter().zip(&plan.handlers).filter_map(warning).collect()
}

fn columns_without_placeholder(handler: &Handler, planned: &HandlerPlan) -> BTreeSet<String> {
    if let Work::Mirror(mirror) = &planned.work {
        let columns = mirror.tables.values().flat_map(|table| table.columns.iter().map(move |column| (table, column)));
        let lacking = columns.filter(|(_, column)| !column.is_generated && lacks_placeholder(&column.of_type));
        return lacking.map(|(table, column)| format!("{}.{}", table.name, column.name)).collect();
    }
    let values = handler.values.iter().zip(&planned.types);
    let lacking = values.filter(|(value, of_type)| {
        matches!(value.field.selector(), Some(Selector::Body(_))) && of_type.as_ref().is_some_and(lacks_placeholder)
    });
    lacking.map(|(value, _)| value.name.clone()).collect()
}

/// What one of the changes of `topic` shows about them all.
pub fn of_change(pipeline: &Pipeline, source: usize, topic: &str, change: &Change) -> Vec<Problem> {
    let own = &pipeline.sources[source];
    let blind_spot = change.blind_spot.map(|spot| match spot {
        BlindSpot::Repeats => Problem::new(
            own.line,
            format!("the changes in {topic} have no position that is known, so those that the connector sends again after a restart apply again"),
            "if they are flattened, add the position with `add.fields`, or with `add.headers` where tombstones delete; otherwise give the source an `event.id`",
        ),
        BlindSpot::EqualRows => Problem::new(
            own.line,
            format!("the table of {topic} has no key, so equal rows from one COPY are taken for one row that was sent again"),
            "give the table a primary key, or set the connector's provide.transaction.metadata=true",
        ),
    });
    let mut warnings: Vec<Problem> = blind_spot.into_iter().collect();
    if !change.may_lack_before || change.key_columns.is_empty() {
        return warnings;
    }
    let outside_key = |selectors: &mut dyn Iterator<Item = &Selector>| -> BTreeSet<String> {
        let columns = selectors.filter_map(|selector| own.event.column(selector));
        columns.filter(|column| !change.is_in_key(column)).map(String::from).collect()
    };
    let mut warn = |line, who: &str, columns: BTreeSet<String>, fix: &str| {
        if !columns.is_empty() {
            let cause = format!(
                "{who} {}, which a delete in {topic} holds made up unless the source logs whole rows",
                named(columns)
            );
            warnings.push(Problem::new(line, cause, format!("{fix}{LOG_WHOLE_ROWS}")));
        }
    };
    let identity = own.event.id.iter().chain(own.event.part(EventPart::Tenant));
    warn(own.line, "an event's identity has", outside_key(&mut identity.filter_map(|field| field.selector())), "");
    let takes_deletes =
        |handler: &&Handler| handler.types.is_empty() || handler.types.iter().any(|kind| kind == "delete");
    for handler in pipeline.handlers.iter().filter(|handler| handler.sources.contains(&source)).filter(takes_deletes) {
        let (line, name) = (handler.line, &handler.name);
        let selector = |&value: &usize| handler.values[value].field.selector();
        if handler.delete_when.is_none() {
            let conditions = handler.when.iter().flat_map(|when| when.selectors()).map(|(selector, _)| selector);
            let values = handler.values.iter().filter_map(|value| value.field.selector());
            let columns = outside_key(&mut values.chain(conditions));
            warn(line, &format!("`{name}` reads"), columns, "leave deletes out with `types`, or ");
        } else if super::doubts::witnesses(handler, change).is_none() {
            let columns = outside_key(&mut handler.key.values.iter().filter_map(selector));
            warn(line, &format!("`{name}` finds its rows by"), columns, "store the source's key too, or ");
        }
    }
    warnings
}
