//! One item of a batch.

use std::{convert::Infallible, hint::black_box, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use futures_buffered::BufferedStreamExt;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::{
    harness::{Case, Contender, Table, timed},
    work::Echo,
};

const LIMIT: usize = 16;
const BUFFERED: &str = "`futures` `buffered`";
const ORDERED: &str = "`futures-buffered` ordered";

fn batches(
    size: u64,
    run: impl AsyncFn(u64) -> Result<Vec<u64>, Infallible> + 'static,
) -> Contender {
    timed(
        1,
        || (),
        async move |(), items| {
            let batches = items.div_ceil(size);
            for _ in 0..batches {
                assert_eq!(
                    black_box(run(size).await).map(|results| results.len()),
                    Ok(size as usize)
                );
            }
            batches * size
        },
    )
}

fn buffered(size: u64) -> Contender {
    batches(size, async |size| {
        stream::iter(0..size).map(|n| Echo::<1>.call(n)).buffered(LIMIT).try_collect().await
    })
}

fn ordered(size: u64) -> Contender {
    batches(size, async |size| {
        stream::iter(0..size).map(|n| Echo::<1>.call(n)).buffered_ordered(LIMIT).try_collect().await
    })
}

pub fn without_a_recorder(table: &mut Table) {
    for size in [16, 100_000] {
        let name = &format!("Fan-out, per item, batches of {size}, metrics compiled out");
        let ours = || {
            let layer = bare::FanOutLayer::new("bare", LIMIT);
            batches(size, async move |size| layer.layer(Echo::<1>).oneshot(0..size).await)
        };
        table.compare(Case { name, peer: BUFFERED, target: Some(3.0) }, ours(), buffered(size));
        table.compare(Case { name, peer: ORDERED, target: Some(1.0) }, ours(), ordered(size));
    }
}

pub fn with_a_recorder(table: &mut Table) {
    for size in [16, 100_000] {
        let name = &format!("Fan-out, per item, batches of {size}, recorder on");
        let layer = tower_bounded::FanOutLayer::new("batch", LIMIT);
        let ours = batches(size, async move |size| layer.layer(Echo::<1>).oneshot(0..size).await);
        table.compare(Case { name, peer: BUFFERED, target: None }, ours, buffered(size));
    }
}

pub fn with_stragglers(table: &mut Table) {
    let name = "Fan-out of 10,000 in paused time, 1 item in 20 is 50 times slower";
    let case = Case { name, peer: BUFFERED, target: Some(6.0) };
    if !table.wants(&case) {
        return;
    }
    let nap = |millis| async move {
        sleep(Duration::from_millis(millis)).await;
        Ok::<_, Infallible>(())
    };
    let round = async || {
        let items: Vec<u64> =
            (0..10_000).map(|_| if fastrand::u8(..20) == 0 { 50 } else { 1 }).collect();
        let start = Instant::now();
        let Ok(_) = bare::FanOutLayer::new("bare", LIMIT)
            .layer(service_fn(nap))
            .oneshot(items.clone())
            .await;
        let between = Instant::now();
        stream::iter(items).map(nap).buffered(LIMIT).count().await;
        [between - start, between.elapsed()].map(|elapsed| elapsed.as_millis() as f64)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let rounds: Vec<_> = (0..9).map(|_| runtime.block_on(round())).collect();
    table.print(case, "ms", &rounds);
}
