//! A held slot.

use std::{fmt, mem::ManuallyDrop, sync::Arc};

use tokio::time::Instant;

use super::{
    adaptive::{CallId, Ending, Outcome},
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
    Tracked(Box<Tracked>),
    Forgotten,
}

/// What a permit that is not simple must give back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub(super) tenant: TenantId,
    pub(super) cost: usize,
    /// When it was admitted and its deadline, if it has one.
    pub(super) term: Option<(Instant, Instant)>,
    /// Set if an adaptive limit counts it.
    pub(super) call: Option<CallId>,
    /// How that call has ended, if the permit is dropped before anyone says.
    pub(super) unless_told: Ending,
}

impl Share {
    const ONE_SLOT: Self = Self {
        tenant: TenantId { lane: Lane::SLOTS, key: None },
        cost: 1,
        term: None,
        call: None,
        unless_told: Ending::Ignored,
    };

    #[inline]
    pub(super) fn of(
        claim: &Claim,
        lane: Lane,
        admitted: Instant,
        call: Option<CallId>,
    ) -> Option<Self> {
        (!claim.is_one_slot() || call.is_some()).then_some(Self {
            tenant: TenantId { lane, key: claim.key },
            cost: claim.cost,
            term: Some(admitted).zip(claim.deadline),
            call,
            ..Self::ONE_SLOT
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
    /// Record [`Outcome::Ignored`] at the start of a long stream. It then counts against the limit's
    /// [`max`](crate::Limit::max), and no longer against its route's limit.
    pub fn record(&self, outcome: Outcome) {
        self.end_call(outcome.into(), outcome == Outcome::Ignored);
    }

    /// The work starts now. This is how it has ended, if the permit is dropped before anyone says.
    #[inline(always)]
    pub(crate) fn timed(mut self, unless_told: Ending) -> Self {
        if !matches!(*self.0, Held::Light(_)) {
            self.assume(unless_told);
        }
        self
    }

    #[inline(never)]
    fn assume(&mut self, unless_told: Ending) {
        match &mut *self.0 {
            Held::Share(share) => share.1.unless_told = unless_told,
            Held::Tracked(tracked) => {
                tracked.permit.iter_mut().for_each(|permit| permit.assume(unless_told));
            }
            Held::Light(_) | Held::Owned(_) | Held::Forgotten => {}
        }
    }

    /// Whether an adaptive limit wants to hear how it ends.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        !matches!(*self.0, Held::Light(_))
            && self.share().is_some_and(|share| share.1.call.is_some())
    }

    #[inline]
    pub(crate) fn stop_timing(&self, ending: impl FnOnce() -> Ending) {
        if self.is_timed() {
            self.end_call(ending(), false);
        }
    }

    /// With `rests`, what is left of its work is no load on what an adaptive limit protects.
    pub(crate) fn end_call(&self, ending: Ending, rests: bool) {
        if let Some((engine, Share { call: Some(call), .. })) = self.share() {
            engine.end_call(*call, ending, rests);
        }
    }

    /// Frees its slot, and leaves a permit that holds nothing. A rate's calls hold none.
    #[cfg(feature = "rate")]
    pub(crate) fn spent(self) -> Self {
        Self::of(Held::Forgotten)
    }

    /// Ends a permit whose slots the caller gives back itself.
    pub(super) fn forget(mut self) -> Share {
        let share = self.share().map_or(Share::ONE_SLOT, |share| share.1);
        if let Held::Tracked(tracked) = &mut *self.0 {
            tracked.permit.take().map(Self::forget);
        }
        *self.0 = Held::Forgotten;
        share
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
        self.share()?.1.term.map(|(_, deadline)| deadline)
    }

    fn share(&self) -> Option<&(Arc<Engine>, Share)> {
        match &*self.0 {
            Held::Share(share) => Some(share),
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
            Self::Tracked(_) | Self::Forgotten => {}
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
