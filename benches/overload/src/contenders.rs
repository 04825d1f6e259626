//! What stands in front of the dependency.

use little_loadshedder::{LoadShed, LoadShedResponse};
use rayon::prelude::*;
use tokio::runtime::Builder;
use tower::{ServiceBuilder, ServiceExt};
use tower_bounded::{Limit, Limiter, Queue};
use tower_resilience_adaptive::{AdaptiveLimiterLayer, Aimd, Gradient2};

use crate::model::{Dependency, Scenario, Tally, behind_a_router, run};

#[derive(Clone, Copy, Debug)]
pub enum Contender {
    Ours,
    Shedding,
    Buffering,
    Unlimited,
    ResilienceGradient,
    ResilienceAimd,
    LittleLoadshedder,
    AccGradient,
}

pub fn adaptive() -> Limiter {
    Limiter::new("adaptive", Limit::adaptive(), Queue::adaptive(512))
}

pub fn in_paused_time<T>(work: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(work)
}

/// Maps `inputs` on every core, each in a paused runtime of its own.
pub fn each_in_paused_time<I: Sync, T: Send>(
    inputs: &[I],
    work: impl AsyncFn(&I) -> T + Sync,
) -> Vec<T> {
    inputs.par_iter().with_max_len(1).map(|input| in_paused_time(work(input))).collect()
}

impl Contender {
    pub fn title(self) -> &'static str {
        match self {
            Self::Ours => "tower-bounded, adaptive",
            Self::Shedding => "tower LoadShed + limit, told the capacity",
            Self::Buffering => "tower LoadShed + Buffer(256) + limit, told the capacity",
            Self::Unlimited => "No limit",
            Self::ResilienceGradient => "tower-resilience Gradient2",
            Self::ResilienceAimd => "tower-resilience AIMD",
            Self::LittleLoadshedder => "little-loadshedder, told the target latency",
            Self::AccGradient => "tower-acc Gradient2",
        }
    }

    pub async fn run(self, scenario: Scenario) -> Tally {
        let (inner, workers) = (Dependency::start(scenario), scenario.workers);
        // The peers that only push back would otherwise queue without bound.
        let shed = ServiceBuilder::new().load_shed();
        match self {
            Self::Ours => run(scenario, behind_a_router(&adaptive(), inner)).await,
            Self::Shedding => run(scenario, shed.concurrency_limit(workers).service(inner)).await,
            Self::Buffering => {
                run(scenario, shed.buffer(256).concurrency_limit(workers).service(inner)).await
            }
            Self::Unlimited => run(scenario, inner).await,
            Self::ResilienceGradient => {
                let limit = Gradient2::builder().build().expect("its defaults");
                run(scenario, shed.layer(AdaptiveLimiterLayer::new(limit)).service(inner)).await
            }
            Self::ResilienceAimd => {
                let limit = Aimd::builder().build().expect("its defaults");
                run(scenario, shed.layer(AdaptiveLimiterLayer::new(limit)).service(inner)).await
            }
            Self::LittleLoadshedder => {
                let service = LoadShed::new(inner, 0.1, scenario.duration(4.0));
                let service = service.map_result(|answer| match answer? {
                    LoadShedResponse::Inner(()) => Ok::<_, tower::BoxError>(()),
                    LoadShedResponse::Overload => Err("overload".into()),
                });
                run(scenario, service).await
            }
            Self::AccGradient => {
                let limit = tower_acc::Gradient2::builder().build();
                run(scenario, shed.service(tower_acc::ConcurrencyLimit::new(inner, limit))).await
            }
        }
    }
}
