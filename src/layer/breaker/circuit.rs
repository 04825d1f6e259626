//! What all the services of one breaker share, and each call's ticket.

use std::{
    error::Error,
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Breaker, BreakerState,
    machine::{End, Machine, Pass, Role},
};
use crate::{Reason, Rejection, limiter::Engine, observe::Report};

// Aligned away from the `Arc`'s count, as the engine is.
#[repr(align(64))]
#[derive(Debug)]
pub(crate) struct Circuit {
    /// It counts the calls and the refusals.
    pub(crate) engine: Arc<Engine>,
    /// The machine's state, so that `poll_ready` needs no lock.
    is_closed: AtomicBool,
    born: Instant,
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
            is_closed: AtomicBool::new(true),
            born: Instant::now(),
            machine: Apart(Mutex::new(Machine::new(policy))),
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Machine> {
        self.machine.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the machine, then tells the world if its state has changed.
    #[inline]
    fn step<R>(&self, change: impl FnOnce(&mut Machine, Duration) -> R) -> R {
        let now = self.born.elapsed();
        let mut machine = self.lock();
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
        self.is_closed.store(to == BreakerState::Closed, Relaxed);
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

    /// Whether it was closed when last used. Calls may have passed `slow_call` since.
    #[inline]
    pub(super) fn was_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    #[inline(never)]
    pub(super) fn is_refusing(&self) -> bool {
        self.step(Machine::refuses_for).is_some()
    }

    #[inline]
    pub(super) fn admit(self: &Arc<Self>) -> Result<Ticket, Rejection> {
        match self.step(Machine::admit) {
            Ok(pass) => Ok(Ticket { circuit: self.clone(), pass: Some(pass) }),
            Err(wait) => Err(self.refuse(wait)),
        }
    }

    #[inline(never)]
    fn refuse(&self, wait: Duration) -> Rejection {
        self.engine.refuse(Reason::BreakerOpen).for_another(wait)
    }

    #[inline]
    fn end(&self, pass: Pass, end: End) {
        match (pass.role, end) {
            (Role::Call, End::Success) if !pass.is_timed => self.lock().succeed(pass),
            (Role::Counted, _) if end != End::Failure => {}
            _ => self.end_with_time(pass, end),
        }
    }

    #[inline(never)]
    fn end_with_time(&self, pass: Pass, end: End) {
        self.step(|machine, now| machine.end(now, pass, end));
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let state = self.machine.0.get_mut().unwrap_or_else(PoisonError::into_inner).state();
        self.engine.meter.move_breaker(Some(state as usize), None);
        self.engine.meter.report(Report::SETTINGS);
    }
}

/// A call that owes the breaker its result. Dropping it says that its caller has left.
#[derive(Debug)]
pub(crate) struct Ticket {
    circuit: Arc<Circuit>,
    pass: Option<Pass>,
}

impl Ticket {
    #[inline]
    pub(crate) fn end(mut self, end: End) {
        if let Some(pass) = self.pass.take() {
            self.circuit.end(pass, end);
        }
    }

    /// The response has begun well, and has a body. Gives the ticket back if its end still counts.
    /// A probe waits for that only if the protocol `ends_in_status`.
    #[cfg(feature = "http")]
    pub(crate) fn stream(mut self, ends_in_status: bool) -> Option<Self> {
        let mut pass = self.pass.take()?;
        match pass.role {
            Role::Probe { .. } if !ends_in_status => {
                self.circuit.end(pass, End::Success);
                return None;
            }
            Role::Call if !pass.is_timed => {
                self.circuit.end(pass, End::Success);
                pass.role = Role::Counted;
            }
            _ => self
                .circuit
                .step(|machine, now| machine.begin_stream(now, &mut pass))
                .then_some(())?,
        }
        self.pass = Some(pass);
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
        if let Some(pass) = self.pass {
            self.circuit.end(pass, End::Abandoned);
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
