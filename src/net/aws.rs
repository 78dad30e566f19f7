//! Signs requests to AWS, as whichever identity the environment gives.

use axum::http;
use reqwest::header::HeaderValue;

/// The error quotes no secret.
pub async fn sign(
    request: &mut reqwest::Request,
    service: &str,
    region: &str,
) -> Result<(), String> {
    let body = request
        .body()
        .and_then(reqwest::Body::as_bytes)
        .unwrap_or_default();
    // Without this the signer would leave the body unsigned, which only S3 allows.
    let hash = HeaderValue::try_from(hex::encode(openssl::sha::sha256(body)));
    let (mut parts, ()) = http::Request::new(()).into_parts();
    parts.method = request.method().clone();
    parts.uri = request
        .url()
        .as_str()
        .parse()
        .map_err(|_| "its address cannot be signed")?;
    parts.headers = request.headers().clone();
    parts
        .headers
        .extend(hash.map(|hash| (http::HeaderName::from_static("x-amz-content-sha256"), hash)));
    let signer = reqsign::aws::default_signer(reqsign::default_context(), service, region);
    signer.sign(&mut parts, None).await.map_err(|_| {
        "AWS gives this process no credentials; give its service account a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    })?;
    *request.headers_mut() = parts.headers;
    Ok(())
}
