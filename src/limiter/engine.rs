//! The shared heart of a limiter: arriving and releasing, without the lock where that can be.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{
    adapting::Sampler,
    adaptive::Ending,
    berth::Home,
    claim::Claim,
    lane::Lane,
    ledger::Ledger,
    limit::Checked,
    permit::{Permit, Share},
    policy::{Queue, WhenFull},
    stall::Stalls,
    state::{Decision, Phase, State, Wants},
    waiter::Waiter,
};
use crate::{
    ConfigError, Reason, Rejection, Stats,
    dump::Kind,
    observe::{
        Level, Log, Meter, Report,
        census::{Listing, Site},
    },
    slots::{Take, Tell},
    sync::Mutex,
};

/// How an arrival ended, so far.
#[derive(Debug)]
pub(crate) enum Arrival {
    Admitted(Permit),
    Waiting(Waiter),
    Refused(Rejection),
}

// What every request reads comes first, a cache line away from the `Arc`'s count and from what
// waiters write. Padding does that, since aligned memory is slow to allocate for each group.
#[repr(C)]
#[derive(Debug)]
pub(crate) struct Engine {
    _padding: [u8; 48],
    pub(super) slots: Home,
    when_full: WhenFull,
    pub(crate) meter: Meter,
    /// Set if the limit is adaptive.
    pub(super) sampler: Option<Sampler>,
    pub(super) kind: Kind,
    #[cfg(feature = "task")]
    pub(super) annex: OnceLock<std::sync::Weak<dyn super::Annex>>,
    name: Arc<str>,
    pub(super) this: std::sync::Weak<Self>,
    pub(super) listing: Listing,
    pub(super) log: Log,
    pub(super) stalls: OnceLock<Box<Stalls>>,
    pub(super) ledger: Ledger,
    // Statistics only, so they are not loom's.
    pub(super) dropped: [std::sync::atomic::AtomicU64; Reason::DROPS.len()],
    pub(super) aborted: std::sync::atomic::AtomicU64,
    /// Admissions that took no slot.
    pub(super) passed: std::sync::atomic::AtomicU64,
    pub(super) state: Mutex<State>,
}

impl Engine {
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    #[track_caller]
    pub(crate) fn new(name: Arc<str>, limit: impl Into<Checked>, when_full: WhenFull) -> Arc<Self> {
        Self::build(Kind::Limiter, name, limit.into(), when_full)
    }

    /// An engine that only queues: its waiters stand in lanes, and slots never run out.
    #[track_caller]
    pub(crate) fn for_lanes(name: Arc<str>, queue: Queue) -> Arc<Self> {
        Self::without_slots(Kind::Queue, name, queue)
    }

    #[track_caller]
    pub(crate) fn without_slots(kind: Kind, name: Arc<str>, queue: Queue) -> Arc<Self> {
        Self::build(kind, name, usize::MAX.into(), queue.into())
    }

    #[track_caller]
    pub(super) fn build(
        kind: Kind,
        name: Arc<str>,
        limit: Checked,
        when_full: WhenFull,
    ) -> Arc<Self> {
        let shown_limit = if matches!(kind, Kind::Queue | Kind::Rate | Kind::Breaker) {
            0
        } else {
            limit.initial
        };
        let capacity = if when_full == WhenFull::Wait { 0 } else { when_full.queue().capacity };
        let meter = Meter::new(&name, shown_limit, capacity);
        if kind == Kind::Rate {
            meter.show_as_rate();
        }
        Self::assemble(kind, name, limit, when_full, meter, Home::find)
    }

    #[track_caller]
    pub(super) fn assemble(
        kind: Kind,
        name: Arc<str>,
        Checked { initial, adapting }: Checked,
        when_full: WhenFull,
        meter: Meter,
        home: impl FnOnce(&std::sync::Weak<Self>, usize, &Meter) -> Home,
    ) -> Arc<Self> {
        let made_at = std::panic::Location::caller();
        let limit = adapting.as_ref().map_or(initial, |adapting| adapting.limits.bounds().1);
        Arc::new_cyclic(|engine| {
            let slots = home(engine, limit, &meter);
            Self {
                _padding: [0; 48],
                sampler: adapting.is_some().then(Sampler::default),
                state: Mutex::new(State::new(limit, when_full.queue(), slots.counts().0, adapting)),
                slots,
                dropped: Default::default(),
                aborted: Default::default(),
                passed: Default::default(),
                meter,
                stalls: OnceLock::new(),
                #[cfg(feature = "task")]
                annex: OnceLock::new(),
                ledger: Ledger::default(),
                listing: Listing::new(engine.clone() as _, made_at),
                this: engine.clone(),
                kind,
                log: Log::default(),
                when_full,
                name,
            }
        })
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    #[inline]
    pub(crate) fn when_full(&self) -> WhenFull {
        self.when_full
    }

    #[inline]
    pub(crate) fn max_wait(&self) -> Option<Duration> {
        self.when_full.queue().max_wait
    }

    #[inline]
    pub(crate) fn has_a_free_slot(&self) -> bool {
        self.slots.has_a_free_slot()
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn lot(&self) -> u8 {
        self.slots.lot()
    }

    /// The whole of a usual arrival. Callers try it apart from [`Self::arrive`] so that the permit
    /// stays in registers.
    #[inline(always)]
    pub(crate) fn take_free(self: &Arc<Self>, claim: &Claim) -> Option<Permit> {
        if !claim.is_simple() || self.counts_next() || self.slots.take() != Take::Taken {
            return None;
        }
        let permit = self.permit_for_a_free_slot(claim.site);
        self.report_admission();
        Some(permit)
    }

    pub(crate) fn arrive(self: &Arc<Self>, claim: &Claim, wants: Wants) -> Arrival {
        let arrival = self.arrive_unreported(claim, wants);
        if matches!(arrival, Arrival::Admitted(_)) {
            self.report_admission();
        }
        arrival
    }

    /// As [`Self::arrive`], but leaves it to the caller to report an admission.
    #[inline]
    pub(super) fn arrive_unreported(self: &Arc<Self>, claim: &Claim, wants: Wants) -> Arrival {
        let take = if claim.is_simple() && wants.takes_a_free_slot() && !self.counts_next() {
            self.slots.take()
        } else {
            Take::Shut
        };
        if take == Take::Taken {
            return Arrival::Admitted(self.permit_for_a_free_slot(claim.site));
        }
        self.arrive_slowly(claim, wants, take)
    }

    #[inline]
    pub(super) fn permit_for_a_free_slot(self: &Arc<Self>, site: Option<Site>) -> Permit {
        let permit = match self.slots {
            Home::Berth(berth) => Permit::light(berth),
            Home::Own(_) => {
                self.meter.raise(Level::InFlight, 1);
                Permit::new(self.clone(), None)
            }
        };
        permit.tracked(Some(self), site)
    }

    #[inline]
    fn arrive_slowly(self: &Arc<Self>, claim: &Claim, wants: Wants, take: Take) -> Arrival {
        let is_short = || !wants.takes_a_free_slot() || !self.slots.has_room_for(claim.cost);
        let cannot_wait = matches!(wants, Wants::Now(_)) || self.when_full == WhenFull::Reject;
        let reclaimed =
            self.stalls.get().is_some_and(|stalls| is_short() && stalls.reclaim(claim.cost));
        if take == Take::Full && cannot_wait && !reclaimed {
            return Arrival::Refused(self.refuse(Reason::Full));
        }
        let decision = self.step(|state, step| state.arrive(step, claim, wants));
        self.carry_out(decision, claim)
    }

    #[inline]
    fn carry_out(self: &Arc<Self>, decision: Decision, claim: &Claim) -> Arrival {
        match decision {
            Decision::Admit(share) => {
                Arrival::Admitted(Permit::new(self.clone(), share).tracked(None, claim.site))
            }
            Decision::Queue(id, now) => Arrival::Waiting(Waiter::new(self.clone(), id, now, claim)),
            Decision::Refuse(reason) if claim.is_exchange => Arrival::Refused(self.abort(reason)),
            Decision::Refuse(reason) => Arrival::Refused(self.refuse(reason)),
        }
    }

    /// Trades a slot that was reserved before its request was known for what the request claims.
    /// If that is more than is free, it waits ahead of everyone and holds nothing meanwhile. It stays
    /// on the route of the reservation, or a full route would not hold back the next one.
    pub(crate) fn exchange(self: &Arc<Self>, reserved: Arrival, claim: &Claim) -> Arrival {
        let share = match reserved {
            Arrival::Admitted(permit) if !claim.is_one_slot() => permit.forget(),
            Arrival::Admitted(permit) => {
                return Arrival::Admitted(permit.taken_over_at(claim.site));
            }
            reserved => return reserved,
        };
        self.count_permits(1, 0);
        let claim = &Claim { priority: i8::MAX, is_exchange: true, route_name: None, ..*claim };
        let decision = self.step(|state, step| {
            // First, or a newcomer could take the slot in between.
            state.shut_gate(step.slots);
            state.give_back(step, Share { unless_told: Ending::Ignored, ..share });
            state.arrive(step, claim, Wants::SLOT)
        });
        self.carry_out(decision, claim)
    }

    /// A slot now, or a refusal.
    #[inline]
    pub(crate) fn try_admit(
        self: &Arc<Self>,
        claim: &Claim,
        lane: Lane,
    ) -> Result<Permit, Rejection> {
        match self.take_free(claim) {
            Some(permit) => Ok(permit),
            None => self.arrive(claim, Wants::Now(lane)).without_waiting(),
        }
    }

    pub(super) fn release_one(&self) {
        // The gauge falls before the slot is free, so that it never shows more than the limit.
        self.count_permits(1, 0);
        if self.slots.give_back() == Tell::Engine {
            self.settle();
        } else {
            self.meter.report(Report::RELEASED);
        }
    }

    pub(super) fn release(&self, share: Share) {
        self.count_permits(1, 0);
        self.step(|state, step| state.give_back(step, share));
    }

    /// The meter reads a berth's permits for itself.
    #[inline]
    pub(super) fn count_permits(&self, returned: usize, taken: usize) {
        if let Home::Own(_) = self.slots {
            self.meter.shift(Level::InFlight, returned, taken);
        }
    }

    #[inline]
    pub(super) fn settle(&self) {
        self.step(|_, _| ());
    }

    pub(crate) fn set_limit(&self, limit: usize) -> Result<(), ConfigError> {
        if self.is_adaptive() {
            return self.restart_from(limit);
        }
        #[cfg(feature = "redis")]
        if self.propose_limit(limit) {
            return Ok(());
        }
        self.step(|state, step| {
            self.meter.set_limit(limit);
            state.set_limit(step.slots, limit);
        });
        self.meter.report(Report::SETTINGS);
        Ok(())
    }

    /// Refuses everyone, now and from now on. Returns how many were waiting.
    pub(crate) fn close(&self) -> usize {
        self.step(|state, step| state.enter(step, Phase::Closed))
    }

    /// Counts an arrival that was dropped without ever standing in the queue.
    pub(crate) fn refuse(&self, reason: Reason) -> Rejection {
        self.dropped[reason as usize].fetch_add(1, Relaxed);
        self.note(Err(reason));
        self.meter.report(Report::dropped(reason, 1));
        self.rejection(reason)
    }

    /// Counts admitted work that we stopped.
    pub(crate) fn abort(&self, reason: Reason) -> Rejection {
        self.aborted.fetch_add(1, Relaxed);
        self.meter.report(Report::aborted(1));
        self.rejection(reason)
    }

    #[inline]
    pub(super) fn report_admission(&self) {
        self.note(Ok(()));
        self.meter.report_admission();
    }

    #[inline]
    pub(super) fn note(&self, outcome: Result<(), Reason>) {
        // There can be a group for each request, and so would an event be.
        if cfg!(feature = "tracing") && self.kind != Kind::Group {
            self.log.note(&self.name, outcome);
        }
    }

    pub(crate) fn rejection(&self, reason: Reason) -> Rejection {
        Rejection::new(&self.name, reason)
    }

    #[cfg(not(feature = "task"))]
    pub(super) fn annexed(&self, _: Option<&mut crate::observe::census::Census>) -> usize {
        0
    }

    pub(crate) fn stats(&self) -> Stats {
        let annexed = self.annexed(None);
        let state = self.state.lock();
        let drops = self.dropped.each_ref().map(|count| count.load(Relaxed));
        Stats {
            limit: state.shown_limit(),
            in_flight: state.in_flight(&self.slots),
            uncollected: state.uncollected + state.called,
            queued: state.waiters.queued() + annexed,
            admitted: self.slots.counts().0 - state.phantoms + self.passed.load(Relaxed),
            dropped: drops.iter().sum(),
            aborted: self.aborted.load(Relaxed),
            drops,
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Home::Berth(berth) = self.slots {
            berth.leave(self.meter.hand_over());
        }
    }
}

impl Arrival {
    #[inline]
    pub(crate) fn without_waiting(self) -> Result<Permit, Rejection> {
        match self {
            Self::Admitted(permit) => Ok(permit),
            Self::Refused(rejection) => Err(rejection),
            Self::Waiting(_) => {
                unreachable!("only for arrivals that cannot wait, or have done waiting")
            }
        }
    }
}
