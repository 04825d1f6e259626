//! Work that someone other than its owner can drop.
//!
//! A stalled handler or stream may hold the very thing that the ceiling protects, such as a
//! database connection. It must be gone before its slot is reused, and nobody is polling it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    task::Wake,
};

use crate::wake::wake;

pub(super) struct Seizable<T>(Arc<Cell<T>>);

struct Cell<T>(Mutex<Option<Pin<Box<T>>>>);

pub(super) trait Seize: Send + Sync {
    /// Drops the work. False if its owner is using it right now.
    fn seize(&self) -> bool;
}

impl<T: Send + 'static> Seize for Cell<T> {
    fn seize(&self) -> bool {
        let Ok(work) = self.0.try_lock().map(|mut work| work.take()) else { return false };
        wake(Some(Arc::new(Cell(Mutex::new(work))).into()));
        true
    }
}

/// Drops the work. It is a waker so as to be put off while this thread holds a service's lock, which
/// the work's own drop may want. That is still before the slot's next holder is called.
impl<T> Wake for Cell<T> {
    fn wake(self: Arc<Self>) {
        // This runs in another request, or in the runtime's timer. Neither should take its panic.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self)));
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
