//! One timer for a whole queue.
//!
//! A timer for each waiter would lock the runtime's wheel twice a request, and would do nothing
//! for a future that nobody polls. This one belongs to the engine, and its waker does the work
//! itself, so no task is needed. There is one for each runtime with waiters, because any runtime
//! can stop.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Wake, Waker},
    time::Duration,
};

use tokio::{
    runtime::{self, Handle},
    task::coop::unconstrained,
    time::{Instant, Sleep},
};

use super::{engine::Engine, policy::Order, state::State};

const LOOK: Duration = Duration::from_millis(250);

/// `None` outside a runtime, where arming the alarm panics with tokio's own advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RuntimeId(Option<runtime::Id>);

impl RuntimeId {
    pub(super) fn current() -> Self {
        Self(Handle::try_current().ok().map(|handle| handle.id()))
    }
}

#[derive(Debug, Default)]
pub(super) struct Alarms(Vec<Alarm>);

#[derive(Debug)]
struct Alarm {
    runtime: RuntimeId,
    _sleep: Pin<Box<Sleep>>,
}

impl Alarms {
    fn take(&mut self, runtime: RuntimeId) -> Option<Alarm> {
        let at = self.0.iter().position(|alarm| alarm.runtime == runtime)?;
        Some(self.0.swap_remove(at))
    }
}

impl State {
    /// If so it will ring in time, since it was set for someone who has waited longer.
    #[inline]
    pub(super) fn has_alarm(&self, runtime: RuntimeId) -> bool {
        self.alarms.0.iter().any(|alarm| alarm.runtime == runtime)
    }
}

struct Bell {
    engine: Weak<Engine>,
    runtime: RuntimeId,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let Some(engine) = self.engine.upgrade() else { return };
        let _rung = { engine.state.lock().alarms.take(self.runtime) };
        engine.ring();
        // Only a runtime that is shutting down rings from outside its own context.
        if RuntimeId::current() == self.runtime {
            engine.arm(self.runtime);
        }
    }
}

impl Engine {
    #[inline]
    pub(super) fn needs_alarm(&self) -> bool {
        // The loom models have no runtime, and expire waiters by hand.
        !cfg!(test)
            && (self.max_wait().is_some()
                || self.stalls.get().is_some()
                || self.is_adaptive()
                || self.when_full().queue().order == Order::Adaptive)
    }

    fn ring(&self) {
        if self.is_adaptive() {
            self.press();
        }
        let queued = self.step(|state, step| {
            state.dispatch(step);
            state.waiters.len()
        });
        if let Some(stalls) = self.stalls.get() {
            stalls.reclaim(queued);
        }
    }

    /// Sets the current runtime's alarm for the next thing that is due, if anyone waits.
    #[cold]
    pub(super) fn arm(self: &Arc<Self>, runtime: RuntimeId) {
        let bell = Waker::from(Arc::new(Bell { engine: Arc::downgrade(self), runtime }));
        while let Some(at) = self.next_due(runtime) {
            let mut sleep = Box::pin(tokio::time::sleep_until(at));
            // Registers without polling, because a poll panics while the runtime shuts down.
            sleep.as_mut().reset(at);
            if !sleep.is_elapsed() {
                let _ =
                    Pin::new(&mut unconstrained(&mut sleep)).poll(&mut Context::from_waker(&bell));
                let mut state = self.state.lock();
                // If it is still to ring, the bell's visit to this lock comes after ours.
                if !sleep.is_elapsed() {
                    if !state.has_alarm(runtime) {
                        state.alarms.0.push(Alarm { runtime, _sleep: sleep });
                    }
                    return;
                }
            }
            if Instant::now() < at {
                return; // Only a shutdown ends a sleep early.
            }
            self.ring();
        }
    }

    fn next_due(&self, runtime: RuntimeId) -> Option<Instant> {
        let state = self.state.lock();
        state.waiters.oldest()?;
        let expiry = state.next_expiry().map(|(_, expiry)| expiry);
        // An adaptive queue's expiries can move closer, and an adaptive limit can be stuck. The
        // limit alone is no reason to demand a runtime.
        let can_move = state.adaptation.as_ref().is_some_and(|adaptation| adaptation.can_move());
        let look = (state.backlog.is_some() || can_move && runtime.0.is_some())
            .then(|| Instant::now() + LOOK);
        drop(state);
        expiry
            .into_iter()
            .chain(look)
            .chain(self.stalls.get().and_then(|stalls| stalls.next_look()))
            .min()
    }
}
