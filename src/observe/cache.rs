//! The metric handles that one thread keeps, and when it lets go of them.

use std::{rc::Rc, sync::Arc};

use coarsetime::Duration;

use super::series::Series;

pub(super) type Ticks = u64;

/// Exporters keep real time, and a coarse clock costs a fifth of a precise one.
#[inline]
pub(super) fn now() -> Ticks {
    coarsetime::Instant::now_without_cache_update().as_ticks()
}

pub(super) struct Cached<H> {
    /// Keeps the index ours. For a while it also spares a name that is used once per request from
    /// being registered once per request.
    series: Arc<Series>,
    recorder: usize,
    /// They are then registered afresh, since an exporter that expires a series orphans its handles
    /// and tells nobody.
    stale_at: Ticks,
    handles: Rc<H>,
}

/// A thread's handles, by the index of their series.
pub(super) struct Cache<H> {
    entries: Vec<Option<Cached<H>>>,
    until_sweep: usize,
    sweep_by: Option<Ticks>,
}

impl<H> Cache<H> {
    const SPARE: usize = 64;
    const LONGEST_UNSWEPT: Ticks = Duration::from_secs(60).as_ticks();

    pub(super) const fn new() -> Self {
        Self { entries: Vec::new(), until_sweep: Self::SPARE, sweep_by: None }
    }

    /// Later for many names, so that registering them takes a small share of the thread. It falls
    /// on a round time, which keeps the versions of the facade in step.
    fn next_stale_at(&self) -> Ticks {
        let eighths = (self.entries.len() as u64 / 128).clamp(1, 6);
        (now() + 1).next_multiple_of(eighths * Duration::from_millis(125).as_ticks())
    }

    /// Only handles that are still fresh.
    #[inline]
    pub(super) fn get(&self, index: usize, recorder: usize, now: Ticks) -> Option<Rc<H>> {
        let cached = self.entries.get(index)?.as_ref()?;
        (cached.recorder == recorder && now < cached.stale_at).then(|| cached.handles.clone())
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Cached<H>> {
        let removed = self.entries.get_mut(index)?.take();
        while self.entries.pop_if(|last| last.is_none()).is_some() {}
        if self.entries.capacity() > Self::SPARE + 4 * self.entries.len() {
            self.entries.shrink_to_fit();
        }
        removed
    }

    /// Returns what it displaced, to be dropped when the cache is no longer borrowed.
    pub(super) fn insert(
        &mut self,
        series: &Arc<Series>,
        recorder: usize,
        handles: Rc<H>,
    ) -> Vec<Option<Cached<H>>> {
        let (index, stale_at) = (series.index, self.next_stale_at());
        let cached = Cached { series: series.clone(), recorder, stale_at, handles };
        let mut displaced = Vec::new();
        if self.entries.get(index).is_none_or(Option::is_none) {
            self.until_sweep -= 1;
        }
        // Names come and go. Now and then everything is dropped, and those in use come back.
        let sweep_by = *self.sweep_by.get_or_insert(stale_at + Self::LONGEST_UNSWEPT);
        if self.until_sweep == 0 || sweep_by < stale_at {
            self.sweep_by = None;
            displaced = std::mem::take(&mut self.entries);
            let alive =
                displaced.iter().flatten().filter(|cached| cached.series.has_meters()).count();
            self.until_sweep = 2 * alive + Self::SPARE;
        }
        if self.entries.len() <= index {
            self.entries.resize_with(index + 1, || None);
        }
        displaced.push(self.entries[index].replace(cached));
        displaced
    }
}
