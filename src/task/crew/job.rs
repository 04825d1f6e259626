//! One piece of work, with its type erased, and the way back to whoever wants its result.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;

use super::Crew;
use crate::{Permit, Rejection, task::echo::Trace};

pub(in crate::task) type Payload = Box<dyn Any + Send>;

/// Why a job has no output.
pub(in crate::task) enum Fault {
    /// It never had a slot.
    Dropped(Rejection),
    /// It was stopped after it had one.
    Aborted(Rejection),
    Panicked(Payload),
}

/// What a job had when it ended.
pub(in crate::task) struct Stub {
    /// Its place in order of submission.
    pub(in crate::task) index: usize,
    pub(in crate::task) permit: Option<Permit>,
}

/// Takes a job's result, once its future has been dropped.
pub(in crate::task) trait Reply<C, T>: Send + 'static {
    fn send(self, crew: &Arc<Crew<C>>, stub: Stub, result: Result<T, Fault>);
}

/// Runs the user's code where a panic has nobody left to go to. The panic hook has reported it.
#[inline]
pub(in crate::task) fn contain(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        // Dropping a payload can panic too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

/// What a job inherits from whoever submits it. Finding that runs the user's subscriber, which must
/// not be done under the crew's lock.
pub(in crate::task) struct Origin(#[cfg(feature = "tracing")] tracing::Span);

impl Origin {
    #[inline]
    pub(in crate::task) fn current() -> Self {
        Self(
            #[cfg(feature = "tracing")]
            tracing::Span::current(),
        )
    }
}

pub(in crate::task) struct Job<C> {
    work: Pin<Box<dyn Work<C>>>,
    pub(super) stub: Stub,
}

impl<C> Job<C> {
    #[inline]
    pub(in crate::task) fn new<F, R>(future: F, reply: R, _origin: Origin) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
        R: Reply<C, F::Output>,
    {
        #[cfg(feature = "tracing")]
        let future = tracing::Instrument::instrument(future, _origin.0);
        let work = Box::pin(Typed { future: Some(future), result: None, reply: Some(reply) });
        Self { work, stub: Stub { index: 0, permit: None } }
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Trace::begin();
        self.work.as_mut().poll(cx)
    }

    /// Drops the future unfinished.
    pub(super) fn cut(&mut self, fault: Fault) {
        self.work.as_mut().cut(fault);
    }

    /// For a job that has finished or been cut.
    #[inline]
    pub(super) fn reply(self, crew: &Arc<Crew<C>>) {
        let Self { mut work, stub } = self;
        contain(|| work.as_mut().reply(crew, stub));
    }
}

/// Neither `poll` nor `cut` unwinds: a panic becomes the result.
trait Work<C>: Send {
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;
    fn cut(self: Pin<&mut Self>, fault: Fault);
    fn reply(self: Pin<&mut Self>, crew: &Arc<Crew<C>>, stub: Stub);
}

pin_project! {
    struct Typed<F: Future, R> {
        #[pin]
        future: Option<F>,
        result: Option<Result<F::Output, Fault>>,
        reply: Option<R>,
    }
}

impl<F: Future, R> Typed<F, R> {
    #[inline]
    fn end(self: Pin<&mut Self>, mut result: Result<F::Output, Fault>) {
        let mut this = self.project();
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| this.future.set(None))) {
            let mut other = Err(Fault::Panicked(payload));
            if !matches!(result, Err(Fault::Panicked(_))) {
                std::mem::swap(&mut result, &mut other);
            }
            contain(|| drop(other));
        }
        *this.result = Some(result);
    }
}

impl<C, F, R> Work<C> for Typed<F, R>
where
    F: Future<Output: Send> + Send,
    R: Reply<C, F::Output>,
{
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let future = self.as_mut().project().future.as_pin_mut().expect("polled after its end");
        match catch_unwind(AssertUnwindSafe(|| future.poll(cx))) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(output)) => self.end(Ok(output)),
            Err(payload) => self.end(Err(Fault::Panicked(payload))),
        }
        Poll::Ready(())
    }

    fn cut(self: Pin<&mut Self>, fault: Fault) {
        self.end(Err(fault));
    }

    fn reply(self: Pin<&mut Self>, crew: &Arc<Crew<C>>, stub: Stub) {
        let this = self.project();
        let (reply, result) = this.reply.take().zip(this.result.take()).expect("ended once");
        reply.send(crew, stub, result);
    }
}
