//! The futures that wait for a slot without Tower.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::{Arrival, Claim, Ending, Engine, Permit, Waiter, Wants};
use crate::Rejection;

/// The future of [`Limiter::acquire`](crate::Limiter::acquire).
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Acquire(Stage);

#[derive(Debug)]
enum Stage {
    Unpolled(std::sync::Arc<Engine>, Claim),
    Waiting(Waiter),
    Done,
}

impl Acquire {
    #[inline]
    pub(super) fn new(engine: std::sync::Arc<Engine>, claim: Claim) -> Self {
        Self(Stage::Unpolled(engine, claim))
    }
}

impl Future for Acquire {
    type Output = Result<Permit, Rejection>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Stage::Unpolled(engine, claim) = &self.0
            && let Some(permit) = engine.take_free(claim)
        {
            self.0 = Stage::Done;
            return Poll::Ready(Ok(permit.timed(Ending::Success)));
        }
        self.poll_slowly(cx)
    }
}

impl Acquire {
    fn poll_slowly(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        loop {
            let answer = match &mut self.0 {
                Stage::Unpolled(engine, claim) => match engine.arrive(claim, Wants::SLOT) {
                    Arrival::Admitted(permit) => Ok(permit),
                    Arrival::Refused(rejection) => Err(rejection),
                    Arrival::Waiting(waiter) => {
                        self.0 = Stage::Waiting(waiter);
                        continue;
                    }
                },
                Stage::Waiting(waiter) => ready!(waiter.poll_slot(cx)),
                Stage::Done => panic!("polled after completion"),
            };
            self.0 = Stage::Done;
            return Poll::Ready(answer.map(|permit| permit.timed(Ending::Success)));
        }
    }
}

pin_project! {
    /// The future of [`Limiter::run`](crate::Limiter::run).
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Run<F> {
        // Before the permit, so that the work is dropped while its slot is still held.
        #[pin]
        work: Option<F>,
        permit: Option<Permit>,
        acquire: Acquire,
    }
}

impl<F> Run<F> {
    pub(super) fn new(acquire: Acquire, work: F) -> Self {
        Self { work: Some(work), permit: None, acquire }
    }
}

impl<F: Future> Future for Run<F> {
    type Output = Result<F::Output, Rejection>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.permit.is_none() {
            *this.permit = Some(ready!(Pin::new(this.acquire).poll(cx))?.timed(Ending::Cancelled));
        }
        let output =
            ready!(this.work.as_mut().as_pin_mut().expect("polled after completion").poll(cx));
        this.permit.as_ref().inspect(|permit| permit.stop_timing(|| Ending::Success));
        this.work.set(None);
        *this.permit = None;
        Poll::Ready(Ok(output))
    }
}
