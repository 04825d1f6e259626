//! Tasks that add tasks.

use std::sync::Arc;

use tokio::time::sleep;
use tower::BoxError;
use tower_bounded::{Group, Reason, task::Spawner, testing};

use crate::support::{FOR_EVER, Probe, Work, ms, sleeper};

/// Visits node `n` of a binary tree of `size` nodes.
#[allow(clippy::manual_async_fn, reason = "a recursive future must be declared `Send`")]
fn visit(
    spawner: Spawner<usize, BoxError>,
    probe: Probe,
    n: usize,
    size: usize,
) -> impl Future<Output = Result<usize, BoxError>> + Send {
    async move {
        let _running = probe.enter();
        tokio::task::yield_now().await;
        for child in [2 * n + 1, 2 * n + 2].into_iter().filter(|&child| child < size) {
            spawner.try_spawn(visit(spawner.clone(), probe.clone(), child, size))?;
        }
        Ok(n)
    }
}

async fn crawl(size: usize, backlog: usize) -> Result<Vec<usize>, BoxError> {
    let (probe, mut group) = (sleeper(), Group::new("g", 2));
    let _ = group.spawn(visit(group.spawner(backlog), probe.clone(), 0, size)).await;
    let mut nodes = group.wait().await?;
    assert!(probe.peak() <= 2);
    nodes.sort_unstable();
    Ok(nodes)
}

#[tokio::test]
async fn tasks_that_hold_every_slot_can_add_more() {
    assert_eq!(crawl(500, 500).await.unwrap(), Vec::from_iter(0..500));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn across_threads_a_crawl_ends_only_with_its_last_task() {
    for _ in 0..300 {
        assert_eq!(crawl(30, 30).await.unwrap(), Vec::from_iter(0..30));
    }
}

#[tokio::test]
async fn a_full_backlog_is_a_clear_error() {
    let error = crawl(500, 4).await.unwrap_err().to_string();
    assert!(error.ends_with("every slot is taken and there is no room to wait"), "{error}");
}

#[test]
fn the_backlog_holds_its_bound_and_is_dropped_by_an_error() {
    testing::run(async {
        let (probe, group) = (sleeper(), Group::new("g", 1));
        let spawner = group.spawner(3);
        spawner.try_spawn(probe.work(10, Err("no"))).unwrap();
        let added = [(); 4]
            .map(|()| spawner.try_spawn(probe.work(FOR_EVER, Ok(()))).map_err(|r| r.reason()));
        assert_eq!((added, group.stats().queued), ([Ok(()), Ok(()), Ok(()), Err(Reason::Full)], 3));
        sleep(ms(11)).await;
        assert_eq!(group.stats().dropped_for(Reason::Cancelled), 3);
        assert_eq!((group.wait().await, probe.started().len()), (Err("no"), 1));
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_outsiders_task_is_either_waited_for_or_handed_back() {
    for _ in 0..2000 {
        let mut group = Group::<(), ()>::new("g", 2);
        let spawner = group.spawner(8);
        let outsider = tokio::spawn(async move {
            (0..4).filter(|_| spawner.try_spawn(async { Ok(()) }).is_ok()).count()
        });
        let _ = group.spawn(async { Ok(()) }).await;
        assert_eq!(group.wait().await.unwrap().len(), 1 + outsider.await.unwrap());
    }
}

#[test]
fn a_result_that_holds_a_spawner_does_not_outlive_a_dropped_group() {
    testing::run(async {
        struct Knot(#[allow(dead_code, reason = "only held")] (Spawner<Knot, ()>, Arc<()>));
        let (held, mut group) = (Arc::new(()), Group::new("g", 2).grace(ms(50)));
        for millis in [0, 20] {
            let knot = Knot((group.spawner(1), held.clone()));
            let _ = group.spawn(sleeper().work(millis, Ok(knot))).await;
        }
        sleep(ms(10)).await;
        drop(group);
        sleep(ms(20)).await;
        assert_eq!(Arc::strong_count(&held), 1);
    });
}
