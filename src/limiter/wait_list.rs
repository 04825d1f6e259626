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
use crate::Reason;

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
}

impl WaitList {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_age.len()
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<Id> {
        self.by_age.end(End::Oldest)
    }

    #[inline]
    pub(super) fn push(&mut self, claim: Claim, lane: Lane, since: Instant) -> Id {
        let (standing, links) = (Standing::Unpolled, Links::default());
        self.turns += 1;
        let (number, by_age, in_row) = (self.turns, links, links);
        let entry = Entry { claim, lane, since, standing, waker: None, number, by_age, in_row };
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

    /// Who should make room in a full queue for `claim`, if anyone. `overflow` is the end that
    /// loses among equals, where the newest is the newcomer itself.
    pub(super) fn victim(&self, claim: &Claim, lane: Lane, overflow: End) -> Option<Id> {
        let oldest = self.oldest()?;
        let Some((greediest, lowest)) = self.tenants.to_shed() else {
            let evicts = overflow == End::Oldest && self[oldest].claim.priority <= claim.priority;
            return evicts.then_some(oldest);
        };
        if lowest > claim.priority {
            return None;
        }
        let places = |id| self.tenants.get(id).map_or(0, |tenant| tenant.in_line);
        let loser_in = |id| self.tenants.get(id)?.row(lowest)?.end(overflow);
        let own = TenantId { lane, key: claim.key };
        let over_its_share = greediest.key != own.key && places(greediest) > places(own) + 1;
        if lowest < claim.priority || over_its_share {
            return loser_in(greediest);
        }
        if overflow == End::Newest {
            return None;
        }
        // The oldest of all may stand in another lane, or have been set aside.
        let eldest = &self[oldest].claim;
        if eldest.key == claim.key && eldest.priority == lowest {
            return Some(oldest);
        }
        loser_in(own).or_else(|| loser_in(greediest))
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
                tenant.turn = *turns;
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
