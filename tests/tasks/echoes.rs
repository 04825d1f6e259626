//! A producer that fails because its consumer has must not hide why.

use std::thread;

use tower::BoxError;
use tower_bounded::{Group, Overflow, channel, channel::Sender};

use crate::support::panic_of;

type Stages = Group<(), BoxError>;

async fn produce(tx: Sender<u8>) -> Result<(), BoxError> {
    loop {
        tx.send(0).await?;
    }
}

/// Drops `held`, and does not end with `end` until the group has been stopped by another task.
async fn end_late(
    group: &mut Stages,
    held: impl Send + 'static,
    end: fn() -> Result<(), BoxError>,
) {
    let stopped = group.token();
    let job = move || {
        drop(held);
        while !stopped.is_cancelled() {
            thread::yield_now();
        }
        end()
    };
    let _ = group.spawn_blocking(job).await;
}

#[tokio::test]
async fn a_consumers_error_outranks_the_closed_that_it_caused_up_a_pipeline() {
    let (first, relayed) = channel("first", 1, Overflow::Wait);
    let (second, rx) = channel("second", 1, Overflow::Wait);
    let mut group = Stages::new("g", 3);
    let _ = group.spawn(produce(first)).await;
    let relay = async move {
        while let Some(value) = relayed.recv().await {
            second.send(value).await?;
        }
        Ok(())
    };
    let _ = group.spawn(relay).await;
    end_late(&mut group, rx, || Err("disk full".into())).await;
    assert_eq!(group.wait().await.unwrap_err().to_string(), "disk full");
}

#[tokio::test]
async fn so_does_its_panic() {
    let ((tx, rx), mut group) = (channel("c", 1, Overflow::Wait), Stages::new("g", 2));
    let _ = group.spawn(produce(tx)).await;
    end_late(&mut group, rx, || panic!("consumer")).await;
    assert_eq!(panic_of(group.wait()).await, "consumer");
}

#[tokio::test]
async fn an_error_that_is_no_echo_stays_first() {
    let ((tx, rx), mut group) = (channel::<u8>("c", 0, Overflow::Wait), Stages::new("g", 2));
    let fails_alone = async move {
        while !tx.is_closed() {
            tokio::task::yield_now().await;
        }
        Err("first".into())
    };
    let _ = group.spawn(fails_alone).await;
    end_late(&mut group, rx, || Err("second".into())).await;
    assert_eq!(group.wait().await.unwrap_err().to_string(), "first");
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_is_dropped_because_of_the_stop_outranks_nothing() {
    let ((tx, _), (_tx, rx)) =
        (channel("c", 1, Overflow::Wait), channel::<u8>("d", 1, Overflow::Wait));
    let mut group = Stages::new("g", 2).grace(crate::support::ms(10));
    let stopped = group.token();
    let bystander = async move {
        stopped.cancelled().await;
        drop(rx);
        Err("cancelled".into())
    };
    let _ = group.spawn(bystander).await;
    let _ = group.spawn(produce(tx)).await;
    assert!(group.wait().await.unwrap_err().to_string().starts_with("channel \"c\" refused"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_producer_may_pass_closed_on_from_another_thread() {
    for _ in 0..1000 {
        let ((tx, rx), mut group) = (channel("c", 2, Overflow::Wait), Stages::new("g", 2));
        let _ = group.spawn(produce(tx)).await;
        let consumer = async move {
            for _ in 0..5 {
                rx.recv().await;
            }
            Err("fifth".into())
        };
        let _ = group.spawn(consumer).await;
        assert_eq!(group.wait().await.unwrap_err().to_string(), "fifth");
    }
}
