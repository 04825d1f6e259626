//! Keeps wakers from running while this thread holds a service's lock.
//!
//! The engine wakes after releasing its own lock, but it can be reached from inside a service's
//! `poll_ready`. A waker may drop or poll another call of that service, which would deadlock.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    task::Waker,
};

thread_local! {
    static HOLDS: Cell<usize> = const { Cell::new(0) };
    static PUT_OFF: RefCell<VecDeque<Errand>> = const { RefCell::new(VecDeque::new()) };
}

enum Errand {
    Wake(Waker),
    Drop(Waker),
}

impl Errand {
    #[inline]
    fn run(self) {
        match self {
            Self::Wake(waker) => waker.wake(),
            Self::Drop(waker) => drop(waker),
        }
    }

    #[inline]
    fn run_when_safe(self) {
        let mut errand = Some(self);
        if HOLDS.get() > 0 {
            let _exiting = PUT_OFF.try_with(|list| list.borrow_mut().extend(errand.take()));
        }
        errand.into_iter().for_each(Self::run);
    }
}

/// Whether anything is put off.
#[inline]
pub(crate) fn has_errands() -> bool {
    HOLDS.get() > 0 && PUT_OFF.try_with(|list| !list.borrow().is_empty()).unwrap_or(false)
}

#[inline]
pub(crate) fn wake(waker: Option<Waker>) {
    waker.map(Errand::Wake).into_iter().for_each(Errand::run_when_safe);
}

/// Dropping a waker can drop its task.
#[inline]
pub(crate) fn discard(waker: Option<Waker>) {
    waker.map(Errand::Drop).into_iter().for_each(Errand::run_when_safe);
}

/// Puts off every [`wake`] and [`discard`] on this thread until the last hold is dropped.
#[derive(Debug)]
pub(crate) struct Hold(());

impl Hold {
    #[inline]
    pub(crate) fn new() -> Self {
        HOLDS.set(HOLDS.get() + 1);
        Self(())
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        struct Release;

        impl Drop for Release {
            #[inline]
            fn drop(&mut self) {
                HOLDS.set(HOLDS.get() - 1);
            }
        }

        // It lasts through the errands, or one that took a hold would run the rest recursively.
        let _release = Release;
        let next = || PUT_OFF.try_with(|list| list.borrow_mut().pop_front()).ok().flatten();
        if HOLDS.get() == 1 {
            std::iter::from_fn(next).for_each(Errand::run);
        }
    }
}
