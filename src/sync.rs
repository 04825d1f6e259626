//! Locks and atomics. In this crate's unit tests they are loom's, so that the models in
//! `limiter::models` explore the code that ships.

#[cfg(test)]
use loom::sync as imp;
#[cfg(not(test))]
use std::sync as imp;

pub(crate) use imp::{
    MutexGuard,
    atomic::{AtomicU64, AtomicUsize},
};

/// A mutex that ignores poison: a panic in one request must not take the limiter down with it.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
