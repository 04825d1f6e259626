//! 10,000 tasks of 5 ms: unbounded, then on 8 slots in four ways, then against a dependency that
//! pushes back. It takes about 40 seconds.
//!
//! ```sh
//! cargo run --release --example ten_thousand
//! ```

use std::{
    convert::Infallible,
    io::{Write, stdout},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{error::Elapsed, sleep, timeout},
};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_bounded::{FanOutLayer, Group, Limiter, Pool, Queue, WhenFull};

const TASKS: u64 = 10_000;
const SLOTS: usize = 8;
const WORK: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(1);

/// What the tasks measure of themselves.
#[derive(Default)]
struct Gauge {
    running: AtomicU64,
    peak: AtomicU64,
    done: AtomicU64,
    busy_nanos: AtomicU64,
}

async fn task(gauge: Arc<Gauge>) -> Result<(), Infallible> {
    let start = Instant::now();
    gauge.peak.fetch_max(gauge.running.fetch_add(1, Relaxed) + 1, Relaxed);
    sleep(WORK).await;
    gauge.running.fetch_sub(1, Relaxed);
    gauge.busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
    if (gauge.done.fetch_add(1, Relaxed) + 1).is_multiple_of(TASKS / 10) {
        show(".");
    }
    Ok(())
}

async fn unbounded(gauge: Arc<Gauge>) -> Result<(), BoxError> {
    JoinSet::from_iter((0..TASKS).map(|_| task(gauge.clone()))).join_all().await;
    Ok(())
}

async fn group(gauge: Arc<Gauge>) -> Result<(), BoxError> {
    let mut group = Group::new("group", SLOTS);
    for _ in 0..TASKS {
        if group.spawn(task(gauge.clone())).await.is_break() {
            break;
        }
    }
    group.wait().await?;
    Ok(())
}

async fn fan_out(gauge: Arc<Gauge>) -> Result<(), BoxError> {
    let service = FanOutLayer::new("fan-out", SLOTS).layer(service_fn(task));
    service.oneshot(std::iter::repeat_n(gauge, TASKS as usize)).await?;
    Ok(())
}

async fn limiter(gauge: Arc<Gauge>) -> Result<(), BoxError> {
    let (limiter, mut tasks) = (Limiter::new("limiter", SLOTS, WhenFull::Wait), JoinSet::new());
    for _ in 0..TASKS {
        // The slot comes before the spawn, or 10,000 tasks would exist to wait for it.
        let (permit, task) = (limiter.acquire().await?, task(gauge.clone()));
        tasks.spawn(async move {
            let _permit = permit;
            task.await
        });
    }
    tasks.join_all().await;
    Ok(())
}

async fn pool(gauge: Arc<Gauge>) -> Result<(), BoxError> {
    let pool = Pool::new("pool", SLOTS, Queue::fifo(64));
    for _ in 0..TASKS {
        pool.submit(task(gauge.clone())).await?;
    }
    let shutdown = pool.drain(Duration::from_secs(10)).await;
    if shutdown.is_clean() { Ok(()) } else { Err(shutdown.to_string().into()) }
}

async fn measure(
    name: &str,
    run: impl AsyncFnOnce(Arc<Gauge>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    show(&format!("{name:<10}"));
    let (gauge, start) = (Arc::new(Gauge::default()), Instant::now());
    run(gauge.clone()).await?;
    let (wall, peak) = (start.elapsed().as_secs_f64(), gauge.peak.load(Relaxed));
    let busy = gauge.busy_nanos.load(Relaxed) as f64 / 1e9;
    let (each, share) = (1e3 * busy / TASKS as f64, 100.0 * busy / (wall * peak as f64));
    println!(" {wall:>7.3} s {peak:>6} {each:>7.2} ms {share:>9.2}%");
    Ok(())
}

/// A call to a dependency that serves 8 at a time, from a caller who waits for a second.
async fn call(dependency: Arc<Semaphore>) -> Result<(), Elapsed> {
    let served = async {
        let _turn = dependency.acquire().await;
        sleep(WORK).await;
    };
    timeout(PATIENCE, served).await
}

async fn against_a_dependency(name: &str, limit: usize) {
    show(&format!("{name:<10}"));
    let (dependency, start) = (Arc::new(Semaphore::new(SLOTS)), Instant::now());
    let mut group = Group::new("calls", limit).collecting();
    for n in 1..=TASKS {
        let _never_stops = group.spawn(call(dependency.clone())).await;
        if n.is_multiple_of(TASKS / 10) {
            show(".");
        }
    }
    let all = group.wait().await;
    let (wall, answered, late) =
        (start.elapsed().as_secs_f64(), all.values.len(), all.errors.len());
    println!(" {wall:>7.3} s {answered:>6} answered {late:>6} timed out");
}

fn show(text: &str) {
    print!("{text}");
    let _closed = stdout().flush();
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!("{TASKS} tasks of {WORK:?}. On {SLOTS} slots they cannot take less than 6.25 s.");
    println!("tokio's timer rounds each sleep up, which is the rest of the time.\n");
    println!("{:<20} {:>9} {:>6} {:>10} {:>10}", "", "wall", "peak", "a task", "slots busy");
    measure("unbounded", unbounded).await?;
    measure("group", group).await?;
    measure("fan-out", fan_out).await?;
    measure("limiter", limiter).await?;
    measure("pool", pool).await?;

    println!(
        "\nThe same against a dependency that serves {SLOTS} at once, with {PATIENCE:?} a call.\n"
    );
    against_a_dependency("unbounded", usize::MAX).await;
    against_a_dependency("8 slots", SLOTS).await;
    Ok(())
}
