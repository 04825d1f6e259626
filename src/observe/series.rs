//! The true value of each gauge, summed over everything that has one name.
//!
//! Gauges are set from these totals and never stepped, so a recorder that comes late, or that
//! forgets a series, is right again at the next report.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use slab::Slab;
use tokio::time::Instant;

use super::report::{Level, When};

/// Handles are registered afresh about this often while there is traffic (2²⁷ ns is 134 ms), since
/// an exporter that expires a series orphans its handles and tells nobody.
const EPOCH_BITS: u32 = 27;

#[derive(Debug)]
pub(super) struct Series {
    levels: [AtomicU64; 2],
    epoch: AtomicU64,
    /// The limit and the queue's capacity. Wide, because each part may be `usize::MAX`.
    settings: Mutex<(u128, u128)>,
    born: Instant,
    /// Small, and unique among living series: an index into each thread's handles.
    pub(super) index: usize,
    pub(super) name: Arc<str>,
}

#[derive(Default)]
struct Registry {
    by_name: HashMap<Arc<str>, Weak<Series>>,
    indexes: Slab<()>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Series {
    pub(super) fn named(name: &Arc<str>) -> Arc<Self> {
        let mut registry = lock(&REGISTRY);
        if let Some(series) = registry.by_name.get(name).and_then(Weak::upgrade) {
            return series;
        }
        let series = Arc::new(Self {
            levels: Default::default(),
            epoch: AtomicU64::new(0),
            settings: Mutex::default(),
            born: Instant::now(),
            index: registry.indexes.insert(()),
            name: name.clone(),
        });
        registry.by_name.insert(name.clone(), Arc::downgrade(&series));
        series
    }

    #[inline]
    pub(super) fn add(&self, level: Level, wrapping: u64) {
        self.levels[level as usize].fetch_add(wrapping, SeqCst);
    }

    #[inline]
    pub(super) fn level(&self, level: Level) -> u64 {
        self.levels[level as usize].load(SeqCst)
    }

    pub(super) fn change_settings(&self, from: (usize, usize), to: (usize, usize)) {
        let (limit, capacity) = &mut *lock(&self.settings);
        *limit = *limit + to.0 as u128 - from.0 as u128;
        *capacity = *capacity + to.1 as u128 - from.1 as u128;
    }

    /// Whether anything with a limit or a queue bears this name now.
    pub(super) fn has_meters(&self) -> bool {
        self.settings() != (0, 0)
    }

    pub(super) fn settings(&self) -> (u128, u128) {
        *lock(&self.settings)
    }

    /// Handles from another epoch may be orphans.
    #[inline]
    pub(super) fn epoch(&self, when: When) -> u64 {
        let seen = self.epoch.load(SeqCst);
        let now = match when {
            When::Unimportant => return seen,
            When::Known(now) => now,
            When::Now => Instant::now(),
        };
        // A paused clock can lie before the birth of a series that another test made.
        let age = now.checked_duration_since(self.born).unwrap_or_else(|| self.born - now);
        let epoch = (age.as_nanos() >> EPOCH_BITS) as u64;
        if epoch != seen {
            self.epoch.store(epoch, SeqCst);
        }
        epoch
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        registry.indexes.remove(self.index);
        // A successor may have taken the name already.
        if registry.by_name.get(&self.name).is_some_and(|series| series.strong_count() == 0) {
            registry.by_name.remove(&self.name);
        }
    }
}
