//! Slots whose holders wait on an outside party, and can be taken back when others need them.
//!
//! Such a holder is not being polled, so it cannot time itself. Whoever finds no free slot looks
//! here instead, as does the alarm while anyone waits. A limiter with room to spare never looks.
#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::{
    convert::Infallible,
    fmt,
    future::{pending, poll_fn},
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use slab::Slab;
use tokio::time::Instant;

use super::{engine::Engine, list::release_if_empty};
use crate::{observe::census::Census, sync::Mutex};

pub(crate) trait Holder: Send + Sync {
    /// When it will count as stalled, if it is waiting on the outside party now.
    fn stalls_at(&self) -> Option<Instant>;

    /// Tells a dump of it, if it is waiting on the outside party now.
    fn count(&self, census: &mut Census);

    /// Stops the work and frees its slot, if it is still stalled at `now`.
    fn take_back(&self, now: Instant) -> bool;
}

pub(super) struct Stalls(Mutex<Watched>);

struct Watched {
    holders: Slab<Weak<dyn Holder>>,
    /// The shortest time in which a holder can go from working to stalled.
    patience: Duration,
    /// Nobody new can have stalled before this. `None` is never.
    next_look: Option<Instant>,
    /// Those found stalled at the last look, the longest stalled last.
    stalled: Vec<(Instant, Weak<dyn Holder>)>,
}

/// A holder's place on the list.
#[derive(Debug)]
pub(crate) struct WatchKey(usize);

impl Engine {
    /// Announces that holders may stall, each after `patience` or more.
    pub(crate) fn expect_stalls(&self, patience: Duration) {
        let watched =
            || Watched { holders: Slab::new(), patience, next_look: None, stalled: Vec::new() };
        let mut watched =
            self.stalls.get_or_init(|| Box::new(Stalls(Mutex::new(watched())))).0.lock();
        watched.patience = watched.patience.min(patience);
        watched.next_look = Some(Instant::now());
    }

    pub(crate) fn watch(&self, holder: Weak<dyn Holder>) -> Option<WatchKey> {
        Some(WatchKey(self.stalls.get()?.0.lock().holders.insert(holder)))
    }

    pub(crate) fn unwatch(&self, key: WatchKey) {
        if let Some(stalls) = self.stalls.get() {
            let holders = &mut stalls.0.lock().holders;
            holders.remove(key.0);
            release_if_empty(holders);
        }
    }
}

impl Engine {
    /// Takes back the slot of everyone who stalls, until `work` ends.
    pub(super) async fn reclaiming<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let reclaim = async {
            while let Some(stalls) = self.stalls.get() {
                stalls.reclaim(usize::MAX);
                let Some(at) = stalls.next_look() else { break };
                tokio::time::sleep(at - Instant::now()).await;
            }
            pending::<Infallible>().await
        };
        let (mut work, mut reclaim) = (pin!(work), pin!(reclaim));
        poll_fn(|cx| {
            let Poll::Pending = reclaim.as_mut().poll(cx);
            work.as_mut().poll(cx)
        })
        .await
    }
}

impl Stalls {
    /// Takes back the slots of up to `wanted` stalled holders. True if it found any.
    pub(super) fn reclaim(&self, wanted: usize) -> bool {
        if !self.has_stalled() {
            return false;
        }
        let (now, mut reclaimed) = (Instant::now(), 0);
        while reclaimed < wanted
            && let Some((_, holder)) = { self.0.lock().stalled.pop() }
        {
            reclaimed += usize::from(holder.upgrade().is_some_and(|holder| holder.take_back(now)));
        }
        reclaimed > 0
    }

    pub(super) fn count(&self, census: &mut Census) {
        let holders: Vec<_> = self.0.lock().holders.iter().map(|(_, held)| held.clone()).collect();
        holders.iter().filter_map(Weak::upgrade).for_each(|holder| holder.count(census));
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.0.lock().next_look
    }

    /// Looks again, if a look is due.
    fn has_stalled(&self) -> bool {
        let now = Instant::now();
        let mut watched = self.0.lock();
        if watched.next_look.is_none_or(|next| now < next) {
            return !watched.stalled.is_empty();
        }
        // Kept until after unlocking: dropping the last reference to one comes back to this list.
        let holders: Vec<Arc<dyn Holder>> =
            watched.holders.iter().filter_map(|(_, holder)| holder.upgrade()).collect();
        let due =
            holders.iter().filter_map(|holder| Some((holder.stalls_at()?, Arc::downgrade(holder))));
        let (mut stalled, later): (Vec<_>, Vec<_>) = due.partition(|(at, _)| *at <= now);
        stalled.sort_by_key(|(at, _)| std::cmp::Reverse(*at));

        // A look walks every holder, so looks are spaced by what they cost.
        let pause = Duration::from_millis(1) + Duration::from_micros(10 * holders.len() as u64);
        let soonest =
            later.iter().map(|(at, _)| *at).chain(now.checked_add(watched.patience)).min();
        watched.next_look = soonest.map(|at| at.max(now + pause));
        let found = !stalled.is_empty();
        watched.stalled = stalled;
        drop(watched);
        found
    }
}

impl fmt::Debug for Stalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stalls").finish_non_exhaustive()
    }
}
