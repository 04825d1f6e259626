//! A held slot.

use std::{fmt, sync::Arc};

use super::{
    claim::Claim,
    engine::Engine,
    tenants::{Lane, TenantId},
};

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
pub struct Permit {
    engine: Arc<Engine>,
    /// Boxed, so that the usual permit stays two words.
    share: Option<Box<Share>>,
}

/// What a permit that is not simple must give back.
struct Share {
    tenant: TenantId,
    cost: usize,
}

impl Permit {
    #[inline]
    pub(super) fn simple(engine: Arc<Engine>) -> Self {
        Self { engine, share: None }
    }

    pub(super) fn new(engine: Arc<Engine>, claim: &Claim, lane: Lane) -> Self {
        let share =
            || Box::new(Share { tenant: TenantId { lane, key: claim.key }, cost: claim.cost });
        Self { engine, share: (!claim.is_simple()).then(share) }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        match &self.share {
            None => self.engine.release_one(),
            Some(share) => self.engine.release(share.tenant, share.cost),
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("limiter", self.engine.name()).finish_non_exhaustive()
    }
}
