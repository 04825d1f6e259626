//! Takes a slot back from a request that waits on its client.
//!
//! The request stands aside if it can. It is cut if it cannot, or if it has stood aside for too long.

use std::{
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Relaxed, SeqCst},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    pace::Direction,
    slot::{Origin, RequestSlot, RequestState},
};
use crate::{
    core::stalls::{Remedy, ResourceId, Stall, Stallable, TakeBack},
    limiter::{AsidePlace, Permit},
    observe::{
        Cut,
        census::{Census, Scope},
        dump::Role,
    },
    sync::{MutexGuard, wake},
};

/// A request that wants its slot back is first in line. If none comes in this long, their holders are
/// probably waiting for something that it has.
const LONGEST_RETURN: Duration = Duration::from_secs(120);

impl RequestState {
    fn is_stream(&self) -> bool {
        self.direction == Some(Direction::Download) && self.work.is_some()
    }

    /// When its reader stopped, if it asked for its slot back and has not come to collect that.
    fn unread_since(&self) -> Option<Instant> {
        let has_asked =
            self.wants_slot_since.is_some() && self.direction == Some(Direction::Download);
        self.pace.silent_since().filter(|_| has_asked)
    }

    fn overdue(&self, origin: Origin) -> Option<(Instant, Cut)> {
        match self.wants_slot_since {
            Some(since) => Some((since + LONGEST_RETURN, Cut::NoSlot)),
            None if origin.may_stay_quiet && self.direction == Some(Direction::Upload) => None,
            None => Some((self.pace.overdue_at()?, Cut::Silent)),
        }
    }
}

impl RequestSlot {
    /// Frees a slot that was granted for a reader who has stopped. True if there was one.
    fn take_back_uncollected(&self, state: MutexGuard<'_, RequestState>) -> bool {
        let place = state.place.clone();
        drop(state);
        let is_freed = place.is_some_and(|place| place.decline_slots());
        let mut state = self.lock();
        if is_freed && state.unread_since().is_some() {
            state.wants_slot_since = None;
            self.is_working.store(false, Relaxed);
        }
        is_freed
    }

    /// When it can be made to give up its slot, and the cut that this takes unless it can stand aside.
    fn due(&self, state: &RequestState, haste: u32) -> Option<(Instant, Option<Cut>)> {
        self.silence(state)?;
        let pace = &state.pace;
        match self.settings.stall_timeout {
            Some(timeout) => Some((pace.stalled_at(timeout)?, Some(Cut::Stalled))),
            None if state.own_permit().is_some() => Some((pace.slow_at(haste)?, None)),
            None => Some((pace.behind_at()?, Some(Cut::TooSlow))),
        }
    }

    /// Drops its handler or its body, and then frees its slot and its place.
    fn cut(&self, mut state: MutexGuard<'_, RequestState>, cause: Cut) {
        let is_first_try = !self.revoked.swap(true, AcqRel);
        let (work, wakers) =
            (state.work.clone(), [state.responder.take(), state.upload_reader.take()]);
        drop(state);

        if is_first_try {
            self.tool().account().cut(cause);
        }
        // Work that is being polled right now sees the flag, and ends itself. If it was only being
        // looked at, it stays stalled, and the next look tries again.
        if work.is_none_or(|work| work.revoke()) {
            let mut state = self.lock();
            let _held = (state.end(), state.place.take());
            drop(state);
        }
        wakers.into_iter().for_each(wake);
    }
}

impl Stallable for RequestSlot {
    fn resource(&self) -> ResourceId {
        self.resource
    }

    fn stall(&self, haste: u32) -> Option<Stall> {
        let state = self.lock();
        if !state.is_aside() {
            return self.due(&state, haste).map(|(at, _)| Stall::Holding(at));
        }
        if let Some(since) = state.unread_since() {
            return Some(Stall::Holding(since));
        }
        let overdue_at = state.overdue(self.origin).map(|(at, _)| at);
        Some(Stall::Aside { behind_at: state.pace.behind_at(), overdue_at })
    }

    fn count(&self, census: &mut Census) {
        let state = self.lock();
        let (role, since) = match (state.wants_slot_since, state.direction) {
            (Some(since), _) => (Role::Waiting, Some(since)),
            (None, Some(Direction::Upload)) => (Role::UploadUnsent, self.silence(&state)),
            (None, _) => (Role::BodyUnread, self.silence(&state)),
        };
        if since.is_some() {
            census.add(role, self.settings.site, since, Scope::NONE);
        }
    }

    fn take_back(&self, now: Instant, haste: u32, remedy: Remedy) -> TakeBack {
        let mut state = self.lock();
        if remedy > Remedy::MakeWayOnItsRoute && state.unread_since().is_some_and(|at| at <= now) {
            return if self.take_back_uncollected(state) {
                TakeBack::Freed
            } else {
                TakeBack::Kept
            };
        }
        match self.due(&state, haste).filter(|(at, _)| *at <= now && !state.is_aside()) {
            Some((_, None)) if remedy > Remedy::MakeWayOnItsRoute || !state.is_stream() => {}
            Some((_, Some(cause))) if remedy == Remedy::Stop => {
                self.cut(state, cause);
                return TakeBack::Freed;
            }
            _ => return TakeBack::Kept,
        }
        let mut _unused = None;
        if state.place.is_none() {
            let holding = state.own_permit().and_then(Permit::holding);
            drop(state);
            let slots = self.allowance.as_ref().or(self.settings.slots.as_ref());
            let most = self.settings.max_slow_clients.filter(|_| self.allowance.is_none());
            let Some(place) = slots.and_then(|slots| AsidePlace::new(slots, holding, most)) else {
                return TakeBack::NoPlace;
            };
            state = self.lock();
            if state.direction.is_none() {
                drop(state);
                return TakeBack::Kept;
            }
            match state.place {
                Some(_) => _unused = Some(place),
                None => state.place = Some(Arc::new(place)),
            }
        }
        self.is_slow.store(true, SeqCst);
        if self.stand_aside_if_slow(state) { TakeBack::Freed } else { TakeBack::Kept }
    }

    fn stop_if_behind(&self, now: Instant) -> bool {
        let state = self.lock();
        let is_waiting = state.is_aside() || self.silence(&state).is_some();
        let is_behind = is_waiting && state.pace.behind_at().is_some_and(|at| at <= now);
        if is_behind {
            self.cut(state, Cut::TooSlow);
        }
        is_behind
    }

    fn stop_if_overdue(&self, now: Instant) {
        let state = self.lock();
        let overdue = state.overdue(self.origin);
        if let Some((_, cause)) = overdue.filter(|(at, _)| *at <= now && state.is_aside()) {
            self.cut(state, cause);
        }
    }
}
