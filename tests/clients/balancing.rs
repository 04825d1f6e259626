//! Breakers under tower's `Balance`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use futures::FutureExt;
use http::{Request, Response};
use tokio::time::Instant;
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt,
    balance::p2c::Balance,
    discover::ServiceList,
    load::{CompleteOnResponse, Load, PendingRequests},
};
use tower_bounded::{
    Breaker, BreakerLayer, CeilingLayer, Limiter, Queue, QueueLayer, Reason, Replicas, WhenFull,
    testing::Probe,
};

use crate::{
    layers::once_an_hour,
    server::*,
    support::{at_once, call, dead_end, ms, secs, soon, waiting},
};

struct Replica {
    server: Server,
    is_dead: Arc<AtomicBool>,
}

fn replicas(dead: usize) -> [Replica; 3] {
    [0, 1, 2].map(|n| {
        let is_dead = Arc::new(AtomicBool::new(n < dead));
        let flag = is_dead.clone();
        let server =
            Server::new(move |_, _| answer(if flag.load(Relaxed) { 500 } else { 200 }, &[]));
        Replica { server: server.taking(if n < dead { ms(1) } else { ms(20) }), is_dead }
    })
}

fn balanced<S, B>(
    services: impl IntoIterator<Item = S>,
) -> impl Service<Request<Body>, Response = Response<B>, Error = BoxError> + Clone
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send>,
    S: Load<Metric: std::fmt::Debug> + Send + 'static,
    B: Send + 'static,
{
    let services: Vec<_> = services.into_iter().collect();
    ServiceBuilder::new().buffer(1024).service(Balance::new(ServiceList::new(services)))
}

/// 200 calls a second.
async fn offer<B>(
    client: &(impl Service<Request<Body>, Response = Response<B>, Error = BoxError> + Clone),
    seconds: u32,
) -> Vec<Answer> {
    paced(200 * seconds, ms(5), async |_| send(client, request("GET", "/")).await).await
}

fn failures(answers: &[Answer]) -> usize {
    answers.len() - count(answers, Ok(200))
}

#[tokio::test(start_paused = true)]
async fn with_one_of_three_dead_and_a_breaker_on_each_under_2_percent_fail() {
    let own =
        |it: Replica| BreakerLayer::new("stock", Breaker::new()).http().client().layer(it.server);
    let failed = failures(&offer(&balanced(replicas(1).map(own)), 10).await);
    assert!(failed < 40, "{failed} of 2,000");
}

#[tokio::test(start_paused = true)]
async fn replicas_stand_aside_however_many_are_dead_and_whatever_measures_their_load() {
    for dead in [1, 2] {
        let stock = Replicas::new("stock", Breaker::new());
        let guard = |it: Replica| stock.breaker().http().client().layer(it.server);
        let failed = failures(&offer(&balanced(replicas(dead).map(guard)), 10).await);
        assert!(failed <= 30 * dead, "{failed} of 2,000, with {dead} dead");

        let stock = Replicas::new("stock", Breaker::new());
        let guard = |it: Replica| stock.breaker().http().client().layer(it.server);
        let pending = |it| PendingRequests::new(guard(it), CompleteOnResponse::default());
        let failed = failures(&offer(&balanced(replicas(dead).map(pending)), 10).await);
        assert!(failed <= 30 * dead, "{failed} of 2,000, with {dead} dead");
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_returns_within_the_longest_pause_even_after_a_long_outage() {
    let stock = Replicas::new("stock", Breaker::new());
    let breakers: [&dyn Fn() -> BreakerLayer; 2] =
        [&|| stock.breaker(), &|| BreakerLayer::new("stock", Breaker::new())];
    for breaker in breakers {
        let all = replicas(1);
        let client =
            balanced(all.iter().map(|it| breaker().http().client().layer(it.server.clone())));
        let call = async |_| send(&client, request("GET", "/")).await;
        paced(3000, ms(200), call).await;
        all[0].is_dead.store(false, Relaxed);
        paced(155, ms(200), call).await;
        let before = all[0].server.count();
        assert_eq!(failures(&offer(&client, 3).await), 0);
        assert!(all[0].server.count() - before > 150);
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_are_open_callers_fail_at_once_and_the_first_to_recover_takes_over() {
    let (stock, all) = (Replicas::new("stock", Breaker::new()), replicas(3));
    let client =
        balanced(all.iter().map(|it| stock.breaker().http().client().layer(it.server.clone())));
    let timed = async |_| {
        let start = Instant::now();
        (send(&client, request("GET", "/")).await, start.elapsed())
    };
    let answers = paced(1000, ms(5), timed).await;
    assert!(count(&answers, (Err(Some(Reason::BreakerOpen)), Duration::ZERO)) > 900);
    assert!(answers.iter().all(|(_, took)| *took <= ms(25)));

    all[2].is_dead.store(false, Relaxed);
    offer(&client, 9).await;
    assert!(failures(&offer(&client, 5).await) <= 4);
}

#[tokio::test(start_paused = true)]
async fn a_replica_keeps_its_word_and_does_not_wait_for_one_that_has_left() {
    let stock = Replicas::new("stock", Breaker::new());
    let (breaker, other) = (stock.breaker(), stock.breaker());
    let (mut service, sibling) =
        (breaker.layer(Probe::holding()), other.layer(Probe::<usize>::holding()));
    at_once(ServiceExt::<usize>::ready(&mut service)).unwrap();
    breaker.handle().hold_open();
    assert!(at_once(call(&mut service, 1)).is_err());

    drop(waiting(ServiceExt::<usize>::ready(&mut service)));
    let ready = tokio::spawn(ServiceExt::<usize>::ready_oneshot(service));
    tokio::time::sleep(secs(1)).await;
    assert!(!ready.is_finished());
    drop(sibling);
    soon(ready).await.unwrap().unwrap();
}

#[tokio::test]
async fn the_recipe_serves_every_tonic_call_with_a_replica_down() {
    let echo = || crate::support::serve(grpc_router(async |request| Ok(request.into_inner())));
    let ((_socket, dead), stock) =
        (dead_end(), Replicas::new("stock", Breaker::new().min_calls(3)));
    let channels = [dead, echo().await, echo().await]
        .map(|address| stock.breaker().http().client().layer(lazy_channel(address)));
    let channel = ServiceBuilder::new()
        .layer(
            tower_bounded::RetryLayer::new("stock", tower_bounded::Retry::new().attempts(6))
                .http()
                .client(),
        )
        .buffer(64)
        .service(Balance::new(ServiceList::new(channels)));
    for _ in 0..100 {
        assert_eq!(say(channel.clone(), tonic::Request::new("hi".into())).await.unwrap(), "hi");
    }
}

#[tokio::test(start_paused = true)]
async fn every_service_has_a_load_that_rises_with_its_calls() {
    fn rises<S: Service<usize> + Load>(mut service: S) {
        let idle = service.load();
        let _call = call(&mut service, 1);
        assert!(service.load() > idle);
    }
    let ceiling = || CeilingLayer::new(&Limiter::new("stock", 8, WhenFull::Reject));
    rises(ceiling().layer(Probe::holding()));
    rises(BreakerLayer::new("stock", Breaker::new()).layer(Probe::holding()));
    rises(QueueLayer::new("stock", Queue::fifo(8)).layer(Probe::holding()));
    rises(
        tower_bounded::RetryLayer::new("stock", Default::default())
            .layer(ceiling().layer(Probe::holding())),
    );
    let idle = retries().layer(ceiling().http().client().layer(Server::always(200, &[])));
    assert_eq!(idle.load(), once_an_hour().layer(Probe::<usize>::holding()).load());
}

#[tokio::test(start_paused = true)]
async fn a_layer_made_from_one_keys_circuit_shows_that_circuit_to_a_balancer() {
    let hosts = tower_bounded::CircuitBreaker::new("hosts", Breaker::new());
    let never_ready = tower::limit::ConcurrencyLimit::new(Probe::<usize>::holding(), 0);
    let [mut down, mut up] = ["down", "up"]
        .map(|host| BreakerLayer::from(&hosts.for_key(host)).layer(never_ready.clone()));
    hosts.for_key("down").hold_open();
    assert!(down.load() > up.load());
    assert!(down.ready().now_or_never().is_some() && up.ready().now_or_never().is_none());
    hosts.hold_open();
    assert!(down.load() == up.load() && up.ready().now_or_never().is_some());
}
