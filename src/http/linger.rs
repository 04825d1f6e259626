//! A refused HTTP/2 request waits a moment for its upload to end.
//!
//! h2 holds each small frame that arrives for a dropped body against its connection, for good. A
//! gRPC client sends its messages just after the headers, so some 2,000 prompt refusals would close
//! the connection, and with it the calls that were admitted.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Version};
use http_body::Body;
use tokio::{
    runtime::Handle,
    time::{Instant, Sleep},
};

use super::{settings::Settings, upload::Upload};

/// From the request's arrival. Longer than a delayed acknowledgement, which can hold back a client's
/// second write.
const LONGEST: Duration = Duration::from_millis(100);
/// A long upload comes in large frames, which h2 does not hold against it.
const MOST_BYTES: usize = 64 << 10;
/// What a frame counts for at least, so that empty ones cannot keep it reading.
const LEAST_FRAME: usize = 64;

pub(super) struct Linger {
    upload: Upload,
    read: usize,
    until: Instant,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Linger {
    /// `read_ahead` is the request's upload, if that has been taken out already, and since when.
    pub(super) fn of<B: Any>(
        mut request: Request<B>,
        read_ahead: Option<(Upload, Instant)>,
        settings: &Settings,
    ) -> Option<Box<Self>> {
        if request.version() != Version::HTTP_2 || settings.is_outbound(&request) {
            return None;
        }
        let (upload, since) =
            read_ahead.or_else(|| Some((Upload::take(request.body_mut())?, Instant::now())))?;
        Some(Box::new(Self { upload, read: 0, until: since + LONGEST, sleep: None }))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(frame) = Pin::new(&mut self.upload).poll_frame(cx) {
            let Some(data) = frame.and_then(|frame| frame.ok()?.into_data().ok()) else {
                return Poll::Ready(());
            };
            self.read += data.len().max(LEAST_FRAME);
            if self.read >= MOST_BYTES {
                return Poll::Ready(());
            }
        }
        if Handle::try_current().is_err() || self.until <= Instant::now() {
            return Poll::Ready(());
        }
        let sleep = || Box::pin(tokio::time::sleep_until(self.until));
        self.sleep.get_or_insert_with(sleep).as_mut().poll(cx)
    }
}
