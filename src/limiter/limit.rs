//! How many slots a limiter has.

/// How much work may run at once. A `usize` converts into a fixed limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(super) initial: usize,
}

impl Limit {
    /// A limit that only [`Limiter::set_limit`](crate::Limiter::set_limit) changes.
    pub const fn fixed(limit: usize) -> Self {
        Self { initial: limit }
    }
}

impl From<usize> for Limit {
    fn from(limit: usize) -> Self {
        Self::fixed(limit)
    }
}
