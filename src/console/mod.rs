//! The web console, and the JSON API that it is built on.
//!
//! A request passes `guard`, and `auth` says who sent it. A function of `api` then answers it by
//! calling `admin`, and `sight` removes what that person may not see. `pages` calls those same
//! functions, and renders their answers. The browser makes every change through the API.

mod access_rules;
mod api;
mod auth;
mod guard;
mod http;
mod paced;
mod pages;
mod payload;
mod problem;
mod range;
mod sight;
mod site;
mod state;
mod survey;
mod threads;
mod words;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::middleware;
use reqwest::Url;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::state::Console;
use self::threads::Threads;
use crate::config::Limits;
use crate::runtime::listener::serve;

const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// A console that is serving.
pub struct Server {
    /// Where to open it. It holds the token, if that was made up.
    pub link: String,
    tasks: JoinSet<()>,
    stop: CancellationToken,
    threads: Threads,
}

impl Console {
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
