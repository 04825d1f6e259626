//! The ways in which a crew winds down.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Waker,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{Crew, Front, Phase, Post, State, Tally};
use crate::{Reason, Rejection};

impl<C: Front> Crew<C> {
    /// Cancelled when the crew stops. Cancelling it does nothing to the crew.
    pub(in crate::task) fn token(&self) -> CancellationToken {
        let mut state = self.lock();
        let (token, is_stopped) = (state.token.get_or_insert_default().clone(), state.is_stopped());
        drop(state);
        if is_stopped {
            token.cancel();
        }
        token.child_token()
    }

    pub(in crate::task) fn cancel_token(&self) {
        let token = self.lock().token.get_or_insert_default().clone();
        token.cancel();
    }

    pub(in crate::task) fn set_grace(&self, grace: Duration) {
        self.lock().grace = Some(grace);
    }

    /// Why some job did not get to finish, if one did not.
    pub(in crate::task) fn interruption(&self) -> Option<Rejection> {
        let state = self.lock();
        state.cause.clone().filter(|_| state.interrupted)
    }

    /// Moves on to `Sealed` or `Draining`.
    pub(in crate::task) fn wind_down(&self, phase: Phase) -> Tally {
        let mut state = self.lock();
        state.phase = state.phase.max(phase);
        self.is_shut.fetch_or(phase >= Phase::Draining, Relaxed);
        let tally = state.tally;
        self.unlock_and_tell(state);
        tally
    }

    pub(in crate::task) fn stop_for(self: &Arc<Self>, reason: Reason) {
        self.stop(self.engine.rejection(reason), false);
    }

    /// Starts nothing more, and ends what runs: at once, or after the grace period.
    /// `lost_a_job` is for a job that was refused before the crew could count it.
    pub(in crate::task) fn stop(self: &Arc<Self>, cause: Rejection, lost_a_job: bool) {
        let mut state = self.lock();
        state.interrupted |= lost_a_job;
        if state.is_stopped() {
            return;
        }
        // As when a group is dropped after its `wait`.
        let has_none_to_tell = state.is_over() && state.token.is_none();
        let grace = state.grace.filter(|_| state.tally.unfinished > 0);
        state.interrupted |= state.tally.unfinished > 0;
        state.cause = Some(cause);
        state.phase = if grace.is_some() { Phase::Stopping } else { Phase::Aborting };
        self.is_shut.store(true, Relaxed);
        self.is_aborting.store(grace.is_none(), Relaxed);
        if has_none_to_tell {
            return;
        }
        let (reason, token) = (state.reason(), state.token.clone());
        let (unstarted, workers) = (std::mem::take(&mut state.ready), state.roster.wakers());
        drop(state);

        // First, so that the slots which come free go to nobody.
        self.close_queue(reason);
        self.front.stopped();
        token.inspect(CancellationToken::cancel);
        workers.into_iter().for_each(Waker::wake);
        unstarted.into_iter().for_each(|job| self.abort_job(job));
        self.changed.notify_waiters();
        if let Some(grace) = grace {
            let _inside = self.runtime().handle.enter();
            self.watch(tokio::time::sleep(grace), Self::abort);
        }
    }

    /// Ends the grace period.
    fn abort(self: &Arc<Self>) {
        let mut state = self.lock();
        state.phase = Phase::Aborting;
        self.is_aborting.store(true, Relaxed);
        let workers = state.roster.wakers();
        drop(state);
        workers.into_iter().for_each(Waker::wake);
    }

    /// Does `then` after `event`, whether or not the owner is looking, unless all is over by then.
    #[track_caller]
    pub(in crate::task) fn watch(
        self: &Arc<Self>,
        event: impl Future<Output = ()> + Send + 'static,
        then: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        let runtime = self.bind();
        self.lock().tasks += 1;
        let post = Post(self.clone());
        runtime.spawn(async move {
            let crew = &post.0;
            if crew.unless(State::is_over, event).await.is_some() {
                then(crew);
            }
        });
    }
}
