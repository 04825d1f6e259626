//! What a claim costs on a free slot, and how the queue's cost grows with its length.

use std::{
    collections::VecDeque,
    hint::black_box,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bare::{Claim, Limiter, Permit, Queue, WhenFull, future::Acquire};
use tokio::time::Instant;

use crate::harness::{Case, Contender, Table, timed};

/// Gives the claim of the nth request.
type Describe = fn(u64) -> Claim;

fn free_slot(describe: impl Fn(u64) -> Claim + 'static) -> Contender {
    let limiter = || Limiter::new("claims", 64, WhenFull::Wait);
    timed(1, limiter, async move |limiter, calls| {
        for call in 0..calls {
            drop(black_box(limiter.acquire_with(describe(call)).await.unwrap()));
        }
        calls
    })
}

fn poll(acquire: &mut Acquire) -> Poll<Permit> {
    Pin::new(acquire).poll(&mut Context::from_waker(Waker::noop())).map(Result::unwrap)
}

/// One slot, always held, behind a queue that stays the same length.
struct Standing {
    limiter: Limiter,
    held: Option<Permit>,
    waiters: VecDeque<Acquire>,
    describe: Describe,
    arrivals: u64,
}

impl Standing {
    fn new(length: usize, describe: Describe) -> Self {
        let limiter = Limiter::new("standing", 1, Queue::fifo(length + 1));
        let held = limiter.try_acquire().ok();
        let mut standing = Self { limiter, held, waiters: VecDeque::new(), describe, arrivals: 0 };
        standing.waiters = (0..length).map(|_| standing.arrive()).collect();
        standing
    }

    fn arrive(&mut self) -> Acquire {
        self.arrivals += 1;
        let mut acquire = self.limiter.acquire_with((self.describe)(self.arrivals));
        assert!(poll(&mut acquire).is_pending());
        acquire
    }

    /// One joins, and the oldest is served.
    fn serve(&mut self, _: &mut fastrand::Rng) {
        let newcomer = self.arrive();
        self.waiters.push_back(newcomer);
        self.held = None;
        let served = self.waiters.pop_front().map(|mut oldest| poll(&mut oldest));
        let Some(Poll::Ready(permit)) = served else { panic!("it was the oldest's turn") };
        self.held = Some(permit);
    }

    /// One joins, and one leaves from anywhere.
    fn cancel(&mut self, random: &mut fastrand::Rng) {
        let at = random.usize(..self.waiters.len());
        self.waiters[at] = self.arrive();
    }
}

type Operation = fn(&mut Standing, &mut fastrand::Rng);

fn queue_of(length: usize, describe: Describe, operate: Operation) -> Contender {
    let mut random = fastrand::Rng::with_seed(1);
    timed(
        1,
        || Standing::new(length, describe),
        async move |standing, operations| {
            (0..operations).for_each(|_| operate(standing, &mut random));
            operations
        },
    )
}

pub fn without_a_recorder(table: &mut Table) {
    let plain: Describe = |_| Claim::new();
    let keyed: Describe = |n| Claim::new().key(n);
    let ranked: Describe = |n| Claim::new().priority(n as i8);
    let both: Describe = |n| Claim::new().key(n).priority(n as i8);

    let case = |name| Case { name, peer: "ours, with no claim", target: None };
    let deadline = Instant::now() + Duration::from_secs(3600);
    table.compare(case("Claims: free slot, with a key"), free_slot(keyed), free_slot(plain));
    table.compare(
        case("Claims: free slot, with a deadline"),
        free_slot(move |_| Claim::new().deadline(deadline)),
        free_slot(plain),
    );

    let rows: [(_, _, Operation); 6] = [
        ("join and serve, 100,000 waiters", plain, Standing::serve),
        ("join and serve, 100,000 keys", keyed, Standing::serve),
        ("join and cancel, 100,000 waiters", plain, Standing::cancel),
        ("join and cancel, 100,000 keys", keyed, Standing::cancel),
        ("join and cancel, 100,000 waiters of 256 priorities", ranked, Standing::cancel),
        ("join and cancel, 100,000 keys of 256 priorities", both, Standing::cancel),
    ];
    for (name, describe, operate) in rows {
        let case = Case { name: &format!("Claims: {name}"), peer: "ours, with 100", target: None };
        if table.wants(&case) {
            let [long, short] = [100_000, 100].map(|length| queue_of(length, describe, operate));
            table.compare(case, long, short);
        }
    }
}
