//! The adaptive queue, with a limit that does not move.

use std::{future::pending, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
use tower_bounded::{Limiter, Queue, QueueLayer, Reason, Rejection};

use crate::support::{ms, offer};

#[tokio::test(start_paused = true)]
async fn a_burst_is_served_oldest_first_and_in_full() {
    let limiter = Limiter::new("burst", 2, Queue::adaptive(512));
    // The second burst meets a queue that knows the service time.
    for _ in 0..2 {
        let start = Instant::now();
        let call = |_| {
            limiter.run(async move {
                sleep(ms(10)).await;
                start.elapsed()
            })
        };
        let ends: Vec<_> = join_all((0..20).map(call)).await.into_iter().flatten().collect();
        assert_eq!(ends, (0..20).map(|n| ms(10 * (n / 2 + 1))).collect::<Vec<_>>());
    }
}

/// When each call came, how it ended, and how long that took. Four slots can serve 0.4 a millisecond.
type Fate = (usize, Result<(), Reason>, Duration);

fn check_standing_overload(fates: &[Fate]) {
    let late = || fates.iter().filter(|(n, ..)| (1000..2900).contains(n));
    let served = || late().filter(|(_, result, _)| result.is_ok());
    assert!((750..=770).contains(&served().count()), "{}", served().count());
    assert!(served().all(|(.., took)| *took <= ms(20)));
    for (_, result, took) in late().filter(|(_, result, _)| result.is_err()) {
        assert_eq!(*result, Err(Reason::Timeout));
        assert!((ms(25)..=ms(35)).contains(took), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn standing_overload_is_served_newest_first_and_the_stale_are_shed() {
    let limiter = Limiter::new("standing", 4, Queue::adaptive(512));
    let call = |n| {
        let (start, call) = (Instant::now(), limiter.run(async { sleep(ms(10)).await }));
        async move { (n, call.await.map_err(|refused| refused.reason()), start.elapsed()) }
    };
    check_standing_overload(&offer(1, 3000, call).await);
}

#[tokio::test(start_paused = true)]
async fn what_is_stale_follows_the_service_time() {
    let limiter = Limiter::new("faster", 4, Queue::adaptive(512));
    offer(100, 1, |_| limiter.run(async { sleep(ms(1000)).await })).await;
    let call = |n| {
        let (start, call) = (Instant::now(), limiter.run(async { sleep(ms(10)).await }));
        async move { (n, call.await.map_err(|refused| refused.reason()), start.elapsed()) }
    };
    offer(1, 500, call).await;
    check_standing_overload(&offer(1, 3000, call).await);
}

#[tokio::test(start_paused = true)]
async fn a_queue_layer_does_the_same() {
    let service = ServiceBuilder::new()
        .layer(QueueLayer::new("standing", Queue::adaptive(512)))
        .concurrency_limit(4)
        .service(service_fn(async |()| {
            sleep(ms(10)).await;
            Ok::<_, std::convert::Infallible>(())
        }));
    let reason = |error: BoxError| error.downcast_ref::<Rejection>().unwrap().reason();
    let call = |n| {
        let (start, call) = (Instant::now(), service.clone().oneshot(()));
        async move { (n, call.await.map_err(reason), start.elapsed()) }
    };
    check_standing_overload(&offer(1, 3000, call).await);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_parked_for_ever() {
    let queue = Queue::adaptive(8);
    for (queue, longest) in
        [(queue, 30_000), (queue.max_wait(ms(40)), 40), (queue.max_wait(ms(90_000)), 90_000)]
    {
        let limiter = Limiter::new("hung", 1, queue);
        let (_hung, start) = (limiter.try_acquire(), Instant::now());
        let refused = limiter.run(pending::<()>()).await.unwrap_err();
        assert_eq!((refused.reason(), start.elapsed()), (Reason::Timeout, ms(longest)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_lasts_a_while_is_served_in_time_once_it_is_over() {
    let limiter = Limiter::new("burst", 20, Queue::adaptive(512));
    // Five times the capacity for four service times, then half of it.
    let call = |_| tokio::time::timeout(ms(220), limiter.run(async { sleep(ms(10)).await }));
    let after = async {
        sleep(ms(40)).await;
        offer(1, 500, call).await
    };
    let (burst, after) = tokio::join!(offer(10, 40, call), after);
    let served = burst.iter().chain(&after).filter(|call| matches!(call, Ok(Ok(())))).count();
    assert_eq!(served, 900);
}
