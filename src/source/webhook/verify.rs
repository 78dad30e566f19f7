//! Checks a request's signature, over its raw bytes and in constant time.

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::hash::MessageDigest;

use crate::config::{Hash, Hmac, Verify, Webhook};
use crate::net::signature;

/// What a request says of itself.
struct Claim {
    /// Signed in front of the body.
    preamble: String,
    signatures: Vec<Vec<u8>>,
    seconds: Option<i64>,
}

/// The error is what the sender is told.
pub fn verify(
    webhook: &Webhook,
    secrets: &[String],
    headers: &HeaderMap,
    body: &[u8],
    now_seconds: i64,
) -> Result<(), &'static str> {
    if webhook.verify == Verify::None {
        return Ok(());
    }
    let claim = claim(&webhook.verify, headers)
        .ok_or("the signature's headers are missing or malformed")?;
    let digest = match webhook.verify {
        Verify::Hmac(Hmac {
            hash: Hash::Sha1, ..
        }) => MessageDigest::sha1(),
        Verify::Hmac(Hmac {
            hash: Hash::Sha512, ..
        }) => MessageDigest::sha512(),
        _ => MessageDigest::sha256(),
    };
    let expected = |secret: &String| {
        let key = if webhook.verify == Verify::Standard {
            signature::standard_key(secret)?
        } else {
            secret.clone().into_bytes()
        };
        signature::hmac(digest, &key, &[claim.preamble.as_bytes(), body])
    };
    let is_among = |own: Vec<u8>| {
        claim
            .signatures
            .iter()
            .any(|given| given.len() == own.len() && openssl::memcmp::eq(given, &own))
    };
    if !secrets.iter().filter_map(expected).any(is_among) {
        return Err("the signature matches no secret");
    }
    match claim.seconds {
        Some(seconds) if seconds.abs_diff(now_seconds) > webhook.tolerance.as_secs() => {
            Err("the signature's time is too far from now")
        }
        _ => Ok(()),
    }
}

fn claim(verify: &Verify, headers: &HeaderMap) -> Option<Claim> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    Some(match verify {
        Verify::None => return None,
        Verify::Standard => {
            // Svix, from which the standard came, still uses its own names.
            let part = |name| {
                header(&format!("webhook-{name}")).or_else(|| header(&format!("svix-{name}")))
            };
            let id = part("id")?;
            let time = part("timestamp")?;
            let listed = part("signature")?;
            let signatures = listed
                .split(' ')
                .filter_map(|each| STANDARD.decode(each.strip_prefix("v1,")?).ok())
                .collect();
            Claim {
                preamble: format!("{id}.{time}."),
                signatures,
                seconds: Some(time.parse().ok()?),
            }
        }
        Verify::Stripe => {
            let parts = header("stripe-signature")?.split(',').map(str::trim);
            let time = parts.clone().find_map(|part| part.strip_prefix("t="))?;
            let signatures = parts
                .filter_map(|part| hex::decode(part.strip_prefix("v1=")?).ok())
                .collect();
            Claim {
                preamble: format!("{time}."),
                signatures,
                seconds: Some(time.parse().ok()?),
            }
        }
        Verify::Github => {
            let signature =
                hex::decode(header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?;
            Claim {
                preamble: String::new(),
                signatures: vec![signature],
                seconds: None,
            }
        }
        Verify::Hmac(Hmac {
            header: name,
            prefix,
            is_base64,
            timed,
            ..
        }) => {
            let text = header(name)?.strip_prefix(prefix)?;
            let signatures = vec![if *is_base64 {
                STANDARD.decode(text).ok()?
            } else {
                hex::decode(text).ok()?
            }];
            let Some((time_header, preamble)) = timed else {
                return Some(Claim {
                    preamble: String::new(),
                    signatures,
                    seconds: None,
                });
            };
            let time = header(time_header)?;
            Claim {
                preamble: preamble.replace("{timestamp}", time),
                signatures,
                seconds: Some(read_time(time)?),
            }
        }
    })
}

/// Seconds, milliseconds or RFC 3339. Only one reading of a number can be near now.
fn read_time(text: &str) -> Option<i64> {
    match text.parse::<i64>() {
        Ok(millis @ 100_000_000_000..) => Some(millis / 1000),
        Ok(seconds) => Some(seconds),
        Err(_) => text.parse().ok().map(jiff::Timestamp::as_second),
    }
}
