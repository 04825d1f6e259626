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

use super::{
    AnyBody,
    lease::{Hold, Lease, Ride},
    seizable::Seizable,
    settings::Release,
    upload::widen,
};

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
        Free { #[pin] body: B },
        // Each body comes first, so that it is dropped while its slot is still held.
        Small { #[pin] body: B, hold: Hold },
        Large { body: Seizable<Pieces<B>>, hold: Hold },
        Riding { #[pin] body: B, ride: Ride },
        Refused { body: AnyBody },
        Ended,
    }
}

pin_project! {
    struct Pieces<B> {
        #[pin]
        body: B,
        unsent: Bytes,
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pub(super) fn is_small(body: &impl Body) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= PIECE as u64)
}

impl<B> ResponseBody<B> {
    /// One that holds no slot.
    #[inline]
    pub(super) fn free(body: B) -> Self {
        Self { kind: Kind::Free { body } }
    }

    pub(super) fn refused(body: Option<AnyBody>) -> Self {
        Self { kind: body.map_or(Kind::Ended, |body| Kind::Refused { body }) }
    }
}

impl<B: Body + Send + 'static> ResponseBody<B> {
    /// One whose slot a layer above holds, and watches.
    pub(super) fn riding(body: B, mut ride: Ride, release: Release) -> Self {
        if release == Release::AtHeaders || body.is_end_stream() {
            return Self::free(body);
        }
        // A small body is not seized, so a share in it would keep a slot that was taken back.
        ride.share = None;
        Self { kind: Kind::Riding { body, ride } }
    }

    /// `is_watched` says that the lease is on the engine's list already.
    #[inline]
    pub(super) fn holding(body: B, hold: Hold, is_watched: bool) -> Self {
        if hold.0.settings.release == Release::AtHeaders && !hold.0.has_riders()
            || body.is_end_stream()
        {
            return Self::free(body);
        }
        if is_small(&body) {
            // It holds nothing worth seizing.
            hold.0.begin_download(is_watched, None);
            return Self { kind: Kind::Small { body, hold } };
        }
        let (body, handle) = Seizable::new(Pieces { body, unsent: Bytes::new() });
        hold.0.begin_download(is_watched, Some(handle));
        Self { kind: Kind::Large { body, hold } }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut kind = self.project().kind;
        // A frame is large, so it is looked at where it lies and moved as little as can be.
        let mut has_ended = true;
        let polled = match kind.as_mut().project() {
            KindProj::Free { body } | KindProj::Riding { body, .. } => {
                return body.poll_frame(cx).map_err(Into::into);
            }
            KindProj::Small { body, hold } => read(Some(body), &hold.0, cx, &mut has_ended),
            KindProj::Large { body, hold } => {
                read(body.lock().as_mut().map(Pin::as_mut), &hold.0, cx, &mut has_ended)
            }
            KindProj::Refused { body } => return body.as_mut().poll_frame(cx),
            KindProj::Ended => return Poll::Ready(None),
        };
        if has_ended {
            kind.set(Kind::Ended);
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Free { body } | Kind::Riding { body, .. } => body.is_end_stream(),
            // Had it ended at its last poll, it would have given up its slot.
            Kind::Small { .. } | Kind::Large { .. } => false,
            Kind::Refused { body } => body.is_end_stream(),
            Kind::Ended => true,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Free { body } | Kind::Riding { body, .. } | Kind::Small { body, .. } => {
                body.size_hint()
            }
            Kind::Large { body, .. } => {
                body.lock().as_deref().map(Body::size_hint).unwrap_or_default()
            }
            Kind::Refused { body } => body.size_hint(),
            Kind::Ended => SizeHint::with_exact(0),
        }
    }
}

/// The next frame of a body that holds a slot. With no `body`, it has been seized.
#[inline(always)]
fn read(
    body: Option<Pin<&mut impl Body<Data = Bytes, Error: Into<BoxError>>>>,
    lease: &Lease,
    cx: &mut Context<'_>,
    has_ended: &mut bool,
) -> Polled {
    if let Some(mut body) = body.filter(|_| !lease.is_revoked()) {
        lease.begin_reading();
        let polled = body.as_mut().poll_frame(cx);
        *has_ended = match &polled {
            Poll::Pending => {
                lease.await_body();
                false
            }
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !body.is_end_stream() => {
                lease.await_download();
                false
            }
            // tonic-web's client says that a body has ended while it still holds the trailers.
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && lease.is_outbound => {
                lease.free_slot();
                false
            }
            Poll::Ready(_) => true,
        };
        if !lease.is_revoked() {
            return polled.map_err(Into::into);
        }
    }
    *has_ended = true;
    Poll::Ready(Some(Err(lease.stalled().into())))
}

impl<B: Body<Data = Bytes>> Body for Pieces<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        if !this.unsent.is_empty() {
            let piece = this.unsent.split_to(this.unsent.len().min(PIECE));
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        let mut polled = this.body.poll_frame(cx);
        if let Poll::Ready(Some(Ok(frame))) = &mut polled
            && let Some(data) = frame.data_mut().filter(|data| data.len() > PIECE)
        {
            *this.unsent = data.split_off(PIECE);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        widen(self.body.size_hint(), self.unsent.len())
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
