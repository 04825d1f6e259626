//! One visit to the engine's lock, and what follows unlocking.

use std::{sync::atomic::Ordering::Relaxed, task::Waker};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{engine::Engine, state::State};
use crate::{
    Reason,
    dump::Kind,
    observe::{Level, Report},
    slots::Slots,
    wake::wake,
};

/// Something to do once the lock is released.
pub(super) struct Notice {
    pub(super) waker: Option<Waker>,
    /// How a wait ended, and when it began.
    pub(super) ended: Option<(Result<(), Reason>, Instant)>,
}

/// One visit to the lock: its inputs, and what it leaves to do.
pub(super) struct Step<'a> {
    pub(super) slots: &'a Slots,
    pub(super) now: Instant,
    pub(super) notices: SmallVec<[Notice; 2]>,
    /// Permits handed out during this step.
    pub(super) taken: usize,
    /// Exchanges that failed. They had been admitted.
    pub(super) aborted: u64,
}

impl Engine {
    /// Changes the state under the lock, then tells the world.
    #[inline]
    pub(super) fn step<R>(&self, change: impl FnOnce(&mut State, &mut Step<'_>) -> R) -> R {
        let mut step = Step {
            slots: &self.slots,
            now: Instant::now(),
            notices: SmallVec::new(),
            taken: 0,
            aborted: 0,
        };
        let mut state = self.state.lock();
        let before = (state.waiters.queued(), state.surplus, state.shown_limit());
        #[cfg(feature = "redis")]
        if state.lease.is_some() {
            state.follow_lease(&mut step);
        }
        let result = change(&mut state, &mut step);
        self.finish(state, &mut step, before);
        result
    }

    #[inline]
    fn finish(
        &self,
        mut state: crate::sync::MutexGuard<'_, State>,
        step: &mut Step<'_>,
        (queued, surplus, limit): (usize, usize, usize),
    ) {
        state.settle(step);
        self.meter.shift(Level::InFlight, surplus, state.surplus);
        self.count_permits(0, step.taken);
        self.meter.shift(Level::Queued, queued, state.waiters.queued());
        for notice in &step.notices {
            if let Some((Err(reason), _)) = notice.ended {
                self.dropped[reason as usize].fetch_add(1, Relaxed);
            }
        }
        if step.aborted > 0 {
            self.aborted.fetch_add(step.aborted, Relaxed);
        }
        let new_limit = state.shown_limit();
        let has_adapted = new_limit != limit && self.is_adaptive();
        if let Some((sampler, adapting)) = self.sampler.as_ref().zip(state.adapting.as_deref()) {
            sampler.follow(adapting);
        }
        if has_adapted {
            self.meter.set_limit(new_limit);
        }
        let needs_a_tick = state.needs_a_tick(step.now);
        // Wakers and recorders are the user's code, and may drop a permit, which takes this lock.
        drop(state);
        if new_limit != limit && self.kind != Kind::Group {
            self.log.limit_moved(self.name(), limit, new_limit);
        }
        step.notices.iter().filter_map(|notice| notice.ended).for_each(|(end, _)| self.note(end));
        if has_adapted {
            self.meter.report(Report::SETTINGS);
        }
        if self.meter.is_recorded() {
            self.report(step);
        }
        for Notice { waker, .. } in &mut step.notices {
            wake(waker.take());
        }
        if needs_a_tick {
            self.arm_for_a_tick();
        }
    }

    fn report(&self, step: &Step<'_>) {
        let mut ended = step.notices.iter().filter_map(|notice| notice.ended).peekable();
        if ended.peek().is_none() || step.aborted > 0 {
            self.meter.report(Report::aborted(step.aborted).with_levels());
        }
        while let Some((answer, since)) = ended.next() {
            let report = answer
                .map_or_else(|why| Report::dropped(why, 1), |()| Report::admitted(1))
                .waited(step.now.saturating_duration_since(since));
            let is_last = ended.peek().is_none();
            self.meter.report(if is_last { report.with_levels() } else { report.without_levels() });
        }
    }
}
