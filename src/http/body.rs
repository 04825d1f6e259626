//! A response body that holds its request's slot, or tells an observer how it ends.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;
use tower::BoxError;

use super::{
    observer::{Observer, Unobserved},
    pieces::{PIECE, Pieces, Polled},
    refusal::{BoxedBody, RefusalBody},
    revocable::Revocable,
    settings::Release,
    slot::{BorrowedSlot, RequestSlot, SlotGuard},
};

pin_project! {
    /// The body of a response from [`Http`](super::Http). Behind a ceiling or a queue, it holds the
    /// request's slot until it ends or is dropped.
    pub struct ResponseBody<B, O = Unobserved> {
        #[pin]
        kind: BodyKind<B>,
        observer: Option<O>,
    }
}

pin_project! {
    #[project = BodyKindProjection]
    enum BodyKind<B> {
        Free { #[pin] body: B },
        // Each body comes first, so that it is dropped while its slot is still held.
        Small { #[pin] body: B, slot: SlotGuard },
        Large { body: Revocable<Pieces<B>>, slot: SlotGuard },
        Borrowing { #[pin] body: B, slot: BorrowedSlot },
        Refused { body: BoxedBody },
        RefusalText { body: Full<Bytes> },
        Ended,
    }
}

pub(super) fn is_small(body: &impl Body) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= PIECE as u64)
}

impl<B, O> ResponseBody<B, O> {
    #[inline(always)]
    fn of(kind: BodyKind<B>) -> Self {
        Self { kind, observer: None }
    }

    /// One that holds no slot.
    #[inline]
    pub(super) fn observed(body: B, observer: Option<O>) -> Self {
        Self { kind: BodyKind::Free { body }, observer }
    }

    pub(super) fn refused(body: RefusalBody) -> Self {
        Self::of(match body {
            RefusalBody::Empty => BodyKind::Ended,
            RefusalBody::Text(text) => BodyKind::RefusalText { body: Full::new(text) },
            RefusalBody::Custom(body) => BodyKind::Refused { body },
        })
    }
}

impl<B: Body + Send + 'static, O> ResponseBody<B, O> {
    /// One whose slot a layer above holds, and watches.
    pub(super) fn borrowing(body: B, mut slot: BorrowedSlot, release: Release) -> Self {
        if release == Release::AtHeaders || body.is_end_stream() {
            return Self::of(BodyKind::Free { body });
        }
        slot.end_handler();
        Self::of(BodyKind::Borrowing { body, slot })
    }

    #[inline]
    pub(super) fn holding(body: B, slot: SlotGuard) -> Self {
        if slot.settings.release == Release::AtHeaders && !slot.has_borrowers()
            || body.is_end_stream()
        {
            return Self::of(BodyKind::Free { body });
        }
        if is_small(&body) {
            // It holds nothing worth revoking.
            slot.begin_download(None);
            return Self::of(BodyKind::Small { body, slot });
        }
        let (body, handle) = Revocable::new(Pieces::new(body));
        slot.begin_download(Some(handle));
        Self::of(BodyKind::Large { body, slot })
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>, O: Observer> Body for ResponseBody<B, O> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        let polled = this.kind.as_mut().poll_frame(cx);
        if let Poll::Ready(frame) = &polled
            && let Some(observer) = this.observer.take()
        {
            match frame {
                None => observer.see_end(),
                Some(Err(error)) => observer.see_error(Some(&**error)),
                Some(Ok(frame)) => {
                    *this.observer = observer.see_frame(frame, || this.kind.is_end_stream());
                }
            }
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.kind.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.kind.size_hint()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> BodyKind<B> {
    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut kind = self;
        // A frame is large, so it is looked at where it lies and moved as little as can be.
        let mut has_ended = true;
        let polled = match kind.as_mut().project() {
            BodyKindProjection::Free { body } | BodyKindProjection::Borrowing { body, .. } => {
                return body.poll_frame(cx).map_err(Into::into);
            }
            BodyKindProjection::Small { body, slot } => {
                ready!(slot.poll_work(cx.waker()));
                read(Some(body), slot, cx, &mut has_ended, |_, _| ())
            }
            BodyKindProjection::Large { body, slot } => {
                let mut body = body.lock();
                // What it has in hand is no work, and needs no slot.
                let is_work = body.as_deref().is_some_and(|body| !body.has_unsent());
                if is_work {
                    ready!(slot.poll_work(cx.waker()));
                }
                read(body.as_mut().map(Pin::as_mut), slot, cx, &mut has_ended, |body, cx| {
                    if is_work && slot.is_slow() {
                        body.read_ahead(cx);
                    }
                })
            }
            BodyKindProjection::Refused { body } => return body.as_mut().poll_frame(cx),
            BodyKindProjection::RefusalText { body } => {
                return Pin::new(body).poll_frame(cx).map_err(Into::into);
            }
            BodyKindProjection::Ended => return Poll::Ready(None),
        };
        if has_ended {
            kind.set(BodyKind::Ended);
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            BodyKind::Free { body } | BodyKind::Borrowing { body, .. } => body.is_end_stream(),
            // Had it ended at its last poll, it would have given up its slot.
            BodyKind::Small { .. } | BodyKind::Large { .. } => false,
            BodyKind::Refused { body } => body.is_end_stream(),
            BodyKind::RefusalText { body } => body.is_end_stream(),
            BodyKind::Ended => true,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match self {
            BodyKind::Free { body }
            | BodyKind::Borrowing { body, .. }
            | BodyKind::Small { body, .. } => body.size_hint(),
            BodyKind::Large { body, .. } => {
                body.lock().as_deref().map(Body::size_hint).unwrap_or_default()
            }
            BodyKind::Refused { body } => body.size_hint(),
            BodyKind::RefusalText { body } => body.size_hint(),
            BodyKind::Ended => SizeHint::with_exact(0),
        }
    }
}

/// The next frame of a body that holds a slot. With no `body`, it has been revoked.
#[inline(always)]
fn read<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    body: Option<Pin<&mut B>>,
    slot: &Arc<RequestSlot>,
    cx: &mut Context<'_>,
    has_ended: &mut bool,
    after_data: impl FnOnce(Pin<&mut B>, &mut Context<'_>),
) -> Polled {
    if let Some(mut body) = body.filter(|_| !slot.is_revoked()) {
        let polled = slot.poll_body(body.as_mut(), cx);
        *has_ended = match &polled {
            Poll::Pending => false,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !body.is_end_stream() => {
                after_data(body, cx);
                slot.pause_body(frame.data_ref().map_or(0, Bytes::len));
                false
            }
            // tonic-web's client says that a body has ended while it still holds the trailers.
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && slot.origin.is_outbound => {
                slot.free_slot();
                false
            }
            Poll::Ready(_) => true,
        };
        if !slot.is_revoked() {
            return polled;
        }
    }
    *has_ended = true;
    Poll::Ready(Some(Err(slot.stalled().into())))
}

/// An empty body. tonic's interceptors ask for one.
impl<B, O> Default for ResponseBody<B, O> {
    fn default() -> Self {
        Self::of(BodyKind::Ended)
    }
}

impl<B, O> fmt::Debug for ResponseBody<B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
