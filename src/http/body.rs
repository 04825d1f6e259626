//! A response body that holds its request's slot.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::BoxError;

use super::{AnyBody, lease::Hold, seizable::Seizable, upload::widen};

/// The next poll is our only sign that the client is reading. A longer frame goes out in pieces, or
/// a steady reader would look stalled.
const PIECE: usize = 64 << 10;

pin_project! {
    /// The body of a response from [`Http`](super::Http). It holds the request's slot until it ends
    /// or is dropped.
    pub struct ResponseBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProj]
    enum Kind<B> {
        // The body comes first, so that it is dropped while its slot is still held.
        Served { #[pin] body: Seizable<B>, unsent: Bytes, hold: Option<Hold> },
        Refused { body: AnyBody },
        Ended,
    }
}

pub(super) fn is_small(body: &impl Body) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= PIECE as u64)
}

impl<B> ResponseBody<B> {
    pub(super) fn refused(body: Option<AnyBody>) -> Self {
        Self { kind: body.map_or(Kind::Ended, |body| Kind::Refused { body }) }
    }
}

impl<B: Body + Send + 'static> ResponseBody<B> {
    /// `is_watched` says that the lease is on the engine's list already.
    #[inline]
    pub(super) fn served(body: B, hold: Option<Hold>, is_watched: bool) -> Self {
        let hold = hold.filter(|_| !body.is_end_stream());
        let (body, handle) = if hold.is_none() || is_small(&body) {
            (Seizable::Inline { work: body }, None)
        } else {
            let (body, handle) = Seizable::shared(body);
            (body, Some(handle))
        };
        if let Some(hold) = &hold {
            hold.0.begin_download(is_watched, handle);
        }
        Self { kind: Kind::Served { body, unsent: Bytes::new(), hold } }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut kind = self.project().kind;
        let (mut body, unsent, lease) = match kind.as_mut().project() {
            KindProj::Served { body, unsent, hold: Some(hold) } => (body, unsent, &hold.0),
            KindProj::Served { body, .. } => {
                return body
                    .with_pinned(|body| body.poll_frame(cx).map_err(Into::into))
                    .unwrap_or(Poll::Ready(None));
            }
            KindProj::Refused { body } => return body.as_mut().poll_frame(cx),
            KindProj::Ended => return Poll::Ready(None),
        };
        let is_large = matches!(*body, Seizable::Shared { .. });
        let polled = if lease.revoked().is_some() {
            None
        } else if unsent.is_empty() {
            // A small body is usually over with this poll, and then has no need to say so.
            if is_large {
                lease.download_moved();
            }
            body.as_mut()
                .with_pinned(|mut body| (body.as_mut().poll_frame(cx), body.is_end_stream()))
        } else {
            let piece = unsent.split_to(unsent.len().min(PIECE));
            body.with(|body| {
                (
                    Poll::Ready(Some(Ok(Frame::data(piece)))),
                    unsent.is_empty() && body.is_end_stream(),
                )
            })
        };
        let last = match polled.filter(|_| lease.revoked().is_none()) {
            None => Some(Err(lease.stalled().into())),
            Some((Poll::Pending, _)) => {
                if !is_large {
                    lease.download_moved();
                }
                return Poll::Pending;
            }
            Some((Poll::Ready(Some(Ok(mut frame))), false)) if !frame.is_trailers() => {
                if let Some(data) = frame.data_mut().filter(|data| data.len() > PIECE) {
                    *unsent = data.split_off(PIECE);
                }
                lease.await_download();
                return Poll::Ready(Some(Ok(frame)));
            }
            Some((Poll::Ready(last), _)) => last.map(|last| last.map_err(Into::into)),
        };
        kind.set(Kind::Ended);
        Poll::Ready(last)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            // A body that was seized has not ended: it has an error to give.
            Kind::Served { body, unsent, .. } => {
                unsent.is_empty() && body.with(B::is_end_stream) == Some(true)
            }
            Kind::Refused { body } => body.is_end_stream(),
            Kind::Ended => true,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Served { body, unsent, .. } => {
                widen(body.with(B::size_hint).unwrap_or_default(), unsent.len())
            }
            Kind::Refused { body } => body.size_hint(),
            Kind::Ended => SizeHint::with_exact(0),
        }
    }
}

/// An empty body. tonic's interceptors ask for one.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { kind: Kind::Ended }
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
