//! How the engine applies the [`CpuBudget`]: a call that finds it spent waits in a line of its own,
//! and asks for a slot when its turn has come there. Calls that compute little never join that line.

use super::{
    cpu::{CpuBudget, Occasion, Runtime},
    lane::Lane,
    list::Id,
    state::{State, Wants},
    step::Step,
    wait_list::Standing,
};
use crate::Reason;

impl State {
    /// Whether a newcomer has to wait for the CPU.
    pub(super) fn is_short_of_cpu(&mut self, step: &Step<'_>) -> bool {
        self.waiters.len_of(Lane::CPU) > 0 || self.is_out_of_credit(step)
    }

    /// Whether a waiter whose turn has come for a slot must let the runtime catch up first. Otherwise
    /// a limit that rises would start a whole queue of work at once.
    #[inline]
    pub(super) fn holds_for_cpu(&mut self, step: &Step<'_>, id: Id) -> bool {
        let is_held = self.waiters[id].claim.cpu > 0 && self.is_out_of_credit(step);
        self.is_holding_for_cpu |= is_held;
        is_held
    }

    /// Whether anyone waits for the budget to be refilled.
    #[inline]
    pub(super) fn awaits_cpu(&self) -> bool {
        self.cpu.is_some() && (self.is_holding_for_cpu || self.waiters.len_of(Lane::CPU) > 0)
    }

    fn is_out_of_credit(&mut self, step: &Step<'_>) -> bool {
        // A fleet sizes its queue by the slots that it has leased.
        #[cfg(feature = "redis")]
        if self.lease.is_some() {
            return false;
        }
        if self.has_credit() || self.awaits_cpu() {
            return !self.has_credit();
        }
        // Outside a runtime there is no timer to wait for.
        self.refill_cpu(step, Occasion::Arrival) && !self.has_credit()
    }

    fn has_credit(&self) -> bool {
        self.cpu.as_ref().is_some_and(|cpu| cpu.has_credit())
    }

    pub(super) fn refill_cpu_on_a_timer(&mut self, step: &Step<'_>) {
        if self.awaits_cpu() {
            self.refill_cpu(step, Occasion::Timer { all_have_started: self.uncollected == 0 });
            self.is_holding_for_cpu &= !self.has_credit() && self.waiters.len() > 0;
        }
    }

    /// False outside a runtime.
    fn refill_cpu(&mut self, step: &Step<'_>, occasion: Occasion) -> bool {
        let Some(runtime) = Runtime::current() else { return false };
        let cpu = self.cpu.get_or_insert_with(|| Box::new(CpuBudget::new(step.now, runtime)));
        cpu.refill(step.now, runtime, occasion);
        if let Some(adapting) = &mut self.adapting {
            adapting.limits.set_scheduling_delay(cpu.scheduling_delay());
        }
        true
    }

    /// Those who would have had a free slot may wait for the CPU too, so that a burst which the
    /// limit has room for is not refused.
    pub(super) fn has_a_place_for_cpu(&self, step: &Step<'_>) -> bool {
        let free = self.limit.saturating_sub(self.in_flight(step.slots));
        self.waiters.len() < self.queue.capacity.saturating_add(free)
    }

    /// Lets the next in line ask for a slot, if the budget allows. False if nobody moved.
    #[inline(never)]
    pub(super) fn pass_one_for_cpu(&mut self, step: &mut Step<'_>) -> bool {
        let Some(id) = self.front(step.slots, Lane::CPU).filter(|_| self.has_credit()) else {
            return false;
        };
        if self.waiters[id].standing == Standing::Unpolled {
            self.waiters.set_aside(id);
            return true;
        }
        self.cpu.iter_mut().for_each(|cpu| cpu.passed += 1);
        let claim = self.waiters[id].claim;
        self.spare_a_refusal(step, &claim, Wants::SLOT);
        let lane = claim.route.into();
        let can_run = self.route_has_room(lane, claim.cost) && step.slots.has_room_for(claim.cost);
        if can_run || self.make_place(step, &claim, lane) {
            self.note_joining(lane);
            self.waiters.advance(id, lane);
        } else {
            self.answer(step, id, Err(Reason::Full));
        }
        true
    }
}
