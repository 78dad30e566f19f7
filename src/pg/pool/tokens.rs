//! A cloud's tokens, as passwords. Postgres checks one only as a connection opens.

use std::collections::HashMap;

use tokio::sync::Mutex;

use crate::config::Cloud;
use crate::net::cloud::Service;
use crate::net::oauth::{Issuer, Token};

#[derive(Default)]
pub struct Tokens(Mutex<HashMap<Service, Token>>);

impl Tokens {
    /// One that is still good serves while the cloud gives no other.
    pub async fn get(&self, cloud: Cloud, service: &Service) -> Result<String, String> {
        let mut tokens = self.0.lock().await;
        tokens.retain(|_, token| !token.has_expired());
        match Issuer::Cloud(cloud, service.clone())
            .successor(tokens.get(service))
            .await
        {
            Ok(Some(new)) => _ = tokens.insert(service.clone(), new),
            Ok(None) => {}
            Err(cause) if tokens.get(service).is_none_or(Token::has_expired) => return Err(cause),
            Err(cause) => tracing::warn!(
                cause,
                "could not renew the token for Postgres; using the last one"
            ),
        }
        Ok(tokens
            .get(service)
            .map(|token| token.value.clone())
            .unwrap_or_default())
    }

    pub async fn forget(&self, service: &Service) {
        self.0.lock().await.remove(service);
    }
}
