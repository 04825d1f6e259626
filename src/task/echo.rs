//! Tells a task's failure from its echo in a sibling.
//!
//! A consumer that fails drops its receiver before it returns. Its producer, on another thread, can
//! be told `Closed` and fail of that before the group has heard of the real error. So a channel notes
//! both events on the thread, and a group reads what a task's last poll left there.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// How often receivers have closed a channel. The channel's lock orders each count before the
/// refusals that it causes.
static HANG_UPS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static TRACE: Cell<Trace> = const { Cell::new(Trace::EMPTY) };
}

/// What one poll did with channels, dated by [`HANG_UPS`].
#[derive(Clone, Copy, Default)]
pub(super) struct Trace {
    hung_up: Option<u64>,
    refused: Option<u64>,
}

impl Trace {
    const EMPTY: Self = Self { hung_up: None, refused: None };

    #[inline]
    pub(super) fn begin() {
        TRACE.set(Self::EMPTY);
    }

    pub(super) fn of_this_poll() -> Self {
        TRACE.get()
    }

    /// Whether it was refused by a closed channel, after `other` had closed one.
    pub(super) fn is_echo_of(self, other: Self) -> bool {
        other.hung_up.zip(self.refused).is_some_and(|(hung_up, refused)| hung_up <= refused)
    }
}

/// The receiving end is about to close its channel.
pub(super) fn hang_up() {
    let (now, trace) = (HANG_UPS.fetch_add(1, Relaxed) + 1, TRACE.get());
    TRACE.set(Trace { hung_up: trace.hung_up.or(Some(now)), ..trace });
}

/// A send has found its channel closed.
#[cold]
pub(super) fn refused() {
    let (now, trace) = (HANG_UPS.load(Relaxed), TRACE.get());
    TRACE.set(Trace { refused: trace.refused.or(Some(now)), ..trace });
}
