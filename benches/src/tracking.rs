//! What it costs to note who holds each slot.

use tower::{Layer, ServiceBuilder};
use tower_bounded::{CeilingLayer, Dump, Limiter, WhenFull};

use crate::{
    calls::{cloned, reused},
    harness::{Case, Contender, Table},
    work::Echo,
};

fn ceiling() -> impl crate::calls::Subject<u64> {
    CeilingLayer::new(&Limiter::new("tracking", 64, WhenFull::Reject)).layer(Echo::<0>)
}

fn tracked(mut contender: Contender) -> Contender {
    Box::new(move |calls| {
        Dump::track_holders(true);
        let cost = contender(calls);
        Dump::track_holders(false);
        cost
    })
}

pub fn without_a_recorder(table: &mut Table) {
    let theirs = || ServiceBuilder::new().concurrency_limit(64).service(Echo::<0>);
    let case = |name, peer| Case { name, peer, target: None };
    let (peer, off) = ("tower `ConcurrencyLimit`", "ours, off");
    table.compare(case("Tracking off", peer), reused(ceiling), reused(theirs));
    table.compare(case("Tracking on", off), tracked(reused(ceiling)), reused(ceiling));
    let shared = || cloned(2, 8, ceiling);
    table.compare(case("Tracking on, 2 threads", off), tracked(shared()), shared());
}
