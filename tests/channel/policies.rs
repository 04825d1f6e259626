//! What each policy does with a value for which there is no room.

use std::{
    error::Error,
    future::ready,
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_test::task;
use tower_bounded::{Overflow, Reason, Rejection, channel, channel::Sent};

use crate::support::*;

#[test]
fn waiting_holds_the_sender_until_there_is_room() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("waits", 1, Overflow::Wait);
        assert_eq!(tx.send(1).await.unwrap(), Sent::Queued);
        let mut second = parked(tx.send(2));
        assert_eq!(ledger(tx.stats()), (0, 0, 2));
        assert_eq!(rx.recv().await, Some(1));
        assert_eq!(tx.stats().uncollected, 1);
        assert_eq!(answer(&mut second).unwrap(), Sent::Queued);
        assert_eq!(contents(&rx), [2]);
        assert_eq!(ledger(rx.stats()), (2, 0, 0));
    });
}

#[test]
fn dropping_the_newest_hands_it_back() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("newest", 1, Overflow::DropNewest);
        tx.send(1).await.unwrap();
        assert_eq!(refused(tx.send(2).await), (Reason::Full, 2));
        let error = tx.send(3).await.unwrap_err();
        assert_eq!(error.to_string(), r#"channel "newest" refused the value: it is full"#);
        assert_eq!(error.rejection().name(), "newest");
        let rejection = Rejection::from(error);
        assert_eq!((rejection.name(), rejection.reason()), ("newest", Reason::Full));
        assert_eq!((contents(&rx), tx.stats().dropped_for(Reason::Full)), (vec![1], 2));
    });
}

#[test]
fn dropping_the_oldest_hands_it_to_the_sender() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("oldest", 2, Overflow::DropOldest);
        tx.send(1).await.unwrap();
        tx.send(2).await.unwrap();
        assert_eq!(tx.send(3).await.unwrap(), Sent::Evicted(1));
        assert_eq!(tx.try_send(4).unwrap(), Sent::Evicted(2));
        assert_eq!((contents(&rx), tx.stats().dropped_for(Reason::Evicted)), (vec![3, 4], 2));
    });
}

#[test]
fn a_spill_is_acknowledged_only_once_the_sink_has_stored_it() {
    on_both_runtimes(async || {
        let (sink, mut stored) = mpsc::channel(1);
        let spill = Overflow::spill(move |&value: &u32| {
            let sink = sink.clone();
            async move { sink.send(value).await }
        });
        let (tx, rx) = channel("spills", 1, spill);
        assert_eq!(tx.send(1).await.unwrap(), Sent::Queued);
        assert_eq!(tx.send(2).await.unwrap(), Sent::Spilled);
        let mut slow = parked(tx.send(3));
        assert_eq!(ledger(tx.stats()), (0, 1, 2));

        // Neither the channel nor its closing waits for the sink.
        assert_eq!(contents(&rx), [1]);
        assert_eq!(tx.send(4).await.unwrap(), Sent::Queued);
        rx.close();
        assert_eq!(stored.recv().await, Some(2));
        assert_eq!(answer(&mut slow).unwrap(), Sent::Spilled);
        assert_eq!((stored.recv().await, contents(&rx)), (Some(3), vec![4]));
        assert_eq!((ledger(tx.stats()), tx.stats().dropped_for(Reason::Spilled)), ((2, 2, 0), 2));
    });
}

#[test]
fn a_failed_spill_hands_back_the_value_and_the_error() {
    on_both_runtimes(async || {
        let (tx, _rx) = channel("fails", 0, Overflow::spill(|_| ready(Err("disk full"))));
        let error = tx.send(7).await.unwrap_err();
        assert_eq!(error.source().unwrap().to_string(), "disk full");
        assert_eq!(refused(Err(error)), (Reason::SpillFailed, 7));
        assert_eq!(ledger(tx.stats()), (0, 1, 0));
        assert_eq!(tx.stats().dropped_for(Reason::SpillFailed), 1);
    });
}

#[test]
fn a_sink_that_panics_counts_as_a_cancelled_spill() {
    let spill = Overflow::spill(|&late: &bool| {
        assert!(late, "before its future");
        async move { if late { panic!("in its future") } else { Ok::<_, &str>(()) } }
    });
    let (tx, _rx) = channel("panics", 0, spill);
    for late in [false, true] {
        assert!(catch_unwind(AssertUnwindSafe(|| task::spawn(tx.send(late)).poll())).is_err());
    }
    assert_eq!((ledger(tx.stats()), tx.stats().dropped_for(Reason::Cancelled)), ((0, 2, 0), 2));
}

#[test]
fn try_send_neither_waits_nor_spills() {
    let [wait, newest, _, spill] = every_policy();
    for policy in [wait, newest, spill] {
        let (tx, rx) = channel("tries", 1, policy);
        assert_eq!(tx.try_send(1).unwrap(), Sent::Queued);
        assert_eq!(refused(tx.try_send(2)), (Reason::Full, 2));
        assert_eq!((contents(&rx), ledger(tx.stats())), (vec![1], (1, 1, 0)));
    }
}

#[test]
fn a_capacity_of_zero_has_a_place_for_each_waiting_receiver() {
    for policy in every_policy() {
        let (tx, rx) = channel("zero", 0, policy);
        assert_eq!(refused(tx.try_send(1)), (Reason::Full, 1));
        let mut receivers = [parked(rx.recv()), parked(rx.recv())];
        assert_eq!([2, 3].map(|value| tx.try_send(value).unwrap()), [Sent::Queued; 2]);
        assert_eq!(receivers.each_mut().map(answer), [Some(2), Some(3)]);
        assert_eq!(refused(tx.try_send(4)), (Reason::Full, 4));
    }
}

#[test]
fn at_a_capacity_of_zero_a_sender_waits_for_a_receiver() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("meet", 0, Overflow::Wait);
        let mut send = parked(tx.send(1));
        assert!(rx.try_recv().is_err() && !send.is_woken());
        let mut recv = parked(rx.recv());
        assert_eq!(answer(&mut send).unwrap(), Sent::Queued);
        assert_eq!(answer(&mut recv), Some(1));
    });
}

#[test]
fn the_largest_capacity_takes_everything_and_streams_it_in_order() {
    on_both_runtimes(async || {
        for policy in every_policy() {
            let (tx, rx) = channel("largest", usize::MAX, policy);
            for value in 0..1000 {
                assert_eq!(tx.send(value).await.unwrap(), Sent::Queued);
            }
            drop(tx);
            assert_eq!(rx.collect::<Vec<_>>().await, Vec::from_iter(0..1000));
        }
    });
}
