//! What becomes of a newcomer: it runs, waits or is refused.

use std::time::Duration;

use tokio::time::Instant;

use super::state::{Decision, SlotScheduler};
use crate::{
    core::{
        claim::Claim,
        list::Id,
        outcome::Ending,
        queue::{Counting, Entry, Holding, LineId, Phase, Step, eviction::Newcomer},
        service_wait,
    },
    error::Reason,
    limiter::{
        cpu_line::{CPU_LINE, CpuLine},
        key_line::{KEY_LINE, KeyLimit, PLACES_BENEATH_A_QUEUE},
        lease::Load,
        terms::{Candidate, Grant, Intent, Share, SlotData, Terms},
    },
};

impl SlotScheduler {
    pub(in crate::limiter) fn arrive(
        &mut self,
        step: &mut Step,
        claim: &Claim,
        terms: Terms<'_>,
    ) -> Decision {
        if claim.own_key_limit().is_some() && self.key_limit.is_none() {
            self.key_limit = Some(Box::new(KeyLimit::new(usize::MAX)));
        }
        if self.is_dry() && self.waiters.phase == Phase::Open {
            return self.arrive_in_a_dry_run(step, claim, terms);
        }
        if let Some(reason) = self.turns_away(step.now, claim, terms.intent) {
            return Decision::Refuse(reason);
        }
        let name = claim.route.or(terms.route);
        let route =
            self.routes.as_mut().zip(name).map(|(routes, name)| routes.line_of(step.now, name));
        // A lease sizes the queue by the slots that it lends, and leaves no places for the CPU.
        let cpu_micros = if self.lease.is_some() { 0 } else { terms.cpu_micros };
        let data = SlotData::new(route.unwrap_or(LineId::FIRST), cpu_micros);
        let mut entry = Entry::new(claim, data, data.route, step.now);
        entry.counting = terms.intent.counting();
        if self.key_limit.as_ref().is_some_and(|it| it.holds_back_newcomer(&self.waiters, claim)) {
            entry.line = KEY_LINE;
            let is_crowded =
                terms.has_left_a_queue && self.waiters.len_of(KEY_LINE) >= PLACES_BENEATH_A_QUEUE;
            if is_crowded && !self.take_a_place_from_a_key(step, Newcomer { claim, line: KEY_LINE })
            {
                return Decision::Refuse(Reason::KeyLimit);
            }
            return match terms.intent {
                Intent::SlotNow => Decision::Refuse(Reason::KeyLimit),
                // A lease adds places, but only for those who wait for its slots.
                _ if self.when_full.queue().capacity == 0 => Decision::Refuse(Reason::KeyLimit),
                _ => self.join(step, entry, terms.max_wait),
            };
        }
        if cpu_micros > 0
            && (self.waiters.len_of(CPU_LINE) > 0 || self.cpu.is_spent(step.now, &self.waiters))
        {
            CpuLine::prepare(&mut self.waiters);
            entry.line = CPU_LINE;
            return self.join(step, entry, terms.max_wait);
        }
        self.stretch_rather_than_refuse(
            step.now,
            claim.cost,
            data.route,
            terms.intent != Intent::SlotNow,
        );
        // With no slot to take and a place to wait in, the dispatch that ends the step is enough.
        let must_wait = self.slots.is_shut_and_full() && self.has_a_place(data.route);
        if !must_wait && self.take_unless_outranked(step, &mut entry) {
            return Decision::Grant(Grant::of(&entry));
        }
        match terms.intent {
            Intent::SlotNow | Intent::RoomNow => Decision::Refuse(Reason::Full),
            _ if self.waiters.cannot_get_through(step.now, claim, data.route) => {
                Decision::Refuse(Reason::Deadline)
            }
            _ => self.join(step, entry, terms.max_wait),
        }
    }

    /// False if a newcomer would be refused or held back, however many slots were free.
    pub(in crate::limiter) fn would_give_slots_to(&self, claim: &Claim) -> bool {
        self.waiters.phase == Phase::Open
            && !self.is_paused
            && claim.cost <= self.highest_cost()
            && !self
                .key_limit
                .as_ref()
                .is_some_and(|it| it.holds_back_newcomer(&self.waiters, claim))
    }

    /// Serves those who wait, and then the newcomer if a slot is left or it has a higher priority.
    fn take_unless_outranked(&mut self, step: &mut Step, entry: &mut Entry<SlotData>) -> bool {
        let front = self.dispatch(step);
        let own_front = self.routes.as_ref().and_then(|_| self.front(entry.line));
        let outranks = |id: &Id| entry.claim.priority > self.waiters[*id].claim.priority;
        if !front.iter().chain(&own_front).all(outranks) {
            return false;
        }
        let taken = self.take(step.now, Candidate::of(entry), self.waiters.len_of(entry.line));
        taken.map(|call| entry.data.call = call).is_some()
    }

    #[cold]
    fn arrive_in_a_dry_run(
        &mut self,
        step: &mut Step,
        claim: &Claim,
        terms: Terms<'_>,
    ) -> Decision {
        if terms.intent.counting() != Counting::Arrival {
            return Decision::Grant(Grant::Room { is_expected: false });
        }
        // No limit is in force, so a cost must not be able to overflow the count of slots.
        let held = claim.cost(claim.cost.min(self.highest_cost()).min(u32::MAX as usize));
        if !self.slots.take(held.cost) {
            return Decision::Refuse(Reason::Full);
        }
        self.taken += 1;
        self.waiters.hold(LineId::FIRST, held.key, held.cost);
        let (now, number, key_limit) = (step.now, self.slots.takes(), self.key_limit_of(claim));
        let max_wait =
            if terms.intent == Intent::SlotNow { Some(Duration::ZERO) } else { terms.max_wait };
        self.in_dry_run(step, |it, trial| {
            it.arrive(now, (number, claim), (key_limit, max_wait), trial)
        });
        let holding = Holding::of(&held, LineId::FIRST, now);
        let share = Share {
            holding,
            call: None,
            ending_if_dropped: Ending::Ignored,
            in_dry_run: Some(number),
        };
        Decision::Grant(Grant::Slots(Some(share), claim.site))
    }

    /// The refusals that do not depend on who is waiting.
    fn turns_away(&mut self, now: Instant, claim: &Claim, intent: Intent) -> Option<Reason> {
        match self.waiters.phase {
            Phase::Open => {}
            Phase::Draining if intent == Intent::SlotAfterRoom => {}
            Phase::Draining | Phase::Closed => return Some(Reason::Closed),
        }
        if claim.cost > self.highest_cost() {
            return Some(Reason::Cost);
        }
        if self.waiters.is_hopeless(now, claim) {
            return Some(Reason::Deadline);
        }
        match self.key_limit_of(claim) {
            0 => return Some(Reason::KeyLimit),
            slots if claim.cost > slots => return Some(Reason::Cost),
            _ => {}
        }
        // The lender hears of the demand now, since no later look would see one that is refused.
        let lease = self.lease.as_mut()?;
        let demand = Load::of(&self.slots, &self.waiters).demand.saturating_add(claim.cost);
        lease.note_demand(demand);
        if intent == Intent::SlotNow && demand > self.slots.limit() {
            lease.note_miss(now, demand, claim.cost);
        }
        lease.rules_out(claim.cost).then_some(Reason::NoLease)
    }

    fn join(
        &mut self,
        step: &mut Step,
        mut entry: Entry<SlotData>,
        max_wait: Option<Duration>,
    ) -> Decision {
        if !self.make_place(step, Newcomer { claim: &entry.claim, line: entry.line }) {
            let is_for_its_key = entry.line == KEY_LINE;
            return Decision::Refuse(if is_for_its_key { Reason::KeyLimit } else { Reason::Full });
        }
        entry.expiry = service_wait::expiry(step.now, max_wait, entry.claim.deadline);
        Decision::Queue(self.waiters.push(entry), step.now)
    }
}
