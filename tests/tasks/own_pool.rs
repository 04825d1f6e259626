//! Jobs that wait for their own pool.

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::{sleep, timeout};
use tower_bounded::{Pool, Queue, Reason, WhenFull, testing};

use crate::support::{Work, ms, sleeper};

/// Submits a child, which has `depth - 1` descendants of its own, and awaits it.
fn parent(pool: Pool, depth: u8) -> BoxFuture<'static, Result<(), Reason>> {
    async move {
        sleep(ms(1)).await;
        let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
        let child = pool.submit(parent(pool.clone(), depth)).await.map_err(|it| it.reason())?;
        child.await.map_err(|error| error.reason().unwrap())?
    }
    .boxed()
}

#[test]
fn when_every_job_awaits_a_child_one_is_told_and_the_others_finish() {
    testing::run(async {
        for policy in
            [Queue::fifo(8).into(), Queue::fifo(1).into(), Queue::lifo(8).into(), WhenFull::Wait]
        {
            let pool = Pool::new("p", 2, policy);
            let jobs = [(); 2].map(|()| pool.try_submit(parent(pool.clone(), 1)).unwrap());
            assert_eq!(join_all(jobs).await, [Ok(Ok(())), Ok(Err(Reason::Full))], "{policy:?}");
            assert_eq!((pool.stats().dropped, pool.stats().dropped_for(Reason::Full)), (1, 1));
        }
    });
}

#[test]
fn the_error_says_what_happened() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(1));
        let inner = pool.clone();
        let job = pool.try_submit(async move { inner.try_submit(async {}).unwrap().await });
        let message = job.unwrap().await.unwrap().unwrap_err().to_string();
        assert!(
            message
                .starts_with("pool \"p\" dropped the job: every slot is held by a job that waits")
        );
    });
}

#[test]
fn a_chain_of_children_fails_only_if_it_is_longer_than_the_limit() {
    testing::run(async {
        for (depth, expected) in [(2, Ok(())), (3, Err(Reason::Full))] {
            let pool = Pool::new("p", 3, Queue::fifo(8));
            assert_eq!(pool.try_submit(parent(pool.clone(), depth)).unwrap().await, Ok(expected));
        }
    });
}

#[test]
fn a_job_may_await_many_children_while_another_slot_can_run_them() {
    testing::run(async {
        for policy in [Queue::fifo(2).into(), WhenFull::Wait] {
            let (probe, pool) = (sleeper(), Pool::new("p", 2, policy));
            pool.try_submit(probe.work(50, ())).unwrap();
            let inner = pool.clone();
            let child =
                async move |n| inner.submit(sleeper().work(5, n)).await.unwrap().await.unwrap();
            let job = pool.try_submit(async move { join_all((0..20).map(|n| child(n))).await });
            assert_eq!(job.unwrap().await, Ok(Vec::from_iter(0..20)));
        }
    });
}

#[test]
fn a_wait_that_was_given_up_or_is_for_another_pool_does_not_count() {
    testing::run(async {
        let [pool, other] = [2, 1].map(|limit| Pool::new("p", limit, Queue::fifo(8)));
        let inner = pool.clone();
        let impatient = async move {
            timeout(ms(1), inner.try_submit(async {}).unwrap()).await.unwrap_err();
            other.try_submit(sleep(ms(50))).unwrap();
            other.try_submit(async {}).unwrap().await.unwrap();
        };
        let inner = pool.clone();
        pool.try_submit(impatient).unwrap();
        let patient = pool.try_submit(sleep(ms(5)).then(|()| parent(inner, 1))).unwrap();
        assert_eq!((patient.await, pool.stats().dropped), (Ok(Ok(())), 0));
    });
}

#[test]
fn a_lower_limit_can_complete_a_deadlock() {
    testing::run(async {
        let pool = Pool::new("p", 2, Queue::fifo(8));
        pool.try_submit(sleep(ms(10))).unwrap();
        let job = pool.try_submit(parent(pool.clone(), 1)).unwrap();
        sleep(ms(5)).await;
        pool.set_limit(1).unwrap();
        assert_eq!(job.await, Ok(Err(Reason::Full)));
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn across_threads_no_mix_of_parents_hangs() {
    for round in 0..90_usize {
        let policy = [Queue::fifo(64).into(), Queue::fifo(1).into(), WhenFull::Wait][round % 3];
        let pool = Pool::new("p", 1 + round % 4, policy);
        let run =
            async |n: usize| pool.submit(parent(pool.clone(), (n % 3) as u8)).await.unwrap().await;
        let answers = timeout(ms(60_000), join_all((0..8).map(run))).await.expect("it hung");
        assert!(answers.iter().all(|it| matches!(it, Ok(Ok(()) | Err(Reason::Full)))));
    }
}

#[test]
fn a_job_that_has_reserved_the_last_slot_is_told_that_its_child_cannot_run() {
    testing::run(async {
        for policy in [Queue::fifo(8).into(), WhenFull::Wait] {
            let pool = Pool::new("p", 2, policy);
            let inner = pool.clone();
            let job = pool.try_submit(async move {
                let place = inner.reserve().await.unwrap();
                (parent(inner, 1).await, place.submit(async { 7 }).await)
            });
            assert_eq!(job.unwrap().await, Ok((Err(Reason::Full), Ok(7))), "{policy:?}");
        }
    });
}

#[test]
fn a_job_that_has_reserved_the_last_place_is_told_that_no_room_will_come() {
    testing::run(async {
        let pool = Pool::new("p", 1, Queue::fifo(1));
        let inner = pool.clone();
        let job = pool.try_submit(async move {
            let _place = inner.reserve().await.unwrap();
            parent(inner, 1).await
        });
        assert_eq!(job.unwrap().await, Ok(Err(Reason::Full)));
    });
}

#[test]
fn a_place_that_someone_else_has_reserved_fails_a_job_only_once_it_is_used() {
    testing::run(async {
        for (is_used, expected) in [(false, Ok(())), (true, Err(Reason::Full))] {
            let pool = Pool::new("p", 1, Queue::fifo(1));
            let inner = pool.clone();
            let submit =
                async move { inner.submit(async {}).await.map(drop).map_err(|it| it.reason()) };
            let (job, place) = (pool.try_submit(submit).unwrap(), pool.try_reserve().unwrap());
            sleep(ms(10)).await;
            drop(is_used.then(|| place.submit(async {})));
            assert_eq!(job.await, Ok(expected));
        }
    });
}
