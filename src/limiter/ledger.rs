//! Who holds an engine's slots while holders are tracked, and what the engine tells a dump.

use std::{
    mem::ManuallyDrop,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use slab::Slab;
use tokio::time::Instant;

use super::{Engine, Permit, list::release_if_empty, wait_list::Standing};
use crate::{
    Stats,
    dump::{Kind, Role},
    observe::census::{Census, Inspect, Scope, Site},
};

#[derive(Debug, Default)]
pub(super) struct Ledger(Mutex<Slab<Record>>);

#[derive(Debug)]
struct Record {
    role: Role,
    site: Site,
    since: Instant,
    scope: Scope,
}

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, Slab<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A line in a ledger, until it is dropped. It keeps the engine alive, so that a dump can name a
/// permit that has outlived its limiter.
pub(crate) struct Mark {
    pub(super) engine: Arc<Engine>,
    key: usize,
}

impl Mark {
    fn new(engine: Arc<Engine>, role: Role, site: Option<Site>) -> Self {
        let site = site.unwrap_or(engine.listing.made_at);
        let record = Record { role, site, since: Instant::now(), scope: Scope::current() };
        let key = engine.ledger.lock().insert(record);
        Self { engine, key }
    }

    pub(super) fn move_to(&self, site: Site) {
        self.engine.ledger.lock()[self.key].site = site;
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let mut ledger = self.engine.ledger.lock();
        ledger.remove(self.key);
        release_if_empty(&mut ledger);
    }
}

impl Engine {
    /// Shows someone in dumps whom the engine does not otherwise know, if holders are tracked.
    #[cfg(feature = "task")]
    #[inline]
    pub(crate) fn mark(self: &Arc<Self>, role: Role, claim: &super::Claim) -> Option<Mark> {
        crate::observe::census::is_tracking().then(|| Mark::new(self.clone(), role, claim.site))
    }

    #[cfg(feature = "http")]
    pub(crate) fn show_as_made_at(&self, site: Site) {
        self.listing.show_as_made_at(site);
    }
}

/// A permit, and its line in the ledger.
pub(super) struct Tracked {
    /// Dropped by hand, or the drop of every permit would be recursive and never inlined.
    pub(super) permit: ManuallyDrop<Option<Permit>>,
    /// Taken first, so that a dump never shows more holders than slots.
    mark: ManuallyDrop<Option<Mark>>,
}

impl Tracked {
    #[cold]
    pub(super) fn new(
        permit: Permit,
        engine: Option<&Arc<Engine>>,
        site: Option<Site>,
    ) -> Box<Self> {
        let engine = engine.map_or_else(|| permit.engine(), Arc::clone);
        let mark = ManuallyDrop::new(Some(Mark::new(engine, Role::Holding, site)));
        Box::new(Self { permit: ManuallyDrop::new(Some(permit)), mark })
    }

    pub(super) fn mark(&self) -> &Mark {
        self.mark.as_ref().expect("taken only by the drop")
    }
}

impl Drop for Tracked {
    #[inline(never)]
    fn drop(&mut self) {
        self.mark.take();
        self.permit.take();
    }
}

impl Inspect for Engine {
    fn inspect(&self, census: &mut Census) -> (Arc<str>, Kind, Stats) {
        let mut known = 0;
        for (_, &Record { role, site, since, scope }) in self.ledger.lock().iter() {
            census.add(role, site, Some(since), scope);
            known += usize::from(role == Role::Holding);
        }
        let state = self.state.lock();
        for entry in state.waiters.iter() {
            let role = match entry.standing {
                Standing::Answered(Err(_)) => continue,
                Standing::Answered(Ok(())) | Standing::Called | Standing::SetAside => {
                    Role::NotPolled
                }
                Standing::Unpolled | Standing::InLine | Standing::Trying => Role::Waiting,
            };
            let site = entry.claim.site.unwrap_or(self.listing.made_at);
            census.add(role, site, Some(entry.since), entry.scope);
            known += usize::from(entry.standing == Standing::Answered(Ok(())));
        }
        census.add_untracked(Role::Holding, self.slots.counts().1.saturating_sub(known));
        census.routes = state.describe_routes();
        drop(state);
        self.annexed(Some(census));
        self.stalls.get().inspect(|stalls| stalls.count(census));
        (self.name().clone(), self.kind, self.stats())
    }
}
