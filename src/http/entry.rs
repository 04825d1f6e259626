//! Giving an admitted request its slot.

use std::{any::Any, sync::Arc};

use http::Request;

use super::{
    lease::Hold,
    permit::{Pass, Passage},
    settings::Settings,
    upload::Upload,
};
use crate::{Claim, Permit, limiter::Provisional};

/// What an admitted request holds.
pub(super) struct Entry {
    pub(super) hold: Hold,
    pub(super) has_upload: bool,
}

/// On what ground a request has its slot.
pub(super) enum Ground {
    Admitted,
    /// It passed a queue that it may yet wait in.
    Unqueued(Provisional, Claim),
    /// It went round a queue, on an allowance.
    Allowed,
}

impl Entry {
    /// Gives `request` its slot.
    #[inline]
    pub(super) fn new<B: Any>(
        request: &mut Request<B>,
        read_ahead: Option<Upload>,
        settings: &Arc<Settings>,
        permit: Permit,
        ground: Ground,
    ) -> Self {
        let (provisional, passage) = match ground {
            Ground::Admitted => (None, Passage::Admitted),
            Ground::Allowed => (None, Passage::Allowed),
            Ground::Unqueued(provisional, claim) => (Some(provisional), Passage::Unqueued(claim)),
        };
        let is_outbound = settings.is_outbound(request);
        let hold = Hold::new(permit, provisional, settings, is_outbound, request.method());
        Pass::attach(request.extensions_mut(), &hold.0, passage);
        let upload =
            read_ahead.or_else(|| (!is_outbound).then(|| Upload::take(request.body_mut()))?);
        let has_upload =
            upload.map(|upload| upload.put_back(request.body_mut(), Some(&hold.0))).is_some();
        Self { hold, has_upload }
    }
}
