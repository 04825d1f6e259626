//! `Limiter` without Tower: its policies, its limit, and cancellation in every state.

use std::{future::pending, sync::mpsc};

use futures::future::join_all;
use tokio::{
    runtime::Builder,
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tower::ServiceExt;
use tower_bounded::{
    Limiter, Queue, Reason, WhenFull,
    testing::{self, Probe},
};

use crate::support::*;

#[test]
fn each_policy_serves_and_drops_whom_it_says() {
    testing::run(async {
        use Reason::{Evicted, Full, Timeout};
        /// The policy, who runs in what order, and who is refused why.
        type Row = (WhenFull, &'static [usize], &'static [(usize, Reason)]);
        let table: [Row; 9] = [
            (WhenFull::Reject, &[0], &[(1, Full), (2, Full), (3, Full), (4, Full)]),
            (WhenFull::Wait, &[0, 1, 2, 3, 4], &[]),
            (Queue::fifo(2).into(), &[0, 1, 2], &[(3, Full), (4, Full)]),
            (Queue::fifo(2).drop_oldest().into(), &[0, 3, 4], &[(1, Evicted), (2, Evicted)]),
            (Queue::lifo(2).into(), &[0, 4, 3], &[(1, Evicted), (2, Evicted)]),
            (Queue::lifo(0).into(), &[0], &[(1, Full), (2, Full), (3, Full), (4, Full)]),
            (Queue::fifo(9).max_wait(ms(25)).into(), &[0, 1, 2], &[(3, Timeout), (4, Timeout)]),
            (Queue::lifo(9).max_wait(ms(25)).into(), &[0, 4, 3], &[(1, Timeout), (2, Timeout)]),
            (
                Queue::fifo(3).max_wait(ms(15)).into(),
                &[0, 1],
                &[(2, Timeout), (3, Timeout), (4, Full)],
            ),
        ];
        for (policy, served, refused) in table {
            let (limiter, probe) = (Limiter::new("db", 1, policy), Probe::taking(|_| ms(10)));
            let results = join_all((0..5).map(|n| limiter.run(probe.clone().oneshot(n)))).await;

            let refusals = results.iter().enumerate();
            let refusals =
                refusals.filter_map(|(n, result)| Some((n, result.as_ref().err()?.reason())));
            assert_eq!(probe.started(), served, "{policy:?}");
            assert_eq!(refusals.collect::<Vec<_>>(), refused, "{policy:?}");
            let stats = limiter.stats();
            assert_eq!(
                (stats.admitted, stats.dropped),
                (served.len() as u64, refused.len() as u64)
            );
            assert_eq!((probe.peak(), levels(&limiter)), (1, (0, 0)), "{policy:?}");
        }
    });
}

#[test]
fn clones_share_slots_and_namesakes_do_not() {
    let [limiter, namesake] = [(); 2].map(|()| Limiter::new("db", 1, WhenFull::Reject));
    let _held = limiter.clone().try_acquire().unwrap();
    assert_eq!(refusal(limiter.try_acquire()), Reason::Full);
    assert_eq!(namesake.try_acquire().map(drop), Ok(()));
    assert_eq!((limiter.stats().dropped, namesake.stats().dropped), (1, 0));
}

#[test]
fn a_rejection_says_who_refused_and_why() {
    let limiter = Limiter::new("db", 1, WhenFull::Reject);
    let _held = limiter.try_acquire().unwrap();
    let rejection = at_once(limiter.acquire()).unwrap_err();
    assert_eq!((limiter.name(), rejection.name(), rejection.reason()), ("db", "db", Reason::Full));
    assert_eq!(
        rejection.to_string(),
        "limiter \"db\" refused the request: every slot is taken and there is no room to wait"
    );
}

#[test]
fn try_acquire_neither_waits_nor_takes_a_waiters_slot() {
    for policy in waiting_policies() {
        let limiter = Limiter::new("db", 1, policy);
        let held = limiter.try_acquire().unwrap();
        let mut waiter = waiting(limiter.acquire());
        drop(held);
        assert_eq!(refusal(limiter.try_acquire()), Reason::Full);
        assert_eq!(woken(&mut waiter).map(drop), Ok(()));
        assert_eq!(limiter.stats().dropped_for(Reason::Full), 1);
    }
}

#[test]
fn a_future_that_was_never_polled_never_arrived() {
    let limiter = Limiter::new("db", 1, Queue::fifo(1));
    let before = limiter.stats();
    let unpolled = (limiter.acquire(), limiter.run(async {}));
    assert_eq!(limiter.stats(), before);
    drop(unpolled);
    assert_eq!(limiter.stats(), before);
}

#[test]
fn cancelled_waiters_free_their_places_at_once() {
    let limiter = Limiter::new("db", 1, Queue::fifo(3));
    let held = limiter.try_acquire().unwrap();
    let [first, second, mut third] = [(); 3].map(|()| waiting(limiter.acquire()));
    drop((second, first));
    assert_eq!(levels(&limiter), (1, 1));
    assert_eq!(limiter.stats().dropped_for(Reason::Cancelled), 2);

    let _newcomers = [(); 2].map(|()| waiting(limiter.acquire()));
    drop(held);
    assert_eq!(woken(&mut third).map(drop), Ok(()));
}

#[test]
fn a_granted_slot_that_is_never_collected_is_named_and_then_passed_on() {
    let limiter = Limiter::new("db", 1, WhenFull::Wait);
    let held = limiter.try_acquire().unwrap();
    let [abandoned, mut next] = [(); 2].map(|()| waiting(limiter.acquire()));
    drop(held);
    assert_eq!((limiter.stats().uncollected, next.is_woken()), (1, false));

    drop(abandoned);
    let _permit = woken(&mut next).unwrap();
    assert_eq!((limiter.stats().uncollected, levels(&limiter)), (0, (1, 0)));
}

#[test]
fn dropping_run_drops_the_work_before_it_frees_the_slot() {
    struct Work(Limiter, mpsc::Sender<usize>);
    impl Drop for Work {
        fn drop(&mut self) {
            self.1.send(self.0.stats().in_flight).unwrap();
        }
    }

    let (limiter, (sender, seen)) = (Limiter::new("db", 1, WhenFull::Wait), mpsc::channel());
    let work = Work(limiter.clone(), sender);
    drop(waiting(limiter.run(async move {
        let _work = work;
        pending::<()>().await;
    })));
    assert_eq!((seen.try_recv(), levels(&limiter)), (Ok(1), (0, 0)));
}

#[test]
fn a_finished_run_frees_its_slot_even_if_it_is_kept() {
    let (limiter, probe) = (Limiter::new("db", 1, WhenFull::Wait), Probe::holding());
    let mut run = waiting(limiter.run(probe.clone().oneshot(7)));
    probe.release(7);
    assert_eq!((woken(&mut run), levels(&limiter)), (Ok(Ok(7)), (0, 0)));
}

#[test]
fn timeouts_and_panics_free_slots_and_places() {
    testing::run(async {
        let (limiter, probe) = (Limiter::new("db", 1, Queue::fifo(1)), Probe::holding());
        let run = |n| limiter.run(probe.clone().oneshot(n));
        let (running, queued) = tokio::join!(timeout(ms(20), run(0)), timeout(ms(10), run(1)));
        assert!(running.is_err() && queued.is_err());
        assert_eq!((probe.started(), levels(&limiter)), (vec![0], (0, 0)));

        probe.panic_on(2);
        assert!(tokio::spawn(run(2)).await.unwrap_err().is_panic());
        assert_eq!(levels(&limiter), (0, 0));
    });
}

#[tokio::test]
async fn a_blocking_job_keeps_its_slot_after_its_caller_has_gone() {
    let limiter = Limiter::new("cpu", 1, WhenFull::Wait);
    let ((finish, finished), (begin, begun)) = (mpsc::channel(), oneshot::channel());
    let acquire = limiter.acquire();
    let caller = tokio::spawn(async move {
        let permit = acquire.await.unwrap();
        let job = move || {
            let _permit = permit;
            begin.send(()).unwrap();
            finished.recv().unwrap()
        };
        tokio::task::spawn_blocking(job).await
    });
    begun.await.unwrap();
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    assert_eq!(refusal(limiter.try_acquire()), Reason::Full);

    finish.send(()).unwrap();
    assert_eq!(limiter.acquire().await.map(drop), Ok(()));
}

#[test]
fn each_waiter_times_out_at_its_own_time_and_admitted_work_does_not() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, Queue::lifo(8).max_wait(ms(50)));
        let start = Instant::now();
        let arrive_at = async |at| {
            sleep(ms(at)).await;
            (refusal(limiter.acquire().await), start.elapsed())
        };
        let waiters = join_all([10, 30, 200].map(arrive_at));
        let (slow, refused) = async { tokio::join!(limiter.run(sleep(ms(999))), waiters) }.await;
        assert_eq!(slow, Ok(()));
        assert_eq!(refused, [60, 80, 250].map(|at| (Reason::Timeout, ms(at))));
    });
}

#[test]
fn a_waiter_times_out_without_being_polled() {
    testing::run(async {
        let limiter = Limiter::new("db", 1, Queue::fifo(1).max_wait(ms(50)));
        let _held = limiter.try_acquire().unwrap();
        let mut waiter = waiting(limiter.acquire());
        sleep(ms(49)).await;
        assert_eq!(levels(&limiter), (1, 1));
        sleep(ms(1)).await;
        assert_eq!(levels(&limiter), (1, 0));
        assert_eq!(refusal(woken(&mut waiter)), Reason::Timeout);
    });
}

#[test]
fn waits_still_time_out_after_another_runtime_has_stopped() {
    let runtime =
        || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let limiter = Limiter::new("db", 1, Queue::fifo(8).max_wait(ms(50)));
    let _held = limiter.try_acquire().unwrap();
    let (idle, dropped) = (runtime(), runtime());
    for runtime in [&idle, &dropped] {
        runtime.block_on(async { drop(waiting(limiter.acquire())) });
    }
    drop(dropped);
    runtime().block_on(async {
        let start = Instant::now();
        assert_eq!(refusal(limiter.acquire().await), Reason::Timeout);
        assert_eq!(start.elapsed(), ms(50));
    });
}

#[tokio::test]
async fn a_spent_task_budget_is_not_mistaken_for_a_full_limiter() {
    let limiter = Limiter::new("db", 1, WhenFull::Reject);
    for _ in 0..1000 {
        drop(limiter.acquire().await.unwrap());
    }
    assert_eq!((limiter.stats().admitted, limiter.stats().dropped), (1000, 0));
}

#[test]
fn raising_the_limit_admits_waiters_at_once() {
    let limiter = Limiter::new("db", 1, WhenFull::Wait);
    let _held = limiter.try_acquire().unwrap();
    let waiters = [(); 3].map(|()| waiting(limiter.acquire()));
    limiter.set_limit(3).unwrap();
    assert_eq!(waiters.each_ref().map(|waiter| waiter.is_woken()), [true, true, false]);
    let stats = limiter.stats();
    assert_eq!((stats.limit, stats.admitted, levels(&limiter)), (3, 3, (3, 1)));
}

#[test]
fn lowering_the_limit_stops_nothing_and_admits_nobody_until_there_is_room() {
    let limiter = Limiter::new("db", 3, WhenFull::Wait);
    let [first, second, third] = [(); 3].map(|()| limiter.try_acquire().unwrap());
    limiter.set_limit(1).unwrap();
    assert_eq!(levels(&limiter), (3, 0));
    drop(first);
    assert_eq!(refusal(limiter.try_acquire()), Reason::Full);

    let mut waiter = waiting(limiter.acquire());
    drop(second);
    assert!(!waiter.is_woken());
    drop(third);
    assert_eq!(woken(&mut waiter).map(drop), Ok(()));
}

#[test]
fn debug_output_shows_a_limiters_name_and_levels() {
    let limiter = Limiter::new("db", 3, WhenFull::Wait);
    let permit = limiter.try_acquire().unwrap();
    let shown = format!("{limiter:?} {permit:?}");
    for part in ["\"db\"", "Wait", "limit: 3", "in_flight: 1", "Permit"] {
        assert!(shown.contains(part), "{shown}");
    }
}
