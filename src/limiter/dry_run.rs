//! A dry run: every call starts at once, and this works out which of them the limiter would have dropped.
//!
//! It plays the same calls through an imagined limiter. A call that would have waited there takes as
//! long as it really took, only later. That length is always known in time, since the imagined call
//! starts no sooner than the real one. It is handed `now`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    core::{
        claim::{Claim, Key},
        list::End,
        queue::{Order, Queue},
        service_wait::{Expiry, expiry, shorter},
    },
    error::Reason,
};

/// Tells the calls of one limiter apart, over all its dry runs.
pub(super) type CallNumber = u64;

/// The settings on trial, and who is told of each drop.
pub(super) struct DryStep<'a> {
    pub(super) limit: usize,
    pub(super) queue: Queue,
    pub(super) drop: &'a mut dyn FnMut(Reason),
}

#[derive(Debug, Default)]
pub(super) struct DryRun {
    calls: BTreeMap<CallNumber, Call>,
    held: usize,
    /// Those who wait for a slot, oldest first.
    line: VecDeque<CallNumber>,
    keys: BTreeMap<Key, KeyState>,
    waiting_for_keys: usize,
    /// The key that had the most waiting when one last joined.
    greediest: Option<Key>,
    /// When each imagined call ends, of those that have really ended.
    endings: BinaryHeap<Reverse<(Instant, CallNumber)>>,
}

#[derive(Debug)]
struct Call {
    /// Its key and that key's ceiling, if it has both.
    key: Option<(Key, usize)>,
    cost: usize,
    arrived: Instant,
    expiry: Option<Expiry>,
    /// In the imagined limiter.
    started: Option<Instant>,
    /// In the real one.
    lasted: Option<Duration>,
}

#[derive(Debug, Default)]
struct KeyState {
    /// What it holds, and what it waits for in the line.
    used: usize,
    waiting: VecDeque<CallNumber>,
}

impl DryRun {
    /// `max_wait` is in addition to the queue's own, and `Some(ZERO)` for a call that cannot wait.
    pub(super) fn arrive(
        &mut self,
        now: Instant,
        (number, claim): (CallNumber, &Claim),
        (key_limit, max_wait): (usize, Option<Duration>),
        trial: &mut DryStep<'_>,
    ) {
        self.advance(now, trial);
        let key = claim.key.filter(|_| key_limit < usize::MAX).map(|key| (key, key_limit));
        if claim.cost > key.map_or(trial.limit, |_| trial.limit.min(key_limit)) {
            return (trial.drop)(if key_limit == 0 { Reason::KeyLimit } else { Reason::Cost });
        }
        let is_key_full = key.and_then(|(key, _)| self.keys.get(&key)).is_some_and(|state| {
            !state.waiting.is_empty() || state.used.saturating_add(claim.cost) > key_limit
        });
        let expiry = expiry(now, shorter(max_wait, trial.queue.max_wait), claim.deadline);
        if is_key_full || !self.line.is_empty() || !self.has_room(claim.cost, trial) {
            let waiting = self.line.len() + if is_key_full { self.waiting_for_keys } else { 0 };
            let is_full = waiting >= trial.queue.capacity;
            if is_full && is_key_full && self.evict_for_key(claim.key) {
                (trial.drop)(Reason::KeyLimit);
            } else if is_full || max_wait == Some(Duration::ZERO) {
                let evicts =
                    trial.queue.overflow == End::Oldest && max_wait != Some(Duration::ZERO);
                match self.line.front().filter(|_| evicts && !is_key_full) {
                    Some(_) => self.drop_from_line(End::Oldest, Reason::Evicted, trial),
                    None if is_key_full => return (trial.drop)(Reason::KeyLimit),
                    None => return (trial.drop)(Reason::Full),
                }
            } else if trial.queue.capacity == usize::MAX && expiry.is_none() {
                // It would never be dropped, and a list of all such calls would have no bound.
                return;
            }
        }
        let call =
            Call { key, cost: claim.cost, arrived: now, expiry, started: None, lasted: None };
        self.calls.insert(number, call);
        if let Some((key, _)) = key {
            self.keys.entry(key).or_default().waiting.push_back(number);
            self.waiting_for_keys += 1;
            self.review_key(now, key, trial);
            if self.waiting_for(Some(key)) > self.waiting_for(self.greediest) {
                self.greediest = Some(key);
            }
        } else {
            self.line.push_back(number);
        }
        self.start_waiters(now, trial);
    }

    /// The real call has ended.
    pub(super) fn end(&mut self, now: Instant, number: CallNumber, trial: &mut DryStep<'_>) {
        if let Some(call) = self.calls.get_mut(&number) {
            let lasted = *call.lasted.insert(now - call.arrived);
            self.endings.extend(call.started.map(|started| Reverse((started + lasted, number))));
        }
        self.advance(now, trial);
    }

    fn waiting_for(&self, key: Option<Key>) -> usize {
        key.and_then(|key| self.keys.get(&key)).map_or(0, |state| state.waiting.len())
    }

    /// Keys that are at their ceilings share the places fairly. True if another has given one up.
    fn evict_for_key(&mut self, key: Option<Key>) -> bool {
        let has_more = self.waiting_for(self.greediest) > self.waiting_for(key) + 1;
        let victim = self
            .greediest
            .filter(|_| has_more)
            .and_then(|it| self.keys.get_mut(&it)?.waiting.pop_back());
        self.waiting_for_keys -= usize::from(victim.is_some());
        victim.and_then(|number| self.calls.remove(&number)).is_some()
    }

    fn has_room(&self, cost: usize, trial: &DryStep<'_>) -> bool {
        self.held.saturating_add(cost) <= trial.limit
    }

    fn advance(&mut self, now: Instant, trial: &mut DryStep<'_>) {
        while let Some(&Reverse((at, number))) = self.endings.peek().filter(|it| it.0.0 <= now) {
            self.endings.pop();
            self.held -= self.calls[&number].cost;
            self.forget(at, number, trial);
            self.start_waiters(at, trial);
        }
        self.start_waiters(now, trial);
    }

    fn start_waiters(&mut self, now: Instant, trial: &mut DryStep<'_>) {
        let end = if trial.queue.order == Order::Lifo { End::Newest } else { End::Oldest };
        loop {
            if let Some(reason) = self.overdue(now, self.line.front()) {
                self.drop_from_line(End::Oldest, reason, trial);
                continue;
            }
            let next = if end == End::Oldest { self.line.front() } else { self.line.back() };
            let Some(&number) = next else { return };
            let cost = self.calls[&number].cost;
            if cost > trial.limit {
                self.drop_from_line(end, Reason::Cost, trial);
                continue;
            }
            if !self.has_room(cost, trial) {
                return;
            }
            self.pop(end);
            self.held += cost;
            let call = self.calls.get_mut(&number).expect("it was in the line");
            call.started = Some(now);
            self.endings.extend(call.lasted.map(|lasted| Reverse((now + lasted, number))));
        }
    }

    fn overdue(&self, now: Instant, number: Option<&CallNumber>) -> Option<Reason> {
        let Call { expiry, arrived, .. } = self.calls[number?];
        expiry.filter(|&(at, _)| at <= now && arrived < now).map(|(_, reason)| reason)
    }

    fn pop(&mut self, end: End) -> CallNumber {
        let number = if end == End::Oldest { self.line.pop_front() } else { self.line.pop_back() };
        number.expect("the line is not empty")
    }

    fn drop_from_line(&mut self, end: End, reason: Reason, trial: &mut DryStep<'_>) {
        let number = self.pop(end);
        (trial.drop)(reason);
        self.forget(self.calls[&number].arrived, number, trial);
    }

    /// For one that held a slot, or was in the line for one.
    fn forget(&mut self, now: Instant, number: CallNumber, trial: &mut DryStep<'_>) {
        let call = self.calls.remove(&number).expect("it is forgotten once");
        if let Some((key, _)) = call.key {
            self.keys.entry(key).or_default().used -= call.cost;
            self.review_key(now, key, trial);
        }
    }

    /// Moves those who wait for a key into the line, as far as its ceiling allows.
    fn review_key(&mut self, now: Instant, key: Key, trial: &mut DryStep<'_>) {
        let mut state = self.keys.remove(&key).unwrap_or_default();
        while let Some(&number) = state.waiting.front() {
            let Call { key, cost, .. } = self.calls[&number];
            if self.overdue(now, Some(&number)).is_some() {
                (trial.drop)(Reason::KeyLimit);
                self.calls.remove(&number);
            } else if key.is_some_and(|(_, limit)| state.used.saturating_add(cost) <= limit) {
                state.used += cost;
                self.line.push_back(number);
            } else {
                break;
            }
            state.waiting.pop_front();
            self.waiting_for_keys -= 1;
        }
        if state.used > 0 {
            self.keys.insert(key, state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_forgotten_when_its_last_call_ends() {
        let (mut run, now) = (DryRun::default(), Instant::now());
        let mut trial =
            DryStep { limit: 4, queue: Queue::fifo(0), drop: &mut |why| panic!("{why:?}") };
        for number in 0..100 {
            run.arrive(now, (number, &Claim::new().key(number)), (1, None), &mut trial);
            run.end(now, number, &mut trial);
        }
        assert_eq!((run.keys.len(), run.calls.len()), (0, 0));
    }
}
