//! What each HTTP client says about a call. A function of an error looks at that error, and not at
//! its sources.

use std::{error::Error, io};

use http::{Extensions, request::Parts};

/// Whether the server cannot have begun the call.
pub(super) fn never_left(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return true;
    }
    // reqwest's errors have these among their sources.
    #[cfg(feature = "hyper")]
    {
        use {h2::Reason, hyper_util::client::legacy};
        // A `GOAWAY` with no error fails only the streams that the server had not yet taken.
        let was_not_taken = |error: &h2::Error| {
            error.is_remote()
                && (error.reason() == Some(Reason::REFUSED_STREAM)
                    || error.is_go_away() && error.reason() == Some(Reason::NO_ERROR))
        };
        if error.downcast_ref().is_some_and(legacy::Error::is_connect)
            || error.downcast_ref().is_some_and(was_not_taken)
        {
            return true;
        }
    }
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::ConnectionRefused)
}

/// Whether a connection closed with the call still in its queue, as tonic's do at each `GOAWAY`.
/// Its head may have left, but none of its body has, and a gRPC call's request is in its body.
#[cfg_attr(not(feature = "hyper"), allow(unused_variables))]
pub(super) fn sent_no_body(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "hyper")]
    if error.downcast_ref().is_some_and(hyper::Error::is_canceled) {
        return true;
    }
    false
}

/// Whether the request itself is at fault, so that any attempt would end the same way.
pub(super) fn is_lasting(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "reqwest")]
    if error.downcast_ref().is_some_and(|it: &reqwest::Error| it.is_builder() || it.is_redirect()) {
        return true;
    }
    error.is::<http::Error>()
}

/// Whether the response answers a later request than this one, which may itself have run.
#[cfg_attr(not(feature = "reqwest"), allow(unused_variables))]
pub(super) fn was_redirected(request: &Parts, response: &Extensions) -> bool {
    #[cfg(feature = "reqwest")]
    if crate::http::reqwest::failed_elsewhere(&request.extensions, response) {
        return true;
    }
    false
}
