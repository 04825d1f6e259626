//! A waker for each slot of a batch, so that a wake-up polls one future and not all of them.

use std::{
    cell::RefCell,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::AcqRel},
    },
    task::{Wake, Waker},
};

/// Making the wakers would cost a small batch more than running it, so each thread keeps a few
/// small sets. A stale clone from an earlier batch causes a spurious poll at worst.
const SPARE_SETS: usize = 4;
const SPARE_SLOTS: usize = 64;

thread_local! {
    static SPARES: RefCell<Vec<Wakers>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, Default)]
pub(super) struct Wakers {
    inbox: Arc<Inbox>,
    slots: Vec<(Arc<SlotWaker>, Waker)>,
    /// The woken slots of this round. It trades places with the inbox's list.
    round: Vec<usize>,
}

#[derive(Debug, Default)]
struct Inbox(Mutex<Mail>);

#[derive(Debug, Default)]
struct Mail {
    woken: Vec<usize>,
    owner: Option<Waker>,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, Mail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
struct SlotWaker {
    inbox: Arc<Inbox>,
    slot: usize,
    posted: AtomicBool,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.posted.swap(true, AcqRel) {
            return;
        }
        let mut mail = self.inbox.lock();
        mail.woken.push(self.slot);
        let owner = mail.owner.take();
        drop(mail);
        if let Some(owner) = owner {
            owner.wake();
        }
    }
}

impl Wakers {
    pub(super) fn take() -> Self {
        SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    pub(super) fn recycle(self) {
        let _owner = { self.inbox.lock().owner.take() };
        if self.slots.len() <= SPARE_SLOTS {
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < SPARE_SETS {
                    spares.push(self);
                }
            });
        }
    }

    /// Slots are used in order, so `slot` is at most one past the last.
    #[inline]
    pub(super) fn for_slot(&mut self, slot: usize) -> &Waker {
        if slot == self.slots.len() {
            let waker = Arc::new(SlotWaker {
                inbox: self.inbox.clone(),
                slot,
                posted: AtomicBool::new(false),
            });
            self.slots.push((waker.clone(), waker.into()));
        }
        &self.slots[slot].1
    }

    /// Collects the slots woken since the last round. If there are none, `owner` is woken with the
    /// next.
    pub(super) fn begin_round(&mut self, owner: &Waker) -> usize {
        self.round.clear();
        let mut mail = self.inbox.lock();
        std::mem::swap(&mut mail.woken, &mut self.round);
        if self.round.is_empty() && !mail.owner.as_ref().is_some_and(|known| known.will_wake(owner))
        {
            let stale = mail.owner.replace(owner.clone());
            drop(mail);
            drop(stale);
        }
        // Every flag is cleared now, so that a round which ends early leaves none set for ever.
        for &slot in &self.round {
            self.slots[slot].0.posted.swap(false, AcqRel);
        }
        self.round.len()
    }

    #[inline]
    pub(super) fn woken(&self, nth: usize) -> usize {
        self.round[nth]
    }
}
