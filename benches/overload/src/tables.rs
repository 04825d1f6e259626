//! Goodput on each kind of load.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::runtime::Runtime;
use tower::{BoxError, Layer};
use tower_bounded::{CeilingLayer, Limiter, Queue};

use crate::{
    contenders::{Contender, each_in_paused_time, in_paused_time},
    model::{Crowding, Dependency, Kind, Scenario, Tally, run},
};

/// One run of each kind, in the order of [`Kind::ALL`].
type Draw = [Tally; 8];

/// Gives each kind a different dependency.
fn scenarios(seed: u64) -> [Scenario; 8] {
    Kind::ALL.map(|kind| {
        let crowding = Crowding::ALL[(seed as usize + kind as usize) % Crowding::ALL.len()];
        Scenario::draw(kind, crowding, seed)
    })
}

fn ours(scenarios: [Scenario; 8]) -> Draw {
    let tallies =
        each_in_paused_time(&scenarios, async |&scenario| Contender::Ours.run(scenario).await);
    tallies.try_into().expect("one for each kind")
}

/// Every contender on one draw, in real time: the peers read the system's clock.
pub fn peers(seed: u64) -> Result<(), BoxError> {
    use Contender::*;
    header("In real time");
    for heat in [
        [Ours, Shedding, Buffering, Unlimited],
        [ResilienceGradient, ResilienceAimd, LittleLoadshedder, AccGradient],
    ] {
        let runtime = Runtime::new()?;
        let runs = heat.map(|contender| scenarios(seed).map(|s| runtime.spawn(contender.run(s))));
        for (contender, runs) in heat.into_iter().zip(runs) {
            let draw = runtime.block_on(try_join_all(runs))?;
            row(contender.title(), &[draw.try_into().expect("one for each kind")]);
        }
    }
    Ok(())
}

/// Ours on each model of the dependency.
pub fn models(seed: u64) -> Result<(), BoxError> {
    header("Dependency");
    for (at, crowding) in (0..).zip(Crowding::ALL) {
        let draw =
            |n| ours(Kind::ALL.map(|kind| Scenario::draw(kind, crowding, seed + 3 * at + n)));
        row(&format!("{crowding:?}"), &[0, 1, 2].map(draw));
    }
    Ok(())
}

/// Ours on each model of the dependency, when a few calls take far longer than the rest.
pub fn tails(seed: u64) -> Result<(), BoxError> {
    header("With heavy tails");
    for (at, crowding) in (0..).zip(Crowding::ALL) {
        let heavy = |kind, n| Scenario::draw(kind, crowding, seed + 2 * at + n).with_a_heavy_tail();
        row(&format!("{crowding:?}"), &[0, 1].map(|n| ours(Kind::ALL.map(|kind| heavy(kind, n)))));
    }
    Ok(())
}

/// Ours at each service time, for 1,000 of them. At 1 ms the timer's rounding doubles the time
/// that a slot is held, so the best of four fixed limits shows what is left to be had.
pub fn speeds(seed: u64) -> Result<(), BoxError> {
    header("Service time");
    for service_time in [1, 5, 2000].map(Duration::from_millis) {
        let at_speed = |scenario| Scenario { service_time, length: 1000.0, ..scenario };
        let draws = [0, 1].map(|n| scenarios(seed + n).map(at_speed));
        row(&format!("{service_time:?}"), &draws.map(ours));
        if service_time.as_millis() == 1 {
            row("1ms, best fixed limit", &draws.map(|draw| draw.map(best_fixed)));
        }
    }
    Ok(())
}

fn best_fixed(scenario: Scenario) -> Tally {
    let tallies = [1.0, 1.3, 1.6, 2.0].map(|share| {
        let limit = (share * scenario.workers as f64).round() as usize;
        let layer = CeilingLayer::new(&Limiter::new("fixed", limit, Queue::adaptive(512)));
        in_paused_time(async { run(scenario, layer.layer(Dependency::start(scenario))).await })
    });
    tallies.into_iter().max_by(|a, b| a.goodput.total_cmp(&b.goodput)).expect("there are four")
}

fn header(title: &str) {
    let kinds = Kind::ALL.map(|kind| format!("{kind:?}")).join(" | ");
    println!("\n| {title} | {kinds} | Mean | Worst run | p99 at 3x | Refused when calm |");
    println!("{}|", "|---".repeat(Kind::ALL.len() + 5));
}

/// The goodput of each kind is its mean over the draws. The last three columns are the worst seen.
fn row(title: &str, draws: &[Draw]) {
    let of = |kind: Kind| draws.iter().map(move |draw| &draw[kind as usize]);
    let percent = |tally: &Tally| 100.0 * tally.goodput;
    let means = Kind::ALL.map(|kind| of(kind).map(percent).sum::<f64>() / draws.len() as f64);
    println!(
        "| {title} | {} | {:.1} | {:.1} | {:.1} | {:.2}% |",
        means.map(|mean| format!("{mean:.1}")).join(" | "),
        means.iter().sum::<f64>() / means.len() as f64,
        draws.iter().flatten().map(percent).fold(100.0, f64::min),
        of(Kind::Steady).map(Tally::p99).fold(0.0, f64::max),
        100.0 * of(Kind::Calm).map(Tally::refused_share).fold(0.0, f64::max),
    );
}
