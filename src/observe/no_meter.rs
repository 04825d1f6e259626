//! The meter when metrics are compiled out.

use std::sync::Arc;

use super::{Level, Report};
use crate::slots::Slots;

#[derive(Clone, Debug)]
pub(crate) struct Meter;

impl Meter {
    pub(crate) fn new(_name: &Arc<str>, _limit: usize, _capacity: usize) -> Self {
        Self
    }

    pub(crate) fn named(_name: &Arc<str>) -> Self {
        Self
    }

    #[inline]
    pub(crate) fn for_batch(&self, _limit: usize) -> Self {
        Self
    }

    pub(crate) fn follow(&self, _slots: &'static Slots) -> bool {
        true
    }

    pub(crate) fn stop_following(&self) {}

    pub(crate) fn show_as_rate(&self) {}

    pub(crate) fn hand_over(&mut self) -> Self {
        Self
    }

    pub(crate) fn index(&self) -> usize {
        0
    }

    #[inline]
    pub(crate) fn try_report_release(_index: usize) -> bool {
        true
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        false
    }

    #[inline]
    pub(crate) fn raise(&self, _level: Level, _by: usize) {}

    #[inline]
    pub(crate) fn lower(&self, _level: Level, _by: usize) {}

    #[inline]
    pub(crate) fn shift(&self, _level: Level, _from: usize, _to: usize) {}

    #[cfg(feature = "breaker")]
    pub(crate) fn move_breaker(&self, _from: Option<usize>, _to: Option<usize>) {}

    #[inline]
    pub(crate) fn set_limit(&self, _limit: usize) {}

    #[inline]
    pub(crate) fn report(&self, _report: Report) {}

    #[inline]
    pub(crate) fn report_admission(&self) {}
}

#[cfg(feature = "task")]
impl Meter {
    pub(crate) fn for_values(_name: &Arc<str>, _capacity: usize) -> Self {
        Self
    }

    #[inline]
    pub(crate) fn shift_depth(&self, _from: usize, _to: usize) {}
}
