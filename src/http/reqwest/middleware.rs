//! The client layers as middleware of `reqwest-middleware`.
//!
//! The rest of its chain is only borrowed, and a layer needs a service that it can own. So the layer
//! gets one that hands each attempt back to the middleware's own future, which runs it.

use std::{
    error::Error,
    pin::pin,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either, select};
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use tokio::sync::{mpsc, oneshot};
use tower::{BoxError, Service, ServiceExt};
use tower_layer::Layer;

use super::service::with_extensions;
use crate::{
    error::{DeadlineExceeded, Rejection},
    http::{CallContext, ClientLayer},
};

type Attempt = (Request, oneshot::Sender<reqwest_middleware::Result<Response>>);

/// `pub` only because it is in public bounds. A call makes one attempt at a time.
#[derive(Clone, Debug)]
pub struct RestOfChain(mpsc::UnboundedSender<Attempt>);

impl Service<Request> for RestOfChain {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (reply, answer) = oneshot::channel();
        let _lives_as_long_as_the_call = self.0.send((request, reply));
        Box::pin(async move { answer.await?.map_err(rebox) })
    }
}

async fn run<S>(
    layer: impl FnOnce(RestOfChain) -> S,
    mut request: Request,
    extensions: &mut Extensions,
    next: Next<'_>,
) -> reqwest_middleware::Result<Response>
where
    S: Service<Request, Response = Response, Error = BoxError>,
{
    if let Some(context) = extensions.get::<CallContext>() {
        request = with_extensions(request, |extensions| {
            // A layer above may have added its claim to the context.
            if let Some(above) = extensions.insert(context.clone()) {
                let _claim = CallContext::merge(extensions, above.claim(), None);
            }
        })?;
    }
    let (sender, mut attempts) = mpsc::unbounded_channel();
    let call = layer(RestOfChain(sender.clone())).oneshot(request);
    let send_attempts = async {
        while let Some((request, reply)) = attempts.recv().await {
            let _deadline_may_have_passed = reply.send(next.clone().run(request, extensions).await);
        }
    };
    match select(pin!(call), pin!(send_attempts)).await {
        Either::Left((result, _)) => result.map_err(unbox),
        Either::Right(_) => unreachable!("{sender:?} is still here"),
    }
}

/// Gives a layer the errors that it would see directly around a client, without the chain's wrapper.
fn rebox(error: reqwest_middleware::Error) -> BoxError {
    match error {
        reqwest_middleware::Error::Reqwest(error) => error.into(),
        reqwest_middleware::Error::Middleware(error) => {
            (error.downcast::<Rejection>().map(BoxError::from))
                .or_else(|error| error.downcast::<DeadlineExceeded>().map(BoxError::from))
                .unwrap_or_else(|error| reqwest_middleware::Error::Middleware(error).into())
        }
    }
}

/// Gives each error back the type that it had.
fn unbox(error: BoxError) -> reqwest_middleware::Error {
    fn ours<E: Error + Send + Sync + 'static>(
        error: BoxError,
    ) -> Result<reqwest_middleware::Error, BoxError> {
        error.downcast::<E>().map(|error| reqwest_middleware::Error::middleware(*error))
    }
    (error.downcast::<reqwest_middleware::Error>().map(|error| *error))
        .or_else(|error| error.downcast::<reqwest::Error>().map(|error| (*error).into()))
        .or_else(ours::<Rejection>)
        .or_else(ours::<DeadlineExceeded>)
        .unwrap_or_else(|error| reqwest_middleware::Error::middleware(std::io::Error::other(error)))
}

#[async_trait::async_trait]
impl<L: Send + Sync + 'static> Middleware for ClientLayer<L>
where
    Self: Layer<RestOfChain>,
    <Self as Layer<RestOfChain>>::Service:
        Service<Request, Response = Response, Error = BoxError, Future: Send> + Send,
{
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        run(|rest| self.layer(rest), request, extensions, next).await
    }
}

#[cfg(feature = "retry")]
#[async_trait::async_trait]
impl Middleware for crate::http::RetryClientLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        run(|rest| self.layer(rest), request, extensions, next).await
    }
}
