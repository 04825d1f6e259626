//! Keeps a job that waits for its own pool from hanging.
//!
//! Lending the waiting job's slot to the other would break the ceiling, since a job can wait for one
//! thing while it does another. So when no wait can end, one of them fails.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll},
};

use super::{
    shared::PoolSet,
    waits::{Dependency, Size, Victim, WaitKey},
};
use crate::{
    Reason,
    task::current::{self, JobKey},
};

/// Records a job's [`Dependency`] on its own pool, until it is dropped. It is rare, so it is boxed.
pub(super) struct OwnPoolUse {
    set: Arc<PoolSet>,
    key: WaitKey,
}

impl OwnPoolUse {
    /// `None` unless the caller is one of the pool's jobs.
    pub(super) fn begin(
        set: &Arc<PoolSet>,
        dependency: impl FnOnce() -> Dependency,
    ) -> Option<Box<Self>> {
        let (job, dependency) = (current::job().filter(|job| job.set == set.id())?, dependency());
        let mut waits = set.tool.waits.lock();
        let key = waits.insert(job.key, dependency);
        set.tool.has_waits.store(true, SeqCst);
        drop(waits);
        let wait = Box::new(Self { set: set.clone(), key });
        end_any_deadlock(set);
        Some(wait)
    }

    /// Notes that the caller awaits the answer of `job`.
    pub(super) fn for_answer(wait: &mut Option<Box<Self>>, set: &Arc<PoolSet>, job: JobKey) {
        let caller = current::job();
        if wait.as_ref().is_none_or(|wait| Some(set.id_of(wait.key.job)) != caller) {
            *wait = None;
            *wait = Self::begin(set, || Dependency::Answer(job));
        }
    }

    /// Notes that the caller waits for room. It is ready if no room can ever come.
    pub(super) fn poll_for_room(
        wait: &mut Option<Box<Self>>,
        set: &Arc<PoolSet>,
        cx: &Context<'_>,
    ) -> Poll<()> {
        let Some(Self { key, .. }) = wait.as_deref() else {
            *wait = Self::begin(set, || Dependency::Room(Some(cx.waker().clone())));
            return Poll::Pending;
        };
        let mut latest = cx.waker().clone();
        let mut waits = set.tool.waits.lock();
        let Some(Dependency::Room(Some(waker))) = waits.get_mut(*key) else {
            return Poll::Ready(());
        };
        std::mem::swap(waker, &mut latest);
        Poll::Pending
    }
}

impl Drop for OwnPoolUse {
    fn drop(&mut self) {
        let mut waits = self.set.tool.waits.lock();
        let _dependency = waits.remove(self.key);
        self.set.tool.has_waits.store(!waits.is_empty(), SeqCst);
        drop(waits);
    }
}

/// Follows whatever can complete a deadlock: a new wait, a new job, the end of a job, or a lower limit.
#[inline]
pub(super) fn end_any_deadlock(set: &PoolSet) {
    while set.tool.has_waits.load(SeqCst) {
        let size = Size { slots: set.slots.stats().limit, places: set.tool.capacity };
        let mut waits = set.tool.waits.lock();
        let victim = set.registry(|registry| waits.find_victim(registry, size));
        drop(waits);
        match victim {
            Some(Victim::Job(job)) => set.cancel(job, Reason::Full),
            Some(Victim::Submitter(waker)) => waker.wake(),
            None => return,
        }
    }
}
