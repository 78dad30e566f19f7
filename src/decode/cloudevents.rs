//! CloudEvents. A structured one is made to look as a binary one does: attributes in `ce_` headers,
//! and the data as the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;

use super::view::{View, as_json, as_string, scalar, undecodable, wrong_format};
use crate::config::{Limits, Selector};
use crate::model::json::{Shape, Tape};
use crate::model::outcome::Failure;
use crate::model::record::Record;

/// Whether it selects the attribute that others call a CloudEvent's id.
pub fn is_id(selector: &Selector) -> bool {
    matches!(selector, Selector::Header(name) if name == "ce_id")
}

/// The value of the header that a pipeline calls `name`, if that is an attribute which the request has.
/// Over HTTP, an attribute has a dash in its name and is percent-encoded or in quotes.
pub fn header_from_http(name: &str, headers: &HeaderMap) -> Option<Vec<u8>> {
    let attribute = name.strip_prefix("ce_")?;
    let value = headers.get(format!("ce-{attribute}"))?;
    Some(percent_encoding::percent_decode(&unquoted(value.as_bytes())).collect())
}

/// Of HTTP's quoted string, in which a backslash escapes the next byte.
fn unquoted(value: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = value else {
        return value.to_vec();
    };
    let mut bytes = inner.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next(),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

pub fn translate(record: &Record, limits: Limits, tape: &mut Tape) -> Result<View, Failure> {
    let content_type = record
        .header("content-type")
        .and_then(|header| str::from_utf8(header.value.as_deref()?).ok());
    let content_type = content_type.map(str::to_ascii_lowercase);
    let is_structured = content_type
        .as_ref()
        .is_some_and(|text| text.starts_with("application/cloudevents"));
    // Some producers of structured events leave the content type out.
    let Some(body) = record.body.as_deref() else {
        return Ok(View::default());
    };
    if !is_structured && record.header("ce_id").is_some() {
        let of_data = record
            .header("content-type")
            .and_then(|header| header.value.clone());
        let of_data = of_data.and_then(|bytes| String::from_utf8(bytes).ok());
        return Ok(View {
            // Over HTTP, an event with no data has an empty body.
            body: match body {
                [] if of_data.is_none() => Some("null".into()),
                _ => unless_json(body, content_type.as_deref()),
            },
            attributes: Vec::from_iter(of_data.map(|text| ("ce_datacontenttype".into(), text))),
            ..View::default()
        });
    }
    let document = tape.read(body, limits.depth + 1, "body")?;
    if document.member("specversion").is_none() {
        return Err(wrong_format("this is no single CloudEvent, as it has neither `ce_id` nor `specversion`; for plain JSON set `format: json`".into()));
    }
    let mut view = View {
        body: Some("null".into()),
        ..View::default()
    };
    for (name, value) in document
        .members()
        .filter(|(_, value)| value.shape() != Shape::Null)
    {
        match scalar(name).unwrap_or_default() {
            "data" => view.body = Some(as_json(value)),
            "data_base64" => {
                let bytes = scalar(value)
                    .and_then(|text| STANDARD.decode(text).ok())
                    .ok_or_else(|| undecodable("data_base64 is not base64"))?;
                let of_data = document
                    .member("datacontenttype")
                    .and_then(scalar)
                    .unwrap_or_default()
                    .to_ascii_lowercase();
                view.body = unless_json(&bytes, Some(&of_data))
                    .or_else(|| Some(String::from_utf8_lossy(&bytes).into_owned()));
            }
            name => {
                // Trace context has the same name in both places.
                let name = if matches!(name, "traceparent" | "tracestate") {
                    name.to_owned()
                } else {
                    ["ce_", name].concat()
                };
                view.attributes.push((
                    name.into(),
                    scalar(value).map_or_else(|| as_json(value), str::to_owned),
                ));
            }
        }
    }
    Ok(view)
}

/// Data of another type becomes a string: its text, or `\x` and its bytes in hex.
fn unless_json(data: &[u8], content_type: Option<&str>) -> Option<String> {
    let media = content_type?.split(';').next()?.trim();
    match str::from_utf8(data) {
        Ok(_) if media.ends_with("/json") || media.ends_with("+json") => None,
        Ok(text) if media.starts_with("text/") || media.ends_with("xml") => Some(as_string(text)),
        _ => Some(as_string(&format!("\\x{}", hex::encode(data)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::test_record::record_with_body;

    #[test]
    fn only_trace_context_goes_without_the_prefix() {
        let body =
            br#"{"specversion": "1.0", "traceparent": "a", "tracestate": "b", "traceid": "c"}"#
                .to_vec();
        let record = record_with_body(body);
        let view = translate(&record, Limits::DEFAULT, &mut Tape::default()).unwrap();
        let names: Vec<&str> = view.attributes.iter().map(|(name, _)| &**name).collect();
        assert_eq!(
            names,
            ["ce_specversion", "traceparent", "tracestate", "ce_traceid"]
        );
    }
}
