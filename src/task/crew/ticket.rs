//! A job in the engine's queue. It has no task: the engine's wake-up itself moves it on.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use super::{Crew, Fault, Front, Job};
use crate::{
    Permit, Rejection,
    limiter::{Ending, Waiter},
    task::{Refused, lock::Mutex},
    wake::Hold,
};

struct Ticket<C> {
    crew: Arc<Crew<C>>,
    waiting: Mutex<Option<(Waiter, Job<C>)>>,
}

impl<C: Front> Crew<C> {
    /// Runs a job when its turn comes, whether or not anyone is waiting for its result.
    pub(super) fn enqueue<F>(
        self: &Arc<Self>,
        mut waiter: Waiter,
        work: F,
        make: impl FnOnce(F) -> Job<C>,
    ) -> Result<(), Refused<F>> {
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
        let mut job = make(work);
        job.stub.index = index;
        let _inside = self.engine.times_its_waiters().then(|| self.runtime().handle.enter());
        let waiting = Mutex::new(Some((waiter, job)));
        let ticket = Arc::new(Ticket { crew: self.clone(), waiting });
        ticket.look(false);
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
                    drop(state);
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
    fn look(self: &Arc<Self>, was_woken: bool) {
        // Polling the waiter can wake it.
        let hold = Hold::new();
        let mut waiting = self.waiting.lock();
        let Some((waiter, _)) = &mut *waiting else { return };
        let mut poll = |waker: &Waker| waiter.poll_slot(&mut Context::from_waker(waker));
        // One that was woken has its answer, and needs no waker to collect it.
        let mut answer = if was_woken { poll(Waker::noop()) } else { Poll::Pending };
        if answer.is_pending() {
            answer = poll(&Waker::from(self.clone()));
        }
        if let Poll::Ready(answer) = answer {
            let (_, job) = waiting.take().expect("it was just polled");
            drop((waiting, hold));
            self.crew.move_on(job, answer);
        }
    }
}

impl<C: Front> Wake for Ticket<C> {
    fn wake(self: Arc<Self>) {
        self.look(true);
    }
}
