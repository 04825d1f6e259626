//! How many slots a limiter has.

/// How much work may run at once. A `usize` converts into a fixed limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(super) initial: usize,
    pub(super) per_key: Option<usize>,
}

impl Limit {
    /// A limit that only [`Limiter::set_limit`](crate::Limiter::set_limit) changes.
    pub const fn fixed(limit: usize) -> Self {
        Self { initial: limit, per_key: None }
    }

    /// Gives each [key](crate::Claim::key) a ceiling of its own: the slots that it may hold and wait
    /// for at once. Past it, work is refused with [`Reason::KeyLimit`](crate::Reason::KeyLimit),
    /// which HTTP spells 429. Work with no key has no such ceiling.
    pub const fn per_key(self, slots: usize) -> Self {
        Self { per_key: Some(slots), ..self }
    }
}

impl From<usize> for Limit {
    fn from(limit: usize) -> Self {
        Self::fixed(limit)
    }
}
