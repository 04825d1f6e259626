//! One ceiling for many processes, kept in Redis.
//!
//! Each process leases slots and admits work on them locally, so a request on a leased slot makes
//! no round trip.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_bounded::{CeilingLayer, Queue, fleet::{FleetConfig, WithoutRedis}};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
//! let redis = redis::Client::open("redis://127.0.0.1")?;
//! let queue = Queue::fifo(256).max_wait(Duration::from_millis(500));
//! let db = FleetConfig::new("db", 64, queue, WithoutRedis::LocalLimit(3)).join(redis).await?;
//!
//! let layer = CeilingLayer::new(db.limiter());
//! // Keep `db` for as long as the process serves, and then:
//! db.drain(Duration::from_secs(10)).await?;
//! # Ok(()) }
//! ```
//!
//! Work under unexpired leases never sums past the limit. A lease that ends stops admissions but no
//! running work, whose slots Redis may lend to others until this process reaches it again.
//!
//! The fleet opens its own connection and replaces it when it fails, so it outlives restarts and
//! failovers of Redis. [`Connect`] lists the clients that it takes, and [`WithoutRedis`] says what a
//! process does during a longer outage.

mod connect;
mod connection;
mod error;
mod renewer;
mod settings;
mod store;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};

pub use self::{
    connect::Connect,
    error::FleetError,
    settings::{FleetConfig, WithoutRedis},
};
use self::{renewer::Renewer, store::Store};
use crate::{Limiter, Unfinished, limiter::Engine};

/// This process's part in a fleet, made by [`FleetConfig::join`]. It owns the task that renews the
/// lease, and the connection to Redis.
///
/// Dropping it stops the task and closes the limiter, and the slots return when the lease ends.
/// [`drain`](Self::drain) returns them at once.
#[derive(Debug)]
#[must_use = "dropping a fleet closes its limiter"]
pub struct Fleet {
    limiter: Limiter,
    status: watch::Receiver<Status>,
    leave: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

/// What this process last heard of its fleet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The fleet's limit, which is the lowest that any of its processes gives.
    pub limit: usize,
    /// How many processes have a lease, even of no slots. It is 0 until Redis has answered.
    pub processes: usize,
    /// Redis may have forgotten leases, and until they end lends only the slots that processes
    /// have shown to be theirs.
    pub is_recovering: bool,
    /// Why the last exchange with Redis failed, if it did.
    pub error: Option<FleetError>,
}

impl Fleet {
    async fn start(engine: Arc<Engine>, store: Store, limit: usize) -> Result<Self, FleetError> {
        let (sender, status) =
            watch::channel(Status { limit, processes: 0, is_recovering: false, error: None });
        let mut renewer = Renewer { engine: engine.clone(), store, status: sender };
        let next = renewer.introduce().await?;
        let (leave, told_to_leave) = oneshot::channel();
        let task = tokio::spawn(renewer.run(next, told_to_leave));
        Ok(Self { limiter: Limiter { engine }, status, leave: Some(leave), task })
    }

    /// The limiter, for a [`CeilingLayer`](crate::CeilingLayer) or for use by itself.
    ///
    /// Its [`Stats::limit`](crate::Stats::limit) is the slots that this process may use now. Work
    /// that its queue has no place for, as under [`WhenFull::Reject`](crate::WhenFull::Reject),
    /// still waits up to 250 ms for slots that the fleet may owe this process.
    /// [`try_acquire`](Limiter::try_acquire) cannot, and sees only the slots already leased.
    pub fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// What this process last heard from Redis. It makes no round trip.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// [Drains](Limiter::drain) the limiter while still renewing, gives the slots back, and waits
    /// for the task to end. A Redis that does not answer adds up to a quarter of a lease to `grace`.
    ///
    /// # Errors
    /// If `grace` runs out, it reports what was left. The slots of work that still runs stay taken
    /// for one more lease.
    ///
    /// # Cancel safety
    /// Dropping the future is dropping the fleet.
    pub fn drain(mut self, grace: Duration) -> impl Future<Output = Result<(), Unfinished>> + Send {
        let drain = self.limiter.drain(grace);
        async move {
            let drained = drain.await;
            self.limiter.close();
            self.leave = None;
            if let Err(Ok(panic)) = (&mut self.task).await.map_err(|error| error.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
            drained
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.limiter.close();
        self.task.abort();
    }
}
