//! What a process says about its fleet before it joins.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    connect::Connect,
    connection::Timeouts,
    error::FleetError,
    lease::FleetLease,
    link::Link,
    member::Fleet,
    store::Store,
    without_redis::{NO_SHARE, WithoutRedis},
};
use crate::{
    core::queue::WhenFull,
    error::{ConfigError, Identity, Kind, or_panic},
    limiter::{Problem, SlotQueue},
};

const DEFAULT_LEASE: Duration = Duration::from_secs(5);
const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

/// The settings of one process of a [`Fleet`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FleetConfig {
    tool: Identity,
    limit: usize,
    when_full: WhenFull,
    without_redis: WithoutRedis,
    lease: Duration,
}

impl FleetConfig {
    /// Processes that give one Redis the same `name` share `limit` slots. If they give different
    /// limits, the lowest holds. `when_full` is each process's own.
    ///
    /// # Panics
    /// If the limit is 0, or a local limit is 0 or above it.
    #[track_caller]
    pub fn new(
        name: impl Into<Arc<str>>,
        limit: usize,
        when_full: impl Into<WhenFull>,
        without_redis: WithoutRedis,
    ) -> Self {
        or_panic(Self::try_new(name, limit, when_full, without_redis))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If the limit is 0, or a local limit is 0 or above it.
    pub fn try_new(
        name: impl Into<Arc<str>>,
        limit: usize,
        when_full: impl Into<WhenFull>,
        without_redis: WithoutRedis,
    ) -> Result<Self, ConfigError> {
        let tool = Identity::new(Kind::Limiter, name);
        match without_redis {
            _ if limit == 0 => Err(ConfigError::new(&tool, Problem::ZeroLimit)),
            WithoutRedis::LocalShare(0) => Err(ConfigError::new(&tool, NO_SHARE)),
            WithoutRedis::LocalLimit(local) if !(1..=limit).contains(&local) => {
                let problem = format!(
                    "`LocalLimit({local})` is no part of a fleet's limit of {limit}; use 1 to {limit}, or `WithoutRedis::Refuse`"
                );
                Err(ConfigError::new(&tool, problem))
            }
            _ => Ok(Self {
                tool,
                limit,
                when_full: when_full.into(),
                without_redis,
                lease: DEFAULT_LEASE,
            }),
        }
    }

    /// How long slots stay this process's after Redis last heard from it: 5 s unless set.
    ///
    /// A longer lease rides out a longer outage. A shorter one frees a dead process's slots sooner.
    ///
    /// # Panics
    /// If it is under 100 ms or over an hour.
    #[track_caller]
    pub fn lease(self, lease: Duration) -> Self {
        or_panic(self.try_lease(lease))
    }

    /// As [`lease`](Self::lease), for a setting that comes from outside the program.
    ///
    /// # Errors
    /// If it is under 100 ms or over an hour.
    pub fn try_lease(self, lease: Duration) -> Result<Self, ConfigError> {
        if !LEASES.contains(&lease) {
            let (shortest, longest) = LEASES.into_inner();
            let problem = format!(
                "a lease of {lease:?} must be long enough to renew and short enough to wait out; use {shortest:?} to {longest:?}"
            );
            return Err(ConfigError::new(&self.tool, problem));
        }
        Ok(Self { lease, ..self })
    }

    /// Joins the fleet, and spawns the task that renews this process's lease.
    ///
    /// Give it a [`redis::Client`], a [`ClusterClient`](redis::cluster::ClusterClient) or a
    /// [`SentinelClient`](redis::sentinel::SentinelClient), and the fleet connects and reconnects by
    /// itself. A URL or an open connection also works: see [`Connect`].
    ///
    /// Once connected it takes one round trip, unless Redis has restarted within the last lease:
    /// then it waits out the leases that Redis may have forgotten. If Redis is down or silent, the
    /// process starts as [`WithoutRedis`] says and keeps trying.
    ///
    /// # Errors
    /// If trying again would not help: the server is a replica, it refuses the login, the user lacks
    /// an ACL right, the address needs TLS that is not compiled in, or the fleet's keys are in an
    /// unknown format. The message names the remedy. After `join` has returned, the fleet retries
    /// these too, and shows them in [`Fleet::status`].
    ///
    /// # Panics
    /// When polled outside a tokio runtime with its timer enabled.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running. Redis forgets the process within a lease.
    #[track_caller]
    pub fn join<C>(
        self,
        redis: impl Connect<C>,
    ) -> impl Future<Output = Result<Fleet, FleetError>> + Send {
        let Self { tool, limit, when_full, without_redis, lease } = self;
        let link = Link::new(redis.into_source().0, "fleet", tool.name.clone(), Timeouts { lease });
        let store = Store::new(link);
        let lease =
            FleetLease::new(limit, without_redis, when_full.queue().capacity, Instant::now());
        Fleet::start(SlotQueue::leased(tool, lease, when_full), store, limit)
    }
}
