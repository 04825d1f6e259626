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

use super::{engine::Engine, lane::Lane, list::Id, policy::Order, state::State};

const LOOK: Duration = Duration::from_millis(250);
/// The soonest that a timer can ring after the runtime has next polled its sockets.
const TICK: Duration = Duration::from_micros(1);
const SOON: Duration = Duration::from_millis(1);
/// How soon a waiter that could not be admitted on trust is tried again.
const RETRY: Duration = Duration::from_millis(10);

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
    sleep: Pin<Box<Sleep>>,
}

impl Alarms {
    #[inline]
    fn due(&self, runtime: RuntimeId) -> Option<Instant> {
        self.0.iter().find(|alarm| alarm.runtime == runtime).map(|alarm| alarm.sleep.deadline())
    }

    fn take(&mut self, runtime: RuntimeId) -> Option<Alarm> {
        let at = self.0.iter().position(|alarm| alarm.runtime == runtime)?;
        Some(self.0.swap_remove(at))
    }
}

impl State {
    /// Whether someone waits for the CPU, and no alarm is about to refill its budget.
    #[inline]
    pub(super) fn needs_a_tick(&self, now: Instant) -> bool {
        let is_soon = |alarm: &Alarm| alarm.sleep.deadline() <= now + SOON;
        self.awaits_cpu() && !self.alarms.0.iter().any(is_soon)
    }

    /// An alarm that was set for someone who has waited longer will do, unless this waiter's lane
    /// has a time of its own.
    #[inline]
    pub(super) fn will_ring_in_time(&self, runtime: RuntimeId, id: Id) -> bool {
        let (lane, since) = (self.waiters[id].lane, self.waiters[id].since);
        let wanted = match lane {
            Lane::CPU => Some(Instant::now() + SOON),
            _ => self.trust_at(lane).map(|at| at.max(since + RETRY)),
        };
        self.alarms.due(runtime).is_some_and(|due| wanted.is_none_or(|at| due <= at))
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

    /// Outside a runtime, the waiters' own alarm has to do.
    #[cold]
    pub(super) fn arm_for_a_tick(&self) {
        let runtime = RuntimeId::current();
        if let Some(engine) = self.this.upgrade().filter(|_| runtime.0.is_some()) {
            engine.set_alarm(runtime, Instant::now() + TICK);
        }
    }

    fn ring(&self) {
        let queued = self.step(|state, step| {
            state.review_routes(step);
            state.refill_cpu_on_a_timer(step);
            state.dispatch(step);
            // A stalled client is in the way only of those who wait for a slot.
            let is_in_the_way = !self.is_adaptive() || !step.slots.has_room_for(1);
            usize::from(is_in_the_way) * (state.waiters.len() - state.waiters.len_of(Lane::CPU))
        });
        if let Some(stalls) = self.stalls.get() {
            stalls.reclaim(queued);
        }
    }

    /// Sets the current runtime's alarm for the next thing that is due, if anyone waits.
    #[cold]
    pub(super) fn arm(self: &Arc<Self>, runtime: RuntimeId) {
        while let Some(at) = self.next_due(runtime) {
            // Only a shutdown ends a sleep early.
            if self.set_alarm(runtime, at) || Instant::now() < at {
                return;
            }
            self.ring();
        }
    }

    /// False if the sleep was over before the alarm was set.
    fn set_alarm(self: &Arc<Self>, runtime: RuntimeId, at: Instant) -> bool {
        let bell = Waker::from(Arc::new(Bell { engine: Arc::downgrade(self), runtime }));
        let mut sleep = Box::pin(tokio::time::sleep_until(at));
        // Registers without polling, because a poll panics while the runtime shuts down.
        sleep.as_mut().reset(at);
        if sleep.is_elapsed() {
            return false;
        }
        let _ = Pin::new(&mut unconstrained(&mut sleep)).poll(&mut Context::from_waker(&bell));
        let mut state = self.state.lock();
        // If it is still to ring, the bell's visit to this lock comes after ours.
        let is_set = !sleep.is_elapsed();
        if is_set && state.alarms.due(runtime).is_none_or(|due| at < due) {
            let _later = state.alarms.take(runtime);
            state.alarms.0.push(Alarm { runtime, sleep });
            drop(state);
        }
        is_set
    }

    fn next_due(&self, runtime: RuntimeId) -> Option<Instant> {
        let state = self.state.lock();
        state.waiters.oldest()?;
        let (now, lanes) = (Instant::now(), state.waiters.busy_lanes());
        let expiry = lanes
            .iter()
            .filter_map(|&lane| state.next_expiry(&self.slots, lane))
            .map(|(_, at)| at)
            .min();
        // An adaptive queue's expiries can move closer, and an adaptive limit can be stuck. The
        // limit alone is no reason to demand a runtime.
        let can_move = runtime.0.is_some()
            && state.adapting.as_ref().is_some_and(|adapting| {
                let (min, max) = adapting.limits.bounds();
                min < max
            });
        let look = (state.queue.order == Order::Adaptive || can_move).then(|| now + LOOK);
        let trust =
            lanes.iter().filter(|_| can_move).filter_map(|&lane| state.trust_at(lane)).min();
        let trust = trust.map(|at| if at > now { at } else { now + RETRY });
        let turn = state.awaits_cpu().then(|| now + TICK);
        drop(state);
        expiry
            .into_iter()
            .chain(look)
            .chain(trust)
            .chain(turn)
            .chain(self.stalls.get().and_then(|stalls| stalls.next_look()))
            .min()
    }
}
