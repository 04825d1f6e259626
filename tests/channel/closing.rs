//! Either end closes, or goes.

use std::sync::Arc;

use tower_bounded::{Overflow, Reason, channel, channel::TryRecvError};

use crate::support::*;

#[test]
fn parked_senders_get_their_values_back_when_the_last_receiver_goes() {
    on_both_runtimes(async || {
        let (tx, rx) = channel("gone", 2, Overflow::Wait);
        let values = [0, 1, 2, 3].map(Arc::new);
        values[..2].iter().for_each(|value| drop(tx.try_send(value.clone())));
        let mut sends = [2, 3].map(|at| parked(tx.send(values[at].clone())));
        drop(rx.clone());
        assert!(!tx.is_closed() && !sends[0].is_woken());
        drop(rx);
        assert_eq!(values.each_ref().map(Arc::strong_count), [1, 1, 2, 2]);
        let answers = sends.each_mut().map(|send| refused(answer(send)));
        assert_eq!(answers, [2, 3].map(|value| (Reason::Closed, Arc::new(value))));
        assert_eq!((ledger(tx.stats()), tx.stats().dropped_for(Reason::Closed)), ((0, 4, 0), 4));
    });
}

#[test]
fn parked_receivers_end_when_the_last_sender_goes() {
    on_both_runtimes(async || {
        let (tx, rx) = channel::<u8>("ends", 1, Overflow::Wait);
        let mut receivers = [(); 3].map(|()| parked(rx.recv()));
        drop(tx.clone());
        assert_eq!((rx.is_closed(), rx.try_recv()), (false, Err(TryRecvError::Empty)));
        drop(tx);
        assert_eq!(receivers.each_mut().map(answer), [None; 3]);
        assert_eq!((rx.is_closed(), rx.try_recv()), (true, Err(TryRecvError::Closed)));
    });
}

#[test]
fn closing_from_either_end_refuses_newcomers_and_keeps_the_values() {
    on_both_runtimes(async || {
        for by_sender in [true, false] {
            for policy in every_policy() {
                let (tx, rx) = channel("closes", 1, policy);
                tx.send(1).await.unwrap();
                if by_sender {
                    tx.close()
                } else {
                    rx.close()
                }
                assert_eq!(refused(tx.send(2).await), (Reason::Closed, 2));
                assert_eq!([rx.recv().await, rx.recv().await], [Some(1), None]);
                assert_eq!(refused(tx.clone().try_send(3)), (Reason::Closed, 3));
                assert_eq!(ledger(tx.stats()), (1, 2, 0));
            }
        }
    });
}

#[test]
fn a_sender_woken_before_the_close_sends_nothing_after_the_end() {
    let (tx, rx) = channel("late", 1, Overflow::Wait);
    tx.try_send(1).unwrap();
    let mut send = parked(tx.send(2));
    assert_eq!(rx.try_recv(), Ok(1));
    rx.close();
    assert_eq!(rx.try_recv(), Err(TryRecvError::Closed));
    assert_eq!(refused(answer(&mut send)), (Reason::Closed, 2));
}
