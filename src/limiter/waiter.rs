//! A place in the queue, and the owner's side of every race for it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::time::{Instant, Sleep};

use super::{
    alarm::RuntimeId,
    claim::Claim,
    engine::Engine,
    list::Id,
    permit::{Permit, Share},
    state::State,
    step::Step,
    wait_list::{Entry, Standing},
};
use crate::{Reason, Rejection, observe::census::Site, wake::discard};

/// A place in the queue. Dropping it gives up the place, or the slot if one was granted.
#[derive(Debug)]
pub(crate) struct Waiter {
    /// Gone once the answer has been collected. It becomes the permit's.
    engine: Option<Arc<Engine>>,
    id: Id,
    since: Instant,
    polled: bool,
    /// A time limit of this waiter's own. The queue's is kept by the engine's alarm.
    expiry: Option<Box<Expiry>>,
}

#[derive(Debug)]
struct Expiry {
    at: Instant,
    reason: Reason,
    sleep: Option<Pin<Box<Sleep>>>,
}

/// What a poll found.
pub(crate) enum Progress {
    Waiting,
    /// It is at the front of a lane: try the resource, and call `take_turn` if that is ready.
    Front,
    Answered(Result<Permit, Rejection>),
}

impl Waiter {
    #[inline]
    pub(super) fn new(engine: Arc<Engine>, id: Id, since: Instant, claim: &Claim) -> Self {
        let mut waiter = Self { engine: Some(engine), id, since, polled: false, expiry: None };
        if let Some(deadline) = claim.deadline {
            waiter.expire(deadline, Reason::Deadline);
        }
        waiter
    }

    /// Gives up after `max_wait`, unless something else makes it give up sooner.
    pub(crate) fn wait_at_most(&mut self, max_wait: Option<Duration>) {
        if let Some(at) = max_wait.and_then(|max_wait| self.since.checked_add(max_wait)) {
            self.expire(at, Reason::Timeout);
        }
    }

    /// When it would have given up, and why. That still bounds its wait for a service.
    pub(crate) fn gives_up(&self, engine: &Engine) -> Option<(Instant, Reason)> {
        let own = self.expiry.as_ref().map(|expiry| (expiry.at, expiry.reason));
        let queues = engine.max_wait().and_then(|max_wait| self.since.checked_add(max_wait));
        own.into_iter().chain(queues.map(|at| (at, Reason::Timeout))).min_by_key(|(at, _)| *at)
    }

    fn expire(&mut self, at: Instant, reason: Reason) {
        if self.expiry.as_ref().is_none_or(|sooner| at < sooner.at) {
            self.expiry = Some(Box::new(Expiry { at, reason, sleep: None }));
        }
    }

    #[inline]
    pub(crate) fn was_polled(&self) -> bool {
        self.polled
    }

    /// Waits for a slot.
    #[inline]
    pub(crate) fn poll_slot(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        if let Some(answer) = self.try_collect() {
            return Poll::Ready(answer);
        }
        match self.poll(cx) {
            Progress::Answered(answer) => Poll::Ready(answer),
            Progress::Waiting | Progress::Front => Poll::Pending,
        }
    }

    /// The usual second poll finds its answer, and needs no waker or clock.
    #[inline]
    fn try_collect(&mut self) -> Option<Result<Permit, Rejection>> {
        let engine = self.engine.as_ref().filter(|_| self.polled)?;
        let answer = { engine.state.lock().collect(self.id) }?;
        Some(self.conclude(answer))
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Progress {
        let id = self.id;
        let engine = self.engine.as_ref().expect("polled after completion");
        self.polled = true;

        let runtime = engine.needs_alarm().then(RuntimeId::current);
        let mut waker = Some(cx.waker().clone());
        let mut state = engine.state.lock();
        // At the usual first poll nothing changes but that the waiter can now be woken.
        let Entry { lane, standing, .. } = state.waiters[id];
        let has_a_front = |front: Id| {
            matches!(state.waiters[front].standing, Standing::Called | Standing::Trying)
        };
        let mut is_front = false;
        if matches!(standing, Standing::Unpolled | Standing::InLine)
            && (lane.is_for_slots() || state.front(&engine.slots, lane).is_some_and(has_a_front))
        {
            let entry = &mut state.waiters[id];
            entry.standing = Standing::InLine;
            std::mem::swap(&mut entry.waker, &mut waker);
        } else {
            drop(state);
            is_front = engine.step(|state, step| state.rejoin(step, id, &mut waker));
            state = engine.state.lock();
        }
        let answered = state.collect(id);
        let unarmed =
            runtime.filter(|&runtime| answered.is_none() && !state.will_ring_in_time(runtime, id));
        drop(state);
        discard(waker);

        if let Some(answer) = answered {
            return Progress::Answered(self.conclude(answer));
        }
        if let Some(runtime) = unarmed {
            engine.arm(runtime);
        }
        if let Some(expiry) = &mut self.expiry {
            let at = expiry.at;
            let sleep = expiry.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
            if sleep.as_mut().poll(cx).is_ready() {
                let reason = expiry.reason;
                return Progress::Answered(self.give_up(reason));
            }
        }
        if is_front { Progress::Front } else { Progress::Waiting }
    }

    /// Leaves a lane as admitted, unless it has run out of time or been dropped since it was polled.
    pub(crate) fn take_turn(&mut self) -> Result<Permit, Rejection> {
        self.leave(|state, step, id| {
            if state.is_too_late(step.now, id) {
                state.answer(step, id, Err(Reason::Deadline));
            } else if !state.admit(step, id) {
                state.answer(step, id, Err(Reason::Cost));
            }
        })
    }

    /// Leaves the queue as dropped, unless a slot was granted first.
    pub(crate) fn give_up(&mut self, reason: Reason) -> Result<Permit, Rejection> {
        self.leave(|state, step, id| state.answer(step, id, Err(reason)))
    }

    fn leave(
        &mut self,
        answer: impl FnOnce(&mut State, &mut Step<'_>, Id),
    ) -> Result<Permit, Rejection> {
        let id = self.id;
        let engine = self.engine.as_ref().expect("polled after completion");
        let (answer, own_waker) = engine.step(|state, step| {
            let own_waker = state.waiters[id].waker.take();
            if !matches!(state.waiters[id].standing, Standing::Answered(_)) {
                answer(state, step, id);
            }
            (state.collect(id), own_waker)
        });
        discard(own_waker);
        self.conclude(answer.expect("the waiter was just answered"))
    }

    #[inline]
    fn conclude(&mut self, answer: Answer) -> Result<Permit, Rejection> {
        let engine = self.engine.take().expect("polled after completion");
        match answer {
            Ok((share, site)) => Ok(Permit::new(engine, share).tracked(None, site)),
            Err(reason) => Err(engine.rejection(reason)),
        }
    }
}

type Answer = Result<(Option<Share>, Option<Site>), Reason>;

impl Drop for Waiter {
    #[inline]
    fn drop(&mut self) {
        if self.engine.is_some() {
            drop(self.give_up(Reason::Cancelled));
        }
    }
}

impl State {
    #[inline(always)]
    fn collect(&mut self, id: Id) -> Option<Answer> {
        let Entry { standing: Standing::Answered(answer), ref claim, lane, since, call, .. } =
            self.waiters[id]
        else {
            return None;
        };
        let answer = answer.map(|()| {
            self.uncollected -= claim.cost;
            (Share::of(claim, lane, since, call), claim.site)
        });
        self.waiters.remove(id);
        Some(answer)
    }

    /// Puts a polled waiter in line. True if it should try its lane's resource.
    fn rejoin(&mut self, step: &mut Step<'_>, id: Id, waker: &mut Option<Waker>) -> bool {
        let (before, lane) = (self.waiters[id].standing, self.waiters[id].lane);
        match before {
            Standing::Answered(_) => return false,
            Standing::SetAside => self.waiters.bring_back(id),
            _ => {}
        }
        let was_front = self.stand_down(id);
        self.waiters[id].standing = Standing::InLine;
        std::mem::swap(&mut self.waiters[id].waker, waker);
        let is_front = !lane.is_for_slots() && self.polled_front(step.slots, lane) == Some(id);
        if is_front {
            self.waiters[id].standing = Standing::Trying;
        } else if was_front {
            self.nudge(step, lane);
        }
        is_front
    }
}
