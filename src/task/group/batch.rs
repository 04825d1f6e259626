//! What a group's tasks share: its settings and its results.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Limiter, Permit, Reason, Rejection,
    limiter::Ending,
    task::{
        crew::{Crew, Fault, Front, Payload, Reply, State, Stub, contain},
        echo::Trace,
        lock::{Mutex, MutexGuard},
    },
};

pub(super) type Team<T, E> = Arc<Crew<Batch<T, E>>>;

pub(super) struct Batch<T, E> {
    results: Mutex<Results<T, E>>,
    bounds: Mutex<Bounds>,
    /// Whether `bounds` has anything in it.
    is_bounded: AtomicBool,
    pub(super) has_spawners: AtomicBool,
    /// Tasks in the backlog.
    pub(super) backlog: AtomicUsize,
}

/// What can end a group besides its own tasks.
#[derive(Default)]
pub(super) struct Bounds {
    pub(super) deadline: Option<Instant>,
    pub(super) parents: Vec<CancellationToken>,
    pub(super) shared: Option<Limiter>,
}

pub(super) struct Results<T, E> {
    /// By index, up to the last that has succeeded.
    pub(super) values: Vec<Option<T>>,
    pub(super) errors: Vec<(usize, E)>,
    /// Of the one error that a fail-fast group keeps.
    trace: Trace,
    pub(super) aborted: Vec<usize>,
    pub(super) panic: Option<Payload>,
    pub(super) is_collecting: bool,
    /// Until the owner has gone. A result may hold a spawner, and so itself, and must not be kept.
    is_wanted: bool,
}

impl<T, E> Default for Results<T, E> {
    fn default() -> Self {
        let (values, errors, trace, aborted) = Default::default();
        Self { values, errors, trace, aborted, panic: None, is_collecting: false, is_wanted: true }
    }
}

impl<T, E> Batch<T, E> {
    pub(super) fn new() -> Self {
        let (results, bounds) = (Mutex::new(Results::default()), Mutex::new(Bounds::default()));
        Self {
            results,
            bounds,
            is_bounded: false.into(),
            has_spawners: false.into(),
            backlog: 0.into(),
        }
    }

    pub(super) fn results(&self) -> MutexGuard<'_, Results<T, E>> {
        self.results.lock()
    }

    #[inline]
    fn keep(&self, index: usize, value: T) {
        let Results { values, is_wanted: true, .. } = &mut *self.results() else { return };
        if values.len() <= index {
            values.resize_with(index + 1, || None);
        }
        values[index] = Some(value);
    }

    /// Takes the results so far. Later ones are dropped.
    pub(super) fn take_results(&self) -> Results<T, E> {
        std::mem::replace(&mut self.results(), Results { is_wanted: false, ..Results::default() })
    }

    pub(super) fn bound<R>(&self, change: impl FnOnce(&mut Bounds) -> R) -> R {
        self.is_bounded.store(true, Relaxed);
        change(&mut self.bounds.lock())
    }

    #[inline]
    fn bounds(&self) -> Option<MutexGuard<'_, Bounds>> {
        self.is_bounded.load(Relaxed).then(|| self.bounds.lock())
    }

    #[inline]
    pub(super) fn shared(&self) -> Option<Limiter> {
        self.bounds()?.shared.clone()
    }
}

impl<T: Send + 'static, E: Send + 'static> Front for Batch<T, E> {
    #[inline]
    fn overdue(&self) -> Option<Reason> {
        let bounds = self.bounds()?;
        if bounds.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Some(Reason::Deadline);
        }
        bounds.parents.iter().any(CancellationToken::is_cancelled).then_some(Reason::Cancelled)
    }

    fn left_the_queue(&self) {
        self.backlog.fetch_sub(1, Relaxed);
    }
}

impl<T: Send + 'static, E: Send + 'static> Crew<Batch<T, E>> {
    /// Refuses a newcomer if the group has stopped, or should have.
    #[inline]
    pub(super) fn check(self: &Arc<Self>) -> Result<(), Rejection> {
        self.bind();
        if let Some(reason) = self.front.overdue() {
            self.stop_for(reason);
        }
        self.check_open()
    }

    /// Waits for a slot of the shared limiter, for a task that has one of the group's. A refusal
    /// stops the group.
    pub(super) async fn draw_on(
        self: &Arc<Self>,
        shared: &Limiter,
        claim: &crate::Claim,
    ) -> Option<Permit> {
        let answer = self.unless(State::is_stopped, shared.engine.acquire(claim)).await;
        let cancelled = || Err(self.engine.rejection(Reason::Cancelled));
        match answer.unwrap_or_else(cancelled) {
            // Unless its task ends, and says otherwise.
            Ok(permit) => Some(permit.timed(Ending::Cancelled)),
            Err(rejection) => {
                self.engine.abort(rejection.reason());
                self.stop(rejection, true);
                None
            }
        }
    }
}

/// Files a task's result. It holds the task's slot of the shared limiter.
pub(super) struct Record(pub(super) Option<Permit>);

impl<T: Send + 'static, E: Send + 'static> Reply<Batch<T, E>, Result<T, E>> for Record {
    /// The slots are freed last, so that nothing starts after a failure.
    #[inline]
    fn send(self, crew: &Team<T, E>, stub: Stub, result: Result<Result<T, E>, Fault>) {
        let (Stub { index, permit: own }, Self(shared)) = (stub, self);
        let ending = match result {
            Ok(Ok(value)) => {
                crew.front.keep(index, value);
                Ending::Success
            }
            Ok(Err(error)) => {
                fail(crew, index, error);
                Ending::Error
            }
            Err(Fault::Panicked(payload)) => {
                panicked(crew, payload);
                Ending::Error
            }
            Err(Fault::Aborted(_)) => {
                crew.front.results().aborted.push(index);
                Ending::Cancelled
            }
            Err(Fault::Dropped(_)) => Ending::Ignored,
        };
        shared.iter().chain(&own).for_each(|permit| permit.stop_timing(|| ending));
    }
}

#[cold]
fn fail<T: Send + 'static, E: Send + 'static>(crew: &Team<T, E>, index: usize, error: E) {
    let (is_interrupted, trace) = (crew.interruption().is_some(), Trace::of_this_poll());
    let mut results = crew.front.results();
    if !results.is_wanted {
        return;
    }
    if results.is_collecting {
        results.errors.push((index, error));
    } else if !is_interrupted && results.errors.is_empty() && results.panic.is_none() {
        results.errors.push((index, error));
        results.trace = trace;
        drop(results);
        crew.stop_for(Reason::Cancelled);
    } else if results.trace.is_echo_of(trace) {
        results.trace = trace;
        let echo = std::mem::replace(&mut results.errors, vec![(index, error)]);
        drop(results);
        drop(echo);
    }
    // Any other error comes after the group's end was decided, and is likely an effect of it.
}

#[cold]
fn panicked<T: Send + 'static, E: Send + 'static>(crew: &Team<T, E>, payload: Payload) {
    let mut results = crew.front.results();
    let has_failed = !results.errors.is_empty() && !results.trace.is_echo_of(Trace::of_this_poll());
    let is_first = results.panic.is_none() && (results.is_collecting || !has_failed);
    let spare = if is_first { results.panic.replace(payload) } else { Some(payload) };
    drop(results);
    crew.stop_for(Reason::Cancelled);
    contain(|| drop(spare));
}
