//! Who gets the slots.

use std::time::Duration;

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tower_bounded::{Claim, WhenFull, fleet::Fleet};

use crate::rig::{
    PATIENCE, Redis, config,
    loads::{self, UNEVEN_LIMIT},
    ms, until,
    worker::{Worker, peak},
};

fn keep_busy(fleet: &Fleet, callers: usize) -> JoinSet<()> {
    let caller = |_| {
        let limiter = fleet.limiter().clone();
        async move { while limiter.run(async { sleep(ms(5)).await }).await.is_ok() {} }
    };
    (0..callers).map(caller).collect()
}

async fn members<const N: usize>(redis: &Redis, limits: [usize; N]) -> [Fleet; N] {
    let joins = limits.map(|limit| redis.join(config(limit, WhenFull::Wait)));
    futures::future::join_all(joins).await.try_into().unwrap()
}

async fn until_leased<const N: usize>(fleets: &[Fleet; N], slots: [usize; N]) {
    let leased = || fleets.each_ref().map(|fleet| fleet.limiter().stats().limit);
    until(&format!("they lease {slots:?}"), async || leased() == slots).await;
}

#[tokio::test]
async fn four_processes_under_uneven_load_fill_the_limit_and_never_pass_it() {
    let figures = loads::uneven(ms(2000)).await;
    println!("{figures}");
    assert_eq!(figures.peak, UNEVEN_LIMIT);
    // The benchmark, which has the machine to itself, holds this to 95%.
    assert!(figures.in_use > 0.6);
    assert!(figures.shares[0] < 1.5 * figures.shares[1], "five times the callers got more");
}

#[tokio::test]
async fn shares_are_max_min_fair_and_idle_slots_go_back() {
    let redis = Redis::settled().await;
    let fleets = members(&redis, [20; 4]).await;
    let greedy = keep_busy(&fleets[0], 100);
    until_leased(&fleets, [20, 0, 0, 0]).await;
    let others = [keep_busy(&fleets[1], 30), keep_busy(&fleets[2], 4), keep_busy(&fleets[3], 2)];
    until_leased(&fleets, [7, 7, 4, 2]).await;
    drop(greedy);
    until_leased(&fleets, [0, 14, 4, 2]).await;
    drop(others);
    let has_one_at_most = |fleet: &Fleet| fleet.limiter().stats().limit <= 1;
    until("only spares are left", async || fleets.iter().all(has_one_at_most)).await;
}

#[tokio::test]
async fn slots_that_work_occupies_are_not_given_back() {
    let redis = Redis::settled().await;
    let fleets = members(&redis, [4; 2]).await;
    let acquires = (0..4).map(|_| fleets[0].limiter().acquire());
    let mut permits = futures::future::try_join_all(acquires).await.unwrap();
    let _callers = keep_busy(&fleets[1], 4);
    until_leased(&fleets, [2, 0]).await;
    sleep(ms(100)).await;
    assert_eq!(fleets[1].limiter().stats().admitted, 0);
    permits.pop();
    until_leased(&fleets, [2, 1]).await;
}

#[tokio::test]
async fn work_that_costs_more_than_a_fair_share_gets_its_turn() {
    let redis = Redis::settled().await;
    let fleets = members(&redis, [6; 3]).await;
    let _callers = [keep_busy(&fleets[0], 20), keep_busy(&fleets[1], 20)];
    until_leased(&fleets, [3, 3, 0]).await;
    for cost in [4, 6] {
        let costly = fleets[2].limiter().run_with(Claim::new().cost(cost), async {
            fleets.iter().map(|fleet| fleet.limiter().stats().in_flight).sum::<usize>()
        });
        assert!(timeout(PATIENCE, costly).await.unwrap().unwrap() <= 6);
    }
    until_leased(&fleets, [3, 3, 0]).await;
}

#[tokio::test]
async fn with_fewer_slots_than_processes_each_gets_turns() {
    let redis = Redis::settled().await;
    let workers = (0..4).map(|_| Worker::join(redis.port, 1, PATIENCE, 0));
    let workers = futures::future::join_all(workers).await;
    workers.iter().for_each(|worker| worker.keep_busy(4, ms(10)));
    for worker in workers.iter().cycle().take(8) {
        worker.until_it_has_done(1).await;
    }
    assert_eq!(peak(&workers.iter().collect::<Vec<_>>()).await, 1);
}

#[tokio::test]
async fn a_thousand_members_share_a_hundred_slots_and_none_starves() {
    let figures = loads::thousand(100, 1, Duration::from_secs(30), ms(500)).await;
    println!("{figures}");
    assert!((50..=100).contains(&figures.peak));
    assert!(figures.scripts_a_second < 8000.0);
}

#[tokio::test]
async fn the_lowest_limit_holds_for_as_long_as_a_process_gives_it() {
    let redis = Redis::settled().await;
    let fleets = members(&redis, [usize::MAX]).await;
    let _callers = keep_busy(&fleets[0], 30);
    until("it runs them all", async || fleets[0].limiter().stats().in_flight == 30).await;
    let modest = redis.join(config(5, WhenFull::Wait).lease(PATIENCE)).await;
    until_leased(&fleets, [5]).await;
    assert_eq!((fleets[0].status().limit, fleets[0].status().processes), (5, 2));

    modest.limiter().set_limit(9).unwrap();
    until_leased(&fleets, [9]).await;
    fleets[0].limiter().set_limit(12).unwrap();
    modest.drain(PATIENCE).await.unwrap();
    until_leased(&fleets, [12]).await;
}
