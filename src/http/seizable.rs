//! Work that someone other than its owner can drop.
//!
//! A stalled handler or stream may hold the very thing that the ceiling protects, such as a
//! database connection. It must be gone before its slot is reused, and nobody is polling it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use pin_project_lite::pin_project;

pin_project! {
    #[project = Projection]
    pub(super) enum Seizable<T> {
        // Holds nothing worth an allocation, and stays with its owner.
        Inline { #[pin] work: T },
        Shared { cell: Arc<Cell<T>> },
    }
}

pub(super) struct Cell<T>(Mutex<Option<Pin<Box<T>>>>);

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

impl<T> Cell<T> {
    fn lock(&self) -> MutexGuard<'_, Option<Pin<Box<T>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Seizable<T> {
    pub(super) fn shared(work: T) -> (Self, Weak<dyn Seize>)
    where
        T: Send + 'static,
    {
        let cell = Arc::new(Cell(Mutex::new(Some(Box::pin(work)))));
        let handle = Arc::downgrade(&cell);
        (Self::Shared { cell }, handle)
    }

    /// `None` if the work has been seized.
    #[inline]
    pub(super) fn with_pinned<R>(
        self: Pin<&mut Self>,
        visit: impl FnOnce(Pin<&mut T>) -> R,
    ) -> Option<R> {
        match self.project() {
            Projection::Inline { work } => Some(visit(work)),
            Projection::Shared { cell } => cell.lock().as_mut().map(|work| visit(work.as_mut())),
        }
    }

    #[inline]
    pub(super) fn with<R>(&self, visit: impl FnOnce(&T) -> R) -> Option<R> {
        match self {
            Self::Inline { work } => Some(visit(work)),
            Self::Shared { cell } => cell.lock().as_deref().map(visit),
        }
    }
}
