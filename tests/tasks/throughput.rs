//! 10,000 tasks of 5 ms on 8 slots take 6.25 s, if no slot ever idles.

use tokio::{task::JoinSet, time::Instant};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{FanOutLayer, Group, Limiter, Pool, Queue, WhenFull, testing};

use crate::support::{FOR_EVER, Probe, Work, ms, sleeper};

const TASKS: usize = 10_000;

async fn keeps_every_slot_busy(run: impl AsyncFnOnce(&Probe)) {
    let (probe, start) = (sleeper(), Instant::now());
    run(&probe).await;
    assert_eq!((start.elapsed(), probe.started().len(), probe.peak()), (ms(6250), TASKS, 8));
}

#[test]
fn a_group() {
    testing::run(async {
        keeps_every_slot_busy(async |probe| {
            let mut group = Group::new("g", 8);
            for n in 0..TASKS {
                let _ = group.spawn(probe.ok(5, n)).await;
            }
            group.wait().await.unwrap();
        })
        .await;
    });
}

#[test]
fn a_pool() {
    testing::run(async {
        keeps_every_slot_busy(async |probe| {
            let pool = Pool::new("p", 8, Queue::fifo(64));
            for n in 0..TASKS {
                pool.submit(probe.ok(5, n)).await.unwrap();
            }
            assert!(pool.drain(ms(FOR_EVER)).await.is_clean());
        })
        .await;
    });
}

#[test]
fn a_fan_out() {
    testing::run(async {
        keeps_every_slot_busy(async |probe| {
            let service = FanOutLayer::new("f", 8).layer(service_fn(|n| probe.ok(5, n)));
            service.oneshot(0..TASKS).await.unwrap();
        })
        .await;
    });
}

#[test]
fn a_limiter() {
    testing::run(async {
        keeps_every_slot_busy(async |probe| {
            let limiter = Limiter::new("l", 8, WhenFull::Wait);
            JoinSet::from_iter((0..TASKS).map(|n| limiter.run(probe.ok(5, n)))).join_all().await;
        })
        .await;
    });
}
