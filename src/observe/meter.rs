//! One limiter's contribution to the series of its name.

use std::sync::{
    Arc,
    atomic::{
        AtomicUsize,
        Ordering::{Relaxed, Release},
    },
};

use super::{Level, Report, facade, series::Series};
use crate::slots::Slots;

/// Moving a level only touches our own atomics, so it may be done under a lock. Reporting runs the
/// user's recorder, so it may not.
#[derive(Debug)]
pub(crate) struct Meter {
    series: Arc<Series>,
    limit: AtomicUsize,
    capacity: usize,
    owns_depth: bool,
    /// It is no batch, whose name will soon be back.
    is_lasting: bool,
}

impl Meter {
    /// For something long-lived, whose series should show before any traffic does.
    pub(crate) fn new(name: &Arc<str>, limit: usize, capacity: usize) -> Self {
        let series = Series::named(name);
        // A test may have put a new local recorder at the address of its last one.
        facade::forget(&series);
        let mut meter = Self::join(series, limit, capacity);
        meter.is_lasting = true;
        meter
    }

    /// Contributes nothing itself, but is cheap to make batch meters from.
    pub(crate) fn named(name: &Arc<str>) -> Self {
        Self::of(Series::named(name), 0, 0)
    }

    fn of(series: Arc<Series>, limit: usize, capacity: usize) -> Self {
        Self { series, limit: limit.into(), capacity, owns_depth: false, is_lasting: false }
    }

    pub(crate) fn for_batch(&self, limit: usize) -> Self {
        Self::join(self.series.clone(), limit, 0)
    }

    fn join(series: Arc<Series>, limit: usize, capacity: usize) -> Self {
        series.change_settings((0, 0), (limit, capacity));
        let meter = Self::of(series, limit, capacity);
        meter.report(Report::SETTINGS);
        meter
    }

    /// Counts the permits of `slots` as in flight from now on. False if the series already follows
    /// another limiter's.
    pub(crate) fn follow(&self, slots: &'static Slots) -> bool {
        self.series.follow(Some(slots))
    }

    pub(crate) fn stop_following(&self) {
        self.series.follow(None);
    }

    /// Moves its contribution to a new meter.
    pub(crate) fn hand_over(&mut self) -> Self {
        use std::mem::take;
        Self {
            series: self.series.clone(),
            limit: take(&mut self.limit),
            capacity: take(&mut self.capacity),
            owns_depth: take(&mut self.owns_depth),
            is_lasting: take(&mut self.is_lasting),
        }
    }

    /// Names its series to [`Self::try_report_release`].
    pub(crate) fn index(&self) -> usize {
        self.series.index
    }

    /// Reports a release for someone who has no meter at hand. False if that takes one.
    #[inline]
    pub(crate) fn try_report_release(index: usize) -> bool {
        facade::try_emit_release(index)
    }

    /// Whether anyone is listening, for those who would read a clock only to report it.
    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        facade::has_recorder()
    }

    #[inline]
    pub(crate) fn raise(&self, level: Level, by: usize) {
        self.shift(level, 0, by);
    }

    #[inline]
    pub(crate) fn lower(&self, level: Level, by: usize) {
        self.shift(level, by, 0);
    }

    #[inline]
    pub(crate) fn shift(&self, level: Level, from: usize, to: usize) {
        if from != to {
            self.series.add(level, (to as u64).wrapping_sub(from as u64));
        }
    }

    /// `None` is a breaker that does not exist. [`Report::SETTINGS`] shows the move.
    #[cfg(feature = "breaker")]
    pub(crate) fn move_breaker(&self, from: Option<usize>, to: Option<usize>) {
        self.series.move_breaker(from, to);
    }

    pub(crate) fn show_as_rate(&self) {
        self.series.is_rate.store(true, Relaxed);
        self.report(Report::SETTINGS);
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        self.series.change_settings((self.limit.swap(limit, Relaxed), 0), (limit, 0));
    }

    #[inline]
    pub(crate) fn report(&self, report: Report) {
        facade::emit(&self.series, &report);
    }

    /// Its report is a constant, which the usual request then need not build.
    #[inline(always)]
    pub(crate) fn report_admission(&self) {
        facade::emit(&self.series, &const { Report::admitted(1) });
    }
}

#[cfg(feature = "task")]
impl Meter {
    /// For a channel, which must be empty by the time that the meter is dropped.
    pub(crate) fn for_values(name: &Arc<str>, capacity: usize) -> Self {
        let mut meter = Self::new(name, 0, capacity);
        meter.owns_depth =
            !meter.series.depth_is_owned.swap(true, std::sync::atomic::Ordering::AcqRel);
        meter
    }

    /// Calls must not overlap, so make them under a lock.
    #[inline]
    pub(crate) fn shift_depth(&self, from: usize, to: usize) {
        if self.owns_depth {
            self.series.own_depth.store(to as u64, Release);
        } else {
            self.shift(Level::Queued, from, to);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.owns_depth {
            self.series.depth_is_owned.store(false, Release);
        }
        let settings = (*self.limit.get_mut(), self.capacity);
        if settings != (0, 0) {
            self.series.change_settings(settings, (0, 0));
            self.report(Report::SETTINGS);
        }
        if self.is_lasting {
            facade::forget(&self.series);
        }
    }
}
