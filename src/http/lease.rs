//! An admitted request's hold on its slot, and whether it is waiting on its client.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{
            AtomicBool, AtomicU8,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
    task::{Wake, Waker},
    time::Duration,
};

use http::Method;
use tokio::time::Instant;

use super::{seizable::Seize, settings::Settings};
use crate::{
    Permit, Reason, Rejection,
    dump::Role,
    limiter::{Ending, Engine, Holder, Provisional, WatchKey},
    observe::census::{Census, Scope},
};

/// The most that a slow reader's pauses stretch its stall timeout.
const MOST_PATIENCE: u32 = 12;

pub(super) struct Lease {
    pub(super) settings: Arc<Settings>,
    /// Whose slot it is, if not the layer's own engine's.
    pub(super) allowance: Option<Arc<Engine>>,
    /// A queue passed it straight on, and its slot is not always what that queue's waiters want.
    is_unqueued: bool,
    /// It is a client's own call. Whoever sets its pace is no outside party, and never stalls.
    pub(super) is_outbound: bool,
    /// A success opens a tunnel, such as a WebSocket on HTTP/2.
    pub(super) is_connect: bool,
    revoked: AtomicBool,
    /// The response body is being polled, so its client is reading. It spares each frame a lock.
    is_being_read: AtomicBool,
    /// How many layers beneath, on the same limiter, are using this slot for its request.
    riders: AtomicU8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slot: Option<Slot>,
    provisional: Option<Provisional>,
    phase: Phase,
    /// Since when it has waited on its client.
    silent_since: Option<Instant>,
    /// The longest silence that its client has come back from, if that could have been a stall.
    longest_pause: Duration,
    watch: Option<WatchKey>,
    /// The handler or the response body, to drop if the slot is taken back.
    work: Option<Weak<dyn Seize>>,
    responder: Option<Waker>,
    upload_reader: Option<Waker>,
}

enum Slot {
    Sole(Permit),
    /// The handler has kept it too.
    Kept(Arc<Permit>),
}

/// Whose silence counts as a stall.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Upload,
    Download,
    /// The request is over, or a ceiling beneath now watches it.
    Unwatched,
}

/// The request's own reference to its lease. Dropping it frees the slot.
pub(super) struct Hold(pub(super) Arc<Lease>);

impl Hold {
    #[inline]
    pub(super) fn new(
        permit: Permit,
        provisional: Option<Provisional>,
        settings: &Arc<Settings>,
        is_outbound: bool,
        method: &Method,
    ) -> Self {
        Self(Arc::new(Lease {
            settings: settings.clone(),
            allowance: (!permit.is_of(&settings.engine)).then(|| permit.engine()),
            is_unqueued: provisional.is_some(),
            is_outbound,
            is_connect: method == Method::CONNECT,
            revoked: AtomicBool::new(false),
            is_being_read: AtomicBool::new(false),
            riders: AtomicU8::new(0),
            state: Mutex::new(State {
                slot: Some(Slot::Sole(permit.timed(Ending::Cancelled))),
                provisional,
                ..State::default()
            }),
        }))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        (state.phase, state.silent_since) = (Phase::Unwatched, None);
        let _held = (state.slot.take(), state.provisional.take(), state.responder.take());
        let (watch, reader) = (state.watch.take(), state.upload_reader.take());
        drop(state);
        if let Some(key) = watch {
            self.0.engine().unwatch(key);
        }
        // An upload can outlive its slot. Its reader must poll again, to be woken without us.
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

/// The use of a slot by a layer beneath the one that took it.
pub(super) struct Ride {
    lease: Arc<Lease>,
    /// For a handler, which can outlive the layer above.
    pub(super) share: Option<Arc<Permit>>,
}

impl Drop for Ride {
    fn drop(&mut self) {
        self.lease.riders.fetch_sub(1, Relaxed);
    }
}

impl Lease {
    #[inline]
    fn engine(&self) -> &Engine {
        self.allowance.as_ref().unwrap_or(&self.settings.engine)
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether its slot has been taken back, and the request must fail.
    #[inline]
    pub(super) fn is_revoked(&self) -> bool {
        self.revoked.load(Acquire)
    }

    pub(super) fn stalled(&self) -> Rejection {
        self.engine().rejection(Reason::Stalled)
    }

    /// Puts it on the engine's list, from now until the request ends.
    fn watch(self: &Arc<Self>) -> MutexGuard<'_, State> {
        // Before our own lock: the list locks leases while it is held.
        let watch = self.engine().watch(Arc::<Self>::downgrade(self));
        let mut state = self.lock();
        state.watch = watch;
        state
    }

    /// The handler has an upload to read.
    pub(super) fn watch_upload(self: &Arc<Self>, handler: Weak<dyn Seize>) {
        self.watch().work = Some(handler);
    }

    pub(super) fn set_responder(&self, waker: &Waker) {
        let _stale = { self.lock().responder.replace(waker.clone()) };
    }

    /// The upload is about to be polled. False if its silence no longer counts.
    pub(super) fn await_upload(&self, reader: &Waker) -> bool {
        let (reader, now) = (reader.clone(), self.now());
        let mut state = self.lock();
        if state.phase != Phase::Upload {
            return false;
        }
        state.silent_since = state.silent_since.or(now);
        let _stale = state.upload_reader.replace(reader);
        drop(state);
        true
    }

    /// The response has started, and waits for the client to read it.
    pub(super) fn begin_download(
        self: &Arc<Self>,
        is_watched: bool,
        body: Option<Weak<dyn Seize>>,
    ) {
        let now = self.now();
        let mut state = if is_watched { self.lock() } else { self.watch() };
        if state.phase == Phase::Upload {
            (state.phase, state.silent_since, state.work) = (Phase::Download, now, body);
        }
        let _confirmed = state.provisional.take();
        drop(state);
    }

    /// The client has read what it was sent. One of the next two follows, unless the body ends.
    #[inline]
    pub(super) fn begin_reading(&self) {
        self.is_being_read.store(true, Relaxed);
    }

    pub(super) fn await_download(&self) {
        self.end_reading(self.now());
    }

    /// The response waits for its own next frame, which is no fault of the client's.
    pub(super) fn await_body(&self) {
        self.end_reading(None);
    }

    #[inline]
    fn end_reading(&self, now: Option<Instant>) {
        let mut state = self.lock();
        if state.phase == Phase::Download
            && let Some(since) = std::mem::replace(&mut state.silent_since, now)
            && let now = now.unwrap_or_else(Instant::now)
            && since.checked_add(self.settings.stall_timeout).is_some_and(|due| due <= now)
        {
            state.longest_pause = state.longest_pause.max(now - since);
        }
        self.is_being_read.store(false, Relaxed);
    }

    fn silence(&self, state: &State) -> Option<Instant> {
        state.silent_since.filter(|_| !self.is_being_read.load(Relaxed))
    }

    /// Socket buffers hide a slow reader's progress for long spells. One that has come back from
    /// such a spell is allowed twice as long.
    fn due(&self, state: &State) -> Option<Instant> {
        let usual = self.settings.stall_timeout;
        let earned = state.longest_pause.saturating_mul(2);
        self.silence(state)?.checked_add(earned.clamp(usual, usual.saturating_mul(MOST_PATIENCE)))
    }

    /// Nobody waits for the upload any longer. Returns who did.
    pub(super) fn upload_moved(&self) -> Option<Waker> {
        let mut state = self.lock();
        if state.phase == Phase::Upload {
            state.silent_since = None;
        }
        state.upload_reader.take()
    }

    /// `None` if its silence never counts.
    fn now(&self) -> Option<Instant> {
        (!self.is_outbound).then(Instant::now)
    }

    /// Lets a request that has ridden on its slot `rides` times do so again, unless a copy of that
    /// request has.
    pub(super) fn lend(self: Arc<Self>, engine: &Engine, rides: u8) -> Option<Ride> {
        if !std::ptr::eq(self.engine(), engine) {
            return None;
        }
        let share = Some(self.keep()?);
        self.riders.compare_exchange(rides, rides.checked_add(1)?, Relaxed, Relaxed).ok()?;
        Some(Ride { lease: self, share })
    }

    #[inline]
    pub(super) fn has_riders(&self) -> bool {
        self.riders.load(Relaxed) > 0
    }

    /// A share in the slot, unless the request has given it up.
    pub(super) fn keep(&self) -> Option<Arc<Permit>> {
        let mut state = self.lock();
        let kept = match state.slot.take()? {
            Slot::Sole(permit) => Arc::new(permit),
            Slot::Kept(kept) => kept,
        };
        state.slot = Some(Slot::Kept(kept.clone()));
        Some(kept)
    }

    #[inline]
    pub(super) fn keep_if_timed(&self) -> Option<Arc<Permit>> {
        let is_timed = self.engine().is_adaptive()
            && match self.lock().slot.as_ref()? {
                Slot::Sole(permit) => permit.is_timed(),
                Slot::Kept(permit) => permit.is_timed(),
            };
        is_timed.then(|| self.keep())?
    }

    /// Undoes a queue's admission, because the request has yet to wait in it. False if it has
    /// waited already.
    pub(super) fn retract(&self) -> bool {
        let mut state = self.lock();
        let Some(provisional) = state.provisional.take() else { return false };
        let _slot = state.slot.take();
        (state.phase, state.silent_since) = (Phase::Unwatched, None);
        drop(state);
        provisional.retract();
        true
    }

    /// Frees the slot ahead of the body that holds it.
    pub(super) fn free_slot(&self) {
        let _slot = { self.lock().slot.take() };
    }

    /// The queue's real admission, after [`Self::retract`].
    pub(super) fn readmit(&self, permit: Permit) {
        let _none = { self.lock().slot.replace(Slot::Sole(permit)) };
    }
}

impl Holder for Lease {
    fn stalls_at(&self) -> Option<Instant> {
        let is_in_the_way = !self.is_unqueued || self.settings.relays.has_own_waiters();
        self.due(&self.lock()).filter(|_| is_in_the_way)
    }

    fn count(&self, census: &mut Census) {
        let state = self.lock();
        let role = if state.phase == Phase::Upload { Role::UploadUnsent } else { Role::BodyUnread };
        if let Some(since) = self.silence(&state) {
            census.add(role, self.settings.site, Some(since), Scope::NONE);
        }
    }

    fn take_back(&self, now: Instant) -> bool {
        let mut state = self.lock();
        if self.due(&state).is_none_or(|at| now < at) {
            return false;
        }
        let is_first_try = !self.revoked.swap(true, AcqRel);
        state.phase = Phase::Unwatched;
        let (work, wakers) =
            (state.work.clone(), [state.responder.take(), state.upload_reader.take()]);
        drop(state);

        if is_first_try {
            self.engine().abort(Reason::Stalled);
        }
        // Work that is being polled right now sees the flag, and ends itself. If it was only being
        // looked at, it stays stalled, and the next look tries again.
        if work.and_then(|work| work.upgrade()).is_none_or(|work| work.seize()) {
            let mut state = self.lock();
            state.silent_since = None;
            let _slot = state.slot.take();
            drop(state);
        }
        wakers.into_iter().for_each(crate::wake::wake);
        true
    }
}

/// Wakes the upload's reader. Bytes that arrive are progress, even if the handler is too busy to
/// read them.
impl Wake for Lease {
    fn wake(self: Arc<Self>) {
        if let Some(reader) = self.upload_moved() {
            reader.wake();
        }
    }
}
