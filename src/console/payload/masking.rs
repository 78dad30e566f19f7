//! Puts numbered placeholders in place of masked values, and the values back into a correction.

use foldhash::HashSet;

use super::document::Node;
use crate::config::Mask;
use crate::console::problem::Problem;

/// A value that was taken out, with the members that lead to it.
pub struct Hidden {
    path: Vec<String>,
    value: Node,
}

fn placeholder(number: usize) -> Node {
    Node::Text(format!("«masked {number}»"))
}

fn number_of(node: &Node) -> Option<usize> {
    let Node::Text(text) = node else {
        return None;
    };
    text.strip_prefix("«masked ")?
        .strip_suffix('»')?
        .parse()
        .ok()
}

/// A string that holds a document of its own, in which no selector can tell the masked part.
fn is_embedded(path: &[String], node: &Node) -> bool {
    let Node::Text(text) = node else {
        return false;
    };
    let is_json =
        text.trim_start().starts_with(['{', '[']) && Node::parse(text.as_bytes()).is_some();
    is_json || path == ["data_base64"]
}

/// Returns the values in the order of their numbers, which count from 1.
pub fn hide(document: &mut Node, mask: &Mask) -> Vec<Hidden> {
    let mut hidden = Vec::new();
    if mask.is_empty() {
        return hidden;
    }
    document.walk(&mut |path, node| {
        // A producer's own text may look like a placeholder, and must come back as it was.
        if mask.covers(path) || is_embedded(path, node) || number_of(node).is_some() {
            let value = std::mem::replace(node, placeholder(hidden.len() + 1));
            hidden.push(Hidden {
                path: path.to_vec(),
                value,
            });
        }
        true
    });
    hidden
}

/// A placeholder counts only under its own members, or a correction could move a value into view.
pub fn restore(correction: &mut Node, hidden: &[Hidden]) -> Result<(), Problem> {
    let mut lacking: HashSet<&[String]> = hidden.iter().map(|own| &own.path[..]).collect();
    let mut restored = HashSet::default();
    let mut misplaced = None;
    correction.walk(&mut |path, node| {
        lacking.remove(path);
        let Some(number) = number_of(node) else {
            return true;
        };
        match hidden.get(number.wrapping_sub(1)) {
            Some(own) if own.path == path && restored.insert(number) => *node = own.value.clone(),
            _ => misplaced = Some(number),
        }
        false
    });
    if let Some(number) = misplaced {
        return Err(Problem::bad_request(
            format!("«masked {number}» has been moved or copied"),
            "leave each placeholder where it was, or write a new value in its place",
        ));
    }
    match lacking.into_iter().min() {
        None => Ok(()),
        Some(path) => Err(Problem::bad_request(
            format!(
                "the correction would lose the masked value at $.{}",
                path.join(".")
            ),
            "keep its placeholder, or write a new value or null in its place",
        )),
    }
}
