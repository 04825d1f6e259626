//! Making a limiter.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

use tokio::time::Instant;

use super::{
    key_line::KeyLimit,
    lease::{self, Lease, Load},
    limit::{Checked, Limit, Problem},
    mode::AtomicMode,
    routes::RouteLimits,
    scheduler::{FreeSlots, SlotQueue, SlotScheduler},
    slot_cell::CellGuard,
};
use crate::{
    core::{
        dispatcher::Scheduler,
        queue::{Phase, WhenFull},
    },
    error::{ConfigError, Identity},
    observe::Meter,
};

impl SlotQueue {
    /// One that lives long, and whose series show before any traffic does.
    #[track_caller]
    pub(crate) fn lasting(
        tool: Identity,
        limit: Limit,
        when_full: WhenFull,
    ) -> Result<Arc<Self>, ConfigError> {
        let scheduler =
            scheduler_for(limit, when_full).map_err(|why| ConfigError::new(&tool, why))?;
        Ok(Self::with_own_series(tool, scheduler, when_full))
    }

    /// One that is cheap enough to make for each request: it leaves its name's metric handles as
    /// they are, and emits no events.
    #[cfg(feature = "task")]
    #[track_caller]
    pub(crate) fn for_batch(tool: Identity, limit: Limit) -> Result<Arc<Self>, ConfigError> {
        let scheduler = scheduler_for(limit, WhenFull::Wait).map_err(|problem| match problem {
            Problem::ZeroLimit => ConfigError::new(&tool, Problem::ZeroBatchLimit),
            problem => ConfigError::new(&tool, problem),
        })?;
        let meter = Meter::named(&tool.name).for_batch(scheduler.limit());
        Ok(Self::assemble(tool, meter, scheduler, WhenFull::Wait, None))
    }

    /// One that has no slots until `lease` lends it some.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    #[track_caller]
    pub(crate) fn leased(tool: Identity, lease: impl Lease, when_full: WhenFull) -> Arc<Self> {
        let mut scheduler = SlotScheduler::new(0, None, when_full);
        scheduler.lease = Some(Box::new(lease));
        scheduler.slots.shut_gate();
        Self::with_own_series(tool, scheduler, when_full)
    }

    #[track_caller]
    fn with_own_series(
        tool: Identity,
        mut scheduler: SlotScheduler,
        when_full: WhenFull,
    ) -> Arc<Self> {
        let mut meter = Meter::new(&tool.name, scheduler.limit(), when_full.shown_capacity());
        let cell = CellGuard::new(&mut meter);
        if let Some(CellGuard(cell)) = &cell {
            scheduler.slots.move_to(cell.slots.clone());
        }
        let this = Self::assemble(tool, meter, scheduler, when_full, cell);
        if let Some(cell) = &this.unlocked.cell {
            cell.set_owner(Arc::<Self>::downgrade(&this));
        }
        this
    }

    #[track_caller]
    fn assemble(
        tool: Identity,
        meter: Meter,
        scheduler: SlotScheduler,
        when_full: WhenFull,
        cell: Option<CellGuard>,
    ) -> Arc<Self> {
        let sampler =
            scheduler.routes.as_ref().map_or_else(OnceLock::new, |it| it.sampler.clone().into());
        let mode = AtomicMode::new(when_full);
        let free = FreeSlots { slots: scheduler.slots.unlocked().clone(), cell, mode, sampler };
        Self::new(tool, meter, scheduler, free)
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.step(|scheduler, _| {
            scheduler.slots.stop_takers();
            scheduler.is_paused = is_paused;
        });
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.lock().scheduler.is_paused
    }
}

/// What a lease's lender may see of its limiter.
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseView {
    pub(crate) now: Instant,
    pub(crate) load: Load,
    pub(crate) is_open: bool,
}

#[cfg_attr(not(feature = "redis"), allow(dead_code))]
impl SlotQueue {
    /// Changes the lease, and then admits and drops waiters as its new terms say.
    pub(crate) fn change_lease<L: Lease, R>(
        &self,
        change: impl FnOnce(&mut L, LeaseView) -> R,
    ) -> R {
        self.step(|scheduler, step| {
            let result = with_lease(scheduler, step.now, change);
            scheduler.begin(step);
            scheduler.dispatch(step);
            let SlotScheduler { lease, slots, waiters, .. } = scheduler;
            let lease = lease.as_deref_mut().expect("it is leased");
            for key in lease::shed_excess(lease, step, slots, waiters) {
                scheduler.review_key(Some(key));
            }
            result
        })
    }

    /// For a look at the lease that leaves its terms as they are.
    pub(crate) fn visit_lease<L: Lease, R>(&self, visit: impl FnOnce(&mut L, LeaseView) -> R) -> R {
        with_lease(&mut self.lock().scheduler, Instant::now(), visit)
    }
}

fn with_lease<L: Lease, R>(
    scheduler: &mut SlotScheduler,
    now: Instant,
    visit: impl FnOnce(&mut L, LeaseView) -> R,
) -> R {
    let load = Load::of(&scheduler.slots, &scheduler.waiters);
    let view = LeaseView { now, load, is_open: scheduler.waiters.phase == Phase::Open };
    let lease: &mut dyn Any = scheduler.lease.as_deref_mut().expect("it is leased");
    visit(lease.downcast_mut().expect("only its own lender asks"), view)
}

fn scheduler_for(limit: Limit, when_full: WhenFull) -> Result<SlotScheduler, Problem> {
    let mut scheduler = match limit.check()? {
        Checked::Fixed(limit) => SlotScheduler::new(limit, None, when_full),
        Checked::Adaptive { min, max } => {
            SlotScheduler::new(max, Some(Box::new(RouteLimits::new(min, max))), when_full)
        }
    };
    scheduler.key_limit = limit.per_key.map(|slots| Box::new(KeyLimit::new(slots)));
    Ok(scheduler)
}
