//! Work that waits for the engine's slots somewhere else, and is counted as if it waited here.

use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

use tokio::time::Instant;

use super::{Claim, Engine, Permit};
use crate::{
    Reason,
    dump::Role,
    observe::{
        Level, Report,
        census::{Census, Scope, Site, is_tracking},
    },
    slots::Take,
};

pub(crate) trait Annex: Send + Sync {
    /// How many wait there. With a census, it counts them by line too.
    fn waiting(&self, census: Option<&mut Census>) -> usize;
}

/// One who waits in an annex.
pub(crate) struct Annexed {
    site: Site,
    since: Option<Instant>,
    scope: Scope,
}

impl Annexed {
    pub(crate) fn count(&self, census: &mut Census) {
        census.add(Role::Waiting, self.site, self.since, self.scope);
    }
}

impl Engine {
    /// Takes on an annex in place of its own queue, if that queue has no policy to apply.
    pub(crate) fn adopt(&self, annex: Weak<dyn Annex>) {
        if self.places_to_wait_for().is_some() && !self.needs_alarm() {
            self.annex.get_or_init(|| annex);
        }
    }

    #[inline]
    pub(crate) fn has_annex(&self) -> bool {
        self.annex.get().is_some()
    }

    pub(super) fn annexed(&self, census: Option<&mut Census>) -> usize {
        self.annex.get().and_then(Weak::upgrade).map_or(0, |annex| annex.waiting(census))
    }

    /// The time, if anyone will ask how long a wait took.
    #[inline]
    pub(crate) fn annex_clock(&self) -> Option<Instant> {
        (is_tracking() || self.meter.is_recorded()).then(Instant::now)
    }

    /// This and [`Self::admit_annexed`] run none of the user's code, so a lock may be held.
    #[inline]
    pub(crate) fn join_annex(&self, claim: &Claim, since: Option<Instant>) -> Annexed {
        self.meter.raise(Level::Queued, 1);
        Annexed { site: claim.site.unwrap_or(self.listing.made_at), since, scope: Scope::current() }
    }

    #[inline]
    pub(crate) fn admit_annexed(self: &Arc<Self>, annexed: &Annexed) -> Option<Permit> {
        (self.slots.take() == Take::Taken).then(|| self.permit_for_a_free_slot(Some(annexed.site)))
    }

    #[inline]
    pub(crate) fn report_annex(&self) {
        self.meter.report(Report::LEVELS);
    }

    #[inline]
    pub(crate) fn end_annexed(&self, annexed: &Annexed, outcome: Result<(), Reason>) {
        self.meter.lower(Level::Queued, 1);
        self.note(outcome);
        let report = match outcome {
            Ok(()) => Report::admitted(1),
            Err(reason) => {
                self.dropped[reason as usize].fetch_add(1, Relaxed);
                Report::dropped(reason, 1)
            }
        };
        let report = annexed.since.map_or(report, |since| report.waited(since.elapsed()));
        self.meter.report(report.with_levels());
    }
}
