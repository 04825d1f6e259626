//! How what lies beneath a layer finds the request's slot.

use std::sync::{Arc, Weak};

use http::Extensions;

use super::slot::{BorrowedSlot, RequestSlot};
use crate::{core::claim::Claim, limiter::SlotQueue};

/// The request extension. It is weak, so a request that is kept around keeps no slot by accident.
#[derive(Clone)]
pub(super) struct SlotExtension {
    slot: Weak<RequestSlot>,
    passage: Passage,
    /// How many layers beneath have borrowed the slot for this request.
    borrows: u8,
    /// That of the next layer above.
    outer: Option<Box<Self>>,
}

/// How a request passed a layer, as far as a waiting ceiling beneath must know.
#[derive(Clone, Debug)]
pub enum Passage {
    Admitted,
    /// A queue passed it on without making it wait.
    Unqueued(Box<Claim>),
    /// A queue let it by on an allowance, which is of no use unless the ceiling does too.
    Allowed,
}

impl SlotExtension {
    #[inline]
    pub(super) fn attach(extensions: &mut Extensions, slot: &Arc<RequestSlot>, passage: Passage) {
        let new = Self { slot: Arc::downgrade(slot), passage, borrows: 0, outer: None };
        if let Some(outer) = extensions.insert(new)
            && let Some(new) = extensions.get_mut::<Self>()
        {
            slot.above.get_or_init(|| outer.slot.clone());
            new.outer = Some(Box::new(outer));
        }
    }

    /// The slot of `slots` that a layer above has given the request, if one has.
    pub(super) fn borrow(extensions: &mut Extensions, slots: &SlotQueue) -> Option<BorrowedSlot> {
        let mut next = extensions.get_mut::<Self>();
        while let Some(it) = next {
            if let Some(borrowed) = it.slot.upgrade().and_then(|slot| slot.lend(slots, it.borrows))
            {
                it.borrows += 1;
                return Some(borrowed);
            }
            next = it.outer.as_deref_mut();
        }
        None
    }

    pub(super) fn was_allowed(&self) -> bool {
        self.outwards().any(|it| matches!(it.passage, Passage::Allowed))
    }

    /// The nearest queue that the request has passed and not waited in, and its claim there.
    pub(super) fn unqueued(extensions: &Extensions) -> Option<(Arc<RequestSlot>, Claim)> {
        extensions.get::<Self>()?.outwards().find_map(|it| {
            let Passage::Unqueued(claim) = &it.passage else { return None };
            Some((it.slot.upgrade().filter(|slot| slot.can_withdraw())?, **claim))
        })
    }

    /// The request's slot in each layer that it has passed.
    pub(super) fn slots(extensions: &Extensions) -> impl Iterator<Item = Arc<RequestSlot>> {
        let all = extensions.get::<Self>().into_iter().flat_map(Self::outwards);
        all.filter_map(|it| it.slot.upgrade())
    }

    fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |it| it.outer.as_deref())
    }
}
