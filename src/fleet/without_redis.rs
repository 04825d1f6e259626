//! What a process does while it is cut off.

pub(super) const NO_SHARE: &str = "`LocalShare(0)` would divide by 0; give the number of processes, or use `WithoutRedis::Refuse`";

/// What a process does once its lease has ended and Redis does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WithoutRedis {
    /// Refuse everything, waiters included, with [`Reason::NoLease`](crate::Reason::NoLease).
    Refuse,
    /// For a ceiling: run up to this many at once. The fleet can pass its limit by this much for each
    /// process that is cut off.
    LocalLimit(usize),
    /// Act as one of this many processes: allow that part of the limit, or of each key's rate and the
    /// total. `LocalShare(1)` allows each process the whole of it.
    LocalShare(usize),
}

impl WithoutRedis {
    /// How much of a ceiling of `limit` a process may run.
    pub(super) fn slots(self, limit: usize) -> usize {
        match self {
            Self::Refuse => 0,
            Self::LocalLimit(local) => local.min(limit),
            Self::LocalShare(processes) => (limit / processes).max(1),
        }
    }
}
