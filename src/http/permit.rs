//! How what lies beneath a layer finds the request's slot.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use http::Extensions;

use super::lease::{Lease, Ride};
use crate::{Claim, Permit, limiter::Engine};

/// The request extension. It is weak, so a request that is kept around keeps no slot by accident.
#[derive(Clone)]
pub(super) struct Pass {
    pub(super) lease: Weak<Lease>,
    pub(super) passage: Passage,
    rides: u8,
    outer: Option<Box<Pass>>,
}

/// How a request passed a layer, as far as a waiting ceiling beneath must know.
#[derive(Clone)]
pub(super) enum Passage {
    Admitted,
    /// A queue passed it on without making it wait.
    Unqueued(Claim),
    /// A queue let it by on an allowance, which is of no use unless the ceiling does too.
    Allowed,
}

impl Pass {
    #[inline]
    pub(super) fn attach(extensions: &mut Extensions, lease: &Arc<Lease>, passage: Passage) {
        let pass = Self { lease: Arc::downgrade(lease), passage, rides: 0, outer: None };
        if let Some(outer) = extensions.insert(pass)
            && let Some(pass) = extensions.get_mut::<Self>()
        {
            pass.outer = Some(Box::new(outer));
        }
    }

    /// Lets the request go on in a slot of `engine` that a layer above has given it. If it
    /// took a second, a full limiter would wait for itself.
    #[inline]
    pub(super) fn ride(extensions: &mut Extensions, engine: &Engine) -> Option<Ride> {
        let mut next = extensions.get_mut::<Self>();
        while let Some(pass) = next {
            if let Some(ride) =
                pass.lease.upgrade().and_then(|lease| lease.lend(engine, pass.rides))
            {
                pass.rides += 1;
                return Some(ride);
            }
            next = pass.outer.as_deref_mut();
        }
        None
    }

    pub(super) fn is_allowed(extensions: &Extensions) -> bool {
        Self::all(extensions).any(|pass| matches!(pass.passage, Passage::Allowed))
    }

    /// Every layer that the request has passed, the nearest first.
    pub(super) fn all(extensions: &Extensions) -> impl Iterator<Item = &Self> {
        std::iter::successors(extensions.get::<Self>(), |pass| pass.outer.as_deref())
    }
}

/// Keeps a request's slot for work that outlives its response: a blocking job, a WebSocket.
///
/// The slot is free once the response has ended and every clone of this is dropped. Behind several
/// layers, it keeps the slot in each. In axum it is an extractor:
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use tower_bounded::http::RequestPermit;
///
/// async fn resize(permit: RequestPermit) -> &'static str {
///     tokio::task::spawn_blocking(move || {
///         let _permit = permit; // held until the job ends, even if the client hangs up
///         "resized"
///     })
///     .await
///     .unwrap_or("failed")
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::post(resize); }
/// ```
///
/// In tonic, call `RequestPermit::keep(request.extensions())`.
#[derive(Clone)]
#[must_use = "the slot is kept only as long as this is"]
pub struct RequestPermit(Vec<Arc<Permit>>);

impl RequestPermit {
    /// Keeps the slot of the request that has these extensions. `None` if it passed no `.http()`
    /// layer, or has ended.
    #[must_use = "the slot is kept only while this is held; move it into the work"]
    pub fn keep(extensions: &Extensions) -> Option<Self> {
        let permits: Vec<_> =
            Pass::all(extensions).filter_map(|pass| pass.lease.upgrade()?.keep()).collect();
        (!permits.is_empty()).then_some(Self(permits))
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum_core::extract::FromRequestParts<S> for RequestPermit {
    type Rejection = (http::StatusCode, &'static str);

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        Self::keep(&parts.extensions).ok_or((
            http::StatusCode::INTERNAL_SERVER_ERROR,
            "this route takes a `RequestPermit`, but is not behind `CeilingLayer::new(..).http()`",
        ))
    }
}

/// `None` on a route that is behind no layer, as in a unit test of its handler.
#[cfg(feature = "axum")]
impl<S: Sync> axum_core::extract::OptionalFromRequestParts<S> for RequestPermit {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Option<Self>, Self::Rejection> {
        Ok(Self::keep(&parts.extensions))
    }
}

impl fmt::Debug for RequestPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RequestPermit").field(&self.0).finish()
    }
}
