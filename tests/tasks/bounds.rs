//! Deadlines, parents and shared limiters: `Ok` only if every task ran.

use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_bounded::{
    Group, Limiter, Reason, WhenFull,
    task::CancellationToken,
    testing::{self, idle},
};

use crate::support::{FOR_EVER, Work, alive_tasks, ms, reason, sleeper};

#[test]
fn a_deadline_covers_the_waits_in_spawn() {
    testing::run(async {
        let (probe, start) = (sleeper(), Instant::now());
        let mut group = Group::new("g", 1).deadline(ms(25));
        while group.spawn(probe.ok(10, 0)).await.is_continue() {}
        assert_eq!((start.elapsed(), group.stats().dropped_for(Reason::Deadline)), (ms(25), 1));
        assert_eq!(reason(group.wait().await), Reason::Deadline);
        assert_eq!((probe.started().len(), probe.running().len(), alive_tasks()), (3, 0, 0));
    });
}

#[test]
fn a_deadline_fails_only_a_group_that_it_cost_a_task() {
    testing::run(async {
        for spawns_late in [false, true] {
            let (probe, mut group) = (sleeper(), Group::new("g", 1).deadline(ms(20)));
            let _ = group.spawn(probe.ok(10, 7)).await;
            sleep(ms(50)).await;
            if spawns_late {
                assert!(group.spawn(probe.ok(0, 8)).await.is_break());
                assert_eq!(reason(group.wait().await), Reason::Deadline);
            } else {
                assert_eq!(group.wait().await.unwrap(), [7]);
            }
        }
    });
}

#[test]
fn a_later_deadline_does_not_mask_an_error() {
    testing::run(async {
        let probe = sleeper();
        let mut group = Group::<_, BoxError>::new("g", 2).deadline(ms(20)).grace(ms(50));
        let _ = group.spawn(probe.ok(FOR_EVER, 0)).await;
        let _ = group.spawn(probe.work(10, Err("real".into()))).await;
        assert_eq!(group.wait().await.unwrap_err().to_string(), "real");
    });
}

#[test]
fn a_task_that_winds_up_early_for_the_token_does_not_make_the_group_ok() {
    testing::run(async {
        let mut group = Group::new("g", 1).deadline(ms(20)).grace(ms(50));
        let token = group.token();
        let partial = async move {
            token.cancelled().await;
            Ok("half of it")
        };
        let _ = group.spawn(partial).await;
        assert_eq!(reason(group.wait().await), Reason::Deadline);
    });
}

#[test]
fn collecting_keeps_what_beat_the_deadline() {
    testing::run(async {
        let (probe, mut group) = (sleeper(), Group::new("g", 3).collecting().deadline(ms(20)));
        for (millis, result) in [(FOR_EVER, Ok(0)), (5, Ok(1)), (5, Err("two"))] {
            let _ = group.spawn(probe.work(millis, result)).await;
        }
        let all = group.wait().await;
        assert_eq!(
            (all.values, all.errors, all.aborted),
            (vec![(1, 1)], vec![(2, "two")], vec![0])
        );
        assert_eq!(all.cut_short.unwrap().reason(), Reason::Deadline);
    });
}

#[test]
fn a_parent_stops_the_group_while_the_owner_looks_away() {
    testing::run(async {
        let (probe, parent) = (sleeper(), CancellationToken::new());
        let mut group = Group::new("g", 2).cancelled_by(&parent);
        let _ = group.spawn(probe.ok(FOR_EVER, 0)).await;
        group.token().cancel();
        idle().await;
        assert_eq!((probe.running().len(), parent.is_cancelled()), (1, false));
        parent.cancel();
        idle().await;
        assert_eq!((probe.running().len(), group.token().is_cancelled()), (0, true));
        assert_eq!(reason(group.wait().await), Reason::Cancelled);
    });
}

#[test]
fn nothing_starts_once_the_parent_is_cancelled() {
    testing::run(async {
        let (probe, parent) = (sleeper(), CancellationToken::new());
        let mut group = Group::new("g", 2).cancelled_by(&parent);
        idle().await;
        assert!(group.spawn(probe.ok(1, 0)).await.is_continue());
        parent.cancel();
        assert_eq!(reason(group.wait().await), Reason::Cancelled);

        let mut group = Group::new("g", 2).cancelled_by(&parent);
        assert!(group.spawn(probe.ok(1, 0)).await.is_break());
        assert_eq!((reason(group.wait().await), probe.started().len()), (Reason::Cancelled, 0));
    });
}

#[test]
fn many_groups_respect_one_limiter() {
    testing::run(async {
        let (probe, db, start) = (sleeper(), Limiter::new("db", 3, WhenFull::Wait), Instant::now());
        let batch = async || {
            let mut group = Group::new("g", 2).sharing(&db);
            for n in 0..3 {
                let _ = group.spawn(probe.ok(10, n)).await;
            }
            (3..6).for_each(|n| group.spawner(8).try_spawn(probe.ok(10, n)).unwrap());
            group.wait().await.unwrap()
        };
        let results = futures::future::join_all([batch(), batch(), batch()]).await;
        assert_eq!(results, [[0, 1, 2, 3, 4, 5]; 3]);
        assert_eq!((probe.peak(), start.elapsed()), (3, ms(60)));
        assert_eq!((db.stats().admitted, db.stats().in_flight), (18, 0));
    });
}

#[test]
fn a_closed_shared_limiter_fails_the_group_by_every_way_in() {
    testing::run(async {
        for way in ["spawn", "try_spawn", "add"] {
            let (probe, db) = (sleeper(), Limiter::new("db", 1, WhenFull::Wait));
            let mut group = Group::new("g", 2).sharing(&db);
            db.close();
            match way {
                "spawn" => assert!(group.spawn(probe.ok(1, 0)).await.is_break()),
                "try_spawn" => assert!(group.try_spawn(probe.ok(1, 0)).is_err()),
                _ => group.spawner(1).try_spawn(probe.ok(1, 0)).unwrap(),
            }
            let error = group.wait().await.unwrap_err().to_string();
            assert_eq!(error, "limiter \"db\" refused the request: it is closed", "{way}");
            assert_eq!(probe.started().len(), 0);
        }
    });
}

#[test]
fn a_stop_ends_the_wait_for_a_shared_limiter_and_frees_the_place() {
    testing::run(async {
        let (probe, db, start) = (sleeper(), Limiter::new("db", 1, WhenFull::Wait), Instant::now());
        let _held = db.try_acquire().unwrap();
        let mut group = Group::new("g", 2).sharing(&db).deadline(ms(10)).grace(ms(100));
        assert_eq!(group.try_spawn(probe.ok(1, 0)).unwrap_err().reason(), Reason::Full);
        group.spawner(1).try_spawn(probe.ok(1, 0)).unwrap();
        assert!(group.spawn(probe.ok(1, 1)).await.is_break());
        assert_eq!(reason(group.wait().await), Reason::Deadline);
        assert_eq!((start.elapsed(), db.stats().queued, probe.started().len()), (ms(10), 0, 0));
    });
}
