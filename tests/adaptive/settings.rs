//! Bounds, and moving an adaptive limit by hand.

use tower_bounded::{Limit, Limiter, Queue};

fn make(limit: Limit) -> Result<Limiter, String> {
    Limiter::try_new("api", limit, Queue::adaptive(usize::MAX)).map_err(|error| error.to_string())
}

#[test]
fn bounds_that_cannot_work_name_the_value_and_the_remedy() {
    for (limit, words) in [
        (Limit::adaptive().min(0), "give `min` and `max` 1 or more"),
        (Limit::adaptive().max(0), "give `min` and `max` 1 or more"),
        (Limit::adaptive().min(9).max(8), "`min(9)` is above `max(8)`; lower the one"),
        (
            Limit::fixed(8).max(9),
            "a fixed limit of 8 has no `min` or `max`; use `Limit::adaptive()`",
        ),
    ] {
        let message = make(limit).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_bounds_work() {
    for (limit, first) in [
        (Limit::adaptive().max(1), 1),
        (Limit::adaptive().max(usize::MAX), 4),
        (Limit::adaptive().min(10_000), 10_000),
        (Limit::adaptive().min(usize::MAX), usize::MAX),
    ] {
        let limiter = make(limit).unwrap();
        for _ in 0..50 {
            limiter.run(tokio::time::sleep(crate::support::ms(5))).await.unwrap();
        }
        assert_eq!(limiter.stats().limit, first);
    }
}

#[test]
fn set_limit_moves_it_within_its_bounds() {
    let limiter = make(Limit::adaptive().min(2).max(100)).unwrap();
    limiter.set_limit(100).unwrap();
    for outside in [1, 101] {
        let message = limiter.set_limit(outside).unwrap_err().to_string();
        assert!(message.contains("use 2 to 100"), "{message}");
    }
    assert_eq!(limiter.stats().limit, 100);
}

#[cfg(feature = "metrics")]
#[test]
fn the_gauge_follows_the_limit() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        let limiter = Limiter::new("gauged", Limit::adaptive().max(9), Queue::adaptive(8));
        limiter.set_limit(8).unwrap();
        for _ in 0..8 {
            limiter.try_acquire().unwrap().record(tower_bounded::Outcome::Overload);
        }
        assert_eq!(limiter.stats().limit, 1);
        let text = recorder.handle().render();
        assert!(text.contains("bounded_limit{name=\"gauged\"} 1\n"), "{text}");
    });
}

#[test]
fn waiting_for_it_needs_no_runtime() {
    let limiter = Limiter::new("api", Limit::adaptive(), Queue::fifo(8));
    let held = [(); 4].map(|()| limiter.try_acquire().unwrap());
    let mut waiter = tokio_test::task::spawn(limiter.acquire());
    assert!(waiter.poll().is_pending());
    drop(held);
    assert!(matches!(waiter.poll(), std::task::Poll::Ready(Ok(_))));
}
