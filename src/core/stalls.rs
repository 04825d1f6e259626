//! Work that waits on an outside party, and can be made to give up its slot when others need it.
//!
//! Such work is not being polled, so it cannot time itself. Whoever finds no room looks here
//! instead, as does the timer while anyone waits. A tool with room to spare never looks.
#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::{
    cmp::Reverse,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::paged_slab::PagedSlab;
use crate::{observe::census::Census, sync::Mutex};

/// How much sooner work stands aside once there is a crowd of it, which is otherwise let in only one
/// limit's worth at a time.
const CROWD_HASTE: u32 = 128;

/// What waiters wait for, when one queue stands in front of several things. Stopping work frees
/// only the resource that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResourceId(u64);

impl ResourceId {
    /// For a tool that has nothing to wait for but its own slots.
    pub(crate) const ONLY: Self = Self(0);

    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// How some work stands with its outside party.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stall {
    /// It has its slot, and from this time on can be made to give that up.
    Holding(Instant),
    /// It has no slot. Each time is `None` if it will not come as things are.
    Aside {
        /// From then on it is slower than any honest party.
        behind_at: Option<Instant>,
        /// From then on it is stopped, whether or not its place is needed.
        overdue_at: Option<Instant>,
    },
}

/// What may be done to work that is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remedy {
    /// It stands aside unless it is a stream, which counts against no route's limit.
    MakeWayOnItsRoute,
    StandAside,
    /// It is stopped if it cannot stand aside.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TakeBack {
    Freed,
    Kept,
    /// It would stand aside if there were a place.
    NoPlace,
}

/// Work that has a `haste` stands aside that many times sooner than usual.
pub(crate) trait Stallable: Send + Sync {
    fn resource(&self) -> ResourceId;

    /// `None` if it has its slot and is not waiting on the outside party.
    fn stall(&self, haste: u32) -> Option<Stall>;

    /// Tells a dump of it, if it is waiting on the outside party now.
    fn count(&self, census: &mut Census);

    /// Frees its slot, if it is still stalled at `now`.
    fn take_back(&self, now: Instant, haste: u32, remedy: Remedy) -> TakeBack;

    /// Stops it if it is still behind. True if it did.
    fn stop_if_behind(&self, now: Instant) -> bool;

    fn stop_if_overdue(&self, now: Instant);
}

pub(crate) struct Stalls(Mutex<Watched>);

struct Watched {
    work: PagedSlab<Weak<dyn Stallable>>,
    /// The time in which work usually goes from running to stalled.
    shortest_timeout: Duration,
    /// `None` is never.
    next_look: Option<Instant>,
    /// Those found stalled at the last look, the longest stalled last.
    stalled: Vec<(ResourceId, Weak<dyn Stallable>)>,
    /// Those found aside and behind at the last look, the furthest behind last.
    behind: Vec<Weak<dyn Stallable>>,
    haste: u32,
    /// The most that may be done to any work.
    harshest: Remedy,
}

impl Watched {
    /// A look walks the whole list, so looks are spaced by what they cost.
    fn pause(&self) -> Duration {
        Duration::from_millis(1) + Duration::from_micros(10 * self.work.len() as u64)
    }

    /// Slots have been taken back, so a crowd may be gathering.
    fn hasten(&mut self, now: Instant) {
        let soon = now.checked_add(self.pause().max(self.shortest_timeout / CROWD_HASTE));
        self.next_look = self.next_look.into_iter().chain(soon).min();
    }
}

/// A place on the list.
#[derive(Debug)]
pub(crate) struct WatchKey(usize);

impl Stalls {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Watched {
            work: PagedSlab::default(),
            shortest_timeout: Duration::MAX,
            next_look: None,
            stalled: Vec::new(),
            behind: Vec::new(),
            haste: 1,
            harshest: Remedy::Stop,
        }))
    }

    /// Announces that work may stall, after `timeout` or more.
    pub(crate) fn expect(&self, timeout: Duration) {
        let mut watched = self.0.lock();
        watched.shortest_timeout = watched.shortest_timeout.min(timeout);
        watched.next_look = Some(Instant::now());
    }

    /// No work is stopped from now on.
    pub(super) fn spare_all(&self) {
        self.0.lock().harshest = Remedy::StandAside;
    }

    pub(crate) fn watch(&self, work: Weak<dyn Stallable>) -> WatchKey {
        WatchKey(self.0.lock().work.insert(work))
    }

    pub(crate) fn unwatch(&self, key: WatchKey) {
        self.0.lock().work.remove(key.0);
    }

    pub(crate) fn has_stalled_work(&self) -> bool {
        self.look(Instant::now()).is_some()
    }

    /// Frees up to `wanted` slots of stalled work that uses `resource`, or any resource. True if it
    /// freed one.
    pub(crate) fn reclaim(
        &self,
        wanted: usize,
        resource: Option<ResourceId>,
        remedy: Remedy,
    ) -> bool {
        let now = Instant::now();
        let Some((haste, harshest)) = self.look(now) else { return false };
        let remedy = remedy.min(harshest);
        let next = || {
            let stalled = &mut self.0.lock().stalled;
            let at = stalled.iter().rposition(|(used, _)| resource.is_none_or(|it| it == *used))?;
            Some(stalled.remove(at).1)
        };
        let free = |work: &Arc<dyn Stallable>| match work.take_back(now, haste, remedy) {
            TakeBack::NoPlace if remedy == Remedy::Stop => match self.stop_the_slowest(now) {
                true => work.take_back(now, haste, remedy) == TakeBack::Freed,
                false => work.stop_if_behind(now),
            },
            outcome => outcome == TakeBack::Freed,
        };
        let stalled = std::iter::from_fn(next).filter_map(|work| work.upgrade());
        let has_freed = stalled.filter(free).take(wanted).count() > 0;
        if has_freed {
            self.0.lock().hasten(now);
        }
        has_freed
    }

    fn stop_the_slowest(&self, now: Instant) -> bool {
        let behind = std::iter::from_fn(|| self.0.lock().behind.pop());
        behind.filter_map(|work| work.upgrade()).any(|work| work.stop_if_behind(now))
    }

    pub(super) fn count(&self, census: &mut Census) {
        let all: Vec<_> = self.0.lock().work.values().cloned().collect();
        all.iter().filter_map(Weak::upgrade).for_each(|work| work.count(census));
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.0.lock().next_look
    }

    /// Looks again, if a look is due. `None` if nothing is known to be stalled.
    fn look(&self, now: Instant) -> Option<(u32, Remedy)> {
        let mut watched = self.0.lock();
        if watched.next_look.is_none_or(|next| now < next) {
            return (!watched.stalled.is_empty()).then_some((watched.haste, watched.harshest));
        }
        // Kept until after unlocking: dropping the last reference to one comes back to this list.
        let all: Vec<_> = watched.work.values().filter_map(Weak::upgrade).collect();
        let is_aside =
            |work: &&Arc<dyn Stallable>| matches!(work.stall(1), Some(Stall::Aside { .. }));
        let aside = all.iter().filter(is_aside).count();
        let haste = if aside > 0 && 2 * aside >= all.len() { CROWD_HASTE } else { 1 };

        let (mut stalled, mut behind, mut overdue) = (Vec::new(), Vec::new(), Vec::new());
        let mut soonest = now.checked_add(watched.shortest_timeout / haste);
        let has_come = |at: Option<Instant>| at.filter(|at| *at <= now);
        for work in &all {
            match work.stall(haste) {
                Some(Stall::Holding(at)) if at <= now => stalled.push((at, work)),
                Some(Stall::Holding(at)) => soonest = soonest.into_iter().chain([at]).min(),
                Some(Stall::Aside { behind_at, overdue_at }) => {
                    behind.extend(has_come(behind_at).map(|at| (at, work)));
                    overdue.extend(has_come(overdue_at).map(|_| work));
                }
                None => {}
            }
        }
        stalled.sort_by_key(|(at, _)| Reverse(*at));
        behind.sort_by_key(|(at, _)| Reverse(*at));

        watched.next_look = soonest.map(|at| at.max(now + watched.pause()));
        watched.stalled =
            stalled.iter().map(|(_, work)| (work.resource(), Arc::downgrade(work))).collect();
        watched.behind = behind.iter().map(|(_, work)| Arc::downgrade(work)).collect();
        watched.haste = haste;
        let harshest = watched.harshest;
        drop(watched);
        if harshest == Remedy::Stop {
            overdue.into_iter().for_each(|work| work.stop_if_overdue(now));
        }
        (!stalled.is_empty()).then_some((haste, harshest))
    }
}

impl fmt::Debug for Stalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stalls").finish_non_exhaustive()
    }
}
