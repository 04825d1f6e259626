//! A pool's plain first-in-first-out queue, kept beside its workers.
//!
//! Such a queue has no policy to apply: nobody is evicted, reordered or timed out. Its jobs wait here
//! and take the engine's slots in turn, at a third of the cost of a place in the engine's queue. In
//! return, whoever frees a slot must [`advance`](Crew::advance) the line.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Crew, Fault, Front, Job, KEPT_BYTES, Origin, State};
use crate::{
    Claim, Reason,
    limiter::{Annex, Annexed},
    observe::census::Census,
    task::{Refused, burst, lock::MutexGuard},
};

impl<C: Front> Crew<C> {
    /// Whether anyone is in line, whom a newcomer must not pass.
    #[inline]
    pub(in crate::task) fn has_line(&self) -> bool {
        self.has_line.load(Relaxed)
    }

    /// For a job that has a place.
    #[inline]
    pub(in crate::task) fn line_up<F>(
        self: &Arc<Self>,
        claim: &Claim,
        work: F,
        make: impl FnOnce(F, Origin) -> Job<C>,
    ) -> Result<(), Refused<F>> {
        let (since, origin) = (self.engine.annex_clock(), Origin::current());
        let mut state = self.lock();
        match state.accept() {
            Ok(index) => {
                let mut job = make(work, origin);
                job.stub.index = index;
                state.line.push_back((job, self.engine.join_annex(claim, since)));
                self.has_line.store(true, Relaxed);
                if !self.advance_locked(state) {
                    self.engine.report_annex();
                }
                Ok(())
            }
            Err(reason) => {
                drop(state);
                self.front.left_the_queue();
                Err(Refused::new(self.engine.refuse(reason), work))
            }
        }
    }

    /// Gives every free slot to the line.
    pub(in crate::task) fn advance(self: &Arc<Self>) {
        self.advance_locked(self.lock());
    }

    /// False if nobody moved.
    #[inline]
    pub(super) fn advance_locked<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State<C>>,
    ) -> bool {
        let mut moved = false;
        while !state.is_stopped()
            && let Some(permit) =
                state.line.front().and_then(|(_, at)| self.engine.admit_annexed(at))
            && let Some((mut job, annexed)) = burst::pop_front(&mut state.line, KEPT_BYTES)
        {
            let is_last = state.line.is_empty();
            if is_last {
                self.has_line.store(false, Relaxed);
            }
            job.stub.permit = Some(permit);
            self.assign(state, job);
            self.engine.end_annexed(&annexed, Ok(()));
            self.front.left_the_queue();
            if is_last || !self.engine.has_a_free_slot() {
                return true;
            }
            (state, moved) = (self.lock(), true);
        }
        moved
    }

    /// Refuses whoever waits, here or in the engine, and all who come later.
    pub(in crate::task) fn close_queue(self: &Arc<Self>, reason: Reason) {
        // Nobody can join it afterwards, since a crew stops taking jobs before it closes its queue.
        let line = std::mem::take(&mut self.lock().line);
        self.engine.close_for(reason);
        for (mut job, annexed) in line {
            self.engine.end_annexed(&annexed, Err(reason));
            job.cut(Fault::Dropped(self.engine.rejection(reason)));
            self.retire(job, false);
        }
    }
}

impl<C: Front> Annex for Crew<C> {
    fn waiting(&self, census: Option<&mut Census>) -> usize {
        let state = self.lock();
        if let Some(census) = census {
            state.line.iter().for_each(|(_, annexed)| annexed.count(census));
        }
        state.line.len()
    }
}

/// A job in line.
pub(super) type Lined<C> = (Job<C>, Annexed);
