//! A process with little work, among others that always have more.

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tower_bounded::{Queue, WhenFull, fleet::Fleet};

use crate::rig::{PATIENCE, Redis, config, ms, until};

async fn busy(redis: &Redis, limit: usize) -> (Fleet, JoinSet<()>) {
    let fleet = redis.join(config(limit, WhenFull::Wait)).await;
    let caller = |_| {
        let limiter = fleet.limiter().clone();
        async move { while limiter.run(async { sleep(ms(3)).await }).await.is_ok() {} }
    };
    let callers = (0..4 * limit).map(caller).collect();
    (fleet, callers)
}

#[tokio::test]
async fn rare_work_goes_ahead_of_those_who_have_just_had_a_turn() {
    let redis = Redis::settled().await;
    let rare = redis.join(config(1, WhenFull::Wait)).await;
    let others = futures::future::join_all((0..6).map(|_| busy(&redis, 1))).await;
    let admitted =
        || others.iter().map(|(fleet, _)| fleet.limiter().stats().admitted).collect::<Vec<_>>();
    let served_since =
        |then: &[u64]| admitted().iter().zip(then).filter(|(now, then)| now > then).count();
    for _ in 0..2 {
        let before = admitted();
        until("each has had a turn", async || served_since(&before) == others.len()).await;
        let before = admitted();
        let _permit = timeout(PATIENCE, rare.limiter().acquire()).await.unwrap().unwrap();
        // The one whose turn it was, and one more if that was just ending.
        assert!(served_since(&before) <= 2, "it waited for {} others", served_since(&before));
    }
}

#[tokio::test]
async fn rare_work_that_cannot_wait_is_served_in_the_end_and_then_frees_the_slot() {
    let redis = Redis::settled().await;
    let (greedy, _callers) = busy(&redis, 2).await;
    let has_both = async || greedy.limiter().stats().limit == 2;
    until("it has both", has_both).await;
    let rare = redis.join(config(2, Queue::fifo(4).max_wait(ms(0)))).await;
    let requests = async {
        while rare.limiter().acquire().await.is_err() {
            sleep(ms(450)).await;
        }
    };
    timeout(PATIENCE, requests).await.expect("it starved");
    until("it has both again", has_both).await;
}
