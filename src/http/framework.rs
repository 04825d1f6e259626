//! The request bodies that can be taken out of a request, wrapped, and put back as the same type.
//!
//! The type must not change: axum's `from_fn` and tonic's services take only their own.
#![cfg_attr(
    not(any(feature = "axum", feature = "tonic")),
    allow(unused_variables, unreachable_code)
)]

use std::{
    any::Any,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

macro_rules! framework_bodies {
    ($($feature:literal $variant:ident($body:ty) unwrapping errors by $unwrap:expr;)*) => {
        pub(super) enum FrameworkBody {
            $(#[cfg(feature = $feature)] $variant($body),)*
        }

        impl FrameworkBody {
            #[inline]
            pub(super) fn take(body: &mut dyn Any) -> Option<Self> {
                $(#[cfg(feature = $feature)]
                if let Some(body) = body.downcast_mut::<$body>() {
                    return (!body.is_end_stream()).then(|| Self::$variant(std::mem::take(body)));
                })*
                None
            }

            pub(super) fn put(body: &mut dyn Any, new: impl Body<Data = Bytes, Error = BoxError> + Send + 'static) {
                $(#[cfg(feature = $feature)]
                if let Some(body) = body.downcast_mut::<$body>() {
                    *body = <$body>::new(new);
                    return;
                })*
            }

            pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
                match *self {
                    $(#[cfg(feature = $feature)]
                    Self::$variant(ref mut body) => std::pin::Pin::new(body).poll_frame(cx).map_err($unwrap),)*
                }
            }

            pub(super) fn is_end_stream(&self) -> bool {
                match *self {
                    $(#[cfg(feature = $feature)] Self::$variant(ref body) => body.is_end_stream(),)*
                }
            }

            pub(super) fn size_hint(&self) -> SizeHint {
                match *self {
                    $(#[cfg(feature = $feature)] Self::$variant(ref body) => body.size_hint(),)*
                }
            }
        }
    };
}

// Putting a body back wraps its errors again, and axum finds a 413 only at a fixed depth.
framework_bodies! {
    "axum" Axum(axum_core::body::Body) unwrapping errors by axum_core::Error::into_inner;
    "tonic" Tonic(tonic::body::Body) unwrapping errors by BoxError::from;
}
