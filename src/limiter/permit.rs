//! A held slot.

use std::{fmt, mem::ManuallyDrop, sync::Arc};

use tokio::time::Instant;

use super::{
    adaptive::{Ending, Outcome, Stopwatch},
    berth::Berth,
    claim::Claim,
    engine::Engine,
    lane::Lane,
    ledger::Tracked,
    tenants::TenantId,
};
use crate::observe::census::{Site, is_tracking};

/// A held slot. Dropping it gives the slot back.
///
/// It is `Send` and borrows nothing, so it can follow the work anywhere:
///
/// ```
/// # use tower_bounded::{Limiter, WhenFull};
/// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// let cpu = Limiter::new("cpu", 2, WhenFull::Wait);
/// let permit = cpu.acquire().await?;
/// let job = tokio::task::spawn_blocking(move || {
///     let _permit = permit; // held until the job ends, even if the caller has gone
///     6 * 7
/// });
/// assert_eq!(job.await?, 42);
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit frees its slot at once"]
// Dropped by hand, so that dropping the usual permit is small enough to inline.
pub struct Permit(ManuallyDrop<Held>);

enum Held {
    /// It counts no reference, which makes it the cheapest.
    Light(&'static Berth),
    Owned(Arc<Engine>),
    /// Boxed, so that the usual permit stays two words.
    Share(Box<(Arc<Engine>, Share)>),
    /// One of the others, in a sample for an adaptive limit.
    Timed(Box<Stopwatch>),
    Tracked(Box<Tracked>),
    Forgotten,
}

/// What a permit that is not simple must give back.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) tenant: TenantId,
    pub(super) cost: usize,
    /// When it was admitted and its deadline, if it has one.
    pub(super) term: Option<(Instant, Instant)>,
}

impl Share {
    #[inline]
    pub(super) fn of(claim: &Claim, lane: Lane, admitted: Instant) -> Option<Self> {
        let tenant = TenantId { lane, key: claim.key };
        (!claim.is_simple()).then_some(Self {
            tenant,
            cost: claim.cost,
            term: Some(admitted).zip(claim.deadline),
        })
    }
}

impl Permit {
    #[inline]
    fn of(held: Held) -> Self {
        Self(ManuallyDrop::new(held))
    }

    #[inline]
    pub(super) fn light(berth: &'static Berth) -> Self {
        Self::of(Held::Light(berth))
    }

    #[inline]
    pub(super) fn new(engine: Arc<Engine>, share: Option<Share>) -> Self {
        Self::of(match share {
            None => Held::Owned(engine),
            Some(share) => Held::Share(Box::new((engine, share))),
        })
    }

    /// Tells an [adaptive limit](crate::Limit::adaptive) how the work went, and stops timing it.
    /// The slot is still held. Only the first outcome counts, and a fixed limit takes no notice.
    ///
    /// A permit that is dropped without this counts as a success, even if its work was cancelled.
    /// [`Limiter::run`](crate::Limiter::run) and the layers know the difference.
    ///
    /// Record [`Outcome::Ignored`] at the start of a long stream, and the limit makes room for it.
    pub fn record(&self, outcome: Outcome) {
        self.stop_timing(|| outcome.into());
        if outcome == Outcome::Ignored {
            self.rest();
        }
    }

    /// The work starts now. An adaptive limiter may time it.
    #[inline(always)]
    pub(crate) fn timed(self, unless_told: Ending) -> Self {
        match *self.0 {
            Held::Light(berth) if !berth.slots.wants_timing() => self,
            _ => self.timed_slowly(unless_told),
        }
    }

    #[inline(never)]
    fn timed_slowly(self, unless_told: Ending) -> Self {
        let if_wanted = |engine: &Arc<Engine>| engine.slots.wants_timing().then(|| engine.clone());
        let engine = match &*self.0 {
            Held::Light(berth) => berth.engine(),
            Held::Owned(engine) => if_wanted(engine),
            Held::Share(share) => if_wanted(&share.0),
            Held::Tracked(tracked) => if_wanted(&tracked.mark().engine),
            Held::Timed(stopwatch) => {
                stopwatch.assume(unless_told);
                None
            }
            Held::Forgotten => None,
        };
        let Some(engine) = engine else { return self };
        Self::of(Held::Timed(Stopwatch::start(engine, self, unless_told)))
    }

    #[cfg(feature = "http")]
    pub(crate) fn is_timed(&self) -> bool {
        matches!(*self.0, Held::Timed(_))
    }

    #[inline]
    pub(crate) fn stop_timing(&self, ending: impl FnOnce() -> Ending) {
        if let Held::Timed(stopwatch) = &*self.0 {
            stopwatch.stop(ending());
        }
    }

    /// From now on, its work is no load on what an adaptive limit protects.
    pub(crate) fn rest(&self) {
        if let Held::Timed(stopwatch) = &*self.0 {
            stopwatch.rest();
        }
    }

    /// Frees its slot, and leaves a permit that holds nothing. A rate's calls hold none.
    #[cfg(feature = "rate")]
    pub(crate) fn spent(self) -> Self {
        Self::of(Held::Forgotten)
    }

    /// Ends a simple permit whose slot the caller gives back itself.
    pub(super) fn forget(mut self) {
        if let Held::Tracked(tracked) = &mut *self.0 {
            tracked.permit.take().into_iter().for_each(Self::forget);
        }
        *self.0 = Held::Forgotten;
    }

    /// Enters it in its engine's ledger, if holders are being tracked. `engine` spares a look-up.
    #[inline]
    pub(super) fn tracked(self, engine: Option<&Arc<Engine>>, site: Option<Site>) -> Self {
        if !is_tracking() {
            return self;
        }
        Self::of(Held::Tracked(Tracked::new(self, engine, site)))
    }

    /// A slot that was reserved before its request was known now shows as that request's.
    #[inline]
    pub(super) fn taken_over_at(self, site: Option<Site>) -> Self {
        if let (Held::Tracked(tracked), Some(site)) = (&*self.0, site) {
            tracked.mark().move_to(site);
        }
        self
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn is_of(&self, engine: &Arc<Engine>) -> bool {
        match (&*self.0, &engine.slots) {
            (Held::Light(ours), super::berth::Home::Berth(its)) => std::ptr::eq(*ours, *its),
            _ => Arc::ptr_eq(&self.engine(), engine),
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.share()?.term.map(|(_, deadline)| deadline)
    }

    pub(super) fn cost(&self) -> usize {
        self.share().map_or(1, |share| share.cost)
    }

    fn share(&self) -> Option<&Share> {
        match &*self.0 {
            Held::Share(share) => Some(&share.1),
            Held::Tracked(tracked) => tracked.permit.as_ref()?.share(),
            _ => None,
        }
    }

    /// For a front that is handing the permit on, and so still keeps its engine alive.
    pub(crate) fn engine(&self) -> Arc<Engine> {
        match &*self.0 {
            Held::Light(berth) => berth.engine().expect("the caller keeps the engine alive"),
            Held::Owned(engine) => engine.clone(),
            Held::Share(share) => share.0.clone(),
            Held::Tracked(tracked) => tracked.mark().engine.clone(),
            Held::Timed(stopwatch) => stopwatch.engine.clone(),
            Held::Forgotten => unreachable!("it is only ever dropped"),
        }
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        match *self.0 {
            Held::Light(berth) => berth.release(),
            _ => std::mem::replace(&mut *self.0, Held::Forgotten).release(),
        }
    }
}

impl Held {
    #[inline(never)]
    fn release(self) {
        match self {
            Self::Light(berth) => berth.release(),
            Self::Owned(engine) => engine.release_one(),
            Self::Share(share) => share.0.release(share.1),
            Self::Timed(_) | Self::Tracked(_) | Self::Forgotten => {}
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
