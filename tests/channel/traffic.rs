//! Many senders and receivers, fairness, and the cooperative budget.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
};

use futures::{FutureExt, StreamExt};
use tokio::task::{JoinSet, coop, yield_now};
use tower_bounded::{Overflow, Reason, channel, channel::Sent};

use crate::support::*;

const SENDERS: u32 = 6;
const EACH: u32 = 500;

/// Sends every value once, and finds each in exactly one place. Some sends and receives are
/// cancelled after one poll.
async fn every_value_ends_somewhere(capacity: usize, policy: Overflow<u32>) {
    let (tx, rx) = channel("traffic", capacity, policy);
    let (mut senders, mut receivers) = (JoinSet::new(), JoinSet::new());
    for sender in 0..SENDERS {
        let tx = tx.clone();
        senders.spawn(async move {
            let mut left_out = Vec::new();
            for value in sender * EACH..(sender + 1) * EACH {
                let outcome = if value % 7 == 0 {
                    coop::unconstrained(tx.send(value)).now_or_never()
                } else {
                    Some(tx.send(value).await)
                };
                left_out.extend(match outcome {
                    Some(Ok(Sent::Queued)) => None,
                    Some(Ok(Sent::Evicted(oldest))) => Some(oldest),
                    Some(Err(error)) => Some(error.into_inner()),
                    _ => Some(value),
                });
            }
            left_out
        });
    }
    for _ in 0..2 {
        receivers.spawn(rx.clone().collect::<Vec<_>>());
        let rx = rx.clone();
        receivers.spawn(async move {
            let mut received = Vec::new();
            while let Some(value) = rx.recv().await {
                received.push(value);
                received.extend(rx.recv().now_or_never().flatten());
            }
            received
        });
    }
    drop(tx);
    let (left_out, received) = (senders.join_all().await.concat(), receivers.join_all().await);
    for (values, sender) in received.iter().flat_map(|r| (0..SENDERS).map(move |s| (r, s))) {
        assert!(values.iter().filter(|&value| value / EACH == sender).is_sorted());
    }
    let mut all = received.concat();
    assert_eq!(ledger(rx.stats()), (all.len() as u64, left_out.len() as u64, 0));
    all.extend(left_out);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..SENDERS * EACH));
}

#[test]
fn no_value_is_lost_repeated_or_reordered() {
    on_both_runtimes(async || {
        for capacity in [0, 1, 3, 64, usize::MAX] {
            for policy in every_policy() {
                every_value_ends_somewhere(capacity, policy).await;
            }
        }
    });
}

#[test]
fn a_newcomer_cannot_take_a_place_that_a_parked_sender_is_owed() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("fair", 1, Overflow::Wait);
        tx.send(0).await.unwrap();
        let mut sends = Vec::from([1, 2].map(|value| parked(tx.send(value))));
        assert_eq!(rx.recv().await, Some(0));
        assert_eq!(refused(tx.try_send(9)), (Reason::Full, 9));
        sends.push(parked(tx.send(3)));
        assert!(sends[1].poll().is_pending());
        for (send, value) in sends.iter_mut().zip(1..) {
            answer(send).unwrap();
            assert_eq!(rx.recv().await, Some(value));
        }
    });
}

#[tokio::test]
async fn busy_senders_get_equal_shares() {
    let (tx, rx) = channel("shares", 1, Overflow::Wait);
    let mut senders = JoinSet::new();
    for (sender, tx) in vec![tx; 8].into_iter().enumerate() {
        senders.spawn(async move { while tx.send(sender).await.is_ok() {} });
    }
    let received = tokio::spawn(rx.take(8000).collect::<Vec<_>>()).await.unwrap();
    for sender in 0..8 {
        let share = received.iter().filter(|&&from| from == sender).count();
        assert!((990..=1010).contains(&share), "sender {sender} had {share} of 8000");
    }
}

#[tokio::test]
async fn a_value_does_not_wake_every_idle_receiver() {
    let (tx, rx) = channel("crowd", 8, Overflow::Wait);
    let (polls, mut receivers) = (Arc::new(Mutex::new(0)), JoinSet::new());
    for mut rx in vec![rx; 40] {
        let polls = polls.clone();
        receivers.spawn(poll_fn(move |cx| {
            *polls.lock().unwrap() += 1;
            while let Poll::Ready(Some(())) = rx.poll_next_unpin(cx) {}
            Poll::<()>::Pending
        }));
    }
    until(|| *polls.lock().unwrap() == 40).await;
    for _ in 0..100 {
        tx.send(()).await.unwrap();
        yield_now().await;
    }
    assert_eq!((tx.stats().admitted, *polls.lock().unwrap()), (100, 140));
}

#[test]
fn loops_that_never_wait_still_yield() {
    async fn yields(work: impl Future) -> bool {
        yield_now().await;
        let mut work = pin!(work);
        poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx).is_pending())).await
    }
    on_both_runtimes(async || {
        for (policy, capacity) in every_policy().into_iter().zip([usize::MAX, 1, 1, 1]) {
            let (tx, _rx) = channel("budget", capacity, policy);
            assert!(yields(futures::stream::iter(0..1000).then(|n| tx.send(n)).count()).await);
        }
        let (tx, rx) = channel("budget", 1000, Overflow::Wait);
        (0..1000).for_each(|value| drop(tx.try_send(value)));
        drop(tx);
        assert!(yields(async { while rx.recv().await.is_some() {} }).await);
        assert!(yields(rx.clone().count()).await);
        assert_eq!(rx.stats().admitted + contents(&rx).len() as u64, 1000);
    });
}
