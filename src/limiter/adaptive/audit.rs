//! Checks that a route really shares a bottleneck with the others under its limit.
//!
//! For a few latencies the route is given a larger part of the same limit. On one dependency that
//! changes nothing, and so costs nothing. If its calls slow down, it has a bottleneck of its own.

use super::{
    latencies::{Latencies, Test},
    route::{Ended, RouteId},
};

/// Each half of an audit lasts this many of the route's calls and this many latencies, and at most
/// this many latencies.
const CALLS: usize = 48;
const LATENCIES: (f64, f64) = (3.0, 16.0);
/// The evidence that its calls have slowed down.
const SLOWED: f64 = 7.0;
/// A favoured route holds this many times the slots of each other one.
pub(super) const FAVOUR: usize = 6;

#[derive(Debug)]
pub(super) struct Audit {
    pub(super) route: RouteId,
    /// The number of the first call of this half, and when it began.
    first: u64,
    began: f64,
    calls: Latencies,
    /// The calls of the first half, once the route is being favoured.
    before: Option<Latencies>,
    evidence: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Unknown,
    Shares,
    Apart,
}

impl Audit {
    pub(super) fn new(now: f64, route: RouteId, first: u64) -> Self {
        Self { route, first, began: now, calls: Latencies::default(), before: None, evidence: 0.0 }
    }

    pub(super) fn favours(&self, route: RouteId) -> bool {
        self.route == route && self.is_favouring()
    }

    pub(super) fn is_favouring(&self) -> bool {
        self.before.is_some()
    }

    /// `seconds` is the bottleneck's latency, and `next` the number of the next call.
    pub(super) fn record(
        &mut self,
        now: f64,
        ended: Ended<'_>,
        seconds: f64,
        next: u64,
    ) -> Standing {
        let latencies = (now - self.began) / seconds;
        if ended.call.route == self.route && ended.call.start.number >= self.first {
            self.calls.add(ended.sample, ended.call.start.slots);
            if let Some(before) =
                self.before.as_ref().filter(|_| self.calls.count().is_multiple_of(8))
            {
                self.evidence = self
                    .calls
                    .slowdown_from(before, Test::Suspected(seconds / 8.0), f64::MAX)
                    .evidence;
            }
        }
        if self.evidence >= SLOWED {
            return Standing::Apart;
        }
        let is_open = self.calls.count() < CALLS || self.evidence >= SLOWED / 4.0;
        if latencies < LATENCIES.0 || is_open && latencies < LATENCIES.1 {
            return Standing::Unknown;
        }
        (self.first, self.began) = (next, now);
        match self.before.replace(std::mem::take(&mut self.calls)) {
            None => Standing::Unknown,
            Some(_) => Standing::Shares,
        }
    }
}
