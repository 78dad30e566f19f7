//! `counterfoil run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{OptionFuture, join_all};
use tracing::Instrument;

use super::error::Error;
use super::listen::{Addresses, Listeners};
use super::pipeline_file::{self, all_or_problems};
use super::signals::stop_on_signal;
use super::{console, output};
use crate::config::Pipeline;
use crate::console::Server;
use crate::model::outcome::{Effect, Outcome};
use crate::runtime::runner::{Ending, Runner};
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Pipeline files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit once caught up with the ends seen at start
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    addresses: Addresses,
    /// Serve the web console and its API on this address, such as 127.0.0.1:9465
    #[arg(long, value_name = "ADDR")]
    console_listen: Option<String>,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let pipelines = pipeline_file::load_all(&arguments.files)?;
    let metrics = Metrics::new().map_err(|error| Error::Failed(error.to_string()))?;
    let ready = Arc::new(AtomicBool::new(false));
    let stop = stop_on_signal(ready.clone())?;
    let console = match &arguments.console_listen {
        Some(address) => Some(console::start(&pipelines, "--console-listen", address, json).await?),
        None => None,
    };
    let listeners = Listeners::start(
        &arguments.addresses,
        &pipelines,
        &metrics,
        ready.clone(),
        arguments.until_idle,
    )
    .await?;

    // Every file is checked against its database before any of them consumes.
    let opening = join_all(
        pipelines
            .iter()
            .map(|pipeline| Runner::open(pipeline, &metrics).instrument(span(pipeline))),
    );
    let Some(opened) = stop.run_until_cancelled(opening).await else {
        return exit_status(Ending::Stopped, arguments.until_idle);
    };
    let runners = all_or_problems(opened)?;
    ready.store(!stop.is_cancelled(), Ordering::Relaxed);

    let mut endings = join_all(runners.iter().zip(&listeners.intakes).map(
        async |(runner, intake)| {
            let ending = runner
                .run(intake.as_deref(), arguments.until_idle, &stop)
                .instrument(span(runner.pipeline()))
                .await;
            // A process that has lost a pipeline must not go on looking healthy.
            if let Ending::Crashed(_) = ending {
                stop.cancel();
            }
            ending
        },
    ))
    .await;
    tokio::join!(
        listeners.finish(),
        OptionFuture::from(console.map(Server::finish))
    );
    for runner in &runners {
        report(runner, arguments.until_idle, json).await?;
    }
    // The ending that stopped the others says the most.
    endings.sort_by_key(|ending| matches!(ending, Ending::Stopped));
    endings
        .into_iter()
        .try_for_each(|ending| exit_status(ending, arguments.until_idle))
}

fn span(pipeline: &Pipeline) -> tracing::Span {
    tracing::error_span!("run", pipeline = pipeline.name)
}

fn exit_status(ending: Ending, until_idle: bool) -> Result<(), Error> {
    match ending {
        Ending::Stopped if until_idle => {
            Err(Error::Failed("stopped before catching up".to_owned()))
        }
        Ending::CaughtUp | Ending::Stopped => Ok(()),
        Ending::Stuck(pause) => Err(Error::Failed(format!(
            "paused ({}): {pause}",
            pause.reason.name()
        ))),
        Ending::Crashed(cause) => Err(Error::Failed(cause)),
    }
}

async fn report(runner: &Runner, until_idle: bool, json: bool) -> std::io::Result<()> {
    let (held, mut entities) = runner.held().await;
    let mut ignored_types = runner.metrics().ignored_types();
    // Types and entities are values of payloads, and a service's output ends in its log.
    if !until_idle {
        ignored_types.clear();
        entities.clear();
    }
    let pipeline = runner.pipeline();
    let total = runner.metrics().total().with_held(held.held_events as u64);
    let deliveries =
        Some(runner.metrics().deliveries(pipeline)).filter(|_| !pipeline.destinations.is_empty());
    if json {
        let mut report = total.to_json(pipeline);
        if !ignored_types.is_empty() {
            report["ignored_types"] = ignored_types.into();
        }
        if !entities.is_empty() {
            report["entities"] = serde_json::json!(entities);
        }
        deliveries
            .into_iter()
            .flatten()
            .for_each(|(outcome, count)| report["messages"][outcome] = count.into());
        return output::json_line(&report);
    }
    output::line(&format!("{}: {}", pipeline.name, total.summary()))?;
    let failed = total.events(Outcome::Failed);
    if until_idle
        && failed > 0
        && let Some(open) = runner.open_failures().await.filter(|&open| open < failed)
    {
        output::line(&format!(
            "  {open} failures are still open; a retry has cured the rest, such as children that came before their parents"
        ))?;
    }
    output::ignored_types("  ", &ignored_types)?;
    if let Some(deliveries) = deliveries {
        output::line(&format!(
            "  messages: {}",
            deliveries
                .map(|(outcome, count)| format!("{count} {outcome}"))
                .join(", ")
        ))?;
    }
    for (index, handler) in pipeline.handlers.iter().enumerate() {
        let skips = Effect::SKIPS
            .into_iter()
            .filter(|&skip| total.effects(index, skip) > 0);
        let skips: Vec<String> = skips
            .map(|skip| format!("{} {}", total.effects(index, skip), skip.name()))
            .collect();
        if !skips.is_empty() {
            output::line(&format!("  {} skipped {}", handler.name, skips.join(", ")))?;
        }
    }
    output::held(&held, &entities)
}
