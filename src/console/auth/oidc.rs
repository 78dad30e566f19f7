//! Signs people in with OpenID Connect: the code flow, with PKCE.

use std::io;
use std::time::Duration;

use axum::http::StatusCode;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
    UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::credential::Credential;
use crate::config::Oidc;
use crate::console::problem::Problem;
use crate::console::state::Console;
use crate::net::http::{cause, read_up_to, roots};

pub const CALLBACK: &str = "/login/callback";
const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    all: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

/// A login that has begun. It waits in a cookie, which ties the provider's answer to this browser.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    /// The page that was asked for.
    pub next: String,
}

pub struct Provider<'a> {
    console: &'a Console,
    settings: &'a Oidc,
    http: reqwest::Client,
    client: Client,
}

pub fn settings(console: &Console) -> Option<&Oidc> {
    console
        .sites
        .iter()
        .find_map(|site| site.auth.oidc.as_ref())
}

impl<'a> Provider<'a> {
    /// For each login, so that rotated keys and secrets count at once.
    pub async fn discover(console: &'a Console) -> Result<Self, Problem> {
        let Some((settings, url)) = settings(console).zip(console.url.as_ref()) else {
            return Err(Problem::not_found(
                "no file has `console.auth.oidc`",
                "sign in with a token",
            ));
        };
        let http = http_client(settings)?;
        let issuer = IssuerUrl::new(settings.issuer.clone()).map_err(trouble)?;
        let metadata =
            CoreProviderMetadata::discover_async(issuer, &|request| send(http.clone(), request))
                .await
                .map_err(trouble)?;
        let id = ClientId::new(settings.client_id.clone());
        let secret = ClientSecret::new(settings.client_secret.reveal().map_err(failed)?);
        let callback = RedirectUrl::from_url(url.join(CALLBACK).map_err(trouble)?);
        let client = CoreClient::from_provider_metadata(metadata, id, Some(secret))
            .set_redirect_uri(callback);
        Ok(Self {
            console,
            settings,
            http,
            client,
        })
    }

    /// Also returns where to send the browser.
    pub fn begin(&self, next: String) -> (Attempt, String) {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = self
            .client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(self.settings.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let attempt = Attempt {
            state: state.into_secret(),
            nonce: nonce.secret().clone(),
            verifier: verifier.into_secret(),
            next,
        };
        (attempt, url.into())
    }

    pub async fn finish(&self, attempt: &Attempt, code: String) -> Result<Credential, Problem> {
        let claims = self.claims(attempt, code).await?;
        let text = |name: &str| claims[name].as_str();
        let email = text("email").filter(|_| claims["email_verified"] != false);
        let name = email
            .or(text("preferred_username"))
            .or(text("sub"))
            .unwrap_or_default();

        let claim = &self.settings.claim;
        let mut values = values_of(&claims, claim);
        // Anyone can type another's address into a profile.
        if claim == "email" && claims["email_verified"] != true {
            values.clear();
        }
        let listed = || {
            self.console
                .sites
                .iter()
                .flat_map(|site| &site.auth.oidc)
                .flat_map(|oidc| &oidc.roles)
        };
        values.retain(|value| listed().any(|(_, known)| known == value));
        if values.is_empty() {
            return Err(Problem::forbidden(
                format!("{name} has no role here"),
                format!("have a value of your claim `{claim}` added to `console.auth.oidc.roles`"),
            ));
        }
        Ok(Credential::Oidc {
            name: name.to_owned(),
            values,
        })
    }

    /// Those of the ID token; and, if the one for roles is not among them, those of the UserInfo endpoint.
    async fn claims(&self, attempt: &Attempt, code: String) -> Result<Value, Problem> {
        let http = |request| send(self.http.clone(), request);
        let exchange = self
            .client
            .exchange_code(AuthorizationCode::new(code))
            .map_err(trouble)?;
        let answer = exchange
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()))
            .request_async(&http)
            .await
            .map_err(trouble)?;
        let token = answer
            .id_token()
            .ok_or_else(|| failed("it has sent no ID token".into()))?;
        let token: Token = token.to_string().parse().map_err(trouble)?;
        let nonce = Nonce::new(attempt.nonce.clone());
        let verified = token
            .claims(&self.client.id_token_verifier(), &nonce)
            .map_err(trouble)?;
        let claims = json!(verified);
        let request = self.client.user_info(
            answer.access_token().clone(),
            Some(verified.subject().clone()),
        );
        match request {
            Ok(request) if values_of(&claims, &self.settings.claim).is_empty() => {
                let info: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                    request.request_async(&http).await.map_err(trouble)?;
                Ok(json!(info))
            }
            _ => Ok(claims),
        }
    }
}

/// A name with dots, such as `realm_access.roles`, may also be a path.
fn values_of(claims: &Value, name: &str) -> Vec<String> {
    let nested = || name.split('.').fold(claims, |value, part| &value[part]);
    match claims.get(name).unwrap_or_else(nested) {
        Value::String(only) => vec![only.clone()],
        Value::Array(all) => all
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        _ => Vec::new(),
    }
}

fn http_client(settings: &Oidc) -> Result<reqwest::Client, Problem> {
    let mut client = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if let Some(ca) = &settings.ca {
        let trusted = roots(ca.reveal().map_err(failed)?.as_bytes());
        client = client
            .tls_certs_only(trusted.ok_or_else(|| failed("`ca` holds no certificate".into()))?);
    }
    client.build().map_err(|error| failed(cause(error)))
}

async fn send(client: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let exchange = async {
        let mut answer = client.execute(request.try_into()?).await?;
        let mut response = HttpResponse::default();
        read_up_to(&mut answer, LARGEST_ANSWER, response.body_mut()).await?;
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        Ok(response)
    };
    exchange
        .await
        .map_err(|error| io::Error::other(cause(error)))
}

fn trouble(error: impl std::error::Error) -> Problem {
    let inner = error.source().map(|inner| format!(": {inner}"));
    failed(format!("{error}{}", inner.unwrap_or_default()))
}

fn failed(why: String) -> Problem {
    Problem::new(
        StatusCode::BAD_GATEWAY,
        format!("signing in with the identity provider has failed: {why}"),
        "try again, or check `console.auth.oidc` and that the provider is up",
    )
}
