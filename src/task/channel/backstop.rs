//! A second look, for when someone who was woken does not come.
//!
//! A value wakes one receiver and a free place wakes one sender. Either may be a future that is
//! kept and never polled again, and nothing tells us so: `select!` leaves a `Stream` like that each
//! time that another branch wins. Waking everyone would be safe, and would cost a poll of every
//! idle worker for each value. So everyone is woken only if the call is still unanswered once the
//! scheduler has given other tasks their turn. That needs no timer and no task.

use std::{
    cell::Cell,
    pin::pin,
    sync::{Arc, Weak},
    task::{Context, Wake, Waker},
};

use super::shared::Shared;

thread_local! {
    /// tokio panics if a waker that it had put off puts off another.
    static IS_LOOKING: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Backstop(Waker);

impl Backstop {
    pub(super) fn new<T: Send + 'static>(shared: Weak<Shared<T>>) -> Self {
        Self(Arc::new(Look(shared)).into())
    }

    /// Has the scheduler look again soon. Outside a tokio runtime it looks at once.
    pub(super) fn arm(&self) {
        if IS_LOOKING.get() {
            self.0.wake_by_ref();
        } else {
            let _pending = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&self.0));
        }
    }
}

struct Look<T>(Weak<Shared<T>>);

impl<T> Wake for Look<T> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                IS_LOOKING.set(self.0);
            }
        }
        if let Some(shared) = self.0.upgrade() {
            let _restore = Restore(IS_LOOKING.replace(true));
            shared.look_again();
        }
    }
}
