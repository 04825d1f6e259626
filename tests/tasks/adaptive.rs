//! Groups and pools with an adaptive limit or queue.

use tower_bounded::{Group, Limit, Limiter, Pool, Queue, Reason, WhenFull};

use crate::support::{Work, ms, sleeper};

#[tokio::test(start_paused = true)]
async fn an_adaptive_pool_grows_to_its_maximum_and_no_further() {
    let (probe, pool) = (sleeper(), Pool::new("p", Limit::adaptive().max(16), Queue::fifo(64)));
    for _ in 0..2000 {
        pool.submit(probe.work(5, ())).await.unwrap();
    }
    assert!(pool.drain(ms(10_000)).await.is_clean());
    assert_eq!((probe.started().len(), probe.peak()), (2000, 16));
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_queue_answers_the_jobs_that_it_sheds() {
    let (probe, pool) = (sleeper(), Pool::new("p", 1, Queue::adaptive(16)));
    let mut jobs = Vec::new();
    for _ in 0..500 {
        jobs.push(pool.submit(probe.work(10, ())).await.unwrap());
        tokio::time::sleep(ms(2)).await;
    }
    let answers = futures::future::join_all(jobs).await;
    let shed = Vec::from_iter(answers.iter().filter_map(|answer| answer.as_ref().err()?.reason()));
    assert!(shed.iter().all(|reason| matches!(reason, Reason::Evicted | Reason::Timeout)));
    assert_eq!(
        (probe.started().len() + shed.len(), pool.stats().dropped),
        (500, shed.len() as u64)
    );
    assert!((100..=117).contains(&probe.started().len()), "{}", probe.started().len());
}

#[tokio::test(start_paused = true)]
async fn failures_do_not_raise_a_shared_adaptive_limit_as_successes_do() {
    let limit_after = async |result: Result<(), ()>| {
        let db = Limiter::new("db", Limit::adaptive().max(64), WhenFull::Wait);
        let (probe, mut group) = (sleeper(), Group::new("g", 100).collecting().sharing(&db));
        for _ in 0..1000 {
            let _ = group.spawn(probe.work(5, result)).await;
        }
        assert_eq!(group.wait().await.cut_short, None);
        db.stats().limit
    };
    let limits = (limit_after(Ok(())).await, limit_after(Err(())).await);
    assert!(limits.0 > 16 && limits.1 <= 4, "{limits:?}");
}
