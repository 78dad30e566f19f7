//! Says what the records of a change feed cannot show, and how to have them show it.

use std::collections::BTreeSet;

use super::doubts::witnesses;
use super::{HandlerPlan, Plan, Work};
use crate::config::{
    Condition, EventPart, Field, Handler, OriginPart, Pipeline, Problem, Selector,
};
use crate::decode::change::{BlindSpot, Change};
use crate::decode::event::{Event, Holds};
use crate::decode::feed::advice::{self, LOG_WHOLE_ROWS};
use crate::decode::feed::{self, lacks_placeholder};

const MAX_NAMED: usize = 8;

fn named(columns: BTreeSet<String>) -> String {
    let more = columns.len().saturating_sub(MAX_NAMED);
    let list = columns
        .into_iter()
        .take(MAX_NAMED)
        .collect::<Vec<_>>()
        .join(", ");
    if more > 0 {
        format!("{list} and {more} more")
    } else {
        list
    }
}

/// Columns whose untouched values come as null.
pub fn unsent_arrays(pipeline: &Pipeline, plan: &Plan) -> Vec<Problem> {
    let may_omit = |&source: &usize| feed::may_omit_values(&pipeline.sources[source]);
    let warning = |(handler, planned): (&Handler, &HandlerPlan)| {
        let columns = columns_without_placeholder(handler, planned);
        let writes_rows =
            handler.action.mode().is_some() || matches!(planned.work, Work::Mirror(_));
        let effect = if writes_rows {
            "an update keeps a large value even where the source has set it to NULL, and a changed key loses it"
        } else {
            "it cannot tell that from NULL"
        };
        (!columns.is_empty() && handler.sources.iter().any(may_omit)).then(|| {
            let name = &handler.name;
            let cause = format!(
                "{}, so in `{name}` {effect}",
                advice::sent_as_null(&named(columns))
            );
            Problem::new(handler.line, cause, LOG_WHOLE_ROWS)
        })
    };
    pipeline
        .handlers
        .iter()
        .zip(&plan.handlers)
        .filter_map(warning)
        .collect()
}

fn columns_without_placeholder(handler: &Handler, planned: &HandlerPlan) -> BTreeSet<String> {
    if let Work::Mirror(mirror) = &planned.work {
        let columns = mirror
            .tables
            .values()
            .flat_map(|table| table.columns.iter().map(move |column| (table, column)));
        let lacking = columns
            .filter(|(_, column)| !column.is_generated && lacks_placeholder(&column.of_type));
        return lacking
            .map(|(table, column)| format!("{}.{}", table.name, column.name))
            .collect();
    }
    let values = handler.values.iter().zip(&planned.types);
    let lacking = values.filter(|(value, of_type)| {
        matches!(value.field.selector(), Some(Selector::Body(_)))
            && of_type.as_ref().is_some_and(lacks_placeholder)
    });
    lacking.map(|(value, _)| value.name.clone()).collect()
}

/// What one change shows about all those of its topic.
pub fn of_change(pipeline: &Pipeline, event: &Event) -> Vec<Problem> {
    let Some(change) = event.change() else {
        return Vec::new();
    };
    let line = pipeline.sources[event.record.source].line;
    let topic = &event.record.origin.stream.topic;
    let blind_spot = change.blind_spot.map(|spot| match spot {
        BlindSpot::Repeats => Problem::new(
            line,
            format!("the changes in {topic} have no known position, so those that a restart sends again apply again"),
            advice::ADD_POSITIONS,
        ),
        BlindSpot::EqualRows => Problem::new(
            line,
            format!("the table of {topic} has no key, so equal rows from one COPY are taken for repeats of one"),
            advice::TELL_ROWS_APART,
        ),
    });
    let mut warnings: Vec<Problem> = blind_spot.into_iter().collect();
    if change.may_lack_before && !change.key_columns.is_empty() {
        warnings.extend(made_up_values(pipeline, event, change));
    }
    warnings
}

/// What reads the made-up values of a delete, and cannot do without them.
fn made_up_values(pipeline: &Pipeline, event: &Event, change: &Change) -> Vec<Problem> {
    let source = &pipeline.sources[event.record.source];
    let warning = |line, reader: &str, selectors: Vec<&Selector>, fix: &str| {
        let columns = selectors
            .into_iter()
            .filter_map(|selector| source.event.column(selector));
        let columns: BTreeSet<String> = columns
            .filter(|column| !change.is_in_key(column))
            .map(String::from)
            .collect();
        let topic = &event.record.origin.stream.topic;
        (!columns.is_empty()).then(|| {
            let cause = format!(
                "{reader} {}, which a delete in {topic} may hold made up",
                named(columns)
            );
            Problem::new(line, cause, format!("{fix}, or {LOG_WHOLE_ROWS}"))
        })
    };
    let of_handler = |handler: &Handler| {
        let name = &handler.name;
        if handler.delete_when.is_none() {
            let values = handler
                .values
                .iter()
                .filter_map(|value| value.field.selector());
            let tested = handler
                .when
                .iter()
                .flat_map(Condition::selectors)
                .map(|(selector, _)| selector);
            let fix = "leave deletes out with `types`";
            return warning(
                handler.line,
                &format!("`{name}` reads"),
                values.chain(tested).collect(),
                fix,
            );
        }
        if witnesses(handler, change).is_some() {
            return None;
        }
        let key = handler
            .key
            .values
            .iter()
            .filter_map(|&value| handler.values[value].field.selector());
        warning(
            handler.line,
            &format!("`{name}` finds its rows by"),
            key.collect(),
            "store the source's key too",
        )
    };
    let identity = source
        .event
        .id
        .iter()
        .chain(source.event.part(EventPart::Tenant))
        .filter_map(Field::selector);
    let of_identity = warning(
        source.line,
        "an event's identity has",
        identity.collect(),
        "select from the key alone",
    );
    let handlers = pipeline
        .handlers
        .iter()
        .filter(|handler| may_take_deletes(handler, event));
    handlers.filter_map(of_handler).chain(of_identity).collect()
}

/// Whether it may want a delete from the table that the event is from.
fn may_take_deletes(handler: &Handler, event: &Event) -> bool {
    let varies_within_table = |selector: &Selector| {
        !feed::is_fixed_for_table(selector) && *selector != Selector::Origin(OriginPart::Topic)
    };
    handler.sources.contains(&event.record.source)
        && (handler.types.is_empty() || handler.types.iter().any(|kind| kind == "delete"))
        && handler
            .when
            .iter()
            .all(|when| event.satisfies(when, &varies_within_table) != Ok(Holds::No))
}
