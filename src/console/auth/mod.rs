//! Who has sent a request, and what they may do. A handler names the least role by its argument's type.

pub mod credential;
pub mod oidc;
pub mod session;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, OriginalUri, RawPathParams};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};

use self::credential::Credential;
use super::http::{API_ROOT, text_of};
use super::paced::{Measured, Paced};
use super::problem::Problem;
use super::sight::Sight;
use super::site::Site;
use super::state::Console;
use crate::admin::Ledger;
use crate::admin::record::acting_for;
use crate::config::Role;

/// For how long an answer waits for a slow measurement. A page asks again by itself.
const PATIENCE_OF_PAGES: Duration = Duration::from_millis(100);
const PATIENCE_OF_API: Duration = Duration::from_secs(20);

/// A person at one pipeline, in any role.
#[derive(Clone)]
pub struct Visit {
    pub site: Arc<Site>,
    pub name: String,
    pub role: Role,
    patience: Duration,
}

pub struct Operator(pub Visit);
pub struct Admin(pub Visit);

/// A person at each pipeline that lets them in. Never empty.
pub struct Visits(pub Vec<Visit>);

fn credential_of(console: &Console, parts: &Parts) -> Option<Credential> {
    let Some(authorization) = text_of(&parts.headers, header::AUTHORIZATION) else {
        return session::Cookies::new(console, &parts.headers).credential();
    };
    let (scheme, token) = authorization.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then(|| Credential::Token(token.trim().to_owned()))
}

impl Visit {
    pub fn ledger(&self) -> &Ledger {
        &self.site.ledger
    }

    pub fn sight(&self) -> Sight<'_> {
        Sight::new(self.role, self.site.pipeline())
    }

    pub fn require(&self, least: Role) -> Result<(), Problem> {
        if self.role >= least {
            return Ok(());
        }
        Err(Problem::forbidden(
            format!(
                "this needs the role {}, and yours is {}",
                least.name(),
                self.role.name()
            ),
            "ask someone who has it",
        ))
    }

    /// What `work` decides goes on the record under this person's name.
    pub async fn run<T, F>(
        self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<T, Problem>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Problem>>,
    {
        let site = self.site.clone();
        site.run(|_| acting_for(self.name.clone(), work(self)))
            .await
    }

    /// The shared answer to a slow question. `None` while the first is still being measured.
    pub async fn measured<T, F>(
        &self,
        paced: &Paced<T>,
        measure: impl Fn(Arc<Site>) -> F + Copy + Send + Sync + 'static,
    ) -> Result<Option<Arc<Measured<T>>>, Problem>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<T, Problem>> + 'static,
    {
        paced
            .get(self.patience, || self.site.clone().run(measure))
            .await
    }
}

impl FromRequestParts<Arc<Console>> for Visits {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Problem> {
        let uri = parts
            .extensions
            .get::<OriginalUri>()
            .map_or(&parts.uri, |uri| &uri.0);
        let patience = match uri.path().starts_with(API_ROOT) {
            true => PATIENCE_OF_API,
            false => PATIENCE_OF_PAGES,
        };
        let credential = credential_of(console, parts);
        let visit = |site: &Arc<Site>| {
            let (name, role) = credential.as_ref()?.standing(&site.auth)?;
            let site = site.clone();
            Some(Visit {
                site,
                name,
                role,
                patience,
            })
        };
        let visits: Vec<Visit> = console.sites.iter().filter_map(visit).collect();
        if visits.is_empty() {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "you are not signed in",
                "sign in, or send a token as `Authorization: Bearer`",
            ));
        }
        Ok(Self(visits))
    }
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Problem> {
        let Visits(visits) = Visits::from_request_parts(parts, console).await?;
        let path = RawPathParams::from_request_parts(parts, console).await.ok();
        let name = path.iter().flatten().find(|(key, _)| *key == "pipeline");
        let is_named =
            |visit: &Visit| name.is_some_and(|(_, name)| visit.site.pipeline().name == name);
        visits.into_iter().find(is_named).ok_or_else(|| {
            Problem::not_found(
                "there is no such pipeline, or none that you may see",
                "choose one from the list",
            )
        })
    }
}

impl FromRequestParts<Arc<Console>> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Problem> {
        let visit = Visit::from_request_parts(parts, console).await?;
        visit.require(Role::Operator)?;
        Ok(Self(visit))
    }
}

impl FromRequestParts<Arc<Console>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Problem> {
        let visit = Visit::from_request_parts(parts, console).await?;
        visit.require(Role::Admin)?;
        Ok(Self(visit))
    }
}
