//! Checks for your own tests: nothing leaks, nothing hangs, and nothing needs to sleep.
//!
//! ```
//! use tower::{Layer, ServiceExt};
//! use tower_bounded::{CeilingLayer, Limiter, Queue, testing::{self, Probe}};
//!
//! testing::run(async {
//!     let probe = Probe::holding();
//!     let api = Limiter::new("api", 2, Queue::fifo(8));
//!     let service = CeilingLayer::new(&api).layer(probe.clone());
//!     let calls: Vec<_> = (0..5).map(|n| tokio::spawn(service.clone().oneshot(n))).collect();
//!
//!     testing::idle().await;
//!     assert_eq!((probe.running(), api.stats().queued), (vec![0, 1], 3));
//!
//!     probe.release_all();
//!     for call in calls {
//!         call.await.unwrap().unwrap();
//!     }
//!     assert_eq!(probe.peak(), 2);
//! });
//! ```

mod probe;
mod runner;
mod watchdog;

pub use self::{
    probe::{Probe, ProbeError, ProbeFuture, Readiness},
    runner::{idle, run, run_within},
};
