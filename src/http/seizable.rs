//! Work that someone other than its owner can drop.
//!
//! A stalled handler or stream may hold the very thing that the ceiling protects, such as a
//! database connection. It must be gone before its slot is reused, and nobody is polling it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

pub(super) struct Seizable<T>(Arc<Cell<T>>);

struct Cell<T>(Mutex<Option<Pin<Box<T>>>>);

pub(super) trait Seize: Send + Sync {
    /// Drops the work. False if its owner is using it right now.
    fn seize(&self) -> bool;
}

impl<T: Send> Seize for Cell<T> {
    fn seize(&self) -> bool {
        let Ok(work) = self.0.try_lock().map(|mut work| work.take()) else { return false };
        // This runs in another request, or in the runtime's timer. Neither should take its panic.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(work)));
        true
    }
}

impl<T> Seizable<T> {
    pub(super) fn new(work: T) -> (Self, Weak<dyn Seize>)
    where
        T: Send + 'static,
    {
        let cell = Arc::new(Cell(Mutex::new(Some(Box::pin(work)))));
        let handle = Arc::downgrade(&cell);
        (Self(cell), handle)
    }

    /// `None` if the work has been seized.
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Pin<Box<T>>>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
