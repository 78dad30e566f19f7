//! Serves HTTP within limits on connections and on the time that headers may take.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use super::pace::{Pace, Phase};
use crate::config::Limits;

const MAX_HEADER_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_millis(500);

/// After `stop`, returns once the requests that had begun are answered.
pub async fn serve(listener: TcpListener, routes: Router, limits: Limits, stop: CancellationToken) {
    let seats = Arc::new(Semaphore::new(limits.connections));
    let crowded = Arc::new(Notify::new());
    let standing = Arc::new(Semaphore::new(64));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((mut stream, _)) = accepted else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        if seats.available_permits() <= limits.connections / 4 {
            crowded.notify_waiters();
        }
        let pace = Pace::new(limits, crowded.clone());
        let routes = routes.clone();
        let stop = stop.clone();
        if let Ok(seat) = seats.clone().try_acquire_owned() {
            tokio::spawn(async move {
                let last_words = converse(&mut stream, routes, pace, stop).await;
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

/// Returns the status to send, if the client has been too slow.
async fn converse(
    stream: &mut TcpStream,
    routes: Router,
    pace: Pace,
    stop: CancellationToken,
) -> Option<&'static str> {
    let _ = stream.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| async {
        pace.set(Phase::Answering);
        let response = routes.call(request).await;
        pace.set(Phase::Idle);
        response
    });
    let mut builder = http1::Builder::new();
    // hyper's own timeout cannot tell an idle connection from headers that come slowly.
    builder
        .header_read_timeout(None)
        .max_buf_size(MAX_HEADER_BYTES)
        .half_close(true);
    let (reader, writer) = stream.split();
    let reader = InspectReader::new(reader, |bytes| pace.note_bytes(bytes));
    let io = TokioIo::new(tokio::io::join(reader, writer));
    let mut connection = std::pin::pin!(builder.serve_connection(io, service));
    let conversation = async {
        if stop
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    };
    tokio::select! {
        () = conversation => None,
        phase = pace.overdue() => (phase == Phase::Heading).then_some("408 Request Timeout"),
    }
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
