//! Tokens of Google Cloud, by its Application Default Credentials.

use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqsign::ProvideCredential;
use reqsign::google::{
    Credential, DefaultCredentialProvider, EnvCredentialProvider,
    ServiceAccountTokenCredentialProvider, VmMetadataCredentialProvider,
    WellKnownCredentialProvider,
};
use serde_json::json;

use super::{Issued, Service, complaint, variable};

const KAFKA_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const POSTGRES_SCOPE: &str = "https://www.googleapis.com/auth/sqlservice.login";
/// Google's own clients heed it.
const PRINCIPAL: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";
const NO_CREDENTIALS: &str = "Google gives it no credentials; bind the pod to a service account, or set GOOGLE_APPLICATION_CREDENTIALS";

/// The e-mail address of the service account, once it has been learnt.
static ACCOUNT: OnceLock<String> = OnceLock::new();

pub fn known_account() -> Option<String> {
    variable(PRINCIPAL).or(ACCOUNT.get().cloned())
}

pub async fn token(service: &Service) -> Result<Issued, String> {
    let is_for_kafka = matches!(service, Service::Kafka(_));
    let scope = match is_for_kafka {
        true => KAFKA_SCOPE,
        false => POSTGRES_SCOPE,
    };
    let credential = credential(scope).await;
    // After a refusal too, which should name it.
    if known_account().is_none()
        && let Some(account) = account_of(credential.as_ref().ok()).await
    {
        ACCOUNT.get_or_init(|| account);
    }
    let token = credential?.token.ok_or(NO_CREDENTIALS)?;
    let issued = Issued {
        expires_seconds: token
            .expires_at
            .ok_or("its token has no expiry")?
            .as_second(),
        token: token.access_token,
    };
    match is_for_kafka {
        true => for_kafka(issued),
        false => Ok(issued),
    }
}

async fn credential(scope: &str) -> Result<Credential, String> {
    let context = reqsign::default_context();
    let named = EnvCredentialProvider::new().with_scope(scope);
    // The usual search would pass over a file that is refused, and go on as the node's identity.
    let found = match variable("GOOGLE_APPLICATION_CREDENTIALS") {
        Some(path) => {
            let found = named.provide_credential(&context).await;
            found.map_err(|error| format!("{path}: {error}"))
        }
        None => {
            let search = DefaultCredentialProvider::builder()
                .well_known(WellKnownCredentialProvider::new().with_scope(scope))
                .vm_metadata(VmMetadataCredentialProvider::new().with_scope(scope));
            let found = search.build().provide_credential(&context).await;
            found.map_err(|error| error.to_string())
        }
    };
    let credential = found.map_err(complaint)?.ok_or(NO_CREDENTIALS)?;
    let Some(key) = credential
        .service_account
        .clone()
        .filter(|_| credential.token.is_none())
    else {
        return Ok(credential);
    };
    ACCOUNT.get_or_init(|| key.client_email.clone());
    let exchange = ServiceAccountTokenCredentialProvider::new(key).with_scope(scope);
    let exchanged = exchange
        .provide_credential(&context)
        .await
        .map_err(complaint)?;
    Ok(exchanged.ok_or(NO_CREDENTIALS)?)
}

async fn account_of(credential: Option<&Credential>) -> Option<String> {
    let signer = credential.and_then(|own| own.signer_email.clone());
    if signer.is_some() || variable("GOOGLE_APPLICATION_CREDENTIALS").is_some() {
        return signer;
    }
    let host = variable("GCE_METADATA_HOST").unwrap_or("metadata.google.internal".into());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/email");
    let request = reqwest::Client::builder().no_proxy().build().ok()?.get(url);
    let answer = request
        .header("Metadata-Flavor", "Google")
        .send()
        .await
        .ok()?;
    let account = answer.error_for_status().ok()?.text().await.ok()?;
    // A pod with no service account of Google's gets the name of its pool.
    account.contains('@').then_some(account)
}

/// Its Kafka takes the token in the place of a JWT's signature.
fn for_kafka(issued: Issued) -> Result<Issued, String> {
    let account = known_account().ok_or(format!(
        "Kafka needs its name, and that is not known; set {PRINCIPAL}"
    ))?;
    let header = json!({ "typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN" });
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({ "exp": issued.expires_seconds, "iat": now, "iss": "Google", "scope": "kafka", "sub": account });
    let parts = [header.to_string(), claims.to_string(), issued.token];
    Ok(Issued {
        token: parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join("."),
        ..issued
    })
}
