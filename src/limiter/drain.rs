//! Waiting for a limiter to empty.

use std::{error::Error, fmt, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use super::{engine::Engine, state::Phase};
use crate::time::endless_if_vast;

/// What a drain left behind when its time ran out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    name: Arc<str>,
    /// Slots that are still held.
    pub running: usize,
    /// Waiters that were refused with [`Reason::Closed`](crate::Reason::Closed) at the deadline.
    pub abandoned: usize,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, running, abandoned } = self;
        write!(
            f,
            "limiter {name:?} did not drain in time: {running} still running, {abandoned} abandoned in the queue"
        )
    }
}

impl Error for Unfinished {}

/// A place among those to wake when the limiter is idle.
pub(super) struct Drain {
    engine: Arc<Engine>,
    key: usize,
}

impl Drain {
    pub(super) fn begin(engine: Arc<Engine>) -> Self {
        let key = engine.step(|state, step| {
            state.enter(step, Phase::Draining);
            state.drains.insert(None)
        });
        Self { engine, key }
    }

    pub(super) fn idle(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            let waker = cx.waker().clone();
            let mut state = self.engine.state.lock();
            let _stale = state.drains[self.key].replace(waker);
            let is_idle = state.is_idle(&self.engine.slots);
            drop(state);
            if is_idle { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    pub(super) async fn finish(self, grace: Duration) -> Result<(), Unfinished> {
        if tokio::time::timeout(endless_if_vast(grace), self.idle()).await.is_ok() {
            return Ok(());
        }
        match (self.engine.close(), self.engine.stats().in_flight) {
            (0, 0) => Ok(()),
            (abandoned, running) => {
                Err(Unfinished { name: self.engine.name().clone(), running, abandoned })
            }
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let _waker = { self.engine.state.lock().drains.remove(self.key) };
    }
}
