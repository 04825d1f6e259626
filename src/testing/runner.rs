//! A runtime of the test's own, in paused time, that knows when it is idle.

use std::{cell::RefCell, future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use tokio::{
    runtime::{Builder, Handle},
    sync::Notify,
    task::coop::unconstrained,
    time::{Instant, sleep},
};

use crate::{
    Dump,
    observe::census::{self, Scope},
};

const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each lets every runnable task, or some dozens of them, run once.
const LAST_TURNS: usize = 10_000;

thread_local! {
    /// Told each time that this thread's test has nothing left to run.
    static IDLE: RefCell<Option<Arc<Notify>>> = const { RefCell::new(None) };
}

/// Runs an async test on one thread in paused time, and returns its output.
///
/// Time jumps to the next timer whenever nothing can run. There is no I/O, and threads other than
/// `spawn_blocking`'s are neither waited for nor checked. Tests that run side by side see only
/// their own work, even on a limiter that they share.
///
/// # Panics
/// With a [`Dump`] of the test's holders and waiters:
/// - if a task, a permit or a waiter outlives the test, in its output or anywhere else;
/// - if the test is stuck: nothing wakes it for a week of paused time, which passes at once
///   unless some task keeps setting timers.
///
/// And inside another runtime: call it from a plain `#[test]`.
#[track_caller]
pub fn run<T>(test: impl Future<Output = T>) -> T {
    run_within(PATIENCE, test)
}

/// As [`run`], for a test that is stuck once nothing has woken it for `patience`.
///
/// # Panics
/// As [`run`].
#[track_caller]
pub fn run_within<T>(patience: Duration, test: impl Future<Output = T>) -> T {
    let verdict = Scope::run(|scope| {
        let parked = Arc::new(Notify::new());
        IDLE.set(Some(parked.clone()));
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_start(move || scope.enter())
            .on_thread_park(move || parked.notify_waiters())
            .build()
            .expect("a runtime without I/O needs nothing of the system");
        let verdict = runtime.block_on(judge(scope, patience, test));
        if verdict.is_err() {
            // A blocking job that has leaked may never end.
            runtime.shutdown_background();
        }
        verdict
    });
    match verdict {
        Ok(output) => output,
        Err(report) => panic!("{report}"),
    }
}

async fn judge<T>(
    scope: Scope,
    patience: Duration,
    test: impl Future<Output = T>,
) -> Result<T, String> {
    let survey = || {
        let tasks = Handle::current().metrics().num_alive_tasks();
        (tasks, Dump { entries: census::take(Some(scope)) })
    };
    let output = {
        let mut test = pin!(test);
        let Some(output) = unless_stuck(patience, test.as_mut()).await else {
            let (tasks, dump) = survey();
            return Err(format!(
                "the test is stuck: nothing woke it in {patience:?} of paused time; \
                 {tasks} spawned task(s) alive\n{dump}"
            ));
        };
        output
    };
    // Tasks that have been told to stop get their turn to do so. One that never rests has leaked.
    for _ in 0..LAST_TURNS {
        if Handle::current().metrics().num_alive_tasks() == 0 {
            break;
        }
        tokio::task::yield_now().await;
    }
    match survey() {
        (0, dump) if dump.entries.is_empty() => Ok(output),
        (tasks, dump) => Err(format!("the test has leaked: {tasks} spawned task(s) alive\n{dump}")),
    }
}

async fn unless_stuck<T>(
    patience: Duration,
    mut test: impl Future<Output = T> + Unpin,
) -> Option<T> {
    let mut watchdog = pin!(sleep(patience));
    let mut woken = Instant::now();
    poll_fn(|cx| {
        if let Poll::Ready(output) = std::pin::Pin::new(&mut test).poll(cx) {
            return Poll::Ready(Some(output));
        }
        // It is set again only when it rings, so that a busy test does not pay for it.
        if !watchdog.is_elapsed() {
            woken = Instant::now();
        }
        while pin!(unconstrained(watchdog.as_mut())).poll(cx).is_ready() {
            let Some(left) = patience.checked_sub(woken.elapsed()).filter(|left| !left.is_zero())
            else {
                return Poll::Ready(None);
            };
            watchdog.set(sleep(left));
        }
        Poll::Pending
    })
    .await
}

/// Waits until no task can run without time passing, and lets none pass. Use it in place of a sleep.
///
/// It does not wait for blocking jobs.
///
/// # Panics
/// Outside [`run`].
pub async fn idle() {
    let parked = IDLE.with_borrow(Clone::clone).filter(|_| Scope::current() != Scope::NONE);
    parked.expect("`testing::idle` works only inside `testing::run`").notified().await;
}
