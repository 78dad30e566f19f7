//! HMAC signatures, as webhooks carry them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;

/// Over the parts, one after another. `None` if OpenSSL refuses, as it does an empty key.
pub fn hmac(digest: MessageDigest, key: &[u8], parts: &[&[u8]]) -> Option<Vec<u8>> {
    let key = PKey::hmac(key).ok().filter(|_| !key.is_empty())?;
    let mut signer = Signer::new(digest, &key).ok()?;
    parts.iter().try_for_each(|part| signer.update(part)).ok()?;
    signer.sign_to_vec().ok()
}

/// The key of a Standard Webhooks secret: base64, usually behind `whsec_`.
pub fn standard_key(secret: &str) -> Option<Vec<u8>> {
    let text = secret
        .strip_prefix("whsec_")
        .unwrap_or(secret)
        .trim_end_matches('=');
    STANDARD_NO_PAD
        .decode(text)
        .ok()
        .filter(|key| !key.is_empty())
}

pub const NOT_A_STANDARD_SECRET: &str =
    "is not base64, as in whsec_… (`openssl rand -base64 32` makes one)";

pub fn standard(key: &[u8], id: &[u8], timestamp: &[u8], body: &[u8]) -> Option<Vec<u8>> {
    hmac(
        MessageDigest::sha256(),
        key,
        &[id, b".", timestamp, b".", body],
    )
}
