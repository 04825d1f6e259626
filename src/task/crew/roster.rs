//! Which workers there are, and what each is doing.
//!
//! Waking a task costs a fraction of spawning one, so a worker with nothing to do stays for a
//! moment. The one that has been idle longest is the sweeper: it yields to the scheduler, sends home
//! those whom nobody called meanwhile, and goes last. That takes no timer, and leaves no task behind.

use std::task::Waker;

use slab::Slab;

/// How often the sweeper yields between two sweeps.
const YIELDS_A_SWEEP: u8 = 2;

#[derive(Default)]
pub(super) struct Roster {
    seats: Slab<Seat>,
    /// A stack, whose bottom is the sweeper.
    idle: Vec<usize>,
    /// How many at the bottom of `idle` have been there since the last sweep.
    uncalled: usize,
    yields: u8,
    /// Workers that will look for a job without being called.
    looking: usize,
}

struct Seat {
    duty: Duty,
    /// `None` until its first poll.
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Looking,
    Busy,
    Idle,
    Dismissed,
}

/// How to get one more worker looking, once the lock is released.
pub(super) enum Call {
    Wake(Waker),
    Hire(usize),
}

/// What an idle worker should do.
pub(super) enum Rest {
    Park,
    /// Wake these, and yield.
    Sweep(Vec<Waker>),
}

impl Roster {
    #[inline]
    pub(super) fn call_up_to(&mut self, wanted: usize) -> Option<Call> {
        if self.looking >= wanted {
            return None;
        }
        self.looking += 1;
        let Some(seat) = self.idle.pop() else {
            return Some(Call::Hire(self.seats.insert(Seat { duty: Duty::Looking, waker: None })));
        };
        self.uncalled = self.uncalled.min(self.idle.len());
        self.seats[seat].duty = Duty::Looking;
        self.seats[seat].waker.clone().map(Call::Wake)
    }

    /// The worker's duty. A task's waker never changes, so only the first is kept.
    #[inline]
    pub(super) fn report(&mut self, seat: usize, waker: &Waker) -> Duty {
        let seat = &mut self.seats[seat];
        seat.waker.get_or_insert_with(|| waker.clone());
        seat.duty
    }

    #[inline]
    pub(super) fn set(&mut self, seat: usize, duty: Duty) {
        let before = std::mem::replace(&mut self.seats[seat].duty, duty);
        self.looking += usize::from(duty == Duty::Looking);
        self.looking -= usize::from(before == Duty::Looking);
        if duty == Duty::Idle {
            if self.idle.is_empty() {
                (self.uncalled, self.yields) = (1, 0);
            }
            self.idle.push(seat);
        }
    }

    #[inline]
    pub(super) fn rest(&mut self, seat: usize) -> Rest {
        if self.idle.first() != Some(&seat) {
            return Rest::Park;
        }
        self.yields += 1;
        if self.yields <= YIELDS_A_SWEEP {
            return Rest::Sweep(Vec::new());
        }
        let stale = if self.idle.len() == 1 { 0..1 } else { 1..self.uncalled };
        let dismissed = self.dismiss(stale);
        (self.uncalled, self.yields) = (self.idle.len(), 1);
        Rest::Sweep(dismissed)
    }

    pub(super) fn dismiss_idle(&mut self) -> Vec<Waker> {
        self.uncalled = 0;
        self.dismiss(0..self.idle.len())
    }

    fn dismiss(&mut self, range: std::ops::Range<usize>) -> Vec<Waker> {
        let dismiss = |seat: usize| {
            self.seats[seat].duty = Duty::Dismissed;
            self.seats[seat].waker.clone()
        };
        self.idle.drain(range).filter_map(dismiss).collect()
    }

    /// For a worker that is about to leave, and must not be counted on meanwhile.
    #[inline]
    pub(super) fn resign(&mut self, seat: usize) {
        if self.seats[seat].duty == Duty::Looking {
            self.set(seat, Duty::Dismissed);
        }
    }

    /// Everyone's. A worker that has none yet is about to be polled anyway.
    pub(super) fn wakers(&self) -> Vec<Waker> {
        self.seats.iter().filter_map(|(_, seat)| seat.waker.clone()).collect()
    }

    /// Frees a seat. True if so few are left that the memory of a burst was given back.
    pub(super) fn leave(&mut self, seat: usize) -> bool {
        if self.seats[seat].duty == Duty::Idle {
            // Only a stop takes an idle worker, and that has woken the others too.
            self.dismiss_idle();
        }
        self.set(seat, Duty::Dismissed);
        self.seats.remove(seat);
        // Shrinking walks the seats, so it is tried only as their number halves.
        let left = self.seats.len();
        let shrinks = self.seats.capacity() > 64 + 4 * left && left & left.wrapping_sub(1) == 0;
        if shrinks {
            self.seats.shrink_to_fit();
            self.idle.shrink_to_fit();
        }
        shrinks
    }
}
