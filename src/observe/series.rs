//! The true value of each gauge, summed over everything that has one name.
//!
//! Gauges are set from these totals and never stepped, so a recorder that comes late, or that
//! forgets a series, is right again at the next report.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
};

use slab::Slab;

use super::report::{Level, Permits};
use crate::sync::lock_global as lock;

pub(super) const BREAKER_STATES: [&str; 3] = ["closed", "open", "half_open"];

#[derive(Debug)]
pub(super) struct Series {
    levels: [AtomicU64; 2],
    /// Permits that are in flight on top of `levels`. Reading them spares the usual limiter, which
    /// has its name to itself, from counting every request twice.
    followed: Mutex<Option<Arc<dyn Permits>>>,
    /// The address of `followed`, or 0.
    followed_at: AtomicUsize,
    /// The limit and the queue's capacity. Wide, because each part may be `usize::MAX`.
    settings: Mutex<(u128, u128)>,
    /// How many breakers are in each of [`BREAKER_STATES`], once there has been one.
    breakers: Mutex<Option<[u32; 3]>>,
    /// How many requests have stood aside, once one has.
    slow_clients: Mutex<Option<usize>>,
    /// A rate has borne this name.
    pub(super) is_rate: AtomicBool,
    /// A server has borne this name.
    pub(super) is_server: AtomicBool,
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

impl Series {
    pub(super) fn named(name: &Arc<str>) -> Arc<Self> {
        let mut registry = lock(&REGISTRY);
        if let Some(series) = registry.by_name.get(name).and_then(Weak::upgrade) {
            return series;
        }
        let series = Arc::new(Self {
            levels: Default::default(),
            followed: Mutex::default(),
            followed_at: AtomicUsize::new(0),
            settings: Mutex::default(),
            breakers: Mutex::default(),
            slow_clients: Mutex::default(),
            is_rate: AtomicBool::new(false),
            is_server: AtomicBool::new(false),
            index: registry.indexes.insert(()),
            name: name.clone(),
        });
        registry.by_name.insert(name.clone(), Arc::downgrade(&series));
        series
    }

    /// Every series that has work in flight, waiting or standing aside.
    pub(super) fn all_busy() -> Vec<Arc<Self>> {
        // Filtered after unlocking: dropping the last reference to a series takes this lock.
        let mut all: Vec<_> = lock(&REGISTRY).by_name.values().filter_map(Weak::upgrade).collect();
        all.retain(|series| {
            series.in_flight(None) > 0
                || series.level(Level::Queued) > 0
                || series.slow_clients() > Some(0)
        });
        all
    }

    #[inline]
    pub(super) fn add(&self, level: Level, wrapping: u64) {
        self.levels[level as usize].fetch_add(wrapping, SeqCst);
    }

    #[inline]
    pub(super) fn level(&self, level: Level) -> u64 {
        self.levels[level as usize].load(SeqCst)
    }

    /// False if it follows other permits already.
    pub(super) fn follow(&self, permits: Option<Arc<dyn Permits>>) -> bool {
        let mut followed = lock(&self.followed);
        if followed.is_some() && permits.is_some() {
            return false;
        }
        self.followed_at.store(permits.as_deref().map_or(0, address), SeqCst);
        *followed = permits;
        true
    }

    /// A caller who passes in the permits that are followed is spared the lock.
    #[inline]
    pub(super) fn in_flight(&self, permits: Option<&dyn Permits>) -> u64 {
        let permits = match (self.followed_at.load(SeqCst), permits) {
            (0, _) => 0,
            (followed, Some(permits)) if followed == address(permits) => permits.show(),
            _ => lock(&self.followed).as_ref().map_or(0, |permits| permits.show()),
        };
        self.level(Level::InFlight).wrapping_add(permits as u64)
    }

    pub(super) fn change_settings(&self, from: (usize, usize), to: (usize, usize)) {
        let (limit, capacity) = &mut *lock(&self.settings);
        *limit = *limit + to.0 as u128 - from.0 as u128;
        *capacity = *capacity + to.1 as u128 - from.1 as u128;
    }

    #[cfg(feature = "breaker")]
    pub(super) fn move_breaker(&self, from: Option<usize>, to: Option<usize>) {
        let mut breakers = lock(&self.breakers);
        let counts = breakers.get_or_insert_default();
        from.inspect(|&state| counts[state] -= 1);
        to.inspect(|&state| counts[state] += 1);
    }

    #[cfg(feature = "http")]
    pub(super) fn shift_slow_clients(&self, from: usize, to: usize) {
        let mut count = lock(&self.slow_clients);
        *count = Some(count.unwrap_or(0) + to - from);
    }

    pub(super) fn slow_clients(&self) -> Option<usize> {
        *lock(&self.slow_clients)
    }

    pub(super) fn breakers(&self) -> Option<[u32; 3]> {
        *lock(&self.breakers)
    }

    /// Whether anything with a limit or a queue bears this name now.
    pub(super) fn has_meters(&self) -> bool {
        self.settings() != (0, 0)
    }

    pub(super) fn settings(&self) -> (u128, u128) {
        *lock(&self.settings)
    }
}

fn address(permits: &dyn Permits) -> usize {
    std::ptr::from_ref(permits).addr()
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        registry.indexes.remove(self.index);
        // A successor may have taken the name already.
        if registry.by_name.get(&self.name).is_some_and(|series| series.strong_count() == 0) {
            registry.by_name.remove(&self.name);
        }
        if registry.by_name.capacity() > 256 + 4 * registry.by_name.len() {
            registry.by_name.shrink_to_fit();
            registry.indexes.shrink_to_fit();
        }
    }
}
