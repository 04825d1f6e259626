//! What it costs to note who holds each slot.

use tower::{Layer, ServiceBuilder};
use tower_bounded::{CeilingLayer, Dump, Limiter, WhenFull};

use crate::{
    calls::{Subject, cloned, reused},
    harness::{Case, Contender, Table},
    work::Echo,
};

/// Each side has its own name, since the second limiter of one name is slower.
fn ceiling(name: &str) -> impl Subject<u64> + use<> {
    CeilingLayer::new(&Limiter::new(name, 64, WhenFull::Reject)).layer(Echo::<0>)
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
    let alone = |name| reused(|| ceiling(name));
    table.compare(case("Tracking off", peer), alone("untracked"), reused(theirs));
    table.compare(case("Tracking on", off), tracked(alone("tracked")), alone("untracked"));
    let shared = |name| cloned(2, 8, || ceiling(name));
    let case = case("Tracking on, 2 threads", off);
    table.compare(case, tracked(shared("tracked")), shared("untracked"));
}
