//! Routes that draw on slots of their own, so that they answer when the rest is saturated.

use std::sync::{Arc, OnceLock};

use super::{refusal::Protocol, settings::Settings};
use crate::{Queue, WhenFull, limiter::Engine};

const HEALTH_SLOTS: usize = 8;
const HEALTH_QUEUE: Queue = Queue::fifo(64);
/// Each client that watches keeps one stream open, so these are many, and apart from the checks.
const WATCH_SLOTS: usize = 1024;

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
    watch: OnceLock<Arc<Engine>>,
}

impl Allowances {
    pub(super) fn add(&mut self, path: Box<str>, engine: Option<Arc<Engine>>) {
        self.paths.insert(0, (path, engine));
    }

    pub(super) fn engines(&self) -> impl Iterator<Item = &Arc<Engine>> {
        let built_in = self.built_in.health.get().into_iter().chain(self.built_in.watch.get());
        self.paths.iter().filter_map(|(_, engine)| engine.as_ref()).chain(built_in)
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
            (_, "Watch") => Some(
                built_in
                    .watch
                    .get_or_init(|| self.built_in("watch", WATCH_SLOTS, WhenFull::Reject)),
            ),
            _ => None,
        }
    }

    pub(super) fn health_allowance(&self) -> &Arc<Engine> {
        let health = &self.allowances.built_in.health;
        health.get_or_init(|| self.built_in("health", HEALTH_SLOTS, HEALTH_QUEUE.into()))
    }

    fn built_in(&self, suffix: &str, limit: usize, when_full: WhenFull) -> Arc<Engine> {
        let name = format!("{}.{suffix}", self.engine.name());
        let engine = Engine::new(name.into(), limit, when_full);
        engine.expect_stalls(self.stall_timeout);
        engine.show_as_made_at(self.site);
        engine
    }
}
