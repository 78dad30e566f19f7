//! A YAML value as JSON. A number keeps its digits, which a float would not.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::yaml::Content;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub json: String,
    /// A single value as it was spelt, without quotes. `None` for null, a list or a map.
    pub text: Option<String>,
}

impl Written {
    pub(super) fn of(content: &Content) -> Self {
        let text = match content {
            Content::Scalar { text, .. } => Some(text.clone()),
            _ => None,
        };
        Self {
            json: json(content),
            text,
        }
    }

    pub(super) fn number(number: usize) -> Self {
        Self {
            json: number.to_string(),
            text: Some(number.to_string()),
        }
    }

    pub fn is_null(&self) -> bool {
        self.text.is_none() && self.json == "null"
    }

    /// As a record carries it: a single value as its text, and a list or a map as JSON.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let text = self.text.as_ref().unwrap_or(&self.json);
        (!self.is_null()).then(|| text.clone().into_bytes())
    }
}

fn json(content: &Content) -> String {
    let string = |text: &str| Value::from(text).to_string();
    match content {
        Content::Null => "null".to_owned(),
        Content::Scalar { text, plain } => match text.as_str() {
            "true" | "True" | "TRUE" | "false" | "False" | "FALSE" if *plain => text.to_lowercase(),
            _ if *plain && is_number(text) => text.clone(),
            _ => string(text),
        },
        Content::List(items) => {
            let items: Vec<String> = items.iter().map(|item| json(&item.content)).collect();
            format!("[{}]", items.join(","))
        }
        Content::Map(members) => {
            let members: Vec<String> = members
                .iter()
                .map(|member| format!("{}:{}", string(&member.key), json(&member.value.content)))
                .collect();
            format!("{{{}}}", members.join(","))
        }
    }
}

/// By JSON's rules, so that `007` and `1_000` stay text.
fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}
