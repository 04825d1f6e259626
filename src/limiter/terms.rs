//! What a call asks of a limiter besides its claim, and what it is given.

use std::time::Duration;

use tokio::time::Instant;

use super::{adaptive::CallId, dry_run::CallNumber};
use crate::{
    core::{
        claim::{Claim, Key},
        outcome::Ending,
        queue::{Counting, Entry, Holding, LineId},
    },
    observe::Site,
};

/// What a layer knows of a call, and the user does not say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms<'a> {
    pub(crate) intent: Intent,
    /// In addition to the queue's own.
    pub(crate) max_wait: Option<Duration>,
    /// Its route, unless its claim names one.
    pub(crate) route: Option<&'a str>,
    /// How long its handler is expected to compute, if that is worth counting.
    pub(crate) cpu_micros: u32,
    /// A queue above has passed it on, and does not know whether its key has room.
    pub(crate) has_left_a_queue: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Intent {
    /// A slot, after waiting if the policy allows.
    #[default]
    Slot,
    /// A slot now, or a refusal.
    SlotNow,
    /// A slot, for a caller who has waited for room already. A drain still gives it its turn.
    SlotAfterRoom,
    /// To be told when there is room. Nothing is held for it.
    Room(Counting),
    /// Whether there is room now.
    RoomNow,
}

impl Intent {
    pub(super) fn counting(self) -> Counting {
        match self {
            Self::Slot | Self::SlotNow | Self::SlotAfterRoom => Counting::Arrival,
            Self::Room(counting) => counting,
            Self::RoomNow => Counting::Nothing,
        }
    }
}

/// What a limiter knows of each waiter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotData {
    /// The line in which it waits for a slot, once it does not wait for the CPU.
    pub(super) route: LineId,
    pub(super) cpu_micros: u32,
    /// Set when an adaptive limit admits it.
    pub(super) call: Option<CallId>,
    /// It was told during a drain that there is room, so the drain waits for its call.
    pub(super) is_expected: bool,
}

impl SlotData {
    pub(super) fn new(route: LineId, cpu_micros: u32) -> Self {
        Self { route, cpu_micros, call: None, is_expected: false }
    }
}

/// What a permit must give back, if that is more than one slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(super) holding: Holding,
    /// Set if an adaptive limit counts it.
    pub(super) call: Option<CallId>,
    /// How that call has ended, if the permit is dropped before anyone says.
    pub(super) ending_if_dropped: Ending,
    /// Set if it was admitted by a dry run.
    pub(super) in_dry_run: Option<CallNumber>,
}

/// One call, in as much detail as taking its slots needs.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) line: LineId,
    pub(super) key: Option<Key>,
    pub(super) cost: usize,
    pub(super) cpu_micros: u32,
    pub(super) counting: Counting,
    pub(super) arrived: Instant,
}

impl Candidate {
    #[inline]
    pub(super) fn of(entry: &Entry<SlotData>) -> Self {
        let Entry { claim: Claim { key, cost, .. }, line, counting, since, .. } = *entry;
        Self { line, key, cost, cpu_micros: entry.data.cpu_micros, counting, arrived: since }
    }
}

#[derive(Debug)]
pub(crate) enum Grant {
    Slots(Option<Share>, Option<Site>),
    Room { is_expected: bool },
}

impl Grant {
    #[inline]
    pub(super) fn of(entry: &Entry<SlotData>) -> Self {
        let Entry { ref claim, data: SlotData { call, is_expected, .. }, line, since, .. } = *entry;
        if entry.counting != Counting::Arrival {
            return Self::Room { is_expected };
        }
        let share = (!claim.is_one_slot() || call.is_some()).then(|| Share {
            holding: Holding::of(claim, line, since),
            call,
            ending_if_dropped: Ending::Ignored,
            in_dry_run: None,
        });
        Self::Slots(share, claim.site)
    }
}
