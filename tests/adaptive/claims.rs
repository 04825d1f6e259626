//! Costs, keys and priorities on an adaptive limit.

use tokio::time::sleep;
use tower_bounded::{Claim, Limit, Limiter, Queue, WhenFull};

use crate::support::{Workers, adaptive, ms, offer, usual_limit};

#[tokio::test(start_paused = true)]
async fn it_finds_the_capacity_when_the_cost_does_not_divide_the_limit() {
    for when_full in [WhenFull::Reject, Queue::adaptive(512).into()] {
        for cost in [3, 10, 50] {
            let limiter = Limiter::new("costly", Limit::adaptive(), when_full);
            let workers = Workers::new(10);
            let call = |_| {
                let workers = workers.clone();
                limiter.run_with(Claim::new().cost(cost), async move { workers.serve().await })
            };
            let calls = usual_limit(&limiter, offer(2, 2000, call)).await / cost;
            assert!((9..=12).contains(&calls), "{when_full:?}, cost {cost}: {calls} at once");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_is_refused_at_its_own_ceiling_does_not_raise_the_limit() {
    for millis in [10, 5000] {
        let limiter = Limiter::new("keyed", Limit::adaptive().per_key(2), Queue::adaptive(512));
        let call =
            |_| limiter.run_with(Claim::new().key("only"), async move { sleep(ms(millis)).await });
        offer(1, 5000, call).await;
        assert!(limiter.stats().limit <= 6, "{millis} ms: {}", limiter.stats().limit);
    }
}

#[tokio::test(start_paused = true)]
async fn critical_work_is_served_while_the_limit_is_being_found() {
    let (limiter, workers) = (adaptive(), Workers::new(20));
    let call = |n| {
        let (workers, claim) = (workers.clone(), Claim::new().priority(i8::from(n % 5 == 0)));
        let call = limiter.run_with(claim, async move { workers.serve().await });
        async move { call.await.is_err() && n % 5 == 0 }
    };
    assert_eq!(offer(6, 1500, call).await.iter().filter(|&&lost| lost).count(), 0);
}
