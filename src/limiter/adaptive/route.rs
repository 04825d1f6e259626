//! One kind of call, with a limit and a history of its own.

use std::iter::successors;

use super::{
    bottleneck::Bottleneck,
    history::{Finding, History, Start},
    latencies::{Latencies, Sample, Test},
    occupancy::Occupancy,
};
use crate::core::outcome::Ending;
use crate::core::{
    list::{End, Id, Links, List},
    paged_slab::PagedSlab,
};

/// With no success to compare it with, a call that ends this soon did not time out.
const NO_TIMEOUT: f64 = 0.05;
/// A caller who stays this long, and this many times the usual latency, was holding a long poll.
const NO_POLL: (f64, f64) = (10.0, 64.0);

/// This many successes show how long a route's calls can take.
pub(super) const KNOWN: usize = 16;

/// An index into the table of routes. It also names the line in which the route's calls wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RouteId(pub(in crate::limiter) u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    /// Its outcome has been counted, and it still holds its slots.
    Ended,
    /// It holds its slots, and is no load on a dependency: a stream, or a long poll.
    Resting,
}

/// How a bottleneck stood when a call started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) slots: f64,
    pub(super) slot_seconds: f64,
    pub(super) filled_the_limit: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) route: RouteId,
    pub(super) cost: usize,
    pub(super) stage: Stage,
    pub(super) started: f64,
    /// How long it was in the queue.
    pub(super) waited: f64,
    pub(super) start: Start,
    /// How many calls its route had started before it.
    pub(super) ordinal: u64,
    /// The slots at work on all routes when it started.
    pub(super) all_slots: usize,
    /// How its bottleneck stood when it started, if it had one.
    pub(super) load: Option<Load>,
    pub(super) links: Links,
}

/// How a call's end compares with what is usual on its route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Prompt,
    Late,
    /// It met overload at once.
    Refused,
    /// It took long, and then did not succeed.
    TimedOut,
    Unrelated,
}

/// A call that has just ended.
#[derive(Clone, Copy)]
pub(super) struct Ended<'a> {
    pub(super) call: &'a Call,
    pub(super) ending: Ending,
    pub(super) verdict: Verdict,
    pub(super) sample: Sample,
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) name: Box<str>,
    /// The route whose limit this one runs under: itself, unless they share a bottleneck.
    pub(super) leader: RouteId,
    /// 0 while another route leads it.
    pub(super) limit: usize,
    pub(super) bottleneck: Option<Box<Bottleneck>>,
    /// The slots at work for this route, and for all the routes that it leads.
    pub(super) working: usize,
    pub(super) led: usize,
    /// How many of its slots have ever stopped working, and how many are resting.
    pub(super) freed: u64,
    pub(super) resting: usize,
    /// Its running calls, by age.
    pub(super) running: List,
    /// The sum of the times at which those started.
    pub(super) starts: f64,
    /// How many calls it has ever started.
    pub(super) started: u64,
    /// When a success that was unlike the running calls last raised its limit.
    pub(super) last_crept: f64,
    pub(super) history: History,
    /// Its calls during a trial. They become its history if they turn out to be the new normal.
    pub(super) trial_history: Option<Box<History>>,
    /// Calls that have ended since its history was last examined, and the evidence found then.
    pub(super) unexamined: usize,
    pub(super) evidence: f64,
    /// When it was last examined for a slowdown that is not proven yet, and the evidence of that.
    pub(super) suspected: (f64, f64),
    /// The calls lost since the last success, and those of them that timed out.
    pub(super) losses: usize,
    pub(super) timeouts: usize,
    /// How long the last of those had run.
    pub(super) timeout: f64,
    /// The callers who have left since the last success, whoever was to blame.
    pub(super) departures: usize,
    pub(super) last_success: f64,
    /// The latency of its slowest recent success.
    longest_success: f64,
    pub(super) mean_success: f64,
    /// When one of its calls last found neither a slot nor a place to wait.
    pub(super) last_pressed: f64,
    pub(super) last_ending: f64,
    /// When a trial last found that its slowdown was over anyway.
    pub(super) last_resumed: f64,
    /// It refused its calls at the lowest limit too, and has not succeeded since.
    pub(super) fails_at_any_load: bool,
    /// When its last call started, and that call's number.
    pub(super) last_used: Option<f64>,
    pub(super) last_number: u64,
    /// Its slots at work when the last trial began, on whichever route.
    pub(super) working_at_trial: usize,
    /// After a needless trial, a slowdown that makes nobody wait is let pass below this many slots.
    pub(super) harmless: usize,
    /// How often it has been audited since it came under its leader.
    pub(super) audits: u8,
    /// When its limit last began to rise for calls that had waited too long, and where from.
    pub(super) doubling: (f64, usize),
    /// The share of its latest calls that timed out.
    pub(super) timeout_share: f64,
    /// The share of its last few successes that were late.
    pub(super) late_share: f64,
}

impl Route {
    pub(super) fn new(id: RouteId, name: &str) -> Self {
        Self {
            name: name.into(),
            leader: id,
            limit: 0,
            bottleneck: None,
            working: 0,
            led: 0,
            freed: 0,
            resting: 0,
            running: List::default(),
            starts: 0.0,
            started: 0,
            last_crept: f64::NEG_INFINITY,
            history: History::default(),
            trial_history: None,
            unexamined: 0,
            evidence: 0.0,
            suspected: (0.0, 0.0),
            losses: 0,
            timeouts: 0,
            timeout: 0.0,
            departures: 0,
            last_success: f64::NEG_INFINITY,
            longest_success: 0.0,
            mean_success: 0.0,
            last_pressed: f64::NEG_INFINITY,
            last_ending: 0.0,
            last_resumed: f64::NEG_INFINITY,
            last_number: 0,
            working_at_trial: 0,
            harmless: 0,
            audits: 0,
            doubling: (f64::NEG_INFINITY, 0),
            timeout_share: 0.0,
            late_share: 0.0,
            fails_at_any_load: false,
            last_used: None,
        }
    }

    /// Its running calls, the oldest first.
    pub(super) fn running<'a>(&self, calls: &'a PagedSlab<Call>) -> impl Iterator<Item = &'a Call> {
        successors(self.running.end(End::Oldest), |id: &Id| calls[id.key()].links.newer)
            .map(|id| &calls[id.key()])
    }

    /// Looks for a slowdown among the calls that started before number `until`.
    pub(super) fn examine(
        &self,
        calls: &PagedSlab<Call>,
        now: f64,
        until: u64,
        test: Test,
    ) -> Finding {
        let running = self.running(calls).take_while(|call| call.start.number < until);
        self.history.examine(running.map(|call| (call.start, now - call.started)), test)
    }

    /// Compares its running calls with `usual` ones. It leaves out those that were long by nature at
    /// the time `as_of`.
    pub(super) fn occupancy(
        &self,
        calls: &PagedSlab<Call>,
        now: f64,
        as_of: f64,
        usual: &Latencies,
    ) -> Occupancy {
        let since = as_of - self.history.longest();
        let running = self.running(calls).skip_while(|call| call.started < since);
        Occupancy::of(running, self.started, now, usual)
    }

    /// Whether it has turned a call away within about one latency. With no queue, that is the only
    /// sign of unmet demand.
    pub(super) fn is_pressed(&self, now: f64) -> bool {
        now - self.last_pressed <= self.mean_success
    }

    pub(super) fn clear_suspicion(&mut self) {
        (self.evidence, self.late_share, self.losses, self.timeouts) = (0.0, 0.0, 0, 0);
        self.departures = 0;
    }

    pub(super) fn note(&mut self, now: f64, took: f64, ending: Ending, verdict: Verdict) {
        self.last_ending = now;
        self.timeout_share +=
            (f64::from(verdict == Verdict::TimedOut) - self.timeout_share) / 128.0;
        match verdict {
            Verdict::Prompt | Verdict::Late => {
                (self.losses, self.timeouts, self.last_success) = (0, 0, now);
                (self.fails_at_any_load, self.departures) = (false, 0);
                self.late_share += (f64::from(verdict == Verdict::Late) - self.late_share) / 16.0;
                self.mean_success += (took - self.mean_success) / 32.0;
                self.longest_success = took.max(0.998 * self.longest_success);
            }
            Verdict::Refused => self.losses += 1,
            Verdict::TimedOut => {
                (self.losses, self.timeouts) = (self.losses + 1, self.timeouts + 1);
                self.timeout = took;
            }
            Verdict::Unrelated => {
                // An error in the usual time is an answer, so the slower ones around it were chance.
                let is_usual = |prompt: f64| (prompt / 4.0..prompt).contains(&took);
                if ending == Ending::Error && self.history.prompt().is_some_and(is_usual) {
                    self.timeouts = 0;
                }
            }
        }
    }

    pub(super) fn judge(&self, ending: Ending, (waited, took): (f64, f64), slack: f64) -> Verdict {
        let prompt = self.history.prompt();
        let is_late = prompt.is_some_and(|prompt| took > prompt + slack);
        let is_long = took > prompt.map_or(NO_TIMEOUT, |prompt| 2.0 * prompt);
        let is_poll = took > NO_POLL.0.max(NO_POLL.1 * prompt.unwrap_or(0.0));
        // A timeout caps the successes, so a failure that is one outlasts them all.
        let outlasted = is_long && took > self.longest_success;
        // Our queue used up a good part of its caller's time.
        let might_have_made_it =
            waited > took / 4.0 && prompt.is_none_or(|prompt| took < 4.0 * prompt);
        let is_known = self.history.successes() >= KNOWN;
        match ending {
            Ending::Success if is_late => Verdict::Late,
            Ending::Success => Verdict::Prompt,
            Ending::Cancelled if is_poll || might_have_made_it => Verdict::Unrelated,
            Ending::Cancelled if took > prompt.map_or(NO_TIMEOUT, |prompt| prompt / 2.0) => {
                Verdict::TimedOut
            }
            Ending::Overload if outlasted && took > NO_TIMEOUT => Verdict::TimedOut,
            Ending::Unavailable | Ending::Error
                if outlasted && is_known && !self.history.fails_slowly() =>
            {
                Verdict::TimedOut
            }
            // A route that only ever gives these is doing its job, however long they take.
            Ending::Unavailable if prompt.is_none() => Verdict::Prompt,
            Ending::Overload | Ending::Unavailable => Verdict::Refused,
            Ending::Cancelled | Ending::Error | Ending::Ignored => Verdict::Unrelated,
        }
    }
}
