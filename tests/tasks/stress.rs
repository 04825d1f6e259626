//! Everything that can be done to a pool, at once, on two threads.

use std::panic::resume_unwind;

use fastrand::Rng;
use futures::future::join_all;
use tokio::{task::yield_now, time::timeout};
use tower_bounded::{
    Limit, Pool, Queue, WhenFull,
    task::{Job, JobError},
};

use crate::support::{Probe, Work, ms, sleeper};

const MOST: usize = 4;

#[derive(Default)]
struct Seen {
    jobs: Vec<(u32, Job<u32>)>,
    refused: usize,
    /// Each of these may have been a slot, which counts as an admission.
    unused_places: usize,
}

async fn work(probe: Probe, n: u32) -> u32 {
    let _running = probe.enter();
    for _ in 0..n % 3 {
        yield_now().await;
    }
    if n.is_multiple_of(11) {
        // Unlike `panic!`, it prints nothing.
        resume_unwind(Box::new(n.to_string()));
    }
    n
}

async fn client(pool: Pool, probe: Probe, mut rng: Rng, cancel_at: Option<u32>) -> Seen {
    let mut seen = Seen::default();
    for step in 0..300 {
        if cancel_at == Some(step) {
            drop(pool.cancel(ms(0)));
        }
        let n = rng.u32(..);
        let job = work(probe.clone(), n);
        let accepted = match rng.u8(..10) {
            0..4 => pool.submit(job).await.ok(),
            4..6 => pool.try_submit(job).ok(),
            6..9 => match (pool.reserve().await, yield_now().await, rng.bool()) {
                (Ok(place), (), true) => Some(place.submit(job)),
                (Ok(_), (), false) => {
                    seen.unused_places += 1;
                    continue;
                }
                (Err(_), ..) => None,
            },
            _ => {
                pool.set_limit(rng.usize(1..=MOST)).unwrap();
                continue;
            }
        };
        seen.refused += usize::from(accepted.is_none());
        seen.jobs.extend(accepted.map(|job| (n, job)));
    }
    seen
}

async fn round(seed: u64, limit: Limit, when_full: WhenFull) {
    let (probe, pool) = (sleeper(), Pool::new("stressed", limit, when_full));
    let is_cancelled = seed % 2 == 1;
    let clients = (0..3).map(|n| {
        let cancel_at = (is_cancelled && n == 0).then_some(200);
        tokio::spawn(client(pool.clone(), probe.clone(), Rng::with_seed(seed * 3 + n), cancel_at))
    });
    let (mut ran, mut lost, mut unused) = (0, 0, 0);
    for seen in join_all(clients).await.into_iter().map(Result::unwrap) {
        (lost, unused) = (lost + seen.refused, unused + seen.unused_places);
        for (n, job) in seen.jobs {
            match job.await {
                Ok(value) => assert_eq!(value, n),
                Err(JobError::Panicked(message)) => assert_eq!(message, n.to_string()),
                Err(_) => {
                    lost += 1;
                    continue;
                }
            }
            ran += 1;
        }
    }
    assert!(pool.drain(ms(10_000)).await.is_clean());
    let stats = pool.stats();
    let context = format!("seed {seed}, {limit:?}, {when_full:?}: {stats:?}");
    assert!(probe.peak() <= MOST, "{context}");
    assert_eq!((probe.started().len(), stats.in_flight, stats.queued), (ran, 0, 0), "{context}");
    assert_eq!(stats.dropped + stats.aborted, lost as u64, "{context}");
    let used = (stats.admitted - stats.aborted) as usize;
    assert!((ran..=ran + unused).contains(&used), "{context}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_ceiling_the_answers_and_the_counters_hold_under_stress() {
    let policies: [WhenFull; 5] = [
        Queue::fifo(1).into(),
        Queue::fifo(5).into(),
        Queue::fifo(2).max_wait(ms(1)).into(),
        Queue::adaptive(3).into(),
        WhenFull::Wait,
    ];
    for seed in 0..4 {
        for limit in [Limit::fixed(2), Limit::adaptive().max(MOST)] {
            for when_full in policies {
                timeout(ms(60_000), round(seed, limit, when_full)).await.expect("it hung");
            }
        }
    }
}
