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
pub(super) struct Ledger(Mutex<Slab<(Site, Instant, Scope)>>);

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, Slab<(Site, Instant, Scope)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A permit, and its line in the ledger. It keeps the engine alive, so that a dump can name a
/// permit that has outlived its limiter.
pub(super) struct Tracked {
    /// Dropped by hand, or the drop of every permit would be recursive and never inlined.
    pub(super) permit: ManuallyDrop<Option<Permit>>,
    pub(super) engine: Arc<Engine>,
    key: usize,
}

impl Tracked {
    #[cold]
    pub(super) fn new(
        permit: Permit,
        engine: Option<&Arc<Engine>>,
        site: Option<Site>,
    ) -> Box<Self> {
        let engine = engine.map_or_else(|| permit.engine(), Arc::clone);
        let line = (site.unwrap_or(engine.listing.made_at), Instant::now(), Scope::current());
        let key = engine.ledger.lock().insert(line);
        Box::new(Self { permit: ManuallyDrop::new(Some(permit)), engine, key })
    }
}

impl Drop for Tracked {
    #[inline(never)]
    fn drop(&mut self) {
        let mut ledger = self.engine.ledger.lock();
        ledger.remove(self.key);
        release_if_empty(&mut ledger);
        drop(ledger);
        self.permit.take();
    }
}

impl Inspect for Engine {
    fn inspect(&self, census: &mut Census) -> (Arc<str>, Kind, Stats) {
        let mut known = 0;
        for (_, &(site, since, scope)) in self.ledger.lock().iter() {
            census.add(Role::Holding, site, Some(since), scope);
            known += 1;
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
        drop(state);
        self.annexed(Some(census));
        self.stalls.get().inspect(|stalls| stalls.count(census));
        (self.name().clone(), self.kind, self.stats())
    }
}
