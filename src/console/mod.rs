//! The web console, and the JSON API that it is built on.
//!
//! A request passes `guard`, and `auth` says who sent it. A function of `api` then answers it by
//! calling `admin`, and `sight` removes what that person may not see. `pages` calls those same
//! functions, and renders their answers. The browser makes every change through the API.

mod api;
mod auth;
mod guard;
mod paced;
mod pages;
mod payload;
mod problem;
mod sight;
mod site;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::middleware;
use reqwest::Url;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::site::Site;
use self::threads::Threads;
use crate::admin::Error;
use crate::config::{Limits, Pipeline};
use crate::runtime::listener::serve;

const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub struct Console {
    sites: Vec<Arc<Site>>,
    /// `console.url`.
    url: Option<Url>,
    is_on_loopback: bool,
    /// Made up if no file has `console.auth`.
    own_token: Option<String>,
    threads: Threads,
}

/// A console that is serving.
pub struct Server {
    /// Where to open it. It holds the token, if that was made up.
    pub link: String,
    tasks: JoinSet<()>,
    stop: CancellationToken,
    threads: Threads,
}

impl Console {
    /// Needs no database. Fails if the files would let in people who do not belong.
    pub fn new(pipelines: &[Pipeline], is_on_loopback: bool) -> Result<Self, Error> {
        let url = pipelines.iter().find_map(|own| own.console.url.clone());
        let (shared, own_token) = auth::rules::settle(pipelines, url.as_ref(), is_on_loopback)?;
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

    pub fn serve(self, listener: TcpListener) -> std::io::Result<Server> {
        let address = listener.local_addr()?;
        tracing::info!(console = %address, "listening");
        let root = self
            .url
            .as_ref()
            .map_or(format!("http://{address}/"), Url::to_string);
        let link = match &self.own_token {
            Some(token) => format!("{root}login?token={token}"),
            None => root,
        };
        let threads = self.threads.clone();
        let stop = CancellationToken::new();
        let mut tasks = JoinSet::new();
        for site in &self.sites {
            tasks.spawn(site.clone().work_on_jobs(stop.clone()));
        }
        // A correction is a JSON string, in which a byte may take several.
        let largest_event = self
            .sites
            .iter()
            .map(|site| site.pipeline().limits.event_bytes)
            .max();
        let body_limit = 4 * largest_event.unwrap_or_default() + (64 << 10);
        let console = Arc::new(self);
        let routes = api::routes()
            .merge(pages::routes())
            .layer(DefaultBodyLimit::max(body_limit))
            .layer(middleware::from_fn_with_state(
                console.clone(),
                guard::guard,
            ))
            .with_state(console);
        tasks.spawn(serve(listener, routes, Limits::DEFAULT, stop.clone()));
        Ok(Server {
            link,
            tasks,
            stop,
            threads,
        })
    }
}

impl Server {
    /// Answers the requests that have begun. Its jobs wait for the next console.
    pub async fn finish(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.tasks.join_all()).await;
        let _ = tokio::time::timeout(LAST_ANSWERS, self.threads.close()).await;
    }
}
