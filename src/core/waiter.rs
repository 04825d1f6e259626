//! A place in a queue, and its owner's side of every race for it.

use std::{fmt, sync::Arc, task::Waker};

use super::{
    dispatcher::{Dispatcher, Scheduler},
    list::Id,
    queue::{Counting, Entry, Standing, Step, WaitEnd},
    timer::{self, RuntimeId},
};
use crate::error::{Reason, Rejection};

/// A place in a queue. Dropping it gives up the place, or whatever it has been granted.
pub(crate) struct Waiter<S: Scheduler> {
    /// Gone once the answer has been collected. It moves into the guard.
    dispatcher: Option<Arc<Dispatcher<S>>>,
    id: Id,
}

/// What an admitted waiter has. The caller must make a guard of it at once, or it is never returned.
pub(crate) type Granted<S> = (Arc<Dispatcher<S>>, <S as Scheduler>::Grant);

/// What a poll found.
pub(crate) enum WaitPoll<S: Scheduler> {
    Waiting,
    /// It is at the front, and should itself try whatever it waits for.
    Front,
    Answered(Result<Granted<S>, Rejection>),
}

impl<S: Scheduler> Waiter<S> {
    #[inline]
    pub(crate) fn new(dispatcher: Arc<Dispatcher<S>>, id: Id) -> Self {
        Self { dispatcher: Some(dispatcher), id }
    }

    pub(crate) fn dispatcher(&self) -> &Arc<Dispatcher<S>> {
        self.dispatcher.as_ref().expect("polled after completion")
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> WaitPoll<S> {
        let (dispatcher, id) = (self.dispatcher(), self.id);
        let mut locked = dispatcher.lock();
        let (mut is_front, mut replaced) = (false, None);
        if locked.scheduler.waiters()[id].is_waiting() && locked.scheduler.acts_on_poll(id) {
            drop(locked);
            is_front = dispatcher.step(|scheduler, step| {
                scheduler.waiters()[id].is_waiting() && {
                    replaced = register(scheduler, id, waker);
                    scheduler.on_poll(step, id)
                }
            });
            locked = dispatcher.lock();
        } else if locked.scheduler.waiters()[id].is_waiting() {
            replaced = register(&mut locked.scheduler, id, waker);
        }
        if let Some(answer) = collect(&mut locked.scheduler, id) {
            drop((locked, replaced));
            return WaitPoll::Answered(self.conclude(answer));
        }
        let scheduler = &locked.scheduler;
        let Entry { expiry, since, .. } = scheduler.waiters()[id];
        // A loom model that has no runtime expires its waiters by hand.
        let is_timed = (!cfg!(all(test, feature = "_loom")) || RuntimeId::current().exists())
            && (expiry.is_some() || dispatcher.times_its_waiters(scheduler));
        let unarmed = is_timed.then(RuntimeId::current).filter(|&runtime| {
            // An alarm that was set for someone who has waited longer will usually do.
            let timeout = scheduler.waiters().policy.max_wait.and_then(|it| since.checked_add(it));
            let mut wanted =
                [expiry.map(|(at, _)| at), timeout, scheduler.due_for(id)].into_iter().flatten();
            locked.alarms.due(runtime).is_none_or(|due| wanted.any(|at| at < due))
        });
        // Dropping a waker can drop its task, and with that a permit.
        drop((locked, replaced));
        if let Some(runtime) = unarmed {
            timer::arm(dispatcher, runtime);
        }
        if is_front { WaitPoll::Front } else { WaitPoll::Waiting }
    }

    /// Lets `decide` answer this waiter, unless it has an answer already. `None` if it still waits.
    pub(crate) fn decide(
        &mut self,
        decide: impl FnOnce(&mut S, &mut Step, Id),
    ) -> Option<Result<Granted<S>, Rejection>> {
        let id = self.id;
        let (answer, _own_waker) = self.dispatcher().step(|scheduler, step| {
            let own_waker = scheduler.waiters_mut()[id].waker.take();
            if scheduler.waiters()[id].is_waiting() {
                decide(scheduler, step, id);
            }
            match collect(scheduler, id) {
                None => {
                    (None, std::mem::replace(&mut scheduler.waiters_mut()[id].waker, own_waker))
                }
                answer => (answer, own_waker),
            }
        });
        Some(self.conclude(answer?))
    }

    /// Leaves the queue as dropped. One that has just been admitted counts as aborted.
    pub(crate) fn give_up(&mut self, reason: Reason) -> Rejection {
        let (dispatcher, dropped) = self.leave(reason);
        match dropped {
            Some(reason) => dispatcher.account.rejection(reason),
            None => dispatcher.account.abort(reason),
        }
    }

    /// Also gives the reason that it was dropped for, unless it had been admitted.
    fn leave(&mut self, reason: Reason) -> (Arc<Dispatcher<S>>, Option<Reason>) {
        let (dispatcher, id) = (self.dispatcher.take().expect("it leaves once"), self.id);
        let (dropped, _own_waker) = dispatcher.step(|scheduler, step| {
            let own_waker = scheduler.waiters_mut()[id].waker.take();
            let Entry { standing, counting, .. } = scheduler.waiters()[id];
            match (standing, counting) {
                // It was told that there is room, and now will never arrive.
                (Standing::Answered(_), Counting::Caller) => {
                    step.ended.push((WaitEnd::Counted(Err(reason)), step.now));
                }
                (Standing::Answered(_), _) => {}
                _ => scheduler.drop_waiter(step, id, reason),
            }
            let answer = collect(scheduler, id).expect("it has just been answered");
            (answer.map(|grant| scheduler.take_back(step, grant)).err(), own_waker)
        });
        (dispatcher, dropped)
    }

    fn conclude(&mut self, answer: Result<S::Grant, Reason>) -> Result<Granted<S>, Rejection> {
        let dispatcher = self.dispatcher.take().expect("polled after completion");
        match answer {
            Ok(grant) => Ok((dispatcher, grant)),
            Err(reason) => Err(dispatcher.account.rejection(reason)),
        }
    }
}

/// Returns the waker that this replaces, which must outlive the lock.
#[inline]
fn register(scheduler: &mut impl Scheduler, id: Id, waker: &Waker) -> Option<Waker> {
    let waiters = scheduler.waiters_mut();
    waiters.note_poll(id);
    let kept = &mut waiters[id].waker;
    if kept.as_ref().is_some_and(|kept| kept.will_wake(waker)) {
        return None;
    }
    kept.replace(waker.clone())
}

#[inline]
fn collect<S: Scheduler>(scheduler: &mut S, id: Id) -> Option<Result<S::Grant, Reason>> {
    let Standing::Answered(answer) = scheduler.waiters()[id].standing else { return None };
    let answer = answer.map(|()| scheduler.collect(id));
    scheduler.waiters_mut().remove(id);
    Some(answer)
}

impl<S: Scheduler> Drop for Waiter<S> {
    #[inline]
    fn drop(&mut self) {
        if self.dispatcher.is_some() {
            self.leave(Reason::Cancelled);
        }
    }
}

impl<S: Scheduler> fmt::Debug for Waiter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").finish_non_exhaustive()
    }
}
