//! Puts numbered placeholders in place of masked values, and the values back into a correction.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::document::Node;
use crate::config::Mask;
use crate::console::problem::Problem;

/// The values that were taken out, by their placeholders.
pub type Hidden = HashMap<String, Taken>;

pub struct Taken {
    /// The members that lead to it.
    path: Vec<String>,
    value: Node,
}

/// The text, if it is a placeholder or a damaged one.
fn as_placeholder(node: &Node) -> Option<&str> {
    match node {
        Node::Text(text) if text.contains("«masked") => Some(text),
        _ => None,
    }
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

pub fn hide(document: &mut Node, mask: &Mask, corrected_at: Option<Timestamp>) -> Hidden {
    let mut hidden = Hidden::default();
    if mask.is_empty() {
        return hidden;
    }
    let edition = corrected_at.map_or(String::new(), |at| format!("/{:x}", at.as_microsecond()));
    document.walk(&mut |path, node| {
        // A producer's own text may look like a placeholder, and must come back as it was.
        if mask.covers(path) || is_embedded(path, node) || as_placeholder(node).is_some() {
            let placeholder = format!("«masked {}{edition}»", hidden.len() + 1);
            let value = std::mem::replace(node, Node::Text(placeholder.clone()));
            let path = path.to_vec();
            hidden.insert(placeholder, Taken { path, value });
            return false;
        }
        true
    });
    hidden
}

/// Returns the paths of the values that the correction does not keep.
/// A placeholder counts only under its own members, or a correction could move a value into view.
pub fn restore(correction: &mut Node, hidden: Hidden) -> Result<BTreeSet<String>, Problem> {
    let mut lacking: HashSet<&[String]> = hidden.values().map(|own| &own.path[..]).collect();
    let mut unused: HashSet<&str> = hidden.keys().map(String::as_str).collect();
    let mut problem = None;
    correction.walk(&mut |path, node| {
        lacking.remove(path);
        let Some(placeholder) = as_placeholder(node) else {
            return true;
        };
        match hidden.get(placeholder) {
            Some(own) if own.path == path && unused.remove(placeholder) => {
                *node = own.value.clone();
            }
            Some(_) => problem = Some(misplaced(placeholder)),
            None => problem = Some(unknown(path)),
        }
        false
    });
    if let Some(problem) = problem.or(lacking.into_iter().min().map(lost)) {
        return Err(problem);
    }
    let paths = unused.into_iter().filter_map(|own| hidden.get(own));
    Ok(paths.map(|own| selector(&own.path)).collect())
}

fn selector(path: &[String]) -> String {
    format!("$.{}", path.join("."))
}

fn misplaced(placeholder: &str) -> Problem {
    Problem::bad_request(
        format!("{placeholder} has been moved or copied"),
        "leave each placeholder where it was, or write a new value in its place",
    )
}

fn unknown(path: &[String]) -> Problem {
    Problem::bad_request(
        format!(
            "the placeholder at {} is damaged, or from before the last correction",
            selector(path)
        ),
        "load the payload again, and correct that",
    )
}

fn lost(path: &[String]) -> Problem {
    Problem::bad_request(
        format!(
            "the correction would lose the masked value at {}",
            selector(path)
        ),
        "keep its placeholder, or write a new value or null in its place",
    )
}
