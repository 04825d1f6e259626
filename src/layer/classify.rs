//! Telling an adaptive limit what each result means.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};
use tower_layer::Layer;

use super::{Ceiling, Describe, ResponseFuture};
use crate::{CeilingLayer, Outcome};

impl<C> CeilingLayer<C> {
    /// Tells an [adaptive limit](crate::Limit::adaptive) what each of the inner service's results
    /// means. It need not be asked about every one.
    ///
    /// Without this, `Ok` is a success, and an error is ignored unless it took as long as a timeout
    /// would. For HTTP, use `.http()`, which knows the usual statuses.
    ///
    /// ```
    /// # use std::io;
    /// # use tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue};
    /// let db = Limiter::new("db", Limit::adaptive(), Queue::adaptive(512));
    /// let layer = CeilingLayer::new(&db).classify(|result: &io::Result<String>| match result {
    ///     Ok(_) => Outcome::Success,
    ///     Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Outcome::Overload,
    ///     Err(_) => Outcome::Ignored,
    /// });
    /// ```
    pub fn classify<T, E, F>(self, classify: F) -> Classified<Self, F>
    where
        F: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        Classified { inner: self, classify }
    }
}

pin_project! {
    /// The layer of [`CeilingLayer::classify`], and in turn its service and its future.
    #[derive(Clone)]
    #[must_use]
    pub struct Classified<T, F> {
        #[pin]
        inner: T,
        classify: F,
    }
}

impl<S, C: Clone, F: Clone> Layer<S> for Classified<CeilingLayer<C>, F> {
    type Service = Classified<Ceiling<S, C>, F>;

    fn layer(&self, inner: S) -> Self::Service {
        Classified { inner: self.inner.layer(inner), classify: self.classify.clone() }
    }
}

impl<S, C, F, Req> Service<Req> for Classified<Ceiling<S, C>, F>
where
    S: Service<Req, Error: Into<BoxError>>,
    C: Describe<Req>,
    F: Fn(&Result<S::Response, S::Error>) -> Outcome + Clone,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Classified<ResponseFuture<S, Req, S::Future>, F>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        Classified { inner: self.inner.call(request), classify: self.classify.clone() }
    }
}

impl<S, Req, Fut, F> Future for Classified<ResponseFuture<S, Req, Fut>, F>
where
    S: Service<Req, Future = Fut, Error: Into<BoxError>>,
    Fut: Future<Output = Result<S::Response, S::Error>>,
    F: Fn(&Fut::Output) -> Outcome,
{
    type Output = Result<S::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.inner.poll_classified(cx, |result| (this.classify)(result).into())
    }
}

impl<T: fmt::Debug, F> fmt::Debug for Classified<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classified").field("inner", &self.inner).finish_non_exhaustive()
    }
}
