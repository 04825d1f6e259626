//! A limiter under a lease that a test lends by hand.

use std::task::{Poll, Waker};

use tokio::time::Instant;
use tokio_test::task::{Spawn, spawn};

use super::{
    Acquire, Limiter, SlotQueue,
    lease::{Lease, LeaseTerms, Load},
};
use crate::{
    core::{claim::Claim, queue::WhenFull},
    error::{Identity, Kind, Reason},
};

/// With no slots, its lender is gone.
#[derive(Debug)]
struct Lent(usize);

impl Lease for Lent {
    fn terms(&mut self, _: Instant, _: usize) -> LeaseTerms {
        LeaseTerms { slots: self.0, places: usize::MAX, lasting_places: usize::MAX }
    }

    fn highest_cost(&self) -> usize {
        8
    }

    fn rules_out(&self, _: usize) -> bool {
        self.0 == 0
    }

    fn propose(&mut self, _: usize) {}

    fn set_capacity(&mut self, _: usize) {}

    fn note_demand(&mut self, _: usize) {}

    fn note_miss(&mut self, _: Instant, _: usize, _: usize) {}

    fn note_load(&mut self, _: Instant, _: Load) -> Option<Waker> {
        None
    }
}

fn refusal(waiter: &mut Spawn<Acquire>) -> Poll<Option<Reason>> {
    waiter.poll().map(|answer| answer.err().map(|refusal| refusal.reason()))
}

#[test]
fn those_who_wait_for_their_key_are_refused_with_the_rest_when_the_lease_ends() {
    let tool = Identity::new(Kind::Limiter, "leased");
    let limiter = Limiter { slots: SlotQueue::leased(tool, Lent(1), WhenFull::Wait) };
    let (_held, claim) = (limiter.try_acquire().unwrap(), Claim::new().key("tenant").per_key(1));
    let mut waiters = [(); 3].map(|()| spawn(limiter.acquire_with(claim)));
    assert_eq!(waiters.each_mut().map(refusal), [Poll::Pending; 3]);

    limiter.slots.change_lease(|lent: &mut Lent, _| lent.0 = 0);
    assert_eq!(waiters.each_mut().map(refusal), [Poll::Ready(Some(Reason::NoLease)); 3]);
}
