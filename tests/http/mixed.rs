//! Random callers of every kind share two limiters whose settings keep changing.

use std::convert::Infallible;

use axum::{
    Router,
    body::{Body, Bytes},
    http::{Version, request::Parts},
    routing::any,
};
use fastrand::Rng;
use futures::{FutureExt, StreamExt, stream};
use http_body_util::BodyExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Claim, Limit, Limiter, LimiterSettings, Queue, QueueLayer, WhenFull, testing,
};

use crate::support::*;

fn claim(random: &mut Rng) -> Claim {
    let claim =
        Claim::new().priority(random.i8(0..4) / 3).cost(random.usize(..8).saturating_sub(4));
    let claim = if random.bool() { claim.key(random.u8(..2)) } else { claim };
    if random.u8(..8) > 0 { claim } else { claim.deadline(Instant::now() + ms(random.u64(..900))) }
}

fn settings(random: &mut Rng) -> LimiterSettings {
    let (slots, places) = (random.usize(1..6), random.usize(..6));
    let limit =
        if random.u8(..3) > 0 { Limit::fixed(slots) } else { Limit::adaptive().max(2 * slots) };
    let limit = if random.bool() { limit } else { limit.per_key(random.usize(1..4)) };
    let when_full = match random.u8(..8) {
        0 => WhenFull::Reject,
        1 => Queue::fifo(places).into(),
        2 => Queue::lifo(places).max_wait(ms(300)).into(),
        3 => Queue::adaptive(places).into(),
        _ => WhenFull::Wait,
    };
    let mut settings = LimiterSettings::new(limit, when_full);
    settings.dry_run = random.u8(..8) == 0;
    settings
}

fn chunks(count: usize, millis: u64) -> Body {
    Body::from_stream(stream::iter(0..count).then(move |_| async move {
        sleep(ms(millis)).await;
        Ok::<_, Infallible>(Bytes::from_static(&[0; 20_000]))
    }))
}

/// The request's query seeds its claim.
fn app(random: &mut Rng, [inner, outer]: &[Limiter; 2], queue: &QueueLayer) -> Router {
    let of_query =
        |parts: &Parts| claim(&mut Rng::with_seed(parts.uri.query().unwrap().parse().unwrap()));
    let ceiling = CeilingLayer::new(inner).http();
    let app = Router::new()
        .route("/rows", any(async |_: Bytes| chunks(5, 20)))
        .route("/work", any(async |_: Bytes| sleep(ms(150)).await))
        .layer(ceiling.clone().claim(of_query).max_slow_clients(random.usize(..8)));
    match random.u8(..4) {
        0 => app,
        1 => app.layer(queue.clone().http()),
        2 => app.layer(CeilingLayer::new(outer).http().claim(of_query)),
        _ => app.layer(CeilingLayer::new(outer).http()).layer(CeilingLayer::new(outer).http()),
    }
}

async fn request(app: Router, mut random: Rng) {
    let path = format!("{}?{}", ["/rows", "/work"][random.usize(..2)], random.u64(..));
    let upload = chunks(random.usize(..3), random.u64(..1500));
    let mut body = send(&app, post(&path, Version::HTTP_2, upload)).await.into_body();
    while let Some(Ok(_)) = body.frame().await {
        sleep(ms([0, 0, 700, 9000][random.usize(..4)])).await;
    }
}

async fn produce(limiter: Limiter, mut random: Rng) {
    let work = service_fn(|_: Claim| sleep(ms(40)).map(Ok::<_, Infallible>));
    let mut service = CeilingLayer::new(&limiter).claim(|claim: &Claim| *claim).layer(work);
    let mut calls = JoinSet::new();
    for _ in 0..6 {
        calls.spawn(service.ready().await.unwrap().call(claim(&mut random)));
    }
    calls.join_all().await;
}

async fn caller(app: Router, limiter: Limiter, mut random: Rng) {
    let (kind, patience) = (random.u8(..5), random.u64(..8000));
    let call = async {
        match kind {
            0 => produce(limiter, random).await,
            1 => _ = limiter.run_with(claim(&mut random), sleep(ms(200))).await,
            _ => request(app, random).await,
        }
    };
    if patience < 2000 { _ = timeout(ms(patience), call).await } else { call.await }
}

#[test]
fn every_caller_gets_an_answer_and_nothing_is_left() {
    for seed in 0..std::env::var("MIXED_SEEDS").map_or(100, |it| it.parse().unwrap()) {
        println!("seed {seed}");
        testing::run(async {
            let mut random = Rng::with_seed(seed);
            let limiters = ["inner", "outer"]
                .map(|name| Limiter::from_settings(name, &settings(&mut random)).unwrap());
            let queue = QueueLayer::new("front", Queue::fifo(4));
            let (app, mut callers) = (app(&mut random, &limiters, &queue), JoinSet::new());
            for _ in 0..60 {
                let limiter = &limiters[random.usize(..3) / 2];
                match random.u8(..24) {
                    0 | 1 => limiter.apply(&settings(&mut random)).unwrap(),
                    2 => limiter.pause(),
                    3..6 => limiter.resume(),
                    _ => _ = callers.spawn(caller(app.clone(), limiter.clone(), random.fork())),
                }
                sleep(ms(random.u64(..200))).await;
            }
            limiters.iter().for_each(Limiter::resume);
            if random.bool() {
                assert_eq!(limiters[0].drain(3600 * SECOND).await, Ok(()));
            }
            callers.join_all().await;
            for stats in [limiters[0].stats(), limiters[1].stats(), queue.stats()] {
                let left = (stats.in_flight, stats.queued, stats.uncollected, stats.slow_clients);
                assert_eq!(left, (0, 0, 0, 0));
            }
        });
    }
}
