//! Finding a newcomer a place in the queue.

use tokio::time::Instant;

use super::state::SlotScheduler;
use crate::{
    core::{
        dispatcher::Scheduler,
        list::End,
        queue::{
            LineId, Step,
            eviction::{self, Newcomer},
        },
    },
    error::Reason,
    limiter::{
        cpu_line::CPU_LINE,
        key_line::{self, KEY_LINE},
    },
};

impl SlotScheduler {
    /// Whether there is a place, once those who wait for their key have given up theirs.
    pub(super) fn has_a_place(&self, line: LineId) -> bool {
        let waiting = self.waiters.len() - self.waiters.len_of(KEY_LINE);
        let capacity = self.waiters.policy.capacity;
        if line != CPU_LINE {
            return waiting - self.waiters.len_of(CPU_LINE) < capacity;
        }
        // Those who would have had a free slot may wait for the CPU too, so that a burst which the
        // limit has room for is not refused.
        waiting < capacity.saturating_add(self.slots.limit().saturating_sub(self.slots.in_flight()))
    }

    /// Evicts someone if that is what it takes, and the policy allows it. False if there is no place.
    pub(super) fn make_place(&mut self, step: &mut Step, newcomer: Newcomer<'_>) -> bool {
        let queued = self.waiters.len() - self.waiters.len_of(CPU_LINE);
        let is_full = queued >= self.waiters.policy.capacity;
        if is_full && newcomer.line != CPU_LINE && self.key_limit.is_some() {
            let has_place = self.take_a_place_from_a_key(step, newcomer);
            if has_place || newcomer.line == KEY_LINE {
                return has_place;
            }
        }
        if self.has_a_place(newcomer.line) {
            return true;
        }
        let waiters = &self.waiters;
        // A newcomer to the line for the CPU competes with that line, if anyone is in it.
        let has_cpu_rivals = newcomer.line == CPU_LINE && waiters.len_of(CPU_LINE) > 0;
        let longest = self.longest_line().filter(|_| !has_cpu_rivals);
        let in_flight = self.slots.in_flight();
        let mut victim =
            eviction::victim(waiters, newcomer, longest.unwrap_or(CPU_LINE), in_flight);
        // One who waits for the CPU has no place in the queue to give.
        if newcomer.line != CPU_LINE && victim.is_some_and(|id| waiters[id].line >= CPU_LINE) {
            let evicts_equals = waiters.policy.overflow == End::Oldest;
            let bar = i16::from(newcomer.claim.priority) + i16::from(evicts_equals);
            let oldest = longest.and_then(|line| waiters.oldest_in(line));
            victim = oldest.filter(|&id| i16::from(waiters[id].claim.priority) < bar);
        }
        victim.inspect(|&victim| self.drop_waiter(step, victim, Reason::Evicted)).is_some()
    }

    /// Refuses one who waits for its key, if the newcomer has the better right to its place.
    pub(super) fn take_a_place_from_a_key(
        &mut self,
        step: &mut Step,
        newcomer: Newcomer<'_>,
    ) -> bool {
        let victim = key_line::victim(&self.waiters, newcomer, self.slots.in_flight());
        victim.inspect(|&victim| self.drop_waiter(step, victim, Reason::KeyLimit)).is_some()
    }

    /// Raises a healthy route's limit for whoever a newcomer would otherwise cost its place.
    pub(super) fn stretch_rather_than_refuse(
        &mut self,
        now: Instant,
        cost: usize,
        line: LineId,
        may_wait: bool,
    ) {
        let Some(routes) = self.routes.as_mut().filter(|_| !self.is_paused) else { return };
        let is_full = self.waiters.len_of(line) > 0 || !routes.has_room(line, cost);
        routes.review(now, line, is_full);
        let can_wait = may_wait && self.waiters.policy.capacity > 0;
        if !is_full || can_wait && self.has_a_place(line) {
            return;
        }
        // A full queue that evicts does so from its longest line.
        let evicts = can_wait && self.waiters.policy.overflow == End::Oldest;
        self.stretch(now, self.longest_line().filter(|_| evicts).unwrap_or(line), cost);
    }
}
