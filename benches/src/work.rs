//! Services that do nothing, so that only the middleware is timed.

use std::{
    convert::Infallible,
    hint::black_box,
    pin::Pin,
    task::{Context, Poll},
};

use tower::Service;

/// Answers with its request, after yielding `YIELDS` times.
#[derive(Clone, Copy)]
pub struct Echo<const YIELDS: u8>;

pub struct Answer {
    value: u64,
    yields: u8,
}

impl<const YIELDS: u8> Service<u64> for Echo<YIELDS> {
    type Response = u64;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, value: u64) -> Answer {
        Answer { value: black_box(value), yields: YIELDS }
    }
}

impl Future for Answer {
    type Output = Result<u64, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.yields == 0 {
            return Poll::Ready(Ok(self.value));
        }
        self.yields -= 1;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
