//! What a response says about load, for an adaptive limit.

use std::{any::Any, error::Error, sync::Arc};

use http::{HeaderMap, HeaderName, Response, StatusCode};
use tower::BoxError;

use crate::{
    core::outcome::{Ending, Outcome},
    error::{Rejection, is_our_refusal},
};

pub(super) type Classify = Arc<dyn Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync>;
pub(super) type ClassifyError =
    Arc<dyn Fn(&(dyn Error + 'static)) -> Option<Outcome> + Send + Sync>;

/// Marks a refusal by one of our layers. It has shed that load already, and a full route or a
/// greedy tenant is no reason for a limiter above to admit less of everything else.
#[derive(Clone, Copy)]
pub(super) struct Refused;

/// Whether one of this process's tools refused the request, in a layer or in its handler.
#[inline]
pub(super) fn is_local_refusal<B>(response: &Response<B>) -> bool {
    let extensions = response.extensions();
    // A tonic handler that returns one with `?` leaves it as the source of its status.
    #[cfg(feature = "tonic")]
    if extensions.get::<tonic::Status>().is_some_and(|status| is_our_refusal(status)) {
        return true;
    }
    extensions.get::<Rejection>().is_some()
}

pub(super) fn of_response<B>(
    response: &Response<B>,
    custom: Option<&Classify>,
    is_outbound: bool,
) -> Ending {
    if let Some(outcome) = custom.and_then(|custom| custom(response.status(), response.headers())) {
        return outcome.into();
    }
    match (response.status().as_u16(), grpc_code(response.headers())) {
        _ if is_local_refusal(response) => Ending::Ignored,
        // A method that does not exist must not keep its place among the routes.
        (_, Some(12)) => Ending::Ignored,
        (504, _) | (_, Some(4)) => Ending::Overload,
        (429 | 503, _) | (_, Some(8 | 14)) if is_outbound => Ending::Overload,
        (503, _) | (_, Some(14)) => Ending::Unavailable,
        // CANCELLED, which is how tonic times out, UNKNOWN, INTERNAL and DATA_LOSS.
        (408 | 500.., _) | (_, Some(1 | 2 | 13 | 15)) => Ending::Error,
        // An answer that blames the request is still work done.
        _ => Ending::Success,
    }
}

pub(super) fn of_error(
    error: &dyn Any,
    custom: Option<&ClassifyError>,
    is_outbound: bool,
) -> Ending {
    let boxed = error.downcast_ref::<BoxError>();
    match custom.zip(boxed).and_then(|(custom, error)| custom(&**error)) {
        Some(outcome) => outcome.into(),
        None if error.is::<Rejection>() || boxed.is_some_and(|error| is_our_refusal(&**error)) => {
            Ending::Ignored
        }
        None if is_outbound => Ending::Overload,
        None => Ending::Error,
    }
}

/// The `grpc-status` among headers or trailers. What is no code is `UNKNOWN`, as it is to a client.
#[inline]
pub(super) fn grpc_code(fields: &HeaderMap) -> Option<u8> {
    const UNKNOWN: u8 = 2;
    const NAME: HeaderName = HeaderName::from_static("grpc-status");
    let text = fields.get(NAME)?.as_bytes().trim_ascii();
    let code = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    Some(code.filter(|code| *code <= 16).unwrap_or(UNKNOWN))
}

#[cfg(all(test, not(feature = "_loom")))]
mod tests {
    use std::io;

    use super::*;
    use crate::error::{Identity, Kind, Reason};

    #[test]
    fn a_local_refusal_is_no_overload_however_it_is_wrapped() {
        let refusal = Rejection::new(&Identity::new(Kind::Limiter, "l").into(), Reason::Full);
        let ending = |error: BoxError| of_error(&error, None, true);
        assert_eq!(ending(refusal.clone().into()), Ending::Ignored);
        assert_eq!(ending(io::Error::from(refusal).into()), Ending::Ignored);
        assert_eq!(ending(io::Error::other("reset").into()), Ending::Overload);
    }
}
