//! A limiter written the plainest way: one list, searched from the start every time.
//!
//! It shares no code with the engine. Each decision is a method of its own, so that a new
//! property of a [`Request`] changes one or two of them: `turns_away`, `slots_for`, `next`,
//! `victim` and `expiry`.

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
    now: Millis,
    is_open: bool,
    /// Everyone who ever came. An arrival's id is its position.
    arrivals: Vec<Arrival>,
}

impl Reference {
    pub(crate) fn new(limit: usize, rules: Rules) -> Self {
        Self { rules, limit, now: 0, is_open: true, arrivals: Vec::new() }
    }

    pub(crate) fn fate(&self, id: usize) -> Fate {
        self.arrivals[id].fate
    }

    /// The ids with this fate, oldest first.
    pub(crate) fn with(&self, fate: Fate) -> Vec<usize> {
        (0..self.arrivals.len()).filter(|&id| self.fate(id) == fate).collect()
    }

    pub(crate) fn slots_of(&self, ids: impl IntoIterator<Item = usize>) -> usize {
        ids.into_iter().map(|id| Self::slots_for(self.arrivals[id].request)).sum()
    }

    pub(crate) fn arrive(&mut self, request: Request) -> usize {
        let id = self.arrivals.len();
        let fate = self.turns_away(request).map_or(Fate::Queued, Fate::Dropped);
        self.arrivals.push(Arrival { request, at: self.now, fate });
        self.admit();
        if self.fate(id) == Fate::Queued {
            if !request.can_wait {
                self.arrivals[id].fate = Fate::Dropped(Reason::Full);
            } else if self.with(Fate::Queued).len() > self.rules.capacity {
                let victim = self.victim(id);
                let reason = if victim == id { Reason::Full } else { Reason::Evicted };
                self.arrivals[victim].fate = Fate::Dropped(reason);
            }
        }
        self.settle();
        id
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

    pub(crate) fn advance(&mut self, time: Millis) {
        for _ in 0..time {
            self.now += 1;
            self.settle();
        }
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
        while let Some(id) = self.next()
            && self.slots_of(self.with(Fate::Holding).into_iter().chain([id])) <= self.limit
        {
            self.arrivals[id].fate = Fate::Holding;
        }
    }

    /// A refusal that does not depend on who is waiting.
    fn turns_away(&self, _: Request) -> Option<Reason> {
        (!self.is_open).then_some(Reason::Closed)
    }

    fn slots_for(_: Request) -> usize {
        1
    }

    /// Whose turn it is.
    fn next(&self) -> Option<usize> {
        let queued = self.with(Fate::Queued);
        if self.rules.newest_first { queued.last() } else { queued.first() }.copied()
    }

    /// Who leaves a queue that `newcomer` has overfilled.
    fn victim(&self, newcomer: usize) -> usize {
        if self.rules.evicts { self.with(Fate::Queued)[0] } else { newcomer }
    }

    /// When a waiter is given up on, and why.
    fn expiry(&self, id: usize) -> Option<(Millis, Reason)> {
        Some((self.arrivals[id].at + self.rules.max_wait?, Reason::Timeout))
    }
}
