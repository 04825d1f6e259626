//! What one connection's task, socket, requests and server share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    cause::Cause,
    listener::Accepted,
    peer::Peer,
    settings::Settings,
    stream::{Stream, Unsent},
    watchdog::{Action, LINGER, Watchdog},
    work::{Item, Phase, Work},
};
use crate::{
    error::Rejection,
    sync::{Mutex, wake},
};

/// What all the connections of a server share.
pub(super) struct Common {
    pub(super) settings: Settings,
    /// How many connections are waiting for their clients.
    awaiting_clients: AtomicUsize,
    full: Rejection,
}

impl Common {
    pub(super) fn new(settings: Settings, full: Rejection) -> Self {
        Self { settings, awaiting_clients: AtomicUsize::new(0), full }
    }
}

pub(super) struct Connection {
    pub(super) common: Arc<Common>,
    pub(super) peer: Peer,
    pub(super) stream: Stream,
    pub(super) accepted_at: Instant,
    /// The task is running and will look at `state` afterwards, so a change need not wake it.
    /// It is cleared, and read, under that lock.
    is_polling: AtomicBool,
    state: Mutex<State>,
}

struct State {
    work: Work,
    watchdog: Watchdog,
    task: Option<Waker>,
    /// Counted in [`Common::awaiting_clients`].
    awaits_client: bool,
    is_aborted: bool,
    /// The task is in [`Connection::poll_until`], so any change may matter.
    wakes_on_any_change: bool,
}

impl State {
    fn register(&mut self, cx: &Context<'_>) {
        // It is always polled by the one task that was spawned for it.
        self.task.get_or_insert_with(|| cx.waker().clone());
    }
}

impl Connection {
    pub(super) fn new(Accepted { transport, peer }: Accepted, common: Arc<Common>) -> Self {
        let accepted_at = Instant::now();
        // Spread out, so that clients that came together do not all come back together.
        let max_age = common.settings.max_age.map(|age| age.mul_f64(1.0 - 0.2 * fastrand::f64()));
        let state = State {
            work: Work::default(),
            watchdog: Watchdog::new(accepted_at, max_age, &common.settings),
            task: None,
            awaits_client: false,
            is_aborted: false,
            wakes_on_any_change: false,
        };
        let (stream, state) = (Stream::new(transport), Mutex::new(state));
        Self { common, peer, stream, accepted_at, is_polling: AtomicBool::new(false), state }
    }

    /// Changes what is in progress, and wakes the connection's task if that moves a deadline.
    #[inline]
    pub(super) fn update(&self, change: impl FnOnce(&mut Work)) {
        let mut state = self.state.lock();
        change(&mut state.work);
        if !self.is_polling.load(Relaxed)
            && (state.wakes_on_any_change || state.work.phase() != state.watchdog.phase())
        {
            let task = state.task.clone();
            drop(state);
            wake(task);
        }
    }

    pub(super) fn inspect<R>(&self, read: impl FnOnce(&Work, &Watchdog) -> R) -> R {
        let state = self.state.lock();
        read(&state.work, &state.watchdog)
    }

    /// The task promises to call [`Self::step`] or [`Self::poll_until`] before it sleeps.
    #[inline]
    pub(super) fn begin_poll(&self) {
        self.is_polling.store(true, Relaxed);
    }

    pub(super) fn step(&self, cx: &Context<'_>) -> Action {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        self.is_polling.store(false, Relaxed);
        state.register(cx);
        if state.is_aborted {
            return Action::Close;
        }
        let action = state.watchdog.step(now, &mut state.work, &self.common.settings);
        self.count_as_awaiting(state, state.watchdog.awaits_client());
        action
    }

    /// Waits in the connection's own task.
    pub(super) fn poll_until(&self, cx: &Context<'_>, is_done: fn(&Work) -> bool) -> Poll<()> {
        let mut state = self.state.lock();
        self.is_polling.store(false, Relaxed);
        state.register(cx);
        state.wakes_on_any_change = true;
        if is_done(&state.work) { Poll::Ready(()) } else { Poll::Pending }
    }

    #[inline]
    fn count_as_awaiting(&self, state: &mut State, awaits_client: bool) {
        match (std::mem::replace(&mut state.awaits_client, awaits_client), awaits_client) {
            (false, true) => self.common.awaiting_clients.fetch_add(1, Relaxed),
            (true, false) => self.common.awaiting_clients.fetch_sub(1, Relaxed),
            _ => return,
        };
    }

    /// Refuses a new upload or download if seven eighths of the ceiling already wait for clients.
    ///
    /// For its first seconds a client that never reads looks like one that reads slowly, so
    /// neither can be cut. Refusing keeps the last eighth for requests that end at once.
    #[inline]
    pub(super) fn admit_transfer(&self) -> Result<(), Rejection> {
        let Common { settings, awaiting_clients, full } = &*self.common;
        let most = settings.max_connections - settings.max_connections / 8;
        if awaiting_clients.load(Relaxed) < most || self.state.lock().awaits_client {
            return Ok(());
        }
        self.close_gracefully(Some(Cause::Crowded), LINGER);
        Err(full.clone())
    }

    /// Begins to close a connection that has reached its `max_age`, and says whether it has.
    #[inline]
    pub(super) fn retire_if_old(&self) -> bool {
        let is_old = self.common.settings.max_age.is_some()
            && self.inspect(|_, watchdog| watchdog.is_old(Instant::now()));
        if is_old {
            self.close_gracefully(Some(Cause::MaxAge), LINGER);
        }
        is_old
    }

    fn instruct<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let (result, task) = (change(&mut state), state.task.clone());
        drop(state);
        wake(task);
        result
    }

    pub(super) fn close_gracefully(&self, cause: Option<Cause>, linger: Duration) {
        self.instruct(|state| state.watchdog.close_gracefully(cause, linger));
    }

    pub(super) fn announce_again(&self) {
        self.state.lock().watchdog.announce_again();
    }

    /// Closes the socket now, and has the task stop. Gives the number of requests that this cut.
    pub(super) fn abort(&self) -> usize {
        let requests = self.instruct(|State { work, is_aborted, .. }| {
            *is_aborted = true;
            // A response may be wholly in hyper's buffers, with nothing else left of its request.
            work.in_progress().max(u32::from(work.phase() != Phase::Idle)) as usize
        });
        let unsent = if requests > 0 { Unsent::Discard } else { Unsent::Deliver };
        if self.stream.close(unsent) { requests } else { 0 }
    }

    /// Closes the socket from its own task. Gives the cause, if that is still to be reported.
    pub(super) fn close(&self) -> Option<Cause> {
        let mut state = self.state.lock();
        self.count_as_awaiting(&mut state, false);
        // Whoever aborts it closes it, and reports that.
        if state.is_aborted {
            return None;
        }
        let cause = state.watchdog.cause();
        drop(state);
        let unsent =
            if cause.is_some_and(Cause::is_cut) { Unsent::Discard } else { Unsent::Deliver };
        self.stream.close(unsent).then_some(cause)?
    }
}

/// One [`Item`] of a connection's work, which it removes when dropped.
pub(super) struct Counted {
    pub(super) connection: Arc<Connection>,
    item: Item,
}

impl Counted {
    #[inline]
    pub(super) fn new(connection: &Arc<Connection>, item: Item) -> Self {
        Self::with(connection, item, |_| {})
    }

    /// Makes another change under the same lock.
    #[inline]
    pub(super) fn with(
        connection: &Arc<Connection>,
        item: Item,
        also: impl FnOnce(&mut Work),
    ) -> Self {
        connection.update(|work| {
            work.add(item);
            also(work);
        });
        Self { connection: connection.clone(), item }
    }
}

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        self.connection.update(|work| work.remove(self.item));
    }
}
