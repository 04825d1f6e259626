//! The calls and failures of the recent past, in constant space.

use std::time::Duration;

const TENTHS: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) failures: u64,
}

/// A tenth of the window, by its number since the breaker was made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tenth(u64);

#[derive(Debug)]
pub(super) struct Window {
    tenths: [Tally; TENTHS],
    pub(super) total: Tally,
    width: Duration,
    latest: u64,
    /// When `latest` ends.
    ends: Duration,
}

impl Window {
    pub(super) fn new(length: Duration) -> Self {
        let width = (length / TENTHS as u32).max(Duration::from_nanos(1));
        Self { tenths: Default::default(), total: Tally::default(), width, latest: 0, ends: width }
    }

    pub(super) fn clear(&mut self) {
        (self.tenths, self.total) = Default::default();
    }

    #[inline]
    pub(super) fn count(&mut self, now: Duration, has_failed: bool) -> Tenth {
        self.slide(now);
        self.add(self.latest, 1, has_failed.into());
        Tenth(self.latest)
    }

    /// A call that was counted as a success in `tenth` has failed after all.
    pub(super) fn amend(&mut self, now: Duration, Tenth(tenth): Tenth) {
        self.slide(now);
        if self.latest - tenth < TENTHS as u64 {
            self.add(tenth, 0, 1);
        } else {
            self.add(self.latest, 1, 1);
        }
    }

    #[inline]
    fn add(&mut self, tenth: u64, calls: u64, failures: u64) {
        for tally in [&mut self.tenths[(tenth % TENTHS as u64) as usize], &mut self.total] {
            tally.calls += calls;
            tally.failures += failures;
        }
    }

    #[inline]
    fn slide(&mut self, now: Duration) {
        if now < self.ends {
            return;
        }
        let (nanos, width) = (now.as_nanos(), self.width.as_nanos());
        let latest = u64::try_from(nanos / width).unwrap_or(u64::MAX);
        for tenth in (self.latest..latest).take(TENTHS) {
            let gone = std::mem::take(&mut self.tenths[((tenth + 1) % TENTHS as u64) as usize]);
            self.total.calls -= gone.calls;
            self.total.failures -= gone.failures;
        }
        let left = Duration::from_nanos(u64::try_from(width - nanos % width).unwrap_or(u64::MAX));
        (self.latest, self.ends) = (latest, now.saturating_add(left));
    }
}
