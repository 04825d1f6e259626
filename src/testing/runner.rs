//! A runtime of the test's own, in paused time, that knows when it is idle.

use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    runtime::{Builder, Handle},
    sync::Notify,
};

use super::watchdog::unless_stuck;
use crate::{
    Dump,
    observe::census::{self, Scope},
};

const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each lets every runnable task, or some dozens of them, run once.
const LAST_TURNS: usize = 10_000;
/// How long the blocking threads of a test that has passed may take to go, in real time.
const THREADS_GO: Duration = Duration::from_secs(2);

thread_local! {
    /// Told each time that this thread's test has nothing left to run.
    static IDLE: RefCell<Option<Arc<Notify>>> = const { RefCell::new(None) };
}

/// Runs an async test on one thread in paused time, and returns its output.
///
/// Time jumps to the next timer whenever nothing can run and no blocking job is running. There is
/// no I/O, and threads other than `spawn_blocking`'s are neither waited for nor checked. Tests that
/// run side by side see only their own work, even on a limiter that they share.
///
/// # Panics
/// With a [`Dump`] of the test's holders and waiters:
/// - if a task, a permit or a waiter outlives the test, in its output or anywhere else;
/// - if the test is stuck: nothing wakes it for a week of paused time, which passes at once
///   unless some task keeps setting timers.
///
/// If a blocking job outlives the test by two seconds of real time. And inside another runtime:
/// call it from a plain `#[test]`.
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
    assert!(
        Handle::try_current().is_err(),
        "`testing::run` makes a runtime of its own: use `#[test]`, not `#[tokio::test]`"
    );
    let verdict = Scope::run(|scope| {
        let (parked, threads) = (Arc::new(Notify::new()), Arc::new(AtomicUsize::new(0)));
        IDLE.set(Some(parked.clone()));
        let (started, stopped) = (threads.clone(), threads.clone());
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_start(move || {
                scope.enter();
                started.fetch_add(1, SeqCst);
            })
            .on_thread_stop(move || _ = stopped.fetch_sub(1, SeqCst))
            .on_thread_park(move || parked.notify_waiters())
            .build()
            .expect("a runtime without I/O needs nothing of the system");
        let verdict =
            catch_unwind(AssertUnwindSafe(|| runtime.block_on(judge(scope, patience, test))));
        IDLE.set(None);
        // Dropping the runtime would wait for a blocking job, which may never end.
        let has_passed = matches!(verdict, Ok(Ok(_)));
        runtime.shutdown_timeout(if has_passed { THREADS_GO } else { Duration::ZERO });
        let output = verdict.unwrap_or_else(|panic| resume_unwind(panic))?;
        match threads.load(SeqCst) {
            0 => Ok(output),
            jobs => Err(format!("the test has leaked: {jobs} blocking job(s) still running")),
        }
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
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let survey = || (tasks(), Dump { entries: census::take(Some(scope)) });
    let output = {
        let mut test = pin!(test);
        let Some(output) = unless_stuck(scope, patience, test.as_mut()).await else {
            let (tasks, dump) = survey();
            return Err(format!(
                "the test is stuck: nothing woke it in {patience:?} of paused time; \
                 {tasks} spawned task(s) alive\n{dump}"
            ));
        };
        output
    };
    // Tasks that have been told to stop get their turn to do so. One that never rests has leaked.
    for _ in (0..LAST_TURNS).take_while(|_| tasks() > 0) {
        tokio::task::yield_now().await;
    }
    match survey() {
        (0, dump) if dump.entries.is_empty() => Ok(output),
        (tasks, dump) => Err(format!("the test has leaked: {tasks} spawned task(s) alive\n{dump}")),
    }
}

/// Waits until no task can run without time passing, and lets none pass. Use it in place of a sleep.
///
/// It does not wait for blocking jobs.
///
/// # Panics
/// Outside [`run`].
pub async fn idle() {
    let parked = IDLE.with_borrow(Clone::clone);
    parked.expect("`testing::idle` works only inside `testing::run`").notified().await;
}
