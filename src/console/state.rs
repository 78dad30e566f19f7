//! What every request of one console shares.

use std::sync::Arc;

use reqwest::Url;

use super::access_rules;
use super::site::Site;
use super::threads::Threads;
use crate::admin::Error;
use crate::config::Pipeline;

pub struct Console {
    pub(super) sites: Vec<Arc<Site>>,
    /// `console.url`.
    pub(super) url: Option<Url>,
    pub(super) is_on_loopback: bool,
    /// Made up if no file has `console.auth`.
    pub(super) own_token: Option<String>,
    pub(super) threads: Threads,
}

impl Console {
    /// Needs no database. Fails if the files would let in people who do not belong.
    pub fn new(pipelines: &[Pipeline], is_on_loopback: bool) -> Result<Self, Error> {
        let url = pipelines.iter().find_map(|own| own.console.url.clone());
        let (shared, own_token) = access_rules::settle(pipelines, url.as_ref(), is_on_loopback)?;
        let threads = Threads::new();
        let site = |pipeline: &Pipeline| {
            let auth = pipeline.console.auth.as_ref().unwrap_or(&shared);
            Site::new(pipeline, auth, &threads).map(Arc::new)
        };
        Ok(Self {
            sites: pipelines.iter().map(site).collect::<Result<_, _>>()?,
            url,
            is_on_loopback,
            own_token,
            threads,
        })
    }
}
