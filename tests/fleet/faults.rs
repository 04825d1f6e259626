//! Processes that are killed, paused and cut off.

use std::time::Duration;

use tower_bounded::WhenFull;

use crate::{
    proxy::{Link, Proxy},
    rig::{
        Redis, config, ms, until,
        worker::{self, FOR_EVER, Worker, levels, now, peak},
    },
};

const LIMIT: usize = 8;
const LEASE: Duration = ms(1500);
const BRIEF: Duration = ms(5);

/// The first runs the whole limit's worth for ever. The second has no load, and a long lease.
async fn holder_and_rival(holder_port: u16, redis: &Redis, local: usize) -> (Worker, Worker) {
    let (holder, rival) = tokio::join!(
        Worker::join(holder_port, LIMIT, LEASE, local),
        Worker::join(redis.port, LIMIT, 20 * LEASE, 0)
    );
    holder.keep_busy(LIMIT, FOR_EVER);
    holder.until_it_runs(LIMIT).await;
    (holder, rival)
}

#[tokio::test]
async fn a_killed_process_s_slots_return_within_one_lease() {
    worker::take_over_if_asked().await;
    let redis = Redis::settled().await;
    let (victim, heir) = holder_and_rival(redis.port, &redis, 0).await;
    heir.keep_busy(LIMIT, FOR_EVER);
    heir.until_it_says("obeyed", 1).await;
    drop(victim);
    let killed = now();
    let expiries: Vec<(String, u64)> =
        redis.query(&["ZRANGE", "bounded:{fleet:db}:v1:expiries", "0", "0", "WITHSCORES"]).await;
    let expiry = ms(expiries[0].1);
    assert!(expiry <= now() + LEASE);

    heir.until_it_runs(LIMIT).await;
    let starts = heir.times("start");
    println!("the slots were in use {:?} after the kill", starts[LIMIT - 1] - killed);
    assert!(starts[0] >= expiry, "they were lent twice");
    assert!(starts[LIMIT - 1] < expiry + ms(1000));
}

#[tokio::test]
async fn a_paused_process_admits_nothing_on_the_lease_that_it_lost() {
    let redis = Redis::settled().await;
    let (sleeper, rival) = holder_and_rival(redis.port, &redis, 0).await;
    sleeper.signal("STOP");
    rival.keep_busy(LIMIT, FOR_EVER);
    rival.until_it_runs(LIMIT).await;

    // It wakes to find its work cancelled, and its old slots wanted.
    sleeper.keep_busy(LIMIT, FOR_EVER);
    sleeper.signal("CONT");
    sleeper.until_it_says("obeyed", 2).await;
    let members = async || redis.query::<usize>(&["ZCARD", "bounded:{fleet:db}:v1:line"]).await;
    until("it is back in line", async || members().await == 2).await;
    let freed = now();
    rival.keep_busy(0, FOR_EVER);
    sleeper.until_it_says("start", 2 * LIMIT).await;
    assert!(sleeper.times("start")[LIMIT] > freed);
    // The overshoot is exactly the work that was running when it was paused.
    assert_eq!(peak(&[&sleeper, &rival]).await, 2 * LIMIT);
}

#[test]
fn an_admission_checks_the_lease_even_if_the_renewing_task_has_not_run() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_redis, fleet, permit) = runtime.block_on(async {
        let redis = Redis::settled().await;
        let fleet = redis.join(config(LIMIT, WhenFull::Wait).lease(ms(1000))).await;
        let permit = fleet.limiter().acquire().await.unwrap();
        (redis, fleet, permit)
    });
    drop(permit);
    drop(fleet.limiter().try_acquire().unwrap());
    // Nothing runs the task from here on. Redis still counts the lease for another tenth of it.
    std::thread::sleep(ms(900));
    assert!(fleet.limiter().try_acquire().is_err());
    assert_eq!(fleet.limiter().stats().limit, 0);
    assert!(runtime.block_on(fleet.limiter().acquire()).is_ok());
}

async fn cut_off_under_brief_work(link: Link, local: usize) -> usize {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let (cut, rival) = holder_and_rival(proxy.port, &redis, local).await;
    cut.keep_busy(2 * LIMIT, BRIEF);
    cut.until_it_has_done(5 * LIMIT).await;
    proxy.set(link);
    rival.keep_busy(LIMIT, FOR_EVER);
    rival.until_it_runs(LIMIT).await;
    if local == 0 {
        cut.until_it_says("refused", 2 * LIMIT).await;
        assert!(cut.times("start").last() < rival.times("start").last());
    } else {
        cut.until_it_has_done(10 * local).await;
        assert_eq!(cut.times("refused"), []);
    }

    proxy.set(Link::Up);
    rival.keep_busy(2 * LIMIT, BRIEF);
    let mended = now();
    let has_half = || levels(&[&cut]).iter().any(|&(at, level)| at > mended && level == LIMIT / 2);
    until("it has its half again", async || has_half()).await;
    peak(&[&cut, &rival]).await
}

#[tokio::test]
async fn a_process_that_is_cut_off_stops_before_its_slots_are_lent_again() {
    let peaks = tokio::join!(
        cut_off_under_brief_work(Link::Silent, 0),
        cut_off_under_brief_work(Link::Reset, 0)
    );
    assert_eq!(peaks, (LIMIT, LIMIT));
}

#[tokio::test]
async fn a_local_limit_overshoots_by_itself_and_no_more() {
    assert_eq!(cut_off_under_brief_work(Link::Silent, 2).await, LIMIT + 2);
}

#[tokio::test]
async fn work_that_outlives_its_lease_is_counted_again_when_redis_is_back() {
    let redis = Redis::settled().await;
    let proxy = Proxy::to(redis.port).await;
    let (cut, rival) = holder_and_rival(proxy.port, &redis, 0).await;
    proxy.set(Link::Reset);
    rival.keep_busy(2 * LIMIT, ms(50));
    rival.until_it_has_done(2 * LIMIT).await;

    proxy.set(Link::Up);
    let held = async || redis.query(&["HGET", "bounded:{fleet:db}:v1:state", "held"]).await;
    let members = async || redis.query(&["HLEN", "bounded:{fleet:db}:v1:members"]).await;
    until("it has claimed them again", async || (members().await, held().await) == (2, LIMIT))
        .await;
    rival.until_it_runs(0).await;
    cut.keep_busy(0, FOR_EVER);
    rival.until_it_has_done(LIMIT).await;
    assert_eq!(peak(&[&cut, &rival]).await, 2 * LIMIT);
}
