//! What each provider signs, and where a request has its signatures.

use std::collections::BTreeSet;

use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::config::{Hmac, Verify, Webhook};

/// What a request says of itself. The three texts are signed in their order.
#[derive(Default)]
pub struct Claim<'a> {
    pub before: String,
    pub body: &'a [u8],
    pub after: String,
    pub signatures: Vec<Vec<u8>>,
    /// When it was signed, if its age counts.
    pub seconds: Option<i64>,
}

/// `None` if the request lacks a part of it.
pub fn of<'a>(webhook: &Webhook, request: &Parts, body: &'a [u8]) -> Option<Claim<'a>> {
    let header = |name: &str| request.headers.get(name)?.to_str().ok();
    let in_base64 = |name| Some(vec![STANDARD.decode(header(name)?).ok()?]);
    let address = || match request.uri.query() {
        Some(query) => format!("{}?{query}", webhook.url),
        None => webhook.url.clone(),
    };
    let claim = match &webhook.verify {
        Verify::None => return None,
        Verify::Standard => standard(header)?,
        Verify::Stripe => listed(header("stripe-signature")?.split(','), ["t=", "v1="], '.')?,
        Verify::Paddle => listed(header("paddle-signature")?.split(';'), ["ts=", "h1="], ':')?,
        Verify::Github => Claim {
            signatures: in_hex(header("x-hub-signature-256")?, "sha256=")?,
            ..Claim::default()
        },
        Verify::Shopify => Claim {
            signatures: in_base64("x-shopify-hmac-sha256")?,
            ..Claim::default()
        },
        Verify::Slack => {
            let time = header("x-slack-request-timestamp")?;
            Claim {
                before: format!("v0:{time}:"),
                signatures: in_hex(header("x-slack-signature")?, "v0=")?,
                seconds: Some(time.parse().ok()?),
                ..Claim::default()
            }
        }
        Verify::Hubspot => {
            let time = header("x-hubspot-request-timestamp")?;
            Claim {
                before: format!("POST{}", as_hubspot_signs(address())),
                after: time.to_owned(),
                signatures: in_base64("x-hubspot-signature-v3")?,
                seconds: Some(read_time(time)?),
                ..Claim::default()
            }
        }
        // Its retries of a day may keep the first signature, so their age cannot count.
        Verify::Sendgrid => Claim {
            before: header("x-twilio-email-event-webhook-timestamp")?.to_owned(),
            signatures: in_base64("x-twilio-email-event-webhook-signature")?,
            ..Claim::default()
        },
        Verify::Twilio => {
            return Some(Claim {
                before: address() + &as_twilio_signs(request, body)?,
                signatures: in_base64("x-twilio-signature")?,
                ..Claim::default()
            });
        }
        Verify::Hmac(hmac) => custom(hmac, header)?,
    };
    Some(Claim { body, ..claim })
}

fn in_hex(header: &str, prefix: &str) -> Option<Vec<Vec<u8>>> {
    Some(vec![hex::decode(header.strip_prefix(prefix)?).ok()?])
}

fn standard<'h>(header: impl Fn(&str) -> Option<&'h str>) -> Option<Claim<'static>> {
    // Svix, from which the standard came, still uses its own names.
    let part =
        |name| header(&format!("webhook-{name}")).or_else(|| header(&format!("svix-{name}")));
    let time = part("timestamp")?;
    let decoded = |each: &str| STANDARD.decode(each.strip_prefix("v1,")?).ok();
    Some(Claim {
        before: format!("{}.{time}.", part("id")?),
        signatures: part("signature")?.split(' ').filter_map(decoded).collect(),
        seconds: Some(time.parse().ok()?),
        ..Claim::default()
    })
}

/// One header lists a time and signatures, each behind its label.
fn listed<'h>(
    parts: impl Iterator<Item = &'h str> + Clone,
    [time_label, signature_label]: [&str; 2],
    after_time: char,
) -> Option<Claim<'static>> {
    let parts = parts.map(str::trim);
    let time = parts
        .clone()
        .find_map(|part| part.strip_prefix(time_label))?;
    let decoded = |part: &str| hex::decode(part.strip_prefix(signature_label)?).ok();
    Some(Claim {
        before: format!("{time}{after_time}"),
        signatures: parts.filter_map(decoded).collect(),
        seconds: Some(time.parse().ok()?),
        ..Claim::default()
    })
}

fn custom<'h>(hmac: &Hmac, header: impl Fn(&str) -> Option<&'h str>) -> Option<Claim<'static>> {
    let text = header(&hmac.header)?.strip_prefix(&hmac.prefix)?;
    let signature = match hmac.is_base64 {
        true => STANDARD.decode(text).ok()?,
        false => hex::decode(text).ok()?,
    };
    let mut claim = Claim {
        signatures: vec![signature],
        ..Claim::default()
    };
    if let Some(name) = &hmac.timestamp_header {
        let time = header(name)?;
        let filled = |text: &String| text.replace("{timestamp}", time);
        [claim.before, claim.after] = hmac.around_body.each_ref().map(filled);
        claim.seconds = Some(read_time(time)?);
    }
    Some(claim)
}

/// It decodes these characters of the address, and no others.
fn as_hubspot_signs(address: String) -> String {
    ":/?@!$'()*,;".chars().fold(address, |text, mark| {
        text.replace(&format!("%{:02X}", mark as u8), &mark.to_string())
    })
}

/// What follows the address: a form's sorted fields, or nothing if the address has the body's hash.
fn as_twilio_signs(request: &Parts, body: &[u8]) -> Option<String> {
    let fields = |text| serde_urlencoded::from_bytes::<Vec<(String, String)>>(text).ok();
    let query = fields(request.uri.query().unwrap_or_default().as_bytes())?;
    if let Some((_, hash)) = query.iter().find(|(name, _)| name == "bodySHA256") {
        return (*hash == hex::encode(openssl::sha::sha256(body))).then(String::new);
    }
    let sorted = BTreeSet::from_iter(fields(body)?);
    Some(sorted.into_iter().flat_map(<[String; 2]>::from).collect())
}

/// Seconds, milliseconds or RFC 3339. Only one reading of a number can be near now.
fn read_time(text: &str) -> Option<i64> {
    match text.parse::<i64>() {
        Ok(millis @ 100_000_000_000..) => Some(millis / 1000),
        Ok(seconds) => Some(seconds),
        Err(_) => text.parse().ok().map(jiff::Timestamp::as_second),
    }
}
