//! Random operations on two threads, after which nothing may be lost and the books must balance.
//!
//! `SOAK_OPERATIONS` and `SOAK_SEED` make it longer or different.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::poll;
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, timeout},
};
use tower_bounded::{Claim, Limit, Limiter, Permit, Queue, WhenFull};

const CALLERS: u64 = 25;
const ROUND: u64 = 10_000;
const LIMIT: usize = 6;
const BRIEF: Duration = Duration::from_micros(200);

struct Round {
    limiter: Limiter,
    held: AtomicUsize,
    resizes: bool,
    closes: bool,
}

impl Round {
    async fn hold(&self, permit: Permit, cost: usize, rng: &mut fastrand::Rng) {
        let held = self.held.fetch_add(cost, SeqCst) + cost;
        assert!(held <= LIMIT, "{held} slots are held: {:?}", self.limiter);
        if rng.bool() {
            yield_now().await;
        }
        self.held.fetch_sub(cost, SeqCst);
        if rng.u16(..500) == 0 {
            let panic = || {
                let _unwound = permit;
                resume_unwind(Box::new(()))
            };
            assert!(catch_unwind::<_, ()>(AssertUnwindSafe(panic)).is_err());
        }
    }

    /// Gives how many permits it was handed.
    async fn caller(self: Arc<Self>, mut rng: fastrand::Rng) -> u64 {
        let Self { limiter, resizes, closes, .. } = &*self;
        let mut admitted = 0;
        for _ in 0..ROUND / CALLERS {
            let cost = if rng.u8(..16) == 0 { rng.usize(2..=LIMIT + 1) } else { 1 };
            let claim = Claim::new().cost(cost);
            let claim = match rng.u8(..16) {
                0 => claim.key(rng.u32(..)),
                1 => claim.key(rng.u8(..3)),
                2 => claim.priority(rng.i8(-1..=1)),
                3 => claim.deadline(Instant::now() + BRIEF),
                _ => claim,
            };
            let permit = match rng.u8(..8) {
                0 => limiter.try_acquire_with(claim).ok(),
                1 => {
                    let mut acquire = limiter.acquire_with(claim);
                    match poll!(&mut acquire) {
                        std::task::Poll::Ready(answer) => answer.ok(),
                        // Dropped while it waits, or once it has been granted a slot.
                        std::task::Poll::Pending => {
                            yield_now().await;
                            None
                        }
                    }
                }
                2 => timeout(BRIEF, limiter.acquire_with(claim)).await.ok().and_then(Result::ok),
                _ => limiter.acquire_with(claim).await.ok(),
            };
            if let Some(permit) = permit {
                admitted += 1;
                self.hold(permit, cost, &mut rng).await;
            }
            match rng.u16(..4096) {
                0 if *closes => limiter.close(),
                1..64 if *resizes => limiter.set_limit(rng.usize(1..=LIMIT)).unwrap(),
                _ => {}
            }
        }
        admitted
    }
}

async fn round(rng: &mut fastrand::Rng) {
    let places = rng.usize(1..CALLERS as usize);
    let policies: [WhenFull; 7] = [
        WhenFull::Reject,
        WhenFull::Wait,
        Queue::fifo(places).into(),
        Queue::fifo(places).drop_oldest().into(),
        Queue::fifo(places).max_wait(BRIEF).into(),
        Queue::lifo(places).into(),
        Queue::adaptive(places).into(),
    ];
    let limit = match rng.u8(..4) {
        0 => Limit::adaptive().max(LIMIT),
        1 => Limit::fixed(LIMIT).per_key(3),
        _ => Limit::fixed(LIMIT),
    };
    let limiter = Limiter::new("soak", limit, rng.choice(policies).unwrap());
    let (resizes, closes) = (rng.bool(), rng.u8(..8) == 0);
    let round = Arc::new(Round { limiter, held: AtomicUsize::new(0), resizes, closes });

    let callers: JoinSet<_> = (0..CALLERS).map(|_| round.clone().caller(rng.fork())).collect();
    let ended = timeout(Duration::from_secs(120), callers.join_all()).await;
    let limiter = &round.limiter;
    let handed: u64 = ended.unwrap_or_else(|_| panic!("it hangs: {limiter:?}")).into_iter().sum();

    let stats = limiter.stats();
    assert_eq!((stats.in_flight, stats.queued, stats.uncollected), (0, 0, 0), "{limiter:?}");
    assert_eq!(stats.admitted + stats.dropped, ROUND, "{limiter:?}");
    assert!(handed <= stats.admitted, "{handed} permits: {limiter:?}");
    if !closes {
        let every_slot = limiter.try_acquire_with(Claim::new().cost(stats.limit));
        assert!(every_slot.is_ok(), "a slot is lost: {limiter:?}");
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

/// In KiB, where the system says.
fn resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_slot_is_lost_the_ceiling_holds_and_memory_is_flat() {
    let rounds = setting("SOAK_OPERATIONS", 400_000).div_ceil(ROUND);
    let mut rng = fastrand::Rng::with_seed(setting("SOAK_SEED", 1));
    let mut warm = None;
    for done in 0..rounds {
        round(&mut rng).await;
        if done == 10 {
            warm = resident();
        }
    }
    if let Some((warm, end)) = warm.zip(resident()) {
        println!(
            "{} operations; resident {warm} KiB when warm, {end} KiB at the end",
            rounds * ROUND
        );
        assert!(end < warm + 4096, "memory grew from {warm} KiB to {end} KiB");
    }
}
