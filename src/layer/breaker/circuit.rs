//! What all the services of one breaker share, and each call's ticket.

use std::{
    error::Error,
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Breaker, BreakerState,
    machine::{Machine, Pass, Role},
};
use crate::{Outcome, Reason, Rejection, limiter::Engine, observe::Report};

const NOT_CLOSED: u64 = u64::MAX;

// Aligned away from the `Arc`'s count, as the engine is.
#[repr(align(64))]
#[derive(Debug)]
pub(crate) struct Circuit {
    /// It counts the calls and the refusals.
    pub(crate) engine: Arc<Engine>,
    /// The machine's era while it is closed, so that a call starts without the lock.
    closed_era: AtomicU64,
    born: Instant,
    slow_call: Option<Duration>,
    machine: Apart<Mutex<Machine>>,
}

/// Keeps what every call writes off the line that every call reads.
#[repr(align(64))]
#[derive(Debug)]
struct Apart<T>(T);

impl Circuit {
    pub(super) fn new(engine: Arc<Engine>, policy: Breaker) -> Self {
        engine.meter.move_breaker(None, Some(BreakerState::Closed as usize));
        engine.meter.report(Report::SETTINGS);
        Self {
            engine,
            closed_era: AtomicU64::new(0),
            born: Instant::now(),
            slow_call: policy.slow_call,
            machine: Apart(Mutex::new(Machine::new(policy))),
        }
    }

    /// Runs the machine, then tells the world if its state has changed.
    #[inline]
    fn step<R>(&self, change: impl FnOnce(&mut Machine, Duration) -> R) -> R {
        let now = self.born.elapsed();
        let mut machine = self.machine.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (era, from) = (machine.era, machine.state());
        let result = change(&mut machine, now);
        if machine.era != era {
            self.announce(from, machine);
        }
        result
    }

    #[cold]
    fn announce(&self, from: BreakerState, machine: MutexGuard<'_, Machine>) {
        let to = machine.state();
        let closed_era = if to == BreakerState::Closed { machine.era } else { NOT_CLOSED };
        self.closed_era.store(closed_era, Release);
        self.engine.meter.move_breaker(Some(from as usize), Some(to as usize));
        // Recorders and subscribers are the user's code.
        drop(machine);
        self.engine.meter.report(Report::SETTINGS);
        #[cfg(feature = "tracing")]
        {
            let name = &**self.engine.name();
            tracing::info!(target: "tower_bounded", parent: None, name, ?from, ?to, "breaker moved");
        }
    }

    pub(super) fn state(&self) -> BreakerState {
        self.step(|machine, now| {
            machine.catch_up(now);
            machine.state()
        })
    }

    #[inline]
    pub(super) fn is_refusing(&self) -> bool {
        self.closed_era.load(Acquire) == NOT_CLOSED && self.step(Machine::refuses_for).is_some()
    }

    #[inline]
    pub(super) fn admit(self: &Arc<Self>) -> Result<Ticket, Rejection> {
        let pass = match self.closed_era.load(Acquire) {
            NOT_CLOSED => self.admit_slowly()?,
            era => Pass { era, role: Role::Call },
        };
        let slow_at = self.slow_call.and_then(|slow| Instant::now().checked_add(slow));
        Ok(Ticket { circuit: self.clone(), pass: Some(pass), slow_at })
    }

    #[inline(never)]
    fn admit_slowly(&self) -> Result<Pass, Rejection> {
        let refuse = |wait| self.engine.refuse(Reason::BreakerOpen).for_another(wait);
        self.step(Machine::admit).map_err(refuse)
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let state = self.machine.0.get_mut().unwrap_or_else(PoisonError::into_inner).state();
        self.engine.meter.move_breaker(Some(state as usize), None);
        self.engine.meter.report(Report::SETTINGS);
    }
}

/// A call that owes the breaker its result. Dropping it says that there will be none.
#[derive(Debug)]
pub(crate) struct Ticket {
    circuit: Arc<Circuit>,
    pass: Option<Pass>,
    slow_at: Option<Instant>,
}

impl Ticket {
    #[inline]
    pub(crate) fn end(mut self, outcome: Outcome) {
        let has_failed = match outcome {
            Outcome::Success => self.is_slow(),
            Outcome::Failure | Outcome::Overload => true,
            Outcome::Ignored => return self.excuse(),
        };
        match self.pass.take() {
            Some(Pass { role: Role::Counted(_), .. }) if !has_failed => {}
            Some(pass) => self.circuit.step(|machine, now| machine.end(now, pass, has_failed)),
            None => {}
        }
    }

    fn excuse(mut self) {
        if let Some(pass @ Pass { role: Role::Probe { .. }, .. }) = self.pass.take() {
            self.circuit.step(|machine, _| machine.excuse(pass));
        }
    }

    #[inline]
    fn is_slow(&self) -> bool {
        self.slow_at.is_some_and(|at| Instant::now() >= at)
    }

    /// The response has begun well, and has a body. Gives the ticket back if its end still counts.
    /// A probe waits for that only if the protocol `ends_in_status`.
    #[cfg(feature = "http")]
    pub(crate) fn stream(mut self, ends_in_status: bool) -> Option<Self> {
        let is_probe = matches!(self.pass?.role, Role::Probe { .. });
        if is_probe && !ends_in_status || self.is_slow() {
            self.end(Outcome::Success);
            return None;
        }
        let pass = self.pass.as_mut()?;
        self.circuit.step(|machine, now| machine.begin_stream(now, pass));
        self.slow_at = None;
        Some(self)
    }

    /// The body has given its reader some data.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn deliver(&mut self) {
        use super::machine::Stage::{Delivering, Streaming};
        if let Some(Pass { role: Role::Probe { stage: stage @ Streaming, .. }, .. }) =
            &mut self.pass
        {
            *stage = Delivering;
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(pass @ Pass { role: Role::Probe { .. }, .. }) = self.pass {
            self.circuit.step(|machine, now| machine.abandon(now, pass));
        }
    }
}

/// Whether one of our own layers, in this process, is behind an error.
pub(crate) fn is_our_refusal(error: &(dyn Error + 'static)) -> bool {
    fn cause<'a>(error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        // An `io::Error` leaves out of its sources the very error that it wraps.
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => (*error).source(),
        }
    }
    std::iter::successors(Some(error), cause).any(|error| {
        // A transparent wrapper hides the rejection, but not that rejection's own source.
        #[cfg(feature = "tonic")]
        if error.downcast_ref().is_some_and(crate::error::status::is_status_of_a_reason) {
            return true;
        }
        error.is::<Rejection>()
    })
}
