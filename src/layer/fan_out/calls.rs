//! A fan-out as the work of a stream of results.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{
    batch::{Batch, Source},
    gauges::Arrivals,
    shared::FanOutShared,
};
use crate::{
    Stats,
    stream::{Input, Outlet, Pulled, ResultStream, Work, WorkEnd},
};

/// The calls behind the stream of [`FanOut::stream`](super::FanOut::stream).
// `F` and `E` are the service's future and error. `ResultStream` says why they are parameters.
pub struct Calls<S, St, Req, F, E>(Batch<S, Input<St, Req, E>, Req, F>);

pub(super) type CallStream<S, St, Req, M> = ResultStream<
    Calls<S, St, Req, <S as Service<Req>>::Future, <S as Service<Req>>::Error>,
    <S as Service<Req>>::Response,
    <S as Service<Req>>::Error,
    M,
>;

impl<S, St, Req, F, E> Calls<S, St, Req, F, E> {
    pub(super) fn new(shared: &Arc<FanOutShared>, service: S, input: Input<St, Req, E>) -> Self {
        Self(Batch::new(shared, service, input, Arrivals::AsPulled))
    }
}

impl<St, Req, E> Source<Req, E> for Input<St, Req, E> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Pulled<Req, E> {
        Input::poll_next(self, cx)
    }
}

impl<S: Service<Req> + Clone, St, Req> Work for Calls<S, St, Req, S::Future, S::Error> {
    type Value = S::Response;
    type Error = S::Error;

    fn poll_work(
        &mut self,
        cx: &mut Context<'_>,
        outlet: &mut impl Outlet<S::Response, S::Error>,
    ) -> Poll<WorkEnd<S::Error>> {
        self.0.poll(cx, outlet)
    }

    fn close(&mut self) {
        self.0.close();
    }

    fn abort(&mut self) {
        self.0.abort();
    }

    fn count_discarded(&self, results: usize) {
        self.0.gauges().count_aborted(results);
    }

    fn limit(&self) -> usize {
        self.0.gauges().shared.limit
    }

    fn stats(&self) -> Stats {
        self.0.gauges().shared.stats()
    }
}

impl<S, St, Req, F, E> fmt::Debug for Calls<S, St, Req, F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").field("started", &self.0.progress().started).finish_non_exhaustive()
    }
}
