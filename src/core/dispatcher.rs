//! A queue at work: its lock, its timer, and the waking and reporting that follow each change.

use std::{
    fmt,
    panic::Location,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use slab::Slab;
use tokio::time::Instant;

use super::{
    account::{Account, Accounted, Levels},
    list::Id,
    queue::{Counting, Entry, Order, Phase, Standing, Step, WaitEnd, WaitList, WhenFull},
    stalls::{Remedy, ResourceId, Stalls},
    timer::{self, Alarms, RuntimeId, Timed},
};
use crate::{
    error::{Identity, Reason},
    observe::{
        Level, Meter, Report, Stats,
        census::{Census, Inspect},
        dump::Role,
    },
    sync::{Mutex, MutexGuard, wake},
};

/// How often the timer looks at a queue whose expiries can move closer.
pub(crate) const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// The soonest that a timer can ring after the runtime has next polled its sockets.
pub(crate) const NEXT_TICK: Duration = Duration::from_micros(1);
/// An alarm that is this near counts as set for the next tick.
pub(crate) const ONE_TICK: Duration = Duration::from_millis(1);

/// Deciding: a tool's rules for who leaves its queue.
///
/// Its methods run under the dispatcher's lock. They wake nobody and report nothing, but leave that
/// in the [`Step`].
pub(crate) trait Scheduler: Send + Sized + 'static {
    /// What calls read without the lock.
    type Unlocked: Send + Sync;
    /// What it knows of each waiter, besides the claim.
    type Data: Send;
    /// What a waiter collects when it has been admitted.
    type Grant;

    fn waiters(&self) -> &WaitList<Self::Data>;

    fn waiters_mut(&mut self) -> &mut WaitList<Self::Data>;

    fn levels(&self) -> Levels;

    /// Adds what the tool counts for itself.
    fn complete_stats(&self, _stats: &mut Stats) {}

    /// Whether work that has given up its slot for now needs the timer.
    fn must_watch_work_aside(&self) -> bool {
        false
    }

    /// Whether stalled work should stand aside for waiters, although it is not their slots that it holds.
    fn is_crowded(&self) -> bool {
        false
    }

    /// Begins every step.
    fn begin(&mut self, _step: &mut Step) {}

    /// Ends every step: drops those whose time is up, and hands out whatever has come free.
    fn settle(&mut self, step: &mut Step, account: &Account) -> Settled;

    fn drop_waiter(&mut self, step: &mut Step, id: Id, reason: Reason);

    /// Whether a poll of this waiter can change more than its waker, and so needs [`Self::on_poll`].
    fn acts_on_poll(&self, id: Id) -> bool;

    /// True if the waiter is at the front, and should itself try whatever it waits for.
    fn on_poll(&mut self, _step: &mut Step, _id: Id) -> bool {
        false
    }

    fn collect(&mut self, id: Id) -> Self::Grant;

    /// Takes back the grant of a waiter that left without using it.
    fn take_back(&mut self, step: &mut Step, grant: Self::Grant);

    /// Makes sure that nothing more is admitted without the lock.
    fn stop_admitting(&mut self);

    /// Whether no admitted work is left.
    fn is_idle(&self) -> bool;

    /// Whether a caller has been told during a drain that there is room, and has yet to call.
    fn expects_calls(&self) -> bool {
        false
    }

    /// Whether waiting needs the timer, whatever the policy and the claims are.
    fn needs_timer(&self) -> bool {
        false
    }

    /// When a waiter needs the timer to ring, if that can be sooner than for those ahead of it.
    fn due_for(&self, _id: Id) -> Option<Instant> {
        None
    }

    fn next_due(&self, now: Instant, has_runtime: bool) -> Option<Instant>;

    /// Does what only the timer does. Says how many wait for each resource that stalled work may hold.
    fn on_alarm(&mut self, step: &mut Step) -> Vec<(ResourceId, usize)>;

    /// How a dump shows a waiter that has been polled and has no answer.
    fn role_of(&self, _entry: &Entry<Self::Data>) -> Role {
        Role::Waiting
    }

    /// Adds to a dump what only this tool knows. Returns how many hold a guard that it has given out.
    fn describe(&self, census: &mut Census) -> usize;
}

/// What is left to do after a step, besides waking and counting.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settled {
    /// The limit that users saw before the step, and the one that they see now.
    pub(crate) limit_moved: Option<(usize, usize)>,
    /// The timer should ring as soon as the runtime has polled its sockets.
    pub(crate) wants_next_tick: bool,
}

// What every request reads comes first, a cache line away from the `Arc`'s count and from what
// waiters write. Padding does that, since aligned memory is slow to allocate for each group.
#[repr(C)]
pub(crate) struct Dispatcher<S: Scheduler> {
    _padding: [u8; 48],
    pub(crate) unlocked: S::Unlocked,
    stalls: OnceLock<Box<Stalls>>,
    /// Whether the queue has a longest wait of its own.
    has_max_wait: AtomicBool,
    this: Weak<Self>,
    pub(crate) account: Account,
    locked: Mutex<Locked<S>>,
}

pub(crate) struct Locked<S> {
    pub(crate) scheduler: S,
    pub(super) alarms: Alarms,
    /// Those to wake when a drain has ended.
    pub(super) drains: Slab<Option<Waker>>,
}

impl<S: Scheduler> Dispatcher<S> {
    /// Dumps show it as made by the caller.
    #[track_caller]
    pub(crate) fn new(
        tool: Identity,
        meter: Meter,
        scheduler: S,
        unlocked: S::Unlocked,
    ) -> Arc<Self> {
        let made_at = Location::caller();
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            _padding: [0; 48],
            unlocked,
            stalls: OnceLock::new(),
            has_max_wait: scheduler.waiters().policy.max_wait.is_some().into(),
            this: this.clone(),
            account: Account::new(tool, meter, made_at, this.clone()),
            locked: Mutex::new(Locked {
                scheduler,
                alarms: Alarms::default(),
                drains: Slab::new(),
            }),
        })
    }

    /// For a look, or a change that admits, drops and wakes nobody.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Locked<S>> {
        self.locked.lock()
    }

    /// Changes the queue under the lock, and then tells the world.
    #[inline]
    pub(crate) fn step<R>(&self, change: impl FnOnce(&mut S, &mut Step) -> R) -> R {
        let mut step = Step::at(Instant::now());
        let mut locked = self.lock();
        let queued = locked.scheduler.waiters().queued();
        locked.scheduler.begin(&mut step);
        let result = change(&mut locked.scheduler, &mut step);
        self.finish(locked, &mut step, queued);
        result
    }

    fn finish(&self, mut locked: MutexGuard<'_, Locked<S>>, step: &mut Step, queued_before: usize) {
        let Locked { scheduler, alarms, drains } = &mut *locked;
        let Settled { limit_moved, wants_next_tick } = scheduler.settle(step, &self.account);
        let waiters = scheduler.waiters();
        self.account.meter.shift(Level::Queued, queued_before, waiters.queued());
        if waiters.phase != Phase::Open && waiters.len() == 0 && scheduler.is_idle() {
            if !scheduler.expects_calls() {
                scheduler.waiters_mut().phase = Phase::Closed;
            }
            drains.iter_mut().for_each(|(_, waker)| step.wake_later(waker.take()));
        }
        for (end, _) in &step.ended {
            if let WaitEnd::Counted(outcome) = end {
                self.account.count(*outcome);
            }
        }
        let needs_an_alarm = wants_next_tick && !alarms.any_due_by(step.now + ONE_TICK);
        // Wakers and recorders are the user's code, and may drop a permit, which takes this lock.
        drop(locked);
        if let Some((from, to)) = limit_moved {
            self.account.report_limit(from, to);
        }
        self.report(step);
        step.wake_all();
        if needs_an_alarm {
            self.arm_for_the_next_tick();
        }
    }

    #[inline]
    fn report(&self, step: &Step) {
        for (end, _) in &step.ended {
            match *end {
                WaitEnd::Counted(outcome) => self.account.log(outcome),
                WaitEnd::Uncounted => {}
                WaitEnd::WouldDrop(reason) => self.account.count_dry_refusal(reason),
            }
        }
        let meter = &self.account.meter;
        if !meter.is_recorded() {
            return;
        }
        if step.ended.is_empty() {
            meter.report(&Report::LEVELS);
        }
        for (at, &(end, since)) in step.ended.iter().enumerate() {
            let waited = step.now.saturating_duration_since(since);
            let report = match end {
                WaitEnd::Counted(outcome) => Account::report_of(outcome, waited),
                WaitEnd::Uncounted => Report::one_wait(waited),
                WaitEnd::WouldDrop(_) => Report::NOTHING,
            };
            let is_last = at + 1 == step.ended.len();
            meter.report(&if is_last { report.with_levels() } else { report.without_levels() });
        }
    }

    /// Outside a runtime, the waiters' own alarm has to do.
    #[cold]
    fn arm_for_the_next_tick(&self) {
        let runtime = RuntimeId::current();
        if let Some(this) = self.this.upgrade().filter(|_| runtime.exists()) {
            timer::set_alarm(&this, runtime, Instant::now() + NEXT_TICK);
        }
    }

    #[cfg(feature = "http")]
    pub(crate) fn has_max_wait(&self) -> bool {
        self.has_max_wait.load(Relaxed)
    }

    #[cfg(feature = "rate")]
    pub(crate) fn policy(&self) -> super::queue::Queue {
        self.lock().scheduler.waiters().policy
    }

    /// Changes the queue's policy. `also` makes the tool's own changes in the same step.
    pub(crate) fn set_policy(&self, when_full: WhenFull, also: impl FnOnce(&mut S)) {
        let policy = when_full.queue();
        let has_changed = self.step(|scheduler, _| {
            let has_changed = scheduler.waiters().policy != policy;
            scheduler.waiters_mut().set_policy(policy);
            self.account.meter.set_capacity(when_full.shown_capacity());
            self.has_max_wait.store(policy.max_wait.is_some(), Relaxed);
            also(scheduler);
            has_changed
        });
        self.account.meter.report(&Report::SETTINGS);
        if has_changed {
            // A wait may now end before the alarm rings. Each waiter sets its own runtime's anew.
            let alarms = std::mem::take(&mut self.lock().alarms);
            drop(alarms);
            self.arm_for_the_next_tick();
            self.wake_waiters();
        }
    }

    /// Has every waiter polled again, after a change of settings.
    pub(crate) fn wake_waiters(&self) {
        let wakers: Vec<_> =
            self.lock().scheduler.waiters().iter().map(|entry| entry.waker.clone()).collect();
        wakers.into_iter().for_each(wake);
    }

    /// Whether every waiter has a use for the timer.
    pub(crate) fn times_its_waiters(&self, scheduler: &S) -> bool {
        let policy = scheduler.waiters().policy;
        policy.max_wait.is_some()
            || policy.order == Order::Adaptive
            || self.stalls().is_some()
            || scheduler.needs_timer()
    }

    /// `None` unless some layer has said that its work can stall.
    #[inline]
    pub(crate) fn stalls(&self) -> Option<&Stalls> {
        self.stalls.get().map(|stalls| &**stalls)
    }

    #[cfg(feature = "http")]
    pub(crate) fn expect_stalls(&self, timeout: Duration) {
        self.stalls.get_or_init(|| Box::new(Stalls::new())).expect(timeout);
    }

    /// Starts the timer for work that has stood aside, which nobody else may come to look at.
    #[cfg(feature = "http")]
    pub(crate) fn keep_looking_at_stalls(self: &Arc<Self>) {
        let (runtime, due) = (RuntimeId::current(), Instant::now() + REVIEW_INTERVAL);
        if runtime.exists() && !self.lock().alarms.any_due_by(due) {
            timer::set_alarm(self, runtime, due);
        }
    }

    /// Drops those who wait for `reason`, and refuses all who come later. Returns how many waited.
    pub(crate) fn close(&self, reason: Reason) -> usize {
        self.step(|scheduler, step| {
            scheduler.stop_admitting();
            scheduler.waiters_mut().phase = Phase::Closed;
            let queued = scheduler.waiters().queued();
            while let Some(id) = scheduler.waiters().oldest() {
                scheduler.drop_waiter(step, id, reason);
            }
            queued
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        let locked = self.lock();
        let mut stats = self.account.stats(locked.scheduler.levels());
        locked.scheduler.complete_stats(&mut stats);
        stats
    }
}

impl<S: Scheduler> Accounted for Dispatcher<S> {
    fn account(&self) -> &Account {
        &self.account
    }
}

impl<S: Scheduler> Timed for Dispatcher<S> {
    fn with_alarms<R>(&self, visit: impl FnOnce(&mut Alarms) -> R) -> R {
        visit(&mut self.lock().alarms)
    }

    fn next_due(&self, runtime: RuntimeId) -> Option<Instant> {
        let locked = self.lock();
        let (waiters, now) = (locked.scheduler.waiters(), Instant::now());
        if waiters.oldest().is_none() {
            let must_watch = locked.scheduler.must_watch_work_aside();
            return (must_watch && runtime.exists()).then(|| now + REVIEW_INTERVAL);
        }
        let review = (waiters.policy.order == Order::Adaptive).then(|| now + REVIEW_INTERVAL);
        let due = locked.scheduler.next_due(now, runtime.exists());
        drop(locked);
        // That a layer shares the tool is no reason to demand a runtime of its other users.
        let look = self.stalls().filter(|_| runtime.exists()).and_then(Stalls::next_look);
        [due, review, look].into_iter().flatten().min()
    }

    fn on_alarm(&self) {
        let (wanted, is_crowded) =
            self.step(|scheduler, step| (scheduler.on_alarm(step), scheduler.is_crowded()));
        let Some(stalls) = self.stalls() else { return };
        for (resource, count) in wanted {
            stalls.reclaim(count, Some(resource), Remedy::Stop);
        }
        if is_crowded {
            stalls.reclaim(usize::MAX, None, Remedy::MakeWayOnItsRoute);
        }
    }
}

impl<S: Scheduler> Inspect for Dispatcher<S> {
    fn inspect(&self, census: &mut Census) -> (&Identity, Stats) {
        let locked = self.lock();
        let scheduler = &locked.scheduler;
        for entry in scheduler.waiters().iter() {
            let role = match (entry.standing, entry.counting) {
                (Standing::Answered(Ok(())) | Standing::SetAside, Counting::Arrival) => {
                    Role::NotPolled
                }
                (Standing::Answered(_), _) | (_, Counting::Nothing) => continue,
                _ => scheduler.role_of(entry),
            };
            let site = entry.claim.site.unwrap_or(self.account.listing().made_at);
            census.add(role, site, Some(entry.since), entry.scope);
        }
        let holding = scheduler.describe(census);
        drop(locked);
        self.account.count_holders(census, holding);
        self.stalls().inspect(|stalls| stalls.count(census));
        (self.account.tool(), self.stats())
    }
}

impl<S: Scheduler> fmt::Debug for Dispatcher<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("tool", self.account.tool()).finish_non_exhaustive()
    }
}
