//! What `docs/measurements.md` claims, on one draw of each kind.

use std::time::Duration;

use tower::Layer;
use tower_bounded::{CeilingLayer, Limiter};

use crate::{
    model::{Crowding, Dependency, Kind, Scenario, Shape, Tally, behind_a_router, run},
    support::{adaptive, ms, usual_limit},
};

async fn through(limiter: &Limiter, scenario: Scenario) -> Tally {
    run(scenario, CeilingLayer::new(limiter).layer(Dependency::start(scenario))).await
}

fn small(kind: Kind) -> Scenario {
    let scenario = Scenario::draw(kind, Crowding::ALL[kind as usize % 3], 1);
    match kind {
        Kind::Wide => Scenario { workers: 150, load: 1.5, length: 400.0, ..scenario },
        _ => Scenario { workers: scenario.workers.min(16), length: 1200.0, ..scenario },
    }
}

#[tokio::test(start_paused = true)]
async fn goodput_is_96_percent_on_average_and_92_at_worst() {
    let mut sum = 0.0;
    for kind in Kind::ALL {
        let router = behind_a_router(&adaptive(), Dependency::start(small(kind)));
        let goodput = run(small(kind), router).await.goodput;
        assert!(goodput >= 0.92, "{kind:?}: {goodput}");
        sum += goodput;
    }
    assert!(sum / 8.0 >= 0.96, "{}", sum / 8.0);
}

/// Two cells of the table of dependencies, which need the limit to remember better days.
#[tokio::test(start_paused = true)]
async fn it_recovers_from_an_outage_and_tells_crowding_from_a_slower_dependency() {
    for (kind, crowding, seed) in
        [(Kind::Outage, Crowding::Queues(0.1), 7000), (Kind::Slower, Crowding::Queues(1.0), 7012)]
    {
        let mut sum = 0.0;
        for seed in seed..seed + 3 {
            sum += through(&adaptive(), Scenario::draw(kind, crowding, seed)).await.goodput;
        }
        assert!(sum / 3.0 >= 0.92, "{kind:?}: {}", sum / 3.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_heavy_tail_does_not_hide_an_overload() {
    let tally = through(&adaptive(), small(Kind::Steady).with_a_heavy_tail()).await;
    // With no limit it is near 0.
    assert!(tally.goodput >= 0.75, "{}", tally.goodput);
}

/// Too few calls end to show a slowdown before the first callers leave.
#[tokio::test(start_paused = true)]
async fn a_few_slow_workers_are_not_buried_for_good_by_a_cold_start() {
    for (seed, millis, least) in [(1003, 300, 0.85), (1000, 300, 0.8), (21001, 2000, 0.45)] {
        let crowding = Crowding::ALL[seed as usize % Crowding::ALL.len()];
        let scenario = Scenario::draw(Kind::Narrow, crowding, seed);
        let scenario = Scenario { service_time: ms(millis), length: 1000.0, ..scenario };
        let router = behind_a_router(&adaptive(), Dependency::start(scenario));
        let goodput = run(scenario, router).await.goodput;
        assert!(goodput >= least, "seed {seed}: {goodput}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_calm_dependency_that_has_been_crowded_keeps_its_limit() {
    let scenario = Scenario::draw(Kind::Calm, Crowding::Shares(0.6), 1049).with_a_heavy_tail();
    let router = behind_a_router(&adaptive(), Dependency::start(scenario));
    let refused = run(scenario, router).await.refused_share();
    assert!(refused <= 0.03, "{refused}");
}

#[tokio::test(start_paused = true)]
async fn a_small_dependency_is_not_buried_under_the_limit_of_a_large_one() {
    let site = Shape::TwoDependencies.draw(1023);
    let goodput = site.goodput(&site.run(&adaptive()).await);
    assert!(goodput >= 0.9, "{goodput}");
}

#[tokio::test(start_paused = true)]
async fn at_three_times_capacity_p99_is_within_four_service_times_at_any_speed() {
    for service_time in [ms(5), ms(100), ms(2000)] {
        let scenario = Scenario { service_time, ..small(Kind::Steady) };
        let tally = through(&adaptive(), scenario).await;
        assert!(tally.p99() <= 4.0, "{service_time:?}: {}", tally.p99());
        assert!(tally.goodput >= 0.92, "{service_time:?}: {}", tally.goodput);
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_one_in_a_thousand_is_refused_when_calm_from_a_cold_start() {
    for (workers, millis) in [(2, 2000), (3, 1), (40, 1), (200, 2000), (500, 50)] {
        let (service_time, length) = (ms(millis), 10_000.0 / workers as f64);
        let scenario = Scenario { workers, service_time, length, ..small(Kind::Calm) };
        let tally = through(&adaptive(), scenario).await;
        let refused = tally.refused_share();
        assert!(refused <= 0.001, "{workers} workers, {millis} ms: {refused}");
    }
}

/// The usual limit of each quarter of an hour, after as long to settle.
async fn quarters(limiter: &Limiter, scenario: Scenario) -> [usize; 4] {
    let quarter = Duration::from_secs(900);
    let scenario = Scenario { service_time: ms(2000), length: 2250.0, ..scenario };
    let watch = async {
        let mut limits = [0; 5];
        for limit in &mut limits {
            *limit = usual_limit(limiter, tokio::time::sleep(quarter)).await;
        }
        [1, 2, 3, 4].map(|at| limits[at])
    };
    tokio::join!(through(limiter, scenario), watch).1
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_overload_does_not_move_the_limit() {
    // With no penalty for crowding, nothing but latency speaks against a limit that creeps up.
    for (load, crowding) in [(1.1, Crowding::Shares(0.0)), (2.0, Crowding::Queues(0.0))] {
        let scenario = Scenario { workers: 10, load, crowding, ..small(Kind::Steady) };
        let limits = quarters(&adaptive(), scenario).await;
        assert!(limits.iter().all(|limit| (10..=11).contains(limit)), "{load}x: {limits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_idling_does_not_move_the_limit() {
    let (limiter, busy) =
        (adaptive(), Scenario { workers: 32, length: 100.0, ..small(Kind::Steady) });
    through(&limiter, Scenario { service_time: ms(2000), ..busy }).await;
    let limits = quarters(&limiter, Scenario { load: 0.05, ..busy }).await;
    let learnt = limits[0];
    assert!((26..=42).contains(&learnt), "{learnt}");
    assert_eq!(limits, [learnt; 4]);
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert_eq!(limiter.stats().limit, learnt);
}
