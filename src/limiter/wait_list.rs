//! The waiters, by age and in the order that they will be served.

use std::{
    iter::successors,
    ops::{Index, IndexMut},
    task::Waker,
};

use slab::Slab;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{
    adaptive::CallId,
    backlog::Backlog,
    claim::Claim,
    lane::Lane,
    list::{Id, Links, List, release_if_empty},
    policy::End,
    tenants::{TenantId, Tenants},
};
use crate::{Reason, observe::census::Scope};

/// A search for a waiter's place by age stops here, so that its cost does not grow with the queue.
const LONGEST_SEARCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// In line, but its future has never been polled.
    Unpolled,
    /// Its turn came before its first poll. A slot given to it could idle for ever, so it keeps
    /// its place in the queue but is out of the line until it is polled.
    SetAside,
    InLine,
    /// In line, and woken to try its lane's resource.
    Called,
    /// In line, and has found its lane's resource not ready.
    Trying,
    /// Out of the queue, with an answer that it has yet to collect.
    Answered(Result<(), Reason>),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) claim: Claim,
    pub(super) lane: Lane,
    /// When it arrived, and then when it was answered.
    pub(super) since: Instant,
    pub(super) standing: Standing,
    pub(super) waker: Option<Waker>,
    pub(super) scope: Scope,
    /// Set when an adaptive limit admits it.
    pub(super) call: Option<CallId>,
    /// Its number in order of arrival, since `since` can tie.
    number: u64,
    by_age: Links,
    in_row: Links,
}

impl Entry {
    #[inline]
    pub(super) fn tenant(&self) -> TenantId {
        TenantId { lane: self.lane, key: self.claim.key }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !matches!(self.standing, Standing::Answered(_))
    }

    fn is_beside(&self, other: &Self) -> bool {
        self.standing != Standing::SetAside
            && self.tenant() == other.tenant()
            && self.claim.priority == other.claim.priority
    }
}

/// The waiters that one limit holds back. There is only the first, unless an adaptive limit has
/// several routes or the CPU is short.
#[derive(Debug, Default)]
pub(super) struct Line {
    by_age: List,
    /// Set if it adapts its order, and sheds the stale.
    pub(super) backlog: Option<Box<Backlog>>,
    /// A costly waiter whose turn has come. Slots are saved for it, or small ones would starve it.
    pub(super) saving_for: Option<Id>,
}

#[derive(Debug, Default)]
pub(super) struct WaitList {
    entries: Slab<Entry>,
    first_line: Line,
    other_lines: Vec<Line>,
    /// The other lines that have waiters.
    busy: SmallVec<[Lane; 4]>,
    len: usize,
    pub(super) tenants: Tenants,
    turns: u64,
    exchanges: usize,
}

/// What decides who leaves a full queue, besides who is in it.
#[derive(Clone, Copy)]
pub(super) struct Shedding {
    /// The end that loses among equals, where the newest is the newcomer itself.
    pub(super) overflow: End,
    /// The slots held with no key.
    pub(super) common_held: usize,
}

impl WaitList {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many count as queued. One that waits to exchange its slot already counts as admitted.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.len() - self.exchanges
    }

    #[inline]
    pub(super) fn line(&self, lane: Lane) -> Option<&Line> {
        match (lane.line().0 as usize).checked_sub(1) {
            None => Some(&self.first_line),
            Some(at) => self.other_lines.get(at),
        }
    }

    #[inline]
    pub(super) fn line_mut(&mut self, lane: Lane) -> &mut Line {
        Self::line_among(&mut self.first_line, &mut self.other_lines, lane)
    }

    #[inline]
    fn line_among<'a>(first: &'a mut Line, others: &'a mut Vec<Line>, lane: Lane) -> &'a mut Line {
        let Some(at) = (lane.line().0 as usize).checked_sub(1) else { return first };
        if others.len() <= at {
            others.resize_with(at + 1, Line::default);
        }
        &mut others[at]
    }

    /// A lane of each line that has waiters.
    #[inline]
    pub(super) fn busy_lanes(&self) -> SmallVec<[Lane; 4]> {
        let mut lanes = SmallVec::from_slice(&self.busy);
        if self.first_line.by_age.len() > 0 {
            lanes.push(Lane::SLOTS);
        }
        lanes
    }

    /// The longest line of those who have a place in the queue.
    pub(super) fn longest_lane(&self) -> Option<Lane> {
        let lanes = self.busy_lanes().into_iter().filter(|&lane| lane != Lane::CPU);
        lanes.max_by_key(|&lane| self.len_of(lane))
    }

    #[inline]
    pub(super) fn len_of(&self, lane: Lane) -> usize {
        self.line(lane).map_or(0, |line| line.by_age.len())
    }

    #[inline]
    pub(super) fn oldest_in(&self, lane: Lane) -> Option<Id> {
        self.line(lane)?.by_age.end(End::Oldest)
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<Id> {
        let others = self.busy.iter().filter_map(|&lane| self.oldest_in(lane));
        others.chain(self.oldest_in(Lane::SLOTS)).min_by_key(|&id| self[id].number)
    }

    pub(super) fn next_oldest(&self, id: Id) -> Option<Id> {
        self[id].by_age.newer
    }

    #[inline]
    pub(super) fn push(&mut self, claim: Claim, lane: Lane, since: Instant) -> Id {
        let (standing, links) = (Standing::Unpolled, Links::default());
        self.turns += 1;
        self.exchanges += usize::from(claim.is_exchange);
        let (number, by_age, in_row) = (self.turns, links, links);
        let entry = Entry {
            claim,
            lane,
            since,
            standing,
            waker: None,
            scope: Scope::current(),
            call: None,
            number,
            by_age,
            in_row,
        };
        let id = Id::new(self.entries.insert(entry));
        self.enter(id);
        id
    }

    /// Puts a waiter in its lane, by age.
    #[inline]
    fn enter(&mut self, id: Id) {
        let Entry { lane, number, standing, claim: Claim { cost, .. }, .. } = self[id];
        let line = Self::line_among(&mut self.first_line, &mut self.other_lines, lane);
        if line.by_age.len() == 0 && lane.line() != Lane::SLOTS {
            self.busy.push(lane);
        }
        let older =
            successors(line.by_age.end(End::Newest), |id| self.entries[id.key()].by_age.older)
                .zip(0..)
                .find(|&(other, passed)| {
                    passed == LONGEST_SEARCH || self.entries[other.key()].number < number
                })
                .map(|(other, _)| other);
        line.by_age.insert_after(&mut self.entries, |entry| &mut entry.by_age, older, id);
        self.len += 1;
        if standing == Standing::SetAside {
            self.tenants.update(self[id].tenant(), |tenant| tenant.wanted += cost as u128);
        } else {
            self.join_line(id, cost, |row, _| row.end(End::Newest));
        }
    }

    /// Takes a waiter out of its lane.
    #[inline]
    fn leave(&mut self, id: Id, is_served: bool) {
        let Entry { lane, standing, claim: Claim { cost, .. }, .. } = self[id];
        if standing == Standing::SetAside {
            self.tenants.update(self[id].tenant(), |tenant| tenant.wanted -= cost as u128);
        } else {
            self.turns += 1;
            self.leave_line(id, cost, is_served.then_some(self.turns));
        }
        let line = Self::line_among(&mut self.first_line, &mut self.other_lines, lane);
        line.by_age.remove(&mut self.entries, |entry| &mut entry.by_age, id);
        line.saving_for.take_if(|saved| *saved == id);
        self.len -= 1;
        if line.by_age.len() == 0 {
            line.backlog.iter_mut().for_each(|backlog| backlog.clear());
            self.busy.retain(|busy| *busy != lane);
        }
    }

    /// Moves a waiter whose turn has come in one lane on to another.
    pub(super) fn advance(&mut self, id: Id, lane: Lane) {
        self.leave(id, true);
        self[id].lane = lane;
        self.enter(id);
    }

    /// How many would certainly be served before a newcomer, if the oldest go first.
    pub(super) fn ahead_of(&self, claim: &Claim, lane: Lane) -> usize {
        let own = self.tenants.get(TenantId { lane, key: claim.key });
        own.map_or(0, |tenant| tenant.in_line_from(claim.priority))
    }

    /// Those who have been answered too, until they collect that.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub(super) fn set_aside(&mut self, id: Id) {
        self.leave_line(id, 0, None);
        self[id].standing = Standing::SetAside;
        self.line_mut(self[id].lane).saving_for.take_if(|saved| *saved == id);
    }

    /// Puts one that was set aside back in line, by age.
    pub(super) fn bring_back(&mut self, id: Id) {
        self.join_line(id, 0, |row, entries| {
            let entry = &entries[id.key()];
            let is_older = |other: &Id| entries[other.key()].number < entry.number;
            let neighbour =
                entry.by_age.older.filter(|older| entries[older.key()].is_beside(entry));
            neighbour.or(row.end(End::Newest).filter(is_older)).or_else(|| {
                let row = successors(row.end(End::Oldest), |id| entries[id.key()].in_row.newer);
                row.take(LONGEST_SEARCH).take_while(is_older).last()
            })
        });
    }

    /// Takes a waiter out of the queue. Its entry stays until it collects the answer.
    #[inline]
    pub(super) fn answer(&mut self, id: Id, answer: Result<(), Reason>) {
        self.exchanges -= usize::from(self[id].claim.is_exchange);
        self.leave(id, answer.is_ok());
        self[id].standing = Standing::Answered(answer);
    }

    /// Forgets a waiter that has been answered.
    #[inline]
    pub(super) fn remove(&mut self, id: Id) {
        self.entries.remove(id.key());
        release_if_empty(&mut self.entries);
    }

    /// Who should make room in a full queue for `claim`, if anyone. One that slots are being saved
    /// for is spared, since that would be in vain if small ones could push it out.
    pub(super) fn victim(&self, claim: &Claim, lane: Lane, shedding: Shedding) -> Option<Id> {
        let Shedding { overflow, common_held } = shedding;
        let longest = self.longest_lane().filter(|_| lane != Lane::CPU).unwrap_or(Lane::CPU);
        let (oldest, spared) = (self.oldest_in(longest)?, self.line(longest)?.saving_for);
        let eldest = &self[oldest].claim;
        let in_line = self.tenants.to_shed(common_held);
        // Those set aside stand in no row, and are found here or not at all.
        if self[oldest].standing == Standing::SetAside
            && in_line.is_none_or(|(_, lowest)| eldest.priority < lowest)
        {
            let evicts_equals = overflow == End::Oldest && eldest.priority == claim.priority;
            return (evicts_equals || eldest.priority < claim.priority).then_some(oldest);
        }
        let (greediest, lowest) = in_line.filter(|&(_, lowest)| lowest <= claim.priority)?;
        let loser_in = |tenant| {
            let loser = self.tenants.get(tenant)?.row(lowest)?.end(overflow)?;
            if Some(loser) != spared {
                return Some(loser);
            }
            let Links { older, newer } = self[loser].in_row;
            older.or(newer).or((lowest < claim.priority).then_some(loser))
        };
        let own = TenantId { lane, key: claim.key };
        let share = |tenant| self.tenants.share(tenant, common_held);
        let lead = (greediest.key != own.key).then(|| share(greediest).saturating_sub(share(own)));
        // The oldest of all may stand in another lane, or have been set aside.
        let may_go = overflow == End::Oldest && eldest.priority == lowest && Some(oldest) != spared;
        if lowest < claim.priority || lead > Some(1) {
            let goes = may_go && self[oldest].tenant() == greediest;
            return if goes { Some(oldest) } else { loser_in(greediest) };
        }
        if overflow == End::Newest {
            return None;
        }
        if may_go && eldest.key == claim.key {
            return Some(oldest);
        }
        loser_in(own).or_else(|| loser_in(greediest).filter(|_| lead != Some(0)))
    }

    #[inline]
    fn join_line(
        &mut self,
        id: Id,
        wanted: usize,
        after: impl FnOnce(&List, &Slab<Entry>) -> Option<Id>,
    ) {
        let Self { entries, tenants, turns, .. } = self;
        let (tenant, priority) = (entries[id.key()].tenant(), entries[id.key()].claim.priority);
        tenants.update(tenant, |tenant| {
            if tenant.in_line == 0 {
                *turns += 1;
                (tenant.turn, tenant.was_served) = (*turns, false);
            }
            tenant.in_line += 1;
            tenant.wanted += wanted as u128;
            tenant.edit_row(priority, |row| {
                let older = after(row, entries);
                row.insert_after(entries, |entry| &mut entry.in_row, older, id);
            });
        });
    }

    #[inline]
    fn leave_line(&mut self, id: Id, unwanted: usize, turn: Option<u64>) {
        let Self { entries, tenants, .. } = self;
        let (tenant, priority) = (entries[id.key()].tenant(), entries[id.key()].claim.priority);
        tenants.update(tenant, |tenant| {
            tenant.turn = turn.unwrap_or(tenant.turn);
            tenant.was_served |= turn.is_some();
            tenant.in_line -= 1;
            tenant.wanted -= unwanted as u128;
            tenant.edit_row(priority, |row| row.remove(entries, |entry| &mut entry.in_row, id));
        });
    }
}

impl Index<Id> for WaitList {
    type Output = Entry;

    #[inline]
    fn index(&self, id: Id) -> &Entry {
        &self.entries[id.key()]
    }
}

impl IndexMut<Id> for WaitList {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Entry {
        &mut self.entries[id.key()]
    }
}
