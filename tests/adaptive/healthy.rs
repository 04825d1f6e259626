//! A service with room to spare loses nothing.

use tokio::time::sleep;
use tower_bounded::{Group, Limit, Limiter, Pool, Queue, WhenFull};

use crate::{
    model::{Served, Site, healthy},
    support::{adaptive, ms, offer},
};

async fn served(site: &Site) -> f64 {
    Served::sum(&site.run(&adaptive()).await).share()
}

#[tokio::test(start_paused = true)]
async fn everyday_traffic_is_served_in_full() {
    for (title, site) in healthy::everyday() {
        let share = served(&site).await;
        // A slowdown is an overload until a trial cut has shown otherwise, and that can fill the queue.
        let least = if title.contains("slower") { 0.998 } else { 1.0 };
        assert!(share >= least, "{title}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn random_routers_are_served() {
    for seed in 1..=12 {
        let share = served(&healthy::draw(seed)).await;
        assert!(share >= 0.999, "seed {seed}: {share}");
    }
}

/// Each has a slowdown that a cut seems to cure: failures that bunch, or a pause of some of its calls.
#[tokio::test(start_paused = true)]
async fn a_slowdown_that_passes_by_itself_is_not_taken_for_an_overload() {
    for seed in [9101, 9121, 9126, 9170] {
        let share = served(&healthy::draw(seed)).await;
        assert!(share >= 0.999, "seed {seed}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wide_and_slow_route_is_served_from_a_cold_start() {
    for seed in [1076, 9055, 9194] {
        let share = served(&healthy::draw(seed)).await;
        assert!(share >= 0.999, "seed {seed}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_not_taken_for_an_overload_whatever_runs_beside_it() {
    for (seed, beside) in [
        (1095, "a route whose callers often leave"),
        (1283, "slow calls whose callers sometimes leave"),
        (2139, "the pause of another route"),
        (2145, "long polls"),
        (21012, "slow calls"),
    ] {
        let share = served(&healthy::draw(seed)).await;
        assert!(share >= 0.999, "{beside}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_slow_errors_among_many_are_not_taken_for_timeouts() {
    let share = served(&healthy::draw(1042)).await;
    assert!(share >= 0.999, "{share}");
}

#[tokio::test(start_paused = true)]
async fn a_useless_cut_is_undone_before_the_queue_fills() {
    let is_slowing = |(title, _): &(&str, Site)| title.contains("slower");
    let (_, site) = healthy::everyday().into_iter().find(is_slowing).unwrap();
    let share = served(&Site { seed: 21002, ..site }).await;
    assert!(share >= 0.999, "{share}");
}

#[tokio::test(start_paused = true)]
async fn fast_and_slow_calls_under_one_route_are_served() {
    for seed in [72, 279, 296, 357, 643] {
        let share = served(&healthy::draw_on_one_route(seed)).await;
        assert!(share >= 0.999, "seed {seed}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundredfold_jump_is_served() {
    for seed in 1..=3 {
        let share = served(&healthy::draw_jump(seed)).await;
        assert!(share >= 0.99, "seed {seed}: {share}");
    }
}

/// One call in 50 is a long poll, and one in 10 is slow.
async fn mixed_work(n: usize) {
    sleep(ms(if n.is_multiple_of(50) {
        8000
    } else if n.is_multiple_of(10) {
        300
    } else {
        5
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn long_calls_crowd_out_no_short_ones_under_any_policy() {
    let short_wait = Queue::fifo(64).max_wait(ms(50));
    for when_full in [WhenFull::Reject, short_wait.into(), Queue::adaptive(512).into()] {
        let limiter = Limiter::new("mixed", Limit::adaptive(), when_full);
        let calls = offer(1, 12_000, |n| limiter.run(mixed_work(n))).await;
        assert_eq!(calls.iter().filter(|call| call.is_err()).count(), 0, "{when_full:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn long_jobs_slow_neither_a_group_nor_a_pool() {
    let start = tokio::time::Instant::now();
    let mut group = Group::new("group", Limit::adaptive());
    let pool = Pool::new("pool", Limit::adaptive(), Queue::adaptive(64));
    for n in 0..5000 {
        let task = async move {
            mixed_work(n).await;
            Ok::<_, ()>(())
        };
        assert!(group.spawn(task).await.is_continue());
        drop(pool.submit(mixed_work(n)).await.unwrap());
        sleep(ms(2)).await;
    }
    assert!(start.elapsed() < ms(11_000), "{:?}", start.elapsed());
    assert_eq!(pool.stats().dropped, 0);
}
