//! What a request tells a limiter about itself.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    num::NonZeroU64,
    sync::LazyLock,
};

use tokio::time::Instant;

/// A description of one request: how urgent it is, whose it is and how big.
///
/// ```
/// # use tower_bounded::Claim;
/// let claim = Claim::new().priority(1).key("tenant-7").cost(4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Claim {
    pub(super) priority: i8,
    pub(super) key: Option<Key>,
    pub(super) cost: usize,
    pub(super) deadline: Option<Instant>,
}

/// A keyed hash of the user's key: of one size whatever clients send, and no request data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(NonZeroU64);

impl Claim {
    /// Priority 0, no key, one slot and no deadline.
    pub const fn new() -> Self {
        Self { priority: 0, key: None, cost: 1, deadline: None }
    }

    /// Higher goes first, and evicts lower from a full queue. Running work is never disturbed.
    pub const fn priority(self, priority: i8) -> Self {
        Self { priority, ..self }
    }

    /// Names the tenant. Tenants share the slots and the queue fairly; requests with no key count
    /// as one tenant.
    ///
    /// Only a 64-bit hash of the key is kept, with a secret seed, and only while it has work here.
    pub fn key(self, key: impl Hash) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { key: Some(Key(NonZeroU64::MIN | SEED.hash_one(key))), ..self }
    }

    /// Takes this many slots. A cost of 0 counts as 1, so that no request is free.
    pub const fn cost(self, slots: usize) -> Self {
        Self { cost: if slots == 0 { 1 } else { slots }, ..self }
    }

    /// When the caller stops caring about the answer.
    pub const fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Whether a free slot is all that it needs. A priority only matters in the queue.
    #[inline]
    pub(super) fn is_simple(&self) -> bool {
        self.key.is_none() && self.cost == 1 && self.deadline.is_none()
    }
}

impl Default for Claim {
    fn default() -> Self {
        Self::new()
    }
}
