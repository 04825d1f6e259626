//! `FanOutLayer` collecting, with a deadline, and broadcasting.

use std::{future::ready, time::Duration};

use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_bounded::{
    FanOutLayer, Reason,
    testing::{self, Probe, ProbeError, Readiness},
};

use crate::support::*;

/// Each request takes as many milliseconds as it says.
fn timed() -> Probe {
    Probe::taking(|&n| ms(n as u64))
}

#[test]
fn collecting_keeps_every_result_and_error_with_its_index() {
    testing::run(async {
        let probe = timed();
        probe.fail(40);
        probe.fail(10);
        let service = FanOutLayer::new("rows", 2).collecting().layer(probe.clone());
        let Ok(all) = service.oneshot([40, 30, 20, 10, 5]).await;
        assert_eq!(all.values, [(1, 30), (2, 20), (4, 5)]);
        assert_eq!(all.errors, [(0, ProbeError::Failed(40)), (3, ProbeError::Failed(10))]);
        assert_eq!((all.aborted, all.cut_short, probe.peak()), (vec![], None, 2));
    });
}

#[test]
fn collecting_gives_each_item_its_own_readiness_error() {
    let probe = Probe::new();
    probe.set_readiness(Readiness::Broken);
    let Ok(all) = at_once(FanOutLayer::new("rows", 2).collecting().layer(probe).oneshot(0..3));
    assert_eq!(all.errors, [0, 1, 2].map(|index| (index, ProbeError::<usize>::Broken)));
}

#[test]
fn a_deadline_ends_the_whole_batch() {
    testing::run(async {
        let (probe, start) = (timed(), Instant::now());
        let service = FanOutLayer::new("rows", 2).deadline(ms(50)).layer(probe.clone());
        assert_eq!(refusal(service.oneshot([30, 99, 40, 1]).await), Reason::Deadline);
        assert_eq!((start.elapsed(), probe.started()), (ms(50), vec![30, 99, 40]));
        assert_eq!(probe.running(), [0_usize; 0]);
    });
}

#[test]
fn a_deadline_runs_from_each_call() {
    testing::run(async {
        let probe = timed();
        let mut service = FanOutLayer::new("rows", 2).deadline(ms(50)).layer(probe.clone());
        let late = service.call([1]);
        sleep(ms(50)).await;
        assert_eq!((refusal(at_once(late)), probe.started()), (Reason::Deadline, vec![]));
        assert_eq!(service.oneshot([49]).await.unwrap(), [49]);
    });
}

#[test]
fn a_deadline_does_not_mask_an_error_at_the_same_instant() {
    testing::run(async {
        let probe = timed();
        probe.fail(50);
        let service = FanOutLayer::new("rows", 2).deadline(ms(50)).layer(probe);
        let error = service.oneshot([99, 50]).await.unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&ProbeError::Failed(50_usize)));
    });
}

#[test]
fn a_deadline_covers_a_service_that_is_never_ready() {
    testing::run(async {
        let (probe, start) = (timed(), Instant::now());
        probe.set_readiness(Readiness::Pending);
        let service = FanOutLayer::new("rows", 2).deadline(ms(50)).layer(probe);
        assert_eq!(refusal(service.oneshot([1]).await), Reason::Deadline);
        assert_eq!(start.elapsed(), ms(50));
    });
}

/// On the real clock, since a paused one stands still while a task is busy.
#[tokio::test]
async fn a_deadline_ends_endless_items_that_never_wait() {
    let instant = service_fn(|()| ready(Ok::<_, BoxError>(())));
    let service = FanOutLayer::new("rows", 2).deadline(Duration::from_millis(5)).layer(instant);
    assert_eq!(refusal(service.oneshot(std::iter::repeat(())).await), Reason::Deadline);
}

#[test]
fn collecting_keeps_what_had_finished_by_the_deadline() {
    testing::run(async {
        let layer = FanOutLayer::new("rows", 2);
        for layer in
            [layer.clone().collecting().deadline(ms(50)), layer.deadline(ms(50)).collecting()]
        {
            let probe = timed();
            probe.fail(20);
            let Ok(all) = layer.layer(probe).oneshot([99, 10, 20, 98, 1]).await;
            assert_eq!(
                (all.values, all.errors),
                (vec![(1, 10)], vec![(2, ProbeError::Failed(20))])
            );
            let cut_short = all.cut_short.unwrap();
            assert_eq!(all.aborted, [0, 3]);
            assert_eq!((cut_short.name(), cut_short.reason()), ("rows", Reason::Deadline));
        }
    });
}

#[test]
fn a_broadcast_answers_in_the_order_of_its_services_within_the_limit() {
    testing::run(async {
        let probe = timed();
        let shard = |extra: usize| probe.clone().map_request(move |n: usize| n + extra);
        let service = FanOutLayer::new("shards", 2).broadcast([30, 20, 10].map(shard));
        assert_eq!(service.clone().oneshot(1).await, Ok(vec![31, 21, 11]));
        assert_eq!(service.oneshot(2).await, Ok(vec![32, 22, 12]));
        assert_eq!(probe.peak(), 2);
    });
}

#[test]
fn a_broadcast_to_nobody_is_empty() {
    let service = FanOutLayer::new("shards", 2).broadcast(Vec::<Probe>::new());
    assert_eq!(at_once(service.oneshot(0)), Ok(vec![]));
}

#[test]
fn a_broadcast_stops_at_its_first_error() {
    let shards = [(); 3].map(|()| Probe::<usize>::holding());
    let mut request = waiting(FanOutLayer::new("shards", 2).broadcast(shards.clone()).oneshot(7));
    shards[1].fail(7);
    assert_eq!(woken(&mut request), Err(ProbeError::Failed(7)));
    assert_eq!((shards[0].cancelled(), shards[2].started()), (vec![7], vec![]));
}

#[test]
fn one_replica_that_is_not_ready_holds_up_no_other() {
    testing::run(async {
        let replicas = [(); 3].map(|()| timed());
        replicas[0].set_readiness(Readiness::Pending);
        replicas[1].fail(7);
        let layer = FanOutLayer::new("replicas", 2).collecting().deadline(ms(50));
        let Ok(all) = layer.broadcast(replicas).oneshot(7).await;
        assert_eq!((all.values, all.errors), (vec![(2, 7)], vec![(1, ProbeError::Failed(7))]));
        assert_eq!(all.aborted, [0]);
    });
}
