//! What a file's identities, keys and ranks mean, and how that differs from the ledger. Were it to
//! change unnoticed, every earlier event would look new, so a change is refused until a person
//! accepts it.

use crate::config::{
    DeleteWhen, EventPart, Field, Handler, Pipeline, Problem, SCHEMA_NAME, Selector, Source,
};
use crate::ledger::definitions::{Definitions, StoredMeaning};
use crate::ledger::first_release;
use crate::ledger::meaning::{Meaning, Part, PartKind, Term};
use crate::model::key::Key;
use crate::plan::Plan;

const FIX: &str = "put it back, or run `counterfoil accept FILE change`: what the ledger holds will then not stop earlier events";
const ORDER_FIX: &str = "put it back, or run `counterfoil accept FILE change`: held events are then tried as they came, under the new order";

pub struct Definition {
    pub part: Part,
    pub meaning: Meaning,
    line: usize,
    /// Whether its keys are made from its name, so that renaming it would lose them.
    depends_on_name: bool,
}

/// A part of the file that does not mean what the ledger has stored.
pub struct Change {
    pub part: Part,
    pub problem: Problem,
}

pub fn of(pipeline: &Pipeline, plan: &Plan) -> Vec<Definition> {
    let of_sources = pipeline.sources.iter().flat_map(of_source);
    let of_handlers =
        (0..pipeline.handlers.len()).flat_map(|index| of_handler(pipeline, plan, index));
    let orders = pipeline.sources.iter().filter_map(order);
    of_sources.chain(orders).chain(of_handlers).collect()
}

fn order(source: &Source) -> Option<Definition> {
    let number = source
        .event
        .part(EventPart::Sequence)
        .filter(|_| source.is_numbered());
    source.is_ordered().then(|| Definition {
        part: Part {
            kind: PartKind::Order,
            name: source.name.clone(),
        },
        meaning: Meaning::Order {
            scope: source.event.scope.clone(),
            tenant: source.event.part(EventPart::Tenant).map(Field::to_string),
            entity: source.event.entity.iter().map(Field::to_string).collect(),
            sequence: number.map(|field| (field.to_string(), source.sequence.first)),
        },
        line: source.line,
        depends_on_name: false,
    })
}

/// The sources that the ledger has in order, and this file has not. It would let events pass the held ones.
pub fn dropped_orders(pipeline: &Pipeline, stored: &Definitions) -> Vec<Change> {
    let dropped = |(part, was): (&Part, &StoredMeaning)| {
        let StoredMeaning::Data(Meaning::Order { scope, .. }) = was else {
            return None;
        };
        // A source that is renamed keeps its scope, or that is a change of its own.
        let is_heir = |source: &&Source| source.name == part.name || source.event.scope == *scope;
        let heir = pipeline
            .sources
            .iter()
            .filter(is_heir)
            .find(|source| !source.is_ordered())?;
        let cause = format!(
            "{} has changed from ({}) to (any)",
            describe_part(part),
            describe_stored(was)
        );
        Some(Change {
            part: part.clone(),
            problem: Problem::new(heir.line, cause, ORDER_FIX),
        })
    };
    stored.active.iter().filter_map(dropped).collect()
}

fn of_source(source: &Source) -> Vec<Definition> {
    let define = |kind, name: &String| Definition {
        part: Part {
            kind,
            name: name.clone(),
        },
        meaning: identity(source),
        line: source.line,
        // A source's name is its scope unless it has another, so a new name may reopen every duplicate.
        depends_on_name: kind == PartKind::SourceIdentity,
    };
    if source.topics.is_empty() {
        return vec![define(PartKind::SourceIdentity, &source.name)];
    }
    let of_topic = |topic| define(PartKind::TopicIdentity, topic);
    source.topics.iter().map(of_topic).collect()
}

fn identity(source: &Source) -> Meaning {
    let split = source.split.clone().map(Selector::Body);
    let within = split.map(|list| format!("in each of {list}"));
    Meaning::Identity {
        scope: source.event.scope.clone(),
        id: source
            .event
            .id
            .iter()
            .map(Field::to_string)
            .chain(within)
            .collect(),
        tenant: source.event.part(EventPart::Tenant).map(Field::to_string),
    }
}

fn of_handler(pipeline: &Pipeline, plan: &Plan, index: usize) -> Vec<Definition> {
    let handler = &pipeline.handlers[index];
    let planned = plan.meaning(index);
    let part = |kind| Part {
        kind,
        name: handler.name.clone(),
    };
    let terms = |operands: Vec<(String, usize)>| {
        let term = |(family, value)| Term {
            family,
            from: origin_of(pipeline, handler, value),
        };
        operands.into_iter().map(term).collect()
    };

    let mut definitions = Vec::new();
    if !handler.key.values.is_empty() {
        definitions.push(Definition {
            part: part(PartKind::KeyAndRank),
            meaning: Meaning::KeyAndRank {
                key: terms(planned.key),
                table: planned.table,
                rank: terms(planned.rank),
                in_ledger: planned.has_own_guard,
                guard: handler.guard.clone(),
            },
            line: handler.key.line,
            depends_on_name: planned.has_own_guard && handler.guard.is_none(),
        });
    }
    if !handler.once_per.values.is_empty() {
        definitions.push(Definition {
            part: part(PartKind::BusinessKey),
            meaning: Meaning::BusinessKey(terms(planned.once_per)),
            line: handler.once_per.line,
            depends_on_name: true,
        });
    }
    definitions
}

/// Where a handler's value comes from. Follows `event.time` and its like to what the sources select.
fn origin_of(pipeline: &Pipeline, handler: &Handler, value: usize) -> String {
    let field = &handler.values[value].field;
    if let Some(sql) = field.sql() {
        return sql.render(|input| origin_of(pipeline, handler, input));
    }
    let Some(&Selector::Event(part)) = field.selector() else {
        return field.to_string();
    };
    let mut selected: Vec<String> = handler
        .sources
        .iter()
        .filter_map(|&source| pipeline.sources[source].event.part(part))
        .map(Field::to_string)
        .collect();
    selected.sort();
    selected.dedup();
    first_release::encode_origin(field.to_string(), &selected)
}

pub fn changes(definitions: &[Definition], stored: &Definitions) -> Vec<Change> {
    let change = |definition: &Definition| {
        let cause = changed_meaning(definition, stored)
            .or_else(|| possible_rename(definition, definitions, stored))?;
        let fix = if definition.part.kind == PartKind::Order {
            ORDER_FIX
        } else {
            FIX
        };
        Some(Change {
            part: definition.part.clone(),
            problem: Problem::new(definition.line, cause, fix),
        })
    };
    definitions.iter().filter_map(change).collect()
}

fn changed_meaning(definition: &Definition, stored: &Definitions) -> Option<String> {
    let Definition { part, meaning, .. } = definition;
    let was = stored.active.get(part).or(stored.retired.get(part))?;
    if was.is(meaning) {
        return None;
    }
    let was = describe_stored(was);
    Some(format!(
        "{} has changed from ({was}) to ({})",
        describe_part(part),
        describe_meaning(meaning)
    ))
}

/// A part that appears, or comes back, while another of its kind goes may be that one renamed.
fn possible_rename(new: &Definition, all: &[Definition], stored: &Definitions) -> Option<String> {
    if !new.depends_on_name || stored.active.contains_key(&new.part) {
        return None;
    }
    let is_in_file = |part: &Part| all.iter().any(|definition| definition.part == *part);
    let gone = stored
        .active
        .keys()
        .find(|old| old.kind == new.part.kind && !is_in_file(old))?;
    Some(format!(
        "{} is new and {} is gone",
        describe_part(&new.part),
        describe_part(gone)
    ))
}

// The words below are only shown, so they are free to change.

fn describe_part(Part { kind, name }: &Part) -> String {
    match kind {
        PartKind::TopicIdentity => format!("the identity of events in {name}"),
        PartKind::SourceIdentity => format!("the identity of events from {name}"),
        PartKind::KeyAndRank => format!("the key and rank of {name}"),
        PartKind::BusinessKey => format!("the business key of {name}"),
        PartKind::Order => format!("the order of events from {name}"),
    }
}

fn describe_stored(stored: &StoredMeaning) -> String {
    match stored {
        StoredMeaning::Data(meaning) => describe_meaning(meaning),
        StoredMeaning::Text(text) => text.clone(),
    }
}

fn describe_meaning(meaning: &Meaning) -> String {
    let list = |terms: &[Term]| {
        let describe = |Term { family, from }: &Term| format!("{family} {from}");
        terms.iter().map(describe).collect::<Vec<_>>().join(", ")
    };
    let mut words = Vec::new();
    match meaning {
        Meaning::Identity { scope, id, tenant } => {
            words.push(format!("scope {scope}"));
            if id.is_empty() {
                words.push(", id position".to_owned());
            } else {
                words.push(format!(", id {}", id.join(" + ")));
            }
            words.extend(tenant.iter().map(|tenant| format!(", tenant {tenant}")));
        }
        Meaning::KeyAndRank {
            key,
            table,
            rank,
            in_ledger,
            guard,
        } => {
            words.push(format!("key [{}]", list(key)));
            words.extend(table.iter().map(|table| format!(" in {table}")));
            words.push(format!(", rank [{}]", list(rank)));
            words.extend(in_ledger.then(|| " in the ledger".to_owned()));
            words.extend(guard.iter().map(|guard| format!(" as {guard}")));
        }
        Meaning::BusinessKey(terms) => words.push(list(terms)),
        Meaning::Order {
            scope,
            tenant,
            entity,
            sequence,
        } => {
            words.push(match sequence {
                Some((number, first)) => format!("sequence {number} from {first}"),
                None => "arrival".to_owned(),
            });
            words.push(format!(", entity {}", entity.join(" + ")));
            words.push(format!(", scope {scope}"));
            words.extend(tenant.iter().map(|tenant| format!(", tenant {tenant}")));
        }
    }
    words.concat()
}

/// A hash that changes whenever the same record could get another receipt, or none. It is stored
/// with the offsets, so what goes into it is frozen.
pub fn filters(pipeline: &Pipeline) -> i64 {
    filters_with(pipeline, &pipeline.handlers)
}

/// The same, were this the only handler.
pub fn filters_of(pipeline: &Pipeline, handler: &Handler) -> i64 {
    filters_with(pipeline, std::slice::from_ref(handler))
}

fn filters_with(pipeline: &Pipeline, handlers: &[Handler]) -> i64 {
    let of_handler = |handler: &Handler| {
        let sources: Vec<&str> = handler
            .sources
            .iter()
            .map(|&source| pipeline.sources[source].name.as_str())
            .collect();
        let condition = handler.when.as_ref().map(ToString::to_string);
        let takes_tombstones = matches!(handler.delete_when, Some(DeleteWhen::Tombstone));
        serde_json::json!([handler.types, sources, condition, takes_tombstones]).to_string()
    };
    let of_source = |source: &Source| {
        let identity = first_release::encode_meaning(&identity(source));
        // The first release had no such default, and the same file must keep its digest.
        let is_own =
            |field: &&Field| field.selector() != Some(&Selector::Header(SCHEMA_NAME.into()));
        let event_type = source.event.part(EventPart::Type).filter(is_own);
        let event_type = event_type.map(Field::to_string);
        format!("{identity} {}", event_type.unwrap_or_default())
    };
    let mut parts: Vec<String> = handlers.iter().map(of_handler).collect();
    parts.extend(pipeline.sources.iter().map(of_source));
    parts.sort();
    parts.dedup();
    let parts: Vec<&[u8]> = parts.iter().map(String::as_bytes).collect();
    Key::digest("filters", &parts).short()
}
