//! `close` and `drain`.

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tower_bounded::{Limiter, Queue, Reason, WhenFull, testing};

use crate::support::*;

#[test]
fn closing_refuses_every_waiter_at_once_and_leaves_running_work() {
    for policy in waiting_policies() {
        let limiter = Limiter::new("db", 1, policy);
        let _held = limiter.try_acquire().unwrap();
        let waiters = [(); 3].map(|()| waiting(limiter.acquire()));
        limiter.close();
        assert_eq!((levels(&limiter), limiter.stats().dropped_for(Reason::Closed)), ((1, 0), 3));
        assert_eq!(waiters.map(|mut waiter| refusal(woken(&mut waiter))), [Reason::Closed; 3]);
    }
}

#[test]
fn nothing_reopens_a_closed_limiter() {
    testing::run(async {
        for policy in every_policy() {
            let limiter = Limiter::new("db", 1, policy);
            limiter.close();
            limiter.close();
            limiter.set_limit(5).unwrap();
            assert_eq!(limiter.drain(ms(0)).await, Ok(()));
            assert_eq!(refusal(limiter.try_acquire()), Reason::Closed);
            assert_eq!(refusal(at_once(limiter.run(async {}))), Reason::Closed);
            assert_eq!((limiter.stats().admitted, limiter.stats().dropped), (0, 2));
        }
    });
}

#[test]
fn a_slot_granted_before_closing_is_kept() {
    let limiter = Limiter::new("db", 1, WhenFull::Wait);
    let held = limiter.try_acquire().unwrap();
    let mut waiter = waiting(limiter.acquire());
    drop(held);
    limiter.close();
    assert_eq!(woken(&mut waiter).map(drop), Ok(()));
}

#[test]
fn every_drain_returns_when_the_queue_has_had_its_turn() {
    testing::run(async {
        let (limiter, start) = (Limiter::new("db", 1, Queue::fifo(8)), Instant::now());
        let jobs = [(); 3].map(|()| tokio::spawn(limiter.run(async { sleep(ms(10)).await })));
        sleep(ms(1)).await;
        let drains = [(); 2].map(|()| tokio::spawn(limiter.drain(ms(1000))));
        assert_eq!(refusal(at_once(limiter.acquire())), Reason::Closed);

        for drain in drains {
            assert_eq!((drain.await.unwrap(), start.elapsed()), (Ok(()), ms(30)));
        }
        assert!(join_all(jobs).await.into_iter().all(|job| job.unwrap() == Ok(())));
    });
}

#[test]
fn a_drain_that_runs_out_of_time_names_what_is_left() {
    testing::run(async {
        let (limiter, start) = (Limiter::new("db", 1, Queue::fifo(8)), Instant::now());
        let _endless = limiter.try_acquire().unwrap();
        let waiters = [(); 2].map(|()| waiting(limiter.acquire()));

        let left = limiter.drain(ms(1000)).await.unwrap_err();
        assert_eq!((start.elapsed(), left.running, left.abandoned), (ms(1000), 1, 2));
        assert_eq!(
            left.to_string(),
            "limiter \"db\" did not drain in time: 1 still running, 2 abandoned in the queue"
        );
        assert_eq!(waiters.map(|mut waiter| refusal(woken(&mut waiter))), [Reason::Closed; 2]);
    });
}

#[test]
fn a_dropped_drain_still_refuses_newcomers_and_serves_the_queue() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, Queue::fifo(8));
        let held = limiter.try_acquire().unwrap();
        let mut waiter = waiting(limiter.acquire());
        drop(waiting(limiter.drain(ms(10))));
        sleep(ms(20)).await;
        drop(held);
        assert_eq!(woken(&mut waiter).map(drop), Ok(()));
        assert_eq!(refusal(limiter.try_acquire()), Reason::Closed);
    });
}

#[test]
fn a_drain_waits_for_a_slot_that_was_granted_but_not_collected() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, WhenFull::Wait);
        let held = limiter.try_acquire().unwrap();
        let granted = waiting(limiter.acquire());
        drop(held);
        let mut drain = waiting(limiter.drain(ms(10)));
        drop(granted);
        assert_eq!(woken(&mut drain), Ok(()));
    });
}

#[test]
fn a_wait_that_begins_after_its_runtime_has_stopped_neither_spins_nor_panics() {
    without_deadlock(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let handle = runtime.handle().clone();
        drop(runtime);
        let _inside = handle.enter();
        let limiter = Limiter::new("db", 1, Queue::fifo(8).max_wait(ms(3_600_000)));
        let held = limiter.try_acquire().unwrap();
        let mut waiter = waiting(limiter.acquire());
        drop(held);
        assert_eq!(woken(&mut waiter).map(drop), Ok(()));
    });
}
