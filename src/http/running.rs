//! What an admitted request holds while its handler runs, and how that passes to its response.

use std::{
    any::{Any, TypeId},
    error::Error,
    sync::Arc,
};

use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use tower::BoxError;

use super::{
    admit::Admitted,
    body::{ResponseBody, is_small},
    extension::SlotExtension,
    framework::FrameworkBody,
    linger::KeepAlive,
    observer::Observer,
    outcome::{self, Refused},
    protocol::Protocol,
    route::CpuTimer,
    settings::Settings,
    slot::{BorrowedSlot, NewSlot, Origin, Slot, SlotGuard},
    upload::{Upload, declares_an_upload, is_http_1},
};
use crate::{core::claim::Claim, error::Rejection, layer::inner::NotCalled};

pub(super) type Answer<B, O, E> = Result<Response<ResponseBody<B, O>>, E>;

pub(super) enum Running<O> {
    /// With `has_upload`, its handler reads an upload, and can be dropped by others if that stalls.
    Slot {
        slot: SlotGuard,
        has_upload: bool,
    },
    Borrowed(BorrowedSlot, Arc<Settings>),
    /// The settings are kept only if the handler's error can be a refusal, for them to spell.
    Passed(Option<O>, Option<Arc<Settings>>),
}

impl<O: Observer> Running<O> {
    /// Gives `request` its slot, and back what was `read_ahead` of its upload. `E` is its handler's error.
    #[inline(always)]
    pub(super) fn begin<B: Any, E: Any>(
        admitted: Admitted<O>,
        request: &mut Request<B>,
        read_ahead: Option<Upload>,
        protocol: &Protocol,
        settings: &Arc<Settings>,
    ) -> Self {
        let running = match admitted {
            Admitted::Slot(slot, passage) => {
                let origin = Origin {
                    is_outbound: settings.is_outbound(request),
                    is_connect: request.method() == Method::CONNECT,
                    is_http_1: is_http_1(request),
                    may_stay_quiet: matches!(protocol, Protocol::Grpc) && !is_http_1(request),
                };
                let slot = SlotGuard::new(slot, settings, origin);
                SlotExtension::attach(request.extensions_mut(), &slot, passage);
                let upload = read_ahead
                    .or_else(|| (!origin.is_outbound).then(|| Upload::take(request.body_mut()))?);
                let has_upload =
                    upload.map(|it| it.put_back(request.body_mut(), Some(&slot))).is_some();
                if !FrameworkBody::is_known(request.body())
                    && !origin.is_outbound
                    && declares_an_upload(request.headers())
                {
                    settings.tool.account().warn_of_unwatched_upload(std::any::type_name::<B>());
                }
                return Self::Slot { slot, has_upload };
            }
            Admitted::Borrowed(slot) => Self::Borrowed(slot, settings.clone()),
            Admitted::Passed(mut observer) => {
                observer.iter_mut().for_each(|it| it.see_request(request.extensions_mut()));
                let can_refuse = [TypeId::of::<BoxError>(), TypeId::of::<Rejection>()]
                    .contains(&TypeId::of::<E>());
                Self::Passed(observer, can_refuse.then(|| settings.clone()))
            }
        };
        if let Some(upload) = read_ahead {
            upload.put_back(request.body_mut(), None);
        }
        running
    }

    /// The handler has answered, and has been dropped.
    #[inline(always)]
    pub(super) fn finish<B: Body + Send + 'static, E: Any>(
        self,
        result: Result<Response<B>, E>,
        protocol: &Protocol,
        timer: Option<CpuTimer>,
    ) -> Answer<B, O::OfBody, E> {
        if let Self::Slot { slot, .. } = &self {
            timer.into_iter().for_each(|timer| slot.settings.cpu_times.record(timer));
            if slot.is_timed {
                tell_the_limit(slot, &result);
            }
        }
        let mut response = match result {
            Ok(response) => response,
            Err(error) => return self.fail(error, protocol),
        };
        Ok(match self {
            Self::Slot { slot, .. } if slot.allowance.is_some() => {
                return respond_on_allowance(response, slot, protocol);
            }
            Self::Slot { slot, .. } => response.map(|body| ResponseBody::holding(body, slot)),
            Self::Borrowed(slot, settings) => {
                response.map(|body| ResponseBody::borrowing(body, slot, settings.release))
            }
            Self::Passed(observer, _) => {
                let observer = observer.and_then(|observer| observer.see_head(&mut response));
                response.map(|body| ResponseBody::observed(body, observer))
            }
        })
    }

    #[cold]
    fn fail<B, E: Any>(mut self, error: E, protocol: &Protocol) -> Answer<B, O::OfBody, E> {
        // A layer beneath that has refused it has dropped its upload.
        let is_unread =
            matches!(&self, Self::Slot { slot, has_upload: true } if slot.origin.is_http_1);
        let connection = if is_unread { KeepAlive::Close } else { KeepAlive::Keep };
        let settings = match &mut self {
            Self::Slot { slot, .. } => Some(&slot.settings),
            Self::Borrowed(_, settings) => Some(&*settings),
            Self::Passed(observer, settings) => {
                observer
                    .take()
                    .into_iter()
                    .for_each(|observer| observer.see_error(as_error(&error)));
                settings.as_ref()
            }
        };
        match settings {
            Some(settings) => {
                answer(settings, NotCalled::Failed(error), protocol).map(|it| connection.mark(it))
            }
            None => Err(error),
        }
    }
}

/// A call is timed to its headers. After that, its client sets the pace.
#[inline(never)]
fn tell_the_limit<B: Body, E: Any>(slot: &SlotGuard, result: &Result<Response<B>, E>) {
    let Some(shared) = slot.share() else { return };
    let (Slot::Permit(permit), settings) = (&*shared, &slot.settings) else { return };
    let Origin { is_outbound, is_connect, .. } = slot.origin;
    let response = match result {
        Ok(response) => response,
        Err(error) => {
            let custom = settings.classify_error.as_ref();
            return permit.end_call(outcome::of_error(error, custom, is_outbound));
        }
    };
    let ending = outcome::of_response(response, settings.classify.as_ref(), is_outbound);
    let (status, body) = (response.status(), response.body());
    let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS || is_connect && status.is_success();
    if is_upgrade || !(body.is_end_stream() || is_small(body)) {
        permit.end_call_but_stream(ending);
    } else {
        permit.end_call(ending);
    }
}

/// Gives a slot to the body of a response whose handler ran on an allowance: the handler's own, or
/// one for open streams. A stream that finds none of those free is dropped, and its call refused.
#[cold]
fn respond_on_allowance<B: Body + Send + 'static, O, E: Any>(
    response: Response<B>,
    slot: SlotGuard,
    protocol: &Protocol,
) -> Answer<B, O, E> {
    let settings = &slot.settings;
    let is_stream = Protocol::of(response.headers()).is_grpc() && !response.body().is_end_stream();
    let open = slot.allowance.as_ref().and_then(|held| settings.allowances.once_open(held));
    let Some(open) = open.filter(|_| is_stream) else {
        return Ok(response.map(|body| ResponseBody::holding(body, slot)));
    };
    match open.try_admit(&Claim::new().at(settings.site)) {
        Ok(permit) => {
            let slot =
                SlotGuard::new(NewSlot::allowed(permit, open.clone()), settings, slot.origin);
            Ok(response.map(|body| ResponseBody::holding(body, slot)))
        }
        Err(rejection) => {
            // While the handler's slot is still held.
            drop(response);
            answer(settings, NotCalled::Refused(rejection), protocol)
        }
    }
}

/// The response to a refusal, ours or from beneath. Any other error stays one.
pub(super) fn answer<B, O, E: Any>(
    settings: &Settings,
    failure: NotCalled<E>,
    protocol: &Protocol,
) -> Answer<B, O, E> {
    let rejection = match failure {
        NotCalled::Refused(rejection) => rejection,
        // A plain layer beneath refuses with an error, which a server would turn into a reset.
        NotCalled::Failed(error) => as_error(&error)
            .and_then(<dyn Error>::downcast_ref::<Rejection>)
            .cloned()
            .ok_or(error)?,
    };
    let mut refusal = settings.refusals.respond(&rejection, protocol);
    refusal.headers_mut().extend(rejection.headers());
    refusal.extensions_mut().insert(Refused);
    refusal.extensions_mut().insert(rejection);
    Ok(refusal.map(ResponseBody::refused))
}

/// `.http()` asks nothing of an error's type, so it can look into only those that it knows.
fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    #[cfg(feature = "tonic")]
    if let Some(status) = error.downcast_ref::<tonic::Status>() {
        return Some(status);
    }
    if let Some(rejection) = error.downcast_ref::<Rejection>() {
        return Some(rejection);
    }
    match error.downcast_ref::<BoxError>() {
        Some(boxed) => Some(&**boxed),
        None => Some(error.downcast_ref::<std::io::Error>()?),
    }
}
