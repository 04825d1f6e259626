//! The waiters, by age and in the order that they will be served.

use std::{
    iter::successors,
    ops::{Index, IndexMut},
    task::Waker,
};

use slab::Slab;
use tokio::time::Instant;

use super::{
    claim::Claim,
    lane::Lane,
    list::{Id, Links, List, release_if_empty},
    policy::End,
    tenants::{TenantId, Tenants},
};
use crate::{Reason, observe::census::Scope};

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

    fn is_beside(&self, other: &Self) -> bool {
        self.standing != Standing::SetAside
            && self.tenant() == other.tenant()
            && self.claim.priority == other.claim.priority
    }
}

#[derive(Debug, Default)]
pub(super) struct WaitList {
    entries: Slab<Entry>,
    by_age: List,
    pub(super) tenants: Tenants,
    turns: u64,
    exchanges: usize,
}

/// What decides who leaves a full queue, besides who is in it.
#[derive(Clone, Copy)]
pub(super) struct Shedding {
    /// The end that loses among equals, where the newest is the newcomer itself.
    pub(super) overflow: End,
    /// Slots are being saved for it, which would be in vain if small ones could push it out.
    pub(super) spared: Option<Id>,
    /// The slots held with no key.
    pub(super) common_held: usize,
}

impl WaitList {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_age.len()
    }

    /// How many count as queued. One that waits to exchange its slot already counts as admitted.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.len() - self.exchanges
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<Id> {
        self.by_age.end(End::Oldest)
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
            number,
            by_age,
            in_row,
        };
        let id = Id::new(self.entries.insert(entry));
        let newest = self.by_age.end(End::Newest);
        self.by_age.insert_after(&mut self.entries, |entry| &mut entry.by_age, newest, id);
        self.join_line(id, claim.cost, |row, _| row.end(End::Newest));
        id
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
    }

    /// Puts one that was set aside back in line, by age. The search is cut short, so that its cost
    /// does not grow with the queue.
    pub(super) fn bring_back(&mut self, id: Id) {
        const LONGEST_SEARCH: usize = 64;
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
        let cost = self[id].claim.cost;
        self.exchanges -= usize::from(self[id].claim.is_exchange);
        if self[id].standing == Standing::SetAside {
            self.tenants.update(self[id].tenant(), |tenant| tenant.wanted -= cost as u128);
        } else {
            self.turns += 1;
            self.leave_line(id, cost, answer.ok().map(|()| self.turns));
        }
        self.by_age.remove(&mut self.entries, |entry| &mut entry.by_age, id);
        self[id].standing = Standing::Answered(answer);
    }

    /// Forgets a waiter that has been answered.
    #[inline]
    pub(super) fn remove(&mut self, id: Id) {
        self.entries.remove(id.key());
        release_if_empty(&mut self.entries);
    }

    /// Who should make room in a full queue for `claim`, if anyone.
    pub(super) fn victim(&self, claim: &Claim, lane: Lane, shedding: Shedding) -> Option<Id> {
        let Shedding { overflow, spared, common_held } = shedding;
        let oldest = self.oldest()?;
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
