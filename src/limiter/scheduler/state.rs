//! What a limiter keeps under its lock, and taking and returning slots there.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use crate::{
    core::{
        claim::{Claim, Key},
        list::Id,
        queue::{Counting, Holding, LineId, Step, WaitEnd, WaitList, WhenFull},
    },
    error::Reason,
    limiter::{
        adaptive::CallId,
        aside::AsideSet,
        cpu_line::{CPU_LINE, CpuLine},
        dry_run::{DryRun, DryStep},
        key_line::KeyLimit,
        lease::Lease,
        mode::AtomicMode,
        routes::{NewCall, RouteLimits, Sampler},
        slot_cell::CellGuard,
        slots::{LockedSlots, Slots},
        terms::{Candidate, Grant, Share, SlotData},
    },
};

/// What a call reads to take a free slot without the lock.
#[derive(Debug)]
pub(crate) struct FreeSlots {
    pub(in crate::limiter) slots: Arc<Slots>,
    /// Set if the slots are a cell's.
    pub(in crate::limiter) cell: Option<CellGuard>,
    pub(in crate::limiter) mode: AtomicMode,
    /// Set once the limit has been adaptive.
    pub(in crate::limiter) sampler: OnceLock<Arc<Sampler>>,
}

pub(in crate::limiter) enum Decision {
    Grant(Grant),
    Queue(Id, Instant),
    Refuse(Reason),
}

#[derive(Debug)]
pub(crate) struct SlotScheduler {
    /// Under an adaptive limit, these are its maximum.
    pub(in crate::limiter) slots: LockedSlots,
    pub(in crate::limiter) waiters: WaitList<SlotData>,
    pub(in crate::limiter) key_limit: Option<Box<KeyLimit>>,
    pub(in crate::limiter) when_full: WhenFull,
    pub(in crate::limiter) is_paused: bool,
    pub(in crate::limiter) dry_run: Option<Box<DryRun>>,
    pub(in crate::limiter) routes: Option<Box<RouteLimits>>,
    pub(in crate::limiter) lease: Option<Box<dyn Lease>>,
    pub(in crate::limiter) aside: AsideSet,
    pub(super) cpu: CpuLine,
    /// Slots granted to futures that have yet to be polled and collect them.
    pub(super) uncollected: usize,
    /// Callers who were told during a drain that there is room, and have yet to call.
    pub(in crate::limiter) expected: usize,
    /// What the gauges have been told, and the permits that came and went since.
    pub(super) shown_limit: usize,
    pub(super) shown_surplus: usize,
    pub(super) logged_limit: usize,
    pub(super) taken: usize,
    pub(super) returned: usize,
}

impl SlotScheduler {
    pub(in crate::limiter) fn new(
        limit: usize,
        routes: Option<Box<RouteLimits>>,
        when_full: WhenFull,
    ) -> Self {
        let shown_limit = routes.as_ref().map_or(limit, |routes| routes.limit());
        Self {
            shown_limit,
            logged_limit: shown_limit,
            slots: LockedSlots::new(limit),
            waiters: WaitList::new(when_full.queue()),
            key_limit: None,
            when_full,
            is_paused: false,
            dry_run: None,
            routes,
            lease: None,
            aside: AsideSet::default(),
            cpu: CpuLine::default(),
            uncollected: 0,
            expected: 0,
            shown_surplus: 0,
            taken: 0,
            returned: 0,
        }
    }

    /// The limit as users see it.
    pub(in crate::limiter) fn limit(&self) -> usize {
        self.routes.as_ref().map_or(self.slots.limit(), |routes| routes.limit())
    }

    pub(in crate::limiter) fn highest_cost(&self) -> usize {
        self.lease.as_ref().map_or(self.slots.limit(), |lease| lease.highest_cost())
    }

    pub(super) fn is_dry(&self) -> bool {
        self.dry_run.is_some() && !self.is_paused
    }

    pub(super) fn in_dry_run(
        &mut self,
        step: &mut Step,
        play: impl FnOnce(&mut DryRun, &mut DryStep<'_>),
    ) {
        let (limit, queue, now) = (self.highest_cost(), self.when_full.queue(), step.now);
        let drop = &mut |reason| step.ended.push((WaitEnd::WouldDrop(reason), now));
        if let Some(dry_run) = &mut self.dry_run {
            play(dry_run, &mut DryStep { limit, queue, drop });
        }
    }

    pub(super) fn key_limit_of(&self, claim: &Claim) -> usize {
        self.key_limit.as_ref().map_or(usize::MAX, |it| it.of(claim))
    }

    pub(super) fn lines_for_slots(&self) -> impl Iterator<Item = LineId> + use<> {
        self.waiters.busy_lines_now().into_iter().filter(|&line| line < CPU_LINE)
    }

    pub(super) fn longest_line(&self) -> Option<LineId> {
        self.lines_for_slots().max_by_key(|&line| self.waiters.len_of(line))
    }

    pub(super) fn front(&self, line: LineId) -> Option<Id> {
        self.waiters.front(line, || self.slots.in_flight())
    }

    pub(super) fn route_has_room(&self, line: LineId, cost: usize) -> bool {
        let routes = self.routes.as_ref();
        routes.is_none_or(|routes| routes.has_room(line, cost) && !self.aside.waits_for(line))
    }

    /// A route that is still growing sheds nobody, unless the maximum holds it back.
    pub(super) fn may_shed(&self, line: LineId) -> bool {
        let routes = self.routes.as_ref().filter(|_| line < CPU_LINE);
        routes.is_none_or(|routes| routes.is_overloaded(line) || !self.slots.has_room_for(1))
    }

    /// Raises a route's limit, unless the maximum is what holds it back.
    pub(super) fn stretch(&mut self, now: Instant, line: LineId, cost: usize) {
        let is_its_fault = self.slots.has_room_for(1) && !self.is_paused;
        if let Some(routes) = self.routes.as_mut().filter(|_| is_its_fault) {
            routes.stretch(now, line, cost);
        }
    }

    pub(in crate::limiter) fn review_key(&mut self, key: Option<Key>) {
        if let Some(key_limit) = &mut self.key_limit {
            key_limit.review_later(&self.waiters, key);
        }
    }

    pub(super) fn set_aside(&mut self, id: Id) {
        self.waiters.set_aside(id);
        self.review_key(self.waiters[id].claim.key);
    }

    /// Takes a call's slots if they are free, and an adaptive limit then counts it. One who waits
    /// only for room takes nothing.
    pub(super) fn take(
        &mut self,
        now: Instant,
        candidate: Candidate,
        others_waiting: usize,
    ) -> Option<Option<CallId>> {
        let Candidate { line, key, cost, cpu_micros, counting, arrived } = candidate;
        let has_room = self.route_has_room(line, cost) || self.dry_run.is_some();
        if self.is_paused || self.aside.is_anyone_returning() || !has_room {
            return None;
        }
        if counting != Counting::Arrival {
            self.slots.shut_gate();
            return self.slots.has_room_for(cost).then_some(None);
        }
        if !self.slots.take(cost) {
            return None;
        }
        self.taken += 1;
        self.waiters.hold(line, key, cost);
        self.cpu.charge(cpu_micros);
        let call = NewCall { line, cost, arrived, has_others_waiting: others_waiting > 0 };
        Some(self.routes.as_mut().map(|routes| routes.start_call(now, call)))
    }

    /// Returns the slots of a permit.
    pub(in crate::limiter) fn give_back(&mut self, step: &mut Step, share: Option<Share>) {
        let now = step.now;
        self.returned += 1;
        self.slots.give_back(share.map_or(1, |share| share.holding.cost));
        let Some(Share { holding, call, ending_if_dropped, in_dry_run }) = share else { return };
        if let Some(number) = in_dry_run {
            self.in_dry_run(step, |dry_run, trial| dry_run.end(now, number, trial));
        }
        self.release_key(now, holding);
        if let Some((routes, call)) = self.routes.as_mut().zip(call) {
            routes.end_call(now, &mut self.waiters, call, ending_if_dropped);
            routes.release_call(now, call);
        }
    }

    pub(in crate::limiter) fn release_key(&mut self, now: Instant, holding: Holding) {
        self.waiters.release(now, holding);
        self.review_key(holding.key());
    }

    /// Returns `by` of a permit's slots, and leaves it at least one.
    pub(in crate::limiter) fn shrink(&mut self, now: Instant, share: &mut Share, by: usize) {
        self.slots.give_back_surplus(by);
        self.waiters.release(now, share.holding.split_off(by));
        self.review_key(share.holding.key());
        if let Some((routes, call)) = self.routes.as_mut().zip(share.call) {
            routes.shrink_call(now, call, by);
        }
    }
}
