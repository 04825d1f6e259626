//! A queue for tools that have no slots to hand out.
//!
//! Each waiter waits for something outside, such as a service or a rate, that cannot be granted to it.
//! So the waiter at the front tries that thing itself, and takes its turn when it is ready.

use std::{
    sync::{
        Arc, Weak,
        atomic::Ordering::{Acquire, SeqCst},
    },
    task::{Poll, Wake, Waker},
    time::Duration,
};

use super::{
    account::TrackedHolder,
    admit::Settle,
    claim::Claim,
    dispatcher::Dispatcher,
    queue::{Holding, WhenFull},
    stalls::{Remedy, ResourceId},
    turn_scheduler::{Turn, TurnGroup, TurnScheduler},
    waiter::{Granted, WaitPoll, Waiter},
};
use crate::{
    error::{Identity, Reason, Rejection},
    observe::{Level, Meter, Report, dump::Role},
    sync::wake,
};

pub(crate) type TurnQueue = Dispatcher<TurnScheduler>;

impl TurnQueue {
    #[track_caller]
    pub(crate) fn of_turns(tool: Identity, when_full: impl Into<WhenFull>) -> Arc<Self> {
        let when_full = when_full.into();
        let meter = Meter::new(&tool.name, 0, when_full.shown_capacity());
        let scheduler = TurnScheduler::new(when_full.queue());
        let levels = scheduler.unlocked().clone();
        Self::new(tool, meter, scheduler, levels)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.unlocked.is_open.load(SeqCst)
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.unlocked.waiting.load(Acquire) > 0
    }

    /// Whether a newcomer that went straight to `resource` would pass someone.
    #[inline]
    pub(crate) fn has_waiters_for(&self, resource: ResourceId) -> bool {
        self.has_waiters() && self.lock().scheduler.has_polled_waiters(resource)
    }

    /// Has the first waiter of a key try again. False if the key has none.
    #[cfg(feature = "rate")]
    pub(crate) fn wake_front_of(&self, key: Option<super::claim::Key>) -> bool {
        use super::{dispatcher::Scheduler, queue::LineId};
        let mut locked = self.lock();
        let front = locked.scheduler.call_front(TurnGroup::Key(key));
        let has_any = locked.scheduler.waiters().front_of_key(LineId::FIRST, key).is_some();
        drop(locked);
        wake(front);
        has_any
    }

    /// Lets a newcomer go straight to a resource that is ready. The caller
    /// [confirms](TurnGuard::confirm) that, or dropping the guard does.
    #[inline]
    pub(crate) fn pass(
        self: &Arc<Self>,
        claim: &Claim,
        resource: ResourceId,
    ) -> Result<TurnGuard, Rejection> {
        let refuse = |reason| self.account.refuse(reason);
        let holding = if claim.is_one_slot() {
            // In this order a drain either sees the call or is seen by it.
            self.unlocked.in_flight.fetch_add(1, SeqCst);
            if !self.is_open() {
                self.unlocked.in_flight.fetch_sub(1, SeqCst);
                self.step(|_, _| ());
                return Err(refuse(Reason::Closed));
            }
            None
        } else {
            Some(
                self.step(|scheduler, step| scheduler.pass(step, claim, resource))
                    .map_err(refuse)?,
            )
        };
        self.account.count(Ok(()));
        let mut guard = TurnGuard::new(self.clone(), claim, holding);
        guard.report = Admission::Unreported;
        Ok(guard)
    }

    /// `max_wait` is in addition to the queue's own.
    pub(crate) fn join(
        self: &Arc<Self>,
        claim: &Claim,
        turn: Turn,
        max_wait: Option<Duration>,
    ) -> Result<TurnWaiter, Rejection> {
        if let (Some(stalls), Turn::Of(resource)) = (self.stalls(), turn)
            && self.is_open()
        {
            stalls.reclaim(1, Some(resource), Remedy::Stop);
        }
        match self.step(|scheduler, step| scheduler.join(step, claim, turn, max_wait)) {
            Ok((id, group)) => {
                let waiter = Waiter::new(self.clone(), id);
                Ok(TurnWaiter { waiter, claim: *claim, group, front_waker: None, next: None })
            }
            Err(reason) => Err(self.account.refuse(reason)),
        }
    }
}

/// A place in a [`TurnQueue`].
#[derive(Debug)]
pub(crate) struct TurnWaiter {
    waiter: Waiter<TurnScheduler>,
    pub(crate) claim: Claim,
    group: TurnGroup,
    front_waker: Option<Waker>,
    /// Whoever is next once this has taken its turn. It is woken at the drop, which comes after this
    /// one's call, so that it finds the resource as that call left it.
    next: Option<Waker>,
}

impl TurnWaiter {
    /// Ready with `Ok` while it is at the front, and should try its resource.
    pub(crate) fn poll_front(&mut self, waker: &Waker) -> Poll<Result<(), Rejection>> {
        match self.waiter.poll(waker) {
            WaitPoll::Waiting => Poll::Pending,
            WaitPoll::Front => Poll::Ready(Ok(())),
            WaitPoll::Answered(Err(rejection)) => Poll::Ready(Err(rejection)),
            WaitPoll::Answered(Ok(_)) => unreachable!("only its own turn admits it"),
        }
    }

    /// The waker to give the resource. It wakes whoever is at the front by then.
    pub(crate) fn front_waker(&mut self) -> &Waker {
        self.front_waker.get_or_insert_with(|| {
            let queue = Arc::downgrade(self.waiter.dispatcher());
            Arc::new(FrontWaker { queue, group: self.group }).into()
        })
    }

    /// Leaves as admitted, unless it has been dropped or has run out of time since it was polled.
    pub(crate) fn take_turn(&mut self) -> Result<TurnGuard, Rejection> {
        let (queue, holding) = self.take_turn_if(|| true).expect("nothing held it back")?;
        Ok(TurnGuard::new(queue, &self.claim, holding))
    }

    /// As [`Self::take_turn`], if `charge` agrees. That runs under the queue's lock, so a waiter that
    /// is charged is certain to be admitted. `None` if it still waits.
    pub(crate) fn take_turn_if(
        &mut self,
        charge: impl FnOnce() -> bool,
    ) -> Option<Result<Granted<TurnScheduler>, Rejection>> {
        self.waiter.decide(|scheduler, step, id| self.next = scheduler.take_turn(step, id, charge))
    }

    pub(crate) fn give_up(&mut self, reason: Reason) -> Rejection {
        self.waiter.give_up(reason)
    }
}

impl Drop for TurnWaiter {
    fn drop(&mut self) {
        wake(self.next.take());
    }
}

struct FrontWaker {
    queue: Weak<TurnQueue>,
    group: TurnGroup,
}

impl Wake for FrontWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(queue) = self.queue.upgrade() {
            let front = { queue.lock().scheduler.call_front(self.group) };
            wake(front);
        }
    }
}

/// A call that the queue has passed on to a resource, and that has yet to end.
#[derive(Debug)]
pub struct TurnGuard {
    queue: Arc<TurnQueue>,
    extra: Option<Box<(Option<Holding>, Option<TrackedHolder>)>>,
    report: Admission,
}

/// An exported counter cannot be lowered, so an admission that may be withdrawn is reported late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Admission {
    Unreported,
    Settled,
}

impl TurnGuard {
    #[inline]
    fn new(queue: Arc<TurnQueue>, claim: &Claim, holding: Option<Holding>) -> Self {
        queue.account.meter.raise(Level::InFlight, 1);
        let holder = TrackedHolder::new(&queue, Role::Holding, claim.site);
        let extra = (holding.is_some() || holder.is_some()).then(|| Box::new((holding, holder)));
        Self { queue, extra, report: Admission::Settled }
    }

    /// Lets the admission stand. True if the caller must now report it.
    #[inline]
    #[must_use]
    pub(crate) fn confirm(&mut self) -> bool {
        std::mem::replace(&mut self.report, Admission::Settled) == Admission::Unreported
    }

    /// Shows the call in the gauge, without confirming its admission.
    pub(crate) fn show(&self) {
        self.queue.account.meter.report(&Report::RELEASED);
    }

    /// A queue that is draining would refuse the second arrival, so there the first one stands.
    #[cfg(feature = "http")]
    pub(crate) fn can_withdraw(&self) -> bool {
        self.report == Admission::Unreported && self.queue.is_open()
    }

    /// Strikes the admission from the record, so that the request can arrive again at the queue that
    /// this returns.
    #[cfg(feature = "http")]
    pub(crate) fn withdraw(mut self) -> Arc<TurnQueue> {
        self.report = Admission::Settled;
        self.queue.account.uncount_admission();
        self.queue.clone()
    }
}

impl Settle for TurnGuard {
    #[inline]
    fn start(&mut self) {
        if self.confirm() { self.queue.account.report_admission() } else { self.show() }
    }
}

impl Drop for TurnGuard {
    fn drop(&mut self) {
        if self.confirm() {
            self.queue.account.report_admission();
        }
        let holding = self.extra.take().and_then(|extra| extra.0);
        let queue = &self.queue;
        queue.account.meter.lower(Level::InFlight, 1);
        queue.unlocked.in_flight.fetch_sub(1, SeqCst);
        if holding.is_some() || !queue.is_open() {
            queue.step(|scheduler, step| scheduler.release(step.now, holding));
        } else {
            self.show();
        }
    }
}
