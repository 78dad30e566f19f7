//! Which of an event's values a failure is about.

use super::list::Listed;
use crate::admin::{Error, Ledger};
use crate::config::{Action, EventPart, Field, Handler, Segment, Selector, Source};
use crate::pg::{Db, catalog};

/// Empty if that cannot be told, as for a constraint on a column that SQL computes.
pub async fn selectors(ledger: &Ledger, failure: &Listed) -> Result<Vec<Selector>, Error> {
    let Ledger { pipeline, store } = ledger;
    let Some(subject) = &failure.subject else {
        return Ok(Vec::new());
    };
    let handler = pipeline
        .handlers
        .iter()
        .find(|own| Some(&own.name) == failure.handler.as_ref());
    let source = pipeline
        .sources
        .iter()
        .find(|own| own.name == failure.source);

    let mut names = vec![subject.clone()];
    if failure.sqlstate.is_some() {
        let read = async |db: Db<'_>| catalog::columns_of_constraint(db, subject).await;
        names.extend(store.transact(read).await?);
    }
    let mut found: Vec<Selector> = Vec::new();
    if let Some(handler) = handler {
        found.extend(names.iter().filter_map(|name| of_value(handler, name)));
    }
    // A condition's failure is about its selector, and an envelope's about its part.
    if found.is_empty() && subject.contains('.') {
        found.extend(Selector::parse(subject));
    }
    let resolve = |selector| match (selector, source) {
        (Selector::Event(part), Some(source)) => of_part(source, part),
        (selector, _) => vec![selector],
    };
    Ok(found.into_iter().flat_map(resolve).collect())
}

fn of_value(handler: &Handler, name: &str) -> Option<Selector> {
    let mut values = handler.all_columns.overrides.iter().chain(&handler.values);
    match values.find(|value| value.name == name) {
        Some(value) => Some(handler.in_body(value.field.selector()?)),
        None => matches!(handler.action, Action::Mirror(_))
            .then(|| Selector::Body(vec![Segment::Member(name.to_owned())])),
    }
}

fn of_part(source: &Source, part: EventPart) -> Vec<Selector> {
    let event = &source.event;
    let fields: Vec<&Field> = match part {
        EventPart::Id => event.id.iter().collect(),
        EventPart::Entity => event.entity.iter().collect(),
        _ => event.part(part).into_iter().collect(),
    };
    fields
        .into_iter()
        .filter_map(Field::selector)
        .cloned()
        .collect()
}
