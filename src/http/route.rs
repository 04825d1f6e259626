//! Which route a request is for, and how long each route's handler computes.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use http::Request;
use smallvec::SmallVec;

use super::{refusal::Protocol, settings::Settings};
use crate::{
    Claim,
    limiter::{Arrival, Wants},
};

/// Routes whose names hash alike share an estimate.
const ESTIMATES: usize = 256;
/// A refusal takes about this many microseconds, so holding back a cheaper handler would save nothing.
const CHEAP: u32 = 50;
const LONGEST: u32 = 1_000_000;
/// After a handler that is not cheap, this many more are all timed. Otherwise one in the other is.
const WATCHED: u32 = 1024;
const SAMPLED: u8 = 16;

/// The time that handlers spend in `poll`, by route.
pub(super) struct CpuTimes {
    micros: [AtomicU32; ESTIMATES],
    left_to_watch: AtomicU32,
}

impl CpuTimes {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            micros: [const { AtomicU32::new(0) }; ESTIMATES],
            left_to_watch: 64.into(),
        })
    }

    /// Races lose a sample at worst.
    pub(super) fn record(&self, CpuTimer { route, spent }: CpuTimer) {
        let (estimate, left) = (&self.micros[usize::from(route)], self.left_to_watch.load(Relaxed));
        let (mean, micros) = (estimate.load(Relaxed), spent.as_micros().min(LONGEST.into()) as u32);
        // Capped, since a thread that the system put aside looks like a handler that computes.
        let micros = if mean == 0 { micros } else { micros.min(8 * mean + CHEAP) };
        let mean = if mean == 0 { micros } else { (7 * mean + micros + 4) / 8 };
        estimate.store(mean.max(1), Relaxed);
        if micros >= CHEAP {
            self.left_to_watch.store(WATCHED, Relaxed);
        } else if left > 0 {
            self.left_to_watch.store(left - 1, Relaxed);
        }
    }
}

/// The time that one handler has spent in `poll` so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct CpuTimer {
    route: u8,
    pub(super) spent: Duration,
}

impl Settings {
    /// Asks for a slot. A request's route is looked up only if something is going to count it.
    #[inline(always)]
    pub(super) fn arrive<B>(
        &self,
        claim: Claim,
        request: &Request<B>,
        protocol: &Protocol,
    ) -> (Arrival, Option<CpuTimer>) {
        let is_timed = !self.is_client
            && (self.cpu_times.left_to_watch.load(Relaxed) > 0
                || self.engine.lot() <= u8::MAX / SAMPLED);
        if !is_timed && let Some(permit) = self.engine.take_free(&claim) {
            return (Arrival::Admitted(permit), None);
        }
        let (claim, timer) = self.route(claim, request, protocol, is_timed);
        (self.engine.arrive(&claim, Wants::SLOT), timer)
    }

    /// Adds the request's route to its claim, and with `is_timed` what its handler will cost.
    #[inline(never)]
    fn route<B>(
        &self,
        mut claim: Claim,
        request: &Request<B>,
        protocol: &Protocol,
        is_timed: bool,
    ) -> (Claim, Option<CpuTimer>) {
        let is_timed = is_timed && !self.is_outbound(request);
        if !is_timed && !self.engine.is_adaptive() {
            return (claim, None);
        }
        let parts = name(request, protocol, self.is_client);
        if self.engine.is_adaptive() {
            let mut name = SmallVec::<[u8; 128]>::new();
            parts.iter().for_each(|part| name.extend_from_slice(part.as_bytes()));
            claim = self.engine.on_route(claim, str::from_utf8(&name).unwrap_or_default());
        }
        let timer = is_timed.then(|| {
            let hash =
                BuildHasherDefault::<DefaultHasher>::new().hash_one((parts, claim.named_route()));
            CpuTimer { route: hash as u8, spent: Duration::ZERO }
        });
        let micros =
            timer.map_or(0, |timer| self.cpu_times.micros[usize::from(timer.route)].load(Relaxed));
        (claim.computing_for(if micros < CHEAP { 0 } else { micros }), timer)
    }
}

/// The parts of a route's name. They are empty if nothing tells the request from others.
fn name<'a, B>(request: &'a Request<B>, protocol: &Protocol, is_client: bool) -> [&'a str; 3] {
    let host =
        request.uri().authority().filter(|_| is_client).map_or("", |authority| authority.host());
    let is_grpc = matches!(protocol, Protocol::Grpc | Protocol::GrpcWeb(_));
    // tonic routes each of its services as a wildcard. Anyone can send gRPC's content type.
    #[cfg(feature = "axum")]
    if let Some(path) = request.extensions().get::<axum::extract::MatchedPath>()
        && !is_client
        && !(is_grpc && path.as_str().contains("{*"))
    {
        // A client can make up any number of methods.
        let method = match request.method().as_str() {
            method @ ("GET" | "POST" | "PUT" | "PATCH" | "DELETE" | "HEAD" | "OPTIONS") => method,
            _ => "*",
        };
        return [method, " ", path.as_str()];
    }
    [host, "", if is_grpc { request.uri().path() } else { "" }]
}
