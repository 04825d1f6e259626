//! A limiter in front of a service.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tower_layer::Layer;

use super::{
    classify::Errors,
    describe::Alike,
    inner::Inner,
    service::{Bounded, ClonesInner},
};
#[cfg(doc)]
use crate::WhenFull;
use crate::{
    core::{
        admit::{Admit, Arrival, Backpressure, Downstream, Signal},
        claim::Claim,
        outcome::Outcome,
        queue::Counting,
    },
    limiter::{Limiter, Mode, Permit, RoomWait, SlotQueue, SlotWait, Terms},
    observe::{Site, Stats},
};

/// Bounds how many calls run at once, across every service that it wraps and all their clones.
///
/// On axum or tonic, finish with `.http()`. Without it axum says that `Infallible: From<Box<dyn Error>>`
/// is not satisfied, and tonic compiles but frees a stream's slot at its headers.
///
/// ```
/// use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};
/// use tower_bounded::{CeilingLayer, Limiter, Reason, Rejection, WhenFull};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let db = Limiter::new("db", 1, WhenFull::Reject);
/// let double = ServiceBuilder::new()
///     .layer(CeilingLayer::new(&db))
///     .service(service_fn(|n: u32| async move { Ok::<_, BoxError>(n * 2) }));
/// assert_eq!(double.clone().oneshot(21).await?, 42);
///
/// let _busy = db.try_acquire()?;
/// let error = double.oneshot(21).await.unwrap_err();
/// assert_eq!(error.downcast_ref().map(Rejection::reason), Some(Reason::Full));
/// # Ok(()) }
/// ```
///
/// A refusal always comes from the call's future, never from `poll_ready`. What readiness means
/// follows the limiter's policy:
///
/// | Policy | `poll_ready` |
/// |---|---|
/// | [`WhenFull::Wait`] | Waits until there is room, and then for the inner service. It holds no slot: the call takes one, or waits if another call got there first. |
/// | [`WhenFull::Reject`] | Ready when full, so as to refuse; otherwise as the inner service is. |
/// | A [`Queue`](crate::Queue) | Always ready. The call waits, and reserves nothing beneath until it has a slot. |
#[derive(Clone, Debug)]
#[must_use]
pub struct CeilingLayer<C = Alike, J = Errors> {
    pub(crate) tool: BySlots,
    describe: C,
    classify: J,
}

impl CeilingLayer {
    /// Makes a layer whose services draw on `limiter`'s slots.
    #[track_caller]
    pub fn new(limiter: &Limiter) -> Self {
        let tool = BySlots::new(limiter.slots.clone(), std::panic::Location::caller());
        Self { tool, describe: Alike, classify: Errors }
    }
}

impl<J> CeilingLayer<Alike, J> {
    /// Takes each request's priority, key, cost and deadline from a closure. For HTTP, use
    /// `.http().claim(..)`.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Claim, Limiter, Queue};
    /// struct Write { tenant: String, rows: Vec<u64> }
    ///
    /// let db = Limiter::new("db", 64, Queue::fifo(256));
    /// let layer = CeilingLayer::new(&db)
    ///     .claim(|write: &Write| Claim::new().key(&write.tenant).cost(write.rows.len()));
    /// ```
    ///
    /// Under [`WhenFull::Wait`], callers first wait for readiness, before their requests are known.
    /// Priorities and keys cannot order that wait; they order a [`Queue`](crate::Queue).
    pub fn claim<Req, C: Fn(&Req) -> Claim + Clone>(self, describe: C) -> CeilingLayer<C, J> {
        CeilingLayer { tool: self.tool, describe, classify: self.classify }
    }
}

impl<C> CeilingLayer<C> {
    /// Tells an [adaptive limit](crate::Limit::adaptive) what each of the inner service's results
    /// means. It need not be asked about every one.
    ///
    /// Without this, `Ok` is a success, and an error is ignored unless it took as long as a timeout
    /// would. For HTTP, use `.http()`, which knows the usual statuses.
    ///
    /// ```
    /// # use std::io;
    /// # use tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue};
    /// let db = Limiter::new("db", Limit::adaptive(), Queue::adaptive(512));
    /// let layer = CeilingLayer::new(&db).classify(|result: &io::Result<String>| match result {
    ///     Ok(_) => Outcome::Success,
    ///     Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Outcome::Overload,
    ///     Err(_) => Outcome::Ignored,
    /// });
    /// ```
    pub fn classify<T, E, J>(self, classify: J) -> CeilingLayer<C, J>
    where
        J: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        CeilingLayer { tool: self.tool, describe: self.describe, classify }
    }
}

impl<C, J> CeilingLayer<C, J> {
    /// Its limiter's levels and counters, now.
    pub fn stats(&self) -> Stats {
        self.tool.slots.stats()
    }
}

impl<S, C: Clone, J: Clone> Layer<S> for CeilingLayer<C, J> {
    type Service = Ceiling<S, C, J>;

    /// # Panics
    /// If `inner` is a reqwest client: that needs `.http().client()`.
    #[track_caller]
    fn layer(&self, inner: S) -> Self::Service {
        super::misuse::refuse_reqwest::<S>(self.tool.slots.account.tool());
        let Self { tool, describe, classify } = self.clone();
        Bounded::new(tool, Inner::new(inner), describe, classify)
    }
}

/// The service of [`CeilingLayer`].
pub type Ceiling<S, C = Alike, J = Errors> = Bounded<BySlots, S, C, J>;

/// The tool of a [`Ceiling`]: it admits a call when its limiter has a slot.
#[derive(Debug)]
pub struct BySlots {
    pub(crate) slots: Arc<SlotQueue>,
    site: Site,
    pub(crate) room: RoomWait,
    /// The kind of queue that is above, once one has said so.
    pub(crate) queue_above: Option<Signal>,
    is_bypassed: bool,
}

impl BySlots {
    #[inline]
    fn new(slots: Arc<SlotQueue>, site: Site) -> Self {
        Self { slots, site, room: RoomWait::default(), queue_above: None, is_bypassed: false }
    }

    /// The terms of the call that follows this readiness.
    #[inline]
    pub(crate) fn terms(&self, max_wait: Option<Duration>) -> Terms<'static> {
        let has_left_a_queue = self.queue_above.is_some() && self.slots.mode() == Mode::Wait;
        Terms { intent: self.room.intent(), max_wait, has_left_a_queue, ..Terms::default() }
    }

    /// Readiness under [`WhenFull::Wait`].
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let signal = Signal::of(cx.waker());
        self.is_bypassed = signal == Some(Signal::Bypass);
        match signal {
            Some(Signal::Bypass) => Poll::Ready(()),
            Some(Signal::Queue | Signal::HttpQueue | Signal::Check) => {
                self.queue_above = signal.filter(|it| *it != Signal::Check).or(self.queue_above);
                if self.room.check(&self.slots) { Poll::Ready(()) } else { Poll::Pending }
            }
            None => {
                // A queue above counts the requests that wait, and cannot say when the last has left.
                let counting = self.queue_above.map_or(Counting::Caller, |_| Counting::Nothing);
                self.room.poll(&self.slots, self.site, counting, cx.waker())
            }
        }
    }
}

impl Admit for BySlots {
    type Guard = Permit;
    type Wait = SlotWait;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Backpressure> {
        Poll::Ready(match self.slots.mode() {
            // One that waits for room keeps its place if the policy changes.
            mode if mode == Mode::Wait || self.room.is_waiting() => {
                ready!(self.poll_room(cx));
                if self.room.is_closed() { Backpressure::None } else { Backpressure::Inner }
            }
            Mode::Reject if self.slots.has_a_free_slot() => Backpressure::Inner,
            _ => Backpressure::None,
        })
    }

    #[inline(always)]
    fn try_admit(&mut self, claim: &Claim, is_ready: impl FnOnce() -> bool) -> Option<Permit> {
        // A call that will have to wait for a slot must reserve nothing in the service.
        if self.is_bypassed || !claim.is_simple() || !self.slots.has_a_free_slot() || !is_ready() {
            return None;
        }
        let permit = self.slots.take_free(&claim.at(self.site))?;
        self.room.reset();
        Some(permit)
    }

    #[inline]
    fn arrive(
        &mut self,
        claim: &Claim,
        max_wait: Option<Duration>,
        service: &mut impl Downstream,
    ) -> Arrival<Permit, SlotWait> {
        if std::mem::take(&mut self.is_bypassed) {
            return self.slots.start_with(Permit::exempt(self.slots.clone()), max_wait, service);
        }
        let terms = self.terms(max_wait);
        let arrival = self.slots.arrive_for(&claim.at(self.site), terms, service);
        match self.slots.mode() {
            Mode::Wait => self.room.reset_after(claim, matches!(arrival, Arrival::Waiting(_))),
            _ => self.room.reset(),
        }
        arrival
    }
}

impl Clone for BySlots {
    /// The clone shares the limiter, and has not been made ready.
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.slots.clone(), self.site)
    }
}

impl ClonesInner for BySlots {}
