//! Slots and a queue for them. The limit is fixed, adaptive, or leased from outside.
//!
//! Start at `arrival.rs`, which takes a free slot or goes to the rules in `scheduler/`.

mod acquire;
mod adaptive;
mod arrival;
#[cfg_attr(not(feature = "http"), allow(dead_code))]
mod aside;
#[cfg(feature = "http")]
mod aside_place;
mod build;
mod change;
mod cpu_budget;
mod cpu_line;
mod dry_run;
mod handle;
mod key_line;
pub(crate) mod lease;
#[cfg(all(test, not(feature = "_loom")))]
mod lease_tests;
mod limit;
mod mode;
#[cfg(all(test, feature = "_loom"))]
mod models;
mod permit;
mod readiness;
mod routes;
mod scheduler;
mod settings;
mod slot_cell;
mod slots;
mod terms;
mod wait;

#[cfg(feature = "task")]
pub(crate) use self::arrival::{SlotArrival, SlotWaiter};
#[cfg(feature = "http")]
pub(crate) use self::aside_place::AsidePlace;
pub(crate) use self::mode::Mode;
pub use self::{
    acquire::{Acquire, Run},
    handle::Limiter,
    limit::Limit,
    permit::Permit,
    settings::LimiterSettings,
};
pub(crate) use self::{
    limit::Problem, readiness::RoomWait, scheduler::SlotQueue, terms::Terms, wait::SlotWait,
};
