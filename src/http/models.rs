//! loom models of a download: its slot being taken back, and its wake-ups.

use std::{
    convert::Infallible,
    future::ready,
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tower::{Layer, Service, ServiceExt, service_fn};

use super::ResponseBody;
use crate::{
    CeilingLayer, Limiter, WhenFull,
    core::model_tools::{Task, advance, check, own_name, run_woken, spawn},
    sync::{Mutex, atomic::AtomicBool, wake},
};

const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// An endless body, which sets its flag when it is dropped.
struct Download(Arc<AtomicBool>);

impl Body for Download {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(b"data")))))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Races what the body's `owner` does against a newcomer that takes the only slot back.
fn race(owner: fn(ResponseBody<Download>) -> Option<ResponseBody<Download>>) {
    check(move || {
        let (limiter, is_gone) = (Limiter::new(own_name(), 1, WhenFull::Reject), Arc::default());
        let flag: Arc<AtomicBool> = Arc::clone(&is_gone);
        let respond = move |_| ready(Ok::<_, Infallible>(Response::new(Download(flag.clone()))));
        let layer = CeilingLayer::new(&limiter).http().stall_timeout(STALL_TIMEOUT);
        let call = layer.layer(service_fn(respond)).oneshot(Request::new(()));
        let body = Task::start(call).output.unwrap().unwrap().into_body();
        advance(STALL_TIMEOUT);

        let acquire = {
            let limiter = limiter.clone();
            move || {
                let permit = limiter.try_acquire().ok();
                assert!(permit.is_none() || is_gone.load(SeqCst), "the old work is still there");
                permit
            }
        };
        let newcomer = spawn(acquire.clone());
        let body = owner(body);
        let permits = (acquire(), newcomer.join().unwrap());

        // A download that is left alone for long enough always loses its slot.
        advance(100 * STALL_TIMEOUT);
        let _permit = permits.0.or(permits.1).or_else(acquire).expect("the slot is lost");
        drop(body);
        let stats = limiter.stats();
        assert_eq!((stats.in_flight, stats.admitted), (1, 2));
        assert!(stats.aborted <= 1, "{stats:?}");
    });
}

#[test]
fn a_download_that_nobody_touches_is_gone_before_its_slot_is_reused() {
    race(Some);
}

#[test]
fn a_download_that_is_being_looked_at_is_gone_before_its_slot_is_reused() {
    race(|body| {
        assert_eq!(body.size_hint().lower(), 0);
        Some(body)
    });
}

#[test]
fn a_download_that_is_being_read_is_gone_before_its_slot_is_reused() {
    race(|mut body| {
        assert!(Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())).is_ready());
        Some(body)
    });
}

#[test]
fn a_download_that_is_being_dropped_is_gone_before_its_slot_is_reused() {
    race(|_| None);
}

/// A body whose one frame another thread sends.
#[derive(Clone, Default)]
struct Event(Arc<Mutex<(bool, Option<Waker>)>>);

impl Event {
    fn send(&self) {
        let (_, reader) = std::mem::replace(&mut *self.0.lock(), (true, None));
        wake(reader);
    }
}

impl Body for Event {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let (is_sent, reader) = &mut *self.0.lock();
        *reader = Some(cx.waker().clone());
        if *is_sent { Poll::Ready(Some(Ok(Frame::data(Bytes::new())))) } else { Poll::Pending }
    }
}

/// The body of a response that has the limiter's slot.
fn respond<B: Body + Send + 'static>(limiter: &Limiter, body: B) -> ResponseBody<B> {
    let mut body = Some(body);
    let respond = move |_| ready(Ok::<_, Infallible>(Response::new(body.take().unwrap())));
    let call = CeilingLayer::new(limiter).http().layer(service_fn(respond)).call(Request::new(()));
    Task::start(call).output.unwrap().unwrap().into_body()
}

#[test]
fn a_wake_up_that_passes_through_the_slot_reaches_the_latest_reader() {
    check(|| {
        let (limiter, event) = (Limiter::new(own_name(), 1, WhenFull::Reject), Event::default());
        let mut body = respond(&limiter, event.clone());
        let reader = Task::start(async move { body.frame().await.is_some() }).polled();
        let sender = spawn(move || event.send());
        let mut reader = [reader.polled()];
        sender.join().unwrap();
        run_woken(&mut reader);
        assert_eq!(reader[0].output, Some(true));
    });
}

#[test]
fn a_reader_who_comes_as_its_uncollected_slot_is_taken_back_is_still_served() {
    check(|| {
        let limiter = Limiter::new(own_name(), 1, WhenFull::Reject);
        let mut body = respond(&limiter, Download(Arc::default()));
        advance(STALL_TIMEOUT);
        let held = limiter.try_acquire().unwrap();
        let reader = Task::start(async move { body.frame().await.unwrap().is_ok() });
        drop(held);
        // With no alarm, so that it is the newcomer who takes the slot back.
        let _yields_after_advancing = tokio::time::advance(STALL_TIMEOUT).now_or_never();

        let newcomer = limiter.clone();
        let newcomer = spawn(move || drop(newcomer.try_acquire()));
        let mut reader = [reader.polled()];
        newcomer.join().unwrap();
        run_woken(&mut reader);
        assert_eq!((reader[0].output, limiter.stats().in_flight), (Some(true), 0));
    });
}
