//! Waits that are too long for a timer.

use std::time::Duration;

/// tokio's timers round up, and panic on the clock's last millisecond. A wait that could end there
/// becomes one that cannot be added to the clock, which sets no timer.
pub(crate) const fn endless_if_vast(wait: Duration) -> Duration {
    if wait.as_secs() < 1 << 62 { wait } else { Duration::MAX }
}
