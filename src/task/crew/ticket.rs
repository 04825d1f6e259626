//! A job in the engine's queue. It has no task: the engine's wake-up itself moves it on.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use super::{Crew, Fault, Front, Job, Origin};
use crate::{
    Permit, Rejection,
    limiter::{Ending, Waiter},
    task::{Refused, lock::Mutex},
};

struct Ticket<C> {
    crew: Arc<Crew<C>>,
    stage: Mutex<Stage<C>>,
}

enum Stage<C> {
    Parked(Waiter, Job<C>),
    /// Someone has taken the job out, to look for its answer or to move it on.
    Polling,
    /// The same, and they must look again.
    Woken,
}

impl<C: Front> Crew<C> {
    /// Runs a job when its turn comes, whether or not anyone is waiting for its result.
    pub(super) fn enqueue<F>(
        self: &Arc<Self>,
        mut waiter: Waiter,
        work: F,
        make: impl FnOnce(F, Origin) -> Job<C>,
    ) -> Result<(), Refused<F>> {
        let origin = Origin::current();
        let accepted = self.lock().accept();
        let index = match accepted {
            Ok(index) => index,
            Err(reason) => {
                let rejection = waiter.give_up(reason).err();
                self.front.left_the_queue();
                return Err(Refused::new(
                    rejection.unwrap_or_else(|| self.engine.abort(reason)),
                    work,
                ));
            }
        };
        let mut job = make(work, origin);
        job.stub.index = index;
        let _inside = self.engine.times_its_waiters().then(|| self.runtime().handle.enter());
        let ticket = Arc::new(Ticket { crew: self.clone(), stage: Mutex::new(Stage::Polling) });
        ticket.look(waiter, job, false);
        Ok(())
    }

    /// Answers a job that was refused too late to be handed back.
    pub(in crate::task) fn turn_away(self: &Arc<Self>, mut job: Job<C>, rejection: Rejection) {
        job.cut(Fault::Dropped(rejection));
        job.reply(self);
    }

    fn move_on(self: &Arc<Self>, mut job: Job<C>, answer: Result<Permit, Rejection>) {
        self.front.left_the_queue();
        match answer {
            Ok(permit) => {
                job.stub.permit = Some(permit.timed(Ending::Success));
                let state = self.lock();
                if state.is_stopped() {
                    let reason = state.reason();
                    drop(state);
                    // The thread that stopped the crew may not have closed the queue yet. This slot
                    // would then pass down all of it, each job a stack frame deeper.
                    self.engine.close_for(reason);
                    self.abort_job(job);
                } else {
                    self.assign(state, job);
                }
            }
            Err(rejection) => {
                job.cut(Fault::Dropped(rejection));
                self.retire(job, false);
            }
        }
    }
}

impl<C: Front> Ticket<C> {
    /// Polls with no lock held, since polling the waiter runs the user's recorder and other wakers,
    /// and can wake this one.
    fn look(self: &Arc<Self>, mut waiter: Waiter, job: Job<C>, mut was_woken: bool) {
        loop {
            let mut poll = |waker: &Waker| waiter.poll_slot(&mut Context::from_waker(waker));
            // One that was woken has its answer, and needs no waker to collect it.
            let mut answer = if was_woken { poll(Waker::noop()) } else { Poll::Pending };
            if answer.is_pending() {
                answer = poll(&Waker::from(self.clone()));
            }
            if let Poll::Ready(answer) = answer {
                return self.crew.move_on(job, answer);
            }
            let mut stage = self.stage.lock();
            was_woken = matches!(*stage, Stage::Woken);
            if !was_woken {
                *stage = Stage::Parked(waiter, job);
                return;
            }
            *stage = Stage::Polling;
        }
    }
}

impl<C: Front> Wake for Ticket<C> {
    fn wake(self: Arc<Self>) {
        let mut stage = self.stage.lock();
        match std::mem::replace(&mut *stage, Stage::Polling) {
            Stage::Parked(waiter, job) => {
                drop(stage);
                self.look(waiter, job, true);
            }
            Stage::Polling | Stage::Woken => *stage = Stage::Woken,
        }
    }
}
