//! Tokens of Microsoft Entra ID, for a pod's workload identity.

use azure_core::credentials::TokenCredential;
use azure_identity::WorkloadIdentityCredential;

use super::{Issued, Service, complaint, variable};

const POSTGRES_SCOPE: &str = "https://ossrdbms-aad.database.windows.net/.default";

pub async fn token(service: &Service) -> Result<Issued, String> {
    if variable("AZURE_FEDERATED_TOKEN_FILE").is_none() {
        return Err(
            "AZURE_FEDERATED_TOKEN_FILE is not set; give the pod a workload identity".into(),
        );
    }
    let scope = match service {
        Service::Kafka(host) => format!("https://{host}/.default"),
        Service::Postgres { .. } => POSTGRES_SCOPE.to_owned(),
    };
    // A new one each time, since it would hand out its last token until that has nearly expired.
    let credential = WorkloadIdentityCredential::new(None).map_err(complaint)?;
    let issued = credential
        .get_token(&[&scope], None)
        .await
        .map_err(complaint)?;
    Ok(Issued {
        token: issued.token.secret().to_owned(),
        expires_seconds: issued.expires_on.unix_timestamp(),
    })
}
