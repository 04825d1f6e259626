//! A refusal that hands the work back.

use std::{
    error::Error,
    fmt,
    sync::{Mutex, PoisonError},
};

use crate::{Reason, Rejection};

/// Work that was not accepted, and why. It has never been polled.
///
/// `?` turns it into a [`Rejection`], and into anything that a `Rejection` turns into.
pub struct Refused<F> {
    rejection: Rejection,
    /// Never locked: the mutex makes the error `Sync`, which many futures are not. The box lets a
    /// task that adds tasks of its own type handle their refusal.
    work: Box<Mutex<F>>,
}

impl<F> Refused<F> {
    pub(super) fn new(rejection: Rejection, work: F) -> Self {
        Self { rejection, work: Box::new(Mutex::new(work)) }
    }

    /// Who refused, and why.
    pub fn rejection(&self) -> &Rejection {
        &self.rejection
    }

    /// Why it was refused.
    pub fn reason(&self) -> Reason {
        self.rejection.reason()
    }

    /// The work, to run elsewhere or to offer again.
    pub fn into_inner(self) -> F {
        self.work.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F> fmt::Debug for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("rejection", &self.rejection).finish_non_exhaustive()
    }
}

impl<F> fmt::Display for Refused<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rejection.fmt(f)
    }
}

impl<F> Error for Refused<F> {}

impl<F> From<Refused<F>> for Rejection {
    fn from(refused: Refused<F>) -> Self {
        refused.rejection
    }
}
