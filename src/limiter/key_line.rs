//! A ceiling for each key. A call that would take its key past it waits in a line of its own, where
//! it holds up no other key, and joins the line for a slot once its key has room.

use smallvec::SmallVec;

use super::cpu_line::CPU_LINE;
use crate::core::{
    claim::{Claim, Key},
    list::Id,
    queue::{
        LineId, WaitList,
        eviction::{self, Newcomer},
    },
};

pub(super) const KEY_LINE: LineId = LineId(CPU_LINE.0 + 1);

/// Beneath a queue that bounds every other wait, this many calls may wait for their keys.
pub(super) const PLACES_BENEATH_A_QUEUE: usize = 1024;

#[derive(Debug)]
pub(super) struct KeyLimit {
    /// For claims that carry none. `usize::MAX` if only claims give ceilings.
    pub(super) slots: usize,
    /// Keys that may have room again.
    to_review: SmallVec<[Key; 2]>,
}

impl KeyLimit {
    pub(super) fn new(slots: usize) -> Self {
        Self { slots, to_review: SmallVec::new() }
    }

    /// The ceiling of a claim's key.
    pub(super) fn of(&self, claim: &Claim) -> usize {
        claim.key.map_or(usize::MAX, |_| claim.own_key_limit().unwrap_or(self.slots))
    }

    /// Whether its key has room for it, counting those of the key who already wait for a slot.
    fn has_room<T>(&self, waiters: &WaitList<T>, key: Key, claim: &Claim) -> bool {
        let (held, wanted) = waiters.usage_of(key, KEY_LINE);
        let slots = self.of(claim);
        slots == usize::MAX || held as u128 + wanted + claim.cost as u128 <= slots as u128
    }

    pub(super) fn holds_back_newcomer<T>(&self, waiters: &WaitList<T>, claim: &Claim) -> bool {
        claim.key.is_some_and(|key| {
            !self.has_room(waiters, key, claim) || waiters.ahead_of(claim, KEY_LINE) > 0
        })
    }

    /// A waiter that was set aside did not count for its key meanwhile, so the key may be full.
    pub(super) fn holds_back_front<T>(&self, waiters: &WaitList<T>, claim: &Claim) -> bool {
        claim.key.is_some_and(|key| {
            claim.cost > self.of(claim).saturating_sub(waiters.usage_of(key, KEY_LINE).0)
        })
    }

    /// Work of this key has ended, or has left the line for a slot.
    pub(super) fn review_later<T>(&mut self, waiters: &WaitList<T>, key: Option<Key>) {
        self.to_review.extend(key.filter(|_| waiters.len_of(KEY_LINE) > 0));
    }

    /// A waiter whose key has room again.
    pub(super) fn next_with_room<T>(&mut self, waiters: &WaitList<T>) -> Option<Id> {
        while let Some(&key) = self.to_review.last() {
            let front = waiters.front_of_key(KEY_LINE, Some(key));
            // One that costs more than a lowered ceiling goes on too, to be refused.
            let goes_on =
                |claim: &Claim| claim.cost > self.of(claim) || self.has_room(waiters, key, claim);
            if let Some(id) = front.filter(|&id| goes_on(&waiters[id].claim)) {
                return Some(id);
            }
            self.to_review.pop();
        }
        None
    }
}

/// Who in this line should give up a place in a full queue. It has only the places that nobody else
/// wants, and its keys share those fairly.
pub(super) fn victim<T>(
    waiters: &WaitList<T>,
    newcomer: Newcomer<'_>,
    in_flight: usize,
) -> Option<Id> {
    let of_this_line = |newcomer| {
        let victim = eviction::victim(waiters, newcomer, KEY_LINE, in_flight);
        victim.filter(|&id| waiters[id].line == KEY_LINE)
    };
    if newcomer.line == KEY_LINE {
        return of_this_line(newcomer);
    }
    let strongest = Newcomer { claim: &Claim::new().priority(i8::MAX), line: newcomer.line };
    of_this_line(strongest).or_else(|| waiters.end_of(KEY_LINE, waiters.policy.overflow))
}
