//! A service that records how it is used, and that a test can hold, release and fail.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt, mem,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep};
use tower::Service;

/// Answers each request with the request itself. Clones share their record and their controls.
///
/// A call counts as running from `call` until its future ends or is dropped. Readiness belongs to
/// each clone, which remembers only the last waker that it was given: the least that Tower allows.
///
/// # Panics
/// `call` panics on an instance that has not been made ready since its last call.
pub struct Probe<T = usize> {
    shared: Arc<Shared<T>>,
    id: u64,
    is_ready: bool,
}

/// How a [`Probe`] fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeError<T = usize> {
    /// The call with this request was told to [`fail`](Probe::fail).
    Failed(T),
    /// From `poll_ready`, after [`Readiness::Broken`].
    Broken,
}

/// What a [`Probe`]'s `poll_ready` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Ready.
    Ready,
    /// Not ready, until it is told otherwise.
    Pending,
    /// It fails, with [`ProbeError::Broken`].
    Broken,
}

#[derive(Clone, Copy)]
enum Outcome {
    Answer,
    Fail,
    Panic,
}

type Delay<T> = Box<dyn Fn(&T) -> Duration + Send + Sync>;

struct Shared<T> {
    delay: Option<Delay<T>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    is_holding: bool,
    readiness: Readiness,
    /// Outcomes that no call has used yet.
    script: Vec<(T, Outcome)>,
    started: Vec<T>,
    cancelled: Vec<T>,
    /// By their position in `started`, with the wakers of those that are held.
    running: BTreeMap<usize, Option<Waker>>,
    peak: usize,
    /// The instances that wait to be ready.
    unready: BTreeMap<u64, Waker>,
    instances: u64,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Clone + PartialEq> Probe<T> {
    /// Answers at once.
    pub fn new() -> Self {
        Self::build(false, None)
    }

    /// Holds every call until it is released or failed.
    pub fn holding() -> Self {
        Self::build(true, None)
    }

    /// Ends each call after the time that `delay` gives for its request, on tokio's clock.
    pub fn taking(delay: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        Self::build(false, Some(Box::new(delay)))
    }

    fn build(is_holding: bool, delay: Option<Delay<T>>) -> Self {
        let state = Mutex::new(State {
            is_holding,
            readiness: Readiness::Ready,
            script: Vec::new(),
            started: Vec::new(),
            cancelled: Vec::new(),
            running: BTreeMap::new(),
            peak: 0,
            unready: BTreeMap::new(),
            instances: 0,
        });
        Self { shared: Arc::new(Shared { delay, state }), id: 0, is_ready: false }
    }

    /// Lets one call with this request answer, whether it is running or still to come.
    pub fn release(&self, request: T) {
        self.decide(request, Outcome::Answer);
    }

    /// Makes one call with this request fail, whether it is running or still to come.
    pub fn fail(&self, request: T) {
        self.decide(request, Outcome::Fail);
    }

    /// Makes the future of one call with this request panic with `"the probe was told to panic"`.
    pub fn panic_on(&self, request: T) {
        self.decide(request, Outcome::Panic);
    }

    /// Releases every call, and holds no more.
    pub fn release_all(&self) {
        self.change(|state| {
            state.is_holding = false;
            state.running.values_mut().filter_map(Option::take).collect()
        });
    }

    /// Changes what `poll_ready` says from now on.
    pub fn set_readiness(&self, readiness: Readiness) {
        self.change(|state| {
            state.readiness = readiness;
            mem::take(&mut state.unready).into_values().collect()
        });
    }

    /// The requests that it has been called with, in order.
    pub fn started(&self) -> Vec<T> {
        self.shared.lock().started.clone()
    }

    /// The requests that are running, oldest first.
    pub fn running(&self) -> Vec<T> {
        let state = self.shared.lock();
        state.running.keys().map(|&call| state.started[call].clone()).collect()
    }

    /// The requests whose futures were dropped before they ended, in order.
    pub fn cancelled(&self) -> Vec<T> {
        self.shared.lock().cancelled.clone()
    }

    /// The most calls that have run at once.
    pub fn peak(&self) -> usize {
        self.shared.lock().peak
    }

    fn decide(&self, request: T, outcome: Outcome) {
        self.change(|State { running, started, script, .. }| {
            let calls = running.iter_mut().filter(|(call, _)| started[**call] == request);
            let wakers = calls.filter_map(|(_, waker)| waker.take()).collect();
            script.push((request, outcome));
            wakers
        });
    }

    fn change(&self, change: impl FnOnce(&mut State<T>) -> Vec<Waker>) {
        // Woken after unlocking: a waker may come straight back to the probe.
        let wakers = change(&mut self.shared.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<T: Clone + PartialEq> Service<T> for Probe<T> {
    type Response = T;
    type Error = ProbeError<T>;
    type Future = ProbeFuture<T>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let mut state = self.shared.lock();
        match state.readiness {
            Readiness::Broken => Poll::Ready(Err(ProbeError::Broken)),
            // Readiness that has been given stands until the call.
            Readiness::Pending if !self.is_ready => {
                let _stale = state.unready.insert(self.id, cx.waker().clone());
                drop(state);
                Poll::Pending
            }
            Readiness::Ready | Readiness::Pending => {
                self.is_ready = true;
                Poll::Ready(Ok(()))
            }
        }
    }

    fn call(&mut self, request: T) -> ProbeFuture<T> {
        assert!(mem::take(&mut self.is_ready), "`call` on an instance that was not made ready");
        let delay = self.shared.delay.as_ref().map(|delay| Box::pin(sleep(delay(&request))));
        let mut state = self.shared.lock();
        let call = state.started.len();
        state.started.push(request);
        state.running.insert(call, None);
        state.peak = state.peak.max(state.running.len());
        ProbeFuture { shared: self.shared.clone(), call, delay }
    }
}

impl<T: Clone + PartialEq> Default for Probe<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Probe<T> {
    /// The clone is not ready, whatever this one is.
    fn clone(&self) -> Self {
        let mut state = self.shared.lock();
        state.instances += 1;
        Self { shared: self.shared.clone(), id: state.instances, is_ready: false }
    }
}

impl<T> Drop for Probe<T> {
    fn drop(&mut self) {
        let _waker = self.shared.lock().unready.remove(&self.id);
    }
}

impl<T> fmt::Debug for Probe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.shared.lock();
        f.debug_struct("Probe")
            .field("running", &state.running.len())
            .field("peak", &state.peak)
            .finish_non_exhaustive()
    }
}

/// One call of a [`Probe`].
#[must_use = "futures do nothing unless polled"]
pub struct ProbeFuture<T: Clone> {
    shared: Arc<Shared<T>>,
    call: usize,
    delay: Option<Pin<Box<Sleep>>>,
}

impl<T: Clone + PartialEq> Future for ProbeFuture<T> {
    type Output = Result<T, ProbeError<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(delay) = &mut self.delay {
            ready!(delay.as_mut().poll(cx));
        }
        let mut state = self.shared.lock();
        let _stale = state.running.remove(&self.call).expect("polled after completion");
        let request = state.started[self.call].clone();
        let outcome = match state.script.iter().position(|(scripted, _)| *scripted == request) {
            Some(at) => Some(state.script.remove(at).1),
            None => (!state.is_holding).then_some(Outcome::Answer),
        };
        if outcome.is_none() {
            state.running.insert(self.call, Some(cx.waker().clone()));
        }
        drop(state);
        match outcome {
            None => Poll::Pending,
            Some(Outcome::Answer) => Poll::Ready(Ok(request)),
            Some(Outcome::Fail) => Poll::Ready(Err(ProbeError::Failed(request))),
            Some(Outcome::Panic) => panic!("the probe was told to panic"),
        }
    }
}

impl<T: Clone> fmt::Debug for ProbeFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeFuture").finish_non_exhaustive()
    }
}

impl<T: Clone> Drop for ProbeFuture<T> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let waker = state.running.remove(&self.call);
        if waker.is_some() {
            let request = state.started[self.call].clone();
            state.cancelled.push(request);
        }
        drop(state);
    }
}

impl<T: fmt::Debug> fmt::Display for ProbeError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(request) => write!(f, "the probe was told to fail request {request:?}"),
            Self::Broken => f.write_str("the probe was told to fail its readiness"),
        }
    }
}

impl<T: fmt::Debug> Error for ProbeError<T> {}
