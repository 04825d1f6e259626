//! A task that runs one job after another.

use std::{
    cell::Cell,
    pin::{Pin, pin},
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{task::coop, time::Instant};

use super::{
    Front, Job, KEPT_BYTES, Phase, Post,
    roster::{Duty, Rest},
};
use crate::{Reason, task::burst};

thread_local! {
    /// Whether another worker has been called during this one's turn. tokio keeps that one on this
    /// thread, where no other can steal it, so a next job that blocked would hold up its job too.
    pub(super) static HAS_CALLED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Worker<C: Front> {
    seat: usize,
    job: Option<Job<C>>,
    is_dismissed: bool,
    /// Its last job had to wait, so the next is unlikely to end in the turn that starts it.
    expects_a_wait: bool,
    post: Post<C>,
}

impl<C: Front> Worker<C> {
    pub(super) fn new(post: Post<C>, seat: usize) -> Self {
        Self { seat, job: None, is_dismissed: false, expects_a_wait: false, post }
    }

    /// Takes the next job. `None` means that it should go home.
    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>, is_tired: bool) -> Poll<Option<Job<C>>> {
        let crew = &self.post.0;
        let mut state = crew.lock();
        if !state.line.is_empty() && crew.engine.has_a_free_slot() {
            crew.advance_locked(state);
            state = crew.lock();
        }
        let duty = state.roster.report(self.seat, cx.waker());
        let has_no_future = duty == Duty::Looking
            && state.phase == Phase::Draining
            && state.ready.is_empty()
            && state.line.is_empty();
        if duty == Duty::Dismissed || has_no_future || state.is_stopped() || state.is_over() {
            state.roster.resign(self.seat);
            crew.unlock_and_tell(state);
            return Poll::Ready(None);
        }
        if duty == Duty::Looking {
            if (is_tired || HAS_CALLED.get()) && !state.ready.is_empty() {
                drop(state);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if let Some(job) = burst::pop_front(&mut state.ready, KEPT_BYTES) {
                state.roster.set(self.seat, Duty::Busy);
                let call = crew.call_if_short(&mut state);
                drop(state);
                crew.make(call);
                return Poll::Ready(Some(job));
            }
            state.roster.set(self.seat, Duty::Idle);
        }
        let rest = state.roster.rest(self.seat);
        drop(state);
        if let Rest::Sweep(dismissed) = rest {
            dismissed.into_iter().for_each(Waker::wake);
            // Unlike a wake-up, this lets the timers, the sockets and `block_on` go first.
            let _pending = pin!(tokio::task::yield_now()).poll(cx);
        }
        Poll::Pending
    }

    /// It looks for work before it frees the slot, so that nobody is called for the slot's next job.
    #[inline]
    fn finish(&mut self, finished: bool) {
        let crew = &self.post.0;
        let mut job = self.job.take().expect("a job to finish");
        if crew.has_line() {
            // The line moves before the answer, so that a caller who has that finds room.
            job.stub.permit = None;
        }
        let mut state = crew.lock();
        state.roster.set(self.seat, Duty::Looking);
        state.tally.end(finished);
        crew.advance_locked(state);
        job.reply(crew);
    }
}

impl<C: Front> Future for Worker<C> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = &mut *self;
        let mut turn = Turn::default();
        HAS_CALLED.set(false);
        let mut has_waited = this.job.is_some();
        loop {
            if let Some(job) = &mut this.job {
                let is_aborting = this.post.0.is_aborting.load(Relaxed);
                if is_aborting {
                    this.post.0.cut_for_the_stop(job);
                } else {
                    ready!(job.poll(cx));
                }
                this.finish(!is_aborting);
                turn.end_job();
                this.expects_a_wait = std::mem::take(&mut has_waited);
            }
            let Some(mut job) = ready!(this.poll_next(cx, turn.is_over)) else {
                this.is_dismissed = true;
                return Poll::Ready(());
            };
            turn.begin_job(cx, this.expects_a_wait);
            let crew = &this.post.0;
            if let Some(reason) = crew.front.overdue() {
                crew.stop_for(reason);
                crew.cut_for_the_stop(&mut job);
                this.job = Some(job);
                this.finish(false);
            } else {
                this.job = Some(job);
            }
        }
    }
}

impl<C: Front> Drop for Worker<C> {
    fn drop(&mut self) {
        let crew = &self.post.0;
        if !self.is_dismissed {
            // Its runtime is shutting down, and will run nothing more.
            crew.stop_for(Reason::Closed);
            self.job.take().into_iter().for_each(|job| crew.abort_job(job));
        }
        let mut state = crew.lock();
        if state.roster.leave(self.seat) {
            state.ready.shrink_to_fit();
        }
    }
}

/// How long a worker may go from job to job before it lets other tasks run. Among those are the
/// callers that it has just woken, whom tokio keeps on this thread.
#[derive(Default)]
struct Turn {
    ended: u32,
    since: Option<Instant>,
    is_over: bool,
}

impl Turn {
    const LONGEST: Duration = Duration::from_micros(100);

    #[inline]
    fn begin_job(&mut self, cx: &mut Context<'_>, expects_a_wait: bool) {
        // A job that never waits still spends the task's budget.
        if let Poll::Ready(unit) = coop::poll_proceed(cx) {
            unit.made_progress();
        }
        if self.ended == 1 && !expects_a_wait {
            self.since = Some(Instant::now());
        }
    }

    /// Reads the clock less and less often, so that tiny jobs do not pay for it. A turn that was not
    /// timed is taken to be late.
    #[inline]
    fn end_job(&mut self) {
        self.ended += 1;
        let is_late = |since: Instant| since.elapsed() >= Self::LONGEST;
        self.is_over = !coop::has_budget_remaining()
            || (matches!(self.ended, 2 | 8 | 32) && self.since.is_none_or(is_late));
    }
}
