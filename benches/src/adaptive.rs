//! One call through an adaptive limit. None of the peers exports metrics here.

use std::time::Duration;

use little_loadshedder::LoadShed;
use tower::Layer;
use tower_bounded::{CeilingLayer, Limit, Limiter, Queue};
use tower_resilience_adaptive::{AdaptiveLimiterLayer, Aimd, Gradient2};

use crate::{
    calls::{Subject, cloned},
    harness::{Case, Table},
    work::Echo,
};

pub fn with_a_recorder(table: &mut Table) {
    let acc = tower_acc::ConcurrencyLimit::new(Echo::<0>, tower_acc::Gradient2::builder().build());
    compare(table, "tower-acc Gradient2", acc);
    let gradient = AdaptiveLimiterLayer::new(Gradient2::builder().build().unwrap());
    compare(table, "tower-resilience Gradient2", gradient.layer(Echo::<0>));
    let aimd = AdaptiveLimiterLayer::new(Aimd::builder().build().unwrap());
    compare(table, "tower-resilience AIMD", aimd.layer(Echo::<0>));
    compare(table, "little-loadshedder", LoadShed::new(Echo::<0>, 0.1, Duration::from_millis(100)));
}

fn compare(table: &mut Table, peer: &str, theirs: impl Subject<u64>) {
    let ours = || {
        let limiter = Limiter::new("adaptive", Limit::adaptive(), Queue::adaptive(512));
        CeilingLayer::new(&limiter).layer(Echo::<0>)
    };
    table.compare(
        Case { name: "Adaptive limit, free slot, recorder on", peer, target: Some(2.0) },
        cloned(1, 1, ours),
        cloned(1, 1, || theirs),
    );
}
