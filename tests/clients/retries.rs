//! Retries, in the order that the manual gives, against a server that has stopped answering.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Sleep, sleep};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, retry::Policy, service_fn};
use tower_bounded::{
    Breaker, BreakerLayer, CeilingLayer, Limiter, Queue, Rate, RateLimitLayer, Rejection, WhenFull,
};

const CALLS: u64 = 1000;
const TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Retries {
    left: u8,
    even_refusals: bool,
}

impl<T> Policy<(), T, BoxError> for Retries {
    type Future = Sleep;

    fn retry(&mut self, (): &mut (), result: &mut Result<T, BoxError>) -> Option<Sleep> {
        let error = result.as_ref().err()?;
        self.left = self.left.checked_sub(1)?;
        (self.even_refusals || !error.is::<Rejection>()).then(|| sleep(Duration::from_millis(20)))
    }

    fn clone_request(&mut self, (): &()) -> Option<()> {
        Some(())
    }
}

/// A server that never answers, behind a timeout, and how many attempts have reached it.
fn hung()
-> (impl Service<(), Error = BoxError, Response = (), Future: Send> + Clone + Send, Arc<AtomicU64>)
{
    let attempts = Arc::<AtomicU64>::default();
    let counter = attempts.clone();
    let server = service_fn(move |()| {
        counter.fetch_add(1, Relaxed);
        pending::<Result<(), BoxError>>()
    });
    (ServiceBuilder::new().timeout(TIMEOUT).service(server), attempts)
}

/// 100 calls a second for 10 s, each with up to three retries.
async fn offer(client: impl Service<(), Error = BoxError> + Clone, even_refusals: bool) {
    let client = ServiceBuilder::new().retry(Retries { left: 3, even_refusals }).service(client);
    let call = async |n| {
        sleep(Duration::from_millis(10 * n)).await;
        assert!(client.clone().oneshot(()).await.is_err());
    };
    join_all((0..CALLS).map(call)).await;
}

#[tokio::test(start_paused = true)]
async fn alone_three_retries_make_four_times_the_load() {
    let (server, attempts) = hung();
    offer(server, false).await;
    assert_eq!(attempts.load(Relaxed), 4 * CALLS);
}

#[tokio::test(start_paused = true)]
async fn above_a_breaker_even_careless_retries_send_a_fraction_of_the_load() {
    for even_refusals in [false, true] {
        let (server, attempts) = hung();
        let client = ServiceBuilder::new().layer(BreakerLayer::new("stock", Breaker::new())).layer(
            CeilingLayer::new(&Limiter::new("stock", 16, Queue::fifo(16).max_wait(TIMEOUT))),
        );
        offer(client.service(server), even_refusals).await;
        // The 20 that open it, at most a full ceiling and queue behind them, and three probes.
        assert!((23..=55).contains(&attempts.load(Relaxed)), "{attempts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn above_a_ceiling_or_a_rate_retries_add_nothing_to_its_bound() {
    let (server, attempts) = hung();
    let ceiling = CeilingLayer::new(&Limiter::new("stock", 5, WhenFull::Reject));
    offer(ServiceBuilder::new().layer(ceiling).service(server), true).await;
    // 50 a second either way, until the last retry at about 10.4 s.
    assert!((450..=525).contains(&attempts.load(Relaxed)), "{attempts:?}");

    let (server, attempts) = hung();
    let rate = RateLimitLayer::new("stock", Rate::per_second(50).burst(5), WhenFull::Reject);
    offer(ServiceBuilder::new().layer(rate).service(server), true).await;
    assert!((500..=525).contains(&attempts.load(Relaxed)), "{attempts:?}");
}
