//! A refused HTTP/2 request waits a moment for its upload to begin.
//!
//! h2 holds each small frame that arrives for a dropped body against its connection, for good. A
//! gRPC client sends its message just after the headers, so some 2,000 prompt refusals would close
//! the connection, and with it the calls that were admitted.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Version};
use http_body::Body;
use tokio::{runtime::Handle, time::Sleep};

use super::{settings::Settings, upload::Upload};

/// Longer than a delayed acknowledgement, which can hold back a client's second write.
const LONGEST: Duration = Duration::from_millis(100);

pub(super) struct Linger {
    upload: Upload,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Linger {
    /// `read_ahead` is the request's upload, if that has been taken out already.
    pub(super) fn of<B: Any>(
        mut request: Request<B>,
        read_ahead: Option<Upload>,
        settings: &Settings,
    ) -> Option<Box<Self>> {
        if request.version() != Version::HTTP_2 || settings.is_outbound(&request) {
            return None;
        }
        let upload = read_ahead.or_else(|| Upload::take(request.body_mut()))?;
        Some(Box::new(Self { upload, sleep: None }))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if Pin::new(&mut self.upload).poll_frame(cx).is_ready() || Handle::try_current().is_err() {
            return Poll::Ready(());
        }
        self.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep(LONGEST))).as_mut().poll(cx)
    }
}
