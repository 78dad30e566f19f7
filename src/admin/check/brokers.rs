//! Tells quickly whether any broker is there. A Kafka client takes seconds to give up.

use std::time::Duration;

use futures_util::future::select_ok;
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(1);
const USUAL_PORT: u16 = 9092;

/// `brokers` is as in `kafka.brokers`.
pub async fn any_listens(brokers: &str) -> bool {
    // `split` gives at least one item, which `select_ok` needs.
    let attempts = brokers
        .split(',')
        .map(|broker| Box::pin(TcpStream::connect(address(broker))));
    matches!(
        tokio::time::timeout(PATIENCE, select_ok(attempts)).await,
        Ok(Ok(_))
    )
}

fn address(broker: &str) -> String {
    let broker = broker.trim();
    let broker = broker.split_once("://").map_or(broker, |(_, rest)| rest);
    match broker.rsplit_once(':') {
        Some((_, port)) if port.parse::<u16>().is_ok() => broker.to_owned(),
        _ => format!("{broker}:{USUAL_PORT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_may_have_a_protocol_and_lack_a_port() {
        assert_eq!(
            ["SSL://a:1", " b", "[::1]", "[::1]:2"].map(address),
            ["a:1", "b:9092", "[::1]:9092", "[::1]:2"]
        );
    }
}
