//! The future of a call that may be tried again.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower::{BoxError, Service};

use super::{rules::Rules, service::Setup};
use crate::{
    error::{Reason, Rejection, is_our_refusal},
    retry::{
        Denial,
        retrier::{Failure, Verdict},
    },
};

/// A success can end a hold early, most often just after it has begun. A held call looks for that
/// after this long, and then whenever its wait has doubled.
const FIRST_LOOK: Duration = Duration::from_millis(10);

pin_project! {
    /// The future of [`Retrying`](super::Retrying). Dropping it drops its attempt, and makes no more.
    #[must_use = "futures do nothing unless polled"]
    pub struct RetryFuture<S, Req, F, R, Spare> {
        #[pin]
        attempt: Option<F>,
        // Boxed, or every call would carry room for a timer and a second request.
        next: Option<Box<Next<Req>>>,
        call: Call<S, R, Spare>,
    }
}

pub(super) struct Call<S, R, Spare> {
    /// A clone, which is made ready only for an attempt that had to wait.
    pub(super) service: S,
    pub(super) spare: Spare,
    setup: Arc<Setup<R>>,
    attempts_made: usize,
}

enum Next<Req> {
    Waiting { request: Req, timer: Pin<Box<Sleep>>, stage: Stage },
    Refused(Rejection),
}

#[derive(Clone, Copy)]
enum Stage {
    Backoff,
    /// A server's pause holds it back.
    Held {
        since: Instant,
        chance: f64,
    },
    Readiness,
}

impl<Req> Next<Req> {
    fn waiting(request: Req, until: Instant, stage: Stage) -> Box<Self> {
        Box::new(Self::Waiting { request, timer: Box::pin(sleep_until(until)), stage })
    }
}

impl<S, Req, F, R, Spare> RetryFuture<S, Req, F, R, Spare> {
    #[inline(always)]
    pub(super) fn sent(call: Call<S, R, Spare>, attempt: F) -> Self {
        Self { attempt: Some(attempt), next: None, call: Call { attempts_made: 1, ..call } }
    }

    #[cold]
    pub(super) fn held(call: Call<S, R, Spare>, request: Req, refusal: Option<Rejection>) -> Self {
        let (since, chance) = (Instant::now(), fastrand::f64());
        let next = match refusal {
            Some(rejection) => Box::new(Next::Refused(rejection)),
            None => Next::waiting(request, since + FIRST_LOOK, Stage::Held { since, chance }),
        };
        Self { attempt: None, next: Some(next), call }
    }
}

impl<S, Req, F, R, Spare> Future for RetryFuture<S, Req, F, R, Spare>
where
    S: Service<Req, Future = F, Error: Into<BoxError>>,
    F: Future<Output = Result<S::Response, S::Error>>,
    R: Rules<Req, S::Response, S::Error, Spare = Spare>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let call = this.call;
        loop {
            let Some(attempt) = this.attempt.as_mut().as_pin_mut() else {
                match ready!(call.poll_next(cx, this.next)) {
                    Ok(attempt) => this.attempt.set(Some(attempt)),
                    Err(error) => return Poll::Ready(call.give_up(Err(error), None)),
                }
                continue;
            };
            let result = ready!(attempt.poll(cx));
            this.attempt.set(None);
            let verdict = call.setup.rules.judge(&call.spare, &result);
            let result = result.map_err(Into::into);
            match verdict {
                Verdict::Served => {
                    call.setup.retrier.succeed(|| R::target(&call.spare));
                    return Poll::Ready(result);
                }
                Verdict::Failed(failure)
                    if !result.as_ref().is_err_and(|e| is_our_refusal(&**e)) =>
                {
                    // The failed response is dropped here, so it holds no slot during the wait.
                    *this.next = call.plan_retry(failure);
                    if this.next.is_none() {
                        return Poll::Ready(call.give_up(result, Some(failure)));
                    }
                }
                _ => return Poll::Ready(call.give_up(result, None)),
            }
        }
    }
}

impl<S, R, Spare> Call<S, R, Spare> {
    #[inline(always)]
    pub(super) fn new(service: S, setup: Arc<Setup<R>>, spare: Spare) -> Self {
        Self { service, spare, setup, attempts_made: 0 }
    }

    #[cold]
    fn plan_retry<Req>(&self, failure: Failure) -> Option<Box<Next<Req>>>
    where
        S: Service<Req>,
        R: Rules<Req, S::Response, S::Error, Spare = Spare>,
    {
        let (retrier, spare) = (&self.setup.retrier, &self.spare);
        let at = retrier.fail(R::target(spare), failure, self.attempts_made, R::deadline(spare))?;
        let Some(request) = R::copy(spare) else {
            retrier.counters.count_denial(Denial::Body);
            return None;
        };
        Some(Next::waiting(request, at, Stage::Backoff))
    }

    /// `failure` is what the last attempt came to, if that was the server's doing.
    #[cold]
    fn give_up<Req>(
        &self,
        mut result: Result<S::Response, BoxError>,
        failure: Option<Failure>,
    ) -> Result<S::Response, BoxError>
    where
        S: Service<Req>,
        R: Rules<Req, S::Response, S::Error, Spare = Spare>,
    {
        let is_spent = |failure: Failure| {
            // Retries that were spent further down stay so, even for a call that would have had none.
            failure.obstacle == Some(Denial::Server)
                || failure.should_repeat && self.setup.retrier.policy.attempts > 1
        };
        if self.attempts_made > 1 || failure.is_some_and(is_spent) {
            R::mark_spent(&self.spare, &mut result);
        }
        result
    }

    /// Waits out the backoff, any pause and the service's readiness, and then sends the request.
    #[inline(never)]
    fn poll_next<Req>(
        &mut self,
        cx: &mut Context<'_>,
        next: &mut Option<Box<Next<Req>>>,
    ) -> Poll<Result<S::Future, BoxError>>
    where
        S: Service<Req, Error: Into<BoxError>>,
        R: Rules<Req, S::Response, S::Error, Spare = Spare>,
    {
        let waited = match next.as_deref_mut().expect("polled after completion") {
            Next::Waiting { timer, stage, .. } => ready!(self.poll_wait(cx, timer.as_mut(), stage)),
            Next::Refused(rejection) => Err(rejection.clone().into()),
        };
        let next = next.take();
        waited?;
        let Some(Next::Waiting { request, .. }) = next.map(|next| *next) else {
            unreachable!("a refusal has been returned")
        };
        if self.attempts_made > 0 {
            self.setup.retrier.counters.count_retry();
        }
        self.attempts_made += 1;
        Poll::Ready(Ok(self.service.call(request)))
    }

    fn poll_wait<Req>(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
        stage: &mut Stage,
    ) -> Poll<Result<(), BoxError>>
    where
        S: Service<Req, Error: Into<BoxError>>,
        R: Rules<Req, S::Response, S::Error, Spare = Spare>,
    {
        let (retrier, deadline) = (&self.setup.retrier, R::deadline(&self.spare));
        while !matches!(stage, Stage::Readiness) {
            ready!(timer.as_mut().poll(cx));
            let now = Instant::now();
            // A backoff has had its jitter.
            let (since, chance) = match *stage {
                Stage::Held { since, chance } => (since, chance),
                _ => (now, 0.0),
            };
            let held_until = retrier.held_until(R::target(&self.spare), chance, deadline)?;
            let next_look = held_until.map(|until| until.min(now + FIRST_LOOK.max(now - since)));
            *stage = next_look.map_or(Stage::Readiness, |_| Stage::Held { since, chance });
            next_look.or(deadline).into_iter().for_each(|at| timer.as_mut().reset(at));
        }
        let readiness = self.service.poll_ready(cx).map_err(Into::into);
        if readiness.is_pending() && deadline.is_some() {
            ready!(timer.poll(cx));
            retrier.counters.count_denial(Denial::Deadline);
            return Poll::Ready(Err(Rejection::new(&retrier.tool, Reason::Deadline).into()));
        }
        readiness
    }
}

impl<S, Req, F, R, Spare> fmt::Debug for RetryFuture<S, Req, F, R, Spare> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attempts = self.call.attempts_made;
        f.debug_struct("RetryFuture").field("attempts", &attempts).finish_non_exhaustive()
    }
}
