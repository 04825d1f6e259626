//! A request's body: read ahead while it waits, and watched for stalls once it runs.
//!
//! On HTTP/2, bytes that nobody reads fill the window that the whole connection shares, and starve
//! the admitted request. On HTTP/1, a hang-up goes unnoticed behind them.

use std::{
    any::Any,
    collections::VecDeque,
    error::Error,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, Request, Version,
    header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING},
};
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

use super::{
    budget::{Budget, BudgetShare},
    framework::FrameworkBody,
    pieces::widen,
    slot::RequestSlot,
};
use crate::error::Reason;

/// How much of a waiting request's upload to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadAhead {
    /// It shares its connection: read it all, or refuse it.
    Everything,
    /// Only to notice a hang-up.
    WhileThereIsPlenty,
    /// The client waits for a "100 Continue", which reading would send.
    Nothing,
}

impl ReadAhead {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        match request.version() {
            Version::HTTP_2 | Version::HTTP_3 => Self::Everything,
            _ if request.headers().contains_key(EXPECT) => Self::Nothing,
            _ => Self::WhileThereIsPlenty,
        }
    }
}

pub(super) fn is_http_1<B>(request: &Request<B>) -> bool {
    matches!(request.version(), Version::HTTP_10 | Version::HTTP_11)
}

pub(super) fn declares_an_upload(headers: &HeaderMap) -> bool {
    headers.contains_key(TRANSFER_ENCODING)
        || headers.get(CONTENT_LENGTH).is_some_and(|it| it != "0")
}

pub(super) struct Upload {
    rest: FrameworkBody,
    ahead: Option<Box<Buffered>>,
    watcher: Option<Arc<RequestSlot>>,
    /// Its watcher has been told that the client is keeping it waiting.
    is_awaited: bool,
    /// Bytes that its watcher has yet to be told of.
    unreported: usize,
}

/// What has been read and not yet handed on.
struct Buffered {
    chunks: VecDeque<BytesMut>,
    bytes: usize,
    share: BudgetShare,
    /// Once the body has ended: its trailers or its error, if it had either.
    end: Option<Option<Result<HeaderMap, BoxError>>>,
}

impl Upload {
    /// Takes the body out, if it has anything to send and is of a type that can be put back.
    #[inline]
    pub(super) fn take(body: &mut dyn Any) -> Option<Self> {
        FrameworkBody::take(body).map(Self::new)
    }

    /// For a body that will not be put back.
    pub(super) fn of(body: impl Any) -> Option<Self> {
        FrameworkBody::of(body).map(Self::new)
    }

    #[inline]
    fn new(rest: FrameworkBody) -> Self {
        Self { rest, ahead: None, watcher: None, is_awaited: false, unreported: 0 }
    }

    /// How many bytes the client is known to have left to send.
    pub(super) fn unreceived(&self) -> u64 {
        self.rest.size_hint().lower()
    }

    pub(super) fn discard_read_ahead(&mut self) {
        if let Some(ahead) = &mut self.ahead {
            ahead.share.set_waker(None);
            while ahead.pop().is_some() {}
        }
    }

    pub(super) fn put_back(mut self, body: &mut dyn Any, slot: Option<&Arc<RequestSlot>>) {
        self.watcher = slot.cloned();
        self.ahead.iter().for_each(|ahead| ahead.share.set_waker(None));
        FrameworkBody::put(body, self);
    }

    /// Reads what has arrived. An error is why the request should stop waiting.
    pub(super) fn read_ahead(
        &mut self,
        cx: &mut Context<'_>,
        budget: &Budget,
        how_much: ReadAhead,
    ) -> Result<(), Reason> {
        let ahead = self.ahead.get_or_insert_with(|| {
            Box::new(Buffered {
                chunks: VecDeque::new(),
                bytes: 0,
                share: budget.share(),
                end: None,
            })
        });
        if how_much == ReadAhead::Everything {
            ahead.share.set_waker(Some(cx.waker()));
        }
        for _ in 0..64 {
            let wants_more = match how_much {
                ReadAhead::Everything if ahead.share.must_leave() => {
                    return Err(Reason::UploadBudget);
                }
                ReadAhead::Everything => true,
                ReadAhead::WhileThereIsPlenty => ahead.share.has_plenty(),
                ReadAhead::Nothing => false,
            };
            if !wants_more || ahead.end.is_some() {
                return Ok(());
            }
            let Poll::Ready(frame) = self.rest.poll_frame(cx) else { return Ok(()) };
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => ahead.push(&data),
                Some(Ok(Err(frame))) => {
                    ahead.end = frame.into_trailers().ok().map(|trailers| Some(Ok(trailers)))
                }
                Some(Err(error)) if is_hang_up(&*error) => return Err(Reason::Cancelled),
                // Such as an outer layer's size limit, which the handler knows how to answer.
                Some(Err(error)) => ahead.end = Some(Some(Err(error))),
                None => ahead.end = Some(None),
            }
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}

fn is_hang_up(error: &(dyn Error + 'static)) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<std::io::Error>())
        .any(|error| {
            matches!(error.kind(), UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe)
        })
}

impl Buffered {
    /// Copies, because a frame of one byte can pin a whole read buffer.
    fn push(&mut self, data: &[u8]) {
        match self.chunks.back_mut().filter(|last| last.capacity() - last.len() >= data.len()) {
            Some(last) => last.extend_from_slice(data),
            None => {
                let spare = if data.len() < 1024 { self.bytes.min(8 << 10) } else { 0 };
                let mut chunk = BytesMut::with_capacity(data.len() + spare);
                chunk.extend_from_slice(data);
                self.chunks.push_back(chunk);
            }
        }
        self.bytes += data.len();
        self.share.add(data.len());
    }

    fn pop(&mut self) -> Option<Bytes> {
        let chunk = self.chunks.pop_front()?;
        self.bytes -= chunk.len();
        self.share.remove(chunk.len());
        Some(chunk.freeze())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { rest, ahead, watcher, is_awaited, unreported } = self.get_mut();
        if let Some(ahead) = ahead {
            if let Some(chunk) = ahead.pop() {
                *unreported += chunk.len();
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            if let Some(end) = &mut ahead.end {
                return Poll::Ready(end.take().map(|end| end.map(Frame::trailers)));
            }
        }
        let Some(slot) = watcher else { return rest.poll_frame(cx) };
        // What has arrived already needs no watching.
        let mut polled = if slot.is_revoked() { Poll::Pending } else { rest.poll_frame(cx) };
        if polled.is_pending() {
            if slot.is_revoked() || !slot.await_upload(cx.waker(), std::mem::take(unreported)) {
                let stalled = slot.is_revoked().then(|| Some(Err(slot.stalled().into())));
                return stalled.map_or(Poll::Pending, Poll::Ready);
            }
            *is_awaited = true;
            polled = rest.poll_frame(&mut Context::from_waker(&Waker::from(slot.clone())));
        }
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            *unreported += frame.data_ref().map_or(0, Bytes::len);
        }
        if polled.is_ready() && std::mem::take(is_awaited) {
            slot.upload_moved();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        match self.ahead.as_deref() {
            Some(Buffered { bytes: 1.., .. }) => false,
            Some(Buffered { end: Some(end), .. }) => end.is_none(),
            _ => self.rest.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.ahead.as_deref() {
            Some(Buffered { bytes, end: Some(None), .. }) => SizeHint::with_exact(*bytes as u64),
            ahead => widen(self.rest.size_hint(), ahead.map_or(0, |ahead| ahead.bytes)),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(slot) = self.watcher.as_ref().filter(|_| self.is_awaited) {
            slot.upload_moved();
        }
    }
}
