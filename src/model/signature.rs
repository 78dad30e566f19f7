//! Signatures, as webhooks carry them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Public};
use openssl::sign::{Signer, Verifier};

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

/// In DER, in base64.
pub fn public_key(text: &str) -> Option<PKey<Public>> {
    let der = STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    PKey::public_key_from_der(&der).ok()
}

/// Whether the key's owner has signed the SHA-256 of the parts.
pub fn is_signed_by(key: &PKey<Public>, signature: &[u8], parts: &[&[u8]]) -> bool {
    let verify = || {
        let mut verifier = Verifier::new(MessageDigest::sha256(), key)?;
        parts.iter().try_for_each(|part| verifier.update(part))?;
        verifier.verify(signature)
    };
    verify().unwrap_or(false)
}
