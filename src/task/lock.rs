//! The task tools' lock, which is taken a few times for every value or job, and held for a few instructions.
//!
//! A lock that can put its waiters to sleep pays an atomic exchange to unlock, and its waiters pull
//! the cache line from the holder at every turn. This one unlocks with a store, and its waiters
//! back off, so that a busy thread moves a run of values while the line is its own.

use std::{hint, thread, time::Duration};

use spin::mutex::SpinMutex;
pub(super) use spin::mutex::SpinMutexGuard as MutexGuard;

pub(super) struct Mutex<T>(SpinMutex<T>);

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let mut tries = 0_u32;
        loop {
            match tries {
                0..4 => (0..32 << tries).for_each(|_| hint::spin_loop()),
                // The holder has lost its core, and may need this one.
                4..12 => thread::yield_now(),
                // A yield does not give way to a lower priority, and a sleep does.
                _ => thread::sleep(Duration::from_micros(50)),
            }
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
            tries = tries.saturating_add(1);
        }
    }
}
