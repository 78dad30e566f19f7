//! Tells whether two pipeline files do the same with an event.

use serde_json::{Map, Value};

use super::Pipeline;
use super::yaml::{Content, Node};
use crate::model::key::Key;

/// The rest of a file says where things are and how fast to go, in which replicas may differ.
const DECIDING_KEYS: [&str; 4] = ["sources", "handlers", "conflicts", "retention"];
/// Of a source. These hold its secrets and its folders.
const LOCAL_KEYS: [&str; 2] = ["webhook", "files"];

/// Ignores comments, layout and the order of keys. It takes variables as they are written, since
/// one may hold a secret or a replica's own name, and adds the names that they expand to.
pub fn of(tree: &Node, pipeline: &Pipeline) -> i64 {
    let mut file = as_json(tree);
    if let Some(Value::Array(sources)) = file.get_mut("sources") {
        for source in sources.iter_mut().filter_map(Value::as_object_mut) {
            source.retain(|key, _| !LOCAL_KEYS.contains(&key.as_str()));
        }
    }
    let written = DECIDING_KEYS.map(|key| file.get(key).unwrap_or(&Value::Null).to_string());
    let mut parts: Vec<&str> = written.iter().map(String::as_str).collect();
    parts.extend(pipeline.topics());
    parts.extend(pipeline.sources.iter().map(|source| &*source.name));
    parts.extend(pipeline.handlers.iter().map(|handler| &*handler.name));
    parts.extend(pipeline.destinations.iter().map(|each| &*each.name));
    let parts: Vec<&[u8]> = parts.into_iter().map(str::as_bytes).collect();
    Key::digest("pipeline file", &parts).short()
}

fn as_json(node: &Node) -> Value {
    match &node.content {
        Content::Null => Value::Null,
        Content::Scalar { text, .. } => text.as_str().into(),
        Content::List(items) => items.iter().map(as_json).collect(),
        Content::Map(members) => {
            let mut map: Map<_, _> = members
                .iter()
                .map(|member| (member.key.clone(), as_json(&member.value)))
                .collect();
            map.sort_keys();
            map.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "name: a
database: { url: 'postgres://one/db' }
sources: [{ name: in, webhook: { path: /in, verify: none }, event: { id: $.id } }]
handlers: [{ name: '${NAME:-keep}', values: { key: $.key }, key: [key], upsert: state }]";

    fn digest(text: &str, name: Option<&str>) -> i64 {
        let pipeline = Pipeline::parse("a.yaml", text, &|_| name.map(str::to_owned));
        pipeline
            .unwrap_or_else(|problems| panic!("{problems}"))
            .digest
    }

    #[test]
    fn changes_only_with_what_the_file_does() {
        for (from, to, is_same) in [
            ("postgres://one", "postgres://two", true),
            ("path: /in", "path: /other", true),
            (
                "name: a\n",
                "name: a # a comment\nlanes: 3\nbatch: { max_events: 5 }\n",
                true,
            ),
            (
                "key: [key], upsert: state",
                "upsert: 'state', key: [key]",
                true,
            ),
            ("upsert: state", "upsert: other", false),
            ("key: $.key", "key: $.other", false),
            ("id: $.id", "id: $.other", false),
        ] {
            assert_eq!(
                digest(&FILE.replace(from, to), None) == digest(FILE, None),
                is_same,
                "{to}"
            );
        }
        assert_ne!(digest(FILE, Some("other")), digest(FILE, None));
    }
}
