//! What both ends share: the lock, and what follows unlocking.

use std::{
    sync::{Arc, Weak, atomic::AtomicUsize},
    task::Waker,
};

use super::{
    Overflow, SendError,
    backstop::Backstop,
    lock::{Mutex, MutexGuard},
    state::State,
};
use crate::{
    Reason, Rejection, Stats,
    dump::{Kind, Role},
    observe::{
        Log, Meter, Report,
        census::{Census, Inspect, Listing, Scope},
    },
    wake::{discard, wake},
};

pub(super) struct Shared<T> {
    state: Mutex<State<T>>,
    pub(super) overflow: Overflow<T>,
    pub(super) meter: Meter,
    backstop: Backstop,
    pub(super) listing: Listing,
    log: Log,
    // These only pick who closes the channel, which takes the lock, so they are not loom's.
    pub(super) senders: AtomicUsize,
    pub(super) receivers: AtomicUsize,
    pub(super) name: Arc<str>,
}

/// One visit to the lock, which ends with [`Step::finish`].
pub(super) struct Step<'a, T> {
    shared: &'a Shared<T>,
    pub(super) state: MutexGuard<'a, State<T>>,
    queued: usize,
    pub(super) to_wake: Option<Waker>,
    pub(super) to_discard: Option<Waker>,
}

impl<T: Send + 'static> Shared<T> {
    #[track_caller]
    pub(super) fn new(name: Arc<str>, capacity: usize, overflow: Overflow<T>) -> Arc<Self> {
        let meter = Meter::for_values(&name, capacity);
        let made_at = std::panic::Location::caller();
        Arc::new_cyclic(|shared: &Weak<Self>| Self {
            listing: Listing::new(shared.clone(), made_at),
            log: Log::default(),
            state: Mutex::new(State::new(capacity)),
            overflow,
            meter,
            backstop: Backstop::new(shared.clone()),
            senders: AtomicUsize::new(0),
            receivers: AtomicUsize::new(0),
            name,
        })
    }
}

impl<T: Send> Inspect for Shared<T> {
    fn inspect(&self, census: &mut Census) -> (Arc<str>, Kind, Stats) {
        let state = self.state.lock();
        state.senders.count(Role::Waiting, census);
        state.receivers.count(Role::Receiving, census);
        for _ in 0..state.spilling {
            census.add(Role::Spilling, self.listing.made_at, None, Scope::NONE);
        }
        (self.name.clone(), Kind::Channel, state.stats())
    }
}

impl<T> Shared<T> {
    #[inline]
    pub(super) fn step(&self) -> Step<'_, T> {
        let state = self.state.lock();
        Step { shared: self, queued: state.queued(), state, to_wake: None, to_discard: None }
    }

    pub(super) fn stats(&self) -> Stats {
        self.state.lock().stats()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub(super) fn close(&self) {
        self.step().close(Report::NOTHING);
    }

    /// Closes the channel and drops its values.
    pub(super) fn abandon(&self) {
        let mut step = self.step();
        let lost = step.state.abandon();
        step.close(Report::dropped(Reason::Closed, lost.len() as u64));
    }

    /// The backstop's look. Receivers that it wakes in vain arm it again as they park.
    pub(super) fn look_again(&self) {
        let mut state = self.state.lock();
        if !state.hangs_on_a_call() {
            return;
        }
        let mut wakers = Vec::from_iter(state.call_spare_sender());
        if state.hangs_on_a_call() {
            wakers.extend(state.receivers.call_all());
        }
        drop(state);
        wakers.into_iter().map(Some).for_each(wake);
    }

    #[inline]
    pub(super) fn refusal(&self, value: T, reason: Reason) -> SendError<T> {
        SendError { value, rejection: Rejection::new(&self.name, reason), source: None }
    }
}

impl<T> Step<'_, T> {
    /// Unlocks, then tells the world. Wakers and recorders are the user's code, and may use this
    /// channel.
    #[inline(always)]
    pub(super) fn finish(self, report: Report) {
        let Self { shared, mut state, queued, to_wake, to_discard } = self;
        let sender = state.call_sender();
        let hangs_on_a_call = state.hangs_on_a_call();
        let has_moved = state.queued() != queued;
        shared.meter.shift_depth(queued, state.queued());
        drop(state);

        if has_moved || report.counts_anything() {
            shared.meter.report(report.with_depth(has_moved));
        }
        report.outcome().inspect(|&outcome| shared.log.note(&shared.name, outcome));
        wake(to_wake);
        wake(sender);
        discard(to_discard);
        if hangs_on_a_call {
            shared.backstop.arm();
        }
    }

    /// Finishes by counting one value as dropped.
    #[inline(always)]
    pub(super) fn finish_dropping(mut self, reason: Reason) {
        self.state.count(reason, 1);
        self.finish(Report::dropped(reason, 1));
    }

    fn close(mut self, report: Report) {
        self.state.is_closed = true;
        let State { senders, receivers, .. } = &mut *self.state;
        let wakers: Vec<_> = senders.call_all().chain(receivers.call_all()).collect();
        self.finish(report);
        wakers.into_iter().map(Some).for_each(wake);
    }
}
