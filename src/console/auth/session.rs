//! Encrypted cookies. They hold the whole session, so any replica can read one.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum_extra::extract::cookie::{Cookie, Key, PrivateCookieJar, SameSite};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::credential::Credential;
use crate::console::http::text_of;
use crate::console::state::Console;

const SESSION: &str = "session";
const SESSION_LASTS: Duration = Duration::from_hours(12);

pub struct Cookies {
    /// Put it into the response.
    pub jar: PrivateCookieJar,
    /// A browser shares a host's cookies among its ports.
    port: String,
    is_secure: bool,
}

impl Cookies {
    pub fn new(console: &Console, headers: &HeaderMap) -> Self {
        let host = text_of(headers, header::HOST).unwrap_or_default();
        let port = host
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse::<u16>().ok());
        Self {
            jar: PrivateCookieJar::from_headers(headers, key(console)),
            port: port.map(|port| format!("-{port}")).unwrap_or_default(),
            is_secure: console
                .url
                .as_ref()
                .is_some_and(|url| url.scheme() == "https"),
        }
    }

    fn name(&self, purpose: &str) -> String {
        format!("counterfoil-{purpose}{}", self.port)
    }

    pub fn get<T: DeserializeOwned>(&self, purpose: &str) -> Option<T> {
        let cookie = self.jar.get(&self.name(purpose))?;
        let (expires, value): (i64, T) = serde_json::from_str(cookie.value()).ok()?;
        (Timestamp::now().as_second() < expires).then_some(value)
    }

    /// `Lax`, so that a link from a chat opens signed in. `guard` refuses changes from other sites.
    pub fn with(mut self, purpose: &str, value: &impl Serialize, lasts: Duration) -> Self {
        let expires = Timestamp::now().as_second() + lasts.as_secs() as i64;
        let cookie = Cookie::build((
            self.name(purpose),
            serde_json::json!([expires, value]).to_string(),
        ))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(self.is_secure);
        self.jar = self.jar.add(cookie);
        self
    }

    pub fn without(mut self, purpose: &str) -> Self {
        let cookie = Cookie::build(self.name(purpose)).path("/");
        self.jar = self.jar.remove(cookie);
        self
    }

    pub fn credential(&self) -> Option<Credential> {
        self.get(SESSION)
    }

    pub fn signed_in(self, credential: &Credential) -> Self {
        self.with(SESSION, credential, SESSION_LASTS)
    }

    pub fn signed_out(self) -> Self {
        self.without(SESSION)
    }
}

/// Made of all the secrets together, which replicas share and no single user knows. Changing any ends every session.
fn key(console: &Console) -> Key {
    let mut hasher = blake3::Hasher::new_derive_key("counterfoil console cookies");
    for auth in console.sites.iter().map(|site| &site.auth) {
        let tokens = auth.tokens.iter().map(|own| &own.token);
        for secret in tokens.chain(auth.oidc.iter().map(|oidc| &oidc.client_secret)) {
            let Ok(secret) = secret.reveal() else {
                // Without this one, the rest may be known.
                return Key::generate();
            };
            hasher.update(blake3::hash(secret.as_bytes()).as_bytes());
        }
    }
    let mut bytes = [0; 64];
    hasher.finalize_xof().fill(&mut bytes);
    Key::from(&bytes)
}
