//! One route's latencies at each load, and whether its latest calls were slower than usual.

use super::latencies::{Latencies, Sample, Slowdown, Test};

/// Recent calls become usual ones after this many calls and typical latencies, or after the second
/// pair if they look slow or others wait. The time lets the slower kinds of call show themselves.
const CLEAN_RECENT: (usize, f64) = (48, 2.0);
const LONGEST_RECENT: (usize, f64) = (512, 16.0);
const MOST_RECENT: usize = 16_384;
/// A slowdown is over once this many calls have ended, and two in three of them promptly.
const RECOVERED: usize = 16;
/// Each load keeps this many usual calls at most. No load outweighs the others, so a latency that
/// creeps up with the load is still compared with where it began.
const USUAL_CALLS: usize = 512;
/// A route is known to be sound after this many successes.
pub(super) const SOUND: usize = 256;
/// A call is prompt if it is within this ratio of this quantile of the usual ones.
const PROMPT: (f64, f64) = (1.1, 0.75);

/// Calls that take this many times longer than a prompt one, and this many seconds, are never taken
/// as evidence. A trial on their time scale would starve the route's other calls.
const LONG: (f64, f64) = (16.0, 1.0);

/// Where a call stands in a route's history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    /// Its number in the order of starting.
    pub(super) number: u64,
    /// The route's slots that were at work then, its own included.
    pub(super) slots: usize,
}

/// The split of a route's calls that shows the clearest slowdown.
#[derive(Debug, Default)]
pub(super) struct Finding {
    pub(super) slowdown: Slowdown,
    pub(super) lightest: Latencies,
    pub(super) usual: Latencies,
    pub(super) slow: Latencies,
}

/// Calls by load: one set for each doubling of the slots at work.
#[derive(Clone, Debug, Default)]
struct ByLoad(Vec<Latencies>);

impl ByLoad {
    fn at(&mut self, level: usize) -> &mut Latencies {
        if self.0.len() <= level {
            self.0.reserve_exact(level + 1 - self.0.len());
            self.0.resize_with(level + 1, Latencies::default);
        }
        &mut self.0[level]
    }

    fn add(&mut self, sample: Sample, slots: usize) {
        self.at(slots.max(1).ilog2().min(16) as usize).add(sample, slots);
    }

    fn sum(levels: &[Latencies]) -> Latencies {
        let mut sum = Latencies::default();
        levels.iter().for_each(|level| sum.merge(level));
        sum
    }
}

#[derive(Debug, Default)]
pub(super) struct History {
    usual: ByLoad,
    recent: ByLoad,
    /// The numbers of the first call that counts at all, and of the first recent one. Calls go by
    /// when they started, which is independent of how long they take.
    first: u64,
    first_recent: u64,
    /// Recent calls that have ended, those of them that were prompt or late, and the late ones.
    ended: usize,
    judged: usize,
    late: usize,
    successes: usize,
    rotations: usize,
    prompt: Option<f64>,
    /// The latency within which a quarter of the usual calls succeed.
    quick: f64,
    typical: f64,
    /// Even at the lightest loads, a third of its calls fail, and take longer than successes do.
    fails_slowly: bool,
    recent_since: Option<f64>,
    /// The calls before the recent ones were slow.
    was_slow: bool,
}

impl History {
    /// An empty one, that takes no notice of calls before number `first`.
    pub(super) fn starting_at(first: u64) -> Self {
        Self { first, first_recent: first, ..Self::default() }
    }

    /// The latency within which most usual calls succeed.
    pub(super) fn prompt(&self) -> Option<f64> {
        self.prompt
    }

    /// A prompt latency that holds even if most of a few successes were crowded, or 0.
    pub(super) fn uncrowded(&self) -> f64 {
        self.prompt.unwrap_or(0.0).min(2.0 * self.quick)
    }

    /// The latency of the usual calls that fill the slots.
    pub(super) fn typical(&self) -> f64 {
        self.typical
    }

    pub(super) fn fails_slowly(&self) -> bool {
        self.fails_slowly
    }

    pub(super) fn was_slow(&self) -> bool {
        self.was_slow
    }

    pub(super) fn successes(&self) -> usize {
        self.successes
    }

    /// `is_late` is `None` for a call whose latency says nothing.
    pub(super) fn add(&mut self, start: Start, sample: Sample, is_late: Option<bool>) {
        if start.number < self.first {
            return;
        }
        if start.number < self.first_recent {
            self.usual.add(sample, start.slots);
        } else {
            self.recent.add(sample, start.slots);
            self.ended += 1;
            self.judged += usize::from(is_late.is_some());
            self.late += usize::from(is_late == Some(true));
        }
        if let Sample::Succeeded(_) = sample {
            self.successes += 1;
            if self.successes <= 32 && self.successes.is_power_of_two() {
                self.update_prompt();
            }
        }
    }

    /// Takes the lightest loads that have enough calls, since heavier ones may be crowded already.
    fn lightest(&self) -> Latencies {
        let mut lightest = Latencies::default();
        for level in 0..self.usual.0.len().max(self.recent.0.len()) {
            let calls = self.usual.0.get(level).into_iter().chain(self.recent.0.get(level));
            calls.for_each(|calls| lightest.merge(calls));
            if lightest.successes() >= 8.max(self.successes.min(256) / 8) {
                break;
            }
        }
        lightest
    }

    /// The longest latency that counts as evidence.
    pub(super) fn longest(&self) -> f64 {
        (LONG.0 * self.prompt.unwrap_or(0.0)).max(LONG.1)
    }

    fn update_prompt(&mut self) {
        let lightest = self.lightest();
        self.typical = lightest.typical(self.longest());
        self.prompt = lightest.quantile(PROMPT.1).map(|seconds| PROMPT.0 * seconds).or(self.prompt);
        self.quick = lightest.quantile(0.25).unwrap_or(self.quick);
        let failed_after =
            |seconds| lightest.count_from(seconds) - lightest.successes_from(seconds);
        self.fails_slowly =
            self.prompt.is_some_and(|prompt| 2 * failed_after(2.0 * prompt) > lightest.successes());
    }

    /// Makes the recent calls usual, if there are enough and few were late.
    pub(super) fn rotate_if_due(&mut self, now: f64, running: usize, waiting: usize, next: u64) {
        self.was_slow &= self.judged < RECOVERED || 3 * self.late >= self.judged;
        let is_clean = waiting == 0 && 5 * self.late <= 2 * self.judged;
        let (calls, latencies) = if is_clean { CLEAN_RECENT } else { LONGEST_RECENT };
        let is_old = now - *self.recent_since.get_or_insert(now) >= latencies * self.typical;
        if self.ended >= calls.max(running) && is_old || self.ended >= MOST_RECENT {
            self.was_slow = false;
            self.rotate(next);
        }
    }

    /// The recent calls were slow. It starts afresh, to see whether the next ones are too.
    pub(super) fn note_slowdown(&mut self, next: u64) {
        self.rotate(next);
        self.was_slow = true;
    }

    pub(super) fn rotate(&mut self, next: u64) {
        (self.rotations, self.recent_since) = (self.rotations + 1, None);
        for (level, recent) in self.recent.0.iter_mut().enumerate() {
            let usual = self.usual.at(level);
            if recent.count() > 0 {
                usual.merge(&std::mem::take(recent));
            }
            while usual.count() > USUAL_CALLS {
                usual.halve(self.rotations);
            }
        }
        (self.first_recent, self.ended, self.judged, self.late) = (next, 0, 0, 0);
        self.update_prompt();
    }

    /// Drops the recent calls, and all that are running, which an overload has distorted.
    pub(super) fn forget_recent(&mut self, next: u64) {
        (self.recent, self.was_slow) = (ByLoad::default(), false);
        self.first = next;
        (self.first_recent, self.ended, self.judged, self.late) = (next, 0, 0, 0);
    }

    /// Compares the recent calls with the usual ones, and those at each load with all at a lighter
    /// one. `running` gives the calls that have not ended, with their ages.
    pub(super) fn examine(
        &self,
        running: impl Iterator<Item = (Start, f64)>,
        test: Test,
    ) -> Finding {
        let (mut usual, mut recent) = (self.usual.clone(), self.recent.clone());
        for (start, age) in running.filter(|(start, _)| start.number >= self.first) {
            let calls = if start.number < self.first_recent { &mut usual } else { &mut recent };
            calls.add(Sample::Running(age), start.slots);
        }
        let longest = self.longest();
        let compare = |usual: &Latencies, slow: Latencies| Finding {
            slowdown: slow.slowdown_from(usual, test, longest),
            lightest: Latencies::default(),
            usual: usual.clone(),
            slow,
        };
        let mut clearest = compare(&ByLoad::sum(&usual.0), ByLoad::sum(&recent.0));
        // A few calls left from the start would be all that a busy route is ever compared with.
        let least = if self.successes >= SOUND { 32 } else { 1 };
        let mut lighter = Latencies::default();
        for level in 1..recent.0.len() {
            lighter.merge(usual.at(level - 1));
            lighter.merge(&recent.0[level - 1]);
            if lighter.count() >= least {
                let finding = compare(&lighter, ByLoad::sum(&recent.0[level..]));
                if finding.slowdown.evidence > clearest.slowdown.evidence {
                    clearest = finding;
                }
            }
        }
        Finding { lightest: self.lightest(), ..clearest }
    }
}
