//! Timing a sample of an adaptive limiter's calls.

use std::{
    mem::ManuallyDrop,
    sync::{Arc, Mutex, PoisonError},
};

use super::{Ending, Start};
use crate::{Permit, limiter::Engine};

/// What a result says about the load on whatever gave it. Only an
/// [adaptive limit](crate::Limit::adaptive) takes notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The work was done, so its latency counts.
    Success,
    /// It was refused or timed out for want of capacity. Many of these lower the limit at once.
    Overload,
    /// It failed. A breaker counts that, as it does overload. An adaptive limit ignores it, unless
    /// it took as long as a timeout would.
    Failure,
    /// It says nothing: a request that was invalid, or a stream that stays open.
    Ignored,
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Success,
            Outcome::Overload => Self::Overload,
            Outcome::Failure => Self::Error,
            Outcome::Ignored => Self::Ignored,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// With how it will have ended, if it is dropped before anyone says.
    Running(Ending),
    Stopped,
    /// Its slot is counted in [`Adaptation::resting`](super::Adaptation::resting).
    Resting,
}

/// A permit that is being timed.
pub(in crate::limiter) struct Stopwatch {
    pub(in crate::limiter) engine: Arc<Engine>,
    /// Dropped by hand, or dropping any permit would be recursive, and so never inlined.
    pub(in crate::limiter) permit: ManuallyDrop<Option<Permit>>,
    start: Start,
    cost: usize,
    stage: Mutex<Stage>,
}

impl Stopwatch {
    pub(in crate::limiter) fn start(
        engine: Arc<Engine>,
        permit: Permit,
        unless_told: Ending,
    ) -> Box<Self> {
        Box::new(Self {
            start: engine.start(),
            engine,
            cost: permit.cost(),
            permit: ManuallyDrop::new(Some(permit)),
            stage: Mutex::new(Stage::Running(unless_told)),
        })
    }

    fn advance(&self, next: impl FnOnce(Stage) -> Stage) -> Stage {
        let mut stage = self.stage.lock().unwrap_or_else(PoisonError::into_inner);
        let next = next(*stage);
        std::mem::replace(&mut stage, next)
    }

    pub(in crate::limiter) fn assume(&self, unless_told: Ending) {
        self.advance(|stage| match stage {
            Stage::Running(_) => Stage::Running(unless_told),
            stage => stage,
        });
    }

    /// Only the first ending counts.
    #[inline(never)]
    pub(in crate::limiter) fn stop(&self, ending: Ending) {
        let stop = |stage| if stage == Stage::Resting { stage } else { Stage::Stopped };
        if let Stage::Running(_) = self.advance(stop) {
            self.engine.record(self.start, ending);
        }
    }

    pub(in crate::limiter) fn rest(&self) {
        if self.advance(|_| Stage::Resting) != Stage::Resting {
            self.engine.adapt(|adaptation, _| adaptation.resting += self.cost);
        }
    }
}

impl Drop for Stopwatch {
    #[inline(never)]
    fn drop(&mut self) {
        // Released last, so that a lower limit is in force before the slot is given out again.
        let _permit = self.permit.take();
        match *self.stage.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Stage::Running(ending) => self.engine.record(self.start, ending),
            Stage::Stopped => {}
            Stage::Resting => self.engine.adapt(|adaptation, _| adaptation.resting -= self.cost),
        }
    }
}
