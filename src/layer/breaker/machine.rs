//! The three states and the moves between them. It is handed `now`, as the time since it was made.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use super::{
    Breaker,
    window::{Tenth, Window},
};

/// A probe whose response has streamed for this long has passed. It may never have an end.
const SOUND_STREAM: Duration = Duration::from_secs(1);

/// What a breaker does with the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls go through, and are counted.
    Closed,
    /// Calls are refused.
    Open,
    /// A few probes go through, and the rest are refused.
    HalfOpen,
}

/// Lets one call through. Its result counts only in the state that it was issued in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    pub(super) era: u64,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Call,
    /// A call that was counted as a success when its response began.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Counted(Tenth),
    Probe {
        round: u64,
        stage: Stage,
    },
}

/// How far a probe has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(super) enum Stage {
    Sent,
    Streaming,
    /// Its caller has been given some of the stream.
    Delivering,
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open { until: Duration },
    HalfOpen(Probes),
}

#[derive(Debug, Default)]
struct Probes {
    passed: usize,
    /// Those of this round that have no result yet, and the part of them that is streaming.
    out: usize,
    streaming: usize,
    round: u64,
    /// When one of this round last set out, or began to stream.
    latest: Duration,
}

#[derive(Debug)]
pub(super) struct Machine {
    /// How often the state has changed.
    pub(super) era: u64,
    window: Window,
    phase: Phase,
    /// The next one, before jitter.
    pause: Duration,
    policy: Breaker,
    seed: RandomState,
}

impl Machine {
    pub(super) fn new(policy: Breaker) -> Self {
        let (window, pause) = (Window::new(policy.window), policy.first_pause);
        Self { era: 0, window, phase: Phase::Closed, pause, policy, seed: RandomState::new() }
    }

    #[inline]
    pub(super) fn state(&self) -> BreakerState {
        match self.phase {
            Phase::Closed => BreakerState::Closed,
            Phase::Open { .. } => BreakerState::Open,
            Phase::HalfOpen(_) => BreakerState::HalfOpen,
        }
    }

    /// Makes the moves that only time calls for.
    pub(super) fn catch_up(&mut self, now: Duration) {
        match &mut self.phase {
            Phase::Open { until } if now >= *until => {
                self.enter(Phase::HalfOpen(Probes::default()))
            }
            Phase::HalfOpen(probes) => {
                let silence = now.saturating_sub(probes.latest);
                if silence >= SOUND_STREAM && probes.passed + probes.streaming >= self.policy.probes
                {
                    self.close();
                } else if silence >= self.policy.longest_pause.max(SOUND_STREAM) && probes.out > 0 {
                    // Or a probe that hangs would keep it from ever closing.
                    let (passed, round) = (probes.passed + probes.streaming, probes.round + 1);
                    *probes = Probes { passed, round, ..Probes::default() };
                }
            }
            Phase::Open { .. } | Phase::Closed => {}
        }
    }

    /// If it would refuse a call, how long that will last. Zero if nobody knows.
    pub(super) fn refuses_for(&mut self, now: Duration) -> Option<Duration> {
        self.catch_up(now);
        match &self.phase {
            Phase::Closed => None,
            Phase::Open { until } => Some(*until - now),
            Phase::HalfOpen(probes) => {
                (probes.passed + probes.out >= self.policy.probes).then_some(Duration::ZERO)
            }
        }
    }

    pub(super) fn admit(&mut self, now: Duration) -> Result<Pass, Duration> {
        self.refuses_for(now).map_or(Ok(()), Err)?;
        let Phase::HalfOpen(probes) = &mut self.phase else {
            return Ok(Pass { era: self.era, role: Role::Call });
        };
        (probes.out, probes.latest) = (probes.out + 1, now);
        Ok(Pass { era: self.era, role: Role::Probe { round: probes.round, stage: Stage::Sent } })
    }

    /// A response has begun well, and may yet fail. It counts as a success meanwhile, or the window
    /// would see a few quick failures and none of many sound streams.
    #[cfg(feature = "http")]
    pub(super) fn begin_stream(&mut self, now: Duration, pass: &mut Pass) {
        match (&mut self.phase, &mut pass.role) {
            _ if pass.era != self.era => {}
            (Phase::HalfOpen(probes), Role::Probe { round, stage }) => {
                if *round == probes.round {
                    *stage = Stage::Streaming;
                    (probes.streaming, probes.latest) = (probes.streaming + 1, now);
                }
            }
            (_, role) => {
                *role = Role::Counted(self.window.count(now, false));
                self.review(now);
            }
        }
    }

    #[inline]
    pub(super) fn end(&mut self, now: Duration, pass: Pass, has_failed: bool) {
        if pass.era != self.era {
            return;
        }
        match pass.role {
            Role::Call => drop(self.window.count(now, has_failed)),
            // It was counted as a success, and comes back only if that was wrong.
            Role::Counted(tenth) => self.window.amend(now, tenth),
            Role::Probe { .. } if has_failed => return self.open(now),
            Role::Probe { .. } => return self.pass_probe(pass),
        }
        self.review(now);
    }

    /// A call has ended with nothing to tell. If it was a probe, the next call takes its place.
    pub(super) fn excuse(&mut self, pass: Pass) {
        if let (Phase::HalfOpen(probes), Role::Probe { round, stage }) =
            (&mut self.phase, pass.role)
            && (pass.era, round) == (self.era, probes.round)
        {
            probes.out -= 1;
            probes.streaming -= usize::from(stage != Stage::Sent);
        }
    }

    /// A probe was dropped. One that had delivered has passed, or callers that read only the start
    /// of each stream would never close it.
    pub(super) fn abandon(&mut self, now: Duration, pass: Pass) {
        // It may have streamed for long enough, with nobody looking.
        self.catch_up(now);
        match pass.role {
            Role::Probe { stage: Stage::Delivering, .. } => self.end(now, pass, false),
            _ => self.excuse(pass),
        }
    }

    fn pass_probe(&mut self, pass: Pass) {
        self.excuse(pass);
        if let (Phase::HalfOpen(probes), Role::Probe { round, stage }) =
            (&mut self.phase, pass.role)
        {
            // A stream of an earlier round was counted when that ended.
            probes.passed += usize::from(round == probes.round || stage == Stage::Sent);
            if probes.passed >= self.policy.probes {
                self.close();
            }
        }
    }

    #[inline]
    fn review(&mut self, now: Duration) {
        let total = self.window.total;
        if total.failures > 0
            && total.calls >= self.policy.min_calls as u64
            && total.failures as f64 / total.calls as f64 >= self.policy.failure_rate
        {
            self.open(now);
        }
    }

    #[cold]
    fn open(&mut self, now: Duration) {
        let chance = self.seed.hash_one(self.era) as f64 / u64::MAX as f64;
        let pause = self.pause - self.pause.mul_f64(chance / 5.0);
        self.pause = self.pause.saturating_mul(2).min(self.policy.longest_pause);
        self.enter(Phase::Open { until: now.saturating_add(pause) });
    }

    fn close(&mut self) {
        self.window.clear();
        self.pause = self.policy.first_pause;
        self.enter(Phase::Closed);
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.era) = (phase, self.era + 1);
    }
}
