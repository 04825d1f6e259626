//! What happens to a request while it waits on its client.
//!
//! Such a request does no work. When others need its slot it stands aside, and from then on it has a
//! slot only while its handler or its body is being polled. `take_back.rs` decides when it must stand
//! aside, and when it is cut.

use std::{
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::Body;
use tokio::time::Instant;
use tower::BoxError;

use super::{
    pace::{Direction, Pace},
    pieces::Polled,
    revocable::Revoke,
    slot::{Held, RequestSlot, RequestState, Slot},
};
use crate::{
    core::outcome::Ending,
    limiter::Permit,
    sync::{MutexGuard, wake},
};

/// A reader that has been woken gets this long to be scheduled, before the wait counts against its client.
const WAKE_UP_TIME: Duration = Duration::from_millis(500);

const MOST_UNREPORTED: usize = 16 << 10;

const NO_READER: usize = 0;

/// Tells tasks apart, and is never [`NO_READER`].
fn waker_id(waker: &Waker) -> usize {
    waker.data().addr() | 1
}

impl RequestState {
    /// The request's permit, if nobody else has a share in it.
    pub(super) fn own_permit(&self) -> Option<&Permit> {
        // A handler beneath is the one that waits for the upload, but it does not wait for the download.
        if self.handlers_beneath > 0 && self.direction != Some(Direction::Upload) {
            return None;
        }
        let slot = match self.slot.as_ref()? {
            Held::Alone(slot) => slot,
            Held::Shared(slot) => Some(&**slot).filter(|_| Arc::strong_count(slot) == 1)?,
        };
        if let Slot::Permit(permit) = slot { Some(permit) } else { None }
    }

    pub(super) fn is_aside(&self) -> bool {
        self.slot.is_none() && self.place.is_some()
    }
}

impl RequestSlot {
    /// Puts it on its tool's list of work that can stall, from now until the request ends.
    fn watch(self: &Arc<Self>) -> MutexGuard<'_, RequestState> {
        // Before our own lock: the list locks its members while it is held.
        let watch = self.tool().stalls().map(|stalls| stalls.watch(Arc::<Self>::downgrade(self)));
        self.is_watched.store(true, Relaxed);
        let mut state = self.lock();
        state.watch = watch;
        state
    }

    /// The handler has an upload to read.
    pub(super) fn watch_upload(self: &Arc<Self>, handler: Arc<dyn Revoke>) {
        self.watch().work = Some(handler);
    }

    /// The response has started, and waits for the client to read it.
    pub(super) fn begin_download(self: &Arc<Self>, body: Option<Arc<dyn Revoke>>) {
        if self.origin.is_outbound {
            return self.confirm(self.lock());
        }
        let now = Instant::now();
        let mut state = if self.is_watched.load(Relaxed) { self.lock() } else { self.watch() };
        if state.direction == Some(Direction::Upload) {
            (state.direction, state.work) = (Some(Direction::Download), body);
            state.pace = Pace::NEW;
            state.pace.begin_silence(now);
            self.is_slow.store(false, Relaxed);
        }
        self.is_working.store(false, Relaxed);
        self.confirm(state);
    }

    /// Whether it gives up its slot whenever it waits on its client.
    #[inline]
    pub(super) fn is_slow(&self) -> bool {
        self.is_slow.load(SeqCst)
    }

    /// Ready once it has a slot, and its handler or its body may be polled. [`Self::poll_handler`] or
    /// [`Self::poll_body`] must follow.
    #[inline]
    pub(super) fn poll_work(self: &Arc<Self>, waker: &Waker) -> Poll<()> {
        // In this order, whoever makes it slow either sees the work or is seen by it.
        self.is_working.store(true, SeqCst);
        if self.is_slow() { self.poll_return(waker) } else { Poll::Ready(()) }
    }

    #[inline(never)]
    fn poll_return(self: &Arc<Self>, waker: &Waker) -> Poll<()> {
        let (responder, now) = (waker.clone(), Instant::now());
        let mut state = self.lock();
        let Some(place) = state.place.clone().filter(|_| state.slot.is_none()) else {
            return Poll::Ready(());
        };
        let is_download = state.direction == Some(Direction::Download);
        if is_download {
            state.pace.end_silence(now, Direction::Download);
            self.relay_wake_ups();
            // An uncollected slot may have been taken back since `poll_work` set this.
            self.is_working.store(true, SeqCst);
        }
        let is_call = self.is_timed && state.direction == Some(Direction::Upload);
        state.wants_slot_since.get_or_insert(now);
        let _stale = state.responder.replace(responder);
        drop(state);

        let own_waker = is_download.then(|| Waker::from(self.clone()));
        let permit = ready!(place.poll_slots(own_waker.as_ref().unwrap_or(waker), is_call));
        let mut state = self.lock();
        state.wants_slot_since = None;
        if !self.is_revoked() {
            state.slot = Some(Held::Alone(Slot::Permit(permit)));
        }
        drop(state);
        Poll::Ready(())
    }

    /// Polls a handler that has an upload, and notices if it has stopped waiting for that.
    #[inline]
    pub(super) fn poll_handler<F: Future>(
        &self,
        mut handler: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let own = waker_id(cx.waker());
        let was_waiting = self.last_reader.load(Relaxed) == own;
        self.last_reader.store(NO_READER, Relaxed);
        let mut polled = handler.as_mut().poll(cx);
        // A timeout polls the upload and then gives up on it, so only a second poll shows what it waits for.
        let has_waited = polled.is_pending() && self.last_reader.load(Relaxed) == own;
        if has_waited {
            self.last_reader.store(NO_READER, Relaxed);
            polled = handler.poll(cx);
        }
        if polled.is_pending() {
            let has_no_reader = self.last_reader.load(Relaxed) == NO_READER;
            self.pause_handler(cx.waker(), (was_waiting || has_waited) && has_no_reader);
        }
        polled
    }

    fn pause_handler(&self, responder: &Waker, has_stopped_waiting: bool) {
        let (responder, now) = (responder.clone(), has_stopped_waiting.then(Instant::now));
        now.inspect(|&now| self.stop_waiting_for_upload(now));
        let mut state = self.lock();
        let _stale = state.responder.replace(responder);
        self.is_working.store(false, Relaxed);
        self.stand_aside_if_slow(state);
    }

    /// The layers above are told too. To them the upload's reader is this slot, so they cannot see for
    /// themselves that the handler has stopped waiting.
    fn stop_waiting_for_upload(&self, now: Instant) {
        let mut state = self.lock();
        if state.direction == Some(Direction::Upload) {
            state.pace.end_silence(now, Direction::Upload);
        }
        drop(state);
        if let Some(above) = self.above.get().and_then(Weak::upgrade) {
            above.stop_waiting_for_upload(now);
        }
    }

    /// Polls the response body. If that gives data and has more, [`Self::pause_body`] must follow.
    #[inline(always)]
    pub(super) fn poll_body<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        self: &Arc<Self>,
        body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Polled {
        let wakes = self.body_wakes.load(SeqCst);
        let own_waker = (wakes != 0).then(|| Waker::from(self.clone()));
        let polled =
            body.poll_frame(&mut Context::from_waker(own_waker.as_ref().unwrap_or(cx.waker())));
        if polled.is_pending() && !self.origin.is_outbound {
            self.await_body(cx.waker(), wakes);
        }
        polled.map_err(Into::into)
    }

    /// The body waits for its own next frame, which is no fault of the client's. `wakes` is the count from
    /// before it was polled.
    #[inline(never)]
    fn await_body(&self, reader: &Waker, wakes: usize) {
        // The next frame must start a silence.
        let unreported = self.unreported.swap(MOST_UNREPORTED, Relaxed);
        let reader = reader.clone();
        let mut state = self.end_download_silence(Instant::now(), unreported % MOST_UNREPORTED);
        let _stale = state.responder.replace(reader);
        self.is_working.store(false, Relaxed);
        drop(state);
        if wakes != 0 && self.body_wakes.load(SeqCst) != wakes {
            self.body_moved();
        }
    }

    /// The body has given `bytes` for the client to read.
    #[inline]
    pub(super) fn pause_body(&self, bytes: usize) {
        if self.origin.is_outbound {
            return;
        }
        // Only the sum of the silences matters, so a run of small frames spares the clock and the lock.
        let unreported = self.unreported.load(Relaxed);
        let total = unreported.saturating_add(bytes);
        if total < MOST_UNREPORTED && self.settings.stall_timeout.is_none() && !self.is_slow() {
            self.unreported.store(total, Relaxed);
            return self.is_working.store(false, Relaxed);
        }
        self.unreported.store(0, Relaxed);
        let now = Instant::now();
        let mut state = self.end_download_silence(now, unreported % MOST_UNREPORTED + bytes);
        if state.direction == Some(Direction::Download) {
            state.pace.begin_silence(now);
        }
        self.is_working.store(false, Relaxed);
        self.stand_aside_if_slow(state);
    }

    fn end_download_silence(&self, now: Instant, bytes: usize) -> MutexGuard<'_, RequestState> {
        let mut state = self.lock();
        if state.direction == Some(Direction::Download) {
            state.pace.end_silence(now, Direction::Download);
            state.pace.add(bytes, Direction::Download);
            self.relay_wake_ups();
        }
        state
    }

    /// Has the body's wake-ups pass through this slot from now on. A layer above, such as compression, can
    /// answer its client while the body is pending, and then never poll again because that client has
    /// stopped. Only a wake-up that no poll follows shows this. A short response fits in the socket's
    /// buffers, so it is spared the cost.
    fn relay_wake_ups(&self) {
        if self.body_wakes.load(Relaxed) == 0 {
            self.body_wakes.store(1, SeqCst);
        }
    }

    /// The body can go on, so from now it waits for its reader.
    fn body_moved(&self) {
        self.body_wakes.fetch_add(2, SeqCst);
        let now = Instant::now();
        let mut state = self.lock();
        if state.direction == Some(Direction::Download) {
            state.pace.begin_silence(now + WAKE_UP_TIME);
        }
        let readers = [state.responder.take(), state.upload_reader.take()];
        drop(state);
        readers.into_iter().for_each(wake);
    }

    /// The upload, of which `bytes` more have been read, is about to be polled. False if its silence no
    /// longer counts.
    pub(super) fn await_upload(&self, reader: &Waker, bytes: usize) -> bool {
        self.last_reader.store(waker_id(reader), Relaxed);
        let (reader, now) = (reader.clone(), Instant::now());
        let mut state = self.lock();
        if state.direction != Some(Direction::Upload) {
            return false;
        }
        state.pace.add(bytes, Direction::Upload);
        state.pace.begin_silence(now);
        let _stale = state.upload_reader.replace(reader);
        self.stand_aside_if_slow(state);
        true
    }

    /// Nobody waits for the upload any longer. Returns who did.
    pub(super) fn upload_moved(&self) -> Option<Waker> {
        let now = Instant::now();
        let mut state = self.lock();
        if state.direction == Some(Direction::Upload) {
            state.pace.end_silence(now, Direction::Upload);
        }
        // The reader may be another task, and only the handler's asks for the slot back.
        let responder = state.is_aside().then(|| state.responder.take()).flatten();
        let reader = state.upload_reader.take();
        drop(state);
        wake(responder);
        reader
    }

    /// True if it gave up its slot.
    #[inline]
    pub(super) fn stand_aside_if_slow(&self, mut state: MutexGuard<'_, RequestState>) -> bool {
        let is_idle = || self.silence(&state).is_some() && state.own_permit().is_some();
        if !(self.is_slow() && is_idle()) {
            return false;
        }
        let slot = state.slot.take();
        drop(state);
        // Its time says nothing of the service, so an adaptive limit must not learn from it.
        if let Some(Slot::Permit(permit)) = slot.as_ref().map(Held::slot) {
            permit.end_call(Ending::Ignored);
        }
        true
    }

    pub(super) fn silence(&self, state: &RequestState) -> Option<Instant> {
        let counts = state.direction.is_some() && !self.is_working.load(SeqCst);
        state.pace.silent_since().filter(|_| counts)
    }
}

/// Wakes the reader of the upload, and later of the response. Bytes that arrive end an upload's silence,
/// even if the handler is too busy to read them.
impl Wake for RequestSlot {
    fn wake(self: Arc<Self>) {
        if self.body_wakes.load(SeqCst) == 0 {
            wake(self.upload_moved())
        } else {
            self.body_moved()
        }
    }
}
