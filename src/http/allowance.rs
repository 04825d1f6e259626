//! Routes that draw on slots of their own, so that they answer when the rest is saturated.
//!
//! These routes are known only by path, and a catch-all handler answers any path. So a handler
//! always runs on a small allowance, and only a gRPC stream that has started gets a large one.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

use http::{Method, Request, Response};
use http_body::Body;

use super::{ResponseBody, lease::Hold, refusal::Protocol, settings::Settings};
use crate::{
    Claim, Queue, WhenFull,
    layer::admission::Failure,
    limiter::{Engine, Lane},
};

const HANDLER_SLOTS: usize = 8;
const HEALTH_QUEUE: Queue = Queue::fifo(64);
/// Each client keeps one stream open, mostly idle, so these are many.
const STREAM_SLOTS: usize = 1024;
/// After a restart every client opens its stream at once.
const OPENING_QUEUE: Queue = Queue::fifo(STREAM_SLOTS);

#[derive(Clone, Default)]
pub(super) struct Allowances {
    /// With no engine, the path shares the health checks'.
    paths: Vec<(Box<str>, Option<Arc<Engine>>)>,
    built_in: Arc<BuiltIn>,
}

/// Made on first use, so that a server with no health checks exports no series for them.
#[derive(Default)]
struct BuiltIn {
    health: OnceLock<Arc<Engine>>,
    watch: OnceLock<StreamAllowance>,
    reflection: OnceLock<StreamAllowance>,
}

/// The slots of a method whose streams stay open.
struct StreamAllowance {
    /// For its handlers. It is not the health checks', which a burst of streams must not crowd out.
    opening: Arc<Engine>,
    open: Arc<Engine>,
}

impl Allowances {
    pub(super) fn add(&mut self, path: Box<str>, engine: Option<Arc<Engine>>) {
        self.paths.insert(0, (path, engine));
    }

    pub(super) fn engines(&self) -> impl Iterator<Item = &Arc<Engine>> {
        let streams = self.streams().flat_map(|streams| [&streams.opening, &streams.open]);
        let built_in = self.built_in.health.get().into_iter().chain(streams);
        self.paths.iter().filter_map(|(_, engine)| engine.as_ref()).chain(built_in)
    }

    fn streams(&self) -> impl Iterator<Item = &StreamAllowance> {
        self.built_in.watch.get().into_iter().chain(self.built_in.reflection.get())
    }

    /// Where a stream moves once it has started, if its handler runs on `allowance`.
    pub(super) fn once_open(&self, allowance: &Arc<Engine>) -> Option<&Arc<Engine>> {
        let streams = self.streams().find(|streams| Arc::ptr_eq(&streams.opening, allowance))?;
        Some(&streams.open)
    }
}

impl Settings {
    #[inline]
    pub(super) fn allowance(&self, path: &str, protocol: &Protocol) -> Option<&Arc<Engine>> {
        let Allowances { paths, built_in } = &self.allowances;
        if let Some((_, engine)) = paths.iter().find(|(allowed, _)| **allowed == *path) {
            return Some(engine.as_ref().unwrap_or_else(|| self.health_allowance()));
        }
        match (protocol, path.strip_prefix("/grpc.health.v1.Health/")?) {
            (Protocol::Http | Protocol::Head, _) => None,
            (_, "Check" | "List") => Some(self.health_allowance()),
            (_, "Watch") => {
                let watch = built_in.watch.get_or_init(|| self.stream_allowance("watch"));
                // A client runs no handler, and a few silent servers must not hold up the others.
                Some(if self.is_client { &watch.open } else { &watch.opening })
            }
            _ => None,
        }
    }

    /// As [`Self::allowance`], for a layer in which a response holds a slot. A reflection session
    /// would hold it for as long as its client likes. To a rate or a breaker it is just one call.
    #[inline]
    pub(super) fn slot_allowance<B>(
        &self,
        request: &Request<B>,
        protocol: &Protocol,
    ) -> Option<&Arc<Engine>> {
        let path = request.uri().path();
        self.allowance(path, protocol).or_else(|| {
            let is_served = is_grpc(protocol) && is_reflection(path) && !self.is_outbound(request);
            let reflection = &self.allowances.built_in.reflection;
            is_served
                .then(|| &reflection.get_or_init(|| self.stream_allowance("reflection")).opening)
        })
    }

    pub(super) fn health_allowance(&self) -> &Arc<Engine> {
        let health = &self.allowances.built_in.health;
        health.get_or_init(|| self.built_in("health", HANDLER_SLOTS, HEALTH_QUEUE.into()))
    }

    fn stream_allowance(&self, suffix: &str) -> StreamAllowance {
        StreamAllowance {
            opening: self.built_in(
                &format!("{suffix}.opening"),
                HANDLER_SLOTS,
                OPENING_QUEUE.into(),
            ),
            open: self.built_in(suffix, STREAM_SLOTS, WhenFull::Reject),
        }
    }

    fn built_in(&self, suffix: &str, limit: usize, when_full: WhenFull) -> Arc<Engine> {
        let name = format!("{}.{suffix}", self.engine.name());
        let engine = Engine::new(name.into(), limit, when_full);
        engine.expect_stalls(self.stall_timeout);
        engine.show_as_made_at(self.site);
        engine
    }
}

/// Gives a slot to the body of a response whose handler ran on an allowance: the handler's own, or
/// one for open streams. A stream that finds none of those free is dropped, and its call refused.
#[cold]
pub(super) fn respond<B: Body + Send + 'static, E: Any>(
    response: Response<B>,
    hold: Hold,
    is_watched: bool,
    protocol: &Protocol,
) -> Result<Response<ResponseBody<B>>, E> {
    let settings = &hold.0.settings;
    let is_stream = is_grpc(&Protocol::of(response.headers())) && !response.body().is_end_stream();
    let open = hold.0.allowance.as_ref().and_then(|held| settings.allowances.once_open(held));
    let Some(open) = open.filter(|_| is_stream) else {
        return Ok(response.map(|body| ResponseBody::holding(body, hold, is_watched)));
    };
    match open.try_admit(&Claim::new().at(settings.site), Lane::SLOTS) {
        Ok(permit) => {
            let hold = Hold::new(permit, None, settings, hold.0.is_outbound, &Method::POST);
            Ok(response.map(|body| ResponseBody::holding(body, hold, false)))
        }
        Err(rejection) => {
            // While the handler's slot is still held.
            drop(response);
            settings.answer(Failure::Refused(rejection), protocol)
        }
    }
}

#[inline]
fn is_grpc(protocol: &Protocol) -> bool {
    matches!(protocol, Protocol::Grpc | Protocol::GrpcWeb(_))
}

#[inline]
fn is_reflection(path: &str) -> bool {
    matches!(
        path,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
}
