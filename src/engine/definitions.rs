//! What the ledger's keys and ranks mean. Were that to change unnoticed, every earlier event would
//! look new, so a change is refused until a person accepts it.

use std::collections::BTreeMap;

use crate::config::{EventPart, Field, Handler, Names, Pipeline, Problem, Selector, Source};
use crate::ledger::definitions::RETIRED;
use crate::model::key::Key;
use crate::plan::Plan;

/// Meanings by the part of the file that they define.
pub type Stored = BTreeMap<String, String>;

pub struct Definition {
    pub part: String,
    pub meaning: String,
    line: usize,
    /// For a part whose state is kept under its handler's or its source's name, what every such part starts with.
    renamed_from: Option<&'static str>,
}

fn identity(source: &Source) -> String {
    let id: Vec<String> = source.event.id.iter().map(Field::to_string).collect();
    let tenant = source
        .event
        .part(EventPart::Tenant)
        .map(|tenant| format!(", tenant {tenant}"))
        .unwrap_or_default();
    format!(
        "scope {}, id {}{tenant}",
        source.event.scope,
        if id.is_empty() {
            "position".into()
        } else {
            id.join(" + ")
        }
    )
}

/// Follows `event.time` and its like to what the handler's sources select.
fn selected(pipeline: &Pipeline, handler: &Handler, value: usize) -> String {
    let field = &handler.values[value].field;
    if let Some(sql) = field.sql() {
        return sql.render(|input| selected(pipeline, handler, input));
    }
    let Some(&Selector::Event(part)) = field.selector() else {
        return field.to_string();
    };
    let mut fields: Vec<String> = handler
        .sources
        .iter()
        .filter_map(|&source| pipeline.sources[source].event.part(part))
        .map(Field::to_string)
        .collect();
    fields.sort();
    fields.dedup();
    fields.iter().fold(field.to_string(), |text, field| {
        format!("{text} from {field}")
    })
}

pub fn of(pipeline: &Pipeline, plan: &Plan) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for source in &pipeline.sources {
        let of_topic = |topic: &String| Definition {
            part: format!("the identity of events in {topic}"),
            meaning: identity(source),
            line: source.line,
            renamed_from: None,
        };
        definitions.extend(source.topics.iter().map(of_topic));
        if source.topics.is_empty() {
            // Its name is its scope unless it has another, so renaming it may reopen every duplicate.
            let prefix = "the identity of events from";
            let part = format!("{prefix} {}", source.name);
            definitions.push(Definition {
                part,
                meaning: identity(source),
                line: source.line,
                renamed_from: Some(prefix),
            });
        }
    }
    for (index, handler) in pipeline.handlers.iter().enumerate() {
        let meaning = plan.meaning(index, |value| selected(pipeline, handler, value));
        let mut define =
            |prefix: &'static str, names: &Names, meaning: String, is_kept_by_name: bool| {
                if !names.values.is_empty() {
                    let part = format!("{prefix} {}", handler.name);
                    definitions.push(Definition {
                        part,
                        meaning,
                        line: names.line,
                        renamed_from: is_kept_by_name.then_some(prefix),
                    });
                }
            };
        let shared = handler
            .guard
            .as_ref()
            .map(|name| format!(" as {name}"))
            .unwrap_or_default();
        define(
            "the key and rank of",
            &handler.key,
            meaning.key_and_rank + &shared,
            meaning.has_own_guard && handler.guard.is_none(),
        );
        define(
            "the business key of",
            &handler.once_per,
            meaning.business_key,
            true,
        );
    }
    definitions
}

/// Each change to what is stored. A handler that is gone while another appears, or comes back, may
/// have been renamed.
pub fn changes(definitions: &[Definition], stored: &Stored) -> Vec<Problem> {
    let is_gone = |part: &&String| {
        definitions
            .iter()
            .all(|definition| definition.part != **part)
    };
    let change = |Definition {
                      part,
                      meaning,
                      line,
                      renamed_from,
                  }: &Definition| {
        let cause = match stored
            .get(part)
            .or_else(|| stored.get(&format!("{RETIRED}{part}")))
        {
            Some(was) if was != meaning => {
                format!("{part} has changed from ({was}) to ({meaning})")
            }
            _ if stored.contains_key(part) => return None,
            _ => {
                let prefix = (*renamed_from)?;
                let gone = stored
                    .keys()
                    .filter(is_gone)
                    .find(|old| old.starts_with(prefix))?;
                format!("{part} is new and {gone} is gone")
            }
        };
        let fix = "put it back, or run `counterfoil accept FILE change`: what the ledger holds will then not stop earlier events";
        Some(Problem::new(*line, cause, fix))
    };
    definitions.iter().filter_map(change).collect()
}

/// Changes whenever the same record could get another receipt, or none.
pub fn filters(pipeline: &Pipeline) -> i64 {
    let of_handler = |handler: &Handler| {
        let sources: Vec<&str> = handler
            .sources
            .iter()
            .map(|&source| pipeline.sources[source].name.as_str())
            .collect();
        let takes_tombstones = matches!(
            handler.delete_when,
            Some(crate::config::DeleteWhen::Tombstone)
        );
        serde_json::json!([
            handler.types,
            sources,
            handler.when.as_ref().map(ToString::to_string),
            takes_tombstones
        ])
        .to_string()
    };
    let of_source = |source: &Source| {
        format!(
            "{} {}",
            identity(source),
            source
                .event
                .part(EventPart::Type)
                .map(Field::to_string)
                .unwrap_or_default()
        )
    };
    let mut parts: Vec<String> = pipeline
        .handlers
        .iter()
        .map(of_handler)
        .chain(pipeline.sources.iter().map(of_source))
        .collect();
    parts.sort();
    parts.dedup();
    Key::digest(
        "filters",
        &parts.iter().map(String::as_bytes).collect::<Vec<_>>(),
    )
    .short()
}
