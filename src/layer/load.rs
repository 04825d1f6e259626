//! tower's `Load`, by which a balancer chooses among services.

use tower::load::Load;

use super::{ByReadiness, BySlots, service::Bounded};
use crate::observe::Stats;

/// The [`Load`] of this crate's services: the calls that a tool has in flight and waiting. Less is
/// better, and a breaker that would refuse is worse than any number of calls.
///
/// A service reports only its own tool, so make the breaker a replica's outermost layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    is_refusing: bool,
    calls: usize,
}

impl From<Stats> for Workload {
    fn from(stats: Stats) -> Self {
        Self { is_refusing: false, calls: stats.in_flight.saturating_add(stats.queued) }
    }
}

/// A tool that can say how busy it is. `pub` only because it bounds `Load`.
pub trait HasWorkload {
    fn workload(&self) -> Workload;
}

impl<A: HasWorkload, S, C, J> Load for Bounded<A, S, C, J> {
    type Metric = Workload;

    fn load(&self) -> Workload {
        self.tool.workload()
    }
}

impl HasWorkload for BySlots {
    fn workload(&self) -> Workload {
        self.slots.stats().into()
    }
}

impl HasWorkload for ByReadiness {
    fn workload(&self) -> Workload {
        self.queue.stats().into()
    }
}

#[cfg(feature = "rate")]
impl HasWorkload for super::ByRate {
    fn workload(&self) -> Workload {
        self.0.queue.stats().into()
    }
}

#[cfg(feature = "breaker")]
impl HasWorkload for super::ByBreaker {
    fn workload(&self) -> Workload {
        let circuit = &self.breaker.circuit;
        Workload { is_refusing: circuit.turns_away(self.breaker.key), calls: circuit.in_flight() }
    }
}

/// Services that hold no calls of their own pass on the load of the one beneath.
macro_rules! load_of_inner {
    ($($feature:literal $service:ty $(, $other:ident)?;)*) => {$(
        #[cfg(feature = $feature)]
        impl<S: Load $(, $other)?> Load for $service {
            type Metric = S::Metric;

            fn load(&self) -> S::Metric {
                self.inner.load()
            }
        }
    )*};
}
#[cfg(feature = "http")]
pub(crate) use load_of_inner;

load_of_inner! {
    "retry" super::Retrying<S, R>, R;
}
