//! A request's future can be dropped in each of its states, and leaves nothing behind.

use std::{convert::Infallible, future::pending};

use axum::{Router, extract::Request, http::Version, response::Response, routing::any};
use futures::poll;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_bounded::{Queue, WhenFull, testing};

use crate::support::*;

/// Polls a request once, lets `meanwhile` look, and drops it.
async fn abandon<S: Service<Request>>(service: S, request: Request, meanwhile: impl FnOnce()) {
    let mut call = Box::pin(service.oneshot(request));
    assert!(poll!(&mut call).is_pending());
    meanwhile();
}

fn endless() -> Router {
    Router::new().route("/", any(pending::<()>))
}

#[test]
fn while_it_runs_or_reads_its_upload() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let app = routes().route("/endless", any(pending::<()>)).layer(layer);
        let (feed, upload) = Feed::new();
        for request in [get("/endless"), post("/echo", Version::HTTP_2, upload)] {
            abandon(app.clone(), request, || assert_eq!(api.stats().in_flight, 1)).await;
            assert_eq!(api.stats().in_flight, 0);
        }
        assert!(feed.is_dropped());
        assert_eq!((counts(api.stats()), api.stats().aborted), ((0, 0, 2, 0), 0));
    });
}

#[test]
fn while_it_runs_in_the_slot_of_a_layer_above() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let app = endless().layer(layer.clone()).layer(layer);
        abandon(app, get("/"), || assert_eq!(api.stats().in_flight, 1)).await;
        assert_eq!(counts(api.stats()), (0, 0, 1, 0));
    });
}

#[test]
fn while_it_has_a_slot_and_waits_for_the_service() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let handler = service_fn(|_: Request| pending::<Result<Response, Infallible>>());
        let never_ready = tower::limit::ConcurrencyLimit::new(handler, 0);
        abandon(layer.layer(never_ready), get("/"), || assert_eq!(api.stats().in_flight, 1)).await;
        assert_eq!(counts(api.stats()), (0, 0, 1, 0));
    });
}

#[test]
fn while_its_refusal_waits_for_the_upload() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let (_busy, (feed, upload)) = (api.try_acquire().unwrap(), Feed::new());
        let request = post("/", Version::HTTP_2, upload);
        abandon(endless().layer(layer), request, || assert!(!feed.is_dropped())).await;
        assert!(feed.is_dropped());
        assert_eq!(counts(api.stats()), (1, 0, 1, 1));
    });
}

#[test]
fn while_it_is_queued_with_an_upload_read_ahead() {
    testing::run(async {
        let (api, layer) = one_slot(Queue::fifo(1));
        let (_busy, app) = (api.try_acquire().unwrap(), endless().layer(layer.upload_budget(8)));
        // Each fills the budget, so the second can wait only if the first gave its bytes back.
        for left in 1..=2 {
            let (feed, upload) = Feed::new();
            feed.data("12345678");
            let request = post("/", Version::HTTP_2, upload);
            abandon(app.clone(), request, || assert_eq!(api.stats().queued, 1)).await;
            assert!(feed.is_dropped());
            assert_eq!(counts(api.stats()), (1, 0, 1, left));
        }
    });
}

#[test]
fn a_drain_that_is_dropped_takes_back_no_more_slots() {
    testing::run(async {
        let (api, layer) = one_slot(WhenFull::Reject);
        let unread = send(&routes().layer(layer), get("/")).await;
        assert!(tokio::time::timeout(SECOND, api.drain(60 * SECOND)).await.is_err());
        tokio::time::sleep(60 * SECOND).await;
        assert_eq!((text(unread).await.as_str(), api.stats().aborted), ("ok", 0));
    });
}
