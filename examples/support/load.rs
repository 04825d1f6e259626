//! Load that arrives on schedule however slowly it is answered, as the public's does.

use std::{net::SocketAddr, time::Duration};

use axum::http::StatusCode;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tower::BoxError;

use super::net::Client;

/// Enough that the server's cap on streams for each connection limits nothing.
const CONNECTIONS: usize = 8;

pub(crate) struct Load {
    pub(crate) per_second: u32,
    pub(crate) seconds: u32,
    /// How long a client waits before it hangs up.
    pub(crate) patience: Duration,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// The latency of each request that was served in time, shortest first.
    pub(crate) served: Vec<Duration>,
    pub(crate) refused: usize,
    pub(crate) gave_up: usize,
}

impl Load {
    /// Sends `GET /` to `server`, and calls `each_second` as the time passes.
    pub(crate) async fn send(
        &self,
        server: SocketAddr,
        mut each_second: impl FnMut(),
    ) -> Result<Outcome, BoxError> {
        let clients: Vec<_> = (0..CONNECTIONS).map(|_| Client::new(server)).collect();
        let mut requests = JoinSet::new();
        let start = Instant::now();
        for (n, client) in (1..=self.per_second * self.seconds).zip(clients.into_iter().cycle()) {
            // Latency counts from when a request was due, so a late sender hides no delay.
            let due = start + Duration::from_secs(n.into()) / self.per_second;
            let deadline = due + self.patience;
            sleep_until(due).await;
            requests
                .spawn(async move { (timeout_at(deadline, client.get("/")).await, due.elapsed()) });
            if n % self.per_second == 0 {
                each_second();
            }
        }

        let mut outcome = Outcome::default();
        for (answer, latency) in requests.join_all().await {
            match answer {
                Ok(Ok((status, _))) if latency <= self.patience => match status {
                    StatusCode::OK => outcome.served.push(latency),
                    StatusCode::SERVICE_UNAVAILABLE => outcome.refused += 1,
                    status => return Err(format!("the server answered {status}").into()),
                },
                // A server that falls far behind also closes connections, which is no answer either.
                _ => outcome.gave_up += 1,
            }
        }
        outcome.served.sort_unstable();
        Ok(outcome)
    }
}

impl Outcome {
    /// The 99th percentile of the requests that were not refused, or `None` if it lies among those
    /// whose clients gave up.
    pub(crate) fn p99(&self) -> Option<Duration> {
        let rank = ((self.served.len() + self.gave_up) * 99).div_ceil(100);
        self.served.get(rank.checked_sub(1)?).copied()
    }
}
