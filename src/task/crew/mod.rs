//! The tasks that run a group's or a pool's jobs, and the account of what has yet to end.
//!
//! The engine decides who runs. A crew only runs them, stops them and knows when they have ended.
//! All of its state is under one lock, and none of the user's code runs under that.

mod blocking;
mod job;
mod line;
mod roster;
mod stop;
mod ticket;
mod worker;

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::Notify,
};
use tokio_util::sync::CancellationToken;

pub(super) use self::job::{Fault, Job, Origin, Payload, Reply, Stub, contain};
use self::roster::{Call, Roster};
use super::{
    Refused,
    lock::{Mutex, MutexGuard},
};
use crate::{
    Reason, Rejection,
    limiter::{Arrival, Ending, Engine},
};

/// A queue of jobs that is this small is kept for the next burst.
const KEPT_BYTES: usize = 96 * 1024;

/// What a group or a pool keeps in its crew.
pub(super) trait Front: Send + Sync + Sized + 'static {
    /// A job is about to be polled for the first time. A reason to stop, if one has come that the
    /// crew has yet to be told of.
    fn overdue(&self) -> Option<Reason> {
        None
    }

    /// A job has left the engine's queue, for a slot or for good.
    fn left_the_queue(&self);

    /// The crew takes no more jobs, and has dropped its queue.
    fn stopped(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// The owner has no more jobs, but those that are unfinished may add some.
    Sealed,
    /// No job is accepted.
    Draining,
    /// No job starts.
    Stopping,
    /// No job is polled.
    Aborting,
}

pub(super) struct Crew<C> {
    pub(super) front: C,
    pub(super) engine: Arc<Engine>,
    state: Mutex<State<C>>,
    /// Hints that spare the lock, written under it. Each change is followed by a wake-up.
    is_shut: AtomicBool,
    is_aborting: AtomicBool,
    has_line: AtomicBool,
    /// Told when the crew stops, when its last job ends and when its last task does.
    changed: Notify,
    runtime: OnceLock<Runtime>,
}

struct Runtime {
    handle: Handle,
    is_parallel: bool,
}

pub(super) struct State<C> {
    phase: Phase,
    /// Jobs that have a slot, and no worker yet.
    ready: VecDeque<Job<C>>,
    line: VecDeque<line::Lined<C>>,
    roster: Roster,
    /// Workers, blocking threads and watchers.
    tasks: usize,
    next_index: usize,
    pub(super) tally: Tally,
    /// Why it stopped.
    cause: Option<Rejection>,
    /// Whether the stop cost a job anything.
    interrupted: bool,
    grace: Option<Duration>,
    token: Option<CancellationToken>,
}

/// Jobs that were accepted, and what has become of them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    /// It wraps.
    pub(super) finished: usize,
    pub(super) unfinished: usize,
}

impl<C> State<C> {
    /// No job is left, and none can come.
    fn is_over(&self) -> bool {
        self.phase > Phase::Open && self.tally.unfinished == 0
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.phase >= Phase::Stopping
    }

    /// Counts a new job, and gives its index.
    #[inline]
    fn accept(&mut self) -> Result<usize, Reason> {
        self.refusal().map_or(Ok(()), Err)?;
        self.tally.unfinished += 1;
        let next = self.next_index.wrapping_add(1);
        Ok(std::mem::replace(&mut self.next_index, next))
    }

    #[inline]
    fn refusal(&mut self) -> Option<Reason> {
        if self.phase < Phase::Draining && !self.is_over() {
            return None;
        }
        self.interrupted |= self.is_stopped();
        Some(self.reason())
    }

    /// What jobs are told of the stop. A refusal of one of them, passed on, is a cancellation.
    fn reason(&self) -> Reason {
        match self.cause.as_ref().map(Rejection::reason) {
            None | Some(Reason::Closed) => Reason::Closed,
            Some(Reason::Deadline) => Reason::Deadline,
            Some(_) => Reason::Cancelled,
        }
    }
}

impl<C: Front> Crew<C> {
    pub(super) fn new(engine: Arc<Engine>, front: C) -> Arc<Self> {
        let state = State {
            phase: Phase::Open,
            ready: VecDeque::new(),
            line: VecDeque::new(),
            roster: Roster::default(),
            tasks: 0,
            next_index: 0,
            tally: Tally::default(),
            cause: None,
            interrupted: false,
            grace: None,
            token: None,
        };
        Arc::new(Self {
            front,
            engine,
            state: Mutex::new(state),
            is_shut: AtomicBool::new(false),
            is_aborting: AtomicBool::new(false),
            has_line: AtomicBool::new(false),
            changed: Notify::new(),
            runtime: OnceLock::new(),
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State<C>> {
        self.state.lock()
    }

    /// Adopts the current runtime, unless it has one. Panics if there is none, so it comes before
    /// anything is counted.
    #[inline]
    #[track_caller]
    pub(super) fn bind(&self) -> &Handle {
        if self.runtime.get().is_none() {
            let handle = Handle::current();
            if self.engine.times_its_waiters() {
                // Found later, a missing timer would lose the job that was being queued.
                drop(tokio::time::sleep(Duration::ZERO));
            }
            let is_parallel = handle.runtime_flavor() != RuntimeFlavor::CurrentThread;
            self.runtime.get_or_init(|| Runtime { handle, is_parallel });
        }
        &self.runtime().handle
    }

    #[inline]
    fn runtime(&self) -> &Runtime {
        self.runtime.get().expect("bound before its first job")
    }

    #[inline]
    pub(super) fn is_shut(&self) -> bool {
        self.is_shut.load(Relaxed)
    }

    /// Refuses a newcomer, and counts that, if no more jobs are taken.
    #[inline]
    pub(super) fn check_open(&self) -> Result<(), Rejection> {
        if !self.is_shut() {
            return Ok(());
        }
        let refusal = self.lock().refusal();
        refusal.map_or(Ok(()), |reason| Err(self.engine.refuse(reason)))
    }

    /// Takes on the job that `make` makes of `work`, unless the engine or the crew refuses it.
    #[inline]
    pub(super) fn enter<F>(
        self: &Arc<Self>,
        arrival: Arrival,
        work: F,
        make: impl FnOnce(F, Origin) -> Job<C>,
    ) -> Result<(), Refused<F>> {
        let permit = match arrival {
            Arrival::Admitted(permit) => permit,
            Arrival::Waiting(waiter) => return self.enqueue(waiter, work, make),
            Arrival::Refused(rejection) => return Err(Refused::new(rejection, work)),
        };
        // Before locking: timing can move an adaptive limit, whose wake-ups take the lock.
        let (permit, origin) = (permit.timed(Ending::Success), Origin::current());
        let mut state = self.lock();
        match state.accept() {
            Ok(index) => {
                let mut job = make(work, origin);
                job.stub = Stub { index, permit: Some(permit) };
                self.assign(state, job);
                Ok(())
            }
            Err(reason) => {
                drop((state, permit));
                self.advance();
                Err(Refused::new(self.engine.abort(reason), work))
            }
        }
    }

    #[inline]
    fn assign(self: &Arc<Self>, mut state: MutexGuard<'_, State<C>>, job: Job<C>) {
        state.ready.push_back(job);
        let call = self.call_if_short(&mut state);
        drop(state);
        self.make(call);
    }

    /// On one thread, a worker that takes a job calls the next, so one on its way is enough. With
    /// more, that call could sit behind the job while other threads idle, so each job has its own.
    #[inline]
    fn call_if_short(&self, state: &mut State<C>) -> Option<Call> {
        let most = if self.runtime().is_parallel { usize::MAX } else { 1 };
        let call = state.roster.call_up_to(state.ready.len().min(most))?;
        state.tasks += usize::from(matches!(call, Call::Hire(_)));
        Some(call)
    }

    #[inline]
    fn make(self: &Arc<Self>, call: Option<Call>) {
        let Some(call) = call else { return };
        if self.runtime().is_parallel {
            worker::HAS_CALLED.set(true);
        }
        match call {
            Call::Wake(waker) => waker.wake(),
            Call::Hire(seat) => {
                self.runtime().handle.spawn(worker::Worker::new(Post(self.clone()), seat));
            }
        }
    }

    fn cut_for_the_stop(&self, job: &mut Job<C>) {
        let reason = self.lock().reason();
        job.cut(Fault::Aborted(self.engine.abort(reason)));
    }

    #[cold]
    fn abort_job(self: &Arc<Self>, mut job: Job<C>) {
        self.cut_for_the_stop(&mut job);
        self.retire(job, false);
    }

    /// Answers a job that has ended away from any worker.
    fn retire(self: &Arc<Self>, job: Job<C>, finished: bool) {
        job.reply(self);
        let mut state = self.lock();
        state.tally.end(finished);
        self.unlock_and_tell(state);
    }

    /// If the last job has ended, sends the idle home and tells those who wait for that.
    #[inline]
    fn unlock_and_tell(&self, mut state: MutexGuard<'_, State<C>>) {
        if state.is_over() {
            self.is_shut.store(true, Relaxed);
            let dismissed = state.roster.dismiss_idle();
            drop(state);
            dismissed.into_iter().for_each(std::task::Waker::wake);
            self.changed.notify_waiters();
        }
    }

    pub(super) async fn until(&self, holds: impl Fn(&State<C>) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Runs `work` until it ends or `holds` does, which wins a tie.
    pub(super) async fn unless<T>(
        &self,
        holds: impl Fn(&State<C>) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let (mut held, mut work) = (pin!(self.until(holds)), pin!(work));
        poll_fn(|cx| match held.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => work.as_mut().poll(cx).map(Some),
        })
        .await
    }

    /// Waits until every job has been answered and every task has gone.
    pub(super) async fn ended(&self) {
        self.until(|state| state.is_over() && state.tasks == 0).await;
    }
}

impl Tally {
    #[inline]
    fn end(&mut self, finished: bool) {
        self.unfinished -= 1;
        self.finished = self.finished.wrapping_add(usize::from(finished));
    }
}

/// One of the crew's tasks, already counted. It is counted out however the task ends.
struct Post<C: Front>(Arc<Crew<C>>);

impl<C: Front> Drop for Post<C> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.tasks -= 1;
        if state.tasks == 0 && state.is_over() {
            drop(state);
            self.0.changed.notify_waiters();
        }
    }
}
