//! A limiter written the plainest way: one list, searched from the start every time.
//!
//! It shares no code with the engine, and makes no forecasts.

use std::{cmp::Reverse, collections::BTreeMap};

use tower_bounded::Reason;

/// Times are whole milliseconds.
pub(crate) type Millis = u64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) capacity: usize,
    pub(crate) newest_first: bool,
    pub(crate) evicts: bool,
    pub(crate) max_wait: Option<Millis>,
}

/// What an arrival says about itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) can_wait: bool,
    pub(crate) priority: i8,
    pub(crate) key: Key,
    pub(crate) cost: usize,
    /// How long after its arrival its deadline is.
    pub(crate) budget: Option<Millis>,
}

type Key = Option<u8>;

/// When a tenant joined the line or was last served from it, and which of the two.
#[derive(Clone, Copy, Debug)]
struct Turn {
    number: i64,
    was_served: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Queued,
    Holding,
    Released,
    Dropped(Reason),
}

#[derive(Debug)]
struct Arrival {
    request: Request,
    at: Millis,
    fate: Fate,
}

#[derive(Debug)]
pub(crate) struct Reference {
    rules: Rules,
    pub(crate) limit: usize,
    per_key: Option<usize>,
    now: Millis,
    is_open: bool,
    /// Everyone who ever came. An arrival's id is its position.
    arrivals: Vec<Arrival>,
    turns: BTreeMap<Key, Turn>,
    /// The costly waiter that slots are saved for, if it still waits.
    saved: Option<usize>,
    /// A newcomer that cannot be given slots until its first poll.
    unpolled: Option<usize>,
    /// The same, once its turn has come and passed.
    aside: Option<usize>,
}

impl Reference {
    pub(crate) fn new(limit: usize, per_key: Option<usize>, rules: Rules) -> Self {
        let (arrivals, turns, saved, unpolled, aside) = Default::default();
        Self {
            rules,
            limit,
            per_key,
            now: 0,
            is_open: true,
            arrivals,
            turns,
            saved,
            unpolled,
            aside,
        }
    }

    pub(crate) fn fate(&self, id: usize) -> Fate {
        self.arrivals[id].fate
    }

    /// The ids with this fate, oldest first.
    pub(crate) fn with(&self, fate: Fate) -> Vec<usize> {
        (0..self.arrivals.len()).filter(|&id| self.fate(id) == fate).collect()
    }

    pub(crate) fn slots_of(&self, ids: impl IntoIterator<Item = usize>) -> usize {
        ids.into_iter().map(|id| self.request(id).cost).sum()
    }

    /// Those with a deadline that hold a slot, have held one or may yet.
    pub(crate) fn possible_samples(&self) -> usize {
        let may_run = |arrival: &&Arrival| !matches!(arrival.fate, Fate::Dropped(_));
        self.arrivals.iter().filter(may_run).filter_map(|arrival| arrival.request.budget).count()
    }

    /// Those whose deadline, this instant, has ended their wait.
    pub(crate) fn just_late(&self) -> Vec<usize> {
        let late = self.with(Fate::Dropped(Reason::Deadline)).into_iter();
        late.filter(|&id| self.deadline(id) == Some(self.now)).collect()
    }

    /// `looks_hopeless` is the engine's forecast, which counts only where one is allowed.
    pub(crate) fn arrive(&mut self, request: Request, looks_hopeless: bool) {
        let id = self.arrivals.len();
        let fate = self.decide(request, looks_hopeless);
        if fate == Fate::Queued {
            self.join(request.key);
        }
        self.arrivals.push(Arrival { request, at: self.now, fate });
        self.unpolled = Some(id);
        self.settle();
        if self.aside.is_some() {
            self.join(request.key);
        }
        (self.unpolled, self.aside) = (None, None);
        self.settle();
    }

    fn decide(&mut self, request: Request, looks_hopeless: bool) -> Fate {
        if let Some(reason) = self.turns_away(request) {
            return Fate::Dropped(reason);
        }
        let is_next = self.next().is_none_or(|id| request.priority > self.request(id).priority);
        if is_next && request.cost <= self.room() {
            return Fate::Holding;
        }
        if !request.can_wait {
            return Fate::Dropped(Reason::Full);
        }
        let is_ahead = |&id: &usize| self.request(id).priority >= request.priority;
        let has_to_follow = self.of(request.key, Fate::Queued).iter().any(is_ahead);
        if looks_hopeless && request.budget.is_some() && has_to_follow && !self.rules.newest_first {
            return Fate::Dropped(Reason::Deadline);
        }
        if self.with(Fate::Queued).len() >= self.rules.capacity {
            let Some(victim) = self.victim(request) else { return Fate::Dropped(Reason::Full) };
            self.arrivals[victim].fate = Fate::Dropped(Reason::Evicted);
        }
        Fate::Queued
    }

    /// Its work ends, or its caller leaves.
    pub(crate) fn leave(&mut self, id: usize) {
        self.arrivals[id].fate = match self.fate(id) {
            Fate::Queued => Fate::Dropped(Reason::Cancelled),
            Fate::Holding => Fate::Released,
            ended => ended,
        };
        self.settle();
    }

    pub(crate) fn tick(&mut self) {
        self.now += 1;
        self.settle();
    }

    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
        self.settle();
    }

    pub(crate) fn drain(&mut self) {
        self.is_open = false;
    }

    pub(crate) fn close(&mut self) {
        self.drain();
        for id in self.with(Fate::Queued) {
            self.arrivals[id].fate = Fate::Dropped(Reason::Closed);
        }
    }

    fn settle(&mut self) {
        for id in self.with(Fate::Queued) {
            if let Some((_, reason)) = self.expiry(id).filter(|&(at, _)| at <= self.now) {
                self.arrivals[id].fate = Fate::Dropped(reason);
            }
        }
        self.admit();
    }

    fn admit(&mut self) {
        while let Some(id) = self.next() {
            let Request { cost, key, .. } = self.request(id);
            if cost > self.limit {
                self.arrivals[id].fate = Fate::Dropped(Reason::Cost);
            } else if self.room() == 0 {
                return;
            } else if self.unpolled == Some(id) {
                self.aside = Some(id);
            } else if cost > self.room() {
                self.saved = Some(id);
                return;
            } else {
                self.arrivals[id].fate = Fate::Holding;
                self.note_turn(key, true);
            }
        }
    }

    fn request(&self, id: usize) -> Request {
        self.arrivals[id].request
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.slots_of(self.with(Fate::Holding)))
    }

    /// A tenant's ids with this fate, oldest first.
    fn of(&self, key: Key, fate: Fate) -> Vec<usize> {
        let is_its = |&id: &usize| self.request(id).key == key && Some(id) != self.aside;
        self.with(fate).into_iter().filter(is_its).collect()
    }

    fn held(&self, key: Key) -> usize {
        self.slots_of(self.of(key, Fate::Holding))
    }

    fn join(&mut self, key: Key) {
        if self.of(key, Fate::Queued).is_empty() {
            self.note_turn(key, false);
        }
    }

    fn note_turn(&mut self, key: Key, was_served: bool) {
        let number = self.turns.values().map(|turn| turn.number).max().unwrap_or(0) + 1;
        self.turns.insert(key, Turn { number, was_served });
    }

    /// A refusal that does not depend on whose turn it is.
    fn turns_away(&self, Request { key, cost, budget, .. }: Request) -> Option<Reason> {
        let per_key = key.and(self.per_key).unwrap_or(usize::MAX);
        let claimed = self.held(key) + self.slots_of(self.of(key, Fate::Queued));
        let rules = [
            (!self.is_open, Reason::Closed),
            (cost > self.limit, Reason::Cost),
            (budget == Some(0), Reason::Deadline),
            (cost > per_key, Reason::Cost),
            (claimed + cost > per_key, Reason::KeyLimit),
        ];
        rules.into_iter().find(|&(applies, _)| applies).map(|(_, reason)| reason)
    }

    /// Whose turn it is.
    fn next(&self) -> Option<usize> {
        let in_line = self.with(Fate::Queued).into_iter().filter(|&id| Some(id) != self.aside);
        in_line.min_by_key(|&id| {
            let Request { priority, key, .. } = self.request(id);
            let Turn { number, was_served } = self.turns[&key];
            let (turn, age) = if self.rules.newest_first {
                (if was_served { number } else { -number }, -(id as i64))
            } else {
                (number, id as i64)
            };
            (Reverse(priority), self.saved != Some(id), self.held(key), turn, age)
        })
    }

    /// Who leaves a full queue for `newcomer`, if anyone.
    fn victim(&self, newcomer: Request) -> Option<usize> {
        let share = |key| self.held(key) + self.of(key, Fate::Queued).len();
        let queued = self.with(Fate::Queued).into_iter().map(|id| self.request(id));
        let Request { key: greediest, priority: lowest, .. } = queued.min_by_key(|request| {
            (request.priority, Reverse(share(request.key)), self.turns[&request.key].number)
        })?;
        let loser_of = |key| {
            let mut row = self.of(key, Fate::Queued);
            row.retain(|&id| self.request(id).priority == lowest);
            if !self.rules.evicts {
                row.reverse();
            }
            let unsaved = row.iter().find(|&&id| Some(id) != self.saved);
            unsaved.or(row.first().filter(|_| lowest < newcomer.priority)).copied()
        };
        let lead = share(greediest).saturating_sub(share(newcomer.key));
        if lowest > newcomer.priority {
            None
        } else if lowest < newcomer.priority || lead > 1 {
            loser_of(greediest)
        } else if self.rules.evicts {
            loser_of(newcomer.key).or(loser_of(greediest).filter(|_| lead == 1))
        } else {
            None
        }
    }

    fn deadline(&self, id: usize) -> Option<Millis> {
        Some(self.arrivals[id].at + self.request(id).budget?)
    }

    /// When a waiter is given up on, and why.
    fn expiry(&self, id: usize) -> Option<(Millis, Reason)> {
        let timeout =
            self.rules.max_wait.map(|wait| (self.arrivals[id].at + wait, Reason::Timeout));
        let deadline = self.deadline(id).map(|at| (at, Reason::Deadline));
        timeout.into_iter().chain(deadline).min_by_key(|&(at, _)| at)
    }
}
