//! Whose turn it is, and who has more than their share of the queue.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{claim::Key, lane::Lane, list::List};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TenantId {
    pub(super) lane: Lane,
    pub(super) key: Option<Key>,
}

#[derive(Debug, Default)]
pub(super) struct Tenant {
    /// A list for each priority that has someone in line, lowest first.
    rows: Vec<(i8, List)>,
    /// How many stand in `rows`.
    pub(super) in_line: usize,
    /// Slots that its waiters ask for, in line or not.
    pub(super) wanted: u128,
    /// Slots that it holds. Only a tenant with a key counts them.
    pub(super) held: usize,
    /// When it last had a turn, or joined the line. It breaks ties, in rotation.
    pub(super) turn: u64,
}

/// Least goes first: the highest priority, then the fewest slots held, then the longest ago.
type ServeRank = (Lane, Reverse<i8>, usize, u64, Option<Key>);
/// Least is shed first: the lowest priority, then the most places taken.
type ShedRank = (i8, Reverse<usize>, TenantId);

impl Tenant {
    pub(super) fn row(&self, priority: i8) -> Option<&List> {
        self.rows.iter().find(|row| row.0 == priority).map(|row| &row.1)
    }

    /// How many stand in line with this priority or a higher one.
    pub(super) fn in_line_from(&self, priority: i8) -> usize {
        self.rows.iter().filter(|row| row.0 >= priority).map(|row| row.1.len()).sum()
    }

    /// Changes the row of one priority, which exists only while someone stands in it.
    #[inline]
    pub(super) fn edit_row(&mut self, priority: i8, edit: impl FnOnce(&mut List)) {
        let at = self.rows.binary_search_by_key(&priority, |row| row.0).unwrap_or_else(|at| {
            self.rows.insert(at, (priority, List::default()));
            at
        });
        edit(&mut self.rows[at].1);
        if self.rows[at].1.len() == 0 {
            self.rows.remove(at);
        }
    }

    fn serve_rank(&self, id: TenantId, held: usize) -> Option<ServeRank> {
        Some((id.lane, Reverse(self.rows.last()?.0), held, self.turn, id.key))
    }

    fn shed_rank(&self, id: TenantId) -> Option<ShedRank> {
        Some((self.rows.first()?.0, Reverse(self.in_line), id))
    }

    fn ranks(&self, id: TenantId) -> Option<(ServeRank, ShedRank)> {
        self.serve_rank(id, self.held).zip(self.shed_rank(id))
    }
}

/// Every tenant that holds a slot or waits for one. An idle tenant does not exist.
#[derive(Debug, Default)]
pub(super) struct Tenants {
    /// Those with no key. They stay out of the trees, so a limiter with no keys never walks one.
    common: Tenant,
    /// The lane that `common` stands for. While nobody is in it, another lane may take it over.
    common_lane: Lane,
    others: BTreeMap<TenantId, Tenant>,
    serve: BTreeSet<ServeRank>,
    shed: BTreeSet<ShedRank>,
}

impl Tenants {
    #[inline]
    fn common_id(&self) -> TenantId {
        TenantId { lane: self.common_lane, key: None }
    }

    pub(super) fn get(&self, id: TenantId) -> Option<&Tenant> {
        if id == self.common_id() { Some(&self.common) } else { self.others.get(&id) }
    }

    #[inline(always)]
    pub(super) fn update(&mut self, id: TenantId, change: impl FnOnce(&mut Tenant)) {
        if id == self.common_id() {
            change(&mut self.common)
        } else {
            self.update_other(id, change)
        }
    }

    #[inline(never)]
    fn update_other(&mut self, id: TenantId, change: impl FnOnce(&mut Tenant)) {
        if id.key.is_none() && self.common.wanted == 0 && !self.others.contains_key(&id) {
            self.common_lane = id.lane;
            return change(&mut self.common);
        }
        let tenant = self.others.entry(id).or_default();
        if let Some((serve, shed)) = tenant.ranks(id) {
            self.serve.remove(&serve);
            self.shed.remove(&shed);
        }
        change(tenant);
        if let Some((serve, shed)) = tenant.ranks(id) {
            self.serve.insert(serve);
            self.shed.insert(shed);
        } else if tenant.held == 0 && tenant.wanted == 0 {
            self.others.remove(&id);
        }
    }

    /// The row to serve next in `lane`. `common_held` gives the slots held with no key.
    #[inline(always)]
    pub(super) fn to_serve(
        &self,
        lane: Lane,
        common_held: impl FnOnce() -> usize,
    ) -> Option<&List> {
        let common = self.common.rows.last().filter(|_| lane == self.common_lane).map(|row| &row.1);
        if self.serve.is_empty() {
            common
        } else {
            self.to_serve_of_many(lane, common, common_held)
        }
    }

    #[inline(never)]
    fn to_serve_of_many<'a>(
        &'a self,
        lane: Lane,
        common: Option<&'a List>,
        common_held: impl FnOnce() -> usize,
    ) -> Option<&'a List> {
        let from = (lane, Reverse(i8::MAX), 0, 0, None);
        let Some(&rank) = self.serve.range(from..).next().filter(|rank| rank.0 == lane) else {
            return common;
        };
        if common.is_some() && self.common.serve_rank(self.common_id(), common_held()) < Some(rank)
        {
            return common;
        }
        self.others[&TenantId { lane, key: rank.4 }].rows.last().map(|row| &row.1)
    }

    /// The tenant to shed from, and the lowest priority that it has in line.
    pub(super) fn to_shed(&self) -> Option<(TenantId, i8)> {
        let ranks = self.common.shed_rank(self.common_id()).into_iter();
        ranks.chain(self.shed.first().copied()).min().map(|(priority, _, id)| (id, priority))
    }
}
