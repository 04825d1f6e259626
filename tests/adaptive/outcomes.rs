//! What must not fool the limit, and what must move it.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue};

use crate::support::{Workers, adaptive, ms, offer, usual_limit};

/// The limit over 20 workers, when every other call goes as `odd` says and has this patience.
async fn limit_when<F>(odd: fn(Workers) -> F, patience: Duration) -> usize
where
    F: Future<Output = Result<(), &'static str>> + Send + 'static,
{
    let (limiter, workers) = (adaptive(), Workers::new(20));
    let service = CeilingLayer::new(&limiter).layer(service_fn(move |is_odd| {
        let workers = workers.clone();
        async move {
            if is_odd {
                return odd(workers).await;
            }
            workers.serve().await;
            Ok(())
        }
    }));
    let call = |n| {
        let is_odd = n % 2 == 1;
        timeout(if is_odd { patience } else { ms(200) }, service.clone().oneshot(is_odd))
    };
    usual_limit(&limiter, offer(7, 1500, call)).await
}

#[tokio::test(start_paused = true)]
async fn fast_failures_do_not_fool_it() {
    let limit = limit_when(|_| async { Err("invalid") }, ms(200)).await;
    assert!((20..=25).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn cache_hits_do_not_fool_it() {
    let limit = limit_when(|_| async { Ok(()) }, ms(200)).await;
    assert!((20..=25).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn errors_that_take_the_usual_time_do_not_fool_it() {
    let not_found = |workers: Workers| async move {
        workers.serve().await;
        Err("not found")
    };
    let limit = limit_when(not_found, ms(200)).await;
    assert!((20..=25).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn callers_who_hang_up_early_do_not_fool_it() {
    let served = |workers: Workers| async move {
        workers.serve().await;
        Ok(())
    };
    let limit = limit_when(served, ms(3)).await;
    assert!((20..=26).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_refuses_its_excess_is_found_by_its_refusals() {
    let limiter = adaptive();
    let strict = Limiter::new("strict", 20, Queue::fifo(0));
    let layer = CeilingLayer::new(&limiter).classify(|result: &Result<(), _>| match result {
        Ok(()) => Outcome::Success,
        Err(_) => Outcome::Overload,
    });
    let service = layer.layer(service_fn(move |()| strict.run(async { sleep(ms(10)).await })));
    let mut served = 0;
    let load = async {
        served = offer(4, 3000, |_| service.clone().oneshot(())).await.iter().flatten().count();
    };
    let limit = usual_limit(&limiter, load).await;
    assert!((17..=22).contains(&limit), "{limit}");
    assert!(served >= 5400, "{served} of a possible 6000");
}

#[tokio::test(start_paused = true)]
async fn ignored_streams_get_slots_of_their_own_up_to_the_maximum() {
    let limiter = Limiter::new("streams", Limit::adaptive().max(50), Queue::adaptive(8));
    let open = || limiter.try_acquire().ok().inspect(|permit| permit.record(Outcome::Ignored));
    let streams: Vec<_> = std::iter::from_fn(open).take(100).collect();
    assert_eq!((streams.len(), limiter.stats().limit), (50, 50));
    drop(streams);
    assert_eq!((limiter.stats().in_flight, limiter.stats().limit), (0, 4));
}

#[tokio::test(start_paused = true)]
async fn every_stream_gets_room_when_only_a_sample_of_calls_is_counted() {
    let limiter = Limiter::new("streams", Limit::adaptive(), Queue::fifo(0));
    let mut streams = Vec::new();
    for n in 0..100_000 {
        let permit = limiter.try_acquire().unwrap();
        if n % 50 == 0 {
            permit.record(Outcome::Ignored);
            streams.push(permit);
        }
        tokio::time::advance(Duration::from_micros(4)).await;
    }
    assert_eq!((limiter.stats().in_flight, limiter.stats().dropped), (2000, 0));
}

#[tokio::test(start_paused = true)]
async fn it_adapts_from_a_limit_that_is_set_below_the_open_streams() {
    let (limiter, workers) = (adaptive(), Workers::new(20));
    let streams = [(); 10].map(|()| limiter.try_acquire().unwrap());
    streams.iter().for_each(|stream| stream.record(Outcome::Ignored));
    limiter.set_limit(8).unwrap();
    assert_eq!(limiter.stats().limit, 8 + 10);
    let call = |_| {
        let workers = workers.clone();
        limiter.run(async move { workers.serve().await })
    };
    let limit = usual_limit(&limiter, offer(4, 1500, call)).await;
    assert!((30..=34).contains(&limit), "{limit}");
}

#[tokio::test(start_paused = true)]
async fn a_costly_stream_gets_as_many_slots_of_its_own() {
    let limiter = adaptive();
    let stream = limiter.try_acquire_with(tower_bounded::Claim::new().cost(3)).unwrap();
    stream.record(Outcome::Ignored);
    assert_eq!((limiter.stats().in_flight, limiter.stats().limit), (3, 4 + 3));
    drop(stream);
    assert_eq!(limiter.stats().limit, 4);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_an_hour_long_call_does_not_freeze_it() {
    let (limiter, workers) = (adaptive(), Workers::new(40));
    let call = |_| {
        let workers = workers.clone();
        limiter.run(async move { workers.serve().await })
    };
    let streams = [(); 2].map(|()| limiter.try_acquire().unwrap());
    sleep(Duration::from_secs(3600)).await;
    let end_them = async {
        for stream in streams {
            sleep(ms(55)).await;
            drop(stream);
        }
    };
    tokio::join!(offer(1, 300, call), end_them);
    let limit = usual_limit(&limiter, offer(8, 1500, call)).await;
    assert!((40..=48).contains(&limit), "{limit}");
}
