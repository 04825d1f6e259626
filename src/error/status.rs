//! The HTTP and gRPC status of each reason.

use http::StatusCode;

use super::reason::Reason;

/// The gRPC status codes that refusals use.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Cancelled = 1,
    DeadlineExceeded = 4,
    ResourceExhausted = 8,
    Internal = 13,
    Unavailable = 14,
}

pub(crate) fn statuses(reason: Reason) -> (StatusCode, Code) {
    match reason {
        Reason::Full
        | Reason::Evicted
        | Reason::Timeout
        | Reason::Closed
        | Reason::Spilled
        | Reason::SpillFailed
        | Reason::KeysFull
        | Reason::BreakerOpen
        | Reason::NoLease
        | Reason::Pushback
        | Reason::UploadBudget => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
        Reason::Deadline => (StatusCode::SERVICE_UNAVAILABLE, Code::DeadlineExceeded),
        Reason::KeyLimit | Reason::RateLimited => {
            (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted)
        }
        Reason::Cost => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
        Reason::NoAddress => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
        Reason::Stalled => (StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded),
        Reason::Cancelled => (StatusCode::BAD_REQUEST, Code::Cancelled),
    }
}

/// A rejection's text, with the middle of a long name left out. A client resets a call whose headers
/// pass its own limit, which can be 8 KiB, and escaping makes three bytes of one.
pub(crate) fn grpc_message(rejection: &impl std::fmt::Display) -> String {
    const KEPT_AT_EACH_END: usize = 200;
    let mut text = rejection.to_string();
    let head = text.char_indices().nth(KEPT_AT_EACH_END);
    let tail = text.char_indices().nth_back(KEPT_AT_EACH_END);
    if let Some(((from, _), (to, _))) = head.zip(tail).filter(|(head, tail)| head < tail) {
        text.replace_range(from..to, "...");
    }
    text
}

#[cfg(feature = "tonic")]
pub(super) fn status_of(reason: Reason) -> &'static tonic::Status {
    use std::sync::OnceLock;
    // The drops, `Stalled` and `Pushback`.
    static STATUSES: [OnceLock<tonic::Status>; Reason::DROPS.len() + 2] =
        [const { OnceLock::new() }; Reason::DROPS.len() + 2];
    STATUSES[reason as usize].get_or_init(|| {
        tonic::Status::new((statuses(reason).1 as i32).into(), format!("refused: {reason}"))
    })
}

/// Whether `status` is the very one that some rejection gives as its source.
#[cfg(feature = "tonic")]
pub(crate) fn is_status_of_a_reason(status: &tonic::Status) -> bool {
    Reason::DROPS
        .into_iter()
        .chain([Reason::Stalled, Reason::Pushback])
        .any(|why| std::ptr::eq(status, status_of(why)))
}
