//! Calls that start together, and so show each rule of the limit from both sides.

use futures::future::join_all;
use tokio::time::sleep;
use tower_bounded::{Limiter, Outcome};

use crate::support::{adaptive, ms};

/// Starts each call that finds a slot, and ends it after so many milliseconds.
async fn wave(limiter: &Limiter, calls: impl IntoIterator<Item = (u64, Outcome)>) {
    let start = |(millis, outcome)| {
        let permit = limiter.try_acquire().ok()?;
        Some(async move {
            sleep(ms(millis)).await;
            permit.record(outcome);
        })
    };
    join_all(calls.into_iter().filter_map(start).map(tokio::spawn)).await;
}

async fn successes(limiter: &Limiter, waves: usize, millis: &[u64]) {
    for _ in 0..waves {
        wave(limiter, millis.iter().map(|&millis| (millis, Outcome::Success))).await;
    }
}

/// The second time is no step, so nothing is left to settle.
fn settle_at(limiter: &Limiter, limit: usize) {
    for _ in 0..2 {
        limiter.set_limit(limit).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn it_cuts_when_over_three_in_ten_of_the_calls_that_did_work_meet_overload() {
    let call = |letter| match letter {
        'x' => (10, Outcome::Overload),
        'e' => (10, Outcome::Failure),
        'f' => (1, Outcome::Failure),
        _ => (10, Outcome::Success),
    };
    for (pattern, cuts) in
        [("..x..x...x", false), (".x..x.x..x", true), (".xeeeeee.x", false), (".xffffff.x", true)]
    {
        let limiter = adaptive();
        settle_at(&limiter, 200);
        wave(&limiter, pattern.chars().cycle().take(200).map(call)).await;
        assert_eq!(limiter.stats().limit < 200, cuts, "{pattern}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_overloads_that_end_first_do_not_cut_a_large_limit() {
    let limiter = adaptive();
    settle_at(&limiter, 200);
    let calls = [(10, Outcome::Success); 195].into_iter().chain([(9, Outcome::Overload); 5]);
    wave(&limiter, calls).await;
    assert_eq!(limiter.stats().limit, 200);
}

#[tokio::test(start_paused = true)]
async fn a_cut_keeps_the_slots_that_succeeded_and_at_least_a_quarter() {
    for (succeed, kept) in [(10, 25), (40, 40), (60, 60)] {
        let limiter = adaptive();
        successes(&limiter, 20, &[10; 4]).await;
        settle_at(&limiter, 100);
        let permits = [(); 100].map(|()| limiter.try_acquire().unwrap());
        sleep(ms(10)).await;
        for (n, permit) in permits.into_iter().enumerate() {
            permit.record(if n < succeed { Outcome::Success } else { Outcome::Overload });
        }
        let limit = limiter.stats().limit;
        assert!(limit.abs_diff(kept) <= 1, "{limit} after {succeed} successes");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_a_timeout_if_it_outlasted_every_recent_success() {
    // Most successes take 10 ms. The slowest took so long, so many waves ago.
    for (slowest, waves_since, error, cuts) in [
        (10, 0, 11, false),
        (10, 0, 13, true),
        (30, 0, 25, false),
        (30, 0, 35, true),
        (30, 60, 25, true),
    ] {
        let limiter = adaptive();
        successes(&limiter, 20, &[slowest, 10, 10, 10]).await;
        successes(&limiter, waves_since, &[10; 4]).await;
        settle_at(&limiter, 16);
        wave(&limiter, [(error, Outcome::Failure); 16]).await;
        assert_eq!(limiter.stats().limit < 16, cuts, "{slowest} ms, {waves_since} ago: {error} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn crowding_lowers_a_limit_that_is_nearly_reached_and_not_one_that_is_far_off() {
    for (limit, falls) in [(33, true), (100, false)] {
        let limiter = adaptive();
        settle_at(&limiter, limit);
        let mut lowest = limit;
        // A dependency with four workers.
        for crowd in [4, 16, 32].into_iter().cycle().take(30) {
            successes(&limiter, 4, &vec![crowd as u64; crowd]).await;
            lowest = lowest.min(limiter.stats().limit);
        }
        assert_eq!(lowest < limit, falls, "from {limit} to {lowest}");
    }
}

/// Fills the limit for a number of waves, over workers that take `millis`. Gives the limit after each.
async fn saturate(
    limiter: &Limiter,
    (workers, millis): (usize, usize),
    waves: usize,
) -> Vec<usize> {
    let mut limits = Vec::new();
    for _ in 0..waves {
        let crowd = limiter.stats().limit;
        successes(limiter, 1, &vec![(millis * crowd.max(workers) / workers) as u64; crowd]).await;
        limits.push(limiter.stats().limit);
    }
    limits
}

#[tokio::test(start_paused = true)]
async fn set_limit_forgets_what_it_has_learnt() {
    let limiter = adaptive();
    saturate(&limiter, (10, 100), 100).await;
    limiter.set_limit(100).unwrap();
    // To the old belief this would look like ten workers, crowded.
    let limits = saturate(&limiter, (100, 1000), 40).await;
    assert!(limits.iter().all(|&limit| limit >= 75), "{limits:?}");
}

#[tokio::test(start_paused = true)]
async fn it_regains_a_capacity_that_it_has_known_sooner_than_it_finds_a_new_one() {
    let waves_to_regain = async |before| {
        let limiter = adaptive();
        saturate(&limiter, (before, 100), 100).await;
        saturate(&limiter, (8, 100), 100).await;
        let limits = saturate(&limiter, (64, 100), 150).await;
        let [begun, done] =
            [12, 58].map(|least| limits.iter().position(|&at| at >= least).unwrap());
        (begun, done - begun)
    };
    let (known, new) = (waves_to_regain(64).await, waves_to_regain(8).await);
    assert!(known.0 < new.0 && known.1 < new.1, "{known:?} to begin and to climb, against {new:?}");
}
