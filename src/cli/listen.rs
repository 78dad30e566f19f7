//! What `run` serves over HTTP: metrics, probes and webhooks. `console` serves the rest.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use crate::config::{Limits, Pipeline, Problem};
use crate::pg::Store;
use crate::runtime::listener::serve;
use crate::source::webhook::{self, Intake};
use crate::telemetry::{Metrics, http};

const LAST_ANSWERS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Addresses {
    /// Serve /metrics, /healthz, /readyz and webhooks on this address, such as 0.0.0.0:9464
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve webhooks on this address instead, and nothing else on it
    #[arg(long, value_name = "ADDR")]
    webhook_listen: Option<String>,
}

pub struct Listeners {
    /// For each pipeline that takes webhooks.
    pub intakes: Vec<Option<Arc<Intake>>>,
    servers: JoinSet<()>,
    stop: CancellationToken,
}

impl Listeners {
    /// Needs no database, so that a webhook gets its 503 while there is none.
    pub async fn start(
        addresses: &Addresses,
        pipelines: &[Pipeline],
        metrics: &Metrics,
        ready: Arc<AtomicBool>,
        until_idle: bool,
    ) -> Result<Self, Error> {
        let mut hooks = Router::new();
        let mut intakes = Vec::new();
        let mut paths = HashMap::new();
        for pipeline in pipelines {
            let mut intake = None;
            for (source, hook) in pipeline
                .sources
                .iter()
                .filter_map(|source| Some((source, source.webhook.as_ref()?)))
            {
                let refuse = |cause: String, fix| {
                    Err(pipeline
                        .problems(vec![Problem::new(source.line, cause, fix)])
                        .into())
                };
                if let Some(other) = paths.insert(&hook.path, &pipeline.file) {
                    return refuse(
                        format!("{other} has the path {} too", hook.path),
                        "give each source its own",
                    );
                } else if addresses.listen.is_none()
                    && addresses.webhook_listen.is_none()
                    && !until_idle
                {
                    return refuse(
                        "nothing listens for these webhooks".into(),
                        "add --listen or --webhook-listen, such as 0.0.0.0:8080",
                    );
                } else if intake.is_none() {
                    let started = intake.insert(Intake::start(Store::new(pipeline)?, pipeline));
                    hooks =
                        webhook::route(hooks, pipeline, started, &metrics.for_pipeline(pipeline));
                }
            }
            intakes.push(intake);
        }
        let watched = intakes.clone();
        let probes = http::routes(metrics.clone(), move || {
            if !ready.load(Ordering::Relaxed) {
                return Some("starting or stopping\n");
            }
            let is_failing = watched.iter().flatten().any(|intake| intake.is_failing());
            is_failing.then_some("cannot store webhooks\n")
        });
        let with_hooks = pipelines
            .iter()
            .zip(&intakes)
            .filter(|(_, intake)| intake.is_some())
            .map(|(pipeline, _)| pipeline.limits);
        let limits = with_hooks
            .max_by_key(|limits| limits.connections)
            .unwrap_or(Limits::DEFAULT);
        let mut servers = JoinSet::new();
        let stop = CancellationToken::new();
        let (probes, probe_limits) = match &addresses.webhook_listen {
            Some(address) => {
                let listener = bind("--webhook-listen", address).await?;
                tracing::info!(webhooks = %listener.local_addr()?, "listening");
                servers.spawn(serve(listener, hooks, limits, stop.clone()));
                (probes, Limits::DEFAULT)
            }
            None => (probes.merge(hooks), limits),
        };
        if let Some(address) = &addresses.listen {
            let listener = bind("--listen", address).await?;
            tracing::info!(address = %listener.local_addr()?, "listening");
            servers.spawn(serve(listener, probes, probe_limits, stop.clone()));
        }
        Ok(Self {
            intakes,
            servers,
            stop,
        })
    }

    /// Answers the requests that have begun.
    pub async fn finish(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.servers.join_all()).await;
    }
}

pub async fn bind(flag: &str, address: &str) -> Result<TcpListener, Error> {
    let bound = TcpListener::bind(&resolve(flag, address).await?[..]).await;
    bound.map_err(|error| cannot_listen(flag, address, &error))
}

pub async fn resolve(flag: &str, address: &str) -> Result<Vec<SocketAddr>, Error> {
    let whole = if address.starts_with(':') {
        format!("0.0.0.0{address}")
    } else {
        address.to_owned()
    };
    let found = tokio::net::lookup_host(whole).await;
    Ok(found
        .map_err(|error| cannot_listen(flag, address, &error))?
        .collect())
}

fn cannot_listen(flag: &str, address: &str, error: &std::io::Error) -> Error {
    Error::usage(
        format!("cannot listen on {address}: {error}"),
        format!("give {flag} a free host:port, such as 127.0.0.1:9464"),
    )
}
