//! What one of our layers means when it polls the service beneath it.
//!
//! `poll_ready` has no way to say "never mind", and other crates' layers may stand in between, so
//! the message travels beside the call, for as long as the call lasts.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drive {
    /// A queue holds the requests, so a waiting ceiling should push back and not hold them itself.
    PushBack,
    /// Those who asked for readiness have left. A slot reserved for them would idle.
    Withdraw,
    /// This request has a slot from an allowance of its own.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Bypass,
}

thread_local! {
    static CURRENT: Cell<Option<Drive>> = const { Cell::new(None) };
}

impl Drive {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    #[inline]
    pub(crate) fn is_bypassing() -> bool {
        Self::current() == Some(Self::Bypass)
    }

    #[inline]
    pub(crate) fn maybe<R>(drive: Option<Self>, call: impl FnOnce() -> R) -> R {
        match drive {
            Some(drive) => drive.during(call),
            None => call(),
        }
    }

    #[inline]
    pub(crate) fn during<R>(self, call: impl FnOnce() -> R) -> R {
        struct Restore(Option<Drive>);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }

        let _restore = Restore(CURRENT.replace(Some(self)));
        call()
    }
}
