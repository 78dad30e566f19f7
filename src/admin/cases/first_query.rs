//! Writes the query of a first case, for one handler's table.

use crate::config::{Handler, Selector};
use crate::engine::RehearsedStep;
use crate::model::pause::Pause;
use crate::pg::{Db, catalog};

/// It keeps to the keys of the steps, since the table may have other rows. `None` if no step has one.
pub async fn of(
    db: Db<'_>,
    handler: &Handler,
    steps: &[RehearsedStep],
) -> Result<Option<String>, Pause> {
    db.begin_probing().await?;
    let table = match handler.action.table() {
        Some(name) => catalog::table(db, name).await?,
        None => None,
    };
    let name_of = |&value: &usize| &*handler.values[value].name;
    let key: Vec<&str> = handler.key.values.iter().map(name_of).collect();
    let mut tuples = Vec::new();
    for values in keys(handler, &key, steps) {
        tuples.push(tuple(&quoted(db, "quote_literal", values).await?));
    }
    let Some(table) = table.filter(|_| !key.is_empty() && !tuples.is_empty()) else {
        return Ok(None);
    };
    let columns = quoted(db, "quote_ident", columns(handler, &key)).await?;
    Ok(Some(format!(
        "SELECT {} FROM {} WHERE {} IN ({})",
        columns.join(", "),
        table.name,
        tuple(&columns[..key.len()]),
        tuples.join(", ")
    )))
}

/// The values of `key` in each of the handler's rows, each once.
fn keys<'a>(handler: &Handler, key: &[&str], steps: &'a [RehearsedStep]) -> Vec<Vec<&'a str>> {
    let mut keys = Vec::new();
    let own = steps.iter().filter(|step| step.handler == handler.name);
    for row in own.flat_map(|step| &step.rows) {
        let values: Option<Vec<&str>> = key.iter().map(|name| row.get(*name)?.as_str()).collect();
        keys.extend(values.filter(|values| !keys.contains(values)));
    }
    keys
}

/// The key, and then what comes from the body. A record's timestamp is another on every run.
fn columns<'a>(handler: &'a Handler, key: &[&'a str]) -> Vec<&'a str> {
    let is_of_body =
        |selector: &Selector| matches!(selector, Selector::Body(_) | Selector::Item(_));
    let others = handler
        .columns()
        .filter(|(_, value)| value.field.selector().is_some_and(is_of_body))
        .map(|(_, value)| &*value.name)
        .filter(|name| !key.contains(name));
    key.iter().copied().chain(others).collect()
}

/// Postgres's own `function` adds no quote or escape that is not needed.
async fn quoted(db: Db<'_>, function: &str, texts: Vec<&str>) -> Result<Vec<String>, Pause> {
    let sql = format!("SELECT ARRAY(SELECT {function}(unnest($1)))");
    Ok(db.query_one(&sql, &[&texts]).await?.try_get(0)?)
}

fn tuple(parts: &[String]) -> String {
    match parts {
        [only] => only.clone(),
        _ => format!("({})", parts.join(", ")),
    }
}
