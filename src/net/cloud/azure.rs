//! Tokens of Microsoft Entra ID, for a pod's workload identity.

use azure_core::credentials::TokenCredential;
use azure_identity::WorkloadIdentityCredential;

use super::{Issued, Service, complaint, variable};

const POSTGRES_SCOPE: &str = "https://ossrdbms-aad.database.windows.net/.default";

pub async fn token(service: &Service) -> Result<Issued, String> {
    let assertion_file = variable("AZURE_FEDERATED_TOKEN_FILE")
        .ok_or("AZURE_FEDERATED_TOKEN_FILE is not set; give the pod a workload identity")?;
    let scope = match service {
        Service::Kafka(host) => format!("https://{host}/.default"),
        Service::Postgres { .. } => POSTGRES_SCOPE.to_owned(),
    };
    // A new one each time, since it would hand out its last token until that has nearly expired.
    let credential = WorkloadIdentityCredential::new(None).map_err(complaint)?;
    let issued = credential
        .get_token(&[&scope], None)
        .await
        .map_err(|error| complaint(without_secrets(&error.to_string(), &assertion_file)))?;
    Ok(Issued {
        token: issued.token.secret().to_owned(),
        expires_seconds: issued.expires_on.unix_timestamp(),
    })
}

/// An error may repeat the pod's own token. One about an answer's shape has its values in double quotes.
fn without_secrets(error: &str, assertion_file: &str) -> String {
    let start = error.split('"').next().unwrap_or_default();
    let assertion = std::fs::read_to_string(assertion_file).unwrap_or_default();
    match assertion.trim() {
        "" => start.to_owned(),
        assertion => start.replace(assertion, "[the pod's token]"),
    }
}
