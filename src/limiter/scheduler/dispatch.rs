//! Handing free slots to those who wait.

use std::cmp::Reverse;

use tokio::time::Instant;

use super::state::SlotScheduler;
use crate::{
    core::{
        claim::Claim,
        dispatcher::Scheduler,
        list::Id,
        queue::{Counting, Entry, LineId, Phase, Standing, Step, eviction::Newcomer, expiry},
    },
    error::Reason,
    limiter::{
        cpu_line::CPU_LINE,
        key_line::KEY_LINE,
        lease,
        terms::{Candidate, SlotData},
    },
};

impl SlotScheduler {
    /// Drops those who have waited too long, and gives free slots to the rest. Returns who is next
    /// for one.
    pub(in crate::limiter) fn dispatch(&mut self, step: &mut Step) -> Option<Id> {
        if self.aside.is_anyone_waiting() {
            self.serve_returning(step);
        }
        if self.waiters.len() == 0 {
            return None;
        }
        // Those who were waiting when a dry run began.
        while self.is_dry()
            && let Some(id) = self.waiters.oldest()
            && self.admit_whatever_its_line(step, id)
        {}
        while let Some((id, why)) = expiry::overdue(&self.waiters, step.now, |it| self.may_shed(it))
        {
            self.drop_waiter(step, id, why);
        }
        loop {
            while let Some(id) =
                self.key_limit.as_mut().and_then(|it| it.next_with_room(&self.waiters))
            {
                self.waiters.transfer(id, self.waiters[id].data.route);
            }
            if self.drop_one_for_want_of_a_lease(step) {
                continue;
            }
            let next = match self.routes {
                _ if self.is_paused => None,
                None => self.front(LineId::FIRST),
                Some(_) => self.next_of_any_route(step.now),
            };
            let has_moved = next.is_some_and(|id| self.move_along(step, id));
            if !(has_moved || self.cpu.has_credit() && self.pass_one_for_cpu(step)) {
                return next;
            }
        }
    }

    /// False if the next waiter may yet get its slots.
    #[inline]
    pub(super) fn drop_one_for_want_of_a_lease(&mut self, step: &mut Step) -> bool {
        let lease = self.lease.as_deref();
        let id = lease.and_then(|lease| lease::ruled_out(lease, &self.slots, &self.waiters));
        id.inspect(|&id| self.drop_waiter(step, id, Reason::NoLease)).is_some()
    }

    pub(in crate::limiter) fn serve_returning(&mut self, step: &mut Step) {
        let most = self.highest_cost();
        // A dry run applies no route's limit.
        let routes = self.routes.as_deref_mut().filter(|_| self.dry_run.is_none());
        self.taken += self.aside.serve(step, &mut self.slots, routes, most);
    }

    #[cold]
    fn admit_whatever_its_line(&mut self, step: &mut Step, id: Id) -> bool {
        let Entry { line, data: SlotData { route, .. }, standing, .. } = self.waiters[id];
        if standing == Standing::SetAside {
            self.waiters.note_poll(id);
        }
        if line != route {
            self.waiters.transfer(id, route);
        }
        self.admit(step, id)
    }

    /// Of the waiters whose routes have room, the one who should have the next slot.
    fn next_of_any_route(&mut self, now: Instant) -> Option<Id> {
        let mut best = None;
        for line in self.lines_for_slots() {
            let Some(id) = self.front(line) else { continue };
            let Claim { cost, priority, .. } = self.waiters[id].claim;
            let routes = self.routes.as_mut()?;
            if !routes.has_room(line, cost)
                && self.slots.has_room_for(1)
                && routes.trust_at(&self.waiters, line).is_some_and(|at| at <= now)
            {
                routes.admit_on_trust(now, &self.waiters, line, cost);
            }
            let share = routes.share(line);
            let has_room = self.route_has_room(line, cost);
            if has_room && !self.waits_for_cpu(now, id) {
                best = best.max(Some((priority, Reverse(share), id.key())));
            } else if cost > 1 && !has_room {
                self.waiters.line_mut(line).saving_for = Some(id);
            }
        }
        best.map(|(.., key)| Id::new(key))
    }

    /// Whether a slot is free for a waiter, but the runtime must catch up first.
    fn waits_for_cpu(&mut self, now: Instant, id: Id) -> bool {
        self.waiters[id].data.cpu_micros > 0
            && self.slots.has_room_for(1)
            && self.cpu.holds_back(now, &self.waiters)
    }

    /// Admits, drops or sets aside the front. False if it has to stay.
    fn move_along(&mut self, step: &mut Step, id: Id) -> bool {
        let Entry { ref claim, line, standing, .. } = self.waiters[id];
        let cost = claim.cost;
        if claim.is_one_slot() && self.slots.is_shut_and_full() {
            return false;
        } else if cost > self.highest_cost().min(self.key_limit_of(claim)) {
            self.drop_waiter(step, id, Reason::Cost);
        } else if self.waiters.is_too_late(step.now, id) {
            self.drop_waiter(step, id, Reason::Deadline);
        } else if self
            .key_limit
            .as_ref()
            .is_some_and(|it| it.holds_back_front(&self.waiters, claim))
        {
            self.waiters.transfer(id, KEY_LINE);
        } else if standing == Standing::Unpolled {
            self.slots.shut_gate();
            if !self.slots.has_room_for(1) {
                return false;
            }
            self.set_aside(id);
        } else if self.waits_for_cpu(step.now, id) {
            return false;
        } else if !self.admit(step, id) {
            if cost > 1 && self.slots.has_room_for(1) {
                self.waiters.line_mut(line).saving_for = Some(id);
            }
            return false;
        }
        true
    }

    /// Lets the next in the line for the CPU ask for a slot. False if there is nobody.
    fn pass_one_for_cpu(&mut self, step: &mut Step) -> bool {
        let Some(id) = self.front(CPU_LINE) else { return false };
        let Entry { claim, standing, data: SlotData { route: line, .. }, .. } = self.waiters[id];
        if standing == Standing::Unpolled {
            self.set_aside(id);
            return true;
        }
        self.cpu.note_passing();
        self.stretch_rather_than_refuse(step.now, claim.cost, line, true);
        let can_run = !self.is_paused
            && self.route_has_room(line, claim.cost)
            && self.slots.has_room_for(claim.cost);
        if can_run || self.make_place(step, Newcomer { claim: &claim, line }) {
            self.waiters.transfer(id, line);
        } else {
            self.drop_waiter(step, id, Reason::Full);
        }
        true
    }

    /// Gives a waiter what it waits for, if that is free.
    fn admit(&mut self, step: &mut Step, id: Id) -> bool {
        let candidate @ Candidate { line, key, cost, counting, .. } =
            Candidate::of(&self.waiters[id]);
        let Some(call) = self.take(step.now, candidate, self.waiters.len_of(line) - 1) else {
            return false;
        };
        let is_expected = counting != Counting::Arrival && self.waiters.phase == Phase::Draining;
        let data = &mut self.waiters[id].data;
        (data.call, data.is_expected) = (call, is_expected);
        self.expected += usize::from(is_expected);
        self.waiters.answer(step, id, Ok(()));
        if counting == Counting::Arrival {
            self.uncollected += cost;
        } else {
            // It was only told that there is room, so its key's share is free again.
            self.review_key(key);
        }
        true
    }
}
