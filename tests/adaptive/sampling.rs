//! Which calls are timed. A timed call is one that allocates.

use std::time::Duration;

use tokio::time::advance;
use tower_bounded::{Limit, Limiter, WhenFull};

/// Makes calls at a rate, and counts those that were timed.
async fn timed(limiter: &Limiter, per_second: u32, calls: usize) -> usize {
    let mut timed = 0;
    for _ in 0..calls {
        let call = allocation_counter::measure(|| drop(limiter.try_acquire().unwrap()));
        timed += usize::from(call.count_total > 0);
        advance(Duration::from_secs(1) / per_second).await;
    }
    timed
}

#[tokio::test(start_paused = true)]
async fn every_call_is_timed_but_at_a_peak_when_8_to_32_a_millisecond_are() {
    let limiter = Limiter::new("sampled", Limit::adaptive().min(8), WhenFull::Reject);
    assert_eq!(timed(&limiter, 25_000, 1000).await, 1000);

    timed(&limiter, 250_000, 1000).await;
    let in_20_ms = timed(&limiter, 250_000, 5000).await;
    assert!((8 * 20..=32 * 20).contains(&in_20_ms), "{in_20_ms}");

    timed(&limiter, 1000, 100).await;
    assert_eq!(timed(&limiter, 1000, 100).await, 100);
}
