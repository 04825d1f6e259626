//! The classic leak: a producer sends 100 values, and its consumer fails at the fifth.

use tokio::runtime::Handle;
use tower_bounded::{
    Group, Overflow, Reason, channel,
    channel::{Receiver, Sender},
};

use crate::support::*;

const ROUNDS: usize = 1000;

#[derive(Debug, PartialEq)]
enum Failure {
    Consumer(usize),
    Producer(Reason, usize),
}

async fn produce(tx: Sender<usize>) -> Result<(), Failure> {
    for value in 1..=100 {
        let sent = tx.send(value).await;
        sent.map_err(|error| Failure::Producer(error.reason(), error.into_inner()))?;
    }
    Ok(())
}

async fn consume(rx: Receiver<usize>) -> Result<(), Failure> {
    while let Some(value) = rx.recv().await {
        if value == 5 {
            return Err(Failure::Consumer(value));
        }
    }
    Ok(())
}

/// Runs the rounds at capacities from 0 to 3.
fn leaves_no_task(round: impl AsyncFn(usize, Sender<usize>, Receiver<usize>)) {
    on_both_runtimes(async || {
        for capacity in (0..4).cycle().take(ROUNDS) {
            let (tx, rx) = channel("leak", capacity, Overflow::Wait);
            round(capacity, tx, rx).await;
            // tokio counts a task for a moment after it has ended.
            until(|| Handle::current().metrics().num_alive_tasks() == 0).await;
        }
    });
}

#[track_caller]
fn assert_handed_back(failure: &Failure, capacity: usize) {
    let Failure::Producer(Reason::Closed, value) = failure else { panic!("{failure:?}") };
    assert!((6..=6 + capacity).contains(value), "it got {value} back");
}

#[test]
fn a_producer_outside_the_group_wakes_with_its_value() {
    leaves_no_task(async |capacity, tx, rx| {
        let producer = tokio::spawn(produce(tx));
        let mut group = Group::new("consumers", 1);
        // On another thread it may have failed already, which makes this a `Break`.
        let _flow = group.spawn(consume(rx)).await;
        assert_eq!(group.wait().await, Err(Failure::Consumer(5)));
        assert_handed_back(&producer.await.unwrap().unwrap_err(), capacity);
    });
}

#[test]
fn a_producer_inside_the_group_ends_with_it() {
    leaves_no_task(async |_, tx, rx| {
        let (watcher, mut group) = (tx.clone(), Group::new("both", 2));
        // It hears of the failure through the channel, and may do so before the group does.
        let producer = async { produce(tx).await.or(Ok(())) };
        assert!(group.spawn(producer).await.is_continue());
        let _flow = group.spawn(consume(rx)).await;
        assert_eq!(group.wait().await, Err(Failure::Consumer(5)));
        let stats = watcher.stats();
        assert_eq!((stats.admitted, stats.queued, stats.uncollected), (5, 0, 0));
    });
}

#[test]
fn a_producer_in_a_group_that_cancels_nothing_wakes_with_its_value() {
    leaves_no_task(async |capacity, tx, rx| {
        let mut group = Group::new("collects", 2).collecting();
        assert!(group.spawn(produce(tx)).await.is_continue());
        assert!(group.spawn(consume(rx)).await.is_continue());
        let errors = group.wait().await.errors;
        assert_handed_back(&errors[0].1, capacity);
        assert_eq!(errors[1], (1, Failure::Consumer(5)));
    });
}
