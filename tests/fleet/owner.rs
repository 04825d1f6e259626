//! The handle: nothing outlives it.

use tokio::{runtime::Handle, time::timeout};
use tower_bounded::{Claim, Reason, WhenFull};

use crate::rig::{PATIENCE, Redis, config, connect, ms, until};

const HELD: [&str; 3] = ["HGET", "bounded:{fleet:db}:v1:state", "held"];

#[tokio::test]
async fn dropping_it_stops_the_task_and_every_admission() {
    let redis = Redis::settled().await;
    let fleet = redis.join(config(1, WhenFull::Wait)).await;
    let limiter = fleet.limiter().clone();
    let running = limiter.acquire().await.unwrap();
    let mut waiter = limiter.acquire();
    assert!(futures::poll!(&mut waiter).is_pending());

    drop((fleet, running));
    assert_eq!(waiter.await.unwrap_err().reason(), Reason::Closed);
    assert_eq!(limiter.try_acquire().unwrap_err().reason(), Reason::Closed);
    until("no task is left", async || Handle::current().metrics().num_alive_tasks() == 0).await;
}

#[test]
fn a_runtime_that_stops_takes_the_limiter_with_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let redis = runtime.block_on(Redis::settled());
    let fleet = runtime.block_on(redis.join(config(1, WhenFull::Wait)));
    drop(runtime);
    assert_eq!(fleet.limiter().try_acquire().unwrap_err().reason(), Reason::Closed);
}

#[tokio::test]
async fn a_shutdown_renews_while_it_drains_and_then_leaves_nothing() {
    let redis = Redis::settled().await;
    let fleet = config(4, WhenFull::Wait).lease(ms(1000)).join(connect(redis.port)).await.unwrap();
    let limiter = fleet.limiter().clone();
    let running = limiter.acquire_with(Claim::new().cost(4)).await.unwrap();
    let mut shutdown = Box::pin(fleet.drain(PATIENCE));
    assert_eq!(limiter.try_acquire().unwrap_err().reason(), Reason::Closed);
    assert!(timeout(ms(1200), &mut shutdown).await.is_err());
    assert_eq!(limiter.stats().limit, 4);

    drop(running);
    shutdown.await.unwrap();
    assert_eq!(redis.query::<usize>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn a_shutdown_that_runs_out_of_time_keeps_the_slots_of_running_work() {
    let redis = Redis::settled().await;
    let fleet = redis.join(config(16, WhenFull::Wait)).await;
    drop(fleet.limiter().acquire_with(Claim::new().cost(10)).await.unwrap());
    let _running = fleet.limiter().acquire_with(Claim::new().cost(3)).await.unwrap();
    assert_eq!(fleet.drain(ms(10)).await.unwrap_err().running, 3);
    assert_eq!(redis.query::<usize>(&HELD).await, 3);
}
