//! What an error, a panic or the owner's departure does to a group.

use std::future::{pending, poll_fn};

use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;
use tower_bounded::{
    Group, Reason,
    testing::{self, idle},
};

use crate::support::{Bomb, FOR_EVER, Work, alive_tasks, ms, panic_of, sleeper};

#[test]
fn nothing_starts_after_the_first_error() {
    testing::run(async {
        let (probe, mut group) = (sleeper(), Group::new("g", 1));
        for n in 0..10 {
            let flow = group.spawn(probe.work(1, if n == 0 { Err("first") } else { Ok(()) })).await;
            assert_eq!(flow.is_break(), n > 0);
        }
        assert_eq!(group.stats().dropped_for(Reason::Cancelled), 9);
        assert_eq!((group.wait().await, probe.started().len()), (Err("first"), 1));
    });
}

#[tokio::test]
async fn a_task_that_has_a_slot_but_no_poll_yet_does_not_start_after_an_error() {
    let (probe, mut group) = (sleeper(), Group::new("g", 8));
    let _ = group.spawn(async { Err("first") }).await;
    let _ = group.spawn(probe.work(0, Ok(()))).await;
    assert_eq!((group.wait().await, probe.started().len()), (Err("first"), 0));
}

#[test]
fn the_result_is_the_error_and_not_a_cancellation() {
    testing::run(async {
        let (probe, mut group) = (sleeper(), Group::new("g", 2));
        for n in 0..100 {
            let _ = group.spawn(probe.work(3, if n == 41 { Err('E') } else { Ok(n) })).await;
        }
        assert_eq!((group.wait().await, probe.running().len()), (Err('E'), 0));
    });
}

#[test]
fn an_error_stops_the_siblings_while_the_owner_looks_away() {
    testing::run(async {
        let (probe, mut group) = (sleeper(), Group::new("g", 3));
        for (millis, result) in [(FOR_EVER, Ok(())), (10, Err("no")), (FOR_EVER, Ok(()))] {
            let _ = group.spawn(probe.work(millis, result)).await;
        }
        sleep(ms(11)).await;
        let stats = group.stats();
        assert_eq!(
            (probe.running().len(), alive_tasks(), stats.in_flight, stats.aborted),
            (0, 0, 0, 2)
        );
        assert_eq!(group.wait().await, Err("no"));
    });
}

#[tokio::test]
async fn an_endless_producer_with_no_limit_still_hears_of_the_error() {
    let mut group = Group::new("g", usize::MAX);
    while group.spawn(async { Err::<(), _>("no") }).await.is_continue() {}
    assert_eq!(group.wait().await, Err("no"));
}

#[test]
fn a_panic_stops_the_siblings_and_reaches_the_owner() {
    testing::run(async {
        let probe = sleeper();
        let mut group = Group::new("g", 3).collecting();
        let _ = group.spawn(probe.ok(FOR_EVER, 0)).await;
        let _ = group.spawn(probe.ok(FOR_EVER, 1)).await;
        let _ = group.spawn(async { panic!("boom") }).await;
        assert_eq!(panic_of(group.wait()).await, "boom");
        assert_eq!((probe.started().len(), probe.running().len()), (2, 0));

        let mut group = Group::<(), ()>::new("g", 1);
        let _ = group.spawn_blocking(|| panic!("blocking")).await;
        assert_eq!(panic_of(group.wait()).await, "blocking");
    });
}

#[test]
fn a_panic_in_the_drop_of_a_finished_future_reaches_the_owner() {
    testing::run(async {
        let (bomb, mut group) = (Bomb, Group::<(), ()>::new("g", 2));
        let _ = group.spawn(pending()).await;
        let task = poll_fn(move |_| {
            let _held = &bomb;
            Ok(()).into()
        });
        let _ = group.spawn(task).await;
        assert_eq!(panic_of(group.wait()).await, "bomb");
    });
}

async fn armed() -> Result<(), BoxError> {
    let _bomb = Bomb;
    pending().await
}

#[test]
fn a_panic_while_being_stopped_outranks_a_deadline_but_not_an_error() {
    testing::run(async {
        let mut group = Group::new("g", 2).deadline(ms(5));
        let _ = group.spawn(armed()).await;
        assert_eq!(panic_of(group.wait()).await, "bomb");

        let mut group = Group::new("g", 2);
        let _ = group.spawn(armed()).await;
        let _ = group.spawn(sleeper().work(1, Err("first".into()))).await;
        assert_eq!(group.wait().await.unwrap_err().to_string(), "first");
    });
}

#[test]
fn tasks_get_the_grace_period_to_clean_up_and_no_more() {
    testing::run(async {
        let (probe, start) = (sleeper(), Instant::now());
        let mut group = Group::new("g", 3).grace(ms(100));
        let (token, (cleaned, when)) = (group.token(), tokio::sync::oneshot::channel());
        let tidy = async move {
            token.cancelled().await;
            sleep(ms(30)).await;
            cleaned.send(start.elapsed()).unwrap();
            Err("cancelled")
        };
        let _ = group.spawn(tidy).await;
        let _ = group.spawn(probe.work(FOR_EVER, Ok(()))).await;
        let _ = group.spawn(probe.work(10, Err("real"))).await;
        assert_eq!(group.wait().await, Err("real"));
        assert_eq!((when.await.unwrap(), start.elapsed()), (ms(40), ms(110)));
        assert_eq!((probe.running().len(), alive_tasks()), (0, 0));
    });
}

#[test]
fn a_grace_period_that_is_not_needed_is_not_waited_out() {
    testing::run(async {
        let (probe, start) = (sleeper(), Instant::now());
        let mut group = Group::new("g", 2).grace(ms(100));
        let _ = group.spawn(probe.work(20, Ok(()))).await;
        let _ = group.spawn(probe.work(10, Err("no"))).await;
        assert_eq!((group.wait().await, start.elapsed(), alive_tasks()), (Err("no"), ms(20), 0));
    });
}

#[test]
fn dropping_the_group_or_its_wait_stops_the_tasks() {
    testing::run(async {
        for waits in [false, true] {
            let (probe, mut group) = (sleeper(), Group::new("g", 2).deadline(ms(FOR_EVER)));
            let spawner = group.spawner(8);
            let _ = group.spawn(probe.ok(FOR_EVER, 0)).await;
            (1..5).for_each(|n| spawner.try_spawn(probe.ok(FOR_EVER, n)).unwrap());
            idle().await;
            if waits {
                timeout(ms(1), group.wait()).await.unwrap_err();
            } else {
                drop(group);
            }
            idle().await;
            assert_eq!((probe.started().len(), probe.running().len(), alive_tasks()), (2, 0, 0));
        }
    });
}

#[test]
fn a_dropped_group_still_gives_its_grace() {
    testing::run(async {
        let (probe, mut group) = (sleeper(), Group::new("g", 1).grace(ms(50)));
        let _ = group.spawn(probe.ok(FOR_EVER, 0)).await;
        idle().await;
        drop(group);
        sleep(ms(49)).await;
        assert_eq!(probe.running().len(), 1);
        sleep(ms(2)).await;
        assert_eq!((probe.running().len(), alive_tasks()), (0, 0));
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn across_threads_wait_has_the_error_and_returns_after_every_drop() {
    for round in 0..2000 {
        let (held, mut group) = (std::sync::Arc::new(()), Group::new("g", 4));
        for n in 0..12 {
            let held = held.clone();
            let task = async move {
                let _held = held;
                if (n + round) % 3 == 0 {
                    tokio::task::yield_now().await;
                }
                if n == round % 12 { Err(n) } else { Ok(()) }
            };
            let _ = group.spawn(task).await;
        }
        assert_eq!(group.wait().await, Err(round % 12));
        assert_eq!(std::sync::Arc::strong_count(&held), 1);
    }
}
