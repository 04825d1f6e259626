//! `FanOutLayer` in its plain form: order, laziness, and how a batch ends.

use std::{
    cell::Cell,
    convert::Infallible,
    future::ready,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::future::{join_all, poll_fn};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_bounded::{
    FanOutLayer,
    layer::fan_out::FanOut,
    testing::{self, Probe, ProbeError, Readiness, idle},
};

use crate::support::*;

fn fan_out(limit: usize, probe: &Probe) -> FanOut<Probe> {
    FanOutLayer::new("rows", limit).layer(probe.clone())
}

#[test]
fn results_come_in_input_order_at_any_size() {
    testing::run(async {
        for (limit, items) in [(1, 0), (1, 5), (3, 2), (4, 4), (5, 23), (70, 200), (300, 1000)] {
            let probe = Probe::taking(|&n| ms(1 + n as u64 * 7919 % 13));
            let results = fan_out(limit, &probe).oneshot(0..items).await;
            assert_eq!(results, Ok((0..items).collect()));
            assert_eq!((probe.peak(), probe.started()), (limit.min(items), (0..items).collect()));
        }
    });
}

#[test]
fn a_slow_early_item_leaves_no_slot_idle() {
    testing::run(async {
        let probe = Probe::taking(|&n| ms(if n == 0 { 100 } else { 10 }));
        let start = Instant::now();
        assert_eq!(fan_out(2, &probe).oneshot(0..11).await, Ok((0..11).collect()));
        assert_eq!(start.elapsed(), ms(100));
    });
}

#[test]
fn the_limit_is_per_call() {
    testing::run(async {
        let probe = Probe::taking(|_| ms(10));
        let mut service = fan_out(2, &probe);
        let batches = [(); 3]
            .map(|()| at_once(ServiceExt::<[usize; 4]>::ready(&mut service)).unwrap().call([0; 4]));
        join_all(batches).await;
        assert_eq!(probe.peak(), 6);
    });
}

#[test]
fn input_is_pulled_only_as_slots_come_free() {
    let (probe, pulled) = (Probe::holding(), Cell::new(0));
    let endless = (0..).inspect(|_| pulled.set(pulled.get() + 1));
    let batch = fan_out(3, &probe).call(endless);
    assert_eq!(pulled.get(), 0);

    let mut batch = waiting(batch);
    assert_eq!(pulled.get(), 3);
    probe.release(1);
    assert!(batch.is_woken() && batch.poll().is_pending());
    assert_eq!((pulled.get(), probe.running()), (4, vec![0, 2, 3]));
}

#[test]
fn an_input_that_has_ended_is_not_asked_again() {
    let (probe, mut script) = (Probe::holding(), [Some(0), None, Some(1)].into_iter());
    let mut batch = waiting(fan_out(3, &probe).oneshot(std::iter::from_fn(|| script.next()?)));
    probe.release_all();
    assert_eq!(woken(&mut batch), Ok(vec![0]));
}

#[test]
fn an_endless_input_ends_at_its_first_error() {
    testing::run(async {
        let probe = Probe::new();
        probe.fail(1000);
        assert_eq!(fan_out(8, &probe).oneshot(0..).await, Err(ProbeError::Failed(1000)));
        assert_eq!(probe.started().len(), 1001);
    });
}

#[test]
fn items_that_never_wait_still_let_other_tasks_run() {
    let batch = waiting(fan_out(8, &Probe::new()).oneshot(0..100_000));
    assert!(batch.is_woken());
}

#[test]
fn nothing_starts_after_the_first_error() {
    for limit in [1, 4] {
        let probe = Probe::new();
        probe.fail(0);
        assert_eq!(at_once(fan_out(limit, &probe).oneshot(0..10)), Err(ProbeError::Failed(0)));
        assert_eq!(probe.started(), [0]);
    }
}

#[test]
fn the_first_error_is_returned_as_it_is_and_drops_the_running_calls() {
    let probe = Probe::holding();
    let mut batch = waiting(fan_out(4, &probe).call(0..100));
    probe.release(0);
    probe.fail(3);
    probe.fail(1);
    assert_eq!(woken(&mut batch), Err(ProbeError::Failed(3)));
    assert_eq!((probe.started(), probe.running()), (vec![0, 1, 2, 3], vec![]));
}

#[test]
fn a_panic_reaches_the_owner_and_cancels_the_rest() {
    testing::run(async {
        let probe = Probe::holding();
        let owner = tokio::spawn(fan_out(3, &probe).oneshot(0..10));
        idle().await;
        probe.panic_on(1);
        let panic = owner.await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&"the probe was told to panic"));
        assert_eq!((probe.started(), probe.cancelled()), (vec![0, 1, 2], vec![0, 2]));
    });
}

#[tokio::test]
async fn nothing_outlives_a_dropped_batch() {
    let probe = Probe::holding();
    let batch = waiting(fan_out(3, &probe).oneshot(0..10));
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    drop(batch);
    assert_eq!((probe.running(), probe.cancelled()), (vec![], vec![0, 1, 2]));
}

#[test]
fn a_batch_after_one_that_ended_early_still_hears_every_wake_up() {
    for _ in 0..3 {
        let probe = Probe::holding();
        let [mut finished, dropped] =
            [0..3, 3..6].map(|items| waiting(fan_out(3, &probe).oneshot(items)));
        probe.release_all();
        drop(dropped);
        assert_eq!(woken(&mut finished), Ok(vec![0, 1, 2]));
    }
}

#[test]
fn each_item_waits_for_the_service_to_be_ready() {
    let probe = Probe::new();
    probe.set_readiness(Readiness::Pending);
    assert_eq!(at_once(fan_out(2, &probe).oneshot(0..0)), Ok(vec![]));
    let mut batch = waiting(fan_out(2, &probe).oneshot(0..3));
    probe.set_readiness(Readiness::Ready);
    assert_eq!(woken(&mut batch), Ok(vec![0, 1, 2]));
}

#[test]
fn a_readiness_error_ends_the_batch() {
    let probe = Probe::holding();
    let mut batch = waiting(fan_out(2, &probe).oneshot(0..5));
    probe.set_readiness(Readiness::Broken);
    probe.release(0);
    assert_eq!((woken(&mut batch), probe.cancelled()), (Err(ProbeError::Broken), vec![1]));
}

#[test]
fn a_wake_up_polls_only_its_own_item() {
    testing::run(async {
        let polls = &AtomicUsize::new(0);
        let service = service_fn(|n| {
            let mut timer = Box::pin(sleep(ms(n)));
            poll_fn(move |cx| {
                polls.fetch_add(1, Relaxed);
                timer.as_mut().poll(cx).map(Ok::<_, Infallible>)
            })
        });
        FanOutLayer::new("rows", 100).layer(service).oneshot(1..=100).await.unwrap();
        assert_eq!(polls.load(Relaxed), 200);
    });
}

#[test]
fn items_that_fan_out_again_through_the_same_layer_complete() {
    testing::run(async {
        let layer = FanOutLayer::new("rows", 2);
        let nested = layer.layer(layer.layer(Probe::taking(|_: &usize| ms(10))));
        let results = nested.oneshot([0..2, 2..5, 5..6]).await;
        assert_eq!(results, Ok(vec![vec![0, 1], vec![2, 3, 4], vec![5]]));
    });
}

#[tokio::test]
async fn a_spawned_task_can_fan_out_over_what_it_borrows() {
    fn length(word: &String) -> std::future::Ready<Result<usize, Infallible>> {
        ready(Ok(String::len(word)))
    }

    let task = tokio::spawn(async {
        let (layer, words) = (FanOutLayer::new("rows", 2), ["a", "bc", "def"].map(String::from));
        let direct = layer.layer(service_fn(length)).oneshot(&words[..]).await;
        let mapped = layer.layer(Probe::new()).run(words.iter().map(|word| word.len() * 2)).await;
        (direct, mapped)
    });
    assert_eq!(task.await.unwrap(), (Ok(vec![1, 2, 3]), Ok(vec![2, 4, 6])));
}
