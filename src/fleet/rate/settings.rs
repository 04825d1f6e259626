//! What a process says about a fleet's rate before it joins.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use super::{exchanger::Exchanger, ledger::Ledger, member::RateFleet};
use crate::{
    core::queue::WhenFull,
    error::{ConfigError, Identity, Kind, or_panic},
    fleet::{
        connect::Connect,
        connection::Timeouts,
        error::FleetError,
        link::Link,
        without_redis::{NO_SHARE, WithoutRedis},
    },
    rate::{Buckets, Rate, rule::Rules},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(60);

/// The settings of one process of a [`RateFleet`].
///
/// ```no_run
/// use tower_bounded::{Claim, Rate, RateLimitLayer, WhenFull, fleet::{RateFleetConfig, WithoutRedis}};
///
/// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// let config = RateFleetConfig::new("api", Rate::per_minute(600), WhenFull::Reject, WithoutRedis::LocalShare(4));
/// let api = config.join("redis://127.0.0.1").await?;
///
/// api.limiter().acquire_with(Claim::new().key("acme")).await?;
/// let layer = RateLimitLayer::from(api.limiter());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateFleetConfig {
    tool: Identity,
    rate: Rate,
    when_full: WhenFull,
    /// `None` to refuse.
    local_share: Option<usize>,
    timeout: Duration,
}

impl RateFleetConfig {
    /// Processes that give one Redis the same `name` share each key's allowance, and the total. If they
    /// give different rates, each applies its own to what all have used. `when_full` is each process's own.
    ///
    /// # Panics
    /// If a number in `rate` is 0, or `without_redis` is a `LocalLimit` or a share of 0.
    #[track_caller]
    pub fn new(
        name: impl Into<Arc<str>>,
        rate: Rate,
        when_full: impl Into<WhenFull>,
        without_redis: WithoutRedis,
    ) -> Self {
        or_panic(Self::try_new(name, rate, when_full, without_redis))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If a number in `rate` is 0, or `without_redis` is a `LocalLimit` or a share of 0.
    pub fn try_new(
        name: impl Into<Arc<str>>,
        rate: Rate,
        when_full: impl Into<WhenFull>,
        without_redis: WithoutRedis,
    ) -> Result<Self, ConfigError> {
        let tool = Identity::new(Kind::Rate, name);
        Buckets::check(&tool, &rate)?;
        let local_share = match without_redis {
            WithoutRedis::Refuse => None,
            WithoutRedis::LocalShare(0) => return Err(ConfigError::new(&tool, NO_SHARE)),
            WithoutRedis::LocalShare(processes) => Some(processes),
            WithoutRedis::LocalLimit(local) => {
                let problem = format!(
                    "`LocalLimit({local})` counts slots, and a rate has none; use `WithoutRedis::LocalShare(processes)`"
                );
                return Err(ConfigError::new(&tool, problem));
            }
        };
        Ok(Self { tool, rate, when_full: when_full.into(), local_share, timeout: DEFAULT_TIMEOUT })
    }

    /// How long to wait for a reply before acting as [`WithoutRedis`] says: 1 s unless set.
    ///
    /// # Panics
    /// If it is under 10 ms or over a minute.
    #[track_caller]
    pub fn timeout(self, timeout: Duration) -> Self {
        or_panic(self.try_timeout(timeout))
    }

    /// As [`timeout`](Self::timeout), for a setting that comes from outside the program.
    ///
    /// # Errors
    /// If it is under 10 ms or over a minute.
    pub fn try_timeout(self, timeout: Duration) -> Result<Self, ConfigError> {
        if !TIMEOUTS.contains(&timeout) {
            let (shortest, longest) = TIMEOUTS.into_inner();
            let problem = format!(
                "a timeout of {timeout:?} must be long enough for a reply and short enough for a caller; use {shortest:?} to {longest:?}"
            );
            return Err(ConfigError::new(&self.tool, problem));
        }
        Ok(Self { timeout, ..self })
    }

    /// Joins the fleet, and spawns the task that talks to Redis. It takes the same clients as
    /// [`FleetConfig::join`](crate::fleet::FleetConfig::join).
    ///
    /// If Redis is down or silent, the process starts as [`WithoutRedis`] says and keeps trying.
    ///
    /// # Errors
    /// If trying again would not help, as for a ceiling. The message names the remedy.
    ///
    /// # Panics
    /// When polled outside a tokio runtime with its timer enabled.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running.
    #[track_caller]
    pub fn join<C>(
        self,
        redis: impl Connect<C>,
    ) -> impl Future<Output = Result<RateFleet, FleetError>> + Send {
        let Self { tool, rate, when_full, local_share, timeout } = self;
        let timeouts = Timeouts::for_replies(timeout);
        let link = Link::new(redis.into_source().0, "rate", tool.name.clone(), timeouts);
        let ledger = Arc::new(Ledger::new(&Rules::of(&rate), local_share));
        let buckets = Buckets::new(tool, rate, when_full, Some(ledger.clone()));
        RateFleet::start(Exchanger::new(link, buckets, ledger))
    }
}
