//! The count of slots, which is all that an uncontended request touches.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sync::{AtomicU64, AtomicUsize};

/// In `returned`: the gate is shut, so takers and releasers must come through the engine's lock.
const SHUT: u64 = 1;
/// In `returned`: a gauge counts these permits, so releasers must bring it up to date.
const SHOWN: u64 = 2;
const ONE_RETURN: u64 = 4;

/// Two counters that only rise, whose difference is the number of permits out. Counting the
/// admitted therefore costs nothing extra, and no limit is too large to pack into a word.
#[derive(Debug)]
pub(crate) struct Slots {
    taken: AtomicU64,
    returned: AtomicU64,
    /// How many permits may be out: the limit, less what costly permits hold beyond one slot.
    room: AtomicUsize,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Take {
    Taken,
    Full,
    Shut,
}

/// Who must hear that a permit was returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Tell {
    Nobody,
    Gauge,
    /// The gate is shut, and the caller must now visit the lock.
    Engine,
}

impl Slots {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            taken: AtomicU64::new(0),
            returned: AtomicU64::new(0),
            room: AtomicUsize::new(limit),
        }
    }

    /// Takes one slot without the lock, unless the gate is shut.
    #[inline]
    pub(crate) fn take(&self) -> Take {
        self.take_unless(SHUT, 1)
    }

    /// Takes a permit worth `cost` slots, for the lock's holder, who has shut the gate.
    #[inline]
    pub(crate) fn take_locked(&self, cost: usize) -> bool {
        self.take_unless(0, cost) == Take::Taken
    }

    #[inline]
    fn take_unless(&self, barred: u64, cost: usize) -> Take {
        let mut taken = self.taken.load(Acquire);
        loop {
            let returned = self.returned.load(Acquire);
            if returned & barred != 0 {
                return Take::Shut;
            }
            let latest = if self.fits(taken, returned, cost) {
                match self.taken.compare_exchange(taken, taken + 1, AcqRel, Acquire) {
                    Ok(_) => return Take::Taken,
                    Err(latest) => latest,
                }
            } else {
                self.taken.load(Acquire)
            };
            // The three loads agree with each other only if nobody took a slot between them.
            if latest == taken {
                return Take::Full;
            }
            taken = latest;
        }
    }

    #[inline]
    fn fits(&self, taken: u64, returned: u64, cost: usize) -> bool {
        let out = taken.saturating_sub(returned / ONE_RETURN);
        (self.room.load(Acquire) as u64).saturating_sub(out) >= cost as u64
    }

    #[inline]
    pub(crate) fn has_room_for(&self, cost: usize) -> bool {
        self.fits(self.taken.load(Acquire), self.returned.load(Acquire), cost)
    }

    #[inline]
    pub(crate) fn has_a_free_slot(&self) -> bool {
        let (taken, returned) = (self.taken.load(Acquire), self.returned.load(Acquire));
        returned & SHUT == 0 && self.fits(taken, returned, 1)
    }

    #[inline]
    pub(crate) fn give_back(&self) -> Tell {
        match self.returned.fetch_add(ONE_RETURN, AcqRel) & (SHUT | SHOWN) {
            0 => Tell::Nobody,
            SHOWN => Tell::Gauge,
            _ => Tell::Engine,
        }
    }

    /// Comes before a gauge first reads the count. As with [`Self::shut`], no return slips between.
    #[cfg(any(feature = "metrics-024", feature = "metrics-025"))]
    pub(crate) fn show(&self) {
        self.returned.fetch_or(SHOWN, AcqRel);
    }

    /// The flag shares a word with the returns, so each return is either counted by the next
    /// look at the slots or sees the flag. None slips between the two.
    pub(crate) fn shut(&self) {
        self.returned.fetch_or(SHUT, AcqRel);
    }

    /// For a new owner, whose gauge has yet to read the count.
    pub(crate) fn start_afresh(&self, limit: usize) {
        self.set_room(limit);
        self.returned.fetch_and(!(SHUT | SHOWN), AcqRel);
    }

    pub(crate) fn open(&self) {
        self.returned.fetch_and(!SHUT, AcqRel);
    }

    /// Takes and returns a phantom permit. Whoever read the gate before it shut, and has yet to
    /// take its slot, now fails to and looks again.
    pub(crate) fn turn_back_takers(&self) {
        // The return comes first, so that the count never seems to pass the limit.
        self.returned.fetch_add(ONE_RETURN, AcqRel);
        self.taken.fetch_add(1, AcqRel);
    }

    pub(crate) fn set_room(&self, room: usize) {
        self.room.store(room, Release);
    }

    /// A number for picking a sample of calls. The golden ratio spreads the picks evenly, in step
    /// with no pattern of requests.
    #[inline]
    pub(crate) fn lot(&self) -> u8 {
        (self.taken.load(Acquire).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
    }

    /// Permits ever taken, and permits out now.
    #[inline]
    pub(crate) fn counts(&self) -> (u64, usize) {
        // In this order a race can only understate, so the count never seems to pass the limit.
        let taken = self.taken.load(Acquire);
        let returned = self.returned.load(Acquire) / ONE_RETURN;
        (taken, taken.saturating_sub(returned) as usize)
    }
}
