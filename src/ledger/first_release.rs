//! FROZEN: the text in which the first release stores definitions and imports.
//!
//! That release compares these strings byte for byte, and it may run beside this one or be rolled
//! back to. They look like English, but they are an encoding: never reword them, and never make a
//! message from them. The triggers in `migrations/0002_current_file.sql` know them too.

use super::meaning::{Meaning, Part, PartKind, Term};

/// In front of a part that the file no longer has.
pub const RETIRED: &str = "retired: ";

/// After a meaning, while the first release is shut out. It reads that as a change, so it refuses to
/// start, and its `accept change` has something to accept.
pub const SHUT_OUT: &str = "; closed to this release by a later one";

fn prefix(kind: PartKind) -> &'static str {
    match kind {
        PartKind::TopicIdentity => "the identity of events in ",
        PartKind::SourceIdentity => "the identity of events from ",
        PartKind::KeyAndRank => "the key and rank of ",
        PartKind::BusinessKey => "the business key of ",
        // It knows no such part, but every row needs a text.
        PartKind::Order => "the order of events from ",
    }
}

/// For `definition.part`.
pub fn encode_part(part: &Part) -> String {
    format!("{}{}", prefix(part.kind), part.name)
}

/// Also returns whether the part is retired.
pub fn decode_part(text: &str) -> Option<(Part, bool)> {
    let retired = text.strip_prefix(RETIRED);
    let text = retired.unwrap_or(text);
    PartKind::ALL.into_iter().find_map(|kind| {
        let name = text.strip_prefix(prefix(kind))?.to_owned();
        Some((Part { kind, name }, retired.is_some()))
    })
}

/// For `definition.meaning`. There is no way back, since a selector can hold any of the separators.
pub fn encode_meaning(meaning: &Meaning) -> String {
    match meaning {
        Meaning::Identity { scope, id, tenant } => {
            let id = if id.is_empty() {
                "position".to_owned()
            } else {
                id.join(" + ")
            };
            format!("scope {scope}, id {id}{}", optional(", tenant ", tenant))
        }
        Meaning::KeyAndRank {
            key,
            table,
            rank,
            in_ledger,
            guard,
        } => format!(
            "key [{}]{}, rank [{}]{}{}",
            encode_terms(key),
            optional(" in ", table),
            encode_terms(rank),
            if *in_ledger { " in the ledger" } else { "" },
            optional(" as ", guard),
        ),
        Meaning::BusinessKey(terms) => encode_terms(terms),
        Meaning::Order { .. } => serde_json::json!(meaning).to_string(),
    }
}

/// For `Term::from`, of a field such as `event.time` that stands for what the sources select.
pub fn encode_origin(field: String, selected: &[String]) -> String {
    selected
        .iter()
        .fold(field, |text, selector| format!("{text} from {selector}"))
}

fn encode_terms(terms: &[Term]) -> String {
    let encode = |term: &Term| format!("{} {}", term.family, term.from);
    terms.iter().map(encode).collect::<Vec<_>>().join(", ")
}

fn optional(prefix: &str, value: &Option<String>) -> String {
    value
        .as_ref()
        .map(|value| format!("{prefix}{value}"))
        .unwrap_or_default()
}

/// For `decision.what`.
pub fn encode_import(imported: usize, read: usize, of_event_ids: bool, query: &str) -> String {
    let unit = if of_event_ids { "event ids" } else { "rows" };
    format!("imported {imported} of {read} {unit} of {query}")
}

/// How many event ids were read, if this decision was an import of event ids.
pub fn decode_event_ids_read(what: &str) -> Option<u64> {
    let (_imported, rest) = what.strip_prefix("imported ")?.split_once(" of ")?;
    let (read, _query) = rest.split_once(" event ids of ")?;
    read.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(family: &str, from: &str) -> Term {
        Term {
            family: family.into(),
            from: from.into(),
        }
    }

    #[test]
    fn parts_are_spelt_as_the_first_release_spells_them() {
        let texts = [
            "the identity of events in a",
            "the identity of events from a",
            "the key and rank of a",
            "the business key of a",
        ];
        for (kind, text) in PartKind::ALL.into_iter().zip(texts) {
            let name = "a".to_owned();
            let part = Part { kind, name };
            assert_eq!(encode_part(&part), text);
            assert_eq!(decode_part(text), Some((part.clone(), false)));
            assert_eq!(decode_part(&format!("retired: {text}")), Some((part, true)));
        }
        assert_eq!(decode_part("the colour of a"), None);
    }

    #[test]
    fn meanings_keep_both_their_stored_forms() {
        let cases = [
            (
                r#"{"identity":{"scope":"main","id":[],"tenant":null}}"#,
                "scope main, id position",
            ),
            (
                r#"{"identity":{"scope":"main","id":["$.a","$.b"],"tenant":"$.t"}}"#,
                "scope main, id $.a + $.b, tenant $.t",
            ),
            (
                r#"{"key_and_rank":{"key":[{"family":"number","from":"$.k"}],"table":"public.t","rank":[],"in_ledger":false,"guard":null}}"#,
                "key [number $.k] in public.t, rank []",
            ),
            (
                r#"{"key_and_rank":{"key":[{"family":"text","from":"$.k"}],"table":null,"rank":[{"family":"number","from":"$.v"}],"in_ledger":true,"guard":"g"}}"#,
                "key [text $.k], rank [number $.v] in the ledger as g",
            ),
        ];
        for (json, text) in cases {
            let meaning: Meaning = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&meaning).unwrap(), json);
            assert_eq!(encode_meaning(&meaning), text);
        }
        let tenant = encode_origin("event.tenant".into(), &["$.t".into(), "$.u".into()]);
        let business_key = Meaning::BusinessKey(vec![term("number", "$.a"), term("text", &tenant)]);
        assert_eq!(
            encode_meaning(&business_key),
            "number $.a, text event.tenant from $.t from $.u"
        );
    }

    #[test]
    fn only_an_import_of_event_ids_is_read_as_one() {
        let of_ids = encode_import(2, 3, true, "SELECT 1");
        assert_eq!(of_ids, "imported 2 of 3 event ids of SELECT 1");
        assert_eq!(decode_event_ids_read(&of_ids), Some(3));

        let of_rows = encode_import(2, 3, false, "SELECT ' event ids of '");
        assert_eq!(of_rows, "imported 2 of 3 rows of SELECT ' event ids of '");
        assert_eq!(decode_event_ids_read(&of_rows), None);
        assert_eq!(decode_event_ids_read("moved a/0 from offset 2 to 1"), None);
    }
}
