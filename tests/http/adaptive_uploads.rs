//! An adaptive limit protects a database from uploads that stood aside, and serves all that it has room for.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::{Body, Bytes},
    http::Version,
    routing::any,
};
use futures::stream;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tower::ServiceExt;
use tower_bounded::{CeilingLayer, Limit, Limiter, Queue, testing};

use crate::support::*;

/// Uploads arrive at `per_second`, and are then stored by a database whose 4 workers can do 80 a second.
/// Once the limit has settled: how many a second were answered within 2 s of their upload's end, and the
/// most that were at the database at once.
fn store_uploads(per_second: u64, upload_millis: fn(u64) -> u64) -> (u64, usize) {
    testing::run(async {
        let workers = Arc::new(Semaphore::new(4));
        let database = Arc::downgrade(&workers);
        let store = any(async move |_: Bytes| {
            let workers = database.upgrade().unwrap();
            let _worker = workers.acquire().await;
            sleep(ms(50)).await;
        });
        let api = Limiter::new("api", Limit::adaptive(), Queue::adaptive(512));
        let app = routes().route("/store", store).layer(CeilingLayer::new(&api).http());
        let (mut calls, mut most) = (JoinSet::new(), 0);
        for call in 0..24 * per_second {
            let (has_settled, takes) = (call >= 12 * per_second, ms(upload_millis(call)));
            // The client sends from the start, whether or not anyone reads.
            let sent = sleep(takes);
            let upload = stream::once(async { Ok::<_, Infallible>((sent.await, "order").1) });
            let request = post("/store", Version::HTTP_11, Body::from_stream(upload));
            let answer = timeout(takes + 2 * SECOND, app.clone().oneshot(request));
            calls.spawn(async move {
                answer.await.is_ok_and(|it| it.unwrap().status() == 200) && has_settled
            });
            sleep(ms(1000 / per_second)).await;
            if has_settled {
                most = most.max(Arc::strong_count(&workers) - 1);
                let other_route = timeout(ms(1), status(&app, "/")).await;
                assert_eq!(other_route.unwrap(), 200);
            }
        }
        let served = calls.join_all().await.into_iter().filter(|&is_served| is_served).count();
        assert_eq!((api.stats().in_flight, api.stats().slow_clients), (0, 0));
        (served as u64 / 12, most)
    })
}

#[test]
fn slow_uploads_do_not_get_past_an_adaptive_limit() {
    let (served, most) = store_uploads(125, |_| 3000);
    assert!(served >= 20 && most <= 16, "{served} a second, {most} at once");
    let (served, most) = store_uploads(125, |call| call * 7919 % 1500);
    assert!(served >= 70 && most <= 24, "{served} a second, {most} at once");
}

#[test]
fn an_adaptive_limit_serves_every_slow_upload_that_the_database_has_room_for() {
    for upload_millis in [|_| 700, |_| 3000, |call| call * 7919 % 1500, |call| call % 2 * 2000] {
        assert_eq!(store_uploads(50, upload_millis).0, 50);
    }
}
