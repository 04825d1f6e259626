//! How many calls a busy, healthy limiter counts. The others take no lock.

use std::ops::RangeInclusive;

use super::Adaptation;

pub(crate) const EVERY_CALL: u32 = 64;
/// The share is reviewed after this many counted calls, and aims for them to take this long.
const BATCH: u32 = 64;
const BATCH_SECONDS: RangeInclusive<f64> = 0.002..=0.008;

#[derive(Debug)]
pub(super) struct Sampling {
    /// Of [`EVERY_CALL`].
    share: u32,
    calls: u32,
    began: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { share: EVERY_CALL, calls: 0, began: 0.0 }
    }
}

impl Sampling {
    pub(super) fn note_call(&mut self, now: f64) {
        self.calls += 1;
        let took = now - self.began;
        // After a peak, a whole batch at the peak's share could take hours.
        if self.calls < BATCH && took <= *BATCH_SECONDS.end() {
            return;
        }
        if !BATCH_SECONDS.contains(&took) {
            let share = f64::from(self.share) * 2.0 * took / BATCH_SECONDS.end();
            self.share = (share as u32).clamp(1, EVERY_CALL);
        }
        (self.calls, self.began) = (0, now);
    }
}

impl Adaptation {
    /// How many calls in [`EVERY_CALL`] to count, and the permits past which all of them are. An
    /// uncounted call escapes its route's limit, so there are few of them, and none in an overload.
    pub(in crate::limiter) fn sampling(&self) -> (u32, usize) {
        let share = if self.bottlenecks > 0 { EVERY_CALL } else { self.sampling.share };
        (share, self.widest.saturating_add(self.resting))
    }
}
