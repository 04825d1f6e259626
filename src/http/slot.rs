//! The slot of one HTTP request, from its admission to the end of its response.

use std::{
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::Ordering::{Acquire, Relaxed},
    },
    task::Waker,
};

use tokio::time::Instant;

use super::{
    pace::{Direction, Pace},
    revocable::Revoke,
    settings::Settings,
    tool::Tool,
};
use crate::{
    core::{
        admit::Settle,
        stalls::{ResourceId, WatchKey},
        turns::{TurnGuard, TurnQueue},
    },
    error::{Reason, Rejection},
    limiter::{AsidePlace, Permit, SlotQueue},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU8, AtomicUsize},
        wake,
    },
};

/// What a tool has given a request, for as long as the response lasts.
#[derive(Debug)]
pub(super) enum Slot {
    Permit(Permit),
    /// A queue has passed it on to this service.
    Turn(TurnGuard, ResourceId),
}

/// A slot, as a tool hands it to a request. `pub` only because it bounds public types.
#[derive(Debug)]
pub struct NewSlot {
    pub(super) slot: Slot,
    /// Whose slot it is, if not the layer's own tool's.
    pub(super) allowance: Option<Arc<SlotQueue>>,
}

impl NewSlot {
    pub(super) fn allowed(permit: Permit, allowance: Arc<SlotQueue>) -> Self {
        Self { slot: Slot::Permit(permit), allowance: Some(allowance) }
    }
}

impl From<Slot> for NewSlot {
    #[inline]
    fn from(slot: Slot) -> Self {
        Self { slot, allowance: None }
    }
}

impl From<Permit> for NewSlot {
    #[inline]
    fn from(permit: Permit) -> Self {
        Slot::Permit(permit).into()
    }
}

/// What matters of a request after its handler has taken it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// It is a client's own call. Whoever sets its pace is no outside party, and never stalls.
    pub(super) is_outbound: bool,
    /// A success opens a tunnel, such as a WebSocket on HTTP/2.
    pub(super) is_connect: bool,
    pub(super) is_http_1: bool,
    /// Its upload can be a gRPC stream, whose client may rightly have nothing to say for hours.
    pub(super) may_stay_quiet: bool,
}

/// Shared by the request's future, its upload, its response body, and whoever looks for stalls.
pub(super) struct RequestSlot {
    pub(super) settings: Arc<Settings>,
    /// Whose slot it is, if not the layer's own tool's.
    pub(super) allowance: Option<Arc<SlotQueue>>,
    pub(super) origin: Origin,
    /// An adaptive limit wants to hear how the call ends.
    pub(super) is_timed: bool,
    pub(super) resource: ResourceId,
    pub(super) is_watched: AtomicBool,
    pub(super) revoked: AtomicBool,
    /// Its handler or its body is being polled. It spares each frame a lock.
    pub(super) is_working: AtomicBool,
    /// It gives up its slot whenever it waits on its client.
    pub(super) is_slow: AtomicBool,
    /// Bytes of the response that `state` has yet to be told of.
    pub(super) unreported: AtomicUsize,
    /// The task that last found the upload not ready, since the handler was last polled. Otherwise 0.
    pub(super) last_reader: AtomicUsize,
    /// Odd once the response body is polled with this slot's waker. Each wake-up then adds 2.
    pub(super) body_wakes: AtomicUsize,
    /// The request's slot in the next layer above, which watches the same upload.
    pub(super) above: OnceLock<Weak<RequestSlot>>,
    /// How many layers beneath, on the same limiter, are using this slot for its request.
    borrowers: AtomicU8,
    state: Mutex<RequestState>,
}

pub(super) struct RequestState {
    pub(super) slot: Option<Held>,
    /// Whose silence counts. `None` once the request is over, or a ceiling beneath watches it.
    pub(super) direction: Option<Direction>,
    pub(super) pace: Pace,
    /// How many borrowers have yet to answer. Their handlers can outlive this layer's request.
    pub(super) handlers_beneath: u8,
    /// Set once it has stood aside.
    pub(super) place: Option<Arc<AsidePlace>>,
    pub(super) wants_slot_since: Option<Instant>,
    pub(super) watch: Option<WatchKey>,
    /// The handler or the response body, to drop if the client is cut.
    pub(super) work: Option<Arc<dyn Revoke>>,
    /// The task that polls the handler, and then the one that reads the response body.
    pub(super) responder: Option<Waker>,
    pub(super) upload_reader: Option<Waker>,
}

pub(super) enum Held {
    Alone(Slot),
    /// The handler may have it too, in a `RequestPermit`.
    Shared(Arc<Slot>),
}

impl Held {
    pub(super) fn slot(&self) -> &Slot {
        match self {
            Self::Alone(slot) => slot,
            Self::Shared(slot) => slot,
        }
    }
}

impl RequestState {
    /// The request is over. Gives its slot, unless a handler beneath still runs in that.
    pub(super) fn end(&mut self) -> Option<Held> {
        self.direction = None;
        self.slot.take_if(|_| self.handlers_beneath == 0)
    }

    /// The guard of a queue that the request may yet have to wait in.
    fn unconfirmed(&mut self) -> Option<&mut TurnGuard> {
        let Some(Held::Alone(Slot::Turn(guard, _))) = &mut self.slot else { return None };
        guard.can_withdraw().then_some(guard)
    }
}

/// The request's own reference to its slot. Dropping it frees the slot.
pub(super) struct SlotGuard(Arc<RequestSlot>);

impl SlotGuard {
    #[inline]
    pub(super) fn new(new: NewSlot, settings: &Arc<Settings>, origin: Origin) -> Self {
        let NewSlot { mut slot, allowance } = new;
        let (resource, is_timed) = match &mut slot {
            Slot::Permit(permit) => {
                permit.start();
                (ResourceId::ONLY, permit.wants_outcome())
            }
            Slot::Turn(guard, service) => {
                guard.show();
                (*service, false)
            }
        };
        Self(Arc::new(RequestSlot {
            settings: settings.clone(),
            allowance,
            origin,
            is_timed,
            resource,
            is_watched: AtomicBool::new(false),
            revoked: AtomicBool::new(false),
            is_working: AtomicBool::new(false),
            is_slow: AtomicBool::new(false),
            unreported: AtomicUsize::new(0),
            last_reader: AtomicUsize::new(0),
            body_wakes: AtomicUsize::new(0),
            above: OnceLock::new(),
            borrowers: AtomicU8::new(0),
            state: Mutex::new(RequestState {
                slot: Some(Held::Alone(slot)),
                direction: Some(Direction::Upload),
                pace: Pace::NEW,
                handlers_beneath: 0,
                place: None,
                wants_slot_since: None,
                watch: None,
                work: None,
                responder: None,
                upload_reader: None,
            }),
        }))
    }
}

impl Deref for SlotGuard {
    type Target = Arc<RequestSlot>;

    fn deref(&self) -> &Arc<RequestSlot> {
        &self.0
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        let mut state = self.lock();
        let _held = (state.end(), state.place.take(), state.responder.take());
        let (watch, reader) = (state.watch.take(), state.upload_reader.take());
        drop(state);
        if let Some((key, stalls)) = watch.zip(self.tool().stalls()) {
            stalls.unwatch(key);
        }
        // An upload can outlive its slot. Its reader must poll again, to be woken without us.
        wake(reader);
    }
}

/// The use of a slot by a layer beneath the one that took it.
pub struct BorrowedSlot {
    owner: Arc<RequestSlot>,
    has_handler: bool,
}

impl BorrowedSlot {
    /// Its handler is gone, so the slot no longer outlasts the layer above.
    pub(super) fn end_handler(&mut self) {
        if std::mem::take(&mut self.has_handler) {
            let mut state = self.owner.lock();
            state.handlers_beneath -= 1;
            let _slot = state.direction.is_none().then(|| state.end());
            drop(state);
        }
    }
}

impl Settle for BorrowedSlot {}

impl Drop for BorrowedSlot {
    fn drop(&mut self) {
        self.end_handler();
        self.owner.borrowers.fetch_sub(1, Relaxed);
    }
}

impl std::fmt::Debug for BorrowedSlot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BorrowedSlot").finish_non_exhaustive()
    }
}

impl RequestSlot {
    #[inline]
    pub(super) fn tool(&self) -> &dyn Tool {
        self.allowance.as_deref().map_or(&*self.settings.tool, |allowance| allowance)
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, RequestState> {
        self.state.lock()
    }

    /// Whether its client has been cut, and the request must fail.
    #[inline]
    pub(super) fn is_revoked(&self) -> bool {
        self.revoked.load(Acquire)
    }

    pub(super) fn stalled(&self) -> Rejection {
        self.tool().account().rejection(Reason::Stalled)
    }

    /// Lets a queue's admission stand, since the request will not wait there now.
    #[inline]
    pub(super) fn confirm(&self, mut state: MutexGuard<'_, RequestState>) {
        if state.unconfirmed().is_some_and(TurnGuard::confirm) {
            drop(state);
            self.tool().account().report_admission();
        }
    }

    /// Lends a slot of `slots` to a request that has borrowed it `borrows` times, unless a copy of
    /// that request has done so too.
    pub(super) fn lend(self: Arc<Self>, slots: &SlotQueue, borrows: u8) -> Option<BorrowedSlot> {
        if !std::ptr::addr_eq(self.tool(), slots) {
            return None;
        }
        let mut state = self.lock();
        if state.slot.is_none() || state.direction.is_none() {
            return None;
        }
        self.borrowers.compare_exchange(borrows, borrows.checked_add(1)?, Relaxed, Relaxed).ok()?;
        state.handlers_beneath += 1;
        drop(state);
        Some(BorrowedSlot { owner: self, has_handler: true })
    }

    #[inline]
    pub(super) fn has_borrowers(&self) -> bool {
        self.borrowers.load(Relaxed) > 0
    }

    /// A share in the slot, unless the request has given it up.
    pub(super) fn share(&self) -> Option<Arc<Slot>> {
        self.confirm(self.lock());
        let mut state = self.lock();
        let shared = match state.slot.take()? {
            Held::Alone(slot) => Arc::new(slot),
            Held::Shared(shared) => shared,
        };
        state.slot = Some(Held::Shared(shared.clone()));
        Some(shared)
    }

    pub(super) fn can_withdraw(&self) -> bool {
        self.lock().unconfirmed().is_some()
    }

    /// Undoes a queue's admission, so that the request can wait in that queue for a ceiling. The
    /// ceiling then watches its client.
    pub(super) fn withdraw(&self) -> Option<Arc<TurnQueue>> {
        let mut state = self.lock();
        state.unconfirmed()?;
        let Some(Held::Alone(Slot::Turn(guard, _))) = state.slot.take() else { return None };
        state.direction = None;
        drop(state);
        Some(guard.withdraw())
    }

    /// The queue's real admission, after [`Self::withdraw`].
    pub(super) fn readmit(&self, mut guard: TurnGuard) {
        guard.start();
        let _none = { self.lock().slot.replace(Held::Alone(Slot::Turn(guard, self.resource))) };
    }

    /// Frees the slot ahead of the body that holds it.
    pub(super) fn free_slot(&self) {
        let _slot = { self.lock().slot.take() };
    }
}
