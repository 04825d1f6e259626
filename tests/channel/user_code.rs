//! Values, wakers and sinks may use the channel. Run under its lock, each would deadlock.

use std::{
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    task::{Context, Wake, Waker},
    thread,
    time::Duration,
};

use tower_bounded::{
    Overflow, channel,
    channel::{Receiver, Sender},
};

use crate::support::*;

fn in_time(test: impl FnOnce() + Send + 'static) {
    let (done, is_done) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    is_done.recv_timeout(Duration::from_secs(60)).expect("it deadlocked or failed");
}

/// Takes the channel's lock when it is woken or dropped, and counts its drops.
struct Meddler(Sender<Option<Meddler>>, Arc<AtomicUsize>);

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.0.stats();
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.0.stats();
        self.1.fetch_add(1, SeqCst);
    }
}

#[test]
fn values_are_dropped_outside_the_lock() {
    in_time(|| {
        for policy in every_policy() {
            let ((tx, rx), drops) = (channel("values", 1, policy), Arc::default());
            let send = || {
                let value = Some(Meddler(tx.clone(), Arc::clone(&drops)));
                drop(tokio_test::task::spawn(tx.send(value)).poll());
            };
            send();
            send();
            drop(rx);
            send();
            assert_eq!((drops.load(SeqCst), ledger(tx.stats())), (3, (0, 3, 0)));
        }
    });
}

#[test]
fn wakers_are_woken_and_dropped_outside_the_lock() {
    in_time(|| {
        let ((tx, rx), drops) = (channel("wakers", 1, Overflow::Wait), Arc::default());
        let park = |future: &mut dyn FnMut(&mut Context<'_>) -> bool| {
            // The second waker displaces the first, and the channel holds the last reference.
            for _ in 0..2 {
                let waker = Waker::from(Arc::new(Meddler(tx.clone(), Arc::clone(&drops))));
                assert!(future(&mut Context::from_waker(&waker)));
            }
        };
        let mut receives = [(); 3].map(|()| rx.recv());
        receives.iter_mut().for_each(|f| park(&mut |cx| Pin::new(&mut *f).poll(cx).is_pending()));
        let [_woken, _spare, cancelled] = receives;
        drop(cancelled);
        tx.try_send(None).unwrap();
        let mut sends = [(); 3].map(|()| tx.send(None));
        sends.iter_mut().for_each(|f| park(&mut |cx| Pin::new(&mut *f).poll(cx).is_pending()));
        let [_woken, _closed, cancelled] = sends;
        drop(cancelled);
        rx.try_recv().unwrap();
        tx.close();
        assert_eq!(drops.load(SeqCst), 12);
    });
}

/// Owns the receiver that it wakes, and drops it then.
struct Quitter(Mutex<Option<Receiver<u8>>>);

impl Wake for Quitter {
    fn wake(self: Arc<Self>) {
        let _receiver = self.0.lock().unwrap().take();
    }
}

#[test]
fn a_waker_may_use_the_channel_when_the_scheduler_runs_it() {
    use futures::StreamExt;
    on_both_runtimes(async || {
        let (tx, rx) = channel("quits", 1, Overflow::Wait);
        let _kept = parked(rx.recv());
        let (mut stream, quitter) = (rx.clone(), Arc::new(Quitter(Mutex::new(None))));
        let waker = Waker::from(quitter.clone());
        assert!(stream.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
        *quitter.0.lock().unwrap() = Some(stream);
        let mut last = parked(rx.recv());
        tokio::spawn(async move { tx.try_send(1).map(|_| tx) }).await.unwrap().unwrap();
        until(|| last.is_woken()).await;
        assert_eq!(answer(&mut last), Some(1));
    });
}
