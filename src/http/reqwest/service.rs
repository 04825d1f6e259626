//! reqwest's requests and responses become `http`'s at the top of a client layer, and turn back at
//! the bottom. So everything in between is what the other clients use.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::{Either, MapOk, Ready, TryFutureExt, err};
use http::{Extensions, Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use reqwest::{ResponseBuilderExt, Url};
use tower::{BoxError, Service};

use crate::{
    http::{
        client::{BoxErrors, Client, Outgoing},
        deadline::{DeadlineBody, Sent},
    },
    sync::Mutex,
};

/// The request came as a [`reqwest::Request`].
#[derive(Debug)]
pub enum ViaReqwest {}

type Converted = Request<Outgoing<reqwest::Body, ViaReqwest>>;

/// A `Uri` has no fragment, so the request's own URL goes with it.
#[derive(Clone)]
struct OriginalUrl(Url);

/// Where a response with an error's status came from. reqwest's own record of that is private.
#[derive(Clone)]
#[cfg_attr(not(feature = "retry"), allow(dead_code))]
struct FailedAt(Url);

/// Whether a response with an error's status came from another URL than its request's.
#[cfg(feature = "retry")]
pub(crate) fn failed_elsewhere(request: &Extensions, response: &Extensions) -> bool {
    let (Some(OriginalUrl(asked)), Some(FailedAt(answered))) = (request.get(), response.get())
    else {
        return false;
    };
    (asked.origin(), asked.path(), asked.query())
        != (answered.origin(), answered.path(), answered.query())
}

impl<S, B> Service<reqwest::Request> for Client<S>
where
    S: Service<Converted, Response = Response<B>, Error = BoxError>,
    B: Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Response = reqwest::Response;
    type Error = BoxError;
    type Future = Either<ToReqwest<Client<S::Future>>, Ready<Result<reqwest::Response, BoxError>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: reqwest::Request) -> Self::Future {
        let url = OriginalUrl(request.url().clone());
        match Request::try_from(request) {
            Ok(mut request) => {
                request.extensions_mut().insert(url);
                let inner = self.inner.call(request.map(Outgoing::new));
                Either::Left(ToReqwest { inner: Client { inner } })
            }
            Err(error) => Either::Right(err(error.into())),
        }
    }
}

pin_project! {
    /// Gives a response back as reqwest's.
    pub struct ToReqwest<F> {
        #[pin]
        inner: F,
    }
}

impl<F, B> Future for ToReqwest<F>
where
    F: Future<Output = Result<Response<B>, BoxError>>,
    B: Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Output = Result<reqwest::Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(self.project().inner.poll(cx))?;
        let wrap = |body| reqwest::Body::wrap(SyncBody(Mutex::new(Box::pin(body))));
        Poll::Ready(Ok(response.map(wrap).into()))
    }
}

impl<F> fmt::Debug for ToReqwest<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToReqwest").finish_non_exhaustive()
    }
}

/// reqwest asks for a body that is `Sync`.
struct SyncBody<B>(Mutex<Pin<Box<B>>>);

impl<B: Body> Body for SyncBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.0.lock().as_mut().poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}

type ToHttp<F> = MapOk<F, fn(reqwest::Response) -> Response<reqwest::Body>>;

impl<S> Service<Converted> for BoxErrors<S>
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>>,
{
    type Response = Response<DeadlineBody<reqwest::Body>>;
    type Error = BoxError;
    type Future = Sent<ToHttp<S::Future>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Converted) -> Self::Future {
        Sent::new(request, |mut request| {
            let url = request.extensions_mut().remove::<OriginalUrl>();
            let mut request = to_reqwest(request.map(|outgoing| outgoing.body));
            url.into_iter().for_each(|OriginalUrl(url)| *request.url_mut() = url);
            self.inner.call(request).map_ok(to_http as _)
        })
    }
}

/// For a request that was reqwest's, and gets its URL back afterwards.
fn to_reqwest(mut request: Request<reqwest::Body>) -> reqwest::Request {
    *request.uri_mut() = http::Uri::from_static("http://a/");
    request.try_into().expect("that URL is valid")
}

/// reqwest's own conversion forgets the response's URL.
fn to_http(response: reqwest::Response) -> Response<reqwest::Body> {
    let mut with_url = Response::builder().url(response.url().clone());
    if response.status().as_u16() >= 400 {
        with_url = with_url.extension(FailedAt(response.url().clone()));
    }
    let mut response = Response::from(response);
    response
        .extensions_mut()
        .extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
    response
}

impl crate::http::CallContext {
    /// `request`, with this context attached. With `reqwest-middleware`, use `with_extension` instead.
    ///
    /// # Errors
    /// If the request's URL is one that reqwest cannot send.
    pub fn reqwest_request(&self, request: reqwest::Request) -> reqwest::Result<reqwest::Request> {
        with_extensions(request, |extensions| drop(extensions.insert(self.clone())))
    }
}

/// Only a request's `http` form shows its extensions.
pub(super) fn with_extensions(
    request: reqwest::Request,
    change: impl FnOnce(&mut Extensions),
) -> reqwest::Result<reqwest::Request> {
    let url = request.url().clone();
    let mut request = Request::try_from(request)?;
    change(request.extensions_mut());
    let mut request = to_reqwest(request);
    *request.url_mut() = url;
    Ok(request)
}
