//! Checks a request's signature, over its raw bytes and in constant time.

use axum::http::request::Parts;
use openssl::hash::MessageDigest;

use super::claim::{self, Claim};
use crate::config::{Hash, Hmac, Verify, Webhook};
use crate::model::signature;

/// The error is what the sender is told.
pub fn verify(
    webhook: &Webhook,
    secrets: &[String],
    request: &Parts,
    body: &[u8],
    now_seconds: i64,
) -> Result<(), &'static str> {
    if webhook.verify == Verify::None {
        return Ok(());
    }
    let claim = claim::of(webhook, request, body)
        .ok_or("the signature's headers are missing or malformed")?;
    let has_signed = |secret: &String| is_signed(&webhook.verify, secret, &claim) == Some(true);
    if !secrets.iter().any(has_signed) {
        return Err("the signature matches no secret");
    }
    match claim.seconds {
        Some(seconds) if seconds.abs_diff(now_seconds) > webhook.tolerance.as_secs() => {
            Err("the signature's time is too far from now")
        }
        _ => Ok(()),
    }
}

/// `None` if the secret is no key of that scheme.
fn is_signed(verify: &Verify, secret: &str, claim: &Claim) -> Option<bool> {
    let signed = [claim.before.as_bytes(), claim.body, claim.after.as_bytes()];
    let mut given = claim.signatures.iter();
    let key = match verify {
        Verify::Sendgrid => {
            let key = signature::public_key(secret)?;
            return Some(given.any(|given| signature::is_signed_by(&key, given, &signed)));
        }
        Verify::Standard => signature::standard_key(secret)?,
        _ => secret.as_bytes().to_vec(),
    };
    let hash = match verify {
        Verify::Hmac(Hmac { hash, .. }) => *hash,
        Verify::Twilio => Hash::Sha1,
        _ => Hash::Sha256,
    };
    let digest = match hash {
        Hash::Sha1 => MessageDigest::sha1(),
        Hash::Sha256 => MessageDigest::sha256(),
        Hash::Sha512 => MessageDigest::sha512(),
    };
    let own = signature::hmac(digest, &key, &signed)?;
    Some(given.any(|given| given.len() == own.len() && openssl::memcmp::eq(given, &own)))
}
