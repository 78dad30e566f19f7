//! Spells names as YAML.

use serde_json::Value;

/// Unquoted, some YAML readers take these for null or a boolean.
const KEYWORDS: &[&str] = &["null", "true", "false", "on", "off", "yes", "no", "y", "n"];

/// As a YAML string in which no `${VARIABLE}` expands. It has quotes only if it needs them.
pub fn quoted(text: &str) -> String {
    if needs_no_quotes(text) {
        text.to_owned()
    } else {
        Value::from(text.replace("${", "$${")).to_string()
    }
}

/// As a YAML list on one line.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<String> = names
        .into_iter()
        .map(|name| quoted(name.as_ref()))
        .collect();
    format!("[{}]", names.join(", "))
}

fn needs_no_quotes(text: &str) -> bool {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "$._-".contains(letter);
    text.starts_with(|first: char| first == '$' || first.is_ascii_alphabetic())
        && text.chars().all(is_safe)
        && !KEYWORDS.contains(&text.to_lowercase().as_str())
}
