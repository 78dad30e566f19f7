//! `counterfoil console`.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::Error;
use super::signals::stop_on_signal;
use super::{listen, output, pipeline_file};
use crate::config::Pipeline;
use crate::console::{Console, Server};

#[derive(clap::Args)]
pub struct Arguments {
    /// Pipeline files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to serve it. Any address but loopback needs `console.auth`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9465")]
    listen: String,
}

pub async fn run(arguments: Arguments, json: bool) -> Result<(), Error> {
    let pipelines = pipeline_file::load_all(&arguments.files)?;
    let stop = stop_on_signal(Arc::default())?;
    let server = start(&pipelines, "--listen", &arguments.listen, json).await?;
    stop.cancelled().await;
    server.finish().await;
    Ok(())
}

/// Prints its link. That may hold a token, so it is no log line.
pub async fn start(
    pipelines: &[Pipeline],
    flag: &str,
    address: &str,
    json: bool,
) -> Result<Server, Error> {
    let resolved = listen::resolve(flag, address).await?;
    let is_on_loopback = resolved.iter().all(|address| address.ip().is_loopback());
    let console = Console::new(pipelines, is_on_loopback)?;
    let server = console.serve(listen::bind(flag, address).await?)?;
    match json {
        true => output::json_line(&serde_json::json!({ "console": server.link }))?,
        false => output::line(&format!("The console is at {}", server.link))?,
    }
    Ok(server)
}
