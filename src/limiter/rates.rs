//! What a rate needs of the engine, and the other fronts do not.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::{
    Claim, Engine, Lane,
    policy::{Order, Queue, WhenFull},
    tenants::TenantId,
};
use crate::observe::Report;

impl Claim {
    /// The hash of its key. It is odd.
    #[inline]
    pub(crate) fn hashed_key(&self) -> Option<u64> {
        self.key.map(|key| key.0.get())
    }

    #[inline]
    pub(crate) fn units(&self) -> usize {
        self.cost
    }

    pub(crate) fn due_by(&self) -> Option<Instant> {
        self.deadline
    }

    /// Each key waits in a lane of its own, so that one whose rate is used up holds up no other.
    pub(crate) fn lane(&self) -> Lane {
        Lane(self.hashed_key().unwrap_or(0) | 1 << 63)
    }
}

impl WhenFull {
    /// `None` if it has no end.
    pub(crate) fn bounded(self) -> Option<Queue> {
        (self != Self::Wait).then(|| self.queue())
    }
}

impl Engine {
    pub(crate) fn can_queue(&self) -> bool {
        self.when_full().queue().capacity > 0
    }

    /// The cost of those who would be served before a newcomer to its key's lane. It can understate.
    pub(crate) fn cost_ahead_of(&self, claim: &Claim) -> u128 {
        let state = self.state.lock();
        let tenant = state.waiters.tenants.get(TenantId { lane: claim.lane(), key: claim.key });
        let Some(tenant) = tenant else { return 0 };
        let order = self.when_full().queue().order;
        let lowest = claim.priority.checked_add((order != Order::Fifo).into());
        match lowest.map_or(0, |lowest| tenant.in_line_from(lowest)) {
            ahead if ahead > 0 && ahead == tenant.in_line => tenant.wanted,
            ahead => ahead as u128,
        }
    }

    /// Whether anyone in its key's lane has at least its priority, and so is not to be passed.
    pub(crate) fn has_equals_waiting(&self, claim: &Claim) -> bool {
        self.state.lock().waiters.ahead_of(claim, claim.lane()) > 0
    }

    /// Counts an admission that takes no permit.
    #[inline]
    pub(crate) fn pass(&self) {
        self.passed.fetch_add(1, Relaxed);
        self.note(Ok(()));
        self.meter.report(Report::admitted(1).without_levels());
    }
}
