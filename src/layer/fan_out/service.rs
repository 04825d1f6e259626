//! The layer, and its service of batches.

use std::{
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_core::Stream;
use tower::Service;
use tower_layer::Layer;

use super::{
    broadcast::Broadcast,
    calls::{CallStream, Calls},
    future::BatchFuture,
    mode::Mode,
    shared::FanOutShared,
};
use crate::{
    ConfigError,
    error::{Identity, Kind, or_panic},
    limiter::Problem,
    observe::Stats,
    stream::{Collect, FailFast, FailFastBy, Input, ResultStream, StreamMode},
    time::endless_if_vast,
};

/// Turns a service of one item into a service of many, which runs a bounded number at once.
///
/// Any `IntoIterator` goes in, and is pulled only as slots come free. Results come out in input
/// order. The first error drops the running calls, starts no more, and is returned as it is.
///
/// ```
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_bounded::FanOutLayer;
///
/// # #[tokio::main] async fn main() -> Result<(), std::num::ParseIntError> {
/// let parse = service_fn(|text: &'static str| async move { text.parse::<u32>() });
/// let numbers = FanOutLayer::new("parse", 8).layer(parse).oneshot(["1", "2", "3"]).await?;
/// assert_eq!(numbers, [1, 2, 3]);
/// # Ok(()) }
/// ```
///
/// The limit is per call. For a bound shared by all calls, put a
/// [`CeilingLayer`](crate::CeilingLayer) underneath. Each call runs on a clone of the inner
/// service, inside the caller's task: items may borrow, and nothing outlives the future.
#[derive(Clone, Debug)]
#[must_use]
pub struct FanOutLayer<M = FailFast> {
    shared: Arc<FanOutShared>,
    mode: PhantomData<M>,
}

impl FanOutLayer {
    /// Runs at most `limit` items of a batch at once. `name` labels its metrics.
    ///
    /// # Panics
    /// If `limit` is 0.
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, limit: usize) -> Self {
        or_panic(Self::try_new(name, limit))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If `limit` is 0.
    #[track_caller]
    pub fn try_new(name: impl Into<Arc<str>>, limit: usize) -> Result<Self, ConfigError> {
        let tool = Identity::new(Kind::FanOut, name);
        if limit == 0 {
            return Err(ConfigError::new(&tool, Problem::ZeroBatchLimit));
        }
        Ok(Self { shared: FanOutShared::new(tool, limit, None), mode: PhantomData })
    }

    /// Ends a batch this long after its call, with a [`Rejection`](crate::Rejection) whose reason
    /// is `Deadline`. The error type becomes `BoxError`.
    #[track_caller]
    pub fn deadline(self, deadline: Duration) -> FanOutLayer<FailFastBy> {
        self.with_deadline(deadline)
    }
}

impl FanOutLayer<Collect> {
    /// Ends a batch this long after its call. What has finished by then is kept.
    #[track_caller]
    pub fn deadline(self, deadline: Duration) -> Self {
        self.with_deadline(deadline)
    }
}

impl<M> FanOutLayer<M> {
    #[track_caller]
    fn with_deadline<N>(self, deadline: Duration) -> FanOutLayer<N> {
        let (tool, deadline) =
            (self.shared.account.tool().clone(), Some(endless_if_vast(deadline)));
        FanOutLayer {
            shared: FanOutShared::new(tool, self.shared.limit, deadline),
            mode: PhantomData,
        }
    }

    /// The levels and counters of all its batches and streams, now. The limit is that of each, so
    /// `in_flight` can exceed it. A batch's items that have not started count as `queued`.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Runs every item whatever fails, and gives a [`Collected`](super::Collected).
    ///
    /// ```
    /// # use {tower::{Layer, ServiceExt, service_fn}, tower_bounded::FanOutLayer};
    /// # #[tokio::main] async fn main() {
    /// let parse = service_fn(|text: &'static str| async move { text.parse::<u32>() });
    /// let Ok(all) = FanOutLayer::new("parse", 8).collecting().layer(parse).oneshot(["1", "x", "3"]).await;
    /// assert_eq!(all.values, [(0, 1), (2, 3)]);
    /// assert_eq!(all.errors[0].0, 1);
    /// # }
    /// ```
    pub fn collecting(self) -> FanOutLayer<Collect> {
        FanOutLayer { shared: self.shared, mode: PhantomData }
    }

    /// Makes a service that sends a clone of each request to all of `services`, and answers in
    /// their order.
    ///
    /// ```
    /// # use {tower::{BoxError, ServiceExt, service_fn}, tower_bounded::FanOutLayer};
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// let shard = |id| service_fn(move |word: &'static str| async move { Ok::<_, BoxError>(format!("{word}{id}")) });
    /// let search = FanOutLayer::new("shards", 8).broadcast((0..3).map(shard));
    /// assert_eq!(search.oneshot("hit").await?, ["hit0", "hit1", "hit2"]);
    /// # Ok(()) }
    /// ```
    pub fn broadcast<S>(&self, services: impl IntoIterator<Item = S>) -> Broadcast<S, M> {
        Broadcast {
            shared: self.shared.clone(),
            mode: PhantomData,
            services: services.into_iter().collect(),
        }
    }
}

impl<S, M> Layer<S> for FanOutLayer<M> {
    type Service = FanOut<S, M>;

    fn layer(&self, inner: S) -> FanOut<S, M> {
        FanOut { shared: self.shared.clone(), inner, mode: PhantomData }
    }
}

/// The service of [`FanOutLayer`]. It is always ready: each item waits for the inner service.
#[derive(Clone, Debug)]
pub struct FanOut<S, M = FailFast> {
    shared: Arc<FanOutShared>,
    inner: S,
    mode: PhantomData<M>,
}

impl<S: Clone, M> FanOut<S, M> {
    /// As [`FanOutLayer::stats`].
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Runs a batch, as `oneshot` does, in a future that is declared to be `Send`.
    ///
    /// Use it for an input such as `slice.iter().map(|x| …)` inside a spawned task or a handler.
    /// There the compiler cannot prove that `oneshot`'s future is `Send`, and says that an
    /// "implementation of `FnOnce` is not general enough".
    pub fn run<I>(
        &self,
        input: I,
    ) -> impl Future<Output = Result<M::Response, M::Error>> + Send + use<S, M, I>
    where
        I: IntoIterator<IntoIter: Send, Item: Send>,
        S: Service<I::Item, Future: Send> + Send,
        M: Mode<S::Response, S::Error, Kept: Send> + Send,
    {
        BatchFuture::<S, I::IntoIter, M>::new(&self.shared, self.inner.clone(), input.into_iter())
    }

    /// Calls a clone of the service for each item of `input`, and yields the results in input order.
    ///
    /// ```
    /// use futures::{TryStreamExt, stream};
    /// use tower::{Layer, service_fn};
    /// use tower_bounded::FanOutLayer;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), std::num::ParseIntError> {
    /// let parse = service_fn(|text: &'static str| async move { text.parse::<u32>() });
    /// let mut numbers = FanOutLayer::new("parse", 8).layer(parse).stream(stream::iter(["1", "2"]));
    /// while let Some(number) = numbers.try_next().await? {
    ///     println!("{number}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// The calls run inside the consumer's task, so they may borrow, and they stand still while the
    /// consumer awaits anything else. If they hold something that the consumer needs, or have
    /// timeouts, use `Group::stream`.
    pub fn stream<St>(&self, input: St) -> CallStream<S, St, St::Item, M>
    where
        St: Stream,
        S: Service<St::Item>,
        M: StreamMode<S::Response, S::Error>,
    {
        let input = Input::new(input, |input, cx| input.poll_next(cx).map(|item| item.map(Ok)));
        ResultStream::new(Calls::new(&self.shared, self.inner.clone(), input))
    }

    /// As [`stream`](Self::stream), for a source that can fail, such as database rows. An error of
    /// the source counts as the error of the item in its place.
    pub fn try_stream<St, Req, E>(&self, input: St) -> CallStream<S, St, Req, M>
    where
        St: Stream<Item = Result<Req, E>>,
        S: Service<Req, Error: From<E>>,
        M: StreamMode<S::Response, S::Error>,
    {
        let input = Input::new(input, |input, cx| input.poll_next(cx).map_err(From::from));
        ResultStream::new(Calls::new(&self.shared, self.inner.clone(), input))
    }
}

impl<S, I, M> Service<I> for FanOut<S, M>
where
    I: IntoIterator,
    S: Service<I::Item> + Clone,
    M: Mode<S::Response, S::Error>,
{
    type Response = M::Response;
    type Error = M::Error;
    type Future = BatchFuture<S, I::IntoIter, M>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: I) -> Self::Future {
        BatchFuture::new(&self.shared, self.inner.clone(), input.into_iter())
    }
}
