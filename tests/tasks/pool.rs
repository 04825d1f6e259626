//! A pool's ways in, under each policy, and its answers.

use std::future::poll_fn;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower_bounded::{
    Pool, Queue, Reason, WhenFull,
    task::{Job, JobError},
    testing::{self, idle},
};

use crate::support::{Bomb, FOR_EVER, Probe, Work, ms, sleeper};

/// A job's value, or why it was dropped.
pub(crate) async fn outcome<T>(job: Job<T>) -> Result<T, Reason> {
    job.await.map_err(|error| match error {
        JobError::Dropped(rejection) => rejection.reason(),
        other => panic!("{other}"),
    })
}

#[test]
fn each_policy_decides_who_runs_and_when() {
    testing::run(async {
        use Reason::{Evicted, Full, Timeout};
        let cases: [(WhenFull, _); 7] = [
            (WhenFull::Reject, [Ok(10), Err(Full), Err(Full), Err(Full)]),
            (WhenFull::Wait, [Ok(10), Err(Full), Err(Full), Err(Full)]),
            (Queue::fifo(0).into(), [Ok(10), Err(Full), Err(Full), Err(Full)]),
            (Queue::fifo(2).into(), [Ok(10), Ok(20), Ok(30), Err(Full)]),
            (Queue::fifo(2).drop_oldest().into(), [Ok(10), Err(Evicted), Ok(20), Ok(30)]),
            (Queue::lifo(2).into(), [Ok(10), Err(Evicted), Ok(30), Ok(20)]),
            (Queue::fifo(3).max_wait(ms(15)).into(), [Ok(10), Ok(20), Err(Timeout), Err(Timeout)]),
        ];
        for (policy, expected) in cases {
            let (pool, start) = (Pool::new("p", 1, policy), Instant::now());
            let job = async move || {
                sleep(ms(10)).await;
                start.elapsed().as_millis()
            };
            let jobs = [(); 4].map(|()| pool.try_submit(async move { job().await }));
            sleep(ms(100)).await;
            let answers =
                jobs.map(async |job| outcome(job.map_err(|refused| refused.reason())?).await);
            assert_eq!(join_all(answers).await, expected, "{policy:?}");
            let stats = pool.stats();
            assert_eq!((stats.admitted + stats.dropped, stats.queued, stats.in_flight), (4, 0, 0));
        }
    });
}

#[test]
fn submit_waits_for_room() {
    testing::run(async {
        for (policy, expected) in
            [(Queue::fifo(2).into(), [0, 0, 0, 10, 20]), (WhenFull::Wait, [0, 10, 20, 30, 40])]
        {
            let (probe, pool, start) = (sleeper(), Pool::new("p", 1, policy), Instant::now());
            let mut accepted = Vec::new();
            for _ in 0..5 {
                pool.submit(probe.work(10, ())).await.unwrap();
                accepted.push(start.elapsed());
            }
            assert_eq!(accepted, expected.map(ms));
            assert!(pool.drain(ms(100)).await.is_clean());
            assert_eq!((probe.started().len(), probe.peak(), pool.stats().dropped), (5, 1, 0));
        }
    });
}

#[test]
fn a_refused_job_comes_back_unpolled() {
    testing::run(async {
        let (probe, pool) = (sleeper(), Pool::new("p", 1, WhenFull::Reject));
        pool.submit(probe.work(10, 0)).await.unwrap();
        let refused = pool.submit(probe.work(10, 1)).await.unwrap_err();
        assert_eq!((refused.reason(), refused.rejection().name()), (Reason::Full, "p"));
        sleep(ms(20)).await;
        assert_eq!((probe.started().len(), refused.into_inner().await), (1, 1));
    });
}

#[test]
fn a_reserved_place_is_kept_until_it_is_used_or_dropped() {
    testing::run(async {
        let (probe, pool) = (sleeper(), Pool::new("p", 1, Queue::fifo(1)));
        let (slot, place) = (pool.reserve().await.unwrap(), pool.reserve().await.unwrap());
        assert_eq!(pool.try_submit(async {}).unwrap_err().reason(), Reason::Full);
        drop(place);
        let place = pool.reserve().await.unwrap();
        let jobs = [place.submit(probe.work(10, "queued")), slot.submit(probe.work(10, "first"))];
        assert_eq!((join_all(jobs).await, probe.peak()), (vec![Ok("queued"), Ok("first")], 1));
    });
}

#[test]
fn a_cancelled_submit_adds_nothing_and_loses_no_room() {
    testing::run(async {
        for (policy, room) in [(Queue::fifo(1).into(), 2), (WhenFull::Wait, 1)] {
            let (probe, pool) = (sleeper(), Pool::new("p", 1, policy));
            let fill = || (0..5).filter(|_| pool.try_submit(probe.work(10, ())).is_ok()).count();
            assert_eq!(fill(), room);
            timeout(ms(5), pool.submit(probe.work(10, ()))).await.unwrap_err();
            let mut granted = Box::pin(pool.submit(probe.work(10, ())));
            assert!(futures::poll!(&mut granted).is_pending());
            sleep(ms(50)).await;
            drop(granted);
            assert_eq!((probe.started().len(), fill()), (room, room));
        }
    });
}

#[test]
fn a_panic_is_an_answer_and_costs_no_capacity() {
    testing::run(async {
        let (probe, pool, bomb) = (sleeper(), Pool::new("p", 2, Queue::fifo(16)), Bomb);
        let in_drop = poll_fn(move |_| {
            let _held = &bomb;
            ().into()
        });
        let panicked = |text: &str| Err(JobError::Panicked(text.into()));
        assert_eq!(pool.try_submit(in_drop).unwrap().await, panicked("bomb"));
        for n in 0..3 {
            let job = pool.try_submit(async move { assert!(n > 9, "job {n}") }).unwrap();
            assert_eq!(job.await, panicked(&format!("job {n}")));
        }
        drop(pool.try_submit(async { Bomb }).unwrap());

        let jobs = (0..4).map(|n| pool.try_submit(probe.work(10, n)).unwrap());
        assert_eq!((join_all(jobs).await, probe.peak()), (vec![Ok(0), Ok(1), Ok(2), Ok(3)], 2));
    });
}

#[test]
fn an_evicted_job_that_panics_in_its_drop_harms_no_other_caller() {
    testing::run(async {
        let (probe, pool) = (sleeper(), Pool::new("p", 1, Queue::lifo(1)));
        pool.try_submit(probe.work(10, ())).unwrap();
        let evicted = pool.try_submit(probe.work(10, Bomb)).unwrap();
        let newcomer = pool.try_submit(probe.work(10, 7)).unwrap();
        assert_eq!(evicted.await.unwrap_err(), JobError::Panicked("bomb".into()));
        assert_eq!(newcomer.await, Ok(7));
    });
}

#[test]
fn raising_the_limit_starts_queued_jobs() {
    testing::run(async {
        let (probe, pool) = (sleeper(), Pool::new("p", 1, Queue::fifo(usize::MAX)));
        (0..5).for_each(|_| drop(pool.try_submit(probe.work(FOR_EVER, ())).unwrap()));
        pool.set_limit(usize::MAX).unwrap();
        idle().await;
        assert_eq!(probe.running().len(), 5);
        assert!(pool.set_limit(0).is_err() && Pool::try_new("p", 0, WhenFull::Wait).is_err());
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn across_threads_every_job_is_answered_within_the_limit() {
    for policy in [Queue::fifo(4).into(), Queue::lifo(4).into(), WhenFull::Wait] {
        let (probe, pool) = (sleeper(), Pool::new("p", 3, policy));
        let submitter = async |pool: Pool, probe: Probe| {
            let mut jobs = Vec::new();
            for _ in 0..2000 {
                let probe = probe.clone();
                let job = async move {
                    let _running = probe.enter();
                    tokio::task::yield_now().await;
                };
                jobs.push(pool.submit(job).await.unwrap());
            }
            join_all(jobs).await.iter().flatten().count()
        };
        let submitters = [(); 4].map(|()| tokio::spawn(submitter(pool.clone(), probe.clone())));
        let ran: usize = join_all(submitters).await.into_iter().flatten().sum();
        let stats = pool.stats();
        assert_eq!((probe.started().len(), stats.admitted), (ran, ran as u64));
        assert_eq!(
            (stats.admitted + stats.dropped_for(Reason::Evicted), stats.in_flight),
            (8000, 0)
        );
        assert!(probe.peak() <= 3);
    }
}

#[test]
fn a_submitter_waits_for_a_place_no_longer_than_the_longest_wait() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(1).max_wait(ms(50)));
        let _room = [(); 2].map(|()| pool.try_reserve().unwrap());
        let since = Instant::now();
        let refused = pool.submit(async { 7 }).await.unwrap_err();
        assert_eq!((refused.reason(), since.elapsed()), (Reason::Timeout, ms(50)));
        assert_eq!(refused.into_inner().await, 7);
        assert_eq!(pool.stats().dropped_for(Reason::Timeout), 1);
    });
}

#[test]
fn room_can_be_reserved_without_waiting() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(1));
        let [slot, place] = [(); 2].map(|()| pool.try_reserve().unwrap());
        assert_eq!(pool.try_reserve().unwrap_err().reason(), Reason::Full);
        let jobs = [place.submit(std::future::ready(1)), slot.submit(std::future::ready(2))];
        assert_eq!(join_all(jobs.map(outcome)).await, [Ok(1), Ok(2)]);
    });
}

#[test]
fn a_queue_with_no_places_refuses_a_submitter_at_once() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(0));
        let _slot = pool.try_reserve().unwrap();
        assert_eq!(pool.submit(async {}).await.unwrap_err().reason(), Reason::Full);
    });
}

#[test]
fn a_submitter_that_leaves_before_the_longest_wait_loses_no_room() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(1).max_wait(ms(50)));
        let room = [(); 2].map(|()| pool.try_reserve().unwrap());
        assert!(timeout(ms(10), pool.submit(async {})).await.is_err());
        drop(room);
        let _room = [(); 2].map(|()| pool.try_reserve().unwrap());
        assert_eq!(pool.stats().dropped_for(Reason::Timeout), 0);
    });
}
