//! The events in the body of an HTTP request.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::split;
use super::view::undecodable;
use crate::config::{Format, Limits, Source};
use crate::model::outcome::Failure;

/// One for each event. A form becomes a JSON object.
pub fn bodies(
    source: &Source,
    content_type: &str,
    mut body: Vec<u8>,
    limits: Limits,
) -> Result<Vec<Vec<u8>>, Failure> {
    let says_form = content_type
        .to_ascii_lowercase()
        .starts_with("application/x-www-form-urlencoded");
    // curl gives any body that type, unless it is told another.
    let may_be_json = || {
        body.trim_ascii_start().starts_with(b"{")
            || body.trim_ascii_start().starts_with(b"[")
            || serde_json::from_slice::<IgnoredAny>(&body).is_ok()
    };
    if source.format == Format::Json && says_form && !may_be_json() {
        body = form_as_json(&body)?;
    }
    match &source.split {
        Some(path) => split::elements(&body, path, limits),
        None => Ok(vec![body]),
    }
}

/// A field that is given several times becomes an array.
fn form_as_json(body: &[u8]) -> Result<Vec<u8>, Failure> {
    let not_a_form = || undecodable("the body is no form in UTF-8");
    // The parser would put U+FFFD for bad bytes, and say nothing.
    percent_encoding::percent_decode(body)
        .decode_utf8()
        .map_err(|_| not_a_form())?;
    let fields: Vec<(String, String)> =
        serde_urlencoded::from_bytes(body).map_err(|_| not_a_form())?;
    let mut object = Map::new();
    for (name, text) in fields {
        match object.entry(name).or_insert(Value::Null) {
            new @ Value::Null => *new = text.into(),
            Value::Array(earlier) => earlier.push(text.into()),
            first => *first = Value::Array(vec![first.take(), text.into()]),
        }
    }
    Ok(Value::Object(object).to_string().into_bytes())
}

/// What Slack wants said back before it sends any event.
pub fn slacks_challenge(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Probe {
        r#type: String,
        challenge: String,
    }
    let probe: Probe = serde_json::from_slice(body).ok()?;
    (probe.r#type == "url_verification").then_some(probe.challenge)
}
