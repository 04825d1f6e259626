//! What all the services of one breaker share, and what each call owes it.

use std::{
    error::Error,
    panic::Location,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    keys::{KeyMachine, Keys},
    machine::{Attempt, BreakerState, CallEnd, CallRole, Machine},
    policy::Breaker,
};
use crate::{
    core::{
        account::{Account, Accounted, Levels, TrackedHolder},
        admit::Settle,
        claim::Key,
        outcome::Outcome,
    },
    error::{Identity, Reason, Rejection, is_our_refusal},
    observe::{
        Level, Meter, Report, Stats,
        census::{Census, Inspect},
        dump,
    },
    sync::{Mutex, MutexGuard, atomic::AtomicBool},
};

// Aligned away from the `Arc`'s count, which other threads write while this is read.
#[repr(align(64))]
#[derive(Debug)]
pub(crate) struct Circuit {
    /// The machine's state, so that `poll_ready` needs no lock.
    is_closed: AtomicBool,
    born: Instant,
    account: Account,
    written: Written,
    /// Locked before any machine.
    keys: Mutex<Keys>,
}

/// What every call writes, kept off the cache line that every call reads.
#[repr(align(64))]
#[derive(Debug)]
struct Written {
    in_flight: AtomicUsize,
    machine: Mutex<Machine>,
}

impl Circuit {
    #[track_caller]
    pub(crate) fn new(tool: Identity, policy: Breaker) -> Arc<Self> {
        let (meter, made_at) = (Meter::new(&tool.name, 0, 0), Location::caller());
        meter.move_breaker(None, Some(BreakerState::Closed as usize));
        meter.report(&Report::SETTINGS);
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            is_closed: AtomicBool::new(true),
            born: Instant::now(),
            account: Account::new(tool, meter, made_at, this.clone()),
            written: Written { in_flight: 0.into(), machine: Mutex::new(Machine::new(policy)) },
            keys: Mutex::new(Keys::new(policy)),
        })
    }

    /// A key's machine, or with `None` the breaker's own.
    #[inline]
    fn lock<'a>(&'a self, keyed: Option<&'a KeyMachine>) -> MutexGuard<'a, Machine> {
        keyed.map_or(&self.written.machine, |machine| machine).lock()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.written.in_flight.load(Relaxed)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.account.stats(Levels { in_flight: self.in_flight(), ..Levels::default() })
    }

    pub(super) fn set_policy(&self, policy: Breaker) {
        let (now, mut keys) = (self.born.elapsed(), self.keys.lock());
        if keys.set_policy(now, policy) {
            self.lock(None).set_policy(now, policy);
        }
    }

    /// Whether a call that it would refuse goes ahead all the same.
    fn is_only_trying(&self, keyed: Option<&KeyMachine>) -> bool {
        self.account.is_dry_run() && !self.lock(None).is_held() && !self.lock(keyed).is_held()
    }

    pub(super) fn key_count(&self) -> usize {
        self.keys.lock().len()
    }

    fn machine_of(&self, key: Key) -> KeyMachine {
        let (meter, now, mut has_forgotten) = (&self.account.meter, self.born.elapsed(), false);
        let mut keys = self.keys.lock();
        let (machine, is_new) = keys.get(now, key, |state| {
            meter.move_breaker(Some(state as usize), None);
            has_forgotten = true;
        });
        if is_new {
            meter.move_breaker(None, Some(BreakerState::Closed as usize));
        }
        drop(keys);
        if is_new || has_forgotten {
            meter.report(&Report::SETTINGS);
        }
        machine
    }

    /// Runs a machine, then tells the world if its state has changed.
    #[inline]
    fn step<R>(
        &self,
        keyed: Option<&KeyMachine>,
        change: impl FnOnce(&mut Machine, Duration) -> R,
    ) -> R {
        let now = self.born.elapsed();
        let mut machine = self.lock(keyed);
        let (era, from) = (machine.era, machine.state());
        let result = change(&mut machine, now);
        if machine.era != era && machine.state() != from {
            self.announce(from, machine, keyed.is_none());
        }
        result
    }

    pub(super) fn order(&self, key: Option<Key>, order: impl FnOnce(&mut Machine, Duration)) {
        self.step(key.map(|key| self.machine_of(key)).as_ref(), order);
    }

    pub(super) fn order_every_key(&self, order: impl Fn(&mut Machine)) {
        let machines = self.keys.lock().machines();
        for machine in machines {
            self.step(Some(&machine), |machine, _| order(machine));
        }
    }

    #[cold]
    fn announce(&self, from: BreakerState, machine: MutexGuard<'_, Machine>, is_own: bool) {
        let to = machine.state();
        if is_own {
            self.is_closed.store(to == BreakerState::Closed, Relaxed);
        }
        self.account.meter.move_breaker(Some(from as usize), Some(to as usize));
        // Recorders and subscribers are the user's code.
        drop(machine);
        self.account.meter.report(&Report::SETTINGS);
        #[cfg(feature = "tracing")]
        {
            let name = &**self.account.name();
            tracing::info!(target: "tower_bounded", parent: None, name, ?from, ?to, "breaker moved");
        }
    }

    #[cfg(all(test, feature = "_loom"))]
    pub(crate) fn state(&self) -> BreakerState {
        self.state_of(None)
    }

    pub(crate) fn state_of(&self, key: Option<Key>) -> BreakerState {
        if key.is_some() && self.order_lasts().is_some() {
            return BreakerState::Open;
        }
        self.step(key.map(|key| self.machine_of(key)).as_ref(), |machine, now| {
            machine.catch_up(now);
            machine.state()
        })
    }

    fn order_lasts(&self) -> Option<Duration> {
        (!self.was_closed()).then(|| self.step(None, Machine::order_lasts)).flatten()
    }

    /// Whether it was closed when last used. Calls may have passed `slow_call` since.
    #[inline]
    fn was_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// False if a call with this key was sure to be admitted when it was last used.
    #[inline]
    pub(crate) fn may_refuse(&self, key: Option<Key>) -> bool {
        key.is_some() || !self.was_closed()
    }

    pub(crate) fn is_refusing(&self, key: Option<Key>) -> bool {
        self.refuses(key, Machine::refuses_for)
    }

    /// Whether it would refuse a call that a balancer can then send elsewhere.
    pub(crate) fn turns_away(&self, key: Option<Key>) -> bool {
        self.may_refuse(key) && self.refuses(key, Machine::turn_away)
    }

    #[inline(never)]
    fn refuses(
        &self,
        key: Option<Key>,
        ask: fn(&mut Machine, Duration) -> Option<Duration>,
    ) -> bool {
        let keyed = key.map(|key| self.machine_of(key));
        let is_ordered = || key.is_some() && self.order_lasts().is_some();
        !self.is_only_trying(keyed.as_ref())
            && (is_ordered() || self.step(keyed.as_ref(), ask).is_some())
    }

    /// Otherwise, how long it will go on refusing. The caller counts that with [`Self::refuse`].
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>) -> Result<BreakerCall, Duration> {
        self.admit_to(None)
    }

    #[inline]
    pub(crate) fn admit_key(self: &Arc<Self>, key: Option<Key>) -> Result<BreakerCall, Duration> {
        key.map_or_else(|| self.admit(), |key| self.admit_keyed(key))
    }

    #[inline(never)]
    fn admit_keyed(self: &Arc<Self>, key: Key) -> Result<BreakerCall, Duration> {
        match self.order_lasts() {
            Some(wait) => self.admit_if_only_trying(None, wait),
            None => self.admit_to(Some(self.machine_of(key))),
        }
    }

    #[inline]
    fn admit_to(self: &Arc<Self>, keyed: Option<KeyMachine>) -> Result<BreakerCall, Duration> {
        match self.step(keyed.as_ref(), Machine::admit) {
            Ok(attempt) => Ok(self.begin_call(keyed, Some(attempt))),
            Err(wait) => self.admit_if_only_trying(keyed, wait),
        }
    }

    /// Such a call has no attempt, so its result is ignored.
    #[inline(never)]
    fn admit_if_only_trying(
        self: &Arc<Self>,
        keyed: Option<KeyMachine>,
        wait: Duration,
    ) -> Result<BreakerCall, Duration> {
        if !self.is_only_trying(keyed.as_ref()) {
            return Err(wait);
        }
        self.account.count_dry_refusal(Reason::BreakerOpen);
        Ok(self.begin_call(keyed, None))
    }

    #[inline]
    fn begin_call(
        self: &Arc<Self>,
        keyed: Option<KeyMachine>,
        attempt: Option<Attempt>,
    ) -> BreakerCall {
        self.written.in_flight.fetch_add(1, Relaxed);
        self.account.meter.raise(Level::InFlight, 1);
        let holder = TrackedHolder::new(self, dump::Role::Holding, None).map(Box::new);
        let call =
            BreakerCall { circuit: self.clone(), keyed, attempt, is_in_flight: true, holder };
        self.account.admit();
        call
    }

    #[inline(never)]
    pub(crate) fn refuse(&self, wait: Duration) -> Rejection {
        self.account.refuse(Reason::BreakerOpen).with_retry_after(wait)
    }

    #[inline]
    fn end(&self, keyed: Option<&KeyMachine>, attempt: Attempt, end: CallEnd) {
        match (attempt.role, end) {
            (CallRole::Call, CallEnd::Success) if !attempt.is_timed => {
                self.lock(keyed).succeed(attempt)
            }
            (CallRole::Counted, _) if end != CallEnd::Failure => {}
            _ => self.end_with_time(keyed, attempt, end),
        }
    }

    #[inline(never)]
    fn end_with_time(&self, keyed: Option<&KeyMachine>, attempt: Attempt, end: CallEnd) {
        self.step(keyed, |machine, now| machine.end(now, attempt, end));
    }
}

impl Accounted for Circuit {
    fn account(&self) -> &Account {
        &self.account
    }
}

impl Inspect for Circuit {
    fn inspect(&self, census: &mut Census) -> (&Identity, Stats) {
        let stats = self.stats();
        self.account.count_holders(census, stats.in_flight);
        (self.account.tool(), stats)
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        for keyed in self.keys.lock().machines().iter().map(Some).chain([None]) {
            self.account.meter.move_breaker(Some(self.lock(keyed).state() as usize), None);
        }
        self.account.meter.report(&Report::SETTINGS);
    }
}

/// A call that owes the breaker its result. Dropping it says that its caller has left.
#[derive(Debug)]
pub struct BreakerCall {
    circuit: Arc<Circuit>,
    keyed: Option<KeyMachine>,
    attempt: Option<Attempt>,
    /// False once it has been answered, though its body may go on.
    is_in_flight: bool,
    holder: Option<Box<TrackedHolder>>,
}

impl BreakerCall {
    #[inline]
    fn leave_flight(&mut self) {
        if std::mem::take(&mut self.is_in_flight) {
            self.holder = None;
            self.circuit.written.in_flight.fetch_sub(1, Relaxed);
            self.circuit.account.meter.lower(Level::InFlight, 1);
            self.circuit.account.meter.report(&Report::RELEASED);
        }
    }

    #[inline]
    pub(crate) fn end(&mut self, end: CallEnd) {
        if let Some(attempt) = self.attempt.take() {
            self.circuit.end(self.keyed.as_ref(), attempt, end);
        }
    }

    /// The response has begun well, and has a body. Gives itself back if its end still counts.
    /// A probe waits for that only if the protocol `ends_in_status`.
    #[cfg(feature = "http")]
    pub(crate) fn stream(mut self, ends_in_status: bool) -> Option<Self> {
        self.leave_flight();
        let mut attempt = self.attempt.take()?;
        match attempt.role {
            CallRole::Probe { .. } if !ends_in_status => {
                self.circuit.end(self.keyed.as_ref(), attempt, CallEnd::Success);
                return None;
            }
            CallRole::Call if !attempt.is_timed => {
                self.circuit.end(self.keyed.as_ref(), attempt, CallEnd::Success);
                attempt.role = CallRole::Counted;
            }
            _ => self
                .circuit
                .step(self.keyed.as_ref(), |machine, now| machine.begin_stream(now, &mut attempt))
                .then_some(())?,
        }
        self.attempt = Some(attempt);
        Some(self)
    }

    /// The server has asked for a pause.
    #[cfg(feature = "http")]
    #[cold]
    pub(crate) fn hear_pause(&self, pause: Duration) {
        self.circuit.step(self.keyed.as_ref(), |machine, now| machine.obey(now, pause));
    }

    /// The body has given its reader some data.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn deliver(&mut self) {
        use super::machine::Stage::{Delivering, Streaming};
        if let Some(Attempt { role: CallRole::Probe { stage: stage @ Streaming, .. }, .. }) =
            &mut self.attempt
        {
            *stage = Delivering;
        }
    }
}

impl Settle for BreakerCall {
    #[inline]
    fn wants_outcome(&self) -> bool {
        true
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome, error: Option<&(dyn Error + 'static)>) {
        self.end(if error.is_some_and(is_our_refusal) { CallEnd::Ignored } else { outcome.into() });
    }
}

impl Drop for BreakerCall {
    #[inline]
    fn drop(&mut self) {
        self.leave_flight();
        self.end(CallEnd::Abandoned);
    }
}
