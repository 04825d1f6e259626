//! Futures that are dropped, or kept and never polled again.

use std::future::pending;

use futures::{FutureExt, StreamExt};
use tokio_test::task;
use tower_bounded::{Overflow, Reason, channel};

use crate::support::*;

#[test]
fn a_cancelled_send_puts_nothing_in_the_channel() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("cancels", 1, Overflow::Wait);
        drop(tx.send("unpolled"));
        assert_eq!(ledger(tx.stats()), (0, 0, 0));
        tx.send("first").await.unwrap();
        let [woken, waiting, mut last] = ["woken", "waiting", "last"].map(|v| parked(tx.send(v)));
        drop(waiting);
        assert_eq!(contents(&rx)[..], ["first"]);
        assert!(woken.is_woken());
        drop(woken);
        answer(&mut last).unwrap();
        assert_eq!(contents(&rx), ["last"]);
        assert_eq!((ledger(tx.stats()), tx.stats().dropped_for(Reason::Cancelled)), ((2, 2, 0), 2));
    });
}

#[test]
fn a_woken_sender_that_is_dropped_passes_its_place_on() {
    let (tx, rx) = channel("passes", 1, Overflow::Wait);
    tx.try_send(0).unwrap();
    let [first, mut second] = [1, 2].map(|value| parked(tx.send(value)));
    rx.try_recv().unwrap();
    assert!(first.is_woken() && !second.is_woken());
    drop(first);
    answer(&mut second).unwrap();
    assert_eq!(contents(&rx), [2]);
}

#[test]
fn a_send_cancelled_in_a_spill_counts_as_cancelled() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("mid-spill", 0, Overflow::spill(|_| pending::<Result<(), &str>>()));
        let send = parked(tx.send(1));
        assert_eq!(ledger(tx.stats()), (0, 0, 1));
        drop(send);
        assert_eq!((ledger(tx.stats()), tx.stats().dropped_for(Reason::Cancelled)), ((0, 1, 0), 1));
        assert!(contents(&rx).is_empty());
    });
}

#[test]
fn a_value_wakes_one_receiver_who_passes_it_on_if_dropped() {
    let test = async || {
        let (tx, rx) = channel("one", 4, Overflow::Wait);
        let mut stream = task::spawn(rx.clone());
        let first = parked(rx.recv());
        assert!(stream.poll_next().is_pending());
        let mut third = parked(rx.recv());
        tx.try_send(1).unwrap();
        assert!(first.is_woken() && !stream.is_woken());
        drop(first);
        assert!(stream.is_woken() && !third.is_woken());
        drop(stream);
        assert_eq!(answer(&mut third), Some(1));
    };
    // In a task: a thread that has no scheduler to look again wakes every receiver at once.
    on_both_runtimes(async || tokio::spawn(test()).await.unwrap());
}

#[test]
fn receivers_that_are_never_polled_again_hold_up_nobody() {
    on_both_runtimes(async || {
        for capacity in [0, 1, 8] {
            let (tx, rx) = channel("idle", capacity, Overflow::Wait);
            let _kept = [(); 3].map(|()| parked(rx.recv()));
            // What `select!` leaves behind when another branch wins.
            let mut stream = rx.clone();
            assert_eq!(stream.next().now_or_never(), None);
            let live = tokio::spawn(rx.clone().take(20).collect::<Vec<_>>());
            tokio::task::yield_now().await;
            tokio::spawn(async move {
                for value in 0..20 {
                    tx.send(value).await.unwrap();
                    until(|| tx.stats().queued == 0).await;
                }
            });
            assert_eq!(live.await.unwrap(), Vec::from_iter(0..20));
        }
    });
}

#[test]
fn senders_that_are_never_polled_again_hold_up_nobody() {
    on_both_runtimes(async || {
        for capacity in [0, 1, 2] {
            let (tx, rx) = channel("stuck", capacity, Overflow::Wait);
            (0..capacity).for_each(|value| drop(tx.try_send(value)));
            let kept = [(); 5].map(|()| parked(tx.send(99)));
            let sender = tx.clone();
            tokio::spawn(async move {
                for value in capacity..20 {
                    sender.send(value).await.unwrap();
                }
            });
            let received = tokio::spawn(rx.clone().take(20).collect::<Vec<_>>());
            assert_eq!(received.await.unwrap(), Vec::from_iter(0..20));
            assert_eq!(tx.stats().uncollected, 5);
            drop(kept);
            assert_eq!((ledger(tx.stats()), tx.stats().uncollected), ((20, 5, 0), 0));
        }
    });
}

#[test]
fn a_sender_that_was_overtaken_keeps_its_turn() {
    let (tx, rx) = channel("overtaken", 1, Overflow::Wait);
    tx.try_send(0).unwrap();
    let mut sends = [1, 2, 3, 4].map(|value| parked(tx.send(value)));
    // Each look at an empty channel calls one more, since those before may never come.
    assert_eq!([(); 3].map(|()| rx.try_recv().ok()), [Some(0), None, None]);
    answer(&mut sends[2]).unwrap();
    assert!(sends[1].poll().is_pending() && sends[0].poll().is_pending());
    for (taken, next) in [(3, 0), (1, 1), (2, 3)] {
        assert_eq!(rx.try_recv(), Ok(taken));
        answer(&mut sends[next]).unwrap();
    }
    assert_eq!(contents(&rx), [4]);
}

#[test]
fn the_latest_waker_is_the_one_woken() {
    let (tx, rx) = channel("moved", 0, Overflow::Wait);
    let (mut send, mut recv) = (tx.send(1), rx.recv());
    let stale = parked(&mut send).is_woken();
    let mut send = parked(send);
    let stale = stale || parked(&mut recv).is_woken();
    let mut recv = parked(recv);
    answer(&mut send).unwrap();
    assert_eq!((stale, answer(&mut recv)), (false, Some(1)));
}
