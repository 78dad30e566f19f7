//! What the HTTP clients share: those of destinations, the schema registry and token endpoints.

use std::error::Error as _;

use reqwest::{Certificate, Response};

/// The innermost error says the most, and none but the outermost quotes the address.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |&inner| inner.source())
        .last()
        .map_or(error.to_string(), ToString::to_string)
}

/// Fills `body` up to `most` bytes. After an error it holds what had arrived.
pub async fn read_up_to(
    response: &mut Response,
    most: usize,
    body: &mut Vec<u8>,
) -> reqwest::Result<()> {
    while body.len() < most
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk[..chunk.len().min(most - body.len())]);
    }
    Ok(())
}

/// The certificates of a PEM bundle. `None` if it is damaged or holds none.
pub fn roots(pem: &[u8]) -> Option<Vec<Certificate>> {
    Certificate::from_pem_bundle(pem)
        .ok()
        .filter(|roots| !roots.is_empty())
}
