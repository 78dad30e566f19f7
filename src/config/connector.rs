//! The configuration of a connector of Kafka Connect, in any of the forms in which people keep it.

use std::collections::BTreeMap;
use std::path::Path;

use super::yaml::{self, Content, Node};
use super::{Problem, disk};

/// Its settings by their names. The file is a `.properties` file, the JSON of Connect's REST API,
/// or a `KafkaConnector` of Strimzi's.
pub fn read_connector(path: &Path) -> Result<BTreeMap<String, String>, Problem> {
    let text = disk::read_text(path)?;
    match path.extension().is_some_and(|end| end == "properties") {
        true => of_properties(&text),
        false => Ok(of_document(&yaml::parse(&text)?)),
    }
}

fn of_properties(text: &str) -> Result<BTreeMap<String, String>, Problem> {
    let mut settings = BTreeMap::new();
    let mut lines =
        java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    let read = lines.read_into(|name, value| _ = settings.insert(name, value));
    read.map(|()| settings).map_err(|error| {
        Problem::new(
            error.line_number().unwrap_or(1),
            "this is no line of a .properties file",
            "write NAME=VALUE, and double each backslash",
        )
    })
}

fn of_document(document: &Node) -> BTreeMap<String, String> {
    let connector = member(document, "spec").unwrap_or(document);
    let mut settings = BTreeMap::new();
    if let Content::Map(members) = &member(connector, "config").unwrap_or(connector).content {
        let texts = members
            .iter()
            .filter_map(|own| Some((own.key.clone(), text(&own.value)?)));
        settings.extend(texts);
    }
    let named = member(document, "metadata").unwrap_or(document);
    for (name, node) in [
        ("name", member(named, "name")),
        ("connector.class", member(connector, "class")),
    ] {
        settings.extend(node.and_then(text).map(|text| (name.to_owned(), text)));
    }
    settings
}

fn member<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    match &node.content {
        Content::Map(members) => members
            .iter()
            .find(|own| own.key == key)
            .map(|own| &own.value),
        _ => None,
    }
}

/// Connect takes a list as its items with commas between them.
fn text(node: &Node) -> Option<String> {
    match &node.content {
        Content::Scalar { text, .. } => Some(text.clone()),
        Content::List(items) => Some(items.iter().filter_map(text).collect::<Vec<_>>().join(",")),
        Content::Null | Content::Map(_) => None,
    }
}
