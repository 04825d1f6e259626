//! The rules that every queue has: its order, deadlines, and how a wait begins and ends.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
};

use tokio::time::Instant;

use super::{
    backlog::{Sample, Throughput},
    forecast::{HoldTimes, QueueSpeed},
    lines::{Counting, Entry, Lines, Standing},
    policy::{Order, Queue},
    step::{Step, WaitEnd},
    tenants::{LineId, TenantId},
};
use crate::{
    core::{
        claim::{Claim, Key},
        list::{End, Id},
        service_wait::expiry,
    },
    error::Reason,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// Newcomers are refused, and those in the queue still get their turn.
    Draining,
    Closed,
}

/// A queue of waiters under one [`Queue`] policy. `T` is whatever a tool needs to know of each.
#[derive(Debug)]
pub(crate) struct WaitList<T> {
    pub(crate) policy: Queue,
    pub(crate) phase: Phase,
    /// How many calls can end at the same moment, which is the limit if there is one.
    pub(crate) largest_wave: usize,
    lines: Lines<T>,
    /// The waiters that have an [`Entry::expiry`], soonest first.
    pub(super) expiries: BTreeSet<(Instant, u64, usize)>,
    /// How many are [`Counting::Nothing`].
    uncounted: usize,
    held_by_keys: usize,
    hold_times: HoldTimes,
    speed: QueueSpeed,
}

/// What running work that has a key or a deadline must tell the queue when it ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    tenant: TenantId,
    pub(crate) cost: usize,
    /// When it was admitted, and its deadline.
    term: Option<(Instant, Instant)>,
}

impl Holding {
    #[inline]
    pub(crate) fn of(claim: &Claim, line: LineId, admitted: Instant) -> Self {
        let tenant = TenantId { line, key: claim.key };
        Self { tenant, cost: claim.cost, term: claim.deadline.map(|at| (admitted, at)) }
    }

    #[cfg(feature = "http")]
    pub(crate) fn without_deadline(self) -> Self {
        Self { term: None, ..self }
    }

    /// A part of its cost, to be released before the rest.
    pub(crate) fn split_off(&mut self, cost: usize) -> Self {
        self.cost -= cost;
        Self { cost, term: None, ..*self }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.term.map(|(_, deadline)| deadline)
    }

    pub(crate) fn key(&self) -> Option<Key> {
        self.tenant.key
    }

    pub(crate) fn line(&self) -> LineId {
        self.tenant.line
    }
}

impl<T> WaitList<T> {
    pub(crate) fn new(policy: Queue) -> Self {
        Self {
            policy,
            phase: Phase::Open,
            largest_wave: usize::MAX,
            lines: Lines::new(),
            expiries: BTreeSet::new(),
            uncounted: 0,
            held_by_keys: 0,
            hold_times: HoldTimes::default(),
            speed: QueueSpeed::default(),
        }
    }

    /// Those who wait stay, even if there are now fewer places.
    pub(crate) fn set_policy(&mut self, policy: Queue) {
        if self.policy.order == Order::Adaptive && policy.order != Order::Adaptive {
            self.lines.forget_backlogs();
        }
        self.policy = policy;
        if policy.order == Order::Adaptive {
            for line in self.lines.busy_lines_now() {
                self.lines.line_mut(line).backlog.get_or_insert_default();
            }
        }
    }

    /// The depth that users see.
    pub(crate) fn queued(&self) -> usize {
        self.len() - self.uncounted
    }

    /// Adds a waiter. The caller has seen to it that there is a place.
    pub(crate) fn push(&mut self, entry: Entry<T>) -> Id {
        if self.len() == 0 {
            self.speed.resume(entry.since);
        }
        self.uncounted += usize::from(entry.counting == Counting::Nothing);
        self.note_joining(entry.line);
        let id = self.lines.insert(entry);
        if let Some((at, _)) = self[id].expiry {
            self.expiries.insert((at, self.lines[id].number, id.key()));
        }
        id
    }

    /// Moves a waiter whose turn has come in one line on to another.
    pub(crate) fn transfer(&mut self, id: Id, line: LineId) {
        self.note_joining(line);
        self.lines.transfer(id, line);
        // Only a line's oldest is checked against the longest wait, and this one may stand behind younger ones.
        let Entry { by_age, number, since, expiry: own, .. } = self[id];
        if by_age.older.is_some_and(|other| self[other].number > number)
            && let Some(sooner @ (at, _)) = expiry(since, self.policy.max_wait, None)
            && own.is_none_or(|(own, _)| at < own)
        {
            own.inspect(|&(own, _)| _ = self.expiries.remove(&(own, number, id.key())));
            self.expiries.insert((at, number, id.key()));
            self[id].expiry = Some(sooner);
        }
    }

    fn note_joining(&mut self, line: LineId) {
        let backlog = &mut self.lines.line_mut(line).backlog;
        if self.policy.order == Order::Adaptive {
            backlog.get_or_insert_default();
        }
        backlog.iter_mut().for_each(|backlog| backlog.join());
    }

    /// Ends a wait. The entry stays until its owner collects the answer.
    pub(crate) fn answer(&mut self, step: &mut Step, id: Id, answer: Result<(), Reason>) {
        let Entry { line, since, counting, expiry, number, .. } = self[id];
        if let Err(why @ (Reason::Cancelled | Reason::Timeout | Reason::Deadline)) = answer
            && self.oldest_in(line) == Some(id)
            && let Some(backlog) = &mut self.line_mut(line).backlog
        {
            let waited = (step.now - since).as_secs_f64();
            backlog.lose_oldest(step.now, waited, why == Reason::Cancelled);
        }
        if let Some((at, _)) = expiry {
            self.expiries.remove(&(at, number, id.key()));
        }
        self.lines.leave(id, answer.is_ok());
        self.speed.depart(step.now, self.lines.len(), self.largest_wave);
        match (counting, answer) {
            (Counting::Arrival, _) | (Counting::Caller, Err(Reason::Cancelled)) => {
                step.ended.push((WaitEnd::Counted(answer), since));
            }
            (Counting::Caller, _) => step.ended.push((WaitEnd::Uncounted, since)),
            (Counting::Nothing, _) => self.uncounted -= 1,
        }
        let entry = &mut self[id];
        (entry.standing, entry.since) = (Standing::Answered(answer), step.now);
        step.wake_later(entry.waker.take());
    }

    /// The end of a line that is served.
    pub(crate) fn next_end(&self, line: LineId) -> End {
        match self.line(line).and_then(|line| line.backlog.as_ref()) {
            Some(backlog) if backlog.is_standing() => End::Newest,
            None if self.policy.order == Order::Lifo => End::Newest,
            _ => End::Oldest,
        }
    }

    /// Who is next in a line. `in_flight` is asked for only if several tenants wait.
    #[inline]
    pub(crate) fn front(&self, line: LineId, in_flight: impl FnOnce() -> usize) -> Option<Id> {
        let end = self.next_end(line);
        let next =
            self.tenants.to_serve(line, end, || self.held_without_key(in_flight()))?.end(end)?;
        let priority = |id| self[id].claim.priority;
        let saved = self.line(line)?.saving_for;
        Some(saved.filter(|&saved| priority(saved) >= priority(next)).unwrap_or(next))
    }

    /// Who is next of those in a line who have this key.
    pub(crate) fn front_of_key(&self, line: LineId, key: Option<Key>) -> Option<Id> {
        self.tenants.get(TenantId { line, key })?.first_row()?.end(self.next_end(line))
    }

    /// The cost of those of its key who would be served before a newcomer. It can understate.
    #[cfg(feature = "rate")]
    pub(crate) fn cost_ahead_of(&self, claim: &Claim, line: LineId) -> u128 {
        let Some(tenant) = self.tenants.get(TenantId { line, key: claim.key }) else { return 0 };
        let lowest = claim.priority.checked_add((self.policy.order != Order::Fifo).into());
        match lowest.map_or(0, |lowest| tenant.in_line_from(lowest)) {
            ahead if ahead > 0 && ahead == tenant.in_line => tenant.wanted,
            ahead => ahead as u128,
        }
    }

    /// The cost of all in a line who have this key.
    #[cfg(feature = "rate")]
    pub(crate) fn cost_of_key(&self, line: LineId, key: Option<Key>) -> u128 {
        self.tenants.get(TenantId { line, key }).map_or(0, |tenant| tenant.wanted)
    }

    /// The slots that a key holds, and those that it waits for in any line but `except`.
    pub(crate) fn usage_of(&self, key: Key, except: LineId) -> (usize, u128) {
        self.tenants.usage_of(key, except)
    }

    pub(super) fn held_without_key(&self, in_flight: usize) -> usize {
        in_flight.saturating_sub(self.held_by_keys)
    }

    /// Work has been admitted. Its tenant's share counts against it until [`Self::release`].
    pub(crate) fn hold(&mut self, line: LineId, key: Option<Key>, cost: usize) {
        if key.is_some() {
            self.held_by_keys += cost;
            self.lines.tenants.update(TenantId { line, key }, |tenant| tenant.held += cost);
        }
    }

    pub(crate) fn release(&mut self, now: Instant, Holding { tenant, cost, term }: Holding) {
        if let Some((since, deadline)) = term {
            self.hold_times.record(now, since, deadline);
        }
        if tenant.key.is_some() {
            self.held_by_keys -= cost;
            self.lines.tenants.update(tenant, |tenant| tenant.held -= cost);
        }
    }

    /// Whether a newcomer's deadline has passed, or recent work shows that it cannot be met.
    pub(crate) fn is_hopeless(&mut self, now: Instant, claim: &Claim) -> bool {
        claim.deadline.is_some_and(|at| at <= now || self.hold_times.rules_out(now, at - now))
    }

    /// Whether those ahead of a newcomer would use up its time.
    pub(crate) fn cannot_get_through(&self, now: Instant, claim: &Claim, line: LineId) -> bool {
        let Some(deadline) = claim.deadline else { return false };
        let ahead = if self.next_end(line) == End::Oldest { self.ahead_of(claim, line) } else { 0 };
        let (wait, budget) = (self.speed.time_for(now, ahead), deadline - now);
        ahead > 0 && wait.saturating_add(self.hold_times.least(now, budget)) > budget
    }

    /// Whether a waiter has too little time left to be worth admitting.
    pub(crate) fn is_too_late(&self, now: Instant, id: Id) -> bool {
        let entry = &self[id];
        entry.claim.deadline.is_some_and(|at| {
            at <= now || at - now < self.hold_times.needed(now, at - entry.since, self.len() - 1)
        })
    }

    /// Shows a line's backlog, if it has one, how its work is going.
    pub(crate) fn observe(&mut self, now: Instant, line: LineId, work: Throughput) {
        let Some(oldest) = self.oldest_in(line) else { return };
        let (queued, since) = (self.len_of(line), self[oldest].since);
        let line = self.line_mut(line);
        let is_saving = line.saving_for.is_some();
        if let Some(backlog) = &mut line.backlog {
            backlog.observe(Sample { now, queued, is_saving, work }, since);
        }
    }
}

impl<T> Deref for WaitList<T> {
    type Target = Lines<T>;

    fn deref(&self) -> &Lines<T> {
        &self.lines
    }
}

impl<T> DerefMut for WaitList<T> {
    fn deref_mut(&mut self) -> &mut Lines<T> {
        &mut self.lines
    }
}
