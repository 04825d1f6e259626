//! Where the limit goes, and where it does not.

use std::future::pending;

use tokio::time::{Instant, sleep, timeout};
use tower_bounded::{Claim, Limit, Limiter, Outcome, Queue, Reason, WhenFull};

use crate::support::{Workers, adaptive, ms, offer, usual_limit};

async fn overload(limiter: &Limiter, workers: usize) -> usize {
    let workers = Workers::new(workers);
    let call = |_| {
        let workers = workers.clone();
        limiter.run(async move { workers.serve().await })
    };
    usual_limit(limiter, offer(4, 1500, call)).await
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_capacity_under_every_policy() {
    for when_full in
        [WhenFull::Reject, Queue::fifo(16).into(), Queue::adaptive(512).into(), WhenFull::Wait]
    {
        let limit = overload(&Limiter::new("any", Limit::adaptive(), when_full), 20).await;
        assert!((20..=24).contains(&limit), "{when_full:?}: {limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_keeps_within_its_bounds() {
    let bounded = || Limiter::new("bounded", Limit::adaptive().min(8).max(24), Queue::adaptive(64));
    assert_eq!(overload(&bounded(), 2).await, 8);
    assert_eq!(overload(&bounded(), 30).await, 24);
}

#[tokio::test(start_paused = true)]
async fn lasting_overload_never_takes_it_below_one() {
    let limiter = adaptive();
    limiter.set_limit(2).unwrap();
    for _ in 0..1000 {
        let permit = limiter.try_acquire().unwrap();
        sleep(ms(1)).await;
        permit.record(Outcome::Overload);
    }
    assert_eq!(limiter.stats().limit, 1);
    let recovered = overload(&limiter, 20).await;
    assert!((20..=24).contains(&recovered), "{recovered}");
}

#[tokio::test(start_paused = true)]
async fn fifty_calls_that_time_out_together_are_one_decrease() {
    let limiter = adaptive();
    limiter.set_limit(64).unwrap();
    let mut calls: Vec<_> = (0..50).map(|_| Box::pin(limiter.run(pending::<()>()))).collect();
    assert!(timeout(ms(500), futures::future::join_all(&mut calls)).await.is_err());
    let mut limits = vec![limiter.stats().limit];
    for call in calls {
        drop(call);
        limits.push(limiter.stats().limit);
    }
    limits.dedup();
    assert_eq!(limits, [64, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_at_a_cold_start_is_not_let_through() {
    let limiter = adaptive();
    let mut calls: Vec<_> = (0..500).map(|_| Box::pin(limiter.run(pending::<()>()))).collect();
    assert!(timeout(ms(900), futures::future::join_all(&mut calls)).await.is_err());
    assert_eq!((limiter.stats().in_flight, limiter.stats().queued), (4, 496));
}

#[tokio::test(start_paused = true)]
async fn work_that_never_ends_locks_nobody_out() {
    let limiter = adaptive();
    let _for_ever = [(); 4].map(|()| limiter.try_acquire().unwrap());
    let start = Instant::now();
    limiter.run(async {}).await.unwrap();
    assert_eq!(start.elapsed(), ms(1000));
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_limit_runs_alone_and_one_above_the_maximum_is_refused() {
    let limiter = Limiter::new("cost", Limit::adaptive().max(20), Queue::adaptive(8));
    let small = limiter.try_acquire().unwrap();
    let mut big = Box::pin(limiter.acquire_with(Claim::new().cost(20)));
    assert!(futures::poll!(&mut big).is_pending());
    drop(small);
    let _big = big.await.unwrap();
    assert_eq!(limiter.stats().in_flight, 20);
    assert_eq!(limiter.try_acquire().unwrap_err().reason(), Reason::Full);
    let too_big = limiter.acquire_with(Claim::new().cost(21)).await;
    assert_eq!(too_big.unwrap_err().reason(), Reason::Cost);
}

#[cfg(feature = "task")]
#[tokio::test(start_paused = true)]
async fn a_group_adapts_too() {
    let (mut group, workers) =
        (tower_bounded::Group::new("group", Limit::adaptive()), Workers::new(20));
    let mut limits = Vec::new();
    for _ in 0..3000 {
        let workers = workers.clone();
        let task = async move {
            workers.serve().await;
            Ok::<_, ()>(())
        };
        assert!(group.spawn(task).await.is_continue());
        limits.push(group.stats().limit);
    }
    limits.sort_unstable();
    assert!((20..=24).contains(&limits[1500]), "{}", limits[1500]);
}

#[tokio::test(start_paused = true)]
async fn a_health_check_before_the_traffic_does_not_slow_the_start() {
    let limiter = adaptive();
    limiter.run(async {}).await.unwrap();
    sleep(ms(1000)).await;
    let calls = offer(4, 1000, |_| limiter.run(async { sleep(ms(50)).await })).await;
    assert_eq!(calls.iter().filter(|call| call.is_err()).count(), 0);
}

#[tokio::test(start_paused = true)]
async fn slow_first_calls_do_not_open_the_floodgates() {
    let (limiter, workers) = (adaptive(), Workers::new(20));
    let call = |n| {
        let (workers, watched) = (workers.clone(), limiter.clone());
        limiter.run(async move {
            if n < 4 {
                sleep(ms(500)).await;
            }
            workers.serve().await;
            watched.stats().in_flight
        })
    };
    let crowds: Vec<_> = offer(6, 2000, call).await.into_iter().flatten().collect();
    let (most, last) = (crowds.iter().max().unwrap(), crowds[crowds.len() - 200]);
    assert!(*most <= 160 && last <= 26, "{most} at most, {last} in the end");
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_into_a_hundred_times_the_capacity_is_bounded_and_recovers() {
    let (limiter, workers) = (adaptive(), Workers::new(30));
    let call = |_| {
        let (workers, watched) = (workers.clone(), limiter.clone());
        limiter.run(async move {
            workers.serve().await;
            watched.stats().in_flight
        })
    };
    let most = offer(300, 50, call).await.into_iter().flatten().max().unwrap();
    assert!(most <= 514, "{most}");
    let limit = usual_limit(&limiter, offer(6, 1500, call)).await;
    assert!((30..=36).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn work_that_never_ends_locks_no_lone_waiter_out_under_any_policy() {
    let queues = [Queue::fifo(8), Queue::lifo(8), Queue::fifo(8).max_wait(ms(60_000))];
    for when_full in queues.map(WhenFull::from).into_iter().chain([WhenFull::Wait]) {
        let limiter = Limiter::new("endless", Limit::adaptive(), when_full);
        let _for_ever = [(); 4].map(|()| limiter.try_acquire().unwrap());
        let served = timeout(ms(1300), limiter.run(async {})).await;
        assert_eq!(served, Ok(Ok(())), "{when_full:?}");
    }
}

#[cfg(feature = "task")]
#[tokio::test(start_paused = true)]
async fn tasks_of_a_group_that_wait_for_a_later_one_do_not_deadlock() {
    let mut group = tower_bounded::Group::new("group", Limit::adaptive());
    let all_five = std::sync::Arc::new(tokio::sync::Barrier::new(5));
    let run = async {
        for all_five in std::iter::repeat_n(all_five, 5) {
            let task = async move { Ok::<_, ()>(all_five.wait().await) };
            assert!(group.spawn(task).await.is_continue());
        }
        group.wait().await.map(|ended| ended.len())
    };
    assert_eq!(timeout(ms(1300), run).await, Ok(Ok(5)));
}
