//! A fleet's ceiling, against a real `redis-server` and in real processes.

#[path = "fleet/admission.rs"]
mod admission;
#[path = "fleet/cluster.rs"]
mod cluster;
#[path = "fleet/failover.rs"]
mod failover;
#[path = "fleet/faults.rs"]
mod faults;
#[path = "fleet/format.rs"]
mod format;
#[path = "fleet/memory.rs"]
mod memory;
#[path = "fleet/mistakes.rs"]
mod mistakes;
#[path = "fleet/outages.rs"]
mod outages;
#[path = "fleet/owner.rs"]
mod owner;
#[path = "fleet/proxy.rs"]
mod proxy;
#[path = "fleet/replies.rs"]
mod replies;
#[path = "fleet/restarts.rs"]
mod restarts;
#[path = "fleet/rig/mod.rs"]
mod rig;
#[path = "fleet/serving.rs"]
mod serving;
#[path = "fleet/sharing.rs"]
mod sharing;
#[path = "fleet/starving.rs"]
mod starving;
#[path = "fleet/unreliable.rs"]
mod unreliable;
#[path = "fleet/upgrade.rs"]
mod upgrade;
