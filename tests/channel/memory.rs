//! Memory follows what is in use.

use std::{
    pin::Pin,
    task::{Context, Waker},
};

use allocation_counter::measure;
use tower_bounded::{Overflow, channel};

use crate::support::every_policy;

fn is_ready(future: &mut (impl Future + Unpin)) -> bool {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn a_large_capacity_is_not_allocated() {
    let made = measure(|| drop(channel::<[u8; 64]>("vast", 1 << 40, Overflow::Wait)));
    assert!(made.bytes_total < 64 * 1024, "{made:?}");
}

#[test]
fn steady_traffic_allocates_nothing() {
    for policy in every_policy() {
        let (tx, rx) = channel("steady", 4, policy);
        let pass = || {
            let mut recv = rx.recv();
            assert!(!is_ready(&mut recv) && is_ready(&mut tx.send(1)) && is_ready(&mut recv));
        };
        pass();
        // Metrics may register their handles afresh a few times a second.
        let runs = (0..10).map(|_| measure(|| (0..100).for_each(|_| pass())).count_total);
        assert_eq!(runs.min(), Some(0));
    }
}

#[test]
fn a_burst_of_values_is_given_back_even_if_the_channel_never_empties() {
    let (tx, rx) = channel("burst", usize::MAX, Overflow::Wait);
    let burst = measure(|| {
        (0..200_000_u64).for_each(|value| drop(tx.try_send(value)));
        (0..199_990).for_each(|value| assert_eq!(rx.try_recv(), Ok(value)));
    });
    assert!(burst.bytes_max > 1_600_000 && burst.bytes_current <= 32 * 1024, "{burst:?}");
}

#[test]
fn a_crowd_of_waiters_is_given_back() {
    let (tx, rx) = channel("crowds", 0, Overflow::Wait);
    let crowds = measure(|| {
        let mut sends: Vec<_> = (0..10_000).map(|value| tx.send(value)).collect();
        assert!(!sends.iter_mut().any(is_ready));
        drop(sends);
        let mut receives: Vec<_> = (0..10_000).map(|_| rx.recv()).collect();
        assert!(!receives.iter_mut().any(is_ready));
    });
    assert!(crowds.bytes_current < 1024, "{crowds:?}");
}
