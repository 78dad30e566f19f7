//! Serves HTTP within limits on connections and on the time that headers may take.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::config::Limits;

const MAX_HEADER_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_millis(500);

/// After `stop`, returns once the requests that had begun are answered.
pub async fn serve(listener: TcpListener, routes: Router, limits: Limits, stop: CancellationToken) {
    let seats = Arc::new(Semaphore::new(limits.connections));
    let standing = Arc::new(Semaphore::new(64));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((mut stream, _)) = accepted else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let routes = routes.clone();
        let stop = stop.clone();
        if let Ok(seat) = seats.clone().try_acquire_owned() {
            tokio::spawn(async move {
                let last_words = converse(&mut stream, routes, limits, stop).await;
                hang_up(stream, last_words).await;
                drop(seat);
            });
        } else if let Ok(place) = standing.clone().try_acquire_owned() {
            tokio::spawn(async move {
                hang_up(stream, Some("503 Service Unavailable\r\nretry-after: 5")).await;
                drop(place);
            });
        }
    }
    drop(listener);
    let _ = seats.acquire_many(limits.connections as u32).await;
}

/// Returns the status to send, if hyper has given up without one.
async fn converse(
    stream: &mut TcpStream,
    routes: Router,
    limits: Limits,
    stop: CancellationToken,
) -> Option<&'static str> {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(limits.request_time)
        .max_buf_size(MAX_HEADER_BYTES)
        .half_close(true);
    let mut connection = std::pin::pin!(
        builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    let ended = match stop.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    ended
        .is_err_and(|error| error.is_timeout())
        .then_some("408 Request Timeout")
}

/// Closing with a request unread would reset the connection, and the client could lose the answer.
async fn hang_up(mut stream: TcpStream, status: Option<&str>) {
    let farewell = async {
        if let Some(status) = status {
            stream
                .write_all(
                    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                        .as_bytes(),
                )
                .await?;
        }
        let _ = stream.shutdown().await;
        let mut unread = vec![0; 16 << 10];
        while stream.read(&mut unread).await? > 0 {}
        Ok::<_, std::io::Error>(())
    };
    let _ = tokio::time::timeout(LINGER, farewell).await;
}
