//! With a stall timeout, a silent client is cut when others need its slot, and only then.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::{StatusCode, Version},
    routing::any,
};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, Queue, QueueLayer, WhenFull,
    http::HttpLayer,
    testing::{self, idle},
};

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(5);

fn one_slot(when_full: impl Into<WhenFull>) -> (Limiter, HttpLayer<CeilingLayer>) {
    let (limiter, layer) = crate::support::one_slot(when_full);
    (limiter, layer.stall_timeout(TIMEOUT))
}

/// The status of a newcomer, and the whole seconds that it waited.
async fn newcomer(app: &Router) -> (u16, u64) {
    let since = Instant::now();
    (status(app, "/").await.as_u16(), since.elapsed().as_secs())
}

#[test]
fn a_stalled_reader_yields_to_a_waiter_after_five_seconds() {
    testing::run(async {
        for when_full in [WhenFull::Wait, Queue::fifo(4).into()] {
            let (api, layer) = one_slot(when_full);
            let (feed, body) = Feed::new();
            let app = routes().route("/feed", answering(body)).layer(layer);
            let mut unread = send(&app, get("/feed")).await.into_body();

            assert_eq!(newcomer(&app).await, (200, 5));
            assert!(feed.is_dropped(), "what the stream holds must go with its slot");
            assert!(!unread.is_end_stream(), "a cut response must not look complete");
            assert!(unread.frame().await.unwrap().unwrap_err().to_string().contains("stalled"));
            assert_eq!((counts(api.stats()), api.stats().aborted), ((0, 0, 2, 0), 1));
        }
    });
}

#[test]
fn with_no_queue_a_newcomer_takes_a_stalled_slot_at_once() {
    testing::run(async {
        let (_, layer) = one_slot(WhenFull::Reject);
        let app = routes().layer(layer.stall_timeout(30 * SECOND));
        let _unread = send(&app, get("/")).await;
        sleep(29 * SECOND).await;
        assert_eq!(newcomer(&app).await, (503, 0));
        sleep(2 * SECOND).await;
        assert_eq!(newcomer(&app).await, (200, 0));
    });
}

#[test]
fn a_reader_that_came_back_from_a_long_pause_is_allowed_twice_that_up_to_a_minute() {
    testing::run(async {
        for (pause, allowed) in [(4, 5), (11, 22), (3600, 60)] {
            let (_, layer) = one_slot(WhenFull::Wait);
            let app = routes().route("/feed", answering(endless()));
            let app = app.layer(layer.max_wait(100 * SECOND));
            let mut slow = send(&app, get("/feed")).await.into_body();
            sleep(pause * SECOND).await;
            next_data(&mut slow).await;
            assert_eq!(newcomer(&app).await, (200, allowed));
        }
    });
}

/// A file's or a proxied body seldom has its next frame ready when it is first asked.
#[test]
fn a_pause_counts_even_if_the_body_then_keeps_its_reader_waiting() {
    testing::run(async {
        let (_, layer) = one_slot(WhenFull::Wait);
        let (feed, body) = Feed::new();
        let app = routes().route("/feed", answering(body)).layer(layer.max_wait(100 * SECOND));
        let mut slow = send(&app, get("/feed")).await.into_body();
        sleep(11 * SECOND).await;
        assert!(futures::poll!(slow.frame()).is_pending());
        feed.data("more");
        next_data(&mut slow).await;
        assert_eq!(newcomer(&app).await, (200, 22));
    });
}

#[test]
fn dropping_a_stalled_stream_may_call_the_service_that_wanted_its_slot() {
    struct OnDrop<F: FnMut()>(F);

    impl<F: FnMut()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0();
        }
    }

    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let echo = service_fn(async |n: u8| Ok::<_, Infallible>(n));
        let store =
            QueueLayer::new("store", Queue::fifo(4)).layer(CeilingLayer::new(&api).layer(echo));
        let (mut writer, (calls, made)) = (store.clone(), std::sync::mpsc::channel());
        let guard = OnDrop(move || calls.send(tower::Service::call(&mut writer, 2)).unwrap());
        let stream = futures::StreamExt::inspect(endless().into_data_stream(), move |_| {
            let _kept = &guard;
        });
        let app = routes().route("/feed", answering(Body::from_stream(stream))).layer(layer);
        let _unread = send(&app, get("/feed")).await;
        sleep(6 * SECOND).await;
        assert_eq!(store.oneshot(1).await.unwrap(), 1);
        assert_eq!(made.try_recv().unwrap().await.unwrap(), 2);
    });
}

#[test]
fn a_stalled_client_keeps_a_slot_that_nobody_needs() {
    testing::run(async {
        let api = Limiter::new("api", 3, WhenFull::Reject);
        let app = routes().layer(CeilingLayer::new(&api).http().stall_timeout(TIMEOUT));
        let (feed, upload) = Feed::new();
        let uploader = start(&app, post("/echo", Version::HTTP_11, upload));
        let unread = send(&app, get("/")).await;
        sleep(3600 * SECOND).await;
        assert_eq!(newcomer(&app).await, (200, 0));

        feed.data("at last");
        drop(feed);
        assert_eq!(uploader.await.unwrap().1, "at last");
        assert_eq!(text(unread).await, "ok");
    });
}

#[test]
fn one_newcomer_costs_only_the_longest_stalled_client() {
    testing::run(async {
        let api = Limiter::new("api", 2, Queue::fifo(4));
        let app = routes().layer(CeilingLayer::new(&api).http().stall_timeout(TIMEOUT));
        let older = send(&app, get("/")).await;
        sleep(SECOND).await;
        let newer = send(&app, get("/")).await;
        sleep(60 * SECOND).await;
        assert_eq!(newcomer(&app).await, (200, 0));
        assert!(older.into_body().collect().await.is_err());
        assert_eq!(text(newer).await, "ok");
    });
}

#[test]
fn a_stalled_upload_is_answered_with_408() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes().layer(layer);
        let (feed, upload) = Feed::new();
        feed.data("a start");
        let uploader = start(&app, post("/echo", Version::HTTP_11, upload));
        idle().await;
        assert_eq!(api.stats().in_flight, 1);
        sleep(SECOND / 2).await;

        assert_eq!(newcomer(&app).await, (200, 4));
        assert_eq!(uploader.await.unwrap().0, StatusCode::REQUEST_TIMEOUT);
        assert!(feed.is_dropped());
        assert_eq!((counts(api.stats()), api.stats().aborted), ((0, 0, 2, 0), 1));
    });
}

#[test]
fn a_slow_handler_is_not_stalled_whatever_it_does_with_its_upload() {
    testing::run(async {
        let slow = || sleep(60 * SECOND);
        let handlers = [
            any(move |_read: Bytes| slow()),
            any(move |unread: Body| async move {
                slow().await;
                drop(unread);
            }),
        ];
        for handler in handlers {
            let (api, layer) = one_slot(Queue::fifo(4));
            let app = routes().route("/slow", handler).layer(layer);
            let slow = start(&app, post("/slow", Version::HTTP_2, "upload"));
            idle().await;
            assert_eq!(api.stats().in_flight, 1);
            assert_eq!(newcomer(&app).await, (503, 10));
            assert_eq!(slow.await.unwrap().0, 200);
        }
    });
}

#[test]
fn a_quiet_stream_is_not_stalled_even_with_its_upload_open() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes().route("/pipe", any(|upload: Body| async { upload })).layer(layer);
        let (feed, upload) = Feed::new();
        let reader = start(&app, post("/pipe", Version::HTTP_2, upload));
        feed.data("one, ");
        idle().await;
        assert_eq!(api.stats().in_flight, 1);
        assert_eq!(newcomer(&app).await, (503, 10));
        feed.data("two");
        drop(feed);
        assert_eq!(reader.await.unwrap().1, "one, two");
    });
}

#[test]
fn slow_but_steady_clients_are_not_stalled() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes()
            .route("/endless", any(|| async { endless() }))
            .layer(layer.max_wait(100 * SECOND));
        let (feed, upload) = Feed::new();
        let uploader = start(&app, post("/echo", Version::HTTP_11, upload));
        idle().await;
        assert_eq!(api.stats().in_flight, 1);
        let trickle = async {
            for _ in 0..5 {
                sleep(4 * SECOND).await;
                feed.data("x");
            }
            feed.0.close_channel();
        };
        let (response, ()) = tokio::join!(send(&app, get("/endless")), trickle);
        assert_eq!(uploader.await.unwrap().1, "xxxxx");

        let waiter = start(&app, get("/"));
        let mut body = response.into_body();
        for _ in 0..5 {
            sleep(4 * SECOND).await;
            next_data(&mut body).await;
        }
        drop(body);
        assert_eq!((waiter.await.unwrap().0.as_u16(), api.stats().aborted), (200, 0));
    });
}

#[test]
fn a_stalled_client_yields_to_one_who_waits_in_a_queue_above() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Wait);
        let app = routes().layer(layer).layer(QueueLayer::new("front", Queue::fifo(4)).http());
        let _unread = send(&app, get("/")).await;
        assert_eq!(newcomer(&app).await, (200, 5));

        let (_feed, upload) = Feed::new();
        let uploader = start(&app, post("/echo", Version::HTTP_2, upload));
        idle().await;
        assert_eq!(api.stats().in_flight, 1);
        assert_eq!(status(&app, "/").await, 200);
        assert_eq!(uploader.await.unwrap().0, StatusCode::REQUEST_TIMEOUT);
    });
}

/// A body that has someone ask for a slot at the very moment when it is being looked at.
struct Contended(Limiter);

impl HttpBody for Contended {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        drop(self.0.try_acquire());
        false
    }
}

#[test]
fn a_stalled_body_that_is_busy_when_first_seized_still_yields() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(4));
        let service = layer.layer(service_fn(|_: Request| {
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Contended(api.clone()))))
        }));
        let unread = service.oneshot(get("/")).await.unwrap();
        sleep(6 * SECOND).await;
        assert!(!unread.body().is_end_stream());
        let _permit = api.acquire().await.unwrap();
        assert_eq!(api.stats().aborted, 1);
    });
}

#[tokio::test]
async fn a_real_client_that_stops_reading_yields_and_sees_an_error() {
    for version in VERSIONS {
        let (api, layer) = one_slot(Queue::fifo(4));
        let app = routes().route("/endless", any(|| async { endless() }));
        let address = serve(app.layer(layer.stall_timeout(BRIEF))).await;
        let unread = fetch(address, version, get("/endless")).await;
        assert_eq!(fetch(address, version, get("/")).await.status(), 200);
        assert_eq!(api.stats().aborted, 1);
        assert!(soon(unread.into_body().collect()).await.is_err());
    }
}

#[tokio::test]
async fn a_real_client_that_stops_sending_yields_and_is_told_why() {
    for version in VERSIONS {
        let (api, layer) = one_slot(Queue::fifo(4));
        let address = serve(routes().layer(layer.stall_timeout(BRIEF))).await;
        let (feed, upload) = Feed::new();
        feed.data("a start");
        let uploader = tokio::spawn(fetch(address, version, post("/echo", version, upload)));
        until(|| api.stats().in_flight == 1).await;
        assert_eq!(fetch(address, version, get("/")).await.status(), 200);
        assert_eq!(uploader.await.unwrap().status(), StatusCode::REQUEST_TIMEOUT);
    }
}

#[test]
fn a_queue_takes_back_the_slot_that_a_stalled_upload_holds_in_a_plain_ceiling() {
    testing::run(async {
        let api = Limiter::new("api", 1, WhenFull::Wait);
        let queue = QueueLayer::new("front", Queue::fifo(4)).http();
        let service = queue.layer(CeilingLayer::new(&api).layer(routes()));
        let (_feed, upload) = Feed::new();
        let uploader =
            tokio::spawn(service.clone().oneshot(post("/echo", Version::HTTP_2, upload)));
        idle().await;
        assert_eq!(api.stats().in_flight, 1);
        assert_eq!(service.oneshot(get("/")).await.unwrap().status(), 200);
        assert_eq!(uploader.await.unwrap().unwrap().status(), StatusCode::REQUEST_TIMEOUT);
    });
}

#[test]
fn a_newcomer_takes_a_stalled_slot_at_once_beneath_a_queue() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let app = routes().layer((QueueLayer::new("front", Queue::fifo(4)).http(), layer));
        let _unread = send(&app, get("/")).await;
        sleep(6 * SECOND).await;
        assert_eq!((newcomer(&app).await, api.stats().aborted), ((200, 0), 1));
    });
}

#[test]
fn a_stalled_stream_is_gone_before_the_next_call_beneath_a_queue() {
    testing::run(async {
        let (_, layer) = one_slot(WhenFull::Reject);
        let (feed, body) = Feed::new();
        let mut body = Some(body);
        let handler = service_fn(move |_: Request| {
            assert!(body.is_some() || feed.is_dropped(), "two at once under a limit of 1");
            let response = http::Response::new(body.take().unwrap_or_default());
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let mut service = (QueueLayer::new("front", Queue::fifo(4)).http(), layer).layer(handler);
        let _unread = (&mut service).oneshot(get("/")).await.unwrap();
        sleep(6 * SECOND).await;
        assert_eq!(service.oneshot(get("/")).await.unwrap().status(), 200);
    });
}

#[test]
fn a_newcomer_that_would_get_no_slot_anyway_costs_no_stalled_client() {
    let tenant = Claim::new().key("tenant");
    let cases = [
        (Claim::new(), Limiter::close as fn(&Limiter)),
        (Claim::new(), Limiter::pause),
        (Claim::new().cost(3), |_| ()),
        (tenant, |_| ()),
    ];
    for (claim, change) in cases {
        testing::run(async {
            let api = Limiter::new("api", Limit::fixed(2).per_key(1), WhenFull::Reject);
            let app = routes().layer(CeilingLayer::new(&api).http().stall_timeout(TIMEOUT));
            let _held = (api.try_acquire_with(tenant).unwrap(), send(&app, get("/")).await);
            sleep(2 * TIMEOUT).await;
            change(&api);
            assert!(api.try_acquire_with(claim).is_err());
            assert_eq!(api.stats().aborted, 0, "{claim:?}");
        });
    }
}

#[test]
fn a_costly_newcomer_costs_only_the_stalled_clients_whose_slots_it_needs() {
    testing::run(async {
        let api = Limiter::new("api", 4, WhenFull::Reject);
        let app = routes().layer(CeilingLayer::new(&api).http().stall_timeout(TIMEOUT));
        let _unread = (send(&app, get("/")).await, send(&app, get("/")).await);
        sleep(2 * TIMEOUT).await;
        let _permit = api.try_acquire_with(Claim::new().cost(3)).unwrap();
        assert_eq!(api.stats().aborted, 1);
    });
}
