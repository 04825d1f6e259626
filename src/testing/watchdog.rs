//! Decides that a test will never be woken.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    thread,
    time::Duration,
};

use tokio::{
    runtime::Handle,
    task::coop::unconstrained,
    time::{Instant, sleep},
};

use crate::observe::census::{self, Scope};

/// Real time for a slot that another test has given back to arrive.
const HAND_OVER: Duration = Duration::from_millis(100);
/// Real time after which tests that wait for each other's slots are taken to be deadlocked.
const DEADLOCK: Duration = Duration::from_secs(20);

/// The test's own waker. Polling a test at the watchdog's wake-up would hide one that it had lost.
struct Bell {
    has_rung: AtomicBool,
    runtime: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.runtime.wake_by_ref();
    }
}

/// For `block_on`, whose waker never changes.
pub(super) async fn unless_stuck<T>(
    scope: Scope,
    patience: Duration,
    mut test: Pin<&mut impl Future<Output = T>>,
) -> Option<T> {
    let runtime = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let bell = Arc::new(Bell { has_rung: true.into(), runtime });
    let waker = Waker::from(bell.clone());
    // No timer can ring sooner than this.
    let patience = patience.max(Duration::from_millis(1));
    let (mut timer, mut woken) = (pin!(sleep(patience)), Instant::now());
    poll_fn(|cx| {
        if bell.has_rung.swap(false, SeqCst) {
            if let Poll::Ready(output) = test.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(Some(output));
            }
            woken = Instant::now();
        }
        // It is set again only when it rings, so that a busy test does not pay for it.
        while pin!(unconstrained(timer.as_mut())).poll(cx).is_ready() {
            // Strictly, so that tasks whose timers rang with this one have had their turn.
            if woken.elapsed() > patience {
                if !is_woken_from_outside(scope, &bell) {
                    return Poll::Ready(None);
                }
                woken = Instant::now();
            }
            let left = patience.saturating_sub(woken.elapsed());
            timer.set(sleep(left.max(Duration::from_millis(1))));
        }
        Poll::Pending
    })
    .await
}

/// Paused time does not wait for another test that holds a slot of a shared limiter, so this does.
fn is_woken_from_outside(scope: Scope, bell: &Bell) -> bool {
    let (runtime, start) = (Handle::current().metrics(), std::time::Instant::now());
    let mut last_hope = start;
    while !bell.has_rung.load(SeqCst) && runtime.global_queue_depth() == 0 {
        if census::waits_for_another_test(scope) && start.elapsed() < DEADLOCK {
            last_hope = std::time::Instant::now();
        } else if last_hope.elapsed() > HAND_OVER {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}
